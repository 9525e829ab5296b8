"""Replay, in variables. Axes: S sampled windows, T steps of a window, K stacked frames."""

from typing import Any, NamedTuple

import psutil
import tensorflow as tf

from tfrl import specs
from tfrl.data.priorities import SumTree
from tfrl.data.rows import PackedRows
from tfrl.data.samples import Samples
from tfrl.execution import varying_size
from tfrl.faults import check, check_counts, check_fractions
from tfrl.seeding import RandomStream
from tfrl.state import FixedRows, Stateful
from tfrl.trajectories import StepType, Trajectory


class BufferInfo(NamedTuple):
    """The row at which each sampled window begins, and the chance that it had."""

    ids: tf.Tensor
    probabilities: tf.Tensor


class ReplayBuffer(Stateful):
    """A ring of the latest trajectories. Each observation is stored once: the next one is in the next row.

    Args:
        data_spec: One trajectory's spec, usually `agent.collect_data_spec`.
        batch_size: The environment's batch size.
        capacity: Trajectories kept, summed over the batch.
        seed: Fixes which windows are sampled.
        frame_stack: The environment's. Only each stack's newest frame is stored, and samples are stacked again.
        max_length: In place of `capacity`, as in TF-Agents: trajectories kept of each member.
    """

    def __init__(
        self,
        data_spec: Trajectory,
        batch_size: int = 1,
        capacity: int = 100_000,
        seed: int = 0,
        frame_stack: int = 1,
        *,
        max_length: int | None = None,
    ) -> None:
        if not isinstance(data_spec, Trajectory):
            raise ValueError(
                f"data_spec must be a Trajectory of specs, such as agent.collect_data_spec; got {data_spec}"
            )
        check_counts(1, batch_size=batch_size, frame_stack=frame_stack)
        capacity = capacity if max_length is None else max_length * batch_size
        check_counts(batch_size, capacity=capacity)
        self.data_spec, self.batch_size, self._frames = data_spec, batch_size, frame_stack
        self.max_length = capacity // batch_size
        self._size = self.max_length * batch_size
        frame = self._newest_frame(specs.zeros(data_spec.observation, 1))
        frame_spec = specs.unbatched(frame)
        stored = data_spec._replace(observation=frame_spec)
        needed = self._size * sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in tf.nest.flatten(stored))
        if needed > (free := psutil.virtual_memory().available):  # The system would grant it, and later kill the run.
            raise ValueError(
                f"a replay capacity of {capacity:,} needs {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free"
            )
        self._rows = PackedRows(stored, self._size)  # Time by time, then member by member.
        self._added = tf.Variable(0, dtype=tf.int64, trainable=False)
        # It is empty, but its shape refuses a checkpoint whose rows are those of another number of members.
        self._batch_size = tf.Variable(tf.zeros([batch_size, 0]), trainable=False)
        self._random = RandomStream(seed, "replay")

    def add_batch(self, trajectory: Trajectory) -> None:
        """Stores one step of every member. This is the observer to give a driver."""
        trajectory = specs.conform(trajectory, self.data_spec, "trajectory", self.batch_size)
        stored = trajectory._replace(observation=self._newest_frame(trajectory.observation))
        self._rows.write(stored, self._rows_at(self._added))
        self._added.assign_add(1)

    def num_frames(self) -> tf.Tensor:
        return tf.minimum(self._added, self.max_length) * self.batch_size

    def sample(self, sample_batch_size: int, num_steps: int) -> Trajectory:
        """[sample_batch_size, num_steps, ...]: windows of one member's consecutive steps, drawn with replacement."""
        return self.get_next(sample_batch_size, num_steps)[0]

    def get_next(self, sample_batch_size: int | None = None, num_steps: int | None = None) -> tuple[Any, BufferInfo]:
        """A sample, and where it is from. A size that is None has no axis."""
        oldest, starts = self._starts(num_steps or 1)
        first = oldest + self._random.integers([sample_batch_size or 1], tf.maximum(starts, 1))
        windows = self.windows(first, num_steps or 1)
        windows = windows if num_steps else tf.nest.map_structure(lambda x: x[:, 0], windows)
        drawn = windows, BufferInfo(first % self._size, tf.fill(first.shape, 1 / tf.cast(starts, tf.float32)))
        return drawn if sample_batch_size else tf.nest.map_structure(lambda x: x[0], drawn)

    def as_dataset(
        self, sample_batch_size: int | None = None, num_steps: int | None = None, num_parallel_calls: int | None = None
    ) -> tf.data.Dataset:
        """`get_next` without end. Whatever `num_parallel_calls` is, draws are in turn, so a seed fixes them."""
        return Samples(lambda: self.get_next(sample_batch_size, num_steps))

    def gather_all(self) -> Trajectory:
        """[B,T]: all that is kept, oldest first."""
        oldest = self._oldest()
        times = oldest + tf.range(varying_size(self._added - oldest))
        first = times * self.batch_size + tf.range(self.batch_size, dtype=tf.int64)[:, None]
        steps = self.windows(tf.reshape(first, [-1]), 1)
        shape = [self.batch_size, tf.shape(first)[1]]
        return tf.nest.map_structure(lambda x: tf.reshape(x, [*shape, *x.shape[2:]]), steps)

    def clear(self) -> None:
        if self._frames > 1:
            raise ValueError(
                "a replay of stacked frames cannot be cleared: the next stacks need the frames before them"
            )
        self._added.assign(0)

    def _oldest(self) -> tf.Tensor:
        """The first time, counted without wrapping, whose frames are all still there."""
        lost = self._added - self.max_length
        return tf.where(lost > 0, lost + self._frames - 1, 0)

    def _starts(self, num_steps: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The first row, counted without wrapping, at which a whole window begins; and how many do."""
        span = num_steps + self._frames - 1
        if span > self.max_length:
            raise ValueError(
                f"replay capacity must be at least {span * self.batch_size}, for windows of {span} steps "
                f"from {self.batch_size} environments; got {self._size}"
            )
        oldest = self._oldest()
        starts = self._added - (num_steps - 1) - oldest
        check(starts > 0, f"replay holds fewer than the {num_steps} steps of one window")
        return oldest * self.batch_size, starts * self.batch_size

    def windows(self, first: tf.Tensor, num_steps: int) -> Trajectory:
        """Those that begin at the rows `first`."""
        rows = (first[:, None] + self.batch_size * tf.range(num_steps, dtype=tf.int64)) % self._size
        windows = self._rows.read(rows)
        if self._frames == 1:
            return windows
        sources = [rows]
        for _ in range(self._frames - 1):  # An episode's first frame stands in for those before it.
            is_first = self._rows.read(sources[0]).step_type == StepType.FIRST
            sources.insert(0, tf.where(is_first, sources[0], (sources[0] - self.batch_size) % self._size))
        frames = [self._rows.read(source).observation for source in sources]
        return windows._replace(observation=tf.nest.map_structure(lambda *each: tf.concat(each, axis=-1), *frames))

    def _rows_at(self, time: tf.Tensor) -> tf.Tensor:
        return time % self.max_length * self.batch_size + tf.range(self.batch_size, dtype=tf.int64)

    def _newest_frame(self, observation: Any) -> Any:
        if self._frames == 1:
            return observation
        return tf.nest.map_structure(lambda x: tf.split(x, self._frames, axis=-1)[-1], observation)


class FixedReplayBuffer(ReplayBuffer):
    """A replay that nobody writes to: whole episodes as arrays [rows], which it shares and does not copy."""

    def __init__(self, rows: Trajectory, data_spec: Trajectory, seed: int = 0) -> None:
        super().__init__(data_spec._replace(policy_info=()), capacity=1, seed=seed)
        self._rows, self._size = FixedRows(self.data_spec, rows), len(rows.reward)  # type: ignore[assignment]

    def add_batch(self, trajectory: Trajectory) -> None:
        raise ValueError("a log's replay cannot be added to")

    def num_frames(self) -> tf.Tensor:
        return tf.constant(self._size, tf.int64)

    def _starts(self, num_steps: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Every row does. A window that runs off the end meets the first episode's first step, and so stops."""
        return tf.zeros([], tf.int64), self.num_frames()


class PrioritizedReplayBuffer(ReplayBuffer):
    """Draws windows of `num_steps` in proportion to their latest error to the power `exponent` (Schaul et al., 2016).

    A new window gets the highest priority so far. Other arguments are `ReplayBuffer`'s.
    """

    def __init__(self, data_spec: Trajectory, *args: Any, num_steps: int, exponent: float = 0.5, **kwargs: Any) -> None:
        super().__init__(data_spec, *args, **kwargs)
        check_counts(1, num_steps=num_steps)
        check_fractions(priority_exponent=exponent)
        self._num_steps, self._exponent, self._tree = num_steps, exponent, SumTree(self._size)
        self._highest = tf.Variable(1.0, trainable=False)

    def add_batch(self, trajectory: Trajectory) -> None:
        """The step completes one window of each member, and takes the oldest frame of another."""
        complete, broken = self._added - (self._num_steps - 1), self._added + (self._frames - 1)
        priorities = [0.0, tf.where(complete >= 0, self._highest, 0.0)]
        rows = tf.concat([self._rows_at(broken), self._rows_at(complete)], axis=0)
        # Until the ring is full no frame is lost, but then the row that would lose one has no priority yet either.
        self._tree.set(rows, tf.repeat(tf.stack(priorities), self.batch_size))
        super().add_batch(trajectory)

    def clear(self) -> None:
        super().clear()
        self._tree.set(tf.range(self._size, dtype=tf.int64), tf.zeros([self._size]))

    def sample_by_priority(self, sample_batch_size: int, correction: Any) -> tuple[Trajectory, tf.Tensor, tf.Tensor]:
        """Windows, their rows [S], and weights [S] that undo the share `correction` of the bias. The largest is 1."""
        self._starts(self._num_steps)
        rows, priorities = self._tree.sample(sample_batch_size, self._random)
        priorities = tf.cast(priorities, tf.float32)
        return self.windows(rows, self._num_steps), rows, (tf.reduce_min(priorities) / priorities) ** correction

    def update_priorities(self, rows: tf.Tensor, errors: tf.Tensor) -> None:
        priorities = (tf.abs(errors) + 1e-6) ** self._exponent
        self._tree.set(rows, priorities)
        self._highest.assign(tf.maximum(self._highest, tf.reduce_max(priorities)))
