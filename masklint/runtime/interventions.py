"""Changes made to a run from outside the model, each to put one question to it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from masklint.runtime.batch import Batch, span
from masklint.runtime.framework import Array, Framework, Tensor
from masklint.runtime.trace import (
    Arguments,
    Call,
    CallKey,
    Intervention,
    Proceed,
    Seen,
    SeenKey,
    fits,
)


def _factors(shape: tuple[int, ...]) -> Array:
    """Padding is changed by multiplying: zeros, which a model may rely on, then stay zeros."""
    return np.random.default_rng(0).normal(0, 3, shape).astype("float32")


def _scaled(framework: Framework, tensor: Tensor, factors: Array) -> Tensor:
    product = tensor * framework.to_tensor(factors, like=tensor)
    return framework.with_mask(product, framework.mask_of(tensor))


def refill(framework: Framework, batch: Batch, entries: dict[CallKey, int]) -> Intervention:
    """Change what padding embeds to. `entries` gives the batch's axis for each embedding call."""

    def intervene(call: Call, proceed: Proceed, arguments: Arguments) -> Any:
        output = proceed(arguments)
        if call.key not in entries:
            return output
        factors = _factors(tuple(output.shape))
        factors[batch.axes[entries[call.key]].real] = 1
        return _scaled(framework, output, factors)

    return intervene


def jitter(framework: Framework, rounding: float) -> Intervention:
    """Disturb each weighted layer's output as rounding might, to learn how far that can grow."""

    def intervene(call: Call, proceed: Proceed, arguments: Arguments) -> Any:
        result = proceed(arguments)
        if call.children or not getattr(call.layer, "weights", None):
            return result
        rng = np.random.default_rng(call.position)
        tensors = [
            _scaled(framework, tensor, 1 + rounding * rng.choice([-2, 0, 2], tuple(tensor.shape)))
            if framework.is_float(tensor)
            else tensor
            for tensor in framework.tensors(result)
        ]
        return framework.replace(result, tensors)

    return intervene


def give_masks(framework: Framework, masks: dict[SeenKey, Array]) -> Intervention:
    """Attach the right masks to some tensors, keyed as `Seen.key`, to see if that is the cure."""

    def attach(call: Call, kind: str, structure: object) -> list[Tensor]:
        attached = []
        for index, tensor in enumerate(framework.tensors(structure)):
            if (mask := masks.get((call.key, kind, index))) is not None:
                attached.append(framework.to_tensor(mask))
                framework.with_mask(tensor, attached[-1])
        return attached

    def intervene(call: Call, proceed: Proceed, arguments: Arguments) -> Any:
        attached = attach(call, "input", arguments)
        # tf_keras passes a functional model's masks as arguments, and so may the user.
        if attached and framework.is_tensor(arguments[1].get("mask")):
            arguments = arguments[0], {**arguments[1], "mask": attached[0]}
        result = proceed(arguments)
        attach(call, "output", result)
        return result

    return intervene


def strip_masks(framework: Framework, only_misshapen: bool) -> Intervention:
    def intervene(call: Call, proceed: Proceed, arguments: Arguments) -> Any:
        args, kwargs = arguments
        # Before 3.16, a functional model works masks out in its graph and passes them by name.
        mask: Tensor = kwargs.get("mask")
        inputs = framework.tensors(args)
        if (
            framework.is_tensor(mask)
            and inputs
            and not (only_misshapen and fits(mask.shape, inputs[0].shape))
        ):
            kwargs = {**kwargs, "mask": None}
        result = proceed((args, kwargs))
        for tensor in framework.tensors(result):
            mask = framework.mask_of(tensor)
            if mask is not None and not (only_misshapen and fits(mask.shape, tensor.shape)):
                framework.with_mask(tensor, None)
        return result

    return intervene


def carry_masks(framework: Framework) -> Intervention:
    """Pass each call's mask on to outputs that it fits, as `supports_masking` would."""

    def intervene(call: Call, proceed: Proceed, arguments: Arguments) -> Any:
        masks = [framework.mask_of(tensor) for tensor in framework.tensors(arguments)]
        result = proceed(arguments)
        for tensor in framework.tensors(result):
            fitting = [
                mask for mask in masks if mask is not None and fits(mask.shape, tensor.shape)
            ]
            if fitting and framework.mask_of(tensor) is None:
                framework.with_mask(tensor, fitting[0])
        return result

    return intervene


@dataclass
class Graft:
    """Lets an unpadded row through layers that only run at the padded length.

    Such a layer gets back the padding it had in the padded run, and its output is cut again. So it
    cannot differ between the two runs by itself, and the rest of the model can still be compared.
    """

    framework: Framework
    batch: Batch  # The padded one.
    padded: Callable[[bool], dict[CallKey, Call]]  # The padded run's calls, by training mode.
    forced: Collection[CallKey] = ()
    scramble: bool = False  # Change the padding that is put back, to see if the layer reads it.
    grafted: dict[CallKey, dict[int, int]] = field(default_factory=dict)  # Length by width.

    def __call__(self, call: Call, proceed: Proceed, arguments: Arguments) -> Any:
        framework = self.framework
        model = self.padded(call.training).get(call.key)
        inputs = framework.tensors(arguments)
        if model is None or len(inputs) != len(model.inputs):
            return proceed(arguments)
        lengths = {
            width: length
            for tensor, seen in zip(inputs, model.inputs, strict=True)
            for width, length in zip(seen.shape, tensor.shape, strict=False)
            if length is not None and length < width
        }
        masks = [framework.mask_of(tensor) for tensor in inputs]  # Attention erases them.
        if not lengths:
            return self._fit_to_targets(call, proceed(arguments))
        if call.key not in self.forced and call.key not in self.grafted:
            try:
                result = proceed(arguments)
                if not _is_scrambled(framework.tensors(result), model.outputs, len(self.batch)):
                    return self._fit_to_targets(call, result)
            except Exception:
                pass  # It ran on the padded row, so it needs the full length.
        longer = [
            framework.with_mask(self._pad(tensor, _all_rows(seen)), self._pad(mask, seen.mask))
            for tensor, mask, seen in zip(inputs, masks, model.inputs, strict=True)
        ]
        result = proceed(framework.replace(arguments, longer))
        self.grafted[call.key] = lengths
        # A later layer would refuse a wrong cut, but nothing stops one of the model's classes.
        return self._fit_to_targets(call, self._cut(result, lengths, 2 if call.parent else 3))

    def _fit_to_targets(self, call: Call, result: Any) -> Any:
        """A decoder may emit a fixed number of steps whatever comes in, for padded targets."""
        if call.parent is not None:
            return result
        batch = self.batch
        axes = [
            batch.axes[f.axis]
            for f in batch.fields
            if f.role == "y" and f.is_padded and f.axis is not None
        ]
        sizes = [tuple(tensor.shape)[1:2] for tensor in self.framework.tensors(result)]
        lengths = {axis.width: int(axis.lengths[0]) for axis in axes}
        return self._cut(result, {w: n for w, n in lengths.items() if (n,) not in sizes})

    def _pad(self, tensor: Tensor, full: Array | None) -> Tensor:
        if tensor is None or full is None or full.ndim != len(tensor.shape):
            return tensor
        if self.scramble and self.framework.is_float(tensor):
            full = full * np.abs(_factors(full.shape))
        for axis, width in enumerate(full.shape):
            sizes = list(zip(full.shape, tensor.shape, strict=True))
            length = sizes[axis][1]
            if length < width:
                side = self.batch.side_for(width, length)
                index = [span(n, w, self.batch.side_for(w, n)) for w, n in sizes]
                index[axis] = span(width - length, width, "left" if side == "right" else "right")
                padding = self.framework.to_tensor(full[tuple(index)], like=tensor)
                parts = [tensor, padding] if side == "right" else [padding, tensor]
                tensor = self.framework.concatenate(parts, axis)
        return tensor

    def _cut(self, result: Any, lengths: dict[int, int], rank: int = 2) -> Any:
        framework = self.framework

        def cut(tensor: Tensor) -> Tensor:
            if len(tensor.shape) < rank or (width := tensor.shape[1]) not in lengths:
                return tensor
            real = span(lengths[width], width, self.batch.side_for(width, lengths[width]))
            mask = framework.mask_of(tensor)
            return framework.with_mask(tensor[:, real], None if mask is None else mask[:, real])

        return framework.replace(result, [cut(tensor) for tensor in framework.tensors(result)])


def _all_rows(seen: Seen) -> Array | None:
    """The padded run's rows are copies of one, so the first stands for them all."""
    return None if seen.values is None else np.broadcast_to(seen.values, seen.shape)


def _is_scrambled(outputs: list[Tensor], padded: list[Seen], rows: int) -> bool:
    """Whether a reshape to the padded length went through by taking from another axis."""
    for tensor, seen in zip(outputs, padded, strict=False):
        shape = tuple(tensor.shape)
        if len(shape) != len(seen.shape) or shape == seen.shape:
            continue
        lost_rows = seen.shape[0] == rows != shape[0]
        lost_features = len(shape) == 3 and shape[1] == seen.shape[1] and seen.call.is_leaf
        if lost_rows or (lost_features and "Reshape" in type(seen.call.layer).__name__):
            return True
    return False
