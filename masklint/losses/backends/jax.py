"""JAX. Every kernel runs under XLA, and arrays are global, so there are no replicas to join."""

from collections.abc import Callable
from typing import Any, cast

import jax

from masklint.losses.backends.base import Backend, Kernel, Tensor, wide_dtype


class Jax(Backend):
    def under_xla(self) -> bool:
        return True

    def on_gpu(self, tensor: Tensor) -> bool:
        return bool(jax.default_backend() != "cpu")

    def staged[Function: Kernel](self, kernel: Function, *static: str) -> Function:
        return cast(Function, jax.jit(kernel, static_argnames=static))

    def run_now(self, function: Callable[[], Any]) -> Any:
        # One compilation for the whole, where eager code would need one for each operation.
        return super().run_now(jax.jit(function).lower().compile())

    def known(self, condition: Tensor) -> bool | None:
        return None if isinstance(condition, jax.core.Tracer) else bool(condition)

    def outside_gradient(self, tensor: Tensor) -> Tensor:
        return getattr(tensor, "primal", tensor)

    def take_rows(self, matrix: Tensor, rows: Tensor) -> Tensor:
        return matrix.at[rows].get(mode="clip")

    def multiplies_halves(self, tensor: Tensor) -> bool:
        return self.on_gpu(tensor)

    def product(self, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
        result = jax.numpy.matmul(left, right, preferred_element_type=wide_dtype(left))
        return result if bias is None else result + bias
