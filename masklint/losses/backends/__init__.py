"""What differs between TensorFlow, JAX and torch. `backend` is the one that Keras runs on."""

import keras

from masklint.losses.backends.base import Backend, Kernel, State, Tensor, dtype_of, wide_dtype


def _active() -> Backend:
    name = keras.backend.backend()
    if name == "tensorflow":
        from masklint.losses.backends.tensorflow import TensorFlow

        return TensorFlow()
    if name == "jax":
        from masklint.losses.backends.jax import Jax

        return Jax()
    if name == "torch":
        from masklint.losses.backends.torch import Torch

        return Torch()
    raise ImportError(f"masklint.losses runs on TensorFlow, JAX or torch, not on {name}.")


backend = _active()

__all__ = ["Kernel", "State", "Tensor", "backend", "dtype_of", "wide_dtype"]
