"""Whether a cure has worked, on every row, and has left the rest as it was."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from masklint.runtime.cures.cure import Case
from masklint.runtime.data.batch import Array, Batch, Field
from masklint.runtime.data.rows import with_one_step_repeated
from masklint.runtime.diagnosis.causes import is_relieved
from masklint.runtime.experiments.checks.losses import loss_gap
from masklint.runtime.experiments.checks.outputs import results_gap
from masklint.runtime.experiments.comparison import Comparison
from masklint.runtime.experiments.interventions import withhold_masks
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.numbers import gap
from masklint.runtime.experiments.runs import Experiment, Run
from masklint.runtime.subjects.subject import RunFailed
from masklint.runtime.subjects.tracing import Call, SnapshotKey

_LUCK = 0.05  # Repeated steps have no variance, so smaller changes may be rounding.
_IN_STEPS = ("loss", "gradients", "metric", "empty row")


def relieves(case: Case, mended: Lab) -> bool:
    """Whether the harm is gone. May raise `RunFailed` or `TooRandom`, as may the others here."""
    symptom, reader = case.symptom, case.blame.reader
    if symptom.kind == "adapted on padding":
        return True  # The cure has measured its new statistics itself.
    if symptom.kind == "masks mixed up":
        assert symptom.call is not None
        return symptom.call.key not in _repadded(mended) and _ignores_padding(
            case, symptom.call, mended
        )
    if not is_relieved(symptom, reader, mended):
        return False
    if symptom.kind == "results" and reader:
        return _ignores_padding(case, reader, mended)
    if case.blame.call is None and case.blame.fault != "metric" and symptom.kind != "empty row":
        measure = partial(loss_gap, training=symptom.training)
        return not any(experiment.effect(measure) for experiment in _experiments(mended))
    return True


def _experiments(lab: Lab) -> Iterator[Experiment]:
    is_ragged = any(field.is_ragged for field in lab.batch.fields)
    yield from map(lab.mixing if is_ragged else lab.unpadding, lab.padded_rows)


def _repadded(lab: Lab, row: int = 0) -> set[object]:
    """The calls that do not run on this row without its padding."""
    run = lab.unpadded(row)
    run.trace(lab.subject.modes[0])
    return set(run.repadder.repadded) if run.repadder else set()


def _ignores_padding(case: Case, reader: Call, mended: Lab) -> bool:
    if _hides_symptom(case, reader, mended):
        return False
    training = case.symptom.training
    for experiment in _experiments(mended):
        comparison = experiment.comparison(training)
        readers = [call.key for call in comparison.readers(comparison.changed.results)]
        if reader.key in readers and experiment.effect(partial(results_gap, training=training)):
            return False
    is_bare = case.blame.fault == "reads" and not getattr(reader.layer, "weights", None)
    return not (is_bare and _is_luck(reader, mended, training))


def _is_luck(reader: Call, mended: Lab, training: bool) -> bool:
    """Zeros lose most maxima by luck, but not with one step repeated and weights of both signs."""
    batch = with_one_step_repeated(mended.batch)
    for draw in (0, *mended.subject.weights.other_draws):
        with suppress(RunFailed):
            lab = Lab(mended.subject, batch, mended.mending, draw)
            comparison = lab.unpadding().comparison(training)
            call = comparison.changed.calls.get(reader.key)
            if call and comparison.size(call.inputs) <= comparison.tolerance:
                is_reader = call in comparison.readers(call.outputs)
                if is_reader and _LUCK < comparison.size(call.outputs) < math.inf:
                    return True
    return False


def _hides_symptom(case: Case, reader: Call, mended: Lab) -> bool:
    """By raising on a short row, by masking every step, or by spoiling the reader's inputs."""
    training, before = case.symptom.training, case.comparison
    if not _repadded(mended) <= _repadded(case.lab):
        return True
    call = mended.mixed.trace(training).calls.get(reader.key)
    masks = [s.mask for s in (call.outputs if call else ()) if s.mask is not None and s.mask.ndim]
    if any(len(mask) == len(mended.batch) and not mask[mended.padded_rows].any() for mask in masks):
        return True
    if before is None or case.symptom.make is None:
        return False
    after = case.symptom.make(mended).comparison(training)
    if any(_lost_its_steps(case, snapshot.key, after) for snapshot in reader.inputs):
        return True
    for snapshot in reader.inputs + reader.outputs:
        old, new = (c.changed.snapshots.get(snapshot.key) for c in (before, after))
        was_compared = old and new and before.moves(old) is not None
        if (
            old
            and new
            and was_compared
            and (after.moves(new) is None or after.moved(new) > before.moved(old))
        ):
            return True
    return False


def _lost_its_steps(case: Case, key: SnapshotKey, after: Comparison) -> bool:
    """A change that fits one length only keeps a tensor padded, so that nothing seems to move."""

    def is_sequence(comparison: Comparison | None) -> bool:
        snapshot = comparison and comparison.changed.snapshots.get(key)
        return bool(comparison and snapshot and comparison.is_sequence(snapshot))

    return is_sequence(case.comparison) and not is_sequence(after)


def has_right_mask(case: Case, key: SnapshotKey, mended: Lab) -> bool:
    """On every row. A tensor without steps is right to have none."""
    symptom = case.symptom
    if symptom.make and _lost_its_steps(
        case, key, symptom.make(mended).comparison(symptom.training)
    ):
        return False
    for experiment in _experiments(mended):
        comparison = experiment.comparison(case.symptom.training)
        snapshot = comparison.changed.snapshots.get(key)
        if snapshot is None:
            return False
        state = comparison.mask_state(snapshot)
        if state != "right" and (state != "none" or comparison.is_sequence(snapshot)):
            return False
    # A mask that fits one length only would stop a crash too, and look right at that length.
    is_crash = case.symptom.failure is not None and case.comparison is None
    return not (is_crash and any(_repadded(mended, row) for row in mended.padded_rows))


def keeps_unpadded_results(case: Case, mended: Lab) -> bool:
    """A cure may not change what the model computes on rows that have no padding."""
    symptom, lab = case.symptom, case.lab
    if symptom.kind == "adapted on padding":
        return True  # Its statistics are the fault.
    tolerance = 3 * mended.unpadding().precision.tolerance
    for row in lab.rows:
        try:
            before = _with_last_target(_reference(case, row), lab.batch)
            expected = _results(case, before)
        except RunFailed:
            continue
        after = mended.unpadded(row) if lab.padded_rows else _unlabelled(case, mended)
        after = _with_last_target(after, lab.batch)
        if before.repadder and before.repadder.repadded and case.blame.call:
            # Some layer takes the full length only, so give it a row that has no padding there.
            before, after = (one.run(_filled_up(lab.batch.copies(row))) for one in (lab, mended))
            expected = _results(case, before)
        actual = _results(case, after)
        if [old.shape for old in expected] != [new.shape for new in actual]:
            return False
        pairs = zip(expected, actual, strict=True)
        if any(np.isfinite(old).all() and gap(old, new) > tolerance for old, new in pairs):
            return False
    return True


def _with_last_target(run: Run, padded: Batch) -> Run:
    """Where each step predicts the next, the last real step's target is padding. Make it real."""
    widths = [axis.width for axis in padded.axes if not axis.real[0, -1]]
    targets = (f for f in padded.targets if f.array.ndim > 1 and f.array.shape[1] in widths)
    fillers = {field.name: field.array[0, -1] for field in targets}

    def relabelled(field: Field) -> Array:
        if field.name not in fillers or (field.array[:, -1] != fillers[field.name]).any():
            return field.array
        return np.concatenate([field.array[:, :-1], field.array[:, :1]], 1)

    batch = run.batch.with_arrays(relabelled)
    is_same = all(a.array is b.array for a, b in zip(batch.fields, run.batch.fields, strict=True))
    return run if is_same else run.with_targets_of(batch)


def _filled_up(copies: Batch) -> Batch:
    """The row's real steps, repeated to the full length."""

    def repeated(field: Field) -> Array:
        if field.length_of is not None:
            return np.full_like(field.array, copies.axes[field.length_of].width)
        array = field.array
        for dimension, axis in field.axes.items():
            real = copies.axes[axis].real[0]
            array = array.take(np.resize(np.flatnonzero(real), len(real)), dimension)
        return array

    return copies.with_arrays(repeated)


def _unlabelled(case: Case, lab: Lab) -> Run:
    return case.symptom.make(lab).reference if case.symptom.make else lab.mixed


def _reference(case: Case, row: int) -> Run:
    """Where the mask is wrong even without padding, the model is meant to act as with none."""
    lab, blame, training = case.lab, case.blame, case.symptom.training
    if not lab.padded_rows:
        return _unlabelled(case, lab)
    run = lab.unpadded(row)
    if blame.fault == "mask changes result":
        return run.plus(withhold_masks(case.framework, run.trace(training)))
    if blame.fault == "wrong steps" and blame.snapshot:
        return lab.plus(lab.right_masks([blame.snapshot], training)).unpadded(row)
    return run


def _results(case: Case, run: Run) -> list[Array]:
    symptom = case.symptom
    trace = run.trace(symptom.training)
    found = [s.values for s in trace.root.outputs if s.values is not None]
    penalties = [s.values for s in trace.results if s.kind == "penalty" and s.values is not None]
    found.append(np.asarray(math.fsum(map(float, penalties))))
    if case.blame.call is None or symptom.kind in _IN_STEPS:
        step = run.step(symptom.training)
        found.append(np.asarray(step.metrics[symptom.name] if symptom.name else step.total_loss))
    return found
