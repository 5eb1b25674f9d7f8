"""Selecting, counting and moving the real steps of a batch, with shapes that XLA can compile."""

from typing import Any

import keras
from keras import ops

from masklint.layers.taking import take_steps

type Tensor = Any
type Shape = tuple[int | None, ...]


def dtype_of(tensor: Tensor) -> str:
    return str(keras.backend.standardize_dtype(tensor.dtype))


def widened(tensor: Tensor) -> Tensor:
    """`tensor` in the type to accumulate in."""
    return ops.cast(tensor, "float64" if dtype_of(tensor) == "float64" else "float32")


def lowest(tensor: Tensor) -> float:
    """A finite stand-in for minus infinity, which gives no NaN in a row that is all padding."""
    return -65504.0 if dtype_of(tensor) == "float16" else -3e38


def agree(shape: Shape, other: Shape) -> bool:
    return len(shape) == len(other) and all(
        None in sizes or sizes[0] == sizes[1] for sizes in zip(shape, other, strict=True)
    )


def checked(layer_name: str, mask: Tensor, expected: Shape, inputs: Tensor) -> Tensor:
    if not agree(tuple(mask.shape), expected):
        raise ValueError(
            f"Layer '{layer_name}' got a mask of shape {tuple(mask.shape)} for an input of shape "
            f"{tuple(inputs.shape)}. Expected one entry for each step: shape {expected}. If the "
            "mask has one more axis of steps, wrap the layer in masklint.layers.TimeDistributed."
        )
    return mask if dtype_of(mask) == "bool" else ops.cast(mask, "bool")


def at_rank(mask: Tensor, rank: int) -> Tensor:
    """Adds trailing axes of size 1, or drops trailing axes: a sentence is real if a word is."""
    if len(mask.shape) > rank:
        return ops.any(mask, axis=tuple(range(rank, len(mask.shape))))
    while len(mask.shape) < rank:
        mask = ops.expand_dims(mask, -1)
    return mask


def covering(mask: Tensor, values: Tensor, rank: int) -> Tensor:
    """`mask` with the shape of the first `rank` axes of `values`."""
    if len(mask.shape) >= rank:
        return at_rank(mask, rank)
    return ops.broadcast_to(at_rank(mask, rank), ops.shape(values)[:rank])


def select(values: Tensor, mask: Tensor, fill: float = 0) -> Tensor:
    """A new tensor with `fill` at padded steps. Multiplying would let NaN through."""
    return ops.where(at_rank(mask, len(values.shape)), values, ops.cast(fill, values.dtype))


def lengths(mask: Tensor) -> Tensor:
    """The number of real steps in each row, with shape `(batch, 1)`."""
    return ops.sum(mask, axis=-1, keepdims=True)


def real_positions(mask: Tensor) -> Tensor:
    """For each real step, the number of real steps before it. It is 0 at padded steps."""
    ones = ops.cast(mask, "int32")
    return (ops.cumsum(ones, axis=-1) - 1) * ones


def span(start: Tensor, length: Tensor, steps: int | Tensor) -> Tensor:
    """A mask of `steps` entries a row, of which `length` are real, beginning at `start`."""
    index = ops.arange(steps, dtype="int32")
    return (index >= start) & (index < start + length)


def real_first(mask: Tensor) -> Tensor:
    """The indices of each row's real steps in order, and then those of its padding."""
    steps = ops.shape(mask)[1]
    index = ops.arange(steps, dtype="int32")
    return ops.cast(ops.argsort(index - ops.cast(mask, "int32") * steps, axis=1), "int32")


def move_steps(values: Tensor, mask: Tensor, target: Tensor, fill: float = 0) -> Tensor:
    """Puts each row's real steps, in order, where `target` is true, and `fill` elsewhere."""
    source = take_steps(real_first(mask), real_positions(target), target)
    return take_steps(values, source, target, fill)
