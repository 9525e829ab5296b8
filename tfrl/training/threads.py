"""How TensorFlow and XLA use the processor's cores and memory."""

import ctypes
import os
import platform

import tensorflow as tf

from tfrl.faults import check_counts

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4  # From glibc's malloc.h.
_SMALL_LOOP_BYTES = 1 << 20


def use_threads(count: int) -> None:
    """Gives TensorFlow `count` threads, or with 0 one a core. Call it before any other use of TensorFlow.

    It adds to `XLA_FLAGS`, in front of any flags of your own, which therefore win. It also has TensorFlow and
    glibc keep freed memory for reuse.
    """
    check_counts(0, threads=count)
    if count:
        tf.config.threading.set_intra_op_parallelism_threads(count)
        tf.config.threading.set_inter_op_parallelism_threads(count)
    # XLA makes one kernel of an inner loop that touches fewer bytes than this, in place of one for each op.
    small_loops = f"--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold={_SMALL_LOOP_BYTES}"
    flags = ["--xla_cpu_prefer_vector_width=512", small_loops]
    flags.append("--xla_cpu_copy_insertion_use_region_analysis=true")  # Or a target network is copied at every update.
    if count == 1:  # This schedule is one chain, so XLA never wakes its pool's thread to share the work.
        flags.append("--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED")
        os.environ.setdefault("TENSORFLOW_USE_CUSTOM_CONTRACTION_KERNEL", "0")  # oneDNN's costs 5 µs to enter.
    own = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = " ".join([*(flag for flag in flags if flag not in own), own]).strip()
    # Each XLA launch allocates its scratch memory anew. Mapping it afresh takes a third of an update on pixels.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(1 << 24))  # That pool would otherwise stop at 64 GB.
    if platform.libc_ver()[0] == "glibc":
        # The same for the products' own buffers. The padding keeps each thread's heaps, which are 64 MB.
        for option, value in {_M_TOP_PAD: 1 << 26, _M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 1 << 30}.items():
            ctypes.CDLL(None).mallopt(option, value)
