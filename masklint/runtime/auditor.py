"""`audit` and `audit_function`: from the user's arguments to a report."""

import logging
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

from masklint.errors import UsageError
from masklint.runtime.data.axes import with_axes
from masklint.runtime.data.batch import Batch, Side
from masklint.runtime.data.datasets import (
    UNBATCHED,
    best_rows,
    is_dataset,
    read_batches,
    read_data,
    with_class_weights,
)
from masklint.runtime.data.readings import Hints, Reader
from masklint.runtime.data.rows import usual_size
from masklint.runtime.data.waste import measure_waste
from masklint.runtime.experiments.checks.labels import missing_labels
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.outcomes import Check, Note
from masklint.runtime.experiments.probing import Padding, find_padding
from masklint.runtime.ignoring import Ignored
from masklint.runtime.investigation import MOST_CAUSES, Investigation
from masklint.runtime.report.report import Report
from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.inputs.made_up import make_inputs, make_targets
from masklint.runtime.subjects.inputs.tokens import has_text, preprocessed, with_tokens
from masklint.runtime.subjects.model import ModelSubject
from masklint.runtime.subjects.parts import LayerSubject, LossSubject, loss_data
from masklint.runtime.subjects.routines.arguments import Arguments
from masklint.runtime.subjects.routines.function import FunctionSubject
from masklint.runtime.subjects.routines.step import StepSubject, as_inputs, needs_its_step
from masklint.runtime.subjects.state import preserved
from masklint.runtime.subjects.subject import RunFailed, Subject
from masklint.runtime.summary import summarise

_ONE_AT_A_TIME = threading.RLock()  # An audit patches Keras for the whole process.
_LARGEST_BATCH = 256
_USUAL_BATCH = 32
_NO_PADDING = (
    "found no padding in the data ({}). Pass rows of different lengths, padded as for training, "
    "or say where the padding is with `pad_value` or `mask`"
)


@dataclass(frozen=True)
class Options:
    hints: Hints
    ignored: Ignored
    progress: Callable[[str], None]
    most_causes: int = MOST_CAUSES
    batch_size: int | None = None  # These two as in `fit`.
    class_weight: Mapping[int, float] | None = None
    is_preprocessed: bool = False  # Whether a keras-hub task's preprocessor has had the data.
    for_repair: bool = False

    @classmethod
    def of(
        cls,
        pad_value: Any = None,
        side: Side | None = None,
        mask: Any = None,
        ignore: Iterable[str] = (),
        progress: Callable[[str], None] | None = None,
    ) -> Options:
        if side not in (None, "left", "right"):
            raise UsageError(f'side must be "left" or "right", not {side!r}')
        return cls(Hints(pad_value, side, mask), Ignored(ignore), progress or (lambda _stage: None))


def audit(
    model: Any,
    x: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    pad_value: Any = None,
    side: Side | None = None,
    mask: Any = None,
    ignore: Iterable[str] = (),
    batch_size: int | None = None,
    class_weight: Mapping[int, float] | None = None,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Find out whether padding changes what `model` computes, and in which layer.

    Args:
        model: A Keras 3 or tf_keras model, a layer, or a loss.
        x: Padded inputs as `fit` takes them, or a batched dataset. For a loss, predictions.
            Made up from the model's inputs if left out.
        y: Targets, if `x` does not hold them.
        sample_weight: As for `fit`.
        pad_value: What the inputs are padded with: a number, NaN or a vector. Inferred if left
            out, like the next two.
        side: "left" or "right", if only the run of that value at that end of a row is padding.
        mask: Booleans that are true for real positions, of shape (rows, steps) or with more
            padded axes. Or a list or dict like `x` with one for each input, where None means
            "infer it". A dict may also hold the targets' under "y".
        ignore: Findings to accept, such as "MSK404" or "MSK404:pool". They are still listed.
        batch_size: As for `fit`. Needed only by a model that runs at one batch size.
        class_weight: As for `fit`.
        progress: Called with a few words as each stage begins.

    Raises:
        UsageError: The arguments are wrong, or the model does not run on the data.
    """
    options = Options.of(pad_value, side, mask, ignore, progress)
    options = replace(options, batch_size=batch_size, class_weight=class_weight)
    return audit_model(model, (x, y, sample_weight), options)[0]


def audit_function(
    function: Callable[..., Any],
    *batch: Any,
    pad_value: Any = None,
    side: Side | None = None,
    mask: Any = None,
    ignore: Iterable[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Find out whether padding changes what `function(*batch)` computes.

    Args:
        function: Written in TensorFlow, JAX, torch or NumPy, with or without Keras layers. It
            returns outputs or a loss, or it is a training step that takes its own gradients.
        *batch: Its arguments, or one dataset that yields them. Those with the batch's rows are
            data. Others, such as a dict of parameters, are passed as they are.
        mask: As for `audit`. A list has one for each argument, and a dict goes by their names.

    The other options and the errors are those of `audit`.
    """
    options = Options.of(pad_value, side, mask, ignore, progress)
    if isinstance(function, type) or not callable(function):
        raise UsageError(f"expected a function, not {function!r:.80}")
    read: list[Arguments] = []

    def convert(*given: Any) -> Batch:
        read[1:] = [Arguments(function, given)]
        return read[-1].batch()

    from_dataset = len(batch) == 1 and is_dataset(batch[0])
    with auditing():
        batches = read_batches(batch[0], convert) if from_dataset else [convert(*batch)]
        subject = FunctionSubject(function, read[0])
        hints = replace(options.hints, mask=read[0].masks_by_name(mask))
        with subject.reach.preserved():
            return examine(subject, batches, replace(options, hints=hints), from_dataset)[0]


def audit_model(
    model: Any, given: tuple[Any, Any, Any], options: Options
) -> tuple[Report, Investigation | None]:
    if isinstance(model, type) or not callable(model):
        raise UsageError(f"expected a Keras model, a layer or a loss, not {model!r:.80}")
    with auditing():
        framework = Framework.of(model)
        if not framework.is_a(model, "Layer"):
            data, hints = loss_data(*given, options.hints)
            with preserved(framework, model):
                loss = LossSubject(framework, model, options.hints.mask is not None)
            return examine(loss, [data], replace(options, hints=hints))
        kind = ModelSubject if framework.is_a(model, "Model") else LayerSubject
        subject: Subject = kind(framework, model)
        batches = _read(subject, given, options)
        if isinstance(subject, ModelSubject):
            if given[0] is not None and _trains_otherwise(subject, batches, options):
                subject, batches = StepSubject(framework, model), list(map(as_inputs, batches))
            else:
                _check_shapes(subject, batches[0], is_dataset(given[0]))
        report, investigation = examine(subject, batches, options, is_dataset(given[0]))
    if given[0] is None:
        report.inferred.append("no data was given, so the inputs are made up")
    return report, investigation


def _read(subject: Subject, given: tuple[Any, Any, Any], options: Options) -> list[Batch]:
    (x, y, sample_weight), hints = given, options.hints
    if is_dataset(x) and (y is not None or sample_weight is not None or hints.mask is not None):
        raise UsageError("a dataset brings its own targets, weights and masks: pass it alone")
    if x is None:
        batches = read_data(make_inputs(subject, hints), y, sample_weight)
    else:
        batches = read_data(x, y, sample_weight, whole=hints.mask is not None)
        if not options.is_preprocessed:
            batches = preprocessed(subject, batches)
    if options.class_weight:
        return [with_class_weights(batch, options.class_weight) for batch in batches]
    return batches


def _check_shapes(subject: ModelSubject, batch: Batch, is_dataset: bool) -> None:
    try:
        subject.check_shapes(batch)
    except UsageError as error:
        raise UsageError(UNBATCHED.format(error)) if is_dataset else error from None


def _trains_otherwise(subject: ModelSubject, batches: list[Batch], options: Options) -> bool:
    if not subject.is_compiled or not subject.overrides("train_step"):
        return False
    options.progress("trying the training step")
    step = StepSubject(subject.framework, subject.model)
    samples = list(_samples(batches[0], _sizes(step, batches[0], batches, options)))
    _build(step, samples)
    return needs_its_step(step, samples)


def _sizes(subject: Subject, data: Batch, batches: Sequence[Batch], options: Options) -> list[int]:
    """The batch sizes to try: a few rows, and then what the model may have been written for."""
    given = (len(batches) == 1 and options.batch_size) or len(batches[0])
    if required := subject.required_rows(given):
        return [required]
    usual = usual_size(data, subject.is_large)
    return list(dict.fromkeys((usual, min(given, _LARGEST_BATCH), _USUAL_BATCH)))


def _samples(data: Batch, sizes: list[int]) -> Iterator[Batch]:
    return (data.take(list(islice(cycle(range(len(data))), size))) for size in sizes)


def _build(subject: Subject, samples: Iterable[Batch]) -> None:
    if not subject.is_built:  # It stays built, as after any first call.
        with preserved(subject.framework, subject.owner, attributes=False):
            subject.build(samples)


def examine(
    subject: Subject, batches: Sequence[Batch], options: Options, is_dataset: bool = False
) -> tuple[Report, Investigation | None]:
    """Audit any subject. Call this within `auditing`."""
    framework = subject.framework
    hints = subject.declarations(options.hints, batches[0])
    data = best_rows(batches, hints) if len(batches) > 1 else batches[0]
    sizes = _sizes(subject, data, batches, options)
    unmasked = replace(hints, mask=None)
    _build(subject, (with_axes(b, Reader(b, unmasked).readings()) for b in _samples(data, sizes)))
    sizes = _sizes(subject, data, batches, options)  # It may have had no weights to go by.
    report = Report(subject.name, str(framework))
    with preserved(framework, subject.owner), framework.backend.in_full_precision():
        subject.try_out(_samples(data, sizes))
        subject.prepare()
        if has_text(data) and hints.mask is None:
            data = with_tokens(subject, data, _samples(data, sizes))
        options.progress("looking for the padding")
        padding = find_padding(subject, data, hints, sizes)
        no_loss = _settle_loss(subject, padding)
        is_padded = padding.rows.axes or padding.in_inputs
        has_labels = padding.in_targets or any(missing_labels(padding.data))
        if not is_padded and not (has_labels and no_loss is None):
            report.checks = [Check("all", "skipped", _NO_PADDING.format(data.describe_shapes()))]
            return report, None
        lab = Lab(subject, padding.rows)
        investigation = Investigation(
            lab,
            padding,
            no_loss is None,
            options.ignored,
            options.progress,
            options.most_causes,
            options.for_repair,
        )
        investigation.carry_out()
        summarise(investigation, no_loss, report)
    report.waste = measure_waste(batches, padding.data) if is_dataset else None
    return report, investigation


def _settle_loss(subject: Subject, padding: Padding) -> Check | None:
    """None if there is a loss to run, if need be on made-up targets. Otherwise, why not."""
    absent = Check("", "not run", subject.without_loss)
    if not subject.step_modes or not isinstance(subject, ModelSubject) or subject.takes_gradients:
        return None if subject.step_modes else absent
    run = Lab(subject, padding.rows).mixed
    if subject.has_own_loss and padding.rows.targets:
        return None
    try:
        trace = run.trace(True)
    except RunFailed:
        return None  # The checks will meet this again, and explain it.
    if not subject.has_own_loss and all(s.kind != "penalty" for s in trace.results):
        return absent
    targets = make_targets(subject, padding.rows, [output.shape for output in trace.root.outputs])
    if targets is not None:
        padding.rows = padding.rows.with_targets(targets)
        padding.remarks.append(Note("no targets were given, so they are made up"))
        return None
    with suppress(RunFailed):
        run.step(subject.overrides("train_step"))
        return None
    return Check("", "skipped", "the loss needs targets, and none can be made up for it. Pass y")


@contextmanager
def auditing() -> Iterator[None]:
    """One audit at a time, with no traceback for a failure of our own.

    Keras warns of every mask it drops and every shape it did not expect. Those are ours to report.
    """
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        level = logging.root.manager.disable
        logging.disable(logging.ERROR)
        try:
            yield
        except UsageError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "masklint" in frame.filename][-1]
            raise UsageError(
                f"the audit itself failed, which says nothing about the model. Please report it: "
                f"{type(error).__name__}: {error!s:.200} (in `{ours.name}`, line {ours.lineno})"
            ) from error
        finally:
            logging.disable(level)
