"""Read the first batches of a dataset, and join those that are best to audit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.data.batch import Batch, Shape
from masklint.runtime.data.readings import Hints, Reader

MOST_BATCHES = 200  # A dataset may be endless.
_MOST_BYTES = 256 * 2**20
_CANDIDATES = 8
UNBATCHED = "{}. Is the dataset batched, as by `padded_batch`?"


def is_dataset(x: object) -> bool:
    is_array = isinstance(x, (list, tuple, Mapping, str, bytes)) or hasattr(x, "shape")
    return not is_array and (isinstance(x, Iterable) or hasattr(x, "__getitem__"))


def read_batches(dataset: Any) -> list[Batch]:
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "on_epoch_end")  # A PyDataset.
    elements = (dataset[i] for i in range(len(dataset))) if indexed else dataset
    batches: list[Batch] = []
    size = 0
    for element in islice(elements, MOST_BATCHES):
        parts = tuple(element) if isinstance(element, (tuple, list)) else (element,)
        if not 1 <= len(parts) <= 3:
            raise UsageError(
                f"a dataset must yield x, (x, y) or (x, y, sample_weight), not {len(parts)} items"
            )
        try:
            batches.append(Batch.of(*parts))
        except UsageError as error:
            raise UsageError(UNBATCHED.format(error)) from error
        size += sum(field.array.nbytes for field in batches[-1].fields)
        if size > _MOST_BYTES:
            break
    if not batches:
        raise UsageError("the dataset is empty")
    return batches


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
