"""Signals, full disks and damage."""

import resource
import signal
import sys

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.worlds import in_copy, no_exports, run_again, small_trainer, snapshot
from tfrl.evaluation import Rollouts
from tfrl.faults import Fault
from tfrl.training import checkpoints
from tfrl.training.intervals import next_due


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """A trainer, its folder at step 150, and its state and metrics after 400 steps with no break."""
    whole, begun = tmp_path_factory.mktemp("whole"), tmp_path_factory.mktemp("begun")
    trainer = small_trainer(whole, eval_interval=200, keep_best=True)
    with no_exports():
        trainer.run(400)
    state = snapshot(trainer)
    run_again(trainer, begun, 150)
    return trainer, begun, state, (whole / "metrics.csv").read_text()


@pytest.fixture
def trainer(unbroken, tmp_path):
    """The run in a copy of that folder. Whatever a test does to it, it must go on to the same end."""
    trainer, begun, state, metrics = unbroken
    yield in_copy(trainer, begun, tmp_path)
    with no_exports():
        trainer.run(400)
    np.testing.assert_equal(snapshot(trainer), state)
    assert (tmp_path / "metrics.csv").read_text() == metrics


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cuts_an_evaluation_short_and_the_next_start_plays_it(trainer, number, monkeypatch):
    usual, play = signal.getsignal(number), Rollouts._round
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="saved at step 200") as stopped:
        patch.setattr(Rollouts, "_round", lambda *arguments: (signal.raise_signal(number), play(*arguments))[1])
        trainer.run(400)
    assert (stopped.value.number, signal.getsignal(number)) == (number, usual)
    assert checkpoints.latest(trainer.folder.checkpoints).name == "step-000000000200.h5"
    assert trainer.folder.metrics.read_text().endswith(",\n")


@no_exports()
@pytest.mark.parametrize("place", [20, 700, -100, None], ids=["header", "index", "values", "cut off"])
def test_a_damaged_checkpoint_is_set_aside_and_the_one_before_is_used(trainer, place):
    trainer.run(300)
    content = bytearray((newest := checkpoints.latest(trainer.folder.checkpoints)).read_bytes())
    if place:
        content[place] ^= 0x80
    newest.write_bytes(content if place else content[:9000])
    with pytest.warns(match="step-000000000300.h5 is damaged, so step-000000000150.h5 is used"):
        assert trainer.run(160)["steps"] == 160
    assert newest.with_suffix(".damaged").read_bytes()[:5] == content[:5]


@pytest.mark.parametrize("room", [100, 20_000], ids=["for nothing", "for the logs"])
def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_and_export(trainer, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=r"File too large\. step-000000000150\.h5 is intact"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            trainer.run(300)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(trainer.folder.root.rglob("*.partial*"))
    assert tfrl.load_policy(trainer.folder.root).model.get_train_step() == 110


def test_a_run_that_diverges_keeps_its_last_checkpoint_and_export(trainer):
    trainer.loop.agent.optimizer.learning_rate = 1e30
    with pytest.raises(Fault, match="NaN or infinite"):
        trainer.run(300)
    assert checkpoints.latest(trainer.folder.checkpoints).name == "step-000000000150.h5"
    assert tfrl.load_policy(trainer.folder.root).model.get_train_step() == 110


def test_resuming_and_loading_unpickle_nothing(trainer):
    unpickled = []
    sys.addaudithook(lambda event, arguments: event == "pickle.find_class" and unpickled.append(arguments))
    trainer._keeper.note_change()
    trainer.run(160)
    tfrl.load_policy(trainer.folder.root)
    assert unpickled == []


def test_files_that_tfrl_did_not_write_are_not_replaced(unbroken, tmp_path):
    policy, env = unbroken[0].loop.agent.policy, unbroken[0].loop.environment
    tf.saved_model.save(tf.Module(), tmp_path / "model")
    for name in ("mine.tflite", "mine.gif", "mine.h5"):
        (tmp_path / name).write_text(mine := '{"format_version": 1}')
    writers = {
        "model": lambda path: tfrl.export_policy(policy, path),
        "mine.tflite": lambda path: tfrl.export_litert(policy, path),
        "mine.gif": lambda path: tfrl.record_gif(policy, env, path),
        "mine.h5": lambda path: tfrl.save_state(policy, path),
    }
    for name, write in writers.items():
        with pytest.raises(FileExistsError):
            write(tmp_path / name)
        write(tmp_path / f"new-{name}")
        write(tmp_path / f"new-{name}")
    assert {path.read_text() for path in tmp_path.glob("mine.*")} == {mine}


def test_rows_come_at_every_interval_and_later_ever_further_apart():
    steps = [0]
    while steps[-1] < 3 * 10_000 * 1024:
        steps.append(next_due(steps[-1], 3))
    assert steps[:10_002] == [*range(0, 30_001, 3), 30_006]
    assert len(steps) == 1 + 10_000 + 10 * 5000


def test_signals_during_the_replayed_evaluation_take_no_step(trainer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Rollouts, "_round", lambda _, seed, check_in: (signal.raise_signal(signal.SIGTERM), check_in()))
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt, match="saved at step 200"):
                trainer.run(400)


def test_leaving_a_loop_over_the_rows_saves(trainer):
    next(rows := trainer.running(400))
    rows.close()
    assert checkpoints.latest(trainer.folder.checkpoints).name == "step-000000000200.h5"
