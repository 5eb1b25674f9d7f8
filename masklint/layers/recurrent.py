"""Recurrent layers. Keras' loops skip padded steps already; these get the mask in and out."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
from keras import ops

from masklint.layers.base import MaskedLayer, mask_of, saveable, temporarily
from masklint.layers.steps import Tensor, select


def is_recurrent(layer: Any) -> bool:
    return isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional)


def sequence_mask_after(layer: Any, mask: Tensor | None) -> Tensor | None:
    """The mask of the sequences that a recurrent layer returns, if it returns any."""
    if mask is None or not layer.return_sequences:
        return None
    backwards = getattr(layer, "forward_layer", layer).go_backwards
    return ops.flip(mask, axis=1) if backwards else mask


@contextmanager
def ready_for_mask(layer: Any) -> Iterator[None]:
    """Steers a recurrent layer, for one call, around the settings that Keras gets wrong."""
    both_ways = isinstance(layer, keras.layers.Bidirectional)
    with ExitStack() as stack:
        for each in (layer.forward_layer, layer.backward_layer) if both_ways else (layer,):
            if isinstance(each, keras.layers.RNN):
                # Unrolled and backwards, Keras zeroes the wrong steps, and raises on torch.
                faulty = each.zero_output_for_mask or keras.backend.backend() == "torch"
                settings = temporarily(
                    each,
                    # Keras 3.16 would warn that the mask is lost.
                    supports_masking=True,
                    # The last output would be 0 whenever the last step is padding.
                    zero_output_for_mask=each.zero_output_for_mask and each.return_sequences,
                    unroll=each.unroll and not (each.go_backwards and faulty),
                )
                stack.enter_context(settings)
        yield


class _Recurrent(MaskedLayer):
    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Tensor | None = None,
        training: bool | None = False,
    ) -> Any:
        # Keras does not fill in `mask` when there is a second tensor, such as `initial_state`.
        mask = mask_of(sequences) if mask is None else keras.tree.flatten(mask)[0]
        if mask is None:
            return super().call(sequences, initial_state=initial_state, training=training)
        if len(mask.shape) == 3 and mask.shape[-1] == 1:
            mask = ops.squeeze(mask, -1)
        mask = self._step_mask(sequences, mask)
        with ready_for_mask(self):
            return super().call(
                select(sequences, mask), initial_state=initial_state, mask=mask, training=training
            )

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Any:
        mask = sequence_mask_after(self, keras.tree.flatten(mask)[0])
        # States come after the sequences, and get no mask.
        return [mask, mask] if getattr(self, "merge_mode", "concat") is None else mask


@saveable
class LSTM(_Recurrent, keras.layers.LSTM):  # type: ignore[misc]
    """`keras.layers.LSTM` that always reads the mask and passes it on."""


@saveable
class GRU(_Recurrent, keras.layers.GRU):  # type: ignore[misc]
    """`keras.layers.GRU` that always reads the mask and passes it on."""


@saveable
class SimpleRNN(_Recurrent, keras.layers.SimpleRNN):  # type: ignore[misc]
    """`keras.layers.SimpleRNN` that always reads the mask and passes it on."""


@saveable
class Bidirectional(_Recurrent, keras.layers.Bidirectional):  # type: ignore[misc]
    """`keras.layers.Bidirectional` that passes the mask on. It takes Keras' layers or ours."""
