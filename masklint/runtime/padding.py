"""Work out where a batch is padded, from its values, its names and what the model declares."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from dataclasses import field as default
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.batch import Axis, Batch, Field, Side
from masklint.runtime.framework import Array

_USUAL_VALUES = (0, -1, -100, "", b"")
MASK_NAME = re.compile(r"mask|valid|pad|keep|present", re.IGNORECASE)
LENGTHS_NAME = re.compile(r"(?<![a-z])(seq)?(len|lens|lengths?)(?![a-z])", re.IGNORECASE)
_CANDIDATES = 4
_SHORTEST_UNDECLARED = 4  # Fewer columns than this are more likely features than steps.


@dataclass(frozen=True)
class Hints:
    """What is known before looking at the data. The first three are the user's overrides."""

    pad_value: float | None = None
    side: Side | None = None
    mask: Array | None = None
    declared: tuple[float, ...] = ()  # Values that the model's layers mask.
    input_names: Mapping[str, str] = default(default_factory=dict)  # By the field's name.

    @property
    def sides(self) -> tuple[Side, ...]:
        return (self.side,) if self.side else ("right", "left")

    def name_of(self, field: Field) -> str:
        return f"{field.name} {self.input_names.get(field.name, '')}"


def infer_padding(batch: Batch, hints: Hints) -> Batch:
    """The batch with its padded axes, and each field tied to the axis it runs along."""
    axes = [_given_axis(batch, hints)] if hints.mask is not None else _find_axes(batch, hints)
    return with_axes(batch, [axis for axis in axes if axis.padded_share > 0])


def with_axes(batch: Batch, axes: list[Axis]) -> Batch:
    fields = tuple(
        _tied(replace(field, axis=None, is_padded=False), axes) for field in batch.fields
    )
    return replace(batch, fields=fields, axes=tuple(axes))


def _find_axes(batch: Batch, hints: Hints) -> list[Axis]:
    inputs = [field for field in batch.fields if field.role == "x"]
    rich = {field.array.shape[1:2] for field in inputs if not _is_binary(field.array)}
    # Beside tokens, zeros and ones are a mask or segment ids, and say nothing by their values.
    sequences = [f for f in inputs if f.array.shape[1:2] not in rich or not _is_binary(f.array)]
    by_value = [axis for field in sequences for axis in _padded_by_value(field, hints)]
    if not by_value and hints.declared:
        # Too little padding to tell from data, so take the model's word for its widest input.
        widest = max(inputs, key=lambda field: field.array.shape[1:2])
        by_value = _padded_by_value(widest, hints, trusted=hints.declared)
    explicit = [axis for field in inputs for axis in _explicit(field, inputs, by_value, hints)]
    # A mask outranks a guess from values: real tokens can equal the padding value.
    guessed = [a for a in by_value if not any(_overrules(e, a, inputs) for e in explicit)]
    axes = _widest(explicit) + _widest(guessed)
    for field in batch.fields[len(inputs) :]:
        for axis in _padded_by_value(field, hints):
            _add_target_axis(axes, axis, field, hints)
    return axes


def _given_axis(batch: Batch, hints: Hints) -> Axis:
    mask = np.asarray(hints.mask).astype(bool)
    if not any(field.array.shape[:2] == mask.shape for field in batch.fields) or mask.ndim != 2:
        raise UsageError(
            f"mask has shape {mask.shape}, which is not the (rows, steps) of any of "
            + batch.describe_shapes()
        )
    for axis in _mask_axes(mask, False, "mask", hints):
        return axis
    raise UsageError("mask must be true for real steps, with all padding at the same end of a row")


def _mask_axes(mask: Array, padding: bool, source: str, hints: Hints) -> Iterator[Axis]:
    """The mask as an axis, if the steps where it equals `padding` are all at one end."""
    real, evidence = mask != padding, f"where it is {str(padding).lower()}"
    for side in hints.sides:
        axis = Axis(real.sum(1), real.shape[1], side, source, evidence, padding, is_explicit=True)
        if np.array_equal(axis.real, real):
            yield axis


def _is_binary(array: Array) -> bool:
    return array.dtype.kind in "biuf" and bool(((array == 0) | (array == 1)).all())


def _explicit(field: Field, inputs: list[Field], found: list[Axis], hints: Hints) -> Iterator[Axis]:
    """The axis that `field` spells out, if it is a mask or holds lengths."""
    array, name = field.array, hints.name_of(field)
    others = [axis for axis in found if axis.source != field.name]
    if array[0].size > 1 and len(array[0]) == array[0].size:
        if not _is_binary(array):
            return
        marked = array.reshape(array.shape[:2]).astype(bool)
        readings = [
            *_mask_axes(marked, False, field.name, hints),
            *_mask_axes(marked, True, field.name, hints),
        ]
        peers = [f for f in inputs if f is not field and f.array.shape[:2] == marked.shape]
        named = bool(MASK_NAME.search(name)) or (array.dtype == bool and bool(peers))
        for axis in readings:
            if any(np.array_equal(axis.real, other.real) for other in others):
                yield axis
                return
        if named and readings and readings[0].padded_share > 0:
            yield next((a for a in readings if "is_pad" in name and a.value), readings[0])
    elif array[0].size == 1 and array.dtype.kind in "iu":
        lengths = array.reshape(-1)
        agreeing = [axis for axis in others if np.array_equal(axis.lengths, lengths)]
        widths = [width for f in inputs for width in f.array.shape[1:2]]
        widths = [width for width in widths if width >= max(lengths.max(), 2)]
        if agreeing:
            width, side = agreeing[0].width, agreeing[0].side
        elif widths and LENGTHS_NAME.search(name) and lengths.min() >= 0:
            width, side = min(widths), hints.sides[0]
        else:
            return
        yield Axis(lengths, width, side, field.name, "beyond these lengths", is_explicit=True)


def filled_steps(array: Array, value: Any) -> Array:
    """`value` is one number, or a whole step."""
    same = array != array if np.all(value != value) else array == value  # NaN differs from itself.
    filled: Array = same.reshape(*array.shape[:2], -1).all(-1)
    return filled


def edge_runs(filled: Array, side: Side) -> Array:
    """For each row, how many steps in a row are filled at that end."""
    inward = filled[:, ::-1] if side == "right" else filled
    runs: Array = np.where(inward.all(1), filled.shape[1], inward.argmin(1))
    return runs


def _padded_by_value(field: Field, hints: Hints, trusted: Sequence[float] = ()) -> list[Axis]:
    """The best reading of `field` as sequences filled up with one value, if there is one."""
    array = field.array
    if array.ndim < 2 or array.shape[1] < 2 or not array.size or _could_be_classes(field):
        return []
    if field.role == "x" and hints.pad_value is not None:
        trusted = [hints.pad_value]
    readings, width = [], array.shape[1]
    for side in hints.sides:
        for value in trusted or _edge_values(array, side):
            filled = filled_steps(array, value)
            runs = edge_runs(filled, side)
            usual = _is_usual(value, hints)
            if runs.any() and not filled.all() and (trusted or _is_padding(filled, runs, usual)):
                shown = f"{value:g}" if isinstance(value, float) else repr(value)
                shown = "one vector" if np.ndim(value) else shown
                readings.append(Axis(width - runs, width, side, field.name, f"with {shown}", value))
    return sorted(readings, key=lambda a: (not _is_usual(a.value, hints), -a.padded_share))[:1]


def _is_usual(value: Any, hints: Hints) -> bool:
    return not np.ndim(value) and (value in (*_USUAL_VALUES, *hints.declared) or value != value)


def _edge_values(array: Array, side: Side) -> list[Any]:
    """The commonest fillings of a row's outermost step."""
    steps = array[:, -1 if side == "right" else 0]
    edge = steps.reshape(len(array), -1)
    uniform = ((edge == edge[:, :1]) | (edge != edge)).all(1)
    if not uniform.any():  # Padding that was one-hot encoded or standardised along with the data.
        repeated = (array[:, -2 if side == "right" else 1] == steps).reshape(len(array), -1).all(1)
        return list(steps[repeated][:_CANDIDATES])
    values, counts = np.unique(edge[uniform, 0], return_counts=True)
    return list(values[np.lexsort((values != 0, -counts))[:_CANDIDATES]].tolist())


def _is_padding(filled: Array, runs: Array, usual: bool) -> bool:
    """Padding lies at the edge. A value that is also scattered through the rows is data."""
    width = filled.shape[1]
    scattered = (filled.sum() - runs.sum()) / max(filled.size - runs.sum(), 1)
    longest = int(runs[runs < width].max(initial=0))
    if width < _SHORTEST_UNDECLARED or longest < 2:
        return False
    if not usual and (len(set(runs.tolist())) < 2 or (runs > 1).sum() < 2):
        return False
    # The chance that rows with this many scattered values would end in these runs by accident.
    return bool(scattered == 0 or (scattered < 0.2 and scattered ** runs.mean() < 0.05))


def _is_blank(field: Field, axis: Axis) -> bool:
    """Whether the field holds one value throughout the axis' padding."""
    padding = field.array[~axis.real]
    return not padding.size or bool(filled_steps(padding[None], padding[0]).all())


def _covers(outer: Axis, inner: Axis) -> bool:
    same = (outer.width, outer.side) == (inner.width, inner.side)
    return same and bool((outer.lengths >= inner.lengths).all())


def _overrules(explicit: Axis, guess: Axis, inputs: list[Field]) -> bool:
    """Whether `guess` is the axis that `explicit` describes, or else a sequence of its own."""
    if explicit.width != guess.width:
        return False
    sequences = [f for f in inputs if f.array.shape[1:2] == (guess.width,)]
    close = np.abs(explicit.lengths - guess.lengths).max() <= 1
    only = len([f for f in sequences if not _is_binary(f.array)]) <= 1
    return bool(guess.source == explicit.source or close or only or _covers(explicit, guess))


def _widest(axes: list[Axis]) -> list[Axis]:
    """Drop axes that lie within another, as segment ids do within their tokens."""
    kept: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: -axis.lengths.sum()):
        if not any(_covers(other, axis) for other in kept):
            kept.append(axis)
    return sorted(kept, key=axes.index)


def _add_target_axis(axes: list[Axis], own: Axis, field: Field, hints: Hints) -> None:
    alike = [axis for axis in axes if axis.width == own.width]
    if not alike:
        # With no input to bear it out, a run of zeros may well be measurements.
        measured = not np.any(own.value) and field.array.dtype.kind == "f"
        axes += [own] if _is_usual(own.value, hints) and not measured else []
    elif not any(_is_blank(field, axis) for axis in alike) and alike[-1].side == own.side:
        # A step that has a real target is not padding, though its input may be.
        lengths = np.maximum(alike[-1].lengths, own.lengths)
        axes[axes.index(alike[-1])] = replace(alike[-1], lengths=lengths)


def _tied(field: Field, axes: list[Axis]) -> Field:
    """Of the axes as wide as the field, take the one with most padding where the field is blank."""
    alike = [axis for axis in axes if field.array.shape[1:2] == (axis.width,)]
    if not alike:
        return field
    best = max(alike, key=lambda a: (a.source == field.name, _is_blank(field, a), a.padded_share))
    if field.role == "x":
        is_padded = best.is_explicit or _is_blank(field, best)
    else:
        is_padded = _is_blank(field, best) and not _could_be_classes(field)
    return replace(field, axis=axes.index(best), is_padded=is_padded)


def _could_be_classes(field: Field) -> bool:
    """One-hot targets look like short sequences of ones padded with zeros."""
    return field.role == "y" and field.array.ndim == 2 and _is_binary(field.array)
