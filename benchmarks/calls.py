"""Prints the calls a second of one of tfrl's functions, called eagerly: `python -m benchmarks.calls WORKLOAD`."""

import functools
import sys
from collections.abc import Callable

from benchmarks.peers import RETURNS_SIZES, steady_rate


def returns(workload: str) -> Callable[[], object]:
    import tensorflow as tf

    from tfrl.ops import discount_reward

    return functools.partial(discount_reward, tf.random.normal(RETURNS_SIZES[workload]), discount=0.99)


CALLS = dict.fromkeys(RETURNS_SIZES, returns)

if __name__ == "__main__":
    print(steady_rate(CALLS[sys.argv[1]](sys.argv[1]), 1))
