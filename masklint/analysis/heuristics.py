"""Every guess that is made from a name. Guesses match whole words.

A guess stands in for a value whose origin is out of sight. It may lower a finding's severity, and
never hides what the flow has shown.
"""

import re
from enum import IntEnum
from functools import lru_cache


class Evidence(IntEnum):
    """How sure it is that a value is a padding mask."""

    VAGUE = 1  # Some kind of mask, such as `head_mask`.
    NAMED = 2  # Called just `mask`.
    PADDING = 3  # Named for padding, such as `is_pad` or `attention_mask`.
    CERTAIN = 4  # Made by a comparison with a pad value, from lengths, or by Keras.


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[23][dD]")
_PAD_FLAGS = ("is pad", "is padding", "is padded", "paddings", "padded positions")
_ABOUT_PADDING = _set(
    "pad padding attention attn seq sequence token tokens loss label labels valid len length "
    "lengths input src source tgt trg frame frames mel time step word text non nonpad enc dec "
    "encoder decoder query key value context response completion"
)
_NOT_A_TENSOR = _set(
    "value val token tokens id ids index idx ratio rate prob probs logits zero size shape type len "
    "length dim head loss pred preds features embed embedding threshold time feature"
)
_NOT_PADDING = _set(
    "causal ahead future drop dropout class hot random use has is num n pos neg positive negative "
    "self diag pred predicted gt true instance seg head"
)
_NEUTRAL = _set("mask masks get create make build generate compute to from float bool f")
_PAD_VALUE = _set("pad padding ignore ignored null missing sentinel")
_VALUE = _set("val value id token index idx")
_DATA = _set("seq seqs sequence sequences x y input inputs label labels target targets")
_LOSS = _set(
    "loss losses cost costs criterion criteria objective entropy crossentropy xent nll mse rmse "
    "mae error errors"
)
_METRIC = _set("metric metrics accuracy acc perplexity")
_IMAGE = _set(
    "im img imgs image images pixel pixels 2d 3d height box boxes bbox bboxes anchor anchors roi "
    "rois spatial rgb ordering channels flow rows cols resize vision patch patches"
)
_LENGTH = _set("len lens length lengths maxlen seqlen")
_NOT_LABELS = _set(
    "pred preds prediction predictions predicted logit logits score scores prob probs "
    "probabilities out output outputs dist distance distances iou grad grads hat diff adv "
    "advantage advantages reward rewards"
)
STEP_METHODS = ("train_step", "test_step", "compute_loss")


@lru_cache(maxsize=1 << 15)
def words_of(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


@lru_cache(maxsize=1 << 15)
def mask_evidence(name: str) -> Evidence | None:
    words = words_of(name)
    if " ".join(words) in _PAD_FLAGS:
        return Evidence.PADDING
    place = next((index for index, word in enumerate(words) if word in ("mask", "masks")), None)
    if place is None or _NOT_A_TENSOR.intersection(words[place + 1 :]):
        return None
    others = set(words) - _NEUTRAL
    if others & _NOT_PADDING or (words[place] == "masks" and others):
        return Evidence.VAGUE
    if others & _ABOUT_PADDING:
        return Evidence.PADDING
    return Evidence.VAGUE if others else Evidence.NAMED


def marks_padding(name: str) -> bool:
    """Whether true means padding, as in `is_pad`. `padding_mask` is used both ways round."""
    return "mask" not in name.lower()


@lru_cache(maxsize=1 << 15)
def is_pad_value(name: str) -> bool:
    words = words_of(name)
    if not words or mask_evidence(name) or _DATA.intersection(words):
        return False
    is_result = len(words) > 1 and words[-1] in ("pad", "padding")  # As in `train_pad`.
    is_marker = "mask" in words and not _VALUE.isdisjoint(words)
    return is_marker or not (is_result or _PAD_VALUE.isdisjoint(words))


@lru_cache(maxsize=1 << 15)
def is_telling(name: str) -> bool:
    return is_pad_value(name) or mask_evidence(name) is not None


def is_loss(name: str) -> bool:
    return not _LOSS.isdisjoint(words_of(name))


def is_metric(name: str) -> bool:
    return not _METRIC.isdisjoint(words_of(name)) or name.rpartition(".")[2] in STEP_METHODS


def is_length(name: str) -> bool:
    words = words_of(name)
    return not _LENGTH.isdisjoint(words) or words[-2:] in (("num", "steps"), ("n", "steps"))


def is_longest(name: str) -> bool:
    """Whether it names the length that rows are padded to, as `max_source_length` does."""
    words = words_of(name)
    has_steps = is_length(name) or not {"frames", "timesteps", "steps", "seq"}.isdisjoint(words)
    return has_steps and any(word.startswith("max") for word in words)


def is_about_images(vocabulary: set[str]) -> bool:
    return "data_format" in vocabulary or any(_IMAGE.intersection(words_of(w)) for w in vocabulary)


def may_be_labels(name: str) -> bool:
    """Whether `name > 0` may look for padding, and not for the sign of a score."""
    return _NOT_LABELS.isdisjoint(words_of(name)) and (len(name) > 1 or name in "xy")


def may_be_flags(name: str) -> bool:
    """Whether 0 may mark the real steps of this input, as it does in `is_pad`."""
    return not {"mask", "masks", "pad", "padding", "paddings", "missing"}.isdisjoint(words_of(name))


def is_switch(name: str) -> bool:
    """Whether a parameter of `call` holds a Python value, and not a tensor."""
    words = words_of(name)
    return words[:1] in (("return",), ("use",)) or "training" in words or "train" in words
