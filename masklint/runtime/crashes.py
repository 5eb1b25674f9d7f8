"""Decide whether a crash is the fault of a mask, by finding a control run that passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from masklint.finding import Finding
from masklint.runtime.blame import Blame
from masklint.runtime.experiment import Run
from masklint.runtime.explain import Explainer
from masklint.runtime.interventions import carry_masks, strip_masks
from masklint.runtime.loss_blame import in_layer_or_loss
from masklint.runtime.subject import RunFailed, Subject
from masklint.runtime.trace import Call, fits

Attempt = Callable[[Run, bool], object]


def explain_crash(run: Run, attempt: Attempt, failure: RunFailed, training: bool) -> Finding | None:
    """None if `attempt` fails whatever is done about masks and padding."""
    subject, framework = run.subject, run.subject.framework
    explainer = Explainer(framework)
    victim = f"{explainer.name(failure.call) if failure.call else 'the loss'} raises"

    def passes(control: Run) -> bool:
        try:
            attempt(control, training)
        except RunFailed:
            return False
        return True

    at_the_crash = partial(in_layer_or_loss, subject, failure.call, training, "MSK409")
    calls = list(_as_far_as_it_ran(run, training))
    misshapen = [seen for call in calls for seen in call.outputs if not seen.mask_fits]
    if misshapen and passes(run.plus(strip_masks(framework, only_misshapen=True))):
        seen = misshapen[0]
        return explainer.finding(Blame("wrong shape", seen.call, seen=seen), victim)
    if passes(run.plus(strip_masks(framework, only_misshapen=False))):
        return at_the_crash(
            "{} raises when it gets a mask, and runs without one",
            "a mask is a boolean tensor of shape (rows, steps): test it with `mask is not None`, "
            "cast it before arithmetic, and add axes with `mask[..., None]`",
        )
    droppers = [call for call in calls if _drops_mask(call)]
    if droppers and passes(run.plus(carry_masks(framework))):
        return explainer.finding(Blame("dropped", droppers[-1]), victim)
    copies = run.batch.take([0] * len(run.batch))
    if passes(Run(subject, copies.unpadded())) and not passes(Run(subject, copies)):
        return at_the_crash(
            "{} raises on a padded row, and runs on the same row unpadded",
            "replace the padding value before it is used as an index or a class, "
            "as in `ops.where(mask, labels, 0)`, or give the loss `ignore_class`",
        )
    return None


def explain_traced_crash(subject: Subject, failure: RunFailed, training: bool) -> Finding:
    """The eager run has passed, so it is the control."""
    message = "{} runs eagerly but raises in the graph that `fit` and `evaluate` run"
    advice = (
        "a traced mask has no values yet: use `keras.ops` in place of NumPy, `if`, `int()` "
        "and boolean indexing"
    )
    return in_layer_or_loss(subject, failure.call, training, "MSK409", message, advice)


def _as_far_as_it_ran(run: Run, training: bool) -> Iterator[Call]:
    """The calls that finished, in the order they did."""
    try:
        root: Call | None = run.trace(training).root
    except RunFailed as failure:
        root = failure.root
    if root:
        yield from dict.fromkeys(seen.call for seen in root.tensors() if seen.kind == "output")


def _drops_mask(call: Call) -> bool:
    masks = [seen.mask for seen in call.inputs if seen.mask is not None]
    return any(
        seen.mask is None and fits(mask.shape, seen.shape)
        for seen in call.outputs
        for mask in masks
    )
