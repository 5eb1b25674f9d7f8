"""Indexing, slicing and selecting by a mask."""

from collections.abc import Sequence

from masklint.analysis.facts.events import Pick, Unpacking
from masklint.analysis.facts.shapes import (
    ANY_SHAPE,
    MANY,
    ONE,
    SCALAR,
    Axis,
    Fill,
    Holds,
    Rank,
    Role,
    Shape,
)
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNMASKED, Fate, Kind, Scale, Tensor, Way
from masklint.analysis.facts.values import (
    Constant,
    OneWide,
    Slice,
    Value,
    as_tensor,
    literal,
    number,
    tensors_in,
)
from masklint.analysis.operations import masks
from masklint.analysis.operations.arithmetic import unclear
from masklint.analysis.operations.elementwise import one_hot, size_of
from masklint.analysis.operations.layout import laid_out, lost
from masklint.analysis.operations.reductions import after, axis_of, mix
from masklint.analysis.operations.registry import (
    APPLIES,
    Call,
    opaque,
    operation,
)

_INDEX_KINDS: dict[object, str] = {None: "new", ...: "..."}
_ENDS: dict[object, Way] = {0: Way.FIRST, -1: Way.LAST}


def _is_whole(part: Slice) -> bool:
    """An upper bound from a shape most often restates the length."""
    is_length = (
        as_tensor(part.upper).kind is Kind.SIZE and not as_tensor(part.upper).dependence.masks
    )
    from_start = literal(part.lower) in (None, 0) and literal(part.step) in (None, 1)
    return from_start and (literal(part.upper) is None or is_length)


def selected(tensor: Tensor, selector: Tensor, site: Site) -> Tensor:
    """As in `values[mask]`, which takes the padding out."""
    result = opaque([tensor, selector]).obscured()._replace(attached=UNMASKED)
    if not (selector.mask and selector.mask.keeps_real and tensor.scale.power == 0):
        return result
    rest = Axis(Role.UNKNOWN, Fill(Holds.NOTHING, selector.mask, site))
    return result._replace(shape=Shape((rest, MANY)), scale=Scale()).as_kind(
        max(tensor.kind, Kind.COMPUTED)
    )


@operation("boolean_mask masked_select", "x, mask", APPLIES)
def _select(call: Call) -> Value:
    return selected(call.x, call.arguments.tensor("mask"), call.site)


def index(tensor: Tensor, parts: Sequence[Value], site: Site) -> Tensor:
    bounds = [b for part in parts for b in (part if isinstance(part, Slice) else (part,))]
    selectors = [one for one in tensors_in(bounds) if one.dependence.masks or one.is_masked]
    if selectors:
        return selected(tensor, selectors[0] if len(parts) == 1 else opaque(selectors), site)
    if tensor.kind is Kind.IDENTITY and len(parts) == 1:
        return one_hot(as_tensor(parts[0]), site)
    if tensor.kind is Kind.SHAPE:
        return (
            tensor._replace(shape=ANY_SHAPE)
            if isinstance(parts[0], Slice)
            else size_of(tensor, literal(parts[0]))
        )
    kinds = [":" if isinstance(p, Slice) else _INDEX_KINDS.get(literal(p), "pick") for p in parts]
    if kinds == ["pick"]:
        return element(tensor, parts[0], site)
    taken = kinds.count(":") + kinds.count("pick")
    if "..." in kinds:
        lead = len([kind for kind in kinds[: kinds.index("...")] if kind != "new"])
        shape = tensor.shape.spelt_out(lead, taken - lead)
    else:
        shape = tensor.shape.spelt_out(taken)
    if tensor.mask and "new" in kinds:  # A mask gets its further axes just where it is used.
        shape = shape.closed()
    if taken > len(shape.axes) - (shape.gap is not None) or kinds.count("...") > 1:
        masks.mark_foreign(tensor)
        return lost(tensor, site)
    remaining, axes, fate = list(shape.axes), [], Fate.KEPT
    steps, end, is_stepping = None, None, False
    for kind, part in zip(kinds, parts, strict=True):
        if kind == "new":
            axes.append(ONE)
        elif kind == "...":
            count = len(shape.axes) - taken
            axes, remaining = axes + remaining[:count], remaining[count:]
        else:
            place, axis = len(shape.axes) - len(remaining), remaining.pop(0)
            if kind == "pick" and place == 1 and number(part) is not None:
                site.record(Pick(site))
            if kind == ":":
                axes.append(axis)
            if axis.role is Role.STEPS and place == shape.steps:
                fate, is_stepping = _fate_of(part), _is_current_step(part)
                steps, end = axis, _end_taken(part)
                if kind == ":" and (end or isinstance(part, OneWide)):
                    axes[-1] = ONE
    added = kinds.count("new") - kinds.count("pick")
    result = laid_out(tensor, shape.with_axes(axes + remaining, added), site, fate)
    # In a loop the sequence is being generated, so its last step is the newest one.
    is_generating = any(context.loops for context in site.context.stack)
    if is_generating and is_stepping and tensor.timeline.fate is not Fate.UNRELATED:
        return result._replace(attached=None)  # No layer that is given one step can mix steps.
    if end is Way.FIRST and tensor.timeline.fate is not Fate.KEPT:
        end = None  # A step may have been put in front, such as a class token.
    if steps and end and tensor.is_sequence and not (tensor.mask or is_generating):
        mixing = mix(end, tensor, site, axes=[steps])
        mixing.side, mixing.axis = "right" if end is Way.LAST else "left", 1
        return result._replace(dependence=after(mixing, SCALAR).dependence)
    if fate is Fate.POOLED and tensor.paddings and tensor.kind is Kind.RAW:
        return Tensor(result.shape)  # One column of padded data, such as the next word.
    return result


def _end_taken(part: Value) -> Way | None:
    if not isinstance(part, Slice):
        return _ENDS.get(number(part))
    return Way.LAST if tuple(map(literal, part)) == (-1, None, None) else None


def _is_current_step(part: Value) -> bool:
    """Whether it may be the `t` or `t : t + 1` of a loop over the steps."""
    bounds = part[:2] if isinstance(part, Slice) else (part,)
    return not any(isinstance(bound, Constant) for bound in bounds)


def _fate_of(part: Value) -> Fate:
    if not isinstance(part, Slice):
        return Fate.UNTRACKED if number(part) is None else Fate.POOLED
    if _is_whole(part):
        return Fate.KEPT
    return Fate.REVERSED if number(part.step) == -1 else Fate.RESIZED


def element(tensor: Tensor, key: Value, site: Site) -> Tensor:
    """One item of what may be a list or a dict of tensors, or some rows of an array."""
    label = literal(key)
    if tensor.kind is Kind.SHAPE:
        return size_of(tensor, label)
    if tensor.kind is Kind.RAW:
        site.record(Unpacking(tensor))
    if tensor.mask or tensor.timeline.fate is Fate.POOLED or tensor.kind is Kind.SIZE:
        return tensor
    if tensor.paddings and tensor.timeline.fate is Fate.UNRELATED:
        return tensor._replace(shape=Shape().as_sequence())
    if tensor.kind is not Kind.RAW or tensor.zeroed:
        return (
            lost(tensor, site).obscured()._replace(attached=None, scale=Scale())
            if tensor.is_masked
            else lost(tensor, site)._replace(attached=None, scale=Scale())
        )
    inputs = frozenset(
        one.part(label if isinstance(label, int | str) else "") for one in tensor.inputs
    )
    item = tensor._replace(dependence=tensor.dependence._replace(inputs=inputs), attached=None)
    if label == 0 and tensor.is_sequence:
        return item
    timeline = tensor.timeline.then(Fate.UNTRACKED, site)
    return item._replace(shape=Shape(rank=Rank(inputs)), timeline=timeline)


@operation(
    "take_along_axis take_along_dim",
    "x, indices, axis=None",
    numpy="x, indices, axis=-1",
    jax="x, indices, axis=-1",
)
@operation("gather", "x, indices", torch="x, axis, indices")
def _gather(call: Call) -> Value:
    x, labels = call.x, call.arguments.tensor("indices")
    is_cost = (
        axis_of(call) in (-1, 2) and labels.kind is Kind.RAW and x.timeline.fate is Fate.UNRELATED
    )
    if not (is_cost and labels.inputs and x.inputs and not x.is_masked and not labels.mask):
        for source in labels.inputs - x.inputs if x.is_sequence else ():
            source.picks_steps = True
        return opaque(call.all)
    result = unclear(
        [labels._replace(shape=labels.shape.keeping())], call.site
    )  # Each label's score.
    result = result._replace(dependence=result.dependence.join(x.dependence))
    return result.as_kind(Kind.LABEL_COST)
