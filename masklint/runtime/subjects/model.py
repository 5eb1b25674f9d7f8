"""A Keras model, with its own test and training steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any
from unittest.mock import patch

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.data.batch import ROLES, Batch
from masklint.runtime.data.nested import leaves
from masklint.runtime.data.readings import Hints
from masklint.runtime.subjects.conditions import disarmed
from masklint.runtime.subjects.framework import Framework, is_from_keras
from masklint.runtime.subjects.state import reachable
from masklint.runtime.subjects.subject import Step, Subject, sketch
from masklint.runtime.subjects.tracing import Tracer


class ModelSubject(Subject):
    def __init__(self, framework: Framework, model: Any) -> None:
        super().__init__(framework, str(model.name), model)
        self.model = model
        self.is_compiled = framework.is_compiled(model)
        # Read now, since a step changes these settings.
        self._jit_compile = self.is_compiled and model.jit_compile
        backend = framework.backend.name
        runs_graphs = backend == "tensorflow" or (backend == "jax" and self._jit_compile)
        self._is_traced = bool(self.is_compiled and not model.run_eagerly and runs_graphs)
        self.fixed_length = any(t.shape[1:2] not in ((), (None,)) for t in self.declared_inputs)

    @property
    def declared_inputs(self) -> list[Any]:
        """The model's `keras.Input` tensors, if it has any."""
        return list(getattr(self.model, "inputs", None) or [])

    @property
    def _enforces_sizes(self) -> bool:
        """A Sequential declares the shape of the first batch it saw, and still takes others."""
        return not self.framework.is_a(self.model, "Sequential")

    def overrides(self, method: str) -> bool:
        return not is_from_keras(getattr(self.model, method))

    @property
    def step_modes(self) -> tuple[bool, ...]:
        if not self.is_compiled:
            return ()
        is_general = bool(getattr(self.model, "loss", None)) or self.overrides("compute_loss")
        own = {False: self.overrides("test_step"), True: self.overrides("train_step")}
        modes = (mode for mode in own if is_general or own[mode] or not own[not mode])
        return tuple(mode for mode in modes if not mode or own[True] or self.model.optimizer)

    @property
    def graph_modes(self) -> tuple[bool, ...]:
        # Keras' own training step adds nothing that could treat a mask differently.
        modes = self.step_modes if self._is_traced else ()
        return tuple(mode for mode in modes if not mode or self.overrides("train_step"))

    @property
    def has_own_loss(self) -> bool:
        """False if all that its steps could add up is what layers give to `add_loss`."""
        methods = ("compute_loss", "test_step", "train_step")
        return bool(getattr(self.model, "loss", None)) or any(map(self.overrides, methods))

    def loss_functions(self, training: bool) -> list[Any]:
        methods = ("train_step" if training else "test_step", "compute_loss")
        compiled = [loss for loss in leaves(getattr(self.model, "loss", None)) if loss is not None]
        return [*(getattr(type(self.model), method) for method in methods), *compiled]

    def required_rows(self, given: int) -> int | None:
        declared = next((tensor.shape[0] for tensor in self.declared_inputs), None)
        if stateful := super().required_rows(given):
            return declared or stateful
        return declared if self._enforces_sizes else None

    def declarations(self, hints: Hints, batch: Batch) -> Hints:
        """Also add the model's names for inputs that are given as a list."""
        is_list = isinstance(batch.structure[0], (list, tuple))
        inputs = zip(batch.inputs, self.declared_inputs if is_list else (), strict=False)
        names = {field.name: str(tensor.name) for field, tensor in inputs}
        return super().declarations(replace(hints, input_names=names), batch)

    def check_shapes(self, batch: Batch) -> None:
        """Experiments lift the model's own check of its inputs, so make it once beforehand."""
        declared, given = self.declared_inputs, batch.structure[0]
        pairs = list(zip(batch.inputs, declared, strict=False))
        if isinstance(given, dict):
            expected = getattr(self.model, "input", None) if declared else None
            named = expected if isinstance(expected, dict) else {t.name: t for t in declared}
            pairs = [
                (batch.fields[index], named[key])
                for key, index in given.items()
                if isinstance(index, int) and hasattr(named.get(key), "shape")
            ]
        for field, tensor in pairs:
            first = 1 if self._enforces_sizes else 2
            sizes = zip(tensor.shape[first:], field.array.shape[first:], strict=False)
            # Keras adds a last axis of size 1, but no other.
            too_flat = field.array.ndim < len(tensor.shape) - (tensor.shape[-1] == 1)
            if too_flat or any(size is not None and size != actual for size, actual in sizes):
                raise UsageError(
                    f"{field.name} has rows of shape {field.array.shape[1:]}, "
                    f"but the model takes {tuple(tensor.shape[1:])}"
                )

    def _changing_variables(self) -> list[Any]:
        # The optimizers are disarmed, so only a step of the user's own can move trainable weights.
        own_step = self.trainable_weights if self.overrides("train_step") else []
        return super()._changing_variables() + own_step

    def _call(self, tracer: Tracer) -> None:
        self.model(tracer.batch.data(self.framework.feed)[0], training=tracer.training)

    def _step(self, tracer: Tracer, traced: bool) -> Step:
        return self._run_step(tracer.batch.data(self.framework.feed), tracer.training, traced)

    @cached_property
    def _held(self) -> list[Any]:
        return reachable(self.model)

    def _run_step(self, data: tuple[Any, ...], training: bool, traced: bool) -> Step:
        model, framework = self.model, self.framework
        model.run_eagerly = not traced
        model.jit_compile = traced and self._jit_compile
        model.train_function = model.test_function = None
        model.reset_metrics()
        # Keras' own methods, since a keras-hub task's would preprocess the batch again.
        run = getattr(framework.keras.Model, "train_on_batch" if training else "test_on_batch")
        with (
            disarmed(framework, self._held, self.trainable_weights) as given,
            self._packing_as_fit("train_step" if training else "test_step"),
        ):
            logs = run(model, *data, return_dict=True)
        gradients = {} if traced else {k: framework.backend.to_numpy(g) for k, g in given.items()}
        arrays = {name: np.asarray(value) for name, value in logs.items()}
        numbers = {name: float(v.mean()) for name, v in arrays.items() if v.dtype.kind in "iuf"}
        scored = self.metrics if any("loss" in name for name in numbers.keys() - {"loss"}) else {}
        losses = {name: v for name, v in numbers.items() if "loss" in name and name not in scored}
        metrics = {name: value for name, value in numbers.items() if name not in losses}
        return Step(losses, metrics, {k: sketch(g) for k, g in gradients.items() if g is not None})

    @contextmanager
    def _packing_as_fit(self, method: str) -> Iterator[None]:
        """`train_on_batch` hands a step `(x, y, None)`, where it may well expect `(x, y)`."""
        own = getattr(self.model, method)

        def step(*arguments: Any) -> Any:  # On JAX, the state comes first.
            return own(*arguments[:-1], as_fit_packs(*arguments[-1]))

        if self.overrides(method):
            vars(self.model)[method] = step
        try:
            yield
        finally:
            if vars(self.model).get(method) is step:
                del vars(self.model)[method]
                if getattr(self.model, method) != own:
                    vars(self.model)[method] = own

    @property
    def metrics(self) -> dict[str, Any]:
        """The metrics that score predictions, by name. A plain mean only tracks a number."""
        kinds = self.framework.keras.metrics
        found = (thing for thing in reachable(self.model) if isinstance(thing, kinds.Metric))
        return {metric.name: metric for metric in found if type(metric) is not kinds.Mean}

    @contextmanager
    def without_metrics(self) -> Iterator[None]:
        def loss_alone(model: Any, *_: Any, **__: Any) -> dict[str, Any]:
            return {m.name: m.result() for m in model.metrics if m.name == "loss"}

        with patch.object(self.framework.keras.Model, "compute_metrics", loss_alone, create=True):
            yield


def as_fit_packs(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """The `data` of a step. More than three items came from a dataset as they are."""
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, (list, tuple)) and len(x) <= len(ROLES) else x
