"""How far two arrays are apart, and how much of that is rounding."""

import math
from typing import Literal, NamedTuple

import numpy as np

from masklint.runtime.data.batch import Array

_ROUNDING = {"bfloat16": 2.0**-8, "float16": 2.0**-11}
_FLOAT32_ROUNDING = 2.0**-20  # Of a long sum, which is more than that of one operation.
_MASKED_LOGIT = 1e8
_NEGLIGIBLE = 1e-6
_SMALL_ELEMENT_LEEWAY = 10  # An element near zero carries the rounding of its larger terms.

# What a difference is set against: the largest value, its own element, or the first and then both.
Scale = Literal["largest", "own", "either"]


class Precision(NamedTuple):
    rounding: float  # The relative error of one layer.
    tolerance: float  # The largest relative difference that is put down to rounding unexamined.

    @classmethod
    def of(cls, dtypes: set[str]) -> Precision:
        rounding = max(_ROUNDING.get(dtype, _FLOAT32_ROUNDING) for dtype in {"", *dtypes})
        return cls(rounding, max(1e-4, 4 * rounding))


def differences(a: Array, b: Array, tolerance: float = 0, scale: Scale = "largest") -> Array:
    """|a - b| relative to the largest value of either; infinite where just one is not finite.

    With "either", if none is above `tolerance`, each is taken relative to its own element instead,
    so that one large value hides nothing. Two NaNs count as equal: the checks look for NaN apart.
    """
    a, b = (np.asarray(side, np.result_type(side, np.float32)) for side in (a, b))
    with np.errstate(invalid="ignore", over="ignore"):
        size, distance = np.maximum(np.abs(a), np.abs(b)), np.abs(a - b)
        largest = size.max(where=size < _MASKED_LOGIT, initial=_NEGLIGIBLE)
        relative = distance / np.maximum(size, largest)
        is_finite = np.isfinite(a) & np.isfinite(b)
        most = relative.max(where=is_finite, initial=0)
        if most > 0 and (scale == "own" or (scale == "either" and most <= tolerance)):
            typical = np.quantile(size[is_finite & (size > 0)][:: 1 + size.size // 4096], 0.4)
            floor = np.clip(typical, 1e-3 * min(largest, 1), max(1, 1e-3 * largest))
            own = distance / np.maximum(size, max(floor, _NEGLIGIBLE))
            relative = np.where(own > _SMALL_ELEMENT_LEEWAY * tolerance, own, relative)
    return np.where(is_finite, relative, np.where((a == b) | ((a != a) & (b != b)), 0.0, np.inf))


def gap(a: Array | float, b: Array | float) -> float:
    return float(differences(np.asarray(a), np.asarray(b)).max(initial=0.0))


def variable_gaps(a: dict[int, Array], b: dict[int, Array]) -> dict[int, float]:
    """Each variable's difference, relative to the largest value among all of them."""
    keys = [key for key in a if key in b]
    finite = (np.abs(side[key][np.isfinite(side[key])]) for side in (a, b) for key in keys)
    largest = [max((values.max(initial=0) for values in finite), default=0)]
    return {key: gap(np.append(a[key], largest), np.append(b[key], largest)) for key in keys}


def describe_size(size: float) -> str:
    if math.isinf(size):
        return "NaN"
    return f"{size:.0%}" if size >= 0.095 else f"{100 * size:.2g}%"
