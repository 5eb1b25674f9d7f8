"""Cures that change one layer: its arguments, its class, or what it declares about masks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import MethodType
from typing import Any

import numpy as np

from masklint.runtime.cures.cure import Case, Cure, Remake, altering
from masklint.runtime.cures.snippets import Dialect, evaluate, filler_of, literal, moved_masks
from masklint.runtime.cures.source.function import is_editable
from masklint.runtime.subjects.alterations import as_class, computing_in, with_attributes
from masklint.runtime.subjects.code import signature_of, users_function
from masklint.runtime.subjects.tracing import Call, Snapshot

_RECURRENT = ("RNN", "Bidirectional", "TimeDistributed")


def is_own_layer(case: Case, call: Call) -> bool:
    """Whether the user wrote its class."""
    return case.framework.is_a(call.layer, "Layer") and is_editable(type(call.layer).call)


def filler_in(case: Case, snapshot: Snapshot) -> Any:
    """The number that this tensor is padded with, or None."""
    part = case.comparison.part(snapshot) if case.comparison else None
    return filler_of(part.values, part.real) if part and part.real.ndim else None


def mask_zero(case: Case, call: Call) -> Iterator[Cure]:
    framework, layer = case.framework, call.layer
    is_wrapped = framework.is_a(layer, "TimeDistributed")
    for inner in framework.sublayers(layer) if is_wrapped else [layer]:
        if framework.is_a(inner, "Embedding") and not inner.mask_zero:
            name = f"the Embedding in {case.name(call)}" if is_wrapped else case.name(call)
            if call.parent and _hands_on_mask_zero(call.parent.layer):
                name = case.name(call.parent)
            setting = partial(with_attributes, inner, mask_zero=True, supports_masking=True)
            edits = (Remake(inner, {"mask_zero": True}),)
            cure = altering(f"give {name} `mask_zero=True`", setting, edits=edits)
            yield cure
            yield from (cure + other for other in drop_in(case, call))


def _hands_on_mask_zero(layer: Any) -> bool:
    """As keras-hub's `TokenAndPositionEmbedding` does, whose insides the user cannot edit."""
    return "mask_zero" in signature_of(type(layer).__init__).parameters


def mask_value(case: Case, call: Call) -> Iterator[Cure]:
    layer = call.layer
    if not case.framework.is_a(layer, "Masking") or not call.inputs:
        return
    value = filler_in(case, call.inputs[0])
    if value is not None and literal(value) != literal(np.float32(layer.mask_value).max()):
        code = literal(value)
        number = evaluate(case.framework, code)
        setting = partial(with_attributes, layer, mask_value=number)
        edits = (Remake(layer, {"mask_value": number}),)
        cure = altering(f"give {case.name(call)} `mask_value={code}`", setting, edits=edits)
        yield cure
        yield from (cure + other for other in drop_in(case, call))


def drop_in(case: Case, call: Call) -> Iterator[Cure]:
    """Our layer of the same name, if the layer is exactly one of Keras' own."""
    if cure := _ours(case, call.layer, case.name(call)):
        yield replace(cure, advice=cure.advice + release_note(case, call))
    if case.framework.is_a(call.layer, "TimeDistributed"):
        inner = case.framework.sublayers(call.layer)[1:]
        others = [_ours(case, layer, f"`{layer.name}` in {case.name(call)}") for layer in inner]
        if any(others):
            first, *rest = filter(None, [cure, *others])
            yield sum(rest, first)


def _ours(case: Case, layer: Any, name: str) -> Cure | None:
    framework, title = case.framework, type(layer).__name__
    with case.as_mended():
        if not framework.is_keras_3 or type(layer) is not getattr(
            framework.keras.layers, title, None
        ):
            return None
    if (kind := getattr(import_module("masklint.layers"), title, None)) is None:
        return None
    try:
        fresh = {} if hasattr(layer, "layer") else vars(kind.from_config(layer.get_config()))
    except TypeError, ValueError:
        fresh = {}  # It holds something that Keras cannot make again, such as an own activation.
    advice = f"use `masklint.layers.{title}` for {name}, with the same arguments"
    return altering(advice, partial(as_class, layer, kind, fresh), edits=(Remake(layer, {}, kind),))


def release_note(case: Case, call: Call) -> str:
    framework, fault = case.framework, case.blame.fault
    if fault == "erased":
        return f" (Keras {framework.version} is at fault: attention should leave that mask alone)"
    is_recurrent = framework.is_a(call.layer, *_RECURRENT) and call.is_leaf
    if fault == "dropped" and is_recurrent and framework.version.startswith("3.16."):
        return f" (Keras {framework.version} is at fault: in 3.15.1 this layer keeps the mask)"
    return ""


def flag(case: Case, call: Call) -> Iterator[Cure]:
    framework, layer = case.framework, call.layer
    if framework.is_a(layer, "Lambda"):
        picks = [f"[{s.index}]" for s in call.inputs if s.mask is not None and call.inputs[1:]]
        for code in [f"mask{pick}" for pick in picks[:1]] or _mask_codes(case, call):
            code = f"lambda inputs, mask: {_guarded(code)}"
            mask = evaluate(framework, code)
            setting = partial(with_attributes, layer, mask=mask, supports_masking=True)
            yield altering(f"give {case.name(call)} `mask={code}`", setting)
    elif is_own_layer(case, call):
        new = "" if "__init__" in vars(type(layer)) else "a new "
        advice = (
            f"set `self.supports_masking = True` in {new}`{type(layer).__name__}.__init__`, after "
            f"`super().__init__()`{_misspelt_flag(layer)}"
        )
        twins = _instances(case, layer)
        yield altering(advice, *(partial(with_attributes, t, supports_masking=True) for t in twins))


def _misspelt_flag(layer: Any) -> str:
    names = (name for name in dir(layer) if name.startswith("support") and "mask" in name)
    wrong = next((name for name in names if name != "supports_masking"), None)
    return f" (`{wrong}` is not a name that Keras reads)" if wrong else ""


def _instances(case: Case, layer: Any) -> list[Any]:
    """A change to a class reaches every layer of that class."""
    return [other for other in case.lab.subject.layers if isinstance(other, type(layer))] or [layer]


def compute_mask(case: Case, call: Call) -> Iterator[Cure]:
    framework, layer = case.framework, call.layer
    is_own = is_own_layer(case, call)
    # Keras 2 cannot use our layers, so there a subclass is the way past one of Keras' own.
    is_stock = framework.is_keras_2 and call.is_leaf and not framework.is_operation(layer)
    if not is_own and not is_stock:
        return
    title = type(layer).__name__
    for code in map(_guarded, _mask_codes(case, call)):
        method = f"`compute_mask(self, inputs, mask=None)` that returns `{code}`"
        if not is_own:
            advice = f"make {case.name(call)} from a subclass of `{title}` with a {method}"
        else:
            has_one = users_function(layer, "compute_mask")
            advice = f"give `{title}` a {method}" + ", in place of the one it has" * bool(has_one)
        function = evaluate(framework, f"lambda self, inputs, mask=None: {code}")
        settings = (
            partial(with_attributes, t, compute_mask=MethodType(function, t), supports_masking=True)
            for t in (_instances(case, layer) if is_own else [layer])
        )
        yield altering(advice, *settings)


def _guarded(code: str) -> str:
    reads_mask = "mask" in code.replace("compute_mask", "") and code != "mask"
    return f"None if mask is None else {code}" if reads_mask else code


def _mask_codes(case: Case, call: Call) -> Iterator[str]:
    if not call.outputs:
        return
    ops, wanted = Dialect.of(case.framework), call.outputs[0].shape
    if case.blame.fault == "wrong shape" and len(wanted) < max(len(s.shape) for s in call.inputs):
        yield "None"
    is_list = len(call.inputs) > 1
    masks = {f"mask[{s.index}]": s.mask for s in call.inputs if s.mask is not None}
    for name, mask in masks.items():
        if name == "mask[0]":  # Of several arguments, Keras passes the first one's mask alone.
            yield from moved_masks(ops, "mask", mask.shape, wanted)
        yield from moved_masks(ops, name, mask.shape, wanted) if is_list else ()
    if len(masks) > 1 and wanted[1:2] == (sum(mask.shape[-1] for mask in masks.values()),):
        yield ops("concat" if ops.is_tensorflow else "concatenate", "list(mask)", "axis=1")
    if masks:
        yield "None"
        return
    for name, inner in {**vars(call.layer), **vars(call.layer).get("_modules", {})}.items():
        if case.framework.is_a(inner, "Masking") or getattr(inner, "mask_zero", False) is True:
            for ids in ["inputs", *(f"inputs[{s.index}]" for s in call.inputs if is_list)]:
                yield f"self.{name}.compute_mask({ids})"
    for given in call.inputs:
        if (filler := filler_in(case, given)) is not None:
            name = f"inputs[{given.index}]" if is_list else "inputs"
            yield ops.real_steps(name, filler, len(given.shape), 2)


def in_float32(case: Case, call: Call) -> Iterator[Cure]:
    wider = partial(computing_in, case.framework, call.layer, "float32")
    edits = (Remake(call.layer, {"dtype": "float32"}),)
    yield altering(f'give {case.name(call)} `dtype="float32"`', wider, edits=edits)


def adapt_again(case: Case, call: Call) -> Iterator[Cure]:
    """Yielded only if the new statistics are those of the real steps."""
    framework, layer = case.framework, call.layer
    taken = dict(case.lab.takers("Normalization")).get(call.key)
    [field] = [field for field in case.data.fields if taken and field.name == taken.name]
    real = case.data.real(field)
    filler = filler_of(field.array, real)
    if filler is None or (real.ndim, field.array.ndim) != (2, 3):
        code = "x[mask][None]"
    elif np.isnan(filler):
        code = "x[(x == x).any(-1)][None]"
    else:
        code = f"x[(x != {literal(filler)}).any(-1)][None]"
    twin, steps = type(layer).from_config(layer.get_config()), field.array[real]
    try:
        twin.adapt(evaluate(framework, code, x=field.array, mask=real))
    except RuntimeError, ValueError:
        return
    mean = framework.backend.to_numpy(twin.mean)
    if mean is not None and np.allclose(
        mean.ravel(), steps.reshape(-1, mean.size).mean(0), 1e-2, 1e-4
    ):
        legend = ", where `mask` is true for real steps" * ("mask" in code)
        advice = f"adapt {case.name(call)} on the real steps alone: `adapt({code})`{legend}"
        yield altering(
            advice, partial(with_attributes, layer, mean=twin.mean, variance=twin.variance)
        )
