"""Agents, layers and metrics that users write, and the mistakes that they make."""

import gin
import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.worlds import small_agent, small_trainer, snapshot
from tfrl.agents import DqnAgent, LossInfo, PPOAgent
from tfrl.agents.descent import Descent
from tfrl.environments import CartPole
from tfrl.execution import Compiler
from tfrl.metrics import AverageEpisodeLengthMetric, Metric
from tfrl.networks import VectorEncoder
from tfrl.training import bindings, experiment
from tfrl.training.evaluator import Evaluator

SUBCLASSES = """
import tfrl
class Heir(tfrl.agents.DqnAgent):
    def __init__(self, *specs, strength=1, **kwargs): super().__init__(*specs, **kwargs)
class HeirHead(tfrl.networks.DiscreteQRQFunction): pass
class Closed(tfrl.agents.DqnAgent):
    def __init__(self, time_step_spec, action_spec, seed=0): super().__init__(time_step_spec, action_spec)
"""
BASE = """
import heirs_of_tfrl
Run.environment = @CartPole
Run.agent = @DqnAgent
DqnAgent.q_network = @DiscreteQRQFunction
DqnAgent.double_q = False
DqnAgent.n_step_update = 7
DiscreteQRQFunction.n_quantiles = 3
"""


@pytest.fixture
def base(tmp_path):
    (tmp_path / "heirs_of_tfrl.py").write_text(SUBCLASSES)
    (tmp_path / "base.gin").write_text(BASE)
    return tmp_path / "base.gin"


def test_a_subclass_has_the_bindings_of_the_class_that_it_replaces(base, tmp_path):
    swaps = ["Run.agent = @Heir", "Heir.q_network = @HeirHead", "Heir.n_step_update = 4", "DqnAgent.gamma = 0.5"]
    _, (trainer,), _, text = experiment.prepare(tmp_path / "run", [base], swaps)
    agent = trainer.loop.agent
    assert (agent.double_q, agent.q_network.n_quantiles, agent.train_sequence_length) == (False, 3, 5)
    assert bindings.values(text)[bindings.Name("", "Heir.gamma")] == "0.5"
    base.write_text(text)
    assert experiment.prepare(tmp_path / "run", [base])[3] == text


def test_a_class_that_is_still_named_keeps_its_bindings(base):
    experiment.configure([base], ["other/DqnAgent.q_network = @HeirHead"])
    assert gin.get_bindings("HeirHead") == {}


def test_a_binding_that_cannot_pass_on_is_not_dropped_in_silence(base, tmp_path):
    with pytest.warns(UserWarning, match=r"Closed takes no \w+, so DqnAgent\.\w+ is not used"):
        experiment.configure([base], ["Run.agent = @Closed"])
    with pytest.raises(ValueError, match=r"DqnAgent\.gamma has no effect"):
        experiment.prepare(tmp_path / "run", [base], ["Run.agent = @Heir", "Heir.gamma = 0.9", "DqnAgent.gamma = 0.5"])


def made(kind, env):
    return kind(env.time_step_spec(), env.action_spec(), encoder=VectorEncoder((3,)))


def test_a_layer_that_no_optimizer_trains_is_refused_unless_it_is_frozen(tmp_path):
    agent = small_agent(env := CartPole())
    agent.head = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
    with pytest.raises(ValueError, match="no optimizer trains all the weights of DqnAgent's head"):
        small_trainer(tmp_path, env, agent)
    agent.head.trainable = False
    assert "agent/head/0" in small_trainer(tmp_path, env, agent).variables


def test_a_plain_helper_s_variable_is_trained_and_saved(tmp_path):
    class Temperature:
        def __init__(self):
            self.value = tf.Variable(0.0)
            self.descent = Descent(keras.optimizers.SGD(0.25), [self.value])

    first, second = small_agent(CartPole()), small_agent(CartPole())
    first.helper, second.helper = Temperature(), Temperature()
    first.helper.descent.step(lambda: LossInfo((first.helper.value - 1) ** 2, {}))
    tfrl.save_state(first, tmp_path / "state.h5")
    tfrl.restore_state(second, tmp_path / "state.h5")
    assert second.helper.value.numpy() == 0.5


def test_a_policy_that_reaches_its_network_through_a_closure_exports(tmp_path):
    env, scores = CartPole(), tf.Variable([[0.0, 1.0]])

    class Closure(tfrl.policies.Policy):
        def _action(self, time_step, policy_state):
            best = tf.argmax(scores + 0 * time_step.observation[:, :1], 1)
            return tfrl.PolicyStep(tf.cast(best, self.action_spec.dtype))

    tfrl.export_policy(Closure(env.time_step_spec(), env.action_spec()), tmp_path / "policy")
    assert tfrl.load_policy(tmp_path / "policy").action(env.reset()).action.numpy().tolist() == [1]


def test_evaluation_leaves_a_noisy_layer_s_stream_where_it_was():
    class Noisy(keras.Layer):
        def __init__(self):
            super().__init__()
            self.stream = keras.random.SeedGenerator(1)

        def call(self, x):
            return x + keras.random.normal(tf.shape(x), seed=self.stream)

    agent = small_agent(env := CartPole(time_limit=3), encoder=Noisy())
    before, evaluator = snapshot(agent), Evaluator(env, agent, None, 2, False, 0)
    evaluator.compile("eager")
    assert evaluator.evaluate(0, lambda: None) == 3
    np.testing.assert_equal(snapshot(agent), before)


def with_noise(draw):
    class Noisy(DqnAgent):
        def loss(self, experience, weights=None, training=False):
            loss, extra = super().loss(experience, weights, training)
            return LossInfo(loss * draw(), extra)

    return made(Noisy, CartPole())


def test_draws_that_the_seed_does_not_govern_are_named(tmp_path):
    with pytest.raises(ValueError, match="Noisy draws from NumPy"):
        small_trainer(tmp_path, agent=with_noise(np.random.rand)).run(1)
    with pytest.warns(UserWarning, match=r"draws from tf\.random"):
        small_trainer(tmp_path, agent=with_noise(lambda: tf.random.uniform([]))).loop.compile(Compiler())


def test_only_diagnostics_are_kept_and_a_missing_one_is_named():
    class Extra(PPOAgent):
        def loss(self, rows, training=False):
            loss, extra = super().loss(rows, training)
            return LossInfo(loss, extra | {"more": loss})

    agent = made(Extra, CartPole())
    rollout = tfrl.specs.zeros(tfrl.specs.batched(agent.collect_data_spec, 5), 2)
    train = tf.function(lambda: agent.train(rollout), autograph=False)
    assert set(train.get_concrete_function().structured_outputs.extra) == set(PPOAgent.diagnostics)
    with pytest.raises(ValueError, match=r"diagnostics has 'b', but its loss gives only \['a'\]"):
        LossInfo(0, {"a": 1}).only(["a", "b"])


def test_priorities_need_a_train_that_takes_weights(tmp_path):
    class Plain(DqnAgent):
        def train(self, experience): ...

    with pytest.raises(ValueError, match=r"Plain\.train must also take `weights`"):
        small_trainer(tmp_path, agent=made(Plain, CartPole()), feed={"priority_exponent": 0.5})


class InPython(Metric):
    def __call__(self, trajectory): ...

    def result(self):
        return 0


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        (lambda: [AverageEpisodeLengthMetric("a"), AverageEpisodeLengthMetric("a")], "two columns would be called 'a'"),
        (lambda: [AverageEpisodeLengthMetric("loss")], "two columns would be called 'loss'"),
        (lambda: [AverageEpisodeLengthMetric("steps")], "two columns would be called 'steps'"),
        (lambda: [InPython("a")], "InPython's result must be a tensor"),
    ],
)
def test_a_metric_that_could_not_be_logged_is_refused(tmp_path, metrics, cause):
    with pytest.raises(ValueError, match=cause):
        small_trainer(tmp_path, metrics=metrics())
