"""How masks come to be."""

from masklint.analysis import heuristics
from masklint.analysis.facts.origins import Mask, Origin
from masklint.analysis.facts.shapes import (
    ANY_SHAPE,
    BATCH,
    STEPS,
    Axis,
    Fill,
    Holds,
    Role,
    Shape,
    broadcast,
)
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import (
    UNKNOWN,
    UNMASKED,
    Content,
    Dependence,
    Fate,
    Kind,
    Tensor,
    use,
)
from masklint.analysis.facts.values import Constant, Items, Value, as_tensor, literal, number
from masklint.analysis.heuristics import Evidence
from masklint.analysis.operations.registry import MAKES_MASK, Call, derived, operation

PER_STEP = Shape((BATCH, STEPS))
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!="}
# For each comparison with a number that can single out padding: does true mean real?
_THRESHOLDS: dict[tuple[str, float], bool] = {
    **dict.fromkeys([(">", 0), (">=", 0), (">", -1), (">=", 1)], True),
    **dict.fromkeys([("<=", 0), ("<", 0), ("<", 1)], False),
}
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "greater": ">",
    "less": "<",
    "eq": "==",
    "ne": "!=",
}
_COMPARISONS |= {
    "greater_equal": ">=",
    "less_equal": "<=",
    "gt": ">",
    "ge": ">=",
    "lt": "<",
    "le": "<=",
}


def new_mask(
    site: Site,
    shape: Shape,
    subject: Tensor = UNKNOWN,
    marks_real: bool | None = True,
    evidence: Evidence = Evidence.CERTAIN,
) -> tuple[Tensor, Origin]:
    origin = Origin(site, evidence, marks_real)
    origin.subject = subject.inputs
    site.record(origin)
    return mask_tensor(Mask(origin), shape), origin


def mask_tensor(mask: Mask, shape: Shape) -> Tensor:
    mark, shape = Fill(Holds.MARK, mask, mask.origin.site), shape.as_sequence()
    fixed = (Role.ONE, Role.BATCH)
    axes = tuple(Axis(axis.role, None if axis.role in fixed else mark) for axis in shape.axes)
    dependence = Dependence(mask.origin.subject, frozenset({mask.origin}))
    content = Content(is_non_negative=True)
    return Tensor(Shape(axes, shape.rank), content, dependence, attached=UNMASKED, mask=mask)


def attached_mask(site: Site, subject: Tensor = UNKNOWN) -> tuple[Tensor, Origin]:
    """A mask that Keras itself supplies."""
    tensor, origin = new_mask(site, PER_STEP, subject)
    origin.is_attached = True
    return tensor, origin


def by_name(value: Value, name: str, site: Site, is_parameter: bool = False) -> Value:
    """Takes a value that nothing is known about for a mask, if its name says so."""
    evidence = heuristics.mask_evidence(name)
    if evidence is None or not isinstance(value, Tensor):
        return value
    if value.mask and value.mask.origin.is_written_out and evidence > Evidence.VAGUE:
        value.mask.origin.evidence = Evidence.CERTAIN
    if value.dependence.masks or value.is_masked or value.kind > Kind.COMPUTED:
        return value
    if value.kind is not Kind.RAW and evidence < Evidence.PADDING:
        evidence = Evidence.VAGUE
    marks_real = False if heuristics.marks_padding(name) else None
    shape = value.shape if value.kind is Kind.RAW else ANY_SHAPE
    tensor, origin = new_mask(site, shape, UNKNOWN, marks_real, evidence)
    origin.is_parameter = is_parameter
    return tensor._replace(dependence=tensor.dependence._replace(inputs=value.inputs))


def written_out(items: Items, site: Site) -> Tensor | None:
    """A mask such as `[[1, 1, 0], [1, 0, 0]]`, in which each row has its zeros at one end."""
    is_nested = all(isinstance(item, Items) for item in items.values)
    rows = [literal(row) for row in (items.values if is_nested else [items])]
    numbers = [row for row in rows if isinstance(row, tuple) and set(row) <= {0, 1}]
    if len(numbers) < len(rows) or {one for row in numbers for one in row} != {0, 1}:
        return None
    if not any(
        all(list(row) == sorted(row, reverse=way) for row in numbers) for way in (True, False)
    ):
        return None
    tensor, origin = new_mask(
        site, PER_STEP if is_nested else Shape((STEPS,)), evidence=Evidence.NAMED
    )
    origin.is_written_out = True
    return tensor


def inverted(tensor: Tensor) -> Tensor:
    shape = tensor.shape.refilled(lambda fill: fill._replace(mask=fill.mask.inverse))
    return tensor._replace(mask=tensor.mask and tensor.mask.inverse, shape=shape)


def mark_foreign(tensor: Tensor) -> None:
    if tensor.mask:
        tensor.mask.origin.is_foreign = True


def compare(operator: str, left: Value, right: Value, site: Site) -> Tensor:
    if number(left) is not None or _is_pad_value(left) or as_tensor(right).kind is Kind.RANGE:
        operator, left, right = _MIRRORED[operator], right, left
    subject, other, limit = as_tensor(left), as_tensor(right), number(right)
    if subject.mask and limit is not None:
        is_equality = operator in ("==", "!=")
        keeps = (operator == "==") == bool(limit) if is_equality else operator in (">", ">=")
        return subject if keeps else inverted(subject)
    use((subject, other))
    is_bound = (
        limit is None
        and other.kind is not Kind.RANGE
        and bool(other.inputs)
        and operator in ("<", ">=")
    )
    if subject.kind is Kind.RANGE and is_bound:
        evidence = Evidence.VAGUE if other.kind is Kind.SIZE else Evidence.CERTAIN
        is_flat = len(subject.shape.axes) <= 2
        return new_mask(site, PER_STEP if is_flat else ANY_SHAPE, other, operator == "<", evidence)[
            0
        ]
    marks_real = _marks_real(operator, subject, limit, _is_pad_value(right))
    if marks_real is not None:
        tensor, origin = new_mask(site, subject.shape, subject, marks_real)
        origin.pad_value, origin.is_threshold = limit, operator not in ("==", "!=")
        return tensor
    is_match = operator == "==" and subject.inputs and other.inputs
    if is_match and not {subject.kind, other.kind} & {Kind.SIZE, Kind.SHAPE, Kind.RANGE}:
        return _match(subject, other, site)
    is_raw = subject.kind is Kind.RAW and operator in ("==", "!=")
    shape = broadcast(subject.shape, other.shape, lambda a, b: None)
    result = derived([subject, other], site, shape).as_kind(Kind.RAW if is_raw else Kind.SOFT, True)
    return result.obscured()  # It may be a mask of a kind that is not known here.


def _match(a: Tensor, b: Tensor, site: Site) -> Tensor:
    """Where both sides hold zero at a padded slot, they match there."""

    def combine(x: Fill | None, y: Fill | None) -> Fill | None:
        fill, other = (x, b) if x else (y, a)
        if fill is None or fill.holds is not Holds.ZERO:
            return None
        origin = fill.mask.origin
        is_zero_too = (x and y) or (origin.pad_value in (0, None) and not other.is_masked)
        return fill._replace(holds=Holds.ONE, factor=None) if is_zero_too else None

    result = derived([a, b], site, broadcast(a.shape, b.shape, combine)).as_kind(Kind.MATCH, True)
    return result.obscured() if (a.is_masked or b.is_masked) and not result.is_masked else result


def _marks_real(operator: str, subject: Tensor, limit: float | None, is_pad: bool) -> bool | None:
    """Whether the comparison is true at real positions, or None if it is not about padding."""
    if (
        subject.kind > Kind.COMPUTED
        or subject.scale.counted
        or subject.timeline.fate is Fate.POOLED
    ):
        return None
    if operator in ("==", "!="):
        is_sentinel = limit is not None and (limit <= 0 or limit in (255, 999, 9999))
        is_seen = limit is not None and any(one.value == limit for one in subject.paddings)
        return operator == "!=" if is_pad or is_sentinel or is_seen else None
    is_labels = all(heuristics.may_be_labels(source.name) for source in subject.inputs)
    if subject.kind is not Kind.RAW or not is_labels:
        return None
    if is_pad:
        return True if operator == ">" else None
    return None if limit is None else _THRESHOLDS.get((operator, limit))


def _is_pad_value(value: Value) -> bool:
    return (
        value.is_pad_value
        if isinstance(value, Constant)
        else as_tensor(value).kind is Kind.PAD_VALUE
    )


@operation(" ".join(_COMPARISONS), "x, y", MAKES_MASK)
def _compare(call: Call) -> Value:
    x, y = call.arguments.value("x"), call.arguments.value("y")
    return compare(_COMPARISONS[call.name], x, y, call.site)


@operation("logical_not bitwise_not invert")
def _not(call: Call) -> Value:
    return logical_not(call.x, call.site)


def logical_not(tensor: Tensor, site: Site) -> Tensor:
    if tensor.mask:
        return inverted(tensor)
    result = derived([tensor], site, tensor.shape, tensor.kind)
    return result.obscured() if tensor.is_masked else result


@operation("isnan is_nan isfinite is_finite", traits=MAKES_MASK)
def _is_missing(call: Call) -> Value:
    if call.x.kind is not Kind.RAW or call.x.dependence.masks:
        return derived([call.x], call.site, call.x.shape.keeping(), Kind.SOFT)
    return new_mask(call.site, call.x.shape, call.x, call.name.endswith("finite"))[0]


@operation("sequence_mask", "lengths", MAKES_MASK)
def _sequence_mask(call: Call) -> Value:
    return new_mask(call.site, PER_STEP, call.arguments.tensor("lengths"))[0]


@operation("sign", traits=MAKES_MASK)
def _sign(call: Call) -> Value:
    """`sign(abs(x))` is an old way to find the real steps."""
    if call.x.mask:
        return call.x
    if call.x.kind is Kind.RAW and call.x.content.is_non_negative:
        return new_mask(call.site, call.x.shape, call.x)[0]
    return derived([call.x], call.site, call.x.shape).obscured()
