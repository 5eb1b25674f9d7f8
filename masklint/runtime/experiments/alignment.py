"""Line a tensor from a padded run up with the same tensor from a run without padding."""

from typing import Literal

import numpy as np

from masklint.runtime.data.batch import Array, Batch, Shape, Side
from masklint.runtime.experiments.numbers import gap

Place = tuple[Array | None, ...]  # For each dimension, the real indices. None stands for all.
# Where a tensor has its rows: first, second as in (steps, rows, ...), folded in with the steps.
Layout = Literal["first", "second", "folded", "none"]


def rows_layout(long: Shape, short: Shape, rows: int) -> Layout:
    if long[:1] == short[:1] == (rows,):
        return "first"
    if long[1:2] == short[1:2] == (rows,) and len(long) > 2:
        return "second"
    is_folded = long and short and long[0] and not long[0] % rows and not short[0] % rows
    return "folded" if is_folded else "none"


def one_row(array: Array, layout: Layout, rows: int, row: int) -> Array:
    if layout == "folded":
        return np.array_split(array, rows)[row]
    return (
        array
        if layout == "none"
        else np.asarray(array[row] if layout == "first" else array[:, row])
    )


def for_all_rows(place: Place, shape: Shape, layout: Layout, rows: int) -> Place:
    """From a place within one row, the place within a tensor that holds copies of that row."""
    if layout == "folded" and place[0] is not None:
        starts = np.arange(rows)[:, None] * (shape[0] // rows)
        return ((starts + place[0]).reshape(-1), *place[1:])
    at = {"first": 0, "second": 1}.get(layout)
    return place if at is None else (*place[:at], None, *place[at:])


def pick(array: Array, place: Place) -> Array:
    for dimension, indices in enumerate(place[: array.ndim]):
        array = array if indices is None else array.take(indices, dimension)
    return array


def as_mask(place: Place, shape: Shape) -> Array:
    """True at the place, over the dimensions up to the last that has padding."""
    rank = max((d + 1 for d, indices in enumerate(place) if indices is not None), default=0)
    mask = np.zeros(shape[:rank], bool)
    every = (np.arange(n) if at is None else at for n, at in zip(mask.shape, place, strict=False))
    mask[np.ix_(*every)] = True
    return mask


def _at_side(width: int, length: int, padding: Side) -> Array:
    return np.arange(length) + (width - length) * (padding == "left")


def usual_steps(batch: Batch, width: int, length: int) -> Array | None:
    """Where `length` real steps lie among `width`, to judge by the first row of the data."""
    if width == length:
        return None
    for axis in sorted(batch.axes, key=lambda axis: axis.width != width):
        times = width // axis.width  # More than 1 once steps and features are flattened.
        if (width, length) == (times * axis.width, times * axis.lengths[0]):
            return np.flatnonzero(axis.real[0].repeat(times))
    return _at_side(width, length, batch.axes[0].side if batch.axes else "right")


def locate(
    long: Array, short: Array, mask: Array | None, batch: Batch, tolerance: float
) -> Place | None:
    """Where in `long` the values of `short` lie, or should. None if they cannot be lined up.

    The dimensions that differ in size are the padded ones. Real steps are normally where the data
    has them, but layers also reverse sequences, join them, and put a token in front.
    """
    sizes = list(zip(long.shape, short.shape, strict=False))
    if long.ndim != short.ndim or any(length > width for width, length in sizes):
        return None
    usual = tuple(usual_steps(batch, width, length) for width, length in sizes)
    grown = [dimension for dimension, indices in enumerate(usual) if indices is not None]
    if not grown or gap(pick(long, usual), short) <= tolerance:
        return usual
    others: list[Place] = []
    if grown == [0] and mask is not None and mask.shape == long.shape[:1]:
        others += [(np.flatnonzero(mask), *usual[1:])] if mask.sum() == len(short) else []
    sides: tuple[Side, ...] = ("left", "right")
    others += [tuple(None if w == n else _at_side(w, n, side) for w, n in sizes) for side in sides]
    if len(grown) == 1 and (steps := _find_steps(long, short, grown[0], tolerance)) is not None:
        others.append(tuple(None if indices is None else steps for indices in usual))
    return next((place for place in others if gap(pick(long, place), short) <= tolerance), usual)


def _find_steps(long: Array, short: Array, dimension: int, tolerance: float) -> Array | None:
    """The steps of `long` that match those of `short` in order, if all of them do."""
    long, short = (np.moveaxis(side, dimension, 0).astype("float32") for side in (long, short))
    allowed = tolerance * np.abs(short).max(initial=0)
    steps: list[int] = []
    for step in range(len(long)):
        if len(steps) < len(short) and np.abs(long[step] - short[len(steps)]).max() <= allowed:
            steps.append(step)
    return np.array(steps, int) if len(steps) == len(short) else None


def guess_place(shape: Shape, batch: Batch) -> Place:
    """With no shorter tensor to go by, any dimension as wide as a padded axis is taken for it."""
    place = []
    for size in shape:
        alike = [axis.real[0] for axis in batch.axes if axis.width == size]
        real = np.all(alike, axis=0) if alike else np.ones(size, bool)
        place.append(np.flatnonzero(real) if real.any() and not real.all() else None)
    return tuple(place)
