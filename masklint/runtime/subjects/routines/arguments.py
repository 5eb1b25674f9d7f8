"""Tell a function's batch from its other arguments, and put them together again for a call."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.data.batch import Batch
from masklint.runtime.data.nested import leaves, map_leaves
from masklint.runtime.subjects.code import signature_of

_PARAMETERS = ("params", "parameters", "variables", "trainable_variables", "state", "key", "rng")


def is_array(value: Any) -> bool:
    """Whether it is an array or tensor with an axis, and no weight."""
    kinds = [kind.__name__ for kind in type(value).__mro__]
    is_weight = "Variable" in kinds or "Parameter" in kinds
    is_tensor = hasattr(type(value), "dtype") and hasattr(type(value), "shape")
    return is_tensor and not is_weight and len(value.shape) > 0


def rows_of(value: Any) -> int | None:
    """How many rows the arrays in it have, if they agree."""
    sizes = {leaf.shape[0] for leaf in leaves(value) if is_array(leaf)}
    return sizes.pop() if len(sizes) == 1 else None


def batch_size(values: Sequence[Any]) -> int | None:
    """How many rows most of the values have. A tie goes to more axes, then to the last."""
    sized = [(rows, value) for value in values if (rows := rows_of(value))]
    counts = Counter(rows for rows, _ in sized)

    def merit(pair: tuple[int, Any]) -> tuple[int, int]:
        return counts[pair[0]], max(len(leaf.shape) for leaf in leaves(pair[1]) if is_array(leaf))

    return max(reversed(sized), key=merit)[0] if sized else None


class Arguments:
    """Those whose arrays have the batch's rows are data. The others are passed as they are."""

    def __init__(self, function: Any, given: Sequence[Any]) -> None:
        self.names = _parameter_names(function, len(given))
        self.given = [_from_lists(value) for value in given]
        pairs = zip(self.names, self.given, strict=True)
        candidates = [None if name in _PARAMETERS else value for name, value in pairs]
        rows = batch_size(candidates)
        if rows is None:
            raise UsageError(
                "none of the arguments is an array with rows. Pass a padded batch after the "
                "function, as in `audit_function(loss, labels, logits)`"
            )
        self._is_data = [rows_of(value) == rows for value in candidates]
        self.arrays = {
            name: leaf
            for parameter, value, is_data in zip(self.names, self.given, self._is_data, strict=True)
            for name, leaf in _named(value, parameter)
            if is_data and is_array(leaf)
        }

    @property
    def constants(self) -> list[Any]:
        return [v for v, is_data in zip(self.given, self._is_data, strict=True) if not is_data]

    def batch(self) -> Batch:
        batch = Batch.of(self.arrays)
        fields = (replace(f, name=name) for f, name in zip(batch.fields, self.arrays, strict=True))
        return replace(batch, fields=tuple(fields))

    def with_arrays(self, arrays: Sequence[Any]) -> list[Any]:
        new = iter(arrays)
        return [
            map_leaves(lambda old: next(new) if is_array(old) else old, value) if is_data else value
            for value, is_data in zip(self.given, self._is_data, strict=True)
        ]

    def masks_by_name(self, mask: Any) -> Any:
        """A list of masks has one for each argument."""
        is_list = isinstance(mask, (list, tuple)) and all(m is None or is_array(m) for m in mask)
        pairs = zip(self.names, mask if is_list else (), strict=False)
        return {name: item for name, item in pairs if item is not None} if is_list else mask


def _parameter_names(function: Any, count: int) -> list[str]:
    named = []
    with suppress(TypeError, ValueError):
        parameters = signature_of(getattr(function, "forward", function)).parameters.values()
        named = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [*named, *(f"argument {i + 1}" for i in range(len(named), count))][:count]


def _from_lists(value: Any) -> Any:
    """A list of lists of numbers is an array."""
    is_nested = isinstance(value, list) and all(isinstance(row, list) for row in value)
    if is_nested and value and all(isinstance(leaf, (int, float)) for leaf in leaves(value)):
        with suppress(ValueError):
            return np.array(value)
    return value


def _named(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named(item, f"{name}[{key!r}]")
    else:
        yield name, value
