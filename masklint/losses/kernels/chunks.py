"""A loop over the real rows of a batch, a chunk at a time, that never reads a padded row."""

from collections.abc import Callable

from keras import ops

from masklint.losses.backends import State, Tensor, backend

type Step = Callable[[Tensor, Tensor | None, State], State]


@backend.as_written
@backend.uncompiled
def fold_real_rows(mask: Tensor, limit: int, step: Step, state: State) -> State:
    """Run `state = step(rows, fresh, state)` on at most `limit` real rows at a time.

    `rows` holds indices at which the flat `mask` is true. Under XLA, a chunk that would come up
    short is filled with repeats of the last real row, and `fresh` is false for those: a step may
    store their results again, but must leave them out of sums. Elsewhere `fresh` is `None`.
    """
    if backend.under_xla():
        return _fold_fixed_sizes(mask, limit, step, state)
    order = backend.true_rows(mask)
    count = ops.shape(order)[0]
    size = _even_size(count, limit)

    def body(start: Tensor, *state: Tensor) -> State:
        return start + size, *step(order[start : start + size], None, state)

    return backend.loop(lambda start, *_: start < count, body, (0, *state))[1:]


def _fold_fixed_sizes(mask: Tensor, limit: int, step: Step, state: State) -> State:
    count = ops.sum(ops.cast(mask, "int32"))

    def run(start: Tensor, stop: Tensor, size: Tensor, state: State) -> tuple[Tensor, State]:
        def body(start: Tensor, *state: Tensor) -> State:
            slots = start + ops.arange(size, dtype="int32")
            rows = backend.take_rows(order, ops.minimum(slots, count - 1))
            return start + size, *step(rows, slots < count, state)

        end, *result = backend.loop(lambda start, *_: start < stop, body, (start, *state))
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
    quarter = _divide_up(size, 4)
    start, state = run(ops.zeros((), "int32"), count - size + quarter, size, state)
    return run(start, count, quarter, state)[1]


def real_ranks(mask: Tensor) -> Tensor:
    """For each real row, how many real rows come before it."""
    return backend.cumsum(backend.cast(mask, backend.index_dtype), 0) - 1


def _even_size(total: Tensor, limit: int) -> Tensor:
    """The size of the fewest equal chunks of at most `limit` rows that hold `total` rows."""
    return _divide_up(total, abs(total - 1) // limit + 1)


def _divide_up(total: Tensor, parts: Tensor) -> Tensor:
    return (total + parts - 1) // parts
