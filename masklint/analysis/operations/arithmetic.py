"""What sums, products and quotients do to padded slots."""

from masklint.analysis import heuristics
from masklint.analysis.facts.events import Arithmetic
from masklint.analysis.facts.origins import Mask
from masklint.analysis.facts.shapes import SCALAR, UNKNOWN_RANK, Fill, Holds, broadcast
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import Fate, Kind, Mixing, Scale, Tensor, Way
from masklint.analysis.facts.values import Constant, Value, as_tensor, number
from masklint.analysis.operations import masks
from masklint.analysis.operations.registry import (
    APPLIES,
    Call,
    derived,
    make_good,
    operation,
)

HUGE = 1e3
TINY = 1e-4
_OPERATORS = {
    name: operator
    for operator, names in {
        "*": "multiply mul multiply_no_nan",
        "/": "divide div truediv true_divide divide_no_nan div_no_nan",
        "+": "add",
        "-": "subtract sub",
        "**": "pow power",
        "&": "logical_and bitwise_and",
    }.items()
    for name in names.split()
}


def binary(operator: str, left: Value, right: Value, site: Site) -> Value:
    x, y = number(left), number(right)
    if isinstance(left, Constant) and isinstance(right, Constant):
        return _folded(operator, x, y)
    a, b = as_tensor(left), as_tensor(right)
    if operator in ("*", "&"):
        return multiply(left, right, site, is_logical=operator == "&")
    if operator in ("+", "-"):
        return add(left, right, site, subtracts=operator == "-")
    if operator == "/":
        return _by_number(a, 1 / y, site) if y else divide(a, b, site)
    if operator == "**" and y is not None:
        return power(a, y, site)
    return unclear([a, b], site)


def _folded(operator: str, a: float | None, b: float | None) -> Value:
    if a is None or b is None or max(abs(a), abs(b)) > 1e100:
        return Tensor(SCALAR)
    if operator == "**":
        return Constant(a**b) if 0 < a <= 10 and abs(b) <= 64 else Tensor(SCALAR)
    results = {"+": a + b, "-": a - b, "*": a * b, "/": b and a / b}
    return Constant(results[operator]) if operator in results else Tensor(SCALAR)


def unclear(parts: list[Tensor], site: Site) -> Tensor:
    """An element-wise result, of which it is not known what it holds at padded slots."""
    shape = SCALAR
    for part in parts:
        shape = broadcast(shape, part.shape, lambda a, b: None)
    result = derived(parts, site, shape)
    if any(part.scale.power != 0 or part.scale.counted for part in parts):
        result = result._replace(scale=Scale(None))
    if all(part.kind is Kind.SIZE or not part.inputs for part in parts):
        result = result.as_kind(
            Kind.SIZE if any(p.kind is Kind.SIZE for p in parts) else result.kind
        )
    return result.obscured() if any(part.is_masked for part in parts) else result


def as_weights(tensor: Tensor, site: Site) -> Tensor:
    """A mask as plain numbers, which are zero at padded slots."""
    if tensor.mask is None:
        return tensor
    tensor.mask.origin.is_used = True
    if not tensor.mask.keeps_real:
        return tensor._replace(mask=None).obscured()
    shape = tensor.shape.refilled(lambda fill: Fill(Holds.ZERO, fill.mask, site, fill.is_partial))
    return tensor._replace(mask=None, shape=shape).as_kind(Kind.COMPUTED, True)


def power(tensor: Tensor, exponent: float, site: Site) -> Tensor:
    if tensor.mask and exponent > 0:
        return tensor
    if exponent <= 0:
        return divide(Tensor(SCALAR), tensor, site) if exponent == -1 else unclear([tensor], site)
    kind = Kind.SIZE if tensor.kind is Kind.SIZE else None
    result = derived([tensor], site, tensor.shape, kind)
    scale = Scale(tensor.scale.power and tensor.scale.power * exponent)
    return result._replace(scale=scale).as_kind(result.kind, exponent % 2 != 1)


def _by_number(tensor: Tensor, factor: float, site: Site) -> Tensor:
    if tensor.mask and factor == 1:
        return tensor
    if tensor.mask and abs(factor) >= HUGE:
        if not tensor.mask.is_inverted and factor < 0:
            masks.mark_foreign(tensor)
        # It is huge where the mask is true, so what it keeps is the mask's inverse.
        shape = tensor.shape.refilled(lambda fill: Fill(Holds.HUGE, fill.mask.inverse, site))
        return derived([tensor], site, shape)
    tensor = as_weights(tensor, site)
    kind = tensor.kind if tensor.kind in (Kind.SIZE, Kind.ONE_HOT) else None
    result = derived([tensor], site, tensor.shape.keeping(Holds.ZERO, Holds.HUGE, Holds.LAST), kind)
    scale = tensor.scale
    if isinstance(factor, int) and factor > 2 and scale.power and scale.power < 0:
        scale = scale._replace(power=None)  # The number may be the padded length.
    is_non_negative = tensor.content.is_non_negative and factor > 0
    return result._replace(scale=scale).as_kind(result.kind, is_non_negative)


def multiply(left: Value, right: Value, site: Site, is_logical: bool = False) -> Tensor:
    if number(left) is not None or (as_tensor(left).mask and not as_tensor(right).mask):
        left, right = right, left
        if number(left) is not None:
            left, right = right, left
    a, b, factor = as_tensor(left), as_tensor(right), number(right)
    if factor is not None:
        return _by_number(a, factor, site)
    if a.mask and b.mask:
        return both_masks(a, b)
    if b.mask and is_logical and a.kind is not Kind.MATCH and b.mask.keeps_real:
        return both_masks(b, a)
    if b.mask:
        return masked(a, b, b.mask, site, is_product=not is_logical)
    shape = broadcast(a.shape, b.shape, _product_fill)
    result = derived([a, b], site, shape, _product_kind(a, b))
    result = result.as_kind(result.kind, a.content.is_non_negative and b.content.is_non_negative)
    if _may_be_mask(a, b) or _may_be_mask(b, a):
        result = result._replace(dependence=result.dependence._replace(is_obscured=True))
    return rescaled(result, a, b, _power(a, b), _power(b, a), site)


def _product_fill(a: Fill | None, b: Fill | None) -> Fill | None:
    for holds in (Holds.ZERO, Holds.HUGE):
        for fill in (a, b):
            if fill and fill.holds is holds:
                return fill._replace(factor=None)
    return a if a and b and a.holds is b.holds else None


def _product_kind(a: Tensor, b: Tensor) -> Kind | None:
    kinds = {a.kind, b.kind}
    if Kind.SIZE in kinds and all(one.kind is Kind.SIZE or not one.inputs for one in (a, b)):
        return Kind.SIZE
    if Kind.ONE_HOT in kinds and a.inputs and b.inputs and a.inputs != b.inputs:
        return Kind.PICKED  # Cross-entropy, written by hand.
    return Kind.COST if Kind.MATCH in kinds and a.inputs and b.inputs else None


def _may_be_mask(weights: Tensor, values: Tensor) -> bool:
    """Weights that come from outside may be zero at padded steps."""
    is_outside = weights.kind is Kind.RAW and weights.timeline.fate is not Fate.KEPT
    is_scalar = weights.shape == SCALAR or values.kind is Kind.ONE_HOT
    return is_outside and not is_scalar and bool(weights.inputs)


def _power(tensor: Tensor, other: Tensor) -> float | None:
    """The power of the padded length that a factor brings to `other`."""
    if tensor.kind is Kind.RAW and any(heuristics.is_length(one.name) for one in tensor.inputs):
        return None
    is_unrelated = tensor.inputs and other.inputs and not tensor.inputs & other.inputs
    if tensor.kind is Kind.SIZE and tensor.scale.power and is_unrelated:
        return None
    return tensor.scale.power


def rescaled(
    result: Tensor, a: Tensor, b: Tensor, first: float | None, second: float | None, site: Site
) -> Tensor:
    """A product or quotient, with the powers of the padded length that its sides bring."""
    power = None if first is None or second is None else first + second
    if not power:
        make_good(result)
    values, other = (b, a) if a.kind is Kind.SIZE or a.scale.counted or not a.inputs else (a, b)
    is_plain = other.kind is Kind.SIZE or not (other.inputs or other.dependence.masks)
    scale = Scale(power, values.scale.total, values.scale.counted) if is_plain else Scale(power)
    total = values.scale.total
    fill = total.fill if total and total.way is Way.SUM and total.crosses_steps else values.zeroed
    if total and total.fill and total.fill.holds is Holds.NOTHING:
        fill = total.fill._replace(holds=Holds.ZERO)
    is_new = not any(m.counts_padding and not m.is_made_good for m in result.dependence.mixings)
    is_total = values.zeroed is None or (values.content.is_cost and (power or 0) < 0)
    if power and power == int(power) and is_new and is_total and fill and fill.holds is Holds.ZERO:
        mean = Mixing(Way.MEAN, total.operand if total else values, site, "*" if power > 0 else "/")
        mean.fill = fill
        site.record(mean)
        dependence = result.dependence._replace(mixings=(*result.dependence.mixings, mean))
        result = result._replace(dependence=dependence)
    return result._replace(scale=scale)


def both_masks(first: Tensor, second: Tensor) -> Tensor:
    a, b = first.mask, second.mask
    if a and b and (b.keeps_real, b.origin.evidence) > (a.keeps_real, a.origin.evidence):
        first, second, a, b = second, first, b, a
    if a and b and b.origin is not a.origin:
        b.origin.is_used = True
    dependence = first.dependence.join(second.dependence)
    if not b:  # Such as a causal mask, which varies along axes of its own.
        dependence = dependence._replace(is_obscured=True)
    shape = broadcast(first.shape, second.shape, lambda x, y: x or (y if b else None))
    return first._replace(shape=shape, dependence=dependence)


def masked(
    values: Tensor, factor: Tensor, mask: Mask, site: Site, is_product: bool = False
) -> Tensor:
    site.record(Arithmetic("*", values, factor, site))
    for mixing in values.dependence.mixings:
        mixing.is_masked_after = True

    def combine(own: Fill | None, mark: Fill | None) -> Fill | None:
        if mark is None:
            return own if own and own.holds in (Holds.ZERO, Holds.HUGE) else None
        return Fill(
            Holds.ZERO,
            mark.mask,
            site,
            mark.is_partial,
            factor,
            site.context.spelling_of(factor),
            is_product,
        )

    kind = Kind.COST if values.kind is Kind.MATCH else Kind.RAW if values.kind is Kind.RAW else None
    shape = broadcast(values.shape, factor.shape, combine)
    if not values.shape.is_same_as(factor.shape):  # The mask may have fewer axes, or narrower ones.
        shape = shape._replace(rank=UNKNOWN_RANK)
    result = derived([values, factor], site, shape, kind)
    total = values.scale.total
    if not mask.keeps_real or (total and total.axis is None and not values.scale.counted):
        return result.obscured()._replace(scale=Scale(None))
    content = result.content._replace(
        is_non_negative=values.content.is_non_negative,
        dtype=factor.content.dtype if is_product else "",
    )
    return result._replace(scale=Scale(values.scale.power), content=content)


def divide(numerator: Tensor, denominator: Tensor, site: Site) -> Tensor:
    a, b = as_weights(numerator, site), denominator
    if b.scale.counted:
        site.record(Arithmetic("/", a, b, site))
        across = (one for one in a.dependence.mixings if one.crosses_steps)
        earlier = {mixing for one in across for mixing in one.operand.dependence.mixings}
        for mixing in a.dependence.mixings:
            mixing.is_divided |= mixing not in earlier
    for mixing in a.dependence.mixings:  # Weights that are normalised lose a common factor.
        if mixing in b.dependence.mixings and b.scale.total not in (mixing, None):
            mixing.is_made_good |= mixing.way in (Way.SOFTMAX, Way.MAX) and mixing.is_masked_after
    shape = broadcast(a.shape, b.shape, lambda x, y: x if x and x.holds is not Holds.ONE else None)
    is_size = a.kind is Kind.SIZE and (b.kind is Kind.SIZE or not b.inputs)
    result = derived([a, b], site, shape, Kind.SIZE if is_size else None)
    result = result.as_kind(result.kind, a.content.is_non_negative)
    is_given = b.kind is Kind.RAW and bool(b.inputs)  # Such as lengths, or a share of real steps.
    if b.shape.fill() or (b.dependence.is_obscured and not b.scale.total and not b.scale.counted):
        make_good(result)
        if a.scale.total:
            a.scale.total.is_made_good = True
        return result.obscured()._replace(scale=Scale(None))
    below = None if is_given and (a.scale.power or a.zeroed) else _power(b, a)
    if is_given and not a.scale.power and a.scale.total and not a.zeroed:
        below = 0
        for mixing in a.dependence.mixings:  # The values may be zero where the lengths end.
            mixing.is_made_good |= mixing is a.scale.total
    return rescaled(result, a, b, a.scale.power, below and -below, site)


def add(left: Value, right: Value, site: Site, subtracts: bool = False) -> Tensor:
    a, b, x, y = as_tensor(left), as_tensor(right), number(left), number(right)
    if subtracts and (b.mask if x == 1 else y == 1 and a.mask):
        return masks.inverted(b if x == 1 else a)
    if x is not None or y is not None:
        return _shifted(b if x is not None else a, x or y or 0, site)
    for side, other in ((a, b), (b, a)):
        if side.mask and not side.mask.is_inverted and other.inputs:
            masks.mark_foreign(side)
    is_unclear = bool(a.mask or b.mask)

    def combine(p: Fill | None, q: Fill | None) -> Fill | None:
        nonlocal is_unclear
        fill, other = (p, b) if p and not (q and q.holds is Holds.HUGE) else (q, a)
        if fill is None or fill.holds is Holds.HUGE:
            return fill
        if p and q and p.holds is q.holds and p.mask.is_inverted == q.mask.is_inverted:
            return fill._replace(factor=None, is_partial=p.is_partial or q.is_partial)
        origin = fill.mask.origin
        is_subject = other.kind is Kind.RAW and other.inputs and other.inputs <= origin.subject
        if is_subject and origin.pad_value == 0 and fill.holds is Holds.ZERO:
            return fill._replace(factor=None)  # The labels are zero there already.
        is_unclear |= bool(is_subject or (p and q) or origin.marks_real is None or not other.inputs)
        return None

    shape = broadcast(a.shape, b.shape, combine)
    result = derived([a, b], site, shape)
    is_data = a.kind is Kind.RAW and a.timeline.fate is Fate.UNRELATED and not a.is_masked
    if (
        subtracts
        and is_data
        and a.paddings
        and any(m.way is Way.MEAN for m in b.dependence.mixings)
    ):
        shifted = frozenset(one.changed(shifted_at=site) for one in a.inputs)
        result = result._replace(dependence=result.dependence._replace(inputs=shifted))
    if Kind.RANGE in (a.kind, b.kind):
        return result.as_kind(Kind.RANGE)
    if {a.kind, b.kind} == {Kind.SIZE} or (Kind.SIZE in (a.kind, b.kind) and not result.inputs):
        return result._replace(scale=Scale(None)).as_kind(Kind.SIZE)
    if is_unclear and not shape.fill(Holds.HUGE):
        result = result.obscured()
    is_difference = subtracts and a.inputs and b.inputs and a.inputs != b.inputs
    if is_difference and not result.content.is_cost and result.timeline.fate is Fate.UNRELATED:
        is_totals = a.scale.total or b.scale.total
        result = result if is_totals else result.as_kind(Kind.DISTANCE)
    if subtracts and a.scale.total and (b.scale.total or b.dependence.masks) and b.dependence.masks:
        a.scale.total.is_made_good |= not a.scale.total.counts_padding  # A correction.
    if not (a.inputs and b.inputs) and not (a.dependence.masks and b.dependence.masks):
        varying = a if a.inputs or a.dependence.masks else b  # The other is like a number.
        return result._replace(scale=varying.scale)
    powers = (a.scale.power, b.scale.power)
    if subtracts and powers == (None, None):  # As in a difference of logarithms.
        make_good(result)
    return result._replace(scale=Scale(powers[0] or powers[1] or (0 if 0 in powers else None)))


def _shifted(tensor: Tensor, amount: float, site: Site) -> Tensor:
    if amount == 0:  # As when a total starts at zero.
        return tensor._replace(attached=derived([tensor], site, SCALAR).attached)
    if tensor.mask and abs(amount) >= TINY:
        return unclear([tensor], site)
    tensor = as_weights(tensor, site)
    shape = tensor.shape if abs(amount) < TINY else tensor.shape.keeping(Holds.HUGE, Holds.LAST)
    kind = tensor.kind if tensor.kind in (Kind.SIZE, Kind.RANGE) else None
    result = derived([tensor], site, shape, kind)._replace(scale=tensor.scale)
    return result.as_kind(result.kind, tensor.content.is_non_negative and amount > 0)


def negated(value: Value, site: Site) -> Value:
    amount, tensor = number(value), as_tensor(value)
    if amount is not None:
        return Constant(-amount)
    return tensor if tensor.mask else _by_number(tensor, -1, site)


@operation(" ".join(n for n in _OPERATORS if _OPERATORS[n] in "*&/"), "x, y", APPLIES)
@operation(" ".join(n for n in _OPERATORS if _OPERATORS[n] not in "*&/"), "x, y")
def _operator(call: Call) -> Value:
    x, y = call.arguments.value("x"), call.arguments.value("y")
    return binary(_OPERATORS[call.name], x, y, call.site)


@operation("squared_difference", "x, y")
def _squared_difference(call: Call) -> Value:
    x, y = call.arguments.value("x"), call.arguments.value("y")
    return power(add(x, y, call.site, subtracts=True), 2, call.site)


@operation("negative neg")
def _negative(call: Call) -> Value:
    return negated(call.arguments.value("x"), call.site)
