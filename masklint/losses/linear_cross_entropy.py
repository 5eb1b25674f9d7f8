"""The output projection and the masked cross-entropy as one step.

Logits exist for one chunk of real rows at a time. The gradients are formed in the same pass,
while that chunk is at hand, so the whole costs three matrix products over the real rows.
"""

from functools import partial

from keras import ops

from masklint.losses import autodiff, backends
from masklint.losses.backends import Kernel, Tensor
from masklint.losses.chunks import State, fold_real_rows, is_at_most
from masklint.losses.cross_entropy import minus_one_hot, softmax_and_costs, weighted_cross_entropy
from masklint.losses.masks import wide_dtype
from masklint.losses.targets import Targets, as_rows, flat_targets, scores

# Every chunk reads the kernel and adds to its gradient, so it needs enough rows to be worth
# that, and few enough logits to stay near the cache.
_CHUNK_LOGITS = 2**22
_CHUNK_ROWS = (256, 2048)
# Up to these sizes the loop costs more than it saves.
_FEW_CLASSES = 128
_FEW_ROWS = 64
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
    """The three as tensors whose shapes fit, in the type to accumulate in."""
    hidden, kernel = scores("hidden", hidden), scores("kernel", kernel)
    shape = tuple(kernel.shape)
    if len(shape) != 2 or None in shape or hidden.shape[-1] not in (None, shape[0]):
        raise ValueError(
            f"`kernel` has shape {shape}, which does not fit `hidden` of shape "
            f"{tuple(hidden.shape)}. Expected a fixed shape ({hidden.shape[-1]}, vocabulary)."
        )
    dtype = wide_dtype(hidden)
    bias = ops.zeros(shape[1], dtype) if bias is None else scores("bias", bias)
    if tuple(bias.shape) != shape[1:]:
        raise ValueError(
            f"`bias` has shape {tuple(bias.shape)}, which does not fit `kernel` of shape {shape}. "
            f"Expected shape {shape[1:]}."
        )
    return tuple(ops.cast(tensor, dtype) for tensor in (hidden, kernel, bias))


def chunk_rows(vocabulary: int) -> int:
    fewest, most = _CHUNK_ROWS
    return min(max(_CHUNK_LOGITS // vocabulary, fewest), most)


@autodiff.staged
def _weighted_loss(hidden: Tensor, kernel: Tensor, bias: Tensor, targets: Targets) -> Tensor:
    vocabulary = kernel.shape[1]
    few_rows = max(_FEW_ROWS, _FEW_LOGITS // vocabulary)
    if vocabulary <= _FEW_CLASSES or is_at_most(hidden.shape[0], few_rows):
        real = autodiff.with_gradient(_cleared, hidden, targets.mask)
        return weighted_cross_entropy(backends.affine(real, kernel, bias), targets)
    training = autodiff.wants_gradient(hidden, kernel, bias, targets.weights)
    return autodiff.with_gradient(partial(_chunked, training), hidden, kernel, bias, *targets)


def _cleared(hidden: Tensor, mask: Tensor) -> tuple[Tensor, Kernel]:
    """`hidden` with nothing in its padded rows that could spoil the kernel's gradient."""

    def select() -> Tensor:
        return ops.where(mask[:, None], hidden, 0.0)

    if backends.under_xla():
        cleared = select()
    else:
        # Finite padding meets only zeros, and reading is much cheaper than copying.
        cleared = ops.cond(ops.isfinite(ops.sum(hidden)), lambda: hidden, select)
    # The gradient that comes back is zero in padded rows already, so it needs no second pass.
    return cleared, lambda upstream: (upstream, None)


def _chunked(
    training: bool,
    hidden: Tensor,
    kernel: Tensor,
    bias: Tensor,
    labels: Tensor,
    mask: Tensor,
    weights: Tensor,
) -> tuple[Tensor, Kernel]:
    def step(rows: Tensor, fresh: Tensor, state: State) -> State:
        inputs, classes = backends.take_rows(hidden, rows), backends.take_rows(labels, rows)
        probabilities, row_costs = softmax_and_costs(backends.affine(inputs, kernel, bias), classes)
        costs = backends.put_rows(state[0], rows, row_costs)
        if not training:
            return (costs,)
        d_hidden, d_kernel, d_bias = state[1:]
        d_logits = minus_one_hot(probabilities, classes)
        # The weights go on the narrow side of each product, which saves a pass over the logits.
        scales = backends.take_rows(weights, rows)[:, None]
        d_inputs = ops.matmul(d_logits, ops.transpose(kernel)) * scales
        scales = ops.where(fresh[:, None], scales, 0.0)
        return (
            costs,
            backends.put_rows(d_hidden, rows, d_inputs),
            backends.add_product(d_kernel, ops.transpose(inputs * scales), d_logits),
            backends.add_product(d_bias, ops.transpose(scales), d_logits),
        )

    state: State = (backends.blank_like(weights),)
    if training:
        state += backends.blank_like(hidden), ops.zeros_like(kernel), ops.zeros_like(bias[None])
    costs, *gradients = fold_real_rows(mask, chunk_rows(kernel.shape[1]), step, state)

    def backward(upstream: Tensor) -> State:
        d_hidden, d_kernel, d_bias = (gradient * upstream for gradient in gradients)
        return d_hidden, d_kernel, d_bias[0], None, None, costs * upstream

    return ops.sum(costs * weights), backward
