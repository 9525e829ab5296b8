"""Measures what a large replay costs in memory and in speed, and writes that table in docs/speed.md. Linux only."""

import argparse
import json
import operator
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from benchmarks.contenders import Contender, median_rates, training
from benchmarks.runs import output, publish
from tfrl import ReplayFeed, Trainer
from tfrl.agents import DqnAgent
from tfrl.environments import CompiledEnvironment, FrameStack
from tfrl.networks import VectorEncoder
from tfrl.seeding import RandomStream
from tfrl.specs import BoundedTensorSpec

CAPACITY, FEATURES = 100_000, 1000
KINDS = {"vectors": "float32 vectors", "frames": "uint8 frames, stacked by 4"}


class Noise(CompiledEnvironment):
    """Observations of 4 kB, so that the replay dwarfs everything else."""

    def __init__(self, spec: tf.TensorSpec) -> None:
        super().__init__(spec, BoundedTensorSpec([], tf.int64, 0, 1), time_limit=100)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        spec = self.observation_spec()
        return tf.reshape(tf.bitcast(state, spec.dtype), [-1, *spec.shape])

    def initial_state(self, random: RandomStream) -> tf.Tensor:
        return random.uniform([self.batch_size, FEATURES])

    def transition(self, state: tf.Tensor, action: tf.Tensor, random: RandomStream) -> tuple[tf.Tensor, ...]:
        return self.initial_state(random), state[:, 0], state[:, 1] < 0.01


def resident(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def peak_growth(job: Callable[[], object]) -> float:
    """Megabytes by which the process is larger, at its largest, than before the job."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident("VmRSS")
    job()
    return max(0.0, resident("VmHWM") - before)


def megabytes(root: str, more_steps: int, frames: bool) -> dict[str, float]:
    env = FrameStack(Noise(tf.TensorSpec([50, 80, 1], tf.uint8))) if frames else Noise(tf.TensorSpec([FEATURES]))
    agent = DqnAgent(env.time_step_spec(), env.action_spec(), encoder=VectorEncoder((16,)))
    made = []
    figures = {"observations": CAPACITY * FEATURES * 4 / 1e6}
    figures["replay"] = peak_growth(
        lambda: made.append(
            ReplayFeed(env, agent, capacity=CAPACITY, warmup_steps=CAPACITY - 1000, batch_size=16 if frames else 64)
        )
    )
    options = {"feed": made[0], "eval_interval": None, "progress": False}
    trainer = Trainer(env, agent, root, **options)
    rows = trainer.running(10**9)
    next(row for row in rows if row["steps"] >= CAPACITY)
    figures["training"] = peak_growth(lambda: next(row for row in rows if row["steps"] >= CAPACITY + more_steps))
    figures["saving"] = peak_growth(rows.close)
    figures["restoring"] = peak_growth(Trainer(env, agent, root, **options).restore)
    return figures


def full_replay(capacity: int) -> Contender:
    """dqn_small, once its replay is full."""
    flags = [f"--gin_param={name}={capacity}" for name in ("ReplayFeed.capacity", "ReplayFeed.warmup_steps")]
    return training("dqn_small", *flags, f"--steps={capacity + 150_000}", after=capacity)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--more_steps", type=int, default=100_000, help="steps to take with the replay full")
    parser.add_argument("--only", choices=KINDS, help="print the megabytes for that kind, and do nothing else")
    args = parser.parse_args()
    if args.only:
        with tempfile.TemporaryDirectory() as root:
            print(json.dumps(megabytes(root, args.more_steps, frames=args.only == "frames")))
        return
    command = sys.executable, "-m", "benchmarks.memory", f"--more_steps={args.more_steps}"
    sizes = [json.loads(output(*command, f"--only={kind}")) for kind in KINDS]
    rows = {
        "replay": "a replay of 400 MB of observations, each counted once",
        "saving": "saving it, at the peak",
        "restoring": "restoring it, at the peak",
        "training": f"{args.more_steps:,} more steps with it full, at the peak",
    }
    publish(
        "speed.md",
        ["what", *KINDS.values()],
        [[row, *(f"+{s[key]:.0f} MB" for s in sizes)] for key, row in rows.items()],
    )
    share = operator.truediv(*median_rates(full_replay(2_000_000), full_replay(100_000)))
    publish("speed.md", ["full replay", "speed of `dqn_small`"], [["2,000,000, against 100,000", f"{share:.0%}"]])


if __name__ == "__main__":
    main()
