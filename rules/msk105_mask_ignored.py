"""A layer mixes time steps (mean, sum, max, softmax, attention) and ignores the mask it gets.

## What goes wrong

Padded steps are not empty: an embedding emits its row 0 there, and a dense layer its bias. Here two
padded steps halve the average of 2 and 4.

```python
import keras
from keras import ops


class Average(keras.layers.Layer):
    def call(self, steps, mask=None):
        return ops.mean(steps, axis=1)

    def compute_mask(self, steps, mask=None):
        return None


print(Average()(keras.layers.Masking()(ops.array([[[2.0], [4.0], [0.0], [0.0]]]))))  # 1.5
```

It is an error when `call` takes the mask that Keras attaches and never uses it. It is a warning
when the layer only declares `supports_masking`, or uses the mask for something else.

## Fix

Sum over real steps and divide by their number. Before a max or a softmax, set the padded steps to a
large negative number.

```diff
-        return ops.mean(steps, axis=1)
+        keep = ops.cast(mask, steps.dtype)[:, :, None]
+        return ops.divide_no_nan(ops.sum(steps * keep, axis=1), ops.sum(keep, axis=1))
-print(Average()(keras.layers.Masking()(ops.array([[[2.0], [4.0], [0.0], [0.0]]]))))  # 1.5
+print(Average()(keras.layers.Masking()(ops.array([[[2.0], [4.0], [0.0], [0.0]]]))))  # 3.0
```

## When to ignore

When axis 1 is not time, or the input is never padded.
"""

from collections.abc import Iterator

from masklint.analysis.findings import finding
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Trace
from masklint.analysis.values import tensors_in
from masklint.finding import Finding

CLUES = [{Clue.TAKES_MASK, Clue.TOUCHES_TIME}, {Clue.DECLARES, Clue.TOUCHES_TIME}]


def check(trace: Trace) -> Iterator[Finding]:
    layer, mask = trace.layer, trace.mask
    if layer is None or layer.is_model or not (mask.is_attached if mask else layer.flag):
        return
    if trace.mask_is_foreign or trace.has_other_mask:
        return
    behind_result = [one for result in tensors_in([trace.result]) for one in result.upstream]
    mixing = [reduction.site for reduction in behind_result if reduction.lets_padding_in]
    mixing += [
        need.site for need in trace.needs if not need.takes_mask and need.state.live.is_assumed
    ]
    if not mixing or trace.is_about_images:
        return
    takes = "" if mask else "Take `mask=None` in `call`. "
    yield finding(
        mixing[0].within(trace.module),
        f"`{layer.outline.name}` mixes time steps and ignores its mask",
        is_error=mask is not None
        and not (mask.is_used or trace.input_is_list)
        and layer.is_resolved,
        label="padded steps take part in this",
        effect="The result for a sequence changes with the amount of padding in its batch.",
        advice=f"{takes}Leave padded steps out of a sum and its divisor, and set them to a large "
        "negative number before a max or a softmax.",
        notes=trace.mask_notes,
    )
