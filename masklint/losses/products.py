"""Matrix products that accumulate in float32 or wider, on each device's fastest kernel."""

from keras import ops

from masklint.losses import backends
from masklint.losses.backends import BACKEND, Tensor
from masklint.losses.masks import dtype_of, wide_dtype

if BACKEND == "jax":
    import jax
elif BACKEND == "torch":
    import torch

_HALVES = ("float16", "bfloat16")


def operand_dtype(left: Tensor, right: Tensor) -> str:
    """The type to multiply in: half precision where a GPU can sum such products in float32."""
    dtype = dtype_of(left)
    if dtype in _HALVES and dtype == dtype_of(right) and _multiplies_halves(left):
        return dtype
    return wide_dtype(left)


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias`, for operands of `operand_dtype`. Not differentiable."""
    if BACKEND == "torch":
        if _suits_onednn(left):
            return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
        if left.element_size() > 2:
            return affine(left, right, bias)
        # What `addmm` takes beside `out_dtype` differs between releases.
        result = torch.mm(left, right, out_dtype=torch.float32)
        return result if bias is None else result.add_(bias)
    if BACKEND == "jax":
        result = jax.numpy.matmul(left, right, preferred_element_type=wide_dtype(left))
    else:
        result = ops.matmul(left, right)
    return result if bias is None else ops.add(result, bias)


def affine(inputs: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """`inputs @ kernel + bias`, which the backend can differentiate."""
    if BACKEND == "torch":
        return inputs @ kernel if bias is None else torch.addmm(bias, inputs, kernel)
    return product(inputs, kernel, bias)


def empty_sum(like: Tensor, dtype: str) -> Tensor:
    """Zeros for `add_product` to start from. On torch they take no memory."""
    if BACKEND == "torch":
        return like.new_zeros((), dtype=getattr(torch, dtype)).expand(like.shape)
    return backends.blank_like(like, dtype)


def add_product(total: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Consumes `total` and adds `left @ right` to it."""
    if BACKEND != "torch":
        return total + product(left, right)
    if not any(total.stride()):
        return product(left, right)
    if _suits_onednn(left) or left.dtype != total.dtype:
        return total.add_(product(left, right))
    return total.addmm_(left, right)


def _multiplies_halves(tensor: Tensor) -> bool:
    if BACKEND == "torch":
        return bool(
            tensor.is_cuda
            and torch.version.cuda
            and torch.__version__ >= "2.11"
            and torch.cuda.get_device_capability(tensor.device) >= (8, 0)
        )
    return BACKEND == "jax" and backends.on_gpu(tensor)


def _suits_onednn(operand: Tensor) -> bool:
    """Whether to go round MKL, torch's default on x86, which runs at half speed on AMD."""
    return bool(
        operand.is_cpu
        and operand.dtype == torch.float32
        and torch.backends.mkl.is_available()
        and torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
    )
