"""What the analysis can know about a value. Anything it has no facts about is `UNKNOWN`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from masklint.analysis.keras_facts import Cost
from masklint.analysis.names import Evidence
from masklint.analysis.outline import Class, Function
from masklint.analysis.project import External, Package
from masklint.analysis.sites import Site

if TYPE_CHECKING:
    from masklint.analysis.classes import Lineage
    from masklint.analysis.trace import Reduction


class Origin:
    """Where a mask began. Every reshaped, cast or inverted form of it shares this."""

    def __init__(self, site: Site, evidence: Evidence, marks_real: bool | None) -> None:
        self.site, self.evidence = site, evidence
        self.marks_real = marks_real  # None when it could be either way round.
        self.subject: frozenset[object] = frozenset()  # The inputs it was computed from.
        self.pad_value: object = None
        self.is_threshold = False  # From `> 0` and the like, which also picks out classes.
        self.is_parameter = False
        self.is_attached = False  # Keras supplies it, so it is `(batch, time)`.
        self.is_used = False  # It has reached something other than a new form of itself.
        self.is_unread = False  # The variable that last took it has not been read since.
        self.is_product_unread = False  # Nor has the one that last took values masked by it.


class Layout(Enum):
    STEPS = auto()  # `(batch, time)`, apart from the axes counted in `before` and `after`.
    ELEMENTS = auto()  # The shape of whatever it was compared from or is applied to.
    LOST = auto()


class Mask(NamedTuple):
    origin: Origin
    layout: Layout
    is_inverted: bool = False
    before: int = 0  # Axes added between batch and time.
    after: int = 0  # Axes added after time.

    @property
    def is_plain(self) -> bool:
        """Whether it still has the shape that it was made with."""
        return self.layout is not Layout.LOST and not self.before + self.after

    @property
    def is_over_steps(self) -> bool:
        """Whether it is known to describe sequences, and not just any array."""
        return self.layout is Layout.STEPS or bool(
            self.after and self.origin.evidence > Evidence.VAGUE
        )

    @property
    def keeps_real(self) -> bool:
        """Whether multiplying by it may zero the padding, and not the real steps."""
        return self.origin.marks_real is None or self.origin.marks_real != self.is_inverted


class Zeroing(NamedTuple):
    """Padded positions hold zero, and are still there."""

    mask: Mask
    site: Site
    factor: Tensor | None  # The mask as it was multiplied in. None after a `where`.
    factor_site: Site | None = None  # Where `site` spells that factor.
    is_partial: bool = False  # On some paths only.


class Live(NamedTuple):
    """Keras has a mask attached to the tensor."""

    origin: Site
    is_certain: bool = True
    is_assumed: bool = False  # The input of a layer that is looked at on its own.


class Lost(NamedTuple):
    """The tensor's padded steps were masked once, and are not now."""

    live: Live
    site: Site
    layer: str = ""  # The layer that dropped the mask, or "" for a raw operation.
    how: str = "drops the mask"
    custom: Lineage | None = None  # That layer, if the flag alone would mend it.


class Bare(Enum):
    """It certainly has no mask attached."""

    BARE = auto()


BARE = Bare.BARE


class Steps(IntEnum):
    """What became of a layer's time axis. When two values broadcast, the larger wins."""

    UNRELATED = 0
    POOLED = 1
    RESIZED = 2
    REVERSED = 3
    UNTRACKED = 4
    MOVED = 5  # Still a sequence, on some axis.
    STRETCHED = 6  # Still axis 1, of some length.
    KEPT = 7


class Tensor(NamedTuple):
    mask: Mask | None = None  # It is a mask.
    zeroed: Zeroing | None = None
    penalty: Mask | None = None  # Padded positions hold a huge negative number.
    counts: Mask | None = None  # It is the number, or the share, of real positions.
    has_count: bool = False  # A count of real positions, or a masked total, had a part in it.
    is_touched: bool = False  # Some mask had a part in it.
    total: Reduction | None = None  # It is the result of this reduction.
    upstream: tuple[Reduction, ...] = ()  # The latest reductions that had a part in it.
    cost: Cost | None = None
    reduced_at: Site | None = None  # It is a loss that was averaged to one number there.
    zeroed_match: Zeroing | None = None  # It compares values whose padding was zeroed.
    inputs: frozenset[object] = frozenset()  # The parameters and variables it came from.
    is_raw: bool = True  # No arithmetic lies between it and its inputs.
    is_soft: bool = False  # Learned, random or one-hot, so no padding mask whatever its name.
    is_non_negative: bool = False
    is_size: bool = False  # It comes from a shape.
    is_length: bool = False  # A size that takes in the time axis, padding and all.
    is_pad_value: bool = False  # Named as one, such as `self.pad_id`.
    is_range: bool = False
    is_pairwise: bool = False  # Scores of steps against steps.
    library: str = ""  # Of the function that last made it.
    carried: Live | Lost | Bare | None = None
    steps: Steps = Steps.UNRELATED
    steps_changed_at: Site | None = None
    rank: int | None = None

    @property
    def has_time_on_axis_1(self) -> bool:
        return self.is_sequence and self.steps is not Steps.MOVED

    @property
    def is_sequence(self) -> bool:
        return self.steps not in (Steps.UNRELATED, Steps.POOLED, Steps.UNTRACKED)


UNKNOWN = Tensor()


class Constant(NamedTuple):
    value: object
    is_pad_value: bool = False


NONE = Constant(None)
UNCLEAR = object()  # Stands for the literal value of something that is no literal.


MAX_ITEMS = 64  # Keeps a list that is grown or joined again and again from growing without end.


class Items:
    """A list, tuple or dict. When `is_open`, it holds values like these in unknown number."""

    def __init__(self, values: Iterable[Value] = (), is_open: bool = False) -> None:
        self.values, self.is_open = list(values), is_open
        self.keys: list[object] | None = None  # A dict's keys, beside its values.


class Arguments(NamedTuple):
    positional: list[Value]
    keywords: dict[str, Value]
    is_open: bool = False  # `*args` or `**kwargs` may add others.

    def get(self, index: int | None, *names: str) -> Value | None:
        """An argument by its place or any of its names, or None when it is not given."""
        if index is not None and index < len(self.positional):
            return self.positional[index]
        return next((self.keywords[name] for name in names if name in self.keywords), None)

    def constant(self, index: int | None, *names: str, default: object = None) -> object:
        """The argument's literal value, `default` when it is not given, or UNCLEAR."""
        value = self.get(index, *names)
        if value is None:
            return UNCLEAR if self.is_open else default
        return literal(value)

    @property
    def all(self) -> list[Value]:
        return [*self.positional, *self.keywords.values()]


class Builtin:
    """One of a library's own layers, models or loss objects."""

    def __init__(self, kind: External, arguments: Arguments, site: Site) -> None:
        self.kind, self.arguments, self.site = kind, arguments, site
        self.layers: list[Value] = []  # Of a Sequential.
        self.is_altered = False  # Its flag or `compute_mask` was set from outside.
        self.conditions = site.frame.conditions
        self.is_uncertain = False  # Some of those layers are added in a branch.
        self.counts_every_step = False  # Compiled with a loss that only an attached mask restrains.


class Instance:
    """An object of one of the project's classes. `arguments` is None for any such object."""

    def __init__(self, lineage: Lineage, arguments: Arguments | None, site: Site | None) -> None:
        self.lineage, self.arguments, self.site = lineage, arguments, site
        self.attributes: dict[str, Value] = {}
        self.is_initialised = self.is_altered = False
        self.base_arguments: Arguments | None = None  # What Keras' own `__init__` was given.
        self.counts_every_step = False


class Method(NamedTuple):
    """One of the project's functions, with its `self`."""

    receiver: Instance
    function: Function


class Super(NamedTuple):
    instance: Instance
    after: Class


class Closure:
    """A lambda or an inner function."""

    def __init__(self, site: Site, name: str) -> None:
        self.site, self.name = site, name
        self.is_called = False


class Either(NamedTuple):
    options: tuple[Value, ...]


Value = (
    Tensor
    | Constant
    | Items
    | Builtin
    | Instance
    | Method
    | Super
    | Closure
    | Either
    | External
    | Package
    | Function
    | Class
)


def literal(value: Value) -> object:
    """The Python value of a constant or of a tuple of constants, else UNCLEAR."""
    if isinstance(value, Items) and not value.is_open and value.keys is None:
        return tuple(item.value if isinstance(item, Constant) else UNCLEAR for item in value.values)
    return value.value if isinstance(value, Constant) else UNCLEAR


def number(value: Value | None) -> float | None:
    if isinstance(value, Constant) and isinstance(value.value, int | float):
        return value.value
    return None


def tensors_in(values: Iterable[Value], depth: int = 3) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, Items) and depth:
            yield from tensors_in(value.values[:50], depth - 1)


def as_tensor(value: Value | None) -> Tensor:
    return value if isinstance(value, Tensor) else UNKNOWN
