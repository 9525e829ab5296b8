import keras
import numpy as np
import pytest

import tfrl
from tests.worlds import small_agent
from tfrl.environments import CartPole

OPTIONS = {"eval_interval": None, "final_episodes": 1, "progress": False, "mode": "eager"}
ROWS = np.random.default_rng(0).normal(3, 5, (30, 4)).astype(np.float32)


def served(root):
    return tfrl.load_policy(root).serve(ROWS)["q_values"]


@pytest.fixture(scope="module")
def online(tmp_path_factory):
    env, root = CartPole(), tmp_path_factory.mktemp("online")
    agent = small_agent(env, optimizer=keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, 2)))
    feed = tfrl.ReplayFeed(env, agent, warmup_steps=8, batch_size=4)
    assert tfrl.Trainer(env, agent, root, feed=feed, **OPTIONS).run(12)["updates"] > 2
    return root


def test_a_run_takes_the_weights_and_keeps_its_own_rate_and_clocks(online, tmp_path):
    agent = small_agent(env := CartPole(), optimizer=keras.optimizers.Adam(0.25), seed=5)
    tfrl.Trainer(env, agent, tmp_path, start_from=online, **OPTIONS).run(0)
    np.testing.assert_array_equal(served(tmp_path), served(online))
    own = agent.optimizer.learning_rate, agent.optimizer.iterations, agent.train_step_counter
    assert [float(x) for x in (*own, agent.collect_policy.epsilon)] == [0.25, 0, 0, 1]


def test_a_log_is_seen_as_the_environment_was_and_an_environment_is_not_taken_for_a_log(online, tmp_path):
    rows = {"observation": ROWS, "action": np.arange(30) % 2, "reward": np.ones(30), "done": np.arange(30) % 10 == 9}
    log = tfrl.Log(rows, terminal="done", like=(env := CartPole()))
    tfrl.Trainer(log, small_agent(log), tmp_path / "log", start_from=online, **OPTIONS).run(0)
    np.testing.assert_allclose(served(tmp_path / "log"), served(online), rtol=1e-6)
    with pytest.raises(ValueError, match="learned from a log"):
        tfrl.Trainer(env, small_agent(env), tmp_path / "again", start_from=tmp_path / "log", **OPTIONS)
