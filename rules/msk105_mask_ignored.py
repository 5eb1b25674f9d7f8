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
when the layer only declares `supports_masking`, uses the mask for something else, or seems to work
on images. It is not reported when the padding that every caller in the file gives it is harmless.
For example, `Masking` sets padded steps to zero, and zeros do not change a sum.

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

from masklint.analysis.facts.tensors import Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.facts.values import tensors_in
from masklint.analysis.findings import Excuse, Report, Suspicion, Witness, finding


def check(trace: Trace) -> Iterator[Report]:
    for mixing, is_harmless in trace.witnessed():  # Such as a sum of steps that `Masking` zeroed.
        yield Witness(mixing.site.span, Excuse.FULL if is_harmless else Excuse.NONE)
    layer, mask = trace.layer, trace.mask
    if layer is None or layer.is_model or not (mask.is_attached if mask else layer.flag):
        return
    if (mask and mask.is_foreign) or trace.has_other_mask or trace.works_on_images:
        return
    results = tensors_in([trace.result or trace.output])
    behind = {mixing for result in results for mixing in result.dependence.mixings}
    mixings = [
        mixing
        for mixing in trace.mixings
        if mixing in behind and mixing.operand.is_sequence and mixing.lets_padding_in
        if not (mixing.takes_mask or trace.is_half_masked(mixing))
    ]
    causes = {one for one in trace.mixings if one.reads_padding and trace.is_half_masked(one)}
    mixings = [one for one in mixings if causes.isdisjoint(one.operand.dependence.mixings)]
    if not mixings:
        return
    # A window or the last step is right for some padding, so any other mixing is the one to name.
    first = min(mixings, key=lambda one: one.reads_edge_only or one.way is Way.LAST)
    is_doubtful = trace.input_is_list or trace.sounds_like_images or first.way is Way.LAST
    takes = "" if mask else "Add a parameter `mask=None` to `call`. "
    found = finding(
        first.site.within(trace.module),
        f"`{layer.outline.name}` mixes time steps and ignores its mask",
        is_error=mask and layer.is_resolved and not (mask.is_used or is_doubtful),
        label="padded steps take part in this",
        effect="The result for a sequence changes with the amount of padding in its batch.",
        advice=takes + first.way.cure,
        notes=trace.mask_notes,
    )
    yield Suspicion(found) if len(mixings) == 1 else found
