import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["AUTOGRAPH_STRICT_CONVERSION"] = "1"  # Or code that a user's tf.function cannot convert only warns.

import hypothesis
import pytest
import tensorflow as tf

# The tests' networks are tiny, and the workers already fill the cores.
tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)
tf.get_logger().setLevel("ERROR")

hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

WRAPPERS = {
    "eager": lambda function: function,
    "graph": tf.function,
    "xla": lambda function: tf.function(function, jit_compile=True),
}


@pytest.fixture(params=WRAPPERS)
def compiled(request):
    """Wraps a function in each way that users do."""
    return WRAPPERS[request.param]
