"""Does padding change the loss of a step?"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from masklint.runtime.data.batch import Batch
from masklint.runtime.experiments.checks.outputs import Make, results_gap
from masklint.runtime.experiments.interventions import change_outputs_at
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.numbers import gap
from masklint.runtime.experiments.outcomes import (
    LOSS,
    Check,
    Results,
    Symptom,
    attempted,
    describe_effect,
    measured,
)
from masklint.runtime.experiments.runs import Experiment
from masklint.runtime.subjects.subject import RunFailed


def loss_gap(experiment: Experiment, training: bool) -> float:
    changed, reference = (
        run.step(training).losses for run in (experiment.changed, experiment.reference)
    )
    return max(
        (gap(changed[name], reference[name]) for name in changed.keys() & reference), default=0
    )


def takes_as_padding(symptom: Symptom) -> bool:
    """Whether the loss ignores what is predicted for these targets, or fails on them."""
    if symptom.kind != "loss" or symptom.make is None or symptom.size == math.inf:
        return symptom.kind == "loss" and symptom.size == math.inf
    experiment = symptom.experiment
    padded, batch = experiment.changed, experiment.padded
    outputs = padded.trace(symptom.training).root.outputs
    for real in (batch.real(field) for field in batch.targets if field.axes):
        changed = padded.plus(change_outputs_at(padded.subject.framework, ~real))
        if any(output.shape[: real.ndim] == real.shape for output in outputs):
            with suppress(RunFailed):
                control = replace(experiment, changed=changed, reference=padded)
                return loss_gap(control, symptom.training) < 1e-6
    return False


def check_loss(lab: Lab, training: bool, experiments: list[Make], is_first: bool) -> Results:
    name, measure = LOSS[training], partial(loss_gap, training=training)
    for make in experiments:
        symptom = measured(name, "loss", f"the {name}", lab, training, make, measure)
        if symptom and not _follows_outputs(symptom):
            yield symptom
            return
    if not math.isfinite(lab.copies(0).step(training).total_loss):
        yield Check(name, "skipped", "it is NaN with or without padding")
    elif is_first and (size := _mixture_gap(lab, training)):
        effect = (
            f"{describe_effect(f'the {name}', size)} when rows of different lengths share a batch"
        )
        yield Symptom(
            name,
            "loss",
            lab,
            training,
            effect,
            size,
            None,
            partial(_mixture_gap, training=training),
        )


def _follows_outputs(symptom: Symptom) -> bool:
    """Outputs that move by a little less than the tolerance can move a loss by a little more."""
    size = symptom.size or 0.0
    return size < 0.01 and size < 5 * results_gap(symptom.experiment, symptom.training)


def _mixture_gap(lab: Lab, training: bool) -> float:
    """How far the loss of short and long rows together is from any average of their own.

    A row may weigh as much as any other, or by its length. But its part must not depend on which
    row comes first, or on a longer row being there.
    """
    batch = lab.batch
    long = int(np.argmax(sum(axis.lengths / axis.width for axis in batch.axes)))
    pairs = zip(lab.unpadded(0).batch.targets, batch.targets, strict=True)
    has_steps = any(short.array.shape != padded.array.shape for short, padded in pairs)
    if batch.ids[long] == batch.ids[0] or (batch.targets and not has_steps):
        return 0.0
    tolerance, size = lab.unpadding().precision.tolerance, max(len(batch), 3)
    rows_interact = any(results_gap(lab.mixing(row), training) > tolerance for row in (0, long))

    @cache
    def loss(short: int, order: int = 1) -> float:
        rows = ([0] * short + [long] * (size - short))[::order]
        is_known = len(set(rows)) == 1 and size == len(batch)
        return (
            (lab.copies(rows[0]) if is_known else lab.run(batch.take(rows)))
            .step(training)
            .total_loss
        )

    try:
        if (
            has_steps
            and not rows_interact
            and (swapped := gap(loss(1), loss(1, -1))) > 10 * tolerance
        ):
            return swapped
        # The usual averages need no further runs: by row, or by step.
        for weight in (1, *(axis.lengths[0] / axis.lengths[long] for axis in batch.axes)):
            average = np.average([loss(size), loss(0)], weights=[weight, size - 1])
            if gap(average, loss(1)) <= tolerance:
                return 0.0
        losses = [loss(short) for short in range(size + 1)]
    except RunFailed:
        return 0.0  # It takes one batch size only.
    return max(_jump_at_end(losses, tolerance), _jump_at_end(losses[::-1], tolerance))


def _jump_at_end(losses: list[float], tolerance: float) -> float:
    """How far the last loss is off a straight line through all the others.

    As rows of one length replace the others, an average runs along a line or bends smoothly. It
    jumps only if the rows' parts change when the last row of the other length is gone.
    """
    line = losses[0] + (losses[1] - losses[0]) * np.arange(len(losses))
    misses = [gap(expected, loss) for expected, loss in zip(line, losses, strict=True)]
    is_line = max(misses[:-1]) <= 2 * tolerance < gap(losses[0], losses[1]) / 5
    return misses[-1] if is_line and misses[-1] > 0.01 + 10 * tolerance else 0.0


def check_empty_row(lab: Lab, batch: Batch) -> Results:
    training = lab.subject.step_modes[0]

    def retest(mended: Lab) -> float:
        return 0.0 if math.isfinite(mended.run(batch).step(training).total_loss) else math.inf

    def results() -> Results:
        if math.isfinite(lab.mixed.step(training).total_loss) and retest(lab):
            outputs = (
                s for s in lab.run(batch).trace(training).snapshots.values() if s.kind == "output"
            )
            call = next(
                (s.call for s in outputs if s.values is not None and np.isnan(s.values).any()), None
            )
            effect = "the whole batch's loss becomes NaN"
            yield Symptom(
                LOSS[training],
                "empty row",
                lab,
                training,
                effect,
                math.inf,
                None,
                retest,
                call=call,
            )

    yield from attempted(LOSS[training], results())
