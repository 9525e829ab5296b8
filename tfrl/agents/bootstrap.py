"""The temporal-difference loss that off-policy agents share. Axes: B batch, K views, N target quantiles."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl import specs
from tfrl.agents.base import LossInfo
from tfrl.agents.descent import weighted_mean
from tfrl.augmentation import AugmentationPipeline
from tfrl.data import Transition, to_n_step_transition
from tfrl.faults import check_counts, check_fractions
from tfrl.images import frames_first
from tfrl.state import Stateful
from tfrl.trajectories import Trajectory


class Bootstrap(Stateful):
    """n-step targets, on as many augmented views of each observation as the pipeline asks for.

    A log's windows may have another n, `logged_steps`.
    """

    def __init__(
        self,
        observation_spec: Any,
        gamma: float,
        n_steps: int,
        augmentation: AugmentationPipeline | None,
        seed: int,
        logged_steps: int | None = None,
    ) -> None:
        check_counts(1, n_step_update=n_steps)
        check_fractions(gamma=gamma)
        if not isinstance(augmentation, AugmentationPipeline | None):
            raise ValueError(f"augmentation must be a pipeline, such as DrQPipeline([...], 2); got {augmentation!r}")
        self.window, self.logged_window = n_steps + 1, (logged_steps or n_steps) + 1
        self._gamma, self.augmentation = gamma, augmentation or AugmentationPipeline()
        for place, part in enumerate(self.augmentation.augmentations):
            part.default_seed(seed, f"augmentation {place}")
        if any(part.RANK == 4 for part in self.augmentation.augmentations) and any(
            frames_first(spec.shape) for spec in tf.nest.flatten(observation_spec)
        ):
            raise ValueError(f"image augmentations need channels last, as FrameStack has them; got {observation_spec}")
        # Tracing alone refuses observations that do not suit the pipeline.
        tf.function(self.augmentation.transform, autograph=False).get_concrete_function(
            specs.batched(observation_spec, 1)
        )

    def transitions(self, experience: Trajectory) -> Transition:
        """[K·B]: all of a batch's transitions, K times over."""
        if experience.step_type.shape[1:] not in ([self.window], [self.logged_window]):
            raise ValueError(f"experience must be [B,{self.window}]; got {experience.step_type.shape}")
        return tf.nest.map_structure(self._repeated, to_n_step_transition(experience, self._gamma))

    def viewed(self, batch: Transition, inputs: Callable[[Any], Any] = lambda x: x) -> Transition:
        """With fresh views of what the network sees of both observations."""
        now, after = (self.augmentation.transform(inputs(x)) for x in (batch.observation, batch.next_observation))
        return batch._replace(observation=now, next_observation=after)

    def first_view(self, x: tf.Tensor) -> tf.Tensor:
        return self._by_view(x)[0]

    def loss(
        self,
        compute_error: Callable[..., tf.Tensor],
        batch: Transition,
        target: tf.Tensor,
        weights: Any,
        training: bool,
    ) -> LossInfo:
        """The mean of a forwarder's error over the views, against the atoms [K·B,N] of all K targets together.

        Averaging the views' quantiles would narrow the distribution. `extra["errors"]` is each row's loss, [B].
        """
        pooled = self._repeated(tf.concat(tf.unstack(self._by_view(target)), axis=1))  # [K·B, K·N]
        ended = tf.zeros_like(batch.discount)  # The discount is already 0 where an episode has.
        errors = compute_error(
            batch.observation, batch.action, batch.reward, pooled, ended, batch.discount, "none", training
        )
        errors, real = tf.reduce_mean(self._by_view(errors[:, 0]), axis=0), self.first_view(batch.weight)
        weights = 1.0 if weights is None else specs.conform(weights, tf.TensorSpec([]), "weights", real.shape[0])
        return LossInfo(weighted_mean(weights * errors, real), {"errors": errors * real})

    def _repeated(self, x: tf.Tensor) -> tf.Tensor:
        return tf.concat([x] * self.augmentation.n_mean, axis=0)

    def _by_view(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, [self.augmentation.n_mean, -1, *x.shape[1:]])
