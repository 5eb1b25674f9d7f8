"""The few things that the audit asks of a tensor library."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np

from masklint.runtime.data.batch import Array
from masklint.runtime.subjects.shortcuts.jax_operations import with_shortcuts

Tensor = Any  # Of whichever library is in use.


class Backend:
    """NumPy, which is also what the other libraries have in common."""

    name = "numpy"

    def __init__(self) -> None:
        self.library = import_module(self.name)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, np.ndarray)

    def to_tensor(self, array: Array, like: Tensor = None) -> Tensor:
        """Always a copy, since torch would share the memory and JAX may give it away."""
        return np.array(array, None if like is None else like.dtype)

    def _numbers(self, tensor: Tensor) -> Array | None:
        return np.array(tensor)

    def to_numpy(self, tensor: Tensor) -> Array | None:
        """None for text, and while the tensor is being traced and has no values."""
        array = self._numbers(tensor)
        if array is not None and array.dtype.name.endswith("float16"):
            return array.astype("float32")
        return array if array is not None and array.dtype.kind in "biufc" else None

    def alias(self, tensor: Tensor) -> Tensor:
        """The same values and gradient in a new object, which has no mask."""
        return tensor.copy()

    def dense(self, value: Any) -> Any:
        """A ragged tensor as a padded one. Anything else as it is."""
        return value.to_tensor() if hasattr(value, "ragged_rank") else value

    def take(self, tensor: Tensor, indices: Array, axis: int) -> Tensor:
        return tensor[(*[slice(None)] * axis, indices)]

    def where(self, condition: Array, tensor: Tensor, otherwise: Array) -> Tensor:
        return np.where(condition, tensor, self.to_tensor(otherwise, tensor))

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        """Run compiled functions as Python, which shows their layers and caches no trace."""
        yield

    @contextmanager
    def without_gradients(self) -> Iterator[None]:
        yield

    @contextmanager
    def in_full_precision(self) -> Iterator[None]:
        """GPUs multiply float32 with 10 bits at some shapes only, which would look like a leak."""
        yield


class TensorFlow(Backend):
    name = "tensorflow"

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, self.library.Tensor)

    def to_tensor(self, array: Array, like: Tensor = None) -> Tensor:
        tensor = self.library.convert_to_tensor(array)
        return tensor if like is None else self.library.cast(tensor, like.dtype)

    def _numbers(self, tensor: Tensor) -> Array | None:
        if isinstance(tensor, self.library.IndexedSlices):
            tensor = self.library.convert_to_tensor(tensor)
        is_dense = hasattr(tensor, "numpy") and not isinstance(tensor, self.library.RaggedTensor)
        return np.asarray(tensor.numpy()) if is_dense else None

    def alias(self, tensor: Tensor) -> Tensor:
        return self.library.identity(tensor)

    def take(self, tensor: Tensor, indices: Array, axis: int) -> Tensor:
        return self.library.gather(tensor, indices, axis=axis)

    def where(self, condition: Array, tensor: Tensor, otherwise: Array) -> Tensor:
        return self.library.where(condition, tensor, self.to_tensor(otherwise, tensor))

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        config = self.library.config
        with ExitStack() as stack:
            stack.callback(config.run_functions_eagerly, config.functions_run_eagerly())
            config.run_functions_eagerly(True)
            yield

    @contextmanager
    def in_full_precision(self) -> Iterator[None]:
        config = self.library.config.experimental
        allow = config.enable_tensor_float_32_execution
        with ExitStack() as stack:
            stack.callback(allow, config.tensor_float_32_execution_enabled())
            allow(False)
            yield


class Jax(Backend):
    name = "jax"

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, self.library.Array)

    def to_tensor(self, array: Array, like: Tensor = None) -> Tensor:
        return self.library.device_put(super().to_tensor(array, like))

    def _numbers(self, tensor: Tensor) -> Array | None:
        if isinstance(tensor, self.library.core.Tracer):
            tensor = tensor.to_concrete_value()  # It has one while a gradient is taken eagerly.
        return None if tensor is None else np.asarray(tensor)

    def take(self, tensor: Tensor, indices: Array, axis: int) -> Tensor:
        return self.library.numpy.take(tensor, indices, axis)

    def where(self, condition: Array, tensor: Tensor, otherwise: Array) -> Tensor:
        return self.library.numpy.where(condition, tensor, self.to_tensor(otherwise, tensor))

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        with self.library.disable_jit(), with_shortcuts(self.library):
            yield

    @contextmanager
    def in_full_precision(self) -> Iterator[None]:
        with self.library.default_matmul_precision("highest"):
            yield


class Torch(Backend):
    name = "torch"

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, self.library.Tensor)

    def to_tensor(self, array: Array, like: Tensor = None) -> Tensor:
        tensor = self.library.as_tensor(np.array(array))
        return tensor if like is None else tensor.to(getattr(like, "value", like))

    def _numbers(self, tensor: Tensor) -> Array | None:
        tensor = (tensor if self.is_tensor(tensor) else tensor.value).detach()  # Or a variable.
        if tensor.is_meta:
            return None
        tensor = tensor.cpu().to_dense()
        return np.array(
            (tensor.float() if tensor.dtype == self.library.bfloat16 else tensor).numpy()
        )

    def alias(self, tensor: Tensor) -> Tensor:
        return tensor.view_as(tensor)

    def where(self, condition: Array, tensor: Tensor, otherwise: Array) -> Tensor:
        keep = self.to_tensor(condition).to(tensor.device)
        return self.library.where(keep, tensor, self.to_tensor(otherwise, tensor))

    @contextmanager
    def without_gradients(self) -> Iterator[None]:
        with self.library.no_grad():
            yield

    @contextmanager
    def in_full_precision(self) -> Iterator[None]:
        torch = self.library
        with ExitStack() as stack:
            # Torch refuses to give these once a program has used its newer, finer switches.
            with suppress(RuntimeError):
                cudnn = torch.backends.cudnn
                stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
                cudnn.allow_tf32 = False
            with suppress(RuntimeError):
                if (chosen := torch.get_float32_matmul_precision()) != "highest":
                    stack.callback(torch.set_float32_matmul_precision, chosen)
                    torch.set_float32_matmul_precision("highest")
            yield


BACKENDS = {backend.name: backend for backend in (Backend, TensorFlow, Jax, Torch)}
