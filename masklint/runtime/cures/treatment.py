"""Try the cures for a fault on the model. With none that works, find a way to go on behind it."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import get_args

import numpy as np

from masklint.runtime.cures.candidates import candidates
from masklint.runtime.cures.cure import Case, Cure
from masklint.runtime.cures.verification import has_right_mask, keeps_unpadded_results, relieves
from masklint.runtime.data.batch import Batch
from masklint.runtime.diagnosis.blame import Blame, MaskFault
from masklint.runtime.diagnosis.causes import masks_that_cure, origin
from masklint.runtime.experiments.lab import Lab, Mending
from masklint.runtime.experiments.outcomes import Symptom
from masklint.runtime.subjects.tracing import Snapshot

_LONGEST_CHAIN = 12  # How many changes it may take to bring one layer its mask.
_MOST_TRIALS, _MOST_TRIALS_IF_LARGE = 60, 20  # For one fault. Each is two runs or more.
_LOST = ("dropped", "erased", "stripped")


@dataclass(frozen=True)
class Treatment:
    cures: tuple[Cure, ...]  # To be made together.
    lab: Lab  # With them in place, and with the runs that have tried them.


def treat(symptom: Symptom, blame: Blame, data: Batch, for_repair: bool) -> Treatment | None:
    """The first cure that works. For a repair, only those that can be built into a model."""
    case = Case(symptom, blame, symptom.lab, data, for_repair)
    if blame.fault in get_args(MaskFault):
        return _mask_cure(case)
    # A mask that reaches the output is the plainest cure for Keras' losses and metrics.
    needs_mask = blame.fault == "metric" or (blame.fault == "loss" and blame.lacking)
    if needs_mask and symptom.make and (treatment := _with_masks(case, ())):
        return treatment
    lacking = blame.lacking or _outputs_without_mask(case)
    for cure in _trials(case):
        mended = case.lab.plus(*cure.changes)
        if _works(case, mended):
            return Treatment((cure,), mended)
        # It may need a mask as well. Try it with one before looking for a source.
        if lacking and _works(case, mended.plus(case.lab.right_masks(lacking, symptom.training))):
            treatment = _with_masks(case, (cure,))
            if treatment:
                return _without_first(case, treatment) or treatment
    return None


def _without_first(case: Case, treatment: Treatment) -> Treatment | None:
    """An edit of the user's code that brought the mask may be a cure by itself."""
    rest = treatment.cures[1:]
    if any(cure.edits for cure in rest):
        return None
    mended = case.lab.plus(*(change for cure in rest for change in cure.changes))
    return Treatment(rest, mended) if _works(case, mended) else None


def _outputs_without_mask(case: Case) -> tuple[Snapshot, ...]:
    if case.blame.fault not in ("loss", "metric") or not case.symptom.make or not case.comparison:
        return ()
    return tuple(case.comparison.lacking_masks(case.comparison.changed.root.outputs))


def _trials(case: Case) -> Iterator[Cure]:
    most = _MOST_TRIALS_IF_LARGE if case.lab.subject.is_large else _MOST_TRIALS
    tried: set[str] = set()
    usable = (cure for cure in candidates(case) if case.can_use(cure))
    for cure in islice(usable, most):
        if cure.advice not in tried:
            tried.add(cure.advice)
            yield cure


def _works(case: Case, mended: Lab) -> bool:
    with suppress(Exception):  # Whatever goes wrong with a change, it is no cure.
        return relieves(case, mended) and keeps_unpadded_results(case, mended)
    return False


def _with_masks(case: Case, cures: tuple[Cure, ...]) -> Treatment | None:
    """Add the changes that bring the layer, or the loss, the mask that it lacks."""
    symptom, reader = case.symptom, case.blame.reader
    lab = case.lab.plus(*(change for cure in cures for change in cure.changes))
    for _ in range(_LONGEST_CHAIN):
        if cures and _works(case, lab):
            return Treatment(cures, lab)
        if not (lacking := masks_that_cure(symptom, lab, reader)):
            break
        step = _mask_cure(replace(case, lab=lab, blame=origin(symptom, lab, lacking, reader)))
        if step is None:
            break
        cures, lab = cures + step.cures, step.lab
    return None


def _mask_cure(case: Case) -> Treatment | None:
    for cure in _trials(case):
        mended = case.lab.plus(*cure.changes)
        with suppress(Exception):
            if _brings_mask(case, cure, mended) and keeps_unpadded_results(case, mended):
                return Treatment((cure,), mended)
    return None


def _brings_mask(case: Case, cure: Cure, mended: Lab) -> bool:
    """Whether the harm is gone, or the mask is now right at that place and is lost further on."""
    symptom, blame = case.symptom, case.blame
    if blame.snapshot and has_right_mask(case, cure.gives_mask_to or blame.snapshot.key, mended):
        # A loss that was only too small may now be NaN, from what padded steps are filled with.
        is_finite = symptom.kind == "loss" and symptom.retest and symptom.size != np.inf
        return not is_finite or np.isfinite(mended.copies(0).step(symptom.training).total_loss)
    # No mask, or a wrong one, may stop a crash as well as the right one does.
    if not symptom.failure and relieves(case, mended):
        return True
    if symptom.make is None or blame.fault in _LOST:
        return False
    if not (lacking := masks_that_cure(symptom, mended, blame.reader)):
        return False
    lost = origin(symptom, mended, lacking, blame.reader)
    # Handing the mask to the reader is less work than carrying it past raw operations.
    is_raw = lost.call is not None and case.framework.is_operation(lost.call.layer)
    takes_mask = blame.reader and "mask" in inspect.signature(blame.reader.layer.call).parameters
    is_better_handed = is_raw and takes_mask and blame.fault == "never made" and not case.for_repair
    return lost.fault in _LOST and not is_better_handed


def bypass(symptom: Symptom, blame: Blame) -> Mending | None:
    """A stand-in that no user could write, which takes the fault out of the later experiments."""
    lab = symptom.lab
    if blame.lacking and blame.fault in get_args(MaskFault):
        begins = blame.snapshot
        is_output = begins is not None and begins.kind == "output" and blame.fault != "wrong shape"
        chosen = [begins, *blame.lacking] if begins and is_output else blame.lacking
        return lab.mending.plus(lab.right_masks(chosen, symptom.training))
    call = blame.reader if symptom.kind == "results" else None
    return lab.mending.keeping_padded(call.key) if call else None
