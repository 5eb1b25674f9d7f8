"""Short pieces of code. A cure runs the very text that it prints, so the two cannot differ."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from masklint.runtime.data.batch import Array, Shape
from masklint.runtime.subjects.framework import Framework

_TENSORFLOW_NAMES = {"any": "reduce_any", "sum": "reduce_sum", "isnan": "math.is_nan"}
_WIDEST_WINDOW = 8


def evaluate(framework: Framework, code: str, **names: Any) -> Any:
    for package in ("masklint.layers", "masklint.losses"):
        if package in code:
            import_module(package)
    libraries = {"keras": framework.keras, "masklint": import_module("masklint")}
    if framework.backend.name == "tensorflow":
        libraries["tf"] = framework.backend.library
    return eval(code, {**libraries, **names})  # Written here, from numbers and identifiers.


def literal(value: Any) -> str:
    number = np.asarray(value)
    if not np.isfinite(number):
        return f'float("{number}")'
    return str(number.astype("int32") if number.dtype.kind == "b" else number)


class Dialect(NamedTuple):
    """How tensor operations are spelt."""

    module: str  # Such as "ops", "keras.ops" or "tf".
    is_tensorflow: bool

    @classmethod
    def of(cls, framework: Framework) -> Dialect:
        return cls("tf", True) if framework.is_keras_2 else cls("keras.ops", False)

    def __call__(self, name: str, *arguments: str) -> str:
        name = _TENSORFLOW_NAMES.get(name, name) if self.is_tensorflow else name
        return f"{self.module}.{name}({', '.join(arguments)})"

    def flipped(self, mask: str) -> str:
        return f"{mask}[:, ::-1]" if self.is_tensorflow else self("flip", mask, "axis=1")

    def real_steps(self, name: str, filler: Any, rank: int, mask_rank: int) -> str:
        """The mask of a tensor that is padded with `filler`."""
        if np.isnan(filler):
            code = self("logical_not", self("isnan", name))
        else:
            code = self("not_equal", name, literal(filler))
        features = tuple(range(mask_rank, rank))
        if not features:
            return code
        return self("any", code, f"axis={-1 if len(features) == 1 else features}")


def filler_of(values: Array, real: Array) -> Any:
    """The one number that all padded positions hold, if it tells them from the real ones."""
    padding = values[~real]
    if not padding.size or values.dtype.kind not in "biuf":
        return None
    filler = padding.flat[0]
    is_filler = np.isnan(values) if np.isnan(filler) else values == filler
    is_blank = is_filler.reshape(*real.shape, -1).all(-1)
    return filler if np.array_equal(is_blank, ~real) else None


def moved_masks(ops: Dialect, mask: str, given: Shape, wanted: Shape) -> Iterator[str]:
    """What a layer may have done to the steps, done to a mask of shape `given`."""
    if len(given) < 2 or len(wanted) < 2:
        return
    if len(given) > 2 and wanted[: len(given)] != given and wanted[1] == given[1]:
        yield ops("any", mask, "axis=-1")
    before, after = given[1], wanted[1]
    if after == before:
        yield mask
        yield ops.flipped(mask)
    elif after > before:
        extra = after - before
        if not after % before:
            yield ops("repeat", mask, str(after // before), "axis=1")
        real = ops("ones_like", f"{mask}[:, :{extra}]")
        join = "concat" if ops.is_tensorflow else "concatenate"
        yield ops(join, f"[{real}, {mask}]", "axis=1")
        yield ops(join, f"[{mask}, {real}]", "axis=1")
    else:
        yield from _shortened(ops, mask, before, after)


def _shortened(ops: Dialect, mask: str, before: int, after: int) -> Iterator[str]:
    for stride in range(1, before + 1):
        step = f":{stride}" * (stride > 1)
        reaches = [before - after] if stride == 1 else range(min(stride + 4, _WIDEST_WINDOW))
        for reach in reaches:  # A window's width, less one.
            if len(range(reach, before, stride)) != after:
                continue
            last, first = f"{mask}[:, {reach or ''}:{step}]", f"{mask}[:, :-{reach}{step}]"
            # A window is real if both its ends are, on whichever side the padding is.
            yield from (ops("logical_and", last, first), last, first) if reach else (last,)
