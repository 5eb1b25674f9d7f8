"""How much of a dataset is padding, and how much bucketing by length would leave."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from masklint.runtime.batch import Axis, Batch
from masklint.runtime.framework import Array
from masklint.runtime.padding import edge_runs, filled_steps
from masklint.runtime.results import Waste

_MOST_BUCKETS = 8
_WORTHWHILE = 0.02  # A further bucket must save this share of all positions.


def measure_waste(batches: Sequence[Batch], audited: Batch) -> Waste | None:
    """Read every batch the way that the audited one's first axis was read."""
    axis = audited.axes[0]
    names = [field.name for field in audited.fields]
    if axis.source not in names:
        return None
    source = names.index(axis.source)
    along = next(i for i, field in enumerate(audited.fields) if field.axis == 0)
    lengths = np.concatenate([_lengths(batch.fields[source].array, axis) for batch in batches])
    positions = sum(len(batch) * batch.fields[along].array.shape[1] for batch in batches)
    size = max(len(batch) for batch in batches)
    share, boundaries = best_buckets(lengths, size)
    return Waste(
        names[along],
        len(lengths),
        len(batches),
        1 - int(lengths.sum()) / positions,
        share,
        boundaries,
        size,
    )


def _lengths(array: Array, axis: Axis) -> Array:
    if axis.value is None:
        return array.reshape(-1)
    lengths: Array = array.shape[1] - edge_runs(filled_steps(array, axis.value), axis.side)
    return lengths


def best_buckets(lengths: Array, batch_size: int) -> tuple[float, tuple[int, ...]]:
    """The padded share and the boundaries of the fewest equally full buckets that do well."""
    best: tuple[float, tuple[int, ...]] = bucketed_share(lengths, (), batch_size), ()
    for count in range(2, min(_MOST_BUCKETS, len(lengths) // batch_size) + 1):
        edges = np.quantile(lengths, np.arange(1, count) / count, method="lower") + 1
        boundaries = tuple(int(edge) for edge in np.unique(edges) if edge <= lengths.max())
        share = bucketed_share(lengths, boundaries, batch_size)
        if share < best[0] - _WORTHWHILE:
            best = share, boundaries
    return best


def bucketed_share(lengths: Array, boundaries: Sequence[int], batch_size: int) -> float:
    """Batch each bucket's rows in their order, padding each batch to its longest row."""
    buckets = np.searchsorted(boundaries, lengths, side="right")
    positions = 0
    for bucket in np.unique(buckets):
        own = lengths[buckets == bucket]
        starts = np.arange(0, len(own), batch_size)
        positions += int(np.maximum.reduceat(own, starts) @ np.diff(starts, append=len(own)))
    return 1 - int(lengths.sum()) / positions if positions else 0.0
