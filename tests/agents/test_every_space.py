"""Each control agent on each kind of Gymnasium space, with default networks."""

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces

import tfrl
from tests.worlds import no_exports, snapshot, with_variants
from tfrl.agents import BehavioralCloningAgent, DqnAgent, PPOAgent, SacAgent, SimpleAC, SimpleQ
from tfrl.environments import GymnasiumEnvironment
from tfrl.networks import ContinuousQRQFunction
from tfrl.training.input_names import serving_inputs
from tfrl.trajectories import restart

BARE = {
    "float64": spaces.Box(-1, 1, (2, 3), np.float64),
    "scalar": spaces.Box(-1, 1, ()),
    "integers": spaces.Box(-4, 90, (2,), np.int32),
    "booleans": spaces.Box(0, 1, (3,), bool),
    "discrete": spaces.Discrete(5, start=-2),
    "multi_discrete": spaces.MultiDiscrete([3, 7], start=[1, -1]),
    "multi_binary": spaces.MultiBinary(4),
    "tuple": spaces.Tuple([spaces.Discrete(3), spaces.Dict(z=spaces.Discrete(2), a=spaces.Box(0, 1, (2,)))]),
}
IMAGES = {
    "image": spaces.Box(0, 255, (37, 38, 3), np.uint8),
    "grey": spaces.Box(0, 255, (37, 38), np.uint8),
    "frames first": spaces.Box(0, 255, (4, 37, 38), np.uint8),
    "stack": spaces.Box(0, 255, (2, 37, 38, 3), np.uint8),
}
EVERYTHING = spaces.Dict(BARE | {"image": IMAGES["image"]})
ACTIONS = {
    "discrete": spaces.Discrete(3, start=-1),
    "box": spaces.Box(np.float32([0, -2]), np.float32([5, 1])),
    "multi_discrete": spaces.MultiDiscrete([2, 4], start=[3, -1]),
    "multi_binary": spaces.MultiBinary(3),
    "dict": spaces.Dict(a=spaces.Discrete(2)),
}
ARRAYS = ["discrete", "box", "multi_discrete", "multi_binary"]
SUPPORTED = {DqnAgent: ["discrete"], SimpleQ: ["discrete"], SimpleAC: ["discrete"], SacAgent: ["box"]}
SUPPORTED |= {PPOAgent: ARRAYS, BehavioralCloningAgent: ARRAYS}
ALWAYS_TESTED = [(DqnAgent, "discrete")]


class Noise(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed or 0)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), self.np_random.normal(), self.np_random.random() < 0.3, False, {}


def made(kind, observations, actions, **options):
    env = GymnasiumEnvironment(lambda: Noise(observations, actions), batch_size=2)
    options |= {"num_epochs": 1, "num_minibatches": 2} if kind is PPOAgent else {}
    return env, kind(env.time_step_spec(), env.action_spec(), **options)


def trainer(root, env, agent, mode=None):
    feed = (
        tfrl.RolloutFeed(env, agent, length=4)
        if agent.on_policy
        else tfrl.ReplayFeed(env, agent, capacity=50, batch_size=4, warmup_steps=10)
    )
    return tfrl.Trainer(
        env, agent, root, feed=feed, mode=mode, eval_interval=None, eval_episodes=1, final_episodes=1, progress=False
    )


def litert_actions(path, spec, observation):
    inputs = zip(serving_inputs(spec), tf.nest.flatten(observation), strict=True)
    inputs = {name: np.float32(x) if x.dtype == tf.float64 else x.numpy() for name, x in inputs}
    return Interpreter(str(path)).get_signature_runner()(**inputs)["action"]


@pytest.mark.parametrize(
    ("kind", "actions"),
    [
        pytest.param(kind, name, marks=[pytest.mark.variant] * ((kind, name) not in ALWAYS_TESTED))
        for kind, names in SUPPORTED.items()
        for name in names[: 1 if kind is BehavioralCloningAgent else None]
    ],
)
def test_it_trains_resumes_exports_and_loads(kind, actions, tmp_path):
    """The first few steps are eager, which saves compiling twice."""
    observations = EVERYTHING if actions == SUPPORTED[kind][0] else BARE["tuple"]
    first, second = (
        trainer(tmp_path, *made(kind, observations, ACTIONS[actions]), mode) for mode in ("eager", "graph")
    )
    with no_exports():
        updates = first.run(13)["updates"]
    second.restore()
    np.testing.assert_equal(snapshot(second.loop.agent), snapshot(first.loop.agent))
    assert 0 < updates < second.run(40)["updates"]

    policy, observation = second.loop.agent.policy, second.loop.environment.clone(7).current_time_step().observation
    expected, loaded = policy.action(restart(observation)).action, tfrl.load_policy(tmp_path)
    np.testing.assert_allclose(loaded.action(restart(observation)).action, expected, atol=1e-5)
    assert ACTIONS[actions].contains(loaded(observations.sample()))
    second.export(tmp_path / "policy.tflite")
    served = litert_actions(tmp_path / "policy.tflite", policy.time_step_spec.observation, observation)
    np.testing.assert_allclose(served, expected, atol=1e-4)


@pytest.mark.parametrize("kind", SUPPORTED)
def test_each_kind_of_observation_also_works_alone(kind):
    actions = ACTIONS[SUPPORTED[kind][0]]
    for space in (BARE | IMAGES).values():
        env, agent = made(kind, space, actions)
        assert actions.contains(agent.policy.serve(env.current_time_step().observation)["action"].numpy()[0])
        convolves = any(variable.shape.rank == 4 for variable in agent.variables.values())
        assert convolves == (space in IMAGES.values())


@pytest.mark.parametrize(
    ("kind", "actions"), [(kind, name) for kind, names in SUPPORTED.items() for name in ACTIONS if name not in names]
)
def test_the_other_pairs_are_refused_in_a_sentence(kind, actions):
    with pytest.raises(ValueError, match=r"^[\w ]+ needs .*, but the action space is"):
        made(kind, BARE["discrete"], ACTIONS[actions])


def test_key_order_does_not_matter_and_a_missing_key_is_named():
    env, agent = made(DqnAgent, BARE["tuple"], ACTIONS["discrete"])
    first, part = env.current_time_step().observation
    turned = restart((first, dict(reversed(part.items()))))
    np.testing.assert_equal(*(agent.policy.serve(x)["q_values"].numpy() for x in (turned.observation, (first, part))))
    with pytest.raises(ValueError, match=r"observation/1 must be a dict with the keys \['a', 'z'\]; got \['a'\]"):
        agent.policy.action(restart((first, {"a": part["a"]})))
    env._members.envs[0].step = lambda action: ((0, {"a": [0, 0]}), 0, False, False, {})
    with pytest.raises(ValueError, match="lacks the key 'z'"):
        env.step([0, 0])


class Subclassed(keras.Model):
    """It needs real integers, and notes each `training` flag that it gets."""

    def __init__(self, units):
        super().__init__()
        self.dense, self.norm, self.flags = keras.layers.Dense(units), keras.layers.BatchNormalization(), set()

    def call(self, x, action=None, training=None):
        self.flags.add(training)
        x = tf.one_hot(x + 2, 5) if action is None else tf.concat([tf.one_hot(x + 2, 5), action], 1)
        return self.norm(self.dense(x), training=training)


def functional(units, with_action=False):
    inputs = [keras.Input((), dtype="int64"), *([keras.Input((2,))] * with_action)]
    x = keras.ops.concatenate([keras.layers.Embedding(5, 3)(inputs[0] + 2), *inputs[1:]], axis=1)
    return keras.Model(inputs if with_action else inputs[0], keras.layers.Dense(units)(keras.layers.Dropout(0.2)(x)))


OWN_MODELS = {
    "encoder": (DqnAgent, lambda: {"encoder": Subclassed(6)}),
    "actor and critic": (PPOAgent, lambda: {"actor_net": functional(3), "value_net": Subclassed(1)}),
    "continuous": (
        SacAgent,
        lambda: {
            "actor_network": Subclassed(4),
            "critic_network": [ContinuousQRQFunction(x, 5) for x in (Subclassed(6), functional(6, with_action=True))],
        },
    ),
}


@pytest.mark.parametrize("role", with_variants(OWN_MODELS, "continuous", "actor and critic"))
def test_a_user_s_models_train_and_are_saved_whole(role, tmp_path):
    (kind, models), spaces = (
        OWN_MODELS[role],
        (BARE["discrete"], ACTIONS["box" if role == "continuous" else "discrete"]),
    )
    ours, fresh = models(), models()
    run = trainer(tmp_path, *made(kind, *spaces, **ours))
    before = [model.get_weights() for model in tf.nest.flatten(ours)]
    run.run(30)
    trainer(tmp_path, *made(kind, *spaces, **fresh)).restore()
    for model, twin, old in zip(tf.nest.flatten(ours), tf.nest.flatten(fresh), before, strict=True):
        np.testing.assert_equal(twin.get_weights(), model.get_weights())
        assert not np.array_equal(old[0], model.get_weights()[0])
        assert set(getattr(model, "flags", [True, False])) >= {True, False}
    every = restart(np.arange(-2, 3))
    np.testing.assert_allclose(
        tfrl.load_policy(tmp_path).action(every).action, run.loop.agent.policy.action(every).action, atol=1e-6
    )
