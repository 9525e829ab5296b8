"""NeuralLinear (Riquelme, Tucker and Snoek, 2018): linear Thompson sampling on features that a network learns."""

from typing import Any

import keras
import tensorflow as tf

from tfrl import specs
from tfrl.agents.bandits.linear import LinearThompsonSamplingAgent
from tfrl.faults import check_counts, check_finite
from tfrl.networks import VectorEncoder
from tfrl.ops import ridge
from tfrl.policies.contexts import rows
from tfrl.seeding import RandomStream, seeded_layers
from tfrl.state import Slots
from tfrl.trajectories import TimeStep


class NeuralLinearAgent(LinearThompsonSamplingAgent):
    """Every so often it trains the encoder on the latest rows, and then fits the ridge anew on their new features.

    Args:
        time_step_spec: The environment's.
        action_spec: The environment's: one bounded integer.
        encoder: Any Keras layer or model from the context to features. The default is two dense layers, of 64 and 32.
        optimizer: For the encoder. The default is Adam at 1e-3.
        memory: The latest rows that are kept. Older ones are forgotten at each refit.
        refit_interval: Rows between refits.
        gradient_steps: Steps of the optimizer in a refit.
        batch_size: Rows in each of those.
        seed: Fixes the draws, and the weights of tfrl layers that are not built yet.
        **linear: `alpha`, `tikhonov_weight`, `add_bias` and `exploration_floor`, as for the linear agents.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        encoder: keras.Layer | None = None,
        optimizer: keras.optimizers.Optimizer | None = None,
        *,
        memory: int = 8192,
        refit_interval: int = 100,
        gradient_steps: int = 100,
        batch_size: int = 64,
        seed: int = 0,
        **linear: Any,
    ) -> None:
        check_counts(
            1, memory=memory, refit_interval=refit_interval, gradient_steps=gradient_steps, batch_size=batch_size
        )
        if "gamma" in linear:
            raise ValueError("NeuralLinearAgent takes no gamma: it forgets by keeping only `memory` rows")
        with seeded_layers(seed):
            encoder = VectorEncoder((64, 32)) if encoder is None else encoder
            super().__init__(time_step_spec, action_spec, encoder=encoder, seed=seed, **linear)
            self._encoder, self._head = encoder, keras.layers.Dense(self.policy.contexts.n_models)
            self._head(rows(encoder(specs.zeros(self.policy.input_spec, 1))))
        self.optimizer = keras.optimizers.Adam(1e-3) if optimizer is None else keras.optimizers.get(optimizer)
        self._trained = [*encoder.trainable_variables, *self._head.trainable_variables]
        self.optimizer.build(self._trained)
        self._size, self._interval, self._steps, self._batch_size = memory, refit_interval, gradient_steps, batch_size
        self._memory = Slots(
            (self.policy.input_spec, tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float64)), memory
        )
        self._seen = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._random = RandomStream(seed, "minibatches", shared=True)

    def _learn(self, observation: Any, arm: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        predicted = super()._learn(observation, arm, reward)
        before, count = self._seen.value(), tf.shape(reward, tf.int64)[0]
        new = tf.nest.map_structure(
            lambda x: x[-self._size :], (*self.policy.contexts.chosen(observation, arm), reward)
        )
        kept = tf.shape(new[2], tf.int64)[0]
        self._memory.write(new, (before + count - kept + tf.range(kept)) % self._size)
        due = self._seen.assign_add(count) // self._interval > before // self._interval
        tf.cond(due, self._refit, lambda: None)
        return predicted

    def _refit(self) -> None:
        held = tf.minimum(self._seen, self._size)
        tf.while_loop(lambda step: step < self._steps, lambda step: [self._descend(step, held)], [0])
        place = tf.range(self._size, dtype=tf.int64)
        inputs, model, reward = self._memory.read(place % held)  # An empty row could make the encoder give NaN.
        filled = tf.cast(place < held, tf.float64)
        empty = ridge.decayed(self._sums.read(), 0.0)
        self._fit(ridge.add_rows(empty, self.policy.features(inputs) * filled[:, None], reward * filled, model))

    def _descend(self, step: tf.Tensor, held: tf.Tensor) -> tf.Tensor:
        inputs, model, reward = self._memory.read(self._random.integers([self._batch_size], held))
        if self._add_bias:  # The encoder has no need to learn the rewards' origin.
            sums = self._sums.read()
            reward -= tf.reduce_sum(sums.moment[:, -1]) / tf.reduce_sum(sums.gram[:, -1, -1])
        with tf.GradientTape() as tape:
            outputs = self._head(rows(self._encoder(inputs, training=True)))
            predicted = tf.reduce_sum(outputs * tf.one_hot(model, outputs.shape[1]), axis=1)
            loss = tf.reduce_mean(tf.square(predicted - tf.cast(reward, tf.float32))) + sum(self._encoder.losses)
        check_finite(loss, "the encoder's loss")
        self.optimizer.apply(tape.gradient(loss, self._trained), self._trained)
        return step + 1
