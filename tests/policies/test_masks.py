"""Masks, from the environment through exploration, targets and logs to the export."""

import functools

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tfrl
from tests.worlds import small_agent, trained, with_variants
from tfrl.agents import BehavioralCloningAgent, DqnAgent, PPOAgent, SimpleAC, SimpleQ
from tfrl.agents.bandits import LinearUCBAgent
from tfrl.environments import GymnasiumEnvironment
from tfrl.faults import Fault
from tfrl.policies import RandomPolicy
from tfrl.specs import BoundedTensorSpec, time_step_spec
from tfrl.trajectories import restart

ACTIONS = BoundedTensorSpec([], tf.int64, 4, 6)
SPEC = time_step_spec({"x": tf.TensorSpec([1]), "mask": tf.TensorSpec([3], tf.int32)})


def fixed(values):
    bias = keras.initializers.Constant(np.float32(values))
    return keras.Sequential([keras.layers.Dense(len(values), kernel_initializer="zeros", bias_initializer=bias)])


def seen(*masks):
    return {"x": tf.zeros([len(masks), 1]), "mask": tf.constant(masks)}


def window(next_mask, discount=1.0):
    observation = tf.nest.map_structure(lambda x: x[None], seen([1, 1, 1], next_mask))
    fields = [[0, 1]], observation, np.int64([[4, 4]]), (), [[1, 1]], [[1.0, 0]], [[discount, 1]]
    return tfrl.Trajectory(*(x if isinstance(x, dict | tuple) else tf.constant(x) for x in fields))


@pytest.mark.parametrize("double_q", [False, True])
def test_the_target_is_the_best_allowed_action_s(compiled, double_q):
    agent = DqnAgent(SPEC, ACTIONS, fixed([1, 9, 3]), gamma=0.9, n_step_update=1, double_q=double_q)
    assert float(compiled(agent.loss)(window([1, 0, 1])).loss) == pytest.approx((3.7 - 1) ** 2)


def test_an_empty_mask_is_a_fault_except_at_a_terminal_step_and_an_export_answers_it(tmp_path):
    agent = DqnAgent(SPEC, ACTIONS, fixed([1, 9, 3]), n_step_update=1)
    assert float(agent.loss(window([0, 0, 0], discount=0.0)).loss) == 0
    step = restart(seen([0, 0, 0]))
    for refused in (lambda: agent.loss(window([0, 0, 0])), lambda: agent.collect_policy.action(step)):
        with pytest.raises(Fault, match="a mask allows no action"):
            refused()
    assert 4 <= agent.collect_policy.action(step._replace(step_type=[2], discount=[0.0])).action <= 6
    for policy in (agent.policy, PPOAgent(SPEC, ACTIONS, actor_net=fixed([1, 9, 3])).policy):
        tfrl.export_policy(policy, tmp_path)
        served = tfrl.load_policy(tmp_path).serve(seen([1, 1, 1], [1, 0, 1], [0, 0, 0]))
        assert served["action"].numpy().tolist() == [5, 6, 3]


def test_a_splitter_may_cut_one_array_and_exploration_is_uniform_over_what_is_allowed(compiled):
    spec, option = time_step_spec(tf.TensorSpec([5])), "observation_and_action_constraint_splitter"
    splitter = {option: lambda x: (x[:, :2], x[:, 2:])}
    step = restart(tf.constant([[0.0, 0, 1, 0, 1]] * 2000))
    for policy in (
        DqnAgent(spec, ACTIONS, epsilon_greedy=1.0, **splitter).collect_policy,
        SimpleQ(spec, ACTIONS, exploration_end_batches=5, **splitter).collect_policy,
        PPOAgent(spec, ACTIONS, **splitter).collect_policy,
        RandomPolicy(spec, ACTIONS, **splitter),
    ):
        shares = np.bincount(compiled(policy.action)(step).action - 4, minlength=3) / 2000
        assert shares[1] == 0
        assert shares[0] == pytest.approx(0.5, abs=0.04)
    with pytest.raises(ValueError, match=r"a mask must have shape \[3\]"):
        DqnAgent(spec, ACTIONS, **{option: lambda x: (x, x)})


class Picky(gymnasium.Env):
    """It forbids two of four actions at random, and gives no mask with its final observation."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(4, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.offer()

    def step(self, action):
        assert self.mask[action - 1]
        ended = self.np_random.random() < 0.4
        return 1, float(action), ended, False, {} if ended else self.offer()

    def offer(self):
        self.mask = self.np_random.permutation([0, 0, 1, 1]).tolist()
        return {"action_mask": self.mask}


@pytest.mark.parametrize("mode", with_variants([None, *AutoresetMode], "subprocesses"), ids=str)
def test_a_mask_from_info_holds_in_every_kind_of_batch(mode):
    vector = functools.partial(SyncVectorEnv, [Picky] * 3, autoreset_mode=mode)
    env = GymnasiumEnvironment(
        vector if isinstance(mode, AutoresetMode) else Picky, 3, subprocesses=mode == "subprocesses"
    )
    steps, policy = [], RandomPolicy(env.time_step_spec(), env.action_spec())
    tf.function(tfrl.drivers.PyDriver(env, policy, [steps.append], max_steps=150).run)()
    env.close()
    assert {(x.is_boundary()[i], x.observation["action_mask"][i].sum()) for x in steps for i in range(3)} == {
        (False, 2),
        (True, 0),
    }
    assert GymnasiumEnvironment(Picky, mask_key=None).observation_spec().shape == []


@pytest.mark.parametrize("kind", with_variants([PPOAgent], SimpleAC))
def test_an_actor_learns_within_the_mask(kind):
    env = GymnasiumEnvironment(Picky, 8)
    agent = kind(env.time_step_spec(), env.action_spec(), optimizer=keras.optimizers.Adam(0.01))
    figures = trained(env, agent, 3000, tfrl.RolloutFeed(env, agent, length=16)).figures()
    masks = {"observation": [0, 0], "action_mask": [[1, 0, 1, 0], [0, 1, 0, 1]]}
    assert agent.policy.action(
        restart(tf.nest.map_structure(np.array, {k: np.array(v) for k, v in masks.items()}))
    ).action.numpy().tolist() == [3, 4]
    assert figures.get("entropy", 0) < np.log(2)


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({}, {"mask_key": "legal"}, "mask_key is 'legal', but"),
        ({"action_space": gymnasium.spaces.MultiDiscrete([2, 2])}, {}, "masks need a Discrete action"),
        ({"offer": lambda self: {"action_mask": [0, -np.inf, 0, 0]}}, {}, "must be 4 flags"),
        (
            {"reset": lambda self, seed: (0, {}), "step": lambda self, _: (0, 0, False, False, self.offer())},
            {},
            "reset needs it too",
        ),
        ({"reset": lambda self, seed: (0.5, {})}, {}, "int64 cannot hold"),
        ({"step": lambda self, _: (0.5, 0, False, False, self.offer())}, {}, "int64 cannot hold"),
        ({"reset": lambda self, seed: (7, {})}, {}, "outside its space, 0 to 1"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(changes, options, cause):
    with pytest.raises(ValueError, match=cause):
        GymnasiumEnvironment(type("Changed", (Picky,), changes), **options).step([1])


def logged(size=600, **changes):
    random = np.random.default_rng(0)
    stocked = random.random(size) < 0.5
    action = np.where(stocked & (random.random(size) < 0.5), "b", "a")
    table = {"x": random.normal(size=size), "has_a": np.ones(size), "has_b": stocked, "action": action}
    return table | {"reward": action == "b", "p": np.where(stocked, 0.5, 1), "end": np.ones(size)} | changes


@pytest.mark.parametrize("kind", with_variants(["bandit", "cql"], "cloning"))
def test_a_log_s_mask_reaches_the_export(kind, tmp_path):
    log = tfrl.Log(logged(), "x", mask="has_*", terminal=None if kind == "bandit" else "end")
    specs = log.time_step_spec(), log.action_spec()
    makers = {"bandit": lambda: LinearUCBAgent(*specs), "cloning": lambda: BehavioralCloningAgent(*specs)}
    agent = makers.get(kind, lambda: small_agent(log, conservative_weight=0.1))()
    tfrl.Trainer(log, agent, tmp_path, progress=False).run(300)
    answers = tfrl.load_policy(tmp_path).serve({"x": [0, 0, 0, 0], "has_a": [1, 0, 0, 1], "has_b": [0, 1, 0, 1]})[
        "action"
    ]
    assert (
        answers.numpy().tolist()[: 3 if kind == "cloning" else 4]
        == [b"a", b"b", b"", b"b"][: 3 if kind == "cloning" else 4]
    )


def test_the_uniform_policy_keeps_to_a_log_s_mask_and_a_forbidden_row_is_named():
    result = tfrl.estimate(logged(), observation="x", mask="has_*", propensity="p")
    assert result["ips"]["value"] == pytest.approx(result["logged"]["value"])
    assert tfrl.estimate(logged(), observation=(), mask="has_*", propensity="p")["ips"] == result["ips"]
    with pytest.raises(ValueError, match=r"row 1 .* took 'a', which its mask forbids"):
        tfrl.Log(logged(has_a=np.zeros(600)), "x", mask="has_*")


def test_a_loaded_policy_checks_and_ends_episodes_as_the_live_one_does(tmp_path):
    tfrl.export_policy(DqnAgent(SPEC, ACTIONS, fixed([1, 9, 3])).policy, tmp_path / "policy")
    loaded = tfrl.load_policy(tmp_path)
    step = restart(seen([0, 0, 0], [1, 0, 1]))._replace(step_type=tf.constant([2, 1]), discount=tf.constant([0.0, 1]))
    assert (loaded.action(step).action.numpy().tolist(), loaded.action_spec) == ([4, 6], ACTIONS)
    serve = loaded.model.signatures["serving_default"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative entry"):
        serve(**seen([-1, -1, 1]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="number of rows"):
        serve(x=tf.zeros([1, 1]), mask=tf.ones([2, 3], tf.int32))
