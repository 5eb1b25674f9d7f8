"""The few steps that `keras.ops` cannot express, or only by copying a whole matrix.

A function that says "consumes" may overwrite its first argument, so the caller must own it.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import keras
import numpy as np
from keras import ops

Tensor: TypeAlias = Any
Kernel: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Kernel)

BACKEND: str = keras.backend.backend()

if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "torch":
    import torch
elif BACKEND == "jax":
    import jax
else:
    raise ImportError(f"masklint.losses runs on TensorFlow, JAX or torch, not on {BACKEND}.")


def under_xla() -> bool:
    """Whether operations fuse and shapes are fixed, rather than each running on its own."""
    if BACKEND == "tensorflow":
        return tf.__internal__.get_enclosing_xla_context() is not None
    return BACKEND == "jax"


def on_gpu(tensor: Tensor) -> bool:
    """Whether work on `tensor` is likely to run on an accelerator. Plans differ only in speed."""
    if BACKEND == "tensorflow":
        return bool(tf.config.get_visible_devices("GPU"))
    return not tensor.is_cpu if BACKEND == "torch" else jax.default_backend() != "cpu"


def outside_torch_compile(function: _Function) -> _Function:
    """For work whose shapes follow the mask, which `torch.compile` would compile for each batch."""
    return cast(_Function, torch.compiler.disable(function)) if BACKEND == "torch" else function


def serial_loop(more: Kernel, body: Kernel, state: tuple[Tensor, ...]) -> Any:
    """`ops.while_loop`, holding no more than one turn's tensors at a time."""
    if BACKEND == "tensorflow":
        # Its default overlaps ten turns, and a persistent tape would keep them all.
        return map(tf.stop_gradient, tf.while_loop(more, body, state, parallel_iterations=1))
    if BACKEND == "torch":
        # Keras' would move the counter to the GPU, and wait for it on every turn.
        while more(*state):
            state = body(*state)
        return state
    return ops.while_loop(more, body, state)


def replica_count() -> int:
    """How many `tf.distribute` replicas run the calling code side by side."""
    context = tf.distribute.get_replica_context() if BACKEND == "tensorflow" else None
    return 1 if context is None else int(context.num_replicas_in_sync)


def sum_over_replicas(value: Tensor) -> Tensor:
    if replica_count() == 1:
        return value
    return tf.distribute.get_replica_context().all_reduce("SUM", ops.stop_gradient(value))


def pick(matrix: Tensor, columns: Tensor) -> Tensor:
    """`matrix[i, columns[i]]` for every row."""
    if BACKEND == "tensorflow":
        return tf.gather_nd(matrix, _cells(columns))
    if BACKEND == "torch":
        return matrix.gather(1, columns.unsqueeze(1)).squeeze(1)
    return ops.take_along_axis(matrix, columns[:, None], axis=1)[:, 0]


def take_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    """`matrix[rows]`, for rows known to be in range."""
    if BACKEND == "tensorflow":
        return tf.gather(matrix, rows)
    if BACKEND == "torch":
        return torch.index_select(matrix, 0, rows, out=_torch_buffer(matrix, len(rows)))
    return matrix.at[rows].get(mode="clip")


def true_rows(mask: Tensor) -> Tensor:
    """Where a flat mask is true. Not under XLA."""
    return mask.nonzero().squeeze(1) if BACKEND == "torch" else ops.nonzero(mask)[0]


def blank_like(matrix: Tensor, dtype: str) -> Tensor:
    """Zeros for `put_rows` to fill."""
    if BACKEND == "tensorflow" and not under_xla():
        # A fresh buffer on every run. Plain zeros may become a constant that all runs share.
        zeros = tf.raw_ops.Empty(shape=tf.shape(matrix), dtype=dtype, init=True)
        return tf.ensure_shape(zeros, matrix.shape)
    if BACKEND == "torch":
        return matrix.new_zeros(matrix.shape, dtype=getattr(torch, dtype))
    return ops.zeros_like(matrix, dtype)


def put_rows(matrix: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Consumes `matrix`, which comes from `blank_like`, and sets `matrix[rows] = values`."""
    if BACKEND == "tensorflow" and not under_xla():
        return tf.raw_ops.InplaceUpdate(x=matrix, i=rows, v=values)
    if BACKEND == "torch":
        return matrix.index_copy_(0, rows, values)
    return ops.scatter_update(matrix, rows[:, None], values)


def put_cells(matrix: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    """Consumes `matrix` and sets `matrix[i, columns[i]] = values[i]`."""
    if BACKEND == "torch":
        return matrix.scatter_(1, columns.unsqueeze(1), values.unsqueeze(1))
    return ops.scatter_update(matrix, _cells(columns), values)


def put_cells_of_chunk(matrix: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    """`put_cells` without the copy that TensorFlow's scatter makes, for a turn of `serial_loop`.

    Outside a loop, graph optimisers could make `matrix` a constant, or the caller's own.
    """
    if BACKEND != "tensorflow" or under_xla():
        return put_cells(matrix, columns, values)
    shape = tf.shape(matrix)
    cells = tf.range(shape[0]) * shape[1] + columns
    flat = tf.raw_ops.InplaceUpdate(x=tf.reshape(matrix, (-1,)), i=cells, v=values)
    return tf.ensure_shape(tf.reshape(flat, shape), matrix.shape)


def scale_rows(matrix: Tensor, scales: Tensor, dtype: str) -> Tensor:
    """Consumes `matrix` and scales its rows. A scale of 0 clears the row, even of NaN.

    Not for JAX, which always runs under XLA and selects at no cost.
    """
    if BACKEND == "tensorflow":
        return tf.cast(tf.math.multiply_no_nan(matrix, scales[:, None]), dtype)
    cleared = true_rows(scales == 0)
    scaled = torch.mul(matrix, scales.unsqueeze(1), out=room_for(matrix, dtype))
    return scaled.index_fill_(0, cleared, 0)


def scaled(tensor: Tensor, factor: Tensor, dtype: str) -> Tensor:
    """`tensor * factor`, rounded to `dtype` in the same pass."""
    if BACKEND == "torch":
        result = tensor.new_empty(tensor.shape, dtype=getattr(torch, dtype))
        return torch.mul(tensor, factor, out=result)
    return ops.cast(tensor * factor, dtype)


def room_for(matrix: Tensor, dtype: str) -> Tensor:
    """Where torch can write a result that replaces `matrix`: itself, if it is of `dtype`."""
    wanted = getattr(torch, dtype)
    return matrix if matrix.dtype == wanted else torch.empty_like(matrix, dtype=wanted)


def _cells(columns: Tensor) -> Tensor:
    return ops.stack([ops.arange(ops.shape(columns)[0], dtype="int32"), columns], axis=1)


def _torch_buffer(matrix: Tensor, length: int) -> Tensor | None:
    """Room for `length` rows of `matrix`, or `None` to leave the allocation to torch.

    Torch maps each large CPU tensor anew in 4 KiB pages, and faulting those in takes several
    times as long as the copy that fills them. NumPy asks the system for huge pages.
    """
    shape = (length, *matrix.shape[1:])
    size = math.prod(shape) * matrix.element_size()
    if not matrix.is_cpu or size < 2**24:
        return None
    return torch.from_numpy(np.empty(size, np.uint8)).view(matrix.dtype).view(shape)
