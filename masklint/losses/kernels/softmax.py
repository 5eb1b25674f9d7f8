"""Each row's cross-entropy and its gradient under XLA, which makes one pass of the gradient.

Elsewhere each operation is a pass of its own, so the backend's softmax kernel is used instead.
"""

from keras import ops

from masklint.losses.backends import State, Tensor, backend, wide_dtype


def peaks_and_sums(logits: Tensor) -> State:
    """The two parts of each row's log-sum-exp. Added up, a large peak would swallow the other."""
    logits = ops.cast(logits, wide_dtype(logits))
    peaks = ops.max(logits, axis=1)
    return peaks, ops.sum(ops.exp(logits - peaks[:, None]), axis=1)


def costs_and_gradient(logits: Tensor, labels: Tensor, peaks: Tensor, sums: Tensor) -> State:
    probabilities = ops.exp(ops.cast(logits, peaks.dtype) - peaks[:, None]) * (1 / sums)[:, None]
    costs = peaks - ops.cast(backend.pick(logits, labels), peaks.dtype) + ops.log(sums)
    return costs, ops.where(label_cells(logits, labels), probabilities - 1, probabilities)


def label_cells(logits: Tensor, labels: Tensor) -> Tensor:
    return labels[:, None] == ops.arange(ops.shape(logits)[1], dtype="int32")
