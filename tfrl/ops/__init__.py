"""Pure batched maths."""

from tfrl.ops.quantiles import quantile_huber_loss, quantile_midpoints
from tfrl.ops.returns import discount_reward, generalized_advantage_estimation

__all__ = ["discount_reward", "generalized_advantage_estimation", "quantile_huber_loss", "quantile_midpoints"]
