"""Does padding change a metric?"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from masklint.runtime.data.batch import Array, Batch, Field
from masklint.runtime.experiments.checks.outputs import Make
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.numbers import gap
from masklint.runtime.experiments.outcomes import (
    METRICS,
    Note,
    Results,
    measured,
)
from masklint.runtime.experiments.runs import Experiment


def _metric_gap(experiment: Experiment, training: bool, name: str) -> float:
    value = experiment.changed.step(training).metrics[name]
    return gap(value, experiment.reference.step(training).metrics.get(name, value))


def check_metrics(lab: Lab, training: bool, experiments: list[Make], is_first: bool) -> Results:
    trials = [(lab, make) for make in experiments]
    # An untrained model gets nothing right, with or without padding, and may rank it last by luck.
    trials.append((replace(lab, batch=_with_some_hits(lab, training)), Lab.unpadding))
    draws = lab.subject.weights.other_draws if is_first else ()
    trials += [(replace(lab, draw=draw), Lab.unpadding) for draw in draws]
    for name, value in lab.copies(0).step(training).metrics.items():
        measure = partial(_metric_gap, training=training, name=name)
        symptoms = (
            measured(METRICS, "metric", "it", on, training, make, measure) for on, make in trials
        )
        if symptom := next(filter(None, symptoms), None):
            yield replace(symptom, name=name)
        elif math.isnan(value):
            yield Note(f"the metric `{name}` is NaN with or without padding")


def _with_some_hits(lab: Lab, training: bool) -> Batch:
    """The batch with every other real label changed to the one that the model predicts."""
    batch, outputs = lab.batch, lab.mixed.trace(training).root.outputs

    def relabel(field: Field) -> Array:
        labels = field.array
        axes = [axis for axis in batch.axes if axis.real.shape == labels.shape[:2]]
        scores = [s.values for s in outputs if s.values is not None and s.values.ndim == 3]
        scores = [values for values in scores if values.shape[:2] == labels.shape[:2]]
        if field.role != "y" or not axes or not scores or scores[0].shape[-1] < 2:
            return labels
        best: Array = scores[0].argmax(-1)
        real = np.all([axis.real for axis in axes], axis=0)
        if labels.shape == scores[0].shape and (labels.sum(-1)[real] == 1).all():
            best = np.eye(labels.shape[-1])[best]
        elif labels.size != best.size or (labels[real] % 1).any():
            return labels
        best = best.reshape(labels.shape).astype(labels.dtype)
        is_marker = (labels < 0) | np.isin(labels, labels[~real]) | np.isin(best, labels[~real])
        is_plain = labels.shape == scores[0].shape or ~is_marker.reshape(real.shape)
        hit = real & (real.cumsum(1) % 2 == 1) & is_plain
        return np.where(hit.reshape(hit.shape + (1,) * (labels.ndim - 2)), best, labels)

    return batch.with_arrays(relabel)
