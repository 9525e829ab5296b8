"""Several Q-functions behind one forwarder. Axes: E members, B batch, A actions, N quantiles."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrl.faults import check_counts
from tfrl.networks.forwarders import QFunctionForwarder


class EnsembleQFunctionForwarder:
    """The forwarders of heads of one kind and size, discrete or continuous."""

    def __init__(self, forwarders: Sequence[QFunctionForwarder]) -> None:
        if not forwarders:
            raise ValueError("forwarders must hold at least one member; got none")
        self.forwarders = tuple(forwarders)

    def compute_expected_q(self, *inputs: Any, reduction: str = "mean") -> tf.Tensor:
        """The members' values: their "mean", their "min", or with "none" all of them along a new first axis."""
        values = tf.stack([member.compute_expected_q(*inputs) for member in self.forwarders])
        if reduction == "mean":
            return tf.reduce_mean(values, axis=0)
        if reduction == "min":
            return tf.reduce_min(values, axis=0)
        if reduction == "none":
            return values
        raise ValueError(f"reduction must be one of mean, min, none; got {reduction!r}")

    def compute_target(self, x: Any, action: Any = None, reduction: str = "min", n_dropped: int = 0) -> tf.Tensor:
        """One target from the members' targets, each [B,N] or [B,A,N].

        "min" takes all the quantiles of the member with the lowest mean. "mean" averages the members. "truncated"
        pools their atoms, sorts them and drops the top `n_dropped`, leaving E·N − n_dropped (Kuznetsov et al., 2020).
        """
        targets = [member.compute_target(x, action) for member in self.forwarders]
        if reduction == "min":
            stacked = tf.stack(targets, axis=-2)
            lowest = tf.argmin(tf.reduce_mean(stacked, axis=-1), axis=-1)
            return tf.gather(stacked, lowest, batch_dims=lowest.shape.rank)
        if reduction == "mean":
            return tf.add_n(targets) / len(targets)
        if reduction == "truncated":
            pooled = tf.concat(targets, axis=-1)
            check_counts(0, n_dropped=n_dropped)
            if n_dropped >= pooled.shape[-1]:
                raise ValueError(f"n_dropped must be below the {pooled.shape[-1]} pooled atoms; got {n_dropped}")
            return tf.sort(pooled)[..., : pooled.shape[-1] - n_dropped]
        raise ValueError(f"reduction must be one of min, mean, truncated; got {reduction!r}")

    def compute_error(self, *args: Any, **kwargs: Any) -> tf.Tensor:
        """The sum of the members' errors. The arguments are a single forwarder's."""
        return tf.add_n([member.compute_error(*args, **kwargs) for member in self.forwarders])
