"""What a check hands back: that it passed, why it could not be made, or a symptom."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.numbers import describe_size
from masklint.runtime.experiments.runs import Experiment, Measure, TooRandom
from masklint.runtime.subjects.subject import RunFailed
from masklint.runtime.subjects.tracing import Call, Snapshot

OUTPUTS = {False: "outputs", True: "training outputs"}
LOSS = {False: "loss", True: "training loss"}
GRADIENTS, STATISTICS, METRICS, GRAPH = "gradients", "statistics", "metrics", "graph mode"
NEED_LOSS = (*LOSS.values(), GRADIENTS, STATISTICS, METRICS, GRAPH)
ALL_CHECKS = (*OUTPUTS.values(), *NEED_LOSS)

Outcome = Literal["passed", "failed", "warned", "skipped", "not run"]
Kind = Literal[
    "results",  # Outputs, penalties or recurrent state moved.
    "crash",
    "graph crash",
    "always NaN",
    "mask changes result",  # Although the mask hides nothing.
    "masks mixed up",  # Attention runs only if two sequences are equally long.
    "fixed layer reads",
    "mask not passed on",  # By a layer that is audited on its own.
    "adapted on padding",
    "loss",
    "gradients",
    "statistics",
    "metric",
    "empty row",
]


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    reason: str = ""


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Symptom:
    check: str
    kind: Kind
    lab: Lab
    training: bool
    effect: str  # In words.
    size: float | None = None  # Relative to the largest value. Infinite for NaN, None for a crash.
    make: Callable[[Lab], Experiment] | None = None  # The experiment that showed it.
    # Its size in a mended lab, where 0 means that it is gone. May raise `RunFailed`.
    retest: Callable[[Lab], float] | None = None
    moved: tuple[Snapshot, ...] = ()
    call: Call | None = None
    name: str = ""  # A metric's.
    failure: RunFailed | None = None

    @property
    def experiment(self) -> Experiment:
        assert self.make is not None
        return self.make(self.lab)


Results = Iterator[Check | Note | Symptom]


def attempted(name: str, results: Results) -> Results:
    """The results, and then that the check passed, or why it stopped. A symptom outranks both."""
    try:
        yield from results
    except TooRandom:
        reason = "two identical runs differ, by a random draw that the audit cannot hold still"
        yield Check(name, "skipped", reason)
    except RunFailed as failure:
        yield Check(name, "skipped", f"the model does not run with its padding changed: {failure}")
    else:
        yield Check(name, "passed")


def measured(
    check: str,
    kind: Kind,
    what: str,
    lab: Lab,
    training: bool,
    make: Callable[[Lab], Experiment],
    measure: Measure,
    leeway: float = 1,
) -> Symptom | None:
    def retest(mended: Lab) -> float:
        # Most of what was there is no rounding, which spares the runs that would show that.
        left = measure(make(mended))
        return left if left > size / 2 else make(mended).effect(measure, leeway)

    if not (size := make(lab).effect(measure, leeway)):
        return None
    effect = f"{describe_effect(what, size)} when {make(lab).condition}"
    return Symptom(check, kind, lab, training, effect, size, make, retest)


def describe_effect(what: str, size: float) -> str:
    ending = "" if what.endswith(("outputs", "gradients", "statistics")) else "s"
    if math.isinf(size):
        return f"{what} become{ending} NaN"
    return f"{what} change{ending} by {describe_size(size)}"
