"""Uniform replay, in variables."""

import tensorflow as tf

from tfrl import specs
from tfrl.faults import check, check_counts
from tfrl.seeding import RandomStream
from tfrl.state import Slots, Stateful
from tfrl.trajectories import Trajectory


class ReplayBuffer(Stateful):
    """A ring of the latest trajectories. Each observation is stored once: the next one is in the next row.

    Args:
        data_spec: One trajectory's spec, usually `agent.collect_data_spec`.
        batch_size: The environment's batch size.
        capacity: Trajectories kept, summed over the batch.
        seed: Fixes which windows are sampled.
    """

    def __init__(self, data_spec: Trajectory, batch_size: int = 1, capacity: int = 100_000, seed: int = 0) -> None:
        check_counts(1, batch_size=batch_size)
        check_counts(batch_size, capacity=capacity)
        self.data_spec, self.batch_size = data_spec, batch_size
        self.max_length = capacity // batch_size
        try:
            self._rows = Slots(data_spec, self.max_length * batch_size)  # Time by time, then member by member.
        except tf.errors.ResourceExhaustedError:
            size = capacity * sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in tf.nest.flatten(data_spec))
            raise ValueError(f"a replay capacity of {capacity:,} needs {size / 1e9:,.1f} GB of memory") from None
        self._added = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._random = RandomStream(seed, "replay")

    def add_batch(self, trajectory: Trajectory) -> None:
        """Stores one step of every member. This is the observer to give a driver."""
        trajectory = specs.conform(trajectory, self.data_spec, "trajectory", self.batch_size)
        first = self._added % self.max_length * self.batch_size
        self._rows.write(trajectory, first + tf.range(self.batch_size, dtype=tf.int64))
        self._added.assign_add(1)

    def num_frames(self) -> tf.Tensor:
        return tf.minimum(self._added, self.max_length) * self.batch_size

    def sample(self, sample_batch_size: int, num_steps: int) -> Trajectory:
        """[sample_batch_size, num_steps, ...]: windows of one member's consecutive steps, drawn with replacement."""
        if num_steps > self.max_length:
            raise ValueError(
                f"replay capacity must be at least {num_steps * self.batch_size}, for windows of {num_steps} steps "
                f"from {self.batch_size} environments; got {self.max_length * self.batch_size}"
            )
        starts = self.num_frames() - (num_steps - 1) * self.batch_size
        check(starts > 0, f"replay holds fewer than the {num_steps} steps of one window")
        oldest = self._added * self.batch_size - self.num_frames()
        first = oldest + self._random.integers([sample_batch_size, 1], tf.maximum(starts, 1))
        rows = first + self.batch_size * tf.range(num_steps, dtype=tf.int64)
        return self._rows.read(rows % (self.max_length * self.batch_size))
