"""Decides, from text and `ast` alone, which functions are worth LibCST's time.

A rule lists the clues without which it cannot fire. A clue may be there for nothing, but it must
never be missing: tests/test_triage.py checks that switching triage off changes no finding.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property

from masklint.analysis import names
from masklint.analysis.classes import Classes, Lineage
from masklint.analysis.outline import Class, Function, Module, Scope
from masklint.analysis.sketch import Sketcher


class Clue(Enum):
    LAYER_CALL = auto()  # It is the `call` of a Keras layer.
    TAKES_MASK = auto()  # It has a parameter named `mask`.
    DECLARES = auto()  # Its class sets the flag or defines `compute_mask`.
    UNDECLARED = auto()
    TOUCHES_TIME = auto()  # It may pool, cut or mix the steps of a sequence.
    HAS_CONSUMER = auto()  # It, or its class, names a layer that needs a mask.
    MAKES_KERAS_MASK = auto()  # It, or something it uses, has Keras attach a mask.
    IS_LOSS = auto()  # It is named as a loss or a metric, or takes `y_true` and `y_pred`.
    MENTIONS_LOSS = auto()
    TESTS_MASK = auto()  # `if mask`
    NUMPY = auto()  # It calls a reduction on a name that may be NumPy.
    # These come from the sketch of the function and of what it calls.
    MEAN = auto()
    SOFTMAX = auto()  # Or a maximum.
    EQUALITY = auto()
    MASK = auto()
    APPLIES_MASK = auto()
    COUNTS_MASK = auto()
    EXPANDS_MASK = auto()  # It adds an axis to a mask.
    WEIGHTS_BY_MASK = auto()


_CONSUMER = r"LSTM|GRU|RNN|Bidirectional|Attention\(|Pool(ing)?1D|Flatten"
_TIME = re.compile(
    r"[=,(\[]\s*(1|-2)\s*[,)\]]|\[\s*:\s*,(?!\s*(:\s*[,\]]|None))|\[\.\.\.,.*,|einsum|softmax|"
    r"pad\(|reshape|squeeze|(sum|mean|max|min)\(.*-1"
)
_TIME_LAYER = re.compile(rf"{_CONSUMER}|1D\(")
_CONSUMER_LAYER = re.compile(_CONSUMER)
_KERAS_MASK = re.compile(r"mask_zero\b[^=\n,]*=\s*(True|1)|Masking\b")
_OWN_MASK = re.compile(r"not_equal|!=|sequence_mask|equal\(|greater|> ?0")
_BUILDS_INPUTS = re.compile(r"(?i)embed|mask|encod|input|token")
_CALLED = re.compile(r"([A-Za-z_][\w.]*)\(")
_LOSS_WORD = re.compile(r"loss|Loss|entropy|criterion|Error\(\)|Huber|cost|y_true")
_MASK_WORD = re.compile(
    r"(?i)mask|pad|ignor|!=|equal|\.(ne|eq|g[te]|l[te])\(|greater|less|[<>]|==|nan|finite|any\("
)
_WORDS = {
    Clue.MEAN: re.compile(r"mean|average"),
    Clue.SOFTMAX: re.compile(r"max\("),
    Clue.COUNTS_MASK: re.compile(r"sum\(|count_nonzero"),
    Clue.EQUALITY: re.compile(r"equal\(|\.eq\(|argmax|acc|correct|match"),
}


class Triage:
    """The clues in the functions of one module."""

    def __init__(self, module: Module, classes: Classes) -> None:
        self.module, self.classes = module, classes
        self.sketcher = Sketcher(classes)
        self._makes_mask: dict[Scope, bool] = {}

    @cached_property
    def by_name(self) -> dict[str, list[Function | Class]]:
        found: dict[str, list[Function | Class]] = {}
        for scope in self.module.scopes():
            found.setdefault(scope.name, []).append(scope)
        return found

    def makes_keras_mask(self, scope: Scope, depth: int = 3) -> bool:
        if scope not in self._makes_mask:
            self._makes_mask[scope] = False
            owner = scope.owner if isinstance(scope, Function) else None
            has_method = isinstance(scope, Class) and "compute_mask" in scope.methods
            self._makes_mask[scope] = bool(
                _KERAS_MASK.search(scope.text)
                or (
                    has_method
                    and isinstance(scope, Class)
                    and _OWN_MASK.search(scope.methods["compute_mask"].text)
                )
                or (owner and self.makes_keras_mask(owner, depth))
                or (
                    depth
                    and any(self.makes_keras_mask(used, depth - 1) for used in self._used(scope))
                )
            )
        return self._makes_mask[scope]

    def _used(self, scope: Scope) -> Iterable[Scope]:
        is_local = scope.module is self.module and _KERAS_MASK.search(self.module.source.code)
        if is_local and scope is not self.module:
            yield self.module
        for name in dict.fromkeys(_CALLED.findall(scope.text)):
            if is_local or _BUILDS_INPUTS.search(name):
                if name.startswith("self.") and isinstance(scope, Class):
                    target: object = self.classes.of(scope).method(name[5:])
                else:
                    target = self.classes.project.resolve(
                        scope, tuple(name.split(".")), scope.end_line
                    )
                if isinstance(target, Function | Class):
                    yield target
        if is_local and isinstance(scope, Class):
            yield from self.classes.of(scope).outlines


class Clues:
    """The clues in one function. Each is worked out when a rule first asks for it."""

    def __init__(self, scope: Scope, triage: Triage) -> None:
        self._scope, self._triage = scope, triage
        self._function = scope if isinstance(scope, Function) else None
        self._known: dict[Clue, bool] = {}

    def allow(self, alternatives: Iterable[Iterable[Clue]]) -> bool:
        return any(all(map(self._has, clues)) for clues in alternatives)

    def _has(self, clue: Clue) -> bool:
        if clue not in self._known:
            self._known[clue] = bool(self._find(clue))
        return self._known[clue]

    def _find(self, clue: Clue) -> object:
        scope, function = self._scope, self._function
        owner = function.owner if function else None
        match clue:
            case Clue.LAYER_CALL:
                return scope.name == "call" and self._lineage and self._lineage.is_layer
            case Clue.TAKES_MASK:
                return function and "mask" in function.parameters
            case Clue.DECLARES:
                return self._lineage and (self._lineage.flag or self._lineage.has_compute_mask)
            case Clue.UNDECLARED:
                return not self._has(Clue.DECLARES)
            case Clue.TOUCHES_TIME:
                return _TIME.search(self._nearby) or (owner and _TIME_LAYER.search(owner.text))
            case Clue.HAS_CONSUMER:
                return _CONSUMER_LAYER.search((owner or scope).text + self._nearby)
            case Clue.MAKES_KERAS_MASK:
                return scope.name != "get_config" and self._triage.makes_keras_mask(scope)
            case Clue.IS_LOSS:
                is_named = names.LOSS.search(scope.qualified_name) or names.METRIC.search(
                    scope.qualified_name
                )
                return is_named or re.search(r"y_true|compile\(|def \w*loss", scope.text)
            case Clue.MENTIONS_LOSS:
                return _LOSS_WORD.search(scope.text) or _LOSS_WORD.search(scope.qualified_name)
            case Clue.TESTS_MASK:
                return re.search(r"(?:if|not|and|or)[ (]+mask\b(?! is|\.|\[| [=!]=)", self._nearby)
            case Clue.NUMPY:
                return "numpy" in scope.module.source.code and re.search(
                    r"\b(np|numpy)\.(sum|mean|average|count_nonzero|max|min|std|var)\(", scope.text
                )
        words = _WORDS.get(clue)
        is_possible = words is None or words.search(self._nearby) or self._has(Clue.MENTIONS_LOSS)
        return is_possible and _MASK_WORD.search(self._nearby) and clue.name in self._sketch

    @cached_property
    def _lineage(self) -> Lineage | None:
        owner = self._function.owner if self._function else None
        return self._triage.classes.of(owner) if owner else None

    @cached_property
    def _sketch(self) -> set[str]:
        return self._triage.sketcher.of(self._scope).clues

    @cached_property
    def _nearby(self) -> str:
        """Its text, with that of the module's functions that it reaches."""
        reached = [self._scope]
        for scope in reached:
            for name in dict.fromkeys(_CALLED.findall(scope.text)):
                holder, _, last = name.rpartition(".")
                for other in self._triage.by_name.get(last, ()) if holder in ("", "self") else ():
                    is_reachable = isinstance(other, Function) and bool(holder) == bool(other.owner)
                    if is_reachable and other not in reached and len(reached) < 40:
                        reached.append(other)
        return "\n".join(scope.text for scope in reached)
