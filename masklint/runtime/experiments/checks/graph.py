"""Does the graph that `fit` runs treat padding as the eager runs did?"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from masklint.runtime.experiments.checks.losses import loss_gap
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.numbers import gap
from masklint.runtime.experiments.outcomes import (
    GRAPH,
    Check,
    Note,
    Results,
    Symptom,
    measured,
)
from masklint.runtime.experiments.runs import Experiment, TooRandom
from masklint.runtime.subjects.subject import RunFailed


def check_graph(lab: Lab, progress: Callable[[str], None]) -> Results:
    progress("running the step as a graph")

    def runs(mended: Lab, training: bool) -> float:
        replace(mended.mixed, traced=True).step(training)
        return 0.0

    traced = replace(lab.mixed, traced=True)
    for training in lab.subject.graph_modes:
        try:
            traced.step(training)
        except RunFailed as failure:
            retest = partial(runs, training=training)
            yield Symptom(
                GRAPH, "graph crash", lab, training, str(failure), retest=retest, failure=failure
            )
            return
    yield Check(GRAPH, "passed")
    if False not in lab.subject.graph_modes or not lab.padded_rows:
        return
    losses = (run.step(False).total_loss for run in (traced, lab.mixed))
    if gap(*losses) <= lab.unpadding().precision.tolerance:
        return

    def as_graphs(mended: Lab) -> Experiment:
        eager = mended.unpadding()
        changed, reference = (replace(run, traced=True) for run in (eager.changed, eager.reference))
        condition = f"{eager.condition}, in the graph that `fit` runs but not eagerly"
        return replace(eager, changed=changed, reference=reference, condition=condition)

    try:
        measure = partial(loss_gap, training=False)
        if symptom := measured(GRAPH, "loss", "the loss", lab, False, as_graphs, measure):
            yield symptom
    except TooRandom:
        yield Note("the graph draws random numbers, so it was run but not compared")
    except RunFailed as failure:
        yield Check(GRAPH, "skipped", f"it does not run with its padding changed: {failure}")
