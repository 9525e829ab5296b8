"""Plain Q-learning, with the cost, exploration and defaults of PARL's SimpleQ."""

from typing import Any

import keras
import tensorflow as tf

from tfrl import specs
from tfrl.agents.base import LossInfo
from tfrl.agents.dqn import DqnAgent
from tfrl.faults import check_counts, check_fractions
from tfrl.networks import default_encoder
from tfrl.networks.actor_critic import dense_head
from tfrl.networks.q_functions import ModelQFunction
from tfrl.optimizers import DecayedAdagrad
from tfrl.policies.masks import Masks, Splitter
from tfrl.seeding import seeded_layers
from tfrl.trajectories import TimeStep, Trajectory


class SimpleQ(DqnAgent):
    """The mean squared error against `r + γ · discount · max Q_ref(s')`, for one discrete action.

    Args:
        time_step_spec: The environment's.
        action_spec: The environment's: one bounded integer.
        model: A Keras model from observations to Q-values [B,A].
        encoder: In place of `model`: a Keras layer whose features get one dense layer.
        learning_rate: Of the default optimizer: a number, or a schedule of updates.
        discount_factor: γ.
        update_ref_interval: Updates between copies of the model to the reference network.
        exploration_end_batches: Updates over which ε falls from 1. With 0 there is no exploration.
        exploration_end_rate: Where ε ends.
        optimizer: Any Keras optimizer, in place of `DecayedAdagrad`.
        observation_and_action_constraint_splitter: From an observation to what the network sees, and a mask.
        seed: Fixes exploration, and the weights of tfrl layers that are not built yet.
    """

    diagnostics = ("cost",)

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: specs.BoundedTensorSpec,
        model: keras.Layer | None = None,
        *,
        encoder: keras.Layer | None = None,
        learning_rate: Any = 1e-4,
        discount_factor: float = 0.99,
        update_ref_interval: int = 100,
        exploration_end_batches: int = 0,
        exploration_end_rate: float = 0.1,
        optimizer: keras.optimizers.Optimizer | None = None,
        observation_and_action_constraint_splitter: Splitter | None = None,
        seed: int = 0,
    ) -> None:
        check_counts(1, update_ref_interval=update_ref_interval)
        check_counts(0, exploration_end_batches=exploration_end_batches)
        check_fractions(discount_factor=discount_factor, exploration_end_rate=exploration_end_rate)
        if model is not None and encoder is not None:
            raise ValueError("SimpleQ takes a model or an encoder; got both")

        def epsilon(_: tf.Tensor) -> tf.Tensor:
            done = tf.minimum(self.train_step_counter, exploration_end_batches) / exploration_end_batches
            return 1 - done * (1 - exploration_end_rate)

        n_actions = specs.action_count(action_spec, "SimpleQ")
        if model is None:
            masks = Masks(specs.observation_of(time_step_spec), action_spec, observation_and_action_constraint_splitter)
            with seeded_layers(seed, "head"):
                encoder = default_encoder(masks.input_spec) if encoder is None else encoder
                model = dense_head(encoder, n_actions)
        super().__init__(
            time_step_spec,
            action_spec,
            ModelQFunction(model, n_actions),
            optimizer or DecayedAdagrad(learning_rate),
            epsilon_greedy=epsilon if exploration_end_batches else 0.0,
            n_step_update=1,
            target_update_period=update_ref_interval,
            gamma=discount_factor,
            double_q=False,
            observation_and_action_constraint_splitter=observation_and_action_constraint_splitter,
            seed=seed,
        )

    def loss(self, experience: Trajectory, weights: Any = None, training: bool = False) -> LossInfo:
        loss, extra = super().loss(experience, weights, training)
        return LossInfo(loss, extra | {"cost": loss})
