"""A loss that is already reduced to one number is multiplied by the mask.

## What goes wrong

A loss object averages by default, padding included. Masking that one number afterwards only scales
it. The three real costs here average 4.3667.

```python
import keras
from keras import ops


def masked_loss(y_true, y_pred):
    costs = keras.losses.MeanAbsoluteError()(y_true[:, None], y_pred[:, None])
    keep = ops.cast(ops.not_equal(y_true, 0), "float32")
    return ops.sum(costs * keep) / ops.sum(keep)


y_true, y_pred = ops.array([1.0, 1, 1, 0, 0, 0]), ops.array([4.1, 5.1, 6.9, 2.6, 5.3, 5.8])
print(masked_loss(y_true, y_pred))  # 4.4667
```

It is an error when the mask is known to be one of padding. A loss with `ignore_class` or
`ignore_index` has left the padding out already, and is not reported.

## Fix

```diff
-    costs = keras.losses.MeanAbsoluteError()(y_true[:, None], y_pred[:, None])
+    costs = keras.losses.MeanAbsoluteError(reduction="none")(y_true[:, None], y_pred[:, None])
-print(masked_loss(y_true, y_pred))  # 4.4667
+print(masked_loss(y_true, y_pred))  # 4.3667
```

`--unsafe-fixes` makes this change where nothing else uses the loss object, and the costs will have
the shape of the mask.

## When to ignore

When the mask is one number that switches a whole loss on or off.
"""

import ast
from collections.abc import Iterator

from masklint.analysis.edits.expressions import parent_of, with_argument
from masklint.analysis.facts.events import Arithmetic
from masklint.analysis.facts.tensors import Kind, Mixing, Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.operations.losses import place_of_reduction
from masklint.finding import Finding, Fix


def check(trace: Trace) -> Iterator[Finding]:
    for product in trace.all(Arithmetic):
        total, mask = product.left.scale.total, product.right.mask
        if product.operator != "*" or total is None or mask is None or total.axis is not None:
            continue
        costs = total.operand
        skips_itself = (
            costs.content.library == "torch"
            and costs.kind is Kind.LABEL_COST
            and mask.origin.pad_value == -100
        )
        if (
            total.way not in (Way.MEAN, Way.SUM)
            or not costs.content.is_cost
            or costs.is_masked
            or skips_itself
        ):
            continue
        if mask.origin.subject and not mask.origin.subject & costs.inputs and not total.by:
            continue  # The mask is of something else, such as whether there are labels at all.
        is_sure = trace.is_surely_padding(mask)
        may_skip = (
            costs.content.library == "torch"
            and costs.kind is Kind.LABEL_COST
            and mask.origin.pad_value is None
        )
        yield finding(
            product.site.seen_from(total.site),
            "this loss is already one number, so the mask cannot take the padding out of it",
            is_error=is_sure and not may_skip,
            label="masked too late",
            effect="Padded positions count toward the loss like real ones.",
            advice='Keep one value for each position, with `reduction="none"`, and mask those.',
            notes=[where_it_began(mask), total.configured_at.note("this takes in the padding too")],
            fix=_unreduced(trace, product, total) if is_sure else None,
        )


def _unreduced(trace: Trace, product: Arithmetic, total: Mixing) -> Fix | None:
    """Exact when the costs have the mask's shape, and go nowhere but into a masked average."""
    site = total.configured_at
    if not total.by or total.way is not Way.MEAN or site.context is not product.site.context:
        return None
    if not total.operand.shape.is_same_as(product.right.shape) or not site.context.scope.parent:
        return None
    divisions = [one for one in trace.all(Arithmetic) if one.operator == "/"]
    sums = [one.left.scale.total for one in divisions if total in one.left.dependence.mixings]
    is_averaged = any(one and one.way is Way.SUM and one.axis is None for one in sums)
    holders = [parent_of(one) for one in {site, total.site}]
    names = [h.targets[0] for h in holders if isinstance(h, ast.Assign)]
    reads = [
        n.id
        for n in ast.walk(ast.Module(site.context.scope.body, []))
        if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)
    ]
    is_shared = any(not isinstance(name, ast.Name) or reads.count(name.id) > 1 for name in names)
    edit = (
        with_argument(site, place_of_reduction(total.by), "reduction", '"none"')
        if is_averaged and not is_shared
        else None
    )
    return edit and Fix("Keep one value for each position", (edit,))
