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

It is an error when the summed values are computed in sight and cannot be zero at padded positions.
It is a warning for a layer's input or a dense cross-entropy, which may be. Values that come from
elsewhere are not reported, since they may have been masked there.

## Fix

```diff
-    return ops.sum(costs) / ops.sum(keep)
+    return ops.sum(costs * keep) / ops.sum(keep)
-print(masked_loss(y_true, y_pred))  # 8.9333
+print(masked_loss(y_true, y_pred))  # 4.3667
```

`--unsafe-fixes` makes this change to a sum of cross-entropies.

## When to ignore

When the values are known to be zero at padded positions.
"""

from collections.abc import Iterator

from masklint.analysis.call_edits import atom, contains, reduction_call
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.keras_facts import Cost
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Division, Trace
from masklint.finding import Finding, Fix

CLUES = [{Clue.DIVIDES_BY_COUNT}]


def check(trace: Trace) -> Iterator[Finding]:
    for division in trace.divisions:
        total, mask = division.numerator.total, division.denominator.counts
        if total is None or mask is None or total.kind != "sum" or total.operand.is_touched:
            continue
        values, site = total.operand, division.site
        if values.zeroed or not trace.is_here(site) or not trace.is_padding(mask):
            continue
        is_never_zero = values.cost in (Cost.SPARSE, Cost.DIFFERENCE) or (
            values.cost is Cost.MATCH and mask.origin.pad_value == 0
        )
        is_sequence = values.is_sequence and mask.origin.is_attached
        # What the mask was read off is zero where the mask is, and so is any product with it.
        is_unrelated_cost = values.cost and not values.inputs & mask.origin.subject
        is_skipped = values.library == "torch" and mask.origin.pad_value == -100
        if is_skipped or not (is_never_zero or is_sequence or is_unrelated_cost):
            continue
        yield finding(
            site,
            "this sum takes in the padded positions, but is divided by the number of real ones",
            is_error=is_never_zero
            and values.cost is not Cost.MATCH
            and trace.is_surely_padding(mask),
            label="only the divisor is masked",
            effect="The result grows with the amount of padding.",
            advice="Mask the sum too: `sum(values * mask) / sum(mask)`.",
            notes=[where_it_began(mask)],
            fix=_masked_sum(division) if values.cost is Cost.SPARSE else None,
        )


def _masked_sum(division: Division) -> Fix | None:
    total, count = division.numerator.total, division.denominator.total
    if total is None or count is None or (total.axis, count.axis) != (None, None):
        return None
    values, mask = (reduction_call(part.site, part.library) for part in (total, count))
    if not (values and mask and values.prefix) or "cast" in division.site.text:
        return None
    if not (contains(division.site, total.site) and contains(division.site, count.site)):
        return None
    product = f"{atom(values.operand.text)} * {atom(mask.operand.text)}"
    return Fix("Mask the sum", (values.operand.replaced(product),))
