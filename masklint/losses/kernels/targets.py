"""Checks labels, mask and weights against the predictions, and flattens them to one row each."""

from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from masklint.losses.backends import Tensor, backend, dtype_of, wide_dtype
from masklint.losses.masks import as_tensor, divide_by_count, matching, real_count


class Targets(NamedTuple):
    labels: Tensor
    """Always inside the vocabulary, so that they are safe to index with."""
    mask: Tensor
    weights: Tensor
    """Each cost's share in the mean: 0 for padding, NaN for a real label that was invalid."""


def flat_targets(
    labels: Tensor,
    mask: Tensor,
    sample_weight: Tensor | None,
    count: float | Tensor | None,
    name: str,
    predictions: Tensor,
    vocabulary: int | Tensor,
) -> Targets:
    rank = len(predictions.shape) - 1

    def flat(tensor_name: str, given: Tensor) -> Tensor:
        tensor = backend.beside(predictions, given)
        if len(tensor.shape) == rank + 1 and tensor.shape[-1] == 1:
            tensor = ops.squeeze(tensor, -1)
        return backend.reshape(matching(tensor_name, tensor, name, predictions, rank), (-1,))

    labels, mask = flat("labels", narrowed(labels)), backend.cast(flat("mask", mask), "bool")
    dtype = wide_dtype(predictions)
    weights = backend.cast(mask, dtype)
    if sample_weight is not None:
        weights = backend.where(
            mask, backend.cast(flat("sample_weight", sample_weight), dtype), weights
        )
    weights = divide_by_count(weights, real_count(mask) if count is None else count)
    classes, unknown = class_indices(labels, vocabulary)
    return Targets(classes, mask, backend.where(mask & unknown, float("nan"), weights))


def narrowed(labels: Tensor) -> Tensor:
    """On JAX and torch, conversion narrows to 32 bits, which could wrap a bad label into range."""
    if isinstance(labels, np.ndarray) and labels.dtype == "int64":
        return labels.clip(-(2**31), 2**31 - 1)
    return labels


def class_indices(labels: Tensor, vocabulary: int | Tensor) -> tuple[Tensor, Tensor]:
    """The labels as indices that are in range, and which of them were no valid class."""
    indices = backend.cast(labels, backend.index_dtype)
    classes = backend.clip(indices, 0, vocabulary - 1)
    unknown = classes != indices
    if dtype_of(labels) != backend.index_dtype:
        # Fractions, NaN and integers too large for an index do not survive the cast.
        unknown = unknown | (backend.cast(indices, dtype_of(labels)) != labels)
    return classes, unknown


def scores(name: str, tensor: Tensor) -> Tensor:
    """`tensor`, checked to be floating point and to have a last axis to score along."""
    tensor = as_tensor(tensor)
    if not keras.backend.is_float_dtype(dtype_of(tensor)):
        raise ValueError(
            f"`{name}` must be floating point, but it is {dtype_of(tensor)}. "
            "Note that the labels come first."
        )
    if len(tensor.shape) == 0 or tensor.shape[-1] == 0:
        raise ValueError(f"`{name}` needs a non-empty last axis; its shape is {tensor.shape}.")
    return tensor


def as_rows(tensor: Tensor) -> Tensor:
    return backend.reshape(tensor, (-1, last_size(tensor)))


def last_size(tensor: Tensor) -> int | Tensor:
    size = tensor.shape[-1]
    return ops.shape(tensor)[-1] if size is None else size
