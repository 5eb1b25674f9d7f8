"""Calls of the libraries' own losses."""

from __future__ import annotations

from masklint.analysis import reductions, shapes
from masklint.analysis.arithmetic import add, elementwise
from masklint.analysis.keras_facts import LOSS_CLASSES, LOSS_FUNCTIONS, TORCH_LOSSES, Cost
from masklint.analysis.project import External
from masklint.analysis.sites import Site
from masklint.analysis.trace import WeightedLoss
from masklint.analysis.values import (
    BARE,
    UNKNOWN,
    Arguments,
    Builtin,
    Live,
    Tensor,
    Value,
    as_tensor,
    literal,
    tensors_in,
)

_AVERAGING = ("auto", "mean", "sum_over_batch_size")
_OF_DIFFERENCES = ("MeanSquaredError", "MeanAbsoluteError", "Huber", "LogCosh")


def is_loss_class(name: External) -> bool:
    if name.library == "torch":
        return name.last in TORCH_LOSSES and name.last[0].isupper()
    return name.library == "keras" and name.last in LOSS_CLASSES and ".losses." in name.name


def is_loss_function(name: External) -> bool:
    if name.library == "torch":
        return name.last in TORCH_LOSSES
    # TensorFlow 1's `tf.losses` take weights and divide by their count.
    is_shared = name.last in ("mean_squared_error", "softmax_cross_entropy")
    is_weighted = is_shared and name.library == "tensorflow" and ".losses." in name.name
    return name.last in LOSS_FUNCTIONS and not is_weighted


def averages(options: Arguments) -> bool:
    """Whether a loss made with these options divides by the number of all positions."""
    given = options.get(None, "reduction")
    if given is None:
        return not options.is_open and options.get(None, "reduce", "size_average") is None
    return (given.last.lower() if isinstance(given, External) else literal(given)) in _AVERAGING


def skips_labels(options: Arguments) -> bool:
    return options.constant(None, "ignore_class", "ignore_index") is not None


def call_function(name: External, arguments: Arguments, site: Site) -> Tensor:
    if name.library == "torch":
        return _torch_loss(name.last, arguments, arguments, site)
    cost = _cost(LOSS_FUNCTIONS[name.last], arguments, site, name.library)
    return cost._replace(is_touched=True) if skips_labels(arguments) else cost


def call_object(loss: Builtin, arguments: Arguments, site: Site) -> Tensor:
    name, options = loss.kind.last, loss.arguments
    if loss.kind.library == "torch":
        return _torch_loss(name, options, arguments, site, loss)
    cost = _cost(Cost.SPARSE if name.startswith("Sparse") else Cost.DENSE, arguments, site, "keras")
    prediction = as_tensor(arguments.get(1, "y_pred"))
    if skips_labels(options) or isinstance(prediction.carried, Live):
        return cost._replace(is_touched=True)
    if not averages(options) or len(options.positional) > 1:
        return cost
    weights = arguments.get(2, "sample_weight")
    if weights is not None and literal(weights) is not None:
        return weighted(loss, weights, cost, site)
    return _averaged(cost, name in _OF_DIFFERENCES, arguments, site, loss)


def weighted(loss: Builtin | None, weights: Value, cost: Tensor, site: Site) -> Tensor:
    average = reductions.record("weighted", cost, None, site)
    mask = as_tensor(weights).mask
    if mask and mask.keeps_real:
        site.frame.trace.weighted_losses.append(WeightedLoss(loss, mask, average))
    return cost._replace(upstream=(*cost.upstream, average))


def _torch_loss(
    name: str, options: Arguments, arguments: Arguments, site: Site, loss: Builtin | None = None
) -> Tensor:
    cost = _cost(TORCH_LOSSES[name], arguments, site, "torch")
    if skips_labels(options):
        return cost._replace(is_touched=True)
    if not averages(options) or len(options.positional) > (0 if loss else 2):
        return cost
    return _averaged(cost, "mse" in name.lower() or "l1" in name.lower(), arguments, site, loss)


def _averaged(
    cost: Tensor, is_distance: bool, arguments: Arguments, site: Site, loss: Builtin | None
) -> Tensor:
    if is_distance and len(arguments.positional) == 2:
        difference = add(arguments.positional[0], arguments.positional[1], site, subtracts=True)
        if difference.zeroed:  # As in `mse(prediction * mask, target * mask)`.
            zeroed = difference.zeroed._replace(factor=None)
            return reductions.reduce("mean", cost._replace(zeroed=zeroed), None, False, site, "")
    return cost if cost.is_touched else cost._replace(reduced_at=loss.site if loss else site)


def _cost(kind: Cost, arguments: Arguments, site: Site, library: str) -> Tensor:
    parts = list(tensors_in(arguments.all)) or [UNKNOWN]
    result = elementwise(parts, site, library)
    # A model that used a mask still predicts at padded steps. Only selecting both sides drops them.
    is_selected = all(part.is_touched for part in parts[:2]) or any(p.is_touched for p in parts[2:])
    result = result._replace(is_touched=is_selected or any(part.zeroed for part in parts))
    return shapes.untracked(result)._replace(cost=kind, is_non_negative=True, carried=BARE)
