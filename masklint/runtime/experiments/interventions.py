"""Changes made to a run from outside the model, each to put one question to it."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from masklint.runtime.data.batch import Array, Batch, Shape, widened
from masklint.runtime.experiments.alignment import Place
from masklint.runtime.subjects.backends import Tensor
from masklint.runtime.subjects.framework import Framework, is_from_keras
from masklint.runtime.subjects.tracing import (
    Call,
    CallArguments,
    CallKey,
    Intervention,
    Proceed,
    SnapshotKey,
    Trace,
    fits,
)

# The mask that a tensor of this shape should have in a run on this batch.
RightMask = Callable[[Batch, Shape], Array]


def random_factors(shape: Shape) -> Array:
    """Padding is changed by multiplying: zeros, which a model may rely on, then stay zeros."""
    return np.random.default_rng(0).normal(0, 3, shape).astype("float32")


def is_float(tensor: Tensor) -> bool:
    return "float" in str(tensor.dtype)


def _scaled(framework: Framework, tensor: Tensor, factors: Array) -> Tensor:
    product = tensor * framework.to_tensor(factors, like=tensor)
    return framework.with_mask(product, framework.mask_of(tensor))


def taken(framework: Framework, tensor: Tensor, place: Place) -> Tensor:
    """The tensor at these indices, with the same part of its mask."""
    if all(indices is None for indices in place):
        return tensor
    mask, take = framework.mask_of(tensor), framework.backend.take
    for dimension, indices in enumerate(place):
        if indices is not None:
            if mask is not None and mask.shape[dimension:][:1] == tensor.shape[dimension:][:1]:
                mask = take(mask, indices, dimension)
            tensor = take(tensor, indices, dimension)
    return framework.with_mask(tensor, mask)


def refill(framework: Framework, entries: Mapping[CallKey, Array]) -> Intervention:
    """Change the vectors that padding is turned into. `entries` has each call's real steps."""

    def intervene(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        result = proceed(arguments)
        if call.key not in entries:
            return result
        vectors, *rest = framework.tensors(result)  # A subclass may also return its table.
        factors = random_factors(tuple(vectors.shape))
        factors[entries[call.key]] = 1
        return framework.replace(result, [_scaled(framework, vectors, factors), *rest])

    return intervene


@contextmanager
def other_row(framework: Framework, table: Any, index: int) -> Iterator[None]:
    """Change the vector of one id in an embedding table."""
    before = np.array(framework.backend.to_numpy(table))
    changed = before.copy()
    changed[index] *= random_factors(changed.shape[1:])
    table.assign(framework.to_tensor(changed, like=table))
    try:
        yield
    finally:
        table.assign(framework.to_tensor(before, like=table))


def change_outputs_at(framework: Framework, padding: Array) -> Intervention:
    """Change the model's outputs at these positions. Probabilities stay between 0 and 1."""

    def changed(output: Tensor) -> Tensor:
        shape = tuple(output.shape)
        if shape[: padding.ndim] != padding.shape or not is_float(output):
            return output
        factors = np.random.default_rng(0).uniform(0.2, 0.8, shape)
        return _scaled(framework, output, np.where(widened(padding, len(shape)), factors, 1))

    def intervene(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        result = proceed(arguments)
        outputs = map(changed, framework.tensors(result))
        return result if call.parent else framework.replace(result, outputs)

    return intervene


def fill_with_real_steps(
    framework: Framework, key: CallKey, places: Sequence[Place]
) -> Intervention:
    """Give one call its real steps where they were, and more of them in place of the padding."""

    def everywhere(tensor: Tensor, place: Place) -> Tensor:
        sources: list[Array | None] = []
        for size, real in zip(tensor.shape, place, strict=False):
            sources.append(None if real is None else np.resize(real, size))
            if real is not None and (indices := sources[-1]) is not None:
                indices[real] = real
        return taken(framework, tensor, tuple(sources))

    def intervene(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        if call.key != key:
            return proceed(arguments)
        filled = map(everywhere, framework.tensors(arguments), places, strict=False)
        return proceed(framework.replace(arguments, filled))

    return intervene


def jitter(framework: Framework, rounding: float, draw: int) -> Intervention:
    """Disturb each weighted layer's output as rounding might, to learn how far that can grow."""

    def intervene(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        result = proceed(arguments)
        if call.children or not getattr(call.layer, "weights", None):
            return result
        rng = np.random.default_rng((draw, call.position))
        tensors = [
            _scaled(framework, tensor, 1 + rounding * rng.choice([-2, 0, 2], tuple(tensor.shape)))
            if is_float(tensor)
            else tensor
            for tensor in framework.tensors(result)
        ]
        return framework.replace(result, tensors)

    return intervene


def give_masks(framework: Framework, masks: Mapping[SnapshotKey, RightMask]) -> Intervention:
    """Attach the right masks to some tensors, to see what would follow if they had them."""

    def attach(call: Call, kind: str, structure: Any) -> tuple[Any, Tensor]:
        tensors, first = framework.tensors(structure), None
        for index, tensor in enumerate(tensors):
            if right_mask := masks.get((call.key, kind, index)):
                mask = framework.to_tensor(right_mask(call.batch, tuple(tensor.shape)))
                # On a copy, since other layers may get the same tensor.
                tensors[index] = framework.with_mask(framework.backend.alias(tensor), mask)
                first = mask if first is None else first
        return structure if first is None else framework.replace(structure, tensors), first

    def intervene(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        arguments, mask = attach(call, "input", arguments)
        # Keras 2 passes a functional model's masks as arguments, and so may the user.
        if mask is not None and framework.backend.is_tensor(arguments.kwargs.get("mask")):
            arguments = arguments._replace(kwargs={**arguments.kwargs, "mask": mask})
        return attach(call, "output", proceed(arguments))[0]

    return intervene


def strip_masks(framework: Framework, only_misshapen: bool) -> Intervention:
    def intervene(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        # Before 3.16, a functional model works masks out in its graph and passes them by name.
        mask: Tensor = arguments.kwargs.get("mask")
        inputs = framework.tensors(arguments.args)
        is_named = framework.backend.is_tensor(mask) and inputs
        if is_named and not (only_misshapen and fits(mask.shape, inputs[0].shape)):
            arguments = arguments._replace(kwargs={**arguments.kwargs, "mask": None})
        result = proceed(arguments)
        for tensor in framework.tensors(result):
            mask = framework.mask_of(tensor)
            if mask is not None and not (only_misshapen and fits(mask.shape, tensor.shape)):
                framework.with_mask(tensor, None)
        return result

    return intervene


def carry_masks(framework: Framework) -> Intervention:
    """Pass each call's mask on to outputs that it fits, as `supports_masking` would."""

    def intervene(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        masks = [framework.mask_of(tensor) for tensor in framework.tensors(arguments)]
        result = proceed(arguments)
        for tensor in framework.tensors(result):
            fitting = [m for m in masks if m is not None and fits(m.shape, tensor.shape)]
            if fitting and framework.mask_of(tensor) is None:
                framework.with_mask(tensor, fitting[0])
        return result

    return intervene


def may_go_without_mask(call: Call) -> bool:
    """Whether the user's own code has a way for `mask=None`, and got a mask that hides nothing."""
    masks = [snapshot.mask for snapshot in call.inputs if snapshot.mask is not None]
    # A decoder may well build its causal mask only when it has a padding mask to join it with.
    attends = any("Attention" in type(inner.layer).__name__ for inner in list(call.walk())[1:])
    if attends or is_from_keras(type(call.layer).call) or not masks or not all(map(np.all, masks)):
        return False
    parameter = inspect.signature(call.layer.call).parameters.get("mask")
    return parameter is not None and parameter.default is None


def withhold_masks(framework: Framework, trace: Trace) -> Intervention:
    """Call those layers with no mask, and give their outputs the masks they had in `trace`."""

    def intervene(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        twin = trace.calls.get(call.key)
        if twin is None or not may_go_without_mask(twin):
            return proceed(arguments)
        bare = framework.replace(
            arguments, map(framework.backend.alias, framework.tensors(arguments))
        )
        try:
            result = proceed(
                bare._replace(kwargs={k: v for k, v in bare.kwargs.items() if k != "mask"})
            )
        except Exception:
            return proceed(arguments)  # It needs its mask after all.
        outputs = framework.tensors(result)
        if [tuple(output.shape) for output in outputs] != [s.shape for s in twin.outputs]:
            return proceed(arguments)
        for output, snapshot in zip(outputs, twin.outputs, strict=True):
            mask = snapshot.mask
            framework.with_mask(output, None if mask is None else framework.to_tensor(mask))
        return result

    return intervene


def cut_outputs_like_targets(framework: Framework, padded: Batch) -> Intervention:
    """Where only the targets are padded, take the same steps out of the model's outputs."""
    [target] = [field for field in padded.targets if field.axes]
    shape = target.array.shape[: max(target.axes) + 1]
    place = tuple(
        np.flatnonzero(padded.axes[target.axes[d]].real[0]) if d in target.axes else None
        for d in range(len(shape))
    )
    keys = padded.structure[1] if isinstance(padded.structure[1], dict) else {}
    key = next((k for k, index in keys.items() if index == padded.fields.index(target)), None)

    def intervene(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        result = proceed(arguments)
        if call.parent is not None:
            return result
        outputs = framework.tensors(result)
        names = list(
            result if isinstance(result, dict) else getattr(call.layer, "output_names", ()) or ()
        )
        own = names.index(key) if key in names else padded.targets.index(target)
        is_paired = len(outputs) == len(padded.targets)
        cut = (
            taken(framework, output, place)
            if tuple(output.shape)[: len(shape)] == shape and (index == own or not is_paired)
            else output
            for index, output in enumerate(outputs)
        )
        return framework.replace(result, cut)

    return intervene
