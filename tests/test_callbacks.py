"""Python environments, stepped from inside the XLA program."""

import contextlib
import gc
import threading
import weakref

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import Counter, small_agent, small_trainer, snapshot
from tfrl import callbacks, ffi
from tfrl.environments import GymnasiumEnvironment
from tfrl.execution import Compiler
from tfrl.faults import FaultLog, python_errors

pytestmark = pytest.mark.skipif(not ffi.AVAILABLE, reason="XLA calls Python only on x86-64 Linux")


def test_arrays_of_every_type_and_shape_go_both_ways_and_each_pass_of_a_loop_calls():
    types = bool, np.uint8, np.int8, np.int32, np.int64, np.float16, np.float32, np.float64
    arrays = [(np.arange(24).reshape(2, 3, 4) % 5).astype(dtype) for dtype in types] + [np.ones([3, 0]), np.array(7)]
    seen, owner = [], []

    def turned(given):
        seen.append(given)
        return [x.T for x in given]

    def thrice():
        def call(*_):
            turn = [tf.transpose(tf.constant(x.T)) for x in arrays]  # XLA would like to leave these as they lie.
            return callbacks.call_python(turned, turn, [(x.T.shape, x.dtype) for x in arrays])

        return tf.while_loop(lambda *_: True, call, [tf.zeros_like(x.T) for x in arrays], maximum_iterations=3)

    with FaultLog().recording(), callbacks.inside_xla(owner):
        results = (compiler := Compiler()).loop(thrice)()
    assert (compiler.mode, len(seen)) == ("xla", 3)
    for array, given, result in zip(arrays, seen[0], results, strict=True):
        np.testing.assert_array_equal(given, array, strict=True)
        np.testing.assert_array_equal(result, array.T, strict=True)


def test_a_run_is_the_same_from_inside_xla_and_from_a_graph(tmp_path):
    trainers = [small_trainer(tmp_path, GymnasiumEnvironment("CartPole-v1", 3), mode=m) for m in ("xla", "python")]
    for trainer, mode in zip(trainers, ("xla", "python"), strict=True):
        trainer.loop.compile(compiler := Compiler(mode))(tf.constant(120, tf.int64))
        assert compiler.mode == mode
    for name, value in snapshot(trainers[0]).items():
        np.testing.assert_allclose(value, snapshot(trainers[1])[name], atol=1e-5, err_msg=name)


class Breaking(gymnasium.Wrapper):
    def step(self, action):
        if len(self.unwrapped.actions) == 7:
            raise OSError("the simulator has gone") from KeyError(threading.current_thread())
        return super().step(action)


def test_an_error_ends_the_chunk_at_once_and_keeps_its_traceback(tmp_path):
    trainer = small_trainer(tmp_path, GymnasiumEnvironment(lambda: Breaking(Counter())))
    with pytest.raises(OSError, match="the simulator has gone") as caught:
        trainer.run(100)
    assert caught.traceback[-1].name == "step"
    assert caught.value.__cause__.args[0] is not threading.main_thread()  # Where a signal could raise into XLA.
    assert trainer.steps <= 8
    assert trainer.restore()
    assert trainer.steps == 0


def test_an_environment_that_asks_the_agent_for_moves_gets_them_even_if_it_hides_errors(tmp_path):
    asked = []

    class SelfPlay(Counter):
        def step(self, action):
            if len(self.actions) >= 60:
                with contextlib.suppress(Exception):
                    asked.append(agent.q_network(self.observe()[None]).q_value.numpy())
            return super().step(action)

    env = GymnasiumEnvironment(SelfPlay)
    agent = small_agent(env)
    with pytest.warns(UserWarning, match="used TensorFlow at step 6., so the run went back to step 0"):
        summary = small_trainer(tmp_path, env, agent).run(150)
    assert (summary["mode"], summary["steps"]) == ("python", 150)
    assert len(asked) >= 150
    assert not np.array_equal(asked[0], asked[-1])


def test_an_environment_that_asks_the_agent_from_another_thread_is_told_what_to_do(tmp_path, monkeypatch):
    gave_up = threading.Event()

    class Delegating(Counter):
        def step(self, action):
            if len(self.actions) == 60:
                threading.Thread(target=agent.q_network, args=[self.observe()[None]]).start()
                gave_up.wait(60)
            return super().step(action)

    monkeypatch.setattr(callbacks, "_PATIENCE", 0.5)
    agent = small_agent(env := GymnasiumEnvironment(Delegating))
    with pytest.raises(ValueError, match=r"another thread is waiting for the agent.*mode = 'python'"):
        small_trainer(tmp_path, env, agent).run(150)
    gave_up.set()
    assert int(agent.train_step_counter) > 0  # This waits for the chunk to end.


def test_reading_a_variable_is_a_use_of_tensorflow_too():
    variable, owner = tf.Variable(1.0), []
    with (faults := FaultLog()).recording(), callbacks.inside_xla(owner):
        program = Compiler().step(lambda: callbacks.call_python(lambda _: [variable.numpy()], [], [((), np.float32)]))
    with pytest.raises(callbacks.NeedsTensorFlow), python_errors():
        program()
        faults.raise_first()


def test_a_finished_trainer_s_environments_are_freed(tmp_path):
    trainer = small_trainer(tmp_path, GymnasiumEnvironment(Counter))
    trainer.loop.compile(Compiler())
    callback = weakref.ref(trainer.loop._callbacks[0])
    del trainer
    gc.collect()
    assert callback() is None
