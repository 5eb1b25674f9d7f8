"""Lists, dicts and datasets, and Python's built-in functions on them."""

from collections.abc import Callable

from masklint.analysis.facts.tensors import UNKNOWN, escape
from masklint.analysis.facts.values import (
    MAX_ITEMS,
    NONE,
    UNCLEAR,
    Arguments,
    Items,
    Stream,
    Value,
    join,
    literal,
    tensors_in,
)
from masklint.analysis.operations.data import element_of
from masklint.analysis.operations.registry import opaque

_SAME_ELEMENTS = frozenset(
    {"batch", "shuffle", "cache", "prefetch", "repeat", "take", "skip", "filter", "shard"}
    | {"with_options", "as_numpy_iterator", "concatenate", "snapshot"}
)


def items_method(items: Items, name: str, arguments: Arguments, is_repeated: bool) -> Value:
    escape(tensors_in(arguments.all))
    if name in ("append", "extend", "insert", "add") and arguments.positional:
        added = arguments.positional[-1]
        if len(items.values) < MAX_ITEMS and items.keys is None:
            items.values += (
                added.values if name == "extend" and isinstance(added, Items) else [added]
            )
        items.is_open |= is_repeated or name != "append"
        return NONE
    if name == "values":
        return Items(items.values, items.is_open)
    if name == "items":
        return Items((Items([UNKNOWN, value]) for value in items.values), items.is_open)
    if name in ("get", "pop"):
        return items.get(literal(arguments.get(0) or UNKNOWN))
    items.is_open = True
    return opaque([items])


def store_item(items: Items, key: object, value: Value) -> None:
    if items.keys is not None and key is not UNCLEAR and key in items.keys:
        items.values[items.keys.index(key)] = value
    elif len(items.values) < MAX_ITEMS:
        items.values.append(value)
        items.is_open |= items.keys is None or key is UNCLEAR
        if items.keys is not None:
            items.keys = [*items.keys, key]


def joined_lists(operator: str, left: Value, right: Value) -> Items:
    lists = [side for side in (left, right) if isinstance(side, Items)]
    escape(tensors_in(lists))
    is_whole = operator == "+" and len(lists) == 2 and not any(one.is_open for one in lists)
    return Items([value for side in lists for value in side.values][:MAX_ITEMS], not is_whole)


def dataset_method(
    dataset: Value, name: str, arguments: Arguments, call: Callable[[Value, Arguments], Value]
) -> Value | None:
    """None for a method that is not known here."""
    if name == "map" and arguments.all:
        element = element_of(dataset)
        if isinstance(element, Items) and element.keys is None:
            given = Arguments(list(element.values), {})
        elif isinstance(dataset, Stream) and (
            isinstance(element, Items) or any(one.paddings for one in tensors_in([element]))
        ):
            given = Arguments(
                [element] * (1 if isinstance(element, Items) else 2), {}, is_open=True
            )
        else:
            given = Arguments([], {}, is_open=True)
        return Stream(call(arguments.all[0], given))
    return dataset if isinstance(dataset, Stream) and name in _SAME_ELEMENTS else None


def builtin(name: str, arguments: Arguments) -> Value | None:
    """None for a function that is not known here."""
    first = arguments.get(0)
    if name in ("isinstance", "hasattr", "print"):
        return UNKNOWN
    if first is None:
        keys: list[object] | None = list(arguments.keywords) if name == "dict" else None
        return (
            Items(arguments.keywords.values(), keys=keys)
            if name in ("list", "tuple", "dict")
            else None
        )
    if name in ("list", "tuple", "sorted", "reversed") and isinstance(first, Items):
        return Items(first.values, first.is_open or name in ("sorted", "reversed"))
    if name in ("list", "iter", "tqdm") and any(one.paddings for one in tensors_in([first])):
        return first
    if name == "next":
        return element_of(first)
    if name == "enumerate" and isinstance(first, Items):
        return Items((Items([UNKNOWN, value]) for value in first.values), first.is_open)
    if name in ("enumerate", "zip"):
        elements = [element_of(value) for value in arguments.positional]
        return Stream(Items(elements if name == "zip" else [UNKNOWN, elements[0]]))
    if name == "dict" and isinstance(first, Items):
        return join(first, first)
    return None
