"""The project's own layers: their `call`, and then what Keras does about the mask."""

from masklint.analysis.facts.events import LayerCall
from masklint.analysis.facts.origins import Mask
from masklint.analysis.facts.shapes import SEQUENCE
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import (
    UNKNOWN,
    Carried,
    Dropped,
    Fate,
    Mixing,
    Tensor,
    Timeline,
    Unmasked,
)
from masklint.analysis.facts.values import (
    ANY_ARGUMENTS,
    NONE,
    Arguments,
    Builtin,
    Instance,
    Items,
    Value,
    as_tensor,
    literal,
    signature,
    tensors_in,
)
from masklint.analysis.heuristics import Evidence
from masklint.analysis.index.outline import Function
from masklint.analysis.index.project import External
from masklint.analysis.keras.application import Runner
from masklint.analysis.keras.layers import apply_builtin
from masklint.analysis.keras.table import LAYERS, Job
from masklint.analysis.operations import masks
from masklint.analysis.operations.registry import opaque
from masklint.sources.releases import Behaviour

SOME_MASK = UNKNOWN.obscured()  # There may be a mask, of which nothing is known.


def apply_custom(runner: Runner, instance: Instance, arguments: Arguments, site: Site) -> Value:
    lineage, call = instance.lineage, instance.lineage.method("call")
    inputs = arguments.get(0) or next(iter(arguments.keywords.values()), UNKNOWN)
    first = runner.as_it_stands(next(tensors_in([inputs]), UNKNOWN))
    handed = _handed(call, arguments)
    mask = _incoming_mask(runner, inputs)
    given = map(as_tensor, arguments.all)
    is_second_tensor = sum(bool(one.attached or one.content.library) for one in given) > 1
    is_withheld = bool(
        call
        and "mask" in call.parameters
        and handed is None
        and isinstance(as_tensor(inputs).attached, Carried)
        and is_second_tensor
        and runner.keras.does(Behaviour.IS_KERAS_3)
    )
    site.record(LayerCall(instance, first, site, handed, is_withheld))
    mark_handed_on(arguments)
    if not lineage.is_resolved or not _matters(runner, instance, first, arguments):
        return opaque(arguments.all)
    if call is None:
        result = apply_base(runner, instance, arguments, site)
    else:
        filled = dict(arguments.keywords)
        if "mask" in call.parameters and handed is None:
            filled["mask"] = SOME_MASK if is_withheld else mask
        for place, name in enumerate(call.parameters[1:]):
            # Keras 3 fills these in when there are several tensors.
            is_paired = name.endswith("_mask") and name.removesuffix("_mask") in call.parameters
            if is_paired and arguments.get(place, name) is None:
                filled[name] = SOME_MASK
        before = len(site.context.events)
        result = runner.invoke(call, instance, arguments._replace(keywords=filled), site)
        if filled.get("mask") is NONE and isinstance(first.attached, Dropped):
            _note_missing_mask(call, site.context.events[before:])
    output = result.values[0] if isinstance(result, Items) and result.values else result
    if not isinstance(output, Tensor) or isinstance(runner.as_it_stands(output).attached, Carried):
        return result
    output = _after_call(runner, instance, runner.as_it_stands(output), first, [inputs, mask], site)
    if isinstance(result, Items):
        return Items([output, *result.values[1:]], result.is_open, result.keys)
    return output


def _note_missing_mask(call: Function, events: list[object]) -> None:
    """Where a layer stands ones in for its mask, its means go wrong only for want of that mask."""
    for mean in events if call.assigns_if_none("mask") else ():
        if isinstance(mean, Mixing) and mean.counts_padding and mean.by == "/":
            mean.takes_mask, mean.axis, mean.by = True, 1, call.qualified_name.partition(".")[0]


def _handed(call: Function | None, arguments: Arguments) -> Tensor | None:
    if call is None or "mask" not in call.parameters:
        return None
    value = arguments.get(call.parameters.index("mask") - 1, "mask")
    return None if value is None or literal(value) is None else as_tensor(value)


def _matters(runner: Runner, instance: Instance, first: Tensor, arguments: Arguments) -> bool:
    """Following every layer into every sublayer would cost much, and show nothing."""
    state = first.attached
    carried = state.carried if isinstance(state, Dropped) else state
    given = [one.mask for one in tensors_in(arguments.all) if one.mask]
    if isinstance(carried, Carried):
        is_handed = given or any("mask" in name for name in arguments.keywords)
        return not (carried.is_assumed and is_handed)  # One that is handed a mask is on its own.
    if runner.makes_masks(instance) or instance.lineage.keras_base == "Embedding":
        return True
    is_made = any(
        mask.origin.evidence is Evidence.CERTAIN and mask.origin.subject for mask in given
    )
    is_data = isinstance(state, Unmasked) or any(one.paddings for one in tensors_in(arguments.all))
    return (isinstance(state, Unmasked) and (is_made or bool(first.zeroed))) or (
        runner.follows_data and is_data
    )


def mark_handed_on(arguments: Arguments) -> None:
    """Keras' own masks go to a sublayer as `mask=`. One that goes otherwise is the caller's."""
    for value in arguments.all:
        if value is not arguments.keywords.get("mask"):
            masks.mark_foreign(as_tensor(value))


def apply_base(runner: Runner, instance: Instance, arguments: Arguments, site: Site) -> Value:
    """The `call` that a layer inherits from one of Keras' own."""
    runner.initialise(instance, site)
    name = instance.lineage.keras_base
    if LAYERS[name].job is Job.BASE:
        return opaque(arguments.all)
    options = signature(LAYERS[name].signature).bind(instance.base_arguments or ANY_ARGUMENTS)
    layer = Builtin(External(f"keras.{name}"), options, instance.site or site)
    return apply_builtin(runner, layer, arguments, site)


def _incoming_mask(runner: Runner, inputs: Value) -> Value:
    if isinstance(inputs, Items):
        return Items(
            (_incoming_mask(runner, as_tensor(v)) for v in inputs.values),
            inputs.is_open,
            inputs.keys,
        )
    state = runner.as_it_stands(as_tensor(inputs)).attached
    state = state.carried if isinstance(state, Dropped) and state.is_wired else state
    if isinstance(state, Carried):
        return masks.mask_tensor(Mask(state.origin), masks.PER_STEP)
    return NONE if state is not None else SOME_MASK


def _after_call(
    runner: Runner,
    instance: Instance,
    output: Tensor,
    first: Tensor,
    given: list[Value],
    site: Site,
) -> Tensor:
    lineage, state = instance.lineage, first.attached
    compute_mask = lineage.method("compute_mask")
    if compute_mask:
        made = runner.invoke(compute_mask, instance, Arguments(given, {}), site)
        mask = as_tensor(made).mask
        if mask is None or mask.origin.evidence is not Evidence.CERTAIN:
            is_same = made is NONE and not isinstance(state, Carried)
            return output._replace(attached=output.attached if is_same else None)
        return _masked(
            output, state if isinstance(state, Carried) else Carried(masks.attached_mask(site)[1])
        )
    if lineage.flag is None or lineage.has_compute_mask:
        return output._replace(attached=None)
    if not isinstance(state, Carried):
        is_unknown = state is None or (isinstance(state, Dropped) and state.is_wired)
        return output._replace(attached=None) if is_unknown and lineage.flag else output
    if lineage.flag:
        is_pooled = output.timeline.fate is Fate.POOLED
        return output._replace(attached=None) if is_pooled else _masked(output, state)
    if lineage.builtin_declares and lineage.method("call"):
        return output._replace(attached=None)
    if output.attached is None or not output.is_sequence:
        return output
    is_stepwise = output.timeline.fate is first.timeline.fate and not any(
        mixing.crosses_steps
        for mixing in output.dependence.mixings
        if mixing not in first.dependence.mixings
    )
    is_raw = isinstance(output.attached, Dropped) and not output.attached.layer
    custom = lineage if is_stepwise and is_raw else None
    return output._replace(attached=Dropped(state, site, lineage.outline.name, custom=custom))


def _masked(output: Tensor, state: Carried) -> Tensor:
    shape = output.shape if output.shape.steps == 1 else SEQUENCE
    return output._replace(attached=state, shape=shape, timeline=Timeline(Fate.KEPT))
