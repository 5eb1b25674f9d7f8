"""Masked losses for `Model.compile`.

The registered names and the config keys are in users' saved models, and must never change.
"""

from typing import Any

import keras
from keras import ops

from masklint.internals import get_keras_mask, inferring_shapes, set_keras_mask
from masklint.losses.backends import Tensor, backend
from masklint.losses.kernels.cross_entropy import masked_cross_entropy
from masklint.losses.kernels.ctc import checked_blank, masked_ctc
from masklint.losses.kernels.linear_cross_entropy import masked_linear_cross_entropy
from masklint.losses.kernels.probabilities import checked_from_logits
from masklint.losses.masks import as_tensor, masked_mean, matching
from masklint.losses.steps import (
    Projection,
    checked_pad_value,
    differs_from,
    find_steps,
    pad_value_config,
)
from masklint.losses.wrapped import Identifier, WrappedFunction


class _MaskedLossBase(keras.losses.Loss):  # type: ignore[misc]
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
        """The mean over what is real, or its sum over `count`, for gradient accumulation."""
        if inferring_shapes():
            return ops.zeros((), self.dtype)
        # On JAX, `fit` hands its metrics a prediction that has lost the mask; this keeps it.
        attached = get_keras_mask(y_pred)
        if attached is not None:
            set_keras_mask(backend.outside_gradient(y_pred), backend.outside_gradient(attached))
        return self._mean(y_true, y_pred, sample_weight, count)

    def _mean(self, y_true: Tensor, y_pred: Tensor, weights: Tensor, count: Tensor) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "pad_value": pad_value_config(self.pad_value)}


@keras.saving.register_keras_serializable(package="masklint")
class MaskedLoss(_MaskedLossBase):
    """Any per-step loss, or any loss that accepts a mask, averaged over what is real.

    A step is padding if the mask attached to the prediction says so, if its target equals
    `pad_value`, or if its `sample_weight` is 0.

    Args:
        loss: A name such as `"mse"`, a `keras.losses.Loss` (whose own reduction is not used), or
            a function of `(y_true, y_pred)` that gives one value for each step. One that looks
            at a whole row needs a `mask` parameter, or must take a mask as keras-rs' losses do.
        pad_value: The target that marks padding, in every feature. May be NaN.
    """

    def __init__(
        self, loss: Identifier, pad_value: float | None = None, name: str | None = None
    ) -> None:
        self._identifier, self._function = loss, WrappedFunction(loss)
        if pad_value is None:
            pad_value = self._function.ignored_class
        super().__init__(pad_value, name or f"masked_{self._function.name}")

    def _mean(self, y_true: Tensor, y_pred: Tensor, weights: Tensor, count: Tensor) -> Tensor:
        steps = find_steps(self.name, y_true, y_pred, weights, self.pad_value)
        costs, mask, weights = self._function(steps)
        if weights is not None:
            costs = costs * ops.cast(ops.where(mask, weights, 0.0), costs.dtype)
        return masked_mean(costs, mask, count=count)

    def get_config(self) -> dict[str, Any]:
        loss = keras.saving.serialize_keras_object(self._identifier)
        return {**super().get_config(), "loss": loss}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> MaskedLoss:
        return cls(**{**config, "loss": keras.saving.deserialize_keras_object(config["loss"])})


@keras.saving.register_keras_serializable(package="masklint")
class MaskedCrossEntropy(_MaskedLossBase):
    """`masked_cross_entropy` for `compile`: class indices against logits or probabilities.

    It finds padding as `MaskedLoss` does, and is the loss of a `FusedOutputModel`.

    Args:
        pad_value: The label that marks padding, such as 0 or -100.
        from_logits: False for probabilities. By default they are recognised by their values.
    """

    def __init__(
        self,
        pad_value: float | None = None,
        name: str = "masked_cross_entropy",
        *,
        from_logits: bool | None = None,
    ) -> None:
        super().__init__(pad_value, name)
        self.from_logits = checked_from_logits(from_logits)

    def _mean(self, y_true: Tensor, y_pred: Tensor, weights: Tensor, count: Tensor) -> Tensor:
        labels, y_pred, mask, weights, _ = find_steps(
            self.name, y_true, y_pred, weights, self.pad_value
        )
        options = {"sample_weight": weights, "count": count}
        if not isinstance(y_pred, Projection):
            return masked_cross_entropy(
                labels, y_pred, mask, from_logits=self.from_logits, **options
            )
        y_pred.check_gives_logits(self.name, self.from_logits)
        return masked_linear_cross_entropy(
            labels, y_pred.hidden, y_pred.kernel, mask, y_pred.bias, **options
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "from_logits": self.from_logits}


@keras.saving.register_keras_serializable(package="masklint")
class MaskedCTC(_MaskedLossBase):
    """`masked_ctc` for `compile`. The mask attached to the prediction marks the real frames.

    Args:
        pad_value: The label that marks padding. By default the blank, as in `keras.losses.CTC`.
        blank: The class that stands for no label. -1 is the last.
        from_logits: False for probabilities. By default they are recognised by their values.
        skip_too_long: Leave out rows whose labels cannot fit into their frames. By default such
            a row makes the loss infinite, and adds nothing to the gradient.
    """

    def __init__(
        self,
        pad_value: float | None = None,
        blank: int = 0,
        name: str = "masked_ctc",
        *,
        from_logits: bool | None = None,
        skip_too_long: bool = False,
    ) -> None:
        super().__init__(pad_value, name)
        self.blank, self.from_logits = checked_blank(blank), checked_from_logits(from_logits)
        self.skip_too_long = bool(skip_too_long)

    def _mean(self, y_true: Tensor, y_pred: Tensor, weights: Tensor, count: Tensor) -> Tensor:
        frames, labels, y_pred = get_keras_mask(y_pred), as_tensor(y_true), as_tensor(y_pred)
        if frames is None:
            raise ValueError(
                f"`{self.name}` cannot tell padding from real frames: no mask is attached to the "
                "prediction. Make one with `keras.layers.Masking`. If the model makes a mask, a "
                "layer or an operation has dropped it, and `masklint audit` finds which. If you "
                "have the lengths, or no frame is padding, call `masked_ctc` instead."
            )
        if self.pad_value is None:
            real_labels = ops.not_equal(labels, self.blank % ops.shape(y_pred)[-1])
        else:
            real_labels = differs_from(labels, self.pad_value)
        if weights is not None:
            weights = ops.cast(weights, "float32")
            if len(weights.shape) == 0:
                weights = ops.broadcast_to(weights, ops.shape(y_pred)[:1])
            elif tuple(weights.shape[1:]) == (1,):
                weights = weights[:, 0]
            kept = matching("sample_weight", weights, "y_pred", y_pred, 1)[:, None] != 0
            frames, real_labels = ops.cast(frames, "bool") & kept, real_labels & kept
        return masked_ctc(
            labels,
            y_pred,
            real_labels,
            frames,
            self.blank,
            sample_weight=weights,
            count=count,
            from_logits=self.from_logits,
            skip_too_long=self.skip_too_long,
        )

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "blank": self.blank,
            "from_logits": self.from_logits,
            "skip_too_long": self.skip_too_long,
        }
