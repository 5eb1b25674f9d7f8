"""`repair`: a copy of a model with the audit's cures built in."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from masklint.errors import UsageError
from masklint.runtime.auditor import Options, audit_model, auditing
from masklint.runtime.cures.cure import operations_of
from masklint.runtime.cures.rebuilding import rebuilt
from masklint.runtime.data.batch import Batch, Side
from masklint.runtime.experiments.numbers import Precision, describe_size, gap
from masklint.runtime.report.report import Report
from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.model import ModelSubject
from masklint.runtime.subjects.state import preserved
from masklint.runtime.subjects.subject import RunFailed

_MOST_ROUNDS = 4  # One audit finds every cause. Another may be needed behind a shared model.


def repair(
    model: Any,
    x: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    pad_value: Any = None,
    side: Side | None = None,
    mask: Any = None,
    ignore: Iterable[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Any:
    """A copy of `model` that padding does not change. It has passed the audit.

    On padded rows the copy gives what `model` gives on those rows unpadded. It has the same
    weights and compile settings, with an optimizer that starts afresh. `model` is left as it was.

    Args:
        model: A Sequential or Functional model of Keras 3.
        x: Padded inputs. This and the other arguments are those of `audit`.

    Raises:
        UsageError: The model needs a change that only a person can make. The message says where.
    """
    options = replace(Options.of(pad_value, side, mask, ignore, progress), for_repair=True)
    framework, mended = _framework_of(model), model
    for _ in range(_MOST_ROUNDS):
        report, investigation = audit_model(mended, (x, y, sample_weight), options)
        if investigation is None:
            break
        rows = investigation.lab.batch
        if report.ok and mended is not model:
            _check_unpadded_rows(framework, model, mended, rows)
            return mended
        errors = [cause for cause in report.causes if cause.finding.severity == "error"]
        if not report.ok and not (errors and all(cause.is_cured for cause in errors)):
            break
        edits = [edit for cure in investigation.cures for edit in cure.edits]
        with auditing(), preserved(framework, mended):
            mended = rebuilt(framework, mended, edits, rows)
    raise UsageError(f"cannot repair `{model.name}`: {_obstacle(report)}")


def _framework_of(model: Any) -> Framework:
    framework = Framework.of(model)
    if not framework.is_a(model, "Model"):
        raise UsageError(f"expected a Keras model, not {model!r:.80}")
    if framework.is_keras_2:
        reason = "its layers are those of Keras 2, and `masklint.layers` needs Keras 3"
    elif not operations_of(framework, model):
        reason = "it is neither a Sequential nor a Functional model"
    else:
        return framework
    raise UsageError(
        f"cannot repair `{model.name}`: {reason}. `masklint.audit` says what to change by hand"
    )


def _obstacle(report: Report) -> str:
    errors = [cause for cause in report.causes if cause.finding.severity == "error"]
    if not errors:
        [check, *_] = report.skipped
        return f"the audit could not check {check.name}: {check.reason}"
    finding = min(errors, key=lambda cause: cause.is_cured).finding
    place = "the loss" if finding.layer == "loss" else f"the layer `{finding.layer}`"
    return (
        f"{place} needs a change by hand ({finding.code}: {finding.message}). "
        "`masklint.audit` says more"
    )


def _check_unpadded_rows(framework: Framework, model: Any, mended: Any, rows: Batch) -> None:
    """With the weights as they are, where the audit has run on others."""
    found = []
    for one in (model, mended):
        with auditing(), preserved(framework, one), framework.backend.in_full_precision():
            subject = ModelSubject(framework, one)
            for layer in filter(lambda layer: framework.is_a(layer, "Model"), subject.layers):
                layer.input_spec = None
            found.append(
                [_outputs(subject, rows.copies(row).unpadded()) for row in range(len(rows))]
            )
    tolerance = 10 * Precision.of(subject.dtypes).tolerance
    for before, after in zip(*found, strict=True):
        sizes = (gap(*pair) for pair in zip(before, after, strict=False))
        if (size := max(sizes, default=0)) > tolerance:
            raise UsageError(
                f"cannot repair `{model.name}`: its outputs on rows with no padding would change "
                f"by {describe_size(size)}. `masklint.audit` says what to change by hand"
            )


def _outputs(subject: ModelSubject, batch: Batch) -> list[Any]:
    try:
        return [output.values for output in subject.forward(batch, False, ()).root.outputs]
    except RunFailed:
        return []  # It takes one length only.
