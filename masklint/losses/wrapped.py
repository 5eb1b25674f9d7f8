"""A user's loss or metric function, run so that padding cannot reach it."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any, NoReturn

import keras
import numpy as np
from keras import ops

from masklint.internals import get_keras_mask, logits_behind, set_logits_behind
from masklint.losses import trials
from masklint.losses.backends import Tensor, backend, wide_dtype
from masklint.losses.kernels.targets import class_indices
from masklint.losses.masks import masked_mean, matching, zero_padding
from masklint.losses.steps import Steps

type Identifier = str | Callable[..., Tensor]

# Keras' own functions, by name, since not every release has them all.
# These take class indices, and on some backends score one outside the vocabulary in silence.
_TAKE_INDICES = {
    "categorical_generalized_cross_entropy",
    "sparse_categorical_accuracy",
    "sparse_categorical_crossentropy",
    "sparse_categorical_focal_crossentropy",
    "sparse_top_k_categorical_accuracy",
}
# These give a constant if the last axis has one entry.
_COMPARE_CLASSES = _TAKE_INDICES | {
    "categorical_accuracy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "cosine_similarity",
}
# These are made of sums to which a target and a prediction of 0 add nothing.
_IGNORE_ZEROS = {"dice", "tversky"}
_CANNOT_BE_MASKED = {
    "ctc": "it aligns labels with all frames, padded ones too. Use `MaskedCTC`",
    "circle": "it compares the rows of a batch with each other, and has no steps",
}
_TAKE_A_MASK = (
    "To look at a whole row, give the function a `mask` parameter and leave out the steps where "
    "it is false."
)


class WrappedFunction:
    """Wraps a loss name, a function of `(y_true, y_pred)` or a `keras.losses.Loss`."""

    def __init__(self, identifier: Identifier) -> None:
        resolved = keras.losses.get(identifier)
        if isinstance(resolved, type | keras.metrics.Metric) or not callable(resolved):
            raise ValueError(
                "Expected a loss name, a `keras.losses.Loss` instance or a function of "
                f"(y_true, y_pred) that gives one value for each step, but got {identifier!r}."
            )
        is_object = isinstance(resolved, keras.losses.Loss)
        if is_object and type(resolved).call is keras.losses.Loss.call:
            raise ValueError(f"{type(resolved).__name__} has no per-step `call` to mask.")
        # `call` comes before the object's own reduction, so nothing is scaled twice.
        self._function = resolved.call if is_object else resolved
        self.name: str = getattr(resolved, "name", getattr(resolved, "__name__", "value"))

        plain = getattr(resolved, "fn", resolved)
        self._keras_name = getattr(plain, "__name__", None) if is_from_keras(plain) else None
        if self._keras_name in _CANNOT_BE_MASKED:
            self._refuse(f"{_CANNOT_BE_MASKED[self._keras_name]}.")
        config = resolved.get_config() if is_object and is_from_keras(resolved) else {}
        self.ignored_class = config.get("ignore_class")
        self._axis = config.get("axis")

        known = self._keras_name is not None and is_from_keras(self._function)
        self._mask_by_name = "mask" in _parameters(self._function)
        self._mask_in_targets = not (known or self._mask_by_name) and (
            trials.reads_mask_from_targets(self._function)
        )
        self.sees_whole_rows = (
            self._mask_by_name or self._mask_in_targets or self._keras_name in _IGNORE_ZEROS
        )
        self._needs_trial = not known or self._axis not in (None, -1)

    def __call__(self, steps: Steps) -> tuple[Tensor, Tensor, Tensor | None]:
        """The values, their mask and their weights: one for each step, or one for each row."""
        y_true, y_pred, mask, weights, _ = steps
        rank, dtype = len(mask.shape), wide_dtype(y_pred)
        if self._keras_name in _COMPARE_CLASSES and y_pred.shape[-1] == 1:
            raise ValueError(
                f"`{self.name}` needs predictions of shape (batch, time, classes), but they hold "
                f"one number for each step of shape {tuple(mask.shape)}."
            )
        if len(y_true.shape) == rank and y_pred.shape[-1] == 1:
            y_true = ops.expand_dims(y_true, -1)
        mask = matching("mask", mask, "y_true", y_true, rank)
        unknown = None
        if self._keras_name in _TAKE_INDICES:
            y_true = ops.reshape(y_true, ops.shape(mask))
            if self.ignored_class is not None:
                mask = mask & (ops.cast(y_true, "int32") != self.ignored_class)
            y_true, unknown = class_indices(y_true, ops.shape(y_pred)[-1])

        y_true, real = zero_padding(y_true, mask, dtype), zero_padding(y_pred, mask, dtype)
        # Keras' cross-entropies go back to the logits behind a softmax or sigmoid, for precision.
        logits = logits_behind(y_pred)
        if logits is not None:
            set_logits_behind(real, zero_padding(logits, mask, dtype))
        if self.sees_whole_rows and (steps.added_axis or self._mask_in_targets):
            y_true, real = without_feature_axis(y_true, rank), without_feature_axis(real, rank)
        with backend.without_replicas():
            values = self._run(y_true, real, mask)
        own_mask, values = get_keras_mask(values), ops.cast(values, dtype)

        if len(values.shape) < rank and not self.sees_whole_rows:
            raise ValueError(
                f"`{self.name}` must give one value for each step, shape {tuple(mask.shape)}, but "
                f"gave shape {tuple(values.shape)}. Reduce over the last axis only (`axis=-1`). "
                + _TAKE_A_MASK
            )
        if self._needs_trial and rank > 1:
            self._try_out(y_true, real, rank, steps.added_axis)
        if len(values.shape) == 0:
            # Batches and replicas then count by their real steps.
            values = ops.broadcast_to(values, ops.shape(mask))
        elif self._is_per_row(values, mask):
            step_axes = tuple(range(1, rank))
            weights = None if weights is None else masked_mean(weights, mask, step_axes)
            mask, rank = ops.any(mask, axis=step_axes), 1
        if len(values.shape) > rank:
            values = ops.mean(values, axis=tuple(range(rank, len(values.shape))))
        mask = matching("mask", mask, self.name, values, rank)
        if own_mask is not None:
            mask = mask & own_mask
        if unknown is not None:
            values = values * ops.where(mask & unknown, float("nan"), 1.0)
        return values, mask, weights

    def _run(self, y_true: Tensor, y_pred: Tensor, mask: Tensor) -> Tensor:
        if self._mask_by_name:
            return self._function(y_true, y_pred, mask=mask)
        targets = {"labels": y_true, "mask": mask} if self._mask_in_targets else y_true
        return self._function(targets, y_pred)

    def _is_per_row(self, values: Tensor, mask: Tensor) -> bool:
        if not self.sees_whole_rows or len(mask.shape) == 1:
            return False
        if self._keras_name in _IGNORE_ZEROS and self._axis is not None:
            return 1 in np.atleast_1d(self._axis) or len(values.shape) == 1
        return len(values.shape) < len(mask.shape) or values.shape[1] == 1 != mask.shape[1]

    @backend.as_written
    def _try_out(self, y_true: Tensor, y_pred: Tensor, rank: int, added_axis: bool) -> None:
        """Refuse a function that padding changes although it holds zeros."""
        if (results := trials.padded_and_not(self._run, y_true, y_pred, rank)) is not None:
            alone, padded = results
            if alone.shape != padded.shape and min(alone.ndim, padded.ndim) >= rank:
                # As in `__call__`, the axes after the steps are averaged.
                features = tuple(range(rank, alone.ndim))
                alone, padded = alone.mean(features), padded.mean(features)[:, : alone.shape[1]]
            if not trials.same(alone, padded):
                self._refuse(
                    "it is given the mask, but its values still change when padding is added."
                    if self._mask_by_name or self._mask_in_targets
                    else f"its values at real steps change when padding is added. {_TAKE_A_MASK}"
                )
            if added_axis and not self.sees_whole_rows and self._compares_steps(alone, y_pred):
                self._refuse(
                    "it compares the entries of the last axis, which here are the steps. "
                    + _TAKE_A_MASK
                )
        self._needs_trial = False

    def _compares_steps(self, each_alone: np.ndarray, y_pred: Tensor) -> bool:
        """Whether the function gives a constant for a single step, but not for a row of them."""
        if not np.all(each_alone == each_alone.flat[0]):
            return False
        row = y_pred[..., 0]
        results = trials.padded_and_not(self._run, row, row, len(row.shape))
        return results is not None and not np.allclose(results[0], each_alone.flat[0])

    def _refuse(self, cause: str) -> NoReturn:
        raise ValueError(f"`{self.name}` cannot be masked: {cause}")


def is_from_keras(thing: object) -> bool:
    return (getattr(thing, "__module__", None) or "").startswith("keras.")


def without_feature_axis(tensor: Tensor, rank: int) -> Tensor:
    has_one = len(tensor.shape) == rank + 1 and tensor.shape[-1] == 1
    return ops.squeeze(tensor, -1) if has_one else tensor


def _parameters(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters)[2:]
    except ValueError:
        return []
