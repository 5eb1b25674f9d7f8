"""A built-in layer or an index lets padding into real steps, although there is a mask.

## What goes wrong

Some layers are given a mask and still read the padding. `GroupNormalization`, and a normalisation
over the time axis, take it into their statistics. A convolution or pooling window with
`padding="same"` reaches over the end of a sequence. And `x[:, -1]` is a padded step in any row that
is padded on the right. Here the last real step is 4.

```python
import keras
from keras import layers, ops

steps = layers.Masking()(ops.array([[[2.0], [4.0], [0.0], [0.0]]]))
print(steps[:, -1])  # 0.0
```

The last step is an error when the data is seen to be padded on the right, and a warning when the
side is not known. It is not reported after a masked forward RNN, because that repeats its last real
output at the padded steps. `x[:, 0]` is reported when the data is seen to be padded on the left.
A window is only a warning if nothing but its first step is used.

## Fix

`masklint.layers` has a layer for each case: `LastStep`, `GroupNormalization`, `Conv1D` and the
pooling layers. `--unsafe-fixes` swaps a layer for the one of the same name there, and the model
then needs masklint to run and to load. A convolution with a stride of one is also right once the
padded steps are zero.

```diff
-print(steps[:, -1])  # 0.0
+length = ops.sum(ops.cast(ops.any(steps != 0, axis=-1), "int32"), axis=1)
+print(ops.take_along_axis(steps, length[:, None, None] - 1, axis=1))  # 4.0
```

## When to ignore

For the last step and for causal windows, when the data is padded on the other side.
"""

from collections.abc import Iterator

from masklint.analysis.edits.layers import has_twin, layer_called_at, swapped, twin_advice
from masklint.analysis.facts.tensors import Mixing, Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import Excuse, Report, Suspicion, Witness, finding, where_it_began

ACROSS_FILES = True


def check(trace: Trace) -> Iterator[Report]:
    # Where a window also drops a mask that is needed later, that is the finding.
    causes = {
        leak.dropped.site for leak in trace.model_leaks if leak.dropped and not leak.mixing.is_local
    }
    for mixing in trace.mixings:
        if mixing.is_local and mixing.known_side and not mixing.meets_padding_on(mixing.known_side):
            yield Witness(mixing.site.within(trace.module).span, Excuse.FULL)
    for mixing, carried, dropped in trace.model_leaks:
        is_follow_up = dropped is not None and dropped.site in causes
        if not mixing.is_local or mixing.site in causes or is_follow_up:
            continue
        owner = mixing.site.context.lineage
        if owner and not mixing.by and (owner.flag or "mask" in mixing.site.context.parameters):
            continue  # A layer that is meant to mind its mask has a rule of its own.
        is_side_known = mixing.side is None or mixing.known_side is not None
        if not is_side_known and any(one.side == "left" for one in trace.nearby_paddings):
            continue
        layer = layer_called_at(trace, mixing.site) if dropped is None else None
        found = finding(
            mixing.site,
            f"the {mixing.way.value} is padding in any row that is padded on the {mixing.side}"
            if mixing.way in (Way.FIRST, Way.LAST)
            else f"this {mixing.by or 'window'} lets padding into the real steps",
            is_error=carried.is_certain and is_side_known and not _goes_to_first(mixing, trace),
            label="no mask keeps the padding out of this",
            effect="The result for a sequence changes with its padding.",
            advice=twin_advice(layer) if layer and has_twin(trace, layer) else mixing.way.cure,
            fix=swapped(trace, layer),
            notes=[where_it_began(carried.origin)],
        )
        yield found if is_side_known else Suspicion(found)
        causes.add(mixing.site)


def _goes_to_first(window: Mixing, trace: Trace) -> bool:
    """If only the first step is taken, padding reaches it in the very shortest rows alone."""
    readers = [one for one in trace.mixings if window in one.operand.dependence.mixings]
    ways = {one.way for one in readers if one.crosses_steps and not one.reads_edge_only}
    return window.reads_edge_only and ways == {Way.FIRST}
