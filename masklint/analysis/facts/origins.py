"""Where inputs, padding and masks come from."""

from typing import Any, Literal, NamedTuple

from masklint.analysis.facts.sites import Site
from masklint.analysis.heuristics import Evidence

Side = Literal["left", "right"]


class Padding(NamedTuple):
    """Data that was seen being padded."""

    site: Site
    side: Side | None  # None when an option decides.
    value: float | None
    is_certain: bool = True  # False once it has passed through code that was not followed.
    use: str = ""  # "train", "score" or "predict", once a model has been given it.
    shifted_at: Site | None = None  # Where a mean was taken off it, and so off its padding.
    is_last_id: bool = False  # Its value is worked out from a size, as `len(words) - 1` is.
    is_in_model: bool = False  # A layer of the model itself pads it.


class Input:
    """A value that comes from outside: a parameter, a model's input, or an array of data."""

    def __init__(self, name: str, padding: Padding | None = None) -> None:
        self.name = name
        self.paddings = [padding] if padding else []  # A model's input gains one at each `fit`.
        self.is_trained = False  # A model's input that has been given training data of any kind.
        self.picks_steps = False  # It is used as an index, as the lengths of rows would be.
        self.may_be_masked = False  # A nested model's input that is given a masked tensor.
        self.stands_for: set[Input] = set()  # The outer inputs that a nested model is given.
        self.entered_at: tuple[Site, str] | None = None  # The outer model's first layer, if any.
        self._parts: dict[object, Input] = {}

    @property
    def all_paddings(self) -> list[Padding]:
        if not self.stands_for:
            return self.paddings
        return [padding for one in (self, *self.stands_for) for padding in one.paddings]

    def changed(self, **changes: Any) -> Input:
        """The same data, with other facts about its padding."""
        copy = Input(self.name)
        copy.paddings = [padding._replace(**changes) for padding in self.paddings]
        return copy

    def part(self, key: object) -> Input:
        """One item, if this is a list or a dict of tensors."""
        if key not in self._parts:
            self._parts[key] = Input(f"{self.name}[{key}]"[-60:])
            self._parts[key].paddings = self.paddings
        return self._parts[key]


class Origin:
    """Where a mask began. Every reshaped, cast or inverted form of it shares this."""

    def __init__(self, site: Site, evidence: Evidence, marks_real: bool | None) -> None:
        self.site, self.evidence = site, evidence
        self.marks_real = marks_real  # None when it could be either way round.
        self.subject: frozenset[Input] = frozenset()  # What it was computed from.
        self.pad_value: float | None = None
        self.is_threshold = False  # From `> 0` and the like, which also picks out classes.
        self.is_parameter = False
        self.is_written_out = False  # As a list of ones and zeros.
        self.is_attached = False  # Keras supplies it, so it is `(batch, time)`.
        self.is_optional = False  # The code allows for it being None.
        self.is_used = False  # It has reached something other than a new form of itself.
        self.has_escaped = False  # It, or a value made with it, has gone out of sight.
        self.is_foreign = False  # It is used as no `(batch, time)` mask of Keras' could be.


class Mask(NamedTuple):
    origin: Origin
    is_inverted: bool = False

    @property
    def inverse(self) -> Mask:
        return Mask(self.origin, not self.is_inverted)

    @property
    def keeps_real(self) -> bool:
        """Whether it may be true at the real positions, and not at the padding."""
        return self.origin.marks_real is None or self.origin.marks_real != self.is_inverted
