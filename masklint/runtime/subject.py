"""Run the thing under audit: forward with a trace, or one of its own test and training steps."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.batch import Batch
from masklint.runtime.compare import Precision
from masklint.runtime.conditions import perturb_weights, without_noise
from masklint.runtime.framework import Array, Framework, is_from_keras
from masklint.runtime.state import reachable
from masklint.runtime.trace import Call, Intervention, Tracer

_SKETCH_SIZE = 8191  # A prime, so that rows and columns of a kernel do not line up in it.


class RunFailed(Exception):
    """The user's code raised. Its exception is the cause."""

    def __init__(self, error: Exception, tracer: Tracer) -> None:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        # Keras and AutoGraph wrap the message that matters in the call's arguments and a stack.
        marked = [line for line in lines if line.startswith(("\x1b[1m", type(error).__name__))]
        wrapped = len(lines) > 1 and lines[0].startswith("Exception encountered")
        text = marked[-1] if marked else lines[wrapped] if lines else ""
        text = text.replace("\x1b[1m", "").replace("\x1b[0m", "").rpartition("}} ")[2]
        text = text.removeprefix(f"{type(error).__name__}: ")
        super().__init__(f"{type(error).__name__}: {text[:300]}")
        self.call, self.root = tracer.failed, tracer.root


@dataclass
class Step:
    """What one test or training step reported and did. Variables are keyed by identity."""

    logs: dict[str, float]
    gradients: dict[int, Array] = field(default_factory=dict)
    updates: dict[int, Array] = field(default_factory=dict)  # Made by anything but an optimizer.

    @property
    def losses(self) -> dict[str, float]:
        """The total loss. A step of the user's own may report several, such as `d_loss`."""
        names = ["loss"] if "loss" in self.logs else [name for name in self.logs if "loss" in name]
        return {name: self.logs[name] for name in names}

    @property
    def total_loss(self) -> float:
        return sum(self.losses.values())


class Subject:
    def __init__(self, framework: Framework, model: Any) -> None:
        self.framework, self.model = framework, model
        self.is_model = isinstance(model, framework.keras.Model)
        # Whether `fit` would run its steps as a graph. Read now, since `step` changes the setting.
        self.is_traced = (
            self.is_compiled
            and not model.run_eagerly
            and (
                framework.backend == "tensorflow"
                or (framework.backend == "jax" and model.jit_compile)
            )
        )
        self._jit_compile = self.is_compiled and model.jit_compile
        self._saved: list[tuple[Any, Array]] = []
        self._gradients: dict[int, Array] = {}

    @property
    def layers(self) -> list[Any]:
        return self.framework.sublayers(self.model)

    @property
    def declared_inputs(self) -> list[Any]:
        """The model's `keras.Input` tensors, if it has any."""
        return list(getattr(self.model, "inputs", None) or []) if self.is_model else []

    @property
    def _enforces_sizes(self) -> bool:
        """A Sequential declares the shape of the first batch it saw, and still takes others."""
        return not isinstance(self.model, self.framework.keras.Sequential)

    def required_rows(self, given: int) -> int | None:
        """The batch size that the model needs, if any. Recurrent state fits what it is `given`."""
        is_stateful = any(getattr(layer, "stateful", False) for layer in self.layers)
        declared = next((tensor.shape[0] for tensor in self.declared_inputs), None)
        if is_stateful:
            return declared or given
        return declared if self._enforces_sizes else None

    @property
    def is_compiled(self) -> bool:
        return bool(getattr(self.model, "compiled", getattr(self.model, "_is_compiled", False)))

    @property
    def has_general_loss(self) -> bool:
        """Whether Keras' own steps have a loss to compute."""
        return bool(getattr(self.model, "loss", None)) or self.overrides("compute_loss")

    @property
    def precision(self) -> Precision:
        return Precision.of({str(layer.compute_dtype) for layer in self.layers})

    def overrides(self, method: str) -> bool:
        return self.is_model and not is_from_keras(getattr(self.model, method))

    def check_shapes(self, batch: Batch) -> None:
        """Experiments lift the model's own check of its inputs, so make it once beforehand."""
        inputs = [field for field in batch.fields if field.role == "x"]
        declared = self.declared_inputs
        if isinstance(batch.structure[0], dict):
            expected = getattr(self.model, "input", None) if declared else None
            named = expected if isinstance(expected, dict) else {t.name: t for t in declared}
            given = {
                key: batch.fields[i] for key, i in batch.structure[0].items() if isinstance(i, int)
            }
            pairs = [(given[key], named[key]) for key in given if hasattr(named.get(key), "shape")]
        else:
            pairs = list(zip(inputs, declared, strict=False))
        for given_field, tensor in pairs:
            first = 1 if self._enforces_sizes else 2
            sizes = zip(tensor.shape[first:], given_field.array.shape[first:], strict=False)
            # Keras adds a last axis of size 1, but no other.
            too_flat = given_field.array.ndim < len(tensor.shape) - (tensor.shape[-1] == 1)
            if too_flat or any(size is not None and size != actual for size, actual in sizes):
                raise UsageError(
                    f"{given_field.name} has rows of shape {given_field.array.shape[1:]}, "
                    f"but the model takes {tuple(tensor.shape[1:])}"
                )

    def prepare(self) -> None:
        """Ready a built model for experiments. Call this only where its state is `preserved`."""
        perturb_weights(self.framework, self.model)
        for layer in self.layers:
            if isinstance(layer, self.framework.keras.Model):
                layer.input_spec = None  # It would refuse a shorter input that it could run.
        # The optimizers are disarmed, so only a step of the user's own can move trainable weights.
        fixed = [] if self.overrides("train_step") else self.model.trainable_weights
        untouched = {id(weight) for weight in fixed}
        states = [layer.states for layer in self.layers if getattr(layer, "stateful", False)
                  and hasattr(layer, "states")]  # fmt: skip
        for variable in [*self.model.variables, *self.framework.tree.flatten(states)]:
            # Seeds move on, so that a repeated run shows any draw that is still random.
            is_state = hasattr(variable, "assign") and "seed" not in variable.name
            if is_state and id(variable) not in untouched:
                values = self.framework.to_numpy(variable)
                self._saved += [] if values is None else [(variable, np.array(values))]

    def disarm_optimizers(self) -> None:
        """Have optimizers report gradients and do nothing else: no slots, no steps, no scaling."""
        framework = self.framework

        def apply(gradients: Any, variables: Any = None) -> None:
            pairs = zip(gradients, variables or self.model.trainable_variables, strict=False)
            for gradient, variable in pairs:
                values = None if gradient is None else framework.to_numpy(gradient)
                if values is not None:
                    self._gradients[id(variable)] = _sketch(values)

        def apply_gradients(pairs: Any, *_: Any, **__: Any) -> None:
            apply(*zip(*pairs, strict=True))

        def stateless_apply(own: Any, gradients: Any, trainable: Any) -> Any:
            apply(gradients)
            return trainable, own

        def unscaled(value: Any) -> Any:
            return value

        kinds: tuple[type, ...] = (framework.keras.optimizers.Optimizer,)
        if framework.is_legacy:
            kinds += (framework.keras.optimizers.legacy.Optimizer,)
        for optimizer in reachable(self.model):
            if isinstance(optimizer, kinds):
                vars(optimizer).update(
                    apply=apply,
                    apply_gradients=apply_gradients,
                    stateless_apply=stateless_apply,
                    build=unscaled,
                    scale_loss=unscaled,
                    get_scaled_loss=unscaled,
                    get_unscaled_gradients=unscaled,
                )

    def forward(
        self, batch: Batch, training: bool, interventions: Sequence[Intervention] = ()
    ) -> Call:
        framework = self.framework
        tracer = Tracer(framework, training, interventions, len(batch))
        with self._running(tracer), framework.without_gradients():
            args, kwargs = self._arguments(batch)
            self.model(*args, **kwargs, **self._mode(training))
        assert tracer.root is not None
        return tracer.root

    def build(self, batch: Batch) -> None:
        """Create the weights, unwatched: initializers need their real random draws."""
        if all(layer.built for layer in self.layers):
            return
        args, kwargs = self._arguments(batch)
        # A failure comes up again in the first watched run, which can explain it.
        with self.framework.without_gradients(), suppress(Exception):
            self.model(*args, **kwargs)

    def step(
        self,
        batch: Batch,
        training: bool,
        interventions: Sequence[Intervention] = (),
        traced: bool = False,
    ) -> Step:
        model = self.model
        model.run_eagerly = not traced
        model.jit_compile = traced and self._jit_compile
        model.train_function = model.test_function = None
        self._gradients = {}
        with self._running(Tracer(self.framework, training, interventions), traced):
            model.reset_metrics()
            run = model.train_on_batch if training else model.test_on_batch
            logs = run(*batch.data(self.framework.to_tensor), return_dict=True)
        numbers = {name: np.asarray(value) for name, value in logs.items()}
        updates = {
            id(variable): _sketch(now - before)
            for variable, before in (self._saved if training else [])
            if before.dtype.kind == "f" and (now := self.framework.to_numpy(variable)) is not None
        }
        return Step(
            {name: float(v.mean()) for name, v in numbers.items() if v.dtype.kind in "iuf"},
            self._gradients,
            updates,
        )

    @contextmanager
    def _running(self, tracer: Tracer, traced: bool = False) -> Iterator[None]:
        for variable, values in self._saved:
            variable.assign(self.framework.to_tensor(values, like=variable))
        with ExitStack() as stack:
            if not traced:  # A trace made under these conditions could outlive the audit.
                stack.enter_context(self.framework.eagerly())
                stack.enter_context(without_noise(self.framework))
            stack.enter_context(tracer.watching())
            try:
                yield
            except Exception as error:
                raise RunFailed(error, tracer) from error

    def _mode(self, training: bool) -> dict[str, bool]:
        takes_it = "training" in inspect.signature(self.model.call).parameters
        return {"training": training} if self.is_model or takes_it else {}

    def _arguments(self, batch: Batch) -> tuple[list[Any], dict[str, Any]]:
        """A model takes x whole. A lone layer also needs the masks that a model would attach."""
        framework = self.framework
        masks = {
            id(field.array): batch.axes[field.axis].real
            for field in batch.fields
            if not self.is_model and field.axis is not None and field.array.dtype.kind == "f"
        }

        def convert(array: Array) -> Any:
            mask = masks.get(id(array))
            tensor = framework.to_tensor(array)
            return (
                tensor if mask is None else framework.with_mask(tensor, framework.to_tensor(mask))
            )

        x = batch.data(convert)[0]
        parameters = inspect.signature(self.model.call).parameters
        required = [
            p
            for p in parameters.values()
            if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD
        ]
        if not self.is_model and isinstance(x, dict) and set(x) <= set(parameters):
            first = next(iter(parameters))
            return [x.pop(first)] if first in x else [], x
        if not self.is_model and len(required) > 1:
            return list(x) if isinstance(x, (list, tuple)) else [x] * len(required), {}
        return [x], {}


def _sketch(values: Array) -> Array:
    """A few thousand sums that stand for an array of any size. They keep its NaNs."""
    flat = values.reshape(-1)
    whole = len(flat) - len(flat) % _SKETCH_SIZE
    with np.errstate(invalid="ignore", over="ignore"):
        folded = flat[:whole].reshape(-1, _SKETCH_SIZE).sum(0) if whole else flat[:0]
    return np.concatenate([folded, flat[whole:]])
