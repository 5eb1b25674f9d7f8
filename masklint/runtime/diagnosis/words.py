"""Put a blame into words, and place it at the layer that the user would edit."""

import math

from masklint.finding import Finding, Severity
from masklint.runtime.diagnosis.blame import Blame, Fault
from masklint.runtime.diagnosis.causes import own_loss
from masklint.runtime.experiments.outcomes import GRAPH, LOSS, Symptom
from masklint.runtime.subjects.code import placed_at, users_function
from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.tracing import Call, Routine

# In a message, `it` is what is at fault, and `harm` what goes wrong for want of the mask.
_FAULTS: dict[Fault, tuple[str, str]] = {
    "dropped": ("MSK401", "{it} drops the mask, so {harm}"),
    "erased": ("MSK401", "{it} takes the mask off its own input, so {harm}"),
    "stripped": ("MSK401", "an operation in the `call` of {it} strips the mask, so {harm}"),
    "never made": ("MSK402", "{it} makes no mask, so {harm}"),
    "not handed": ("MSK402", "the model's mask is not handed over, or not as expected, so {harm}"),
    "wrong steps": ("MSK403", "the mask from {it} marks {steps}, so {harm}"),
    "wrong shape": ("MSK403", "{it} puts a mask of shape {shapes}, so {harm}"),
    "masks mixed up": ("MSK403", "{it} is given the mask of its query for its keys"),
    "reads": ("MSK404", "{it} lets padding into real positions{when}"),
    "statistics": ("MSK404", "{it} counts padded steps in the statistics it keeps"),
    "mask changes result": (
        "MSK404",
        "{it} gives another result when it has a mask, even one that hides nothing",
    ),
    "loss": ("MSK405", "{how}"),
    "penalty": ("MSK406", "{penalty} counts padded steps"),
    "gradients": ("MSK407", "padded steps {gradient} {it}, although the loss is right"),
    "metric": ("MSK408", "{it} counts padded steps{when}"),
    "raises with mask": ("MSK409", "{it} raises when it gets a mask, and runs without one"),
    "raises on padding": (
        "MSK409",
        "{it} raises on a padded row, and runs on the same row unpadded",
    ),
    "raises in graph": (
        "MSK409",
        "{it} runs eagerly but raises in the graph that `fit` and `evaluate` run",
    ),
    "overflows": ("MSK409", "{it} gives NaN when it applies its mask in float16"),
    "fixed layer reads": ("MSK410", "{it} reads padded steps, which are not zero there"),
    "empty row": ("MSK411", "{it} gives NaN for a row that is all padding"),
    "adapted on padding": ("MSK412", "{it} was adapted on data with its padding"),
}
_WARNINGS = ("MSK408", "MSK410", "MSK412")


def finding_for(blame: Blame, symptom: Symptom) -> Finding:
    subject = symptom.lab.subject
    framework, call, snapshot = subject.framework, blame.call, blame.snapshot
    in_metric = blame.in_metric or blame.fault == "metric"
    code, template = _FAULTS[blame.fault]
    last = (
        (f"the metric `{symptom.name}`" if symptom.name else "a metric")
        if in_metric
        else "the loss"
    )
    if blame.fault == "never made" and snapshot is None:
        template = "nothing makes a mask for this input, so {harm}"
    mask = None if snapshot is None else snapshot.mask
    has_regularizer = call and getattr(call.layer, "activity_regularizer", None) is not None
    it = name_of(framework, call) if call else last
    message = template.format(
        it=it,
        harm=_harm(blame, symptom, last),
        steps="every step as real" if mask is not None and mask[0].all() else "the wrong steps",
        shapes=f"{mask.shape} on an output of shape {snapshot.shape}"
        if snapshot and mask is not None
        else "",
        when=" in training" * (symptom.training and len(subject.modes) > 1),
        how=_how_the_loss_counts(symptom) if blame.fault == "loss" else "",
        penalty=f"the activity regularizer of {it}"
        if has_regularizer
        else f"what {it} gives to `add_loss`",
        gradient="make gradients NaN in" if symptom.size == math.inf else "send gradient through",
    )
    is_harmless = symptom.kind == "mask not passed on" and blame.fault == "dropped"
    severity: Severity = "warning" if code in _WARNINGS or is_harmless else "error"
    finding = Finding(code, severity, message, effect=symptom.effect)
    if call is not None:
        place = place_of(framework, call)
        methods = ("compute_mask", "call") if blame.fault.startswith("wrong") else ("call",)
        return placed_at(finding._replace(layer=place.path), users_function(place.layer, *methods))
    if in_metric:
        metric = getattr(subject, "metrics", {}).get(symptom.name)
        return placed_at(finding._replace(layer="metrics"), users_function(metric, "update_state"))
    return placed_at(finding._replace(layer="loss"), own_loss(subject, symptom.training))


def _harm(blame: Blame, symptom: Symptom, last: str) -> str:
    if symptom.kind == "mask not passed on":
        return "a layer after it could not tell padding apart"
    victim = name_of(symptom.lab.subject.framework, blame.reader) if blame.reader else last
    if symptom.failure:
        return f"{victim} raises"
    return f"{victim} reads the padding" if blame.reader else f"{victim} counts padded steps"


def scales_with_padding(symptom: Symptom, power: int) -> bool:
    """Whether a padded loss is the unpadded one times the share of real steps, to this power."""
    if symptom.make is None or symptom.experiment.is_exact:
        return False
    experiment = symptom.experiment
    padded, unpadded = (
        run.step(symptom.training).losses for run in (experiment.changed, experiment.reference)
    )
    return any(
        math.isclose(padded[name], unpadded[name] * share**power, rel_tol=0.02)
        and not math.isclose(padded[name], unpadded[name], rel_tol=1e-4)
        for name in padded.keys() & unpadded
        for share in experiment.real_shares
    )


def _how_the_loss_counts(symptom: Symptom) -> str:
    name = f"the {LOSS[symptom.training]}"
    if symptom.make is None:
        return f"what a row adds to {name} depends on the other rows in its batch"
    if symptom.check == GRAPH:
        return f"{name} counts padded steps in the graph that `fit` runs, but not eagerly"
    outputs = symptom.experiment.changed.trace(symptom.training).root.outputs
    has_mask = any(snapshot.mask is not None for snapshot in outputs)
    if symptom.size == math.inf:
        return f"padding makes {name} NaN"
    if scales_with_padding(symptom, 1):
        return f"{name} leaves padded steps out of its sum but still divides by them"
    if has_mask and scales_with_padding(symptom, -1):
        return f"{name} is scaled up for padding twice, by its own code and by Keras"
    is_unmasked = not has_mask and own_loss(symptom.lab.subject, symptom.training) is None
    return f"{name} counts padded steps" + ", since no mask reaches it" * is_unmasked


def name_of(framework: Framework, call: Call) -> str:
    kind = type(call.layer).__name__
    if framework.is_operation(call.layer):
        return f"the operation `{getattr(call.layer, 'symbol', None) or kind}`"
    return (
        f"`{call.layer.name}`" if isinstance(call.layer, Routine) else f"{kind} `{call.layer.name}`"
    )


def is_users_own(call: Call) -> bool:
    return users_function(call.layer, "call", "compute_mask") is not None


def place_of(framework: Framework, call: Call) -> Call:
    """The layer that the user would edit, or would know the spot by."""
    parent = call.parent
    if parent is None:
        return call
    if framework.is_operation(call.layer):  # It has no name, so go by a layer beside it.
        reached = {call}
        for later in parent.children[call.position + 1 :]:
            if any(s.source and s.source.call in reached for s in later.inputs):
                if not framework.is_operation(later.layer):
                    return later
                reached.add(later)
        earlier = parent.children[: call.position][::-1]
        return next((c for c in earlier if not framework.is_operation(c.layer)), parent)
    in_own_layer = framework.is_a(parent.layer, "Layer") and not framework.is_a(
        parent.layer, "Model"
    )
    return parent if in_own_layer and not is_users_own(call) else call
