"""The mask is passed on unchanged although the time axis was pooled, cut, grown or reversed.

## What goes wrong

Keras attaches the input's mask to the output without checking that it fits. The next layer then
raises, or silently masks the wrong steps. Here the mask keeps the padding and drops the data.

```python
import keras
from keras import ops


class Reverse(keras.layers.Layer):
    def call(self, steps, mask=None):
        return ops.flip(steps, axis=1)

    def compute_mask(self, steps, mask=None):
        return mask


steps = keras.layers.Masking()(ops.array([[[2.0], [4.0], [0.0], [0.0]]]))
print(keras.layers.GlobalAveragePooling1D()(Reverse()(steps)))  # 0.0
```

It is an error when `call` takes the mask that Keras attaches, and otherwise a warning.

## Fix

Have `compute_mask` do to the mask what `call` does to the steps, or return `None` after pooling.

```diff
-        return mask
+        return None if mask is None else ops.flip(mask, axis=1)
-print(keras.layers.GlobalAveragePooling1D()(Reverse()(steps)))  # 0.0
+print(keras.layers.GlobalAveragePooling1D()(Reverse()(steps)))  # 3.0
```

`--unsafe-fixes` adds `compute_mask` to a layer that pools or takes one slice.

## When to ignore

When axis 1 of the input is not the axis that the mask describes.
"""

import re
from collections.abc import Iterator

from masklint.analysis.class_edits import add_compute_mask
from masklint.analysis.classes import name_span
from masklint.analysis.findings import LayerClass, finding
from masklint.analysis.keras_facts import LAYERS, Role
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Trace
from masklint.analysis.values import Live, Steps
from masklint.finding import Finding

CLUES = [{Clue.DECLARES, Clue.TOUCHES_TIME}]
_CHANGES = {Steps.POOLED: "removes", Steps.RESIZED: "resizes", Steps.REVERSED: "reverses"}
_EFFECT = "The next layer or the loss raises a shape error, or masks the wrong positions."
_SLICE = re.compile(r"\w+\[:, *((?:[-\d: ]|self\.\w+)+)(?:, *(?::|\.\.\.))*\]")


def check_class(layer: LayerClass) -> Iterator[Finding]:
    """The flag, put on a subclass of a built-in layer that changes the time axis."""
    lineage = layer.lineage
    role = LAYERS[lineage.keras_base].role
    is_own = lineage.has_compute_mask or lineage.method("call") or not lineage.flag
    if role in (Role.COLLAPSE, Role.RESIZE) and not is_own:
        yield finding(
            name_span(lineage.outline),
            f"`{lineage.keras_base}` changes the time axis, but this subclass keeps the old mask",
            is_error=False,
            label="the input's mask does not fit its output",
            effect=_EFFECT,
            advice="Define `compute_mask` for the output.",
            notes=lineage.flag_notes,
        )


def check(trace: Trace) -> Iterator[Finding]:
    layer, output = trace.layer, trace.output
    if layer is None or not trace.keeps_mask_as_is or isinstance(output.carried, Live):
        return
    if output.steps not in _CHANGES or output.steps_changed_at is None or trace.is_about_images:
        return
    if trace.mask and not trace.mask.is_attached:
        return
    site = output.steps_changed_at.within(trace.module)
    advice, fix = "Define `compute_mask` to do the same to the mask.", None
    if output.steps is Steps.POOLED:
        advice, fix = "Define `compute_mask` to return `None`.", add_compute_mask(layer, "None")
    elif (taken := _SLICE.fullmatch(site.text)) and trace.scope.text.count("[:,") == 1:
        fix = add_compute_mask(layer, f"None if mask is None else mask[:, {taken[1]}]")
    yield finding(
        site,
        f"`{layer.outline.name}` {_CHANGES[output.steps]} the time axis but keeps the old mask",
        is_error=trace.mask is not None and layer.is_resolved and not trace.input_is_list,
        label="the input's mask no longer fits",
        effect=_EFFECT,
        advice=advice,
        notes=trace.mask_notes,
        fix=fix if layer.is_resolved else None,
    )
