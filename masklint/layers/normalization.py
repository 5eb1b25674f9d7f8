"""Layers whose statistics leave padding out."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from masklint.layers.base import MaskedLayer, mask_of, saveable, with_mask
from masklint.layers.masking import differs
from masklint.layers.steps import Tensor, covering, lengths, select, widened

# How many entries `adapt` turns into float64 at a time.
ADAPT_CHUNK = 2**22


@saveable
class GroupNormalization(MaskedLayer, keras.layers.GroupNormalization):  # type: ignore[misc]
    """`keras.layers.GroupNormalization` with each row's mean and variance over its real steps."""

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return super().call(inputs)
        rank = len(inputs.shape)
        if rank == 2:
            return select(super().call(select(inputs, mask)), self._leading_mask(inputs, mask))
        moved = ops.moveaxis(inputs, self.axis, -1)
        batch, channels = ops.shape(moved)[0], moved.shape[-1]
        real = ops.reshape(covering(self._leading_mask(moved, mask), moved, rank - 1), (batch, -1))
        values = widened(select(ops.reshape(moved, (batch, -1, channels)), real))

        centred = select(values - self._group_mean(values, real), real)
        factor = ops.rsqrt(self._group_mean(centred * centred, real) + self.epsilon)
        if self.scale:
            factor = factor * ops.cast(self.gamma, values.dtype)
        outputs = centred * factor
        if self.center:
            outputs = select(outputs + ops.cast(self.beta, values.dtype), real)
        outputs = ops.reshape(ops.cast(outputs, self.compute_dtype), ops.shape(moved))
        return ops.moveaxis(outputs, -1, self.axis)

    def _group_mean(self, values: Tensor, real: Tensor) -> Tensor:
        """The mean of each channel's group, as `(batch, 1, channels)`. Padding must be 0."""
        channels = values.shape[-1]
        size = channels // self.groups
        sums = ops.reshape(ops.sum(values, axis=1), (-1, self.groups, size))
        means = ops.mean(sums, axis=-1) / ops.cast(ops.maximum(lengths(real), 1), values.dtype)
        means = ops.tile(ops.expand_dims(means, -1), (1, 1, size))
        return ops.reshape(means, (-1, 1, channels))


@saveable
class Normalization(MaskedLayer, keras.layers.Normalization):  # type: ignore[misc]
    """`keras.layers.Normalization` whose `adapt` leaves padding out. Padded steps give 0."""

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return super().call(inputs)
        mask = self._leading_mask(inputs, mask)
        return with_mask(select(super().call(inputs), mask), mask)

    def adapt(self, data: Any, mask: Any = None, mask_value: Any = None) -> None:
        """Takes the mean and the variance from the real steps of `data`.

        Args:
            data: An array or tensor, or a dataset or other iterable of batches. Of a batch
                `(x, y)`, `x` is used. A mask that a tensor carries is obeyed.
            mask: For an array or tensor: its leading axes, true at real steps.
            mask_value: Steps whose features all have this value are padding. It may be NaN.
        """
        if self.input_mean is not None:
            raise ValueError(
                f"Layer '{self.name}' was given `mean` and `variance`: it cannot adapt."
            )
        is_array = isinstance(data, np.ndarray) or ops.is_tensor(data)
        if mask is not None and not is_array:
            raise ValueError("`mask` goes with one array. For a dataset, pass `mask_value`.")
        if is_array and mask is None and mask_value is None and mask_of(data) is None:
            _warn_if_padded(data)
            super().adapt(data)
            return
        mean, variance = self._moments(_chunks([data] if is_array else data, mask, mask_value))
        self.set_weights([mean, variance, *self.get_weights()[2:]])
        self.finalize_state()

    def _moments(self, chunks: Iterable[tuple[Any, Any]]) -> tuple[Any, Any]:
        count: Any = 0
        mean: Any = 0.0
        squares: Any = 0.0
        for values, real in chunks:
            if not self.built:
                self.build((None, *values.shape[1:]))
            kept = {axis % values.ndim for axis in self.axis}
            axes = tuple(axis for axis in range(values.ndim) if axis not in kept)
            found = tuple(values.shape[axis] for axis in sorted(kept))
            if found != tuple(self.weights[0].shape):
                raise ValueError(
                    f"Layer '{self.name}' keeps statistics of shape {self.weights[0].shape}, but "
                    f"a batch of shape {values.shape} gives {found}."
                )
            # Merging centred sums stays exact where the mean is far larger than the spread.
            new = real.sum(axes, keepdims=True)
            new_mean = values.sum(axes, where=real, keepdims=True) / np.maximum(new, 1)
            new_squares = ((values - new_mean) ** 2).sum(axes, where=real, keepdims=True)
            share = new / np.maximum(count + new, 1)
            squares = squares + new_squares + (new_mean - mean) ** 2 * count * share
            mean, count = mean + (new_mean - mean) * share, count + new
        if not np.any(count):
            raise ValueError(f"Layer '{self.name}' cannot adapt: the data has no real steps.")
        variance = np.where(count > 0, squares / np.maximum(count, 1), 1.0)
        return mean.reshape(found), variance.reshape(found)


def _chunks(batches: Any, given: Any, mask_value: Any) -> Iterator[tuple[Any, Any]]:
    """Pieces of the data in float64, each with a mask of the same shape."""
    if isinstance(batches, keras.utils.PyDataset):
        batches = map(batches.__getitem__, range(len(batches)))
    for batch in batches:
        batch = batch[0] if isinstance(batch, tuple | list) else batch
        if not hasattr(batch, "shape"):
            raise TypeError(
                f"`adapt` needs an array or batches of arrays, but a batch is a {type(batch)}."
            )
        mask = mask_of(batch) if given is None else given
        # A dataset that is not batched gives single rows.
        values = np.atleast_2d(_array(batch))
        if mask is None and mask_value is None:
            _warn_if_padded(values)
        mask = np.ones(len(values), bool) if mask is None else _array(mask).astype(bool)
        if mask.shape != values.shape[: mask.ndim]:
            raise ValueError(
                f"`mask` has shape {mask.shape}, which is not how the data's shape "
                f"{values.shape} begins."
            )
        mask = mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim))
        rows = max(ADAPT_CHUNK * len(values) // max(values.size, 1), 1)
        for first in range(0, len(values), rows):
            chunk, real = values[first : first + rows], mask[first : first + rows]
            if mask_value is not None:
                found = _array(differs(ops.convert_to_tensor(chunk), mask_value))
                real = real & (found.any(-1, keepdims=True) if chunk.ndim > 2 else found)
            real = np.broadcast_to(real, chunk.shape)
            yield np.where(real, chunk.astype("float64"), 0.0), real


def _array(value: Any) -> Any:
    return ops.convert_to_numpy(value) if ops.is_tensor(value) else np.asarray(value)


def _warn_if_padded(data: Any) -> None:
    if len(data.shape) < 3 or data.shape[-1] < 2:
        return
    ends = np.stack([_array(data[:, 0]), _array(data[:, -1])])
    for name, found in (("0", ends == 0), ("float('nan')", np.isnan(ends))):
        if found.all(-1).any():
            warnings.warn(
                "Some rows seem to be padded, and `adapt` will count the padding. To leave it "
                f"out, pass `mask_value={name}` or `mask`.",
                stacklevel=1,
            )
