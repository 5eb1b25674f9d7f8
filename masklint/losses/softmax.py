"""Each row's cross-entropy and its gradient, in the fewest passes over the logits.

XLA fuses elementwise work, so there the whole gradient is one pass. Elsewhere each operation is a
pass of its own, so the work goes through the backend's softmax kernel and its result is reused.
"""

from collections.abc import Callable

from keras import ops

from masklint.losses import backends, lean
from masklint.losses.backends import BACKEND, Tensor
from masklint.losses.chunks import State
from masklint.losses.masks import wide_dtype

if BACKEND == "torch":
    import torch

# A smaller probability may have underflowed in float32.
_TINY = 1e-30


def costs_and_gradient_in_place(
    make_logits: Callable[[], Tensor], labels: Tensor, dtype: str
) -> State:
    """`costs_and_gradient` for logits that may be overwritten, with the gradient in `dtype`."""
    if BACKEND == "torch":
        # From logarithms no cost underflows, so a GPU need not wait for a check.
        logs = make_logits()
        torch.log_softmax(logs, 1, out=logs)
        chosen = backends.pick(logs, labels)
        gradient = torch.exp(logs, out=backends.room_for(logs, dtype))
        return -chosen, backends.put_cells(gradient, labels, lean.cast(chosen.expm1(), dtype))
    costs, gradient = costs_and_gradient(make_logits, labels)
    return costs, ops.cast(gradient, dtype)


def costs_and_gradient(make_logits: Callable[[], Tensor], labels: Tensor) -> State:
    """Each row's cost, and its gradient.

    The logits are made again if they are needed again, so that the softmax can take their memory.
    """
    logits = make_logits()
    if backends.under_xla():
        peaks, sums = peaks_and_sums(logits)
        return costs_from(logits, labels, peaks, sums), gradient_from(logits, labels, peaks, sums)

    probabilities = lean.softmax(logits, -1)
    chosen = backends.pick(probabilities, labels)
    costs, underflowed = -lean.log(chosen), chosen < _TINY

    def from_the_logits() -> Tensor:
        logits = make_logits()
        exact = costs_from(logits, labels, *peaks_and_sums(logits))
        return ops.where(underflowed, exact, costs)

    gradient = backends.put_cells(probabilities, labels, chosen - 1)
    return lean.cond(lean.some(underflowed), from_the_logits, lambda: costs), gradient


def peaks_and_sums(logits: Tensor) -> State:
    """The two parts of each row's log-sum-exp. Added up, a large peak would swallow the other."""
    logits = ops.cast(logits, wide_dtype(logits))
    peaks = ops.max(logits, axis=1)
    return peaks, ops.sum(ops.exp(logits - peaks[:, None]), axis=1)


def gradient_from(logits: Tensor, labels: Tensor, peaks: Tensor, sums: Tensor) -> Tensor:
    """Only for XLA, which makes one pass of it."""
    probabilities = ops.exp(ops.cast(logits, peaks.dtype) - peaks[:, None]) * (1 / sums)[:, None]
    classes = ops.arange(ops.shape(logits)[1], dtype="int32")
    return ops.where(labels[:, None] == classes, probabilities - 1, probabilities)


def costs_from(logits: Tensor, labels: Tensor, peaks: Tensor, sums: Tensor) -> Tensor:
    return peaks - ops.cast(backends.pick(logits, labels), peaks.dtype) + ops.log(sums)
