"""What a name suggests. Used only for values whose origin is out of sight."""

from __future__ import annotations

import re
from enum import IntEnum
from functools import cache


class Evidence(IntEnum):
    """How sure it is that a value is a padding mask."""

    VAGUE = 1  # Some kind of mask, such as `head_mask`.
    NAMED = 2  # Called just `mask`.
    PADDING = 3  # Named for padding, such as `is_pad` or `attention_mask`.
    CERTAIN = 4  # Made by a comparison with a pad value, from lengths, or by Keras.


_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PAD_FLAGS = frozenset({"is pad", "is padding", "is padded", "paddings", "padded positions"})
_ABOUT_PADDING = frozenset(
    [
        "pad",
        "padding",
        "attention",
        "attn",
        "seq",
        "sequence",
        "token",
        "tokens",
        "loss",
        "label",
        "labels",
        "valid",
        "len",
        "length",
        "lengths",
        "input",
        "src",
        "source",
        "tgt",
        "trg",
        "frame",
        "frames",
        "mel",
        "time",
        "step",
        "word",
        "text",
        "non",
        "nonpad",
        "enc",
        "dec",
        "encoder",
        "decoder",
        "query",
        "key",
        "value",
        "context",
        "response",
        "completion",
    ]
)
_NOT_A_TENSOR = frozenset(
    [
        "value",
        "val",
        "token",
        "tokens",
        "id",
        "ids",
        "index",
        "idx",
        "ratio",
        "rate",
        "prob",
        "probs",
        "logits",
        "zero",
        "size",
        "shape",
        "type",
        "len",
        "length",
        "dim",
        "head",
        "loss",
        "pred",
        "preds",
        "features",
        "embed",
        "embedding",
        "threshold",
        "time",
        "feature",
    ]
)
_NOT_PADDING = frozenset(
    [
        "causal",
        "ahead",
        "future",
        "drop",
        "dropout",
        "class",
        "hot",
        "random",
        "use",
        "has",
        "is",
        "num",
        "n",
        "pos",
        "neg",
        "positive",
        "negative",
        "self",
        "diag",
        "pred",
        "predicted",
        "gt",
        "true",
        "instance",
        "seg",
        "head",
    ]
)
_MASK_MAKERS = frozenset({"get", "create", "make", "build", "generate", "compute", "to", "from"})
PAD_VALUE = re.compile(r"(?i)pad|ignor|mask_?(val|id|tok|ind)|null|missing|sentinel")
PADDED_DATA = re.compile(r"(?i)padded|padding$|_pad$|^pad_(seq|x|y|in|lab|tar)")
LOSS = re.compile(r"(?i)loss|cost|criteri|objective|entropy|xent|(^|_)(nll|r?mse|mae|error)(_|$)")
STEPS = ("train_step", "test_step", "compute_loss")
METRIC = re.compile(r"(?i)metric|accuracy|(^|_)acc(_|$)|perplexity|(train|test)_step")
IMAGE = re.compile(
    r"(?i)im(a)?ge?s?(_|\b)|image|pixel|[23]d\b|height|b?box|anchor|(\b|_)roi|spatial|rgb|"
    r"dim_ordering|data_format|channels_|(\b|_)flow|(\b|_)(rows|cols)\b|resize|vision|patch"
)


@cache
def mask_evidence(name: str) -> Evidence | None:
    if "mask" not in name.lower() and "pad" not in name.lower():
        return None
    words = [word.lower() for word in _WORD.findall(name)]
    if " ".join(words) in _PAD_FLAGS:
        return Evidence.PADDING
    place = next((index for index, word in enumerate(words) if word in ("mask", "masks")), None)
    if place is None or _NOT_A_TENSOR.intersection(words[place + 1 :]):
        return None
    others = set(words) - {"mask", "masks"} - _MASK_MAKERS
    if others & _NOT_PADDING or (words[place] == "masks" and others):
        return Evidence.VAGUE
    if others & _ABOUT_PADDING:
        return Evidence.PADDING
    return Evidence.VAGUE if others - {"float", "bool", "f"} else Evidence.NAMED


def marks_padding(name: str) -> bool:
    """Whether the name says that true means padding. `padding_mask` is used both ways round."""
    return "mask" not in name.lower()
