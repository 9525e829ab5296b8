import csv
import json
import math
import shutil

import filelock
import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import (
    PYTHON_WORLD_MODE,
    Counter,
    Probe,
    in_copy,
    no_exports,
    run_again,
    small_agent,
    small_trainer,
    snapshot,
    with_variants,
)
from tfrl.environments import CartPole, GymnasiumEnvironment
from tfrl.evaluation import Rollouts
from tfrl.faults import Fault
from tfrl.metrics import AverageEpisodeLengthMetric, Metric
from tfrl.networks import VectorEncoder
from tfrl.training import checkpoints, evaluator
from tfrl.training.trainer import _next_length


def rows(root):
    with (root / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    root = tmp_path_factory.mktemp("begun")
    with no_exports():
        (trainer := small_trainer(root)).run(0)
    return trainer, root


@pytest.fixture
def trainer(begun, tmp_path):
    """`small_trainer(tmp_path)` at step 0, compiled only once."""
    return in_copy(*begun, tmp_path)


class Readouts(Metric):
    """Counts, in Python, how often it has been read."""

    times = 0

    def __call__(self, trajectory):
        pass

    def result(self):
        self.times += 1
        return tf.constant(self.times)


@no_exports()
def test_a_metric_may_work_out_its_result_in_python(tmp_path):
    small_trainer(tmp_path, metrics=[Readouts("readouts")]).run(300)
    assert [row["steps"] for row in rows(tmp_path)] == ["100", "200", "300"]
    assert len({row["readouts"] for row in rows(tmp_path)}) == 3


def test_a_run_fills_its_folder(tmp_path, capsys):
    length = AverageEpisodeLengthMetric()
    summary = small_trainer(tmp_path, eval_interval=200, metrics=[length], progress=True).run(250)
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    assert [summary[key] for key in ("steps", "updates", "mode", "seed", "episodes")] == [250, 210, "xla", 0, 3]
    assert 8 <= summary["return_mean"] <= 30
    table = rows(tmp_path)
    assert list(table[0]) == ["steps", "updates", "episodes", "train_return", "episode_length", "loss", "eval_return"]
    assert [(row["steps"], bool(row["eval_return"])) for row in table] == [
        ("100", False),
        ("200", True),
        ("250", False),
    ]
    assert table[0]["train_return"] == table[0]["episode_length"]
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    (events,) = tmp_path.glob("events.out.tfevents.*")
    tags = {value.tag for event in tf.compat.v1.train.summary_iterator(str(events)) for value in event.summary.value}
    assert {"loss", "eval_return", "steps_per_second"} <= tags
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("mode xla: the whole loop", "250/250", "steps/s", "return", "left"))


@pytest.mark.parametrize("mode", with_variants(["xla"], "graph"))
def test_a_stopped_and_resumed_run_equals_an_unbroken_one(tmp_path, mode):
    def trainer(name, **options):
        keras.utils.set_random_seed(0)
        env = CartPole(batch_size=3, time_limit=30)
        encoder = keras.Sequential([keras.layers.Dense(12, "relu"), keras.layers.Dropout(0.2)])
        agent = small_agent(env, encoder=encoder, target_update_period=7)
        return small_trainer(
            tmp_path / name,
            env,
            agent,
            {"collect_steps": 5, "updates": 2},
            eval_interval=150,
            keep_best=True,
            **options,
        )

    whole = trainer("whole", mode=mode)
    expected, state = whole.run(700), snapshot(whole)
    with no_exports():
        run_again(whole, tmp_path / "parts", 23)
        whole.run(437)
    parts = trainer("parts")
    assert parts.run(700) | {"seconds": 0} == expected | {"seconds": 0}
    assert expected["mode"] == mode
    np.testing.assert_equal(snapshot(parts), state)
    assert rows(tmp_path / "parts") == rows(tmp_path / "whole")


@no_exports()
def test_logging_and_evaluating_change_nothing_that_is_learned(trainer, tmp_path):
    quiet, busy = trainer, small_trainer(tmp_path / "busy", log_interval=7, eval_interval=31)
    quiet.run(300)
    busy.run(120)
    busy.run(300)
    np.testing.assert_equal(snapshot(busy.loop.agent), snapshot(quiet.loop.agent))


@no_exports()
def test_every_mode_takes_the_same_steps(trainer, tmp_path):
    assert trainer.run(55)["mode"] == "xla"
    for mode in ("graph", "eager"):
        (other := small_trainer(tmp_path / mode, mode=mode)).run(55)
        for name, value in snapshot(trainer).items():
            np.testing.assert_allclose(other.variables[name], value, rtol=1e-3, atol=1e-5, err_msg=name)


@no_exports()
def test_a_resumed_run_has_its_epsilon_replay_optimizer_and_target_and_no_second_warm_up(tmp_path):
    def trainer(mode):
        agent = small_agent(CartPole(), epsilon_greedy=keras.optimizers.schedules.PolynomialDecay(1.0, 1000, 0.05))
        return small_trainer(tmp_path, agent=agent, feed={"capacity": 1000}, mode=mode)

    stopped, resumed = trainer("xla"), trainer("eager")
    stopped.run(500)
    assert resumed.restore()
    assert resumed.loop.agent.collect_policy.epsilon.numpy() == pytest.approx(0.525)
    assert resumed.loop.feed.replay.num_frames() > 500
    assert resumed.loop.agent.optimizer.iterations == 460
    np.testing.assert_equal(snapshot(resumed.loop.agent), snapshot(stopped.loop.agent))
    assert resumed.run(501)["updates"] == 461


@pytest.mark.variant
def test_a_python_environment_trains_and_resumes_with_actions_in_its_own_units(tmp_path):
    class Signed(Counter):
        action_space = gymnasium.spaces.Discrete(3, start=-1)

    with no_exports():
        small_trainer(tmp_path, GymnasiumEnvironment(Signed)).run(50)
    env = GymnasiumEnvironment(Signed)
    summary = small_trainer(tmp_path, env).run(120)
    assert [summary[key] for key in ("mode", "steps", "updates", "return_mean")] == [PYTHON_WORLD_MODE, 120, 80, 6]
    assert set(env._members.envs[0].actions) == {-1, 0, 1}


class Poisoned(Probe):
    def observe(self, state):
        return tf.where(state == 130, math.nan, state)


@pytest.mark.parametrize("mode", with_variants(["xla"], "graph", "eager"))
@pytest.mark.parametrize("field", with_variants(["reward"], "observation"))
def test_a_nan_is_reported_by_name_and_step_and_the_checkpoint_is_clean(tmp_path, mode, field):
    if field == "reward":
        env = Probe(lambda coin, steps, action: tf.where(steps == 129, math.nan, 0.0), length=200)
    else:
        env = Poisoned(lambda coin, steps, action: 0, length=200)
    trainer = small_trainer(tmp_path, env, mode=mode, feed={"warmup_steps": 120}, checkpoint_seconds=0)
    with pytest.raises(Fault, match=f"^{field} is NaN or infinite, at step 130$"):
        trainer.run(200)
    assert trainer.restore()
    assert 120 <= trainer.steps < 130
    stored = tf.nest.flatten(trainer.loop.feed.replay.gather_all())
    assert all(np.isfinite(value).all() for value in [*snapshot(trainer).values(), *stored])
    assert not (tmp_path / "policy").exists()


def test_divergence_is_reported_from_inside_a_chunk(tmp_path):
    agent = small_agent(CartPole(), optimizer=keras.optimizers.SGD(1e30))
    with pytest.raises(Fault, match=r"(loss|q_values) is NaN or infinite, at step 4\d"):
        small_trainer(tmp_path, agent=agent).run(200)


def test_a_nan_weight_never_reaches_a_checkpoint(tmp_path):
    trainer = small_trainer(tmp_path, mode="eager")
    trainer.loop.agent.target_network.weights[1].assign(np.full(12, np.nan))
    with pytest.raises(Fault, match="target_network"):
        trainer.run(10)
    assert checkpoints.latest(tmp_path / "checkpoints") is None


@no_exports()
def test_a_run_that_ends_before_its_first_update_says_so_and_its_metrics_fit_its_batch(tmp_path):
    trainer = small_trainer(
        tmp_path, CartPole(batch_size=70, time_limit=2), metrics=[AverageEpisodeLengthMetric()], mode="eager"
    )
    with pytest.warns(UserWarning, match="ended at step 140, before its first update"):
        assert trainer.run(100)["updates"] == 0
    assert float(rows(tmp_path)[-1]["episode_length"]) == 2


def test_the_best_policy_cannot_be_kept_without_evaluations(tmp_path):
    with pytest.raises(ValueError, match="keep_best needs evaluations"):
        small_trainer(tmp_path, eval_interval=None, keep_best=True)


@pytest.mark.parametrize(("keep_best", "updates"), [(True, 160), pytest.param(False, 260, marks=pytest.mark.variant)])
def test_the_export_is_the_latest_policy_unless_the_best_is_asked_for(tmp_path, monkeypatch, keep_best, updates):
    scores, weights = iter([5.0, 9.0, 7.0, 0.0]), {}
    trainer = small_trainer(tmp_path, eval_interval=100, keep_best=keep_best)
    agent = trainer.loop.agent

    def score(*_):
        weights[int(agent.train_step_counter)] = agent.q_network.get_weights()
        return {"return_mean": next(scores)}

    monkeypatch.setattr(Rollouts, "score", score)
    trainer.run(300)
    export = tf.saved_model.load(tmp_path / "policy")
    assert export.get_train_step() == updates
    np.testing.assert_equal([variable.numpy() for variable in export.model_variables], weights[updates])
    assert agent.train_step_counter == 260


def test_a_run_s_last_policy_can_be_its_best_and_a_longer_run_forgets_that(tmp_path, monkeypatch):
    scores, exported = iter([5.0, 9.0, 7.0, 6.0]), []  # At steps 100, 150, 200 and 230.
    monkeypatch.setattr(Rollouts, "score", lambda *_: {"return_mean": next(scores)})
    monkeypatch.setattr(evaluator, "export_run", lambda *args: exported.append(args[4]))
    monkeypatch.setattr(evaluator, "score_export", lambda *_: {})
    trainer = small_trainer(tmp_path, eval_interval=100, keep_best=True)
    trainer.run(150)
    small_trainer(tmp_path, eval_interval=100, keep_best=True).export()
    trainer.run(230)
    assert exported == [110, 110, 160]


@no_exports()
def test_rows_written_after_the_last_checkpoint_are_dropped(trainer, tmp_path):
    trainer.run(100)
    trainer.run(300)
    expected = rows(tmp_path)
    checkpoints.latest(tmp_path / "checkpoints").unlink()
    trainer.run(300)
    assert rows(tmp_path) == expected


def test_a_folder_that_holds_other_work_is_left_alone(tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="no checkpoint"):
        small_trainer(tmp_path, mode="eager").run(10)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("metrics.csv", "mine")]


@no_exports()
def test_a_folder_in_use_or_of_another_run_is_refused(trainer, tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(BlockingIOError, match="another process"):
        trainer.run(10)
    trainer.run(10)
    with pytest.raises(ValueError, match="seed 0, not 1"):
        small_trainer(tmp_path, seed=1).restore()
    with pytest.raises(ValueError, match=r"other parts or settings: agent/.* is \(4, 12\) there and \(4, 13\) here"):
        small_trainer(tmp_path, agent=small_agent(CartPole(), encoder=VectorEncoder((13,)))).restore()


def test_a_new_trainer_exports_what_was_learned(trainer, tmp_path):
    with no_exports():
        trainer.run(50)
    small_trainer(tmp_path).export()
    assert tf.saved_model.load(tmp_path / "policy").get_train_step() == 10


@pytest.mark.parametrize(
    ("third", "error", "cause"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "division"),
        pytest.param(lambda: [1, 2], ValueError, r"shape \(2,\); its space says \(1,\)", marks=pytest.mark.variant),
    ],
)
def test_a_python_environment_s_mistake_arrives_as_itself(tmp_path, third, error, cause):
    class Broken(Counter):
        def observe(self):
            return third() if self.steps == 3 else super().observe()

    with pytest.raises(error, match=cause):
        small_trainer(tmp_path, GymnasiumEnvironment(Broken)).run(10)


@no_exports()
def test_a_resumed_run_normalises_with_the_statistics_that_were_saved(tmp_path):
    def trainer(name, centre):
        env, scaling = CartPole(time_limit=30), keras.layers.Normalization()
        scaling.adapt(np.random.default_rng(0).normal(centre, size=(9, 4)))
        return small_trainer(tmp_path / name, env, small_agent(env, encoder=VectorEncoder((5,), preprocessing=scaling)))

    whole, resumed = trainer("whole", 1), trainer("parts", -5)
    whole.run(50)
    shutil.copytree(tmp_path / "whole", tmp_path / "parts")
    whole.run(70), resumed.run(70)
    np.testing.assert_equal(snapshot(resumed), snapshot(whole))


def test_a_chunk_with_no_updates_does_not_set_the_pace_of_the_next():
    def after(steps, updates, warmup):
        return _next_length({"steps": 1000, "updates": 5}, {"steps": steps, "updates": updates}, 1e6, warmup)

    assert after(1300, 6, warmup=0) == after(1300, 5, warmup=2000) == 500_000
    assert after(1300, 5, warmup=0) == 600
    assert after(1300, 5, warmup=1300) == after(1300, 6, warmup=1290) == 1
