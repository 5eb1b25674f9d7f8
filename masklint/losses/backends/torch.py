"""Torch. Nothing is traced, so each operation's fixed cost counts, and matrices are reused."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, cast

import keras
import numpy as np
import torch
from keras import ops
from torch.nn import functional

from masklint.losses.backends import torch_shortcuts
from masklint.losses.backends.base import (
    LOG_ZERO,
    Backend,
    Kernel,
    State,
    Tensor,
    callers,
    refuse_second_derivative,
    thread,
    with_value,
)

# Private, so the public `addmm` takes its place when it has gone.
_onednn_linear = getattr(torch.ops.mkldnn, "_linear_pointwise", None)


class Torch(Backend):
    index_dtype = "int64"
    library_logits = 2**18
    unfused_rows = 1

    def under_xla(self) -> bool:
        return False

    def on_gpu(self, tensor: Tensor) -> bool:
        return not tensor.is_cpu

    def uncompiled[Function: Kernel](self, function: Function) -> Function:
        return cast(Function, torch.compiler.disable(function))

    def loop(self, more: Kernel, body: Kernel, state: State) -> State:
        # Keras' would move the counter to the GPU, and wait for it on every turn.
        while more(*state):
            state = body(*state)
        return state

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def with_gradient(self, forward: Kernel, *tensors: Tensor) -> Tensor:
        def kernel(*tensors: Tensor) -> tuple[Tensor, Kernel]:
            with _without_autocast(tensors[0]):
                result, backward = forward(*tensors)

            def gradient(*_: Tensor, upstream: Tensor) -> Tensor:
                # A second derivative would drop terms in silence.
                if torch.is_grad_enabled():
                    refuse_second_derivative()
                return backward(upstream)

            return result, gradient

        return ops.custom_gradient(kernel)(*tensors)

    def wants_gradient(self, *tensors: Tensor) -> bool:
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)

    def sum_over_replicas(self, count: Tensor) -> Tensor:
        if (group := _replica_group()) is None:
            return count
        total = count.detach().clone()
        torch.distributed.all_reduce(total, group=group)
        return total

    def join_replicas(self, part: Tensor, counted_by_caller: bool) -> Tensor:
        if counted_by_caller or (group := _replica_group()) is None:
            return part
        # Torch averages the processes' gradients.
        return with_value(part * group.size(), self.sum_over_replicas(part))

    # On a batch's labels or mask, `keras.ops` takes several times as long as the operation.
    clip = staticmethod(torch.clamp)
    concatenate = staticmethod(torch.cat)
    cumsum = staticmethod(torch.cumsum)
    reshape = staticmethod(torch.reshape)
    sum = staticmethod(torch.sum)
    transpose = staticmethod(torch.t)
    where = staticmethod(torch.where)

    def beside(self, other: Tensor, value: Tensor) -> Tensor:
        if isinstance(value, torch.Tensor):
            return value.to(other.device)
        return ops.convert_to_tensor(value)

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        if isinstance(tensor, torch.Tensor):
            return tensor.to(getattr(torch, dtype))
        return ops.cast(tensor, dtype)

    def known(self, condition: Tensor) -> bool | None:
        # Keras infers shapes on the meta device, which holds no values.
        return not condition.is_meta and bool(condition)

    def count_true(self, mask: Tensor) -> Tensor:
        return mask.count_nonzero() if isinstance(mask, torch.Tensor) else super().count_true(mask)

    def true_share_reaches(self, mask: Tensor, share: float) -> bool:
        return int(mask.count_nonzero()) >= share * len(mask)

    def first_true_row(self, matrix: Tensor, mask: Tensor) -> Tensor:
        return matrix.index_select(0, mask.byte().argmax(0, keepdim=True)) if len(mask) else matrix

    def true_rows(self, mask: Tensor) -> Tensor:
        return mask.nonzero().squeeze(1)

    def take_rows(self, matrix: Tensor, rows: Tensor) -> Tensor:
        return torch.index_select(matrix, 0, rows, out=_huge_pages(matrix, len(rows)))

    def take_in_rows(self, tensor: Tensor, columns: Tensor) -> Tensor:
        if tensor.ndim > 2:
            columns = columns[:, None].expand(-1, tensor.shape[1], -1)
        return tensor.gather(-1, columns.long())

    def blank_like(self, matrix: Tensor, dtype: str) -> Tensor:
        return matrix.new_zeros(matrix.shape, dtype=getattr(torch, dtype))

    def put_rows(self, matrix: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        return matrix.index_copy_(0, rows, values)

    def put_cells(self, matrix: Tensor, columns: Tensor, values: Tensor) -> Tensor:
        return matrix.scatter_(1, columns.unsqueeze(1), values.unsqueeze(1))

    def scale_rows(self, matrix: Tensor, scales: Tensor, dtype: str) -> Tensor:
        scaled = torch.mul(matrix, scales.unsqueeze(1), out=_room_for(matrix, dtype))
        return scaled.index_fill_(0, self.true_rows(scales == 0), 0)

    def scaled(self, tensor: Tensor, factor: Tensor, dtype: str) -> Tensor:
        result = tensor.new_empty(tensor.shape, dtype=getattr(torch, dtype))
        return torch.mul(tensor, factor, out=result)

    def scaled_or_zero(self, tensor: Tensor, scales: Tensor, dtype: str) -> Tensor:
        result = self.scaled(tensor, scales, dtype)
        result.view(-1, result.shape[-1]).index_fill_(0, self.true_rows(scales.flatten() == 0), 0)
        return result

    def without_junk(self, matrix: Tensor, mask: Tensor) -> Tensor:
        # Reading is much cheaper than copying, and a norm shows up huge values too.
        if matrix.is_cpu and math.isfinite(torch.linalg.vector_norm(matrix.detach())):
            return matrix
        return torch.where(mask[:, None], matrix, 0.0)

    def multiplies_halves(self, tensor: Tensor) -> bool:
        return bool(
            tensor.is_cuda
            and torch.version.cuda
            and torch.__version__ >= "2.11"
            and torch.cuda.get_device_capability(tensor.device) >= (8, 0)
        )

    def product(self, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
        if _onednn_linear is not None and _suits_onednn(left):
            return _onednn_linear(left, right.T, bias, "none", [], "")
        if left.element_size() > 2:
            return self.affine(left, right, bias)
        # What `addmm` takes beside `out_dtype` differs between releases.
        result = torch.mm(left, right, out_dtype=torch.float32)
        return result if bias is None else result.add_(bias)

    def affine(self, inputs: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        return inputs @ kernel if bias is None else torch.addmm(bias, inputs, kernel)

    def empty_sum(self, like: Tensor, dtype: str) -> Tensor:
        return like.new_zeros((), dtype=getattr(torch, dtype)).expand(like.shape)

    def add_product(self, total: Tensor, left: Tensor, right: Tensor) -> Tensor:
        if not any(total.stride()):
            return self.product(left, right)
        if _suits_onednn(left) or left.dtype != total.dtype:
            return total.add_(self.product(left, right))
        return total.addmm_(left, right)

    def shortcut(self, labels: Tensor, mask: Tensor, *factors: Tensor | None) -> Tensor | None:
        return torch_shortcuts.cross_entropy(labels, mask, *factors) if _runs_alone() else None

    def ctc_shortcut(self, *arguments: Any) -> Tensor | None:
        return torch_shortcuts.ctc(*arguments) if _runs_alone() else None

    def library_costs(self, logits: Tensor, labels: Tensor, mask: Tensor) -> Tensor:
        return functional.cross_entropy(self.without_junk(logits, mask), labels, reduction="none")

    def costs_and_gradient(
        self, make_logits: Callable[[], Tensor], labels: Tensor, dtype: str, *, consume: bool
    ) -> State:
        # From logarithms no cost underflows, so a GPU need not wait for a check.
        logits = make_logits()
        logs = torch.log_softmax(logits, 1, out=logits if consume else _huge_pages(logits))
        chosen = self.pick(logs, labels)
        gradient = torch.exp(logs, out=_room_for(logs, dtype))
        return -chosen, self.put_cells(gradient, labels, self.cast(chosen.expm1(), dtype))

    def ctc_kernel(self, lattice: Kernel) -> Kernel:
        return _ctc


def _runs_alone() -> bool:
    """Whether no compiler, autocast or other process has a say in the result."""
    return not (
        torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or _replica_group()
    )


def _ctc(logits: Tensor, frames: Tensor, labels: Tensor, lengths: Tensor, blank: int) -> State:
    """Torch's own kernel, whose gradient for the logarithms is already that for the logits."""
    order = None
    if (frames[:, 1:] > frames[:, :-1]).any():
        # The kernel reads each row's first frames, so the real ones move there.
        order = (~frames).byte().argsort(dim=1, stable=True)[..., None].expand(logits.shape)
        logits = logits.gather(1, order)
    wide = torch.promote_types(logits.dtype, torch.float32)
    logs = torch.log_softmax(logits, 2, dtype=wide).clamp_(min=LOG_ZERO)
    with torch.enable_grad():
        logs.requires_grad_()
        costs = functional.ctc_loss(
            logs.transpose(0, 1), labels, frames.sum(1), lengths, blank, reduction="none"
        )
        (gradient,) = torch.autograd.grad(costs.sum(), logs)
    if order is not None:
        gradient = torch.empty_like(gradient).scatter_(1, order, gradient)
    return costs.detach(), gradient


def _without_autocast(tensor: Tensor) -> Any:
    if tensor.is_cpu or tensor.is_cuda:
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


def _replica_group() -> Any:
    """The processes that are taking this step of `fit` or `evaluate` together, if there are any.

    Anywhere else one process may be calling alone, and would wait for the others for ever.
    """
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return None if thread.works_alone else _group_of_running_step()
    return None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _group_of_running_step() -> Any:
    for frame in callers():
        name, owner = frame.f_code.co_name, frame.f_locals.get("self")
        if isinstance(owner, keras.Model) and ("train_step" in name or "test_step" in name):
            return getattr(getattr(owner, "ddp_model", None), "process_group", None)
    return None


def _room_for(matrix: Tensor, dtype: str) -> Tensor:
    """Where to write a result that replaces `matrix`: itself, if it is of `dtype`."""
    wanted = getattr(torch, dtype)
    return matrix if matrix.dtype == wanted else torch.empty_like(matrix, dtype=wanted)


def _huge_pages(like: Tensor, length: int | None = None) -> Tensor | None:
    """Room for `like`, or for `length` of its rows. `None` leaves the allocation to torch.

    Torch maps each large CPU tensor anew in 4 KiB pages, and faulting those in takes several
    times as long as the copy that fills them. NumPy asks the system for huge pages.
    """
    shape = (len(like) if length is None else length, *like.shape[1:])
    size = math.prod(shape) * like.element_size()
    if not like.is_cpu or size < 2**24:
        return None
    return torch.from_numpy(np.empty(size, np.uint8)).view(like.dtype).view(shape)


def _suits_onednn(operand: Tensor) -> bool:
    """Whether to go round MKL, torch's default on x86, which runs at half speed on AMD."""
    return bool(
        operand.is_cpu
        and operand.dtype == torch.float32
        and torch.backends.mkl.is_available()
        and torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
    )
