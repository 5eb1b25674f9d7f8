"""A batch of data, where its padding is, and the same rows without it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.framework import Array

Side = Literal["left", "right"]
Shape = tuple[int, ...]
ROLES = ("x", "y", "sample_weight")


def span(length: int, width: int, side: Side) -> slice:
    """Where `length` real steps lie among `width`, with the padding on `side`."""
    return slice(0, length) if side == "right" else slice(width - length, width)


@dataclass(frozen=True, eq=False)
class Axis:
    """One padded time axis. A translation model has two: source and target."""

    lengths: Array
    width: int
    side: Side
    source: str  # The field it was read from.
    evidence: str  # How, in words.
    value: Any = None  # What that field holds at padded steps. None if it holds lengths.
    is_explicit: bool = False  # Given by a mask or by lengths, so padded steps may hold anything.

    @property
    def real(self) -> Array:
        steps = np.arange(self.width)
        real: Array = (steps if self.side == "right" else steps[::-1]) < self.lengths[:, None]
        return real

    @property
    def padded_share(self) -> float:
        return 1 - float(self.lengths.mean()) / self.width


@dataclass(frozen=True, eq=False)
class Field:
    """One array of the inputs, targets or sample weights."""

    name: str
    role: str
    array: Array
    axis: int | None = None  # Which of the batch's axes its second dimension is.
    is_padded: bool = False  # False if it is merely as wide as that axis.


@dataclass(frozen=True, eq=False)
class Batch:
    structure: tuple[Any, Any, Any]  # x, y and sample_weight, with positions in `fields` as leaves.
    fields: tuple[Field, ...]
    axes: tuple[Axis, ...] = ()

    @classmethod
    def of(cls, x: object, y: object = None, sample_weight: object = None) -> Batch:
        fields: list[Field] = []

        def index(value: Any, name: str, role: str) -> Any:
            if value is None:
                return None
            if isinstance(value, Mapping):
                return {key: index(item, f"{name}[{key!r}]", role) for key, item in value.items()}
            if isinstance(value, (list, tuple)) and not _is_plain_numbers(value):
                items = [index(item, f"{name}[{i}]", role) for i, item in enumerate(value)]
                return tuple(items) if isinstance(value, tuple) else items
            fields.append(Field(name, role, _as_array(value, name)))
            return len(fields) - 1

        x, y, sample_weight = (
            index(part, role, role) for part, role in zip((x, y, sample_weight), ROLES, strict=True)
        )
        if not fields or fields[0].role != "x" or not len(fields[0].array):
            raise UsageError("x holds no rows")
        for field in fields:
            if len(field.array) != len(fields[0].array):
                raise UsageError(
                    f"{field.name} has {len(field.array)} rows, "
                    f"but {fields[0].name} has {len(fields[0].array)}"
                )
        return cls((x, y, sample_weight), tuple(fields))

    def __len__(self) -> int:
        return len(self.fields[0].array)

    @property
    def has_targets(self) -> bool:
        return self.structure[1] is not None

    def data(self, convert: Callable[[Array], Any] = np.array) -> tuple[Any, Any, Any]:
        """Fresh x, y and sample_weight, in the structure the user gave them."""

        def fill(node: Any) -> Any:
            if isinstance(node, dict):
                return {key: fill(item) for key, item in node.items()}
            if isinstance(node, (list, tuple)):
                return type(node)(fill(item) for item in node)
            return None if node is None else convert(self.fields[node].array)

        x, y, sample_weight = fill(self.structure)
        return x, y, sample_weight

    def with_targets(self, targets: Array) -> Batch:
        structure = (self.structure[0], len(self.fields), self.structure[2])
        return replace(self, structure=structure, fields=(*self.fields, Field("y", "y", targets)))

    def take(self, rows: Sequence[int]) -> Batch:
        picked = list(rows)
        return replace(
            self,
            fields=tuple(replace(field, array=field.array[picked]) for field in self.fields),
            axes=tuple(replace(axis, lengths=axis.lengths[picked]) for axis in self.axes),
        )

    def unpadded(self, outputs: Sequence[tuple[Shape, Shape]] = ()) -> Batch:
        """Every row cut to the first row's lengths.

        `outputs` holds the padded and unpadded shape of each of the model's outputs. Targets are
        cut as their output is, which tells steps from classes that happen to be as many.
        """
        fields = []
        for field in self.fields:
            axis = None if field.axis is None else self.axes[field.axis]
            length = None if axis is None else int(axis.lengths[0])
            if field.role != "x" and field.array.ndim > 1:
                length = self._target_length(field, length, outputs)
            side = (axis or self.axes[0]).side
            fields.append(field if length is None else _cut(field, length, side))
        axes = tuple(replace(axis, width=int(axis.lengths[0])) for axis in self.axes)
        return replace(self, fields=tuple(fields), axes=axes)

    def _target_length(
        self, field: Field, own: int | None, outputs: Sequence[tuple[Shape, Shape]]
    ) -> int | None:
        shape, rows = field.array.shape, len(self)
        if not field.is_padded and (shape, shape) in outputs:
            return None
        sizes = [pair for long, short in outputs for pair in zip(long, short, strict=False)]
        sizes += [(long[0] // rows, short[0] // rows) for long, short in outputs if long and short]
        shrunk = [length for width, length in sizes if length < width == shape[1]]
        if shrunk:
            return own if own in shrunk else min(shrunk)
        return own if field.is_padded else None

    def without_guesses(self) -> Batch:
        """The batch with no time axis for inputs that show no padding of their own."""
        fields = (f if f.is_padded or f.role != "x" else replace(f, axis=None) for f in self.fields)
        return replace(self, fields=tuple(fields))

    def axis_for(self, width: int, length: int) -> Axis | None:
        """The axis whose first row has `length` real steps out of `width`."""
        return next((a for a in self.axes if (a.width, a.lengths[0]) == (width, length)), None)

    def side_for(self, width: int, length: int) -> Side:
        return (self.axis_for(width, length) or self.axes[0]).side

    def describe_shapes(self) -> str:
        return ", ".join(f"{f.name} {f.array.dtype} {f.array.shape}" for f in self.fields)


def _cut(field: Field, length: int, side: Side) -> Field:
    width = field.array.shape[1]
    real = span(length, width, side)
    array = field.array[:, real]
    # An attention mask has the time axis twice, and nothing in its padded columns.
    if array.shape[2:] == (width,) and "mask" in field.name.lower():
        array = array[:, :, real]
    return replace(field, array=array)


def _is_plain_numbers(value: Any) -> bool:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return isinstance(value, (int, float, str))


def _as_array(value: Any, name: str) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} is not a rectangular array; pad it as you do to train") from error
    if array.dtype == object and array.size and not isinstance(array.flat[0], (str, bytes)):
        raise UsageError(f"{name} is not a rectangular array; pad it as you do to train")
    if not array.ndim:
        raise UsageError(f"{name} has no batch axis: it is a single {type(value).__name__}")
    return array.astype("float32") if array.dtype == "float64" else array  # As `fit` does.
