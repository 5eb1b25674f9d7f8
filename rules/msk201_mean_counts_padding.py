"""A mean over masked values, where `sum(x * mask) / sum(mask)` is meant.

## What goes wrong

Padding adds 0 to the sum but 1 to the count, so the loss and its gradient shrink as a batch gets
more padded. The three real costs here average 4.3667.

```python
from keras import ops


def masked_loss(costs, mask):
    return ops.mean(costs * mask)


costs, mask = ops.array([3.1, 4.1, 5.9, 2.6, 5.3, 5.8]), ops.array([1.0, 1, 1, 0, 0, 0])
print(masked_loss(costs, mask))  # 2.1833
```

These make the same mistake, and are reported too:

- a masked sum that is divided by the padded length or size;
- a masked mean that is then divided by the number of real positions;
- zeroed steps that go to `GlobalAveragePooling1D` or `BatchNormalization` with no mask;
- a mean over the costs of a loss that has `ignore_class` and `reduction=None`;
- a loss function that zeroes the padded costs, and leaves it to Keras to average them.

It is an error in a loss or a metric whose mask is known to be one of padding, and otherwise a
warning. These are right, and are not reported: a mean over features, a mean of per-row averages,
and a mean that is divided by `mean(mask)`.

## Fix

```diff
-    return ops.mean(costs * mask)
+    return ops.divide_no_nan(ops.sum(costs * mask), ops.sum(mask))
-print(masked_loss(costs, mask))  # 2.1833
+print(masked_loss(costs, mask))  # 4.3667
```

`--unsafe-fixes` makes this change where it is sure to be exact. If one mask entry covers several
features, it is counted once for each. `masklint.losses.masked_mean` does the same. The loss grows,
so check the learning rate again.

## When to ignore

When a constant divisor is what you want, as in a loss that is summed over a sequence.
"""

from collections.abc import Iterator

from masklint.analysis.edits.expressions import (
    always_runs_before,
    built,
    contains,
    is_repeatable,
    parsed,
)
from masklint.analysis.edits.masking import masked_mean
from masklint.analysis.facts.shapes import Fill
from masklint.analysis.facts.tensors import Carried, Dropped, Kind, Mixing, Tensor
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import Excuse, Report, Suspicion, Witness, finding, where_it_began
from masklint.analysis.heuristics import Evidence
from masklint.finding import Fix
from masklint.sources.releases import Behaviour

_SHRINKS = (
    "More padding makes the result smaller. Two real steps that each give 2.0 average 2.0 "
    "unpadded, 1.0 padded to 4, and 0.5 padded to 8."
)
_DIVIDE = "Divide by the number of real positions: `sum(values * mask) / sum(mask)`."


def check(trace: Trace) -> Iterator[Report]:
    for mean in trace.mixings:
        fill, values = mean.fill, mean.operand
        if fill is None or not mean.counts_padding or mean.by == "sample_weight":
            continue
        if mean.takes_mask and isinstance(values.attached, Dropped):
            continue  # The loss of the mask is the cause, and has a rule of its own.
        if not (fill.is_by_hand or mean.by) and mean.site.context.has_mask:
            continue  # A layer that ignores the mask it is given has a rule of its own too.
        site, mask = mean.site.seen_from(fill.site), fill.mask
        if site.context.caller and trace.is_here(site):
            yield Witness(site.span, Excuse.FULL if mean.is_made_good else Excuse.NONE)
        is_optional = fill.is_partial and (mean.is_conditional or mean.is_mask_free_path)
        is_own_sign = values.kind is Kind.RAW and values.inputs <= mask.origin.subject
        if mean.is_made_good or is_optional or (is_own_sign and values.inputs):
            continue
        is_loss = trace.is_in_loss(mean.site, values) or mask.origin.is_written_out
        if not trace.is_padding(mask) or not (is_loss or _is_over_sequences(mean, fill)):
            continue
        is_per_row = any(
            isinstance(m.axis, tuple) and 1 in m.axis for m in values.dependence.mixings
        )
        if is_per_row and mask.origin.evidence is not Evidence.CERTAIN:
            continue  # The steps are gone already, so this mask picks whole rows.
        is_sure = trace.is_surely_padding(mask) and not fill.is_partial
        message, effect, advice = _words(mean, trace)
        found = finding(
            site,
            message,
            is_error=is_sure and (is_loss or values.is_sequence) and not _is_keras_own(mean, trace),
            label="padding adds 0 to the sum but 1 to the count",
            effect=effect,
            advice=advice + " The loss changes, so check the learning rate again." * is_loss,
            notes=[where_it_began(mask)],
            fix=_normalised(trace, mean, fill) if site == mean.site and is_sure else None,
        )
        is_helper = site.context.caller is None and trace.scope.name not in ("", "call")
        shared = trace.scope.name if trace.lineage is None else ""  # A method's name says little.
        yield Suspicion(found, callers_of=shared) if is_helper else found


def _is_over_sequences(mean: Mixing, fill: Fill) -> bool:
    """Outside a loss a mask may be of anything, unless it is broadcast over features."""
    origin = fill.mask.origin
    is_broadcast = mean.operand.shape.gap is None and len(mean.operand.shape.axes) > 2
    return is_broadcast or origin.is_attached or origin.evidence is Evidence.PADDING


def _is_keras_own(mean: Mixing, trace: Trace) -> bool:
    is_masked = mean.by == "the loss" and isinstance(mean.operand.attached, Carried)
    return is_masked and trace.keras.does(Behaviour.LOSS_COUNTS_MASKED_STEPS)


def _words(mean: Mixing, trace: Trace) -> tuple[str, str, str]:
    if _is_keras_own(mean, trace):
        message = "before TensorFlow 2.11, a loss divides by the masked steps too"
        return message, _SHRINKS, f"Upgrade, or write the loss yourself. {_DIVIDE}"
    if mean.by == "*" or (mean.by == "the loss" and isinstance(mean.operand.attached, Carried)):
        advice = "Return the plain costs, and let Keras divide." if mean.by != "*" else _DIVIDE
        return "this result is scaled by the padded length", "It changes with the padding.", advice
    if mean.by == "/":
        return "this divides by the padded length", _SHRINKS, _DIVIDE
    if mean.by == "the loss":
        return "Keras averages this loss over the padded positions too", _SHRINKS, _DIVIDE
    if mean.takes_mask:
        return f"`{mean.by}` counts the zeroed steps too", _SHRINKS, "Hand it the mask: `mask=`."
    return "this mean divides by the padded positions too", _SHRINKS, _DIVIDE


def _normalised(trace: Trace, mean: Mixing, fill: Fill) -> Fix | None:
    if not isinstance(fill.factor, Tensor):
        return None
    if fill.mask.origin.is_optional and not always_runs_before(fill.site, mean.site):
        return None
    spelt = fill.spelt_at if fill.spelt_at and contains(mean.site, fill.spelt_at) else None
    if not (spelt or mean.mask_names) or (spelt and not is_repeatable(trace.project, spelt)):
        return None
    mask = parsed(spelt) if spelt else built(mean.mask_names[0])
    edit = masked_mean(trace, mean, fill.factor, mask)
    return edit and Fix("Divide by the number of real positions", (edit,))
