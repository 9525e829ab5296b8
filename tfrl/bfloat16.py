"""Keeping bfloat16 right on a CPU.

XLA in TensorFlow 2.22 fuses a run of bfloat16 layers into a later sum, and that YNNPACK kernel gives wrong numbers.
A flag stops such fusion for the whole process. It costs float32 runs up to a tenth, so only bfloat16 sets it.

Outside XLA, TensorFlow adds up the gradients of biases and filters in bfloat16, where 256 + 1 is 256.
"""

import os

import tensorflow as tf

FLAG = "--xla_cpu_experimental_ynn_fusion_type=-reduce"
COARSE_OPS = {"BiasAddGrad", "Conv2DBackpropFilter"}


def sums_coarsely(x: tf.Tensor) -> bool:
    """Whether, outside XLA, Keras' own layers would get their gradients wrong on this input."""
    return x.dtype == tf.bfloat16 and not tf.config.list_logical_devices("GPU")


def keep_sums_apart() -> None:
    """XLA reads its flags once, as it compiles its first program. After that, this has no effect."""
    if FLAG not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} {FLAG}".strip()


def make_safe() -> bool:
    """Keeps sums apart, and tells from a small program whether that was in time."""
    keep_sums_apart()
    with tf.init_scope(), tf.device("CPU"):
        total = tf.function(lambda x: tf.reduce_sum(x, axis=1), jit_compile=True, autograph=False)
        return "ynn_fusion" not in total.experimental_get_compiler_ir(tf.zeros([256, 256]))(stage="optimized_hlo")
