"""A function of a batch, in TensorFlow, JAX, torch or NumPy, with or without Keras inside."""

import inspect
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from masklint.runtime.data.batch import Array, Batch, Field, widened
from masklint.runtime.data.nested import leaves
from masklint.runtime.subjects.backends import BACKENDS, Tensor
from masklint.runtime.subjects.code import signature_of
from masklint.runtime.subjects.conditions import disarmed
from masklint.runtime.subjects.framework import Framework, loaded
from masklint.runtime.subjects.routines.arguments import Arguments
from masklint.runtime.subjects.routines.gradients import Gradients, differentiate, own_gradients
from masklint.runtime.subjects.routines.reach import Reach
from masklint.runtime.subjects.routines.root import watch_outputs, watch_step
from masklint.runtime.subjects.state import is_variable, reachable
from masklint.runtime.subjects.subject import Step, Subject, sketch
from masklint.runtime.subjects.tracing import Routine, Tracer

_PREDICTIONS = re.compile(r"pred|logit|score|output", re.IGNORECASE)
_LOSS = re.compile(r"loss|cost|error|entropy|nll", re.IGNORECASE)
_LIBRARIES = {"tensorflow": "tensorflow", "jax": "jax", "jaxlib": "jax", "torch": "torch"}


class FunctionSubject(Subject):
    modes: tuple[bool, ...] = (False,)
    takes_gradients = True
    without_loss = "the function returns no loss"

    def __init__(self, function: Any, arguments: Arguments) -> None:
        self.function, self.arguments = function, arguments
        self.reach = Reach(function, *arguments.constants)
        written = _as_written(function)
        name = getattr(function, "name", None) or getattr(written, "__name__", "")
        name = type(function).__name__ if name in ("", "__call__", "forward") else name.strip("<>")
        super().__init__(_framework(self.reach, arguments), name, self.reach.holders)
        self._routine = Routine(name, written)
        self._held = reachable(self.owner)
        self._as_given = self.framework.backend.name == "numpy"
        self._has_loss = self._trains = self._moves_weights = False
        self._copies = self.reach.numpy_copies()
        with suppress(TypeError, ValueError):
            takes_mode = "training" in signature_of(function).parameters
            is_open = "training" not in [*arguments.names, *getattr(function, "keywords", ())]
            self.modes = (False, True) if takes_mode and is_open else (False,)

    def _instances(self, package: str, *path: str) -> list[Any]:
        """What the function holds of a class, such as `torch.nn.Module`."""
        kind = self.framework.keras if package == "keras" else loaded(package)
        for name in path:
            kind = getattr(kind, name, None)
        return [thing for thing in self._held if kind and isinstance(thing, kind)]

    @property
    def layers(self) -> list[Any]:
        metrics = {id(metric) for metric in self._instances("keras", "metrics", "Metric")}
        return [x for x in self._instances("keras", "layers", "Layer") if id(x) not in metrics]

    @property
    def _variables(self) -> list[Any]:
        """Without those inside Keras' variables, and without tensors that are only data."""
        buffers = [b for m in self._instances("torch", "nn", "Module") for b in m.buffers(False)]
        found = [v for v in self._held if is_variable(v)]
        inner = {id(v.value) for v in found if hasattr(v, "path")}
        found = [v for v in found if hasattr(v, "assign") or (v.requires_grad and v.is_leaf)]
        return [variable for variable in found + buffers if id(variable) not in inner]

    @property
    def trainable_weights(self) -> list[Any]:
        return [
            variable
            for variable in self._variables
            if getattr(variable, "trainable", getattr(variable, "requires_grad", False))
            and "float" in str(variable.dtype)
        ]

    @property
    def step_modes(self) -> tuple[bool, ...]:
        has_gradients = self.framework.backend.name != "numpy"
        return ((False, True) if has_gradients else (False,)) if self._has_loss else ()

    @property
    def dtypes(self) -> set[str]:
        things = [*self.arguments.arrays.values(), *self.trainable_weights]
        names = (re.search(r"b?float16", str(thing.dtype)) for thing in things)
        return super().dtypes | {name[0] for name in names if name}

    def loss_functions(self, training: bool) -> list[Any]:
        return [self._routine.routine]

    def build(self, batches: Iterable[Batch]) -> None:
        self.try_out(batches)

    def try_out(self, batches: Iterable[Batch]) -> None:
        """Find out whether it takes tensors, has a loss, and trains by itself."""
        backend, weights = self.framework.backend, self.trainable_weights
        before = [np.array(backend.to_numpy(weight)) for weight in weights]
        for batch in batches:
            for self._as_given in dict.fromkeys((backend.name == "numpy", True)):
                with suppress(Exception), backend.eagerly():
                    result, own = self._run(self._inputs(batch), self.modes[0])
                    self._held = reachable(self.owner)  # It may have made its weights only now.
                    self._trains = bool(own.losses)
                    self._has_loss = self._trains or bool(self._numbers(result, len(batch)))
                    after = map(backend.to_numpy, weights)
                    self._moves_weights = not all(map(np.array_equal, before, after, strict=False))  # type: ignore[arg-type]
                    return
        self._as_given = backend.name == "numpy"

    def prepare(self) -> None:
        super().prepare()
        for module in self._instances("torch", "nn", "Module"):
            if isinstance(vars(module).get("dropout"), float):
                module.dropout = 0.0  # Recurrent layers and attention draw theirs in C++.

    def _changing_variables(self) -> list[Any]:
        fixed = set() if self._moves_weights else set(map(id, self.trainable_weights))
        in_optimizers = reachable(self._instances("keras", "optimizers", "Optimizer"))
        fixed |= set(map(id, in_optimizers)) - set(map(id, self.trainable_weights))
        return [variable for variable in self._variables if id(variable) not in fixed]

    def _statistics(self) -> list[tuple[Any, Array]]:
        in_metrics = set(map(id, reachable(self._instances("keras", "metrics", "Metric"))))
        return [pair for pair in self._saved if id(pair[0]) not in in_metrics]

    def _inputs(self, batch: Batch) -> list[Tensor]:
        """Tensors get back the dtype, and the Keras mask, that they came with."""
        framework, inputs = self.framework, []
        for field, given in zip(batch.fields, self.arguments.arrays.values(), strict=False):
            if not framework.backend.is_tensor(given):
                inputs.append(framework.feed(field))
                continue
            has_mask = field.axes and framework.mask_of(given) is not None
            mask = framework.to_tensor(batch.real(field)) if has_mask else None
            inputs.append(framework.with_mask(framework.to_tensor(field.array, like=given), mask))
        return inputs

    def _run(self, inputs: list[Tensor], training: bool) -> tuple[Any, Gradients]:
        if self._as_given:
            pairs = zip(inputs, self.arguments.arrays.values(), strict=True)
            inputs = [np.array(t, a.dtype) if isinstance(a, np.ndarray) else t for t, a in pairs]
        for array, values in self._copies:
            np.copyto(array, values)
        mode = {"training": training} if len(self.modes) > 1 else {}
        weights = self.trainable_weights
        with (
            disarmed(self.framework, self._held, weights),
            own_gradients(self.framework, weights) as own,
        ):
            return self.function(*self.arguments.with_arrays(inputs), **mode), own

    def _numbers(self, result: Any, rows: int) -> dict[str, Any]:
        """The single numbers in a result, by name. For a loss of each row, their mean."""
        items = result.items() if isinstance(result, Mapping) else enumerate(leaves(result))
        floats = {
            key if isinstance(key, str) else f"result {key + 1}": value
            for key, value in items
            if isinstance(value, float) or "float" in str(getattr(value, "dtype", ""))
        }
        numbers = {name: v for name, v in floats.items() if math.prod(np.shape(v)) == 1}
        if floats and getattr(result, "shape", ()) == (rows,) and _LOSS.search(self.name):
            return {"loss": sum(result) / rows}
        if numbers and not any("loss" in name for name in numbers):
            first = next(iter(numbers))
            numbers = {"loss": numbers.pop(first), **numbers}
        return numbers

    def _call(self, tracer: Tracer) -> None:
        rows, framework = len(tracer.batch), self.framework

        def run(inputs: list[Tensor]) -> list[Tensor] | None:
            result, own = self._run(inputs, tracer.training)
            arrays = [
                framework.to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf
                for leaf in map(framework.backend.dense, leaves(result))
            ]
            outputs = framework.tensors(arrays)
            if not own.losses and not self._numbers(result, rows):
                return outputs
            # Beside a loss there may be predictions, but also gradients and new weights.
            weights = {tuple(w.shape) for w in [*self.trainable_weights, *self.reach.arrays]}
            shapes = ((output, tuple(output.shape)) for output in outputs)
            return [t for t, s in shapes if s[:1] == (rows,) and s[1:] and s not in weights] or None

        watch_outputs(tracer, self._routine, run, self._inputs(tracer.batch))

    def _step(self, tracer: Tracer, traced: bool) -> Step:
        batch, inputs = tracer.batch, self._inputs(tracer.batch)
        run = partial(self._run_step, batch=batch, training=tracer.training)
        result: tuple[Step, Gradients] = watch_step(tracer, self._routine, run, inputs)
        step, found = result
        if tracer.training:  # Watched anew, so that each layer's call is its first again.
            gradients = partial(self._gradients, batch=batch, found=found)
            step.gradients = watch_step(tracer, self._routine, gradients, self._inputs(batch))
        return step

    def _run_step(
        self, inputs: list[Tensor], batch: Batch, training: bool
    ) -> tuple[Step, Gradients]:
        for metric in self._metrics:
            metric.reset_state()
        result, found = self._run(inputs, training)
        numbers = self._numbers(result, len(batch))
        values = {name: self._as_float(value) for name, value in numbers.items()}
        if found.losses:  # What it returns is then only for the log.
            losses = {"loss": sum(map(self._as_float, found.losses))}
        else:
            losses = {name: value for name, value in values.items() if "loss" in name}
        values |= {metric.name: self._as_float(metric.result()) for metric in self._metrics}
        metrics = {
            name: value
            for name, value in values.items()
            if "loss" not in name and not np.isclose(value, list(losses.values())).any()
        }
        return Step(losses, metrics), found

    @property
    def _metrics(self) -> list[Any]:
        return self._instances("keras", "metrics", "Metric") if self._trains else []

    def _as_float(self, value: Any) -> float:
        backend = self.framework.backend
        number = backend.to_numpy(value) if backend.is_tensor(value) else value
        return float(np.mean(number)) if isinstance(number, (np.ndarray, np.number, float)) else 0.0

    def _gradients(self, inputs: list[Tensor], batch: Batch, found: Gradients) -> dict[int, Array]:
        """Those of the weights. Of a loss that has none, those of its inputs."""
        framework, rows = self.framework, len(batch)
        floats = [
            index
            for index, field in enumerate(batch.fields[: len(inputs)])
            if field.array.dtype.kind == "f" and not field.is_ragged and not self._as_given
        ]

        def loss(tensors: list[Tensor]) -> Tensor:
            new = dict(zip(floats, tensors, strict=True))
            for index, tensor in new.items():
                framework.with_mask(tensor, framework.mask_of(inputs[index]))
            result, _ = self._run([new.get(i, old) for i, old in enumerate(inputs)], True)
            numbers = self._numbers(result, rows)
            total = numbers.get("loss", sum(v for name, v in numbers.items() if "loss" in name))
            return total.sum() if hasattr(total, "sum") else total

        if not found.losses:
            held = [a for a in self.reach.arrays if "float" in str(a.dtype)]
            weights = self.trainable_weights or (held if framework.backend.name == "jax" else [])
            found = differentiate(framework, loss, [inputs[index] for index in floats], weights)
        arrays = {key: framework.backend.to_numpy(g) for key, g in found.of_weights.items()}
        for index, gradient in zip(floats, () if arrays else found.of_inputs, strict=False):
            if (
                gradient is not None
                and (values := framework.backend.to_numpy(gradient)) is not None
            ):
                arrays[index] = _size_of_gradient(values, batch.fields[index], batch)
        return {key: sketch(values) for key, values in arrays.items() if values is not None}


def _size_of_gradient(gradient: Array, field: Field, batch: Batch) -> Array:
    """Over all steps of predictions. Data is never trained, so its padded steps do not matter."""
    real = np.broadcast_to(widened(batch.real(field), gradient.ndim), gradient.shape)
    is_data = len(np.unique(field.array[~real])) < 2 and not _PREDICTIONS.search(field.name)
    return np.array([np.abs(gradient[real] if is_data else gradient).sum()])


def _as_written(function: Any) -> Any:
    """The Python function behind a decorator, a `partial` or a module."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    if not hasattr(function, "__code__"):
        methods = (getattr(type(function), name, None) for name in ("forward", "call", "__call__"))
        function = inspect.unwrap(next(filter(None, methods)))
    return function


def _framework(reach: Reach, arguments: Arguments) -> Framework:
    """Going by the layers that it holds, then by its tensors, then by the modules that it names."""
    for thing in reach.holders:
        if any(kind.__module__.startswith(("keras.", "tf_keras.")) for kind in type(thing).__mro__):
            return Framework.of(thing)
    tensors = [*arguments.arrays.values(), *filter(is_variable, reach.holders), *reach.arrays]
    packages = [kind.__module__.partition(".")[0] for t in tensors for kind in type(t).__mro__]
    names = [_LIBRARIES[p] for p in [*packages, *sorted(reach.packages)] if p in _LIBRARIES]
    keras = loaded("keras")
    if keras and "keras" in reach.packages and names[:1] in ([], [keras.backend.backend()]):
        return Framework.of(keras)
    return Framework(BACKENDS[names[0] if names else "numpy"]())
