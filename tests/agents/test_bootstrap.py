import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import EXPERIENCE, Probe, small_agent, trained, with_variants
from tfrl import ReplayFeed
from tfrl.agents import SacAgent
from tfrl.agents.bootstrap import Bootstrap
from tfrl.augmentation import DrQPipeline
from tfrl.environments import Acrobot
from tfrl.networks import ContinuousQRQFunction


def test_each_view_is_its_own_draw_and_learns_from_the_atoms_of_all_its_row_s_targets(compiled):
    bootstrap = Bootstrap(tf.TensorSpec([6]), 0.9, 1, DrQPipeline(["single_amplitude_scaling"], 2), seed=0)
    target, weights = tf.reshape(tf.range(48.0), [16, 3]), np.arange(8.0)

    @compiled
    def run():
        batch, seen = bootstrap.viewed(bootstrap.transitions(EXPERIENCE)), []
        info = bootstrap.loss(lambda x, a, r, y, *_: (seen.append(y), x[:, :1])[1], batch, target, weights, False)
        return batch, seen[0], info

    batch, pooled, info = run()
    views = np.reshape([batch.observation, batch.next_observation], (2, 2, 8, 6))
    factors = views / np.swapaxes(EXPERIENCE.observation, 0, 1)[:, None]
    assert len(np.unique(factors[..., 0].round(6))) == 32
    assert factors.std(axis=3).max() < 1e-6
    np.testing.assert_equal(pooled.numpy(), np.tile(np.hstack([target[:8], target[8:]]), (2, 1)))
    errors = views[0, :, :, 0].mean(axis=0) * ~EXPERIENCE.is_boundary()[:, 0].numpy()
    np.testing.assert_allclose(info.extra["errors"], errors, atol=1e-6)
    np.testing.assert_allclose(info.loss, errors @ weights / 6, atol=1e-6)
    assert not np.allclose(run()[0].observation, batch.observation)


def test_the_agent_s_seed_fixes_its_views():
    def loss(seed):
        agent = small_agent(
            Acrobot(), n_step_update=1, seed=seed, augmentation=DrQPipeline(["single_amplitude_scaling"])
        )
        return agent._bootstrap.viewed(agent._bootstrap.transitions(EXPERIENCE)).observation.numpy().tolist()

    assert loss(1) == loss(1) != loss(2)


class Lottery(Probe):
    """Pays nothing, and then a uniform draw from 0 to 40."""

    def transition(self, state, action, random):
        state, second, ended = super().transition(state, action, random)
        return state, second * random.uniform([self.batch_size], 0, 40), ended


@pytest.mark.parametrize("continuous", with_variants([False], True))
def test_the_learned_quantiles_are_those_of_the_true_return(continuous):
    env = Lottery(lambda coin, steps, action: steps, length=2, batch_size=8, continuous=continuous)
    optimizer, x = (
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.05, 3000)),
        tf.constant([[0.0, 0], [0, 1]]),
    )
    if continuous:
        options = {"hidden_units": (12,), "dropped_quantiles": 0, "initial_log_alpha": -20.0, "target_update_tau": 0.05}
        agent = SacAgent(
            env.time_step_spec(),
            env.action_spec(),
            lambda e: ContinuousQRQFunction(e, 5),
            critic_optimizer=optimizer,
            gamma=0.5,
            **options,
        )
    else:
        agent = small_agent(env, optimizer=optimizer, gamma=0.5, n_step_update=1, target_update_period=20)
    trained(env, agent, 24_000, ReplayFeed(env, agent, batch_size=128, collect_steps=8, warmup_steps=0))
    learned = (
        agent.critics.heads[0](x, tf.zeros([2, 1])).quantiles if continuous else agent.q_network(x).quantiles[:, 0]
    )
    true = 40 * (np.arange(5) + 0.5) / 5
    np.testing.assert_allclose(learned, [true / 2, true], atol=1.0)
