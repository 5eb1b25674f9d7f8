"""Every kind of value that the analysis knows. Anything else is the `UNKNOWN` tensor."""

import ast
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, reduce
from typing import NamedTuple

from masklint.analysis.facts.origins import Input
from masklint.analysis.facts.shapes import ANY_SHAPE, SCALAR, Rank, Shape
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNKNOWN, Dependence, Mixing, Tensor
from masklint.analysis.index.classes import Lineage
from masklint.analysis.index.outline import Class, Function
from masklint.analysis.index.project import External, Package

MAX_ITEMS = 64  # Keeps a list that is grown or joined again and again from growing without end.
_MAX_OPTIONS = 8
UNCLEAR = object()  # Stands for the literal value of something that is no literal.


class Constant(NamedTuple):
    value: object
    is_pad_value: bool = False


NONE = Constant(None)


class Count(Constant):
    """The length of a list that is written out. Unlike a setting, it can decide a branch."""


class Slice(NamedTuple):
    lower: Value
    upper: Value
    step: Value


class OneWide(Slice):
    """A slice that takes a single item, as `t : t + 1` does."""


class Items:
    """A list, tuple or dict. When `is_open`, it holds values like these in unknown number."""

    def __init__(
        self, values: Iterable[Value] = (), is_open: bool = False, keys: list[object] | None = None
    ) -> None:
        self.values, self.is_open, self.keys = list(values), is_open, keys

    def get(self, key: object) -> Value:
        if self.keys is not None and key is not UNCLEAR:
            if key in self.keys:
                return self.values[self.keys.index(key)]
            if not self.is_open:
                return UNKNOWN
        if (
            isinstance(key, int)
            and not self.is_open
            and -len(self.values) <= key < len(self.values)
        ):
            return self.values[key]
        return join_all(self.values)


class Stream(NamedTuple):
    """A dataset or a generator."""

    element: Value


class Arguments(NamedTuple):
    positional: list[Value]
    keywords: dict[str, Value]
    is_open: bool = False  # `*args` or `**kwargs` may add others.

    def get(self, index: int | None, *names: str) -> Value | None:
        """An argument by its place or any of its names, or None when it is not given."""
        if index is not None and index < len(self.positional):
            return self.positional[index]
        return next((self.keywords[name] for name in names if name in self.keywords), None)

    @property
    def all(self) -> list[Value]:
        return [*self.positional, *self.keywords.values()]


ANY_ARGUMENTS = Arguments([], {}, is_open=True)


class Signature(NamedTuple):
    positional: tuple[str, ...]
    defaults: dict[str, object]
    rest: str = ""  # The name of `*args`.

    def bind(self, arguments: Arguments) -> Bound:
        values = dict(zip(self.positional, arguments.positional, strict=False))
        if self.rest and len(arguments.positional) > len(self.positional):
            rest = arguments.positional[len(self.positional) :]
            is_one = len(rest) == 1 and isinstance(rest[0], Items)  # `view((2, 3))`
            values[self.rest] = rest[0] if is_one else Items(rest, arguments.is_open)
        return Bound(values | arguments.keywords, self.defaults, arguments.is_open)


@cache
def signature(text: str) -> Signature:
    """Reads parameters that are written as in a `def`, in any order of defaults."""
    positional, defaults, rest = [], {}, None
    for parameter in filter(None, text.split(", ")):
        name, _, default = parameter.partition("=")
        if name[0] == "*":
            rest = name[1:]
        elif rest is None:
            positional.append(name)
        if default:
            defaults[name] = ast.literal_eval(default)
    return Signature(tuple(positional), defaults, rest or "")


class Bound(NamedTuple):
    """A call's arguments, by the names of their parameters."""

    given: dict[str, Value]
    defaults: dict[str, object]
    is_open: bool = False

    def value(self, name: str) -> Value:
        if name in self.given:
            return self.given[name]
        is_default = name in self.defaults and not self.is_open
        return Constant(self.defaults[name]) if is_default else UNKNOWN

    def tensor(self, name: str) -> Tensor:
        return as_tensor(self.value(name))

    def literal(self, name: str) -> object:
        return literal(self.value(name))

    def has(self, name: str) -> bool:
        return name in self.given and literal(self.given[name]) is not None


class Model:
    """What is known of a Keras model, beyond its layers."""

    def __init__(self) -> None:
        self.inputs: Value | None = None  # None until it has been wired up.
        self.output: Value = UNKNOWN
        self.loss: Value | None = None
        self.compiled_at: Site | None = None
        self.scorings: list[Mixing] = []  # The means that its loss takes over steps.

    @cached_property
    def labels(self) -> Tensor:
        return new_input(Input("labels"))


class Builtin:
    """One of a library's own layers, models or loss objects."""

    def __init__(self, kind: External, options: Bound, site: Site) -> None:
        self.kind, self.name, self.options, self.site = kind, kind.last, options, site
        self.layers: list[Value] = []  # Of a Sequential.
        self.is_altered = False  # Its flag or `compute_mask` was set from outside.
        self.is_nested = False  # It is called as a layer of another model.
        self.conditions = site.context.conditions
        self.is_uncertain = False  # Some of its layers are added in a branch.
        self.model = Model()


class Instance:
    """An object of one of the project's classes. `arguments` is None for any such object."""

    def __init__(self, lineage: Lineage, arguments: Arguments | None, site: Site | None) -> None:
        self.lineage, self.arguments, self.site = lineage, arguments, site
        self.attributes: dict[str, Value] = {}
        self.has_run: set[Function] = set()  # The methods that have set attributes up.
        self.is_altered = False
        self.base_arguments = arguments  # What Keras' own `__init__` was given.
        self.model = Model()


class Method(NamedTuple):
    """One of the project's functions, with its `self`."""

    receiver: Instance
    function: Function


class Super(NamedTuple):
    instance: Instance
    after: Class


class Closure:
    """A lambda or an inner function."""

    def __init__(self, node: ast.FunctionDef | ast.Lambda, site: Site) -> None:
        self.node, self.site = node, site
        self.is_called = False


class Partial(NamedTuple):
    function: Value
    arguments: Arguments


class Either(NamedTuple):
    options: tuple[Value, ...]


Value = (
    Tensor
    | Constant
    | Slice
    | Items
    | Stream
    | Builtin
    | Instance
    | Method
    | Super
    | Closure
    | Partial
    | Either
    | External
    | Package
    | Function
    | Class
)
_NUMBER = Tensor(SCALAR)


def new_input(source: Input, shape: Shape = ANY_SHAPE) -> Tensor:
    inputs = frozenset({source})
    shape = shape if shape.gap is None else Shape(shape.axes, Rank(inputs))
    return Tensor(shape, dependence=Dependence(inputs))


def literal(value: Value) -> object:
    """The Python value of a constant or of a tuple of constants, else UNCLEAR."""
    if isinstance(value, Constant):
        return value.value
    if isinstance(value, Items) and not value.is_open and value.keys is None:
        return tuple(item.value if isinstance(item, Constant) else UNCLEAR for item in value.values)
    return UNCLEAR


def number(value: Value | None) -> float | None:
    if isinstance(value, Constant) and isinstance(value.value, int | float):
        return value.value
    return None


def as_tensor(value: Value | None) -> Tensor:
    if isinstance(value, Tensor):
        return value
    return _NUMBER if isinstance(value, Constant) else UNKNOWN


def tensors_in(values: Iterable[Value], depth: int = 3) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, Items) and depth:
            yield from tensors_in(value.values[:MAX_ITEMS], depth - 1)
        elif isinstance(value, Stream) and depth:
            yield from tensors_in([value.element], depth - 1)


def join_all(values: Iterable[Value]) -> Value:
    found = list(values)
    return reduce(join, found) if found else UNKNOWN


def join(first: Value, second: Value, depth: int = 3) -> Value:
    """What is known of a value that depends on which way the program went."""
    if first is second or literal(second) is None:  # Code that uses a value has ruled None out.
        return first
    if literal(first) is None:
        return second
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.join(second)
    if isinstance(first, Constant) and isinstance(second, Constant):
        return first if first == second else UNKNOWN
    if isinstance(first, Tensor | Constant) and isinstance(second, Tensor | Constant):
        return first if isinstance(first, Tensor) else second
    if isinstance(first, Stream) and isinstance(second, Stream) and depth:
        return Stream(join(first.element, second.element, depth - 1))
    if isinstance(first, Items) and isinstance(second, Items) and depth:
        if len(first.values) == len(second.values) and first.keys == second.keys:
            pairs = zip(first.values, second.values, strict=True)
            joined = (join(a, b, depth - 1) for a, b in pairs)
            return Items(joined, first.is_open or second.is_open, first.keys)
        if first.keys is None and second.keys is None:
            return Items((first.values + second.values)[:MAX_ITEMS], is_open=True)
        return UNKNOWN
    for several, other in ((first, second), (second, first)):
        if isinstance(several, Items) and several.values and isinstance(other, Tensor):
            return other.join(as_tensor(several.values[0]))  # `(x, weights) if wanted else x`
    sides = (side.options if isinstance(side, Either) else (side,) for side in (first, second))
    options = {id(option): option for side in sides for option in side}
    return Either(tuple(options.values())) if len(options) <= _MAX_OPTIONS else UNKNOWN
