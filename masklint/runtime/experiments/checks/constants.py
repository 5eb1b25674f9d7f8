"""Padding that is in the model's constants, where cutting a row cannot take it out."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from masklint.runtime.data.batch import Array, Batch
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.numbers import describe_size, gap
from masklint.runtime.experiments.outcomes import (
    LOSS,
    OUTPUTS,
    STATISTICS,
    Check,
    Results,
    Symptom,
)
from masklint.runtime.subjects.code import users_function

_MOST_ROWS = 4096
_NARROW = 5  # A formula may well divide by 2 or 4.


def check_adapted(lab: Lab, data: Batch) -> Results:
    """Whether a `Normalization` holds the mean and variance of real steps and padding together."""
    training = lab.subject.modes[0]
    calls = lab.mixed.trace(training).calls
    data = data.take(range(0, len(data), 1 + len(data) // _MOST_ROWS))
    for key, taken in lab.takers("Normalization"):
        [field] = [field for field in data.fields if field.name == taken.name]
        stored = (getattr(calls[key].layer, name) for name in ("mean", "variance"))
        mean, variance = (lab.subject.framework.backend.to_numpy(tensor) for tensor in stored)
        if mean is None or variance is None or mean.size not in (1, field.array.shape[-1]):
            continue
        adapted = np.stack([mean.reshape(-1), np.sqrt(variance.reshape(-1))])
        real, padded = (
            _moments(a, mean.size) for a in (field.array[data.real(field)], field.array)
        )
        scale = np.maximum(real[1], 1e-6)
        from_real, from_padded = (np.abs((adapted - m) / scale).mean() for m in (real, padded))
        if from_real > max(0.03, 2 * from_padded):
            size = float(max(gap(a, b) for a, b in zip(adapted, real, strict=True)))
            effect = (
                f"its mean and spread are up to {describe_size(size)} off those of the real steps"
            )
            yield Symptom(
                STATISTICS, "adapted on padding", lab, training, effect, size, call=calls[key]
            )


def _moments(values: Array, features: int) -> Array:
    columns = values.reshape(-1, features).astype("float64")
    return np.stack([columns.mean(0), columns.std(0)])


def check_written_lengths(lab: Lab, has_loss: bool) -> Results:
    """Cutting a row does not change a length that the code divides by, as in `total / 128`."""
    training = lab.subject.modes[0]
    comparison = lab.unpadding().comparison(training)
    widths = {axis.width for axis in lab.batch.axes if axis.width >= _NARROW}
    suspects = [(LOSS[False], thing) for thing in lab.subject.loss_functions(training) * has_loss]
    for call in comparison.changed.calls.values():
        is_pooling = not any(map(comparison.is_sequence, call.outputs))
        features = {s.shape[-1] for s in call.inputs + call.outputs if s.shape[2:]}
        if is_pooling and not call.is_leaf and not widths & features:
            suspects.append((OUTPUTS[training], call.layer))
    for name, thing in suspects:
        function = users_function(thing, "call", "__call__")
        if function and (written := widths.intersection(_divisors(function, thing))):
            reason = (
                f"`{function.__qualname__.rpartition('>.')[2]}` divides by {min(written)}, "
                "the padded length. Divide by the number of real steps, or pass data that is "
                "padded to another length if the number means something else"
            )
            yield Check(name, "skipped", reason)


def _divisors(function: Any, owner: Any) -> Iterator[float]:
    """The numbers that stand after a `/` in the function, directly or by name."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        variables = inspect.getclosurevars(function)
    except OSError, SyntaxError, TypeError, ValueError:
        return
    names = {**variables.globals, **variables.nonlocals, "self": owner}

    def values(node: ast.AST) -> Iterator[Any]:
        match node:
            case ast.Constant(value):
                yield value
            case ast.Name(name):
                yield names.get(name)
            case ast.Attribute(inner, name):
                yield from (getattr(value, name, None) for value in values(inner))
            case ast.BinOp(left, ast.Mult(), right):
                yield from (*values(left), *values(right))
            case ast.Call(callee, [first, *_]) if ast.unparse(callee).endswith(("float", "cast")):
                yield from values(first)

    for node in ast.walk(tree):
        if isinstance(node, (ast.BinOp, ast.AugAssign)) and isinstance(node.op, ast.Div):
            is_plain = isinstance(node, ast.BinOp)
            divisor = node.right if isinstance(node, ast.BinOp) else node.value
            if is_plain and "range(" in ast.unparse(node):
                continue  # Positions, scaled to run from 0 to 1.
            yield from (value for value in values(divisor) if isinstance(value, (int, float)))
