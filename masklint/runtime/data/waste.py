"""How much of a dataset is padding, and how much bucketing by length would leave."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from masklint.runtime.data.batch import Array, Axis, Batch
from masklint.runtime.data.signs import edge_runs, holds

_MOST_BUCKETS = 8
_WORTHWHILE = 0.02  # A further bucket must save this share of all positions.


@dataclass(frozen=True)
class Waste:
    """How much of a dataset is padding, and how much would be after bucketing by length."""

    source: str
    rows: int
    batches: int
    padded_share: float
    bucketed_share: float
    boundaries: tuple[int, ...]  # As `bucket_by_sequence_length` takes them.
    batch_size: int

    def __str__(self) -> str:
        text = f"{self.padded_share:.0%} of {self.source} is padding, in {self.rows:,} rows read. "
        if not self.boundaries or self.bucketed_share >= self.padded_share:
            return text + self._without_buckets()
        sizes = f"[{self.batch_size}] * {len(self.boundaries) + 1}"
        return text + (
            f"Bucketing would cut that to {self.bucketed_share:.0%}: `bucket_by_sequence_length("
            f"length_of, {list(self.boundaries)}, {sizes})`"
        )

    def _without_buckets(self) -> str:
        if self.bucketed_share < self.padded_share - 0.01:
            return f"`padded_batch` would cut that to {self.bucketed_share:.0%}"
        return "Bucketing would not cut that"


def measure_waste(batches: Sequence[Batch], audited: Batch) -> Waste | None:
    """Read every batch the way that the audited one's first axis was read."""
    names = [field.name for field in batches[0].fields]
    along = [f.name for f in audited.fields if f.axes.get(1) == 0 and not f.is_ragged]
    if not along or not {along[0], audited.axes[0].source} <= set(names):
        return None
    axis = audited.axes[0]
    source, padded = names.index(axis.source), names.index(along[0])
    lengths = np.concatenate([_lengths(batch.fields[source].array, axis) for batch in batches])
    positions = sum(len(batch) * batch.fields[padded].array.shape[1] for batch in batches)
    size = max(len(batch) for batch in batches)
    share, boundaries = best_buckets(lengths, size)
    padded_share = 1 - int(lengths.sum()) / positions
    return Waste(along[0], len(lengths), len(batches), padded_share, share, boundaries, size)


def _lengths(array: Array, axis: Axis) -> Array:
    if array.size == len(array):
        return array.reshape(-1)
    value = axis.evidence.endswith("true") if axis.is_explicit else axis.value
    lengths: Array = array.shape[1] - edge_runs(holds(array, value, 1), axis.side).sum(1)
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
