"""Run the checks. At each symptom, find its cause, try to cure it, and start again behind it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import get_args

from masklint.errors import UsageError
from masklint.runtime.cures.cure import Cure
from masklint.runtime.cures.treatment import bypass, treat
from masklint.runtime.diagnosis import causes
from masklint.runtime.diagnosis.blame import Blame, MaskFault
from masklint.runtime.diagnosis.crashes import blame_crash, blame_nan
from masklint.runtime.diagnosis.observations import observed
from masklint.runtime.diagnosis.words import finding_for, name_of
from masklint.runtime.experiments.checks.losses import loss_gap, takes_as_padding
from masklint.runtime.experiments.checks.order import Stage, stages
from masklint.runtime.experiments.checks.outputs import consequences, goes_by_position
from masklint.runtime.experiments.lab import Lab, Mending
from masklint.runtime.experiments.outcomes import (
    LOSS,
    METRICS,
    OUTPUTS,
    Check,
    Note,
    Outcome,
    Symptom,
    describe_effect,
)
from masklint.runtime.experiments.probing import Padding
from masklint.runtime.experiments.runs import Change
from masklint.runtime.ignoring import Ignored
from masklint.runtime.report.results import Cause
from masklint.runtime.subjects.subject import RunFailed
from masklint.runtime.subjects.tracing import Call, CallKey

MOST_CAUSES = 20  # Each costs a few more runs of the model.


class _Stop(Exception):
    """Nothing can be checked behind this symptom."""


@dataclass
class Investigation:
    lab: Lab  # With the model as the user has it.
    padding: Padding
    has_loss: bool
    ignored: Ignored
    progress: Callable[[str], None]
    most_causes: int = MOST_CAUSES
    for_repair: bool = False

    causes: list[Cause] = field(default_factory=list)
    cures: list[Cure] = field(default_factory=list)
    faults: list[Check] = field(default_factory=list)  # What the causes made of their checks.
    remarks: list[Check | Note] = field(default_factory=list)  # From the last round of checks.
    first_symptom: Symptom | None = None
    is_complete: bool = False
    excused: Mending = field(default_factory=Mending)  # For layers that go by position alone.
    _excuses: list[Check | Note] = field(default_factory=list)
    _blamed: set[CallKey] = field(default_factory=set)  # Readers with no cure.
    _tried: Lab | None = None  # Its runs serve the next round, which saves making them again.
    _seen: list[object] = field(default_factory=list)

    def carry_out(self) -> None:
        mending: Mending | None = self.lab.mending
        with suppress(_Stop):
            while mending is not None and len(self.causes) < self.most_causes:
                tried = self._tried
                is_usable = tried and tried.batch is self.lab.batch and not tried.draw
                mending = self._round((tried if tried and is_usable else self.lab).mended(mending))
            self.is_complete = mending is None
        self.remarks += self._excuses

    def _round(self, lab: Lab) -> Mending | None:
        """The mending to start again with, or None once all checks have run."""
        self.remarks = []
        for stage in stages(lab, self.padding, self.has_loss, self.progress):
            for result in stage.results:
                if not isinstance(result, Symptom):
                    self.remarks.append(result)
                elif self._is_in_doubt(stage, result):
                    break
                elif mending := self._deal_with(result):
                    return mending
        return None

    def _is_in_doubt(self, stage: Stage, symptom: Symptom) -> bool:
        if not stage.doubt or symptom.kind in ("metric", "crash") or takes_as_padding(symptom):
            return False
        if symptom.kind != "fixed layer reads" and not self.causes:
            reason = f"{stage.doubt}. If it is padding, {symptom.effect}"
            self.remarks.append(Check(symptom.check, "skipped", reason))
        return True

    def _deal_with(self, symptom: Symptom) -> Mending | None:
        reader = causes.first_reader(symptom, self._blamed) if symptom.moved else None
        if symptom.moved and reader is None:
            return None
        if reader and symptom.kind == "results" and (excuse := self._excuse(symptom, reader)):
            self._excuses.append(excuse)
            self.excused = self.excused.keeping_padded(reader.key)
            return symptom.lab.mending.keeping_padded(reader.key)
        blame = self._blame(symptom, reader)
        identity = (
            symptom.kind,
            symptom.name,
            blame.fault,
            *(c and c.key for c in (blame.call, reader)),
        )
        is_back = identity in self._seen
        self._seen.append(identity)
        if is_back:  # What was done about it has not helped in this experiment.
            if blame.fault not in ("adapted on padding", "metric"):
                self._record(symptom, blame, ())
            return self._set_aside(symptom, reader, blame)
        self.progress("trying cures")
        treatment = treat(symptom, blame, self.padding.data, self.for_repair)
        cause = self._record(symptom, blame, treatment.cures if treatment else ())
        # Behind a finding that is ignored, the model has to stay as the user leaves it.
        is_kept = cause.is_ignored and blame.fault not in get_args(MaskFault)
        if treatment and not is_kept and cause.finding.code != "MSK408":
            self.cures += treatment.cures
            self._tried = treatment.lab
            return treatment.lab.mending
        if blame.fault in get_args(MaskFault) and (mending := bypass(symptom, blame)):
            return mending
        mending = self._set_aside(symptom, reader, blame)
        if mending and reader and symptom.kind == "results" and not cause.is_ignored:
            # A decoder that is written step by step would show the same cause once for each.
            for call in causes.repeats_of(reader, symptom):
                self._blamed.add(call.key)
                mending = mending.keeping_padded(call.key)
        return mending

    def _set_aside(self, symptom: Symptom, reader: Call | None, blame: Blame) -> Mending | None:
        if blame.in_metric:
            return symptom.lab.mending.plus(Change(None, symptom.lab.subject.without_metrics))
        if symptom.kind in ("crash", "always NaN"):
            raise _Stop
        mending = symptom.lab.mending
        if blame.fault == "statistics" and blame.call and blame.call.key not in mending.kept_padded:
            return mending.keeping_padded(blame.call.key)
        if reader is None or symptom.kind != "results":
            return None
        self._blamed.add(reader.key)
        return mending.keeping_padded(reader.key)

    def _excuse(self, symptom: Symptom, reader: Call) -> Check | Note | None:
        """Taking padding out moves real steps to other positions, unless it is all at the end."""
        lab, axes = symptom.lab, symptom.experiment.padded.axes
        is_anchored = any(axis.side == "left" for axis in axes) and (
            lab.subject.fixed_length or symptom.experiment.is_partly_padded
        )
        # The excuse goes for all rows, also for those that have not been tried yet.
        has_gaps = any(axis.gaps.any() for axis in (lab.batch.axes if is_anchored else axes))
        if reader.key in lab.mending.kept_padded or not (is_anchored or has_gaps):
            return None
        if not goes_by_position(symptom, reader):
            return None
        name = name_of(lab.subject.framework, reader)
        if has_gaps:
            reason = (
                f"{name} counts the padding inside a row when it gives steps their positions. That "
                'is right if those are missing steps: then pass `side="right"` or `side="left"`, '
                "so that only the end of a row is padding"
            )
            return Check(symptom.check, "skipped", reason)
        return Note(f"{name} goes by a step's position alone, which padding to one length fixes")

    def _blame(self, symptom: Symptom, reader: Call | None) -> Blame:
        match symptom.kind:
            case "results":
                assert reader is not None
                return causes.blame_reader(symptom, reader)
            case "fixed layer reads" | "mask changes result":
                return Blame(symptom.kind, reader, reader)
            case "masks mixed up" | "adapted on padding" | "empty row" | "metric":
                return Blame(symptom.kind, symptom.call)
            case "mask not passed on":
                return causes.blame_lone_layer(symptom)
            case "loss":
                return causes.blame_loss(symptom)
            case "gradients":
                return causes.blame_gradients(symptom)
            case "statistics":
                return causes.blame_statistics(symptom)
            case "always NaN":
                assert symptom.call is not None
                name = name_of(symptom.lab.subject.framework, symptom.call)
                reason = f"they are NaN with or without padding, from {name} on"
                return blame_nan(symptom) or self._give_up(Check(symptom.check, "skipped", reason))
            case "crash" | "graph crash":
                return blame_crash(symptom) or self._refuse(symptom)

    def _give_up(self, check: Check) -> Blame:
        self.remarks.append(check)
        raise _Stop

    def _refuse(self, symptom: Symptom) -> Blame:
        assert symptom.failure is not None
        if self.causes:
            return self._give_up(Check(symptom.check, "not run", "mend the error first"))
        what = "the model" if symptom.check in OUTPUTS.values() else f"the model's {symptom.check}"
        raise UsageError(
            f"{what} does not run on this data ({symptom.lab.batch.describe_shapes()}): "
            f"{symptom.failure}"
        ) from symptom.failure.__cause__

    def _record(self, symptom: Symptom, blame: Blame, cures: tuple[Cure, ...]) -> Cause:
        """A cause that a second experiment finds again is listed once."""
        finding = finding_for(blame, symptom)
        advice = ". Also ".join(cure.advice for cure in cures) or observed(blame, symptom)
        finding = finding._replace(advice=advice)
        cause = Cause(
            finding, symptom.size, bool(cures), self.ignored.covers(finding, symptom.name)
        )
        outcome: Outcome = "failed" if cause.finding.severity == "error" else "warned"
        self.faults.append(Check(METRICS if blame.in_metric else symptom.check, outcome))
        for known in self.causes:
            is_same = (known.finding.code, known.finding.layer) == (finding.code, finding.layer)
            if is_same and (finding.code != "MSK408" or symptom.name in known.finding.message):
                known.update(cause)
                return known
        if not self.causes and symptom.kind == "results" and outcome == "failed":
            self._add_consequences(symptom, cause)
        self.first_symptom = self.first_symptom or symptom
        self.causes.append(cause)
        return cause

    def _add_consequences(self, symptom: Symptom, cause: Cause) -> None:
        moved = list(consequences(symptom))
        modes = symptom.lab.subject.step_modes[:1] if self.has_loss else ()
        for training in modes if symptom.check not in LOSS.values() else ():
            with suppress(RunFailed):
                size = loss_gap(symptom.experiment, training)
                if size > symptom.experiment.precision.tolerance:
                    moved.append((LOSS[training], describe_effect(f"the {LOSS[training]}", size)))
        self.faults += [Check(name, "failed") for name, _ in moved]
        cause.consequences += [text for _, text in moved]
