"""A mask is true at the padding, where Keras or a softmax needs it true at the real steps.

## What goes wrong

The real steps are thrown away and only the padding is read. Here the average of 2 and 4 becomes
that of the padding.

```python
import keras
from keras import ops


class Frames(keras.layers.Layer):
    def call(self, steps):
        return steps * 1.0

    def compute_mask(self, steps, mask=None):
        return ops.all(ops.equal(steps, 0), axis=-1)


steps = Frames()(ops.array([[[2.0], [4.0], [0.0], [0.0]]]))
print(keras.layers.GlobalAveragePooling1D()(steps))  # 0.0
```

The rule looks at what `compute_mask` returns, at a mask that is handed to one of Keras' layers, and
at scores that are hidden before a softmax. It has to see how the mask is made, so a mask that
arrives as a parameter is never reported.

## Fix

```diff
-        return ops.all(ops.equal(steps, 0), axis=-1)
+        return ops.any(ops.not_equal(steps, 0), axis=-1)
-print(keras.layers.GlobalAveragePooling1D()(steps))  # 0.0
+print(keras.layers.GlobalAveragePooling1D()(steps))  # 3.0
```

## When to ignore

When the value that is looked for marks the real steps, as 0 does in a tensor of padding flags.
"""

from collections.abc import Iterator

from masklint.analysis.facts.events import LayerCall
from masklint.analysis.facts.origins import Mask
from masklint.analysis.facts.shapes import Holds
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.facts.values import Builtin
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.heuristics import Evidence, may_be_flags
from masklint.finding import Finding


def check(trace: Trace) -> Iterator[Finding]:
    for mask, site, use in _uses(trace):
        origin = mask.origin
        if mask.keeps_real or origin.evidence is not Evidence.CERTAIN:
            continue
        names = [source.name for source in origin.subject]
        if not any(map(may_be_flags, names)):
            yield finding(
                site,
                f"{use} is true at the padding, and false at the real steps",
                is_error=not (
                    origin.is_threshold or origin.is_attached or any("[" in name for name in names)
                ),
                label="the wrong way round",
                effect="The real steps are left out, and the padding is read in their place.",
                advice="Make the mask true at the real steps, with `!=` for `==`.",
                notes=[where_it_began(mask)],
            )


def _uses(trace: Trace) -> Iterator[tuple[Mask, Site, str]]:
    made = trace.output.mask
    if made and trace.scope.name == "compute_mask" and trace.lineage and trace.lineage.is_layer:
        yield made, made.origin.site.within(trace.module), "the mask that this layer makes"
    for call in trace.all(LayerCall):
        if call.handed and call.handed.mask and isinstance(call.layer, Builtin):
            yield call.handed.mask, call.site, f"the mask that is handed to `{call.layer.name}`"
    for mixing in trace.mixings:
        fill = mixing.fill
        is_hidden = (
            mixing.way is Way.SOFTMAX and fill and fill.holds is Holds.HUGE and not mixing.by
        )
        # A layer's `mask` may be its caller's own, and the other way round.
        if fill and is_hidden and not fill.mask.origin.is_attached:
            yield fill.mask, fill.site, "the mask that keeps these scores"
