"""Read data as `fit` takes it, and join the batches that are best to audit."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import count, islice
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.data.batch import ROLES, Batch, Shape
from masklint.runtime.data.nested import leaves, map_leaves
from masklint.runtime.data.readings import Hints, Reader

MOST_BATCHES = 200  # A dataset may be endless.
_MOST_BYTES = 128 * 2**20
_MOST_SECONDS = 2.0  # For one that decodes audio or images.
_FEWEST_BATCHES = 4
_CANDIDATES = 8
UNBATCHED = "{}. Is the dataset batched, as by `padded_batch`?"

Convert = Callable[..., Batch]  # From the items of one element of a dataset.


def is_dataset(x: object) -> bool:
    is_array = isinstance(x, (list, tuple, Mapping, str, bytes)) or hasattr(x, "shape")
    return not is_array and (isinstance(x, Iterable) or hasattr(x, "__getitem__"))


def to_batch(*parts: Any) -> Batch:
    """x, y and sample_weight. More items than those are a format of a model's own step."""
    parts = (parts,) if len(parts) > len(ROLES) else parts
    return Batch.of(*(_as_fit_converts(part) for part in parts or [None]))


def read_data(x: Any, y: Any = None, sample_weight: Any = None, whole: bool = False) -> list[Batch]:
    """Of very large arrays, rows at even intervals, unless the `whole` is needed."""
    if is_dataset(x):
        return read_batches(x)
    parts = [_text_as_array(part) for part in (x, y, sample_weight)]
    arrays = [leaf for leaf in leaves(parts) if leaf is not None]
    stride = 1 + sum(getattr(array, "nbytes", 0) for array in arrays) // _MOST_BYTES
    if not whole and stride > 1 and not any(map(np.isscalar, arrays)):
        parts = map_leaves(lambda array: array if array is None else array[::stride], parts)
    return [to_batch(*parts)]


def _text_as_array(part: Any) -> Any:
    """Of objects, since NumPy would make every text as long as the longest."""
    is_text = isinstance(part, list) and part and isinstance(part[0], (str, bytes))
    return np.array(part, object) if is_text else part


def _as_fit_converts(part: Any) -> Any:
    def convert(leaf: Any) -> Any:
        if hasattr(leaf, "iloc"):  # Of pandas. A series becomes a column.
            array = leaf.to_numpy().reshape(len(leaf), -1)
            is_mixed = array.dtype == object and all(np.isscalar(v) for v in array[:1].flat)
            has_text = any(isinstance(value, (str, bytes)) for value in array[:1].flat)
            return array.astype("float32") if is_mixed and not has_text else array
        if hasattr(leaf, "dense_shape"):
            return import_module("tensorflow").sparse.to_dense(leaf)
        return leaf.toarray() if hasattr(leaf, "toarray") else leaf

    return map_leaves(convert, part)


def with_class_weights(batch: Batch, class_weight: Mapping[int, float]) -> Batch:
    """As in `fit`: the last axis of targets with more than one column holds the classes."""
    if len(batch.targets) != 1 or batch.structure[2] is not None:
        raise UsageError("class_weight needs one array of targets, and no sample_weight")
    labels = batch.targets[0].array
    if labels.ndim > 1:
        labels = labels.argmax(-1) if labels.shape[-1] > 1 else labels[..., 0]
    weights = np.ones(labels.shape, "float32")
    for label, weight in class_weight.items():
        weights[np.round(labels) == int(label)] = weight
    field = replace(batch.targets[0], name=ROLES[2], role=ROLES[2], array=weights)
    structure = (*batch.structure[:2], len(batch.fields))
    return replace(batch, structure=structure, fields=(*batch.fields, field))


def read_batches(dataset: Any, convert: Convert = to_batch) -> list[Batch]:
    batches: list[Batch] = []
    size, deadline = 0, None
    for element in islice(_elements(dataset), MOST_BATCHES):
        try:
            batches.append(convert(*(element if isinstance(element, (tuple, list)) else [element])))
        except UsageError as error:
            raise UsageError(UNBATCHED.format(error)) from error
        size += sum(field.array.nbytes for field in batches[-1].fields)
        deadline = deadline or time.monotonic() + _MOST_SECONDS
        if size > _MOST_BYTES or (len(batches) >= _FEWEST_BATCHES and time.monotonic() > deadline):
            break
    if not batches:
        raise UsageError("the dataset is empty")
    return batches


def _elements(dataset: Any) -> Iterator[Any]:
    try:
        if hasattr(dataset, "__getitem__") and hasattr(dataset, "on_epoch_end"):  # A PyDataset.
            length = len(dataset) if hasattr(dataset, "__len__") else dataset.num_batches
            yield from (dataset[index] for index in islice(count(), length))
        else:
            for element in dataset:  # noqa: UP028 (`yield from` would close the user's generator)
                yield element
    except Exception as error:
        raise UsageError(f"reading the dataset raised {type(error).__name__}: {error}") from error


def best_rows(batches: Sequence[Batch], hints: Hints) -> Batch:
    """All the rows of one shape: the widest among those with the most signs of padding."""
    groups: dict[tuple[Shape, ...], list[Batch]] = {}
    for batch in batches:
        groups.setdefault(tuple(f.array.shape[1:] for f in batch.fields), []).append(batch)
    widest_first = sorted(groups, key=lambda shapes: -sum(map(np.prod, shapes)))
    candidates = (_joined(groups[shapes]) for shapes in widest_first[:_CANDIDATES])
    return max(candidates, key=lambda b: sum(r.is_certain for r in Reader(b, hints).readings()))


def _joined(batches: list[Batch]) -> Batch:
    fields = []
    for parts in zip(*(batch.fields for batch in batches), strict=True):
        masks = [part.own_real for part in parts if part.own_real is not None]
        array = np.concatenate([part.array for part in parts])
        own_real = np.concatenate(masks) if masks else None
        fields.append(replace(parts[0], array=array, own_real=own_real))
    return replace(batches[0], fields=tuple(fields), ids=np.arange(len(fields[0].array)))
