"""What differs between Keras 3's backends and tf_keras, so that the rest is written once."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masklint.errors import UsageError

Array = NDArray[Any]
Tensor = Any  # Of whichever backend is in use.

NO_KERAS = (
    "cannot import Keras and its backend ({}). `pip install keras tensorflow`, "
    "or install jax or torch and name it in KERAS_BACKEND"
)


def import_keras(package: str = "keras") -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        raise UsageError(NO_KERAS.format(error)) from error


def is_from_keras(thing: Any) -> bool:
    """Whether Keras itself defines this class or function."""
    return str(getattr(thing, "__module__", "")).partition(".")[0] in ("keras", "tf_keras")


class Framework:
    """The Keras that `subject`, a model, layer or loss, was made with."""

    def __init__(self, subject: object) -> None:
        self.is_legacy = any(c.__module__.startswith("tf_keras.") for c in type(subject).__mro__)
        self.keras = import_keras("tf_keras" if self.is_legacy else "keras")
        self.backend: str = self.keras.backend.backend()
        self.library = import_module(self.backend)
        self.tree = self.library.nest if self.is_legacy else self.keras.tree
        self.version: str = self.keras.__version__
        # Keras has no public way to read a mask, and JAX keeps some masks off their tensors.
        self._masks = None if self.is_legacy else import_module("keras.src.backend.common.masking")

    def __str__(self) -> str:
        return f"{'tf_keras' if self.is_legacy else 'Keras'} {self.version} on {self.backend}"

    def is_tensor(self, value: object) -> bool:
        if self.is_legacy:
            return isinstance(value, self.library.Tensor)
        return bool(self.keras.ops.is_tensor(value))

    def tensors(self, structure: object) -> list[Tensor]:
        return [leaf for leaf in self.tree.flatten(structure) if self.is_tensor(leaf)]

    def replace(self, structure: Any, tensors: list[Tensor]) -> Any:
        """`structure` with its tensors swapped, in order, for these."""
        new = iter(tensors)
        leaves = [next(new) if self.is_tensor(old) else old for old in self.tree.flatten(structure)]
        return self.tree.pack_sequence_as(structure, leaves)

    def to_tensor(self, array: Array, like: Tensor = None) -> Tensor:
        if self.is_legacy:
            tensor = self.library.convert_to_tensor(array)
            return tensor if like is None else self.library.cast(tensor, like.dtype)
        # A copy, since torch would share the memory and JAX may give it away.
        tensor = self.keras.ops.convert_to_tensor(np.array(array))
        return tensor if like is None else self.keras.ops.cast(tensor, like.dtype)

    def to_numpy(self, tensor: Tensor) -> Array | None:
        """The tensor's numbers, or None while it is being traced and has none."""
        if self.backend == "tensorflow":
            if isinstance(tensor, self.library.IndexedSlices):
                tensor = self.library.convert_to_tensor(tensor)
            if not hasattr(tensor, "numpy") or isinstance(tensor, self.library.RaggedTensor):
                return None
            array = np.asarray(tensor.numpy())
        elif self.backend == "jax":
            if isinstance(tensor, self.library.core.Tracer):
                return None
            array = np.asarray(tensor)
        elif getattr(tensor, "is_meta", False):
            return None
        else:
            array = np.array(self.keras.ops.convert_to_numpy(tensor))
        if array.dtype.name.endswith("float16"):
            return array.astype("float32")
        return array if array.dtype.kind in "biufc" else None

    def is_float(self, tensor: Tensor) -> bool:
        return "float" in str(tensor.dtype)

    def concatenate(self, tensors: list[Tensor], axis: int) -> Tensor:
        join = self.library.concat if self.is_legacy else self.keras.ops.concatenate
        return join(tensors, axis)

    def full(self, shape: Any, value: Any, dtype: Any) -> Tensor:
        ops = self.library if self.backend == "tensorflow" else self.keras.ops
        return ops.zeros(shape, dtype or self.keras.backend.floatx()) + value

    def mask_of(self, tensor: Tensor) -> Tensor:
        if self._masks is None:
            return getattr(tensor, "_keras_mask", None)
        return self._masks.get_keras_mask(tensor)

    def with_mask(self, tensor: Tensor, mask: Tensor) -> Tensor:
        """Attach `mask` to this very tensor, or take its mask off if that is None."""
        if self._masks is None:
            tensor._keras_mask = mask
        elif mask is not None or self.mask_of(tensor) is not None:
            self._masks.set_keras_mask(tensor, mask)
        return tensor

    def is_operation(self, layer: object) -> bool:
        """Whether this is a raw operation in a functional graph. tf_keras wraps those in layers."""
        wrappers = ("TFOpLambda", "SlicingOpLambda", "InstanceMethod", "InstanceProperty")
        return not isinstance(layer, self.keras.layers.Layer) or type(layer).__name__ in wrappers

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        """Run compiled functions as Python, which shows their layers and caches no trace."""
        with ExitStack() as stack:
            if self.backend == "tensorflow":
                config = self.library.config
                stack.callback(config.run_functions_eagerly, config.functions_run_eagerly())
                config.run_functions_eagerly(True)
            elif self.backend == "jax":
                stack.enter_context(self.library.disable_jit())
            yield

    @contextmanager
    def without_gradients(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.backend == "torch":
                stack.enter_context(self.library.no_grad())
            yield

    def sublayers(self, layer: Any) -> list[Any]:
        """The layer and everything in it. Only models list their layers publicly."""
        return list(layer._flatten_layers())


def loaded(name: str) -> Any:
    """A module only if the user's code has imported it already."""
    return sys.modules.get(name)
