"""Hand-written gradients, and how each backend's differentiation treats them."""

from contextlib import nullcontext
from typing import Any, NoReturn

from keras import ops

from masklint.losses.backends import BACKEND, Kernel, Tensor, outside_torch_compile

if BACKEND == "tensorflow":
    import tensorflow as tf
    from tensorflow.python.eager.record import could_possibly_record, stop_recording
elif BACKEND == "jax":
    import jax
elif BACKEND == "torch":
    import torch


def staged(kernel: Kernel) -> Kernel:
    """Spare `kernel` needless tracing: JAX's on every eager call, and AutoGraph's rewriting."""
    if BACKEND == "jax":
        kernel = jax.jit(kernel)
    elif BACKEND == "tensorflow":
        kernel = tf.autograph.experimental.do_not_convert(kernel)
    return kernel


@outside_torch_compile
def with_gradient(forward: Kernel, *tensors: Tensor) -> Tensor:
    """Run `forward(*tensors) -> (result, backward)`, with `backward(upstream)` as its gradient."""

    def kernel(*tensors: Tensor) -> tuple[Tensor, Kernel]:
        with _left_alone(tensors[0]):
            result, backward = forward(*tensors)

        # Torch passes the inputs first and `upstream` by name; the others pass only `upstream`.
        def gradient(*args: Tensor, upstream: Tensor = None) -> Tensor:
            return backward(_first_order(args[0] if upstream is None else upstream, tensors))

        return result, gradient

    return ops.custom_gradient(kernel)(*tensors)


def wants_gradient(*tensors: Tensor) -> bool:
    """False if no backward pass can follow. A traced function drops unused work by itself."""
    if BACKEND == "torch":
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if BACKEND == "tensorflow" and tf.executing_eagerly():
        return bool(could_possibly_record())
    return True


def outside_gradient(tensor: Tensor) -> Tensor:
    """The object that stands for `tensor` once `jax.value_and_grad` has returned it."""
    return getattr(tensor, "primal", tensor) if BACKEND == "jax" else tensor


def _left_alone(tensor: Tensor) -> Any:
    """A persistent tape would record every chunk of a loop, and autocast round its products."""
    if BACKEND == "torch" and (tensor.is_cpu or tensor.is_cuda):
        return torch.autocast(tensor.device.type, enabled=False)
    return stop_recording() if BACKEND == "tensorflow" else nullcontext()


def _first_order(upstream: Tensor, tensors: tuple[Tensor, ...]) -> Tensor:
    """Makes a second derivative fail, where TensorFlow and torch would drop terms in silence."""
    if BACKEND == "tensorflow":
        return tf.custom_gradient(lambda same, *_: (same, _refuse))(upstream, *tensors)
    if BACKEND == "torch" and torch.is_grad_enabled():
        _refuse()
    return upstream


def _refuse(*_: Tensor) -> NoReturn:
    raise NotImplementedError(
        "masklint's cross-entropy kernels have first derivatives only. For higher ones, use "
        "`MaskedLoss` around Keras' SparseCategoricalCrossentropy."
    )
