"""Accuracy is computed on zeroed predictions, so every padded position counts as correct.

## What goes wrong

A prediction that is multiplied by the mask becomes 0 at each padded position, which is just what
the label is there. One of the two real predictions here is right.

```python
from keras import ops


def masked_accuracy(labels, predictions):
    keep = ops.cast(ops.not_equal(labels, 0), labels.dtype)
    return ops.mean(ops.cast(ops.equal(labels, predictions * keep), "float32"))


print(masked_accuracy(ops.array([4, 7, 0, 0]), ops.array([4, 2, 9, 9])))  # 0.75
```

It is an error when the mask is known to be one of padding.

## Fix

Compare first, and mask the matches.

```diff
-    return ops.mean(ops.cast(ops.equal(labels, predictions * keep), "float32"))
+    return ops.sum(ops.cast(ops.equal(labels, predictions), keep.dtype) * keep) / ops.sum(keep)
-print(masked_accuracy(ops.array([4, 7, 0, 0]), ops.array([4, 2, 9, 9])))  # 0.75
+print(masked_accuracy(ops.array([4, 7, 0, 0]), ops.array([4, 2, 9, 9])))  # 0.5
```

## When to ignore

When the padded matches are taken off again somewhere else.
"""

from collections.abc import Iterator

from masklint.analysis.facts.events import Arithmetic
from masklint.analysis.facts.shapes import Holds
from masklint.analysis.facts.tensors import Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding, where_it_began
from masklint.finding import Finding


def check(trace: Trace) -> Iterator[Finding]:
    divided = [event.left.scale.total for event in trace.all(Arithmetic) if event.operator == "/"]
    for mixing in trace.mixings:
        fill = mixing.fill
        is_share = mixing.way is Way.MEAN or (mixing.way is Way.SUM and mixing in divided)
        if fill is None or fill.holds is not Holds.ONE or not is_share or mixing.is_made_good:
            continue
        if trace.is_padding(fill.mask):
            yield finding(
                mixing.site.seen_from(fill.site),
                "this accuracy counts every padded position as correct",
                is_error=trace.is_surely_padding(fill.mask) and not fill.is_partial,
                label="0 equals 0 at each padded position",
                effect="The more padding there is, the better the model looks.",
                advice="Compare first, then mask: `sum(matches * mask) / sum(mask)`.",
                notes=[where_it_began(fill.mask), fill.site.note("padding becomes 0 here")],
            )
