import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import TWO_ACTIONS
from tfrl.environments import Acrobot, CompiledEnvironment, check_environment
from tfrl.specs import BoundedTensorSpec


class Walk(CompiledEnvironment):
    def __init__(self, move, time_limit=9, start=lambda env, random: random.uniform([env.batch_size])):
        self._move, self._start = move, start
        super().__init__(BoundedTensorSpec([], tf.float32, 0, 1), TWO_ACTIONS, time_limit)

    def initial_state(self, random):
        return self._start(self, random)

    def transition(self, state, action, random):
        return self._move(state, random), state, state > 2


def test_a_sound_environment_passes_and_is_left_as_it_was():
    env = Acrobot()
    before = env.state().numpy()
    check_environment(env, steps=10)
    np.testing.assert_equal(env.state().numpy(), before)


@pytest.mark.parametrize(
    ("move", "options", "cause"),
    [
        (lambda x, _: x + 0.3, {}, "observation reached 1.*outside its spec's bounds"),
        (lambda x, _: x * np.random.rand(), {}, "one seed gave two different runs"),
        (lambda x, random: x * random.uniform([]), {}, "in transition, all members get the same random number"),
        (lambda x, _: tf.where(tf.reduce_any(x > 0.5) & tf.reduce_any(x < 0.5), x / 2, x), {}, "depends on the others"),
        (lambda x, _: tf.math.log(x - 2), {}, "observation is NaN"),
        (lambda x, _: x, {"time_limit": None}, "no episode ended"),
        (lambda x, _: tf.cast(x, tf.int32), {}, r"like initial_state's, float32\[13\]; got int32\[13\]"),
        (lambda x, _: x, {"start": lambda *_: tf.zeros([1])}, "first axis is self.batch_size"),
        (lambda x, _: x if x[0] > 0.5 else x / 2, {}, "use tf.where in place of `if`"),
    ],
)
def test_each_mistake_is_named(move, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        check_environment(Walk(move, **options), steps=8)
