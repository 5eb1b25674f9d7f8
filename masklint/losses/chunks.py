"""A loop over the real rows of a batch, a chunk at a time, that never reads a padded row."""

from collections.abc import Callable
from typing import TypeAlias

from keras import ops

from masklint.losses import lean
from masklint.losses.backends import (
    BACKEND,
    Tensor,
    outside_torch_compile,
    serial_loop,
    take_rows,
    true_rows,
    under_xla,
)

State: TypeAlias = tuple[Tensor, ...]
Step: TypeAlias = Callable[[Tensor, Tensor | None, State], State]


@outside_torch_compile
def fold_real_rows(mask: Tensor, limit: int, step: Step, state: State) -> State:
    """Run `state = step(rows, fresh, state)` on at most `limit` real rows at a time.

    `rows` holds indices at which the flat `mask` is true. Under XLA, a chunk that would come up
    short is filled with repeats of the last real row, and `fresh` is false for those: a step may
    store their results again, but must leave them out of sums. Elsewhere `fresh` is `None`.
    """
    if under_xla():
        return _fold_fixed_sizes(mask, limit, step, state)
    order = true_rows(mask)
    count = len(order) if BACKEND == "torch" else ops.shape(order)[0]
    size = _even_size(count, limit)

    def body(start: Tensor, *state: Tensor) -> State:
        return start + size, *step(order[start : start + size], None, state)

    return tuple(serial_loop(lambda start, *_: start < count, body, (0, *state)))[1:]


def _fold_fixed_sizes(mask: Tensor, limit: int, step: Step, state: State) -> State:
    count = ops.sum(ops.cast(mask, "int32"))

    def run(start: Tensor, stop: Tensor, size: Tensor, state: State) -> tuple[Tensor, State]:
        def body(start: Tensor, *state: Tensor) -> State:
            slots = start + ops.arange(size, dtype="int32")
            rows = take_rows(order, ops.minimum(slots, count - 1))
            return start + size, *step(rows, slots < count, state)

        end, *result = serial_loop(lambda start, *_: start < stop, body, (start, *state))
        return end, tuple(result)

    # No shape may depend on the mask. Full chunks do the bulk of the work, and quarter chunks
    # finish it, so that little is spent on repeats.
    length = ops.shape(mask)[0]
    if isinstance(length, int) and length == 0:
        return state
    slots = ops.where(mask, real_ranks(mask), length)
    order = ops.scatter(slots[:, None], ops.arange(length, dtype="int32"), (length + 1,))
    # JAX's symbolic dimensions, which are neither of the two, cannot be divided.
    size = _even_size(length, limit) if isinstance(length, int) or ops.is_tensor(length) else limit
    quarter = divide_up(size, 4)
    start, state = run(ops.zeros((), "int32"), count - size + quarter, size, state)
    return run(start, count, quarter, state)[1]


def real_ranks(mask: Tensor) -> Tensor:
    """For each real row, how many real rows come before it."""
    return lean.cumsum(lean.cast(mask, lean.INDEX), 0) - 1


def is_at_most(size: object, limit: int) -> bool:
    """Whether a dimension is known now and is no more than `limit`."""
    return isinstance(size, int) and size <= limit


def _even_size(total: Tensor, limit: int) -> Tensor:
    """The size of the fewest equal chunks of at most `limit` rows that hold `total` rows."""
    return divide_up(total, abs(total - 1) // limit + 1)


def divide_up(total: Tensor, parts: Tensor) -> Tensor:
    return (total + parts - 1) // parts
