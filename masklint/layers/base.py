"""What ties our layers to Keras' own handling of masks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from masklint.internals import get_keras_mask, set_keras_mask
from masklint.layers.steps import Tensor, checked


def saveable[Class: type](cls: Class) -> Class:
    """Registers the class with Keras as `masklint>NAME`."""
    keras.saving.register_keras_serializable(package="masklint")(cls)
    return cls


def mask_of(tensor: Tensor) -> Tensor | None:
    return get_keras_mask(tensor)


def with_mask(tensor: Tensor, mask: Tensor | None) -> Tensor:
    """Attaches the mask in place, so `tensor` must not be one that the caller still holds."""
    set_keras_mask(tensor, mask)
    return tensor


def cast_for(layer: Any, arguments: Any) -> Any:
    """Casts masked tensors as `layer` would. Keras 3.12 loses the mask in its own cast."""

    def cast(value: Any) -> Any:
        if not keras.ops.is_tensor(value) or (mask := mask_of(value)) is None:
            return value
        policy = layer.dtype_policy
        return with_mask(policy.convert_input(value, layer.autocast, layer.input_dtype), mask)

    # A model leaves casting to its layers.
    return (
        arguments if isinstance(layer, keras.Model) else keras.tree.map_structure(cast, arguments)
    )


def blank_output(layer: Any, outputs: Tensor) -> float:
    """What `layer` gives at padded steps: 0, or equal shares if it ends in a softmax.

    A cross-entropy divides probabilities by their sum, so zeros would make the whole loss NaN.
    """
    while inner := getattr(layer, "layers", None) or getattr(layer, "layer", None):
        layer = inner[-1] if isinstance(inner, list) else inner
    is_softmax = getattr(layer, "activation", None) is keras.activations.softmax
    return (
        1 / (outputs.shape[-1] or 1) if is_softmax or isinstance(layer, keras.layers.Softmax) else 0
    )


@contextmanager
def temporarily(layer: Any, **attributes: object) -> Iterator[None]:
    before = {name: getattr(layer, name) for name in attributes}
    changed = [name for name in attributes if before[name] != attributes[name]]
    for name in changed:
        setattr(layer, name, attributes[name])
    try:
        yield
    finally:
        for name in changed:
            setattr(layer, name, before[name])


class MaskedLayer(keras.layers.Layer):  # type: ignore[misc]
    """The first base of every layer here. It has no `__init__`, so Keras' signatures stay."""

    @property
    def supports_masking(self) -> bool:
        return True

    @supports_masking.setter
    def supports_masking(self, value: bool) -> None:
        """Keras 3.16 clears the flag in the constructors of its recurrent layers."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = cast_for(self, (args, kwargs))
        outputs = super().__call__(*args, **kwargs)
        first = keras.tree.flatten(outputs)[0]
        if args and isinstance(first, keras.KerasTensor) and mask_of(first) is None:
            given = kwargs.get("mask")
            masks = keras.tree.map_structure(mask_of, args[0]) if given is None else given
            self._attach_symbolic_masks(args[0], masks, outputs)
        return outputs

    def _attach_symbolic_masks(self, inputs: Any, masks: Any, outputs: Any) -> None:
        """Runs while a model is wired up, if Keras has left the output without a mask."""
        found = keras.tree.flatten(self.compute_mask(inputs, masks))
        for output, mask in zip(keras.tree.flatten(outputs), found, strict=False):
            with_mask(output, mask)

    def _step_mask(self, inputs: Tensor, mask: Tensor, axis: int = 1) -> Tensor:
        """`mask` as booleans, checked to have shape `(batch, steps)`."""
        return checked(self.name, mask, (inputs.shape[0], inputs.shape[axis]), inputs)

    def _leading_mask(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """`mask` as booleans, checked to cover the leading axes of `inputs`."""
        return checked(self.name, mask, tuple(inputs.shape)[: len(mask.shape)], inputs)
