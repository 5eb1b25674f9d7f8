"""An experiment is two runs that differ only in their padding, so that they should agree."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from masklint.runtime.batch import Batch, span
from masklint.runtime.compare import Precision, differences, locate
from masklint.runtime.framework import Array
from masklint.runtime.interventions import Graft, give_masks, jitter, refill
from masklint.runtime.subject import Step, Subject
from masklint.runtime.trace import Call, CallKey, Intervention, Seen, SeenKey

MaskState = Literal["right", "none", "wrong steps", "wrong shape"]
Measure = Callable[["Experiment"], float]

_MARGIN = 3  # How many times larger than the noise an effect has to be.


class TooRandom(Exception):
    """The same run gives different results, by as much as padding seems to."""


class Run:
    """The model on one batch under some interventions. Each kind of pass is made at most once."""

    def __init__(
        self,
        subject: Subject,
        batch: Batch,
        interventions: Sequence[Intervention] = (),
        traced: bool = False,
    ) -> None:
        self.subject, self.batch = subject, batch
        self.interventions, self.traced = interventions, traced
        self._traces: dict[bool, Trace] = {}
        self._steps: dict[bool, Step] = {}

    def plus(self, *interventions: Intervention, traced: bool = False) -> Run:
        both = [*self.interventions, *interventions]
        return Run(self.subject, self.batch, both, traced or self.traced)

    def trace(self, training: bool) -> Trace:
        if training not in self._traces:
            root = self.subject.forward(self.batch, training, self.interventions)
            self._traces[training] = Trace(root)
        return self._traces[training]

    def step(self, training: bool) -> Step:
        if training not in self._steps:
            step = self.subject.step(self.batch, training, self.interventions, self.traced)
            self._steps[training] = step
        return self._steps[training]


class Trace:
    def __init__(self, root: Call) -> None:
        self.root = root
        self.calls = {call.key: call for call in root.walk()}
        self.seen = {seen.key: seen for seen in root.tensors()}

    @property
    def results(self) -> list[Seen]:
        """What leaves the model: its outputs, and what its layers add to the loss."""
        return [*self.root.outputs, *(p for call in self.calls.values() for p in call.penalties)]


@dataclass
class Experiment:
    reference: Run
    changed: Run
    unpadded: Run  # The first row without padding, which shows where real positions are.
    graft: Graft
    change: str  # What was done, to follow "when".
    same_shapes: bool = False
    _views: dict[bool, View] = field(default_factory=dict, init=False)

    @classmethod
    def unpadding(
        cls, padded: Run, forced: Collection[CallKey] = (), scramble: bool = False
    ) -> Experiment:
        """Copies of one padded row, against the same copies with the padding cut off."""
        subject, batch = padded.subject, padded.batch
        # An input with no visible padding is cut only if the model will not run otherwise.
        for guess in (batch.without_guesses(), batch):
            graft = Graft(
                subject.framework, batch, lambda t: padded.trace(t).calls, forced, scramble
            )
            unpadded = Run(subject, guess.unpadded(), [graft])
            outputs = zip(
                padded.trace(False).root.outputs, unpadded.trace(False).root.outputs, strict=False
            )
            if not graft.grafted or all(
                f.is_padded or f.axis is None or f.role != "x" for f in batch.fields
            ):
                break
        steps = [(a.shape[1], b.shape[1]) for a, b in outputs if len(a.shape) == len(b.shape) > 1]
        unpadded.batch = guess.unpadded(steps)
        sizes = " and ".join(
            f"{axis.lengths[0]} to {axis.width}"
            for axis in batch.axes
            if axis.lengths[0] < axis.width
        )
        return cls(unpadded, padded, unpadded, graft, f"a row is padded from {sizes} steps")

    def refilling(self, mixed: Run) -> Experiment | None:
        """A batch of different rows, against itself with other vectors at its padded steps."""
        entries = dict(_entries(mixed))
        if not entries:
            return None
        changed = mixed.plus(refill(mixed.subject.framework, mixed.batch, entries))
        change = "only the vectors at padded steps are changed"
        return Experiment(mixed, changed, self.unpadded, self.graft, change, same_shapes=True)

    @cached_property
    def precision(self) -> Precision:
        # Equal shapes round alike, however few bits there are.
        return Precision.of(set()) if self.same_shapes else self.changed.subject.precision

    def view(self, training: bool) -> View:
        if training not in self._views:
            self._views[training] = View(self, training)
        return self._views[training]

    def effect(self, measure: Measure, leeway: float = 1) -> float:
        """The size of what `measure` finds, or 0 if rounding can account for it."""
        size = measure(self)
        if size <= self.precision.tolerance * leeway:
            return 0.0
        if _MARGIN * measure(self._repeated) > size:
            raise TooRandom
        return 0.0 if not self.same_shapes and _MARGIN * measure(self._jittered) > size else size

    @cached_property
    def _repeated(self) -> Experiment:
        return replace(self, changed=self.reference.plus())

    @cached_property
    def _jittered(self) -> Experiment:
        noise = jitter(self.changed.subject.framework, self.precision.rounding)
        return replace(self, changed=self.reference.plus(noise))

    def with_right_masks(self, tensors: Iterable[Seen], training: bool) -> Experiment:
        """The same experiment with the masks that these tensors should have had."""
        view, keys = self.view(training), [seen.key for seen in tensors]

        def mended(run: Run) -> Run:
            seen = run.trace(training).seen
            masks = {key: view.right_mask(seen[key], run.batch) for key in keys if key in seen}
            return run.plus(give_masks(run.subject.framework, masks))

        return replace(self, reference=mended(self.reference), changed=mended(self.changed))


def _entries(run: Run) -> Iterable[tuple[CallKey, int]]:
    """Calls that turn a padded input into vectors, step by step, each with the input's axis."""
    layers, batch = run.subject.framework.keras.layers, run.batch
    fields = [f for f in batch.fields if f.role == "x" and f.is_padded and f.axis is not None]
    for call in run.trace(False).calls.values():
        if not isinstance(call.layer, (layers.Embedding, layers.Dense)) or not call.outputs:
            continue
        given, made = call.inputs[0].values, call.outputs[0].shape
        for padded in fields if given is not None and len(made) > 2 else ():
            assert padded.axis is not None and given is not None
            real = batch.axes[padded.axis].real
            if given.shape == padded.array.shape and padded.array.dtype.kind in "iuf":
                tolerance = 0 if isinstance(call.layer, layers.Embedding) else 1e-2
                if np.allclose(given[real], padded.array[real], rtol=tolerance):
                    yield call.key, padded.axis
                    break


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
                    seen, shape=values.shape, values=values, mask=mask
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
        elif self.experiment.same_shapes and changed.shape != unpadded.shape:
            return np.zeros(0)  # Rows of different lengths are folded together.
        there = locate(reference, unpadded, self.batch, self.tolerance)
        same = changed.shape == reference.shape
        here = there if same else locate(changed, unpadded, self.batch, self.tolerance)
        if here is None or there is None or changed.values is None or reference.values is None:
            return np.zeros(0)
        moves = differences(changed.values[here], reference.values[there])
        if not has_rows or not self.is_sequence(changed):
            return moves.max(initial=0).reshape(1)
        steps: Array = moves[0].reshape(moves.shape[1], -1).max(1)
        # A step that is masked even without padding, such as half a window, is not real.
        if unpadded.mask is not None and unpadded.mask.shape == (1, len(steps)):
            return steps * unpadded.mask[0]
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
        rows, width = seen.shape[:2]
        length = self._unpadded[seen.key].shape[1]
        if axis := batch.axis_for(width, length):
            return axis.real
        mask = np.zeros((rows, width), bool)
        mask[:, span(length, width, batch.side_for(width, length))] = True
        return mask

    def mask_state(self, seen: Seen) -> MaskState:
        short = self._unpadded.get(seen.key)
        if seen.mask is None:
            return "none"
        if not seen.mask_fits or (short and not short.mask_fits):
            return "wrong shape"
        if short is None or not self.is_sequence(seen) or seen.mask.ndim < 2:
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
