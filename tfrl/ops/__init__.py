"""Pure batched maths."""

from tfrl.ops.quantile_loss import quantile_huber_loss
from tfrl.ops.quantiles import conditional_value_at_risk, quantile_midpoints
from tfrl.ops.returns import discount_reward, generalized_advantage_estimation

__all__ = [
    "conditional_value_at_risk",
    "discount_reward",
    "generalized_advantage_estimation",
    "quantile_huber_loss",
    "quantile_midpoints",
]
