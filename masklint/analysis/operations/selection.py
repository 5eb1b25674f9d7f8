"""What `where`, `maximum` and `clip` do to padded slots."""

from masklint.analysis.facts.shapes import Fill, Holds, broadcast
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import Kind, Tensor
from masklint.analysis.facts.values import Constant, Value, as_tensor, number
from masklint.analysis.operations import masks
from masklint.analysis.operations.arithmetic import HUGE, TINY, both_masks, masked, unclear
from masklint.analysis.operations.registry import (
    APPLIES,
    Call,
    derived,
    opaque,
    operation,
)


def where(condition: Value, chosen: Value, otherwise: Value, site: Site) -> Tensor:
    if number(condition) == 1:  # As with a mask of ones that stands in for a missing one.
        return as_tensor(chosen)
    selector = as_tensor(condition)
    if number(chosen) is not None and number(otherwise) != 0:
        selector, chosen, otherwise = masks.inverted(selector), otherwise, chosen
    mask, values, filler = selector.mask, as_tensor(chosen), number(otherwise)
    if mask and (number(chosen), filler) in ((1, 0), (0, 1)):
        return selector if number(chosen) else masks.inverted(selector)
    if mask and number(chosen) is not None and abs(number(chosen) or 0) >= HUGE:
        selector, values, filler = masks.inverted(selector), as_tensor(otherwise), number(chosen)
    if mask and filler is not None and abs(filler) >= HUGE:
        shape = broadcast(
            values.shape,
            selector.shape,
            lambda own, mark: Fill(Holds.HUGE, mark.mask, site) if mark else own,
        )
        return derived([values, selector], site, shape)
    is_total = values.scale.counted or values.scale.total or values.scale.power
    if is_total and filler is not None and not mask:  # A guard against 0 or NaN.
        guard = selector.dependence._replace(is_obscured=False)
        return values._replace(dependence=values.dependence.join(guard))
    if mask and filler == 0:
        return masked(values, selector, mask, site)
    if filler == 0 and values.zeroed:
        return derived([values, selector], site, values.shape)._replace(scale=values.scale)
    result = unclear([values, as_tensor(otherwise), selector], site)
    return result.obscured() if selector.kind is Kind.RAW and selector.inputs else result


@operation("where", "condition, x, y", APPLIES)
@operation("switch", "condition, then_expression, else_expression", APPLIES)
def _where(call: Call) -> Value:
    if len(call.all) == 3 and call.name == "switch":
        condition, x, y = call.all
        return where(condition, x, y, call.site)
    if not {"x", "y"} <= call.arguments.given.keys():
        return opaque(call.all).obscured()
    condition, x, y = map(call.arguments.value, ("condition", "x", "y"))
    if not call.library:  # torch's `values.where(condition, other)`
        condition, x = x, condition
    return where(condition, x, y, call.site)


@operation("masked_fill", "x, mask, value", APPLIES)
def _masked_fill(call: Call) -> Value:
    mask, value, x = map(call.arguments.value, ("mask", "value", "x"))
    return where(mask, value, x, call.site)


@operation("maximum minimum", "x, y")
@operation("clamp_min", "x, min")
@operation("clip clamp clip_by_value", "x, lower, upper")
def bounded(call: Call) -> Value:
    x, *limits = call.all or [Constant(0)]
    if isinstance(x, Constant) and limits:
        x, limits = limits[0], [x]
    tensor, others = as_tensor(x), [as_tensor(limit) for limit in limits]
    if (
        tensor.mask
        and others
        and (others[0].mask or others[0].is_masked or others[0].kind is Kind.SOFT)
    ):
        return both_masks(tensor, others[0])
    if any(other.inputs or other.dependence.masks for other in others):
        return unclear([tensor, *others], call.site)
    numbers = [number(limit) for limit in limits]
    is_cut_to_one = (
        numbers[-1:] == [1] and call.name != "maximum" and "min" not in call.arguments.given
    )
    if is_cut_to_one and tensor.kind is Kind.RAW and not tensor.mask:
        return tensor.obscured()  # Ids that are cut down to 1 make a mask.
    floor = (
        None
        if call.name == "minimum" or "max" in call.arguments.given
        else next(iter(numbers), None)
    )
    shape = tensor.shape if not floor or abs(floor) < TINY else tensor.shape.keeping(Holds.LAST)
    kind = tensor.kind if tensor.kind in (Kind.RAW, Kind.SIZE) and not tensor.mask else None
    result = derived([tensor], call.site, shape, kind)._replace(
        scale=tensor.scale, mask=tensor.mask
    )
    if tensor.is_masked and not result.is_masked:
        result = result._replace(mask=None).obscured()
    return result.as_kind(result.kind, tensor.content.is_non_negative or floor == 0)
