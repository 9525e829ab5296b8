"""Whole processes: killed, or with their memory measured."""

import json
import os

import pytest

from tests.worlds import python


def test_a_run_that_is_killed_while_it_saves_and_while_it_exports_ends_as_an_unbroken_one(tmp_path):
    program = (
        "import pathlib, sys; from benchmarks.faults import KINDS, torment;"
        "print(torment(KINDS['off-policy'], pathlib.Path(sys.argv[1]), ['checkpointing', 'exporting']).total())"
    )
    assert int(python("-c", program, tmp_path).split()[-1]) >= 2


@pytest.mark.parametrize("kind", ["vectors", "frames"])
def test_a_full_replay_is_never_in_memory_twice(kind):
    megabytes = json.loads(python("-m", "benchmarks.memory", f"--only={kind}", "--more_steps=1000"))
    assert megabytes["replay"] < 1.15 * megabytes["observations"]
    assert max(megabytes["saving"], megabytes["restoring"]) < 0.2 * megabytes["replay"]


def test_calls_at_new_batch_sizes_do_not_grow_memory():
    program = """
import keras, numpy as np, psutil, tfrl
keras.utils.set_random_seed(0)
env, encoder = tfrl.environments.CartPole(), tfrl.networks.VectorEncoder((8,))
policy = tfrl.agents.DqnAgent(env.time_step_spec(), env.action_spec(), encoder=encoder).collect_policy
for sizes in ([*range(1, 64), *range(64, 2000, 16)], range(1, 2000)):
    for size in sizes:
        policy.action(tfrl.trajectories.restart(np.ones((size, 4))))
    print(psutil.Process().memory_info().rss)
"""
    before, after = map(int, python("-c", program, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"}).split())
    assert after - before < 5e6
