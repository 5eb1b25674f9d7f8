"""What a piece of code may do, told from its words. They come from the registry and the table."""

from __future__ import annotations

import re
from functools import cache

from masklint.analysis import heuristics
from masklint.analysis.index.outline import words_in
from masklint.analysis.keras.table import FEEDING_METHODS, LAYERS, Job
from masklint.analysis.operations.registry import (
    APPLIES,
    MAKES_MASK,
    OPERATIONS,
    PADS,
    REDUCES,
    SCORES,
)

# Further traits: it names a mask, makes a Keras mask, uses a layer, one that may start a model of
# sequences, or a model.
NAMES_MASK, KERAS_MASK, LAYER, STARTS_MODEL, MODEL = (PADS << place for place in range(1, 6))
HAS_MASK = MAKES_MASK | NAMES_MASK
_TRAITS_OF_JOBS = {
    **dict.fromkeys((Job.EMBED, Job.RECUR, Job.CONVOLVE, Job.ATTEND, Job.VECTORIZE), STARTS_MODEL),
    **dict.fromkeys((Job.AVERAGE, Job.COLLAPSE, Job.BATCH_STATISTICS, Job.SOFTMAX), REDUCES),
    Job.MASK: KERAS_MASK,
}
_PYTHONS_OWN = ("sum", "max", "min", "any", "all")
# A comparison that is not a statement's own condition may make a mask. So may a list of 1s and 0s.
_COMPARES = re.compile(r"[!=]=|(?<![->])>(?!>)|(?<!<)<(?!<)|1\.?0?, *1\.?0?, *0\b")
_CONDITION = re.compile(r"\s*(if|elif|while|assert|#|f?\"|and|or)")
_ASKS_FOR_MASK = re.compile(r"mask_zero\b[^=\n,)]*[=:] *(?!False|None|(self\.)?mask_zero|bool)\w")
_DEFINES_LOSS = re.compile(rb"def \w*loss")


@cache
def known_words() -> dict[str, int]:
    traits = {name: operation.traits for name, operation in OPERATIONS.items() if operation.traits}
    for name, facts in LAYERS.items():
        if facts.job not in (Job.BASE, Job.IMAGE):
            traits[name] = LAYER | _TRAITS_OF_JOBS.get(facts.job, 0)
    traits["Multiply"] |= APPLIES
    traits["sample_weight"] = APPLIES | REDUCES
    traits["_keras_mask"] = traits["compute_mask"] = NAMES_MASK
    traits |= dict.fromkeys(("Model", "Sequential", "compile", *FEEDING_METHODS), MODEL)
    dotted = {f".{name}": value for name, value in traits.items()}
    return {name: value for name, value in traits.items() if name not in _PYTHONS_OWN} | dotted


def traits_of_words(words: set[str]) -> int:
    known, traits = known_words(), 0
    for word in words & known.keys():
        traits |= known[word]
    return traits


def mask_words(code: str) -> set[str]:
    if "ask" not in code and "pad" not in code:
        return set()
    found = {
        word for word in words_in(code.encode(errors="replace")) if "ask" in word or "pad" in word
    }
    return {
        word for word in found if (heuristics.mask_evidence(word) or 0) > heuristics.Evidence.VAGUE
    }


def compares(code: str) -> bool:
    starts = (code.rfind("\n", 0, found.start()) + 1 for found in _COMPARES.finditer(code))
    return any(not _CONDITION.match(code, start) for start in starts)


def makes_keras_mask(code: str) -> bool:
    if "Masking" in code or ("mask_zero" in code and _ASKS_FOR_MASK.search(code)):
        return True
    methods = (
        re.findall(r"(?s)def compute_mask\(.*?:\n(.*?)(?=\n *(?:def|class) |\Z)", code)
        if "def compute_mask" in code
        else ()
    )
    return any(
        compares(body) or traits_of_words(words_in(body.encode(errors="replace"))) & MAKES_MASK
        for body in methods
    )


def may_have_findings(code: bytes) -> bool:
    """Whether a file is worth parsing."""
    if any(word in code for word in (b"mask", b"Mask", b"_mas", b"is_pad")):
        return True
    traits, is_loss = traits_of_words(words_in(code)), b"oss" in code or b"y_true" in code
    if traits & (STARTS_MODEL | SCORES) or traits & (LAYER | MODEL) == LAYER | MODEL:
        return True
    if not traits & REDUCES:
        return is_loss and _DEFINES_LOSS.search(code) is not None
    return is_loss or bool(traits & MAKES_MASK) or compares(code.decode(errors="replace"))
