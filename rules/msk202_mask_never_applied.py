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

`--unsafe-fixes` makes this change when the mask is made of floats, and has the shape of the costs.

## When to ignore

When the parameter is there only to match an interface. `del mask` says so, and is not reported.
"""

import ast
from collections.abc import Iterator

from masklint.analysis.edits.expressions import always_runs_before, built, parent_of
from masklint.analysis.edits.masking import masked_mean
from masklint.analysis.facts.events import Pick, Returned
from masklint.analysis.facts.origins import Origin
from masklint.analysis.facts.tensors import Mixing, Tensor, Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding
from masklint.analysis.heuristics import Evidence
from masklint.finding import Finding, Fix


def check(trace: Trace) -> Iterator[Finding]:
    if trace.all(Pick):  # Taking one step leaves the padding behind.
        return
    for result, returned_at in trace.all(Returned):
        loss, dependence = returned_at.context, result.dependence
        if (
            not (loss.is_loss or trace.is_metric(loss))
            or dependence.masks
            or dependence.is_obscured
        ):
            continue
        if not (result.content.is_cost or dependence.mixings):
            continue
        for origin in trace.all(Origin):
            if loss in origin.site.context.stack and _is_forgotten(origin, trace):
                is_built = origin.evidence is Evidence.CERTAIN
                total = result.scale.total
                yield finding(
                    origin.site.seen_from(returned_at),
                    "this mask is never applied to the loss",
                    is_error=is_built and total is not None and total.axis is None,
                    label="built here and then forgotten" if is_built else "never used",
                    effect="Padded positions count toward the loss like real ones.",
                    advice="Return `sum(costs * mask) / sum(mask)`, or delete the mask.",
                    notes=[total.site.note("this counts the padding")] if total else [],
                    fix=_applied(trace, origin, total) if is_built and total else None,
                )


def _is_forgotten(origin: Origin, trace: Trace) -> bool:
    if origin.has_escaped or origin.is_attached or origin is trace.mask:
        return False
    if origin.evidence is Evidence.CERTAIN:
        return bool(origin.subject)
    is_named = (
        origin.is_parameter and origin.site.context.caller is None and origin.site.context.is_loss
    )
    return is_named and origin.evidence > Evidence.VAGUE and not trace.sounds_like_images


def _applied(trace: Trace, origin: Origin, mean: Mixing) -> Fix | None:
    """The mean has to be the function's last act, so that its variables are as they were then."""
    context, last = mean.site.context, parent_of(mean.site)
    is_last = isinstance(last, ast.Return) and last is context.scope.body[-1]
    if not is_last or mean.way is not Way.MEAN or mean.axis is not None or origin.is_optional:
        return None
    if not always_runs_before(origin.site, mean.site):
        return None
    for name, held in context.variables.items():
        if not (isinstance(held, Tensor) and held.mask and held.mask.origin is origin):
            continue
        is_ready = held.mask.keeps_real and held.content.dtype == "float"
        if is_ready and held.shape.is_same_as(mean.operand.shape):
            edit = masked_mean(trace, mean, held, built(name))
            return edit and Fix("Apply the mask", (edit,))
    return None
