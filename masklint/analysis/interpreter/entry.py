"""Starts at a function or at a module's top level, with what Keras would pass in."""

import ast

from masklint.analysis import heuristics
from masklint.analysis.facts.origins import Input
from masklint.analysis.facts.shapes import SEQUENCE
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNKNOWN, Carried, Fate, Timeline
from masklint.analysis.facts.trace import Trace
from masklint.analysis.facts.values import Arguments, Instance, Value, as_tensor, new_input
from masklint.analysis.index.classes import Lineage
from masklint.analysis.index.outline import Function, Scope
from masklint.analysis.interpreter.calls import Interpreter
from masklint.analysis.interpreter.frame import Frame
from masklint.analysis.interpreter.functions import is_python_value
from masklint.analysis.keras import custom, models
from masklint.analysis.operations import masks
from masklint.analysis.triage import Triage
from masklint.sources.releases import KERAS_2, Keras, Release, Versions, in_use


def trace_of(scope: Scope, triage: Triage, release: Release, versions: Versions) -> Trace:
    if versions[0] in KERAS_2 and triage.follows_data and triage.neighbours.is_on_keras_2:
        release = in_use(versions)[0]
    trace = Trace(scope, triage.module, triage.classes.project, Keras(release), versions)
    if triage.follows_data and not triage.neighbours.leave_unused(scope):
        trace.nearby_paddings = triage.nearby_paddings
    interpreter, frame = Interpreter(trace, triage), Frame(scope, None, trace.events)
    if isinstance(scope, Function):
        trace.lineage = triage.classes.of(scope.owner) if scope.owner and scope.takes_self else None
        _follow_function(interpreter, scope, frame)
    else:
        interpreter.script = frame
        interpreter.run(scope.body, frame)
        interpreter.finish(frame)
    for model in list(interpreter.sequentials):
        if not model.is_nested:
            models.wire(interpreter, model, model.site)
    return trace


def _follow_function(interpreter: Interpreter, function: Function, frame: Frame) -> None:
    trace, site = interpreter.trace, Site(function.node, frame)
    known: dict[str, Value] = {}
    if trace.lineage and function.parameters and "classmethod" not in function.decorators:
        known[function.parameters[0]] = instance = Instance(trace.lineage, None, None)
        instance.has_run.add(function)
        frame.belongs_to(instance)
    if trace.layer and len(function.node.args.args) > 1:
        known |= _layer_inputs(interpreter, trace.layer, function.node.args, frame)
    elif function.name == "compute_mask" and len(function.parameters) == 3:
        known[function.parameters[2]] = masks.attached_mask(
            Site(function.node.args.args[-1], frame)
        )[0]
    elif frame.instance and frame.instance.lineage.is_model and function.name == "compute_loss":
        output = custom.apply_custom(
            interpreter, frame.instance, Arguments([models.model_input()], {}), site
        )
        state = as_tensor(output).attached
        known["y_pred"] = new_input(Input("y_pred"))._replace(
            attached=state if isinstance(state, Carried) else None
        )
    result = interpreter.enter(function, function.node, frame, Arguments([], known, is_open=True))
    trace.result = result if frame.results else None
    method = trace.layer and trace.layer.method("compute_mask")
    if method and frame.instance:
        trace.given_mask = masks.attached_mask(site)[0]
        given = Arguments([new_input(Input("inputs")), trace.given_mask], {})
        trace.computed_mask = interpreter.invoke(method, frame.instance, given, site)


def _layer_inputs(
    interpreter: Interpreter, layer: Lineage, own: ast.arguments, frame: Frame
) -> dict[str, Value]:
    trace, parameters = interpreter.trace, [*own.args, *own.kwonlyargs]
    defaults = [*[None] * (len(own.args) - len(own.defaults)), *own.defaults, *own.kw_defaults]
    _, (first, _), *others = zip(parameters, defaults, strict=True)
    tensors = {
        one.arg: default
        for one, default in others
        if not (heuristics.is_switch(one.arg) or is_python_value(one, default))
    }
    inputs: dict[str, Value] = {
        name: new_input(Input(name))._replace(timeline=Timeline(Fate.UNTRACKED))
        for name in tensors
        if "mask" not in name
    }
    origin = None
    if "mask" in tensors:
        site, names = (
            Site(next(one for one, _ in others if one.arg == "mask"), frame),
            list(tensors),
        )
        # Keras fills in an optional `mask` when the layer is given one tensor.
        is_filled = tensors["mask"] is not None and names[0] == "mask" and all(tensors.values())
        made = (
            masks.attached_mask(site)[0]
            if is_filled
            else masks.by_name(UNKNOWN, "mask", site, True)
        )
        inputs["mask"], mask = made, as_tensor(made).mask
        trace.mask = mask and mask.origin
        origin = trace.mask if is_filled else None
    elif layer.flag:
        origin = masks.attached_mask(Site(first, frame))[1]
    carried = Carried(origin, is_assumed=True) if origin and not layer.is_model else None
    interpreter.has_keras_mask = carried is not None
    trace.input = Input(first.arg)
    inputs[first.arg] = new_input(trace.input)
    if origin or layer.gets_masks_on_purpose or layer.has_compute_mask:
        inputs[first.arg] = new_input(trace.input, SEQUENCE)._replace(
            attached=carried, timeline=Timeline(Fate.KEPT)
        )
    return inputs
