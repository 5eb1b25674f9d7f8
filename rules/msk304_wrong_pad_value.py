"""The mask looks for one value, and the data is padded with another.

## What goes wrong

`mask_zero=True` masks id 0 only, and `Masking` only its `mask_value`. Any other padding is read as
data, just as if there were no mask. Here the average of 2 and 4 counts two steps of -1.

```python
import keras
from keras import layers

rows = keras.utils.pad_sequences([[[2.0], [4.0]]], 4, "float32", "post", value=-1.0)
model = keras.Sequential([layers.Masking(), layers.GlobalAveragePooling1D()])
print(model.predict(rows, verbose=0))  # 1.0
```

It is an error when the data is seen to reach the layer unchanged. It is a warning when something
has moved the padding away from its value before `Masking` sees it. That may be a layer, such as an
`Embedding`, `Dense` or `Normalization`, or code that subtracts the mean from the padded data.

## Fix

Pad with the value that the mask looks for, and make the mask before any other layer.

```diff
-model = keras.Sequential([layers.Masking(), layers.GlobalAveragePooling1D()])
-print(model.predict(rows, verbose=0))  # 1.0
+model = keras.Sequential([layers.Masking(-1.0), layers.GlobalAveragePooling1D()])
+print(model.predict(rows, verbose=0))  # 3.0
```

## When to ignore

When the earlier layer is known to give exactly the mask's value at padded steps, as a frozen
embedding with a row of zeros does.
"""

import re
from collections.abc import Iterator

from masklint.analysis.facts.events import LayerCall
from masklint.analysis.facts.tensors import Kind, Unmasked
from masklint.analysis.facts.trace import Trace
from masklint.analysis.facts.values import Builtin, number
from masklint.analysis.findings import finding
from masklint.finding import Finding

ACROSS_FILES = True
_EFFECT = "No step is masked, so the model reads the padding as data."
_MOVES_PADDING = ("Embedding", "Dense", "Normalization", "LayerNormalization", "BatchNormalization")


def check(trace: Trace) -> Iterator[Finding]:
    for call in trace.all(LayerCall):
        layer, data = call.layer, call.input
        wanted = _value_looked_for(layer) if isinstance(layer, Builtin) else None
        if wanted is None or not isinstance(layer, Builtin):
            continue
        others = [
            p for p in data.paddings if p.is_certain and p.value is not None and p.value != wanted
        ]
        if others and data.kind is Kind.RAW:
            padding = others[0]
            yield finding(
                layer.site,
                f"this masks the value {wanted:g}, but the data is padded with {padding.value:g}",
                is_error=True,
                label="this never meets its value",
                effect=_EFFECT,
                advice=f"Pad with {wanted:g}, and keep that value for padding only.",
                notes=[padding.site.note("the data is padded here")],
            )
        shifted = [padding.shifted_at for padding in data.paddings if padding.shifted_at]
        if shifted and layer.name == "Masking":
            yield finding(
                layer.site,
                f"this masks the value {wanted:g}, but the data is normalised after it is padded",
                is_error=False,
                label="this never meets its value",
                effect=_EFFECT,
                advice="Normalise each sequence first, and pad it afterwards.",
                notes=[shifted[0].note("the padding changes here")],
            )
        state = data.attached
        if layer.name != "Masking" or not isinstance(state, Unmasked) or not state.site:
            continue
        is_preset = re.search("weights|initializer|trainable|use_bias", state.site.text)
        if (
            state.layer in _MOVES_PADDING
            and data.kind is not Kind.RAW
            and not (data.is_masked or is_preset)
        ):
            yield finding(
                layer.site,
                f"this masks the value {wanted:g}, but `{state.layer}` has changed the padding",
                is_error=False,
                label="this never meets its value",
                effect=_EFFECT,
                advice="Give the `Embedding` `mask_zero=True` instead."
                if state.layer == "Embedding"
                else "Make `Masking` the first layer.",
                notes=[state.site.note("the padding changes here")],
            )


def _value_looked_for(layer: Builtin) -> float | None:
    if layer.name == "Masking":
        return number(layer.options.value("mask_value"))
    return 0 if layer.name == "Embedding" and layer.options.literal("mask_zero") is True else None
