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

A softmax is an error when the mask is known to be one of padding. A max, a min or a variance is a
warning, because the scores may never be negative. Masking and renormalising the softmax's result is
right, and is not reported.

## Fix

```diff
-    return ops.softmax(scores * ops.cast(mask, scores.dtype), axis=-1)
+    return ops.softmax(ops.where(mask, scores, -1e9), axis=-1)
-print(attention_weights(ops.array([[0.0, 5.0]]), ops.array([[True, False]]))[0, 0])  # 0.5
+print(attention_weights(ops.array([[0.0, 5.0]]), ops.array([[True, False]]))[0, 0])  # 1.0
```

`--unsafe-fixes` makes this change when the product goes straight to a softmax.

## When to ignore

Before a max of values that cannot be negative.
"""

from collections.abc import Iterator

from masklint.analysis.edits.masking import hidden_scores
from masklint.analysis.facts.shapes import Holds
from masklint.analysis.facts.tensors import Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding, where_it_began
from masklint.finding import Finding, Fix

_EFFECTS = {
    Way.SOFTMAX: "Each padded step gets the weight exp(0) = 1 before normalising.",
    Way.MAX: "Padding wins wherever every real value is negative.",
    Way.MIN: "Padding wins wherever every real value is positive.",
    Way.SPREAD: "The zeros pull the mean toward them, and so change the variance.",
    Way.OTHER: "Each padded step takes part as a zero.",
}


def check(trace: Trace) -> Iterator[Finding]:
    for mixing in trace.mixings:
        fill, is_softmax = mixing.fill, mixing.way is Way.SOFTMAX
        if mixing.way not in _EFFECTS or fill is None or fill.holds is not Holds.ZERO:
            continue
        if not fill.is_by_hand or mixing.is_made_good or not trace.is_padding(fill.mask):
            continue
        if is_softmax:  # A mask of unknown shape is taken to be that of the scores.
            is_harmful = mixing.crosses_steps or mixing.axis == -1
        else:
            is_over_time = mixing.axis is not None and not mixing.reads_edge_only
            is_harmful = mixing.reads_padding and is_over_time and not mixing.is_masked_after
        if is_harmful:
            is_sure = trace.is_surely_padding(fill.mask) and not mixing.is_masked_after
            edit = hidden_scores(trace, mixing, fill) if is_softmax and is_sure else None
            yield finding(
                mixing.site.seen_from(fill.site),
                f"padded steps are only zeroed before this {mixing.way.value}, so they still count",
                is_error=is_softmax and is_sure and not fill.is_partial,
                label="zero is an ordinary value here",
                effect=_EFFECTS[mixing.way],
                advice=mixing.way.cure,
                notes=[where_it_began(fill.mask), fill.site.note("padding becomes 0 here")],
                fix=edit and Fix("Hide the padded scores", (edit,)),
            )
