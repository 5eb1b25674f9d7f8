"""Masked cross-entropy on ready-made logits."""

from keras import ops

from masklint.losses import autodiff, backends, lean, softmax
from masklint.losses.backends import Kernel, Tensor
from masklint.losses.chunks import State, fold_real_rows, is_at_most, real_ranks
from masklint.losses.masks import dtype_of, wide_dtype
from masklint.losses.targets import Targets, as_rows, flat_targets, last_size, scores

# Logits in one chunk: few enough to stay in cache between the passes over them.
_CHUNK_LOGITS = 2**21
# Up to these sizes, finding the real rows costs more than the padded ones do.
_FEW_LOGITS = 2**18
_FEW_CLASSES = 128
# Above this share of real rows, copying them out and back costs more than it saves.
_MOSTLY_REAL = 0.55
# Up to this size, each operation's fixed cost outweighs its arithmetic, so the fewest win.
_HANDFUL = 2**18 if backends.BACKEND == "torch" else 2**14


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
    vocabulary = last_size(logits)
    targets = flat_targets(labels, mask, sample_weight, count, "logits", logits, vocabulary)
    return weighted_cross_entropy(as_rows(logits), targets)


@autodiff.staged
def weighted_cross_entropy(logits: Tensor, targets: Targets) -> Tensor:
    """The weighted sum of the real rows' costs."""
    if backends.under_xla():
        return autodiff.with_gradient(_xla_loss, logits, *targets)
    if _has_at_most(logits, _HANDFUL):
        real = lean.without_junk(lean.cast(logits, wide_dtype(logits)), targets.mask)
        costs = lean.sparse_cross_entropy(targets.labels, real)
    else:
        costs = autodiff.with_gradient(_softmax_costs, logits, targets.labels, targets.mask)
    return lean.dot(costs, targets.weights)


def _xla_loss(
    logits: Tensor, labels: Tensor, mask: Tensor, weights: Tensor
) -> tuple[Tensor, Kernel]:
    def costs_and_gradient(peaks: Tensor, sums: Tensor) -> State:
        # Formed right beside the sums, the gradient shares their exponentials.
        gradient = softmax.gradient_from(logits, labels, peaks, sums)
        costs = ops.where(mask, softmax.costs_from(logits, labels, peaks, sums), 0.0)
        return costs, ops.where(mask[:, None], gradient * weights[:, None], 0.0)

    def step(rows: Tensor, _: Tensor, state: State) -> State:
        found = softmax.peaks_and_sums(backends.take_rows(logits, rows))
        return tuple(
            backends.put_rows(old, rows, new) for old, new in zip(state, found, strict=True)
        )

    def from_all_rows() -> State:
        return costs_and_gradient(*softmax.peaks_and_sums(logits))

    def from_real_rows() -> State:
        blank, limit = ops.zeros_like(weights), max(_CHUNK_LOGITS // logits.shape[1], 16)
        return costs_and_gradient(*fold_real_rows(mask, limit, step, (blank, blank)))

    if _is_small(logits) or logits.shape[1] is None or backends.on_gpu(logits):
        costs, gradient = from_all_rows()
    else:
        costs, gradient = ops.cond(_is_mostly_real(mask), from_all_rows, from_real_rows)

    def backward(upstream: Tensor) -> State:
        return ops.cast(gradient * upstream, logits.dtype), None, None, costs * upstream

    return ops.sum(costs * weights), backward


def _softmax_costs(logits: Tensor, labels: Tensor, mask: Tensor) -> tuple[Tensor, Kernel]:
    dtype = wide_dtype(logits)
    rows = origins = None
    whole = _is_small(logits) or _is_mostly_real(mask)
    if whole is not True:
        # One padded row comes along. It ends up as zeros, which every padded row then copies.
        first_padded = lean.count_true(real_ranks(~mask) < 0)
        rows = lean.concatenate([backends.true_rows(mask), lean.reshape(first_padded, (1,))])
        origins = lean.where(mask, real_ranks(mask), lean.count_true(mask))

    def regroup(tensor: Tensor, index: Tensor | None) -> Tensor:
        return lean.cond(whole, lambda: tensor, lambda: backends.take_rows(tensor, index))

    labels = regroup(labels, rows)

    def forward() -> State:
        return softmax.costs_and_gradient(lambda: lean.cast(regroup(logits, rows), dtype), labels)

    costs, *unspent = forward()

    def backward(upstream: Tensor) -> State:
        # The first backward pass scales the gradient in place, so a second one starts afresh.
        gradient = unspent.pop() if unspent else forward()[1]
        gradient = backends.scale_rows(gradient, regroup(upstream, rows), dtype_of(logits))
        return regroup(gradient, origins), None, None

    return lean.where(mask, regroup(costs, origins), 0.0), backward


def _is_mostly_real(mask: Tensor) -> Tensor:
    if backends.BACKEND == "torch":
        return int(mask.count_nonzero()) >= _MOSTLY_REAL * len(mask)
    return ops.sum(ops.cast(mask, "float32") - _MOSTLY_REAL) >= 0


def _is_small(logits: Tensor) -> bool:
    return is_at_most(logits.shape[1], _FEW_CLASSES) or _has_at_most(logits, _FEW_LOGITS)


def _has_at_most(logits: Tensor, limit: int) -> bool:
    length, vocabulary = logits.shape
    return isinstance(vocabulary, int) and is_at_most(length, limit // vocabulary)
