"""Several Q-functions behind one forwarder. Axes: E members, B batch, A actions, N quantiles."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrl.faults import check_counts
from tfrl.networks.forwarders import QFunctionForwarder
from tfrl.networks.q_functions import ContinuousMeanQFunction, ContinuousQRQFunction, QFunction, checked_cvar_alpha
from tfrl.networks.target import TargetNetwork
from tfrl.ops.quantiles import conditional_value_at_risk, without_largest
from tfrl.state import Stateful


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
        pools their atoms and drops the top `n_dropped`, leaving E·N − n_dropped in no order (Kuznetsov et al., 2020).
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
            return without_largest(pooled, n_dropped)
        raise ValueError(f"reduction must be one of min, mean, truncated; got {reduction!r}")

    def compute_error(self, *args: Any, **kwargs: Any) -> tf.Tensor:
        """The sum of the members' errors. The arguments are a single forwarder's."""
        return tf.add_n([member.compute_error(*args, **kwargs) for member in self.forwarders])


class Critics(Stateful):
    """Continuous heads with their target networks, and the ensemble's guard against overestimating.

    With quantile heads and `dropped` atoms for each, targets are truncated and the actor follows the members' mean, as
    in TQC. Otherwise both take the lowest member, as in SAC. `example` is a batch of inputs, to build the heads.
    """

    def __init__(
        self,
        heads: Sequence[QFunction],
        example: tuple[Any, tf.Tensor],
        dropped: int | None,
        tau: float,
        period: int,
        cvar_alpha: float = 1.0,
    ) -> None:
        if not all(isinstance(head, ContinuousQRQFunction | ContinuousMeanQFunction) for head in heads):
            raise ValueError(f"each critic must be a ContinuousQRQFunction or ContinuousMeanQFunction; got {heads}")
        if len(set(map(id, heads))) < len(heads):
            raise ValueError("the list of critics holds the same head twice")
        for head in heads:
            head.build_for(*example)
        self.heads, self.online = list(heads), EnsembleQFunctionForwarder([h.forwarder_class(h) for h in heads])
        atoms = min(member.compute_target(*example).shape[1] for member in self.online.forwarders)
        self._cvar_alpha = checked_cvar_alpha(cvar_alpha, atoms > 1)
        self._truncates = dropped is not None and atoms > 1
        self._dropped = len(heads) * (dropped or 0)
        if self._truncates:
            check_counts(0, dropped_quantiles=dropped)
            if self._dropped >= len(heads) * atoms:
                raise ValueError(f"dropped_quantiles must be below each critic's {atoms} quantiles; got {dropped}")
        self.targets = [TargetNetwork(head, tau, period) for head in heads]
        pairs = zip(heads, self.targets, strict=True)
        self._lagging = EnsembleQFunctionForwarder([head.forwarder_class(target) for head, target in pairs])

    def compute_value(self, x: Any, action: tf.Tensor) -> tf.Tensor:
        """[B]: what the actor climbs."""
        if self._cvar_alpha < 1:
            quantiles = tf.stack([member.compute_target(x, action) for member in self.online.forwarders])
            values = conditional_value_at_risk(quantiles, self._cvar_alpha)
            return (tf.reduce_mean if self._truncates else tf.reduce_min)(values, axis=0)
        return self.online.compute_expected_q(x, action, reduction="mean" if self._truncates else "min")[:, 0]

    def compute_target(self, x: Any, action: tf.Tensor) -> tf.Tensor:
        return self._lagging.compute_target(x, action, "truncated" if self._truncates else "min", self._dropped)

    def update_targets(self, updates: tf.Tensor) -> None:
        for target in self.targets:
            target.update(updates)
