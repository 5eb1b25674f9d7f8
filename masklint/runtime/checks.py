"""Measure each thing that padding must not change in one experiment, and keep the causes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from masklint.finding import Finding
from masklint.runtime.blame import Detective
from masklint.runtime.compare import describe_size, gap
from masklint.runtime.experiment import Experiment, TooRandom
from masklint.runtime.explain import Explainer
from masklint.runtime.loss_blame import (
    explain_gradients,
    explain_loss,
    explain_metric,
    explain_updates,
    loss_gap,
    variable_gaps,
)
from masklint.runtime.results import Cause, Check, Outcome
from masklint.runtime.subject import RunFailed, Subject
from masklint.runtime.view import View

OUTPUTS = {False: "outputs", True: "training outputs"}
LOSS = {False: "loss", True: "training loss"}
GRADIENTS, STATISTICS, METRICS, GRAPH = "gradients", "statistics", "metrics", "graph mode"
NEED_LOSS = (*LOSS.values(), GRADIENTS, STATISTICS, METRICS, GRAPH)
ALL_CHECKS = (*OUTPUTS.values(), *NEED_LOSS)

_WORST_LAST: tuple[Outcome, ...] = ("not run", "passed", "warned", "skipped", "failed")
_GRADIENT_LEEWAY = 10  # A backward pass adds up far more rounding than a forward one.


class Checks:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.modes: list[bool] = []  # The values of `training` for which the model has a step.
        self.causes: list[Cause] = []
        self.notes: list[str] = []
        self.outcomes: dict[str, Check] = {}
        self.view: View | None = None  # The comparison that shows the first cause best.

    @property
    def failed(self) -> bool:
        return any(cause.finding.severity == "error" for cause in self.causes)

    def has_failed(self, name: str) -> bool:
        return self.outcomes.get(name) == Check(name, "failed")

    def record(self, name: str, outcome: Outcome, reason: str = "") -> None:
        known = self.outcomes.get(name)
        if known is None or _WORST_LAST.index(outcome) > _WORST_LAST.index(known.outcome):
            self.outcomes[name] = Check(name, outcome, reason)

    def add(self, name: str, finding: Finding, size: float | None, effect: str) -> None:
        """A cause that a second experiment finds again is kept once."""
        self.record(name, "failed" if finding.severity == "error" else "warned")
        for cause in self.causes:
            if (cause.finding.code, cause.finding.layer) == (finding.code, finding.layer) and (
                finding.severity == "error" or cause.finding.message == finding.message
            ):
                return
        self.causes.append(Cause(finding._replace(effect=effect), size))

    @contextmanager
    def checking(self, name: str) -> Iterator[None]:
        try:
            yield
        except TooRandom:
            self.record(
                name,
                "skipped",
                "two identical runs differ, by a random draw that the audit cannot hold still",
            )
        except RunFailed as failure:
            self.record(
                name, "skipped", f"the model does not run with its padding changed: {failure}"
            )
        else:
            self.record(name, "passed")

    def results(self, experiment: Experiment, training: bool) -> None:
        """The outputs, and whatever layers give to `add_loss`."""
        name = OUTPUTS[training]
        with self.checking(name):
            view = experiment.view(training)
            self.view = self.view or view
            if not any(view.moves(seen).size for seen in view.trace.root.outputs):
                if not experiment.same_shapes:
                    self.record(name, "skipped", "they cannot be lined up with the unpadded ones")
            elif size := experiment.effect(partial(results_gap, training=training)):
                in_outputs = view.size(view.trace.root.outputs) > view.tolerance
                name = name if in_outputs else LOSS[training]
                what = f"the {name}" if in_outputs else "the penalty"
                if self.has_failed(OUTPUTS[False]):
                    self._fold(name, what, size)
                    return
                self.view = self.view if self.failed else view
                explainer = Explainer(self.subject.framework)
                effect = describe_effect(what, size, experiment)
                for blame in Detective(view).explain(view.trace.results):
                    self.add(name, explainer.finding(blame), size, effect)

    def consequences(self, experiment: Experiment) -> None:
        """With the outputs moved, the loss moves too."""
        for training in self.modes:
            if (size := loss_gap(experiment, training)) > experiment.precision.tolerance:
                self._fold(LOSS[training], f"the {LOSS[training]}", size)

    def _fold(self, name: str, what: str, size: float) -> None:
        cause = next(cause for cause in self.causes if cause.finding.severity == "error")
        if not self.has_failed(name):
            cause.consequences.append(describe_effect(what, size))
        self.record(name, "failed")

    def steps(self, experiment: Experiment) -> None:
        """The model's own test and training steps, given outputs that agree."""
        with self.checking(LOSS[self.modes[0]]):
            self._steps(experiment)

    def _steps(self, experiment: Experiment) -> None:
        found = False
        for name, measure, leeway in self._step_measures(experiment):
            with self.checking(name):
                if not (size := experiment.effect(measure, leeway)):
                    continue
                if found:
                    self._fold(name, f"the {name}", size)
                    continue
                found = True
                if name in LOSS.values():
                    finding = explain_loss(experiment, name == LOSS[True])
                else:
                    explain = explain_gradients if name == GRADIENTS else explain_updates
                    finding = explain(experiment, _variable_gaps(experiment, name))
                self.add(name, finding, size, describe_effect(f"the {name}", size, experiment))
        self._metrics(experiment)

    def _step_measures(
        self, experiment: Experiment
    ) -> Iterator[tuple[str, Callable[[Experiment], float], int]]:
        for training in self.modes:
            yield LOSS[training], partial(loss_gap, training=training), 1
        # A loss that is NaN without padding spreads NaN to every gradient that padding touches.
        if True in self.modes and math.isfinite(experiment.reference.step(True).total_loss):
            keeps_statistics = any(u.any() for u in experiment.changed.step(True).updates.values())
            for name in (GRADIENTS, STATISTICS) if keeps_statistics else (GRADIENTS,):
                yield name, partial(_largest_variable_gap, name=name), _GRADIENT_LEEWAY

    def _metrics(self, experiment: Experiment) -> None:
        moved = set()
        for training in self.modes:
            for name in experiment.changed.step(training).logs:
                if "loss" in name or name in moved:
                    continue
                with self.checking(METRICS):
                    if size := experiment.effect(
                        partial(_metric_gap, training=training, name=name)
                    ):
                        moved.add(name)
                        finding = explain_metric(self.subject, name, training)
                        self.add(METRICS, finding, size, describe_effect("it", size, experiment))


def results_gap(experiment: Experiment, training: bool) -> float:
    view = experiment.view(training)
    return view.size(view.trace.results)


def _metric_gap(experiment: Experiment, training: bool, name: str) -> float:
    value = experiment.changed.step(training).logs[name]
    return gap(value, experiment.reference.step(training).logs.get(name, value))


def _variable_gaps(experiment: Experiment, name: str) -> dict[int, float]:
    steps = [run.step(True) for run in (experiment.changed, experiment.reference)]
    gaps = variable_gaps(*(step.gradients if name == GRADIENTS else step.updates for step in steps))
    if experiment.graft.grafted and not experiment.same_shapes:
        # Padding that was put back for a layer of fixed length has lost its path to the weights.
        return {key: size for key, size in gaps.items() if math.isinf(size)}
    return gaps


def _largest_variable_gap(experiment: Experiment, name: str) -> float:
    return max(_variable_gaps(experiment, name).values(), default=0.0)


def describe_effect(what: str, size: float, experiment: Experiment | None = None) -> str:
    ending = "" if what.endswith(("outputs", "gradients", "statistics")) else "s"
    change = (
        f"become{ending} NaN" if math.isinf(size) else f"change{ending} by {describe_size(size)}"
    )
    return f"{what} {change}" + (f" when {experiment.change}" if experiment else "")
