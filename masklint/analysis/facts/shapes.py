"""A tensor's axes: the role of each, and what its padded slots hold."""

from collections.abc import Callable, Iterable
from enum import IntEnum, auto
from typing import NamedTuple

from masklint.analysis.facts.origins import Mask
from masklint.analysis.facts.sites import Site


class Role(IntEnum):
    """When two axes broadcast, the larger wins."""

    ONE = auto()
    MANY = auto()  # Stands for any number of unknown axes. A shape has at most one.
    UNKNOWN = auto()
    FEATURES = auto()
    BATCH = auto()
    STEPS = auto()


class Holds(IntEnum):
    MARK = auto()  # The tensor is a mask, and varies along this axis.
    ZERO = auto()
    ONE = auto()  # As after comparing two zeros.
    HUGE = auto()  # So far from any real value that a softmax, max or min passes it over.
    NOTHING = auto()  # They have been taken out.
    LAST = auto()  # A copy of the last real step, as a masked RNN leaves.


class Fill(NamedTuple):
    """What the padded slots along an axis hold. An axis of steps without one holds junk."""

    holds: Holds
    mask: Mask
    site: Site
    is_partial: bool = False  # On some paths only.
    factor: object = None  # The mask's tensor, while it still lines up with this one.
    spelt_at: Site | None = None  # Where `site` spells that tensor.
    is_product: bool = False  # It was multiplied in, and did not select.

    @property
    def is_by_hand(self) -> bool:
        """Whether the user's own code put it there, and not one of Keras' layers."""
        return self.site is not self.mask.origin.site


class Axis(NamedTuple):
    role: Role
    fill: Fill | None = None


ONE, MANY, UNKNOWN, FEATURES, BATCH, STEPS = (Axis(role) for role in Role)
Combine = Callable[[Fill | None, Fill | None], Fill | None]


class Rank(NamedTuple):
    """A number of axes that is known only as that of some inputs, plus `extra`."""

    inputs: frozenset[object]
    extra: int = 0


class Shape(NamedTuple):
    axes: tuple[Axis, ...] = (MANY,)
    rank: Rank | None = None

    @property
    def gap(self) -> int | None:
        """The place of the unknown axes, or None if every axis is known."""
        for place, axis in enumerate(self.axes):
            if axis.role is Role.MANY:
                return place
        return None

    @property
    def steps(self) -> int | None:
        """The place of the first axis of steps."""
        for place, axis in enumerate(self.axes):
            if axis.role is Role.STEPS:
                return place
        return None

    def fill(self, *holds: Holds) -> Fill | None:
        for axis in self.axes:
            if axis.fill and (not holds or axis.fill.holds in holds):
                return axis.fill
        return None

    def place(self, axis: int) -> int | None:
        """The entry of `axes` that an axis falls on, or None if there is no such axis."""
        gap, count = self.gap, len(self.axes)
        if gap is None:
            return axis % count if -count <= axis < count else None
        return min(axis, gap) if axis >= 0 else max(count + axis, gap)

    def spelt_out(self, lead: int = 0, tail: int = 0) -> Shape:
        """The same shape, with that many first and last axes taken out of the unknown ones."""
        gap = self.gap
        if gap is None or lead + tail > 12:
            return self
        one = (Axis(Role.UNKNOWN, self.axes[gap].fill),)
        before, after = one * (lead - gap), one * (tail - (len(self.axes) - 1 - gap))
        return Shape(
            (*self.axes[:gap], *before, self.axes[gap], *after, *self.axes[gap + 1 :]), self.rank
        )

    def closed(self, count: int = 0) -> Shape:
        """The shape on the assumption that it has `count` axes, or as few more as it can."""
        gap = self.gap
        if gap is None:
            return self
        middle = (Axis(Role.UNKNOWN, self.axes[gap].fill),) * (count + 1 - len(self.axes))
        return Shape((*self.axes[:gap], *middle, *self.axes[gap + 1 :]), self.rank)

    def with_axes(self, axes: Iterable[Axis], added: int = 0) -> Shape:
        """After a change of layout, which no mask that was multiplied in lines up with."""
        moved = (
            Axis(axis.role, axis.fill._replace(factor=None)) if axis.fill else axis for axis in axes
        )
        return Shape(tuple(moved), self.rank and Rank(self.rank.inputs, self.rank.extra + added))

    def refilled(self, change: Callable[[Fill], Fill | None]) -> Shape:
        if not self.fill():
            return self
        return Shape(tuple(Axis(a.role, a.fill and change(a.fill)) for a in self.axes), self.rank)

    def keeping(self, *holds: Holds) -> Shape:
        return self.refilled(lambda fill: fill if fill.holds in holds else None)

    def lost(self) -> Shape:
        """Nothing is known of the layout any more. The padded slots are still somewhere."""
        fill = self.fill(Holds.MARK, Holds.ZERO, Holds.ONE, Holds.HUGE)
        return Shape((Axis(Role.MANY, fill._replace(factor=None)),)) if fill else ANY_SHAPE

    def as_sequence(self) -> Shape:
        """By convention an array of sequences has the batch first and the steps second."""
        if self.steps is not None:
            return self
        shape = self.spelt_out(2)
        if len(shape.axes) < 2:
            return Shape((STEPS,), self.rank)
        first, second, *rest = shape.axes
        return Shape(
            (Axis(Role.BATCH), Axis(Role.STEPS, second.fill or first.fill), *rest), self.rank
        )

    def is_same_as(self, other: Shape) -> bool:
        """Whether neither would be broadcast to fit the other."""
        if any(axis.role is Role.ONE for axis in self.axes + other.axes):
            return False
        if self.rank and other.rank and self.rank.inputs & other.rank.inputs:
            return self.rank.extra == other.rank.extra
        is_known = self.gap is None and other.gap is None and not (self.rank or other.rank)
        return is_known and len(self.axes) == len(other.axes)


ANY_SHAPE, SCALAR = Shape(), Shape(())
SEQUENCE, ROWS = Shape((BATCH, STEPS, FEATURES)), Shape((BATCH, FEATURES))


def broadcast(a: Shape, b: Shape, combine: Combine) -> Shape:
    """Lines two shapes up, and has `combine` say what each pair of fills gives."""
    pairs = _aligned(a, b)
    if pairs is None:
        fill = combine(a.lost().fill(), b.lost().fill())
        return Shape((Axis(Role.MANY, fill),))
    axes = tuple(
        Axis(max(x.role, y.role), combine(x.fill, y.fill) if x.fill or y.fill else None)
        for x, y in pairs
    )
    return Shape(axes, _broadcast_rank(a, b))


def _broadcast_rank(a: Shape, b: Shape) -> Rank | None:
    if not (a.axes and b.axes):
        return a.rank or b.rank
    if a.rank and b.rank and a.rank.extra == b.rank.extra:  # Such as labels and predictions.
        return Rank(a.rank.inputs | b.rank.inputs, a.rank.extra)
    return UNKNOWN_RANK if a.rank or b.rank or a.gap is not None or b.gap is not None else None


UNKNOWN_RANK = Rank(frozenset())


def _aligned(a: Shape, b: Shape) -> list[tuple[Axis, Axis]] | None:
    if a.gap is None and b.gap is None:
        return _aligned_closed(a.axes, b.axes)
    if a.gap is None:
        pairs = _aligned(b, a)
        return pairs and [(y, x) for x, y in pairs]
    assert a.gap is not None
    tail = len(a.axes) - 1 - a.gap
    if b.gap is not None:
        lead, tail = max(a.gap, b.gap), max(tail, len(b.axes) - 1 - b.gap)
        return list(zip(a.spelt_out(lead, tail).axes, b.spelt_out(lead, tail).axes, strict=False))
    has_batch = len(b.axes) > 1 and b.axes[0].role in (Role.BATCH, Role.ONE)
    if (has_batch or b.steps is not None) and len(b.axes) >= len(a.axes) - 1:
        # An axis of length one is there to be stretched, to a length that is not known.
        return [
            (x, UNKNOWN if y.role is x.role is Role.ONE else y)
            for x, y in zip(a.closed(len(b.axes)).axes, b.axes, strict=True)
        ]
    if b.fill():
        return list(zip(a.axes, (*b.axes, *[ONE] * len(a.axes)), strict=False)) if a.gap else None
    return [(axis, ONE) for axis in a.axes]


def _aligned_closed(a: tuple[Axis, ...], b: tuple[Axis, ...]) -> list[tuple[Axis, Axis]] | None:
    if len(a) != len(b) and a and b and a[0].role is b[0].role is Role.BATCH:
        # A rank was assumed and is wrong, as when a layer's input has no axis of features.
        has_steps = any(axis.role is Role.STEPS for axis in min(a, b, key=len))
        if not has_steps:
            return None
        if [axis.role for axis in max(a, b, key=len)] == [axis.role for axis in SEQUENCE.axes]:
            return list(zip(a, b, strict=False))
        a, b = ((ONE, *a[1:]), b) if len(a) < len(b) else (a, (ONE, *b[1:]))
    count = max(len(a), len(b))
    return list(zip((ONE,) * (count - len(a)) + a, (ONE,) * (count - len(b)) + b, strict=True))


def join_shapes(a: Shape, b: Shape) -> Shape:
    if a == b:
        return a
    is_alike = len(a.axes) == len(b.axes) or a.gap is not None or b.gap is not None
    pairs = _aligned(a, b) if is_alike else None
    if pairs is None:
        return Shape((Axis(Role.MANY, _join_fills(a.lost().fill(), b.lost().fill())),))
    axes = tuple(Axis(_join_roles(x.role, y.role), _join_fills(x.fill, y.fill)) for x, y in pairs)
    return Shape(axes, a.rank if a.rank == b.rank else UNKNOWN_RANK)


def _join_roles(a: Role, b: Role) -> Role:
    return max(a, b) if a is b or min(a, b) <= Role.UNKNOWN else Role.UNKNOWN


def _join_fills(a: Fill | None, b: Fill | None) -> Fill | None:
    fill = a or b
    if fill is None or a == b:
        return fill
    is_whole = a and b and a.holds is b.holds and not (a.is_partial or b.is_partial)
    return fill._replace(is_partial=not is_whole, factor=None)
