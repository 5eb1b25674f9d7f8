"""Layers for which it matters where in its row a step stands."""

from typing import Any

import keras
from keras import ops

from masklint.layers.base import MaskedLayer, mask_of, saveable, with_mask
from masklint.layers.steps import Shape, Tensor, checked, lengths, move_steps, real_positions, span


@saveable
class PositionEmbedding(MaskedLayer):
    """A learnt vector for each position, where only real steps are counted.

    It returns the vectors alone, with the shape and the mask of its input: add them to the input
    with `keras.layers.Add`. `start_index`, in the call, is the position of the first real step.

    Args:
        sequence_length: The most real steps that a row may have. The padded length may be more.
        initializer: For the table, of shape `(sequence_length, features)`.
    """

    def __init__(
        self, sequence_length: int, initializer: Any = "glorot_uniform", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if sequence_length < 1:
            raise ValueError(f"`sequence_length` must be at least 1, but it is {sequence_length}.")
        self.sequence_length = int(sequence_length)
        self.initializer = keras.initializers.get(initializer)
        self.input_spec = keras.InputSpec(min_ndim=3)

    def build(self, input_shape: Shape) -> None:
        self.embeddings = self.add_weight(
            name="embeddings",
            shape=(self.sequence_length, input_shape[-1]),
            initializer=self.initializer,
        )

    def call(self, inputs: Tensor, start_index: Any = 0, mask: Tensor | None = None) -> Tensor:
        mask = mask_of(inputs) if mask is None else mask
        if mask is None:
            if (inputs.shape[-2] or 0) > self.sequence_length:
                raise ValueError(
                    f"Layer '{self.name}' has {self.sequence_length} positions, but got "
                    f"{inputs.shape[-2]} steps and no mask. Raise `sequence_length`."
                )
            real = ops.ones(ops.shape(inputs)[:-1], "bool")
        else:
            real = mask = checked(self.name, mask, tuple(inputs.shape)[:-1], inputs)
        positions = real_positions(real) + ops.cast(start_index, "int32")
        # Compiled code cannot raise, and repeating the last vector would hide the mistake. So a
        # position past the end gives NaN, from a row after the table. Padding takes a row of 0.
        rows = ops.where(real, ops.minimum(positions, self.sequence_length) + 1, 0)
        table = ops.cast(self.embeddings, self.compute_dtype)
        zeros = ops.zeros_like(table[:1])
        table = ops.concatenate([zeros, table, ops.full_like(zeros, float("nan"))])
        return with_mask(ops.take(table, rows, axis=0), mask)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "sequence_length": self.sequence_length,
            "initializer": keras.initializers.serialize(self.initializer),
        }


@saveable
class AlignSteps(MaskedLayer):
    """Moves each row's real steps to its front, in order, so that all padding comes last.

    `AlignSteps()(x, target)` moves them to where the mask `target` is true instead. That mask must
    have as many real steps in each row as `x` has.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.autocast = False

    def call(
        self, inputs: Tensor, target: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        mask = mask_of(inputs) if mask is None else mask
        if mask is None and target is None:
            return inputs
        if mask is None:
            mask = ops.ones(ops.shape(inputs)[:2], "bool")
        mask = self._step_mask(inputs, mask)
        if target is None:
            target = span(0, lengths(mask), ops.shape(mask)[1])
        target = self._step_mask(inputs, target)
        return with_mask(move_steps(inputs, mask, target), target)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        if mask is None:
            return None
        return ops.cast(ops.flip(ops.sort(ops.cast(mask, "int32"), axis=1), axis=1), "bool")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def compute_output_spec(
        self, inputs: Tensor, target: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        outputs = keras.KerasTensor(inputs.shape, inputs.dtype)
        return outputs if target is None else with_mask(outputs, self._step_mask(inputs, target))
