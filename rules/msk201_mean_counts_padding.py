"""A mean over masked values, where `sum(x * mask) / sum(mask)` is meant.

## What goes wrong

Padding adds 0 to the sum but 1 to the count, so the loss and its gradient shrink as a batch gets
more padded. The three real costs here average 4.3667.

```python
from keras import ops


def masked_loss(costs, mask):
    return ops.mean(costs * mask)


costs, mask = ops.array([3.1, 4.1, 5.9, 2.6, 5.3, 5.8]), ops.array([1.0, 1, 1, 0, 0, 0])
print(masked_loss(costs, mask))  # 2.1833
```

It is an error in a loss or a metric whose mask is known to be one of padding, and otherwise a
warning. These are right, and are not reported: a mean over features, a mean of per-row averages,
and a mean that is divided by `mean(mask)`.

## Fix

```diff
-    return ops.mean(costs * mask)
+    return ops.divide_no_nan(ops.sum(costs * mask), ops.sum(mask))
-print(masked_loss(costs, mask))  # 2.1833
+print(masked_loss(costs, mask))  # 4.3667
```

`--unsafe-fixes` makes this change, and `masklint.losses.masked_mean` does the same. The loss grows,
so check the learning rate again.

## When to ignore

When a constant divisor is what you want, as in a loss that is summed over a sequence.
"""

from collections.abc import Iterator

from masklint.analysis.call_edits import atom, contains, reduction_call
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.names import Evidence
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Reduction, Trace
from masklint.analysis.values import Zeroing
from masklint.finding import Finding, Fix

CLUES = [{Clue.MEAN_OF_ZEROED}]


def check(trace: Trace) -> Iterator[Finding]:
    for mean in trace.reductions:
        zeroed = mean.operand.zeroed
        if mean.kind != "mean" or zeroed is None or mean.is_rescaled or not mean.spans(zeroed.mask):
            continue
        site, mask = mean.site.seen_from(zeroed.site), zeroed.mask
        if not trace.is_here(site) or (
            zeroed.is_partial and (mean.is_conditional or mean.is_mask_free_path)
        ):
            continue
        is_loss = trace.is_in_loss(mean.site, mean.operand)
        if not trace.is_padding(mask) or not (is_loss or mask.is_over_steps):
            continue
        is_per_row = any(isinstance(r.axis, tuple) and 1 in r.axis for r in mean.operand.upstream)
        if is_per_row and mask.origin.evidence is not Evidence.CERTAIN:
            continue  # The steps are gone already, so this mask picks whole rows.
        is_sure = trace.is_surely_padding(mask) and not zeroed.is_partial
        yield finding(
            site,
            "this mean divides by the padded positions too",
            is_error=is_sure and (is_loss or mask.origin.is_attached),
            label="padding adds 0 to the sum but 1 to the count",
            effect="More padding makes the result smaller. Two real steps that each give 2.0 "
            "average 2.0 unpadded, 1.0 padded to 4, and 0.5 padded to 8.",
            advice="Divide by the number of real positions: `sum(values * mask) / sum(mask)`."
            + " This raises the loss, so check the learning rate again." * is_loss,
            notes=[where_it_began(mask)],
            fix=_normalised(mean, zeroed) if site == mean.site and is_sure else None,
        )


def _normalised(mean: Reduction, zeroed: Zeroing) -> Fix | None:
    call = reduction_call(mean.site, mean.library)
    is_inline = zeroed.factor and zeroed.factor_site and contains(mean.site, zeroed.factor_site)
    weights = zeroed.factor_site.text if is_inline and zeroed.factor_site else mean.mask_name
    if call is None or not weights:
        return None
    values, mask = call.operand.text, zeroed.mask
    is_made_here = mask.origin.evidence is Evidence.CERTAIN and mask.origin.pad_value is not None
    if not (is_made_here and mean.operand.cost and mask.is_plain):
        # The mask may be broadcast, and must then be counted once for each value that it covers.
        if call.prefix:
            weights = f"{call.prefix}.ones_like({values}) * {atom(weights)}"
        elif mean.operand.library == "torch":
            weights = f"{atom(weights)}.expand_as({values})"
        else:
            return None
    text = call.ratio(call.sum_of(values), call.sum_of(weights))
    return Fix("Divide by the number of real positions", (mean.site.replaced(text),))
