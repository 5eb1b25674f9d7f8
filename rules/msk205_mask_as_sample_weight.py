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
`y_pred` is known to have a mask. It is only a warning in a file that uses `Masking` or `mask_zero`.

## Fix

```diff
-    criterion = keras.losses.MeanAbsoluteError()
+    criterion = keras.losses.MeanAbsoluteError(reduction="mean_with_sample_weight")
-print(masked_loss(y_true, y_pred))  # 2.1833
+print(masked_loss(y_true, y_pred))  # 4.3667
```

`--unsafe-fixes` makes this change from Keras 3.7, when the mask has the shape of the costs. On an
older Keras, use `reduction="sum"` and divide by the sum of the mask.

## When to ignore

When the prediction carries the same mask.
"""

import ast
from collections.abc import Iterator

from masklint.analysis.edits.expressions import parent_of, with_argument
from masklint.analysis.facts.events import WeightedLoss
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.operations.losses import place_of_reduction
from masklint.finding import Finding, Fix
from masklint.sources.releases import Behaviour, can_rely_on


def check(trace: Trace) -> Iterator[Finding]:
    for weighted in trace.all(WeightedLoss):
        mean, loss = weighted.mean, weighted.loss
        if mean.fill is None or not mean.counts_padding or mean.is_made_good:
            continue
        mask = mean.fill.mask
        # A mask that Keras attached was read off the prediction, which still has it.
        if mask.origin.is_attached or not trace.is_padding(mask):
            continue
        is_sure = trace.is_surely_padding(mask) and not mean.fill.is_partial
        is_new = can_rely_on(Behaviour.HAS_MEAN_WITH_SAMPLE_WEIGHT, trace.versions)
        by_hand = '`reduction="sum"` and divide by the sum of the mask'
        yield finding(
            mean.site,
            "the mask is given as `sample_weight`, but the loss divides by every position",
            is_error=is_sure and not trace.may_have_keras_masks(trace.module),
            label="padding adds 0 to the sum but 1 to the count",
            effect="More padding makes the loss and its gradient smaller.",
            advice=f'Use `reduction="mean_with_sample_weight"`, or {by_hand}.'
            if is_new
            else f"Use {by_hand}.",
            notes=[where_it_began(mask), *([loss.site.note("this averages")] if loss else [])],
            fix=_by_weights(trace, weighted) if is_sure and is_new else None,
        )


def _by_weights(trace: Trace, weighted: WeightedLoss) -> Fix | None:
    """Keras sums the weights as they are given, so they need the shape of the costs."""
    loss, weights = weighted.loss, weighted.weights
    if (
        loss is None
        or not trace.is_here(loss.site)
        or weights.mask is None
        or weighted.mean.is_divided
    ):
        return None
    holder = parent_of(loss.site)
    target = holder.targets[0] if isinstance(holder, ast.Assign) else None
    name = getattr(target, "id", None) or getattr(target, "attr", None)
    is_shared = name and trace.module.source.code.count(f"{name}(") > 1
    if is_shared or not weights.shape.is_same_as(weighted.costs.shape):
        return None
    edit = with_argument(
        loss.site, place_of_reduction(loss.name), "reduction", '"mean_with_sample_weight"'
    )
    return edit and Fix("Divide by the sum of the weights", (edit,))
