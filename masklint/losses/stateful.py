"""Feeds the real steps of a batch to a Keras metric that keeps its own state, such as `AUC`."""

import keras
from keras import ops

from masklint.losses import trials
from masklint.losses.backends import Kernel, Tensor, backend
from masklint.losses.masks import matching, zero_padding
from masklint.losses.steps import Steps
from masklint.losses.wrapped import is_from_keras, without_feature_axis


def _as_vector(weights: Tensor, y_pred: Tensor) -> Tensor:
    return weights


def _as_column(weights: Tensor, y_pred: Tensor) -> Tensor:
    return weights[:, None]


def _for_each_feature(weights: Tensor, y_pred: Tensor) -> Tensor:
    return ops.broadcast_to(weights[:, None], ops.shape(y_pred))


class StatefulFeed:
    """Each step becomes a row of its own, and a padded one holds zeros and has a weight of 0."""

    def __init__(self, metric: keras.Metric) -> None:
        self._metric = metric
        self._mask_in_targets = not is_from_keras(metric) and trials.reads_mask_from_targets(
            metric.update_state
        )
        self._shape_weights: Kernel | None = None

    def __call__(self, steps: Steps) -> None:
        y_true, y_pred, mask, weights, _ = steps
        rank = len(mask.shape)
        mask = matching("mask", mask, "y_true", y_true, rank)
        y_true, y_pred = (
            zero_padding(ops.stop_gradient(each), mask, "float32") for each in (y_true, y_pred)
        )
        if weights is not None:
            weights = zero_padding(weights, mask, "float32")
        if self._mask_in_targets:
            # A ranking metric compares the steps of a row, and masks them itself.
            y_true, y_pred = (without_feature_axis(each, rank) for each in (y_true, y_pred))
            self._metric.update_state({"labels": y_true, "mask": mask}, y_pred, weights)
            return

        if len(y_true.shape) == rank and y_pred.shape[-1] == 1:
            y_true = ops.expand_dims(y_true, -1)
        # Some metrics count in integers, and warn of weights that are not.
        weights = ops.cast(mask, self._metric.dtype) if weights is None else weights
        y_true, y_pred, weights = (
            ops.reshape(each, (-1, *ops.shape(each)[rank:])) for each in (y_true, y_pred, weights)
        )
        self._shape_weights = self._shape_weights or self._find_weight_shape(y_true, y_pred)
        with backend.without_replicas():
            weights = self._shape_weights(weights, y_pred)
            self._metric.update_state(y_true, y_pred, sample_weight=weights)

    def _find_weight_shape(self, y_true: Tensor, y_pred: Tensor) -> Kernel:
        """Metrics differ in the shape that they need, and may broadcast another in silence."""
        if isinstance(self._metric, keras.metrics.BinaryIoU):
            return _for_each_feature
        if is_from_keras(self._metric):
            return _as_column
        verdicts = []
        for shape in (_as_column, _as_vector, _for_each_feature):
            verdicts.append(trials.weighs_out_padding(self._metric, y_true, y_pred, shape))
            if verdicts[-1]:
                return shape
        if False in verdicts:
            raise ValueError(
                f"`{self._metric.name}` cannot be masked: steps with a `sample_weight` of 0 still "
                "change its result. Make its `update_state` apply `sample_weight`."
            )
        return _as_column if len(y_true.shape) > 1 else _as_vector
