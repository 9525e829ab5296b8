import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import EXPERIENCE, TWO_ACTIONS, small_agent, snapshot
from tfrl import specs
from tfrl.agents import DqnAgent
from tfrl.environments import Acrobot, CartPole, Pendulum
from tfrl.execution import Compiler
from tfrl.faults import Fault
from tfrl.networks import DiscreteMeanQFunction, DiscreteQRQFunction, VectorEncoder


def linear_agent(**options):
    """Q(x) = x·W + b, with a target network that differs from the online one."""
    encoder, optimizer = VectorEncoder(()), keras.optimizers.SGD(0.1)
    defaults = {"q_network": DiscreteMeanQFunction, "encoder": encoder, "optimizer": optimizer, "n_step_update": 1}
    agent = small_agent(Acrobot(), gamma=0.9, **defaults | options)
    agent.target_network.weights[0].assign(np.random.default_rng(1).normal(size=(6, 3)))
    agent.train_step_counter.assign(1)  # Before update 0 the target is copied.
    return agent


@pytest.mark.parametrize("double_q", [True, False])
@pytest.mark.parametrize("clipping", [None, 0.05])
def test_an_update_matches_one_worked_in_numpy(compiled, double_q, clipping):
    agent = linear_agent(double_q=double_q, gradient_clipping=clipping)
    online, lagging = agent.q_network.get_weights()[0], agent.target_network.weights[0].numpy()
    data, losses, to_w, to_b = tf.nest.map_structure(np.asarray, EXPERIENCE), [], np.zeros((6, 3)), np.zeros(3)
    for row in (0, 1, 2, 4, 5, 6):
        (x, after), action = data.observation[row], data.action[row, 0]
        best = np.argmax(after @ (online if double_q else lagging))
        u = data.reward[row, 0] + 0.9 * data.discount[row, 0] * (after @ lagging)[best] - (x @ online)[action]
        losses.append(u**2 / 2 if abs(u) < 1 else abs(u) - 0.5)
        to_w[:, action] -= np.clip(u, -1, 1) * x / 6
        to_b[action] -= np.clip(u, -1, 1) / 6
    scale = clipping / np.sqrt(np.sum(to_w**2) + np.sum(to_b**2)) if clipping else 1

    np.testing.assert_allclose(compiled(agent.train)(EXPERIENCE).loss, np.mean(losses), rtol=1e-5)
    np.testing.assert_allclose(agent.q_network.get_weights()[0], online - 0.1 * scale * to_w, atol=1e-6)
    np.testing.assert_allclose(agent.q_network.get_weights()[1], -0.1 * scale * to_b, atol=1e-6)
    assert agent.train_step_counter == 2


def test_an_update_on_a_given_batch_is_the_same_in_every_mode():
    def after_updates(compile_function):
        agent = small_agent(Acrobot(), n_step_update=1, target_update_period=2, target_update_tau=0.5)
        update = compile_function(lambda: agent.train(EXPERIENCE).loss)
        return [update() for _ in range(3)], snapshot(agent)

    losses, state = after_updates(Compiler("eager").loop)
    assert losses[2] < losses[0]
    for compile_function in (Compiler("graph").loop, Compiler("graph").step, Compiler("xla").loop):
        other_losses, other_state = after_updates(compile_function)
        np.testing.assert_allclose(other_losses, losses, rtol=1e-5)
        for name, value in state.items():
            np.testing.assert_allclose(other_state[name], value, rtol=1e-4, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("kind", ["AdamW", "RMSprop", "Lion", "Adafactor", "Nadam"])
def test_any_keras_optimizer_and_schedule_work_under_xla(kind):
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([2], [0.01, 0.0])
    agent = linear_agent(optimizer=getattr(keras.optimizers, kind)(schedule))
    train = tf.function(agent.train, jit_compile=True)
    losses = [float(train(EXPERIENCE).loss) for _ in range(5)]
    assert losses[0] > losses[3] == losses[4]


def test_a_user_s_model_gets_the_training_flag_and_its_penalties():
    class Mine(keras.Model):  # It has no get_config, so it could not be cloned.
        def __init__(self, flags):
            super().__init__()
            self.note, self.norm = flags.append, keras.layers.BatchNormalization()
            self.dense = keras.layers.Dense(4, kernel_regularizer=keras.regularizers.L2(1000.0))

        def call(self, x, training=None):
            self.note(training)
            return self.dense(self.norm(x, training=training))

    flags = []
    agent = small_agent(Acrobot(), encoder=Mine(flags), n_step_update=1)
    flags.clear()
    assert agent.train(EXPERIENCE).loss > 1000
    assert flags == [False, False, True]
    assert np.any(agent.q_network.encoder.norm.moving_mean.numpy())


def test_a_seed_fixes_the_weights():
    first, again, other = (small_agent(CartPole(), seed=seed).q_network.get_weights()[0] for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_nan_raises_before_the_weights_change():
    agent = linear_agent()
    before = snapshot(agent)
    with pytest.raises(Fault, match="loss is NaN"):
        agent.train(EXPERIENCE._replace(reward=EXPERIENCE.reward * np.nan))
    np.testing.assert_equal(snapshot(agent), before)


def test_windows_of_another_length_are_refused():
    with pytest.raises(ValueError, match=r"experience must be \[B,4\]"):
        linear_agent(n_step_update=3).train(EXPERIENCE)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"action_spec": Pendulum().action_spec()}, "needs one discrete action"),
        ({"q_network": DiscreteQRQFunction(VectorEncoder(), 3)}, "head for 2 actions"),
        ({"q_network": keras.layers.Dense(3)}, r"must give Q-values \[B,2\]"),
        ({"q_network": DiscreteQRQFunction(VectorEncoder(), 2), "encoder": VectorEncoder()}, "has its own"),
        ({"encoder": VectorEncoder}, "encoder must be a Keras layer"),
        ({"gamma": 1.5}, "gamma"),
        ({"epsilon_greedy": -0.1}, "epsilon"),
        ({"n_step_update": 0}, "n_step_update"),
        ({"target_update_period": 0}, "target_update_period"),
        ({"target_update_tau": 2}, "target_update_tau"),
        ({"gradient_clipping": 0}, "gradient_clipping"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        DqnAgent(specs.time_step_spec(tf.TensorSpec([4])), **{"action_spec": TWO_ACTIONS} | options)


def test_a_weight_that_the_loss_does_not_reach_stays_as_it_is(compiled):
    class WithSpareHead(VectorEncoder):
        def build(self, x_shape):
            super().build(x_shape)
            self.spare = self.add_weight(shape=(3,), initializer="ones")

    agent = small_agent(Acrobot(), encoder=WithSpareHead((7,)), n_step_update=1)
    before = agent.q_network.dense.kernel.numpy()
    compiled(agent.train)(EXPERIENCE)
    assert (agent.q_network.dense.kernel.numpy() != before).any()
    np.testing.assert_array_equal(agent.q_network.encoder.spare, 1)


def test_integer_features_give_the_same_values_when_compiled():
    head, x = DiscreteQRQFunction(keras.layers.Flatten(), 2, 3), tf.reshape(tf.range(20), [4, 5])
    head.build_for(x)
    traced = Compiler().step(lambda x: head(x).q_value, tf.TensorSpec.from_tensor(x))
    np.testing.assert_allclose(traced(x), head(x).q_value, rtol=1e-5)
