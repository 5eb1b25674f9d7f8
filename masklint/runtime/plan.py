"""Which experiments an audit makes, and in what order."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from masklint.errors import UsageError
from masklint.runtime.batch import Batch
from masklint.runtime.blame import Detective
from masklint.runtime.checks import ALL_CHECKS, GRAPH, LOSS, NEED_LOSS, OUTPUTS, Checks
from masklint.runtime.compare import describe_size, gap
from masklint.runtime.crashes import Attempt, explain_crash, explain_traced_crash
from masklint.runtime.experiment import Experiment, Run, TooRandom
from masklint.runtime.explain import Explainer
from masklint.runtime.loss_blame import explain_loss, in_loss, loss_gap
from masklint.runtime.padding import with_axes
from masklint.runtime.results import Check
from masklint.runtime.rows import Selection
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
        self.notes: list[str] = []

    def runs_forward(self) -> bool:
        self.progress("tracing the mask")
        for training in (False, True):
            if not self._survives(
                OUTPUTS[training], lambda run, t=training: run.trace(t), training
            ):  # type: ignore[misc]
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
        if not has_loss:
            return
        if checks.failed:
            self._examine_loss_alone(first, experiments[-1])
            return
        self._try_steps()
        self.progress("comparing losses and gradients")
        for examine in (
            *(partial(checks.steps, experiment) for experiment in experiments),
            self._examine_finite,
            partial(self._examine_graph, first),
        ):
            if checks.modes and not checks.failed:
                examine()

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
            self._examine_fixed_layers(first, refilled=len(experiments) > 1)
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
        checks.consequences(failed)
        root = first.changed.trace(False).root
        with suppress(RunFailed):
            checks.steps(Experiment.unpadding(first.changed, forced={root.key}))

    def _survives(self, name: str, attempt: Attempt, training: bool) -> bool:
        try:
            attempt(self.mixed)
        except RunFailed as failure:
            finding = explain_crash(self.mixed, attempt, failure, training)
            if finding is None:
                what = "the model" if name in OUTPUTS.values() else f"the model's {name}"
                raise UsageError(
                    f"{what} does not run on this data ({self.mixed.batch.describe_shapes()}): {failure}"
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
            elif self._survives(LOSS[training], lambda run, t=training: run.step(t), training):  # type: ignore[misc]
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
            in_doubt = experiment.graft.grafted and not axis.is_explicit and axis.width not in masked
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

    def _examine_fixed_layers(self, first: Experiment, refilled: bool) -> None:
        """Layers tied to the padded length ran padded in both runs, so ask what they do with it."""
        explainer = Explainer(self.subject.framework)
        calls = first.changed.trace(False).calls
        names = ", ".join(
            explainer.name(calls[key]) for key in list(first.graft.grafted)[:3] if key in calls
        )
        self.notes.append(
            f"tied to the padded length, so checked by changing what padding holds: {names}"
        )
        if first.changed.trace(False).root.key in first.graft.grafted:
            if not refilled:
                reason = "the model's `call` runs at one length only, and no Embedding or Dense takes the input"
                self.checks.record(OUTPUTS[False], "skipped", reason)
            return
        with self.checks.checking(OUTPUTS[False]):
            scrambled = Experiment.unpadding(first.changed, first.graft.forced, scramble=True)
            view = scrambled.view(False)
            size = scrambled.effect(lambda e: e.view(False).size(e.view(False).trace.results))
            for call in Detective(view).readers(view.trace.results) if size else ():
                finding = explainer.at(
                    call,
                    "MSK410",
                    f"{explainer.name(call)} reads padded steps, which are not zero there",
                    "zero them first, with `ops.where(mask[..., None], x, 0)`, or pool with a layer that uses the mask",
                )
                effect = f"the outputs change by {describe_size(size)} when those steps are changed"
                self.checks.add(OUTPUTS[False], finding._replace(severity="warning"), size, effect)

    def _examine_finite(self) -> None:
        """NaN equals NaN in every comparison so far, and rows of pure padding were left out."""
        training = self.checks.modes[0]

        def is_finite(batch: Batch) -> bool:
            run = self.mixed if batch is self.mixed.batch else Run(self.subject, batch)
            return all(map(math.isfinite, run.step(training).losses.values()))

        with self.checks.checking(LOSS[training]):
            empty = self.selection.with_empty_row
            if not is_finite(self.mixed.batch):
                self.checks.record(LOSS[training], "skipped", "it is NaN with or without padding")
            elif empty is not None and not is_finite(empty):
                message = "a row that is all padding makes {} NaN"
                advice = "leave such rows out, or divide by `ops.maximum(count, 1)`"
                tensors = Run(self.subject, empty).trace(training).seen.values()
                call = next((s.call for s in tensors if s.kind == "output" and s.has_nan), None)
                explainer = Explainer(self.subject.framework)
                if call:
                    finding = explainer.at(
                        call, "MSK411", message.format(explainer.name(call)), advice
                    )
                else:
                    finding = in_loss(
                        self.subject, training, "MSK411", message.format("the loss"), advice
                    )
                self.checks.add(
                    LOSS[training], finding, math.inf, "the loss of the whole batch becomes NaN"
                )

    def _examine_graph(self, first: Experiment) -> None:
        """All else ran eagerly, and a graph can treat masks differently."""
        subject, checks = self.subject, self.checks
        if not subject.is_traced:
            checks.record(GRAPH, "not run", "the model's steps run eagerly")
            return
        self.progress("running the step as a graph")
        checks.record(GRAPH, "passed")
        traced = self.mixed.plus(traced=True)
        for training in checks.modes:
            try:
                if not training or subject.overrides("train_step"):
                    traced.step(training)
            except RunFailed as failure:
                checks.add(
                    GRAPH, explain_traced_crash(subject, failure, training), None, str(failure)
                )
                return
        if False not in checks.modes:
            return
        losses = [sum(run.step(False).losses.values()) for run in (traced, self.mixed)]
        if gap(*losses) > first.precision.tolerance:
            graphs = replace(
                first,
                reference=first.reference.plus(traced=True),
                changed=first.changed.plus(traced=True),
            )
            try:
                size = graphs.effect(lambda experiment: loss_gap(experiment, False))
            except TooRandom:
                self.notes.append("the graph draws random numbers, so it was run but not compared")
                return
            except RunFailed as failure:
                checks.record(
                    GRAPH, "skipped", f"its loss differs from the eager one, and {failure}"
                )
                return
            if size:
                finding = explain_loss(graphs, False)._replace(
                    message="the loss counts padded steps in the graph that `fit` runs, but not eagerly",
                    advice="do not read `_keras_mask`, which a traced tensor may lack. Take a `mask` argument, or derive the mask from the targets",
                )
                checks.add(
                    GRAPH,
                    finding,
                    size,
                    f"the loss changes by {describe_size(size)} when {first.change}",
                )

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
