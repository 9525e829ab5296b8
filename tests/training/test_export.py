import collections

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import Constant, bandit, small_agent
from tfrl import export_policy, load_policy, specs
from tfrl.agents import BehavioralCloningAgent, DqnAgent
from tfrl.agents.bandits import LinearUCBAgent
from tfrl.environments import Acrobot, CartPole
from tfrl.networks import DiscreteMeanQFunction, VectorEncoder
from tfrl.training.export import score_export
from tfrl.trajectories import restart

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    normalisation = keras.layers.Normalization(mean=np.arange(6.0), variance=np.full(6, 4.0))
    agent = small_agent(Acrobot(), encoder=VectorEncoder((), preprocessing=normalisation))
    path = tmp_path_factory.mktemp("export") / "policy"
    export_policy(agent.policy, path, train_step=12, metadata={"task": "acrobot"})
    return agent, path, tf.saved_model.load(path)


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_the_export_takes_only_a_raw_observation_at_any_batch_size(exported, size):
    agent, _, model = exported
    observation = np.float32(5 * RANDOM.normal(size=(size, 6)))
    served = model.signatures["serving_default"](observation=observation)
    kernel, bias = agent.q_network.dense.get_weights()
    quantiles = ((observation - np.arange(6)) / 2 @ kernel + bias).reshape(size, 3, 5)
    assert set(served) == {"action", "q_values", "quantiles"}
    np.testing.assert_allclose(served["quantiles"], quantiles, atol=1e-4)
    np.testing.assert_allclose(served["q_values"], quantiles.mean(axis=-1), atol=1e-4)
    np.testing.assert_array_equal(served["action"], agent.policy.action(restart(observation)).action)


def test_it_has_policy_saver_s_methods_and_signatures(exported):
    agent, _, model = exported
    time_step = restart(tf.constant(RANDOM.normal(size=(9, 6)), tf.float32))
    expected = agent.policy.action(time_step).action
    theirs = collections.namedtuple("TimeStep", time_step._fields)(*time_step)  # What a user without tfrl has.
    np.testing.assert_array_equal(model.action(theirs, model.get_initial_state(9)).action, expected)
    np.testing.assert_array_equal(model.action(time_step).action, expected)
    np.testing.assert_array_equal(model.signatures["action"](**time_step._asdict())["action"], expected)
    assert model.get_initial_state(tf.constant(3)) == model.get_initial_state() == ()
    assert model.signatures["get_initial_state"](batch_size=3) == {}
    assert model.get_train_step() == 12
    assert list(model.signatures["get_train_step"]().values()) == [12]
    assert model.get_metadata()["task"] == model.signatures["get_metadata"]()["task"] == b"acrobot"
    assert len(model.model_variables) == 2


def test_a_dict_has_one_input_for_each_key_and_actions_keep_their_start(tmp_path):
    inputs = {"speed": keras.Input([2]), "place": keras.Input([3])}
    encoder = keras.Model(inputs, keras.layers.Concatenate()([inputs["speed"], inputs["place"]]))
    spec = specs.time_step_spec({"speed": tf.TensorSpec([2]), "place": tf.TensorSpec([3], tf.float64)})
    agent = DqnAgent(spec, specs.BoundedTensorSpec([], tf.int32, -1, 1), DiscreteMeanQFunction, encoder=encoder)
    export_policy(agent.policy, tmp_path)
    observation = {"speed": np.float32(RANDOM.normal(size=(200, 2))), "place": RANDOM.normal(size=(200, 3))}
    served = tf.saved_model.load(tmp_path).signatures["serving_default"](**observation)
    assert set(served) == {"action", "q_values"}
    assert set(served["action"].numpy()) == {-1, 0, 1}
    np.testing.assert_array_equal(served["action"], agent.policy.action(restart(observation)).action)


def test_a_loaded_bandit_gives_its_propensities_and_a_loaded_actor_knows_its_bounds(tmp_path):
    export_policy(bandit(LinearUCBAgent, 3, 4).policy, tmp_path / "bandit")
    loaded = load_policy(tmp_path / "bandit")
    info = loaded.action(restart(tf.ones([5, 3]))).info
    np.testing.assert_allclose(info.propensity, [0.25] * 5)
    assert info.predicted_rewards_mean.shape[1:] == loaded.info_spec.predicted_rewards_mean.shape == [4]

    actions = specs.BoundedTensorSpec([2], tf.float32, [-1, 0], [3, 0.5])
    export_policy(BehavioralCloningAgent(loaded.time_step_spec, actions).policy, tmp_path / "actor")
    assert load_policy(tmp_path / "actor").action_spec == actions


def test_info_that_a_policy_does_not_serve_is_left_out(tmp_path):
    policy = Constant(CartPole(), 1)
    policy.info_spec = collections.namedtuple("Info", "doubt")(tf.TensorSpec([]))
    export_policy(policy, tmp_path)
    action, _, info = load_policy(tmp_path).action(restart(tf.ones([1, 4])))
    assert (action, info) == ([1], ())


def test_keys_that_python_would_not_accept_are_made_names(tmp_path):
    keys = ["arm 1", "arm_1", "in", "2d", "reward"]
    inputs = {key: keras.Input([1]) for key in keys}
    encoder = keras.Model(inputs, keras.layers.Concatenate()(list(inputs.values())))
    spec = specs.time_step_spec({key: tf.TensorSpec([1]) for key in keys})
    export_policy(DqnAgent(spec, CartPole().action_spec(), encoder=encoder).policy, tmp_path)
    names = tf.saved_model.load(tmp_path).signatures["serving_default"].structured_input_signature[1]
    assert set(names) == {"arm_1", "x_arm_1", "x_in", "x_2d", "reward"}


def test_a_nan_observation_gets_an_error_and_no_action(exported):
    with pytest.raises(tf.errors.InvalidArgumentError, match="observation is NaN"):
        exported[2].signatures["serving_default"](observation=tf.fill([1, 6], np.nan))


def test_a_folder_of_other_files_is_not_replaced(exported, tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(FileExistsError, match="not a SavedModel"):
        export_policy(exported[0].policy, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_scoring_on_an_environment_that_does_not_fit_is_refused(exported):
    with pytest.raises(ValueError, match=r"takes observation float32\[6\], but .* float32\[4\]"):
        score_export(exported[1], CartPole(), 1, 0)


def test_scoring_on_other_actions_is_refused(exported):
    env = Acrobot()
    env._action_spec = CartPole().action_spec()
    with pytest.raises(ValueError, match=r"gives actions \[\] from 0 to 2, but .* 0 to 1"):
        score_export(exported[1], env, 1, 0)


def test_the_user_s_files_beside_an_export_outlast_the_next(exported, tmp_path):
    export_policy(exported[0].policy, tmp_path, train_step=1)
    (tmp_path / "app.py").write_text("mine")
    export_policy(exported[0].policy, tmp_path, train_step=2)
    assert (tmp_path / "app.py").read_text() == "mine"
    assert tf.saved_model.load(tmp_path).get_train_step() == 2


def test_keys_that_tensorflow_cannot_take_are_renamed(tmp_path):
    keys = ["Q", "_h", "q", "self", "é"]
    spec = specs.time_step_spec({key: tf.TensorSpec([1]) for key in keys})
    export_policy(DqnAgent(spec, CartPole().action_spec()).policy, tmp_path / "policy")
    inputs = tf.saved_model.load(tmp_path / "policy").signatures["serving_default"].structured_input_signature[1]
    assert sorted(inputs) == ["Q", "x__", "x__h", "x_q", "x_self"]
