"""Decides, from text and `ast` alone, which functions are worth LibCST's time.

A rule lists the clues without which it cannot fire. A clue may be there for nothing, but should
never be missing: tests/linter/test_triage.py checks that switching triage off changes no finding.
Substring tests come first, since they are many times faster than a regular expression.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cache, cached_property

from masklint.analysis import names
from masklint.analysis.classes import Classes
from masklint.analysis.outline import Class, Function, Import, Module, Scope
from masklint.analysis.sketch import Clue, Sketcher
from masklint.analysis.words import CONSUMERS, KERAS_MASK_SOURCES, REDUCTIONS, has_any

_TIME = re.compile(
    r"[=,(\[]\s*(1|-2)\s*[,)\]]|\[\s*:\s*,(?!\s*(:\s*[,\]]|None))|\[\.\.\.,.*,|einsum|softmax|"
    r"pad\(|reshape|squeeze|pool|(sum|mean|max|min)\(.*-1"
)
_CUTS_TIME = re.compile(r"[=,]\s*(1|-2)\s*[,)]|\[\s*:\s*,(?!\s*(:\s*[,\]]|None))|einsum|(?i:pool)")
_TESTS_MASK = re.compile(r"(?:if|not|and|or)[ (]+mask\b(?! is|\.|\[| [=!]=)")
_ASKS_FOR_MASK = re.compile(r"mask_zero\b[^=\n,]*=\s*(True|1)")
_MASK_WORDS = ("mask", "Mask", "pad", "!=", "equal", ".ne(", ".eq(", ".g", "greater", "less")
_MASK_SIGNS = (*_MASK_WORDS, ">", "<", "==", "nan", "finite", "any(")
_OWN_MASK = ("equal(", "!=", "sequence_mask", "greater", ">")
_LOSS_WORDS = ("loss", "Loss", "entropy", "criterion", "y_true")
_ONLY_IN_LOSSES = {Clue.MASK_LEFT_OVER, Clue.NUMPY_IN_LOSS}
_BUILDS_INPUTS = re.compile(r"(?i)embed|mask|encod|input|token|layers")


class Triage:
    """The clues in the functions of one module."""

    def __init__(self, module: Module, classes: Classes) -> None:
        self._module, self._classes = module, classes
        self._sketcher = Sketcher(classes)
        self._has_numpy = "numpy" in module.source.code
        self._scopes = module.scopes
        self._functions = [scope for scope in self._scopes if isinstance(scope, Function)]

    def clues(self) -> dict[Scope, set[Clue]]:
        found: dict[Scope, set[Clue]] = {}
        for scope in self._with_callers(self._may_reduce):
            if has_any(scope.code, _MASK_SIGNS) or has_any(scope.text, _LOSS_WORDS):
                found[scope] = self._flow_clues(scope)
        for scope in self._near_keras_masks():
            found.setdefault(scope, set()).add(Clue.MAKES_KERAS_MASK)
        for function in self._functions:
            if function.name == "call" and function.owner:
                found.setdefault(function, set()).update(
                    self._layer_clues(function, function.owner)
                )
        return found

    def _may_reduce(self, scope: Scope) -> bool:
        """A loss counts too, because its reduction may be in another file."""
        return (
            has_any(scope.code, REDUCTIONS)
            or (
                has_any(scope.text, _LOSS_WORDS)
                and has_any(scope.code, ("*", "weight", "ulti", "where", "losses."))
            )
            or (isinstance(scope, Function) and "oss" in scope.qualified_name)
        )

    def _with_callers(self, is_seed: Callable[[Scope], object]) -> list[Scope]:
        """The seeds, and whatever in the module calls one of them, however indirectly."""
        candidates: list[Scope] = [self._module, *self._functions]
        reached = dict.fromkeys(filter(is_seed, candidates))
        pending = list(reached)
        while pending:
            scope = pending.pop()
            owner = scope.owner if isinstance(scope, Function) else None
            name = (
                owner.name if owner and scope.name in ("__init__", "call", "build") else scope.name
            )
            for caller in self._callers.get(name, ()):
                if caller not in reached:
                    reached[caller] = None
                    pending.append(caller)
        return list(reached)

    @cached_property
    def _callers(self) -> dict[str, list[Scope]]:
        callers: dict[str, list[Scope]] = {}
        defined = {scope.name for scope in self._scopes} - {"__init__", "forward", "call"}
        for scope in (self._module, *self._functions):
            # Reversed, each call is a literal bracket and then a name, which is found fast.
            for name in set(re.findall(r"\((\w+)(?:\.fles|(?![\w.]))", scope.code[::-1])):
                if name[::-1] in defined:
                    callers.setdefault(name[::-1], []).append(scope)
        return callers

    def _flow_clues(self, scope: Scope) -> set[Clue]:
        clues = set(self._sketcher.of(scope).clues)
        may_reduce = self._has_numpy and has_any(scope.code, REDUCTIONS)
        if may_reduce and self._numpy_name.search(scope.code):
            clues.add(Clue.NUMPY_IN_LOSS)
        if clues & _ONLY_IN_LOSSES:
            is_named = names.LOSS.search(scope.qualified_name) or scope.name in names.STEPS
            if not (is_named or "y_true" in scope.text or re.search(r"def \w*loss", scope.code)):
                return clues - _ONLY_IN_LOSSES
        return clues

    @cached_property
    def _numpy_name(self) -> re.Pattern[str]:
        aliases = "|".join({"numpy", *re.findall(r"numpy as (\w+)", self._module.source.code)})
        return re.compile(rf"\b(?:{aliases})\b")

    def _layer_clues(self, call: Function, owner: Class) -> Iterable[Clue]:
        lineage = self._classes.of(owner)
        if not lineage.is_layer:
            return ()
        takes_mask = "mask" in call.parameters
        declares = lineage.flag or lineage.has_compute_mask
        if not (takes_mask or declares):
            return ()
        if not takes_mask and any("mask" in name for name in call.parameters):
            # It is handed its masks, so only the fate of the time axis is in question.
            return [Clue.DECLARES, Clue.TOUCHES_TIME] if _CUTS_TIME.search(call.code) else []
        helpers = (m for m in owner.methods.values() if f".{m.name}(" in owner.text)
        called = set(re.findall(r"\w+(?=\()", owner.text)) & self._module.bindings.keys()
        local = (
            b for name in called for b in self._module.bindings[name] if isinstance(b, Function)
        )
        code = "\n".join(
            s.code for s in (call, *helpers, *local) if s.name not in ("__init__", "build")
        )
        is_composite = has_any(owner.text, CONSUMERS) or len(lineage.outlines) > 1
        present = {
            Clue.TAKES_MASK: takes_mask,
            Clue.DECLARES: declares,
            Clue.UNDECLARED: not declares,
            Clue.HAS_CONSUMER: is_composite,
            Clue.TESTS_MASK: takes_mask and _TESTS_MASK.search(code),
            Clue.TOUCHES_TIME: is_composite or "1D(" in owner.text or _TIME.search(code),
        }
        return [clue for clue, is_there in present.items() if is_there]

    def _near_keras_masks(self) -> list[Scope]:
        code = self._module.source.code
        imported = self._imported_makers() if has_any(code, CONSUMERS) else []
        if not (imported or has_any(code, (*KERAS_MASK_SOURCES, "compute_mask"))):
            return []

        @cache
        def makes(scope: Scope) -> bool:
            return _makes_mask(scope) or any(f"{name}(" in scope.code for name in imported)

        def is_seed(scope: Scope) -> bool:
            owner = scope.owner if isinstance(scope, Function) else None
            if owner and scope.name in ("call", "build", "__init__", "compute_loss"):
                return any(makes(base) for base in self._classes.of(owner).outlines)
            if scope is self._module and "(" not in scope.code:
                return False
            is_shared = makes(self._module) and has_any(scope.code, CONSUMERS)
            return (
                makes(scope) or is_shared or bool(owner and "self." in scope.code and makes(owner))
            )

        seeds = self._with_callers(is_seed)
        users = {
            s.owner for s in seeds if isinstance(s, Function) and s.name in ("__init__", "build")
        }
        return seeds + [
            owner.methods["call"] for owner in users if owner and "call" in owner.methods
        ]

    def _imported_makers(self) -> list[str]:
        """Names from the project's other files that have Keras attach a mask."""
        module, found = self._module, []
        for name, bindings in module.bindings.items():
            if isinstance(bindings[-1], Import) and _BUILDS_INPUTS.search(name):
                for use in set(re.findall(rf"{re.escape(name)}[\w.]*(?=\()", module.source.code)):
                    parts = tuple(use.split("."))
                    if _BUILDS_INPUTS.search(parts[-1]):
                        target = self._classes.project.resolve(module, parts, bindings[-1].line + 1)
                        if isinstance(target, Function | Class) and _makes_mask(target):
                            found.append(use)
        return found


def _makes_mask(scope: Scope) -> bool:
    method = scope.methods.get("compute_mask") if isinstance(scope, Class) else None
    return bool(
        "Masking(" in scope.text
        or _ASKS_FOR_MASK.search(scope.text)
        or (method and has_any(method.code, _OWN_MASK))
    )
