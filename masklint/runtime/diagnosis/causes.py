"""From a symptom to what is at fault, by experiment."""

import math
from collections.abc import Collection, Iterator

import numpy as np

from masklint.runtime.diagnosis.blame import Blame, Fault
from masklint.runtime.diagnosis.origins import Origins
from masklint.runtime.experiments.checks.variables import gaps_by_variable
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.outcomes import Symptom
from masklint.runtime.subjects.code import users_function
from masklint.runtime.subjects.subject import RunFailed, Subject
from masklint.runtime.subjects.tracing import Call, CallKey, Snapshot


def readers(symptom: Symptom, lab: Lab) -> list[Call]:
    """The calls that let padding into what moved, in this lab."""
    assert symptom.make is not None
    comparison = symptom.make(lab).comparison(symptom.training)
    snapshots = comparison.changed.snapshots
    return comparison.readers(snapshots[s.key] for s in symptom.moved if s.key in snapshots)


def first_reader(symptom: Symptom, known: Collection[CallKey]) -> Call | None:
    return next((call for call in readers(symptom, symptom.lab) if call.key not in known), None)


def repeats_of(reader: Call, symptom: Symptom) -> Iterator[Call]:
    """All calls of the reader's layer, and of each `Lambda` that the same line has made."""

    def origin_of(call: Call) -> object:
        is_lambda = symptom.lab.subject.framework.is_a(call.layer, "Lambda")
        function = users_function(call.layer) if is_lambda else None
        return function.__code__ if function else call.layer

    calls = symptom.experiment.changed.trace(symptom.training).calls.values()
    return (call for call in calls if origin_of(call) is origin_of(reader))


def is_relieved(symptom: Symptom, reader: Call | None, lab: Lab) -> bool:
    """Whether the reader lets no more padding in. With no reader, whether the symptom is gone."""
    try:
        if reader is not None and symptom.moved:
            return all(call.key != reader.key for call in readers(symptom, lab))
        return symptom.retest is not None and not symptom.retest(lab)
    except RunFailed:
        return False


def origin(symptom: Symptom, lab: Lab, lacking: list[Snapshot], reader: Call | None) -> Blame:
    assert symptom.make is not None
    comparison = symptom.make(lab).comparison(symptom.training)
    return Origins(lab.subject.framework, comparison).of(lacking, reader)


def masks_that_cure(symptom: Symptom, lab: Lab, reader: Call | None) -> list[Snapshot]:
    """The fewest of the reader's inputs, or of the model's outputs, whose right masks would do."""
    assert symptom.make is not None
    comparison = symptom.make(lab).comparison(symptom.training)
    trace = comparison.changed
    lacking = comparison.lacking_masks(
        trace.calls[reader.key].inputs if reader else trace.root.outputs
    )

    def cures(chosen: list[Snapshot]) -> bool:
        return is_relieved(symptom, reader, lab.plus(lab.right_masks(chosen, symptom.training)))

    if not lacking or not cures(lacking):
        return []
    alone = ([snapshot] for snapshot in reversed(lacking) if len(lacking) > 1)
    return next(filter(cures, alone), lacking)


def blame_reader(symptom: Symptom, reader: Call) -> Blame:
    lab, framework = symptom.lab, symptom.lab.subject.framework
    comparison = symptom.experiment.comparison(symptom.training)
    if lacking := masks_that_cure(symptom, lab, reader):
        return origin(symptom, lab, lacking, reader)
    moved = {
        snapshot.kind
        for snapshot in reader.outputs + reader.side_effects
        if comparison.moved(snapshot)
    }
    fault: Fault = "penalty" if moved == {"penalty"} else "reads"
    # After these layers no mask could say which inputs are padding.
    for call in _chain_before(reader) if fault == "reads" else ():
        [given] = call.inputs
        if framework.is_a(call.layer, "Permute") and comparison.mask_state(given) == "right":
            return Blame("dropped", call, reader)
        is_flat = len(call.outputs[0].shape) == 2 and comparison.is_sequence(given)
        if is_flat and framework.is_a(call.layer, "Flatten", "Reshape"):
            return Blame("reads", call, reader, lacking=tuple(comparison.lacking_masks([given])))
    return Blame(fault, reader, reader, lacking=tuple(comparison.lacking_masks(reader.inputs)))


def _chain_before(call: Call) -> Iterator[Call]:
    """The built-in layers of one input that lead up to this one, if it is such, nearest first."""
    while call.is_leaf and len(call.inputs) == 1 and (source := call.inputs[0].source):
        call = source.call
        if call.is_leaf and len(call.inputs) == 1 and call.outputs:
            yield call


def own_loss(subject: Subject, training: bool) -> object:
    """The user's function that computes the loss, unless Keras does all of it."""
    functions = (users_function(f, "call", "__call__") for f in subject.loss_functions(training))
    return next(filter(None, functions), None)


def blame_loss(symptom: Symptom) -> Blame:
    """The loss, unless it is Keras' own and would be right if a mask had not been lost."""
    if symptom.make is None or symptom.experiment.changed.traced:
        return Blame("loss", None)
    lab, comparison = symptom.lab, symptom.experiment.comparison(symptom.training)
    outputs = comparison.changed.root.outputs
    wrong = [s for s in outputs if comparison.mask_state(s).startswith("wrong")]
    lacking = masks_that_cure(symptom, lab, None) or wrong
    if not lacking:
        return Blame("loss", None)
    lost = origin(symptom, lab, lacking, None)
    is_keras_own = (
        own_loss(lab.subject, symptom.training) is None and lab.batch.structure[2] is None
    )
    if lost.fault in ("never made", "not handed") or not is_keras_own:
        return Blame("loss", None, lacking=tuple(lacking))
    return lost


def blame_lone_layer(symptom: Symptom) -> Blame:
    comparison = symptom.experiment.comparison(symptom.training)
    root = comparison.changed.root
    state = comparison.mask_state(root.outputs[0])
    assert state != "right"
    return Blame("dropped" if state == "none" else state, root, snapshot=root.outputs[0])


def _owners(symptom: Symptom, variables: set[int]) -> Iterator[Call]:
    """The innermost calls whose layers hold these variables, in the order they ran."""
    for call in symptom.experiment.changed.trace(True).calls.values():
        own = {id(variable) for variable in getattr(call.layer, "variables", ())}
        inner = {id(v) for child in call.children for v in getattr(child.layer, "variables", ())}
        if (own - inner) & variables:
            yield call


def blame_gradients(symptom: Symptom) -> Blame:
    experiment, subject = symptom.experiment, symptom.lab.subject
    gaps = gaps_by_variable(experiment, symptom.check)
    # Gradients flow backwards, so the fault lies at or after the last layer that shows it.
    least = min(max(gaps.values()), 10 * experiment.precision.tolerance)
    hit = {key for key, size in gaps.items() if size >= least}
    calls = [call for call in experiment.changed.trace(True).calls.values() if call.parent]
    last = [call for call in _owners(symptom, hit) if call.parent][-1:]
    later = calls[calls.index(last[0]) :] if last else calls
    later += [last[0].parent] if last and last[0].parent and last[0].parent.parent else []
    suspects = [
        c
        for c in later
        if (users_function(c.layer, "call") or subject.framework.is_operation(c.layer))
        and any(s.values is None or s.values.dtype != bool for s in c.outputs)  # Masks have none.
    ]
    nan_targets = any(
        field.role != "x" and field.array.dtype.kind == "f" and not np.isfinite(field.array).all()
        for field in experiment.padded.fields
    )
    spared = any(call in later for call in _owners(symptom, set(gaps) - hit))
    in_layer = suspects and not nan_targets and (spared or own_loss(subject, True) is None)
    return Blame("gradients", suspects[0] if in_layer else None)


def blame_statistics(symptom: Symptom) -> Blame:
    experiment = symptom.experiment
    gaps = gaps_by_variable(experiment, symptom.check)
    worst = max(gaps, key=gaps.__getitem__)
    is_trained = worst in map(id, symptom.lab.subject.trainable_weights)
    if is_trained and not experiment.changed.step(True).gradients:
        return blame_gradients(symptom)  # A step that updates the weights without an optimizer.
    call = next(_owners(symptom, {worst}), experiment.changed.trace(True).root)
    if not math.isinf(gaps[worst]):
        comparison = experiment.comparison(True)
        lacking = comparison.lacking_masks(call.inputs)
        if lacking and is_relieved(
            symptom, None, symptom.lab.plus(symptom.lab.right_masks(lacking, True))
        ):
            return origin(symptom, symptom.lab, lacking, call)
    return Blame("statistics", call)
