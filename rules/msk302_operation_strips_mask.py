"""An operation such as `x + y` loses the mask, and a later layer or the loss needs it.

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

`ops.mean`, `ops.sum` or `ops.max` over the time axis of a masked tensor is reported too. It is a
warning when only some branches of the code make the mask, or when the only sign of a mask is that
the layer sets `supports_masking`.

## Fix

Use the layer that does the same (`Add`, `Multiply`, `Concatenate`), or hand the mask to the later
layer with `mask=`.

```diff
-model = keras.Model(inputs, layers.GlobalAveragePooling1D()(steps + steps))
-print(model(ops.array([[[1.0], [2.0], [0.0], [0.0]]])))  # 1.5
+model = keras.Model(inputs, layers.GlobalAveragePooling1D()(layers.Add()([steps, steps])))
+print(model(ops.array([[[1.0], [2.0], [0.0], [0.0]]])))  # 3.0
```

`--unsafe-fixes` makes this change to the sum, difference or product of two masked tensors in a
functional model.

## When to ignore

When the model only ever sees sequences without padding.
"""

import ast
from collections.abc import Iterator

from masklint.analysis.edits.expressions import built, name_for, parsed, replacing
from masklint.analysis.facts.events import Combination
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import Dropped
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding, where_it_began
from masklint.analysis.keras.table import LAYERS, Job
from masklint.finding import Finding, Fix
from masklint.sources.releases import Behaviour, can_rely_on


def check(trace: Trace) -> Iterator[Finding]:
    is_expected = not (trace.mask or trace.has_other_mask or trace.works_on_images)
    expected = [one for one in trace.leaks if one.carried.is_assumed and one.mixing.takes_mask]
    for mixing, carried, dropped in trace.model_leaks + expected * is_expected:
        is_collapse = mixing.by in LAYERS and LAYERS[mixing.by].job is Job.COLLAPSE
        if mixing.is_local or is_collapse or (dropped.layer if dropped else mixing.by):
            continue
        dropped = dropped or Dropped(carried, mixing.site)
        is_same = dropped.site == mixing.site
        if trace.is_own(dropped):
            yield finding(
                dropped.site.within(trace.module),
                f"this {mixing.name.removeprefix('a ')} ignores the mask"
                if is_same
                else f"this operation strips the mask, which {mixing.name} needs later",
                is_error=carried.is_certain and not (carried.is_assumed or mixing.is_masked_after),
                label="padded steps take part in this" if is_same else "the result carries no mask",
                effect="The result for a sequence changes with its padding.",
                advice="Use a layer in its place (`Add`, `Concatenate`, `GlobalAveragePooling1D`), "
                "or keep the mask in a variable and pass it on with `mask=`."
                if mixing.takes_mask
                else mixing.way.cure,
                fix=_as_layer(trace, dropped.site) if mixing.takes_mask else None,
                notes=[where_it_began(carried.origin), mixing.site.note("this reads the padding")],
            )


_MERGES: dict[type, str] = {ast.Add: "Add", ast.Sub: "Subtract", ast.Mult: "Multiply"}


def _as_layer(trace: Trace, site: Site) -> Fix | None:
    """Inside a layer's `call` this would make a new layer each time, so there it is advice."""
    node, is_in_layer = site.node, any(context.lineage for context in site.context.stack)
    if not isinstance(node, ast.BinOp) or type(node.op) not in _MERGES or is_in_layer:
        return None
    is_masked = (
        Combination(site) in trace.all(Combination)
        and site.context.name.rpartition(".")[2] != "lambda"
    )
    if not (
        is_masked
        and trace.is_here(site)
        and can_rely_on(Behaviour.MERGES_PASS_MASKS, trace.versions)
    ):
        return None
    layers, left, right = (
        name_for(trace.project, site, "keras.layers"),
        parsed(site.at(node.left)),
        parsed(site.at(node.right)),
    )
    if not (layers and left and right):
        return None
    name = _MERGES[type(node.op)]
    merged = built(f"{layers}.{name}()([{{left}}, {{right}}])", left=left, right=right)
    return Fix(f"Use `{name}`", (replacing(site, merged),))
