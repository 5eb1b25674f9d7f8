"""Settle where the padding is. The values suggest it, and runs of the model decide."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from dataclasses import field as default
from itertools import cycle, islice

import numpy as np

from masklint.runtime.data.axes import Tying, describe, with_axes
from masklint.runtime.data.batch import Array, Batch, Field
from masklint.runtime.data.readings import Hints, Reader, Reading, reading_of
from masklint.runtime.data.rows import choose_rows, with_empty_row
from masklint.runtime.data.signs import is_binary, is_blank, show
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.outcomes import LOSS, Check, Note
from masklint.runtime.subjects.subject import RunFailed, Subject
from masklint.runtime.subjects.tracing import Call, Trace


@dataclass(frozen=True)
class Suspicion:
    """Rows with padding that the main experiments leave in place."""

    batch: Batch
    doubt: str = ""  # Why a result that it changes may be right after all, and what to pass.


@dataclass
class Padding:
    data: Batch  # Every row, with the inputs' padded axes.
    rows: Batch  # The few that are run. They have no axes if no input is certainly padded.
    with_empty_row: Batch | None = None
    in_inputs: list[Suspicion] = default(default_factory=list)
    in_targets: list[Suspicion] = default(default_factory=list)
    remarks: list[Note | Check] = default(default_factory=list)


def find_padding(subject: Subject, data: Batch, hints: Hints, sizes: Sequence[int]) -> Padding:
    """`sizes` are the batch sizes to try, since some models run at one only."""
    reader = Reader(data, hints)
    size, readings = sizes[0], reader.readings()
    for attempt in sizes:
        rows = _rows_with_signs(reader, attempt)
        with suppress(RunFailed):
            probe = with_axes(data, _in_inputs(data, readings)).take(rows)
            trace = Lab(subject, probe).mixed.trace(subject.modes[0])
            size, readings = attempt, reader.readings(list(_masks_in(trace)), rows)
            break
    prober = _Prober(subject, data, size)
    inputs = _in_inputs(data, readings)
    steps = prober.without_features(inputs)
    certain = [reading for reading in steps if reading.is_certain]
    padding = prober.with_targets(prober.tied(certain), [r for r in readings if r not in inputs])
    padding.remarks += [
        Note(f"{r.field} ends in {show(r.sign.value)}, but the model takes it as features")
        for r in inputs
        if r not in steps and r.sign and r.is_certain
    ]
    doubts = dict(_doubts(data, steps, hints))
    if doubts and (
        chosen := choose_rows(prober.tied([doubts.get(r, (r,))[0] for r in steps]), size)
    ):
        padding.in_inputs.append(Suspicion(chosen, ". ".join(text for _, text in doubts.values())))
    return padding


def _in_inputs(data: Batch, readings: list[Reading]) -> list[Reading]:
    return [r for r in readings if any(field.name == r.field for field in data.inputs)]


def _rows_with_signs(reader: Reader, size: int) -> list[int]:
    """For each value that could be padding, the row that has most of it beside real steps."""
    rows = []
    for field in reader.batch.inputs:
        for sign in (sign for signs in reader.signs.get(field.name, ()) for sign in signs[:2]):
            filled = sign.filled.reshape(len(sign.filled), -1)
            rows.append(int((filled.sum(1) * ~filled.all(1)).argmax()))
    distinct = dict.fromkeys([*rows, *range(min(size, len(reader.batch)))])
    return list(islice(cycle(distinct), size))


def _masks_in(trace: Trace) -> Iterator[Array]:
    """The masks that the model attached, and those that it computed and passed around."""
    for snapshot in trace.snapshots.values():
        values = snapshot.values
        if snapshot.mask is not None and snapshot.mask.ndim > 1:
            yield snapshot.mask
        if values is None or values.ndim < 2 or snapshot.source or not snapshot.call.parent:
            continue
        if is_binary(values.flat[:256]) and is_binary(values):
            yield values != 0


def _doubts(
    data: Batch, readings: list[Reading], hints: Hints
) -> Iterator[tuple[Reading, tuple[Reading, str]]]:
    """Each reading that may be no padding, or may be short of it, with the other way to read it."""
    for reading in readings:
        sign, name = reading.sign, reading.field
        advice = "Pass `mask=`, true for real steps, to say which it is"
        if not reading.is_certain:
            seen = f"ends in {show(sign.value)}" if sign else "looks like a mask"
            yield reading, (reading, f"{name} {seen}, which may be padding or data. {advice}")
        elif (
            sign and hints.side is None and not sign.is_clean and (reading.real & sign.filled).any()
        ):
            [field] = [field for field in data.fields if field.name == name]
            doubt = (
                f"{name} also holds {show(sign.value)} inside its rows, where it may be padding "
                f'or data. {advice}, or `side="{sign.side}"` if it is data'
            )
            yield reading, (reading_of(field, sign, with_gaps=True), doubt)


class _Prober:
    def __init__(self, subject: Subject, data: Batch, size: int) -> None:
        self.subject, self.data, self.size = subject, data, size
        self._labs: dict[object, Lab | None] = {}

    def _lab(self, batch: Batch) -> Lab | None:
        key = _ties(batch)
        if key not in self._labs:
            rows = choose_rows(batch, self.size)
            self._labs[key] = None if rows is None else Lab(self.subject, rows)
        return self._labs[key]

    def _refusals(self, batch: Batch) -> list[Call] | None:
        """The calls that do not run on an unpadded row. None if that cannot be found out."""
        if (lab := self._lab(batch)) is None:
            return []
        try:
            repadder = lab.unpadded(0).repadder
        except RunFailed:
            return None
        calls = lab.copies(0).trace(self.subject.modes[0]).calls
        return [calls[key] for key in repadder.repadded if key in calls] if repadder else []

    def _cost(self, batch: Batch) -> float:
        refusals = self._refusals(batch)
        return math.inf if refusals is None else sum(len(list(call.walk())) for call in refusals)

    def tied(self, readings: list[Reading]) -> Batch:
        """Of the ways in which fields could share axes, the first that the model takes best."""
        options: dict[object, tuple[Tying, Batch]] = {}
        for tying in Tying:
            batch = with_axes(self.data, readings, tying)
            options.setdefault(_ties(batch), (tying, batch))
        [(_, best), *others] = options.values()
        for tying, batch in others:
            if not self._cost(best):
                break
            # Attention takes two sequences of any lengths, unless their masks are mixed up.
            refusals = self._refusals(best) or []
            is_mix_up = tying is Tying.ALL and any(is_attention(self.subject, c) for c in refusals)
            if not is_mix_up and self._cost(batch) < self._cost(best):
                best = batch
        return best

    def without_features(self, readings: list[Reading]) -> list[Reading]:
        """Leave out what looks like padding but is features: the model needs all of them."""
        for reading in sorted(readings, key=lambda reading: reading.is_strong):
            others = [other for other in readings if other is not reading]
            if reading.is_confirmed or not others:
                continue
            batch = self.tied(readings)
            if not 0 < self._cost(batch) > self._cost(self.tied(others)):
                continue
            [field] = [field for field in batch.fields if field.name == reading.field]
            is_last = reading.dimension == field.array.ndim - 1 and not self._is_ids(batch, field)
            is_weak = not reading.is_strong and (field.array.ndim == 2 or not reading.is_certain)
            if is_last or is_weak:
                readings = others
        return readings

    def _is_ids(self, batch: Batch, field: Field) -> bool:
        """Whether an `Embedding` takes something of its shape, be it hashed or shifted first."""
        framework, lab = self.subject.framework, self._lab(batch)
        calls = lab.copies(0).trace(self.subject.modes[0]).calls.values() if lab else ()
        return any(
            call.inputs[0].shape[1:] == field.array.shape[1:]
            and any(framework.is_a(inner, "Embedding") for inner in framework.sublayers(call.layer))
            for call in calls
            if call.is_leaf and call.inputs
        )

    def with_targets(self, data: Batch, readings: list[Reading]) -> Padding:
        """Targets are cut with the outputs. Any other padding needs experiments of its own."""
        padding = Padding(data, data.take(list(islice(cycle(range(len(data))), self.size))))
        weights = [f for f in data.fields if f.role == "sample_weight" and f.array.ndim == 2]
        for target in data.targets:
            own = [reading for reading in readings if reading.field == target.name]
            index = self._axis_of_outputs(data, target)
            if index is None:
                own = own or list(_readings_beside(target, data, weights))
                self._add_suspicion(padding, target, own, is_extra=False)
            elif own and own[0].dimension == 1:
                self._cover(padding, index, target, own[0])
            if index is not None and own and (own[-1].sign is None or own[-1].sign.is_marker):
                real = own[-1].real.reshape(*target.array.shape[:2], -1).all(-1)
                if (padding.data.axes[index].real & ~real).any():
                    self._add_suspicion(padding, target, own, is_extra=True)
        if (rows := choose_rows(padding.data, self.size)) is not None:
            padding.rows, padding.with_empty_row = rows, with_empty_row(padding.data, rows)
            notes = [Note(describe(padding.data, index)) for index in range(len(data.axes))]
            padding.remarks[:0] = notes
        else:
            padding.rows = with_axes(padding.rows, [])
        return padding

    def _axis_of_outputs(self, data: Batch, target: Field) -> int | None:
        """The inputs' axis that the outputs for this target run along, if any."""
        lab, width = self._lab(data), target.array.shape[1:2]
        if lab is None or not width:
            return None
        try:
            [cut] = [f.array for f in lab.unpadded(0).batch.targets if f.name == target.name]
        except RunFailed:
            return next((i for i, axis in enumerate(data.axes) if (axis.width,) == width), None)
        sizes = [(axis.width, axis.lengths[0]) for axis in lab.batch.axes]
        if (width[0], cut.shape[1]) in sizes and cut.shape[1] < width[0]:
            return sizes.index((width[0], cut.shape[1]))
        return None

    def _cover(self, padding: Padding, index: int, target: Field, own: Reading) -> None:
        """A step that has a real target is not padding, though its input may be."""
        data = padding.data
        axis = data.axes[index]
        if not own.is_certain or is_blank(target.array, 1, axis.real) or axis.is_explicit:
            return
        if (own.steps & ~axis.real).sum(1).max() > 1:
            reason = (
                f"{target.name} has real targets at steps where {axis.source} is padding, so no "
                "mask can be right for both. Pad them alike, or pass `mask=` for the real steps"
            )
            padding.remarks.append(Check(LOSS[False], "skipped", reason))
        wider = replace(axis, real=axis.real | own.steps)
        padding.data = replace(data, axes=(*data.axes[:index], wider, *data.axes[index + 1 :]))

    def _is_predicted(self, rows: Batch, target: Field) -> bool:
        """Whether the model puts out the target's numbers themselves, and not scores for them."""
        with suppress(RunFailed):
            outputs = Lab(self.subject, rows).mixed.trace(self.subject.modes[0]).root.outputs
            return any(math.prod(s.shape[1:]) == target.array[:1].size for s in outputs)
        return False

    def _add_suspicion(
        self, padding: Padding, target: Field, own: list[Reading], is_extra: bool
    ) -> None:
        batch = with_axes(self.data, own, Tying.FOLLOWERS, roles=("y", "sample_weight"))
        fields = (
            f if f.role != "y" or f.name == target.name else replace(f, axes={})
            for f in batch.fields
        )
        batch = replace(batch, fields=tuple(fields))
        if (rows := choose_rows(batch, self.size)) is None:
            return
        sign = own[-1].sign
        # A 0 can be a measurement and a -1 a label. Labels within a sequence may have an order.
        is_plain = (
            sign
            and not sign.is_marker
            and not np.any(sign.value)
            and self._is_predicted(rows, target)
        )
        if is_plain and sign and not sign.is_clean:
            return  # Counts, of which the later ones are rarer.
        is_label = sign and np.all(sign.value == -1) and not sign.is_clean
        in_doubt = is_plain or is_label or is_extra or not own[-1].is_certain
        doubt = (
            f"{target.name} holds {show(sign.value) if sign else 'steps'}, which may be padding or "
            f"data. Pass `mask={{{target.name!r}: ...}}`, true for real targets, to say which it is"
        )
        is_sure = own[-1].is_confirmed or not in_doubt
        padding.in_targets.append(Suspicion(rows, "" if is_sure else doubt))
        if not is_extra and is_sure:
            padding.remarks += [Note(describe(batch, i)) for i in range(len(batch.axes))]


def _readings_beside(target: Field, data: Batch, weights: list[Field]) -> Iterator[Reading]:
    """A target that shows no padding itself may be marked by its weights, or be a padded input."""
    for weight in weights:
        real = weight.array != 0
        is_one_run = (np.diff(real.astype(int)) <= 0).all() or (
            np.diff(real.astype(int)) >= 0
        ).all()
        if real.shape == target.array.shape[:2] and is_one_run and not real.all():
            yield Reading(target.name, 1, real, f"where {weight.name} is 0")
            return
    for padded in data.inputs:
        if 1 in padded.axes and np.array_equal(padded.array, target.array):
            yield Reading(target.name, 1, data.axes[padded.axes[1]].real, f"as {padded.name} is")
            return


def _ties(batch: Batch) -> object:
    axes = tuple(hash(axis.real.tobytes()) for axis in batch.axes)
    return axes, tuple(tuple(sorted(field.axes.items())) for field in batch.fields)


def is_attention(subject: Subject, call: Call) -> bool:
    kinds = ("MultiHeadAttention", "GroupQueryAttention", "Attention", "AdditiveAttention")
    return subject.framework.is_a(call.layer, *kinds)
