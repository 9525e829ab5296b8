"""The training loop: act, step, observe, and make the updates that have come due."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl import callbacks, replicas, specs
from tfrl.agents import Agent
from tfrl.drivers import Driver
from tfrl.environments import Environment
from tfrl.execution import Compiler
from tfrl.faults import Fault, FaultLog, python_errors
from tfrl.metrics import EnvironmentSteps, LockstepCount, Metric, standard_metrics
from tfrl.seeding import without_python_draws
from tfrl.state import Stateful
from tfrl.training.feeds import Feed
from tfrl.trajectories import PolicyStep, TimeStep


class Readings(NamedTuple):
    """What a chunk ends with. Read from the variables one by one, it would take as long as 40 small updates."""

    clean: tf.Tensor
    counts: dict[str, tf.Tensor]
    metrics: dict[str, tuple[tf.Tensor, Any]]  # Each standard one's result, and whether it has one.
    loss_sums: tf.Tensor


class TrainingLoop(Stateful):
    """Everything that learning depends on.

    Updates are due by the absolute step count alone, so it makes no difference where a chunk begins and ends.
    """

    def __init__(self, environment: Environment, agent: Agent, feed: Feed, metrics: Sequence[Metric]) -> None:
        if tf.nest.flatten(agent.collect_policy.policy_state_spec):
            raise ValueError("Trainer takes feed-forward policies only, and this agent's has a state")
        self.environment, self.agent, self.feed = environment, agent, feed
        self.replica = replicas.current()
        stride = 1 if environment.offline else environment.batch_size * self.replica.count
        self.steps = EnvironmentSteps() if self.replica.count == 1 else LockstepCount(stride)
        for metric in metrics:
            metric.set_batch_size(environment.batch_size)
        _check_metrics(metrics, agent)
        self.metrics = {metric.name: metric for metric in (*standard_metrics(environment), *metrics)}
        self._given = {metric.name for metric in metrics}  # Their results may need Python, so no chunk reads them.
        self._driver = Driver(environment, agent.collect_policy, [feed.add_batch, self.steps, *self.metrics.values()])
        self._loss_names = ("loss", *agent.diagnostics)
        self._no_losses = tf.zeros([1 + len(self._loss_names)], tf.float64)
        self._loss_sums = tf.Variable(self._no_losses, trainable=False)
        self.faults = FaultLog(fatal=True)
        self._callbacks: list[Any] = []

    @property
    def device(self) -> str:
        return self.agent.train_step_counter.device.partition("device:")[2]

    def compile(self, compiler: Compiler) -> Callable[[tf.Tensor], Readings]:
        """The chunk: a function that trains until the step count reaches its argument, or a fault is recorded."""
        batch = self.environment.batch_size
        outcome = specs.batched(self.environment.time_step_spec(), batch)
        one_choice = PolicyStep(self.agent.action_spec, (), self.agent.collect_policy.info_spec)
        chosen = specs.batched(one_choice, batch)
        count = tf.TensorSpec([], tf.int64)

        def blank() -> PolicyStep:
            return specs.zeros(one_choice, batch)

        def going(stop: tf.Tensor) -> tf.Tensor:
            return (self.steps.result() < stop) & self.faults.clean()

        def respond(chosen: PolicyStep, outcome: TimeStep, stop: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, PolicyStep]:
            """What happens between two steps of the world: for a Python one, a single XLA call.

            It stops short of acting if updates are due. A call pays for each variable that it could touch.
            """
            due = observe(chosen, outcome)
            more = (due == 0) & going(stop)
            return more, due, tf.cond(more, act, lambda: chosen)

        def learn(due: tf.Tensor, chosen: PolicyStep, stop: tf.Tensor) -> tuple[tf.Tensor, PolicyStep]:
            tf.while_loop(lambda left: left > 0, lambda left: (update(), [left - 1])[1], [due])
            return (more := going(stop)), tf.cond(more, act, lambda: chosen)

        def chunk(stop: tf.Tensor) -> Readings:
            def learn_and_collect(due: tf.Tensor, chosen: PolicyStep) -> tuple[tf.Tensor, tf.Tensor, PolicyStep]:
                more, chosen = compiled_learn(due, chosen, stop)
                _, due, chosen = tf.while_loop(
                    lambda more, *_: more,
                    lambda _, __, chosen: compiled_respond(chosen, simulate(chosen.action), stop),
                    (more, none, chosen),
                    parallel_iterations=1,
                )
                return due > 0, due, chosen

            # With no updates due, `learn` only acts. Acting here instead would be a third copy for XLA to compile.
            none = tf.zeros([], tf.int64)
            tf.while_loop(
                lambda more, *_: more,
                lambda _, *state: learn_and_collect(*state),
                (True, none, blank()),
                parallel_iterations=1,
            )
            return self._read()

        with self.faults.recording():
            # A log takes no notice of actions.
            act = compiler.step(blank if self.environment.offline else lambda: self._driver.act())
            observe = compiler.step(self._observe, chosen, outcome)
            update = compiler.step(self._update)
            compiled_respond = compiler.step(respond, chosen, outcome, count)
            compiled_learn = compiler.loop(learn, count, chosen, count)
            # If learning is one XLA program, the world's step can join it, even if that is in Python.
            inside = compiler.takes_callbacks
            with callbacks.inside_xla(self._callbacks) if inside else contextlib.nullcontext():
                simulate = compiler.step(self.environment.simulate, chosen.action)
            program = compiler.loop(chunk, count)
        if compiler.draws_unseeded:
            warnings.warn(
                "a part of this run draws from tf.random, so the seed does not fix it and a checkpoint does not resume "
                "it: draw from a RandomStream, or in a layer from a keras.random.SeedGenerator",
                stacklevel=1,
            )
        return callbacks.off_main_thread(program, self._callbacks) if self._callbacks else program

    def figures(self, readings: Readings | None = None) -> dict[str, Any]:
        """The counters, the metrics, and the mean losses since `forget_losses`. None marks what has no value yet."""
        _, counts, metrics, loss_sums = readings or self._read()
        counts = {name: count.numpy().item() for name, count in counts.items()}
        metrics = {name: metrics.get(name) or _reading(m) for name, m in self.metrics.items() if name not in counts}
        updates, *sums = loss_sums.numpy().tolist()
        return {
            **counts,
            **{name: x.numpy().item() if known else None for name, (x, known) in metrics.items()},
            **{name: x / updates if updates else None for name, x in zip(self._loss_names, sums, strict=True)},
        }

    def forget_losses(self) -> None:
        self._loss_sums.assign(self._no_losses)

    @contextlib.contextmanager
    def naming_the_step(self) -> Iterator[None]:
        """Adds the step count to a fault's message."""
        try:
            with python_errors():
                yield
        except Fault as fault:
            raise Fault(f"{fault}, at step {int(self.steps.result())}") from None

    def _read(self) -> Readings:
        return Readings(
            self.faults.clean(),
            {"steps": self.steps.result(), "updates": self.agent.train_step_counter.value()},
            {name: _reading(m) for name, m in self.metrics.items() if name not in self._given},
            self._loss_sums.value(),
        )

    def _observe(self, chosen: PolicyStep, outcome: TimeStep) -> tf.Tensor:
        """Returns the number of updates that this step has made due."""
        due = self.feed.updates_due(self.steps.result())
        self._driver.observe(self.environment.current_time_step(), chosen, outcome)
        self.environment.commit(outcome)
        return self.feed.updates_due(self.steps.result()) - due

    def _update(self) -> None:
        info = without_python_draws(self.feed.teach)(self.agent).only(self.agent.diagnostics)
        values = [1.0, info.loss, *info.extra.values()]
        self._loss_sums.assign_add(tf.cast(tf.stack(values), tf.float64))


def _check_metrics(metrics: Sequence[Metric], agent: Agent) -> None:
    """One may have a standard metric's name, and then takes its place."""
    columns = {"updates", "loss", *agent.diagnostics, "eval_return", "steps_per_second"}
    for metric in metrics:
        if metric.name in columns or (metric.name == "steps" and not isinstance(metric, EnvironmentSteps)):
            raise ValueError(f"two columns would be called {metric.name!r}: give the metric another name")
        if metric.has_result() and not tf.is_tensor(metric.result()):
            raise ValueError(f"{type(metric).__name__}'s result must be a tensor: count in a tf.Variable")
        columns.add(metric.name)


def _reading(metric: Metric) -> tuple[tf.Tensor, Any]:
    return metric.result(), metric.has_result()
