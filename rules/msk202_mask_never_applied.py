"""A loss builds or takes a mask and never applies it.

## What goes wrong

The loss averages over padding as if there were no mask. The three real costs here average 4.3667.

```python
from keras import ops


def masked_loss(y_true, y_pred):
    keep = ops.cast(ops.not_equal(y_true, 0), "float32")
    return ops.mean(ops.abs(y_pred - y_true))


y_true, y_pred = ops.array([1.0, 1, 1, 0, 0, 0]), ops.array([4.1, 5.1, 6.9, 2.6, 5.3, 5.8])
print(masked_loss(y_true, y_pred))  # 4.4667
```

It is an error when the loss builds the mask and returns an average. It is a warning when the mask
is a parameter, or when the loss returns per-step values that Keras may still mask.

## Fix

```diff
-    return ops.mean(ops.abs(y_pred - y_true))
+    return ops.divide_no_nan(ops.sum(ops.abs(y_pred - y_true) * keep), ops.sum(keep))
-print(masked_loss(y_true, y_pred))  # 4.4667
+print(masked_loss(y_true, y_pred))  # 4.3667
```

## When to ignore

When the parameter is there only to match an interface. `del mask` says so, and is not reported.
"""

from collections.abc import Iterator

from masklint.analysis import names
from masklint.analysis.findings import finding
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Trace
from masklint.analysis.values import Origin
from masklint.finding import Finding

CLUES = [{Clue.MASK_LEFT_OVER}]


def check(trace: Trace) -> Iterator[Finding]:
    for frame, result in trace.results:
        if result.is_touched or not frame.is_loss or not (result.cost or result.upstream):
            continue
        for origin in trace.origins:
            if origin.site.frame is frame and _is_forgotten(origin, trace):
                is_built = origin.evidence is names.Evidence.CERTAIN and not origin.is_attached
                is_averaged = result.reduced_at or (result.total and result.total.axis is None)
                yield finding(
                    origin.site,
                    "this mask is never applied to the loss",
                    is_error=is_built and bool(is_averaged),
                    label="built here and then forgotten" if is_built else "never used",
                    effect="Padded positions count toward the loss like real ones.",
                    advice="Return `sum(costs * mask) / sum(mask)`, or delete the mask.",
                    notes=[result.total.site.note("this counts the padding")]
                    if result.total
                    else [],
                )


def _is_forgotten(origin: Origin, trace: Trace) -> bool:
    is_counted = any(reduction.operand.is_touched for reduction in trace.reductions)
    is_idle = origin.is_product_unread and not is_counted if origin.is_used else origin.is_unread
    if not is_idle or origin is trace.mask or trace.picks_a_step:
        return False
    if origin.evidence is names.Evidence.CERTAIN:
        return bool(origin.subject) and not origin.is_attached
    return (
        origin.is_parameter and origin.evidence > names.Evidence.VAGUE and not trace.is_about_images
    )
