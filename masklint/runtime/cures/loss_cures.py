"""Cures in `compile`: another loss or metric, or the same with other arguments."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any
from unittest.mock import patch

import numpy as np

from masklint.runtime.cures.cure import Case, Cure, altering
from masklint.runtime.cures.snippets import evaluate, filler_of, literal
from masklint.runtime.data.batch import Array, Batch
from masklint.runtime.subjects.alterations import calling, with_attributes
from masklint.runtime.subjects.code import users_function
from masklint.runtime.subjects.framework import is_from_keras
from masklint.runtime.subjects.state import reachable

_SPARSE = "keras.losses.SparseCategoricalCrossentropy"
_PLAIN_LOSSES = ("mse", "mae", "binary_crossentropy", "categorical_crossentropy")


def _markers(case: Case) -> list[str]:
    """The values that mark a target as padding, and that no real target in the data has."""

    def found(batch: Batch, name: str) -> Iterator[Any]:
        for field in (field for field in batch.targets if field.name == name):
            labels = field.array
            masks: list[Array] = [batch.real(field)] if field.axes else []
            masks += [axis.real for axis in batch.axes if axis.real.shape == labels.shape[:2]]
            # Where each step predicts the next, the targets end one step before the inputs.
            masks += [np.pad(real[:, 1:], ((0, 0), (0, 1))) for real in masks if real.ndim == 2]
            yield from (filler_of(labels, real) for real in masks if not real.all())

    values = []
    for field in case.lab.batch.targets:
        here, everywhere = (list(found(b, field.name)) for b in (case.lab.batch, case.data))
        values += [value for value in everywhere or here if value is not None]
        if field.array.dtype.kind in "if":
            values += [value for value in (-1, -100) if (field.array == value).any()]
            values += [np.nan] if np.isnan(field.array).any() else []
    return list(dict.fromkeys(literal(int(v) if v % 1 == 0 else v) for v in values))


def _losses(case: Case) -> list[Any]:
    """The loss objects that the model holds, those that `compile` has made included."""
    kind = case.framework.keras.losses.Loss if case.framework.keras else ()
    found = (thing for thing in reachable(case.lab.subject.owner) if isinstance(thing, kind))
    return [loss for loss in found if type(loss).__name__ != "CompileLoss"]


def _code_of(thing: Any, package: str) -> str | None:
    """How the user would write this loss or metric, if it is one of Keras' own."""
    function = getattr(thing, "fn", None) or getattr(thing, "_fn", None)
    if type(thing).__name__.endswith("Wrapper") and is_from_keras(function):
        return f'"{function.__name__}"'  # type: ignore[union-attr]
    if not is_from_keras(type(thing)) or type(thing).__name__.endswith("Wrapper"):
        return None
    with suppress(TypeError, ValueError):
        config, usual = thing.get_config(), type(thing)().get_config()
        own = {k: v for k, v in config.items() if k not in ("name", "dtype") and v != usual.get(k)}
        arguments = ", ".join(f"{name}={value!r}" for name, value in own.items())
        return f"keras.{package}.{type(thing).__name__}({arguments})"
    return None


def _title(case: Case, loss: Any) -> str:
    held = (name for name, value in vars(case.lab.subject.owner).items() if value is loss)
    name = next((name for name in held if not name.startswith("_") and name != "loss"), None)
    function = getattr(loss, "fn", None)
    is_wrapper = type(loss).__name__.endswith("Wrapper") and hasattr(function, "__name__")
    own = function.__name__ if is_wrapper else type(loss).__name__  # type: ignore[union-attr]
    return f"the loss `{f'self.{name}' if name else own}`"


def _replacing(case: Case, loss: Any, code: str) -> Iterator[Cure]:
    """In `code`, `loss` is the present one."""
    is_wrapper = type(loss).__name__.endswith("Wrapper")
    try:
        new = evaluate(case.framework, code, loss=loss.fn if is_wrapper else loss)
    except AttributeError, TypeError, ValueError:
        return  # This release of Keras has no such argument, or the loss cannot be wrapped.
    verb = "wrap {} in `{}`" if "(loss" in code else "replace {} with `{}`"
    advice = verb.format(_title(case, loss), code)
    if case.framework.is_keras_2:  # It asks the loss for its reduction before it calls it.
        yield altering(
            advice,
            partial(calling, loss, new),
            partial(with_attributes, loss, reduction=new.reduction),
        )
    else:
        yield altering(advice, partial(calling, loss, new))


def _has_labels(case: Case) -> bool:
    """Whether some target could hold class numbers."""
    arrays = (field.array for field in case.lab.batch.targets)
    return any(a.dtype.kind in "iuf" and a.max() > 0 and not (a % 1).any() for a in arrays)


def stock_losses(case: Case) -> Iterator[Cure]:
    """In plain Keras. Sample weights say what is padding more surely than a label does."""
    has_weights = case.lab.batch.structure[2] is not None
    for loss in _losses(case):
        cures = [_ignoring_a_label(case, loss), _weighted_mean(case, loss, has_weights)]
        yield from chain(*reversed(cures) if has_weights else cures)


def _ignoring_a_label(case: Case, loss: Any) -> Iterator[Cure]:
    code = _code_of(loss, "losses")
    if "sparse" not in (code or "").lower() and (code or not _has_labels(case)):
        return
    for marker in (marker for marker in _markers(case) if marker.lstrip("-").isdigit()):
        if code and code.startswith(_SPARSE):
            kwargs = {**loss._fn_kwargs, "ignore_class": int(marker)}
            setting = partial(with_attributes, loss, _fn_kwargs=kwargs)
            yield altering(f"give {_title(case, loss)} `ignore_class={marker}`", setting)
            continue
        for logits in ("",) if code else ("from_logits=True, ", ""):
            yield from _replacing(case, loss, f"{_SPARSE}({logits}ignore_class={marker})")


def _weighted_mean(case: Case, loss: Any, has_weights: bool) -> Iterator[Cure]:
    if not case.framework.is_keras_3:
        return
    reduction = 'reduction="mean_with_sample_weight"'
    if not type(loss).__name__.endswith("Wrapper"):
        setting = partial(with_attributes, loss, reduction="mean_with_sample_weight")
        yield altering(f"give {_title(case, loss)} `{reduction}`", setting)
    elif has_weights and _code_of(loss, "losses"):
        function = loss.fn.__name__.replace("_", "")
        for name in dir(case.framework.keras.losses):
            if name.lower() == function and name[0].isupper():
                yield from _replacing(case, loss, f"keras.losses.{name}({reduction})")


def masked_losses(case: Case) -> Iterator[Cure]:
    if not case.framework.is_keras_3:
        return
    paddings = [*(f", pad_value={marker}" for marker in _markers(case)), ""]
    for loss in _losses(case):
        code = _code_of(loss, "losses")
        if "ctc" in _title(case, loss).lower():
            for options in ("", "blank=-1", *(padding[2:] for padding in paddings[:-1])):
                yield from _replacing(case, loss, f"masklint.losses.MaskedCTC({options})")
            continue
        others = [] if code else [f'"{name}"' for name in _PLAIN_LOSSES]
        for inner in (code or "loss", *others):
            for padding in paddings:
                yield from _replacing(case, loss, f"masklint.losses.MaskedLoss({inner}{padding})")


def metric_of(case: Case) -> Any:
    return getattr(case.lab.subject, "metrics", {}).get(case.symptom.name)


def masked_metrics(case: Case) -> Iterator[Cure]:
    framework, metric, name = case.framework, metric_of(case), case.symptom.name
    if metric is None or not framework.is_keras_3:
        return
    function = getattr(metric, "_fn", None)
    is_wrapper = type(metric).__name__.endswith("Wrapper")
    is_accuracy = getattr(function, "__name__", "") == "sparse_categorical_accuracy"
    # `compile` takes "accuracy" for whichever kind fits, so the words have to name that kind.
    is_named = is_wrapper and not users_function(metric, "update_state")
    inner = f"keras.metrics.{function.__name__}" if is_named else _code_of(metric, "metrics")  # type: ignore[union-attr]
    for padding in [*(f"pad_value={marker}" for marker in _markers(case)), ""]:
        arguments = [padding] if is_accuracy else [inner or "metric", padding]
        kind = "MaskedAccuracy" if is_accuracy else "MaskedMetric"
        code = f"masklint.losses.{kind}({', '.join(filter(None, arguments))})"
        try:
            twin = function if is_wrapper else type(metric).from_config(metric.get_config())
            new = evaluate(framework, code, metric=twin)
        except AttributeError, TypeError, ValueError:
            return

        def update_state(*args: Any, new: Any = new, **kwargs: Any) -> None:
            new.reset_state()
            new.update_state(*args, **kwargs)

        verb = (
            "wrap the metric `{}` in `{}`"
            if "(metric" in code
            else "replace the metric `{}` with `{}`"
        )
        methods = {"update_state": update_state, "result": new.result}
        yield altering(verb.format(name, code), partial(patch.dict, vars(metric), methods))
