import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.worlds import EXPERIENCE, small_agent
from tfrl.environments import Acrobot
from tfrl.faults import Fault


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
