"""Briefly trains and exports each of Gymnasium's classic, toy text and Box2D environments with the generic configs."""

import tempfile

import gymnasium

from benchmarks.runs import chosen, tfrl

FAMILIES = ("classic_control", "toy_text", "box2d")
IDS = [name for name, spec in gymnasium.registry.items() if any(f".{x}." in str(spec.entry_point) for x in FAMILIES)]
BRIEF = ["Trainer.final_episodes=1", "Trainer.eval_episodes=1"]


def main() -> None:
    for name in chosen(__doc__, "id", IDS):
        discrete = isinstance(gymnasium.make(name).action_space, gymnasium.spaces.Discrete)
        for config in ("qrdqn_gymnasium" if discrete else "tqc_gymnasium", "ppo_gymnasium"):
            with tempfile.TemporaryDirectory() as root:
                flags = [f"--gin_file={config}", f"--root_dir={root}", f"--env={name}", "--steps=1100"]
                print(
                    name,
                    config,
                    tfrl("train", *flags, *(f"--gin_param={x}" for x in BRIEF)).partition(" The")[0],
                    flush=True,
                )


if __name__ == "__main__":
    main()
