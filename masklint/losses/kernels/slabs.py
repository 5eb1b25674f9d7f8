"""The cross-entropy of a chunk of rows, worked out a slab of neighbouring classes at a time.

A slab's logits stay in cache between the passes over them, and the allocator reuses their memory.
Those of a whole large vocabulary would be mapped anew for every chunk.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from keras import ops

from masklint.losses.backends import State, Tensor, backend, dtype_of
from masklint.losses.kernels import softmax
from masklint.losses.kernels.plan import Plan

# A smaller factor counts as this one, so that its inverse stays far from overflowing.
_LEAST_FACTOR = 2.0**-60


class Gradient(NamedTuple):
    """Of each row's cost, by one slab's logits. Multiplying the two would take another pass."""

    matrix: Tensor
    row_factors: Tensor | float


def split(plan: Plan, projection: State) -> list[State]:
    """The kernel and any bias, cut into slabs."""
    kernel, count = projection[0], plan.slabs
    if count <= 1:
        return [projection]
    cuts = [kernel.shape[1] * index // count // 16 * 16 for index in range(1, count)]
    return list(zip(*(ops.split(each, cuts, axis=-1) for each in projection), strict=True))


def join(slabs: Sequence[Tensor]) -> Tensor:
    return slabs[0] if len(slabs) == 1 else backend.concatenate(slabs, -1)


def costs_and_gradients(
    plan: Plan, inputs: Tensor, slabs: list[State], labels: Tensor
) -> tuple[Tensor, list[Gradient]]:
    """Each row's cost, and its gradient for each slab in the type of `inputs`."""
    if not plan.slabs:
        make_logits, dtype = partial(backend.product, inputs, *slabs[0]), dtype_of(inputs)
        if backend.under_xla():
            logits = make_logits()
            costs, matrix = softmax.costs_and_gradient(
                logits, labels, *softmax.peaks_and_sums(logits)
            )
        else:
            costs, matrix = backend.costs_and_gradient(make_logits, labels, dtype, consume=True)
        return costs, [Gradient(backend.cast(matrix, dtype), 1.0)]

    found = []
    for slab in slabs:
        logits = backend.product(inputs, *slab)
        columns = ops.clip(labels, 0, logits.shape[1] - 1)
        chosen = backend.pick(logits, columns)
        # A slab may be all minus infinity. Waiting for `chosen` frees the logits to be overwritten.
        peaks = ops.maximum(ops.max(logits, axis=1), ops.maximum(chosen, -3.4e38))
        powers = ops.exp(logits - peaks[:, None])
        found.append((powers, columns, columns == labels, chosen, peaks, ops.sum(powers, axis=1)))
        labels = labels - logits.shape[1]

    matrices, cells, *by_row = zip(*found, strict=True)
    costs, factors, values = _merged(*map(ops.stack, by_row))
    return costs, [
        Gradient(
            backend.put_cells(matrix, cells[index], values[index]),
            factors[index, :, None],
        )
        for index, matrix in enumerate(matrices)
    ]


def _merged(holds_label: Tensor, chosen: Tensor, peaks: Tensor, sums: Tensor) -> State:
    """From `(slabs, rows)` tensors: the costs, the row factors, and what the chosen cells get."""
    highest = ops.max(peaks, axis=0)
    factors = ops.exp(peaks - highest)
    total = ops.sum(sums * factors, axis=0)
    costs = highest - ops.sum(ops.where(holds_label, chosen, 0.0), axis=0) + ops.log(total)
    factors = ops.where(holds_label, ops.maximum(factors, _LEAST_FACTOR), factors) / total
    values = ops.where(holds_label, ops.expm1(-costs) / factors, ops.exp(chosen - peaks))
    return costs, factors, values
