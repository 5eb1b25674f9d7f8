"""Connectionist temporal classification (CTC) on padded frames and padded labels."""

import numbers
from functools import partial

from keras import ops

from masklint.losses.backends import Kernel, State, Tensor, backend, dtype_of, wide_dtype
from masklint.losses.backends.base import LOG_ZERO
from masklint.losses.kernels import lattice, probabilities
from masklint.losses.kernels.targets import as_rows, class_indices, last_size, narrowed, scores
from masklint.losses.masks import divide_by_count, matching, real_count

_costs_and_gradient = backend.ctc_kernel(lattice.costs_and_gradient)


@backend.as_written
def masked_ctc(
    labels: Tensor,
    logits: Tensor,
    label_mask: Tensor | None,
    frame_mask: Tensor | None,
    blank: int = 0,
    *,
    sample_weight: Tensor | None = None,
    count: float | Tensor | None = None,
    from_logits: bool | None = None,
    skip_too_long: bool = False,
) -> Tensor:
    """The CTC loss of each row's real labels and real frames, averaged over rows.

    A row with no real frame and no real label is padding, and is not counted. A real label that
    is the blank, or no class at all, makes the loss and the gradient NaN.

    Args:
        labels: Class indices, `(batch, length)`.
        logits: Unnormalised scores, or probabilities, `(batch, frames, classes)`.
        label_mask: True or non-zero for real labels, `(batch, length)`. `None` if all are.
        frame_mask: True or non-zero for real frames, `(batch, frames)`. `None` if all are.
        blank: The class that stands for no label. -1 is the last.
        sample_weight: A factor on each row's cost, `(batch,)`.
        count: The number of rows to divide by instead, for gradient accumulation.
        from_logits: False for probabilities. By default they are recognised by their values.
        skip_too_long: Leave out rows whose labels cannot fit into their frames. By default such
            a row makes the loss infinite, and adds nothing to the gradient.
    """
    if sample_weight is None and count is None and from_logits in (None, True):
        loss = backend.ctc_shortcut(labels, logits, label_mask, frame_mask, blank)
        if loss is not None:
            return loss
    from_logits = probabilities.checked_from_logits(from_logits)
    logits = scores("logits", logits)
    labels = backend.beside(logits, narrowed(labels))
    _check_shapes(labels, logits, checked_blank(blank))
    label_mask = _mask("label_mask", label_mask, "labels", labels)
    frame_mask = _mask("frame_mask", frame_mask, "logits", logits)
    if sample_weight is not None:
        sample_weight = backend.beside(logits, sample_weight)
        sample_weight = matching("sample_weight", sample_weight, "logits", logits, 1)
    flat_mask = backend.reshape(frame_mask, (-1,))
    logits, from_logits = probabilities.undo_softmax(logits, flat_mask, from_logits)

    costs, counted = _row_costs(
        labels,
        logits,
        label_mask,
        frame_mask,
        blank=int(blank),
        from_logits=from_logits,
        skip_too_long=bool(skip_too_long),
    )
    if sample_weight is not None:
        weights = backend.where(counted, backend.cast(sample_weight, dtype_of(costs)), 0.0)
        costs = backend.where(weights != 0, costs, 0.0) * weights
    part = divide_by_count(backend.sum(costs), real_count(counted) if count is None else count)
    return backend.join_replicas(part, count is not None)


def checked_blank(blank: int) -> int:
    if not isinstance(blank, numbers.Integral):
        raise ValueError(f"`blank` must be the index of a class, but it is {blank!r}.")
    return int(blank)


def _check_shapes(labels: Tensor, logits: Tensor, blank: int) -> None:
    if len(labels.shape) != 2 or len(logits.shape) != 3:
        raise ValueError(
            "CTC needs `labels` of shape (batch, length) and `logits` of shape (batch, frames, "
            f"classes), but they have shapes {tuple(labels.shape)} and {tuple(logits.shape)}."
        )
    if None not in (labels.shape[0], logits.shape[0]) and labels.shape[0] != logits.shape[0]:
        raise ValueError(
            f"`labels` has shape {tuple(labels.shape)} and `logits` has shape "
            f"{tuple(logits.shape)}. Both must have the batch as their first axis."
        )
    classes = logits.shape[2]
    if classes is not None and not -classes <= blank < classes:
        raise ValueError(f"`blank` is {blank}, but `logits` has only {classes} classes.")


def _mask(name: str, mask: Tensor | None, other_name: str, other: Tensor) -> Tensor:
    if mask is None:
        return backend.beside(other, ops.ones(ops.shape(other)[:2], "bool"))
    return backend.cast(matching(name, backend.beside(other, mask), other_name, other, 2), "bool")


def _unstaged_row_costs(
    labels: Tensor,
    logits: Tensor,
    label_mask: Tensor,
    frames: Tensor,
    blank: int,
    from_logits: bool | None,
    skip_too_long: bool,
) -> State:
    """Each row's cost, and whether the row counts. One that does not costs 0."""
    blank = blank % last_size(logits)
    rows = probabilities.as_logits(as_rows(logits), backend.reshape(frames, (-1,)), from_logits)
    logits = backend.reshape(rows, ops.shape(logits))

    labels, unknown = class_indices(labels, last_size(logits))
    invalid = backend.sum(backend.cast(label_mask & (unknown | (labels == blank)), "int32"), 1) > 0
    labels, real = _real_first(labels, label_mask)
    lengths, repeats, frame_counts = (
        backend.sum(backend.cast(each, "int32"), 1)
        for each in (real, real[:, 1:] & (labels[:, 1:] == labels[:, :-1]), frames)
    )
    counted = matching("labels", lengths, "logits", logits, 1) + frame_counts > 0
    if skip_too_long:
        counted = counted & ((lengths + repeats <= frame_counts) | invalid)

    costs = backend.with_gradient(partial(_costs, blank), logits, frames, labels, lengths)
    nan_if_invalid = backend.where(invalid, float("nan"), 1.0)
    return backend.where(counted, costs, 0.0) * backend.cast(
        nan_if_invalid, dtype_of(costs)
    ), counted


_row_costs = backend.uncompiled(
    backend.staged(_unstaged_row_costs, "blank", "from_logits", "skip_too_long")
)


def _real_first(labels: Tensor, mask: Tensor) -> State:
    """The labels and their mask, with each row's real labels moved to its front."""
    columns = backend.cumsum(backend.cast(mask | True, "int32"), 1)
    order = ops.argsort(backend.where(mask, columns - ops.shape(mask)[1], columns), axis=1)
    return backend.take_in_rows(labels, order), backend.take_in_rows(mask, order)


def _costs(
    blank: int | Tensor, logits: Tensor, frames: Tensor, labels: Tensor, lengths: Tensor
) -> tuple[Tensor, Kernel]:
    if logits.shape[0] == 0 or logits.shape[1] == 0:
        costs = backend.cast(backend.where(lengths > 0, -LOG_ZERO, 0.0), wide_dtype(logits))
        gradient = backend.blank_like(logits, wide_dtype(logits))
    else:
        costs, gradient = _costs_and_gradient(logits, frames, labels, lengths, blank)
    impossible = costs > -LOG_ZERO / 2

    def backward(upstream: Tensor) -> State:
        scales = backend.where(frames & ~impossible[:, None], upstream[:, None], 0.0)[..., None]
        return backend.scaled_or_zero(gradient, scales, dtype_of(logits)), None, None, None

    return backend.where(impossible, float("inf"), costs), backward
