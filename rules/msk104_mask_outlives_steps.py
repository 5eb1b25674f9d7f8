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

It is an error when `call` has a `mask` parameter, which shows that masks are expected. Otherwise it
is a warning.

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

When axis 1 of the input is not the time axis.
"""

import re
from collections.abc import Iterator

from masklint.analysis.edits.classes import add_compute_mask
from masklint.analysis.facts.tensors import Carried, Fate
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import LayerClass, finding, name_of
from masklint.analysis.keras.table import LAYERS, Job
from masklint.finding import Finding

_CHANGES = {Fate.POOLED: "removes", Fate.RESIZED: "resizes", Fate.REVERSED: "reverses"}
_EFFECT = "The next layer or the loss raises a shape error, or masks the wrong positions."
_SLICE = re.compile(r"\w+\[:, *((?:[-\d: ]|self\.\w+)+)(?:, *(?::|\.\.\.))*\]")


def check_class(layer: LayerClass) -> Iterator[Finding]:
    """The flag, put on a subclass of a built-in layer that changes the time axis."""
    lineage = layer.lineage
    is_own = lineage.has_compute_mask or lineage.method("call") or not lineage.flag
    if LAYERS[lineage.keras_base].job in (Job.COLLAPSE, Job.POOL, Job.RESIZE) and not is_own:
        yield finding(
            name_of(lineage.outline),
            f"`{lineage.keras_base}` changes the time axis, but this subclass keeps the old mask",
            is_error=False,
            label="the input's mask does not fit its output",
            effect=_EFFECT,
            advice="Define `compute_mask` for the output.",
            notes=lineage.flag_notes,
        )


def check(trace: Trace) -> Iterator[Finding]:
    layer, output = trace.layer, trace.output
    fate, changed_at = output.timeline
    if layer is None or fate not in _CHANGES or changed_at is None:
        return
    if isinstance(output.attached, Carried) or (trace.mask and not trace.mask.is_attached):
        return
    method = layer.method("compute_mask")
    if method:
        is_unchanged = trace.computed_mask is trace.given_mask and method.text.count("return ") == 1
    else:
        is_unchanged = bool(layer.flag) and not (layer.has_compute_mask or layer.builtin_declares)
    if not is_unchanged or trace.works_on_images:
        return
    site = changed_at.within(trace.module)
    advice, fix = "Define `compute_mask` to do the same to the mask.", None
    is_fixable = layer.is_resolved and not any(one.lets_padding_in for one in trace.mixings)
    if fate is Fate.POOLED:
        advice = "Define `compute_mask` to return `None`."
        fix = add_compute_mask(layer, "None") if is_fixable else None
    elif (
        is_fixable and (taken := _SLICE.fullmatch(site.text)) and trace.scope.text.count("[:,") == 1
    ):
        # Only a slice that keeps its end leaves every padded step at a step that the mask marks.
        is_exact = re.fullmatch(r"[^:]*: *(:.*)?", taken[1]) and "-" not in taken[1].split(":")[0]
        fix = (
            add_compute_mask(layer, f"None if mask is None else mask[:, {taken[1]}]")
            if is_exact
            else None
        )
    is_doubtful = trace.input_is_list or trace.sounds_like_images or not layer.is_resolved
    yield finding(
        site,
        f"`{layer.outline.name}` {_CHANGES[fate]} the time axis but keeps the old mask",
        is_error=trace.mask is not None and not is_doubtful,
        label="the input's mask no longer fits",
        effect=_EFFECT,
        advice=advice,
        notes=trace.mask_notes,
        fix=fix,
    )
