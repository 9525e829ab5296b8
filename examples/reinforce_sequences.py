"""REINFORCE on a small GRU. It must repeat a prompt's first token for as long as the prompt is, and is paid once."""

import keras
import tensorflow as tf

from tfrl.ops import discount_reward

TOKENS, LONGEST, BATCH = 4, 8, 128
keras.utils.set_random_seed(0)

# Token 0 is padding. It comes last, so it changes nothing that the GRU says before it.
model = keras.Sequential(
    [
        keras.Input([None], dtype="int32"),
        keras.layers.Embedding(TOKENS + 1, 16),
        keras.layers.GRU(32, return_sequences=True),
        keras.layers.Dense(TOKENS),
    ]
)
optimizer = keras.optimizers.Adam(0.01)


@tf.function
def train_step():
    lengths = tf.random.uniform([BATCH], 2, LONGEST + 1, tf.int32)
    inside = tf.sequence_mask(lengths)  # [B,T], where T is this batch's longest length.
    prompts = tf.where(inside, tf.random.uniform(tf.shape(inside), 1, TOKENS + 1, tf.int32), 0)
    with tf.GradientTape() as tape:
        logits = model(prompts)
        answers = tf.reshape(tf.random.categorical(tf.reshape(logits, [-1, TOKENS]), 1, tf.int32), tf.shape(prompts))
        reward = tf.math.count_nonzero(inside & (answers + 1 == prompts[:, :1]), axis=1, dtype=tf.int32) / lengths
        # One reward for each sequence becomes a score for each step. Padding scores 0, and so teaches nothing.
        scores = discount_reward(tf.cast(reward, tf.float32), lengths, discount=0.95, normalize=True)
        loss = tf.reduce_mean(scores * tf.nn.sparse_softmax_cross_entropy_with_logits(answers, logits))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return tf.reduce_mean(reward)


for step in range(301):
    reward = train_step()
    if step % 50 == 0:
        print(f"step {step}: share of tokens right {reward:.3f}")
