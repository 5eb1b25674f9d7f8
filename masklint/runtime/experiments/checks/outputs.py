"""Does padding change what the model puts out: outputs, penalties and recurrent state?"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from masklint.runtime.data.rows import poured_into, with_one_step_repeated
from masklint.runtime.experiments.alignment import for_all_rows
from masklint.runtime.experiments.interventions import (
    fill_with_real_steps,
    may_go_without_mask,
)
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.outcomes import (
    LOSS,
    OUTPUTS,
    Check,
    Kind,
    Note,
    Results,
    Symptom,
    attempted,
    describe_effect,
    measured,
)
from masklint.runtime.experiments.probing import is_attention
from masklint.runtime.experiments.runs import Experiment, TooRandom
from masklint.runtime.subjects.subject import RunFailed
from masklint.runtime.subjects.tracing import Call, Snapshot, SnapshotKey

Make = Callable[[Lab], Experiment]

_MADE_UP_LEEWAY = 100  # Repeated steps have no variance, and a normalisation magnifies rounding.
_EPSILON_LEEWAY = 30  # A masked mean may add a small number to its count.


def check_outputs(lab: Lab) -> Results:
    first = lab.subject.modes[0]
    for training in lab.subject.modes:
        yield from attempted(OUTPUTS[training], _in_mode(lab, training, training == first))


def _in_mode(lab: Lab, training: bool, is_first: bool) -> Results:
    rows = lab.padded_rows if is_first else lab.padded_rows[:1]
    if not is_first and _is_as_in_inference(lab):
        return
    for row in rows:
        yield from _moved(lab, training, partial(Lab.unpadding, row=row))
        yield from _not_compared(lab, training, row)
    for row in lab.padded_rows if lab.refills else ():
        yield from _moved(lab, training, partial(Lab.refilling, row=row))
    for row in (lab.rows if is_first else rows) if len(lab.rows) > 1 else ():
        yield from _among_other_rows(lab, training, row)
    if is_first:
        yield from _fixed_layers(lab, training)
        yield from _without_masks(lab, training)
        yield from _with_other_luck(lab, training)
        yield from _mask_for_later_layers(lab, training)


def _is_as_in_inference(lab: Lab) -> bool:
    """With dropout held still, most models compute the same in both modes."""
    one, other = (lab.mixed.trace(training).results for training in (False, True))
    return len(one) == len(other) and all(
        a.values is not None and b.values is not None and np.array_equal(a.values, b.values)
        for a, b in zip(one, other, strict=True)
    )


def results_gap(experiment: Experiment, training: bool) -> float:
    comparison = experiment.comparison(training)
    return comparison.size(comparison.changed.results)


def _moved(
    lab: Lab,
    training: bool,
    make: Make,
    keys: Iterable[SnapshotKey] | None = None,
    leeway: float = 1,
    kind: Kind = "results",
) -> Iterator[Symptom]:
    """`keys` names the tensors that must not move, if not the results."""
    chosen = None if keys is None else list(keys)

    def watched(experiment: Experiment) -> list[Snapshot]:
        trace = experiment.changed.trace(training)
        if chosen is None:
            return trace.results
        return [trace.snapshots[key] for key in chosen if key in trace.snapshots]

    def measure(experiment: Experiment) -> float:
        return experiment.comparison(training).size(watched(experiment))

    if not measure(make(lab)):
        return
    moved = tuple(filter(make(lab).comparison(training).moved, watched(make(lab))))
    kinds = {snapshot.kind for snapshot in moved}
    name, what = OUTPUTS[training], f"the {OUTPUTS[training]}"
    if kinds == {"penalty"}:
        name, what = LOSS[training], "the penalty"
    elif kinds == {"state"}:
        what = "the state that is kept for the next batch"
    if symptom := measured(name, kind, what, lab, training, make, measure, leeway):
        yield replace(symptom, moved=moved)


def _not_compared(lab: Lab, training: bool, row: int) -> Results:
    comparison = lab.unpadding(row).comparison(training)
    outputs = [s for s in comparison.changed.root.outputs if s.values is not None]
    if not outputs or any(comparison.moves(snapshot) is None for snapshot in outputs):
        yield Check(OUTPUTS[training], "skipped", "they cannot be lined up with the unpadded ones")

    def has_nan(snapshot: Snapshot) -> bool:
        values = comparison.real_values(snapshot)
        return values is not None and values.dtype.kind == "f" and bool(np.isnan(values).any())

    if any(map(has_nan, comparison.unpadded.root.outputs)):
        first = next(s for s in comparison.unpadded.snapshots.values() if has_nan(s))
        call = first.call if first.kind != "input" else first.call.parent or first.call

        def retest(mended: Lab) -> float:
            outputs = mended.unpadded(row).trace(training).root.outputs
            return float(any(s.values is not None and np.isnan(s.values).any() for s in outputs))

        effect = "the outputs are NaN with or without padding"
        yield Symptom(
            OUTPUTS[training], "always NaN", lab, training, effect, np.inf, None, retest, call=call
        )


def _among_other_rows(lab: Lab, training: bool, row: int) -> Iterator[Symptom]:
    """A row must not depend on how long the others are, even if it depends on what they hold."""
    comparison = lab.mixing(row).comparison(training)
    root = comparison.changed.root
    results = comparison.changed.results
    if not any(comparison.moves(s) is not None for s in root.outputs) and root.children:
        results = root.children[-1].outputs  # A loss is one number for all rows.
    if comparison.size(results) <= comparison.tolerance:
        return
    control = lab.mixing_equal_lengths(row).comparison(training)
    twins = [
        control.changed.snapshots[s.key] for s in results if s.key in control.changed.snapshots
    ]
    before_mixing = [s for call in control.readers(twins) for s in call.inputs]
    keys = [s.key for s in twins + before_mixing if not control.moved(s)]
    yield from _moved(lab, training, partial(Lab.mixing, row=row), keys)


def _fixed_layers(lab: Lab, training: bool) -> Results:
    """Layers that need the full length ran padded in both runs, so change what padding holds."""
    repadder, trace = lab.unpadded(0).repadder, lab.copies(0).trace(training)
    keys = repadder.repadded if repadder else ()
    calls = [trace.calls[k] for k in keys if k in trace.calls and k not in lab.mending.kept_padded]
    if not calls:
        return
    for call in calls:
        lengths = _query_and_key_lengths(lab, call, training)
        if is_attention(lab.subject, call) and len(set(lengths)) > 1:
            effect = f"it raises on a query of {lengths[0]} steps and keys of {lengths[1]}"
            yield Symptom(
                OUTPUTS[training],
                "masks mixed up",
                lab,
                training,
                effect,
                make=Lab.unpadding,
                call=call,
            )
    names = ", ".join(f"`{call.layer.name}`" for call in calls[:3]) + ", ..." * (len(calls) > 3)
    yield Note(f"{names} ran only at the full length, and so got other values as padding instead")
    if trace.root in calls and lab.subject.is_whole and not lab.refills:
        reason = (
            "the model runs at one length only, and no Embedding or Dense takes its input. "
            "Read the length from the input's shape, so that a shorter row runs too"
        )
        yield Check(OUTPUTS[training], "skipped", reason)
    yield from _moved(lab, training, Lab.scrambling, kind="fixed layer reads")


def _query_and_key_lengths(lab: Lab, call: Call, training: bool) -> list[int]:
    short = lab.unpadded(0).trace(training).calls.get(call.key)
    shapes = (
        [s.shape for s in short.inputs if s.values is not None and s.values.dtype.kind == "f"]
        if short
        else []
    )
    return [shape[1] for shape in shapes[:2] if len(shape) > 2]


def _without_masks(lab: Lab, training: bool) -> Iterator[Symptom]:
    """A layer can use its mask wrongly by the same amount whatever the padding."""
    if any(map(may_go_without_mask, lab.unpadded(0).trace(training).calls.values())):
        kind: Kind = "mask changes result"
        yield from _moved(lab, training, Lab.withholding, None, _EPSILON_LEEWAY, kind)


def _with_other_luck(lab: Lab, training: bool) -> Iterator[Symptom]:
    """Padding may lose every maximum, or meet a unit that is off, with these weights and rows."""
    draws = (0, *lab.subject.weights.other_draws)
    for draw, repeats, row in zip(draws, (True, False, True), (0, 0, 1), strict=False):
        # Rows that are padded alike can be cut together, so each run tries all of them.
        batch = with_one_step_repeated(lab.batch) if repeats else lab.batch
        other = Lab(
            lab.subject, poured_into(batch, lab.padded_rows[: row + 1][-1]), lab.mending, draw
        )
        with suppress(RunFailed, TooRandom):  # The model never promised to take these.
            for seat in lab.rows:
                make = partial(Lab.unpadding, seat=seat)
                found = list(_moved(other, training, make, None, _MADE_UP_LEEWAY if repeats else 1))
                yield from (symptom for symptom in found if symptom.size != np.inf)


def _mask_for_later_layers(lab: Lab, training: bool) -> Iterator[Symptom]:
    """Nothing comes after a layer on its own, but in a model something would need its mask."""

    def fault(mended: Lab) -> float:
        comparison = mended.unpadding().comparison(training)
        root = comparison.changed.root
        if not root.outputs or all(snapshot.mask is None for snapshot in root.inputs):
            return 0.0
        state = comparison.mask_state(root.outputs[0])
        return float(
            comparison.is_sequence(root.outputs[0]) if state == "none" else state != "right"
        )

    if not lab.subject.is_whole and fault(lab):
        effect = "its own outputs are right"
        yield Symptom(
            OUTPUTS[training],
            "mask not passed on",
            lab,
            training,
            effect,
            None,
            Lab.unpadding,
            fault,
        )


def goes_by_position(symptom: Symptom, reader: Call) -> bool:
    """Whether the reader changed a step only for where it stands, as a position embedding does.

    Then it makes no difference to it whether the other steps are padding or real.
    """
    experiment, training = symptom.experiment, symptom.training
    comparison = experiment.comparison(training)
    first = next(s for s, stems in comparison.stems.items() if reader in stems)
    if experiment.is_mixed or not comparison.is_sequence(first):
        return False
    parts, rows = map(comparison.part, reader.inputs), len(experiment.padded)
    places = [
        for_all_rows(part.place, snapshot.shape, part.layout, rows) if part else ()
        for part, snapshot in zip(parts, reader.inputs, strict=True)
    ]
    padded = experiment.changed
    filled = padded.plus(fill_with_real_steps(experiment.subject.framework, reader.key, places))
    try:
        control = replace(experiment, changed=filled, reference=padded).comparison(training)
    except RunFailed:
        return False
    twin = control.changed.snapshots.get(first.key)
    return twin is not None and control.moves(twin) is not None and not control.moved(twin)


def consequences(symptom: Symptom) -> Iterator[tuple[str, str]]:
    """What else the same cause moves, by the name of the check."""
    if symptom.training or True not in symptom.lab.subject.modes:
        return
    with suppress(RunFailed):
        size = results_gap(symptom.experiment, True)
        if size > symptom.experiment.precision.tolerance and symptom.check == OUTPUTS[False]:
            yield OUTPUTS[True], describe_effect(f"the {OUTPUTS[True]}", size)
