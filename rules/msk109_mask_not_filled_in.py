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

A layer that makes a mask of its own when it is given `None` is not reported.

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

from masklint.analysis.facts.events import LayerCall
from masklint.analysis.facts.tensors import Carried
from masklint.analysis.facts.trace import Trace
from masklint.analysis.facts.values import Instance
from masklint.analysis.findings import finding, name_of, where_it_began
from masklint.finding import Finding, Note


def check(trace: Trace) -> Iterator[Finding]:
    for call in trace.all(LayerCall):
        state = call.attached
        if not (call.is_mask_withheld and isinstance(call.layer, Instance)):
            continue
        method = call.layer.lineage.method("call")
        if not isinstance(state, Carried) or state.is_assumed or method is None:
            continue
        if method.reads("mask") and not method.assigns_if_none("mask"):
            yield finding(
                call.site,
                "this call has a second tensor, so Keras leaves `mask` as `None`",
                is_error=state.is_certain,
                label="the layer gets no mask",
                effect="The layer runs as if nothing were padded.",
                advice=f"Rename the parameter to `{method.parameters[1]}_mask`, "
                "or pass `mask=` here.",
                notes=[
                    where_it_began(state.origin),
                    Note(method.module.path, name_of(method), "this waits for `mask`"),
                ],
            )
