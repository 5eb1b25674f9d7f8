"""Metrics that weigh every real step alike, whatever batch it came in.

The registered names and the config keys are in users' saved models, and must never change.
"""

from typing import Any

import keras
from keras import ops

from masklint.internals import inferring_shapes
from masklint.losses.backends import State, Tensor, backend
from masklint.losses.kernels import probabilities
from masklint.losses.kernels.chunks import fold_real_rows
from masklint.losses.kernels.linear_cross_entropy import checked_projection
from masklint.losses.kernels.plan import choose_plan
from masklint.losses.kernels.targets import as_rows
from masklint.losses.masks import divide_by_count, matching
from masklint.losses.stateful import StatefulFeed
from masklint.losses.steps import (
    Projection,
    Steps,
    checked_pad_value,
    find_steps,
    pad_value_config,
)
from masklint.losses.wrapped import Identifier, WrappedFunction


class RealStepMean(keras.metrics.Mean):  # type: ignore[misc]
    """The base of the masked metrics."""

    takes_projection = True
    """Whether a `Projection` can stand for the prediction."""
    _function: WrappedFunction

    def __init__(self, pad_value: float | None, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.pad_value = checked_pad_value(pad_value)

    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> None:
        if inferring_shapes():
            return
        steps = find_steps(self.name, y_true, y_pred, sample_weight, self.pad_value)
        by_chunk = isinstance(steps.y_pred, Projection)
        total, weight = self._sums_by_chunk(steps) if by_chunk else self._sums(self._read(steps))
        super().update_state(divide_by_count(total, weight), sample_weight=weight)

    def _read(self, steps: Steps) -> Steps:
        """`steps`, with the prediction in the form that the function takes."""
        return steps

    def _sums(self, steps: Steps) -> State:
        values, mask, weights = self._function(
            steps._replace(y_pred=ops.stop_gradient(steps.y_pred))
        )
        weights = ops.cast(mask, "float32") if weights is None else weights
        weighted = ops.cast(values, "float32") * weights
        return ops.sum(ops.where(mask, weighted, 0.0)), ops.sum(ops.where(mask, weights, 0.0))

    def _sums_by_chunk(self, steps: Steps) -> State:
        y_true, y_pred, mask, weights, _ = steps
        hidden, kernel, bias = (
            None if each is None else ops.stop_gradient(each)
            for each in checked_projection(y_pred.hidden, y_pred.kernel, y_pred.bias)
        )
        mask = matching("mask", mask, "y_true", y_true, len(mask.shape))
        weights = ops.cast(mask, "float32") if weights is None else weights
        labels, mask, weights = (ops.reshape(each, (-1,)) for each in (y_true, mask, weights))
        hidden = as_rows(hidden)

        def step(rows: Tensor, fresh: Tensor | None, sums: State) -> State:
            logits = backend.product(backend.take_rows(hidden, rows), kernel, bias)
            real = backend.take_rows(mask, rows) if fresh is None else fresh
            total, weight = self._sums(
                Steps(
                    backend.take_rows(labels, rows), logits, real, backend.take_rows(weights, rows)
                )
            )
            return sums[0] + total, sums[1] + weight

        zero = ops.zeros((), "float32")
        return fold_real_rows(mask, choose_plan(hidden, kernel).chunk_rows, step, (zero, zero))

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "pad_value": pad_value_config(self.pad_value)}


@keras.saving.register_keras_serializable(package="masklint")
class MaskedMetric(RealStepMean):
    """A metric over all real steps seen.

    Args:
        fn: A `keras.metrics.Metric` such as `AUC()`, which is then fed the real steps only. Or
            anything that `MaskedLoss` takes, whose mean is then reported.
        pad_value: The target that marks padding, as for `MaskedLoss`.
    """

    def __init__(
        self, fn: Identifier, pad_value: float | None = None, name: str | None = None
    ) -> None:
        metric = _stateful_metric(fn)
        if metric is None:
            self._function = WrappedFunction(fn)
            pad_value = self._function.ignored_class if pad_value is None else pad_value
        super().__init__(pad_value, name or f"masked_{(metric or self._function).name}")
        self.takes_projection = metric is None and not self._function.sees_whole_rows
        # Keras finds the variables of a metric that is an attribute.
        self.metric, self._identifier = metric, fn if metric is None else None
        # Tells `EarlyStopping` and its kin which way is better.
        if metric is not None:
            self._feed, self._direction = StatefulFeed(metric), getattr(metric, "_direction", None)
        elif isinstance(fn, str | keras.losses.Loss):
            self._direction = "down"

    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> None:
        if self.metric is None:
            super().update_state(y_true, y_pred, sample_weight)
            return
        # A metric may make its variables on its first update, which must not wait for real data.
        pad_value = 0 if self.pad_value is None and inferring_shapes() else self.pad_value
        self._feed(find_steps(self.name, y_true, y_pred, sample_weight, pad_value))

    def result(self) -> Any:
        return super().result() if self.metric is None else self.metric.result()

    def reset_state(self) -> None:
        super().reset_state()
        if self.metric is not None:
            self.metric.reset_state()

    def get_config(self) -> dict[str, Any]:
        fn = keras.saving.serialize_keras_object(self.metric or self._identifier)
        return {**super().get_config(), "fn": fn}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> MaskedMetric:
        return cls(**{**config, "fn": keras.saving.deserialize_keras_object(config["fn"])})


@keras.saving.register_keras_serializable(package="masklint")
class MaskedAccuracy(RealStepMean):
    """The share of real steps whose label has the highest score."""

    def __init__(self, pad_value: float | None = None, name: str = "masked_accuracy") -> None:
        super().__init__(pad_value, name)
        self._function = WrappedFunction(keras.metrics.sparse_categorical_accuracy)
        self._direction = "up"


@keras.saving.register_keras_serializable(package="masklint")
class MaskedPerplexity(RealStepMean):
    """The exponential of the mean cross-entropy over all real steps seen.

    Args:
        pad_value: The label that marks padding, such as 0 or -100.
        from_logits: False for probabilities. By default they are recognised by their values.
    """

    def __init__(
        self,
        pad_value: float | None = None,
        name: str = "masked_perplexity",
        *,
        from_logits: bool | None = None,
    ) -> None:
        super().__init__(pad_value, name)
        self.from_logits = probabilities.checked_from_logits(from_logits)
        self._function = WrappedFunction(
            keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        )
        self._direction = "down"

    def _read(self, steps: Steps) -> Steps:
        mask = ops.reshape(steps.mask, (-1,))
        scores, from_logits = probabilities.undo_softmax(steps.y_pred, mask, self.from_logits)
        logits = probabilities.as_logits(as_rows(scores), mask, from_logits=from_logits)
        return steps._replace(y_pred=ops.reshape(logits, ops.shape(scores)))

    def _sums_by_chunk(self, steps: Steps) -> State:
        steps.y_pred.check_gives_logits(self.name, self.from_logits)
        return super()._sums_by_chunk(steps)

    def result(self) -> Tensor:
        return ops.exp(super().result())

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "from_logits": self.from_logits}


def _stateful_metric(identifier: Identifier) -> keras.Metric | None:
    """The metric that `identifier` is or names. A name that a loss has too stands for the loss."""
    if isinstance(identifier, str):
        try:
            keras.losses.get(identifier)
        except ValueError:
            found = keras.metrics.get(identifier)
            if isinstance(found, keras.Metric):
                return found
            return keras.metrics.MeanMetricWrapper(found, name=identifier)
    return identifier if isinstance(identifier, keras.Metric) else None
