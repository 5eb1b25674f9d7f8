"""Layers that turn a row's real steps into one vector. The mask ends here."""

import keras
from keras import ops

from masklint.layers.base import MaskedLayer, saveable
from masklint.layers.steps import Shape, Tensor, lengths, select, widened
from masklint.layers.taking import take_steps


class _GlobalPooling(MaskedLayer):
    def _pool(self, inputs: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return super().call(inputs)
        channels_first = self.data_format == "channels_first"
        if channels_first:
            inputs = ops.transpose(inputs, (0, 2, 1))
        outputs = self._pool(inputs, self._step_mask(inputs, mask))
        return ops.expand_dims(outputs, 2 if channels_first else 1) if self.keepdims else outputs

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None


@saveable
class GlobalMaxPooling1D(_GlobalPooling, keras.layers.GlobalMaxPooling1D):  # type: ignore[misc]
    """The maximum over real steps, and 0 for a row that has none."""

    def _pool(self, inputs: Tensor, mask: Tensor) -> Tensor:
        largest = ops.max(select(inputs, mask, float("-inf")), axis=1)
        return select(largest, ops.any(mask, axis=1))


@saveable
class GlobalAveragePooling1D(_GlobalPooling, keras.layers.GlobalAveragePooling1D):  # type: ignore[misc]
    """The mean over real steps, and 0 for a row that has none, where Keras' own gives NaN."""

    def _pool(self, inputs: Tensor, mask: Tensor) -> Tensor:
        total = ops.sum(widened(select(inputs, mask)), axis=1)
        count = ops.cast(ops.maximum(lengths(mask), 1), total.dtype)
        return ops.cast(total / count, self.compute_dtype)


@saveable
class LastStep(MaskedLayer):
    """Each row's last real step, in place of `x[:, -1]`. A row that has none gives 0."""

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return inputs[:, -1]
        mask = self._step_mask(inputs, mask)
        index = ops.arange(ops.shape(mask)[1], dtype="int32")
        last = ops.max(ops.where(mask, index, 0), axis=1, keepdims=True)
        return ops.squeeze(take_steps(inputs, last, ops.any(mask, axis=1, keepdims=True)), 1)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *input_shape[2:])

    def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), inputs.dtype)
