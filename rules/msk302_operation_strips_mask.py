"""A raw operation strips a live mask, and something later needed it.

## What goes wrong

Keras attaches a mask to one tensor object. `x * 2`, `x + y` and `concatenate` make a new tensor
without it, and Keras gives no warning. Here the average of 2 and 4 counts two padded steps.

```python
import keras
from keras import layers, ops

inputs = keras.Input((None, 1))
steps = layers.Masking()(inputs)
model = keras.Model(inputs, layers.GlobalAveragePooling1D()(steps + steps))
print(model(ops.array([[[1.0], [2.0], [0.0], [0.0]]])))  # 1.5
```

A raw mean, sum or max over the time axis of a masked tensor is reported too. It is a warning when
the mask is there on some paths only, or is merely expected because the layer sets
`supports_masking`.

## Fix

Use the layer that does the same (`Add`, `Multiply`, `Concatenate`), or hand the mask to the later
layer with `mask=`.

```diff
-model = keras.Model(inputs, layers.GlobalAveragePooling1D()(steps + steps))
-print(model(ops.array([[[1.0], [2.0], [0.0], [0.0]]])))  # 1.5
+model = keras.Model(inputs, layers.GlobalAveragePooling1D()(layers.Add()([steps, steps])))
+print(model(ops.array([[[1.0], [2.0], [0.0], [0.0]]])))  # 3.0
```

## When to ignore

When the model only ever sees sequences without padding.
"""

from collections.abc import Iterator

from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Trace
from masklint.finding import Finding

CLUES = [{Clue.MAKES_KERAS_MASK}, {Clue.DECLARES, Clue.HAS_CONSUMER}]


def check(trace: Trace) -> Iterator[Finding]:
    for state, site, consumer, _ in trace.all_needs:
        live = state.live
        if state.layer or not trace.is_own(state):
            continue
        if live.is_assumed and (trace.mask or trace.has_other_mask or trace.is_about_images):
            continue
        is_same = site == state.site
        yield finding(
            state.site.within(trace.module),
            f"this {consumer.removeprefix('a ')} ignores the mask"
            if is_same
            else f"this operation strips the mask, which {consumer} needs later",
            is_error=live.is_certain and not live.is_assumed,
            label="padded steps take part in this" if is_same else "the result carries no mask",
            effect="The result for a sequence changes with its padding.",
            advice="Use a layer in its place (`Add`, `Concatenate`, `GlobalAveragePooling1D`), "
            "or keep the mask in a variable and pass it on with `mask=`.",
            notes=[where_it_began(live.origin), site.note("this reads the padding")],
        )
