"""The `keras.ops` functions that every call of a kernel needs, without their cost on torch.

The other backends trace them once. On torch each call looks for symbolic tensors and standardises
types, which takes several times as long as the operation does on a batch's labels or mask.
"""

import math

from keras import ops

from masklint.losses.backends import BACKEND, Kernel, Tensor

if BACKEND == "torch":
    import torch

    INDEX = "int64"
    clip, concatenate, cumsum = torch.clamp, torch.cat, torch.cumsum
    log, reshape, softmax, some = torch.log, torch.reshape, torch.softmax, torch.any
    transpose, where = torch.t, torch.where
else:
    INDEX = "int32"
    clip, concatenate, cumsum = ops.clip, ops.concatenate, ops.cumsum
    log, reshape, softmax, some = ops.log, ops.reshape, ops.softmax, ops.any
    transpose, where = ops.transpose, ops.where


def beside(other: Tensor, value: Tensor) -> Tensor:
    """`value` as a tensor on the device of `other`."""
    if BACKEND == "torch" and isinstance(value, torch.Tensor):
        return value.to(other.device)
    return ops.convert_to_tensor(value)


def cast(tensor: Tensor, dtype: str) -> Tensor:
    if BACKEND == "torch" and isinstance(tensor, torch.Tensor):
        return tensor.to(getattr(torch, dtype))
    return ops.cast(tensor, dtype)


def cond(condition: bool | Tensor, then: Kernel, otherwise: Kernel) -> Tensor:
    if BACKEND == "torch" or isinstance(condition, bool):
        return then() if condition else otherwise()
    return ops.cond(condition, then, otherwise)


def count_true(mask: Tensor) -> Tensor:
    if BACKEND == "torch" and isinstance(mask, torch.Tensor):
        return mask.count_nonzero()
    return ops.sum(ops.cast(mask, "int32"))


def dot(left: Tensor, right: Tensor) -> Tensor:
    # Autocast would round a product of vectors, as it does one of matrices.
    return (left * right).sum() if BACKEND == "torch" else ops.sum(left * right)


def without_junk(matrix: Tensor, mask: Tensor) -> Tensor:
    """`matrix` with nothing in its padded rows that a factor of 0 would fail to cancel."""
    # Reading is much cheaper than copying, and a norm shows up huge values too.
    if (
        BACKEND == "torch"
        and matrix.is_cpu
        and math.isfinite(torch.linalg.vector_norm(matrix.detach()))
    ):
        return matrix
    return where(mask[:, None], matrix, 0.0)


def sparse_cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    if BACKEND == "torch":
        return torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
