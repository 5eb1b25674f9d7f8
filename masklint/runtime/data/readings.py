"""Read each field's padding from the user's hints, from masks and lengths, and from its values."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from dataclasses import field as default
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.data.batch import Array, Batch, Field, Side, widened
from masklint.runtime.data.signs import STRONG, Sign, is_binary, is_blank, show, signs_in

MASK_NAME = re.compile(r"mask|valid|pad|keep|present", re.IGNORECASE)
LENGTHS_NAME = re.compile(r"(?<![a-z])(seq)?(len|lens|lengths?)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Hints:
    """What is known before looking at the data. The first three are the user's arguments."""

    pad_value: Any = None
    side: Side | None = None
    mask: Any = None
    declared: tuple[Any, ...] = ()  # Values that the model's layers mask.
    input_names: Mapping[str, str] = default(default_factory=dict)  # By the field's name.

    def name_of(self, field: Field) -> str:
        return f"{field.name} {self.input_names.get(field.name, '')}"


@dataclass(frozen=True, eq=False)
class Reading:
    """Where one field is taken to be padded along one of its dimensions."""

    field: str
    dimension: int
    real: Array  # Over the field's dimensions up to this one.
    evidence: str
    sign: Sign | None = None  # None if a mask or lengths say so.
    is_certain: bool = True
    is_confirmed: bool = True  # By the user, by a mask or lengths input, or by the model's mask.

    @property
    def steps(self) -> Array:
        """For each row, the steps along the dimension that hold anything real."""
        return np.asarray(self.real.any(tuple(range(1, self.dimension))))

    @property
    def is_strong(self) -> bool:
        return self.is_confirmed or bool(
            self.sign and (self.sign.is_marker or self.sign.strength >= STRONG)
        )


def reading_of(field: Field, sign: Sign, with_gaps: bool) -> Reading:
    """Without `with_gaps`, the value counts as padding only at the end of a row."""
    real = ~(sign.filled if with_gaps else sign.at_edge)
    evidence = f"with {show(sign.value)}"
    return Reading(field.name, sign.dimension, real, evidence, sign, sign.is_certain, False)


def field_signs(field: Field, hints: Hints) -> Iterator[list[Sign]]:
    """For each dimension of the field, the values that could be its padding."""
    array = field.array
    outer: list[Sign] = []
    last = array.ndim - 1
    named = [hints.pad_value] if hints.pad_value is not None and field.role == "x" else []
    for dimension in range(1, array.ndim):
        # Zeros and ones in a last dimension are classes or flags. `_masks` reads real masks.
        if dimension == last and is_binary(array):
            return
        signs = signs_in(array, dimension, [*named, *hints.declared], hints.side)
        if named:
            signs = [sign for sign in signs if sign.value is named[0]]
        if outer and outer[0].is_likely:  # One array has one padding value.
            signs = [s for s in signs if not np.ndim(s.value) and s.value in _values(outer[0])]
        yield signs
        outer = signs if signs and signs[0].is_likely else outer


def _values(sign: Sign) -> list[Any]:
    return [sign.value] if not np.ndim(sign.value) else np.unique(sign.value).tolist()


class Reader:
    """The readings of one batch. Masks that the model was seen to make can confirm them."""

    def __init__(self, batch: Batch, hints: Hints) -> None:
        self.batch, self.hints = batch, hints
        self.given = _given_masks(batch, hints.mask)
        self.signs = {
            field.name: list(field_signs(field, hints))
            for field in batch.fields
            if field.name not in self.given
        }

    def readings(self, seen: Sequence[Array] = (), rows: Sequence[int] = ()) -> list[Reading]:
        """`seen` holds the masks in a run of the model on these `rows`."""
        by_value = [
            reading
            for field in self.batch.fields
            for signs in self.signs.get(field.name, ())
            if (reading := self._by_value(field, signs, seen if field.role == "x" else (), rows))
        ]
        explicit = [
            reading
            for name, (mask, evidence) in self.given.items()
            for reading in _mask_readings(name, mask, evidence)
        ]
        inputs = {field.name for field in self.batch.inputs}
        by_value = [r for r in by_value if not any(_lies_within(r, o, inputs) for o in by_value)]
        for field in self.batch.inputs:
            if field.name in self.given:
                continue
            found = [r for r in by_value if r.field in inputs and r.field != field.name]
            if spelt_out := [*self._masks(field, found), *self._lengths(field, found)]:
                explicit += spelt_out
                by_value = [reading for reading in by_value if reading.field != field.name]
        # A mask outranks the values, since a real token can equal the padding value.
        return explicit + [
            reading
            for reading in by_value
            if reading.field not in inputs or not any(_outranks(e, reading) for e in explicit)
        ]

    def _by_value(
        self, field: Field, signs: list[Sign], seen: Sequence[Array], rows: Sequence[int]
    ) -> Reading | None:
        anywhere = self.hints.side is None
        for sign in signs:
            filled = sign.filled[list(rows)]
            if filled.any() and any(_marks(mask, filled) for mask in seen):
                reading = reading_of(field, sign, anywhere)
                return replace(reading, is_certain=True, is_confirmed=True)
        if not signs:
            return None
        reading = reading_of(field, signs[0], anywhere and signs[0].is_marker)
        if signs[0].value is self.hints.pad_value and (
            signs[0].dimension == 1 or signs[0].is_likely
        ):
            return None if reading.real.all() else replace(reading, is_certain=True)
        return reading if signs[0].is_likely and not reading.real.all() else None

    def _masks(self, field: Field, found: list[Reading]) -> Iterator[Reading]:
        """The readings of an input that is a mask, told by its name or by what it agrees with."""
        array, name = field.array, self.hints.name_of(field)
        if array.ndim < 2 or array[:1].size < 2 or not is_binary(array):
            return
        marked = array.astype(bool)
        for real, padding in ((marked, "false"), (~marked, "true")):
            readings = list(_mask_readings(field.name, real, f"where it is {padding}"))
            if readings and all(any(_agree(r, other) for other in found) for r in readings):
                yield from readings
                return
        peers = [f for f in self.batch.inputs if f.array.shape[1:2] == array.shape[1:2]]
        if not MASK_NAME.search(name) and not (array.dtype == bool and len(peers) > 1):
            return
        ways = [(marked, "false"), (~marked, "true")][:: -1 if "is_pad" in name else 1]
        readings = list(_mask_readings(field.name, ways[0][0], f"where it is {ways[0][1]}"))
        # Beside tokens with padding of their own, a mask that hides real ones has another job.
        if any(_hides_real_steps(reading, other) for reading in readings for other in found):
            return
        for reading in readings:
            steps = reading.steps.astype(int)
            is_one_run = (np.diff(steps) <= 0).all() or (np.diff(steps) >= 0).all()
            yield reading if is_one_run else replace(reading, is_certain=False)

    def _lengths(self, field: Field, found: list[Reading]) -> Iterator[Reading]:
        array = field.array
        if array[:1].size != 1 or array.dtype.kind not in "iu" or array.min() < 0:
            return
        lengths = array.reshape(-1, 1)
        is_named = LENGTHS_NAME.search(self.hints.name_of(field))
        # A speech model takes the lengths of its labels as well as those of its frames.
        counts = [f.array.reshape(-1) for f in self.batch.inputs if f is not field]
        for other in found:
            excess = lengths[:, 0] - other.steps.sum(1)
            fits = lengths.max() <= other.steps.shape[1] and lengths.min() < other.steps.shape[1]
            is_free = not any(np.array_equal(count, other.steps.sum(1)) for count in counts)
            if not excess.any() or (is_named and fits and is_free and excess.min() >= 0):
                width, side = other.steps.shape[1], other.sign.side if other.sign else "right"
                break
        else:
            read = {other.field for other in found if other.is_certain}
            unread = [f for f in self.batch.inputs if f.name not in read and f.array.ndim > 1]
            widths = [f.array.shape[1] for f in unread if f.array.shape[1] >= max(lengths.max(), 2)]
            if not is_named or not widths:
                return
            width, side = min(widths), self.hints.side or "right"
        real = np.arange(width)[:: 1 if side == "right" else -1] < lengths
        if not real.all():
            yield Reading(field.name, 1, real, "beyond these lengths")


def _marks(mask: Array, filled: Array) -> bool:
    """Whether a mask in the model is true, or false, at exactly the filled steps."""
    if mask.size != filled.size:
        # `Masking` marks each pixel of a frame, and an attention mask repeats for each query.
        if mask.shape[: filled.ndim] == filled.shape:
            mask = np.asarray(mask.reshape(*filled.shape, -1).any(-1))
        else:
            return False
    if len(mask) != len(filled):
        return False
    mask = mask.reshape(filled.shape)
    return np.array_equal(mask, ~filled) or np.array_equal(mask, filled)


def _mask_readings(name: str, real: Array, evidence: str) -> Iterator[Reading]:
    for dimension in range(1, real.ndim):
        upto = np.asarray(real.any(tuple(range(dimension + 1, real.ndim))))
        outer = np.asarray(upto.any(-1))
        if (widened(outer, upto.ndim) & ~upto).any() or (dimension == 1 and not upto.all()):
            yield Reading(name, dimension, upto, evidence)


def _agree(one: Reading, other: Reading) -> bool:
    return np.array_equal(one.steps, other.steps)


def _hides_real_steps(mask: Reading, values: Reading) -> bool:
    if mask.steps.shape != values.steps.shape or not values.is_certain:
        return False
    is_inside = not (mask.steps & ~values.steps).any()
    return is_inside and bool((values.steps & ~mask.steps).sum(1).max() > 1)


def _lies_within(pairs: Reading, steps: Reading, inputs: set[str]) -> bool:
    """Whether `pairs` is a table over the other's steps, where a node may just have no edge."""
    assert pairs.sign is not None and steps.sign is not None
    array, width = pairs.sign.array, steps.steps.shape[1]
    is_table = array.shape[1:3] == (width, width) != steps.sign.array.shape[1:3]
    if not is_table or not {pairs.field, steps.field} <= inputs or not steps.is_certain:
        return False
    return all(is_blank(array, dimension, steps.steps) for dimension in (1, 2))


def _outranks(explicit: Reading, guess: Reading) -> bool:
    """Whether `guess` is the axis that `explicit` describes, or else a sequence of its own."""
    if explicit.steps.shape != guess.steps.shape or not explicit.is_certain:
        return False
    assert guess.sign is not None
    is_close = (explicit.steps != guess.steps).sum(1).max() <= 1
    is_blank_there = is_blank(guess.sign.array, guess.dimension, explicit.steps)
    is_own = guess.is_confirmed and guess.sign.is_clean
    return bool(is_close or (is_blank_there and not is_own))


def _given_masks(batch: Batch, mask: Any) -> dict[str, tuple[Array, str]]:
    """The user's masks by field. A ragged tensor brings its own."""
    given = {
        field.name: (field.own_real, "by the model, since it is ragged")
        for field in batch.fields
        if field.own_real is not None
    }
    by_name = {field.name: field for field in batch.fields}
    is_one = not isinstance(mask, Mapping) and not (
        isinstance(mask, (list, tuple)) and all(m is None or hasattr(m, "shape") for m in mask)
    )
    if mask is None:
        return given
    if is_one:
        real = np.asarray(mask).astype(bool)
        fitting = [f for f in batch.fields if f.array.shape[: real.ndim] == real.shape]
        if real.ndim < 2 - bool(fitting and fitting[-1].role == "y") or not fitting:
            raise UsageError(
                f"mask has shape {real.shape}, which is not the (rows, steps) of any of "
                + batch.describe_shapes()
            )
        chosen = [f for f in fitting if f.role == "x"] or fitting
        return given | {field.name: (real, "where `mask` is false") for field in chosen}
    for key, item in mask.items() if isinstance(mask, Mapping) else enumerate(mask):
        field = by_name.get(f"x[{key!r}]") or by_name.get(str(key))
        if field is None:
            raise UsageError(f"mask has an entry {key!r}, but the data holds {', '.join(by_name)}")
        if item is None:
            continue
        real = np.asarray(item).astype(bool)
        if real.ndim < 2 or field.array.shape[: real.ndim] != real.shape:
            raise UsageError(
                f"the mask for {field.name} has shape {real.shape}, "
                f"but {field.name} has shape {field.array.shape}"
            )
        given[field.name] = real, "where `mask` is false"
    return given
