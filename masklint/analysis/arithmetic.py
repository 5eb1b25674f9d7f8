"""What element-wise arithmetic does to the facts about a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from masklint.analysis import masks
from masklint.analysis.joins import derived
from masklint.analysis.keras_facts import Cost
from masklint.analysis.sites import Site
from masklint.analysis.trace import Division, Reduction, ScaledLoss
from masklint.analysis.values import (
    BARE,
    MAX_ITEMS,
    UNKNOWN,
    Bare,
    Constant,
    Items,
    Layout,
    Live,
    Lost,
    Mask,
    Steps,
    Tensor,
    Value,
    Zeroing,
    as_tensor,
    number,
)

_HUGE = 1e3


def stripped(parts: Sequence[Tensor], site: Site) -> Live | Lost | Bare:
    """A raw operation returns a new tensor, and Keras attaches no mask to it."""
    for part in parts:
        if isinstance(part.carried, Lost):
            return part.carried
    for part in parts:
        if isinstance(part.carried, Live):
            return Lost(part.carried, site)
    return BARE


def elementwise(parts: Sequence[Tensor], site: Site, library: str = "") -> Tensor:
    """The result of broadcasting `parts` together, with no fact about its numbers."""
    masks.use(parts)
    lead = max(parts, key=lambda part: part.steps, default=UNKNOWN)
    if any(part.is_touched for part in parts):
        for part in parts:
            if any(other.is_touched for other in parts if other is not part):
                for reduction in part.upstream:
                    reduction.is_remasked = True
    return derived(parts)._replace(
        cost=next((part.cost for part in parts if part.cost), None),
        is_pairwise=any(part.is_pairwise for part in parts),
        is_size=any(part.is_size for part in parts)
        and all(part.is_size or not part.inputs for part in parts),
        library=library or next((part.library for part in parts if part.library), ""),
        carried=stripped([part for part in parts if part.steps is not Steps.POOLED], site),
        steps=lead.steps,
        steps_changed_at=lead.steps_changed_at,
        rank=max((part.rank or 0 for part in parts if part.steps is lead.steps), default=0) or None,
    )


def binary(operator: str, left: Value, right: Value, site: Site) -> Value:
    if isinstance(left, Items) or isinstance(right, Items):
        lists = [side for side in (left, right) if isinstance(side, Items)]
        masks.use(lists)
        is_whole = operator == "+" and len(lists) == 2 and not any(x.is_open for x in lists)
        return Items([value for side in lists for value in side.values][:MAX_ITEMS], not is_whole)
    if isinstance(left, Constant) and isinstance(right, Constant):
        return _folded(operator, number(left), number(right))
    if operator in ("*", "&"):
        return multiply(left, right, site, is_logical=operator == "&")
    if operator in ("+", "-"):
        return add(left, right, site, subtracts=operator == "-")
    a, b = as_tensor(left), as_tensor(right)
    if operator == "/":
        return divide(a, b, site)
    if operator == "@":
        return matmul(a, b, site)
    result = elementwise((a, b), site)
    if operator == "**":
        return result._replace(zeroed=a.zeroed, is_non_negative=number(right) == 2)
    return result


def _folded(operator: str, a: float | None, b: float | None) -> Value:
    if a is None or b is None or max(abs(a), abs(b)) > 1e100:
        return UNKNOWN
    if operator == "**":
        return Constant(a**b) if 0 < a <= 10 and abs(b) <= 64 else UNKNOWN
    results = {"+": a + b, "-": a - b, "*": a * b}
    return Constant(results[operator]) if operator in results else UNKNOWN


def multiply(left: Value, right: Value, site: Site, is_logical: bool = False) -> Tensor:
    side = "right"
    if as_tensor(left).mask and not as_tensor(right).mask:
        left, right, side = right, left, "left"
    values, factor, scale = as_tensor(left), as_tensor(right), number(left)
    mask = factor.mask
    if mask and values.mask:
        return _both_masks(values, values.mask, factor, mask)
    if mask and scale is not None and abs(scale) >= _HUGE:
        if not mask.is_inverted and scale < 0:
            masks.mark_foreign(factor, site)
        return elementwise((factor,), site)._replace(penalty=mask)
    if mask and (scale == 1 or (is_logical and values.cost is not Cost.MATCH)):
        return (
            factor if scale is not None or mask.keeps_real else elementwise((values, factor), site)
        )
    result = elementwise((values, factor), site)
    for one, other in ((values, factor), (factor, values)):
        if other.counts or other.is_size or _is_masked_total(other):
            _rescale(one)
    result = result._replace(
        is_non_negative=all(t.is_non_negative or t.mask for t in (values, factor)),
        counts=values.counts or factor.counts,
    )
    if mask is None:
        is_normalised = _is_masked_total(values) or _is_masked_total(factor)
        return result._replace(
            cost=_weighted(result.cost) if values.inputs and factor.inputs else result.cost,
            zeroed=None if is_normalised else values.zeroed or factor.zeroed,
            penalty=values.penalty or factor.penalty,
            reduced_at=(values.reduced_at or factor.reduced_at)
            if not (values.inputs and factor.inputs)
            else None,
        )
    if values.reduced_at:
        site.frame.trace.scaled_losses.append(ScaledLoss(values, mask, site))
        return result
    if not mask.keeps_real:
        if scale is None:
            site.frame.trace.class_labels |= mask.origin.subject
        return result
    if _is_masked_total(values):
        return result
    spelt = getattr(site.node, side, None)
    return result._replace(zeroed=Zeroing(mask, site, factor, spelt and site.at(spelt)))


def _weighted(cost: Cost | None) -> Cost | None:
    """Unknown weights may be zero at padded steps. A weighted match is no longer an accuracy."""
    return None if cost in (None, Cost.MATCH) else Cost.DENSE


def _is_masked_total(tensor: Tensor) -> bool:
    """Whether multiplying by it may make up for the padding."""
    return tensor.has_count and not tensor.zeroed


def _both_masks(first: Tensor, a: Mask, second: Tensor, b: Mask) -> Tensor:
    if (b.keeps_real, b.origin.evidence) > (a.keeps_real, a.origin.evidence):
        first, a, b = second, b, a
    if b.origin is not a.origin:
        b.origin.is_used = True
    if (a.before, a.after) != (b.before, b.after):
        a = a._replace(layout=Layout.LOST)
    return first._replace(mask=a)


def _rescale(tensor: Tensor) -> None:
    for reduction in tensor.upstream:
        reduction.is_rescaled = True


def divide(numerator: Tensor, denominator: Tensor, site: Site) -> Tensor:
    result = elementwise((numerator, denominator), site)
    if numerator.total:
        site.frame.trace.divisions.append(Division(numerator, denominator, site))
    total = numerator.total
    if total and total.kind == "sum" and total.operand.zeroed and denominator.is_length:
        mean = Reduction("mean", total.operand, total.axis, site, "")  # Written out by hand.
        site.frame.trace.reductions.append(mean)
        return result._replace(upstream=(*result.upstream, mean))
    may_be_lengths = denominator.inputs and not (denominator.is_size or denominator.upstream)
    if denominator.is_touched or may_be_lengths:
        _rescale(numerator)
    zeroed = numerator.zeroed
    if zeroed and (denominator.is_touched or zeroed.mask.origin.subject & denominator.inputs):
        zeroed = None if denominator.has_count or denominator.is_raw else zeroed
    return result._replace(
        zeroed=zeroed,
        penalty=numerator.penalty,
        counts=numerator.counts,
        is_non_negative=numerator.is_non_negative,
        reduced_at=None if denominator.inputs else numerator.reduced_at,
    )


def add(left: Value, right: Value, site: Site, subtracts: bool) -> Tensor:
    a, b = as_tensor(left), as_tensor(right)
    if subtracts and b.mask and number(left) == 1:
        return masks.inverted(b, b.mask)
    if subtracts and a.mask and number(right) == 1:
        return masks.inverted(a, a.mask)
    if number(left) == 0:  # As when a total starts at zero.
        return b
    result = elementwise((a, b), site)
    if isinstance(left, Constant) or isinstance(right, Constant) or not (a.inputs and b.inputs):
        varying = b if isinstance(left, Constant) or (b.counts and not a.counts) else a
        result = result._replace(counts=varying.counts, is_non_negative=varying.is_non_negative)
    for side, other in ((a, b), (b, a)):
        if side.mask and not side.mask.is_inverted and other.inputs:
            masks.mark_foreign(side, site)
    zeroed = None
    if a.zeroed and b.zeroed and _same_mask(a.zeroed.mask, b.zeroed.mask):
        zeroed = a.zeroed
    is_difference = subtracts and a.inputs and b.inputs and a.inputs != b.inputs
    if is_difference and not (
        result.cost or result.is_size or result.steps or (result.is_touched and not zeroed)
    ):
        result = result._replace(cost=Cost.DIFFERENCE)
    return result._replace(
        zeroed=zeroed,
        penalty=None if a.penalty and b.penalty else a.penalty or b.penalty,
        reduced_at=b.reduced_at and a.reduced_at,
    )


def _same_mask(a: Mask, b: Mask) -> bool:
    return a.origin is b.origin and a.is_inverted == b.is_inverted


def negated(value: Value, site: Site) -> Value:
    amount, tensor = number(value), as_tensor(value)
    if amount is not None:
        return Constant(-amount)
    return elementwise((tensor,), site)._replace(
        zeroed=tensor.zeroed,
        penalty=tensor.penalty,
        total=tensor.total,
        reduced_at=tensor.reduced_at,
    )


def logical_not(value: Value, site: Site) -> Tensor:
    tensor = as_tensor(value)
    if tensor.mask:
        return masks.inverted(tensor, tensor.mask)
    return elementwise((tensor,), site)._replace(is_raw=tensor.is_raw)


def where(condition: Value, chosen: Value, otherwise: Value, site: Site) -> Tensor:
    selector = as_tensor(condition)
    mask = selector.mask
    if mask and number(chosen) is not None and number(otherwise) != 0:
        mask, chosen, otherwise = mask._replace(is_inverted=not mask.is_inverted), otherwise, chosen
    if mask and (number(chosen), number(otherwise)) in ((1, 0), (0, 1)):
        return selector._replace(mask=mask) if number(chosen) else masks.inverted(selector, mask)
    values, filler = as_tensor(chosen), number(otherwise)
    result = elementwise((values, as_tensor(otherwise), selector), site)
    if mask and filler is not None and abs(filler) >= _HUGE:
        return result._replace(penalty=mask)
    if mask and filler == 0 and mask.keeps_real and values.reduced_at is None:
        if values.is_raw and values.inputs and values.inputs <= mask.origin.subject:
            return values  # Labels made safe to look up, as in `where(labels != -100, labels, 0)`.
        is_normalised = _is_masked_total(values)
        zeroed = None if is_normalised else Zeroing(mask, site, None)
        return result._replace(zeroed=zeroed, is_non_negative=values.is_non_negative)
    if mask and not mask.keeps_real and number(chosen) is None and filler == 0:
        site.frame.trace.class_labels |= mask.origin.subject
    kept = as_tensor(otherwise if number(chosen) is not None else chosen)
    if number(chosen) is not None or filler is not None:  # A guard against zero or NaN.
        return result._replace(counts=kept.counts)
    return result


def matmul(a: Tensor, b: Tensor, site: Site, transposes_first: bool = False) -> Tensor:
    result = elementwise((a, b), site)._replace(cost=None, is_pairwise=False)
    if not b.steps:
        return result._replace(rank=None)
    is_sequence = a.steps >= Steps.MOVED and not transposes_first
    return result._replace(
        steps=a.steps
        if is_sequence and (a.is_pairwise or b.steps >= Steps.MOVED)
        else Steps.UNTRACKED,
        is_pairwise=is_sequence and b.steps >= Steps.MOVED and not a.is_soft,
        rank=None,
    )
