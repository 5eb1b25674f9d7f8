"""Explain a loss, gradient, metric or statistic that moves although the model's outputs do not."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from masklint.finding import Finding
from masklint.runtime.blame import Blame, Detective
from masklint.runtime.compare import gap
from masklint.runtime.experiment import Experiment
from masklint.runtime.explain import Explainer
from masklint.runtime.framework import Array
from masklint.runtime.source import placed_at, users_function
from masklint.runtime.subject import RunFailed, Subject
from masklint.runtime.trace import Call

_MASKED_MEAN = "`masklint.losses.masked_mean(per_step, mask)`"


def loss_gap(experiment: Experiment, training: bool) -> float:
    changed, reference = (
        run.step(training).losses for run in (experiment.changed, experiment.reference)
    )
    return max(
        (gap(changed[name], reference[name]) for name in changed.keys() & reference), default=0
    )


def variable_gaps(a: dict[int, Array], b: dict[int, Array]) -> dict[int, float]:
    """Each variable's difference, relative to the largest value among all of them."""
    keys = [key for key in a if key in b]
    finite = (np.abs(side[key][np.isfinite(side[key])]) for side in (a, b) for key in keys)
    largest = [max((values.max(initial=0) for values in finite), default=0)]
    return {key: gap(np.append(a[key], largest), np.append(b[key], largest)) for key in keys}


def own_loss(subject: Subject, training: bool) -> Any:
    """The user's function that computes the loss, unless Keras does all of it."""
    methods = ("train_step" if training else "test_step", "compute_loss")
    losses = subject.framework.tree.flatten(getattr(subject.model, "loss", None))
    functions = [users_function(subject.model, *methods)]
    functions += [users_function(loss, "call", "__call__") for loss in losses if loss is not None]
    return next((function for function in functions if function), None)


def in_loss(subject: Subject, training: bool, code: str, message: str, advice: str) -> Finding:
    finding = Finding(code, "error", message, advice=advice, layer="loss")
    return placed_at(finding, own_loss(subject, training))


def in_layer_or_loss(
    subject: Subject, call: Call | None, training: bool, code: str, message: str, advice: str
) -> Finding:
    """A finding for the call, or the loss if there is none. Its name replaces `{}`."""
    if call is None:
        return in_loss(subject, training, code, message.format("the loss"), advice)
    explainer = Explainer(subject.framework)
    return explainer.at(call, code, message.format(explainer.name(call)), advice)


def explain_loss(experiment: Experiment, training: bool) -> Finding:
    subject = experiment.changed.subject
    explainer, lost = Explainer(subject.framework), _lost_mask(experiment, training)
    weighted = experiment.changed.batch.structure[2] is not None
    is_own = own_loss(subject, training) is not None
    if lost and lost.fault not in ("never made", "not handed") and not is_own and not weighted:
        return explainer.finding(lost, "the loss counts padded steps")
    name = "the training loss" if training else "the loss"
    padded, unpadded = (
        run.step(training).total_loss for run in (experiment.changed, experiment.reference)
    )
    shares = [axis.lengths[0] / axis.width for axis in experiment.changed.batch.axes]

    def scales_by(power: int) -> bool:
        expected = (unpadded * share**power for share in shares)
        return not experiment.same_shapes and any(
            math.isclose(padded, e, rel_tol=0.02) for e in expected
        )

    has_mask = any(
        seen.mask is not None for seen in experiment.changed.trace(training).root.outputs
    )
    if not math.isfinite(padded):
        message = f"padding makes {name} NaN"
        advice = (
            "zero times NaN is NaN: replace padded targets first, with `ops.where(mask, y_true, 0)`"
        )
    elif scales_by(1):
        message = f"{name} leaves padded steps out of its sum but still divides by them"
        advice = (
            f"divide by the number of real steps, as {_MASKED_MEAN} does. With the mask as "
            '`sample_weight`, pass `reduction="mean_with_sample_weight"`'
        )
    elif scales_by(-1) and has_mask:
        message = f"{name} is scaled up for padding twice, by its own code and by Keras"
        advice = (
            f"return plain per-step values for Keras to mask, or one number from {_MASKED_MEAN}"
        )
    elif is_own or has_mask:
        message = f"{name} counts padded steps"
        advice = (
            "keep per-step values until the mask is applied, then reduce them with "
            f"{_MASKED_MEAN}. Keras cannot mask a loss that is already reduced"
        )
    else:
        message = f"{name} counts padded steps, since no mask reaches it"
        advice = (
            "make a mask (`mask_zero=True`, `Masking`) and carry it to the output, or give the "
            "loss `ignore_class`"
        )
    if lost and lost.fault == "dropped":
        advice += f". Keras would mask it, had {explainer.name(lost.call)} not dropped the mask"
    return in_loss(subject, training, "MSK405", message, advice)


def _lost_mask(experiment: Experiment, training: bool) -> Blame | None:
    """Why the outputs lack their masks, if having them would mend the loss."""
    detective = Detective(experiment.view(training))
    root = detective.view.trace.root
    bare = detective.badly_masked(root.outputs)
    wrong = [s for s in root.outputs if detective.view.mask_state(s).startswith("wrong")]
    if wrong:
        return detective.origin(wrong, root)
    try:
        mended = (
            bare
            and loss_gap(experiment.with_right_masks(bare, training), training)
            <= detective.view.tolerance
        )
    except RunFailed:
        return None
    return detective.origin(bare, root) if mended else None


def _owners(experiment: Experiment, variables: set[int]) -> Iterator[Call]:
    """The innermost calls whose layers hold these variables, in the order they ran."""
    for call in experiment.changed.trace(True).calls.values():
        own = {id(variable) for variable in getattr(call.layer, "variables", ())}
        inner = {id(v) for child in call.children for v in getattr(child.layer, "variables", ())}
        if (own - inner) & variables:
            yield call


def explain_gradients(experiment: Experiment, gaps: dict[int, float]) -> Finding:
    subject, batch = experiment.changed.subject, experiment.changed.batch
    trace = experiment.changed.trace(True)
    worst = max(gaps.values())
    if math.isinf(worst):
        message = "padded steps make gradients NaN in {}, although the loss is right"
        advice = (
            "a `where` on the result still lets NaN into the gradient. Select the inputs too, "
            "before a `sqrt`, `log`, division or subtraction: `ops.where(mask, x, 1.0)`"
        )
    else:
        message = "padded steps send gradient through {}, although the loss is right"
        advice = (
            "mask the gradient's path as well as the value: select with `ops.where(mask, x, 0)` "
            "before `stop_gradient` or a custom gradient"
        )
    # Gradients flow backwards, so the fault lies at or after the last layer that shows it.
    hit = {
        key for key, size in gaps.items() if size >= min(worst, 10 * experiment.precision.tolerance)
    }
    calls = [call for call in trace.calls.values() if call.parent]
    last = [call for call in _owners(experiment, hit) if call.parent][-1:]
    later = calls[calls.index(last[0]) :] if last else calls
    later += [last[0].parent] if last and last[0].parent and last[0].parent.parent else []
    suspects = [
        c
        for c in later
        if users_function(c.layer, "call") or subject.framework.is_operation(c.layer)
    ]
    nan_targets = any(
        f.role != "x" and f.array.dtype.kind == "f" and not np.isfinite(f.array).all()
        for f in batch.fields
    )
    spared = any(call in later for call in _owners(experiment, set(gaps) - hit))
    in_layer = suspects and not nan_targets and (spared or own_loss(subject, True) is None)
    culprit = suspects[0] if in_layer else None
    return in_layer_or_loss(subject, culprit, True, "MSK407", message, advice)


def explain_updates(experiment: Experiment, gaps: dict[int, float]) -> Finding:
    subject = experiment.changed.subject
    if subject.overrides("train_step") and not experiment.changed.step(True).gradients:
        return explain_gradients(experiment, gaps)
    explainer = Explainer(subject.framework)
    worst = max(gaps, key=gaps.__getitem__)
    call = next(_owners(experiment, {worst}), experiment.changed.trace(True).root)
    message = f"{explainer.name(call)} counts padded steps in the statistics it keeps"
    advice = "take `mask=None` in `call`, and update the statistics from real steps only"
    return explainer.at(call, "MSK404", message, advice)


def explain_metric(subject: Subject, name: str, training: bool) -> Finding:
    framework = subject.framework
    if training and framework.backend == "jax" and not subject.overrides("train_step"):
        advice = (
            f"Keras {framework.version} is at fault: on JAX it masks validation metrics but not "
            "training ones"
        )
        advice += ". Pass the mask as `sample_weight` and list the metric under `weighted_metrics`"
    else:
        advice = (
            "Keras masks only metrics that average per-step values, and only if the mask reaches "
            "the output"
        )
        advice += (
            ". Otherwise mask it yourself, or pass the mask as `sample_weight` and use "
            "`weighted_metrics`"
        )
    message = f"the metric `{name}` counts padded steps" + " in training" * training
    return Finding("MSK408", "warning", message, advice=advice, layer="metrics")
