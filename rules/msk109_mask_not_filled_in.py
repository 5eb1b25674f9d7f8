"""A layer is given a second tensor, so Keras 3 leaves its `mask` parameter as `None`.

## What goes wrong

Keras 3 fills in `mask` only when a call has exactly one tensor argument. With more, it fills in
`<argument>_mask` instead. Keras 2 gave `mask` the first argument's mask, so such a layer stops
masking on upgrade, without a word. Here two padded steps of -1 enter the sum.

```python
import keras
from keras import ops


class WeightedSum(keras.layers.Layer):
    def call(self, steps, weights, mask=None):
        if mask is not None:
            steps = ops.where(mask[:, :, None], steps, 0.0)
        return ops.sum(steps * weights, axis=1)

    def compute_mask(self, steps, mask=None):
        return None


ids = ops.array([[1, 1, 0, 0]])
steps = keras.layers.Embedding(2, 1, mask_zero=True, weights=[ops.array([[-1.0], [3.0]])])(ids)
print(WeightedSum()(steps, ops.exp(ops.zeros_like(steps))))  # 4.0
```

## Fix

Name the parameter after the argument, or pass `mask=` yourself.

```diff
-    def call(self, steps, weights, mask=None):
-        if mask is not None:
-            steps = ops.where(mask[:, :, None], steps, 0.0)
+    def call(self, steps, weights, steps_mask=None):
+        if steps_mask is not None:
+            steps = ops.where(steps_mask[:, :, None], steps, 0.0)
-print(WeightedSum()(steps, ops.exp(ops.zeros_like(steps))))  # 4.0
+print(WeightedSum()(steps, ops.exp(ops.zeros_like(steps))))  # 6.0
```

## When to ignore

When `mask` is an optional extra that this call does not need.
"""

from collections.abc import Iterator

from masklint.analysis.classes import name_span
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Trace
from masklint.finding import Finding, Note

CLUES = [{Clue.MAKES_KERAS_MASK}]


def check(trace: Trace) -> Iterator[Finding]:
    for live, site, call in trace.unfilled_masks:
        if trace.is_here(site) and not live.is_assumed and call.reads("mask"):
            first = call.parameters[1]
            yield finding(
                site,
                "this call has a second tensor, so Keras leaves `mask` as `None`",
                is_error=live.is_certain,
                label="the layer gets no mask",
                effect="The layer runs as if nothing were padded.",
                advice=f"Rename the parameter to `{first}_mask`, or pass `mask=` here.",
                notes=[
                    where_it_began(live.origin),
                    Note(call.module.path, name_span(call), "this waits for `mask`"),
                ],
            )
