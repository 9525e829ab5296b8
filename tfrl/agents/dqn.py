"""Deep Q-learning (Mnih et al., 2015). With a quantile head it is QR-DQN (Dabney et al., 2018)."""

from collections.abc import Callable
from typing import Any

import keras

from tfrl import specs
from tfrl.agents.base import Agent, LossInfo
from tfrl.agents.bootstrap import Bootstrap
from tfrl.agents.conservative import discrete_penalty
from tfrl.agents.descent import Descent, penalties, weighted_mean
from tfrl.augmentation import AugmentationPipeline
from tfrl.faults import check_sizes
from tfrl.functions import compiled_when_repeated
from tfrl.networks import DiscreteQRQFunction, TargetNetwork, default_encoder
from tfrl.networks.encoders import expecting
from tfrl.networks.q_functions import ModelQFunction, QFunction
from tfrl.policies.greedy import EpsilonGreedyPolicy, GreedyPolicy, Schedule
from tfrl.policies.masks import Masks, Splitter
from tfrl.seeding import seeded_layers
from tfrl.trajectories import TimeStep, Trajectory


class DqnAgent(Agent):
    """Q-learning for one discrete action.

    Args:
        time_step_spec: The environment's.
        action_spec: The environment's: one bounded integer.
        q_network: A discrete head; its class, which is called with `(encoder, number of actions)`; or a Keras model
            that gives Q-values [B,A].
        optimizer: Any Keras optimizer. The default is Adam at 1e-3.
        encoder: For a head given as a class. The default suits the observations.
        augmentation: A pipeline for the observations that it learns from. With a `DrQPipeline` this is DrQ.
        epsilon_greedy: ε, or a schedule of environment steps. The default falls from 1 to 0.05 over 10,000.
        n_step_update: The rewards that a target sums before it bootstraps. The default is 3; but 1 from a log, as
            longer sums would hold the logged policy's later mistakes against an action.
        target_update_tau: The share of the way that the target network moves. 1 is a hard update.
        target_update_period: Updates between those moves.
        gamma: The discount factor.
        double_q: Whether the online network picks the action that the target network values.
        conservative_weight: That of CQL's penalty on values of actions that the data lack. It is for logs.
        cvar_alpha: Below 1, actions are judged by the mean of this share of their worst returns, in targets too.
        gradient_clipping: A limit on the gradient's global norm.
        observation_and_action_constraint_splitter: From an observation to what the network sees, and a mask.
        seed: Fixes exploration, and the weights of tfrl layers that are not built yet.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: specs.BoundedTensorSpec,
        q_network: keras.Layer | Callable[[keras.Layer, int], QFunction] = DiscreteQRQFunction,
        optimizer: keras.optimizers.Optimizer | None = None,
        *,
        encoder: keras.Layer | None = None,
        augmentation: AugmentationPipeline | None = None,
        epsilon_greedy: float | Schedule | None = None,
        n_step_update: int | None = None,
        target_update_tau: float = 1.0,
        target_update_period: int = 250,
        gamma: float = 0.99,
        double_q: bool = True,
        conservative_weight: float = 0.0,
        cvar_alpha: float = 1.0,
        gradient_clipping: float | None = None,
        observation_and_action_constraint_splitter: Splitter | None = None,
        seed: int = 0,
    ) -> None:
        masks = Masks(specs.observation_of(time_step_spec), action_spec, observation_and_action_constraint_splitter)
        played, logged = (3, 1) if n_step_update is None else (n_step_update, n_step_update)
        self._bootstrap = Bootstrap(masks.input_spec, gamma, played, augmentation, seed, logged)
        check_sizes(conservative_weight=conservative_weight, zero_allowed=True)
        self.double_q, self._conservative_weight = double_q, conservative_weight

        with seeded_layers(seed):
            self.q_network = _built_head(q_network, encoder, masks.input_spec, action_spec)
        self.target_network = TargetNetwork(self.q_network, target_update_tau, target_update_period)
        self._target_q = self.q_network.forwarder_class(self.target_network)
        weights = self.q_network.trainable_variables
        self.descent = Descent(optimizer or keras.optimizers.Adam(1e-3), weights, gradient_clipping)
        self.optimizer = self.descent.optimizer

        if epsilon_greedy is None:
            epsilon_greedy = keras.optimizers.schedules.PolynomialDecay(1.0, 10_000, 0.05)
        self._greedy = policy = GreedyPolicy(time_step_spec, action_spec, self.q_network, masks, cvar_alpha)
        super().__init__(policy, EpsilonGreedyPolicy(policy, epsilon_greedy, seed), self._bootstrap.window)

    @property
    def log_sequence_length(self) -> int:
        return self._bootstrap.logged_window

    def loss(self, experience: Trajectory, weights: Any = None, training: bool = False) -> LossInfo:
        """The mean error over windows [B, n+1]. Double Q-learning is from van Hasselt et al. (2016)."""
        masks, whole = self.policy.masks, self._bootstrap.transitions(experience)
        masks.require_choice(whole.next_observation, excused=whole.discount * whole.weight == 0)
        batch = self._bootstrap.viewed(whole, masks.inputs)
        picker = self.q_network if self.double_q else self.target_network
        best = self._greedy.best(picker(batch.next_observation, training=False), whole.next_observation)  # [B]
        target = self._target_q.compute_target(batch.next_observation, best)  # [B,N]
        batch = batch._replace(action=batch.action - self.action_spec.minimum)
        output = self.q_network(batch.observation, training=training)  # One pass serves the error and the penalty.
        q = self.q_network.forwarder_class(lambda *_, **__: output)
        loss, extra = self._bootstrap.loss(q.compute_error, batch, target, weights, training)
        if self._conservative_weight:
            penalty = discrete_penalty(masks.lowered(output.q_value, whole.observation), batch.action)
            loss += self._conservative_weight * weighted_mean(penalty, batch.weight)
        return LossInfo(loss + penalties(self.q_network), extra)

    @compiled_when_repeated
    def train(self, experience: Trajectory, weights: Any = None) -> LossInfo:
        self.target_network.update(self.train_step_counter)
        info = self.descent.step(lambda: self.loss(experience, weights, training=True))
        self.train_step_counter.assign_add(1)
        return info


def _built_head(head: Any, encoder: keras.Layer | None, input_spec: Any, action_spec: Any) -> QFunction:
    n_actions = specs.action_count(action_spec, "DqnAgent")
    if not isinstance(head, keras.Layer):
        head = head(default_encoder(input_spec, layer_norm=True) if encoder is None else encoder, n_actions)
    elif encoder is not None:
        raise ValueError("encoder goes with a q_network given as a class; this q_network has its own")
    elif not isinstance(head, QFunction):
        head = ModelQFunction(head, n_actions)
    if not isinstance(head, QFunction) or getattr(head, "action_size", None) != n_actions:
        raise ValueError(
            f"q_network must be a discrete head for {n_actions} actions, such as DiscreteQRQFunction(encoder, "
            f"{n_actions}); got {type(head).__name__} with action_size {getattr(head, 'action_size', None)}"
        )
    expecting(head, input_spec).build_for(specs.zeros(input_spec, 1))
    return head
