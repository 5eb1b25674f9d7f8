"""An experiment is two runs that differ only in their padding, so that they should agree."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from masklint.runtime.batch import Batch
from masklint.runtime.compare import Precision
from masklint.runtime.interventions import Graft, give_masks, jitter, refill
from masklint.runtime.subject import Step, Subject
from masklint.runtime.trace import CallKey, Intervention, Seen, Trace
from masklint.runtime.view import View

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
        unpadded.batch = guess.unpadded([(long.shape, short.shape) for long, short in outputs])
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
        noise = measure(self._repeated)
        # One repeat can land close by luck, so a model that is random gets a wide berth.
        if noise > self.changed.subject.precision.tolerance * leeway and noise * 100 > size:
            raise TooRandom
        if not self.same_shapes:
            noise = max(noise, measure(self._jittered))
        return 0.0 if _MARGIN * noise > size else size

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
        given = call.inputs[0]
        if given.values is None or len(call.outputs[0].shape) < 3:
            continue
        rows = len(given.values)
        tolerance = 0 if isinstance(call.layer, layers.Embedding) else 1e-2  # Keras may cast it.
        for padded in fields:
            assert padded.axis is not None
            real, array = batch.axes[padded.axis].real[:rows], padded.array[:rows]
            alike = given.shape == padded.array.shape and array.dtype.kind in "iuf"
            if alike and np.allclose(given.values[real], array[real], rtol=tolerance):
                yield call.key, padded.axis
                break
