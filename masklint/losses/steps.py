"""Finds the real steps in what `fit` hands to a loss or a metric."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
from keras import ops

from masklint.internals import get_keras_mask, set_keras_mask
from masklint.losses.backends import Tensor, backend, dtype_of
from masklint.losses.masks import as_tensor, matching


@dataclass(frozen=True, eq=False)
class Projection:
    """Logits not yet computed. No tuple, so that Keras passes it along as one prediction."""

    hidden: Tensor
    kernel: Tensor
    bias: Tensor | None = None
    mask: Tensor | None = None

    @property
    def shape(self) -> tuple[int | None, ...]:
        return (*self.hidden.shape[:-1], self.kernel.shape[1])

    def logits(self) -> Tensor:
        logits = ops.matmul(self.hidden, self.kernel)
        if self.bias is not None:
            logits = ops.add(logits, self.bias)
        set_keras_mask(logits, self.mask)
        return logits

    def check_gives_logits(self, owner: str, from_logits: bool | None) -> None:
        if from_logits is False:
            raise ValueError(
                f"`{owner}` has `from_logits=False`, but the model's head gives logits."
            )


class Steps(NamedTuple):
    y_true: Tensor
    y_pred: Any
    """A tensor or a `Projection`. Has one axis more than `mask`, for features or classes."""
    mask: Tensor
    weights: Tensor | None
    """The shape of `mask`."""
    added_axis: bool = False
    """Whether the last axis of `y_pred` was added here, because it had one number a step."""


@backend.as_written
def find_steps(
    owner: str,
    y_true: Tensor,
    y_pred: Tensor | Projection,
    sample_weight: Tensor | None,
    pad_value: float | None,
) -> Steps:
    """A step is real unless the attached mask, the pad value or a weight of 0 says otherwise."""
    given = None
    if isinstance(y_true, dict):
        if not {"labels"} <= y_true.keys() <= {"labels", "mask"}:
            raise ValueError(
                f"`{owner}` takes one tensor of targets, or a dict of 'labels' and 'mask', but "
                f"got the keys {list(y_true)}."
            )
        y_true, given = y_true["labels"], y_true.get("mask")
    y_true, added_axis = as_tensor(y_true), False
    if isinstance(y_pred, Projection):
        attached, features = y_pred.mask, y_pred.hidden
    else:
        attached, features = get_keras_mask(y_pred), as_tensor(y_pred)
        if added_axis := _lacks_feature_axis(y_true, features, attached):
            features = ops.expand_dims(features, -1)
        y_pred = features
    rank = len(features.shape) - 1

    def per_step(name: str, tensor: Tensor) -> Tensor:
        tensor = matching(name, tensor, "y_pred", features, min(len(tensor.shape), rank))
        tensor = ops.reshape(tensor, (*ops.shape(tensor), *[1] * (rank - len(tensor.shape))))
        return ops.broadcast_to(tensor, ops.shape(features)[:rank])

    masks = [
        per_step("mask", ops.cast(each, "bool")) for each in (attached, given) if each is not None
    ]
    weights = None
    if pad_value is not None:
        differs = differs_from(y_true, pad_value)
        if len(y_true.shape) == rank + 1:
            differs = ops.any(differs, axis=-1)
        masks.append(matching("y_true", differs, "y_pred", features, rank))
    marks_padding = bool(masks)
    if sample_weight is not None:
        weights = ops.cast(sample_weight, "float32")
        while len(weights.shape) > 1 and weights.shape[-1] == 1 and not _fits(weights, features):
            weights = ops.squeeze(weights, -1)
        # A weight for each whole row says nothing about where its padding is.
        marks_padding = marks_padding or len(weights.shape) >= min(rank, 2)
        weights = per_step("sample_weight", weights)
        masks.append(weights != 0)
    if not marks_padding:
        raise ValueError(
            f"`{owner}` cannot tell padding from real steps: no mask is attached to the "
            "prediction, and there is no `pad_value` or per-step `sample_weight`. Pass "
            "`pad_value=`, the target that marks padding. If the model makes a mask, a layer or "
            "an operation has dropped it, and `masklint audit` finds which."
        )
    mask = masks[0]
    for other in masks[1:]:
        mask = mask & other
    return Steps(y_true, y_pred, mask, weights, added_axis)


def checked_pad_value(pad_value: float | str | None) -> float | None:
    """`pad_value` as a plain number. Configs spell NaN and infinity as text, which JSON allows."""
    if pad_value is None:
        return None
    if isinstance(pad_value, numbers.Integral):
        return int(pad_value)
    if isinstance(pad_value, numbers.Real) or pad_value in ("nan", "inf", "-inf"):
        return float(pad_value)
    raise ValueError(f"`pad_value` must be a number or None, but it is {pad_value!r}.")


def pad_value_config(pad_value: float | None) -> float | str | None:
    return pad_value if pad_value is None or math.isfinite(pad_value) else str(pad_value)


def _lacks_feature_axis(y_true: Tensor, y_pred: Tensor, attached: Tensor | None) -> bool:
    """Whether `y_pred` is one number a step, `(batch, time)`, with no axis to reduce."""
    rank = len(y_pred.shape)
    if attached is not None:
        return len(attached.shape) == rank
    if rank == 2 and len(y_true.shape) == 2:
        return bool(y_true.shape[1] != 1)
    return rank < 2 or len(y_true.shape) > rank


def _fits(weights: Tensor, features: Tensor) -> bool:
    """Whether the weights' last axis of one is a real axis of steps, which is that short."""
    rank = len(weights.shape)
    return rank < len(features.shape) and features.shape[rank - 1] == 1


def differs_from(y_true: Tensor, pad_value: float) -> Tensor:
    if not keras.backend.is_float_dtype(dtype_of(y_true)):
        y_true = ops.cast(y_true, "float32")
    if math.isnan(pad_value):
        return ~ops.isnan(y_true)
    return y_true != ops.convert_to_tensor(float(pad_value), dtype_of(y_true))
