"""A batch of data, where its padding is, and the same rows without it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from dataclasses import field as default
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from masklint.errors import UsageError
from masklint.runtime.data.nested import map_leaves

Array = NDArray[Any]
Shape = tuple[int, ...]
Side = Literal["left", "right"]
ROLES = ("x", "y", "sample_weight")


@dataclass(frozen=True, eq=False)
class Axis:
    """One padded axis: the steps of a sequence, the height of an image, the nodes of a graph."""

    real: Array  # Booleans of shape (rows, width).
    source: str  # The field that it was read from.
    evidence: str  # How it was read, in words.
    value: Any = None  # What that field is padded with, if the values were the evidence.
    is_explicit: bool = False  # Given by a mask or by lengths, so padded steps may hold anything.

    @property
    def width(self) -> int:
        return int(self.real.shape[1])

    @cached_property
    def lengths(self) -> Array:
        lengths: Array = self.real.sum(1)
        return lengths

    @cached_property
    def side(self) -> Side:
        return "left" if self.real[:, 0].sum() < self.real[:, -1].sum() else "right"

    @cached_property
    def gaps(self) -> Array:
        """For each row, whether it has padding anywhere but at the axis' side."""
        inward = self.real if self.side == "right" else self.real[:, ::-1]
        return np.asarray((inward[:, 1:] & ~inward[:, :-1]).any(1))


@dataclass(frozen=True, eq=False)
class Field:
    """One array of the inputs, targets or sample weights."""

    name: str
    role: str
    array: Array
    axes: Mapping[int, int] = default(default_factory=dict)  # The batch's axis, by dimension.
    # Its real positions, where the axes alone do not give them: sentences differ in their words.
    own_real: Array | None = None
    length_of: int | None = None  # The axis whose length it holds.
    is_ragged: bool = False  # Held as a padded array here, and made ragged again for the model.


@dataclass(frozen=True, eq=False)
class Batch:
    structure: tuple[Any, ...]  # x, y and sample_weight, with positions in `fields` as leaves.
    fields: tuple[Field, ...]
    ids: Array  # Which row of the user's data each row is, or was made from.
    axes: tuple[Axis, ...] = ()

    @classmethod
    def of(cls, x: object, y: object = None, sample_weight: object = None) -> Batch:
        fields: list[Field] = []

        def index(value: Any, name: str, role: str) -> Any:
            if value is None:
                return None
            if isinstance(value, Mapping):
                return {key: index(item, f"{name}[{key!r}]", role) for key, item in value.items()}
            if isinstance(value, (list, tuple)) and not _is_plain_values(value):
                items = [index(item, f"{name}[{i}]", role) for i, item in enumerate(value)]
                return tuple(items) if isinstance(value, tuple) else items
            fields.append(_read_field(value, name, role))
            return len(fields) - 1

        parts = zip((x, y, sample_weight), ROLES, strict=True)
        structure = tuple(index(part, role, role) for part, role in parts)
        if not fields or fields[0].role != "x" or not len(fields[0].array):
            raise UsageError("x holds no rows")
        for field in fields:
            if len(field.array) != len(fields[0].array):
                raise UsageError(
                    f"{field.name} has {len(field.array)} rows, "
                    f"but {fields[0].name} has {len(fields[0].array)}"
                )
        return cls(structure, tuple(fields), np.arange(len(fields[0].array)))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def inputs(self) -> list[Field]:
        return [field for field in self.fields if field.role == "x"]

    @property
    def targets(self) -> list[Field]:
        return [field for field in self.fields if field.role == "y"]

    def data(self, convert: Callable[[Field], Any]) -> tuple[Any, ...]:
        """x, y and sample_weight, in the structure that the user gave them."""
        return tuple(
            map_leaves(lambda i: None if i is None else convert(self.fields[i]), self.structure)
        )

    def with_targets(self, targets: Array) -> Batch:
        structure = (self.structure[0], len(self.fields), self.structure[2])
        return replace(self, structure=structure, fields=(*self.fields, Field("y", "y", targets)))

    def with_arrays(self, make: Callable[[Field], Array]) -> Batch:
        return replace(self, fields=tuple(replace(f, array=make(f)) for f in self.fields))

    def take(self, rows: Sequence[int]) -> Batch:
        picked = list(rows)
        fields = (
            replace(
                field,
                array=field.array[picked],
                own_real=None if field.own_real is None else field.own_real[picked],
            )
            for field in self.fields
        )
        axes = (replace(axis, real=axis.real[picked]) for axis in self.axes)
        return Batch(self.structure, tuple(fields), self.ids[picked], tuple(axes))

    def copies(self, row: int) -> Batch:
        """As many rows as before, all of them this one. Some models need their batch size."""
        return self.take([row] * len(self))

    def real(self, field: Field) -> Array:
        """The field's real positions, over its dimensions up to the last padded one."""
        shape = field.array.shape[: max(field.axes, default=0) + 1]
        real = np.ones(shape, bool)
        for dimension, axis in field.axes.items():
            others = [other for other in range(1, len(shape)) if other != dimension]
            real &= np.expand_dims(self.axes[axis].real, tuple(others))
        if field.own_real is None:
            return real
        rank = max(real.ndim, field.own_real.ndim)
        return widened(real, rank) & widened(field.own_real, rank)

    def unpadded(self) -> Batch:
        """Copies of one row, with every padded step taken out."""
        fields = []
        for field in self.fields:
            for dimension, axis in field.axes.items():
                field = cut_field(field, dimension, np.flatnonzero(self.axes[axis].real[0]))
            if field.length_of is not None:
                length = self.axes[field.length_of].lengths[0]
                field = replace(
                    field, array=np.minimum(field.array, length, dtype=field.array.dtype)
                )
            fields.append(field)
        axes = (replace(axis, real=axis.real[:, axis.real[0]]) for axis in self.axes)
        return replace(self, fields=tuple(fields), axes=tuple(axes))

    def describe_shapes(self) -> str:
        return ", ".join(f"{f.name} {f.array.dtype} {f.array.shape}" for f in self.fields)


def widened(mask: Array, rank: int) -> Array:
    """The mask with dimensions of size 1 behind its own, so that it broadcasts over features."""
    return mask.reshape(mask.shape + (1,) * (rank - mask.ndim))


def cut_field(field: Field, dimension: int, kept: Array) -> Field:
    own = field.own_real
    if own is not None and own.ndim > dimension:
        own = own.take(kept, dimension)
    return replace(field, array=field.array.take(kept, dimension), own_real=own)


def _is_plain_values(value: Any) -> bool:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return isinstance(value, (int, float, str, bytes))


def _read_field(value: Any, name: str, role: str) -> Field:
    if hasattr(value, "ragged_rank"):
        ones = value.with_flat_values(np.ones(len(value.flat_values), bool))
        real = ones.to_tensor().numpy()
        return Field(name, role, _as_array(value.to_tensor(), name), own_real=real, is_ragged=True)
    return Field(name, role, _as_array(value, name))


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
