"""Laboratory conditions: no dropout or noise, full precision, and weights that hide nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any
from unittest.mock import patch

import numpy as np

from masklint.runtime.framework import Framework, Tensor

_SPREAD = 0.3
_FEW_WEIGHTS = 16
_FRESH_EMBEDDING_SPREAD = 0.035  # Keras starts embeddings uniform within 0.05 of zero.


@contextmanager
def without_noise(framework: Framework) -> Iterator[None]:
    """Replace random draws by constants. A seed would not do: a draw depends on the length."""

    def dropout(*args: Any, **kwargs: Any) -> Tensor:
        return args[0] if args else kwargs.get("inputs", kwargs.get("x"))

    def normal(
        shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, *_: Any, **__: Any
    ) -> Tensor:
        return framework.full(shape, mean + 0.5 * stddev, dtype)

    def uniform(
        shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = None, *_: Any, **__: Any
    ) -> Tensor:
        total = minval + (1 if maxval is None else maxval)
        return framework.full(shape, total // 2 if "int" in str(dtype) else total / 2, dtype)

    draws = {"dropout": dropout, "normal": normal, "truncated_normal": normal, "uniform": uniform}
    modules = [] if framework.is_legacy else [import_module("keras.src.backend").random]
    if framework.backend == "tensorflow":
        for tf in (framework.library, import_module("tensorflow.compat.v2")):
            modules += [tf.random, tf.nn]
    with ExitStack() as stack:
        for module in modules:
            for name, draw in draws.items():
                if hasattr(module, name):
                    stack.enter_context(patch.object(module, name, draw))
        yield


@contextmanager
def in_full_precision(framework: Framework) -> Iterator[None]:
    """GPUs multiply float32 with 10 bits at some shapes only, which would look like a leak."""
    library = framework.library
    with ExitStack() as stack:
        if framework.backend == "jax":
            stack.enter_context(library.default_matmul_precision("highest"))
        elif framework.backend == "tensorflow":
            config = library.config.experimental
            allow = config.enable_tensor_float_32_execution
            stack.callback(allow, config.tensor_float_32_execution_enabled())
            allow(False)
        else:
            # Torch refuses to give these once a program has used its newer, finer switches.
            with suppress(RuntimeError):
                cudnn = library.backends.cudnn
                stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
                cudnn.allow_tf32 = False
            with suppress(RuntimeError):
                if (chosen := library.get_float32_matmul_precision()) != "highest":
                    stack.callback(library.set_float32_matmul_precision, chosen)
                    library.set_float32_matmul_precision("highest")
        yield


def perturb_weights(framework: Framework, model: Any) -> None:
    """Move weights off their starting values: a zero bias keeps zero padding at zero.

    Weights that training has already moved, or never will, are left alone.
    """
    rng = np.random.default_rng(0)
    tables = {
        id(weight)
        for layer in framework.sublayers(model)
        if isinstance(layer, framework.keras.layers.Embedding)
        for weight in layer.trainable_weights
    }
    weights = model.trainable_weights
    # Through many layers, random biases would drown the data, and the padding's effect with it.
    spread = _SPREAD * min(1.0, np.sqrt(_FEW_WEIGHTS / max(len(weights), 1)))
    for weight in weights:
        values = framework.to_numpy(weight)
        if values is None or values.dtype.kind != "f" or not values.size:
            continue
        if values.min() == values.max() or (values.ndim == 1 and set(values.tolist()) == {0, 1}):
            fan_in = values.size / values.shape[-1] if values.ndim else 1
            values = values + rng.normal(0, spread / np.sqrt(fan_in), values.shape)
        elif id(weight) in tables and values[:256].std() < _FRESH_EMBEDDING_SPREAD:
            values = values * np.float32(_SPREAD / _FRESH_EMBEDDING_SPREAD)
        else:
            continue
        tensor = framework.to_tensor(values, like=weight)
        constraint = getattr(weight, "constraint", None)
        weight.assign(tensor if constraint is None else constraint(tensor))
