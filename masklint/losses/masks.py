"""Making masks, checking them against the values they cover, and averaging under them."""

from collections.abc import Sequence

import keras
from keras import ops

from masklint.losses.backends import Tensor, backend, dtype_of, wide_dtype


@backend.as_written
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


@backend.as_written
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
        axis: The axes to average over. `None` gives a scalar, which counts the real values of
            all replicas.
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
    total = ops.sum(real, axes)
    if axis is not None:
        in_row = ops.sum(ops.cast(mask, "int32"), axes) if count is None else count
        return divide_by_count(total, in_row)
    part = divide_by_count(total, real_count(mask) if count is None else count)
    return backend.join_replicas(part, count is not None)


def zero_padding(tensor: Tensor, mask: Tensor, dtype: str) -> Tensor:
    """Zeros in place of padding. This also stops a NaN gradient there from flowing back."""
    for _ in range(len(tensor.shape) - len(mask.shape)):
        mask = ops.expand_dims(mask, -1)
    return ops.where(mask, ops.cast(tensor, dtype), 0.0)


def real_count(mask: Tensor) -> Tensor:
    """The number of true entries, over all replicas."""
    return backend.sum_over_replicas(backend.cast(backend.count_true(mask), "float32"))


def divide_by_count(total: Tensor, count: float | Tensor) -> Tensor:
    if isinstance(count, int | float) and count < 0:
        raise ValueError(f"`count` must not be negative, but it is {count}.")
    count = backend.cast(count, dtype_of(total))
    # With nothing real the total is 0 already, and so is the result.
    return total / (count + backend.cast(count == 0, dtype_of(total)))


def as_tensor(value: Tensor) -> Tensor:
    return value if isinstance(value, keras.KerasTensor) else ops.convert_to_tensor(value)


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
