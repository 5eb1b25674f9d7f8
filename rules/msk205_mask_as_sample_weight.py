"""The mask is given as `sample_weight` to a reduction that counts every position.

## What goes wrong

Keras' default reduction multiplies by the weights and then divides by the number of all positions.
The three real costs here average 4.3667.

```python
import keras
from keras import ops


def masked_loss(y_true, y_pred):
    criterion = keras.losses.MeanAbsoluteError()
    keep = ops.cast(ops.not_equal(y_true, 0), "float32")
    return criterion(y_true[:, None], y_pred[:, None], sample_weight=keep)


y_true, y_pred = ops.array([1.0, 1, 1, 0, 0, 0]), ops.array([4.1, 5.1, 6.9, 2.6, 5.3, 5.8])
print(masked_loss(y_true, y_pred))  # 2.1833
```

The number is right if Keras has a mask attached to `y_pred` as well. So this is not reported when
one is known to be, and is a warning when the file makes such masks.

## Fix

```diff
-    criterion = keras.losses.MeanAbsoluteError()
+    criterion = keras.losses.MeanAbsoluteError(reduction="mean_with_sample_weight")
-print(masked_loss(y_true, y_pred))  # 2.1833
+print(masked_loss(y_true, y_pred))  # 4.3667
```

`--unsafe-fixes` makes this change on Keras 3. On Keras 2, use `reduction="sum"` and divide by the
sum of the mask.

## When to ignore

When the prediction carries the same mask.
"""

from collections.abc import Iterator

from masklint.analysis.call_edits import with_keyword
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Trace
from masklint.finding import Finding, Fix
from masklint.sources.versions import KERAS_2

CLUES = [{Clue.WEIGHTS_BY_MASK}]


def check(trace: Trace) -> Iterator[Finding]:
    for loss, mask, average in trace.weighted_losses:
        if average.is_rescaled or not trace.is_here(average.site) or not trace.is_padding(mask):
            continue
        if mask.origin.is_attached:  # It was read off the prediction, which still has it.
            continue
        is_sure = trace.is_surely_padding(mask)
        edit = None
        if loss and is_sure and trace.is_here(loss.site) and KERAS_2 not in trace.versions:
            edit = with_keyword(loss.site, "reduction", '"mean_with_sample_weight"')
        yield finding(
            average.site,
            "the mask is given as `sample_weight`, but the loss divides by every position",
            is_error=is_sure and not trace.module_makes_masks,
            label="padding adds 0 to the sum but 1 to the count",
            effect="More padding makes the loss and its gradient smaller.",
            advice='Use `reduction="mean_with_sample_weight"` (Keras 3), or `reduction="sum"` and '
            "divide by the sum of the mask.",
            notes=[where_it_began(mask), *([loss.site.note("this averages")] if loss else [])],
            fix=edit and Fix("Divide by the sum of the weights", (edit,)),
        )
