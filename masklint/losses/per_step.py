"""A user's per-step loss or metric function, run so that padding cannot reach it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
from keras import ops

from masklint.losses.backends import Tensor
from masklint.losses.keras_internals import get_keras_mask
from masklint.losses.masks import matching, wide_dtype
from masklint.losses.targets import class_indices

Identifier: TypeAlias = str | Callable[..., Tensor]

# These take class indices, and on some backends score one outside the vocabulary in silence.
_TAKE_INDICES = (
    keras.losses.sparse_categorical_crossentropy,
    keras.metrics.sparse_categorical_accuracy,
    keras.metrics.sparse_top_k_categorical_accuracy,
)
# These give a constant if the last axis has one entry.
_COMPARE_CLASSES = (
    *_TAKE_INDICES,
    keras.losses.categorical_crossentropy,
    keras.losses.categorical_focal_crossentropy,
    keras.losses.cosine_similarity,
    keras.metrics.categorical_accuracy,
)


class PerStep:
    """Wraps a loss name, a function of `(y_true, y_pred)` or a `keras.losses.Loss`."""

    def __init__(self, identifier: Identifier) -> None:
        self.identifier = identifier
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
        self.function = resolved.call if is_object else resolved
        self.name: str = getattr(resolved, "name", getattr(resolved, "__name__", "value"))
        plain = getattr(resolved, "fn", resolved)
        self.takes_indices = plain in _TAKE_INDICES
        self.compares_classes = plain in _COMPARE_CLASSES
        self.ignored_class = (
            resolved.get_config()["ignore_class"]
            if isinstance(resolved, keras.losses.SparseCategoricalCrossentropy)
            else None
        )

    def config(self) -> Any:
        return keras.saving.serialize_keras_object(self.identifier)

    def __call__(self, y_true: Tensor, y_pred: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The value of each step, and the mask less any step that the function itself ignores."""
        rank, dtype = len(mask.shape), wide_dtype(y_pred)
        if self.compares_classes and y_pred.shape[-1] == 1:
            raise ValueError(
                f"`{self.name}` needs predictions of shape (batch, time, classes), but they hold "
                f"one number for each step of shape {tuple(mask.shape)}."
            )
        if len(y_true.shape) == rank and y_pred.shape[-1] == 1:
            y_true = ops.expand_dims(y_true, -1)
        mask = matching("mask", mask, "y_true", y_true, rank)
        unknown = None
        if self.takes_indices:
            y_true = ops.reshape(y_true, ops.shape(mask))
            if self.ignored_class is not None:
                mask = mask & (ops.cast(y_true, "int32") != self.ignored_class)
            y_true, unknown = class_indices(y_true, ops.shape(y_pred)[-1])

        real = _select(mask, y_pred, dtype)
        # Keras' cross-entropies go back to the logits behind a softmax or sigmoid, for precision.
        if (logits := getattr(y_pred, "_keras_logits", None)) is not None:
            real._keras_logits = _select(mask, logits, dtype)
        values = self.function(_select(mask, y_true, dtype), real)

        own_mask, values = get_keras_mask(values), ops.convert_to_tensor(values)
        if len(values.shape) < rank:
            raise ValueError(
                f"`{self.name}` must give one value for each step, shape {tuple(mask.shape)}, but "
                f"gave shape {tuple(values.shape)}. Reduce over the last axis only (`axis=-1`)."
            )
        values = ops.cast(values, dtype)
        if len(values.shape) > rank:
            values = ops.mean(values, axis=tuple(range(rank, len(values.shape))))
        mask = matching("mask", mask, self.name, values, rank)
        if own_mask is not None:
            mask = mask & own_mask
        if unknown is not None:
            values = values * ops.where(mask & unknown, float("nan"), 1.0)
        return values, mask


def _select(mask: Tensor, tensor: Tensor, dtype: str) -> Tensor:
    """Zeros in place of padding. This also stops a NaN gradient there from flowing back."""
    for _ in range(len(tensor.shape) - len(mask.shape)):
        mask = ops.expand_dims(mask, -1)
    return ops.where(mask, ops.cast(tensor, dtype), 0.0)
