"""`supports_masking` or `compute_mask` is misspelt, so Keras never sees it.

## What goes wrong

Python accepts any attribute, so nothing fails: the mask just ends at this layer. Here the average
of 2 and 4 is dragged down by two padded steps.

```python
import keras
from keras import ops


class Double(keras.layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.support_masking = True

    def call(self, steps):
        return steps * 2


steps = keras.layers.Masking()(ops.array([[[1.0], [2.0], [0.0], [0.0]]]))
print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 1.5
```

It is a warning when `compute_mask` passes the mask on anyway, or the layer removes the time axis.

## Fix

```diff
-        self.support_masking = True
+        self.supports_masking = True
-print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 1.5
+print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 3.0
```

`--unsafe-fixes` respells it.

## When to ignore

When the name is your own and is read from another file.
"""

from collections.abc import Iterator

from masklint.analysis.edits.classes import respelt
from masklint.analysis.findings import LayerClass, finding, name_of
from masklint.analysis.index.classes import FLAG
from masklint.finding import Finding, Fix, Span


def check_class(layer: LayerClass) -> Iterator[Finding]:
    lineage, outline = layer.lineage, layer.lineage.outline
    for flag in lineage.own_flags:
        is_read = any(
            f".{flag.name}" in line and f".{flag.name}=" not in line.replace(" ", "")
            for line in outline.text.split("\n")
            if not line.lstrip().startswith("#")
        )
        if flag.name.lstrip("_") != FLAG and flag.value and not is_read:
            whole = outline.module.source.span_of(flag.target)
            span = whole._replace(line=whole.end_line, column=whole.end_column - len(flag.name))
            fix = respelt(outline, flag, FLAG) if layer.may_take_flag else None
            yield _misspelt(layer, span, flag.name, FLAG, fix)
    for method in lineage.misspelt_methods:
        if not lineage.has_compute_mask:
            fix = respelt(outline, method, "compute_mask")
            yield _misspelt(layer, name_of(method), method.name, "compute_mask", fix)


def _misspelt(layer: LayerClass, span: Span, wrong: str, right: str, fix: Fix | None) -> Finding:
    return finding(
        span,
        f"`{wrong}` is a misspelling of `{right}`",
        is_error=layer.loses_mask_without_flag,
        label="Keras never reads this",
        effect=layer.effect_without_flag,
        advice=f"Spell it `{right}`.",
        fix=fix,
    )
