"""Which checks an audit makes, and in what order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from masklint.runtime.experiments.checks.constants import check_adapted, check_written_lengths
from masklint.runtime.experiments.checks.graph import check_graph
from masklint.runtime.experiments.checks.labels import check_missing_labels
from masklint.runtime.experiments.checks.losses import check_empty_row
from masklint.runtime.experiments.checks.outputs import check_outputs
from masklint.runtime.experiments.checks.steps import check_steps
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.outcomes import LOSS, OUTPUTS, Results, Symptom, attempted
from masklint.runtime.experiments.probing import Padding
from masklint.runtime.subjects.subject import RunFailed


@dataclass(frozen=True)
class Stage:
    """A run of checks. A symptom that they show is a fault only if there is no `doubt`."""

    results: Results
    doubt: str = ""


def stages(
    lab: Lab, padding: Padding, has_loss: bool, progress: Callable[[str], None]
) -> list[Stage]:
    """Each is lazy, so that nothing runs behind a symptom until that has been dealt with."""
    subject, mending = lab.subject, lab.mending
    found = [Stage(_check_rows(lab, has_loss, progress))]
    for suspicion in padding.in_targets if has_loss else ():
        other = Lab(subject, suspicion.batch, mending)
        found.append(Stage(_check_loss(other, progress), suspicion.doubt))
    for suspicion in padding.in_inputs:
        has_targets = has_loss and suspicion.batch.structure[1:] == lab.batch.structure[1:]
        results = _check_rows(Lab(subject, suspicion.batch, mending), has_targets, progress)
        found.append(Stage(results, suspicion.doubt))
    return [*found, Stage(_check_the_rest(lab, padding, has_loss, progress))]


def _runs(lab: Lab, training: bool, is_step: bool) -> float:
    (lab.mixed.step if is_step else lab.mixed.trace)(training)
    return 0.0


def _check_crashes(lab: Lab, is_step: bool) -> Results:
    for training in lab.subject.step_modes if is_step else lab.subject.modes:
        retest = partial(_runs, training=training, is_step=is_step)
        try:
            retest(lab)
        except RunFailed as failure:
            name = (LOSS if is_step else OUTPUTS)[training]
            yield Symptom(
                name, "crash", lab, training, str(failure), retest=retest, failure=failure
            )


def _check_rows(lab: Lab, has_loss: bool, progress: Callable[[str], None]) -> Results:
    progress("tracing the mask")
    yield from _check_crashes(lab, is_step=False)
    if lab.padded_rows:
        progress("taking the padding out of rows")
        yield from check_outputs(lab)
        if has_loss:
            yield from _check_loss(lab, progress)


def _check_loss(lab: Lab, progress: Callable[[str], None]) -> Results:
    progress("comparing losses and gradients")
    yield from _check_crashes(lab, is_step=True)
    yield from attempted(LOSS[lab.subject.step_modes[0]], check_steps(lab))


def _check_the_rest(
    lab: Lab, padding: Padding, has_loss: bool, progress: Callable[[str], None]
) -> Results:
    if lab.padded_rows:
        yield from attempted(OUTPUTS[lab.subject.modes[0]], check_written_lengths(lab, has_loss))
        yield from check_adapted(lab, padding.data)
    if not has_loss:
        return
    yield from check_missing_labels(lab, padding.data)
    yield from _check_crashes(lab, is_step=True)
    if padding.with_empty_row and padding.with_empty_row.structure == lab.batch.structure:
        yield from check_empty_row(lab, padding.with_empty_row)
    if lab.subject.graph_modes:
        yield from check_graph(lab, progress)
