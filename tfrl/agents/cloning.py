"""Behaviour cloning: the baseline that an offline agent has to beat."""

from typing import Any

import keras
import tensorflow as tf

from tfrl import specs
from tfrl.agents.base import Agent, LossInfo
from tfrl.agents.descent import Descent, penalties, weighted_mean
from tfrl.data import to_transitions
from tfrl.functions import compiled_when_repeated
from tfrl.networks import default_encoder
from tfrl.networks.actor_critic import dense_head
from tfrl.networks.encoders import expecting
from tfrl.policies.actor import ActorPolicy, SamplingPolicy
from tfrl.policies.distributions import distribution_for
from tfrl.policies.masks import Masks, Splitter
from tfrl.seeding import seeded_layers
from tfrl.trajectories import TimeStep, Trajectory, merge_time


class BehavioralCloningAgent(Agent):
    """Makes the logged actions likely, whatever they earned. Its policy takes the most likely one.

    Args:
        time_step_spec: The log's.
        action_spec: The log's: one array of floats, or of bounded integers.
        encoder: A Keras layer whose features get one dense layer. The default suits the observations.
        optimizer: Any Keras optimizer. The default is Adam at 1e-3.
        observation_and_action_constraint_splitter: From an observation to what the network sees, and a mask.
        seed: Fixes the weights of tfrl layers that are not built yet.
    """

    imitates = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        encoder: keras.Layer | None = None,
        optimizer: keras.optimizers.Optimizer | None = None,
        *,
        observation_and_action_constraint_splitter: Splitter | None = None,
        seed: int = 0,
    ) -> None:
        self.distribution = distribution_for(action_spec, "BehavioralCloningAgent")
        masks = Masks(specs.observation_of(time_step_spec), action_spec, observation_and_action_constraint_splitter)
        with seeded_layers(seed):
            encoder = default_encoder(masks.input_spec) if encoder is None else expecting(encoder, masks.input_spec)
            self.model = dense_head(encoder, self.distribution.n_parameters, 0.01)
            self.model(specs.zeros(masks.input_spec, 1))
        weights = [*self.model.trainable_variables, *self.distribution.weights]
        self.descent = Descent(optimizer or keras.optimizers.Adam(1e-3), weights)
        policy = ActorPolicy(time_step_spec, self.model, self.distribution, masks=masks)
        super().__init__(policy, SamplingPolicy(policy, seed, with_info=False), train_sequence_length=2)

    def loss(self, experience: Trajectory, weights: Any = None, training: bool = False) -> LossInfo:
        """The mean negative log-probability of the actions in windows [B,2]."""
        batch, masks = to_transitions(experience, gamma=1.0), self.policy.masks
        real = tf.cast(~merge_time(experience.is_boundary()[:, :-1]), tf.float32)  # No next observation is needed.
        parameters = masks.lowered(self.model(masks.inputs(batch.observation), training=training), batch.observation)
        errors = -self.distribution.log_probability(parameters, batch.action)
        loss = weighted_mean(errors if weights is None else tf.cast(weights, tf.float32) * errors, real)
        return LossInfo(loss + penalties(self.model), {"errors": errors * real})

    @compiled_when_repeated
    def train(self, experience: Trajectory, weights: Any = None) -> LossInfo:
        info = self.descent.step(lambda: self.loss(experience, weights, training=True))
        self.train_step_counter.assign_add(1)
        return info
