"""The mask's way through the model, one row for each call of a layer."""

import inspect

from masklint.runtime.experiments.comparison import Comparison
from masklint.runtime.report.results import LayerRow, MaskEvent
from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.tracing import Call, Routine, Snapshot


def layer_rows(framework: Framework, root: Call, comparison: Comparison | None) -> list[LayerRow]:
    """Without a comparison, as after a crash, shapes tell what they can."""
    calls = [call for call in root.walk() if call.parent and not _is_mask_logic(framework, call)]
    calls = calls or [root]
    index = {call: position for position, call in enumerate(calls)}
    rows = []
    for call in calls:
        output = max(
            call.outputs, key=lambda s: comparison.size([s]) if comparison else 0, default=None
        )
        uses_mask = call.handed_mask or (
            _has_mask(call.inputs) and not call.children and _takes_mask(call)
        )
        sources = {(_source(snapshot), snapshot.mask is not None) for snapshot in call.inputs}
        is_operation = framework.is_operation(call.layer)
        steps: tuple[float, ...] = ()
        padding = (0, 0)
        moves = (
            comparison.moves(output)
            if comparison and output and comparison.is_sequence(output)
            else None
        )
        if comparison and output and moves is not None and (part := comparison.part(output)):
            steps = tuple(float(move) * bool(move > comparison.tolerance) for move in moves)
            before = 0 if part.place[0] is None or not steps else int(part.place[0][0])
            padding = before, output.shape[1] - len(steps) - before
        size = comparison.size(call.outputs) if comparison else None
        rows.append(
            LayerRow(
                path=call.path,
                name=str(call.layer.name),
                kind="operation"
                if is_operation
                else "function"
                if isinstance(call.layer, Routine)
                else type(call.layer).__name__,
                depth=_depth(call),
                shape=output.shape if output else (),
                mask=_event(call, comparison, uses_mask),
                uses_mask=uses_mask,
                moved=0.0
                if comparison and size is not None and size <= comparison.tolerance
                else size,
                steps=steps,
                padding=padding,
                feeds_from=tuple(sorted((index[c], mask) for c, mask in sources if c in index)),
            )
        )
    return rows


def _is_mask_logic(framework: Framework, call: Call) -> bool:
    """Operations that only compute a mask, which Keras before 3.16 adds to the graph itself."""
    is_boolean = (
        snapshot.values is not None and snapshot.values.dtype == bool for snapshot in call.outputs
    )
    return framework.is_operation(call.layer) and any(is_boolean)


def _source(snapshot: Snapshot) -> Call | None:
    """The neighbour that an input comes from. After raw operations, the likeliest one."""
    call, parent = snapshot.call, snapshot.call.parent
    if snapshot.source:
        return snapshot.source.call if snapshot.source.call.parent is parent else parent
    return parent.children[call.position - 1] if parent and call.position else parent


def _depth(call: Call) -> int:
    return 0 if call.parent is None or call.parent.parent is None else 1 + _depth(call.parent)


def _has_mask(tensors: list[Snapshot]) -> bool:
    return any(snapshot.mask is not None for snapshot in tensors)


def _takes_mask(call: Call) -> bool:
    return any("mask" in name for name in inspect.signature(call.layer.call).parameters)


def _event(call: Call, comparison: Comparison | None, uses_mask: bool) -> MaskEvent:
    def faults(tensors: list[Snapshot]) -> set[str]:
        if comparison:
            return {comparison.mask_state(snapshot) for snapshot in tensors}
        return {"wrong shape" for snapshot in tensors if not snapshot.mask_fits}

    new_faults = faults(call.outputs) - faults(call.inputs)
    if "wrong shape" in new_faults:
        return "wrong shape"
    if "wrong steps" in new_faults:
        return "wrong steps"
    if not _has_mask(call.inputs):
        return "used" if uses_mask else "made" if _has_mask(call.outputs) else "none"
    if _has_mask(call.outputs):
        return "used" if uses_mask else "passed"
    goes_on = (comparison.is_sequence(s) if comparison else len(s.shape) > 2 for s in call.outputs)
    return "dropped" if any(goes_on) else "ended" if call.outputs else "none"
