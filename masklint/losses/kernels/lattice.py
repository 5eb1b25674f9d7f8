"""CTC's sum over all alignments of labels to frames, and its gradient. Written for XLA.

Column `j` of a state stands for the alignments that have produced `j` labels. `on_label` holds
those still repeating label `j`, and `on_blank` those that have gone on to blanks.

The forward sweep adds probabilities as logarithms, and notes the odds of the two terms of each
sum. The backward sweep deals a total of 1 out by those odds, which gives the chance of being in
each state at each frame. Both run only over the frames that are real in some row.
"""

from keras import ops

from masklint.losses.backends import State, Tensor, backend, wide_dtype
from masklint.losses.backends.base import LOG_ZERO


def costs_and_gradient(
    logits: Tensor, frames: Tensor, labels: Tensor, lengths: Tensor, blank: Tensor
) -> State:
    """Each row's cost, and its gradient. A row that no alignment fits costs `-LOG_ZERO` or more.

    Args:
        logits: `(batch, time, classes)`. Padded frames and their gradient may hold anything.
        frames: The mask of real frames, `(batch, time)`.
        labels: Valid classes, `(batch, width)`, of which each row's first `lengths` are real.
    """
    dtype, real = wide_dtype(logits), frames[..., None]
    peaks = ops.cast(ops.max(logits, axis=2, keepdims=True), dtype)
    powers = ops.exp(ops.cast(logits, dtype) - peaks)
    sums = ops.sum(powers, axis=2, keepdims=True)

    # Column 0 has no label, so it is free to carry the blank's score.
    classes = ops.pad(labels - blank, [[0, 0], [1, 0]]) + blank
    scores = ops.cast(backend.take_in_rows(logits, classes), dtype) - peaks - ops.log(sums)
    scores = ops.where(real, ops.maximum(scores, LOG_ZERO), 0.0)
    costs, chances = _sweeps(_swapped(scores), _swapped(real), classes, lengths)
    return costs, powers * (1 / sums) - _by_class(_swapped(chances), classes, ops.shape(logits)[2])


def _by_class(chances: Tensor, classes: Tensor, count: int | Tensor) -> Tensor:
    """For each of `count` classes, the sum of the chances of the columns that hold it."""
    holds = classes[..., None] == ops.arange(count, dtype="int32")
    return ops.matmul(chances, ops.cast(holds, chances.dtype))


def _swapped(tensor: Tensor) -> Tensor:
    return ops.transpose(tensor, (1, 0, 2))


def _sweeps(scores: Tensor, real: Tensor, classes: Tensor, lengths: Tensor) -> State:
    """The costs, and the chance that each column's class is produced at each frame."""
    columns = ops.arange(ops.shape(classes)[1], dtype="int32")
    is_first, is_last = columns == 0, columns == lengths[:, None]
    # Two equal labels need a blank between them.
    next_is_same = classes == _shift_left(classes)
    times, used = ops.arange(ops.shape(real)[0], dtype="int32"), ops.any(real, axis=(1, 2))
    stop = ops.max(ops.where(used, times + 1, 0))
    start = ops.min(ops.where(used, times, stop))

    def forward(time: Tensor, on_blank: Tensor, on_label: Tensor, *odds: Tensor) -> State:
        score, is_real = _at(scores, time), _at(real, time)
        either = _log_add(on_blank, on_label)
        entering = _shift_right(ops.where(next_is_same, on_blank, either))
        labelled = ops.where(is_first, LOG_ZERO, _log_add(entering, on_label) + score)
        return (
            time + 1,
            ops.where(is_real, either + score[:, :1], on_blank),
            ops.where(is_real, labelled, on_label),
            _put(odds[0], time, on_blank - on_label),
            _put(odds[1], time, entering - on_label),
        )

    nowhere, blank_notes = ops.full_like(scores[0], LOG_ZERO), ops.zeros_like(scores)
    first = (start, ops.where(is_first, 0.0, nowhere), nowhere, blank_notes, blank_notes)
    _, on_blank, on_label, blank_odds, entering_odds = backend.loop(
        lambda time, *_: time < stop, forward, first
    )
    costs = -ops.sum(ops.where(is_last, _log_add(on_blank, on_label), 0.0), axis=1)

    def backward(time: Tensor, on_blank: Tensor, on_label: Tensor, chances: Tensor) -> State:
        time = time - 1
        is_real = _at(real, time)
        chance = ops.where(is_first, ops.sum(on_blank, axis=1, keepdims=True), on_label)
        entered = on_label * ops.sigmoid(_at(entering_odds, time))
        left = _shift_left(entered)
        either = on_blank + ops.where(next_is_same, 0.0, left)
        was_blank = either * ops.sigmoid(_at(blank_odds, time))
        return (
            time,
            ops.where(is_real, was_blank + ops.where(next_is_same, left, 0.0), on_blank),
            ops.where(is_real, (on_label - entered) + (either - was_blank), on_label),
            _put(chances, time, chance),
        )

    whole = ops.cast(is_last, scores.dtype)
    ends_blank = whole * ops.sigmoid(on_blank - on_label)
    last = (stop, ends_blank, whole - ends_blank, blank_notes)
    return costs, backend.loop(lambda time, *_: time > start, backward, last)[-1]


def _log_add(left: Tensor, right: Tensor) -> Tensor:
    # XLA's `log1p` is several times slower, and beside these sums it would gain no precision.
    return ops.maximum(left, right) + ops.log(1 + ops.exp(-abs(left - right)))


def _shift_right(matrix: Tensor) -> Tensor:
    return ops.pad(matrix[:, :-1], [[0, 0], [1, 0]], constant_values=LOG_ZERO)


def _shift_left(matrix: Tensor) -> Tensor:
    return ops.pad(matrix[:, 1:], [[0, 0], [0, 1]])


def _at(tensor: Tensor, time: Tensor) -> Tensor:
    return backend.take_rows(tensor, time)


def _put(tensor: Tensor, time: Tensor, value: Tensor) -> Tensor:
    return ops.slice_update(tensor, (time, 0, 0), value[None])
