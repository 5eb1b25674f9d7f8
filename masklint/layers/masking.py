"""Layers that make a mask, read it off a tensor, or put it on one."""

from typing import Any

import keras
import numpy as np
from keras import ops

from masklint.layers.base import MaskedLayer, saveable, with_mask
from masklint.layers.steps import Shape, Tensor, at_rank, covering, dtype_of, lowest, select


def differs(values: Tensor, mask_value: Any) -> Tensor:
    """Where `values` is not `mask_value`. Here NaN equals NaN."""
    different = ops.not_equal(values, mask_value)
    marker = ops.convert_to_numpy(mask_value) if ops.is_tensor(mask_value) else mask_value
    is_nan = np.isnan(marker)
    if not is_nan.any():
        return different
    is_number = ops.logical_not(ops.isnan(values))
    return is_number if is_nan.all() else ops.where(is_nan, is_number, different)


@saveable
class Masking(MaskedLayer, keras.layers.Masking):  # type: ignore[misc]
    """Masks the steps whose features all equal `mask_value`, and sets them to 0.

    A step that is masked already stays masked.

    Args:
        mask_value: Any number, NaN and infinity included.
        token_ids: Whether each entry is a step of its own, with no axis of features. By default
            that holds for inputs of shape `(batch, steps)`.
    """

    def __init__(self, mask_value: Any = 0.0, token_ids: bool | None = None, **kwargs: Any) -> None:
        super().__init__(mask_value, **kwargs)
        self.token_ids = token_ids
        # Half precision would round real values to the marker, and one id to another.
        self.autocast = False

    def _holds_ids(self, inputs: Tensor) -> bool:
        return len(inputs.shape) == 2 if self.token_ids is None else self.token_ids

    def _output_dtype(self, inputs: Tensor) -> str:
        is_cast = "float" in dtype_of(inputs) and not self._holds_ids(inputs)
        return str(self.compute_dtype) if is_cast else dtype_of(inputs)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        real = differs(inputs, self.mask_value)
        if not self._holds_ids(inputs):
            real = ops.any(real, axis=-1)
        if mask is None:
            return real
        return ops.logical_and(real, at_rank(self._leading_mask(inputs, mask), len(real.shape)))

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        mask = self.compute_mask(inputs, mask)
        return with_mask(ops.cast(select(inputs, mask), self._output_dtype(inputs)), mask)

    def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor(inputs.shape, self._output_dtype(inputs))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "token_ids": self.token_ids}


@saveable
class ReadMask(MaskedLayer):
    """The mask of its input, as a boolean tensor. It is all true for an input without one.

    Args:
        rank: How many leading axes of the input the result covers. By default it covers all but
            the last, and at least two.
    """

    def __init__(self, rank: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if rank is not None and rank < 1:
            raise ValueError(f"`rank` must be at least 1, but it is {rank}.")
        self.rank, self.autocast = rank, False

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        rank = self.rank or max(len(input_shape) - 1, 2)
        if rank > len(input_shape):
            raise ValueError(
                f"Layer '{self.name}' cannot give a mask with {rank} axes for an input of shape "
                f"{tuple(input_shape)}."
            )
        return tuple(input_shape)[:rank]

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        rank = len(self.compute_output_shape(inputs.shape))
        if mask is None:
            return ops.ones(ops.shape(inputs)[:rank], "bool")
        return covering(ops.cast(mask, "bool"), inputs, rank)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None

    def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), "bool")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rank": self.rank}


@saveable
class AttachMask(MaskedLayer):
    """`AttachMask()(x, mask)` is `x` with that mask, and with `fill` at its padded steps.

    The mask covers the leading axes of `x`, and is true or non-zero at real steps.

    Args:
        fill: 0 suits a sum. Use `-inf` before a maximum or a softmax, and `inf` before a minimum.
            An infinity is written as a very large finite number, so that it gives no NaN.
    """

    def __init__(self, fill: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fill, self.autocast = float(fill), False

    def call(self, inputs: Tensor, mask: Tensor) -> Tensor:
        mask = self._leading_mask(inputs, mask)
        fill = min(max(self.fill, lowest(inputs)), -lowest(inputs))
        return with_mask(select(inputs, mask, fill), mask)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def compute_output_spec(self, inputs: Tensor, mask: Tensor) -> Tensor:
        outputs = keras.KerasTensor(inputs.shape, inputs.dtype)
        return with_mask(outputs, self._leading_mask(inputs, mask))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "fill": self.fill}
