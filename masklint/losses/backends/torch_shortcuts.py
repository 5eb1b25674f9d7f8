"""Torch's own losses, for well-formed float32 batches on the CPU.

The usual checks and preparations take longer than the loss of a small batch does, so these
functions make the fewest calls that keep the result right. Whatever is unusual gives `None`, and
so takes the usual way, which also names any mistake.
"""

import math

import numpy as np
import torch
from torch.nn import functional

from masklint.internals import logits_behind
from masklint.losses.backends.base import LOG_ZERO, Tensor

# Above this, skipping the padded rows is quicker.
_MOST_LOGITS = 2**19
# Above this, the usual way is quicker, because it makes no copy of the logits.
_MOST_CTC_LOGITS = 2**21
# An `ignore_index` that no real label is, so that one of -100 is still found to be invalid.
_IGNORED = -(2**62) - 1
_IGNORED_TENSOR = torch.tensor(_IGNORED, device="cpu")
_INDICES = (torch.int64, torch.int32)


def cross_entropy(
    labels: Tensor, mask: Tensor, inputs: Tensor, kernel: Tensor = None, bias: Tensor = None
) -> Tensor | None:
    if not (_are_plain(labels, mask, inputs) and mask.shape == inputs.shape[:-1]):
        return None
    if logits_behind(inputs) is not None and kernel is None:
        return None
    if kernel is not None and not _fit(kernel, bias):
        return None
    classes = (inputs if kernel is None else kernel).shape[-1]
    if not 0 < mask.numel() * classes <= _MOST_LOGITS:
        return None

    try:
        rows = inputs.flatten(0, -2)
        logs = _logs(rows, kernel, bias)
        # Junk turns its whole row into NaN, which would reach the gradient.
        if math.isnan(logs.detach().select(1, 0).sum().item()):
            logs = _logs(torch.where(mask.reshape(-1, 1), rows, 0.0), kernel, bias)
        labels = labels if labels.dtype is torch.int64 else labels.long()
        targets = torch.where(mask, labels, _IGNORED_TENSOR).flatten()
        loss = functional.nll_loss(logs, targets, ignore_index=_IGNORED)
        value = loss.item()
        # Probabilities that are scored as logits always give a loss in this range.
        in_doubt = kernel is None and -0.05 < math.log(classes - 1 + math.e) - value < 1.05
        if in_doubt and not _shows_logits(rows.numpy(force=True)[mask.numpy().argmax()]):
            return None
    except IndexError, RuntimeError:
        return None
    # With nothing real, torch gives NaN.
    return None if math.isnan(value) else loss


def ctc(
    labels: Tensor, logits: Tensor, label_mask: Tensor, frames: Tensor, blank: int
) -> Tensor | None:
    if not (
        _are_plain(labels, label_mask, logits)
        and type(frames) is torch.Tensor
        and frames.dtype is torch.bool
        and (labels.ndim, logits.ndim, type(blank)) == (2, 3, int)
        and frames.shape == logits.shape[:2] == (len(labels), logits.shape[1])
        and -logits.shape[2] <= blank < logits.shape[2]
        and 0 < logits.numel() <= _MOST_CTC_LOGITS
    ):
        return None
    batch, _, classes = logits.shape
    blank, is_label, is_frame = blank % classes, label_mask.numpy(), frames.numpy()
    real = labels.numpy()[is_label]
    if (
        not is_frame[:, 0].all()
        or (is_frame[:, 1:] > is_frame[:, :-1]).any()
        or ((real < 0) | (real >= classes) | (real == blank)).any()
        or not _shows_logits(logits.numpy(force=True)[0, 0])
    ):
        return None

    times, lengths = is_frame.sum(1), is_label.sum(1)
    logs = logits.clone(memory_format=torch.contiguous_format)
    # The kernel's gradient for the logarithms is already that for the logits, so they are worked
    # out where autograd does not see it.
    unseen = logs.detach()
    torch.log_softmax(unseen, 2, out=unseen).clamp_(min=LOG_ZERO)
    targets = torch.from_numpy(real.astype("int64"))
    total = functional.ctc_loss(
        logs.transpose(0, 1), targets, times.tolist(), lengths.tolist(), blank, reduction="sum"
    )
    return total / batch if total.item() < -LOG_ZERO / 2 else None


def _logs(rows: Tensor, kernel: Tensor | None, bias: Tensor | None) -> Tensor:
    if kernel is not None:
        rows = rows @ kernel if bias is None else torch.addmm(bias, rows, kernel)
    return rows.log_softmax(1)


def _are_plain(labels: Tensor, mask: Tensor, scores: Tensor) -> bool:
    return (
        type(labels) is type(mask) is type(scores) is torch.Tensor
        and scores.dtype is torch.float32
        and mask.dtype is torch.bool
        and labels.dtype in _INDICES
        and labels.shape == mask.shape
        and scores.is_cpu
        and labels.is_cpu
        and mask.is_cpu
    )


def _fit(kernel: Tensor, bias: Tensor | None) -> bool:
    return (
        isinstance(kernel, torch.Tensor)
        and kernel.ndim == 2
        and (bias is None or (isinstance(bias, torch.Tensor) and bias.shape == kernel.shape[1:]))
    )


def _shows_logits(row: np.ndarray) -> bool:
    """No probability is negative."""
    return bool(row[row.argmin()] < 0)
