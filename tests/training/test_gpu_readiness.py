"""What can be known without a GPU: no shipped config's chunk needs the host."""

import pytest
import tensorflow as tf

from tfrl.environments import GymnasiumEnvironment
from tfrl.training import experiment, shipped
from tfrl.training.execution import Compiler, has_kernel, op_types


@pytest.fixture(params=shipped.descriptions(), scope="module")
def trainer(request, tmp_path_factory, small_logs):
    trainer = experiment.configure([request.param], small_logs(request.param)).build(tmp_path_factory.mktemp("run"))
    env = getattr(trainer.loop.environment, "environment", trainer.loop.environment)
    if isinstance(env, GymnasiumEnvironment):  # Its world is on the host. The rest must not be.
        env.simulate = lambda action: env.current_time_step()
    return trainer


def test_every_op_has_a_gpu_kernel_and_the_chunk_compiles_under_xla(trainer):
    chunk = trainer.loop.compile(Compiler("xla"))
    ops = op_types(chunk.get_concrete_function())
    assert {"While", "AssignVariableOp"} <= ops
    assert [op for op in ops if not (has_kernel(op, "XLA_GPU_JIT") or has_kernel(op, "GPU"))] == []
    assert "stablehlo.while" in chunk.experimental_get_compiler_ir(tf.constant(1, tf.int64))(stage="stablehlo")


def test_no_state_is_int32_and_all_that_the_chunk_uses_is_in_the_checkpoint(trainer):
    used = trainer.loop.compile(Compiler("xla")).get_concrete_function().variables
    saved = trainer.variables.values()
    assert [variable for variable in (*used, *saved) if variable.dtype == tf.int32] == []
    assert {id(variable) for variable in used} - {id(variable) for variable in saved} == {
        id(trainer.loop.faults._first)
    }


def test_the_check_would_catch_an_op_that_needs_the_host():
    assert not has_kernel("StringJoin", "XLA_GPU_JIT")
    assert not has_kernel("StringJoin", "GPU")
