"""Tells probabilities from logits, so that a model that ends in a softmax is scored rightly."""

from keras import ops

from masklint.internals import logits_behind
from masklint.losses.backends import Tensor, backend, dtype_of, wide_dtype

# A smaller probability counts as this one, so that its inverse stays far from overflowing.
LEAST_PROBABILITY = 1e-30
# How far from 1 a row may sum. The loose bound admits a softmax that ran in half precision. So
# few rows of logits could meet it by chance that it applies only from `_ENOUGH_ROWS` on.
_LOOSE, _TIGHT, _ENOUGH_ROWS = 2e-2, 1e-5, 6


def checked_from_logits(from_logits: bool | None) -> bool | None:
    if from_logits not in (None, True, False):
        raise ValueError(f"`from_logits` must be True, False or None, but it is {from_logits!r}.")
    return None if from_logits is None else bool(from_logits)


@backend.as_written
def undo_softmax(
    scores: Tensor, mask: Tensor, from_logits: bool | None
) -> tuple[Tensor, bool | None]:
    """`scores` and `from_logits`, or the logits and True where Keras has kept them for a softmax.

    `mask` is flat, with an entry for each vector of scores.
    """
    logits = logits_behind(scores)
    if logits is None:
        return scores, from_logits
    if from_logits:
        raise ValueError(
            "`from_logits` is True, but the prediction comes from a softmax or a sigmoid, so it "
            "holds probabilities. Remove that activation, or pass `from_logits=False`."
        )
    rows = backend.reshape(scores, (-1, ops.shape(scores)[-1]))
    is_softmax = backend.known(_are_distributions(rows, mask, _LOOSE))
    if is_softmax or (is_softmax is None and not backend.made_by_sigmoid(scores)):
        return logits, True
    if from_logits is None:
        raise ValueError(
            "The prediction holds probabilities that do not sum to 1 over the classes, as a "
            "sigmoid's do. Remove that activation to get logits, or pass `from_logits=False` to "
            "divide them by their sum."
        )
    return scores, False


def holds_probabilities(rows: Tensor, mask: Tensor) -> bool | Tensor:
    """Whether every real row of a matrix is non-negative and sums to 1."""
    if rows.shape[0] == 0:
        return False

    def in_every_row() -> Tensor:
        rounded = dtype_of(rows) != wide_dtype(rows)
        loose = ops.logical_or(rounded, backend.count_true(mask) >= _ENOUGH_ROWS)
        return _are_distributions(rows, mask, ops.where(loose, _LOOSE, _TIGHT))

    # One row nearly always shows that these are logits, which saves a pass over them all.
    first = backend.cast(backend.first_true_row(rows, mask), wide_dtype(rows))
    suspect = abs(backend.sum(abs(first)) - 1) <= _LOOSE
    return backend.cond(suspect, in_every_row, lambda: suspect)


def _as_logits(rows: Tensor, mask: Tensor, from_logits: bool | None) -> Tensor:
    """Logits for a matrix of logits or probabilities. With `None`, its values tell which."""

    def logarithms() -> Tensor:
        real = ops.where(mask[:, None], ops.cast(rows, wide_dtype(rows)), 1.0)
        # A negative number is no probability, and gives NaN.
        return ops.log(ops.where((real >= 0) & (real < LEAST_PROBABILITY), LEAST_PROBABILITY, real))

    if from_logits is not None:
        return rows if from_logits else logarithms()
    are_probabilities = holds_probabilities(rows, mask)
    if are_probabilities is False or backend.known(are_probabilities) is False:
        return rows
    if backend.under_xla():
        # A choice for each entry joins the pass that follows, where a branch would copy them all.
        return ops.where(are_probabilities, logarithms(), ops.cast(rows, wide_dtype(rows)))
    # Both branches must give one type.
    return backend.cond(are_probabilities, logarithms, lambda: ops.cast(rows, wide_dtype(rows)))


as_logits = backend.as_written(backend.staged(_as_logits, "from_logits"))


def _are_distributions(rows: Tensor, mask: Tensor, tolerance: float | Tensor) -> Tensor:
    """A row that has gone NaN passes, and is left to make the loss NaN."""
    rows = ops.cast(rows, wide_dtype(rows))
    wrong_sum = abs(ops.sum(rows, axis=1) - 1) > ops.cast(tolerance, rows.dtype)
    return ~ops.any(mask & (wrong_sum | (ops.min(rows, axis=1) < 0)))
