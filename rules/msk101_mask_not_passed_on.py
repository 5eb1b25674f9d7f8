"""A layer takes `mask` but neither sets `supports_masking` nor defines `compute_mask`.

## What goes wrong

Keras hands the layer its mask and attaches none to the output, so later layers and the loss take
the padding for data. Here the average of 2 and 4 is dragged down by two padded steps.

```python
import keras
from keras import ops


class Double(keras.layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)

    def call(self, steps, mask=None):
        return steps * 2


steps = keras.layers.Masking()(ops.array([[[1.0], [2.0], [0.0], [0.0]]]))
print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 1.5
```

It is an error when the layer gets its mask from Keras, and returns a sequence without it. It is a
warning when the mask may not be lost, or may not be missed. That is so when the layer:

- is given `mask` by its caller, and not by Keras;
- sometimes returns the output of another layer, which may carry the mask;
- sets its padded steps to zero, or removes the time axis;
- seems to work on images, is a `Model`, or has a base class that masklint cannot find.

A layer that uses the mask to remove the time axis, as a masked average does, is not reported. Nor
is a `mask` that is just `True` or `False`.

masklint also looks at how your project calls the layer. The layer does no harm if every caller
passes the mask itself, if no Keras mask can reach it, or if nothing after it needs one. Such layers
are counted in one line at the end, and `--pedantic` lists them. A layer that your project never
calls is always reported.

## Fix

```diff
         super().__init__(**kwargs)
+        self.supports_masking = True
-print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 1.5
+print(keras.layers.GlobalAveragePooling1D()(Double()(steps)))  # 3.0
```

A layer that removes the time axis must not set `supports_masking`. Give it a `compute_mask` that
returns `None`. `--unsafe-fixes` makes either change.

## When to ignore

When `mask` is not a padding mask. Renaming the parameter says so to Keras too.
"""

from collections.abc import Iterator

from masklint.analysis.edits.classes import add_compute_mask, declare_flag
from masklint.analysis.facts.events import LayerCall, TruthTest
from masklint.analysis.facts.tensors import Carried, Dropped, Fate, Unmasked
from masklint.analysis.facts.trace import Trace
from masklint.analysis.facts.values import Instance, Items
from masklint.analysis.findings import Excuse, Report, Suspicion, Witness, finding, name_of
from masklint.analysis.index.outline import Function


def check(trace: Trace) -> Iterator[Report]:
    yield from _callers(trace)
    layer, mask = trace.layer, trace.mask
    if layer is None or mask is None or trace.result is None:
        return
    if layer.has_compute_mask or layer.builtin_declares or layer.gets_masks_on_purpose:
        return
    is_switch = not mask.is_used and any(test.mask.origin is mask for test in trace.all(TruthTest))
    if is_switch or layer.method("supports_masking") or (layer.is_model and not mask.is_used):
        return
    if mask.is_attached and mask.is_used and trace.pools:
        return  # It has done all that a mask is for.
    output, name, fix, is_error = trace.output, layer.outline.name, None, False
    fate, state = output.timeline.fate, output.attached
    is_keyed = isinstance(trace.result, Items) and trace.result.keys is not None
    is_fixable = layer.is_resolved and not any(one.lets_padding_in for one in trace.mixings)
    declare = "Set `self.supports_masking = True` after `super().__init__()`."
    if not mask.is_attached or mask.is_foreign:
        effect = "Its caller passes this mask. If Keras attached a mask to the input, that is lost."
        advice = "Rename the parameter, say to `attention_mask`, or define `compute_mask`."
    elif trace.sounds_like_images and not mask.is_used:
        effect = (
            "It seems to work on images, which seldom have a mask. If one came, it would be lost."
        )
        advice = "Delete the parameter if the layer never gets a mask."
    elif fate is Fate.POOLED:
        effect = "It removes the time axis, so the mask rightly ends here, but Keras will warn."
        advice = (
            "Define `compute_mask` to return `None`. `supports_masking` would give a wrong mask."
        )
        fix = add_compute_mask(layer, "None") if is_fixable else None
    elif isinstance(state, Carried) or state is None or not output.is_sequence:
        effect = "The mask goes on only if the returned tensor happens to carry one."
        advice = f"{declare} If the output has other steps than the input, define `compute_mask`."
    else:
        effect = "Later layers and the loss get no mask, and take the padding for data."
        advice = declare if fate is Fate.KEPT else "Define `compute_mask` for the output."
        is_doubtful = layer.is_model or is_keyed or output.zeroed or trace.sounds_like_images
        is_sometimes = isinstance(state, Dropped) and not state.carried.is_certain
        is_error = layer.is_resolved and not (is_doubtful or is_sometimes)
        fix = declare_flag(layer) if is_error and is_fixable and fate is Fate.KEPT else None
    found = finding(
        name_of(layer.outline),
        f"`{name}` takes a mask but {'drops it' if is_error else 'may not pass it on'}",
        is_error=is_error,
        label="neither sets `supports_masking` nor defines `compute_mask`",
        effect=effect,
        advice=advice,
        notes=[mask.site.note("the mask arrives here")],
        fix=fix,
    )
    # Handing a mask over does not make up for a layer that throws it away.
    is_read = isinstance(trace.scope, Function) and trace.scope.reads("mask")
    needs = Excuse.PARTIAL if not is_error else Excuse.FULL if is_read else Excuse.PROVEN
    yield Suspicion(found, needs, name, is_kept=True)


def _callers(trace: Trace) -> Iterator[Witness]:
    """A call is harmless if it hands the mask over, or if no Keras mask can arrive."""
    for call in trace.all(LayerCall):
        method = call.layer.lineage.method("call") if isinstance(call.layer, Instance) else None
        if method and method.owner and method.module is trace.module:
            state = call.attached
            is_seen = isinstance(state, Carried) and not state.is_assumed
            is_maskless = isinstance(state, Unmasked) or not (
                is_seen or trace.may_have_keras_masks(call.site.module)
            )
            excuse = Excuse.FULL if call.handed else Excuse.PARTIAL if is_maskless else Excuse.NONE
            if isinstance(state, Carried | Dropped) and trace.is_proven_right(call.input):
                excuse = Excuse.PROVEN
            yield Witness(name_of(method.owner), excuse)
