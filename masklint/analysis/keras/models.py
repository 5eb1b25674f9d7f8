"""Keras models: how they are wired, compiled and given data."""

from masklint.analysis.facts.events import Wiring
from masklint.analysis.facts.origins import Input, Mask
from masklint.analysis.facts.shapes import (
    ANY_SHAPE,
    BATCH,
    FEATURES,
    ONE,
    STEPS,
    Fill,
    Holds,
    Shape,
)
from masklint.analysis.facts.shapes import UNKNOWN as UNKNOWN_AXIS
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import (
    UNKNOWN,
    UNMASKED,
    Carried,
    Dropped,
    Fate,
    Kind,
    Tensor,
    Timeline,
    Unmasked,
    Way,
)
from masklint.analysis.facts.values import (
    NONE,
    Arguments,
    Builtin,
    Closure,
    Constant,
    Instance,
    Items,
    Stream,
    Value,
    as_tensor,
    literal,
    new_input,
    number,
    tensors_in,
)
from masklint.analysis.index.outline import Function
from masklint.analysis.index.project import External
from masklint.analysis.keras.application import Runner
from masklint.analysis.keras.custom import SOME_MASK, apply_custom
from masklint.analysis.keras.table import FEEDING_METHODS
from masklint.analysis.operations import losses, masks
from masklint.analysis.operations.products import learned
from masklint.analysis.operations.reductions import mix
from masklint.analysis.operations.registry import opaque
from masklint.sources.releases import Behaviour


def model_input(name: str = "input", shape: Shape = ANY_SHAPE) -> Tensor:
    tensor = new_input(Input(name), shape)
    content = tensor.content._replace(library="keras")
    return tensor._replace(attached=UNMASKED, timeline=Timeline(Fate.KEPT), content=content)


def keras_input(arguments: Arguments) -> Tensor:
    """`keras.Input(shape)`"""
    name, given = literal(arguments.get(None, "name") or UNKNOWN), arguments.get(0, "shape")
    shape = ANY_SHAPE
    if isinstance(given, Items) and not given.is_open and given.values:
        first, *rest = given.values
        second = (
            ONE if number(first) == 1 else STEPS if rest or literal(first) is None else UNKNOWN_AXIS
        )
        shape = Shape((BATCH, second, *[FEATURES] * len(rest)))
    return model_input(name if isinstance(name, str) else "input", shape)


def run_sequential(runner: Runner, model: Builtin, inputs: Value, site: Site) -> Value:
    if not model.layers:  # Its layers are added somewhere out of sight.
        return opaque([inputs])
    for layer in model.layers:
        if isinstance(layer, Tensor) and layer.attached is UNMASKED and layer.kind is Kind.RAW:
            if as_tensor(inputs).shape.gap is not None:  # An `Input`, which tells the shape.
                inputs = as_tensor(inputs)._replace(shape=layer.shape)
        elif not (isinstance(layer, Builtin) and layer.name == "InputLayer"):
            place = layer.site if isinstance(layer, Builtin | Instance) else None
            inputs = runner.call(layer, Arguments([inputs], {}), place or site)
            state = as_tensor(inputs).attached
            if model.is_uncertain and isinstance(state, Carried):
                inputs = as_tensor(inputs)._replace(attached=state._replace(is_certain=False))
    return inputs


def wire(runner: Runner, owner: Builtin | Instance, site: Site) -> None:
    """Works out a model's output from inputs that stand for any data."""
    model = owner.model
    if model.inputs is not None:
        return
    if isinstance(owner, Instance):
        model.inputs = model_input()
        model.output = apply_custom(runner, owner, Arguments([model.inputs], {}), site)
    elif owner.name == "Sequential":
        model.inputs = model_input()
        model.output = run_sequential(runner, owner, model.inputs, site)
    else:
        given = owner.options.given
        model.inputs = given.get("inputs") or given.get("input") or UNKNOWN
        model.output = given.get("outputs") or given.get("output") or UNKNOWN
    inputs = frozenset(one for tensor in tensors_in([model.inputs]) for one in tensor.inputs)
    site.record(Wiring(inputs, list(tensors_in([model.output]))))


def call_model(runner: Runner, owner: Builtin, arguments: Arguments, site: Site) -> Value:
    data = arguments.get(0, "inputs") or UNKNOWN
    is_data = any(
        one.paddings and one.timeline.fate is Fate.UNRELATED for one in tensors_in([data])
    )
    if owner.name == "Sequential" and not is_data:
        if arguments.get(None, "mask") is not None:
            return opaque(arguments.all)
        owner.is_nested = True
        return run_sequential(runner, owner, data, site)
    wire(runner, owner, site)
    _bind(
        owner.model.inputs or UNKNOWN,
        data,
        "train" if "training" in arguments.keywords else "",
        site,
    )
    if not all(isinstance(one.attached, Unmasked | None) for one in tensors_in([data])):
        for one in tensors_in([owner.model.inputs or UNKNOWN]):
            for source in one.inputs:
                source.may_be_masked = True
        return opaque(arguments.all)
    outer = {
        one
        for tensor in tensors_in([data])
        if tensor.timeline.fate is Fate.KEPT
        for one in tensor.inputs
    }
    for source in {
        one for tensor in tensors_in([owner.model.inputs or UNKNOWN]) for one in tensor.inputs
    }:
        source.stands_for |= outer - {source}
    return opaque([*arguments.all, owner.model.output])


def _bind(inputs: Value, data: Value, use: str, site: Site) -> None:
    """Tells a model's inputs how the data that they are given was padded."""
    if isinstance(inputs, Items) and isinstance(data, Items):
        named = {source.name: one for one in tensors_in([inputs]) for source in one.inputs}
        named |= dict(zip(map(str, inputs.keys or ()), map(as_tensor, inputs.values), strict=False))
        targets = (
            [named.get(str(key), UNKNOWN) for key in data.keys] if data.keys else inputs.values
        )
        for target, part in zip(targets, data.values, strict=False):
            _bind(target, part, use, site)
        return
    given = list(tensors_in([data]))
    entries = [one.attached for one in given if isinstance(one.attached, Unmasked)]
    entered_at = next(((one.site, one.layer) for one in entries if one.site), None)
    is_one_each = len(given) == 1 and len(list(tensors_in([inputs]))) == 1
    is_changed = any(tensor.kind is not Kind.RAW for tensor in given)
    for source in (one for tensor in tensors_in([inputs]) for one in tensor.inputs):
        source.is_trained |= use == "train"
        source.entered_at = source.entered_at or entered_at
        for padding in (one for tensor in given for one in tensor.paddings):
            fed = padding._replace(
                use=use,
                value=None if is_changed else padding.value,
                is_certain=padding.is_certain and is_one_each,
            )
            if len(source.paddings) < 16:
                source.paddings.append(fed)


def call_method(
    runner: Runner, owner: Builtin | Instance, name: str, arguments: Arguments, site: Site
) -> Value:
    """A method that Keras provides, on a layer or a model."""
    kind = owner.name if isinstance(owner, Builtin) else owner.lineage.keras_base
    is_model = kind in ("Model", "Sequential", "Functional")
    if name == "compute_mask":
        opaque(arguments.all)
        asked = owner.options.literal("mask_zero") if isinstance(owner, Builtin) else None
        if asked is False:
            return NONE
        makes_one = asked is True or kind == "Masking"
        return masks.attached_mask(site, as_tensor(arguments.get(0)))[0] if makes_one else SOME_MASK
    if name == "add" and isinstance(owner, Builtin) and arguments.all:
        owner.layers.append(arguments.all[0])
        owner.is_uncertain |= site.context.conditions > owner.conditions
    elif name == "compile" and is_model:
        owner.model.loss, owner.model.compiled_at = arguments.get(1, "loss"), site
        wire(runner, owner, site)
        _score(runner, owner, owner.model.output)
    elif name in FEEDING_METHODS and is_model:
        _feed(runner, owner, FEEDING_METHODS[name], arguments, site)
        return UNKNOWN
    elif name in ("call", "__call__") and isinstance(owner, Builtin):
        return runner.call(owner, arguments, site)
    result = opaque(arguments.all)
    return learned(result, arguments.get(0, "shape")) if name == "add_weight" else result


def _feed(
    runner: Runner, owner: Builtin | Instance, use: str, arguments: Arguments, site: Site
) -> None:
    model, data = owner.model, arguments.get(0, "x", "generator") or UNKNOWN
    labels, weights = arguments.get(1, "y") or UNKNOWN, arguments.get(None, "sample_weight")
    if isinstance(data, Instance) and (batch := data.lineage.method("__getitem__")):
        data = Stream(runner.invoke(batch, data, Arguments([UNKNOWN], {}), site))
    if isinstance(data, Stream):
        data, labels = data.element, UNKNOWN
        if isinstance(data, Items) and data.keys is None and data.values:
            parts = Arguments(data.values, {})
            data, labels, weights = data.values[0], parts.get(1) or UNKNOWN, parts.get(2)
    wire(runner, owner, site)
    if isinstance(owner, Instance) and isinstance(data, Items):  # Its inputs are known only now.
        model.inputs = Items((model_input() for _ in data.values), data.is_open, data.keys)
        model.output = apply_custom(runner, owner, Arguments([model.inputs], {}), site)
        _score(runner, owner, model.output)
    _bind(model.inputs or UNKNOWN, data, use, site)
    if use != "predict":
        _bind(model.labels, labels, use, site)
    if weights is not None and literal(weights) is not None:
        for mixing in model.scorings:
            mixing.is_made_good = True
            if (
                isinstance(mixing.operand.attached, Unmasked | Dropped)
                and not mixing.counts_padding
            ):
                loss = model.loss if isinstance(model.loss, Builtin) else None
                if loss is None or losses.reduction_of(loss.options) in losses.AVERAGING:
                    losses.weighted_mean(loss, UNKNOWN.as_kind(Kind.COST), as_tensor(weights), site)


def _score(runner: Runner, owner: Builtin | Instance, outputs: Value) -> None:
    """What the compiled loss makes of the output's padded steps."""
    model, site = owner.model, owner.model.compiled_at
    output = (
        outputs.values[0] if isinstance(outputs, Items) and len(outputs.values) == 1 else outputs
    )
    has_own_step = isinstance(owner, Instance) and any(
        map(owner.lineage.method, ("train_step", "compute_loss"))
    )
    if site is None or has_own_step or not isinstance(output, Tensor):
        return
    output, loss = runner.as_it_stands(output), model.loss
    loss = loss.values[0] if isinstance(loss, Items) and len(loss.values) == 1 else loss
    if output.shape.steps != 1 or output.attached is None or output.timeline.fate < Fate.STRETCHED:
        return
    labels = as_tensor(model.labels)
    if isinstance(loss, Function | Closure | Instance):
        callee = loss.lineage.method("call") if isinstance(loss, Instance) else None
        given = Arguments([labels, output], {})
        result = (
            runner.invoke(callee, loss, given, site) if callee else runner.call(loss, given, site)
        )
        costs = as_tensor(result)
        if costs.shape.steps != 1 or costs.dependence.is_obscured:
            return
        costs = costs._replace(attached=output.attached)
    elif _counts_every_step(loss):
        costs = output._replace(
            shape=masks.PER_STEP,
            dependence=output.dependence.join(labels.dependence)._replace(is_obscured=False),
        )
    else:
        return
    state = output.attached
    if isinstance(state, Carried):
        is_counted = runner.keras.does(Behaviour.LOSS_COUNTS_MASKED_STEPS)
        if (costs.scale.power or 0) == is_counted:
            return
        fill = Fill(Holds.ZERO, Mask(state.origin), site)
        costs = costs._replace(shape=Shape((BATCH, STEPS._replace(fill=fill))))
    elif costs.scale.power != 0:
        return
    mixing = mix(Way.MEAN, costs, site, "the loss")
    mixing.takes_mask = True
    model.scorings.append(mixing)


def _counts_every_step(loss: Value | None) -> bool:
    if isinstance(loss, Builtin):
        reduction = losses.reduction_of(loss.options)
        is_plain = reduction in (*losses.AVERAGING, "mean_with_sample_weight")
        return losses.is_loss(loss.name) and is_plain and not losses.skips_labels(loss.options)
    if isinstance(loss, External):
        return losses.is_loss(loss.last)
    return isinstance(loss, Constant) and isinstance(loss.value, str) and loss.value != "ctc"
