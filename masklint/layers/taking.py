"""Taking steps out of each row, in the way that trains fastest on each backend."""

import math
from typing import Any

import keras
from keras import ops


def take_steps(values: Any, index: Any, wanted: Any, fill: float = 0) -> Any:
    """`values[row, index[row, step]]` where `wanted`, else `fill`. No step may be wanted twice."""
    backend = keras.backend.backend()
    if backend == "torch":
        return _take_on_torch(values, index, wanted, fill)
    batch, steps, *features = ops.shape(values)
    table = ops.reshape(values, (batch * steps, math.prod(features)))
    rows = ops.reshape(index + ops.arange(batch, dtype="int32")[:, None] * steps, (-1,))
    wanted, filler = ops.reshape(wanted, (-1,)), ops.cast(fill, values.dtype)
    if backend == "tensorflow" and values.dtype.is_floating:
        taken = _take_on_tensorflow(table, ops.where(wanted, rows + 1, 0), filler)
    else:
        taken = ops.where(wanted[:, None], ops.take(table, rows, axis=0), filler)
    return ops.reshape(taken, (batch, ops.shape(index)[1], *features))


def _take_on_torch(values: Any, index: Any, wanted: Any, fill: float) -> Any:
    import torch

    # One more row for `fill` costs a plain copy, which is far quicker than `where`.
    batch, steps, *features = values.shape
    table = torch.cat([values.flatten(0, 1), values.new_full((1, *features), fill)])
    rows = index + torch.arange(batch, device=values.device)[:, None] * steps
    rows = torch.where(wanted, rows, batch * steps)
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _take_on_tensorflow(table: Any, numbers: Any, filler: Any) -> Any:
    """The rows of `table` are numbered from 1, and 0 stands for a row of `filler`."""
    import tensorflow as tf

    count, width = ops.shape(table)

    def take(rows: Any, chosen: Any, value: Any) -> Any:
        return tf.gather(tf.concat([tf.fill((1, width), value), rows], 0), chosen)

    def with_gradient(rows: Any) -> Any:
        # The gradient takes the rows back. TensorFlow's own adds them up one at a time.
        def gradient(upstream: Any) -> Any:
            places = tf.range(1, tf.size(numbers) + 1)
            back = tf.math.unsorted_segment_sum(places, numbers - 1, count)
            return take(tf.convert_to_tensor(upstream), back, tf.zeros_like(filler))

        return take(rows, numbers, filler), gradient

    return tf.custom_gradient(with_gradient)(table)
