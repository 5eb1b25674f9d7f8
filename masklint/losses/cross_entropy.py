"""Masked cross-entropy on ready-made logits.

The fastest plan depends on how operations run. XLA fuses elementwise work, so there the whole
gradient is one pass over the logits. Elsewhere each operation is a pass of its own, so the work
goes through the backend's softmax kernel and its result is reused.
"""

from keras import ops

from masklint.losses import autodiff, backends
from masklint.losses.backends import Kernel, Tensor
from masklint.losses.chunks import State, fold_real_rows, is_at_most, real_ranks
from masklint.losses.masks import wide_dtype
from masklint.losses.targets import Targets, as_rows, flat_targets, scores

# Logits in one chunk: few enough to stay in cache between the passes over them.
_CHUNK_LOGITS = 2**21
# Up to these sizes, finding the real rows costs more than the padded ones do.
_FEW_LOGITS = 2**18
_FEW_CLASSES = 128
# Above this share of real rows, copying them out and back costs more than it saves.
_MOSTLY_REAL = 0.55
# Up to this size, each operation's fixed cost outweighs its arithmetic, so the fewest win.
_HANDFUL = 2**18 if backends.BACKEND == "torch" else 2**14
# A smaller probability may have underflowed in float32.
_TINY = 1e-30


def masked_cross_entropy(
    labels: Tensor,
    logits: Tensor,
    mask: Tensor,
    *,
    sample_weight: Tensor | None = None,
    count: float | Tensor | None = None,
) -> Tensor:
    """Softmax cross-entropy averaged over real positions; 0 if there are none.

    A real label outside the vocabulary makes the loss and the gradient NaN.

    Args:
        labels: Class indices, `(batch, time)` or any other leading shape.
        logits: Unnormalised scores, `(batch, time, vocabulary)`.
        mask: True or non-zero for real positions, `(batch, time)`.
        sample_weight: A factor on each position's cost, `(batch, time)`.
        count: The number of real positions to divide by instead, for gradient accumulation.
    """
    if hasattr(logits, "_keras_logits"):
        raise ValueError(
            "`logits` comes from a softmax or a sigmoid, so it holds probabilities. Remove that "
            "activation, or use `MaskedLoss('sparse_categorical_crossentropy')`."
        )
    logits = scores("logits", logits)
    vocabulary = ops.shape(logits)[-1]
    targets = flat_targets(labels, mask, sample_weight, count, "logits", logits, vocabulary)
    return weighted_cross_entropy(as_rows(logits), targets)


@autodiff.staged
def weighted_cross_entropy(logits: Tensor, targets: Targets) -> Tensor:
    """The weighted sum of the real rows' costs."""
    if backends.under_xla():
        return autodiff.with_gradient(_xla_loss, logits, *targets)
    if _has_at_most(logits, _HANDFUL):
        real = ops.where(targets.mask[:, None], ops.cast(logits, targets.weights.dtype), 0.0)
        costs = ops.sparse_categorical_crossentropy(targets.labels, real, from_logits=True)
    else:
        costs = autodiff.with_gradient(_softmax_costs, logits, targets.labels, targets.mask)
    return ops.sum(costs * targets.weights)


def softmax_and_costs(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The probabilities, and minus the logarithm of each label's."""
    if backends.under_xla():
        peaks, sums = _peaks_and_sums(logits)
        return _softmax(logits, peaks, sums), _costs(logits, labels, peaks, sums)

    probabilities = ops.softmax(logits)
    chosen = backends.pick(probabilities, labels)
    underflowed = chosen < _TINY

    def by_way_of_the_likeliest_class() -> Tensor:
        return _costs(logits, labels, ops.max(logits, axis=1), 1 / ops.max(probabilities, axis=1))

    # That takes two more passes, which ordinary logits never need.
    costs = ops.cond(
        ops.any(underflowed),
        lambda: ops.where(underflowed, by_way_of_the_likeliest_class(), -ops.log(chosen)),
        lambda: -ops.log(chosen),
    )
    return probabilities, costs


def minus_one_hot(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Consumes the probabilities, and gives the gradient of each row's cost."""
    if backends.under_xla():
        classes = ops.arange(ops.shape(probabilities)[1], dtype="int32")
        return ops.where(labels[:, None] == classes, probabilities - 1, probabilities)
    return backends.put_cells(probabilities, labels, backends.pick(probabilities, labels) - 1)


def _peaks_and_sums(logits: Tensor) -> State:
    """The two parts of each row's log-sum-exp. Added up, a large peak would swallow the other."""
    logits = ops.cast(logits, wide_dtype(logits))
    peaks = ops.max(logits, axis=1)
    return peaks, ops.sum(ops.exp(logits - peaks[:, None]), axis=1)


def _softmax(logits: Tensor, peaks: Tensor, sums: Tensor) -> Tensor:
    return ops.exp(ops.cast(logits, peaks.dtype) - peaks[:, None]) * (1 / sums)[:, None]


def _costs(logits: Tensor, labels: Tensor, peaks: Tensor, sums: Tensor) -> Tensor:
    return peaks - ops.cast(backends.pick(logits, labels), peaks.dtype) + ops.log(sums)


def _xla_loss(
    logits: Tensor, labels: Tensor, mask: Tensor, weights: Tensor
) -> tuple[Tensor, Kernel]:
    def costs_and_gradient(peaks: Tensor, sums: Tensor) -> State:
        # Formed right beside the sums, the gradient shares their exponentials.
        gradient = minus_one_hot(_softmax(logits, peaks, sums), labels) * weights[:, None]
        costs = ops.where(mask, _costs(logits, labels, peaks, sums), 0.0)
        return costs, ops.where(mask[:, None], gradient, 0.0)

    def step(rows: Tensor, _: Tensor, state: State) -> State:
        found = _peaks_and_sums(backends.take_rows(logits, rows))
        return tuple(
            backends.put_rows(old, rows, new) for old, new in zip(state, found, strict=True)
        )

    def from_all_rows() -> State:
        return costs_and_gradient(*_peaks_and_sums(logits))

    def from_real_rows() -> State:
        blank, limit = ops.zeros_like(weights), max(_CHUNK_LOGITS // logits.shape[1], 16)
        return costs_and_gradient(*fold_real_rows(mask, limit, step, (blank, blank)))

    if _is_small(logits) or logits.shape[1] is None:
        costs, gradient = from_all_rows()
    else:
        costs, gradient = ops.cond(_is_mostly_real(mask), from_all_rows, from_real_rows)

    def backward(upstream: Tensor) -> State:
        return ops.cast(gradient * upstream, logits.dtype), None, None, costs * upstream

    return ops.sum(costs * weights), backward


def _softmax_costs(logits: Tensor, labels: Tensor, mask: Tensor) -> tuple[Tensor, Kernel]:
    dtype = wide_dtype(logits)
    rows = origins = whole = None
    if not _is_small(logits):
        whole = _is_mostly_real(mask)
        # One padded row comes along. It ends up as zeros, which every padded row then copies.
        first_padded = ops.sum(ops.cast(real_ranks(~mask) < 0, "int32"))
        taken = mask | (ops.arange(ops.shape(mask)[0], dtype="int32") == first_padded)
        rows = ops.nonzero(taken)[0]
        origins = ops.where(mask, real_ranks(taken), first_padded)

    def regroup(tensor: Tensor, index: Tensor | None) -> Tensor:
        if index is None:
            return tensor
        return ops.cond(whole, lambda: tensor, lambda: backends.take_rows(tensor, index))

    labels = regroup(labels, rows)

    def forward() -> tuple[Tensor, Tensor]:
        return softmax_and_costs(ops.cast(regroup(logits, rows), dtype), labels)

    *unspent, costs = forward()

    def backward(upstream: Tensor) -> State:
        # The first backward pass overwrites the probabilities, so a second one starts afresh.
        probabilities = unspent.pop() if unspent else forward()[0]
        gradient = backends.scale_rows(
            minus_one_hot(probabilities, labels), regroup(upstream, rows)
        )
        return regroup(ops.cast(gradient, logits.dtype), origins), None, None

    return ops.where(mask, regroup(costs, origins), 0.0), backward


def _is_mostly_real(mask: Tensor) -> Tensor:
    return ops.mean(ops.cast(mask, "float32")) > _MOSTLY_REAL


def _is_small(logits: Tensor) -> bool:
    return is_at_most(logits.shape[1], _FEW_CLASSES) or _has_at_most(logits, _FEW_LOGITS)


def _has_at_most(logits: Tensor, limit: int) -> bool:
    length, vocabulary = logits.shape
    return isinstance(vocabulary, int) and is_at_most(length, limit // vocabulary)
