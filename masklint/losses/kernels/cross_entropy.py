"""Masked cross-entropy on ready-made logits."""

from functools import partial

from keras import ops

from masklint.losses.backends import Kernel, State, Tensor, backend, dtype_of, wide_dtype
from masklint.losses.kernels import probabilities, softmax
from masklint.losses.kernels.chunks import fold_real_rows, real_ranks
from masklint.losses.kernels.plan import MOSTLY_REAL, Method, Plan, choose_plan
from masklint.losses.kernels.targets import Targets, as_rows, flat_targets, last_size, scores


@backend.as_written
def masked_cross_entropy(
    labels: Tensor,
    logits: Tensor,
    mask: Tensor,
    *,
    sample_weight: Tensor | None = None,
    count: float | Tensor | None = None,
    from_logits: bool | None = None,
) -> Tensor:
    """Softmax cross-entropy averaged over real positions; 0 if there are none.

    A real label outside the vocabulary makes the loss and the gradient NaN.

    Args:
        labels: Class indices, `(batch, time)` or any other leading shape.
        logits: Unnormalised scores, or probabilities, `(batch, time, vocabulary)`.
        mask: True or non-zero for real positions, `(batch, time)`.
        sample_weight: A factor on each position's cost, `(batch, time)`.
        count: The number of real positions to divide by instead, for gradient accumulation.
        from_logits: False for probabilities. By default they are recognised by their values.
    """
    plain = sample_weight is None and count is None and from_logits in (None, True)
    if plain and (loss := backend.shortcut(labels, mask, logits)) is not None:
        return loss
    from_logits = probabilities.checked_from_logits(from_logits)
    logits = scores("logits", logits)
    targets = flat_targets(labels, mask, sample_weight, count, "logits", logits, last_size(logits))
    logits, from_logits = probabilities.undo_softmax(logits, targets.mask, from_logits)
    part = weighted_cross_entropy(as_rows(logits), targets, from_logits=from_logits)
    return backend.join_replicas(part, count is not None)


def _weighted_cross_entropy(logits: Tensor, targets: Targets, from_logits: bool | None) -> Tensor:
    """The weighted sum of the real rows' costs."""
    labels, mask, weights = targets
    plan = choose_plan(logits)
    if backend.under_xla() and from_logits is None:
        # Probabilities need only their label's logarithm, where `as_logits` would take them all.
        return backend.with_gradient(partial(_xla_loss, plan, True), logits, *targets)
    logits = probabilities.as_logits(logits, mask, from_logits)
    if backend.under_xla():
        return backend.with_gradient(partial(_xla_loss, plan, False), logits, *targets)
    if plan.method is Method.LIBRARY:
        costs = backend.library_costs(backend.cast(logits, wide_dtype(logits)), labels, mask)
    else:
        costs = backend.with_gradient(partial(_softmax_costs, plan), logits, labels, mask)
    return backend.sum(costs * weights)


weighted_cross_entropy = backend.staged(_weighted_cross_entropy, "from_logits")


def _xla_loss(
    plan: Plan, in_doubt: bool, logits: Tensor, labels: Tensor, mask: Tensor, weights: Tensor
) -> tuple[Tensor, Kernel]:
    are_probabilities = in_doubt and probabilities.holds_probabilities(logits, mask)

    def costs_and_gradient(peaks: Tensor, sums: Tensor) -> State:
        # Formed right beside the sums, the gradient shares their exponentials.
        costs, gradient = softmax.costs_and_gradient(logits, labels, peaks, sums)
        if are_probabilities is not False:
            chosen = ops.cast(backend.pick(logits, labels), costs.dtype)
            chosen = ops.maximum(chosen, probabilities.LEAST_PROBABILITY)
            slopes = ops.where(softmax.label_cells(logits, labels), (1 - 1 / chosen)[:, None], 1.0)
            costs = ops.where(are_probabilities, -ops.log(chosen), costs)
            gradient = ops.where(are_probabilities, slopes, gradient)
        costs = ops.where(mask, costs, 0.0)
        return costs, ops.where(mask[:, None], gradient * weights[:, None], 0.0)

    def step(rows: Tensor, _: Tensor, state: State) -> State:
        found = softmax.peaks_and_sums(backend.take_rows(logits, rows))
        return tuple(
            backend.put_rows(old, rows, new) for old, new in zip(state, found, strict=True)
        )

    def from_all_rows() -> State:
        return costs_and_gradient(*softmax.peaks_and_sums(logits))

    def from_real_rows() -> State:
        blank = ops.zeros_like(weights)
        return costs_and_gradient(*fold_real_rows(mask, plan.chunk_rows, step, (blank, blank)))

    costs, gradient = backend.cond(_takes_all_rows(plan, mask), from_all_rows, from_real_rows)

    def backward(upstream: Tensor) -> State:
        return ops.cast(gradient * upstream, logits.dtype), None, None, costs * upstream

    return ops.sum(costs * weights), backward


def _softmax_costs(
    plan: Plan, logits: Tensor, labels: Tensor, mask: Tensor
) -> tuple[Tensor, Kernel]:
    dtype = wide_dtype(logits)
    rows = origins = None
    whole = _takes_all_rows(plan, mask)
    if whole is not True:
        # One padded row comes along. It ends up as zeros, which every padded row then copies.
        first_padded = backend.count_true(real_ranks(~mask) < 0)
        rows = backend.concatenate([backend.true_rows(mask), backend.reshape(first_padded, (1,))])
        origins = backend.where(mask, real_ranks(mask), backend.count_true(mask))

    def regroup(tensor: Tensor, index: Tensor | None) -> Tensor:
        return backend.cond(whole, lambda: tensor, lambda: backend.take_rows(tensor, index))

    labels = regroup(labels, rows)

    def forward() -> State:
        return backend.costs_and_gradient(
            lambda: backend.cast(regroup(logits, rows), dtype),
            labels,
            dtype,
            consume=whole is False or dtype != dtype_of(logits),
        )

    costs, *unspent = forward()

    def backward(upstream: Tensor) -> State:
        # The first backward pass scales the gradient in place, so a second one starts afresh.
        gradient = unspent.pop() if unspent else forward()[1]
        gradient = backend.scale_rows(gradient, regroup(upstream, rows), dtype_of(logits))
        return regroup(gradient, origins), None, None

    return backend.where(mask, regroup(costs, origins), 0.0), backward


def _takes_all_rows(plan: Plan, mask: Tensor) -> bool | Tensor:
    return plan.method is Method.ALL_ROWS or backend.true_share_reaches(mask, MOSTLY_REAL)
