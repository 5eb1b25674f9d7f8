"""Starts the flow at a function or at a module's top level, with what Keras would pass in."""

from __future__ import annotations

import libcst as cst

from masklint.analysis import masks, models
from masklint.analysis.classes import Classes, Lineage
from masklint.analysis.flow import Flow
from masklint.analysis.frame import Frame
from masklint.analysis.outline import Function, Scope
from masklint.analysis.sites import Site, tree_of
from masklint.analysis.statements import run
from masklint.analysis.trace import Trace
from masklint.analysis.values import (
    UNKNOWN,
    Arguments,
    Instance,
    Live,
    Steps,
    Tensor,
    Value,
    as_tensor,
)
from masklint.sources.versions import Versions


def trace_of(
    scope: Scope, classes: Classes, version: str, versions: Versions
) -> tuple[Trace, bool]:
    """The trace, and whether another version of Keras could give a different one."""
    owner = scope.owner if isinstance(scope, Function) and scope.takes_self else None
    trace = Trace(scope, classes.of(owner) if owner else None, version, versions)
    flow = Flow(classes, trace)
    frame = Frame(flow, scope, tree_of(scope), None)
    if isinstance(scope, Function):
        _follow_function(scope, frame)
    else:
        run(frame.tree.root.body, frame)
        flow.finish(frame)
    for model in list(flow.sequentials):
        models.run_sequential(model, UNKNOWN, model.site)
    return trace, flow.version_mattered


def _follow_function(function: Function, frame: Frame) -> None:
    trace, node = frame.trace, frame.tree.function
    site = Site(node.name, frame)
    known: dict[str, Value] = {}
    if trace.lineage and function.parameters and "classmethod" not in function.decorators:
        known[function.parameters[0]] = frame.instance = Instance(trace.lineage, None, None)
        frame.instance.is_initialised = function.name == "__init__"
    if trace.layer and len(node.params.params) > 1:
        known |= _layer_inputs(trace.layer, node.params, frame)
    elif frame.instance and frame.instance.lineage.is_model and function.name == "compute_loss":
        output = models.apply_custom(frame.instance, Arguments([models.MODEL_INPUT], {}), site)
        known["y_pred"] = Tensor(inputs=frozenset({"y_pred"}), carried=as_tensor(output).carried)
    trace.result = frame.flow.enter(function, node, frame, Arguments([], known, is_open=True))
    trace.returns = bool(frame.results)
    if trace.layer and frame.instance:
        trace.keeps_mask_as_is = _keeps_mask_as_is(frame.instance, site)


def _layer_inputs(layer: Lineage, parameters: cst.Parameters, frame: Frame) -> dict[str, Value]:
    _, first, *others = [*parameters.params, *parameters.kwonly_params]
    inputs: dict[str, Value] = {
        other.name.value: Tensor(inputs=frozenset({other.name.value}), steps=Steps.UNTRACKED)
        for other in others
        if _may_be_tensor(other) and "mask" not in other.name.value
    }
    origin = Site(first.name, frame) if layer.flag else None
    place = next((i for i, other in enumerate(others) if other.name.value == "mask"), None)
    if place is not None:
        site = Site(others[place].name, frame)
        # Keras fills in an optional `mask` when the layer is given one tensor.
        is_filled = _is_none(others[place].default) and not any(
            _may_be_tensor(other) and (index < place or other.default is None)
            for index, other in enumerate(others)
            if index != place
        )
        origin = site if is_filled else None
        made = (
            masks.attached_mask(site) if is_filled else masks.by_name(UNKNOWN, "mask", site, True)
        )
        inputs["mask"], mask = made, as_tensor(made).mask
        frame.trace.mask = mask.origin if mask else None
    live = Live(origin, is_assumed=True) if origin and not layer.is_model else None
    name = first.name.value
    frame.flow.has_keras_mask = live is not None
    inputs[name] = Tensor(inputs=frozenset({name}))
    if origin or layer.gets_masks_on_purpose or layer.has_compute_mask:
        inputs[name] = as_tensor(inputs[name])._replace(carried=live, steps=Steps.KEPT, rank=3)
    return inputs


def _is_none(node: cst.BaseExpression | None) -> bool:
    return isinstance(node, cst.Name) and node.value == "None"


def _may_be_tensor(parameter: cst.Param) -> bool:
    is_switch = "train" in parameter.name.value or parameter.name.value.startswith("return_")
    return not is_switch and (parameter.default is None or _is_none(parameter.default))


def _keeps_mask_as_is(instance: Instance, site: Site) -> bool:
    lineage = instance.lineage
    method = lineage.method("compute_mask")
    if method is None:
        return bool(lineage.flag) and not (lineage.has_compute_mask or lineage.builtin_declares)
    mask = masks.attached_mask(site)
    result = site.frame.flow.invoke(method, instance, Arguments([UNKNOWN, mask], {}), site)
    return result is mask and method.text.count("return ") == 1
