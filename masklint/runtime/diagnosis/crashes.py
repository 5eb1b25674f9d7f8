"""Decide whether a crash or a NaN is the fault of a mask, by finding a control run that passes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from masklint.runtime.diagnosis.blame import Blame
from masklint.runtime.diagnosis.causes import is_relieved
from masklint.runtime.experiments.interventions import carry_masks, strip_masks
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.outcomes import OUTPUTS, Symptom
from masklint.runtime.experiments.runs import Change
from masklint.runtime.subjects.alterations import computing_in
from masklint.runtime.subjects.subject import RunFailed
from masklint.runtime.subjects.tracing import Call, fits


def blame_crash(symptom: Symptom) -> Blame | None:
    """None if the run fails whatever is done about masks and padding."""
    lab, framework = symptom.lab, symptom.lab.subject.framework
    assert symptom.failure is not None
    raiser = symptom.failure.call
    is_step = symptom.check not in OUTPUTS.values()

    def passes(change: Change) -> bool:
        return is_relieved(symptom, None, lab.plus(change))

    in_metric = is_step and raiser is None and passes(Change(None, lab.subject.without_metrics))
    if symptom.kind == "graph crash":  # The eager run has passed, so it is the control.
        return Blame("raises in graph", raiser, in_metric=in_metric)
    calls = list(_as_far_as_it_ran(lab, symptom.training))
    misshapen = [snapshot for call in calls for snapshot in call.outputs if not snapshot.mask_fits]
    if misshapen and passes(Change(strip_masks(framework, only_misshapen=True))):
        return Blame("wrong shape", misshapen[0].call, raiser, misshapen[0], in_metric=in_metric)
    if passes(Change(strip_masks(framework, only_misshapen=False))):
        return Blame("raises with mask", raiser, in_metric=in_metric)
    droppers = [call for call in calls if _drops_mask(call)]
    if droppers and passes(Change(carry_masks(framework))):
        return Blame("dropped", droppers[-1], raiser, droppers[-1].outputs[0], in_metric=in_metric)
    if lab.padded_rows and _runs_unpadded(symptom, is_step):
        return Blame("raises on padding", raiser, in_metric=in_metric)
    return None


def _runs_unpadded(symptom: Symptom, is_step: bool) -> bool:
    lab = symptom.lab
    if is_relieved(symptom, None, replace(lab, batch=lab.batch.copies(0))):
        return False  # The padded row runs too, so it is the mixture of rows that does not.
    try:
        if is_step:
            lab.unpadded(0).step(symptom.training)
        else:
            lab.run(lab.batch.copies(0).unpadded()).trace(symptom.training)
    except RunFailed:
        return False
    return True


def blame_nan(symptom: Symptom) -> Blame | None:
    """A layer that adds -1e9 for its mask gives NaN in float16, with or without padding."""
    call = symptom.call
    assert call is not None
    has_mask = call.handed_mask or any(snapshot.mask is not None for snapshot in call.inputs)
    if call.is_leaf or not has_mask or getattr(call.layer, "compute_dtype", "") != "float16":
        return None
    wider = symptom.lab.plus(in_float32(symptom.lab, call))
    return Blame("overflows", call) if is_relieved(symptom, None, wider) else None


def in_float32(lab: Lab, call: Call) -> Change:
    return Change(None, partial(computing_in, lab.subject.framework, call.layer, "float32"))


def _as_far_as_it_ran(lab: Lab, training: bool) -> Iterator[Call]:
    """The calls that finished, in the order they did."""
    try:
        root: Call | None = lab.mixed.trace(training).root
    except RunFailed as failure:
        root = failure.root
    if root:
        yield from dict.fromkeys(s.call for s in root.snapshots() if s.kind == "output")


def _drops_mask(call: Call) -> bool:
    masks = [snapshot.mask for snapshot in call.inputs if snapshot.mask is not None]
    return any(
        snapshot.mask is None and fits(mask.shape, snapshot.shape)
        for snapshot in call.outputs
        for mask in masks
    )
