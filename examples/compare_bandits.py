"""Four bandit agents in one world that jumps now and then. It draws their regret in runs/bandits/regret.png."""

import csv
import functools
from pathlib import Path

from matplotlib.figure import Figure
from tensorflow_probability import distributions as tfd

import tfrl
from tfrl.agents import bandits
from tfrl.environments.bandits import PiecewiseStochasticEnvironment

AGENTS = {
    "LinUCB": bandits.LinearUCBAgent,
    "LinUCB with forgetting": functools.partial(bandits.LinearUCBAgent, gamma=0.9, alpha=0.5),
    "Thompson with forgetting": functools.partial(bandits.LinearThompsonSamplingAgent, gamma=0.9, alpha=0.5),
    "change-point": bandits.ChangePointLinearAgent,
}
ROOT = Path("runs/bandits")
normal = tfd.Normal(0.0, 1.0)

figure = Figure(figsize=(7, 4), layout="constrained")
axes = figure.subplots()
for name, make_agent in AGENTS.items():
    env = PiecewiseStochasticEnvironment(
        observation_distribution=tfd.Sample(normal, [8, 15]),
        interval_distribution=tfd.Uniform(800.0, 2400.0),
        observation_to_reward_distribution=tfd.Sample(normal, [15, 5]),
        additive_reward_distribution=tfd.Sample(normal, [5]),
        noise_distribution=normal,
    )
    agent = make_agent(env.time_step_spec(), env.action_spec())
    summary = tfrl.Trainer(env, agent, ROOT / name, log_interval=80, progress=False).run(steps=10_000)
    print(name, round(summary["regret_per_decision"], 3))
    with (ROOT / name / "metrics.csv").open() as file:
        rows = [(int(row["steps"]), float(row["regret_per_decision"])) for row in csv.DictReader(file)]
    axes.plot([steps for steps, _ in rows], [steps * regret for steps, regret in rows], label=name)

for change in env.changes.read():
    axes.axvline(change["step"], color="black", linestyle=":", linewidth=1)
axes.set(xlabel="decisions; the world jumps at the dotted lines", ylabel="total regret", ylim=(0, 6000))
axes.legend()
figure.savefig(ROOT / "regret.png")
