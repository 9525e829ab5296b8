"""Ridge regression of each arm's reward on the context, explored by upper bounds or by Thompson sampling."""

import math
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tfrl.agents.bandits.base import FeatureAgent
from tfrl.faults import check_fractions, check_sizes
from tfrl.ops import ridge
from tfrl.policies.linear import LinearPolicy, LinearThompsonSamplingPolicy, LinearUCBPolicy
from tfrl.state import Slots
from tfrl.trajectories import TimeStep


class LinearAgent(FeatureAgent):
    """What the linear agents share. They differ in their policy.

    Args:
        time_step_spec: The environment's. `tfrl.policies.contexts` describes masks and per-arm features.
        action_spec: The environment's: one bounded integer.
        alpha: How much to explore, in the rewards' units. The standard deviation of their noise is a good choice.
        gamma: The share of its past that the model keeps at each update. An arm left unplayed returns to its prior.
        tikhonov_weight: The ridge: the prior's precision, in rows.
        add_bias: Whether the model has an intercept. The ridge pulls it toward the mean of all arms' intercepts.
        exploration_floor: The share of choices made uniformly, so that the logs can judge other policies.
        encoder: A Keras layer whose output is the features, in place of the context.
        seed: Fixes the draws.
    """

    policy_class: ClassVar[type[LinearPolicy]]

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        alpha: float = 1.0,
        gamma: float = 1.0,
        tikhonov_weight: float = 1.0,
        add_bias: bool = True,
        exploration_floor: float = 0.0,
        encoder: keras.Layer | None = None,
        seed: int = 0,
    ) -> None:
        check_fractions(gamma=gamma)
        check_sizes(tikhonov_weight=tikhonov_weight)
        super().__init__(
            self.policy_class(time_step_spec, action_spec, alpha, add_bias, exploration_floor, encoder, seed)
        )
        self._gamma, self._ridge, self._add_bias = gamma, float(tikhonov_weight), add_bias
        self._sums = Slots(ridge.sums_spec(self.policy.n_features), self.policy.contexts.n_models)
        prior = self.policy.belief
        self.policy.believe(prior._replace(root=prior.root / math.sqrt(tikhonov_weight)))

    def _learn(self, observation: Any, arm: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        x, model = self._rows(observation, arm)
        predicted = ridge.predict_rows(self.policy.belief.weights, x, model)
        self._fit(ridge.add_rows(ridge.decayed(self._sums.read(), self._gamma), x, reward, model))
        return predicted

    def _fit(self, sums: ridge.Sums) -> None:
        self._sums.write(sums)
        fit = ridge.solve(sums, self._ridge)
        self.policy.believe(ridge.with_shared_intercept(fit, self._ridge) if self._add_bias else fit)


class LinearUCBAgent(LinearAgent):
    """LinUCB (Li et al., 2010). `LinearAgent` describes the arguments."""

    policy_class = LinearUCBPolicy


class LinearThompsonSamplingAgent(LinearAgent):
    """Linear Thompson sampling (Agrawal and Goyal, 2013). `LinearAgent` describes the arguments."""

    policy_class = LinearThompsonSamplingPolicy
