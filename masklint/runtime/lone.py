"""A loss or a layer on its own, dressed so that it can be audited like a model."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.batch import Batch
from masklint.runtime.framework import Array, Framework
from masklint.runtime.padding import Hints, infer_padding, with_axes
from masklint.runtime.subject import Subject


def loss_batch(predictions: object, targets: object, weights: object, hints: Hints) -> Batch:
    """Predictions hold anything at padded steps, so the targets have to say where those are."""
    if predictions is None or targets is None:
        raise UsageError("a loss needs data: pass predictions as x and padded targets as y")
    axes = infer_padding(Batch.of(targets), hints).axes
    if not axes:
        return Batch.of(predictions, targets, weights)
    batch = Batch.of({"predictions": predictions, "mask": axes[0].real}, targets, weights)
    source = "mask" if hints.mask is not None else "y"
    return with_axes(batch, [replace(axes[0], source=source, is_explicit=True)])


def model_around(framework: Framework, loss: Any, attach_mask: bool) -> Any:
    """A model that returns its input, with one weight so that the loss has a gradient."""
    keras = framework.keras
    takes_mask = (
        not isinstance(loss, keras.losses.Loss) and "mask" in inspect.signature(loss).parameters
    )

    class Predictions(keras.Model):  # type: ignore[misc, name-defined]
        def build(self, _shapes: object) -> None:
            self.gain = self.add_weight(name="gain", shape=(), initializer="ones")

        def call(self, inputs: dict[str, Any]) -> Any:
            output = inputs["predictions"] * self.gain
            return framework.with_mask(output, inputs["mask"] if attach_mask else None)

        def compute_loss(self, x: Any, y: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Any:
            if takes_mask:
                return loss(y, y_pred, mask=x["mask"])
            return super().compute_loss(x, y, y_pred, *args, **kwargs)

    # What is the audit's own must not be taken for the user's source.
    for method in (Predictions.call, Predictions.compute_loss):
        method.__module__ = keras.__name__
    model = Predictions(name=getattr(loss, "__name__", type(loss).__name__))
    model.compile("sgd", loss)
    return model


def with_noisy_padding(subject: Subject, batch: Batch) -> Batch:
    """Inside a model, padded steps are not zero. A layer that claims to mask has to cope."""
    layer, layers = subject.model, subject.framework.keras.layers
    claims = layer.supports_masking or "mask" in inspect.signature(layer.call).parameters
    if not claims or any(isinstance(inner, layers.Masking) for inner in subject.layers):
        return batch
    rng, fields = np.random.default_rng(0), []
    for field in batch.fields:
        if field.axis is not None and field.array.dtype.kind == "f" and field.array.ndim > 2:
            array: Array = field.array.copy()
            padded = ~batch.axes[field.axis].real
            array[padded] = rng.normal(0, 3, array[padded].shape)
            field = replace(field, array=array)
        fields.append(field)
    return replace(batch, fields=tuple(fields))
