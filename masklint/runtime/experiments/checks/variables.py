"""Does padding change the gradients of a training step, or the statistics that it keeps?"""

import math
from collections.abc import Iterator

import numpy as np

from masklint.runtime.experiments.checks.outputs import Make
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.numbers import variable_gaps
from masklint.runtime.experiments.outcomes import (
    GRADIENTS,
    Check,
    Kind,
    Results,
    Symptom,
    measured,
)
from masklint.runtime.experiments.runs import Experiment, Run

_GRADIENT_LEEWAY = 10  # A backward pass adds up far more rounding than a forward one.


def gaps_by_variable(experiment: Experiment, name: str) -> dict[int, float]:
    def gaps(changed: Run) -> dict[int, float]:
        steps = [run.step(True) for run in (changed, experiment.reference)]
        return variable_gaps(
            *(step.gradients if name == GRADIENTS else step.updates for step in steps)
        )

    plain, repadder = gaps(experiment.changed), experiment.reference.repadder
    if (
        not repadder
        or not repadder.repadded
        or not any(0 < size < math.inf for size in plain.values())
    ):
        return plain
    if experiment.changed.repadder or math.inf in plain.values():
        return plain
    # Padding that was put back for a layer is a constant, and has no path to the weights.
    return gaps(experiment.changed.plus(repadder.hold_padding))


def check_gradients(lab: Lab, experiments: list[Make], only_nan: bool) -> Results:
    """With a loss that is off, the gradients are off too, and only NaN would be news."""
    if not math.isfinite(lab.copies(0).step(True).total_loss):
        return
    for symptom in check_variables(lab, GRADIENTS, experiments):
        if not only_nan or symptom.size == math.inf:
            yield symptom
    runs = (lab.unpadded(0), lab.mixed)
    if all(any(np.isnan(g).any() for g in run.step(True).gradients.values()) for run in runs):
        yield Check(GRADIENTS, "skipped", "they are NaN with or without padding")


def check_variables(lab: Lab, name: str, experiments: list[Make]) -> Iterator[Symptom]:
    def measure(experiment: Experiment) -> float:
        return max(gaps_by_variable(experiment, name).values(), default=0.0)

    for make in experiments:
        kind: Kind = "gradients" if name == GRADIENTS else "statistics"
        if symptom := measured(
            name, kind, f"the {name}", lab, True, make, measure, _GRADIENT_LEEWAY
        ):
            yield symptom
            return
