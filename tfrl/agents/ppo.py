"""Proximal policy optimisation (Schulman et al., 2017). Axes: B environments, T time, R rows of a rollout."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfrl import specs
from tfrl.agents.base import Agent, LossInfo
from tfrl.agents.descent import Descent, penalties, weighted_mean
from tfrl.data import to_transitions
from tfrl.faults import check_counts, check_finite, check_fractions, check_sizes
from tfrl.functions import compiled_when_repeated
from tfrl.networks.actor_critic import ActorCritic, build_actor_critic, parameters_and_values
from tfrl.networks.normalizer import Normalizer, ObservationNormalizer
from tfrl.ops.returns import generalized_advantage_estimation, standardized
from tfrl.policies.actor import ActorPolicy, SampleInfo, SamplingPolicy
from tfrl.policies.distributions import distribution_for
from tfrl.policies.masks import Masks, Splitter
from tfrl.seeding import RandomStream, seeded_layers
from tfrl.trajectories import TimeStep, Trajectory, merge_time


class Rows(NamedTuple):
    """A rollout's steps [R], ready to be shuffled. `weight` is 0 for boundary steps."""

    observation: Any
    drawn: SampleInfo
    advantage: tf.Tensor
    target: tf.Tensor
    weight: tf.Tensor


class PPOAgent(Agent):
    """Clipped policy gradients, for discrete or continuous actions.

    Args:
        time_step_spec: The environment's.
        action_spec: The environment's: one array of floats, or of bounded integers.
        optimizer: Any Keras optimizer, with any schedule of minibatch updates. The default is Adam at 1e-3.
        actor_net: A Keras model that gives logits, or means on a scale where the bounds are ±1.
        value_net: A Keras model that gives [B] or [B,1]. It learns standardised returns.
        encoder: A Keras layer whose features those two share.
        hidden_units: The layers of the default actor, and of the default critic.
        importance_ratio_clipping: How far from 1 a probability ratio may usefully move.
        lambda_value: λ, for generalised advantage estimation.
        discount_factor: γ.
        entropy_regularization: The weight of the entropy bonus.
        value_pred_loss_coef: The weight of the critic's squared error.
        num_epochs: Passes over each rollout.
        num_minibatches: Updates in each pass.
        normalize_observations: Whether to standardise floating-point observations, by those of earlier rollouts.
        normalize_advantages: Whether to standardise each rollout's advantages.
        gradient_clipping: A limit on the gradient's global norm, or None.
        observation_and_action_constraint_splitter: From an observation to what the network sees, and a mask.
        seed: Fixes the actions drawn, the shuffles, and the weights of tfrl layers that are not built yet.
    """

    diagnostics = ("policy_loss", "value_loss", "entropy", "kl", "clip_fraction")
    on_policy = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        optimizer: keras.optimizers.Optimizer | None = None,
        actor_net: keras.Layer | None = None,
        value_net: keras.Layer | None = None,
        *,
        encoder: keras.Layer | None = None,
        hidden_units: Sequence[int] = (64, 64),
        importance_ratio_clipping: float = 0.2,
        lambda_value: float = 0.95,
        discount_factor: float = 0.99,
        entropy_regularization: float = 0.0,
        value_pred_loss_coef: float = 0.5,
        num_epochs: int = 10,
        num_minibatches: int = 4,
        normalize_observations: bool = True,
        normalize_advantages: bool = True,
        gradient_clipping: float | None = 0.5,
        observation_and_action_constraint_splitter: Splitter | None = None,
        seed: int = 0,
    ) -> None:
        check_counts(1, num_epochs=num_epochs, num_minibatches=num_minibatches)
        check_fractions(lambda_value=lambda_value, discount_factor=discount_factor)
        check_sizes(importance_ratio_clipping=importance_ratio_clipping, value_pred_loss_coef=value_pred_loss_coef)
        check_sizes(entropy_regularization=entropy_regularization, zero_allowed=True)
        self._clip, self._lambda, self._gamma = importance_ratio_clipping, lambda_value, discount_factor
        self._entropy_weight, self._value_weight = entropy_regularization, value_pred_loss_coef
        self._epochs, self._minibatches, self._normalize_advantages = num_epochs, num_minibatches, normalize_advantages

        masks = Masks(specs.observation_of(time_step_spec), action_spec, observation_and_action_constraint_splitter)
        spec, self.distribution = masks.input_spec, distribution_for(action_spec, "PPOAgent")
        with seeded_layers(seed):
            self.model = ActorCritic(spec, self.distribution.n_parameters, actor_net, value_net, encoder, hidden_units)
            build_actor_critic(self.model, spec, self.distribution.n_parameters)
        weights = [*self.model.trainable_variables, *self.distribution.weights]
        self.descent = Descent(optimizer or keras.optimizers.Adam(1e-3, epsilon=1e-5), weights, gradient_clipping)
        self.normalizer = ObservationNormalizer(spec) if normalize_observations else None
        self._returns, self._random = Normalizer(), RandomStream(seed, "minibatches")
        self._actor = ActorPolicy(time_step_spec, self.model.without_critic, self.distribution, self.normalizer, masks)
        super().__init__(self._actor, SamplingPolicy(self._actor, seed), train_sequence_length=129)

    def value(self, observation: Any) -> tf.Tensor:
        """[B]: the critic's expected return, in the rewards' units."""
        return self._returns.inverse(parameters_and_values(self.model, self._actor.inputs(observation))[1])

    def rows(self, experience: Trajectory) -> Rows:
        """Every step but the last of sequences [B,T], with its advantage and its critic's target."""
        batch, shape = to_transitions(experience, self._gamma), [tf.shape(experience.reward)[0], -1]
        values = tf.reshape(self.value(merge_time(experience.observation)), shape)
        discount, reward, weight = (tf.reshape(x, shape) for x in (batch.discount, batch.reward, batch.weight))
        advantage = generalized_advantage_estimation(
            values[:, :-1], values[:, -1], discount, reward, self._lambda, time_major=False, valid=weight
        )
        drawn = merge_time(tf.nest.map_structure(lambda x: x[:, :-1], experience.policy_info))
        target = merge_time(advantage + values[:, :-1])
        return Rows(batch.observation, drawn, merge_time(advantage), target, batch.weight)

    def loss(self, rows: Rows, training: bool = False) -> LossInfo:
        """Equations 7 and 9."""
        parameters, value = parameters_and_values(self.model, self._actor.inputs(rows.observation), training)
        if training and self.model.non_trainable_variables:
            # Dropout or batch statistics would make it another policy than the one that acted, and the ratio wrong.
            parameters, _ = parameters_and_values(self.model, self._actor.inputs(rows.observation))
        parameters = self.policy.masks.lowered(parameters, rows.observation)
        log_ratio = self.distribution.log_probability(parameters, rows.drawn.sample) - rows.drawn.log_probability
        ratio = tf.exp(tf.minimum(log_ratio, 20.0))  # An overflow would make a clipped row's zero gradient NaN.
        clipped = tf.clip_by_value(ratio, 1 - self._clip, 1 + self._clip)
        each = {
            "policy_loss": -tf.minimum(ratio * rows.advantage, clipped * rows.advantage),
            "value_loss": tf.square(value - self._returns(rows.target)),
            "entropy": self.distribution.entropy(parameters),
            "kl": ratio - 1 - log_ratio,
            "clip_fraction": tf.cast(ratio != clipped, tf.float32),
        }
        means = {name: weighted_mean(values, rows.weight) for name, values in each.items()}
        loss = means["policy_loss"] + self._value_weight * means["value_loss"] - self._entropy_weight * means["entropy"]
        return LossInfo(loss + penalties(self.model), means)

    @compiled_when_repeated
    def train(self, experience: Trajectory) -> LossInfo:
        """Makes `num_epochs · num_minibatches` updates on a rollout of `collect_policy`, and returns their means."""
        if not isinstance(experience.policy_info, SampleInfo):
            raise ValueError("PPOAgent learns from its own collect_policy's steps, with their policy_info")
        check_finite(experience.observation, "observation")  # Under XLA, the normaliser's clip would swallow a NaN.
        rows = self.rows(experience)
        self._returns.update(rows.target, rows.weight)
        if self._normalize_advantages:
            rows = rows._replace(advantage=standardized(rows.advantage, rows.weight > 0))
        count, updates = tf.size(rows.weight), self._epochs * self._minibatches
        order = self._random.shuffles(self._epochs, -(-count // self._minibatches) * self._minibatches)
        order = tf.reshape(order, [updates, -1])  # Indices past the rows pad the minibatches to one size.

        def update(done: tf.Tensor, sums: LossInfo) -> tuple[tf.Tensor, LossInfo]:
            index = tf.gather(order, done)
            batch = tf.nest.map_structure(lambda x: tf.gather(x, tf.minimum(index, count - 1)), rows)
            batch = batch._replace(weight=tf.where(index < count, batch.weight, 0.0))
            info = self.descent.step(lambda: self.loss(batch, training=True))
            return done + 1, tf.nest.map_structure(tf.add, sums, info.only(self.diagnostics))

        zeros = LossInfo(0.0, dict.fromkeys(self.diagnostics, 0.0))
        _, sums = tf.while_loop(lambda done, _: done < updates, update, (0, zeros), parallel_iterations=1)
        self.train_step_counter.assign_add(updates)
        if self.normalizer:  # Only now, so that the ratio began at 1.
            self.normalizer.update(self.policy.masks.inputs(rows.observation), rows.weight)
        return tf.nest.map_structure(lambda total: total / updates, sums)
