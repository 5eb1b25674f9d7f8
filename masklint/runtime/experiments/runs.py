"""An experiment is two runs that differ only in their padding, so that they should agree."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property

from masklint.runtime.data.batch import Batch
from masklint.runtime.experiments.comparison import Comparison
from masklint.runtime.experiments.fixed_length import Repadder
from masklint.runtime.experiments.interventions import jitter
from masklint.runtime.experiments.numbers import Precision, Scale
from masklint.runtime.subjects.subject import Step, Subject
from masklint.runtime.subjects.tracing import Intervention, Trace

Measure = Callable[["Experiment"], float]

_MARGIN = 3  # How many times larger than the noise an effect has to be.
_CLEAR_MARGIN, _MOST_DRAWS = 5, 5


class TooRandom(Exception):
    """The same run gives different results, by as much as padding seems to."""


@dataclass(frozen=True)
class Change:
    """Something done to the model for the length of a run."""

    intervention: Intervention | None = None
    context: Callable[[], AbstractContextManager[object]] = nullcontext


@dataclass(frozen=True, eq=False)
class Run:
    """The subject on one batch under some changes. Each kind of pass is made at most once."""

    subject: Subject
    batch: Batch
    changes: tuple[Change, ...] = ()
    draw: int = 0  # Which weights.
    repadder: Repadder | None = None  # Only for an unpadded run.
    traced: bool = False
    _traces: dict[bool, Trace] = field(default_factory=dict, init=False)
    _steps: dict[bool, Step] = field(default_factory=dict, init=False)

    def plus(self, intervention: Intervention) -> Run:
        return replace(self, changes=(*self.changes, Change(intervention)))

    def with_targets_of(self, batch: Batch) -> Run:
        run = replace(self, batch=batch)
        run._traces.update(self._traces)
        return run

    def trace(self, training: bool) -> Trace:
        if training not in self._traces:
            with self._changed(training) as interventions:
                self._traces[training] = self.subject.forward(self.batch, training, interventions)
        return self._traces[training]

    def step(self, training: bool) -> Step:
        if training not in self._steps:
            with self._changed(training) as interventions:
                step = self.subject.step(self.batch, training, interventions, self.traced)
            self._steps[training] = step
        return self._steps[training]

    @contextmanager
    def _changed(self, training: bool) -> Iterator[list[Intervention]]:
        interventions = [change.intervention for change in self.changes if change.intervention]
        if self.repadder:
            self.repadder.padded(training)  # One run cannot start within another.
            interventions.append(self.repadder)
        self.subject.weights.use(self.draw)
        with ExitStack() as stack:
            for change in self.changes:
                stack.enter_context(change.context())
            yield interventions


@dataclass(eq=False)
class Experiment:
    changed: Run
    reference: Run
    unpadded: Run  # The row without padding, which shows where its real positions are.
    padded: Batch  # Copies of that row as it is in the data.
    condition: str  # What was done, to follow "when".
    row: int = 0  # Where the row stands in the first two runs.
    is_mixed: bool = False  # Whether other rows stand beside it there.
    is_exact: bool = False  # Whether both runs do the same arithmetic at real positions.
    scale: Scale = "either"
    _comparisons: dict[bool, Comparison] = field(default_factory=dict, init=False)
    _jitters: dict[int, Experiment] = field(default_factory=dict, init=False)

    @property
    def subject(self) -> Subject:
        return self.changed.subject

    @property
    def is_partly_padded(self) -> bool:
        return bool(self.unpadded.repadder and self.unpadded.repadder.repadded)

    @property
    def real_shares(self) -> list[float]:
        """How much of the row is real: along each axis, and of each field."""
        batch = self.padded
        fields = [float(batch.real(field).mean()) for field in batch.fields if field.axes]
        shares = [float(axis.real.mean()) for axis in batch.axes] + fields
        return [share for share in shares if share < 1]

    @cached_property
    def precision(self) -> Precision:
        # Equal shapes round alike, however few bits there are.
        return Precision.of(set() if self.is_exact else self.subject.dtypes)

    def comparison(self, training: bool) -> Comparison:
        if training not in self._comparisons:
            traces = [run.trace(training) for run in (self.changed, self.reference, self.unpadded)]
            self._comparisons[training] = Comparison(
                traces[0],
                traces[1],
                traces[2],
                self.padded,
                self.row,
                self.precision.tolerance,
                self.is_mixed and not self.is_exact,
                self.is_partly_padded,
                self.scale,
            )
        return self._comparisons[training]

    def effect(self, measure: Measure, leeway: float = 1) -> float:
        """The size of what `measure` finds, or 0 if rounding can account for it."""
        size = measure(self)
        if size <= self.precision.tolerance * leeway:
            return 0.0
        noise = measure(self._repeated)
        # One repeat can land close by luck, so a model that is random gets a wide berth.
        if noise > Precision.of(self.subject.dtypes).tolerance * leeway and noise * 100 > size:
            raise TooRandom
        tolerance = self.precision.tolerance
        for draw in () if self.is_exact else range(_MOST_DRAWS):
            noise = max(noise, measure(self._jittered(draw)))
            # What shows only in small elements has to stand out from the noise in those.
            if noise > tolerance >= measure(replace(self, scale="largest")):
                noise = max(noise, measure(replace(self._jittered(draw), scale="own")))
            # One draw can be small by luck, so a close call gets more.
            if not _MARGIN * noise <= size <= _CLEAR_MARGIN * max(noise, tolerance):
                break
        return 0.0 if _MARGIN * noise > size else size

    @cached_property
    def _repeated(self) -> Experiment:
        return replace(self, changed=replace(self.reference))

    def _jittered(self, draw: int) -> Experiment:
        if draw not in self._jitters:
            noise = jitter(self.subject.framework, self.precision.rounding, draw)
            self._jitters[draw] = replace(self, changed=self.reference.plus(noise))
        return self._jitters[draw]
