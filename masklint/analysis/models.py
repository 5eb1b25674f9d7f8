"""The project's own layers, and Keras models: `Sequential`, `compile` and `fit`."""

from __future__ import annotations

from masklint.analysis import costs, masks
from masklint.analysis.keras_facts import LAYERS, Role
from masklint.analysis.layers import apply_builtin
from masklint.analysis.operations import opaque
from masklint.analysis.outline import Function
from masklint.analysis.project import External
from masklint.analysis.sites import Site
from masklint.analysis.trace import Need, UnfilledMask
from masklint.analysis.values import (
    BARE,
    NONE,
    UNKNOWN,
    Arguments,
    Builtin,
    Constant,
    Instance,
    Items,
    Live,
    Lost,
    Steps,
    Tensor,
    Value,
    as_tensor,
    literal,
    tensors_in,
)
from masklint.analysis.words import KERAS_MASK_SOURCES, has_any
from masklint.sources.versions import KERAS_3

_MAKES_MASKS = (*KERAS_MASK_SOURCES, "def compute_mask", "Embedding(")
MODEL_INPUT = Tensor(carried=BARE, steps=Steps.KEPT, library="keras")


def apply_custom(instance: Instance, arguments: Arguments, site: Site) -> Value:
    """One call of one of the project's layers: `call`, then what Keras does about the mask."""
    flow, lineage = site.frame.flow, instance.lineage
    inputs = arguments.get(0) or next(iter(arguments.keywords.values()), UNKNOWN)
    first = flow.as_it_stands(next(tensors_in([inputs]), UNKNOWN))
    state, call = first.carried, lineage.method("call")
    matters = isinstance(state, Live | Lost) or any(
        has_any(outline.text, _MAKES_MASKS) for outline in lineage.outlines
    )
    masks.mark_handed_on(arguments, site)
    live = state.live if isinstance(state, Lost) else state
    if isinstance(live, Live) and live.is_assumed:
        # A sublayer that is handed a mask is on its own.
        matters = not any(as_tensor(value).mask for value in arguments.all)
    if not lineage.is_resolved or not (matters or lineage.keras_base == "Embedding"):
        return opaque(arguments.all)
    mask = _incoming_mask(inputs, site)
    if call is None:
        result = apply_base(instance, arguments, site)
    else:
        if "mask" in call.parameters:
            arguments = _with_mask(call, arguments, mask, site)
        for name in call.parameters:  # Keras 3 fills these in when there are several tensors.
            is_paired = name.endswith("_mask") and name.removesuffix("_mask") in call.parameters
            if is_paired and arguments.get(call.parameters.index(name) - 1, name) is None:
                filled = {**arguments.keywords, name: Tensor(is_touched=True)}
                arguments = arguments._replace(keywords=filled)
        result = flow.invoke(call, instance, arguments, site)
    output = result.values[0] if isinstance(result, Items) and result.values else result
    if not isinstance(output, Tensor) or isinstance(flow.as_it_stands(output).carried, Live):
        return result
    output = _after_call(instance, flow.as_it_stands(output), first, [inputs, mask], site)
    if not isinstance(result, Items):
        return output
    outputs = Items([output, *result.values[1:]], result.is_open)
    outputs.keys = result.keys
    return outputs


def apply_base(instance: Instance, arguments: Arguments, site: Site) -> Value:
    """The `call` that a layer inherits from one of Keras' own."""
    site.frame.flow.initialise(instance, site)
    name = instance.lineage.keras_base
    if LAYERS[name].role is Role.BASE:
        return opaque(arguments.all)
    options = instance.base_arguments or Arguments([], {}, is_open=True)
    return apply_builtin(Builtin(External(f"keras.{name}"), options, site), arguments, site)


def _incoming_mask(inputs: Value, site: Site) -> Value:
    if isinstance(inputs, Items):
        return Items((_incoming_mask(as_tensor(v), site) for v in inputs.values), inputs.is_open)
    state = site.frame.flow.as_it_stands(as_tensor(inputs)).carried
    if isinstance(state, Live):
        return masks.attached_mask(state.origin)
    return NONE if state else Tensor(is_touched=True)


def _with_mask(call: Function, arguments: Arguments, mask: Value, site: Site) -> Arguments:
    flow, place = site.frame.flow, call.parameters.index("mask") - 1
    if arguments.constant(place, "mask") is not None:
        return arguments
    state = as_tensor(arguments.get(0)).carried
    is_two_tensors = sum(as_tensor(value).carried is not None for value in arguments.all) > 1
    if isinstance(state, Live) and is_two_tensors and flow.holds_on(KERAS_3):
        flow.trace.unfilled_masks.append(UnfilledMask(state, site, call))
        mask = Tensor(is_touched=True)  # Reported once, here, and not again inside.
    return arguments._replace(keywords={**arguments.keywords, "mask": mask})


def _after_call(
    instance: Instance, output: Tensor, first: Tensor, mask_arguments: list[Value], site: Site
) -> Tensor:
    lineage, state = instance.lineage, first.carried
    compute_mask = lineage.method("compute_mask")
    if compute_mask:
        made = site.frame.flow.invoke(compute_mask, instance, Arguments(mask_arguments, {}), site)
        if as_tensor(made).mask is None:
            return output._replace(
                carried=state if made is NONE and isinstance(state, Lost) else None
            )
        site.frame.flow.has_keras_mask = True
        live = state if isinstance(state, Live) else Live(site)
        return output._replace(carried=live, steps=Steps.KEPT)
    if lineage.flag is None or lineage.has_compute_mask:
        return output._replace(carried=None)
    if not isinstance(state, Live):
        return output if state or not lineage.flag else output._replace(carried=None)
    if lineage.flag:
        is_pooled = output.steps is Steps.POOLED
        return (
            output._replace(carried=None)
            if is_pooled
            else output._replace(carried=state, steps=Steps.KEPT)
        )
    if lineage.builtin_declares and lineage.method("call"):
        return output._replace(carried=None)
    if output.carried is None or not output.is_sequence:
        return output
    is_stepwise = output.steps is Steps.KEPT and not any(
        reduction.spans_time for reduction in output.upstream if reduction not in first.upstream
    )
    is_raw = isinstance(output.carried, Lost) and not output.carried.layer
    custom = lineage if is_stepwise and is_raw else None
    return output._replace(carried=Lost(state, site, lineage.outline.name, custom=custom))


def run_sequential(model: Builtin, inputs: Value, site: Site) -> Value:
    if not model.layers:  # Its layers are added somewhere out of sight.
        return opaque([inputs])
    for layer in model.layers:
        if isinstance(layer, Tensor) and layer.carried is BARE and layer.is_raw:
            inputs = layer  # An `Input`.
        else:
            place = layer.site if isinstance(layer, Builtin | Instance) else None
            inputs = site.frame.flow.call(layer, Arguments([inputs], {}), place or site)
            if (
                model.is_uncertain
                and isinstance(inputs, Tensor)
                and isinstance(inputs.carried, Live)
            ):
                inputs = inputs._replace(carried=inputs.carried._replace(is_certain=False))
    return inputs


def call_method(owner: Builtin | Instance, name: str, arguments: Arguments, site: Site) -> Value:
    """A method that Keras provides, on a layer or a model."""
    if name == "compute_mask":
        masks.use(arguments.all)
        is_embedding = isinstance(owner, Builtin) and LAYERS[owner.kind.last].role is Role.SOURCE
        return masks.attached_mask(site) if is_embedding else Tensor(is_touched=True)
    if name == "add" and isinstance(owner, Builtin) and arguments.all:
        owner.layers.append(arguments.all[0])
        owner.is_uncertain |= site.frame.conditions > owner.conditions
    elif name == "compile":
        _compile(owner, arguments.get(1, "loss") or UNKNOWN, site)
    elif name in ("fit", "evaluate", "train_on_batch"):
        _fit(owner, arguments, site)
    elif name in ("call", "__call__") and isinstance(owner, Builtin):
        return site.frame.flow.call(owner, arguments, site)
    return opaque(arguments.all)._replace(is_raw=name != "add_weight", is_soft=name == "add_weight")


def _output(model: Builtin | Instance, site: Site) -> Tensor:
    if isinstance(model, Instance):
        has_own_step = any(map(model.lineage.method, ("train_step", "compute_loss")))
        output = (
            UNKNOWN if has_own_step else apply_custom(model, Arguments([MODEL_INPUT], {}), site)
        )
    elif model.kind.last == "Sequential":
        output = run_sequential(model, MODEL_INPUT, site)
    else:
        output = model.arguments.get(1, "outputs", "output") or UNKNOWN
    if isinstance(output, Items) and len(output.values) == 1:
        output = output.values[0]
    return as_tensor(output)


def _compile(model: Builtin | Instance, loss: Value, site: Site) -> None:
    is_named = isinstance(loss, Constant) and isinstance(loss.value, str) and loss.value != "ctc"
    model.counts_every_step = is_named or (
        isinstance(loss, Builtin)
        and costs.averages(loss.arguments)
        and not costs.skips_labels(loss.arguments)
    )
    if model.counts_every_step and not site.frame.trace.module.mentions_sample_weight:
        output = _output(model, site)
        if isinstance(output.carried, Lost) and output.steps is Steps.KEPT:
            site.frame.trace.needs.append(Need(output.carried, site, "the loss"))


def _fit(model: Builtin | Instance, arguments: Arguments, site: Site) -> None:
    weights = arguments.get(None, "sample_weight")
    if weights is not None and literal(weights) is not None and model.counts_every_step:
        output = _output(model, site)
        if output.carried is not None and not isinstance(output.carried, Live):
            costs.weighted(None, weights, UNKNOWN, site)
