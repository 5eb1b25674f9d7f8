"""The mask's way through the model, one row for each call of a layer."""

from __future__ import annotations

import inspect

from masklint.runtime.framework import Framework
from masklint.runtime.results import LayerRow, MaskEvent
from masklint.runtime.trace import Call, Seen
from masklint.runtime.view import View


def layer_rows(framework: Framework, root: Call, view: View | None) -> list[LayerRow]:
    """Without a view, as after a crash, nothing was compared and shapes tell what they can."""
    calls = [call for call in root.walk() if call.parent and not _is_mask_logic(framework, call)]
    calls = calls or [root]
    index = {call: position for position, call in enumerate(calls)}
    rows = []
    for call in calls:
        output = max(call.outputs, key=lambda s: view.size([s]) if view else 0, default=None)
        uses_mask = call.handed_mask or (
            _has_mask(call.inputs) and not call.children and _takes_mask(call)
        )
        sources = {(_source(seen), seen.mask is not None) for seen in call.inputs}
        is_operation = framework.is_operation(call.layer)
        steps: tuple[float, ...] = ()
        padding = (0, 0)
        if view and output and (length := view.length(output)):
            steps = tuple(float(m) * bool(m > view.tolerance) for m in view.moves(output))
            extra = output.shape[1] - length
            on_left = view.batch.side_for(output.shape[1], length) == "left"
            padding = (extra, 0) if on_left else (0, extra)
        size = view.size(call.outputs) if view else None
        rows.append(
            LayerRow(
                path=call.path,
                name=str(call.layer.name),
                kind="operation" if is_operation else type(call.layer).__name__,
                depth=_depth(call),
                shape=output.shape if output else (),
                mask=_event(call, view, uses_mask),
                uses_mask=uses_mask,
                moved=0.0 if view and size is not None and size <= view.tolerance else size,
                steps=steps,
                padding=padding,
                feeds_from=tuple(sorted((index[c], mask) for c, mask in sources if c in index)),
            )
        )
    return rows


def _is_mask_logic(framework: Framework, call: Call) -> bool:
    """Operations that only compute a mask, which Keras before 3.16 adds to the graph itself."""
    is_boolean = (seen.values is not None and seen.values.dtype == bool for seen in call.outputs)
    return framework.is_operation(call.layer) and any(is_boolean)


def _source(seen: Seen) -> Call | None:
    """The neighbour that an input comes from. After raw operations, the likeliest one."""
    call, parent = seen.call, seen.call.parent
    if seen.source:
        return seen.source.call if seen.source.call.parent is parent else parent
    return parent.children[call.position - 1] if parent and call.position else parent


def _depth(call: Call) -> int:
    return 0 if call.parent is None or call.parent.parent is None else 1 + _depth(call.parent)


def _has_mask(tensors: list[Seen]) -> bool:
    return any(seen.mask is not None for seen in tensors)


def _takes_mask(call: Call) -> bool:
    return any("mask" in name for name in inspect.signature(call.layer.call).parameters)


def _event(call: Call, view: View | None, uses_mask: bool) -> MaskEvent:
    def faults(tensors: list[Seen]) -> set[str]:
        if view:
            return {view.mask_state(seen) for seen in tensors}
        return {"wrong shape" for seen in tensors if not seen.mask_fits}

    new_faults = faults(call.outputs) - faults(call.inputs)
    if "wrong shape" in new_faults:
        return "wrong shape"
    if "wrong steps" in new_faults:
        return "wrong steps"
    if not _has_mask(call.inputs):
        return "used" if uses_mask else "made" if _has_mask(call.outputs) else "none"
    if _has_mask(call.outputs):
        return "used" if uses_mask else "passed"
    goes_on = (view.is_sequence(s) if view else len(s.shape) > 2 for s in call.outputs)
    return "dropped" if any(goes_on) else "ended" if call.outputs else "none"
