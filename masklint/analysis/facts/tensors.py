"""The facts about a tensor. Each is small, and has its own way of joining two paths."""

from collections.abc import Iterable
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from masklint.analysis.facts.origins import Input, Mask, Origin, Padding, Side
from masklint.analysis.facts.shapes import ANY_SHAPE, Fill, Holds, Role, Shape, join_shapes
from masklint.analysis.facts.sites import Site
from masklint.analysis.index.classes import Lineage

_MAX_MIXINGS = 16
_MAX_INPUTS = 24


class Kind(IntEnum):
    """What the numbers are. The costs come last, the surest of them at the end."""

    RAW = auto()  # An input, with no arithmetic done to it.
    COMPUTED = auto()
    SOFT = auto()  # Learned or random, so no padding mask whatever its name.
    IDENTITY = auto()
    ONE_HOT = auto()
    PAD_VALUE = auto()  # Named as one, such as `self.pad_id`.
    SHAPE = auto()
    SIZE = auto()
    RANGE = auto()
    COST = auto()  # Of a step. A label of zeros, or a weight, may turn it to zero.
    MATCH = auto()  # Whether two inputs are equal.
    PICKED = auto()  # A score that `one_hot` picks out.
    DISTANCE = auto()  # Between two inputs. It is not zero at a padded step.
    LABEL_COST = auto()  # Of an integer label: one number a step, and never zero.


class Content(NamedTuple):
    kind: Kind = Kind.RAW
    is_non_negative: bool = False
    library: str = ""  # Of the function that last made it.
    dtype: str = ""  # "float" once it has been cast to one.

    @property
    def is_cost(self) -> bool:
        return self.kind >= Kind.COST

    def join(self, other: Content) -> Content:
        return Content(
            max(self.kind, other.kind),
            self.is_non_negative or other.is_non_negative,
            self.library if self.library == other.library else "",
            self.dtype if self.dtype == other.dtype else "",
        )


class Dependence(NamedTuple):
    """What has had a part in a value, and so how padding bears on it."""

    inputs: frozenset[Input] = frozenset()
    masks: frozenset[Origin] = frozenset()
    mixings: tuple[Mixing, ...] = ()
    is_obscured: bool = False  # A mask was applied in a way that was not understood.

    def join(self, other: Dependence) -> Dependence:
        if other is self or other is INDEPENDENT:
            return self
        if self is INDEPENDENT:
            return other
        mixings = self.mixings or other.mixings
        if other.mixings and other.mixings is not mixings:
            mixings = tuple(dict.fromkeys(self.mixings + other.mixings))[-_MAX_MIXINGS:]
        return Dependence(
            self.inputs | other.inputs if len(self.inputs) < _MAX_INPUTS else self.inputs,
            self.masks | other.masks if len(self.masks) < _MAX_INPUTS else self.masks,
            mixings,
            self.is_obscured or other.is_obscured,
        )


INDEPENDENT = Dependence()


class Scale(NamedTuple):
    """How a value that was summed over steps relates to their number."""

    # It is proportional to the padded length to this power, or None if that is not known.
    power: float | None = 0
    total: Mixing | None = None  # It is this reduction's result, at most scaled.
    counted: Mask | None = None  # It is the number, or the share, of real positions.

    def join(self, other: Scale) -> Scale:
        is_one_number = all(one and one.axis is None for one in (self.total, other.total))
        return Scale(
            self.power if self.power == other.power else self.power or other.power or None,
            self.total if self.total is other.total or is_one_number else None,
            self.counted or other.counted,
        )


UNSCALED = Scale()


class Carried(NamedTuple):
    """Keras has a mask attached to the tensor."""

    origin: Origin
    is_certain: bool = True
    is_assumed: bool = False  # The input of a layer that is looked at on its own.


class Dropped(NamedTuple):
    """The tensor's steps had a mask attached once, and have none now."""

    carried: Carried
    site: Site
    layer: str = ""  # The layer that dropped the mask, or "" for a raw operation.
    how: str = "drops the mask"
    custom: Lineage | None = None  # That layer, if the flag alone would mend it.
    is_wired: bool = False  # A functional model still hands it to layers that take `mask`.
    is_stepwise: bool = False  # That layer treats each step alone, so the mask would still fit.


class Unmasked(NamedTuple):
    """No mask was ever attached. `site` is the layer that could have made one."""

    site: Site | None = None
    layer: str = ""
    is_certain: bool = True  # False once it has passed through a layer that is not known.


UNMASKED = Unmasked()
Attached = Carried | Dropped | Unmasked | None


def join_attached(a: Attached, b: Attached) -> Attached:
    if a is None or b is None:
        return None
    if type(a) is type(b):
        return b if isinstance(b, Unmasked) and a == UNMASKED else a
    kept = a if isinstance(a, Dropped) or isinstance(b, Unmasked) else b
    if isinstance(kept, Dropped):
        return kept._replace(carried=kept.carried._replace(is_certain=False))
    return kept._replace(is_certain=False) if isinstance(kept, Carried) else kept


class Fate(IntEnum):
    """What became of a model's or layer's steps. When two values broadcast, the larger wins."""

    UNRELATED = auto()
    POOLED = auto()
    RESIZED = auto()
    REVERSED = auto()
    UNTRACKED = auto()
    STRETCHED = auto()  # Still a sequence, of some length.
    KEPT = auto()


class Timeline(NamedTuple):
    fate: Fate = Fate.UNRELATED
    site: Site | None = None  # Where it was pooled, resized or reversed.

    def then(self, fate: Fate, site: Site) -> Timeline:
        if self.fate in (Fate.UNRELATED, Fate.POOLED):
            return self
        if self.fate is Fate.KEPT or fate in (Fate.POOLED, Fate.STRETCHED, Fate.UNTRACKED):
            is_lost = self.fate is Fate.UNTRACKED
            return self if is_lost else Timeline(fate, site)
        return Timeline(Fate.STRETCHED)  # A second change may undo the first.

    def join(self, other: Timeline) -> Timeline:
        both = {self.fate, other.fate}
        if len(both) == 1 or both == {Fate.POOLED, Fate.UNTRACKED}:
            return min(self, other, key=lambda one: one.fate)
        is_lost = both & {Fate.UNRELATED, Fate.POOLED, Fate.UNTRACKED}
        return Timeline(Fate.UNTRACKED if is_lost else Fate.STRETCHED)


class Tensor(NamedTuple):
    shape: Shape = ANY_SHAPE
    content: Content = Content()
    dependence: Dependence = INDEPENDENT
    scale: Scale = UNSCALED
    attached: Attached = None
    timeline: Timeline = Timeline()
    mask: Mask | None = None  # It is a mask.

    @property
    def kind(self) -> Kind:
        return self.content.kind

    @property
    def inputs(self) -> frozenset[Input]:
        return self.dependence.inputs

    @property
    def paddings(self) -> list[Padding]:
        """How the data that it comes from was padded, in the order of the source."""
        found = [padding for one in self.inputs for padding in one.all_paddings]
        return sorted(
            found,
            key=lambda one: (one.site.position, one.use, one.is_certain),
        )

    @property
    def zeroed(self) -> Fill | None:
        return self.shape.fill(Holds.ZERO)

    @property
    def is_masked(self) -> bool:
        """Whether a mask may have settled what its padded slots hold."""
        return self.dependence.is_obscured or self.shape.fill() is not None

    @property
    def is_sequence(self) -> bool:
        """Whether it still has the steps of a model's or a layer's input."""
        is_gone = self.timeline.fate in (Fate.UNRELATED, Fate.POOLED, Fate.UNTRACKED)
        return self.shape.steps is not None and not is_gone

    @property
    def is_one_id(self) -> bool:
        """Whether, as the input of an `Embedding`, it has one id a row and so no steps."""
        roles = [axis.role for axis in self.shape.axes]
        if self.shape.gap is None and roles[-1:] == [Role.ONE]:
            return self.shape.steps is None
        is_column = roles in ([Role.BATCH, Role.MANY], [Role.BATCH, Role.ONE, Role.MANY])
        return is_column and bool(self.paddings)  # A loop feeds a decoder one step at a time.

    def as_kind(self, kind: Kind, is_non_negative: bool = False) -> Tensor:
        return self._replace(content=Content(kind, is_non_negative, *self.content[2:]))

    def obscured(self) -> Tensor:
        return self._replace(
            dependence=self.dependence._replace(is_obscured=True),
            shape=self.shape.keeping(Holds.LAST),
        )

    def join(self, other: Tensor) -> Tensor:
        mask = self.mask or other.mask
        if mask and self.mask != other.mask:
            use((self, other))
            if self.mask and other.mask:
                mask = min(self.mask, other.mask, key=lambda option: option.origin.evidence)
            elif (other if self.mask else self).kind is not Kind.RAW:  # One path normalises it.
                return self.obscured()._replace(mask=None, scale=Scale(None))
        return Tensor(
            join_shapes(self.shape, other.shape),
            self.content.join(other.content),
            self.dependence.join(other.dependence),
            self.scale.join(other.scale),
            join_attached(self.attached, other.attached),
            self.timeline.join(other.timeline),
            mask,
        )


UNKNOWN = Tensor()


class Way(Enum):
    """A way of mixing the steps of a sequence."""

    SUM = "sum"
    MEAN = "mean"
    MAX = "max"
    MIN = "min"
    SOFTMAX = "softmax"
    SPREAD = "variance"
    OTHER = "reduction"
    FLATTEN = "flattening"
    CONVOLUTION = "convolution"
    WINDOW = "pooling window"
    FIRST = "first step"
    LAST = "last step"
    RECURRENCE = "recurrence"

    @property
    def cure(self) -> str:
        return _CURES.get(self, "Sum over the real steps only, and divide by their number.")


_HIDE = "Set padded steps to a large {} number first, as in `where(mask, scores, {})`."
_CURES = {
    Way.SOFTMAX: _HIDE.format("negative", "-1e9"),
    Way.MAX: _HIDE.format("negative", "-1e9"),
    Way.MIN: _HIDE.format("positive", "1e9"),
    Way.SUM: "Set the padded steps to zero first.",
    Way.FLATTEN: "Set the padded steps to zero first, or pool with `GlobalAveragePooling1D`.",
    Way.CONVOLUTION: "Set the padded steps to zero first, or use `masklint.layers.Conv1D`.",
    Way.WINDOW: "Use the pooling layer of the same name from `masklint.layers`.",
    Way.FIRST: 'Pad on the right, with `padding="post"`.',
    Way.LAST: "Take each row's last real step, as `masklint.layers.LastStep` does.",
    Way.SPREAD: "Take the mean and the variance over the real steps only.",
}
_HARMLESS = {
    Holds.ZERO: (Way.SUM, Way.FLATTEN, Way.CONVOLUTION),
    Holds.LAST: (Way.LAST, Way.MAX, Way.MIN),
    Holds.ONE: (),
    Holds.HUGE: tuple(Way),
    Holds.MARK: tuple(Way),
    Holds.NOTHING: tuple(Way),
}


class Mixing:
    """An operation that may bring the steps of a sequence together."""

    def __init__(self, way: Way, operand: Tensor, site: Site, by: str = "") -> None:
        self.way, self.operand, self.site = way, operand, site
        self.by = by  # The layer or loss that does it, or "" for a raw operation.
        self.axis: object = None  # As written. None is every axis.
        self.crosses_steps: bool | None = True  # None when that is unclear.
        self.fill: Fill | None = None  # What the padded slots that it meets hold.
        self.takes_mask = False  # It would leave them out if it had a mask.
        self.side: Side | None = None  # It meets padding on this side only.
        self.reads_edge_only = False  # It meets only the padding right next to the real steps.
        self.library = ""  # Of the function. Empty for a method or a layer.
        self.is_conditional = site.context.conditions > 0
        self.is_mask_free_path = site.context.is_mask_free_path
        self.is_made_good = False  # Something later takes the padding's part out again.
        self.is_masked_after = False
        self.is_divided = False  # Its result is later divided by the number of real positions.
        self.is_optional = False  # Its result is an extra one, which counts only if it is used.
        self.configured_at = site  # Where its options are given, such as a loss object's.
        self.mask_names: list[str] = []  # Variables that hold the mask of `fill` at this point.

    @property
    def name(self) -> str:
        return self.by or f"a {self.way.value} over time"

    @property
    def entry(self) -> Unmasked | None:
        """Where its steps could have been given a mask. For a nested model that is further out."""
        state = self.operand.attached
        if not isinstance(state, Unmasked):
            return None
        outer = [one.entered_at for one in self.operand.inputs if one.entered_at]
        if not outer or state.layer == "Embedding":
            return state
        return Unmasked(*min(outer, key=lambda one: one[0].node.lineno), state.is_certain)

    @property
    def is_local(self) -> bool:
        """Whether it keeps the steps, or takes just one, so that no mask could be handed to it."""
        is_statistics = self.way in (Way.SPREAD, Way.SUM) and self.by.endswith("Normalization")
        return self.reads_edge_only or self.way in (Way.FIRST, Way.LAST) or is_statistics

    @property
    def known_side(self) -> Side | None:
        sides = {padding.side for padding in self.operand.paddings}
        is_all = all(
            source.all_paddings for source in self.operand.inputs if source.name != "labels"
        )
        return sides.pop() if len(sides) == 1 and is_all else None

    def meets_padding_on(self, side: Side | None) -> bool:
        """Where the side is not known, padding is taken to come last."""
        is_reversed = self.operand.timeline.fate is Fate.REVERSED
        return self.side is None or (self.side == (side or "right")) != is_reversed

    @property
    def reads_padding(self) -> bool:
        """Whether padded slots change its result, on whichever side they meet it."""
        if not self.crosses_steps or self.is_made_good or self.is_mask_free_path:
            return False
        if self.fill is None:
            return not self.operand.dependence.is_obscured
        is_floor = self.way is Way.MAX and self.operand.content.is_non_negative
        is_harmless = self.way in _HARMLESS[self.fill.holds] or self.fill.is_partial
        return not (is_harmless or (is_floor and self.fill.holds is Holds.ZERO))

    @property
    def lets_padding_in(self) -> bool:
        return self.reads_padding and self.meets_padding_on(self.known_side)

    @property
    def counts_padding(self) -> bool:
        """Whether padded slots add nothing to it, and yet it changes with their number."""
        is_zeroed = self.fill is not None and self.fill.holds is Holds.ZERO
        return self.way is Way.MEAN and is_zeroed and bool(self.crosses_steps)


def use(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if tensor.mask:
            tensor.mask.origin.is_used = True


def escape(tensors: Iterable[Tensor]) -> None:
    """These go where they are not followed, and their masks may do their work there."""
    for tensor in tensors:
        if tensor.mask:
            tensor.mask.origin.is_used = True
        for origin in tensor.dependence.masks:
            origin.has_escaped = True
