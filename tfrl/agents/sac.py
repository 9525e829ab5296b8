"""Soft actor-critic (Haarnoja et al., 2018). With quantile critics it is TQC (Kuznetsov et al., 2020)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl import specs
from tfrl.agents.base import Agent, LossInfo
from tfrl.agents.bootstrap import Bootstrap
from tfrl.agents.conservative import continuous_penalty
from tfrl.agents.descent import Descent, penalties, weighted_mean
from tfrl.augmentation import AugmentationPipeline
from tfrl.data import Transition
from tfrl.faults import check_counts, check_sizes
from tfrl.functions import compiled_when_repeated
from tfrl.images import is_image
from tfrl.networks import (
    ContinuousMeanQFunction,
    PixelEncoder,
    PixelEncoderWithAction,
    VectorEncoder,
    VectorEncoderWithAction,
)
from tfrl.networks.actor_critic import Head, dense_head
from tfrl.networks.encoders import expecting, shared_encoder
from tfrl.networks.ensembles import Critics
from tfrl.networks.q_functions import QFunction
from tfrl.policies.actor import ActorPolicy, SamplingPolicy
from tfrl.policies.distributions import SquashedGaussian
from tfrl.seeding import RandomStream, seeded_layers
from tfrl.trajectories import TimeStep, Trajectory


class SacAgent(Agent):
    """A squashed Gaussian actor, an ensemble of critics, and a learned temperature, for bounded continuous actions.

    Args:
        time_step_spec: The environment's.
        action_spec: The environment's: floats with finite bounds.
        critic_network: A continuous head's class, which is called with an encoder for each critic; or a list of heads.
            They see actions on a scale where the bounds are ±1.
        actor_network: A Keras model that gives each element's mean, then each one's log standard deviation.
        actor_optimizer: Any Keras optimizer. Each of the three is Adam at 1e-3 by default.
        critic_optimizer: For the critics and `encoder`.
        alpha_optimizer: For the temperature.
        encoder: A Keras layer whose features the actor and critics share, and only the critics train. Images get one.
        hidden_units: The layers of the default actor, and of each critic's encoder.
        n_critics: For a head given as a class.
        dropped_quantiles: Of each quantile critic, from the top of the pooled target. With None, and for mean heads,
            the target is the lowest critic's.
        augmentation: A pipeline for the observations that it learns from. With a `DrQPipeline` this is DrQ.
        n_step_update: The rewards that a target sums before it bootstraps.
        target_update_tau: The share of the way that the target critics move.
        target_update_period: Updates between those moves.
        gamma: The discount factor.
        target_entropy: What the temperature steers to. The default is minus the number of elements in an action.
        initial_log_alpha: The log of the first temperature.
        conservative_weight: That of CQL's penalty on values of actions that the data lack. It is for logs.
        cloning_weight: That of the actor's squared distance from the data's actions (Fujimoto and Gu, 2021), for
            logs too narrow to shape the critics.
        cvar_alpha: Below 1, the actor climbs the mean of this share of the worst returns. It needs quantile critics.
        gradient_clipping: A limit on the global norm of each network's gradient.
        seed: Fixes the draws, and the weights of tfrl layers that are not built yet.
    """

    diagnostics = ("critic_loss", "actor_loss", "alpha", "entropy")

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: specs.BoundedTensorSpec,
        critic_network: Callable[[keras.Layer], QFunction] | Sequence[QFunction] = ContinuousMeanQFunction,
        actor_network: keras.Layer | None = None,
        actor_optimizer: keras.optimizers.Optimizer | None = None,
        critic_optimizer: keras.optimizers.Optimizer | None = None,
        alpha_optimizer: keras.optimizers.Optimizer | None = None,
        *,
        encoder: keras.Layer | None = None,
        hidden_units: Sequence[int] = (256, 256),
        n_critics: int = 2,
        dropped_quantiles: int | None = 2,
        augmentation: AugmentationPipeline | None = None,
        n_step_update: int = 1,
        target_update_tau: float = 0.005,
        target_update_period: int = 1,
        gamma: float = 0.99,
        target_entropy: float | None = None,
        initial_log_alpha: float = 0.0,
        conservative_weight: float = 0.0,
        cloning_weight: float = 0.0,
        cvar_alpha: float = 1.0,
        gradient_clipping: float | None = None,
        seed: int = 0,
    ) -> None:
        check_counts(1, n_critics=n_critics)
        check_sizes(conservative_weight=conservative_weight, cloning_weight=cloning_weight, zero_allowed=True)
        self._conservative_weight, self._cloning_weight = conservative_weight, cloning_weight
        self._actions, self._random = SquashedGaussian(action_spec), RandomStream(seed, "actor updates")
        self._bootstrap = Bootstrap(specs.observation_of(time_step_spec), gamma, n_step_update, augmentation, seed)
        self._target_entropy = -self._actions.size if target_entropy is None else float(target_entropy)
        self.log_alpha = keras.Variable(float(initial_log_alpha), dtype="float32")

        with seeded_layers(seed):
            spec = time_step_spec.observation
            if encoder is None and actor_network is None and callable(critic_network):
                encoder = shared_encoder(spec, layer_norm=True)
            pixels = encoder is None and is_image(spec)
            # Beside a user's network on images, a default one has convolutions of its own.
            body, critic_body = (
                (PixelEncoder, PixelEncoderWithAction) if pixels else (VectorEncoder, VectorEncoderWithAction)
            )
            self.encoder = encoder
            self.actor = actor_network or dense_head(body(hidden_units=hidden_units), self._actions.n_parameters, 0.01)
            if isinstance(critic_network, keras.Layer):
                raise ValueError("critic_network must be a head's class, or a list of heads; got one head")
            if callable(critic_network):
                critic_network = [critic_network(critic_body(hidden_units=hidden_units)) for _ in range(n_critics)]
            for first in (self.actor, *critic_network) if encoder is None else (encoder,):
                expecting(first, spec)
            features = self._features(specs.zeros(spec, 1))
            example = features, tf.zeros([1, self._actions.size])
            self.critics = Critics(
                critic_network, example, dropped_quantiles, target_update_tau, target_update_period, cvar_alpha
            )
            if (shape := self.actor(features).shape)[1:] != [self._actions.n_parameters]:
                raise ValueError(f"actor_network must give [B,{self._actions.n_parameters}]; got shape {shape}")

        self._valued = [*([encoder] if encoder else []), *self.critics.heads]
        self.critic_descent, self.actor_descent, self.alpha_descent = (
            Descent(optimizer or keras.optimizers.Adam(1e-3), weights, gradient_clipping)
            for optimizer, weights in (
                (critic_optimizer, [weight for layer in self._valued for weight in layer.trainable_variables]),
                (actor_optimizer, self.actor.trainable_variables),
                (alpha_optimizer, [self.log_alpha]),
            )
        )
        policy = ActorPolicy(time_step_spec, Head(encoder, self.actor) if encoder else self.actor, self._actions)
        super().__init__(policy, SamplingPolicy(policy, seed, with_info=False), self._bootstrap.window)

    def critic_loss(self, batch: Transition, weights: Any = None, training: bool = False) -> LossInfo:
        """The critics' error against the soft value of the next observation."""
        after = self._features(batch.next_observation)
        action, log_probability = self._actions.unit_sample(self.actor(after, training=False), self._random)
        target = self.critics.compute_target(after, action) - tf.exp(self.log_alpha) * log_probability[:, None]
        now = self._features(batch.observation, training)
        batch = batch._replace(observation=now, action=self._actions.to_unit(batch.action))
        loss, extra = self._bootstrap.loss(self.critics.online.compute_error, batch, target, weights, training)
        if self._conservative_weight:
            values = functools.partial(self.critics.online.compute_expected_q, reduction="none")
            penalty = continuous_penalty(
                values, now, batch.action, self.actor(now, training=False), self._actions, self._random
            )
            loss += self._conservative_weight * weighted_mean(penalty, batch.weight)
        return LossInfo(loss + penalties(*self._valued), extra)

    def actor_loss(self, features: Any, taken: tf.Tensor, real: tf.Tensor, training: bool = False) -> LossInfo:
        """The mean of `α · log π − Q` at freshly drawn actions."""
        action, log_probability = self._actions.unit_sample(self.actor(features, training=training), self._random)
        costs = tf.exp(self.log_alpha) * log_probability - self.critics.compute_value(features, action)
        if self._cloning_weight:
            costs += self._cloning_weight * tf.reduce_sum(tf.square(action - self._actions.to_unit(taken)), axis=1)
        entropy = -weighted_mean(log_probability, real)
        return LossInfo(weighted_mean(costs, real) + penalties(self.actor), {"entropy": entropy})

    @compiled_when_repeated
    def train(self, experience: Trajectory, weights: Any = None) -> LossInfo:
        """One update of the critics, the actor and the temperature, all from the weights as they stand."""
        self.critics.update_targets(self.train_step_counter)
        batch, alpha = self._bootstrap.viewed(self._bootstrap.transitions(experience)), tf.exp(self.log_alpha)
        features, taken, real = tf.nest.map_structure(
            self._bootstrap.first_view, (self._features(batch.observation), batch.action, batch.weight)
        )
        to_critics, critic = self.critic_descent.gradients(lambda: self.critic_loss(batch, weights, training=True))
        to_actor, actor = self.actor_descent.gradients(lambda: self.actor_loss(features, taken, real, training=True))
        self.critic_descent.apply(to_critics)
        self.actor_descent.apply(to_actor)
        excess = actor.extra["entropy"] - self._target_entropy  # The gradient of log α · (H − H*).
        self.alpha_descent.apply([tf.where(tf.math.is_finite(excess), excess, 0.0)])
        self.train_step_counter.assign_add(1)
        figures = {"critic_loss": critic.loss, "actor_loss": actor.loss, "alpha": alpha}
        return LossInfo(critic.loss + actor.loss, figures | critic.extra | actor.extra)

    def _features(self, observation: Any, training: bool = False) -> Any:
        return observation if self.encoder is None else self.encoder(observation, training=training)
