"""A record of the moments when a world changed, which compiled code can write to."""

import tensorflow as tf

from tfrl.state import Stateful

KEPT = 10_000


class ChangeLog(Stateful):
    """The latest 10,000 changes."""

    def __init__(self) -> None:
        self._entries = tf.Variable(tf.zeros([KEPT, 3], tf.int64), trainable=False)
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)

    def record(self, step: tf.Tensor, noticed_at: tf.Tensor, arms: tf.Tensor | None = None) -> None:
        """Notes a change after `step` decisions. `arms` is a mask of those that it touched, if that is known."""
        arm = tf.constant(-1, tf.int64)
        if arms is not None:
            touched = tf.cast(arms, tf.int64)
            arm = tf.where(tf.reduce_sum(touched) == 1, tf.argmax(touched), arm)
        entry = tf.stack([tf.cast(step, tf.int64), tf.cast(noticed_at, tf.int64), arm])
        self._entries.scatter_update(tf.IndexedSlices(entry[None], (self.count % KEPT)[None]))
        self.count.assign_add(1)

    def read(self) -> list[dict[str, int | None]]:
        """Oldest first. `arm` is None unless exactly one arm changed."""
        count, entries = int(self.count), self._entries.numpy()
        return [
            {"step": step, "noticed_at": noticed_at, "arm": None if arm < 0 else arm}
            for step, noticed_at, arm in (entries[n % KEPT].tolist() for n in range(max(0, count - KEPT), count))
        ]
