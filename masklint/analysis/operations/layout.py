"""Reshaping, transposing and the like, which move numbers and change none."""

import ast

from masklint.analysis.facts.shapes import (
    BATCH,
    FEATURES,
    ONE,
    SCALAR,
    UNKNOWN,
    Holds,
    Role,
    Shape,
    broadcast,
)
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNMASKED, Fate, Kind, Tensor, Way
from masklint.analysis.facts.values import (
    UNCLEAR,
    Items,
    Value,
    as_tensor,
    literal,
    number,
    tensors_in,
)
from masklint.analysis.operations import masks
from masklint.analysis.operations.elementwise import size_of
from masklint.analysis.operations.reductions import after, axis_of, mix
from masklint.analysis.operations.registry import (
    Call,
    derived,
    operation,
    stripped,
)


def laid_out(tensor: Tensor, shape: Shape, site: Site, fate: Fate = Fate.KEPT) -> Tensor:
    """A new tensor with the same numbers in it."""
    if fate is Fate.KEPT and tensor.shape.steps is not None and shape.steps is None:
        fate = Fate.UNTRACKED
    timeline = tensor.timeline if fate is Fate.KEPT else tensor.timeline.then(fate, site)
    attached = stripped([tensor], site)
    if fate is Fate.POOLED and attached:
        attached = UNMASKED
    if tensor.shape.fill() and not shape.fill():
        tensor = tensor.obscured() if fate is not Fate.POOLED or tensor.mask else tensor
    return tensor._replace(shape=shape, timeline=timeline, attached=attached)


def lost(tensor: Tensor, site: Site) -> Tensor:
    fate = Fate.KEPT if tensor.timeline.fate is Fate.POOLED else Fate.UNTRACKED
    return laid_out(tensor, tensor.shape.lost(), site, fate)


def expand(tensor: Tensor, axis: object, site: Site) -> Tensor:
    if not isinstance(axis, int):
        return lost(tensor, site)
    shape = tensor.shape.spelt_out(max(axis, 0), max(-axis - 1, 0))
    shape = tensor.shape.closed(axis if axis >= 0 else 0) if tensor.mask else shape
    place = axis if axis >= 0 else len(shape.axes) + 1 + axis
    if not 0 <= place <= len(shape.axes):
        masks.mark_foreign(tensor)
        return lost(tensor, site)
    return laid_out(
        tensor, shape.with_axes((*shape.axes[:place], ONE, *shape.axes[place:]), 1), site
    )


@operation("expand_dims unsqueeze", "x, axis=-1")
def _expand(call: Call) -> Value:
    return expand(call.x, axis_of(call), call.site)


@operation("squeeze", "x, axis=None")
def _squeeze(call: Call) -> Value:
    x, axis = call.x, axis_of(call)
    shape = x.shape.spelt_out(axis + 1, -axis) if isinstance(axis, int) else x.shape
    place = shape.place(axis) if isinstance(axis, int) else None
    if place is None or shape.axes[place].role is Role.STEPS:
        if not any(one.role is Role.ONE for one in shape.axes):
            masks.mark_foreign(x)
        return lost(x, call.site)
    return laid_out(x, shape.with_axes(shape.axes[:place] + shape.axes[place + 1 :], -1), call.site)


def reshape(tensor: Tensor, target: Value, site: Site, by: str = "") -> Tensor:
    sizes = target.values if isinstance(target, Items) and not target.is_open else None
    sizes = [target] if number(target) is not None else sizes
    shape = tensor.shape.closed() if tensor.mask else tensor.shape
    if not sizes or shape.steps is None or [one.role for one in shape.axes].count(Role.STEPS) > 1:
        return lost(tensor, site)
    steps = shape.axes[shape.steps]
    if len(sizes) == 1:
        return laid_out(tensor, shape.with_axes([steps])._replace(rank=None), site, Fate.UNTRACKED)
    wide = [place for place, size in enumerate(sizes) if number(size) != 1]
    measured = [
        p
        for p in wide
        if as_tensor(sizes[p]).kind is Kind.SIZE and as_tensor(sizes[p]).scale.power == 1
    ]
    own = [one for one in shape.axes if one.role is not Role.ONE]
    if len(measured) == 1 and (measured[0] > 0 or len(sizes) > 2):
        place = measured[0]
    elif shape.gap is None and len(wide) == len(own) == 2 and shape.steps:
        place = wide[1]
    elif (
        shape.steps == 1
        and len(sizes) > 2
        and number(sizes[1]) != 1
        and number(sizes[0]) != -1
        and number(sizes[1]) in (-1, None)
    ):
        place = 1  # As when features are split into heads.
    elif len(sizes) == 2 and number(sizes[0]) == -1 and shape.axes[-1] is not steps:
        flat = shape.with_axes([steps, FEATURES])._replace(rank=None)
        return laid_out(tensor, flat, site, Fate.UNTRACKED)
    elif len(sizes) == 2 and number(sizes[1]) == -1 and tensor.is_sequence and len(own) > 2:
        return lost(tensor, site) if _joins_rows_and_steps(site) else flatten(tensor, site, by)
    else:
        return lost(tensor, site)
    axes = [
        steps if p == place else ONE if p not in wide else BATCH if p == 0 else FEATURES
        for p in range(len(sizes))
    ]
    return laid_out(tensor, Shape().with_axes(axes), site)


def _joins_rows_and_steps(site: Site) -> bool:
    """`reshape(x, [rows * steps, -1])` keeps each step to itself."""
    lists = (
        getattr(node, "elts", None) or getattr(node, "args", ()) for node in ast.walk(site.node)
    )
    firsts = (sizes[-2] for sizes in lists if isinstance(sizes, list) and len(sizes) > 1)
    return any(isinstance(size, ast.BinOp) and isinstance(size.op, ast.Mult) for size in firsts)


def flatten(tensor: Tensor, site: Site, by: str) -> Tensor:
    result = after(mix(Way.FLATTEN, tensor, site, by), tensor.shape)
    return laid_out(result, Shape((BATCH, FEATURES)), site, Fate.POOLED)


@operation("reshape view", "x, *shape")
def _reshape(call: Call) -> Value:
    return reshape(call.x, call.arguments.value("shape"), call.site)


@operation("flatten ravel", "x", torch="x, start_dim=0, end_dim=-1")
def _flatten(call: Call) -> Value:
    x, start = call.x, call.arguments.literal("start_dim") if len(call.all) > 1 else 0
    if start == 0 and "end_dim" not in call.arguments.given:
        return reshape(x, Items([Tensor(SCALAR)]), call.site)
    if (
        isinstance(start, int)
        and x.shape.steps is not None
        and start > x.shape.steps
        and x.shape.gap is None
    ):
        return laid_out(
            x, x.shape.with_axes((*x.shape.axes[:start], FEATURES))._replace(rank=None), call.site
        )
    return lost(x, call.site)


def permute(tensor: Tensor, order: object, site: Site) -> Tensor:
    if not isinstance(order, tuple) or not all(isinstance(one, int) for one in order):
        return lost(tensor, site)
    shape = tensor.shape.closed(len(order))
    if sorted(one + len(order) * (one < 0) for one in order) != list(range(len(shape.axes))):
        masks.mark_foreign(tensor)
        return lost(tensor, site)
    return laid_out(tensor, shape.with_axes(shape.axes[one] for one in order), site)


@operation("permute permute_dimensions", "x, *perm")
@operation("transpose", "x, *perm", torch="x, axis1, axis2", tensorflow="x, perm=None")
@operation("swapaxes", "x, axis1, axis2")
@operation("moveaxis movedim", "x, source, destination")
@operation("matrix_transpose")
def _transpose(call: Call) -> Value:
    given = call.arguments.given
    order = literal(given.get("perm") or given.get("axis") or Items())
    if order != () and order is not None and "axis1" not in given:
        return permute(call.x, order, call.site)
    pair = [literal(value) for value in call.all[1:]]
    if call.name == "matrix_transpose":
        pair = [-1, -2]
    axes = list(call.x.shape.axes)
    if call.x.shape.gap is not None or not all(
        isinstance(one, int) and -len(axes) <= one < len(axes) for one in pair
    ):
        return lost(call.x, call.site)
    places = [one % len(axes) for one in pair if isinstance(one, int)]
    if len(places) != 2:
        axes.reverse()
    elif call.name.startswith("move"):
        axes.insert(places[1], axes.pop(places[0]))
    else:
        axes[places[0]], axes[places[1]] = axes[places[1]], axes[places[0]]
    return laid_out(call.x, call.x.shape.with_axes(axes), call.site)


def along_steps(tensor: Tensor, axis: object, fate: Fate, site: Site) -> Tensor:
    """The result of an operation that changes `axis`, which may or may not be the steps."""
    axes = axis if isinstance(axis, tuple) else (axis,)
    places = [tensor.shape.place(one) if isinstance(one, int) else None for one in axes]
    if None in places:
        return lost(tensor, site)
    shape = tensor.shape.with_axes(tensor.shape.axes)
    return laid_out(tensor, shape, site, fate if shape.steps in places else Fate.KEPT)


def _stretched(tensor: Tensor, site: Site) -> Tensor:
    axes = (UNKNOWN if axis.role is Role.ONE else axis for axis in tensor.shape.axes)
    return laid_out(tensor, tensor.shape.with_axes(axes), site)


@operation("broadcast_to expand expand_as")
def _broadcast(call: Call) -> Value:
    is_lined_up = any(axis.role is Role.ONE for axis in call.x.shape.axes)
    result = _stretched(call.x, call.site) if is_lined_up else lost(call.x, call.site)
    return (
        result._replace(timeline=call.x.timeline.then(Fate.UNTRACKED, call.site))
        if result.timeline.fate is not Fate.POOLED
        else result._replace(timeline=Tensor().timeline)
    )


@operation("tile", "x, *repeats")
@operation("repeat repeat_elements repeat_interleave", "x, repeats, axis=None", torch="x, *repeats")
def _repeat(call: Call) -> Value:
    x, times, axis = call.x, call.arguments.value("repeats"), call.arguments.given.get("axis")
    if x.timeline.fate is Fate.POOLED:  # It may be stretched back to the steps.
        return lost(x, call.site)._replace(timeline=Tensor().timeline)
    if (
        isinstance(times, Items)
        and len(times.values) == len(x.shape.axes)
        and call.name != "repeat_interleave"
        and axis is None
    ):
        count = 1 if x.shape.steps is None else number(times.values[x.shape.steps])
        return _stretched(x, call.site) if count == 1 else lost(x, call.site)
    if axis is None:
        return lost(x, call.site)
    return along_steps(_stretched(x, call.site), literal(axis), Fate.RESIZED, call.site)


def concatenate(items: Value, axis: object, site: Site) -> Tensor:
    parts = list(tensors_in([items])) or [Tensor()]
    if any(part.mask for part in parts) and all(part.mask or not part.inputs for part in parts):
        first = next(part for part in parts if part.mask)
        return first._replace(
            dependence=derived([p._replace(mask=None) for p in parts], site, SCALAR).dependence
        )
    if all(part.kind in (Kind.SHAPE, Kind.SIZE) or not part.inputs for part in parts) and any(
        part.kind is Kind.SHAPE for part in parts
    ):
        return size_of(parts[0], UNCLEAR)
    shape = parts[0].shape
    for part in parts[1:]:
        shape = broadcast(
            shape, part.shape, lambda a, b: a if a and b and a.holds is b.holds else None
        )
    is_raw = all(part.kind is Kind.RAW for part in parts)
    result = derived(
        parts,
        site,
        shape,
        Kind.RAW if is_raw and len(parts) and all(p.paddings for p in parts) else None,
    )
    if any(part.shape.fill(Holds.MARK, Holds.HUGE) for part in parts) and not shape.fill():
        result = result.obscured()
    return along_steps(result, axis, Fate.RESIZED, site)._replace(attached=result.attached)


@operation("concat concatenate cat", "xs, axis=0", backend="xs, axis=-1")
def _concatenate(call: Call) -> Value:
    return concatenate(call.arguments.value("xs"), axis_of(call), call.site)


@operation("vstack", "xs")
def _more_rows(call: Call) -> Value:
    return concatenate(call.arguments.value("xs"), 0, call.site)


@operation("split chunk", "x, parts, axis=0", tensorflow="value, parts, axis=0")
def _split(call: Call) -> Value:
    x = as_tensor(call.all[0] if call.all else None)
    return Items([along_steps(x, axis_of(call), Fate.RESIZED, call.site)], is_open=True)


@operation("reverse flip", "x, axis=None", torch="x, *axis")
def _reverse(call: Call) -> Value:
    return along_steps(call.x, call.arguments.literal("axis"), Fate.REVERSED, call.site)


@operation("pad", "x, pad_width", tensorflow="x, paddings", torch="x, pad")
def _pad(call: Call) -> Value:
    x, widths = call.x, call.all[1] if len(call.all) > 1 else None
    if (
        not isinstance(widths, Items)
        or x.shape.steps is None
        or len(widths.values) <= x.shape.steps
    ):
        return lost(x, call.site)
    width = literal(widths.values[x.shape.steps])
    if not isinstance(width, tuple):
        return lost(x, call.site)
    return along_steps(x, x.shape.steps, Fate.KEPT if width == (0, 0) else Fate.RESIZED, call.site)
