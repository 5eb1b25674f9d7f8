"""Scores are masked along one axis and the softmax runs along another, so the mask does nothing.

## What goes wrong

A softmax is unchanged when the same number is added all along its axis. A mask shaped `(batch,
time, 1)` therefore hides nothing from a softmax over the last axis. Here the only real step should
get all the weight.

```python
from keras import ops


def attention_weights(scores, ids):
    keep = ops.cast(ids != 0, scores.dtype)
    return ops.softmax(scores + (1 - keep[:, :, None]) * -1e9, axis=-1)


print(attention_weights(ops.zeros((1, 2, 2)), ops.array([[7, 0]]))[0, 0, 0])  # 0.5
```

It is an error on attention scores, and otherwise a warning.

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

from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.names import Evidence
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Trace
from masklint.analysis.values import Layout
from masklint.finding import Finding

CLUES = [{Clue.SOFTMAX_OF_EXPANDED}]


def check(trace: Trace) -> Iterator[Finding]:
    for reduction in trace.reductions:
        mask, axis = reduction.operand.penalty, reduction.axis
        if reduction.kind != "softmax" or mask is None or not isinstance(axis, int):
            continue
        if mask.layout is Layout.LOST or mask.origin.evidence is not Evidence.CERTAIN:
            continue
        if not mask.before + mask.after or reduction.spans(mask) is not False:
            continue
        if trace.is_here(reduction.site) and not trace.mask_is_foreign:
            yield finding(
                reduction.site,
                f"this softmax runs along axis {axis}, but the mask along axis {1 + mask.before}",
                is_error=reduction.operand.is_pairwise and not reduction.is_remasked,
                label="the mask hides nothing here",
                effect="Padded steps get their full share of the weight.",
                advice="Line the mask up with the softmax: for attention, `mask[:, None, :]`.",
                notes=[where_it_began(mask)],
            )
