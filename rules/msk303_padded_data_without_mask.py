"""Padded data reaches a layer that mixes steps, or a per-step loss, and nothing makes a mask.

## What goes wrong

Keras cannot tell padding from data by itself. Without a mask, the model reads each padded step as a
word or a frame, so its answer for a sequence depends on how far that was padded. Here the average
of 2 and 4 counts two padded steps.

```python
import keras
from keras import layers

rows = keras.utils.pad_sequences([[[2.0], [4.0]]], maxlen=4, padding="post", dtype="float32")
model = keras.Sequential(
    [
        layers.GlobalAveragePooling1D(),
    ]
)
print(model.predict(rows, verbose=0))  # 1.5
```

masklint follows `pad_sequences`, `padded_batch`, `bucket_by_sequence_length`, `TextVectorization`,
`RaggedTensor.to_tensor` and tokenizers that pad, through splits, datasets, helpers and other files.
It reports once for a model, at the layer that should make the mask. It also recognises padding that
is written by hand, such as `row + [0] * (width - len(row))` or rows copied into `np.zeros`, though
it does not follow that data.

| The data | Severity |
| --- | --- |
| Is seen to reach the model, and is padded on the right or counted by the loss | Error |
| Is seen to reach the model, and is padded on the left | Warning |
| Passes through a layer or a function that masklint does not know | Warning |
| Cannot be followed, but the program, or a script that saves its data, pads something | Warning |

The message says "probably reaches" when masklint could not follow the data all the way. Nothing is
reported when the model uses lengths or a mask of its own, when no layer mixes steps and no loss
scores them, or when the program never calls the function that builds the model.

## Fix

Give the `Embedding` `mask_zero=True` and pad with 0, or start the model with a `Masking` layer for
the value that you pad with. Then lint again, because a later layer may drop the new mask.

```diff
     [
+        layers.Masking(),
-print(model.predict(rows, verbose=0))  # 1.5
+print(model.predict(rows, verbose=0))  # 3.0
```

## When to ignore

When every row is padded to one length on one side, in training and in use, and you accept that the
model has to learn to pass over the padding.
"""

from collections.abc import Iterator

from masklint.analysis.facts.events import LayerCall, Wiring
from masklint.analysis.facts.origins import Padding
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNMASKED, Mixing, Unmasked, Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.facts.values import Builtin
from masklint.analysis.findings import Excuse, Report, Suspicion, Witness, finding
from masklint.analysis.keras.table import LAYERS, Job
from masklint.finding import Finding, Note

ACROSS_FILES = True


def check(trace: Trace) -> Iterator[Report]:
    for call in trace.all(LayerCall) if trace.nearby_paddings else ():
        state = call.attached  # A model that is part of a larger one is not where a mask starts.
        is_first = isinstance(state, Unmasked) and state.site == call.layer.site
        layer = call.layer
        is_excused = isinstance(layer, Builtin) and (
            call.input.is_one_id if layer.name == "Embedding" else not is_first
        )
        if is_excused and layer.site and trace.is_here(layer.site):
            yield Witness(layer.site.span, Excuse.FULL)
    found = []
    for entry, mixings in trace.unmasked_entries.items():
        earlier = [one for mixing in mixings for one in mixing.operand.dependence.mixings]
        inputs = {source for mixing in mixings + earlier for source in mixing.operand.inputs}
        models = {id(model) for model in trace.all(Wiring) if model.inputs & inputs}
        if report := _seen(entry, mixings) or _likely(trace, entry, mixings):
            found.append((report, entry, models))
    reported: dict[int, Report] = {}
    for report, entry, models in sorted(found, key=lambda one: _rank(one[0])):
        # A model with several inputs is reported at the worst of them.
        worse = [reported[model] for model in models if model in reported]
        if not worse:
            reported |= {} if isinstance(report, Witness) else dict.fromkeys(models, report)
            yield report
        elif any(isinstance(one, Finding) for one in worse):
            yield Witness(entry.span, Excuse.FULL)


def _rank(report: Report) -> int:
    return int(report.severity == "warning") if isinstance(report, Finding) else 2


def _seen(entry: Site, mixings: list[Mixing]) -> Report | None:
    # What a model is trained on decides. One text that is padded to be scored later does not.
    trained = [one for one in mixings if any(source.is_trained for source in one.operand.inputs)]
    pairs = [
        (mixing, padding)
        for mixing in trained or mixings
        for padding in mixing.operand.paddings
        if padding.use == "train" or not trained or padding.is_in_model
    ]
    harmful = [
        (mixing, padding) for mixing, padding in pairs if mixing.meets_padding_on(padding.side)
    ]
    if not harmful:
        return Witness(entry.span, Excuse.FULL) if pairs else None
    mixing, padding = max(harmful, key=lambda pair: (_is_error(*pair), not pair[0].is_local))
    note = padding.site.note("the data is padded here")
    return _finding(entry, mixing, note, padding, _is_error(mixing, padding))


def _is_error(mixing: Mixing, padding: Padding) -> bool:
    is_counted = mixing.by == "the loss" or mixing.operand.content.is_cost
    is_certain = padding.is_certain and mixing.entry is not None and mixing.entry.is_certain
    return is_certain and (padding.side == "right" or is_counted)


def _likely(trace: Trace, entry: Site, mixings: list[Mixing]) -> Suspicion | None:
    """Ids are nearly always padded. Frames may come in windows of one length."""
    layer = (mixings[0].entry or UNMASKED).layer
    inputs = {source for mixing in mixings for source in mixing.operand.inputs}
    # A model that starts with an unknown layer, such as Keras 1's `Merge`, may hold this one.
    read = {
        one for call in trace.all(LayerCall) if call.input.attached for one in call.input.inputs
    }
    trained = [one for model in trace.all(Wiring) for one in model.inputs & read if one.is_trained]
    if trained and not any(one.is_trained for own in inputs for one in (own, *own.stands_for)):
        return None  # The code trains other models, and only shows or reuses this one.
    if layer == "RepeatVector":  # Its steps are all alike, so only labels can be padded.
        mixings = [one for one in mixings if one.by == "the loss"]
    elif layer != "Embedding":
        is_taken = any(one.paddings for one in trained)  # It is seen to go to another model.
        if is_taken or trace.may_have_keras_masks(trace.module):
            return None  # In the second case it may be a part of a model that has a mask.
        is_recurrent = any(one.way is Way.RECURRENCE for one in mixings)
        mixings = [
            one
            for one in mixings
            if one.way in (Way.RECURRENCE, Way.SOFTMAX)
            or ("Pool" in one.by and one.takes_mask)
            or (one.by == "the loss" and is_recurrent)
        ]
    for nearby in trace.nearby_paddings:
        mixing = next(
            (one for one in mixings if one.by and one.meets_padding_on(nearby.side)), None
        )
        may_be_features = nearby.is_of_numbers and layer not in ("Embedding", "RepeatVector")
        if mixing and not (nearby.is_for_use or may_be_features):
            return Suspicion(_finding(entry, mixing, nearby.note, None, False))
    return None


def _finding(
    entry: Site, mixing: Mixing, note: Note, padding: Padding | None, is_error: bool
) -> Finding:
    layer, value = (mixing.entry or UNMASKED).layer, padding.value if padding else None
    if layer == "RepeatVector":
        advice = "Mask the loss by its labels, with `ignore_class` or `masklint.losses`."
    elif layer in LAYERS and LAYERS[layer].job is Job.IMAGE:
        advice = (
            "This layer passes no mask on. Make one from the rows' lengths, and hand it to the "
            "later layers with `mask=`. Give a CTC loss the true lengths too."
        )
    elif layer != "Embedding":
        given = "" if value == 0 else f"mask_value={'...' if value is None else value}"
        advice = f"Put `Masking({given})` before this layer."
        advice += " Give it the value that you pad with." * (value is None)
    elif value == 0:
        advice = "Give it `mask_zero=True`, and keep id 0 for padding only."
    else:
        advice = (
            "Pad with id 0, keep that id for padding only, and give this layer `mask_zero=True`."
        )
    if mixing.by and not mixing.takes_mask:
        advice += f" `{mixing.by}` ignores masks, so it needs a change too. {mixing.way.cure}"
    reaches = "reaches" if padding and padding.is_certain else "probably reaches"
    effect = "counts the padded steps" if mixing.by == "the loss" else "reads the padding as data"
    return finding(
        entry,
        f"padded data {reaches} this model, and nothing makes a mask",
        is_error=is_error,
        label="the mask should start here",
        effect=f"{mixing.name[0].upper()}{mixing.name[1:]} {effect}, "
        "so results change with the amount of padding.",
        advice=advice,
        notes=[note, mixing.site.note("this reads the padding")],
    )
