"""Times one peer on one workload. It runs in that peer's own environment, so it imports nothing of tfrl's.

    python peers.py PEER WORKLOAD

It warms up, and then prints the steps and seconds of one more stretch for each line that it reads.
"""

import itertools
import os
import sys
import time
from collections.abc import Callable

WARM_UP_SECONDS, STRETCH_SECONDS = 1.5, 0.4
MARK = "stretch:"  # Some peers print much else.
REPLAY, WARM_UP, TARGET_PERIOD, LEARNING_RATE = 100_000, 256, 1000, 1e-3
# Each workload's layer width, batch size and quantiles (None for a mean head).
SIZES = {
    "dqn_small": (64, 64, None),
    "dqn_odd": (64, 333, None),
    "qr_dict": (512, 100, 51),
    "agent_train": (64, 64, None),
    "qr_small": (64, 64, 32),
    "qr_wide": (256, 256, 200),
    "cql_offline": (256, 256, 32),
    "qr_pixels": (None, 32, 200),
}
# Each bandit workload's batch size, features and arms.
BANDIT_SIZES = {"small": (8, 15, 5), "wide": (256, 64, 32)}
# Each PPO workload's layer width, environments, steps of each and minibatches.
PPO_SIZES = {
    "ppo": (64, 4, 128, 4),
    "ppo_many": (64, 256, 32, 4),
    "ppo_wide": (512, 15, 68, 4),
    "ppo_cartpole_gpu": (64, 4096, 32, 16),
}
# Each SAC workload's layer width and batch size.
SAC_SIZES = {"tqc": (256, 256), "sac_small": (48, 37), "sac_wide": (512, 300)}
BATCH = 999  # Observations, where a policy is given many.
# Each one's batch size and steps.
RETURNS_SIZES = {"returns_short": (64, 100), "returns_long": (256, 10_000)}
SHIFT_SIZE = 256, 84, 84, 9


Job = tuple[Callable[[], object], int]  # Some work, and the steps that it takes.


def take_turns(work: Callable[[], object], steps: int) -> None:
    for seconds in itertools.chain([WARM_UP_SECONDS], (STRETCH_SECONDS for _ in sys.stdin)):
        start, done = time.perf_counter(), 0
        while time.perf_counter() < start + seconds:
            work()
            done += steps
        print(f"\n{MARK} {done} {time.perf_counter() - start}", flush=True)


def baselines_ppo_job(algorithm: type, workload: str) -> Job:
    from stable_baselines3.common.env_util import make_vec_env

    width, count, length, minibatches = PPO_SIZES[workload]
    sizes = {"n_steps": length, "batch_size": count * length // minibatches}
    sizes["policy_kwargs"] = {"net_arch": [width, width]}
    model = algorithm("MlpPolicy", make_vec_env("CartPole-v1", count), n_epochs=4, ent_coef=0.01, **sizes)
    steps = count * length * max(1, 2048 // (count * length))
    return lambda: model.learn(steps, reset_num_timesteps=False), steps


def baselines_sac_job(algorithm: type, workload: str) -> Job:
    """Both default to 2 critics, for TQC of 25 quantiles, and one update a step."""
    width, batch_size = SAC_SIZES[workload]
    sizes = {"batch_size": batch_size, "policy_kwargs": {"net_arch": [width, width]}}
    model = algorithm("MlpPolicy", "Pendulum-v1", buffer_size=REPLAY, learning_starts=WARM_UP, **sizes)
    model.learn(WARM_UP + 1)
    return lambda: model.learn(50, reset_num_timesteps=False), 50


def baselines_job(algorithm: type, workload: str) -> Job:
    """For Stable-Baselines3 and SBX, which share an interface."""
    from noise import Noise

    width, batch_size, quantiles = SIZES[workload]
    model = algorithm(
        *(("MultiInputPolicy", Noise()) if workload == "qr_dict" else ("MlpPolicy", "CartPole-v1")),
        learning_rate=LEARNING_RATE,
        buffer_size=REPLAY,
        learning_starts=WARM_UP,
        batch_size=batch_size,
        train_freq=1,
        gradient_steps=1,
        target_update_interval=TARGET_PERIOD,
        policy_kwargs={"net_arch": [width, width]} | ({"n_quantiles": quantiles} if quantiles else {}),
    )
    model.learn(WARM_UP + 1)
    if workload == "agent_train":
        return lambda: model.train(1, batch_size), 1
    steps = {"qr_wide": 4, "qr_dict": 50}.get(workload, 500)
    return lambda: model.learn(steps, reset_num_timesteps=False), steps


def sb3(workload: str) -> Job:
    from sb3_contrib import QRDQN, TQC
    from stable_baselines3 import DQN, PPO, SAC

    if workload in ("policy_action", "saved_model_batch"):
        model = DQN("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [64, 64]})
        observation = model.observation_space.sample().clip(-1, 1)
        observation = observation if workload == "policy_action" else observation[None].repeat(BATCH, 0)
        return lambda: model.predict(observation, deterministic=True), 1
    if workload.startswith("ppo"):
        return baselines_ppo_job(PPO, workload)
    if workload in SAC_SIZES:
        return baselines_sac_job(TQC if workload == "tqc" else SAC, workload)
    return baselines_job(QRDQN if SIZES[workload][2] else DQN, workload)


def first_result() -> float:
    """SB3 from the start, and the return that it reaches."""
    from sb3_contrib import QRDQN
    from stable_baselines3.common.evaluation import evaluate_policy

    model = QRDQN(  # RL Baselines3 Zoo's tuned settings for CartPole-v1.
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=2.3e-3,
        batch_size=64,
        buffer_size=100_000,
        learning_starts=1000,
        target_update_interval=10,
        train_freq=256,
        gradient_steps=128,
        exploration_fraction=0.16,
        exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256], "n_quantiles": 10},
        seed=0,
    )
    return evaluate_policy(model.learn(50_000), model.get_env(), n_eval_episodes=1)[0]


def sbx(workload: str) -> Job:
    from sbx import DQN, PPO, SAC, TQC

    if workload in SAC_SIZES:
        return baselines_sac_job(TQC if workload == "tqc" else SAC, workload)
    return baselines_ppo_job(PPO, workload) if workload in PPO_SIZES else baselines_job(DQN, workload)


def d3rlpy(workload: str) -> Job:
    """Sampling and updates only, with no environment to step."""
    import d3rlpy as d3
    import numpy as np

    (width, batch_size, quantiles), random, rows = SIZES[workload], np.random.default_rng(0), 1000
    if workload == "qr_pixels":
        observations, actions = random.integers(256, size=(rows, 4, 84, 84), dtype=np.uint8), 6
        options = {"observation_scaler": d3.preprocessing.PixelObservationScaler()}
    else:
        observations, actions = random.standard_normal((rows, 4), np.float32), 2
        options = {"encoder_factory": d3.models.VectorEncoderFactory([width, width])}
    log = d3.dataset.MDPDataset(
        observations=observations,
        actions=random.integers(actions, size=rows),
        rewards=np.ones(rows),
        terminals=np.arange(1, rows + 1) % 200 == 0,
    )
    agent = (d3.algos.DiscreteCQLConfig if workload == "cql_offline" else d3.algos.DQNConfig)(
        batch_size=batch_size,
        learning_rate=LEARNING_RATE,
        target_update_interval=TARGET_PERIOD,
        q_func_factory=d3.models.QRQFunctionFactory(n_quantiles=quantiles),
        **options,
    ).create()
    agent.build_with_dataset(log)
    return lambda: agent.update(log.sample_transition_batch(batch_size)), 1


def rejax_job(agent: object, steps: int) -> Job:
    import jax

    agent = agent.replace(total_timesteps=steps, eval_freq=steps, eval_callback=lambda *_: 0)
    train = jax.jit(agent.train)
    return lambda: jax.block_until_ready(train(jax.random.PRNGKey(0))), steps


def rejax(workload: str, replay: int = REPLAY, steps: int = 4000) -> Job:
    """Its DQN is always 64x64."""
    from rejax import DQN, PPO

    if workload in PPO_SIZES:
        width, count, length, minibatches = PPO_SIZES[workload]
        sizes = {"num_envs": count, "num_steps": length, "num_epochs": 4, "num_minibatches": minibatches}
        network = {"hidden_layer_sizes": (width, width), "activation": "tanh"}
        rollouts = max(12, 6_553_600 // (width * count * length))
        return rejax_job(PPO.create(env="CartPole-v1", agent_kwargs=network, **sizes), rollouts * count * length)
    agent = DQN.create(
        env="CartPole-v1",
        num_envs=1,
        num_epochs=1,
        batch_size=SIZES[workload][1],
        buffer_size=replay,
        fill_buffer=0,
        ddqn=False,
        learning_rate=LEARNING_RATE,
        target_update_freq=TARGET_PERIOD,
    )
    return rejax_job(agent, steps)


def rejax_sac(workload: str) -> Job:
    """It has no TQC. This is SAC with two critics, and the small replay that suits it."""
    from rejax import SAC

    width, batch_size = SAC_SIZES[workload]
    sizes = {"batch_size": batch_size, "hidden_layer_sizes": (width, width), "num_envs": 1, "num_epochs": 1}
    return rejax_job(SAC.create(env="Pendulum-v1", fill_buffer=0, buffer_size=2000, **sizes), 2**25 // width**2)


def rejax_small_replay(workload: str) -> Job:
    """rejax slows down as its replay grows, and is at its best with a small one."""
    return rejax(workload, replay=2000, steps=20_000)


def tf_agents(workload: str) -> Job:
    """LinUCB decisions, with acting and learning in one graph loop, and its faster solver."""
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # It is faster without.
    import tensorflow as tf
    from tensorflow_probability import distributions as tfd
    from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent
    from tf_agents.bandits.environments.piecewise_stochastic_environment import PiecewiseStochasticEnvironment
    from tf_agents.trajectories.trajectory import from_transition

    tf.config.threading.set_intra_op_parallelism_threads(int(os.environ["OMP_NUM_THREADS"]))
    tf.config.threading.set_inter_op_parallelism_threads(int(os.environ["OMP_NUM_THREADS"]))
    batch_size, features, arms = BANDIT_SIZES[workload.rpartition("_")[2]]
    contexts, weights, offsets = (
        tfd.Normal(tf.zeros(s), 1.0) for s in ([batch_size, features], [features, arms], [arms])
    )
    env = PiecewiseStochasticEnvironment(contexts, tfd.Uniform(800.0, 2400.0), weights, offsets)
    agent = LinearUCBAgent(env.time_step_spec(), env.action_spec(), gamma=0.95, use_eigendecomp=True)
    steps = 4096 // batch_size
    env.reset()

    @tf.function
    def work() -> None:
        for _ in tf.range(steps):
            time_step = env.current_time_step()
            policy_step = agent.collect_policy.action(time_step)
            trajectory = from_transition(time_step, policy_step, env.step(policy_step.action))
            agent.train(tf.nest.map_structure(lambda field: tf.expand_dims(field, 1), trajectory))

    return work, steps * batch_size


def driver_loop_job(function: Callable, driver: object, agent: object, replay: object) -> Job:
    """The loop of TF-Agents' own DQN example, on either library's parts. `function` compiles."""
    collect = function(driver.run)
    for _ in range(WARM_UP):
        collect()
    iterator = iter(replay.as_dataset(sample_batch_size=64, num_steps=2).prefetch(3))

    @function
    def train() -> object:
        experience, _ = next(iterator)
        return agent.train(experience)

    return lambda: (collect(), train()), 1


def tf_agents_loop(workload: str) -> Job:
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    import tensorflow as tf
    from tf_agents.agents import DqnAgent
    from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
    from tf_agents.environments import TFPyEnvironment, suite_gym
    from tf_agents.networks import Sequential
    from tf_agents.replay_buffers import TFUniformReplayBuffer
    from tf_agents.utils import common

    tf.config.threading.set_intra_op_parallelism_threads(int(os.environ["OMP_NUM_THREADS"]))
    tf.config.threading.set_inter_op_parallelism_threads(int(os.environ["OMP_NUM_THREADS"]))
    env, dense = TFPyEnvironment(suite_gym.load("CartPole-v1")), tf.keras.layers.Dense
    network, optimizer = Sequential([dense(64, "relu"), dense(64, "relu"), dense(2)]), tf.keras.optimizers.legacy.Adam()
    agent = DqnAgent(env.time_step_spec(), env.action_spec(), network, optimizer, target_update_period=TARGET_PERIOD)
    agent.initialize()
    replay = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size, max_length=REPLAY)
    driver = DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=1)
    return driver_loop_job(common.function, driver, agent, replay)


def pytorch_returns(workload: str) -> Job:
    """A loop over time with one kernel a step, on contiguous rows. The usual loop over `[:, t]` takes twice as long."""
    import torch

    def returns(reward: torch.Tensor) -> torch.Tensor:
        rewards, later = reward.T.contiguous(), torch.zeros(len(reward))
        out = torch.empty_like(rewards)
        for now, place in zip(rewards.unbind()[::-1], out.unbind()[::-1], strict=True):
            later = torch.add(now, later, alpha=0.99, out=place)
        return out.T

    reward = torch.randn(RETURNS_SIZES[workload])
    return lambda: returns(reward), 1


def pytorch_shift(workload: str) -> Job:
    """Pad and crop, channels first. A crop for each image is faster on uint8 than one gather of them all."""
    import torch

    count, height, width, channels = SHIFT_SIZE
    images = torch.randint(256, (count, channels, height, width), dtype=torch.uint8)

    def shift() -> torch.Tensor:
        padded, corners = torch.nn.functional.pad(images, [4] * 4, "replicate"), torch.randint(9, (count, 2)).tolist()
        return torch.stack([padded[i, :, y : y + height, x : x + width] for i, (y, x) in enumerate(corners)])

    return shift, 1


if __name__ == "__main__":
    # JAX has no setting for its threads: it makes one for each core that it may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(os.environ["OMP_NUM_THREADS"])])
    if sys.argv[1] == "first_result":
        print(first_result())
    else:
        take_turns(*globals()[sys.argv[1]](sys.argv[2]))
