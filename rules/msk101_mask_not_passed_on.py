"""A layer takes `mask` but neither sets `supports_masking` nor defines `compute_mask`.

## What goes wrong

Keras hands the layer its mask and attaches none to the output, so later layers and the loss take
the padding for data. Here the average of 2 and 4 is dragged down by two padded steps.

```python
import keras
from keras import ops


class Double(keras.layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)

    def call(self, steps, mask=None):
        return steps * 2


steps = keras.layers.Masking()(ops.array([[[1.0], [2.0], [0.0], [0.0]]]))
print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 1.5
```

It is an error when a mask that Keras attaches is lost from a sequence. It is a warning when the
layer is handed its mask by the caller, returns a sublayer's output on some path, zeroes its padded
steps, pools without using the mask, works on images, is a `Model`, or has a base that cannot be
resolved. A layer that uses the mask to pool the time axis away is not reported.

## Fix

```diff
         super().__init__(**kwargs)
+        self.supports_masking = True
-print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 1.5
+print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 3.0
```

A layer that pools must not set the flag: give it a `compute_mask` that returns `None`.
`--unsafe-fixes` makes either change.

## When to ignore

When `mask` is not a padding mask. Renaming the parameter says so to Keras too.
"""

from collections.abc import Iterator

from masklint.analysis.class_edits import add_compute_mask, declare_flag
from masklint.analysis.classes import name_span
from masklint.analysis.findings import finding
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Trace
from masklint.analysis.values import Items, Live, Lost, Steps
from masklint.finding import Finding

CLUES = [{Clue.TAKES_MASK, Clue.UNDECLARED}]


def check(trace: Trace) -> Iterator[Finding]:
    layer, mask = trace.layer, trace.mask
    if layer is None or mask is None or not trace.returns:
        return
    if layer.has_compute_mask or layer.builtin_declares or layer.gets_masks_on_purpose:
        return
    if layer.method("supports_masking") or (layer.is_model and not mask.is_used):
        return
    output, name, fix, is_error = trace.output, layer.outline.name, None, False
    if mask.is_attached and mask.is_used and trace.pools:
        return  # It has done all that a mask is for.
    is_keyed = isinstance(trace.result, Items) and trace.result.keys is not None
    declare = "Set `self.supports_masking = True` after `super().__init__()`."
    if not mask.is_attached or trace.mask_is_foreign:
        effect = (
            "Its caller hands it this mask. One that Keras attached to the input would end here."
        )
        advice = "Rename the parameter, say to `attention_mask`, or define `compute_mask`."
    elif trace.is_about_images and not mask.is_used:
        effect = "It seems to work on images, which seldom have a mask. Any would end here."
        advice = "Delete the parameter if the layer never gets a mask."
    elif output.steps is Steps.POOLED:
        effect = "It removes the time axis, so the mask rightly ends here, but Keras will warn."
        advice = (
            "Define `compute_mask` to return `None`. The flag would put a wrong mask on the output."
        )
        fix = add_compute_mask(layer, "None")
    elif isinstance(output.carried, Live) or output.carried is None or not output.is_sequence:
        effect = "The mask goes on only if the returned tensor happens to carry one."
        advice = f"{declare} If the output has other steps than the input, define `compute_mask`."
    else:
        effect = "Later layers and the loss get no mask, and take the padding for data."
        advice = declare if output.steps is Steps.KEPT else "Define `compute_mask` for the output."
        is_doubtful = layer.is_model or is_keyed or output.zeroed or trace.is_about_images
        is_sometimes = isinstance(output.carried, Lost) and not output.carried.live.is_certain
        is_error = layer.is_resolved and not (is_doubtful or is_sometimes)
        fix = declare_flag(layer) if is_error and output.steps is Steps.KEPT else None
    yield finding(
        name_span(layer.outline),
        f"`{name}` takes a mask but {'drops it' if is_error else 'may not pass it on'}",
        is_error=is_error,
        label="neither sets `supports_masking` nor defines `compute_mask`",
        effect=effect,
        advice=advice,
        notes=[mask.site.note("the mask arrives here")],
        fix=fix if layer.is_resolved else None,
    )
