"""Two traces side by side: which tensors moved at real positions, and whose masks are right."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from masklint.runtime.data.batch import Array, Batch, widened
from masklint.runtime.experiments.alignment import (
    Layout,
    Place,
    as_mask,
    guess_place,
    locate,
    one_row,
    pick,
    rows_layout,
)
from masklint.runtime.experiments.numbers import Scale, differences
from masklint.runtime.subjects.tracing import Call, Snapshot, SnapshotKey, Trace

MaskState = Literal["right", "none", "wrong steps", "wrong shape"]

LOOK_BACK = 16  # How many earlier calls may have fed raw operations.


class RowPart(NamedTuple):
    """One row of one tensor, and where its real positions are."""

    layout: Layout
    values: Array
    mask: Array | None
    place: Place
    inner: Array | None  # The real positions within the place, if padding is left there.

    @property
    def real(self) -> Array:
        """The mask that this row should have."""
        real = as_mask(self.place, self.values.shape)
        return real if self.inner is None else self.inner


@dataclass(eq=False)
class Comparison:
    changed: Trace
    reference: Trace
    unpadded: Trace  # Shows where the real positions are.
    batch: Batch  # Copies of the padded row.
    row: int  # Where that row stands in the batches of the first two runs.
    tolerance: float
    is_mixed: bool  # Whether other rows stand beside it in the changed run alone.
    is_partly_padded: bool  # Whether some layers kept their padding in the unpadded run.
    scale: Scale
    _parts: dict[Snapshot, RowPart | None] = field(default_factory=dict)
    _moves: dict[SnapshotKey, Array | None] = field(default_factory=dict)

    def part(self, snapshot: Snapshot) -> RowPart | None:
        """None if the tensor cannot be lined up with the unpadded one."""
        if snapshot not in self._parts:
            self._parts[snapshot] = self._line_up(snapshot)
        return self._parts[snapshot]

    def _line_up(self, snapshot: Snapshot) -> RowPart | None:
        short, twin = (run.snapshots.get(snapshot.key) for run in (self.unpadded, self.reference))
        if short is None or short.values is None or snapshot.values is None:
            return None
        rows = len(self.batch)
        layout = rows_layout(snapshot.shape, short.shape, rows)
        values, cut = (one_row(v, layout, rows, self.row) for v in (snapshot.values, short.values))
        has_rows = snapshot.mask is not None and snapshot.mask.shape[:1] == snapshot.shape[:1]
        mask = snapshot.mask if has_rows and layout in ("first", "folded") else None
        mask = None if mask is None else one_row(mask, layout, rows, self.row)
        if twin is not snapshot and twin is not None and twin.shape == snapshot.shape:
            # The reference has not been tampered with, so its values tell the place better.
            part = self.part(twin)
            return part and part._replace(values=values, mask=mask)
        if values.shape == cut.shape and self.is_partly_padded:
            place: Place | None = guess_place(values.shape, self.batch)
        else:
            place = locate(values, cut, mask, self.batch, self.tolerance)
        if place is None:
            return None
        return RowPart(layout, values, mask, place, self._inner(values, place))

    def _inner(self, values: Array, place: Place) -> Array | None:
        for real in self._nested_masks:
            if values.shape[: real.ndim] == real.shape:
                outer = as_mask(place, values.shape)
                if outer.ndim <= real.ndim and pick(real, place).sum() == real.sum():
                    return real
        return None

    @cached_property
    def _nested_masks(self) -> list[Array]:
        nested = (f for f in self.batch.fields if f.own_real is not None and f.own_real.ndim > 2)
        return [self.batch.real(field)[0] for field in nested]

    def moves(self, snapshot: Snapshot) -> Array | None:
        """How far each real step moved; one number if there are no steps. None if not compared."""
        if snapshot.key not in self._moves:
            self._moves[snapshot.key] = self._compare(snapshot)
        return self._moves[snapshot.key]

    def _differences(self, here: Array, there: Array) -> Array:
        return differences(here, there, self.tolerance, self.scale)

    def real_values(self, snapshot: Snapshot) -> Array | None:
        """The row's values at its place, with zeros at any padding that is left there."""
        if (part := self.part(snapshot)) is None:
            return None
        values = part.values
        if part.inner is not None:
            values = np.where(widened(part.inner, values.ndim), values, 0)
        return pick(values, part.place)

    def _compare(self, changed: Snapshot) -> Array | None:
        reference = self.reference.snapshots.get(changed.key)
        part = self.part(changed)
        if reference is None or part is None or (self.is_mixed and part.layout == "none"):
            return None
        here, there = self.real_values(changed), self.real_values(reference)
        if here is None or there is None or here.shape != there.shape:
            return None
        if part.inner is not None:
            there = np.where(widened(pick(part.inner, part.place), there.ndim), there, 0)
        if not self.is_sequence(changed) or not here.size:
            return np.array([self._differences(here, there).max(initial=0)])
        # A step that is masked even without padding, such as half a window, is not real.
        short = self.part(self.unpadded.snapshots[changed.key])
        if short and short.mask is not None and short.mask.ndim == 1 and short.mask.any():
            kept = widened(pick(short.mask, short.place), here.ndim)
            if len(kept) == len(here):
                here, there = np.where(kept, here, 0), np.where(kept, there, 0)
        steps: Array = self._differences(here, there).reshape(len(here), -1).max(1)
        return steps

    def size(self, snapshots: Iterable[Snapshot]) -> float:
        compared = (moves for moves in map(self.moves, snapshots) if moves is not None)
        return max((float(moves.max(initial=0)) for moves in compared), default=0.0)

    def moved(self, snapshot: Snapshot) -> bool:
        return self.size([snapshot]) > self.tolerance

    def is_sequence(self, snapshot: Snapshot) -> bool:
        """Whether a Keras mask could mark its padding, which must come right after the rows."""
        part = self.part(snapshot)
        if part is None or part.layout != "first" or not part.place:
            return False
        return part.place[0] is not None or part.inner is not None

    def mask_state(self, snapshot: Snapshot) -> MaskState:
        short, part = self.unpadded.snapshots.get(snapshot.key), self.part(snapshot)
        if snapshot.mask is None:
            return "none"
        if not snapshot.mask_fits or (short and not short.mask_fits):
            return "wrong shape"
        if part is None or part.mask is None or not self.is_sequence(snapshot):
            return "right"
        mask, real = part.mask, part.real
        if not mask.ndim or mask.shape != part.values.shape[: mask.ndim]:
            return "right"  # It is broadcast, as an attention mask is.
        real = widened(np.asarray(real.any(tuple(range(mask.ndim, real.ndim)))), mask.ndim)
        assert short is not None
        is_cut = short.mask is not None and short.shape != snapshot.shape and len(short.mask) > 1
        expected = short.mask[self.row].sum() if short.mask is not None and is_cut else mask.sum()
        return "right" if 0 < (mask & real).sum() == expected == mask.sum() else "wrong steps"

    def lacking_masks(self, snapshots: Iterable[Snapshot]) -> list[Snapshot]:
        return [s for s in snapshots if self.is_sequence(s) and self.mask_state(s) != "right"]

    def readers(self, results: Iterable[Snapshot]) -> list[Call]:
        """The calls where padding got into the real positions that these results stem from."""
        readers = {reader for snapshot in results for reader in self.stems.get(snapshot, ())}
        return [call for call in self.changed.calls.values() if call in readers]

    @cached_property
    def stems(self) -> dict[Snapshot, frozenset[Call]]:
        """For each tensor that moved, the calls it stems from whose own inputs had not."""
        found: dict[Snapshot, frozenset[Call]] = {}
        for snapshot in filter(self.moved, self.changed.snapshots.values()):
            scope = snapshot.call.parent if snapshot.kind == "input" else snapshot.call
            earlier = (other for other in possible_sources(snapshot) if other in found)
            source = snapshot.source if snapshot.source in found else next(earlier, None)
            inputs = [found[given] for given in scope.inputs if given in found] if scope else []
            if source is not None and (source.kind == "output" or source is snapshot.source):
                found[snapshot] = found[source]
            else:
                found[snapshot] = frozenset().union(*inputs) or frozenset([scope or snapshot.call])
        return found


def possible_sources(snapshot: Snapshot) -> Iterator[Snapshot]:
    """What raw operations could have made this tensor from, the most recent first."""
    scope = snapshot.call.parent if snapshot.kind == "input" else snapshot.call
    if scope is None:
        return
    end = snapshot.call.position if snapshot.kind == "input" else len(scope.children)
    for call in reversed(scope.children[max(0, end - LOOK_BACK) : end]):
        yield from call.outputs
    yield from scope.inputs
