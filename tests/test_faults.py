import math

import pytest
import tensorflow as tf

from tfrl.faults import Fault, FaultLog, check_finite

NAN, ONE = tf.constant([1.0, math.nan]), tf.ones([2])


def test_an_eager_check_raises_at_once_and_names_the_leaf():
    with pytest.raises(Fault, match="observation/speed is NaN"):
        check_finite({"place": ONE, "speed": NAN}, "observation")


def test_a_log_keeps_the_first_fault_under_xla():
    log = FaultLog()
    checks = tf.function(lambda a, b: [check_finite(a, "a"), check_finite(b, "b")], jit_compile=True)
    with log.recording():
        checks(ONE, ONE)
    log.raise_first()
    checks(ONE, NAN)
    checks(NAN, ONE)
    with pytest.raises(Fault, match="b is NaN"):
        log.raise_first()


def test_a_plain_graph_asserts():
    with pytest.raises(tf.errors.InvalidArgumentError, match="reward is NaN"):
        tf.function(lambda x: check_finite(x, "reward"))(NAN)
