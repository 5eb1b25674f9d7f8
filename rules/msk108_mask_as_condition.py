"""`if mask:` asks a tensor for its truth, where `if mask is not None:` is meant.

## What goes wrong

The test passes while `mask` is `None`, so the layer seems to work. As soon as a mask arrives, it
raises.

```python
import keras
from keras import ops


class Total(keras.layers.Layer):
    def call(self, steps, mask=None):
        if mask:
            steps = ops.where(mask[:, :, None], steps, 0.0)
        return ops.sum(steps, axis=1)

    def compute_mask(self, steps, mask=None):
        return None


print(Total()(keras.layers.Masking()(ops.array([[[2.0], [4.0], [0.0]]]))))  # raises
```

Layers that take a list of inputs get a list of masks, and are not reported.

## Fix

```diff
-        if mask:
+        if mask is not None:
-print(Total()(keras.layers.Masking()(ops.array([[[2.0], [4.0], [0.0]]]))))  # raises
+print(Total()(keras.layers.Masking()(ops.array([[[2.0], [4.0], [0.0]]]))))  # 6.0
```

`--unsafe-fixes` makes this change.

## When to ignore

When `mask` is just `True` or `False`. It is better to rename it, because Keras fills in any
parameter called `mask`.
"""

import ast
from collections.abc import Iterator

from masklint.analysis.edits.expressions import built, parent_of, parsed, replacing
from masklint.analysis.facts.events import TruthTest
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding, where_it_began
from masklint.finding import Finding, Fix


def check(trace: Trace) -> Iterator[Finding]:
    layer = trace.layer
    if layer is None or trace.input_is_list:
        return
    for mask, site in trace.all(TruthTest):
        # A `mask` that is only ever tested is a switch.
        if mask.origin is trace.mask and mask.origin.is_attached and mask.origin.is_used:
            yield finding(
                site,
                f"`{site.text}` is a tensor, and has no truth value",
                is_error=layer.is_resolved,
                label="raises as soon as there is a mask",
                effect="The layer works only while no mask reaches it.",
                advice=f"Test `{site.text} is not None`.",
                notes=[where_it_began(mask)],
                fix=_compared_with_none(site),
            )


def _compared_with_none(site: Site) -> Fix | None:
    name, parent = parsed(site), parent_of(site)
    if name is None:
        return None
    if isinstance(parent, ast.UnaryOp):
        edit = replacing(site.at(parent), built("{mask} is None", mask=name))
    else:
        edit = replacing(site, built("{mask} is not None", mask=name))
    return Fix("Compare with `None`", (edit,))
