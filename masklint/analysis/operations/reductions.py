"""Sums, means, maxima and softmaxes: the operations that let padding into a result."""

from masklint.analysis.facts.origins import Side
from masklint.analysis.facts.shapes import (
    ANY_SHAPE,
    ONE,
    SCALAR,
    SEQUENCE,
    Axis,
    Fill,
    Holds,
    Role,
    Shape,
)
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import (
    UNMASKED,
    Fate,
    Kind,
    Mixing,
    Scale,
    Tensor,
    Timeline,
    Way,
)
from masklint.analysis.facts.values import UNCLEAR, Constant, Items, Value, number, tensors_in
from masklint.analysis.operations import masks
from masklint.analysis.operations.arithmetic import divide, multiply, unclear
from masklint.analysis.operations.elementwise import elements_of, shape_of, size_of
from masklint.analysis.operations.registry import (
    MAKES_MASK,
    REDUCES,
    Call,
    derived,
    make_good,
    opaque,
    operation,
)
from masklint.analysis.operations.selection import bounded, where

_MINUS_INFINITY = Constant(-1e9)
_PLAIN = "x, axis=None, keepdims=False"
_WITH_OUT = "x, axis=None, out, keepdims=False"
_WITH_DTYPE = "x, axis=None, dtype, out, keepdims=False"
_WITH_DDOF = "x, axis=None, dtype, out, ddof, keepdims=False"


def mix(
    way: Way, operand: Tensor, site: Site, by: str = "", axes: list[Axis] | None = None
) -> Mixing:
    """Records that `axes` of a tensor are brought together: by default, its steps."""
    mixing = Mixing(way, operand, site, by)
    if axes is None:
        axes = [axis for axis in operand.shape.as_sequence().axes if axis.role is Role.STEPS][:1]
        mixing.axis = 1
    steps = [axis for axis in axes if axis.role is Role.STEPS]
    vague = [axis for axis in axes if axis.role in (Role.MANY, Role.UNKNOWN)]
    mixing.crosses_steps = True if steps else None if vague else False
    fills = [axis.fill for axis in steps or vague if axis.fill]
    mixing.fill = fills[0] if fills else None
    if mixing.fill and mixing.fill.factor is not None:
        mixing.mask_names = site.context.names_of(mixing.fill.factor)
    site.record(mixing)
    return mixing


def after(mixing: Mixing, shape: Shape, kind: Kind | None = None) -> Tensor:
    """What comes out of a mixing."""
    result = derived([mixing.operand], mixing.site, shape, kind)
    mixings = (*result.dependence.mixings[-15:], mixing)
    return result._replace(dependence=result.dependence._replace(mixings=mixings))


def _located(shape: Shape, axis: object) -> tuple[Shape, list[int]] | None:
    """The shape, spelt out as far as `axis` needs, and the places in it that `axis` means."""
    if axis is None:
        return shape, list(range(len(shape.axes)))
    numbers = [
        one for one in (axis if isinstance(axis, tuple) else (axis,)) if isinstance(one, int)
    ]
    if not numbers or (isinstance(axis, tuple) and len(numbers) < len(axis)):
        return None
    shape = shape.spelt_out(max(numbers) + 1, -min(numbers))
    places = [shape.place(one) for one in numbers]
    found = [place for place in places if place is not None]
    return (shape, found) if len(found) == len(places) else None


def reduce(
    way: Way, x: Tensor, axis: object, keepdims: bool, site: Site, library: str = "", by: str = ""
) -> Tensor:
    if x.kind in (Kind.SHAPE, Kind.SIZE):
        return elements_of(x) if x.kind is Kind.SHAPE and way is Way.OTHER else x.as_kind(Kind.SIZE)
    located = _located(x.shape, axis)
    if located is None:
        mixing = mix(way, x, site, by, [Axis(Role.UNKNOWN)])
        mixing.axis, mixing.library = UNCLEAR, library
        result = after(mixing, ANY_SHAPE)._replace(timeline=x.timeline.then(Fate.UNTRACKED, site))
        return result.obscured()._replace(scale=Scale(None)) if x.is_masked else result
    shape, places = located
    kept = [
        ONE if p in places else one
        for p, one in enumerate(shape.axes)
        if keepdims or p not in places
    ]
    rest = shape.with_axes(kept, 0 if keepdims else -len(places)) if axis is not None else SCALAR
    crossed = [shape.axes[place] for place in places]
    if x.mask and way in (Way.MAX, Way.MIN) and axis is not None:
        is_per_step = rest.steps is not None
        return (
            x._replace(shape=rest.closed() if axis == -1 else rest)
            if is_per_step
            else unclear([x], site)._replace(shape=rest.keeping())
        )
    mixing = mix(way, x, site, by, crossed)
    mixing.axis, mixing.library = axis, library
    if axis is None and (mixing.fill or x.content.is_cost) and shape.axes:
        mixing.crosses_steps = True if mixing.fill else mixing.crosses_steps
    is_raw = x.kind is Kind.RAW and not x.mask and axis in (-1, 2) and not mixing.crosses_steps
    result = after(mixing, rest, Kind.RAW if is_raw else None)
    result = result.as_kind(result.kind, x.content.is_non_negative or way is Way.SPREAD)
    if mixing.crosses_steps:
        return _over_steps(result, mixing)
    return _over_other_axes(result, mixing, any(one.fill for one in crossed))


def _over_steps(result: Tensor, mixing: Mixing) -> Tensor:
    x, is_linear = mixing.operand, mixing.way in (Way.SUM, Way.MEAN)
    power = x.scale.power
    if mixing.way is Way.MEAN and mixing.fill and mixing.fill.holds in (Holds.ZERO, Holds.MARK):
        power = None if power is None else power - 1
        if not power:
            make_good(result)
    count = x.mask if x.mask and x.mask.keeps_real and is_linear else None
    if x.mask and not count:
        result, power = result.obscured(), None
    if result.shape.steps is None:  # What a mask said of single features went with the steps.
        timeline = x.timeline.then(Fate.POOLED, mixing.site)
        attached = UNMASKED if x.attached else None
        result = result._replace(shape=result.shape.keeping(), timeline=timeline, attached=attached)
    else:
        result = result._replace(shape=result.shape.keeping(Holds.ZERO))
    return result._replace(scale=Scale(power, mixing, count))


def _over_other_axes(result: Tensor, mixing: Mixing, mask_varies: bool) -> Tensor:
    x, is_linear = mixing.operand, mixing.way in (Way.SUM, Way.MEAN)
    if mixing.crosses_steps is None and x.timeline.fate is not Fate.UNRELATED and not x.is_sequence:
        result = result._replace(timeline=x.timeline.then(Fate.UNTRACKED, mixing.site))
    if x.mask and is_linear:
        count = x.mask if x.mask.keeps_real else None
        scale = Scale(0 if mixing.way is Way.SUM else None, mixing, count)
        return result.obscured()._replace(scale=scale)
    if mask_varies and mixing.crosses_steps is None and mixing.way is not Way.MEAN:
        # These may have been the steps, and then no padded slot is left.
        return result.obscured()._replace(scale=Scale(x.scale.power, mixing))
    if not is_linear and x.is_masked:
        result = result._replace(shape=result.shape.keeping(Holds.ZERO, Holds.HUGE, Holds.LAST))
        result = result if result.is_masked else result.obscured()
    total = x.scale.total
    if total and (total.crosses_steps or total.axis is None) and is_linear:
        return result._replace(scale=x.scale)
    is_total = mixing.crosses_steps is None and (mixing.axis != -1 or x.content.is_cost)
    return result._replace(
        scale=Scale(x.scale.power, mixing if is_total else None, x.scale.counted)
    )


def axis_of(call: Call) -> object:
    axis = call.arguments.literal("axis")
    return axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis


def _reducer(way: Way, names: str, arrays: str, traits: int = REDUCES, **others: str) -> None:
    @operation(names, _PLAIN, traits, numpy=arrays, jax=arrays, **others)
    def effect(call: Call) -> Value:
        if way in (Way.MAX, Way.MIN) and call.arguments.tensor("axis").inputs:  # `torch.max(a, b)`
            return bounded(call)
        if call.arguments.has("where"):
            return (
                unclear(list(tensors_in(call.all)), call.site)
                .obscured()
                ._replace(shape=ANY_SHAPE, scale=Scale(None))
            )
        if way is Way.SUM and number(call.arguments.value("x")) == 1 and axis_of(call) == 1:
            return size_of(shape_of(call.x._replace(shape=SEQUENCE)), 1)  # Ones count every step.
        x, keepdims = call.x, call.arguments.literal("keepdims") not in (False, 0, None)
        if call.name.endswith("any") and x.kind is Kind.RAW and not x.mask and axis_of(call) == -1:
            x = masks.new_mask(call.site, x.shape, x)[0]
        result = reduce(way, x, axis_of(call), keepdims, call.site, call.library)
        gives_two = call.name in ("max", "min") and "torch" in (call.library, x.content.library)
        return Items([result, result]) if gives_two and call.arguments.has("axis") else result


_reducer(Way.SUM, "sum reduce_sum nansum", _WITH_DTYPE)
_reducer(Way.MEAN, "mean reduce_mean", _WITH_DTYPE)
_reducer(Way.MAX, "max reduce_max amax", _WITH_OUT)
_reducer(Way.MIN, "min reduce_min amin", _WITH_OUT)
_reducer(Way.MAX, "any reduce_any", _WITH_OUT, MAKES_MASK)
_reducer(Way.MIN, "all reduce_all", _WITH_OUT, 0)
_reducer(
    Way.SPREAD,
    "var reduce_variance std reduce_std",
    _WITH_DDOF,
    torch="x, axis=None, unbiased, keepdims=False",
)
_reducer(Way.OTHER, "prod reduce_prod", _WITH_DTYPE)
_reducer(Way.OTHER, "logsumexp reduce_logsumexp", "x, axis=None, b, keepdims=False")
_reducer(Way.OTHER, "median", "x, axis=None, out, overwrite_input, keepdims=False")


@operation(
    "moments", "x, axis, keepdims=False", REDUCES, tensorflow="x, axis, shift, keepdims=False"
)
def _moments(call: Call) -> Value:
    keepdims = call.arguments.literal("keepdims") is not False
    result = reduce(Way.SPREAD, call.x, axis_of(call), keepdims, call.site, call.library)
    return Items([result, result])


@operation("average", "x, axis=None, weights=None", REDUCES)
def _average(call: Call) -> Value:
    axis, site, weights = axis_of(call), call.site, call.arguments.tensor("weights")
    keepdims = call.arguments.has("keepdims") and call.arguments.literal("keepdims") is not False
    if not call.arguments.has("weights"):
        return reduce(Way.MEAN, call.x, axis, keepdims, site, call.library)
    total = reduce(Way.SUM, multiply(call.x, weights, site), axis, keepdims, site)
    return divide(total, reduce(Way.SUM, weights, axis, keepdims, site), site)


@operation(
    "count_nonzero", _PLAIN, REDUCES | MAKES_MASK, torch="x, axis=None", keras="x, axis=None"
)
def _count_nonzero(call: Call) -> Value:
    x = call.x
    if not x.mask and x.kind is not Kind.RAW:
        return opaque([x]).obscured()._replace(scale=Scale(None))
    if not x.mask:  # It counts by a mask of its own.
        x, origin = masks.new_mask(call.site, x.shape, x)
        origin.has_escaped = True
    keepdims = call.arguments.has("keepdims") and call.arguments.literal("keepdims") is not False
    return reduce(Way.SUM, x, axis_of(call), keepdims, call.site, "unknown")


@operation("argmax argmin", "x, axis=None", backend="x, axis=-1")
def _argmax(call: Call) -> Value:
    x, located = call.x, _located(call.x.shape, -1 if axis_of(call) is None else axis_of(call))
    shape = ANY_SHAPE
    if located and len(located[1]) == 1:
        axes, (place,) = located[0].axes, located[1]
        shape = located[0].with_axes(axes[:place] + axes[place + 1 :], -1).keeping(Holds.ZERO)
    is_raw = x.kind in (Kind.RAW, Kind.ONE_HOT)
    result = derived([x], call.site, shape, Kind.RAW if is_raw else Kind.COMPUTED)
    if shape.steps is None and x.timeline.fate is not Fate.UNRELATED:
        result = result._replace(timeline=Timeline(Fate.UNTRACKED))
    return result.obscured() if x.is_masked and not result.is_masked else result


def along(
    way: Way, x: Tensor, axis: object, site: Site, by: str = ""
) -> tuple[Mixing, Shape, list[int]]:
    """Records an operation that mixes along an axis and keeps the shape."""
    shape, places = _located(x.shape, axis) or (ANY_SHAPE, [0])
    mixing = mix(way, x, site, by, [shape.axes[place] for place in places])
    mixing.axis = axis
    return mixing, shape, places


def softmax(x: Tensor, axis: object, site: Site, by: str = "", is_log: bool = False) -> Tensor:
    for earlier in x.dependence.mixings:  # Taking the largest off changes no softmax.
        earlier.is_made_good |= earlier.way is Way.MAX and earlier.axis == axis
    mixing, shape, places = along(Way.SOFTMAX, x, axis, site, by)

    def refill(place: int, fill: Fill | None) -> Fill | None:
        if fill and fill.holds is Holds.HUGE and place in places:
            return fill if is_log else Fill(Holds.ZERO, fill.mask, site, fill.is_partial)
        return fill if fill and fill.holds is Holds.LAST else None

    axes = tuple(Axis(one.role, refill(place, one.fill)) for place, one in enumerate(shape.axes))
    result = after(mixing, Shape(axes, shape.rank), Kind.SOFT).as_kind(Kind.SOFT, not is_log)
    if mixing.fill and mixing.fill.holds is Holds.HUGE:
        return result._replace(scale=Scale(None))  # The weights sum to one over the real steps.
    if shape is ANY_SHAPE:
        result = result._replace(timeline=x.timeline.then(Fate.UNTRACKED, site))
    return result.obscured() if x.shape.fill(Holds.HUGE) else result


def masked_softmax(x: Tensor, mask: Tensor, axis: object, site: Site, by: str = "") -> Tensor:
    hidden = (
        where(mask, x, _MINUS_INFINITY, site) if mask.mask else unclear([x, mask], site).obscured()
    )
    return softmax(hidden, axis, site, by)


@operation("softmax log_softmax", "x, axis=-1", REDUCES, torch="x, axis", tensorflow="x, axis=None")
def _softmax(call: Call) -> Value:
    axis = axis_of(call) if call.arguments.has("axis") else -1
    mask = call.arguments.given.get("where") or call.arguments.given.get("mask")
    if isinstance(mask, Tensor):
        return masked_softmax(call.x, mask, axis, call.site)
    return softmax(call.x, axis, call.site, is_log=call.name == "log_softmax")


@operation("normalize", "x, axis=-1", REDUCES, torch="x, p, axis=1", tensorflow="x, ord, axis=None")
@operation("l2_normalize", "x, axis=None", REDUCES)
def _normalize(call: Call) -> Value:
    axis = axis_of(call) if call.arguments.has("axis") else -1
    mixing, shape, _ = along(Way.SUM, call.x, axis, call.site)
    return after(mixing, shape.keeping(Holds.ZERO, Holds.LAST))


@operation(
    "norm", "x, ord, axis=None, keepdims=False", REDUCES, torch="x, p, axis=None, keepdims=False"
)
def _norm(call: Call) -> Value:
    keepdims = call.arguments.literal("keepdims") is not False
    result = reduce(Way.SUM, call.x, axis_of(call), keepdims, call.site)
    return result._replace(scale=Scale(None if call.x.scale.power else 0)).as_kind(
        result.kind, True
    )


@operation("cumsum", "x, axis=None", tensorflow="x, axis=0", backend="x, axis=0")
def _cumsum(call: Call) -> Value:
    if call.x.mask or not isinstance(axis_of(call), int):
        return unclear([call.x], call.site)
    mixing, shape, _ = along(Way.SUM, call.x, axis_of(call), call.site)
    side: Side = (
        "right"
        if call.arguments.has("reverse") and number(call.arguments.value("reverse"))
        else "left"
    )
    mixing.side = side
    # Adding zeros repeats the last real sum.
    repeats = mixing.crosses_steps and side == "left" and not call.arguments.has("exclusive")

    def refill(fill: Fill) -> Fill | None:
        return fill._replace(holds=Holds.LAST) if repeats and fill.holds is Holds.ZERO else None

    return after(mixing, shape.refilled(refill))
