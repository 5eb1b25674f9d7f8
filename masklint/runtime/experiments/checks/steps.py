"""The checks that need a test or training step, on experiments whose outputs agree."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from masklint.runtime.experiments.checks.losses import check_loss
from masklint.runtime.experiments.checks.metrics import check_metrics
from masklint.runtime.experiments.checks.outputs import Make, results_gap
from masklint.runtime.experiments.checks.variables import check_gradients, check_variables
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.outcomes import (
    GRADIENTS,
    LOSS,
    METRICS,
    STATISTICS,
    Check,
    Results,
    Symptom,
    attempted,
)
from masklint.runtime.experiments.runs import TooRandom
from masklint.runtime.subjects.subject import RunFailed


def check_steps(lab: Lab) -> Results:
    """What moves here is the step's own doing."""
    modes = lab.subject.step_modes
    experiments = list(_experiments(lab))
    loss_moves = False
    for training in modes:
        chosen = experiments if training == modes[0] else experiments[:1]
        for result in attempted(
            LOSS[training], check_loss(lab, training, chosen, training == modes[0])
        ):
            loss_moves |= isinstance(result, Symptom) or getattr(result, "outcome", "") == "skipped"
            yield result
    if True in modes:
        chosen = experiments[:1] + [make for make in experiments[1:] if make(lab).is_exact]
        # Statistics come first, since a layer that counts padding in them moves gradients too.
        if any(update.any() for update in lab.copies(0).step(True).updates.values()):
            yield from attempted(STATISTICS, check_variables(lab, STATISTICS, chosen))
        yield from attempted(GRADIENTS, check_gradients(lab, chosen, loss_moves))
        if loss_moves:
            yield Check(GRADIENTS, "not run", "they follow from the loss, so mend that first")
    for training in modes:
        if lab.copies(0).step(training).metrics:
            is_first = training == modes[0]
            chosen = experiments if is_first else experiments[:1]
            yield from attempted(METRICS, check_metrics(lab, training, chosen, is_first))


def _experiments(lab: Lab) -> Iterator[Make]:
    makers: list[Make] = [partial(Lab.unpadding, row=row) for row in lab.padded_rows]
    makers += [partial(Lab.refilling, row=0)] if lab.refills else []
    for make in makers:
        with suppress(RunFailed, TooRandom):
            if not lab.mending.kept_padded or _outputs_agree(lab, make):
                yield make


def _outputs_agree(lab: Lab, make: Make) -> bool:
    rows = lab.padded_rows if make(lab).is_exact else []
    experiments = [lab.refilling(row) for row in rows] or [make(lab)]
    measures = [partial(results_gap, training=training) for training in lab.subject.modes]
    return not any(e.effect(measure) for e in experiments for measure in measures)
