"""Words without which a file or a function can have no finding."""

from __future__ import annotations

from typing import AnyStr

CONSUMERS = (
    "LSTM",
    "GRU",
    "RNN",
    "Bidirectional",
    "HeadAttention(",
    ".Attention(",
    "1D(",
    "Flatten",
)
REDUCTIONS = ("mean(", "sum(", "max(", "average(", "count_nonzero(")
KERAS_MASK_SOURCES = ("mask_zero", "Masking(")
_IN_FILE = tuple(
    w.encode()
    for w in ("mask", "Mask", "MSK", "def call(", "loss", "Loss", *REDUCTIONS, *CONSUMERS)
)


def has_any(text: AnyStr, words: tuple[AnyStr, ...]) -> bool:
    return any(map(text.__contains__, words))


def may_have_findings(raw: bytes) -> bool:
    return has_any(raw, _IN_FILE)
