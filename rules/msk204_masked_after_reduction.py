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

`--unsafe-fixes` makes this change where nothing else uses the loss object.

## When to ignore

When the mask is one number that switches a whole loss on or off.
"""

import re
from collections.abc import Iterator

from masklint.analysis.call_edits import with_keyword
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.sites import Site
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Trace
from masklint.finding import Finding, Fix

CLUES = [{Clue.LOSS_TIMES_MASK}]


def check(trace: Trace) -> Iterator[Finding]:
    for loss, mask, site in trace.scaled_losses:
        skips_itself = loss.library == "torch" and mask.origin.pad_value == -100
        if loss.reduced_at is None or skips_itself or not trace.is_here(site):
            continue
        is_sure = trace.is_surely_padding(mask)
        yield finding(
            site,
            "this loss is already one number, so the mask cannot take the padding out of it",
            is_error=is_sure,
            label="masked too late",
            effect="Padded positions count toward the loss like real ones.",
            advice='Keep one value for each position, with `reduction="none"`, and mask those.',
            notes=[where_it_began(mask), loss.reduced_at.note("this averages over padding too")],
            fix=_unreduced(loss.reduced_at, site) if is_sure and loss.total is None else None,
        )


def _unreduced(loss: Site, product: Site) -> Fix | None:
    code = product.frame.scope.text
    holder = re.search(rf"([\w.]+) *= *{re.escape(loss.text)}(?!\()", code)
    is_shared = holder and len(re.findall(rf"\b{re.escape(holder[1])}\(", code)) > 1
    if loss.frame is not product.frame or product.frame.scope.parent is None or is_shared:
        return None
    is_loss_call = re.match(r"[\w.]*(Loss|Error|Huber|entropy|_loss)\(", loss.text)
    edit = with_keyword(loss, "reduction", '"none"') if is_loss_call else None
    return edit and Fix("Keep one value for each position", (edit,))
