"""Making masks, checking them against the values they cover, and averaging under them."""

from collections.abc import Sequence

import keras
from keras import ops

from masklint.losses import lean
from masklint.losses.backends import Tensor, sum_over_replicas


def sequence_mask(lengths: Tensor, maxlen: int | Tensor | None = None) -> Tensor:
    """A boolean mask of shape `(*lengths.shape, maxlen)`, true for each row's first `length` steps.

    Without `maxlen` the longest length sets the width, so the shape depends on the data.
    Under `jax.jit` or XLA, pass `maxlen`; it may be a dimension such as `ops.shape(x)[1]`.
    """
    lengths = ops.cast(lengths, "int32")
    if maxlen is None:
        maxlen = ops.max(ops.concatenate([ops.reshape(lengths, (-1,)), ops.zeros(1, "int32")]))
    elif isinstance(maxlen, int) and maxlen < 0:
        raise ValueError(f"`maxlen` must not be negative, but it is {maxlen}.")
    return ops.less(ops.arange(maxlen, dtype="int32"), ops.expand_dims(lengths, -1))


def masked_mean(
    values: Tensor,
    mask: Tensor,
    axis: int | Sequence[int] | None = None,
    *,
    count: float | Tensor | None = None,
) -> Tensor:
    """The mean of `values` where `mask` is true or non-zero, and 0 where nothing is real.

    Args:
        values: Any shape. Half precision and integers give a float32 result.
        mask: The leading axes of `values`: `(batch, time)` fits `(batch, time, features)`.
        axis: The axes to average over. `None` gives a scalar loss, which under `tf.distribute`
            is this replica's share of the mean over all replicas.
        count: The number of true mask entries to divide by instead, for gradient accumulation.
    """
    values, mask = as_tensor(values), ops.cast(as_tensor(mask), "bool")
    # `(batch, time, 1)` may stand for features, but `(batch, 1)` never stands for time.
    while len(values.shape) >= len(mask.shape) > 2 and mask.shape[-1] == 1:
        mask = ops.squeeze(mask, -1)
    mask = matching("mask", mask, "values", values, len(mask.shape))
    axes = _axes(axis, len(values.shape))
    dtype = wide_dtype(values)

    features = range(len(mask.shape), len(values.shape))
    for _ in features:
        mask = ops.expand_dims(mask, -1)
    real = ops.where(mask, ops.cast(values, dtype), 0.0)
    # Features of a real step are all real, so they take a plain mean.
    if feature_axes := tuple(each for each in axes if each in features):
        real = ops.mean(real, feature_axes, keepdims=True)
    if count is None:
        count = real_count(mask) if axis is None else ops.sum(ops.cast(mask, "int32"), axes)
    return divide_by_count(ops.sum(real, axes), count)


def real_count(mask: Tensor) -> Tensor:
    """The number of true entries, over all replicas."""
    return sum_over_replicas(lean.cast(lean.count_true(mask), "float32"))


def divide_by_count(total: Tensor, count: float | Tensor) -> Tensor:
    if isinstance(count, int | float) and count < 0:
        raise ValueError(f"`count` must not be negative, but it is {count}.")
    count = lean.cast(count, dtype_of(total))
    # With nothing real the total is 0 already, and so is the result.
    return total / (count + lean.cast(count == 0, dtype_of(total)))


def as_tensor(value: Tensor) -> Tensor:
    return value if isinstance(value, keras.KerasTensor) else ops.convert_to_tensor(value)


def dtype_of(tensor: Tensor) -> str:
    return str(keras.backend.standardize_dtype(tensor.dtype))


def wide_dtype(tensor: Tensor) -> str:
    """The type to accumulate in."""
    return "float64" if dtype_of(tensor) == "float64" else "float32"


def matching(name: str, tensor: Tensor, other_name: str, other: Tensor, rank: int) -> Tensor:
    """`tensor`, checked to have the shape of the first `rank` axes of `other`."""
    shape, expected = tuple(tensor.shape), tuple(other.shape)[:rank]
    if len(shape) != len(expected) or any(
        None not in sizes and sizes[0] != sizes[1] for sizes in zip(shape, expected, strict=True)
    ):
        raise ValueError(
            f"`{name}` has shape {shape}, which does not fit `{other_name}` of shape "
            f"{tuple(other.shape)}. Expected one entry for each position: shape {expected}."
        )
    if None in shape + expected and not isinstance(other, keras.KerasTensor):
        # Sizes known only at run time would broadcast in silence. XLA drops assertions, but
        # stacking refuses unequal shapes everywhere, and its error gives both.
        blank = ops.zeros(ops.shape(other)[:rank], tensor.dtype)
        return ops.cast(ops.sum(ops.stack([tensor, blank]), axis=0), tensor.dtype)
    return tensor


def _axes(axis: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    axes = tuple(axis) if isinstance(axis, Sequence) else (axis,)
    if not all(-rank <= each < rank for each in axes):
        raise ValueError(f"`axis` is {axis}, but `values` has only {rank} axes.")
    return tuple(each % rank for each in axes)
