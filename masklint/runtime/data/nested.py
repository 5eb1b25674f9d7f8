"""Lists, tuples and dicts of things, as Keras takes inputs and gives outputs."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any


def leaves(structure: Any) -> Iterator[Any]:
    if isinstance(structure, (Mapping, list, tuple)):
        for item in structure.values() if isinstance(structure, Mapping) else structure:
            yield from leaves(item)
    else:
        yield structure


def map_leaves(change: Callable[[Any], Any], structure: Any) -> Any:
    """The same structure around changed leaves, which are visited in the order of `leaves`."""
    if isinstance(structure, Mapping):
        changed = copy(structure) if isinstance(structure, dict) else {}
        for key, item in structure.items():
            changed[key] = map_leaves(change, item)
        return changed
    if isinstance(structure, (list, tuple)):
        items = [map_leaves(change, item) for item in structure]
        if hasattr(structure, "_fields"):
            return type(structure)(*items)
        return items if isinstance(structure, list) else tuple(items)
    return change(structure)
