"""Matrix products and windows, which sum over an axis without saying so."""

import re

from masklint.analysis.facts.shapes import (
    ANY_SHAPE,
    FEATURES,
    SEQUENCE,
    Axis,
    Holds,
    Role,
    Shape,
)
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNMASKED, Fate, Kind, Scale, Tensor, Way
from masklint.analysis.facts.values import UNCLEAR, Items, Value, as_tensor, literal
from masklint.analysis.operations.arithmetic import as_weights, unclear
from masklint.analysis.operations.reductions import after, mix
from masklint.analysis.operations.registry import APPLIES, Call, derived, operation

_LETTERS = "ABCDEFGHIJKL"
_VECTOR = Shape((Axis(Role.UNKNOWN),))


def contract(terms: list[str], operands: list[Tensor], output: str, site: Site) -> Tensor:
    """A product in Einstein's notation."""
    axes: dict[str, Axis] = {}
    operands = [as_weights(operand, site) for operand in operands]
    for term, operand in zip(terms, operands, strict=True):
        shape = operand.shape.closed(len(term))
        if len(shape.axes) != len(term):
            return _untracked(operands, site)
        for letter, axis in zip(term, shape.axes, strict=True):
            before = axes.get(letter, Axis(Role.ONE))
            fills = [fill for fill in (before.fill, axis.fill) if fill and fill.holds is Holds.ZERO]
            axes[letter] = Axis(max(before.role, axis.role), fills[0] if fills else None)
    if not set(output) <= axes.keys():
        return _untracked(operands, site)
    summed = [axis for letter, axis in axes.items() if letter not in output]
    shape = Shape().with_axes(axes[letter] for letter in output)
    is_cost = any(one.content.is_cost for one in operands) and any(one.zeroed for one in operands)
    product = derived(
        operands, site, Shape(tuple(axes.values())), None if is_cost else Kind.COMPUTED
    )
    is_hidden = any(one.shape.fill(Holds.HUGE, Holds.ONE) for one in operands)
    is_given = any(one.kind is Kind.RAW and one.inputs and not one.is_sequence for one in operands)
    sums_steps = any(axis.role is Role.STEPS for axis in summed)
    if is_given and sums_steps and any(one.is_sequence for one in operands):  # An adjacency matrix.
        product = product._replace(dependence=product.dependence._replace(is_obscured=True))
    if is_hidden or any(
        one.shape.gap is not None and one.is_masked and not one.shape.steps for one in operands
    ):
        product, shape = product.obscured(), shape.keeping()
    powers = [operand.scale.power for operand in operands]
    power = None if None in powers else sum(one or 0 for one in powers)
    if not sums_steps:
        result = product._replace(shape=shape, scale=Scale(power))
        return result.obscured() if any(axis.fill for axis in summed) else result
    mixing = mix(Way.SUM, product, site, axes=summed)
    mixing.axis = 1
    if shape.steps is not None:
        return after(mixing, shape)._replace(scale=Scale(0))
    timeline = product.timeline.then(Fate.POOLED, site)
    attached = UNMASKED if product.attached else None
    return after(mixing, shape.keeping())._replace(
        scale=Scale(power, mixing), timeline=timeline, attached=attached
    )


def _untracked(operands: list[Tensor], site: Site) -> Tensor:
    result = unclear(operands, site).as_kind(Kind.COMPUTED)
    return result._replace(shape=ANY_SHAPE, timeline=result.timeline.then(Fate.UNTRACKED, site))


def learned(tensor: Tensor, sizes: Value | None) -> Tensor:
    """A weight or a random tensor. A product needs to know if it is a vector or a matrix."""
    if isinstance(sizes, Items) and len(sizes.values) in (1, 2) and not sizes.is_open:
        tensor = tensor._replace(shape=Shape(_VECTOR.axes * len(sizes.values)))
    return tensor.as_kind(Kind.SOFT)


def project(x: Tensor, weights: Tensor, site: Site) -> Tensor:
    """`x` times a matrix, which replaces its last axis, or times a vector, which removes it."""
    x = as_weights(x, site)
    shape = x.shape.spelt_out(tail=1).keeping(Holds.ZERO, Holds.LAST)
    if not shape.axes or shape.axes[-1].role is Role.STEPS:
        return _untracked([x, weights], site)
    is_vector = weights.shape == _VECTOR
    kept = shape.axes[:-1] if is_vector else (*shape.axes[:-1], FEATURES)
    result = derived([x, weights], site, shape.with_axes(kept, -is_vector), Kind.COMPUTED)
    is_unclear = weights.is_masked or shape.axes[-1].fill or x.shape.fill(Holds.HUGE)
    return result.obscured() if is_unclear else result


def matmul(a: Tensor, b: Tensor, site: Site, flip_a: bool = False, flip_b: bool = False) -> Tensor:
    if b.shape.steps is None and b.timeline.fate in (Fate.UNRELATED, Fate.POOLED) and not flip_a:
        return project(a, b, site)
    ranks = [len(one.shape.axes) for one in (a, b) if one.shape.gap is None]
    if len(set(ranks)) != 1 or not 2 <= ranks[0] < len(_LETTERS):
        if ranks == [1, 1]:
            return contract(["k", "k"], [a, b], "", site)
        return _untracked([a, b], site)
    lead = _LETTERS[: ranks[0] - 2]
    terms = [lead + ("ki" if flip_a else "ik"), lead + ("jk" if flip_b else "kj")]
    return contract(terms, [a, b], lead + "ij", site)


def batch_dot(a: Tensor, b: Tensor, axes: object, site: Site) -> Tensor:
    """Keras' `Dot`: sums over one axis of each, and keeps the batch."""
    pair = axes if isinstance(axes, tuple) else (axes, axes)
    if a.shape.gap is not None or b.shape.gap is not None or len(pair) != 2:
        return _untracked([a, b], site)
    terms = []
    for tensor, axis, letters in zip((a, b), pair, ("cdefgh", "stuvwx"), strict=True):
        place = tensor.shape.place(axis) if isinstance(axis, int) else None
        if not place or len(tensor.shape.axes) > len(letters):
            return _untracked([a, b], site)
        terms.append(f"b{letters[1:place]}k{letters[place + 1 : len(tensor.shape.axes)]}")
    return contract(terms, [a, b], terms[0].replace("k", "") + terms[1][1:].replace("k", ""), site)


@operation("matmul bmm dot mm", "x, y", tensorflow="x, y, transpose_a=False, transpose_b=False")
def _matmul(call: Call) -> Value:
    flips = [
        call.arguments.literal(name) if name in call.arguments.given else False
        for name in ("transpose_a", "transpose_b")
    ]
    if UNCLEAR in flips:
        return _untracked([call.x, call.arguments.tensor("y")], call.site)
    return matmul(call.x, call.arguments.tensor("y"), call.site, *map(bool, flips))


@operation("batch_dot", "x, y, axis=None")
def _batch_dot(call: Call) -> Value:
    y, axes = call.arguments.tensor("y"), call.arguments.literal("axis")
    default = (-1, -1 if len(y.shape.axes) == 2 else -2)
    return batch_dot(call.x, y, default if axes is None else axes, call.site)


@operation("tensordot", "x, y, axis")
def _tensordot(call: Call) -> Value:
    y = call.arguments.tensor("y")
    if call.arguments.literal("axis") != 1 or y.shape.steps is not None:
        return _untracked([call.x, y], call.site)
    result = project(call.x, y, call.site)  # `y` may be a vector, which leaves no last axis.
    return (
        result._replace(shape=result.shape.with_axes((*result.shape.axes[:-1], Axis(Role.MANY))))
        if result.shape.gap is None and y.shape.gap is not None
        else result
    )


@operation("einsum", "equation, *xs", APPLIES)
def _einsum(call: Call) -> Value:
    given = call.arguments.value("xs")
    operands = [as_tensor(value) for value in given.values] if isinstance(given, Items) else []
    equation = str(literal(call.arguments.value("equation"))).replace(" ", "")
    found = re.fullmatch(r"([a-zA-Z,.]+)->([a-zA-Z.]*)", equation)
    if found is None or found[1].count(",") + 1 != len(operands):
        return _untracked(operands, call.site)
    terms = found[1].split(",")
    spare = (
        len(one.shape.axes) - len(term) + 3
        for term, one in zip(terms, operands, strict=True)
        if "..." in term and one.shape.gap is None
    )
    dots = "0123456789"[: max(0, next(spare, 1))]
    return contract(
        [term.replace("...", dots) for term in terms],
        operands,
        found[2].replace("...", dots),
        call.site,
    )


def window(
    way: Way, x: Tensor, width: object, stride: object, padding: object, site: Site, by: str = ""
) -> Tensor:
    """A convolution or a pooling window that slides along the steps."""
    padding = padding.lower() if isinstance(padding, str) else padding
    width, stride = (one[0] if isinstance(one, tuple) and one else one for one in (width, stride))
    is_same = stride == 1 and (padding in ("same", "causal") or width == 1)
    is_shorter = (isinstance(stride, int) and stride > 1) or (
        padding == "valid" and isinstance(width, int) and width > 1
    )
    timeline = (
        x.timeline
        if is_same
        else x.timeline.then(Fate.RESIZED if is_shorter else Fate.STRETCHED, site)
    )
    if width == 1:
        shape = x.shape.keeping(Holds.LAST) if is_same and x.shape.steps == 1 else SEQUENCE
        shape = shape.with_axes((*shape.axes[:2], FEATURES))
        return derived([x], site, shape, Kind.COMPUTED)._replace(timeline=timeline)
    mixing = mix(way, x, site, by)
    # Without padding of its own, a window may be kept off the edge by a mask that is cut to fit.
    mixing.reads_edge_only = True
    mixing.crosses_steps = True if padding in ("same", "causal") and width is not UNCLEAR else None
    mixing.side = "left" if padding == "causal" else None
    return after(mixing, SEQUENCE, Kind.COMPUTED)._replace(timeline=timeline)


@operation("conv depthwise_conv", "x, kernel, strides=1, padding='valid'")
@operation(
    "conv1d", "x, kernel, strides, padding", tensorflow="x, kernel, stride, padding", torch="x"
)
def _convolve(call: Call) -> Value:
    if call.library in ("torch", "") or not call.x.is_sequence:
        return _untracked([call.x], call.site)
    stride = call.arguments.given.get("stride") or call.arguments.value("strides")
    result = window(
        Way.CONVOLUTION, call.x, None, literal(stride), call.arguments.literal("padding"), call.site
    )
    return result._replace(timeline=call.x.timeline.then(Fate.STRETCHED, call.site))


@operation("average_pool max_pool", "x, pool_size, strides=None, padding='valid'")
def _pool(call: Call) -> Value:
    if call.library != "keras" or not call.x.is_sequence:
        return _untracked([call.x], call.site)
    width, stride, padding = map(call.arguments.literal, ("pool_size", "strides", "padding"))
    return window(Way.WINDOW, call.x, width, stride or width, padding, call.site)
