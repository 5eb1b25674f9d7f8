"""Metrics that weigh every real step alike, whatever batch it came in.

The registered names and the config keys are in users' saved models, and must never change.
"""

from typing import Any

import keras
from keras import ops

from masklint.losses import backends, products
from masklint.losses.backends import Tensor
from masklint.losses.chunks import State, fold_real_rows
from masklint.losses.keras_internals import in_symbolic_scope
from masklint.losses.linear_cross_entropy import checked_projection, chunk_rows
from masklint.losses.masks import divide_by_count, matching
from masklint.losses.per_step import Identifier, PerStep
from masklint.losses.steps import Projection, checked_pad_value, find_steps, pad_value_config
from masklint.losses.targets import as_rows


class RealStepMean(keras.metrics.Mean):  # type: ignore[misc]
    """The base of the masked metrics. It takes a `Projection` as well as a prediction."""

    def __init__(self, per_step: PerStep, pad_value: float | None, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self._per_step = per_step
        self.pad_value = checked_pad_value(pad_value)

    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> None:
        # Keras builds its metrics on placeholders, which carry no mask.
        if in_symbolic_scope():
            return
        y_true, y_pred, mask, weights = find_steps(
            self.name, y_true, y_pred, sample_weight, self.pad_value
        )
        if weights is None:
            weights = ops.cast(mask, "float32")
        if isinstance(y_pred, Projection):
            total, weight = self._sums_by_chunk(y_true, y_pred, mask, weights)
        else:
            total, weight = self._sums(y_true, y_pred, mask, weights)
        super().update_state(divide_by_count(total, weight), sample_weight=weight)

    def _sums(self, y_true: Tensor, y_pred: Tensor, mask: Tensor, weights: Tensor) -> State:
        values, mask = self._per_step(y_true, ops.stop_gradient(y_pred), mask)
        weighted = ops.cast(values, "float32") * weights
        return ops.sum(ops.where(mask, weighted, 0.0)), ops.sum(ops.where(mask, weights, 0.0))

    def _sums_by_chunk(
        self, y_true: Tensor, y_pred: Projection, mask: Tensor, weights: Tensor
    ) -> State:
        hidden, kernel, bias = (
            None if each is None else ops.stop_gradient(each)
            for each in checked_projection(y_pred.hidden, y_pred.kernel, y_pred.bias)
        )
        mask = matching("mask", mask, "y_true", y_true, len(mask.shape))
        labels, mask, weights = (ops.reshape(each, (-1,)) for each in (y_true, mask, weights))
        hidden = as_rows(hidden)

        def step(rows: Tensor, fresh: Tensor | None, sums: State) -> State:
            logits = products.product(backends.take_rows(hidden, rows), kernel, bias)
            if fresh is None:
                fresh = backends.take_rows(mask, rows)
            total, weight = self._sums(
                backends.take_rows(labels, rows), logits, fresh, backends.take_rows(weights, rows)
            )
            return sums[0] + total, sums[1] + weight

        zero = ops.zeros((), "float32")
        return fold_real_rows(mask, chunk_rows(kernel), step, (zero, zero))

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "pad_value": pad_value_config(self.pad_value)}


@keras.saving.register_keras_serializable(package="masklint")
class MaskedMetric(RealStepMean):
    """The mean of a per-step loss or metric function over all real steps seen.

    Args:
        fn: A loss name such as `"mae"`, a `keras.losses.Loss`, or a function of
            `(y_true, y_pred)` that gives one value for each step.
        pad_value: The target that marks padding, as for `MaskedLoss`.
    """

    def __init__(
        self, fn: Identifier, pad_value: float | None = None, name: str | None = None
    ) -> None:
        per_step = PerStep(fn)
        if pad_value is None:
            pad_value = per_step.ignored_class
        super().__init__(per_step, pad_value, name or f"masked_{per_step.name}")
        if isinstance(fn, str | keras.losses.Loss):
            self._direction = "down"

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "fn": self._per_step.config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "MaskedMetric":
        return cls(**{**config, "fn": keras.saving.deserialize_keras_object(config["fn"])})


@keras.saving.register_keras_serializable(package="masklint")
class MaskedAccuracy(RealStepMean):
    """The share of real steps whose label has the highest score."""

    def __init__(self, pad_value: float | None = None, name: str = "masked_accuracy") -> None:
        super().__init__(PerStep(keras.metrics.sparse_categorical_accuracy), pad_value, name)
        # Tells `EarlyStopping` and its kin which way is better.
        self._direction = "up"


@keras.saving.register_keras_serializable(package="masklint")
class MaskedPerplexity(RealStepMean):
    """The exponential of the mean cross-entropy over all real steps seen. Takes logits."""

    def __init__(self, pad_value: float | None = None, name: str = "masked_perplexity") -> None:
        cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        super().__init__(PerStep(cross_entropy), pad_value, name)
        self._direction = "down"

    def result(self) -> Tensor:
        return ops.exp(super().result())
