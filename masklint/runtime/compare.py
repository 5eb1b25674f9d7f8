"""How far the real positions of two tensors are apart."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from masklint.runtime.batch import Batch, Side, span
from masklint.runtime.framework import Array
from masklint.runtime.trace import Seen

Location = tuple[slice | Array, ...]  # An index that picks the real positions out of a tensor.

_ROUNDING = {"bfloat16": 2.0**-8, "float16": 2.0**-11}
_FLOAT32_ROUNDING = 2.0**-23
_MASKED_LOGIT = 1e8
_NEGLIGIBLE = 1e-6


class Precision(NamedTuple):
    rounding: float  # Relative error of one operation.
    tolerance: float  # The largest relative difference that is put down to rounding unexamined.

    @classmethod
    def of(cls, dtypes: set[str]) -> Precision:
        rounding = max(_ROUNDING.get(dtype, _FLOAT32_ROUNDING) for dtype in {"", *dtypes})
        return cls(rounding, max(1e-4, 4 * rounding))


def differences(a: Array, b: Array) -> Array:
    """|a - b| relative to the largest value of either; infinite where just one is not finite."""
    a, b = (np.asarray(side, np.result_type(side, np.float32)) for side in (a, b))
    with np.errstate(invalid="ignore", over="ignore"):
        size = np.maximum(np.abs(a), np.abs(b))
        scale = size.max(where=size < _MASKED_LOGIT, initial=_NEGLIGIBLE)
        relative = np.abs(a - b) / np.maximum(size, scale)
    finite = np.isfinite(a), np.isfinite(b)
    return np.where(finite[0] & finite[1], relative, np.where(finite[0] | finite[1], np.inf, 0.0))


def gap(a: Array | float, b: Array | float) -> float:
    return float(differences(np.asarray(a), np.asarray(b)).max(initial=0.0))


def describe_size(size: float) -> str:
    if math.isinf(size):
        return "NaN"
    return f"{size:.0%}" if size >= 0.095 else f"{100 * size:.2g}%"


def locate(padded: Seen, unpadded: Seen, batch: Batch, tolerance: float) -> Location | None:
    """Where in `padded` the values of `unpadded` lie, or should. None if they cannot be lined up.

    The axes that differ in size are the time axes. Real steps are normally on the same side as in
    the data, but layers also reverse sequences, join them, and put a token in front.
    """
    long, short = padded.values, unpadded.values
    if long is None or short is None or long.ndim != short.ndim:
        return None
    sizes = list(zip(long.shape, short.shape, strict=True))
    if any(length > width for width, length in sizes) or not short.size:
        return None
    grown = [axis for axis, (width, length) in enumerate(sizes) if width != length]
    usual = tuple(span(length, width, batch.side_for(width, length)) for width, length in sizes)
    if not grown or gap(long[usual], short) <= tolerance:
        return usual
    others: list[Location] = []
    if padded.mask is not None and padded.mask.ndim == 2 and padded.mask_fits and grown == [1]:
        marked = np.flatnonzero(padded.mask[0])
        others += [(slice(None), marked)] if len(marked) == short.shape[1] else []
    sides: tuple[Side, ...] = ("left", "right")
    others += [tuple(span(length, width, side) for width, length in sizes) for side in sides]
    if len(grown) == 1 and (steps := _find_steps(long, short, grown[0], tolerance)) is not None:
        others.append((*[slice(None)] * grown[0], steps))
    return next((place for place in others if gap(long[place], short) <= tolerance), usual)


def _find_steps(long: Array, short: Array, axis: int, tolerance: float) -> Array | None:
    """The steps of `long` that match those of `short` in order, if all of them do."""
    long, short = (np.moveaxis(side, axis, 0).astype("float32") for side in (long, short))
    allowed = tolerance * np.abs(short).max()
    steps: list[int] = []
    for step in range(len(long)):
        if len(steps) < len(short) and np.abs(long[step] - short[len(steps)]).max() <= allowed:
            steps.append(step)
    return np.array(steps) if len(steps) == len(short) else None
