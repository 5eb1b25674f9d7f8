"""A live mask enters a layer that drops it, and something later needed it.

## What goes wrong

Convolutions, `Flatten`, `Reshape`, `Lambda`, max pooling and custom layers without the flag pass no
mask on. Nor do the recurrent layers of Keras 3.16. Here the average of 2 and 4 counts two padded
steps.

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

What needs a mask: a recurrent layer's last state, a bidirectional one, attention that is not
causal, average pooling, batch normalisation, a reduction over time, and a built-in loss without
`ignore_class`. A drop that none of these follows is not reported. It is a warning when the mask is
there on some paths only.

## Fix

Have the layer pass the mask on, or hand the mask to the later layer with `mask=`.

```diff
-        layers.Lambda(lambda steps: steps * 2),
+        layers.Lambda(lambda steps: steps * 2, mask=lambda steps, mask: mask),
-print(model(ops.array([[[1.0], [2.0], [0.0], [0.0]]])))  # 1.5
+print(model(ops.array([[[1.0], [2.0], [0.0], [0.0]]])))  # 3.0
```

`--unsafe-fixes` sets the flag on a custom layer in the same file that treats each step alone.

## When to ignore

When the model only ever sees sequences without padding.
"""

from collections.abc import Iterator

from masklint.analysis.class_edits import declare_flag
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.keras_facts import LAYERS, Role
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Need, Trace
from masklint.finding import Finding

CLUES = [{Clue.MAKES_KERAS_MASK}]


def check(trace: Trace) -> Iterator[Finding]:
    for need in trace.all_needs:
        state, custom = need.state, need.state.custom
        if not state.layer or state.live.is_assumed or not trace.is_own(state):
            continue
        can_fix = (
            custom and custom.outline.module is trace.module and not custom.gets_masks_on_purpose
        )
        later = f", which {need.consumer} needs later" if need.takes_mask else ""
        yield finding(
            state.site.within(trace.module),
            f"`{state.layer}` {state.how}{later}",
            is_error=state.live.is_certain,
            label="the mask ends here",
            effect="The result for a sequence changes with its padding.",
            advice=_advice(need),
            notes=[where_it_began(state.live.origin), need.site.note("this reads the padding")],
            fix=declare_flag(custom) if custom and can_fix else None,
        )


def _advice(need: Need) -> str:
    facts = LAYERS.get(need.state.layer)
    if not need.takes_mask:
        return (
            "Pool with `GlobalAveragePooling1D`, or overwrite the padded steps before this layer."
        )
    if facts is None:
        return "Set `supports_masking` in it, or define `compute_mask` if it changes the steps."
    if need.state.layer == "Lambda":
        return "Give it `mask=lambda inputs, mask: mask`."
    if facts.role is Role.RECURRENT or need.state.layer == "TimeDistributed":
        return "Set `supports_masking = True` on the layer once it is made, or use Keras 3.15."
    if need.consumer == "the loss":
        return "Mask the loss by its labels, with `ignore_class` or `masklint.losses`."
    return "Keep the mask in a variable, and hand it to the later layer with `mask=`."
