"""The libraries' own losses, as functions and as objects."""

from masklint.analysis.facts.events import Alignment, WeightedLoss
from masklint.analysis.facts.shapes import BATCH, UNKNOWN, Axis, Holds, Rank, Role, Shape, broadcast
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import Carried, Kind, Scale, Tensor, Way
from masklint.analysis.facts.values import (
    Arguments,
    Bound,
    Builtin,
    Value,
    as_tensor,
    literal,
    number,
    signature,
)
from masklint.analysis.index.project import External
from masklint.analysis.operations import masks
from masklint.analysis.operations.arithmetic import add, multiply
from masklint.analysis.operations.reductions import reduce
from masklint.analysis.operations.registry import (
    MAKES_MASK,
    OPERATIONS,
    REDUCES,
    SCORES,
    Call,
    derived,
    opaque,
    operation,
    stripped,
)

AVERAGING = ("auto", "mean", "sum_over_batch_size")
_REDUCTION = "reduction='sum_over_batch_size'"
_TORCH = "size_average=None, reduce=None, reduction='mean'"
_TORCH_LABELS = "weight, size_average=None, ignore_index=-100, reduce=None, reduction='mean'"
_KINDS: dict[str, Kind] = {}
_ELEMENTWISE: set[str] = set()  # These give a number for each element, and not for each step.


def costs_of(name: str, labels: Tensor, predictions: Tensor, site: Site) -> Tensor:
    """One cost for each step, or for each element."""
    kind = _KINDS[name]
    if kind is Kind.LABEL_COST:
        is_flat = labels.shape.gap is None and len(labels.shape.axes) == 1
        shape = labels.shape.keeping() if is_flat else _per_step(labels.shape, predictions)
    else:
        difference = add(labels, predictions, site, subtracts=True)
        shape = broadcast(labels.shape, predictions.shape, lambda own, _: own).keeping(Holds.ZERO)
        if kind is Kind.DISTANCE:  # Equal sides cost nothing, except in a binary cross-entropy.
            is_binary = "entropy" in name.lower() or "bce" in name.lower()
            shape = (
                difference.shape.keeping() if is_binary else difference.shape.keeping(Holds.ZERO)
            )
        if name not in _ELEMENTWISE:
            spelt = shape.spelt_out(tail=1)
            shape = _per_step(spelt.with_axes(spelt.axes[:-1], -1), predictions)
            shape = shape._replace(
                rank=labels.shape.rank
                and Rank(labels.shape.rank.inputs, labels.shape.rank.extra - 1)
            )
    result = derived([labels, predictions], site, shape).as_kind(kind, True)
    # A model that used a mask still predicts at padded steps.
    is_unclear = (
        labels.dependence.is_obscured
        or labels.shape.fill(Holds.HUGE, Holds.MARK)
        or predictions.shape.fill(Holds.ZERO, Holds.MARK)
        or (labels.zeroed and kind is not Kind.LABEL_COST)
    )
    dependence = result.dependence._replace(is_obscured=bool(is_unclear) and not shape.fill())
    return result._replace(dependence=dependence, attached=stripped([predictions], site))


def _per_step(shape: Shape, predictions: Tensor) -> Shape:
    """By convention, a loss has a number for each row and step."""
    own = shape.axes[shape.steps] if shape.steps is not None else None
    fill = shape.fill(Holds.ZERO) if shape.rank is None or shape.rank.extra < 0 else None
    is_steps = own is not None or predictions.shape.steps is not None
    return Shape((BATCH, Axis(Role.STEPS, fill) if is_steps else UNKNOWN), shape.rank)


def reduction_of(options: Bound) -> object:
    """The name of a loss's reduction, None for none, or UNCLEAR."""
    given = options.value("reduction")
    if options.has("size_average") or options.has("reduce"):
        return literal(Tensor())
    name = given.last.lower() if isinstance(given, External) else literal(given)
    return None if name == "none" else name


def skips_labels(options: Bound) -> bool:
    return options.has("ignore_class") or options.has("ignore_index")


def _without_skipped(costs: Tensor, labels: Tensor, options: Bound, site: Site) -> Tensor:
    """A loss that reduces nothing gives zero for each label that it is told to skip."""
    if reduction_of(options) is not None:
        return costs.obscured()
    if costs.zeroed:
        return costs
    skipped = options.value("ignore_class" if options.has("ignore_class") else "ignore_index")
    kept = masks.compare("!=", labels, skipped, site)
    is_padding = kept.mask and number(skipped) != 255  # That marks pixels with no class.
    return multiply(costs, kept, site) if is_padding else costs.obscured()


def _reduced(costs: Tensor, labels: Tensor, options: Bound, site: Site, by: str) -> Tensor:
    reduction = reduction_of(options)
    if skips_labels(options):
        costs = _without_skipped(costs, labels, options, site)
    if reduction is None:
        return costs
    if reduction not in (*AVERAGING, "sum"):
        return opaque([costs]).obscured()
    return reduce(Way.SUM if reduction == "sum" else Way.MEAN, costs, None, False, site, by=by)


def call_object(loss: Builtin, arguments: Arguments, site: Site) -> Tensor:
    if loss.kind.library == "torch":
        labels = as_tensor(arguments.get(1, "target"))
        costs = costs_of(loss.name, labels, as_tensor(arguments.get(0, "input")), site)
        costs = costs._replace(content=costs.content._replace(library="torch"))
        return _made_by(loss, _reduced(costs, labels, loss.options, site, loss.name))
    labels, predictions = (
        as_tensor(arguments.get(0, "y_true")),
        as_tensor(arguments.get(1, "y_pred")),
    )
    costs = costs_of(loss.name, labels, predictions, site)
    costs = costs._replace(content=costs.content._replace(library="keras"))
    if isinstance(predictions.attached, Carried):
        return opaque([costs, *arguments.all[2:]]).obscured().as_kind(Kind.COST)
    weights = arguments.get(2, "sample_weight")
    if weights is None or literal(weights) is None:
        return _made_by(loss, _reduced(costs, labels, loss.options, site, loss.name))
    if reduction_of(loss.options) in AVERAGING and not skips_labels(loss.options):
        return weighted_mean(loss, costs, as_tensor(weights), site)
    return _reduced(multiply(costs, weights, site), labels, loss.options, site, loss.name)


def _made_by(loss: Builtin, result: Tensor) -> Tensor:
    if result.scale.total:
        result.scale.total.configured_at = loss.site
    return result


def weighted_mean(loss: Builtin | None, costs: Tensor, weights: Tensor, site: Site) -> Tensor:
    mean = reduce(Way.MEAN, multiply(costs, weights, site), None, False, site, by="sample_weight")
    if mean.scale.total:
        site.record(WeightedLoss(loss, costs, weights, mean.scale.total))
    return mean


def _classes(kind: Kind, names: str, parameters: str, is_elementwise: bool = False) -> None:
    @operation(names, parameters, SCORES | REDUCES)
    def construct(call: Call) -> Value:
        if ".losses." not in call.spelling and not (
            call.library == "torch" and call.name.endswith("Loss")
        ):
            return opaque(call.all)
        return Builtin(External(f"{call.library}.{call.name}"), call.arguments, call.site)

    _describe(kind, names, is_elementwise)


def _functions(
    kind: Kind, names: str, parameters: str, is_elementwise: bool = False, **others: str
) -> None:
    @operation(names, parameters, SCORES | REDUCES * ("reduction" in parameters), **others)
    def effect(call: Call) -> Value:
        # TensorFlow 1's `tf.losses` take weights and divide by their count.
        is_weighted = call.library == "tensorflow" and ".losses." in call.spelling
        if not call.library or (is_weighted and "crossentropy" not in call.name):
            return opaque(call.all).obscured()._replace(scale=Scale(None))
        given = call.arguments.given
        labels, predictions = (
            as_tensor(next((given[name] for name in spellings.split() if name in given), None))
            for spellings in ("y_true labels target targets", "y_pred x output predictions")
        )
        name = call.name
        if name == "binary_crossentropy" and not {"losses", "metrics"} & set(
            call.spelling.split(".")
        ):
            name = "sigmoid_cross_entropy_with_logits"  # The backend's, which does not average.
        costs = costs_of(name, labels, predictions, call.site)
        if call.library == "torch":
            return _reduced(costs, labels, call.arguments, call.site, call.name)
        return (
            costs.obscured()
            if skips_labels(call.arguments) or call.arguments.has("where")
            else costs
        )

    _describe(kind, names, is_elementwise)


@operation("ctc_batch_cost", "y_true, y_pred, input_length, label_length", MAKES_MASK | SCORES)
@operation(
    "ctc_loss",
    "labels, x, label_length",
    MAKES_MASK | SCORES,  # It makes a mask of the lengths.
    keras="target, output, target_length",
    torch="log_probs, targets, input_lengths, target_lengths",
    optax="x",
)
def _ctc(call: Call) -> Value:
    is_tensorflow_1 = ".v1." in call.spelling  # Its third argument is the number of frames.
    for name in () if is_tensorflow_1 else ("label_length", "target_length", "target_lengths"):
        if call.arguments.has(name):
            call.site.record(Alignment(call.arguments.tensor(name), call.site))
    return opaque(call.all).obscured()._replace(scale=Scale(None))


def _describe(kind: Kind, names: str, is_elementwise: bool) -> None:
    _KINDS.update(dict.fromkeys(names.split(), kind))
    _ELEMENTWISE.update(names.split() if is_elementwise else ())


def place_of_reduction(name: str) -> int | None:
    parameters = signature(OPERATIONS[name].signatures[""]).positional
    return parameters.index("reduction") if "reduction" in parameters else None


def is_loss(name: str) -> bool:
    return name in _KINDS


_classes(
    Kind.LABEL_COST,
    "SparseCategoricalCrossentropy",
    f"from_logits, ignore_class=None, {_REDUCTION}",
)
_classes(Kind.COST, "CategoricalCrossentropy", f"from_logits, label_smoothing, axis, {_REDUCTION}")
_classes(Kind.DISTANCE, "BinaryCrossentropy", f"from_logits, label_smoothing, axis, {_REDUCTION}")
_classes(
    Kind.DISTANCE,
    "MeanSquaredError MeanAbsoluteError MeanSquaredLogarithmicError LogCosh",
    _REDUCTION,
)
_classes(Kind.DISTANCE, "Huber", f"delta, {_REDUCTION}")
_classes(
    Kind.COST, "KLDivergence Poisson Hinge SquaredHinge MeanAbsolutePercentageError", _REDUCTION
)
_classes(Kind.COST, "CosineSimilarity", f"axis, {_REDUCTION}")
_classes(Kind.COST, "BinaryFocalCrossentropy CategoricalFocalCrossentropy", f"*, {_REDUCTION}")
_classes(Kind.LABEL_COST, "CrossEntropyLoss NLLLoss", _TORCH_LABELS)
_classes(Kind.DISTANCE, "MSELoss L1Loss SmoothL1Loss", _TORCH, True)
_classes(Kind.DISTANCE, "HuberLoss", "reduction='mean'", True)
_classes(Kind.DISTANCE, "BCELoss BCEWithLogitsLoss", f"weight, {_TORCH}", True)

_functions(Kind.LABEL_COST, "sparse_categorical_crossentropy", "y_true, y_pred")
_functions(Kind.LABEL_COST, "sparse_softmax_cross_entropy_with_logits", "labels, x")
_functions(Kind.LABEL_COST, "softmax_cross_entropy_with_integer_labels", "x, labels")
_functions(
    Kind.COST, "categorical_crossentropy kl_divergence", "y_true, y_pred", optax="x, targets"
)
_functions(
    Kind.COST, "softmax_cross_entropy_with_logits softmax_cross_entropy_with_logits_v2", "labels, x"
)
_functions(Kind.COST, "softmax_cross_entropy", "x, labels")
_functions(
    Kind.DISTANCE,
    "binary_crossentropy huber log_cosh mse mae MSE MAE mean_squared_error mean_absolute_error",
    "y_true, y_pred",
    optax="predictions, targets",
)
_functions(
    Kind.DISTANCE,
    "sigmoid_cross_entropy_with_logits weighted_cross_entropy_with_logits",
    "labels, x",
    True,
)
_functions(Kind.DISTANCE, "sigmoid_binary_cross_entropy", "x, labels", True)
_functions(Kind.DISTANCE, "squared_error", "predictions, targets", True)
_functions(Kind.LABEL_COST, "cross_entropy nll_loss", f"x, target, {_TORCH_LABELS}")
_functions(Kind.DISTANCE, "mse_loss l1_loss smooth_l1_loss", f"x, target, {_TORCH}", True)
_functions(
    Kind.DISTANCE, "huber_loss", "x, target, reduction='mean'", True, optax="predictions, targets"
)
_functions(
    Kind.DISTANCE,
    "binary_cross_entropy binary_cross_entropy_with_logits",
    f"x, target, weight, {_TORCH}",
    True,
)
