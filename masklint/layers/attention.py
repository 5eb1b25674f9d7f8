"""Attention that leaves the masks of its inputs in place."""

from functools import reduce
from typing import Any

import keras
from keras import ops

from masklint.layers.base import MaskedLayer, saveable, temporarily, with_mask
from masklint.layers.steps import Tensor, covering, real_positions, select

# Keras has no public way to switch the window off for one call. Older releases have no window.
WINDOW = "_sliding_window"


@saveable
class MultiHeadAttention(MaskedLayer, keras.layers.MultiHeadAttention):  # type: ignore[misc]
    """`keras.layers.MultiHeadAttention` that does not erase the masks of its inputs.

    A residual `Add` after it keeps the mask, and so does a second attention over the same memory.
    """

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> Any:
        options = {"return_attention_scores": return_attention_scores, "training": training}
        if query_mask is None and value_mask is None and key_mask is None:
            return super().call(
                query,
                value,
                key,
                attention_mask=attention_mask,
                use_causal_mask=use_causal_mask,
                **options,
            )
        real_queries, real_keys = self._real(query, query_mask), self._real(value, value_mask)
        if key_mask is not None:
            real_keys = real_keys & self._real(value if key is None else key, key_mask)
        allowed = self._allowed_pairs(real_queries, real_keys, attention_mask, use_causal_mask)
        if return_attention_scores:
            allowed = allowed & self._on_scores(real_queries, for_keys=False)

        # Keras erases the masks of the tensors that it is given, so it gets new ones.
        attends_to_itself = value is query and value_mask is query_mask and key_mask is None
        query = select(query, real_queries)
        value = query if attends_to_itself else select(value, real_keys)
        key = None if key is None else select(key, real_keys)
        with temporarily(self, **({WINDOW: None} if hasattr(self, WINDOW) else {})):
            results = super().call(query, value, key, attention_mask=allowed, **options)
        outputs = results[0] if return_attention_scores else results
        if query_mask is not None:
            query_mask = self._leading_mask(query, query_mask)
            outputs = with_mask(select(outputs, query_mask), query_mask)
        return (outputs, results[1]) if return_attention_scores else outputs

    def _real(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        """A mask for every axis of `inputs` but the features."""
        if mask is None:
            return ops.ones(ops.shape(inputs)[:-1], "bool")
        if mask.shape[0] == 1:
            mask = ops.broadcast_to(mask, (ops.shape(inputs)[0], *ops.shape(mask)[1:]))
        return covering(self._leading_mask(inputs, mask), inputs, len(inputs.shape) - 1)

    def _allowed_pairs(
        self, queries: Tensor, keys: Tensor, given: Tensor | None, causal: bool
    ) -> Tensor:
        """Which query may attend to which key. Order and distance count real steps only."""
        conditions = [self._on_scores(keys, for_keys=True)]
        if given is not None:
            while len(given.shape) < len(conditions[0].shape):
                given = ops.expand_dims(given, -2 * len(self.attention_axes) - 1)
            conditions.append(ops.cast(given, "bool"))
        window = getattr(self, WINDOW, None)
        if causal or window is not None:
            distance = self._on_scores(real_positions(queries), for_keys=False)
            distance = distance - self._on_scores(real_positions(keys), for_keys=True)
            conditions += [distance >= 0] if causal else []
            conditions += [] if window is None else [ops.abs(distance) < window]
        return reduce(ops.logical_and, conditions)

    def _on_scores(self, per_step: Tensor, for_keys: bool) -> Tensor:
        """Lines `per_step` up with the scores: `(*other axes, heads, *queries, *keys)`."""
        rank = len(per_step.shape)
        attended = [axis % (rank + 1) for axis in self.attention_axes]
        others = [axis for axis in range(rank) if axis not in attended]
        per_step = ops.expand_dims(ops.transpose(per_step, others + attended), len(others))
        for _ in attended:
            per_step = ops.expand_dims(per_step, len(others) if for_keys else -1)
        return per_step
