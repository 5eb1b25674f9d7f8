"""The output projection and the masked cross-entropy as one step.

Logits exist for one chunk of real rows at a time. The gradients are formed in the same pass,
while that chunk is at hand, so the whole costs three matrix products over the real rows.
"""

from functools import partial, reduce
from operator import add

from keras import ops

from masklint.losses import autodiff, backends, lean, products, slabs
from masklint.losses.backends import Kernel, Tensor
from masklint.losses.chunks import State, fold_real_rows, is_at_most
from masklint.losses.cross_entropy import weighted_cross_entropy
from masklint.losses.masks import divide_by_count, dtype_of, wide_dtype
from masklint.losses.targets import Targets, as_rows, flat_targets, scores

# Every chunk reads the kernel and adds to its gradient, so it needs enough rows to be worth
# that. On a CPU it needs few enough logits to stay near the cache; on a GPU, enough to outlast
# the launching of its operations.
_CPU_CHUNK_LOGITS = 2**22
_CPU_CHUNK_ROWS = (512 if backends.BACKEND == "tensorflow" else 256, 2048)
_GPU_CHUNK_LOGITS = 2**25
# Up to these sizes the loop costs more than it saves.
_FEW_CLASSES = 128
_FEW_ROWS = 1 if backends.BACKEND == "torch" else 64
_FEW_LOGITS = 2**16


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
    hidden, kernel, bias = checked_projection(hidden, kernel, bias)
    targets = flat_targets(labels, mask, sample_weight, count, "hidden", hidden, kernel.shape[1])
    return _weighted_loss(as_rows(hidden), kernel, bias, targets)


def checked_projection(hidden: Tensor, kernel: Tensor, bias: Tensor | None) -> State:
    """The three as tensors whose shapes fit, in the types that `products.product` takes."""
    hidden, kernel = scores("hidden", hidden), scores("kernel", kernel)
    shape = tuple(kernel.shape)
    if len(shape) != 2 or None in shape or hidden.shape[-1] not in (None, shape[0]):
        raise ValueError(
            f"`kernel` has shape {shape}, which does not fit `hidden` of shape "
            f"{tuple(hidden.shape)}. Expected a fixed shape ({hidden.shape[-1]}, vocabulary)."
        )
    if bias is not None:
        bias = lean.cast(scores("bias", bias), wide_dtype(hidden))
        if tuple(bias.shape) != shape[1:]:
            raise ValueError(
                f"`bias` has shape {tuple(bias.shape)}, which does not fit `kernel` of shape "
                f"{shape}. Expected shape {shape[1:]}."
            )
    dtype = products.operand_dtype(hidden, kernel)
    return lean.cast(hidden, dtype), lean.cast(kernel, dtype), bias


def chunk_rows(kernel: Tensor) -> int:
    width: int = kernel.shape[0]
    vocabulary: int = kernel.shape[1]
    if backends.on_gpu(kernel):
        return max(_GPU_CHUNK_LOGITS // vocabulary, width)
    fewest, most = _CPU_CHUNK_ROWS
    return min(max(_CPU_CHUNK_LOGITS // vocabulary, fewest), most)


@autodiff.staged
def _weighted_loss(hidden: Tensor, kernel: Tensor, bias: Tensor | None, targets: Targets) -> Tensor:
    vocabulary = kernel.shape[1]
    few_rows = max(_FEW_ROWS, _FEW_LOGITS // vocabulary)
    if vocabulary <= _FEW_CLASSES or is_at_most(hidden.shape[0], few_rows):
        hidden, kernel = (lean.cast(each, wide_dtype(hidden)) for each in (hidden, kernel))
        logits = products.affine(_without_junk(hidden, targets.mask), kernel, bias)
        return weighted_cross_entropy(logits, targets)
    projection = (hidden, kernel) if bias is None else (hidden, kernel, bias)
    training = autodiff.wants_gradient(targets.weights, *projection)
    return autodiff.with_gradient(partial(_chunked, training), *targets, *projection)


def _without_junk(hidden: Tensor, mask: Tensor) -> Tensor:
    """`lean.without_junk`, for fewer passes over `hidden` on TensorFlow and JAX."""

    def forward(hidden: Tensor, mask: Tensor) -> tuple[Tensor, Kernel]:
        harmless = not backends.under_xla() and ops.isfinite(ops.sum(hidden))
        cleared = lean.cond(harmless, lambda: hidden, lambda: lean.without_junk(hidden, mask))
        # The gradient that comes back is zero in padded rows already.
        return cleared, lambda upstream: (upstream, None)

    if backends.BACKEND == "torch":
        return lean.without_junk(hidden, mask)
    return autodiff.with_gradient(forward, hidden, mask)


def _chunked(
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
    parts, has_bias = slabs.split(projection), len(projection) == 2

    def step(rows: Tensor, fresh: Tensor | None, state: State) -> State:
        inputs, classes = backends.take_rows(hidden, rows), backends.take_rows(labels, rows)
        row_costs, gradients = slabs.costs_and_gradients(inputs, parts, classes)
        costs = backends.put_rows(state[0], rows, row_costs)
        if not training:
            return (costs,)
        row_shares, totals = backends.take_rows(shares, rows)[:, None], iter(state[2:])
        d_inputs, sums = [], []
        for (d_logits, factors), (kernel, *_) in zip(gradients, parts, strict=True):
            # The weights go on the narrow side of each product, which saves a pass over the logits.
            scales = row_shares * factors
            d_inputs.append(products.product(d_logits, lean.transpose(kernel)) * scales)
            if fresh is not None:
                scales = ops.where(fresh[:, None], scales, 0.0)
            for side in (inputs * scales, scales) if has_bias else (inputs * scales,):
                left = lean.transpose(lean.cast(side, narrow))
                sums.append(products.add_product(next(totals), left, d_logits))
        return costs, backends.put_rows(state[1], rows, reduce(add, d_inputs)), *sums

    state = [backends.blank_like(weights, wide)]
    if training:
        state.append(backends.blank_like(hidden, wide))
        state += [products.empty_sum(as_rows(each), wide) for part in parts for each in part]
    costs, *gradients = fold_real_rows(mask, chunk_rows(projection[0]), step, tuple(state))

    def backward(upstream: Tensor) -> State:
        factor, sums = upstream * unit, gradients[1:]
        d_hidden = backends.scaled(gradients[0], factor, narrow)
        d_kernel = backends.scaled(slabs.join(sums[:: len(projection)]), factor, narrow)
        d_bias = [slabs.join(sums[1::2])[0] * factor] if has_bias else []
        return None, None, costs * upstream, d_hidden, d_kernel, *d_bias

    return lean.dot(costs, weights), backward
