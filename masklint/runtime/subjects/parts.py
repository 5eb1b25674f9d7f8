"""A layer or a loss on its own."""

import inspect
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.data.batch import Array, Batch, Field
from masklint.runtime.data.readings import Hints, Reader
from masklint.runtime.subjects.backends import Tensor
from masklint.runtime.subjects.code import signature_of
from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.model import ModelSubject
from masklint.runtime.subjects.subject import Subject
from masklint.runtime.subjects.tracing import Tracer


class LayerSubject(Subject):
    """It gets what a model would give it: a mask, and padded steps that are not zero."""

    is_whole = False

    def __init__(self, framework: Framework, layer: Any) -> None:
        super().__init__(framework, str(layer.name), layer)
        self._parameters = inspect.signature(layer.call).parameters
        makes_mask = any(framework.is_a(inner, "Masking") for inner in self.layers)
        # A layer that claims to take or pass masks has to cope with anything at padded steps.
        self._gets_noise = (layer.supports_masking or "mask" in self._parameters) and not makes_mask

    def _call(self, tracer: Tracer) -> None:
        x = tracer.batch.data(lambda field: self._masked(tracer.batch, field))[0]
        mode = {"training": tracer.training} if "training" in self._parameters else {}
        required = [
            parameter
            for parameter in self._parameters.values()
            if parameter.default is parameter.empty
            and parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        ]
        if isinstance(x, dict) and set(x) <= set(self._parameters):
            first = next(iter(self._parameters))
            self.owner(*([x.pop(first)] if first in x else []), **x, **mode)
        elif len(required) > 1:
            self.owner(*(x if isinstance(x, (list, tuple)) else [x] * len(required)), **mode)
        else:
            self.owner(x, **mode)

    def _masked(self, batch: Batch, field: Field) -> Tensor:
        if not field.axes or field.array.dtype.kind != "f" or field.is_ragged:
            return self.framework.feed(field)
        array: Array = field.array.copy()
        real = batch.real(field)
        if self._gets_noise and array.ndim > real.ndim:
            noise = np.random.default_rng(0).normal(0, 3, array.shape[1:])
            array[~real] = np.broadcast_to(noise, array.shape)[~real]
        return self.framework.with_mask(*map(self.framework.to_tensor, (array, real)))


class LossSubject(ModelSubject):
    """A model that returns its input, with one weight so that the loss has a gradient."""

    def __init__(self, framework: Framework, loss: Any, attach_mask: bool) -> None:
        keras = framework.keras
        is_object = isinstance(loss, keras.losses.Loss)
        takes_mask = not is_object and "mask" in signature_of(loss).parameters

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

        model = Predictions(name=getattr(loss, "__name__", type(loss).__name__).strip("<>"))
        model.compile("sgd", loss)
        super().__init__(framework, model)


def loss_data(predictions: Any, targets: Any, weights: Any, hints: Hints) -> tuple[Batch, Hints]:
    """Predictions hold anything at padded steps, so the targets have to say where those are."""
    if predictions is None or targets is None:
        raise UsageError(
            "a loss needs data: pass predictions as x and padded targets as y. "
            "For any other function, use `audit_function`"
        )
    readings = [r for r in Reader(Batch.of(targets), hints).readings() if r.is_certain]
    real = readings[-1].real if readings else np.ones(np.shape(targets)[:2], bool)
    batch = Batch.of({"predictions": predictions, "mask": real}, targets, weights)
    fitting = [field for field in batch.inputs if field.array.shape[: real.ndim] == real.shape]
    # Labels for CTC are no steps of the predictions, and so are read as any model's targets.
    masks = {field.name: real if len(fitting) > 1 else np.ones_like(real) for field in fitting}
    return batch, Hints(side=hints.side, mask=masks)
