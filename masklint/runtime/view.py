"""Two traces side by side: which tensors moved at real positions, and whose masks are right."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from masklint.runtime.batch import Batch, span
from masklint.runtime.compare import differences, locate
from masklint.runtime.framework import Array
from masklint.runtime.trace import Seen, SeenKey, Trace

if TYPE_CHECKING:
    from masklint.runtime.experiment import Experiment

MaskState = Literal["right", "none", "wrong steps", "wrong shape"]


class View:
    """An experiment in one mode: for each tensor of the changed run, did its real part move?"""

    def __init__(self, experiment: Experiment, training: bool) -> None:
        self.experiment, self.training = experiment, training
        self.batch, self.tolerance = experiment.changed.batch, experiment.precision.tolerance
        self.trace = experiment.changed.trace(training)
        self._reference = experiment.reference.trace(training).seen
        self._unpadded = dict(experiment.unpadded.trace(training).seen)
        self._crop_grafted(experiment.unpadded.trace(training))
        self._moves: dict[SeenKey, Array] = {}

    def _crop_grafted(self, unpadded: Trace) -> None:
        """Inside a grafted layer all is padded, so there any axis of the padded size is time."""
        for key, lengths in self.experiment.graft.grafted.items():
            call = unpadded.calls.get(key)
            for seen in call.tensors() if call else ():
                if seen.values is None or (seen.call is call and seen.kind == "input"):
                    continue
                sizes = [(width, lengths.get(width, width)) for width in seen.shape[1:]]
                real = (slice(None), *(span(n, w, self.batch.side_for(w, n)) for w, n in sizes))
                values = seen.values[real[: seen.values.ndim]]
                mask = (
                    seen.mask[real[: seen.mask.ndim]]
                    if seen.mask is not None and seen.mask_fits
                    else None
                )
                self._unpadded[seen.key] = replace(
                    seen, shape=seen.shape[:1] + values.shape[1:], values=values, mask=mask
                )

    def moves(self, seen: Seen) -> Array:
        """How far each real step of the first row moved; one number if there is no time axis."""
        if seen.key not in self._moves:
            self._moves[seen.key] = self._compare(seen)
        return self._moves[seen.key]

    def size(self, tensors: Iterable[Seen]) -> float:
        return max((float(self.moves(seen).max(initial=0)) for seen in tensors), default=0.0)

    def moved(self, seen: Seen) -> bool:
        return self.size([seen]) > self.tolerance

    def _compare(self, changed: Seen) -> Array:
        reference, unpadded = self._reference.get(changed.key), self._unpadded.get(changed.key)
        if reference is None or unpadded is None:
            return np.zeros(0)
        has_rows = all(seen.shape[:1] == (len(self.batch),) for seen in (changed, unpadded))
        if has_rows:
            changed, reference, unpadded = map(_first_row, (changed, reference, unpadded))
        elif len(self.batch) in (*changed.shape[:1], *unpadded.shape[:1]):
            return np.zeros(0)  # Time comes first, and as many steps as rows were taken for rows.
        elif self.experiment.same_shapes and changed.shape != unpadded.shape:
            return np.zeros(0)  # Rows of different lengths are folded together.
        there = locate(reference, unpadded, self.batch, self.tolerance)
        same = changed.shape == reference.shape
        here = there if same else locate(changed, unpadded, self.batch, self.tolerance)
        if here is None or there is None or changed.values is None or reference.values is None:
            return np.zeros(0)
        moves = differences(changed.values[here], reference.values[there])
        if not has_rows or not self.is_sequence(changed):
            return np.array([moves.max(initial=0)])
        steps: Array = moves[0].reshape(moves.shape[1], -1).max(1)
        # A step that is masked even without padding, such as half a window, is not real.
        if unpadded.mask is not None and unpadded.mask.shape == (1, len(steps)):
            steps = steps * unpadded.mask[0]
        return steps

    def length(self, seen: Seen) -> int | None:
        """How many steps the tensor has without padding. None unless it is padded on axis 1."""
        short = self._unpadded.get(seen.key)
        if short is None or len(short.shape) != len(seen.shape) or len(seen.shape) < 2:
            return None
        return short.shape[1] if short.shape[1] < seen.shape[1] else None

    def is_sequence(self, seen: Seen) -> bool:
        return self.length(seen) is not None

    def right_mask(self, seen: Seen, batch: Batch) -> Array:
        """The mask that a tensor of any of the experiment's runs, on `batch`, should have."""
        short = self._unpadded[seen.key]
        (rows, width), length = seen.shape[:2], short.shape[1]
        real = locate(_first_row(seen), _first_row(short), batch, self.tolerance)
        mask = np.zeros((rows, width), bool)
        mask[:, real[1] if real else slice(None)] = True
        axis = batch.axis_for(width, length)
        return axis.real if axis and np.array_equal(axis.real[0], mask[0]) else mask

    def mask_state(self, seen: Seen) -> MaskState:
        short = self._unpadded.get(seen.key)
        if seen.mask is None:
            return "none"
        if not seen.mask_fits or (short and not short.mask_fits):
            return "wrong shape"
        if short is None or not self.is_sequence(seen) or seen.mask.shape[1:2] != seen.shape[1:2]:
            return "right"
        first = _first_row(seen)
        real = locate(first, _first_row(short), self.batch, self.tolerance)
        if real is None or first.mask is None:
            return "right"
        kept = first.mask[real[: first.mask.ndim]].sum()
        expected = kept if short.mask is None else short.mask[0].sum()
        return "right" if 0 < kept == expected == first.mask.sum() else "wrong steps"


def _first_row(seen: Seen) -> Seen:
    values, mask = (None if a is None or not a.ndim else a[:1] for a in (seen.values, seen.mask))
    return replace(seen, shape=(1, *seen.shape[1:]), values=values, mask=mask)
