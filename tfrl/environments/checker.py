"""Finds the mistakes in a compiled environment that would otherwise only show as poor learning."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.environments.compiled import CompiledEnvironment
from tfrl.faults import Fault, FaultLog
from tfrl.policies import RandomPolicy
from tfrl.seeding import RandomStream
from tfrl.trajectories import TimeStep

_BATCH = 13  # No axis of a state is likely to have this size too.


def check_environment(environment: CompiledEnvironment, steps: int = 200) -> None:
    """Plays a copy at random, eagerly and compiled. Raises a `ValueError` that lists all that it finds wrong.

    An error in the environment's own code is raised as it is, with a note on what was being tried.
    """
    if not isinstance(environment, CompiledEnvironment):
        raise ValueError(f"expected a CompiledEnvironment; got {environment!r}. Gymnasium has check_env for its own")
    if problems := list(_problems(environment, steps)):
        raise ValueError(f"{type(environment).__name__} has problems:\n" + "\n".join(f"- {x}" for x in problems))


def _problems(environment: CompiledEnvironment, steps: int) -> Iterator[str]:
    env = _trying(f"a batch of {_BATCH}: size everything by self.batch_size", lambda: environment.clone(_BATCH))
    policy = RandomPolicy(env.time_step_spec(), env.action_spec())
    try:
        played = _trying(f"a batch of {_BATCH}", lambda: _play(env, policy, lambda step: step, min(steps, 20)))
        again = _play(env, policy, lambda step: step, min(steps, 20))
        if not _same(played, again):
            yield "one seed gave two different runs: draw only from `random`, and keep all that changes in the state"
            return
        compiled = _trying(
            "XLA: use tf.where in place of `if`, and keep every shape fixed",
            lambda: _play(env, policy, lambda step: tf.function(step, jit_compile=True, autograph=False), steps),
        )
    except Fault as fault:
        yield f"under random play, {fault}"
        return
    if not _same(*(tf.nest.map_structure(lambda x: x[:4], run) for run in (played, compiled))):
        yield "compiled, it differs from eager: Python and NumPy code runs only once, when it is traced"
    yield from _outside_bounds(compiled.observation, env.observation_spec())
    if env.time_limit is None and not compiled.is_last().any():
        yield f"no episode ended in {steps} steps, and there is no time_limit: evaluation could take very long"
    yield from _shared(env, policy, steps)


def _play(env: CompiledEnvironment, policy: RandomPolicy, wrap: Callable[..., Any], steps: int) -> TimeStep:
    """[steps + 1, B], always from the same seed."""
    played, faults = [env.reset(seed=0)], FaultLog()
    policy.reseed(0)
    step = wrap(lambda: env.step(policy.action(env.current_time_step()).action))
    with faults.recording():
        played += [step() for _ in range(steps)]
    faults.raise_first()
    return tf.nest.map_structure(lambda *each: np.stack(each), *played)


def _outside_bounds(observations: Any, observation_spec: Any) -> Iterator[str]:
    for (path, spec), seen in zip(
        keras.tree.flatten_with_path(observation_spec), tf.nest.flatten(observations), strict=True
    ):
        low, high = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
        if (outside := (seen < low) | (seen > high)).any():
            name = "/".join(["observation", *map(str, path)])
            yield f"{name} reached {seen[outside][0]}, outside its spec's bounds of {low} to {high}"


def _shared(env: CompiledEnvironment, policy: RandomPolicy, steps: int) -> Iterator[str]:
    """Members must not affect each other, or share a draw."""

    def moved(state: Any, action: Any, seed: int = 0) -> list[tf.Tensor]:
        random.reseed(seed)
        outcome = env.transition(state, action, random)
        return tf.nest.flatten((outcome, env.observe(outcome[0])))

    def first_alone(batch: Any) -> Any:
        return tf.nest.map_structure(lambda x: tf.repeat(x[:1], _BATCH, axis=0), batch)

    @tf.function(autograph=False)
    def first_among_others_and_alone() -> list[list[tf.Tensor]]:
        state, action = env.state(), policy.action(env.current_time_step()).action
        env.step(action)
        return [[x[0] for x in moved(*batch)] for batch in ((state, action), first_alone((state, action)))]

    random = RandomStream(0, "check")
    env.reset(seed=0)
    alike = first_alone((env.state(), policy.action(env.current_time_step()).action))
    if not all(_same(*first_among_others_and_alone()) for _ in range(steps)):
        yield "one member's step depends on the others: look for a reduction over the batch axis"
    draws = {
        "initial_state": lambda seed: tf.nest.flatten(env.initial_state(RandomStream(seed, "check"))),
        "transition": lambda seed: moved(alike[0], alike[1], seed),
    }
    for name, draw in draws.items():
        tries = np.array([np.hstack([np.reshape(x, (_BATCH, -1)) for x in draw(seed)]) for seed in range(8)], float)
        by_seed, by_member = (np.ptp(tries, axis=axis).max(axis=0) > 1e-6 for axis in (0, 1))
        if np.any(by_seed & ~by_member):
            yield f"in {name}, all members get the same random number: draw with the shape [self.batch_size]"


def _same(first: Any, second: Any) -> bool:
    pairs = zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True)
    return all(np.allclose(np.float64(x), np.float64(y), rtol=1e-3, atol=1e-3) for x, y in pairs)


def _trying(what: str, job: Callable[[], Any]) -> Any:
    try:
        return job()
    except Exception as error:
        error.add_note(f"tfrl's checker was trying {what}.")
        raise
