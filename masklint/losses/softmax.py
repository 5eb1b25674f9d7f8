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


def costs_and_gradient(make_logits: Callable[[], Tensor], labels: Tensor, dtype: str) -> State:
    """The costs, and their gradient in `dtype`. The logits may be overwritten."""
    if BACKEND == "torch":
        # From logarithms no cost underflows, so a GPU need not wait for a check.
        logs = make_logits()
        torch.log_softmax(logs, 1, out=logs)
        chosen = backends.pick(logs, labels)
        gradient = torch.exp(logs, out=backends.room_for(logs, dtype))
        return -chosen, backends.put_cells(gradient, labels, lean.cast(chosen.expm1(), dtype))
    probabilities, costs = softmax_and_costs(make_logits, labels)
    return costs, ops.cast(minus_one_hot(probabilities, labels), dtype)


def softmax_and_costs(make_logits: Callable[[], Tensor], labels: Tensor) -> State:
    """The probabilities, and minus the logarithm of each label's.

    The logits are made again if they are needed again, so that the softmax can take their memory.
    """
    logits = make_logits()
    if backends.under_xla():
        peaks, sums = peaks_and_sums(logits)
        return softmax(logits, peaks, sums), costs_from(logits, labels, peaks, sums)

    probabilities = lean.softmax(logits, -1)
    chosen = backends.pick(probabilities, labels)
    costs, underflowed = -lean.log(chosen), chosen < _TINY

    def from_the_logits() -> Tensor:
        logits = make_logits()
        exact = costs_from(logits, labels, *peaks_and_sums(logits))
        return ops.where(underflowed, exact, costs)

    return probabilities, lean.cond(lean.some(underflowed), from_the_logits, lambda: costs)


def minus_one_hot(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Consumes the probabilities, and gives the gradient of each row's cost."""
    if backends.under_xla():
        classes = ops.arange(ops.shape(probabilities)[1], dtype="int32")
        return ops.where(labels[:, None] == classes, probabilities - 1, probabilities)
    return backends.put_cells(probabilities, labels, backends.pick(probabilities, labels) - 1)


def peaks_and_sums(logits: Tensor) -> State:
    """The two parts of each row's log-sum-exp. Added up, a large peak would swallow the other."""
    logits = ops.cast(logits, wide_dtype(logits))
    peaks = ops.max(logits, axis=1)
    return peaks, ops.sum(ops.exp(logits - peaks[:, None]), axis=1)


def softmax(logits: Tensor, peaks: Tensor, sums: Tensor) -> Tensor:
    return ops.exp(ops.cast(logits, peaks.dtype) - peaks[:, None]) * (1 / sums)[:, None]


def costs_from(logits: Tensor, labels: Tensor, peaks: Tensor, sums: Tensor) -> Tensor:
    return peaks - ops.cast(backends.pick(logits, labels), peaks.dtype) + ops.log(sums)
