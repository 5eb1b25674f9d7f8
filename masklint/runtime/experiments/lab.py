"""A subject, a few rows and some changes, and the experiments that can be made with them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from masklint.runtime.data.batch import Array, Batch, Field, Shape, cut_field
from masklint.runtime.data.rows import poured_into
from masklint.runtime.data.signs import is_binary, is_blank
from masklint.runtime.experiments.alignment import Place, pick
from masklint.runtime.experiments.comparison import Comparison
from masklint.runtime.experiments.fixed_length import Repadder, reshaping_to_real_lengths
from masklint.runtime.experiments.interventions import (
    RightMask,
    cut_outputs_like_targets,
    give_masks,
    other_row,
    refill,
    withhold_masks,
)
from masklint.runtime.experiments.runs import Change, Experiment, Run
from masklint.runtime.subjects.subject import Subject
from masklint.runtime.subjects.tracing import CallKey, Snapshot, SnapshotKey


@dataclass(frozen=True)
class Mending:
    """What has been done about the causes found so far, so that the audit can go on behind them."""

    changes: tuple[Change, ...] = ()
    kept_padded: frozenset[CallKey] = frozenset()  # Calls that get their padding in every run.

    def plus(self, *changes: Change) -> Mending:
        return replace(self, changes=self.changes + changes)

    def keeping_padded(self, key: CallKey) -> Mending:
        return replace(self, kept_padded=self.kept_padded | {key})


@dataclass(frozen=True, eq=False)
class Lab:
    subject: Subject
    batch: Batch  # Rows of different lengths, the most telling first.
    mending: Mending = field(default_factory=Mending)
    draw: int = 0
    _made: dict[tuple[str, int], Any] = field(default_factory=dict, init=False)

    def mended(self, mending: Mending) -> Lab:
        return self if mending is self.mending else replace(self, mending=mending)

    def plus(self, *changes: Change) -> Lab:
        return self.mended(self.mending.plus(*changes))

    def run(self, batch: Batch) -> Run:
        changes = self.mending.changes
        changes += (Change(None, self.subject.wired_masks.following_cures),) if changes else ()
        return Run(self.subject, batch, changes, self.draw)

    def _once[T](self, name: str, row: int, make: Callable[[], T]) -> T:
        if (name, row) not in self._made:
            self._made[name, row] = make()
        made: T = self._made[name, row]
        return made

    @cached_property
    def rows(self) -> list[int]:
        """Where each distinct row first stands."""
        return sorted(np.unique(self.batch.ids, return_index=True)[1].tolist())

    @cached_property
    def padded_rows(self) -> list[int]:
        axes = self.batch.axes
        return [row for row in self.rows if any(a.lengths[row] < a.width for a in axes)]

    @cached_property
    def mixed(self) -> Run:
        return self.run(self.batch)

    def copies(self, row: int) -> Run:
        if len(self.rows) == 1:
            return self.mixed
        return self._once("copies", row, lambda: self.run(self.batch.copies(row)))

    def unpadded(self, row: int) -> Run:
        """Copies of the row with no padding. Its targets are cut as its outputs turn out to be."""
        if row not in self.padded_rows:
            return self.copies(row)
        return self._once("unpadded", row, lambda: self._unpadded(row, scramble=False))

    def _unpadded(self, row: int, scramble: bool) -> Run:
        padded, framework, mode = self.copies(row), self.subject.framework, self.subject.modes[0]
        run = self.run(padded.batch.unpadded())
        reshaping = Change(None, partial(reshaping_to_real_lengths, framework, padded.batch))
        run = replace(run, changes=(*run.changes, reshaping))
        if any(field.axes for field in padded.batch.targets):
            return run.plus(cut_outputs_like_targets(framework, padded.batch))
        repadder = partial(Repadder, framework, padded.batch, padded.trace)
        forced = self.mending.kept_padded
        natural = replace(run, repadder=repadder()).trace(mode) if forced else None
        run = replace(run, repadder=repadder(forced, natural, scramble))
        comparison = Experiment(padded, run, run, padded.batch, "").comparison(mode)
        fields = (
            _cut_like_outputs(f, comparison) if f.role != "x" else f for f in run.batch.fields
        )
        return run.with_targets_of(replace(run.batch, fields=tuple(fields)))

    def unpadding(self, row: int = 0, seat: int = 0) -> Experiment:
        """Copies of one padded row, against the same copies with the padding taken out.

        `seat` is the copy that is compared, for a batch whose rows share only their padding.
        """

        def make() -> Experiment:
            padded, unpadded = self.copies(row), self.unpadded(row)
            axes = [axis for axis in padded.batch.axes if axis.lengths[0] < axis.width]
            sizes = " and ".join(f"{axis.lengths[0]} to {axis.width}" for axis in axes)
            condition = f"a row is padded from {sizes} steps"
            return Experiment(padded, unpadded, unpadded, padded.batch, condition, seat)

        return self._once(f"unpadding {seat}", row, make)

    def scrambling(self, row: int = 0) -> Experiment:
        """The same, but layers that need the full length get other values as their padding."""

        def make() -> Experiment:
            padded, unpadded = self.copies(row), self._unpadded(row, scramble=True)
            return Experiment(padded, unpadded, unpadded, padded.batch, "those steps are changed")

        return self._once("scrambling", row, make)

    def withholding(self, row: int = 0) -> Experiment:
        """The unpadded row with its masks, which hide nothing, against the same with none."""

        def make() -> Experiment:
            masked, subject = self.unpadded(row), self.subject
            bare = masked.plus(withhold_masks(subject.framework, masked.trace(subject.modes[0])))
            condition = "a row with no padding has a mask, compared with no mask"
            return Experiment(masked, bare, masked, masked.batch, condition)

        return self._once("withholding", row, make)

    def mixing(self, row: int) -> Experiment:
        """A row among rows of other lengths, against the row among copies of itself."""
        condition = "a row stands in a batch with rows of other lengths"
        return self._once("mixing", row, lambda: self._among(self.mixed, row, condition))

    def mixing_equal_lengths(self, row: int) -> Experiment:
        """The control for `mixing`: the other rows hold other steps, but as many."""
        return self._once(
            "equal", row, lambda: self._among(self.run(poured_into(self.batch, row)), row, "")
        )

    def _among(self, others: Run, row: int, condition: str) -> Experiment:
        copies = self.copies(row)
        return Experiment(others, copies, self.unpadded(row), copies.batch, condition, row, True)

    def refilling(self, row: int) -> Experiment:
        """The batch against itself with other vectors at its padded steps."""

        def make() -> Experiment:
            condition = "only the vectors at padded steps are changed"
            runs = self._refilled, self.mixed, self.unpadded(row)
            return Experiment(*runs, self.copies(row).batch, condition, row, True, is_exact=True)

        return self._once("refilling", row, make)

    @cached_property
    def _refilled(self) -> Run:
        return replace(self.mixed, changes=(*self.mixed.changes, *self.refills))

    @cached_property
    def refills(self) -> list[Change]:
        """What changes the vectors that padding is first turned into. Empty if nothing can."""
        framework = self.subject.framework
        entries = {key: self.batch.real(field) for key, field in self.takers("Embedding", "Dense")}
        changes = [Change(refill(framework, entries))] if entries else []
        # A model in `TimeDistributed` is not watched, so there the table itself is changed.
        calls = self.mixed.trace(self.subject.modes[0]).calls
        for key, ids in self.takers("Model"):
            inner = framework.sublayers(calls[key].layer) if calls[key].is_leaf else []
            tables = [layer.weights[0] for layer in inner if framework.is_a(layer, "Embedding")]
            real = self.batch.real(ids)
            padding = np.setdiff1d(ids.array[~real], ids.array[real])
            if len(tables) == len(padding) == 1 and 0 <= padding[0] < tables[0].shape[0]:
                changes.append(
                    Change(None, partial(other_row, framework, tables[0], int(padding[0])))
                )
        return changes

    def takers(self, *kinds: str) -> Iterator[tuple[CallKey, Field]]:
        """The calls of such layers that are given a padded input as it is in the data."""
        framework = self.subject.framework
        fields = [f for f in self.batch.inputs if f.axes and f.array.dtype.kind in "iuf"]
        for call in self.mixed.trace(self.subject.modes[0]).calls.values():
            layer = (
                call.layer.layer if framework.is_a(call.layer, "TimeDistributed") else call.layer
            )
            if not framework.is_a(layer, *kinds) or not call.inputs or not call.outputs:
                continue
            given = call.inputs[0].values
            tolerance = 0 if framework.is_a(layer, "Embedding") else 1e-2  # Keras may cast it.
            for padded in fields:
                real = self.batch.real(padded)
                keeps_steps = (
                    "Model" in kinds or call.outputs[0].shape[:-1][: real.ndim] == real.shape
                )
                if given is None or given.shape != padded.array.shape or not keeps_steps:
                    continue
                if np.allclose(given[real], padded.array[real], rtol=tolerance):
                    yield call.key, padded
                    break

    def right_masks(self, snapshots: Iterable[Snapshot], training: bool) -> Change:
        """Attach to these tensors the masks that the unpadded runs show to be right."""
        keys = [snapshot.key for snapshot in snapshots]
        masks = {key: self._right_mask(key, training) for key in keys}
        return Change(give_masks(self.subject.framework, masks))

    def _right_mask(self, key: SnapshotKey, training: bool) -> RightMask:
        known: dict[int, list[Array]] = {}  # By the row's id: padded, and unpadded.
        for row in self.rows:
            # Ragged rows are padded only beside longer ones.
            is_ragged = any(field.is_ragged for field in self.batch.fields)
            comparison = (self.mixing if is_ragged else self.unpadding)(row).comparison(training)
            snapshot = comparison.changed.snapshots.get(key)
            if snapshot and (part := comparison.part(snapshot)) and part.real.ndim:
                known[int(self.batch.ids[row])] = [part.real, pick(part.real, part.place)]
        rank = max((masks[0].ndim for masks in known.values()), default=1)

        def right_mask(batch: Batch, shape: Shape) -> Array:
            mask = np.ones(shape[: rank + 1], bool)
            for row, identity in zip(mask, batch.ids, strict=False):
                for real in known.get(int(identity), ()):
                    if real.shape == row.shape[: real.ndim]:
                        row[~real] = False
                        break
            return mask

        return right_mask


def _cut_like_outputs(target: Field, comparison: Comparison) -> Field:
    """Going by the outputs tells steps from classes that happen to be as many."""
    outputs: list[tuple[Shape, Place]] = []  # For one row: the padded shape, and what is cut.
    for output in comparison.changed.root.outputs:
        if part := comparison.part(output):
            is_cut = comparison.unpadded.snapshots[output.key].shape != output.shape
            outputs.append((part.values.shape, part.place if is_cut else ()))
    padded, shape = target.array, target.array.shape[1:]
    could_be_classes = len(shape) == 1 and is_binary(padded)
    for dimension, width in enumerate(shape):
        options = [
            steps
            for sizes, place in outputs
            for at, steps in enumerate(place)
            if steps is not None and sizes[at] == width and dimension in (0, at)
        ]
        has_output = dimension or any(width in sizes for sizes, _ in outputs)
        inputs = [np.flatnonzero(a.real[0]) for a in comparison.batch.axes if a.width == width]
        blank = [
            steps
            for steps in (options if has_output else inputs)
            if is_blank(padded[:1], dimension + 1, np.isin(np.arange(width), steps)[None])
            and not could_be_classes
        ]
        if blank or (options and (shape, ()) not in outputs):
            target = cut_field(target, dimension + 1, min(blank or options, key=len))
    return target
