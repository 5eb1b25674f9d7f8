"""Laboratory conditions: no dropout or noise, idle optimizers, and weights that hide nothing."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import numpy as np

from masklint.runtime.data.batch import Array
from masklint.runtime.subjects.backends import Tensor
from masklint.runtime.subjects.framework import Framework, loaded

_SPREAD = 0.3
_FEW_WEIGHTS = 16
_FRESH_EMBEDDING_SPREAD = 0.035  # Keras starts embeddings uniform within 0.05 of zero.
_SMALL_MODEL = 2**21  # In larger ones, the many weights leave little to luck.


@contextmanager
def without_noise(framework: Framework) -> Iterator[None]:
    """Replace random draws by constants. A seed would not do: a draw depends on the length."""
    backend = framework.backend

    def full(shape: Any, value: Any, dtype: Any) -> Tensor:
        ops = backend.library if backend.name == "tensorflow" else framework.keras.ops
        floatx = framework.keras.backend.floatx() if framework.keras else "float32"
        return ops.zeros(shape, dtype or floatx) + value

    def dropout(*args: Any, **kwargs: Any) -> Tensor:
        return args[0] if args else next(kwargs[n] for n in ("inputs", "x", "input") if n in kwargs)

    def normal(
        shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, *_: Any, **__: Any
    ) -> Tensor:
        return full(shape, mean + 0.5 * stddev, dtype)

    def uniform(
        shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = None, *_: Any, **__: Any
    ) -> Tensor:
        total = minval + (1 if maxval is None else maxval)
        return full(shape, total // 2 if "int" in str(dtype) else total / 2, dtype)

    draws = {"dropout": dropout, "normal": normal, "truncated_normal": normal, "uniform": uniform}
    modules = [framework.private("backend").random] if framework.is_keras_3 else []
    if backend.name == "tensorflow":
        for tf in (backend.library, import_module("tensorflow.compat.v2")):
            modules += [tf.random, tf.nn]
    elif backend.name == "torch":
        modules.append(backend.library.nn.functional)
    with ExitStack() as stack:
        for module in modules:
            for name, draw in draws.items():
                if hasattr(module, name):
                    stack.enter_context(patch.object(module, name, draw))
        yield


@contextmanager
def disarmed(
    framework: Framework, held: list[Any], weights: list[Any]
) -> Iterator[dict[int, Tensor]]:
    """Have the optimizers in `held` change nothing. Yields their gradients, by variable."""
    gradients: dict[int, Tensor] = {}

    def apply(values: Any, variables: Any = None) -> None:
        pairs = zip(variables or weights, values, strict=False)
        gradients.update({id(variable): value for variable, value in pairs if value is not None})

    def apply_gradients(pairs: Any, *_: Any, **__: Any) -> None:
        apply(*zip(*pairs, strict=True))

    def stateless_apply(own: Any, values: Any, trainable: Any) -> Any:
        apply(values)
        return trainable, own

    def unscaled(value: Any) -> Any:
        return value

    def step(closure: Any = None) -> Any:
        return closure and closure()

    methods: dict[Any, dict[str, Any]] = {}
    if framework.keras:
        kinds: tuple[type, ...] = (framework.keras.optimizers.Optimizer,)
        if framework.is_keras_2:
            kinds += (framework.keras.optimizers.legacy.Optimizer,)
        methods[kinds] = {
            "apply": apply,
            "apply_gradients": apply_gradients,
            "stateless_apply": stateless_apply,
            **dict.fromkeys(("scale_loss", "get_scaled_loss", "get_unscaled_gradients"), unscaled),
        }
    if framework.backend.name == "torch":
        methods[loaded("torch").optim.Optimizer] = {"step": step}
    with ExitStack() as stack:
        for kind, replacements in methods.items():
            for optimizer in (thing for thing in held if isinstance(thing, kind)):
                stack.enter_context(patch.dict(vars(optimizer), replacements))
        yield gradients


class Weights:
    """Draws of trainable weights. Use this only where the model's state is `preserved`.

    In draw 0, weights that still have their starting value are moved off it, since a zero bias
    keeps zero padding at zero. Later draws change signs, so that no verdict rests on luck.
    """

    def __init__(self, framework: Framework, weights: Sequence[Any], layers: Sequence[Any]) -> None:
        self.framework, self.draw = framework, 0
        rng = np.random.default_rng(0)
        embeddings = [layer for layer in layers if framework.is_a(layer, "Embedding")]
        tables = {id(weight) for layer in embeddings for weight in layer.trainable_weights}
        is_small = sum(int(np.prod(weight.shape)) for weight in weights) <= _SMALL_MODEL
        # Through many layers, random biases would drown the data, and the padding's effect with it.
        spread = _SPREAD * min(1.0, np.sqrt(_FEW_WEIGHTS / max(len(weights), 1)))
        self._starts: list[tuple[Any, Array]] = []
        for weight in weights:
            before = values = framework.backend.to_numpy(weight)
            if values is None or values.dtype.kind != "f" or not values.size:
                continue
            is_gates = values.ndim == 1 and set(values.tolist()) == {0, 1}  # An LSTM's bias.
            if values.min() == values.max() or is_gates:
                fan_in = values.size / values.shape[-1] if values.ndim else 1
                values = values + rng.normal(0, spread / np.sqrt(fan_in), values.shape)
            elif id(weight) in tables and values[:256].std() < _FRESH_EMBEDDING_SPREAD:
                values = values * np.float32(_SPREAD / _FRESH_EMBEDDING_SPREAD)
            if values is not before:
                self._assign(weight, values)
            if is_small and values.ndim:
                self._starts.append((weight, np.array(values)))

    @property
    def other_draws(self) -> tuple[int, ...]:
        return (1, 2) if self._starts else ()

    def use(self, draw: int) -> None:
        """Draws 1 and 2 differ in the sign of the last kernel, and so in that of most outputs."""
        if draw == self.draw:
            return
        rng = np.random.default_rng(1)
        last = [weight for weight, values in self._starts if values.ndim > 1][-1:]
        for weight, values in self._starts:
            signs = rng.choice([-1, 1], values.shape) if draw else 1
            is_flipped = draw == 2 and any(weight is kernel for kernel in last)
            self._assign(weight, values * signs * (-1 if is_flipped else 1))
        self.draw = draw

    def _assign(self, weight: Any, values: Array) -> None:
        tensor = self.framework.to_tensor(values, like=weight)
        constraint = getattr(weight, "constraint", None)
        assign(weight, tensor if constraint is None else constraint(tensor))


def assign(variable: Any, tensor: Tensor) -> None:
    if hasattr(variable, "assign"):
        variable.assign(tensor)
    else:
        variable.data.copy_(tensor)  # A parameter of torch's own.
