"""Try the cures for a fault on the model. With none that works, find a way to go on behind it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import get_args

from masklint.runtime.cures.candidates import candidates
from masklint.runtime.cures.cure import Cure
from masklint.runtime.diagnosis.blame import Blame, MaskFault
from masklint.runtime.diagnosis.causes import is_relieved, masks_that_cure, origin
from masklint.runtime.experiments.lab import Lab, Mending
from masklint.runtime.experiments.outcomes import Symptom
from masklint.runtime.subjects.subject import RunFailed

_LONGEST_CHAIN = 12  # How many changes it may take to bring one layer its mask.


@dataclass(frozen=True)
class Treatment:
    cures: tuple[Cure, ...]  # To be made together.
    mending: Mending


def treat(symptom: Symptom, blame: Blame) -> Treatment | None:
    """The first cure that works."""
    lab = symptom.lab
    if blame.fault in get_args(MaskFault):
        cure = _mask_cure(symptom, lab, blame)
        return Treatment((cure,), lab.mending.plus(cure.change)) if cure else None
    # The layer may need a mask as well as the cure. Try it with one before looking for a source.
    masks = [lab.right_masks(blame.lacking, symptom.training)] if blame.lacking else []
    for cure in candidates(blame, lab):
        if is_relieved(symptom, blame.reader, lab.plus(cure.change)):
            return Treatment((cure,), lab.mending.plus(cure.change))
        needs_mask = masks and is_relieved(symptom, blame.reader, lab.plus(cure.change, *masks))
        if needs_mask and (treatment := _with_masks(symptom, blame, (cure,))):
            return treatment
    return _with_masks(symptom, blame, ()) if blame.fault == "loss" and masks else None


def _with_masks(symptom: Symptom, blame: Blame, cures: tuple[Cure, ...]) -> Treatment | None:
    """Add the changes that bring the layer, or the loss, the mask that it lacks."""
    lab = symptom.lab.plus(*(cure.change for cure in cures))
    for _ in range(_LONGEST_CHAIN):
        if is_relieved(symptom, blame.reader, lab):
            return Treatment(cures, lab.mending)
        lacking = masks_that_cure(symptom, lab, blame.reader)
        cure = lacking and _mask_cure(symptom, lab, origin(symptom, lab, lacking, blame.reader))
        if not cure:
            break
        cures, lab = (*cures, cure), lab.plus(cure.change)
    return None


def _mask_cure(symptom: Symptom, lab: Lab, blame: Blame) -> Cure | None:
    """It works if the harm is gone, or if the mask is now right there and is lost further on."""
    for cure in candidates(blame, lab):
        mended = lab.plus(cure.change)
        if is_relieved(symptom, blame.reader, mended) or _is_right(symptom, mended, blame):
            return cure
    return None


def _is_right(symptom: Symptom, lab: Lab, blame: Blame) -> bool:
    if symptom.make is None or blame.snapshot is None:
        return False
    try:
        comparison = symptom.make(lab).comparison(symptom.training)
    except RunFailed:
        return False
    snapshot = comparison.changed.snapshots.get(blame.snapshot.key)
    return snapshot is not None and comparison.mask_state(snapshot) == "right"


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
