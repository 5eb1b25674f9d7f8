"""What the audit saw of a fault that it has no cure for."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from masklint.runtime.data.batch import Array
from masklint.runtime.diagnosis.blame import Blame
from masklint.runtime.diagnosis.causes import readers
from masklint.runtime.diagnosis.words import name_of
from masklint.runtime.experiments.comparison import Comparison
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.outcomes import Symptom
from masklint.runtime.subjects.subject import RunFailed
from masklint.runtime.subjects.tracing import Call, Snapshot


def observed(blame: Blame, symptom: Symptom) -> str:
    text = ". ".join(_facts(blame, symptom)) or "None of the changes that the audit knows cured it"
    return text[0].lower() + text[1:]


def _facts(blame: Blame, symptom: Symptom) -> Iterator[str]:
    framework, training = symptom.lab.subject.framework, symptom.training
    if blame.fault in ("loss", "metric") and symptom.make:
        experiment = symptom.experiment
        steps = [run.step(training) for run in (experiment.changed, experiment.reference)]
        changed, reference = (
            s.metrics[symptom.name] if symptom.name else s.total_loss for s in steps
        )
        yield f"It is {reference:.5g}, and {changed:.5g} when {experiment.condition}"
        if symptom.name and training and framework.backend.name == "jax":
            yield (
                f"Keras {framework.version} is at fault: on JAX it masks validation metrics "
                "but not training ones"
            )
    elif blame.fault in ("reads", "penalty") and blame.reader:
        yield from _about_reader(blame.reader, symptom)
    elif blame.fault == "wrong steps" and blame.snapshot:
        yield from _about_mask(blame.snapshot, symptom.experiment.comparison(training))
    if blame.lacking and blame.fault not in ("reads", "penalty"):
        victim = name_of(framework, blame.reader) if blame.reader else "the loss"
        yield f"Given the right mask, {victim} ignored the padding"


def _steps(mask: Array) -> str:
    steps = np.flatnonzero(mask.reshape(len(mask), -1).any(1))
    runs = np.split(steps, np.flatnonzero(np.diff(steps) > 1) + 1) if len(steps) else []
    return ", ".join(f"{run[0]}" + f" to {run[-1]}" * (len(run) > 1) for run in runs[:6]) or "none"


def _about_mask(snapshot: Snapshot, comparison: Comparison) -> Iterator[str]:
    part = comparison.part(snapshot)
    if part and part.mask is not None:
        real, marked = _steps(part.real), _steps(part.mask)
        yield f"In one row the real steps are {real}, and the mask marks {marked}"


def _about_reader(reader: Call, symptom: Symptom) -> Iterator[str]:
    lab, experiment = symptom.lab, symptom.experiment
    comparison = experiment.comparison(symptom.training)
    parameters = inspect.signature(reader.layer.call).parameters
    masked = [s for s in reader.inputs if s.mask is not None and comparison.is_sequence(s)]
    several = len(reader.inputs) > 1 and len(parameters) > 2 and lab.subject.framework.is_keras_3
    if lab.subject.framework.is_operation(reader.layer):
        yield "A raw operation takes no mask"
    elif masked and not any("mask" in name for name in parameters):
        yield "Its input has a mask, but its `call` has no `mask` parameter"
    elif masked and "mask" in parameters and several and not reader.handed_mask:
        first = next(iter(parameters))
        yield f"Its `mask` is None: given several tensors, Keras fills in `{first}_mask` instead"
    elif masked:
        yield "It is given the right mask"
    if experiment.is_mixed and not experiment.is_exact:
        yield "It is right when all rows of a batch are equally long"
    elif lab.refills:
        try:
            refilled = replace(symptom, make=partial(Lab.refilling, row=experiment.row))
            reads_values = any(call.key == reader.key for call in readers(refilled, lab))
        except RunFailed:
            return
        yield (
            "Its result depends on the values at padded steps"
            if reads_values
            else "Its result depends on how many steps are padded, but not on the values there"
        )
    for output in filter(comparison.is_sequence, reader.outputs[:1]):
        moves = comparison.moves(output)
        if moves is not None and 0 < (moves > comparison.tolerance).sum() < len(moves):
            changed = _steps(moves > comparison.tolerance)
            yield f"Of {len(moves)} real steps, only these change: {changed}"
