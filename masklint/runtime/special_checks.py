"""Checks for what comparing a padded with an unpadded run cannot show."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from masklint.finding import Severity
from masklint.runtime.batch import Batch
from masklint.runtime.blame import Blame, Detective
from masklint.runtime.checks import GRAPH, LOSS, OUTPUTS, Checks, describe_effect, results_gap
from masklint.runtime.compare import gap
from masklint.runtime.crashes import explain_traced_crash
from masklint.runtime.experiment import Experiment, Run, TooRandom
from masklint.runtime.explain import Explainer
from masklint.runtime.loss_blame import in_layer_or_loss, in_loss, loss_gap
from masklint.runtime.subject import RunFailed


def check_fixed_layers(checks: Checks, first: Experiment, refilled: bool) -> None:
    """Layers tied to the padded length ran padded in both runs, so ask what they do with it."""
    explainer, trace = Explainer(checks.subject.framework), first.changed.trace(False)
    names = [explainer.name(trace.calls[key]) for key in first.graft.grafted if key in trace.calls]
    listed = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
    checks.notes.append(f"tied to one length, so checked by changing what padding holds: {listed}")
    if trace.root.key in first.graft.grafted and checks.subject.is_model:
        if not refilled:
            reason = "the model runs at one length only, and no Embedding or Dense takes its input"
            checks.record(OUTPUTS[False], "skipped", reason)
        return
    with checks.checking(OUTPUTS[False]):
        scrambled = Experiment.unpadding(first.changed, first.graft.forced, scramble=True)
        size, view = scrambled.effect(partial(results_gap, training=False)), scrambled.view(False)
        for call in Detective(view).readers(view.trace.results) if size else ():
            finding = explainer.at(
                call,
                "MSK410",
                f"{explainer.name(call)} reads padded steps, which are not zero there",
                "zero them first, with `ops.where(mask[..., None], x, 0)`, or pool with a layer "
                "that uses the mask",
            )
            effect = describe_effect("the outputs", size) + " when those steps are changed"
            checks.add(OUTPUTS[False], finding._replace(severity="warning"), size, effect)


def check_lone_layer(checks: Checks, first: Experiment) -> None:
    """Nothing comes after a layer on its own, but in a model something would need its mask."""
    view, explainer = first.view(False), Explainer(checks.subject.framework)
    root = view.trace.root
    if not root.outputs or all(seen.mask is None for seen in root.inputs):
        return
    output = root.outputs[0]
    state = view.mask_state(output)
    if state == "right" or (state == "none" and not view.is_sequence(output)):
        return
    blame = Blame("dropped" if state == "none" else state, root, seen=output)
    finding = explainer.finding(blame, "a layer after it could not tell padding apart")
    severity: Severity = "warning" if state == "none" else "error"
    checks.add(
        OUTPUTS[False], finding._replace(severity=severity), None, "its own outputs are right"
    )


def check_finite(checks: Checks, mixed: Run, with_empty_row: Batch | None) -> None:
    """NaN equals NaN in every comparison so far, and rows of pure padding were left out."""
    subject, training = checks.subject, checks.modes[0]
    with checks.checking(LOSS[training]):
        if not math.isfinite(mixed.step(training).total_loss):
            checks.record(LOSS[training], "skipped", "it is NaN with or without padding")
        elif with_empty_row is not None:
            run = Run(subject, with_empty_row)
            if not math.isfinite(run.step(training).total_loss):
                tensors = run.trace(training).seen.values()
                call = next((s.call for s in tensors if s.kind == "output" and s.has_nan), None)
                message = "{} gives NaN for a row that is all padding"
                advice = "leave such rows out, or divide by `ops.maximum(count, 1)`"
                finding = in_layer_or_loss(subject, call, training, "MSK411", message, advice)
                checks.add(LOSS[training], finding, math.inf, "the whole batch's loss becomes NaN")


def check_graph(
    checks: Checks, mixed: Run, first: Experiment, progress: Callable[[str], None]
) -> None:
    """All else ran eagerly, and a graph can treat masks differently."""
    subject = checks.subject
    if not subject.is_traced:
        return
    progress("running the step as a graph")
    checks.record(GRAPH, "passed")
    traced = mixed.plus(traced=True)
    for training in checks.modes:
        try:
            if not training or subject.overrides("train_step"):
                traced.step(training)
        except RunFailed as failure:
            checks.add(GRAPH, explain_traced_crash(subject, failure, training), None, str(failure))
            return
    if False not in checks.modes:
        return
    if (
        gap(traced.step(False).total_loss, mixed.step(False).total_loss)
        <= first.precision.tolerance
    ):
        return
    reference, changed = (run.plus(traced=True) for run in (first.reference, first.changed))
    with checks.checking(GRAPH):
        try:
            graphs = replace(first, reference=reference, changed=changed)
            size = graphs.effect(partial(loss_gap, training=False))
        except TooRandom:
            checks.notes.append("the graph draws random numbers, so it was run but not compared")
            return
        if size:
            message = "the loss counts padded steps in the graph that `fit` runs, but not eagerly"
            advice = (
                "do not read `_keras_mask`, which a traced tensor may lack. Take a `mask` "
                "argument, or derive the mask from the targets"
            )
            finding = in_loss(subject, False, "MSK405", message, advice)
            checks.add(GRAPH, finding, size, describe_effect("the loss", size, first))
