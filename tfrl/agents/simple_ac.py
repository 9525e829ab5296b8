"""One-step actor-critic (Sutton and Barto, 2018, section 13.5), with the cost and defaults of PARL's SimpleAC."""

from typing import Any

import keras
import tensorflow as tf

from tfrl import specs
from tfrl.agents.base import Agent, LossInfo
from tfrl.agents.descent import Descent, penalties, weighted_mean
from tfrl.data import to_transitions
from tfrl.faults import check_fractions
from tfrl.functions import compiled_when_repeated
from tfrl.networks.actor_critic import ActorCritic, build_actor_critic, parameters_and_values
from tfrl.optimizers import DecayedAdagrad
from tfrl.policies.actor import ActorPolicy, SamplingPolicy
from tfrl.policies.distributions import Categorical
from tfrl.policies.masks import Masks, Splitter
from tfrl.seeding import seeded_layers
from tfrl.trajectories import TimeStep, Trajectory


class SimpleAC(Agent):
    """An actor and a critic that both learn from the one-step error, for one discrete action.

    Args:
        time_step_spec: The environment's.
        action_spec: The environment's: one bounded integer.
        model: A Keras model from observations to a pair: logits [B,A], and values [B] or [B,1].
        learning_rate: Of the default optimizer: a number, or a schedule of updates.
        discount_factor: γ.
        optimizer: Any Keras optimizer, in place of `DecayedAdagrad`.
        observation_and_action_constraint_splitter: From an observation to what the network sees, and a mask.
        seed: Fixes the actions drawn, and the weights of tfrl layers that are not built yet.
    """

    diagnostics = ("cost",)
    on_policy = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: specs.BoundedTensorSpec,
        model: keras.Layer | None = None,
        *,
        learning_rate: Any = 1e-4,
        discount_factor: float = 0.99,
        optimizer: keras.optimizers.Optimizer | None = None,
        observation_and_action_constraint_splitter: Splitter | None = None,
        seed: int = 0,
    ) -> None:
        check_fractions(discount_factor=discount_factor)
        self.discount_factor = discount_factor
        n_actions = specs.action_count(action_spec, "SimpleAC")
        masks = Masks(specs.observation_of(time_step_spec), action_spec, observation_and_action_constraint_splitter)
        with seeded_layers(seed):
            self.model = ActorCritic(masks.input_spec, n_actions) if model is None else model
            build_actor_critic(self.model, masks.input_spec, n_actions)
        self.descent = Descent(optimizer or DecayedAdagrad(learning_rate), self.model.trainable_variables)
        self._actions = Categorical(action_spec)
        policy = ActorPolicy(time_step_spec, self.model, self._actions, masks=masks)
        super().__init__(policy, SamplingPolicy(policy, seed, with_info=False), train_sequence_length=2)

    def loss(self, experience: Trajectory, training: bool = False) -> LossInfo:
        """The mean of `δ² − log π(a|s) · δ` over every step but the last of sequences [B,T]."""
        batch, masks = to_transitions(experience, self.discount_factor), self.policy.masks
        _, next_value = parameters_and_values(self.model, masks.inputs(batch.next_observation))
        logits, value = parameters_and_values(self.model, masks.inputs(batch.observation), training)
        logits = masks.lowered(logits, batch.observation)
        error = batch.reward + batch.discount * tf.stop_gradient(next_value) - value
        # To the actor, δ is a score. A gradient through it would drag the critic by log π.
        score = self._actions.log_probability(logits, batch.action) * tf.stop_gradient(error)
        cost = weighted_mean(tf.square(error) - score, batch.weight)
        return LossInfo(cost + penalties(self.model), {"cost": cost})

    @compiled_when_repeated
    def train(self, experience: Trajectory) -> LossInfo:
        info = self.descent.step(lambda: self.loss(experience, training=True))
        self.train_step_counter.assign_add(1)
        return info
