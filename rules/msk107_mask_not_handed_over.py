"""A layer takes `mask` but does not hand it to the sublayer that needs it.

## What goes wrong

Keras passes a mask along with a tensor only until an operation such as `x * 2` makes a new tensor.
After that, you have to give the mask to any recurrent, attention or pooling layer yourself. Here
the average of 2 and 4 counts two padded steps.

```python
import keras
from keras import ops


class Summary(keras.layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.pool = keras.layers.GlobalAveragePooling1D()

    def call(self, steps, mask=None):
        return self.pool(steps * 2)

    def compute_mask(self, steps, mask=None):
        return None


print(Summary()(keras.layers.Masking()(ops.array([[[1.0], [2.0], [0.0], [0.0]]]))))  # 1.5
```

It is an error when the mask is never used, and otherwise a warning.

## Fix

```diff
-        return self.pool(steps * 2)
+        return self.pool(steps * 2, mask=mask)
-print(Summary()(keras.layers.Masking()(ops.array([[[1.0], [2.0], [0.0], [0.0]]]))))  # 1.5
+print(Summary()(keras.layers.Masking()(ops.array([[[1.0], [2.0], [0.0], [0.0]]]))))  # 3.0
```

`MultiHeadAttention` takes it as `attention_mask=mask[:, None, :]`.

## When to ignore

When the input is never padded.
"""

from collections.abc import Iterator

from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding
from masklint.finding import Finding


def check(trace: Trace) -> Iterator[Finding]:
    layer, mask = trace.layer, trace.mask
    if layer is None or mask is None or trace.works_on_images:
        return
    for mixing, carried, dropped in trace.leaks:
        if dropped and mixing.takes_mask and carried.is_assumed:
            argument = "attention_mask=mask[:, None, :]" if "Head" in mixing.by else "mask=mask"
            is_doubtful = mask.is_used or trace.sounds_like_images or not layer.is_resolved
            yield finding(
                mixing.site.within(trace.module),
                f"`{layer.outline.name}` takes a mask but does not hand it to this {mixing.by}",
                is_error=carried.is_certain and not is_doubtful,
                label="this gets no mask",
                effect=f"{mixing.by} reads the padded steps as data.",
                advice=f"Pass it on: `{argument}`.",
                notes=[*trace.mask_notes, dropped.site.note("the tensor loses it here")],
            )
