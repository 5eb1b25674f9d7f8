"""Masked losses for `Model.compile`.

The registered names and the config keys are in users' saved models, and must never change.
"""

from typing import Any

import keras
from keras import ops

from masklint.losses import autodiff, backends
from masklint.losses.backends import Tensor
from masklint.losses.cross_entropy import masked_cross_entropy
from masklint.losses.keras_internals import get_keras_mask, in_symbolic_scope, set_keras_mask
from masklint.losses.linear_cross_entropy import masked_linear_cross_entropy
from masklint.losses.masks import masked_mean
from masklint.losses.per_step import Identifier, PerStep
from masklint.losses.steps import Projection, Steps, checked_pad_value, find_steps, pad_value_config


class _MeanOverRealSteps(keras.losses.Loss):  # type: ignore[misc]
    def __init__(self, pad_value: float | None, name: str) -> None:
        super().__init__(name=name)
        self.pad_value = checked_pad_value(pad_value)

    def __call__(
        self,
        y_true: Tensor,
        y_pred: Tensor,
        sample_weight: Tensor | None = None,
        *,
        count: float | Tensor | None = None,
    ) -> Tensor:
        """The mean over real steps, or their sum over `count`, for gradient accumulation."""
        # Keras infers the loss's shape from placeholders, which carry no mask.
        if in_symbolic_scope():
            return ops.zeros((), self.dtype)
        # On JAX, `fit` hands its metrics a prediction that has lost the mask; this keeps it.
        if (attached := get_keras_mask(y_pred)) is not None:
            set_keras_mask(autodiff.outside_gradient(y_pred), autodiff.outside_gradient(attached))
        steps = find_steps(self.name, y_true, y_pred, sample_weight, self.pad_value)
        return _even_share(self._mean(steps, count))

    def _mean(self, steps: Steps, count: float | Tensor | None) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "pad_value": pad_value_config(self.pad_value)}


@keras.saving.register_keras_serializable(package="masklint")
class MaskedLoss(_MeanOverRealSteps):
    """Any per-step loss, averaged over real steps only.

    A step is padding if the mask attached to the prediction says so, if its target equals
    `pad_value`, or if its `sample_weight` is 0.

    Args:
        loss: A name such as `"mse"`, a `keras.losses.Loss` (whose own reduction is not used), or
            a function of `(y_true, y_pred)` that gives one value for each step.
        pad_value: The target that marks padding, in every feature. May be NaN.
    """

    def __init__(
        self, loss: Identifier, pad_value: float | None = None, name: str | None = None
    ) -> None:
        self._per_step = PerStep(loss)
        if pad_value is None:
            pad_value = self._per_step.ignored_class
        super().__init__(pad_value, name or f"masked_{self._per_step.name}")

    def _mean(self, steps: Steps, count: float | Tensor | None) -> Tensor:
        costs, mask = self._per_step(steps.y_true, steps.y_pred, steps.mask)
        if steps.weights is not None:
            costs = costs * ops.cast(ops.where(mask, steps.weights, 0.0), costs.dtype)
        return masked_mean(costs, mask, count=count)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "loss": self._per_step.config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "MaskedLoss":
        return cls(**{**config, "loss": keras.saving.deserialize_keras_object(config["loss"])})


@keras.saving.register_keras_serializable(package="masklint")
class MaskedCrossEntropy(_MeanOverRealSteps):
    """`masked_cross_entropy` for `compile`: class indices against logits.

    It finds padding as `MaskedLoss` does, and is the loss of a `FusedOutputModel`.

    Args:
        pad_value: The label that marks padding, such as 0 or -100.
    """

    def __init__(self, pad_value: float | None = None, name: str = "masked_cross_entropy") -> None:
        super().__init__(pad_value, name)

    def _mean(self, steps: Steps, count: float | Tensor | None) -> Tensor:
        labels, y_pred, mask, weights = steps
        if isinstance(y_pred, Projection):
            return masked_linear_cross_entropy(
                labels,
                y_pred.hidden,
                y_pred.kernel,
                mask,
                y_pred.bias,
                sample_weight=weights,
                count=count,
            )
        return masked_cross_entropy(labels, y_pred, mask, sample_weight=weights, count=count)


def _even_share(loss: Tensor) -> Tensor:
    """The same gradient and the same sum over replicas, but an equal value on each replica.

    `fit` logs an average of the replicas' losses weighted by rows, which is right only then.
    """
    replicas = backends.replica_count()
    if replicas == 1:
        return loss
    return loss + ops.stop_gradient(backends.sum_over_replicas(loss) / replicas - loss)
