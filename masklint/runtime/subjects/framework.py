"""What differs between Keras 3, Keras 2 and no Keras at all, so that the rest is written once."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import numpy as np
from packaging.version import Version

from masklint.errors import UsageError
from masklint.runtime.data.batch import Array, Field
from masklint.runtime.data.nested import leaves, map_leaves
from masklint.runtime.subjects.backends import BACKENDS, Backend, Tensor

OLDEST = {"keras": Version("3.6"), "tf_keras": Version("2.22")}
NO_KERAS = (
    "cannot import Keras and its backend ({}). `pip install keras tensorflow`, "
    "or install torch, or jax and scipy, and name the backend in KERAS_BACKEND"
)


def import_keras(package: str = "keras") -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        raise UsageError(NO_KERAS.format(error)) from error


def is_from_keras(thing: Any) -> bool:
    """Whether Keras itself defines this class or function, or masklint does in its stead."""
    module = str(getattr(thing, "__module__", ""))
    return f"{module}.".startswith(("keras.", "tf_keras.", "masklint."))


def loaded(name: str) -> Any:
    """A module only if the user's code has imported it already."""
    return sys.modules.get(name)


class Framework:
    """A tensor library, and the Keras on top of it if there is one."""

    def __init__(self, backend: Backend, keras: Any = None) -> None:
        self.backend, self.keras = backend, keras
        self.version: str = (keras or backend.library).__version__
        self.is_keras_2 = keras is not None and self.version.startswith("2.")
        self.is_keras_3 = keras is not None and not self.is_keras_2
        # Keras has no public way to read a mask, and JAX keeps some masks off their tensors.
        self._masks = self.private("backend.common.masking") if self.is_keras_3 else None

    @classmethod
    def of(cls, thing: object) -> Framework:
        """The Keras that a model, layer or loss was made with."""
        is_tf_keras = any(kind.__module__.startswith("tf_keras.") for kind in type(thing).__mro__)
        package = "tf_keras" if is_tf_keras else "keras"
        keras = import_keras(package)
        if Version(keras.__version__).release < OLDEST[package].release:
            raise UsageError(
                f"the audit needs Keras {OLDEST['keras']} or later, or `tf_keras` "
                f"{OLDEST['tf_keras']} or later, but this is Keras {keras.__version__}"
            )
        name = keras.backend.backend()
        if name not in ("tensorflow", "jax", "torch"):
            raise UsageError(f"the audit needs Keras on tensorflow, jax or torch, not on {name}")
        return cls(BACKENDS[name](), keras)

    def __str__(self) -> str:
        if self.keras is None:
            return f"{self.backend.name} {self.version}"
        package = "tf_keras" if self.keras.__name__ == "tf_keras" else "Keras"
        return f"{package} {self.version} on {self.backend.name}"

    def private(self, module: str) -> Any:
        try:
            return import_module(f"keras.src.{module}")
        except ImportError as error:
            raise UsageError(f"the audit does not support Keras {self.version}: {error}") from error

    def is_a(self, layer: object, *names: str) -> bool:
        """Whether this is one of Keras' layers with these names, or `Model`, or a subclass."""
        if self.keras is None:
            return False
        kinds = (getattr(self.keras.layers, n, None) or getattr(self.keras, n, ()) for n in names)
        return isinstance(layer, tuple(kinds))

    def is_operation(self, layer: object) -> bool:
        """Whether this is a raw operation in a functional model. Keras 2 wraps those in layers."""
        wrappers = ("TFOpLambda", "SlicingOpLambda", "InstanceMethod", "InstanceProperty")
        is_bare = self.is_a(layer, "Operation") and not self.is_a(layer, "Layer")
        return is_bare or type(layer).__name__ in wrappers

    def sublayers(self, layer: Any) -> list[Any]:
        """The layer and everything in it. Only models list their layers publicly."""
        return list(layer._flatten_layers()) if self.is_a(layer, "Layer") else []

    def consumers(self, declared_input: Any) -> list[Any]:
        """The layers that a `keras.Input` goes to, and everything in them."""
        nodes = declared_input._keras_history[0]._outbound_nodes
        first = (getattr(node, "operation", None) or node.layer for node in nodes)
        return [layer for outer in first for layer in self.sublayers(outer)]

    def is_compiled(self, model: Any) -> bool:
        return bool(getattr(model, "compiled", getattr(model, "_is_compiled", False)))

    def tensors(self, structure: object) -> list[Tensor]:
        return [leaf for leaf in leaves(structure) if self.backend.is_tensor(leaf)]

    def replace(self, structure: Any, tensors: Iterable[Tensor]) -> Any:
        """`structure` with its tensors swapped, in order, for these."""
        new = iter(tensors)
        return map_leaves(lambda old: next(new) if self.backend.is_tensor(old) else old, structure)

    def to_tensor(self, array: Array, like: Tensor = None) -> Tensor:
        if like is None and self.is_keras_3 and self.backend.name == "torch":
            return self.keras.ops.convert_to_tensor(np.array(array))  # On Keras' device.
        return self.backend.to_tensor(array, like)

    def feed(self, field: Field) -> Tensor:
        if not field.is_ragged:
            return self.to_tensor(field.array)
        assert field.own_real is not None
        ragged, real = import_module("tensorflow").RaggedTensor, field.own_real
        lengths: list[Array] = []
        for dimension in range(real.ndim - 1, 0, -1):
            outer = real.any(-1) if dimension > 1 else np.ones(len(real), bool)
            lengths.insert(0, real.sum(-1)[outer])
            real = np.asarray(outer)
        return ragged.from_nested_row_lengths(field.array[field.own_real], lengths)

    def mask_of(self, tensor: Tensor) -> Tensor:
        if self._masks is None:
            return getattr(tensor, "_keras_mask", None)
        return self._masks.get_keras_mask(tensor)

    def with_mask(self, tensor: Tensor, mask: Tensor) -> Tensor:
        """Attach `mask` to this very tensor, or take its mask off if that is None."""
        if mask is None and self.mask_of(tensor) is None:
            return tensor
        if self._masks is not None:
            self._masks.set_keras_mask(tensor, mask)
        elif self.keras is not None:
            tensor._keras_mask = mask
        return tensor
