import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.worlds import EXPERIENCE, small_agent, snapshot
from tfrl.agents import DqnAgent
from tfrl.data import ReplayBuffer
from tfrl.environments import Acrobot
from tfrl.execution import Compiler
from tfrl.faults import Fault
from tfrl.networks import VectorEncoder
from tfrl.specs import BoundedTensorSpec, time_step_spec


def test_a_compiled_update_equals_an_eager_one_and_still_raises_faults():
    eager, other = (small_agent(Acrobot(), n_step_update=1) for _ in range(2))
    train = tfrl.function(other.train)
    for _ in range(2):
        assert float(train(EXPERIENCE).loss) == pytest.approx(float(eager.train(EXPERIENCE).loss), 1e-5)
    with pytest.raises(Fault, match="loss is NaN"):
        train(EXPERIENCE._replace(reward=np.full((8, 2), np.nan, "f")))


def test_it_traces_once_for_each_layout_and_converts_python_control_flow():
    traces = []

    @tfrl.function
    def total(parts, times=1):
        traces.append(times)
        result = tf.zeros([])
        for _ in tf.range(times):
            result += tf.reduce_sum(parts.get("x", 0.0))
        return result

    calls = [total({"x": np.ones(n, "f")}, times=times) for n, times in [(2, 3), (2, 3), (5, 3), (2, 4)]]
    assert (list(map(float, calls)), traces) == ([6, 6, 15, 8], [3, 3, 4])
    assert float(total({"y": np.ones(2, "f")}, times=3)) == 0


def test_a_python_loop_over_train_is_compiled_learns_the_same_and_survives_a_nan():
    spec, actions = time_step_spec(tf.TensorSpec([6])), BoundedTensorSpec([], tf.int64, 0, 2)
    ours, plain = (DqnAgent(spec, actions, encoder=VectorEncoder((7,)), n_step_update=1) for _ in range(2))
    passes, loss = [], ours.loss
    ours.loss = lambda *args, **kwargs: (passes.append(1), loss(*args, **kwargs))[1]
    for _ in range(14):
        ours.train(EXPERIENCE)
        DqnAgent.train.__wrapped__(plain, EXPERIENCE)
    assert len(passes) == 11
    for name, value in snapshot(plain).items():
        np.testing.assert_allclose(ours.variables[name], value, atol=1e-5)
    with pytest.raises(Fault, match="loss is NaN"):
        ours.train(EXPERIENCE._replace(reward=EXPERIENCE.reward * np.nan))
    assert all(np.isfinite(value).all() for value in snapshot(ours).values())


def test_it_runs_eagerly_for_a_debugger():
    seen = []
    tf.config.run_functions_eagerly(True)
    try:
        tfrl.function(lambda x: seen.append(x.numpy()))(tf.constant(3))
    finally:
        tf.config.run_functions_eagerly(False)
    assert seen == [3]


@pytest.mark.parametrize("verify", [tf.debugging.assert_positive, tf.debugging.check_numerics])
def test_a_user_s_own_assertions_hold(verify):
    checked = tfrl.function(lambda x: (verify(x, message=""), x + 1)[1])
    assert checked(tf.constant(1.0)) == 2
    with pytest.raises(tf.errors.InvalidArgumentError):
        checked(tf.constant(-np.inf))


def test_a_whole_replay_is_read_outside_xla_which_would_compile_for_each_length():
    replay, compiler = ReplayBuffer(small_agent(Acrobot()).collect_data_spec, capacity=9), Compiler()
    compiler.step(tf.function(replay.gather_all))
    assert compiler.mode == "graph"


def test_an_update_takes_arrays():
    arrays, tensors = (small_agent(Acrobot(), n_step_update=1) for _ in range(2))
    assert arrays.train(tf.nest.map_structure(np.asarray, EXPERIENCE)).loss == tensors.train(EXPERIENCE).loss


def test_a_policy_that_draws_from_numpy_is_refused():
    class Dice(tfrl.policies.Policy):
        def _action(self, time_step, policy_state):
            return tfrl.PolicyStep(tf.fill(tf.shape(time_step.reward), np.random.randint(3)))

    env = Acrobot()
    act = Dice(env.time_step_spec(), env.action_spec()).action
    for call in (act, tfrl.function(act)):
        with pytest.raises(ValueError, match="Dice draws from NumPy"):
            call(env.reset())
