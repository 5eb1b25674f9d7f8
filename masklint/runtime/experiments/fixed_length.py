"""Let an unpadded row through layers that only run at the padded length."""

import math
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from masklint.runtime.data.batch import Array, Batch, widened
from masklint.runtime.data.signs import is_binary
from masklint.runtime.experiments.alignment import (
    Place,
    as_mask,
    for_all_rows,
    locate,
    one_row,
    rows_layout,
    usual_steps,
)
from masklint.runtime.experiments.interventions import is_float, random_factors, taken
from masklint.runtime.subjects.backends import Tensor
from masklint.runtime.subjects.framework import Framework, loaded
from masklint.runtime.subjects.tracing import (
    Call,
    CallArguments,
    CallKey,
    Proceed,
    Snapshot,
    SnapshotKey,
    Trace,
    fits,
)

_TOLERANCE = 1e-2  # Only to recognise a step, in any precision.


@contextmanager
def reshaping_to_real_lengths(framework: Framework, padded: Batch) -> Iterator[None]:
    """Read the user's `reshape(y, (-1, MAX_LENGTH))` as "keep the rows and the steps"."""
    lengths = {(axis.width, int(axis.lengths[0])) for axis in padded.axes}

    def reshape(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        match [*args, *kwargs.values()]:
            case [tensor, [-1, int(width), *rest]] if framework.backend.is_tensor(tensor):
                shape, caller = tuple(tensor.shape), sys._getframe(1).f_globals["__name__"]
                is_short = shape[:1] == (len(padded),) and (width, *shape[1:2]) in lengths
                is_plain = all(isinstance(size, int) for size in [*shape, *rest])
                keeps_steps = is_short and is_plain and math.prod(shape[2:]) == math.prod(rest)
                if keeps_steps and not caller.startswith(("keras.", "tf_keras.")):
                    return original(tensor, (-1, shape[1], *rest))
        return original(*args, **kwargs)

    keras = framework.keras
    modules = [loaded("tensorflow"), getattr(keras, "ops", None), getattr(keras, "backend", None)]
    with ExitStack() as stack:
        for module in modules:
            if original := getattr(module, "reshape", None):
                stack.enter_context(patch.object(module, "reshape", partial(reshape, original)))
        yield


@dataclass(eq=False)
class Repadder:
    """An intervention for the unpadded run.

    A layer that fails on the short row gets back the padding that it had in the padded run, and
    its output is cut again. It then cannot differ between the two runs by itself, and the rest of
    the model can still be compared. The layers inside it are tried on the short row again.
    """

    framework: Framework
    batch: Batch  # Copies of the padded row.
    padded: Callable[[bool], Trace]  # The padded run, by the value of `training`.
    forced: Collection[CallKey] = ()  # Calls to pad again although they would run.
    natural: Trace | None = None  # The unpadded run with none forced, for their outputs' shapes.
    scramble: bool = False  # Change the padding that is put back, to see if the layer reads it.
    repadded: dict[CallKey, None] = field(default_factory=dict)
    _places: dict[SnapshotKey, Place] = field(default_factory=dict)

    def __call__(self, call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        framework = self.framework
        twin = self.padded(call.training).calls.get(call.key)
        inputs = framework.tensors(arguments)
        if twin is None or len(inputs) != len(twin.inputs):
            return proceed(arguments)
        pairs = list(zip(inputs, twin.inputs, strict=True))
        masks = [framework.mask_of(tensor) for tensor in inputs]  # Attention erases them.
        is_short = any(s.values is not None and tuple(t.shape) != s.shape for t, s in pairs)
        is_inside = call.parent is not None and call.parent.key in self.repadded
        if not is_short and not is_inside:
            return proceed(arguments)
        if any(s.shape[:1] == (len(self.batch),) != tuple(t.shape[:1]) for t, s in pairs):
            # The caller's `reshape(x, (-1, length))` has made one long row of several short ones.
            raise ValueError("a short row does not fit")
        if call.key not in self.forced and call.key not in self.repadded:
            try:
                if not is_short:
                    return self._on_short_row(twin, proceed, arguments)
                return self._checked(twin, inputs, proceed(arguments))
            except Exception:
                pass  # It ran on the padded row, so it needs the full length.
        self.repadded[call.key] = None
        for tensor, mask in zip(inputs, masks, strict=True):
            framework.with_mask(tensor, mask)
        if not is_short:
            return proceed(arguments)
        scramble = self.scramble and call.parent is not None  # Raw inputs are told by their value.
        longer = (self._padded(tensor, snapshot, scramble) for tensor, snapshot in pairs)
        return self._cut(twin, proceed(framework.replace(arguments, longer)))

    def hold_padding(self, call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        """For the padded run: make the same padding a constant, through which no gradient flows."""
        twin = self.padded(call.training).calls.get(call.key)
        if twin is None:
            return proceed(arguments)

        def held(tensor: Tensor, snapshot: Snapshot) -> Tensor:
            place = self._places.get(snapshot.key)
            if place is None or snapshot.values is None or not is_float(tensor):
                return tensor
            real = widened(as_mask(place, snapshot.shape), len(snapshot.shape))
            constant = self.framework.backend.where(real, tensor, snapshot.values)
            return self.framework.with_mask(constant, self.framework.mask_of(tensor))

        def with_held(structure: Any, snapshots: list[Snapshot]) -> Any:
            if not any(snapshot.key in self._places for snapshot in snapshots):
                return structure
            return self.framework.replace(
                structure, map(held, self.framework.tensors(structure), snapshots, strict=False)
            )

        return with_held(proceed(with_held(arguments, twin.inputs)), twin.outputs)

    def _checked(self, twin: Call, inputs: list[Tensor], result: Any) -> Any:
        """Raise if the short row went through only by an accident of shapes."""
        rows = len(self.batch)
        lone_steps = {
            width
            for tensor, snapshot in zip(inputs, twin.inputs, strict=True)
            for width, length in zip(snapshot.shape, tensor.shape, strict=False)
            if length == 1 < width
        }
        for tensor, padded in zip(self.framework.tensors(result), twin.outputs, strict=False):
            shape = tuple(tensor.shape)
            if len(shape) != len(padded.shape) or not shape or None in shape:
                continue
            is_broadcast = len(shape) > 2 and shape[1] == padded.shape[1] in lone_steps
            is_reshaped = twin.is_leaf and "Reshape" in type(twin.layer).__name__
            lost_features = (
                len(shape) == 3 and shape[1] == padded.shape[1] and shape != padded.shape
            )
            lost_rows = padded.shape[0] == rows != shape[0]
            is_emptied = 0 in shape and 0 not in padded.shape
            mask = self.framework.mask_of(tensor)
            lost_fit = padded.mask_fits and mask is not None and not fits(mask.shape, shape)
            if (
                is_broadcast
                or lost_rows
                or is_emptied
                or lost_fit
                or (is_reshaped and lost_features)
            ):
                raise ValueError("a short row does not fit")
        return result

    def _on_short_row(self, twin: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        """Within a layer that was padded again, only the sizes tell which dimensions are steps."""
        framework, widths = self.framework, [axis.width for axis in self.batch.axes]
        steps = {
            a.width: np.flatnonzero(a.real[0])
            for a in self.batch.axes
            if widths.count(a.width) == 1
        }

        def place(snapshot: Snapshot) -> Place:
            values, shape = snapshot.values, snapshot.shape
            is_plain = values is not None and (values.dtype.kind != "f" or is_binary(values))
            last = len(shape) if is_plain else min(2, len(shape) - 1)
            return tuple(steps.get(size) if 0 < d < last else None for d, size in enumerate(shape))

        places = [place(snapshot) for snapshot in twin.inputs]
        has_rows = all(s.shape[:1] == (len(self.batch),) for s in twin.inputs if s.shape)
        if not has_rows or all(indices is None for place in places for indices in place):
            return proceed(arguments)
        short = [
            taken(framework, *pair)
            for pair in zip(framework.tensors(arguments), places, strict=True)
        ]
        result = self._checked(twin, short, proceed(framework.replace(arguments, short)))
        outputs = zip(framework.tensors(result), twin.outputs, strict=True)
        return framework.replace(result, [self._padded(*pair, False) for pair in outputs])

    def _place(self, tensor: Tensor, snapshot: Snapshot, padded: Array) -> Place:
        """Found once, by the values: a tensor that is being traced has none."""
        if snapshot.key not in self._places:
            shape, rows = tuple(tensor.shape), len(self.batch)
            values = self.framework.backend.to_numpy(tensor)
            layout = rows_layout(snapshot.shape, shape, rows)
            both = (padded, np.zeros(shape) if values is None else values)
            long, short = (one_row(array, layout, rows, 0) for array in both)
            place = locate(long, short, None, self.batch, _TOLERANCE)
            if place is None:
                raise ValueError("a short row does not fit")
            self._places[snapshot.key] = for_all_rows(place, snapshot.shape, layout, rows)
        return self._places[snapshot.key]

    def _padded(self, tensor: Tensor, snapshot: Snapshot, scramble: bool) -> Tensor:
        framework, padding = self.framework, snapshot.values
        if padding is None or tuple(tensor.shape) == snapshot.shape:
            return tensor
        place = self._place(tensor, snapshot, padding)
        if scramble and is_float(tensor) and not is_binary(padding):
            padding = padding * np.abs(random_factors(padding.shape))

        def spread(short: Tensor, full: Array) -> Tensor:
            own = tuple(at if n != 1 else None for at, n in zip(place, full.shape, strict=False))
            for dimension, real in enumerate(own):
                if real is not None:
                    sources = np.zeros(full.shape[dimension], "int32")
                    sources[real] = np.arange(len(real))
                    short = framework.backend.take(short, sources, dimension)
            return framework.backend.where(
                widened(as_mask(own, full.shape), full.ndim), short, full
            )

        mask = framework.mask_of(tensor)
        has_mask = mask is not None and snapshot.mask is not None
        mask = spread(mask, snapshot.mask) if has_mask and snapshot.mask is not None else None
        return framework.with_mask(spread(tensor, padding), mask)

    def _cut(self, twin: Call, result: Any) -> Any:
        """In doubt an output stays padded. The next layer then gets its padding back too."""
        steps = {
            width: indices
            for snapshot in twin.inputs
            for width, indices in zip(
                snapshot.shape, self._places.get(snapshot.key, ()), strict=False
            )
            if indices is not None
        }
        is_forced = self.natural is not None and twin.key in self.forced
        natural = self.natural.calls.get(twin.key) if self.natural and is_forced else None

        def cut(index: int, tensor: Tensor) -> Tensor:
            shape = tuple(tensor.shape)
            short = natural.outputs[index].shape if natural else ()
            if short and len(short) == len(shape):
                sizes = zip(shape, short, strict=True)
                place = tuple(usual_steps(self.batch, w, min(n, w)) for w, n in sizes)
            else:
                is_sequence = len(shape) > 2 or (len(shape) == 2 and not is_float(tensor))
                place = (None, steps.get(shape[1])) if is_sequence else ()
            return taken(self.framework, tensor, place)

        outputs = enumerate(self.framework.tensors(result))
        return self.framework.replace(result, [cut(*output) for output in outputs])
