"""Layers that take a mask into, or past, another layer."""

import inspect
from contextlib import nullcontext
from typing import Any

import keras
from keras import ops, tree

from masklint.layers.base import (
    MaskedLayer,
    blank_output,
    cast_for,
    mask_of,
    saveable,
    temporarily,
    with_mask,
)
from masklint.layers.masking import ReadMask
from masklint.layers.recurrent import is_recurrent, ready_for_mask, sequence_mask_after
from masklint.layers.steps import Tensor, agree, at_rank, covering, select


def _call_with_masks(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls `layer` without Keras' warning that it loses the mask, which the wrapper restores."""
    args, kwargs = cast_for(layer, (args, kwargs))
    if not is_recurrent(layer):
        settings: Any = nullcontext()
    else:
        settings, kwargs["mask"] = ready_for_mask(layer), mask_of(args[0])
    with settings, temporarily(layer, supports_masking=True):
        return layer(*args, **kwargs)


def _first_mask(masks: Any) -> Tensor | None:
    return next((mask for mask in tree.flatten(masks) if mask is not None), None)


@saveable
class KeepMask(MaskedLayer, keras.layers.Wrapper):  # type: ignore[misc]
    """Carries the mask past a layer that keeps the steps, and sets padded steps to 0.

    Of several inputs, the first that has a mask gives it. Of several outputs, the first gets it.
    The wrapper does not stop `layer` from mixing steps.
    """

    def __init__(self, layer: Any, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        # The wrapped layer casts its inputs by its own policy.
        self.autocast = False

    def build(self, input_shape: Any = None) -> None:
        # Any other layer is built when it is first called, from all of its arguments.
        has_own_build = type(self.layer).build not in (keras.Layer.build, keras.Model.build)
        if has_own_build and len(inspect.signature(self.layer.build).parameters) == 1:
            super().build(input_shape)

    def call(
        self, inputs: Any, *args: Any, mask: Any = None, training: bool | None = None, **kwargs: Any
    ) -> Any:
        # `training` reaches the layer through Keras' call context.
        args, kwargs = tree.map_structure(lambda x: self._zeroed(x, mask_of(x)), (args, kwargs))
        masks = tree.map_structure(mask_of, inputs) if mask is None else mask
        if _first_mask(masks) is None:
            return self.layer(inputs, *args, **kwargs)
        if tree.is_nested(inputs) and not tree.is_nested(masks):
            masks = [masks] + [None] * (len(tree.flatten(inputs)) - 1)
        pairs = zip(tree.flatten(inputs), tree.flatten(masks), strict=True)
        inputs = tree.pack_sequence_as(inputs, [self._zeroed(*pair) for pair in pairs])
        outputs = _call_with_masks(self.layer, inputs, *args, **kwargs)

        first, *rest = tree.flatten(outputs)
        if (mask := self.compute_mask(inputs, masks)) is None:
            return outputs
        mask = self._output_mask(first, mask)
        # A recurrent layer repeats its last output at padded steps, and models rely on that.
        if not is_recurrent(self.layer):
            first = select(first, mask, blank_output(self, first))
        return tree.pack_sequence_as(outputs, [with_mask(first, mask), *rest])

    def _zeroed(self, value: Any, mask: Tensor | None) -> Any:
        if mask is None:
            return value
        mask = self._leading_mask(value, mask)
        return with_mask(select(value, mask), mask)

    def _output_mask(self, output: Tensor, mask: Tensor) -> Tensor:
        if not agree(tuple(mask.shape), tuple(output.shape)[: len(mask.shape)]):
            raise ValueError(
                f"KeepMask needs a layer that keeps the steps, but '{self.layer.name}' gave shape "
                f"{tuple(output.shape)} for a mask of shape {tuple(mask.shape)}."
            )
        return self._leading_mask(output, mask)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Tensor | None:
        mask = _first_mask(mask)
        return sequence_mask_after(self.layer, mask) if is_recurrent(self.layer) else mask

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.layer.compute_output_shape(input_shape)

    def compute_output_spec(
        self, inputs: Any, *args: Any, mask: Any = None, training: bool | None = None, **kwargs: Any
    ) -> Any:
        # Copies keep the wrapped layer out of the model's graph.
        copies, options = tree.map_structure(_bare_copy, ((inputs, *args), kwargs))
        outputs = tree.map_structure(_bare_copy, self.layer(*copies, **options))
        if (mask := self.compute_mask(inputs, mask)) is not None:
            self._output_mask(tree.flatten(outputs)[0], mask)
        return outputs


def _bare_copy(value: Any) -> Any:
    is_symbolic = isinstance(value, keras.KerasTensor)
    return keras.KerasTensor(value.shape, value.dtype) if is_symbolic else value


@saveable
class TimeDistributed(MaskedLayer, keras.layers.TimeDistributed):  # type: ignore[misc]
    """`keras.layers.TimeDistributed` that passes the mask on, also for words within sentences.

    The wrapped layer gets each sentence with the mask of its words. A sentence is real if any of
    its words is.
    """

    def __init__(self, layer: Any, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        # Token ids that arrive as floats must not be rounded to half precision.
        self.autocast = not isinstance(_first_layer(layer), keras.layers.Embedding)

    def call(
        self, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None
    ) -> Tensor:
        if (real := self._real(inputs, mask)) is None:
            return super().call(inputs, training=training)
        folded = _fold(inputs if mask is None else select(inputs, self._leading_mask(inputs, mask)))
        # A mask of whole sentences means nothing to a layer that reads words.
        if mask is not None and (len(mask.shape) > 2 or len(folded.shape) == 2):
            folded = with_mask(folded, _fold(ops.cast(mask, "bool")))

        # Keras' warning stays for a layer that loses the mask of the words.
        if is_recurrent(self.layer) or len(real.shape) == 2:
            outputs = _call_with_masks(self.layer, folded)
        else:
            outputs = self.layer(cast_for(self.layer, folded))
        if is_recurrent(self.layer):
            inner_mask = sequence_mask_after(self.layer, mask_of(folded))
        else:
            inner_mask = mask_of(outputs)

        batch, steps = ops.shape(inputs)[:2]
        outputs = ops.reshape(outputs, (batch, steps, *ops.shape(outputs)[1:]))
        rank, sentences = _mask_rank(real, outputs), at_rank(real, 2)
        output_mask = covering(sentences, outputs, rank)
        if rank > 2 and inner_mask is not None:
            inner_mask = ops.reshape(inner_mask, (batch, steps, *ops.shape(inner_mask)[1:]))
            output_mask = output_mask & at_rank(inner_mask, rank)
        return with_mask(select(outputs, sentences, blank_output(self, outputs)), output_mask)

    def _real(self, inputs: Tensor, mask: Tensor | None) -> Tensor | None:
        """The incoming mask, joined with one that the wrapped layer makes from the inputs."""
        if mask is not None:
            mask = self._leading_mask(inputs, mask)
        first = _first_layer(self.layer)
        if not (isinstance(first, keras.layers.Masking) or getattr(first, "mask_zero", False)):
            return mask
        made = first.compute_mask(inputs)
        if mask is None:
            return made
        rank = max(len(made.shape), len(mask.shape))
        return ops.logical_and(at_rank(made, rank), at_rank(mask, rank))

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        real = self._real(inputs, mask)
        if real is None or _mask_rank(real, self.compute_output_spec(inputs)) > 2:
            return None
        return at_rank(real, 2)

    def _attach_symbolic_masks(self, inputs: Any, masks: Any, outputs: Any) -> None:
        if (real := self._real(inputs, masks)) is None:
            return
        # What the wrapped layer does to the words' mask is known only once it has run.
        rank = _mask_rank(real, outputs)
        with_mask(outputs, ReadMask(rank)(outputs) if rank > 2 else at_rank(real, 2))


def _fold(tensor: Tensor) -> Tensor:
    """Makes a row of each step."""
    return ops.reshape(tensor, (-1, *ops.shape(tensor)[2:]))


def _mask_rank(real: Tensor, outputs: Tensor) -> int:
    return max(min(len(real.shape), len(outputs.shape) - 1), 2)


def _first_layer(layer: Any) -> Any:
    """The layer that reads the input of `layer`, which may be a Sequential or Functional model."""
    if isinstance(layer, keras.Sequential) and layer.layers:
        return _first_layer(layer.layers[0])
    if isinstance(layer, keras.Function) and len(layer.operations) > 1:
        return _first_layer(layer.operations[1])
    return layer
