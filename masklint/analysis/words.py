"""What a piece of code may do, told from its words. They come from the registry and the table."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

from masklint.analysis import heuristics
from masklint.analysis.index.outline import without_comments, words_in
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
_ONES_THEN_ZERO = re.compile(r"\[(?:[01]\.?0?|True|False)(?:, ?(?:[01]\.?0?|True|False)){2,}\]")
_CONDITION = re.compile(r"\s*(if|elif|while|assert|and|or)\b")
# Strings, comments, and the test of `a if test else b`.
_INERT = re.compile(r""""[^"]*"|'[^']*'|#.*|\bif [^,]*? else\b""")
# Padding is not a string, a fraction or a small positive number.
_MAY_FIND_PADDING = re.compile(
    r"""(?:[=!]=|[<>]=?)(?![=<>]| *(?:""|None\b|0?\.\d*[1-9]|(?:[2-9]|[1-9]\d)\b))"""
)
_ASKS_FOR_MASK = re.compile(
    r"mask_zero(?:: *bool)?(?: *= *|[\"']: *)(?!False|None|(self\.)?mask_zero)\w"
)
# Kept apart, since `re` is many times as fast when a pattern begins with plain text.
_DECLARES = (rb"su\w+[mM]a\w* *=", rb"def c\w+ma?sk", b"mask_zero")
_DEFINES_LOSS = (rb"def \w*loss", rb"class \w*Loss")
_OPERATOR = re.compile(r"[*&@](?<!\*\*)(?!\*)(?<!\*(?= \[))")
_REPEATED_LIST = re.compile(r"[ (]\[[\w.]+\] $")
_NAMES_COMPARISON = re.compile(rb"mask\w* *=.*!=")
_REDUCES_NOTHING = re.compile(r"""reduction *= *(None|[\w.]*NONE|["']none)""")
_FUNCTION = re.compile(rb"def (\w+)")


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


def only_embeds(words: set[str]) -> bool:
    """Whether embeddings are the only layers among them that may start a model."""
    known = known_words()
    starts = (word for word in words & known.keys() if known[word] & STARTS_MODEL)
    return all(LAYERS[word.lstrip(".")].job is Job.EMBED for word in starts)


def names_mask(words: Iterable[str]) -> bool:
    likely = [word for word in words if "ask" in word or "pad" in word]
    return any((heuristics.mask_evidence(word) or 0) > heuristics.Evidence.VAGUE for word in likely)


def compares(code: str) -> bool:
    """A comparison may make a mask, unless it is a condition. So may a list of ones and zeros."""
    for sign in ("==", "!=", "<", ">"):
        place = code.find(sign)
        while place >= 0:
            start, end = code.rfind("\n", 0, place) + 1, code.find("\n", place) % (len(code) + 1)
            if not _CONDITION.match(code, start):
                line = _INERT.sub('""', code[start:end])
                if _MAY_FIND_PADDING.search(line.replace("->", "")):
                    return True
            place = code.find(sign, end)
    return _ONES_THEN_ZERO.search(code) is not None


def multiplies(code: str) -> bool:
    """Whether an operator may apply a mask. `[0] * length` does not."""
    for found in _OPERATOR.finditer(code):
        before = code[max(found.start() - 200, 0) : found.start()]
        is_decorator = (
            found[0] == "@" and before[-1:].isspace() and not code.startswith(" ", found.end())
        )
        last = before.rstrip()[-1:]
        is_after_value = last.isalnum() or last in ("_", ")", "]")
        if is_after_value and not (is_decorator or _REPEATED_LIST.search(before)):
            return True
    return False


@lru_cache(maxsize=64)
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


@lru_cache(maxsize=64)
def leaves_skipped_costs(code: str) -> bool:
    """Whether a loss may skip some labels itself, and give the cost of every step."""
    skips = "ignore_class" in code or "ignore_index" in code
    return skips and _REDUCES_NOTHING.search(code) is not None


def may_have_findings(raw: bytes) -> bool:
    """Whether a file is worth parsing."""
    code = b"".join(raw.split(b'"""')[::2])  # Docstrings speak of much that the code does not do.
    if raw.count(b'"""') % 2 or b"'''" in raw or b'\\"""' in raw:
        code = raw
    if b"def call" in code:
        return True  # Its base, in another file, may say that it supports masks.
    code = without_comments(code)
    has_mask = b"ask" in code or b"_pad" in code
    if has_mask and any(re.search(pattern, code) for pattern in _DECLARES):
        return True
    words = words_in(code)
    traits = traits_of_words(words)
    has_layers = traits & LAYER and (b"keras" in code or b"import *" in code)
    if traits & KERAS_MASK or (has_layers and traits & (STARTS_MODEL | REDUCES | MODEL | PADS)):
        return True
    if b"oss" in code and any(re.search(pattern, code) for pattern in _DEFINES_LOSS):
        return True
    # Keras may bring a mask from another file, and a loss may get one from a helper there.
    may_be_given = b"y_true" in code or (b"keras" in code and (traits & SCORES or b"loss" in code))
    text = code.decode(errors="replace")
    if has_mask and names_mask(words):
        is_used = may_be_given or traits & (APPLIES | REDUCES | SCORES | STARTS_MODEL)
        if is_used or multiplies(text) or _NAMES_COMPARISON.search(code):
            return True
    if not traits & (REDUCES | SCORES):
        return bool(may_be_given and traits & APPLIES)
    return (
        bool(may_be_given or traits & MAKES_MASK)
        or any(heuristics.is_loss(name.decode()) for name in _FUNCTION.findall(code))
        or compares(text)
        or leaves_skipped_costs(text)
    )
