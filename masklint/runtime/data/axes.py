"""Turn readings into named axes, and tie each dimension of each field to the axis it runs along."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from masklint.runtime.data.batch import Array, Axis, Batch, Field
from masklint.runtime.data.readings import Reading
from masklint.runtime.data.signs import is_binary, is_blank


class Tying(IntEnum):
    """How much is taken to share an axis for being as wide. Only a run can tell which is right."""

    PADDED = 0  # Only what is padded at the same steps.
    FOLLOWERS = 1  # Also inputs with no padding of their own, such as position ids.
    SQUARES = 2  # Also their further dimensions, such as those of a causal mask.
    ALL = 3  # Also inputs that are padded at other steps, such as tags where 0 means "none".


def with_axes(
    batch: Batch,
    readings: Sequence[Reading],
    tying: Tying = Tying.PADDED,
    roles: Collection[str] = ("x",),
) -> Batch:
    """The batch with an axis for each distinct reading, and the fields of `roles` tied to them."""
    axes: list[Axis] = []
    ties: dict[str, dict[int, int]] = {field.name: {} for field in batch.fields}
    for reading in readings:
        steps = reading.steps
        alike = (
            index
            for index, axis in enumerate(axes)
            if np.array_equal(axis.real, steps)
            or (
                tying is Tying.ALL
                and axis.real.shape == steps.shape
                and index not in ties[reading.field].values()
            )
        )
        index = next(alike, len(axes))
        if index == len(axes):
            value = reading.sign.value if reading.sign else None
            axes.append(Axis(steps, reading.field, reading.evidence, value, reading.sign is None))
        else:
            axes[index] = replace(axes[index], real=axes[index].real | steps)
        ties[reading.field][reading.dimension] = index

    def tied(field: Field) -> Field:
        own = [reading for reading in readings if reading.field == field.name]
        if field.role not in roles:
            return replace(field, axes={}, length_of=None)
        if field.array[:1].size == 1:
            return replace(field, axes={}, length_of=_length_of(field.array, axes))
        found = ties[field.name] | _followed(field, axes, ties[field.name], tying)
        return replace(field, axes=found, own_real=_own_real(field, own, readings), length_of=None)

    fields = [tied(field) for field in batch.fields]
    for index, axis in enumerate(axes):
        # Beside a mask or lengths, padded steps may hold anything.
        described = [f for f in fields if f.role in roles and f.name != axis.source]
        is_bare = not any(index in f.axes.values() and not is_binary(f.array) for f in described)
        if is_bare and axis.is_explicit and _is_mask_or_lengths(batch, axis.source):
            fields = [_tied_by_width(f, axes, index) if f in described else f for f in fields]
    return replace(batch, fields=tuple(fields), axes=tuple(axes))


def _is_mask_or_lengths(batch: Batch, name: str) -> bool:
    [array] = [field.array for field in batch.fields if field.name == name]
    return bool(array[:1].size == 1 or is_binary(array))


def _tied_by_width(field: Field, axes: list[Axis], index: int) -> Field:
    """Tie the first free dimension that is as wide as the axis."""
    sizes = list(enumerate(field.array.shape))[1 : max(field.axes, default=0) + 2]
    free = [d for d, size in sizes if size == axes[index].width and d not in field.axes]
    is_tied = index in field.axes.values()
    return field if is_tied or not free else replace(field, axes={**field.axes, free[0]: index})


def _followed(field: Field, axes: list[Axis], own: dict[int, int], tying: Tying) -> dict[int, int]:
    """For the dimensions with no reading, the axis with most padding where the field is blank."""
    found = {}
    for dimension, size in list(enumerate(field.array.shape))[1:]:
        alike = [index for index, axis in enumerate(axes) if axis.width == size]
        if dimension in own or not alike:
            continue
        blank = [index for index in alike if is_blank(field.array, dimension, axes[index].real)]
        if blank or tying >= (Tying.FOLLOWERS if dimension == 1 else Tying.SQUARES):
            found[dimension] = min(blank or alike, key=lambda index: axes[index].lengths.sum())
    return found


def _length_of(array: Array, axes: list[Axis]) -> int | None:
    """The axis whose real lengths these numbers are, or else whose padded length."""
    if array.dtype.kind not in "iuf":
        return None
    counts = array.reshape(-1)
    real = [index for index, axis in enumerate(axes) if np.array_equal(axis.lengths, counts)]
    padded = [index for index, axis in enumerate(axes) if (counts == axis.width).all()]
    return next(iter(real + padded * (len(counts) > 1)), None)


def _own_real(field: Field, own: list[Reading], readings: Sequence[Reading]) -> Array | None:
    if not own or (is_binary(field.array) and not field.is_ragged):
        return None
    deepest = max(own, key=lambda reading: reading.dimension)
    if deepest.dimension > 1 or field.is_ragged:
        return deepest.real
    # On a shared axis it keeps padding of its own, if that is not just a value that means "none".
    crosses = any(
        (deepest.steps & ~other.steps).any() and (other.steps & ~deepest.steps).any()
        for other in readings
        if other.steps.shape == deepest.steps.shape
    )
    is_clean = deepest.sign is not None and deepest.sign.is_clean and deepest.is_strong
    return deepest.real if crosses and is_clean else None


def describe(batch: Batch, index: int) -> str:
    axis = batch.axes[index]
    users = [field for field in batch.fields if index in field.axes.values()]
    dimensions = [
        d for f in users if f.name == axis.source for d, tied in f.axes.items() if tied == index
    ]
    where = f"on the {axis.side}" + " and in the middle" * bool(axis.gaps.any())
    along = f" along axis {dimensions[0]}" if dimensions[:1] not in ([], [1]) else ""
    others = ", ".join(field.name for field in users if field.name != axis.source)
    return (
        f"{axis.source} is padded{along} {where} {axis.evidence}: "
        f"{axis.lengths.min()} to {axis.lengths.max()} real steps of {axis.width}"
    ) + (f", and with it {others}" if others else "")
