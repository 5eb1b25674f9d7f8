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

It is an error when the data is seen to reach the layer unchanged. A common case is
`value=len(words) - 1` with `mask_zero=True`. It is a warning when something has moved the padding
away from its value before `Masking` sees it. That may be a layer, such as an `Embedding`, `Dense`
or `Normalization`, or code that subtracts the mean from the padded data.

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
from itertools import islice
from typing import NamedTuple

from masklint.analysis.facts.events import LayerCall
from masklint.analysis.facts.tensors import Kind, Tensor, Unmasked
from masklint.analysis.facts.trace import Trace
from masklint.analysis.facts.values import Builtin, number
from masklint.analysis.findings import finding
from masklint.finding import Finding, Note

ACROSS_FILES = True
_CHANGES = "the padding changes here"
_MOVES_PADDING = ("Embedding", "Dense", "Normalization", "LayerNormalization", "BatchNormalization")


class _Cause(NamedTuple):
    words: str
    advice: str
    note: Note
    is_certain: bool = False


def check(trace: Trace) -> Iterator[Finding]:
    for call in trace.all(LayerCall):
        layer = call.layer
        if not isinstance(layer, Builtin) or (wanted := _value_looked_for(layer)) is None:
            continue
        for cause in islice(_causes(layer, call.input, wanted), 1):
            yield finding(
                layer.site,
                f"this masks the value {wanted:g}, but {cause.words}",
                is_error=cause.is_certain,
                label="the padding does not have this value",
                effect="No step is masked, so the model reads the padding as data.",
                advice=cause.advice,
                notes=[cause.note],
            )


def _causes(layer: Builtin, data: Tensor, wanted: float) -> Iterator[_Cause]:
    """The reasons why the padding is not `wanted` when it gets to the layer, the surest first."""
    pad_with = f"Pad with {wanted:g}, and keep that value for padding only."
    for padding in data.paddings if data.kind is Kind.RAW else ():
        note = padding.site.note("the data is padded here")
        if padding.is_certain and padding.value not in (None, wanted):
            yield _Cause(f"the data is padded with {padding.value:g}", pad_with, note, True)
        elif padding.is_last_id and wanted == 0:
            words = "the data is padded with an id from the end of the vocabulary"
            yield _Cause(words, pad_with, note, padding.is_certain)
    if layer.name != "Masking":
        return
    for site in filter(None, (padding.shifted_at for padding in data.paddings)):
        advice = "Normalise each sequence first, and pad it afterwards."
        yield _Cause("the data is normalised after it is padded", advice, site.note(_CHANGES))
    state = data.attached
    if not (isinstance(state, Unmasked) and state.site and state.layer in _MOVES_PADDING):
        return
    is_preset = re.search("weights|initializer|trainable|use_bias", state.site.text)
    if data.kind is not Kind.RAW and not (data.is_masked or is_preset):
        advice = "Make `Masking` the first layer."
        if state.layer == "Embedding":
            advice = "Give the `Embedding` `mask_zero=True` instead."
        yield _Cause(f"`{state.layer}` has changed the padding", advice, state.site.note(_CHANGES))


def _value_looked_for(layer: Builtin) -> float | None:
    if layer.name == "Masking":
        return number(layer.options.value("mask_value"))
    return 0 if layer.name == "Embedding" and layer.options.literal("mask_zero") is True else None
