"""Rows whose one label is missing must add nothing to the loss, nor to its divisor."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from masklint.runtime.data.batch import Array, Batch, Field
from masklint.runtime.data.signs import signs_in
from masklint.runtime.experiments.checks.losses import loss_gap
from masklint.runtime.experiments.checks.outputs import Make
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.numbers import gap
from masklint.runtime.experiments.outcomes import (
    LOSS,
    Check,
    Results,
    attempted,
    measured,
)
from masklint.runtime.experiments.runs import Experiment
from masklint.runtime.subjects.code import users_function
from masklint.runtime.subjects.subject import RunFailed


def missing_labels(data: Batch) -> Iterator[tuple[Field, Array, Any]]:
    """Each target of one number a row that has a marker in some rows, with those rows."""
    for field in data.targets:
        if field.array[:1].size == 1 and len(data) > 1:
            signs = signs_in(field.array.reshape(1, -1), 1, (), None)
            for sign in (sign for sign in signs[:3] if sign.is_marker and sign.value != 0):
                yield field, sign.filled[0], sign.value
                break


def check_missing_labels(lab: Lab, data: Batch) -> Results:
    size = 2 * ((len(lab.batch) + 1) // 2)
    for target, is_missing, marker in missing_labels(data):
        labelled = data.take([int(is_missing.argmin())] * size)
        unlabelled = data.take([int(is_missing.argmax())] * size)
        fields = (
            replace(one, array=np.concatenate([one.array[::2], other.array[::2]]))
            if one.name in (target.name, f"sample_weight{target.name[1:]}")
            else one
            for one, other in zip(labelled.fields, unlabelled.fields, strict=True)
        )
        make = partial(
            _unlabelling, labelled=labelled, halved=replace(labelled, fields=tuple(fields))
        )
        yield from attempted(LOSS[lab.subject.step_modes[0]], _check(lab, make, target, marker))


def _takes_any_number(loss: Any) -> bool:
    """To Keras' own losses -1 is a target like any other, unless they score classes."""
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    return users_function(loss, "call") is None and "crossentropy" not in name.lower()


def _unlabelling(lab: Lab, labelled: Batch, halved: Batch) -> Experiment:
    reference, condition = lab.run(labelled), "half the rows have no label"
    return Experiment(lab.run(halved), reference, reference, labelled, condition)


def _check(lab: Lab, make: Make, target: Field, marker: float) -> Results:
    training = lab.subject.step_modes[0]
    name, measure = LOSS[training], partial(loss_gap, training=training)
    if not (symptom := measured(name, "loss", f"the {name}", lab, training, make, measure)):
        return
    experiment = make(lab)
    full, half = (run.step(training) for run in (experiment.reference, experiment.changed))
    is_halved = any(gap(2 * half.losses[key], loss) < 0.01 for key, loss in full.losses.items())
    if is_halved:
        with suppress(RunFailed):
            twice = lab.run(experiment.padded.take([0] * 2 * len(experiment.padded)))
            if gap(twice.step(training).total_loss, full.total_loss) > 0.1:
                return  # A sum is right to fall by half.
    if is_halved or marker != -1:
        yield symptom
    elif not all(map(_takes_any_number, lab.subject.loss_functions(training))):
        reason = (
            f"{target.name} holds -1, and the loss takes that as a label. "
            "If it marks a missing label, leave those rows out"
        )
        yield Check(name, "skipped", reason)
