"""`audit`: from the user's arguments to a report, leaving the model as it was."""

from __future__ import annotations

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.batch import Axis, Batch, Side
from masklint.runtime.checks import ALL_CHECKS
from masklint.runtime.conditions import in_full_precision
from masklint.runtime.data import is_dataset, read_dataset, with_declarations
from masklint.runtime.experiment import Run
from masklint.runtime.framework import Framework
from masklint.runtime.lone import loss_batch, model_around, with_noisy_padding
from masklint.runtime.made_up import make_inputs, make_targets
from masklint.runtime.padding import Hints, infer_padding
from masklint.runtime.plan import Plan
from masklint.runtime.report import Report
from masklint.runtime.results import Check
from masklint.runtime.rows import Selection, select_rows
from masklint.runtime.state import preserved
from masklint.runtime.subject import RunFailed, Subject
from masklint.runtime.table import layer_rows

_ONE_AT_A_TIME = threading.RLock()  # An audit patches Keras for the whole process.
_NO_PADDING = (
    "found no padding in the data ({}). Pass rows of different lengths, padded along axis 1 "
    "as for training, or say where the padding is with `pad_value` or `mask`"
)


def audit(
    model: Any,
    x: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    pad_value: float | None = None,
    side: Side | None = None,
    mask: Any = None,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Find out whether padding changes what `model` computes, and in which layer.

    Args:
        model: A Keras 3 or tf_keras model, a layer, or a loss.
        x: Padded inputs as `fit` takes them, or a batched dataset. For a loss, predictions.
            Made up from the model's inputs if left out.
        y: Targets, if `x` does not hold them.
        sample_weight: As for `fit`.
        pad_value: What the inputs are padded with. Inferred if left out, like the next two.
        side: Where the padding is, "left" or "right".
        mask: Booleans of shape (rows, steps), true for real steps.
        progress: Called with a few words as each stage begins.

    Raises:
        UsageError: The arguments are wrong, or the model does not run on the data.
    """
    if side not in (None, "left", "right"):
        raise UsageError(f'side must be "left" or "right", not {side!r}')
    if isinstance(model, type) or not callable(model):
        raise UsageError(f"expected a Keras model, a layer or a loss, not {model!r:.80}")
    hints = Hints(pad_value, side, None if mask is None else np.asarray(mask))
    framework = Framework(model)
    with _ONE_AT_A_TIME, _quiet():
        if isinstance(model, framework.keras.layers.Layer):
            subject = Subject(framework, model)
            report = Report(str(model.name), str(framework))
            data = _read(subject, (x, y, sample_weight), hints, report)
        else:
            data = loss_batch(x, y, sample_weight, hints)
            with preserved(framework, model):
                subject = Subject(framework, model_around(framework, model, mask is not None))
            report = Report(str(subject.model.name), str(framework))
        selection = select_rows(data, subject.required_rows(len(data)))
        if selection is None:
            report.checks = [Check("all", "skipped", _NO_PADDING.format(data.describe_shapes()))]
            return report
        if not subject.is_model:
            selection = replace(selection, batch=with_noisy_padding(subject, selection.batch))
        if not subject.model.built:  # It stays built, as after any first call.
            with preserved(framework, subject.model, attributes=False):
                subject.build(selection.batch)
        with preserved(framework, subject.model), in_full_precision(framework):
            audited = _experiment(subject, selection, report, progress or (lambda _stage: None))
    kept = {axis.source for axis in audited.axes}
    report.inferred[:0] = [_describe(data, axis) for axis in data.axes if axis.source in kept]
    return report


def _read(subject: Subject, given: tuple[Any, Any, Any], hints: Hints, report: Report) -> Batch:
    x, y, sample_weight = given
    if is_dataset(x):
        if y is not None or sample_weight is not None or hints.mask is not None:
            raise UsageError("a dataset brings its own targets, weights and masks: pass it alone")
        batch, report.waste = read_dataset(x, subject, hints)
        return batch
    if x is None:
        x = make_inputs(subject, hints)
        report.inferred.append("no data was given, so the inputs are made up")
    batch = Batch.of(x, y, sample_weight)
    subject.check_shapes(batch)
    return infer_padding(batch, with_declarations(hints, subject, batch))


def _experiment(
    subject: Subject, selection: Selection, report: Report, progress: Callable[[str], None]
) -> Batch:
    """Fill in the report. Returns the batch as it was understood in the end."""
    fixed_length = any(tensor.shape[1:2] not in ((), (None,)) for tensor in subject.declared_inputs)
    subject.build(selection.batch)
    subject.prepare()
    plan = Plan(subject, selection, fixed_length, progress)
    no_loss = None
    if plan.runs_forward():
        no_loss = _find_loss(plan, report)
        plan.carry_out(has_loss=no_loss is None)
    plan.close(no_loss)
    checks = plan.checks
    report.causes = sorted(checks.causes, key=lambda cause: cause.finding.severity != "error")
    report.checks = [checks.outcomes[name] for name in ALL_CHECKS if name in checks.outcomes]
    report.inferred += checks.notes
    if root := checks.view.trace.root if checks.view else plan.root:
        report.layers = layer_rows(subject.framework, root, checks.view)
    return plan.mixed.batch


def _find_loss(plan: Plan, report: Report) -> tuple[bool, str] | None:
    """None if there is a loss to run. Otherwise whether that is a gap in the audit, and why."""
    subject, batch = plan.subject, plan.mixed.batch
    trace = plan.mixed.trace(True)
    own_step = subject.overrides("train_step") or subject.overrides("test_step")
    has_penalty = len(trace.results) > len(trace.root.outputs)
    if not subject.is_compiled or not (subject.has_general_loss or own_step or has_penalty):
        return False, "there is no compiled loss"
    if batch.has_targets:
        return None
    targets = make_targets(subject, batch, trace.root.outputs)
    if targets is not None:
        report.inferred.append("no targets were given, so they are made up")
        plan.mixed = Run(subject, batch.with_targets(targets))
        plan.selection = replace(plan.selection, with_empty_row=None)
        return None
    subject.disarm_optimizers()
    try:
        plan.mixed.step(subject.overrides("train_step"))
    except RunFailed:
        return True, "the loss needs targets, and none can be made up for it. Pass y"
    return None


def _describe(batch: Batch, axis: Axis) -> str:
    index = batch.axes.index(axis)
    along = [
        f.name for f in batch.fields if f.axis == index and f.is_padded and f.name != axis.source
    ]
    text = (
        f"{axis.source} is padded on the {axis.side} {axis.evidence}: "
        f"{axis.lengths.min()} to {axis.lengths.max()} real steps of {axis.width}"
    )
    return text + (f", and with it {', '.join(along)}" if along else "")


@contextmanager
def _quiet() -> Iterator[None]:
    """Keras warns of every mask it drops and every shape it did not expect. Those are ours."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
