"""Scores are multiplied by the mask before a softmax or a max, so padding still counts.

## What goes wrong

A score of zero is an ordinary score. A softmax gives it the weight `exp(0) = 1`, and it wins a max
whenever the real scores are negative. Here the only real step should get all the weight.

```python
from keras import ops


def attention_weights(scores, mask):
    return ops.softmax(scores * ops.cast(mask, scores.dtype), axis=-1)


print(attention_weights(ops.array([[0.0, 5.0]]), ops.array([[True, False]]))[0, 0])  # 0.5
```

A softmax is an error when the mask is known to be one of padding. A max is a warning, because the
scores may never be negative. Masking and renormalising the softmax's result is right, and is not
reported.

## Fix

```diff
-    return ops.softmax(scores * ops.cast(mask, scores.dtype), axis=-1)
+    return ops.softmax(ops.where(mask, scores, -1e9), axis=-1)
-print(attention_weights(ops.array([[0.0, 5.0]]), ops.array([[True, False]]))[0, 0])  # 0.5
+print(attention_weights(ops.array([[0.0, 5.0]]), ops.array([[True, False]]))[0, 0])  # 1.0
```

## When to ignore

Before a max of values that cannot be negative.
"""

from collections.abc import Iterator

from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Trace
from masklint.analysis.values import Layout
from masklint.finding import Finding

CLUES = [{Clue.SOFTMAX_OF_ZEROED}]


def check(trace: Trace) -> Iterator[Finding]:
    for reduction in trace.reductions:
        scores, zeroed = reduction.operand, reduction.operand.zeroed
        if reduction.kind not in ("softmax", "max") or zeroed is None or reduction.is_remasked:
            continue
        mask, is_softmax = zeroed.mask, reduction.kind == "softmax"
        spans = reduction.spans(mask)
        if is_softmax:
            is_unclear = spans is None and reduction.axis == -1 and not mask.after
            is_harmful = spans or (
                is_unclear and (mask.layout is Layout.ELEMENTS or scores.is_pairwise)
            )
        else:
            is_harmful = bool(spans) and reduction.axis is not None and not scores.is_non_negative
        site = reduction.site.seen_from(zeroed.site)
        if not is_harmful or zeroed.site == mask.origin.site or not trace.is_here(site):
            continue
        if trace.is_padding(mask):
            yield finding(
                site,
                f"padded steps are only zeroed before this {reduction.kind}, so they still count",
                is_error=is_softmax and trace.is_surely_padding(mask) and not zeroed.is_partial,
                label="zero is an ordinary score here",
                effect="Each padded step gets the weight exp(0) = 1 before normalising."
                if is_softmax
                else "Padding wins wherever every real value is negative.",
                advice="Set padded scores to a large negative number: `where(mask, scores, -1e9)`.",
                notes=[where_it_began(mask), zeroed.site.note("padding becomes 0 here")],
            )
