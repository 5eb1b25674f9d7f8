"""Run a frozen image model once for each batch, where no padding can reach it."""

from typing import Any

from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.tracing import Call, CallArguments, Intervention, Proceed


def remember_backbones(framework: Framework) -> Intervention:
    """In a captioning model, it has most of the layers and would take most of the time."""
    known: dict[tuple[Any, ...], Any] = {}

    def intervene(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        fields, layer = call.batch.inputs, call.layer
        if not call.parent or not framework.is_a(layer, "Model"):
            return proceed(arguments)
        tensors = framework.tensors(arguments)
        images = [f for f in fields if tensors and f.array.shape == tuple(tensors[0].shape)]
        is_image = len(tensors) == 1 and len(tensors[0].shape) == 4 and images
        if not is_image or any(f.array.ndim > 3 and f.axes for f in fields):
            return proceed(arguments)
        values = framework.backend.to_numpy(tensors[0])
        if values is None or layer.trainable_weights or not layer.weights:
            return proceed(arguments)
        call.is_leaf = True  # Its layers are then not watched, in any run.
        key = id(layer), call.training, values.shape, hash(values.tobytes())
        if key not in known:
            known[key] = proceed(arguments)
        return framework.replace(
            known[key], map(framework.backend.alias, framework.tensors(known[key]))
        )

    return intervene
