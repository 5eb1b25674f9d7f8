"""Which experiments an audit makes, and in what order."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from masklint.errors import UsageError
from masklint.runtime.batch import Batch
from masklint.runtime.blame import Detective
from masklint.runtime.checks import ALL_CHECKS, LOSS, NEED_LOSS, OUTPUTS, Checks
from masklint.runtime.crashes import Attempt, explain_crash
from masklint.runtime.experiment import Experiment, Run
from masklint.runtime.padding import with_axes
from masklint.runtime.results import Check
from masklint.runtime.rows import Selection
from masklint.runtime.special_checks import (
    check_finite,
    check_fixed_layers,
    check_graph,
    check_lone_layer,
)
from masklint.runtime.subject import RunFailed, Subject
from masklint.runtime.trace import Call, CallKey


class Plan:
    def __init__(
        self,
        subject: Subject,
        selection: Selection,
        fixed_length: bool,
        progress: Callable[[str], None],
    ) -> None:
        self.subject, self.selection = subject, selection
        self.fixed_length, self.progress = fixed_length, progress
        self.checks = Checks(subject)
        self.mixed = Run(subject, selection.batch)
        self.root: Call | None = None  # A trace to show if there is no comparison.

    def runs_forward(self) -> bool:
        self.progress("tracing the mask")
        for training in (False, True):
            if not self._survives(OUTPUTS[training], Run.trace, training):
                return False
            self.root = self.root or self.mixed.trace(training).root
        return True

    def carry_out(self, has_loss: bool) -> None:
        checks = self.checks
        self.progress("cutting the padding off a row")
        try:
            first = self._first_experiment()
        except RunFailed as failure:
            checks.record(OUTPUTS[False], "skipped", f"an unpadded row does not run: {failure}")
            return
        experiments = self._examine_outputs(first)
        if not self.subject.is_model and not checks.failed:
            check_lone_layer(checks, first)
        if not has_loss:
            return
        if checks.failed:
            self._examine_loss_alone(first, experiments[-1])
            return
        self._try_steps()
        self.progress("comparing losses and gradients")
        stages: list[Callable[[], None]] = [partial(checks.steps, e) for e in experiments]
        stages += [partial(check_finite, checks, self.mixed, self.selection.with_empty_row)]
        stages += [partial(check_graph, checks, self.mixed, first, self.progress)]
        for stage in stages:
            if checks.modes and not checks.failed:
                stage()

    def _examine_outputs(self, first: Experiment) -> list[Experiment]:
        """Returns the experiments that the loss should face too. One that failed is the last."""
        checks, experiments = self.checks, [first]
        checks.results(first, training=False)
        checks.results(first, training=True)
        if not checks.failed and (refilling := first.refilling(self.mixed)):
            self.progress("changing what the padding holds")
            experiments.append(refilling)
            checks.results(refilling, training=False)
            checks.results(refilling, training=True)
        if first.graft.grafted and not checks.failed:
            check_fixed_layers(checks, first, refilled=len(experiments) > 1)
        for row, pads_new_axis in self.selection.others:
            if checks.failed:
                break
            self.progress("cutting the padding off another row")
            with checks.checking(OUTPUTS[False]):
                other = self._unpadding(self.mixed.batch, row)
                checks.results(other, training=False)
                experiments += [other] if pads_new_axis or checks.failed else []
        return experiments

    def _examine_loss_alone(self, first: Experiment, failed: Experiment) -> None:
        """The loss may have a fault of its own, so give it the same outputs padded and cut."""
        checks = self.checks
        self._try_steps(only_one=True)
        root = first.changed.trace(False).root
        with suppress(RunFailed):
            if checks.modes:
                checks.consequences(failed)
                checks.steps(Experiment.unpadding(first.changed, forced={root.key}))

    def _survives(self, name: str, attempt: Attempt, training: bool) -> bool:
        try:
            attempt(self.mixed, training)
        except RunFailed as failure:
            finding = explain_crash(self.mixed, attempt, failure, training)
            if finding is None:
                what = "the model" if name in OUTPUTS.values() else f"the model's {name}"
                raise UsageError(
                    f"{what} does not run on this data ({self.mixed.batch.describe_shapes()}): "
                    f"{failure}"
                ) from failure.__cause__
            self.root = self.root or failure.root
            self.checks.add(name, finding, None, str(failure))
            return False
        return True

    def _try_steps(self, only_one: bool = False) -> None:
        subject, checks = self.subject, self.checks
        subject.disarm_optimizers()
        own = {
            training: subject.overrides("train_step" if training else "test_step")
            for training in (False, True)
        }
        for training in (False, True):
            self.progress(f"running the {LOSS[training]}")
            if own[not training] and not own[training] and not subject.has_general_loss:
                checks.record(LOSS[training], "not run", "the model has no such step")
            elif training and not (subject.model.optimizer or own[True]):
                checks.record(LOSS[True], "not run", "the model has no optimizer")
            elif self._survives(LOSS[training], Run.step, training):
                checks.modes.append(training)
                if only_one:
                    return
            else:
                checks.modes.clear()
                return

    def _unpadding(self, batch: Batch, row: int) -> Experiment:
        padded = Run(self.subject, batch.take([row] * len(batch)))
        experiment = Experiment.unpadding(padded)
        forced: set[CallKey] = set()
        # Padded on the left to one length, steps have positions that cutting would shift.
        while self.fixed_length and any(axis.side == "left" for axis in padded.batch.axes):
            positional = self._positional(experiment) - forced
            if not positional:
                break
            forced |= positional
            experiment = Experiment.unpadding(padded, forced)
        return experiment

    def _first_experiment(self) -> Experiment:
        """Beside a sequence, an unmasked input that cannot be cut is features that end in 0."""
        experiment = self._unpadding(self.mixed.batch, 0)
        seen = experiment.changed.trace(False).seen.values()
        masked = {s.shape[1] for s in seen if s.mask is not None and len(s.shape) > 1}
        for axis in sorted(self.mixed.batch.axes, key=lambda axis: axis.width):
            others = [other for other in self.mixed.batch.axes if other is not axis]
            in_doubt = (
                experiment.graft.grafted and not axis.is_explicit and axis.width not in masked
            )
            if in_doubt and any(other.lengths[0] < other.width for other in others):
                batch = with_axes(self.mixed.batch, others)
                without = self._unpadding(batch, 0)
                if len(without.graft.grafted) < len(experiment.graft.grafted):
                    experiment, self.mixed = without, Run(self.subject, batch)
        return experiment

    def _positional(self, experiment: Experiment) -> set[CallKey]:
        """Calls that may have moved a step for where it stands, not for the padding before it."""
        view = experiment.view(False)
        return {
            call.key
            for call in Detective(view).readers(view.trace.results)
            if not (call.is_leaf and getattr(call.layer, "weights", None) and len(call.inputs) == 1)
            and not isinstance(call.layer, self.subject.framework.keras.layers.MultiHeadAttention)
            and (call.parent is None or any(map(view.is_sequence, call.outputs)))
        }

    def close(self, no_loss: tuple[bool, str] | None) -> None:
        """Account for every check that was not reached."""
        checks = self.checks
        for name in ALL_CHECKS:
            outcome = checks.outcomes[name].outcome if name in checks.outcomes else None
            if no_loss and name in NEED_LOSS:
                checks.record(name, "skipped" if no_loss[0] else "not run", no_loss[1])
            elif checks.failed and outcome in (None, "passed"):
                # The experiments stop at an error, so what passed until then is not proven.
                checks.outcomes[name] = Check(name, "not run", "mend the error first")
