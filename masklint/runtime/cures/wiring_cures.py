"""Cures that put something before, around or after a layer, or in its place."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from masklint.runtime.cures.cure import Case, Cure, Remake, altering
from masklint.runtime.cures.layer_cures import filler_in, release_note
from masklint.runtime.cures.snippets import Dialect, literal, moved_masks
from masklint.runtime.cures.wiring import Wiring
from masklint.runtime.experiments.runs import Change
from masklint.runtime.subjects.alterations import with_attributes
from masklint.runtime.subjects.framework import is_from_keras
from masklint.runtime.subjects.tracing import Call, Snapshot

_READ = "masklint.layers.ReadMask()"
_MERGES = ("Add", "Subtract", "Multiply", "Maximum", "Minimum")
_ORDINALS = ("first", "second", "third", "fourth")
_MOST_SOURCES = 3


class MaskSource(NamedTuple):
    """Code that gives a mask, from a tensor `h` that is at hand."""

    code: str
    tensor: Snapshot
    rank: int


def _cure(case: Case, advice: str, wiring: Wiring, source: MaskSource | None = None) -> Cure:
    if source:
        wiring = replace(wiring, names={"h": source.tensor.key})
        link = " and" if ", where " in advice else ", where"
        advice += f"{link} `h` is {_describe(case, source.tensor)}"
    return Cure(advice, (Change(wiring.intervention(case.framework)),), (wiring,))


def _describe(case: Case, snapshot: Snapshot, owner: str = "") -> str:
    """Such as "the second input of Add `sum`". `owner` may be "its"."""
    call, index = snapshot.call, snapshot.index
    peers = call.inputs if snapshot.kind == "input" else call.outputs
    ordinal = _ORDINALS[index] if index < len(_ORDINALS) else f"{index + 1}th"
    what = f"{ordinal} " * (len(peers) > 1) + snapshot.kind
    if owner:
        return f"{owner} {what}"
    if call.parent:
        return f"the {what} of {_located(case, call)}"
    fields = call.batch.inputs
    key = (
        fields[index].name.partition("['")[2].removesuffix("']")
        if len(fields) == len(peers)
        else ""
    )
    return f"the model's input `{key}`" if key else f"the model's {what}"


def _located(case: Case, call: Call) -> str:
    """An operation has no name, so it is told by the layer that it follows."""
    earlier = call
    while case.framework.is_operation(earlier.layer):
        sources = [s.source for s in earlier.inputs if s.source and s.source.kind == "output"]
        if not sources:
            return case.name(call)
        earlier = max((source.call for source in sources), key=lambda c: c.position)
    return case.name(call) + f" after `{earlier.layer.name}`" * (earlier is not call)


def _sequences(case: Case, call: Call, is_masked: bool | None = None) -> list[Snapshot]:
    comparison = case.comparison
    if comparison is None:
        return [s for s in call.inputs if s.mask is not None and is_masked is not False]
    return [
        snapshot
        for snapshot in filter(comparison.is_sequence, call.inputs)
        if is_masked in (None, comparison.mask_state(snapshot) == "right")
    ]


def mask_sources(case: Case, call: Call, wanted: Snapshot) -> list[MaskSource]:
    """The ways to the mask of `wanted` where `call` is made, those in plain Keras first."""
    comparison, scope, ops = case.comparison, call.parent, Dialect.of(case.framework)
    if comparison is None or scope is None or (part := comparison.part(wanted)) is None:
        return []

    def fits(snapshot: Snapshot) -> bool:
        other = comparison.part(snapshot)
        return other is not None and bool(part.real.ndim) and np.array_equal(other.real, part.real)

    rank, found = part.real.ndim + 1, []
    # An input that is a mask, or holds ids, says more surely where the padding is.
    for given in sorted(filter(fits, scope.inputs), key=lambda s: len(s.shape)):
        if (filler := filler_in(case, given)) is not None:
            found.append(
                MaskSource(ops.real_steps("h", filler, len(given.shape), rank), given, rank)
            )
    earlier = [s for other in scope.children[: call.position] for s in other.outputs]
    for snapshot in reversed([*scope.inputs, *earlier]):
        is_right = snapshot.mask is not None and comparison.mask_state(snapshot) == "right"
        if is_right and fits(snapshot):
            code = "h._keras_mask" if case.framework.is_keras_2 else f"{_READ}(h)"
            found.append(MaskSource(code, snapshot, rank))
    return found[:_MOST_SOURCES]


def masking_at_the_start(case: Case) -> Iterator[Cure]:
    """For features that are padded with one value, and have no mask yet."""
    comparison, framework = case.comparison, case.framework
    if comparison is None:
        return
    root = comparison.changed.root
    # A ragged input becomes a padded tensor within the model.
    made = [s for call in root.children if not call.inputs for s in call.outputs]
    for snapshot in [*root.inputs, *made]:
        filler = filler_in(case, snapshot) if comparison.is_sequence(snapshot) else None
        if filler is None or snapshot.mask is not None or len(snapshot.shape) < 3:
            continue
        if np.isnan(filler) and not framework.is_keras_3:
            continue
        package = "masklint" if np.isnan(filler) else "keras"
        layer = f"{package}.layers.Masking(mask_value={literal(filler)})"
        advice = f"pass {_describe(case, snapshot)} through `{layer}` before any other layer"
        if snapshot.kind == "input":
            yield _cure(case, advice, Wiring(root.key, {snapshot.index: f"{layer}(x)"}))
        else:
            yield _cure(case, advice, Wiring(snapshot.call.key, after=f"{layer}(y)"))


def masking_moved(case: Case, call: Call) -> Iterator[Cure]:
    if case.framework.is_a(call.layer, "Masking"):
        removal = _cure(case, f"take out {case.name(call)}", Wiring(call.key, instead="x"))
        yield removal
        yield from (removal + cure for cure in masking_at_the_start(case))


def copies_for_attention(case: Case, call: Call) -> Iterator[Cure]:
    layer = "keras.layers.Rescaling(1.0)"
    before = {s.index: f"{layer}(x)" for s in _sequences(case, call, True)}
    advice = f"give {case.name(call)} a copy, `{layer}(x)`, of each sequence `x` that it takes"
    yield _cure(case, advice + release_note(case, call), Wiring(call.key, before))


def as_merge_layer(case: Case, call: Call) -> Iterator[Cure]:
    """A merge layer passes masks on, where the operation does not."""
    if not case.framework.is_operation(call.layer) or len(call.inputs) < 2:
        return
    title = type(call.layer).__name__
    axis = getattr(call.layer, "axis", None)
    made = [f"{title}()"] if title in _MERGES else []
    made += [f"Concatenate(axis={axis})"] if title == "Concatenate" else []
    if case.framework.is_keras_2:
        made = [f"{name}()" for name in (*_MERGES, "Concatenate")]
    for layer in made:
        advice = f"replace {_located(case, call)} with `keras.layers.{layer}([a, b])`"
        yield _cure(case, advice, Wiring(call.key, instead=f"keras.layers.{layer}(inputs)"))


def keep_mask(case: Case, call: Call) -> Iterator[Cure]:
    framework = case.framework
    if framework.is_keras_3 and framework.is_a(call.layer, "Layer") and call.parent:
        advice = f"wrap {case.name(call)} in `masklint.layers.KeepMask`{release_note(case, call)}"
        yield _cure(case, advice, Wiring(call.key, wrapper="masklint.layers.KeepMask(layer)"))


def attach_mask(case: Case, call: Call) -> Iterator[Cure]:
    if not case.framework.is_keras_3 or not call.outputs or call.parent is None:
        return
    output, ops = call.outputs[0], Dialect.of(case.framework)
    start = f"replace the output `y` of {_located(case, call)} with"
    # Probabilities of 0 would make a cross-entropy NaN, even at masked steps.
    sums = output.values.sum(-1) if output.values is not None and output.shape[2:] else 0
    attach = f"masklint.layers.AttachMask({'fill=0.5' * np.allclose(sums, 1, 1e-2)})"
    for given in _sequences(case, call, True)[:2]:
        assert given.mask is not None
        for mask in moved_masks(ops, f"{_READ}(x)", given.mask.shape, output.shape):
            code = f"{attach}(y, {mask})"
            advice = f"{start} `{code}`, where `x` is {_describe(case, given, 'its')}"
            yield _cure(case, advice, Wiring(call.key, after=code, x=given.index))
    for source in mask_sources(case, call, output):
        code = f"{attach}(y, {source.code})"
        yield _cure(case, f"{start} `{code}`", Wiring(call.key, after=code), source)
    if case.blame.fault == "wrong shape":
        yield _cure(case, f"{start} `y * 1`, which has no mask", Wiring(call.key, after="y * 1"))


def attach_behind_operations(case: Case, call: Call) -> Iterator[Cure]:
    """One change for a whole run of raw operations."""
    last, is_operation = call, case.framework.is_operation
    for later in call.parent.children[call.position + 1 :] if call.parent else ():
        if any(given.source and given.source.call is last for given in later.inputs):
            goes_on = case.comparison and any(map(case.comparison.is_sequence, later.outputs))
            if not is_operation(later.layer) or not goes_on or later is case.blame.reader:
                break
            last = later
    if last is not call and is_operation(call.layer):
        key = last.outputs[0].key
        yield from (replace(cure, gives_mask_to=key) for cure in attach_mask(case, last))


def handed_mask(case: Case, call: Call) -> Iterator[Cure]:
    """Pass the mask as an argument, or attach it to an input that lacks it."""
    framework, inputs = case.framework, _sequences(case, call)
    if not inputs or call.parent is None:
        return
    is_layer = framework.is_a(call.layer, "Layer") and not framework.is_operation(call.layer)
    parameters = inspect.signature(call.layer.call).parameters if is_layer else {}
    steps = [s for s in inputs if s.values is not None and s.values.dtype.kind == "f"] or inputs
    if "attention_mask" in parameters:
        forms = [("attention_mask", "{}[:, None, :]", steps[:2][-1])]
    elif framework.is_a(call.layer, "Softmax"):
        forms = [("mask", "{}" + "[..., None]" * (len(steps[0].shape) > 2), steps[0])]
    else:
        forms = [("mask", "{}", steps[0])] * ("mask" in parameters and len(steps) == 1)
    for name, form, given in forms:
        for source in mask_sources(case, call, given):
            code = form.format(source.code)
            advice = f"call {case.name(call)} with `{name}={code}`"
            yield _cure(case, advice, Wiring(call.key, arguments={name: code}), source)
    for given in _sequences(case, call, False) if framework.is_keras_3 else ():
        for source in mask_sources(case, call, given):
            yield _filled(case, call, given, source, "")


def _filled(case: Case, call: Call, given: Snapshot, source: MaskSource | None, fill: str) -> Cure:
    code = f"masklint.layers.AttachMask({fill})(x, {source.code if source else f'{_READ}(x)'})"
    advice = f"give {_located(case, call)} `{code}` in place of {_describe(case, given, 'its')} `x`"
    return _cure(case, advice, Wiring(call.key, {given.index: code}), source)


def _put_before(case: Case, call: Call, layer: str, inputs: list[Snapshot]) -> Cure:
    before = {given.index: f"{layer}(x)" for given in inputs}
    where = "before" if len(call.inputs) == 1 else f"on {_describe(case, inputs[0], 'the')} of"
    return _cure(case, f"put `{layer}` {where} {_located(case, call)}", Wiring(call.key, before))


def filled_first(case: Case, call: Call) -> Iterator[Cure]:
    """Padded steps get a value that changes nothing: 0 for a sum, and so on."""
    for given in _sequences(case, call)[:2] if call.parent else ():
        if case.framework.is_keras_2:
            low = "-1e4" if getattr(call.layer, "compute_dtype", "") == "float16" else "-1e9"
            mask = "mask[..., None]" if len(given.shape) > 2 else "mask"
            for fill in ("0.0", low):
                function = f"lambda x, mask: tf.where({mask}, x, {fill})"
                layer = f"keras.layers.Lambda({function}, mask=lambda x, mask: mask)"
                yield _put_before(case, call, layer, [given])
            continue
        yield _put_before(case, call, "masklint.layers.KeepMask(keras.layers.Identity())", [given])
        for fill in ('fill=float("-inf")', 'fill=float("inf")'):
            yield _filled(case, call, given, None, fill)
        yield _put_before(case, call, "masklint.layers.AlignSteps()", [given])


def stand_in(case: Case, call: Call) -> Iterator[Cure]:
    """A stock layer that knows of masks, for a layer or an operation that sums up the steps."""
    inputs, framework = _sequences(case, call), case.framework
    if call.parent is None or len(inputs) != 1 or len(call.outputs) != 1:
        return
    if getattr(call.layer, "weights", None):
        return
    [given], shape = inputs, call.outputs[0].shape
    layers = []
    if len(given.shape) == 3 and shape in (given.shape[::2], (shape[0], 1, given.shape[2])):
        keepdims = "keepdims=True" * (len(shape) == 3)
        layers += [f"keras.layers.GlobalAveragePooling1D({keepdims})"]
        layers += [f"masklint.layers.GlobalMaxPooling1D({keepdims})"] * framework.is_keras_3
    if shape == given.shape[:1] + given.shape[2:] and framework.is_keras_3:
        layers.append("masklint.layers.LastStep()")
    for layer in layers:
        wiring = Wiring(call.key, instead=f"{layer}(x)", x=given.index)
        yield _cure(case, f"replace {_located(case, call)} with `{layer}`", wiring)
    ops = Dialect.of(framework)
    for source in mask_sources(case, call, given):
        if shape == given.shape[:1] + given.shape[source.rank :] and len(given.shape) != 3:
            axis = f"axis={tuple(range(1, source.rank))}"
            index = f"[...{', None' * (len(given.shape) - source.rank)}]".replace("[...]", "")
            real = ops("cast", source.code + index, "x.dtype")
            mean = f"{ops('sum', 'x * real', axis)} / {ops('sum', 'real', axis)}"
            names = f"`x` is its input, `real` is `{real}`"
            advice = f"replace {_located(case, call)} with `{mean}`, where {names}"
            code = f"(lambda real: {mean})({real})"
            yield _cure(case, advice, Wiring(call.key, instead=code, x=given.index), source)


def regularizer_moved(case: Case, call: Call) -> Iterator[Cure]:
    """`KeepMask` zeroes padded steps, so its own regularizer finds nothing there."""
    layer = call.layer
    regularizer: Any = getattr(layer, "activity_regularizer", None)
    if not case.framework.is_keras_3 or not is_from_keras(regularizer):
        return
    values = ", ".join(
        f"{name}={value:.6g}"
        for name, value in regularizer.get_config().items()
        if isinstance(value, float)
    )
    code = f"keras.regularizers.{type(regularizer).__name__}({values})"
    wrapper = f"masklint.layers.KeepMask(layer, activity_regularizer={code})"
    is_its_job = case.framework.is_a(layer, "ActivityRegularization")
    if is_its_job:
        yield from filled_first(case, call)
        return
    yield altering(
        f"take the `activity_regularizer` off {case.name(call)}",
        partial(with_attributes, layer, activity_regularizer=None),
        edits=(Remake(layer, {"activity_regularizer": None}),),
    ) + _cure(case, f"wrap that layer in `{wrapper}`", Wiring(call.key, wrapper=wrapper))


def shaped_for_softmax(case: Case, call: Call) -> Iterator[Cure]:
    """Keras' `Softmax` lines a mask up with the last axes, and so has to be given it in shape."""
    if case.framework.is_keras_3 and case.framework.is_a(call.layer, "Softmax") and call.inputs:
        code = f"masklint.layers.ReadMask(rank={len(call.inputs[0].shape)})(x)"
        advice = f"call {case.name(call)} with `mask={code}`, where `x` is its input"
        yield _cure(case, advice, Wiring(call.key, arguments={"mask": code}))
