"""Layers that slide a window along the steps, or change their number.

Each row's real steps are set side by side, at an offset where the windows fall on them as they
would on the row alone. Keras' own `call` then runs once on the whole batch.
"""

from typing import Any, NamedTuple

import keras
from keras import ops

from masklint.layers.base import MaskedLayer, blank_output, saveable, with_mask
from masklint.layers.steps import (
    Tensor,
    lengths,
    lowest,
    move_steps,
    real_first,
    real_positions,
    select,
    span,
)
from masklint.layers.taking import take_steps


class Resize(NamedTuple):
    """A layer turns `n` steps into `(n * scale + extra) // stride`."""

    scale: int = 1
    extra: int = 0
    stride: int = 1

    def length(self, steps: Any) -> Any:
        return (steps * self.scale + self.extra) // self.stride

    def output_span(self, mask: Tensor, real: Tensor) -> tuple[Tensor, Tensor, Any]:
        """The arguments of `span` for the output's mask. The padding stays on its side."""
        steps = self.length(ops.shape(mask)[1])
        length = ops.where(real > 0, ops.maximum(self.length(real), 0), 0)
        first = ops.expand_dims(ops.argmax(ops.cast(mask, "int32"), axis=1), 1)
        start = ops.minimum((first * self.scale + self.stride - 1) // self.stride, steps - length)
        return start, length, steps


@saveable
class ResizeMask(keras.Operation):  # type: ignore[misc]
    """The output's mask as a node of a Functional model. Keras before 3.16 saves such nodes."""

    def __init__(self, scale: int, extra: int, stride: int, name: str | None = None) -> None:
        super().__init__(name=name)
        self.resize = Resize(scale, extra, stride)

    def call(self, mask: Tensor) -> Tensor:
        return span(*self.resize.output_span(mask, lengths(mask)))

    def compute_output_spec(self, mask: Tensor) -> Tensor:
        batch, steps = mask.shape
        return keras.KerasTensor((batch, steps and self.resize.length(steps)), "bool")

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self.resize._asdict()}


class _AlongSteps(MaskedLayer):
    _padding_stays_zero = False

    def _resize(self) -> Resize:
        raise NotImplementedError

    def _placement(self, real: Tensor, steps: Any) -> tuple[Any, Any]:
        """How much further on each row must start, and how many steps the batch then needs."""
        return 0, steps

    def _fill(self, inputs: Tensor) -> float:
        return 0

    def _is_pointwise(self) -> bool:
        return False

    def _run(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """Keras' layer, from and to channels-last."""
        return self._channels_last(super().call(self._channels_last(inputs)))

    def _channels_last(self, tensor: Tensor) -> Tensor:
        first = getattr(self, "data_format", None) == "channels_first"
        return ops.transpose(tensor, (0, 2, 1)) if first else tensor

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return super().call(inputs)
        inputs = self._channels_last(inputs)
        mask, resize = self._step_mask(inputs, mask), self._resize()
        if resize == Resize():
            outputs = self._run_keeping_steps(inputs, mask)
        else:
            outputs, mask = self._run_resizing(inputs, mask, resize)
        if blank := blank_output(self, outputs):
            outputs = select(outputs, mask, blank)
        return with_mask(self._channels_last(outputs), mask)

    def _run_keeping_steps(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """Each output goes back to its own step, to stay in line with labels and residuals."""
        if self._is_pointwise():
            return select(self._run(select(inputs, mask), mask), mask)
        front = span(0, lengths(mask), ops.shape(mask)[1])
        outputs = self._run(take_steps(inputs, real_first(mask), front, self._fill(inputs)), front)
        return take_steps(outputs, real_positions(mask), mask)

    def _run_resizing(self, inputs: Tensor, mask: Tensor, resize: Resize) -> tuple[Tensor, Tensor]:
        real = lengths(mask)
        start, length, steps = resize.output_span(mask, real)
        shift, width = self._placement(real, ops.shape(mask)[1])
        placed = span(start * resize.stride // resize.scale + shift, real, width)
        outputs = self._run(move_steps(inputs, mask, placed, self._fill(inputs)), placed)
        mask = span(start, length, steps)
        return (outputs if self._padding_stays_zero else select(outputs, mask)), mask

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        resize = self._resize()
        return mask if mask is None or resize == Resize() else ResizeMask(*resize)(mask)


class _Window(_AlongSteps):
    def _width(self) -> int:
        return int((self.kernel_size[0] - 1) * self.dilation_rate[0] + 1)

    def _is_pointwise(self) -> bool:
        return self._width() == 1

    def _resize(self) -> Resize:
        stride = self.strides[0]
        return Resize(1, stride - (self._width() if self.padding == "valid" else 1), stride)

    def _placement(self, real: Tensor, steps: Any) -> tuple[Any, Any]:
        stride, width = self.strides[0], self._width()
        if self.padding != "same" or stride == 1:
            return 0, steps
        # How far "same" reaches before the first step depends on the length. It is least for a
        # whole number of strides, so the batch gets such a length and each row makes up the rest.
        reach = ops.maximum(width - stride + -real % stride, 0) // 2
        return reach - max(width - stride, 0) // 2, steps + -steps % stride


class _Pooling(_Window):
    def _width(self) -> int:
        return int(self.pool_size[0])


class _Stretch(_AlongSteps):
    """Each further input step gives a fixed number of further output steps."""

    def _resize(self) -> Resize:
        # Keras knows the lengths. Two long inputs give the slope and the intercept.
        axis = 2 if getattr(self, "data_format", None) == "channels_first" else 1
        steps = 2**20
        shorter, longer = (self.compute_output_shape((1, n, n))[axis] for n in (steps, steps + 1))
        return Resize(longer - shorter, shorter - steps * (longer - shorter))


@saveable
class Conv1D(_Window, keras.layers.Conv1D):  # type: ignore[misc]
    """`keras.layers.Conv1D` that reads only real steps and passes a mask on."""


@saveable
class SeparableConv1D(_Window, keras.layers.SeparableConv1D):  # type: ignore[misc]
    """`keras.layers.SeparableConv1D` that reads only real steps and passes a mask on."""


@saveable
class DepthwiseConv1D(_Window, keras.layers.DepthwiseConv1D):  # type: ignore[misc]
    """`keras.layers.DepthwiseConv1D` that reads only real steps and passes a mask on."""


@saveable
class MaxPooling1D(_Pooling, keras.layers.MaxPooling1D):  # type: ignore[misc]
    """`keras.layers.MaxPooling1D` that reads only real steps and passes a mask on."""

    def _fill(self, inputs: Tensor) -> float:
        return lowest(inputs)


@saveable
class AveragePooling1D(_Pooling, keras.layers.AveragePooling1D):  # type: ignore[misc]
    """`keras.layers.AveragePooling1D` that counts only real steps and passes a mask on."""

    def _run(self, inputs: Tensor, mask: Tensor) -> Tensor:
        if self.padding == "valid":
            return super()._run(inputs, mask)
        means = self._window_means(inputs, mask)
        real_share = self._window_means(ops.cast(ops.expand_dims(mask, -1), inputs.dtype), mask)
        return means * (1 / select(real_share, real_share > 0, 1))

    def _window_means(self, values: Tensor, mask: Tensor) -> Tensor:
        if keras.backend.backend() != "torch":
            return super()._run(values, mask)
        # On torch, Keras before 3.16 pads by repeating the batch's edges, so we add the zeros.
        beyond = max(self._width() - self.strides[0], 0)
        values = ops.pad(values, ((0, 0), (beyond // 2, beyond - beyond // 2), (0, 0)))
        return ops.average_pool(values, self.pool_size, self.strides, "valid", "channels_last")


@saveable
class Conv1DTranspose(_Stretch, keras.layers.Conv1DTranspose):  # type: ignore[misc]
    """`keras.layers.Conv1DTranspose` that reads only real steps and passes a mask on."""


@saveable
class UpSampling1D(_Stretch, keras.layers.UpSampling1D):  # type: ignore[misc]
    """`keras.layers.UpSampling1D` that passes a mask on."""

    _padding_stays_zero = True


@saveable
class ZeroPadding1D(_Stretch, keras.layers.ZeroPadding1D):  # type: ignore[misc]
    """`keras.layers.ZeroPadding1D` that adds zeros next to the real steps. They count as real."""

    _padding_stays_zero = True


@saveable
class Cropping1D(_Stretch, keras.layers.Cropping1D):  # type: ignore[misc]
    """`keras.layers.Cropping1D` that crops each row's real steps and passes a mask on."""
