"""Prints the calls a second of one of tfrl's functions, called eagerly: `python -m benchmarks.calls WORKLOAD`."""

import functools
import sys
from collections.abc import Callable

from benchmarks.peers import RETURNS_SIZES, SHIFT_SIZE, steady_rate


def returns(workload: str) -> Callable[[], object]:
    import tensorflow as tf

    from tfrl.ops import discount_reward

    return functools.partial(discount_reward, tf.random.normal(RETURNS_SIZES[workload]), discount=0.99)


def shift(workload: str) -> Callable[[], object]:
    import tensorflow as tf

    from tfrl.augmentation import RandomShift

    return functools.partial(RandomShift().transform, tf.cast(tf.random.uniform(SHIFT_SIZE, 0, 256), tf.uint8))


CALLS = dict.fromkeys(RETURNS_SIZES, returns) | {"random_shift": shift}

if __name__ == "__main__":
    print(steady_rate(CALLS[sys.argv[1]](sys.argv[1]), 1))
