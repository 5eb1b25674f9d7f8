"""Training through `masked_linear_cross_entropy` from `compile` and `fit`.

The registered name, the config keys and the attribute names `body` and `head`, under which the
weights are filed, are in users' saved models, and must never change.
"""

import threading
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from masklint.internals import get_keras_mask
from masklint.losses import heads
from masklint.losses.backends import Tensor
from masklint.losses.loss_objects import MaskedCrossEntropy
from masklint.losses.metrics import RealStepMean
from masklint.losses.steps import Projection


class _Stepping(threading.local):
    """The model inside a training or test step. Each replica runs in a thread of its own."""

    model: object = None


_stepping = _Stepping()


@keras.saving.register_keras_serializable(package="masklint")
class FusedOutputModel(keras.Model):  # type: ignore[misc]
    """`head(body(x))`, which `fit` and `evaluate` score without ever forming the full logits.

    Calling the model, and `predict`, give logits as usual.

    Args:
        body: A model or layer that gives hidden states, `(batch, time, width)`.
        head: A layer that gives logits, or an `Embedding` inside `body`, whose table then doubles
            as the output projection. A head that does more than project, such as a quantised one,
            is called as usual, and then the full logits are formed.
    """

    def __init__(self, body: keras.Layer, head: keras.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        heads.check_head(body, head)
        self.body, self.head = body, head
        self._has_metrics = self._metrics_need_logits = False

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        hidden = self.body(inputs, training=training)
        if keras.tree.is_nested(hidden):
            raise ValueError("`body` must give one tensor of hidden states, but it gave several.")
        weights = heads.weights_to_fuse(self.head, hidden) if _stepping.model is self else None
        if weights is None:
            return heads.logits(self.head, hidden)
        parts = {"hidden": hidden, "mask": get_keras_mask(hidden), **weights}
        parts = {
            key: ops.convert_to_tensor(part) for key, part in parts.items() if part is not None
        }
        if self._has_metrics:
            # Metrics run after the optimizer, which on torch overwrites the weights in place.
            parts |= {key: ops.copy(parts[key]) for key in ("kernel", "bias") if key in parts}
        return parts

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: MaskedCrossEntropy | None = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        **kwargs: Any,
    ) -> None:
        """As `keras.Model.compile`. The loss is `MaskedCrossEntropy()` unless one is given."""
        loss = MaskedCrossEntropy() if loss is None else loss
        if not isinstance(loss, MaskedCrossEntropy):
            raise ValueError(
                f"A FusedOutputModel trains with `MaskedCrossEntropy`, but `loss` is {loss!r}. "
                "For another loss, use `keras.Sequential([body, head])`."
            )
        given = [each for each in keras.tree.flatten([metrics, weighted_metrics]) if each]
        self._has_metrics = bool(given)
        self._metrics_need_logits = not all(
            isinstance(each, RealStepMean) and each.takes_projection for each in given
        )
        super().compile(optimizer, loss, loss_weights, metrics, weighted_metrics, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras leaves a model uncompiled on loading if it overrides `compile` and not this.
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None and self.built:
            self.optimizer.build(self.trainable_variables)

    def train_step(self, *args: Any) -> Any:
        return self._without_logits(super().train_step, *args)

    def test_step(self, *args: Any) -> Any:
        return self._without_logits(super().test_step, *args)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        if isinstance(y_pred, dict):
            y_pred = Projection(**y_pred)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if isinstance(y_pred, dict):
            projection = Projection(**y_pred)
            y_pred = projection.logits() if self._metrics_need_logits else projection
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "body": serialize(self.body),
            # A tied table is named, not repeated, so that it is one layer again after loading.
            "head": self.head.name if heads.is_tied(self.head) else serialize(self.head),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> FusedOutputModel:
        body, head = map(keras.saving.deserialize_keras_object, (config["body"], config["head"]))
        if isinstance(head, str):
            (head,) = heads.embeddings_named(body, head)
        return cls(**{**config, "body": body, "head": head})

    def _without_logits(self, step: Callable[..., Any], *args: Any) -> Any:
        outer, _stepping.model = _stepping.model, self
        try:
            return step(*args)
        finally:
            _stepping.model = outer
