"""How TensorFlow and XLA use the processor's cores."""

import os

import tensorflow as tf

from tfrl.faults import check_counts


def use_threads(count: int) -> None:
    """Gives TensorFlow `count` threads, or with 0 one a core. Call it before any other use of TensorFlow.

    It adds to `XLA_FLAGS`, in front of any flags of your own, which therefore win.
    """
    check_counts(0, threads=count)
    if count:
        tf.config.threading.set_intra_op_parallelism_threads(count)
        tf.config.threading.set_inter_op_parallelism_threads(count)
    flags = ["--xla_cpu_prefer_vector_width=512"]
    if count == 1:  # This schedule is one chain, so XLA never wakes its pool's thread to share the work.
        flags.append("--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED")
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")]).strip()
