"""The output projection and the masked cross-entropy as one step.

Logits exist for one chunk of real rows at a time. The gradients are formed in the same pass,
while that chunk is at hand, so the whole costs three matrix products over the real rows.
"""

from functools import partial, reduce
from operator import add

from keras import ops

from masklint.losses.backends import Kernel, State, Tensor, backend, dtype_of, wide_dtype
from masklint.losses.kernels import slabs
from masklint.losses.kernels.chunks import fold_real_rows
from masklint.losses.kernels.cross_entropy import weighted_cross_entropy
from masklint.losses.kernels.plan import Method, Plan, choose_plan
from masklint.losses.kernels.targets import Targets, as_rows, flat_targets, scores
from masklint.losses.masks import divide_by_count


@backend.as_written
def masked_linear_cross_entropy(
    labels: Tensor,
    hidden: Tensor,
    kernel: Tensor,
    mask: Tensor,
    bias: Tensor | None = None,
    *,
    sample_weight: Tensor | None = None,
    count: float | Tensor | None = None,
) -> Tensor:
    """`masked_cross_entropy(labels, hidden @ kernel + bias, mask)` without the full logits.

    Args:
        labels: Class indices, `(batch, time)` or any other leading shape.
        hidden: The input of the projection, `(batch, time, width)`.
        kernel: `(width, vocabulary)`, as `Dense` keeps it. Transpose a tied embedding table.
        mask: True or non-zero for real positions, `(batch, time)`.
        bias: `(vocabulary,)`.
        sample_weight: A factor on each position's cost, `(batch, time)`.
        count: The number of real positions to divide by instead, for gradient accumulation.
    """
    plain = sample_weight is None and count is None
    if plain and (loss := backend.shortcut(labels, mask, hidden, kernel, bias)) is not None:
        return loss
    hidden, kernel, bias = checked_projection(hidden, kernel, bias)
    targets = flat_targets(labels, mask, sample_weight, count, "hidden", hidden, kernel.shape[1])
    part = _weighted_loss(as_rows(hidden), kernel, bias, targets)
    return backend.join_replicas(part, count is not None)


def checked_projection(hidden: Tensor, kernel: Tensor, bias: Tensor | None) -> State:
    """The three as tensors whose shapes fit, in the types that `backend.product` takes."""
    hidden, kernel = scores("hidden", hidden), scores("kernel", kernel)
    shape = tuple(kernel.shape)
    if len(shape) != 2 or None in shape or hidden.shape[-1] not in (None, shape[0]):
        raise ValueError(
            f"`kernel` has shape {shape}, which does not fit `hidden` of shape "
            f"{tuple(hidden.shape)}. Expected a fixed shape ({hidden.shape[-1]}, vocabulary)."
        )
    if bias is not None:
        bias = backend.cast(scores("bias", bias), wide_dtype(hidden))
        if tuple(bias.shape) != shape[1:]:
            raise ValueError(
                f"`bias` has shape {tuple(bias.shape)}, which does not fit `kernel` of shape "
                f"{shape}. Expected shape {shape[1:]}."
            )
    dtype = dtype_of(hidden)
    if dtype != dtype_of(kernel) or not backend.multiplies_halves(hidden):
        dtype = wide_dtype(hidden)
    return backend.cast(hidden, dtype), backend.cast(kernel, dtype), bias


@backend.staged
def _weighted_loss(hidden: Tensor, kernel: Tensor, bias: Tensor | None, targets: Targets) -> Tensor:
    plan = choose_plan(hidden, kernel)
    if plan.method is Method.ALL_ROWS:
        hidden, kernel = (backend.cast(each, wide_dtype(hidden)) for each in (hidden, kernel))
        logits = backend.affine(backend.without_junk(hidden, targets.mask), kernel, bias)
        return weighted_cross_entropy(logits, targets, from_logits=True)
    projection = (hidden, kernel) if bias is None else (hidden, kernel, bias)
    training = backend.wants_gradient(targets.weights, *projection)
    return backend.with_gradient(partial(_chunked, plan, training), *targets, *projection)


def _chunked(
    plan: Plan,
    training: bool,
    labels: Tensor,
    mask: Tensor,
    weights: Tensor,
    hidden: Tensor,
    *projection: Tensor,
) -> tuple[Tensor, Kernel]:
    narrow, wide = dtype_of(hidden), dtype_of(weights)
    # One over the count would round, or vanish, in half precision. It is put back at the end.
    unit = ops.max(abs(weights), initial=0) if narrow != wide else 1.0
    shares = divide_by_count(weights, unit) if narrow != wide else weights
    parts, has_bias = slabs.split(plan, projection), len(projection) == 2

    def step(rows: Tensor, fresh: Tensor | None, state: State) -> State:
        inputs, classes = backend.take_rows(hidden, rows), backend.take_rows(labels, rows)
        row_costs, gradients = slabs.costs_and_gradients(plan, inputs, parts, classes)
        costs = backend.put_rows(state[0], rows, row_costs)
        if not training:
            return (costs,)
        row_shares, totals = backend.take_rows(shares, rows)[:, None], iter(state[2:])
        d_inputs, sums = [], []
        for (d_logits, factors), (kernel, *_) in zip(gradients, parts, strict=True):
            # The weights go on the narrow side of each product, which saves a pass over the logits.
            scales = row_shares * factors
            d_inputs.append(backend.product(d_logits, backend.transpose(kernel)) * scales)
            if fresh is not None:
                scales = ops.where(fresh[:, None], scales, 0.0)
            for side in (inputs * scales, scales) if has_bias else (inputs * scales,):
                left = backend.transpose(backend.cast(side, narrow))
                sums.append(backend.add_product(next(totals), left, d_logits))
        return costs, backend.put_rows(state[1], rows, reduce(add, d_inputs)), *sums

    state = [backend.blank_like(weights, wide)]
    if training:
        state.append(backend.blank_like(hidden, wide))
        state += [backend.empty_sum(as_rows(each), wide) for part in parts for each in part]
    costs, *gradients = fold_real_rows(mask, plan.chunk_rows, step, tuple(state))

    def backward(upstream: Tensor) -> State:
        factor, sums = upstream * unit, gradients[1:]
        d_hidden = backend.scaled(gradients[0], factor, narrow)
        d_kernel = backend.scaled(slabs.join(sums[:: len(projection)]), factor, narrow)
        d_bias = [slabs.join(sums[1::2])[0] * factor] if has_bias else []
        return None, None, costs * upstream, d_hidden, d_kernel, *d_bias

    return backend.sum(costs * weights), backward
