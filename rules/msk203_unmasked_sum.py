"""An unmasked sum is divided by the mask's count.

## What goes wrong

The divisor counts real positions, but the sum takes in the padded ones too, so the result grows
with padding. The three real costs here average 4.3667.

```python
from keras import ops


def masked_loss(y_true, y_pred):
    keep = ops.cast(ops.not_equal(y_true, 0), "float32")
    costs = ops.abs(y_pred - y_true)
    return ops.sum(costs) / ops.sum(keep)


y_true, y_pred = ops.array([1.0, 1, 1, 0, 0, 0]), ops.array([4.1, 5.1, 6.9, 2.6, 5.3, 5.8])
print(masked_loss(y_true, y_pred))  # 8.9333
```

It is an error when masklint sees how the summed values are computed, and they cannot be zero at
padded positions. It is a warning when they might be zero there, as a layer's input or a
cross-entropy of one-hot labels might. Values that come from elsewhere are not reported, since they
may have been masked there.

## Fix

```diff
-    return ops.sum(costs) / ops.sum(keep)
+    return ops.sum(costs * keep) / ops.sum(keep)
-print(masked_loss(y_true, y_pred))  # 8.9333
+print(masked_loss(y_true, y_pred))  # 4.3667
```

`--unsafe-fixes` makes this change when the values and the mask are known to have one shape.

## When to ignore

When the values are known to be zero at padded positions.
"""

from collections.abc import Iterator

from masklint.analysis.edits.expressions import built, contains, parsed, reduction_call, replacing
from masklint.analysis.facts.events import Arithmetic
from masklint.analysis.facts.origins import Origin
from masklint.analysis.facts.tensors import Kind, Mixing, Tensor, Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import Excuse, Report, Suspicion, Witness, finding, where_it_began
from masklint.finding import Fix


def check(trace: Trace) -> Iterator[Report]:
    for division in trace.all(Arithmetic):
        total, mask = division.left.scale.total, division.right.scale.counted
        if division.operator != "/" or total is None or mask is None or not trace.is_padding(mask):
            continue
        values, origin = total.operand, mask.origin
        site = division.site.seen_from(total.site)
        if division.site.context.caller and trace.is_here(division.site) and values.zeroed:
            yield Witness(division.site.span, Excuse.FULL)
        if total.way not in (Way.SUM, Way.MEAN) or values.is_masked or total.is_made_good:
            continue
        if (
            values.content.library == "torch"
            and values.kind is Kind.LABEL_COST
            and origin.pad_value in (-100, None)
        ):
            continue  # torch gives 0 for a label of -100.
        is_never_zero = _is_never_zero(values, origin)
        # What the mask was read off is zero where the mask is, and so is any product with it.
        is_unrelated_cost = values.content.is_cost and not values.inputs & origin.subject
        if is_never_zero or is_unrelated_cost or (values.is_sequence and total.crosses_steps):
            is_sure = is_never_zero and values.kind is not Kind.MATCH
            found = finding(
                site,
                f"this {total.way.value} takes in the padded positions, "
                "but is divided by the number of real ones",
                is_error=is_sure and trace.is_surely_padding(mask),
                label="only the divisor is masked",
                effect="The result changes with the amount of padding.",
                advice="Mask the sum too: `sum(values * mask) / sum(mask)`.",
                notes=[where_it_began(mask)],
                fix=_masked_sum(trace, division, total) if is_sure else None,
            )
            yield found if division.site.context.caller else Suspicion(found)


def _is_never_zero(values: Tensor, origin: Origin) -> bool:
    if values.kind is Kind.PICKED:  # `one_hot` gives zeros for a negative label.
        return origin.pad_value is not None and origin.pad_value >= 0
    return values.kind in (Kind.LABEL_COST, Kind.DISTANCE) or (
        values.kind is Kind.MATCH and origin.pad_value == 0
    )


def _masked_sum(trace: Trace, division: Arithmetic, total: Mixing) -> Fix | None:
    count = division.right.scale.total
    if count is None or (total.way, total.axis, count.way, count.axis) != (
        Way.SUM,
        None,
        Way.SUM,
        None,
    ):
        return None
    is_same = (
        total.operand.shape.is_same_as(count.operand.shape)
        and count.operand.content.dtype == "float"
    )
    if not (
        is_same and contains(division.site, total.site) and contains(division.site, count.site)
    ):
        return None
    calls = [reduction_call(trace.project, one.site, not one.library) for one in (total, count)]
    values, mask = (call and parsed(call.operand) for call in calls)
    if not (calls[0] and values and mask) or "cast" in division.site.text:
        return None
    product = built("{values} * {mask}", values=values, mask=mask)
    return Fix("Mask the sum", (replacing(calls[0].operand, product),))
