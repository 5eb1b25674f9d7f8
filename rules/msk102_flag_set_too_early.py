"""`supports_masking` is set before `super().__init__()`, which resets it.

## What goes wrong

The layer looks as if it passes the mask on, and does not. Here the average of 2 and 4 is dragged
down by two padded steps. Keras 2 also resets `supports_masking` when it is a class attribute, so
that is reported too if your project runs on Keras 2.

```python
import keras
from keras import ops


class Double(keras.layers.Layer):
    def __init__(self, **kwargs):
        self.supports_masking = True
        super().__init__(**kwargs)

    def call(self, steps):
        return steps * 2


steps = keras.layers.Masking()(ops.array([[[1.0], [2.0], [0.0], [0.0]]]))
print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 1.5
```

It is a warning when `compute_mask` passes the mask on anyway, or the layer removes the time axis.

## Fix

```diff
-        self.supports_masking = True
         super().__init__(**kwargs)
+        self.supports_masking = True
-print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 1.5
+print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 3.0
```

`--unsafe-fixes` moves the line.

## When to ignore

There is no need: a line that does nothing can be deleted.
"""

from collections.abc import Iterator

from masklint.analysis.edits.classes import move_flag
from masklint.analysis.findings import LayerClass, finding
from masklint.analysis.index.classes import FLAG
from masklint.finding import Finding, Note


def check_class(layer: LayerClass) -> Iterator[Finding]:
    lineage = layer.lineage
    module = lineage.outline.module
    flags = [flag for flag in lineage.own_flags if flag.name == FLAG and flag.value is not False]
    for flag in flags:
        if flag.method is None:
            is_reset = layer.is_on_keras_2 and len(flags) == 1
        else:
            is_reset = flag.reset_by is not None and lineage.flag is not True
            is_reset &= all(other.reset_by for other in flags)
        if not is_reset:
            continue
        reset = flag.reset_by and Note(
            module.path, module.source.span_of(flag.reset_by), "reset here"
        )
        yield finding(
            module.source.span_of(flag.target),
            f"`{FLAG}` is set before the base's `__init__`, which resets it",
            is_error=flag.value is True and layer.loses_mask_without_flag,
            label="this has no effect",
            effect=layer.effect_without_flag,
            advice="Set it in `__init__`, after `super().__init__()`.",
            notes=[reset] if reset else [],
            fix=move_flag(flag) if layer.may_take_flag else None,
        )
