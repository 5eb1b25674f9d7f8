"""A layer drops the mask, and a later layer or the loss needs it.

## What goes wrong

Convolutions, `Flatten`, `Reshape`, `Lambda`, max pooling and custom layers without
`supports_masking` pass no mask on. Nor do the recurrent layers of Keras 3.16. Here the average of 2
and 4 counts two padded steps.

```python
import keras
from keras import layers, ops

model = keras.Sequential(
    [
        layers.Masking(),
        layers.Lambda(lambda steps: steps * 2),
        layers.GlobalAveragePooling1D(),
    ]
)
print(model(ops.array([[[1.0], [2.0], [0.0], [0.0]]])))  # 1.5
```

The drop is reported only when one of these comes after it:

- a recurrent layer that is bidirectional, or whose last state is used;
- attention that is not causal;
- average pooling, batch normalisation, or another reduction over time;
- a built-in loss on each step, without `ignore_class`.

It is a warning when only some branches of the code make the mask. It is also a warning when only
some releases of Keras drop it, and your project does not say which it uses. Pin Keras in your
requirements, or pass `--keras-version`.

## Fix

Have the layer pass the mask on, or hand the mask to the later layer with `mask=`.

```diff
-        layers.Lambda(lambda steps: steps * 2),
+        layers.Lambda(lambda steps: steps * 2, mask=lambda steps, mask: mask),
-print(model(ops.array([[[1.0], [2.0], [0.0], [0.0]]])))  # 1.5
+print(model(ops.array([[[1.0], [2.0], [0.0], [0.0]]])))  # 3.0
```

`--unsafe-fixes` does this for a `Lambda`, or a custom layer in the same file, that treats each step
alone. On Keras 3.12 or later it swaps a convolution, a pooling layer, a recurrent layer or
attention for the layer of the same name in `masklint.layers`. The model then needs masklint to run
and to load.

## When to ignore

When the model only ever sees sequences without padding.
"""

from collections.abc import Iterator

from masklint.analysis.edits.classes import declare_flag
from masklint.analysis.edits.expressions import with_argument
from masklint.analysis.edits.layers import has_twin, layer_called_at, swapped, twin_advice
from masklint.analysis.facts.tensors import Carried, Dropped, Mixing
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.keras.table import LAYERS, Job
from masklint.finding import Finding, Fix


def check(trace: Trace) -> Iterator[Finding]:
    for mixing, carried, dropped in trace.model_leaks:
        ignores = mixing.by in LAYERS and LAYERS[mixing.by].job is Job.COLLAPSE
        if ignores:
            dropped = Dropped(carried, mixing.site, mixing.by, "ignores the mask")
        if dropped is None or not dropped.layer or mixing.is_local or not trace.is_own(dropped):
            continue
        custom = dropped.custom
        can_fix = (
            custom and custom.outline.module is trace.module and not custom.gets_masks_on_purpose
        )
        later = "" if ignores else f", which {mixing.name} needs later"
        layer = layer_called_at(trace, dropped.site)
        # A twin needs the mask to reach it, and something later that will use the mask.
        is_swappable = has_twin(trace, layer) and (
            isinstance(mixing.operand.attached, Carried) if ignores else mixing.takes_mask
        )
        advice = mixing.way.cure if ignores else _advice(dropped, mixing)
        fix = declare_flag(custom) if custom and can_fix and mixing.takes_mask else None
        if layer and is_swappable:
            is_plain_cure = LAYERS[layer.name].job in (Job.RECUR, Job.DISTRIBUTE)
            advice = (
                f"{advice} {twin_advice(layer, 'Or use')}" if is_plain_cure else twin_advice(layer)
            )
            fix = swapped(trace, layer)
        elif layer and layer.name == "Lambda" and mixing.takes_mask and dropped.is_stepwise:
            edit = (
                with_argument(layer.site, 2, "mask", "lambda inputs, mask: mask")
                if trace.is_here(layer.site)
                else None
            )
            fix = edit and Fix("Pass the mask on", (edit,))
        yield finding(
            dropped.site.within(trace.module),
            f"`{dropped.layer}` {dropped.how}{later}",
            is_error=carried.is_certain,
            label="the mask ends here",
            effect="The result for a sequence changes with its padding.",
            advice=advice,
            notes=[where_it_began(carried.origin), mixing.site.note("this reads the padding")],
            fix=fix,
        )


def _advice(dropped: Dropped, mixing: Mixing) -> str:
    facts = LAYERS.get(dropped.layer)
    if not mixing.takes_mask:
        return mixing.way.cure
    if facts is None:
        return (
            "Set `self.supports_masking = True` in its `__init__`. "
            "If it changes the number or order of the steps, define `compute_mask` instead."
        )
    if facts.job is Job.LAMBDA:
        return "Give it `mask=lambda inputs, mask: mask`."
    if facts.job in (Job.RECUR, Job.DISTRIBUTE):
        return "Set `supports_masking = True` on the layer once it is made, or use Keras 3.15."
    if mixing.by == "the loss":
        return "Mask the loss by its labels, with `ignore_class` or `masklint.losses`."
    return "Keep the mask in a variable, and hand it to the later layer with `mask=`."
