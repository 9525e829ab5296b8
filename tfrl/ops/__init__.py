"""Pure batched maths. Axes: B batch, N predicted quantiles, M target quantiles."""

from tfrl.ops.quantiles import quantile_huber_loss, quantile_midpoints

__all__ = ["quantile_huber_loss", "quantile_midpoints"]
