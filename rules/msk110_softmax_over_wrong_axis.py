"""Scores are masked along one axis and the softmax runs along another, so the mask does nothing.

## What goes wrong

A softmax is unchanged when the same number is added all along its axis. A mask shaped
`(batch, time, 1)` therefore hides nothing from a softmax over the last axis. Here the only real
step should get all the weight.

```python
from keras import ops


def attention_weights(scores, ids):
    keep = ops.cast(ids != 0, scores.dtype)
    return ops.softmax(scores + (1 - keep[:, :, None]) * -1e9, axis=-1)


print(attention_weights(ops.zeros((1, 2, 2)), ops.array([[7, 0]]))[0, 0, 0])  # 0.5
```

It is an error when masklint can see that the softmax runs over steps, as in attention. Otherwise it
is a warning. An `attention_mask` of that shape, which hides the queries and not the keys, is
reported too.

## Fix

Put the mask's time axis on the axis of the softmax.

```diff
-    return ops.softmax(scores + (1 - keep[:, :, None]) * -1e9, axis=-1)
+    return ops.softmax(scores + (1 - keep[:, None, :]) * -1e9, axis=-1)
-print(attention_weights(ops.zeros((1, 2, 2)), ops.array([[7, 0]]))[0, 0, 0])  # 0.5
+print(attention_weights(ops.zeros((1, 2, 2)), ops.array([[7, 0]]))[0, 0, 0])  # 1.0
```

## When to ignore

When the softmax is meant to run over classes or features. The masking can then be deleted.
"""

from collections.abc import Iterator

from masklint.analysis.facts.shapes import Holds, Role
from masklint.analysis.facts.tensors import Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.heuristics import Evidence
from masklint.finding import Finding


def check(trace: Trace) -> Iterator[Finding]:
    for softmax in trace.mixings:
        shape, axis = softmax.operand.shape, softmax.axis
        fill = shape.fill(Holds.HUGE)
        if (
            softmax.way is not Way.SOFTMAX
            or fill is None
            or softmax.fill
            or not isinstance(axis, int)
        ):
            continue
        origin = fill.mask.origin
        if origin.evidence is not Evidence.CERTAIN or origin.is_foreign or shape.gap is not None:
            continue
        masked = next(place for place, one in enumerate(shape.axes) if one.fill is fill)
        if shape.axes[masked].role is Role.STEPS and not softmax.is_made_good:
            yield finding(
                softmax.site,
                f"this softmax runs along axis {axis}, but the mask along axis {masked}"
                if "Attention" not in softmax.by
                else "this mask hides the padded queries, and not the padded keys",
                is_error=softmax.crosses_steps and not (softmax.is_masked_after or softmax.by),
                label="the mask hides nothing here",
                effect="Padded steps get their full share of the weight.",
                advice="Line the mask up with the softmax: for attention, `mask[:, None, :]`.",
                notes=[where_it_began(fill.mask)],
            )
