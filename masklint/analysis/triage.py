"""Decides from words alone which functions are worth following.

In doubt the answer is to follow. tests/linter/test_triage.py checks that switching triage off
changes no finding.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import cached_property

from masklint.analysis import heuristics
from masklint.analysis.index.classes import Classes, Lineage
from masklint.analysis.index.outline import (
    Class,
    Function,
    Import,
    Module,
    Scope,
    Variable,
    statements_in,
    words_in,
)
from masklint.analysis.index.project import Package
from masklint.analysis.neighbours import NearbyPadding, Neighbours
from masklint.analysis.operations.registry import APPLIES, MAKES_MASK, PADS, REDUCES, SCORES
from masklint.analysis.words import (
    HAS_MASK,
    KERAS_MASK,
    LAYER,
    MODEL,
    NAMES_MASK,
    STARTS_MODEL,
    compares,
    known_words,
    makes_keras_mask,
    mask_words,
    traits_of_words,
)

# What an object that is made in one place can bring to a function that only names it.
_OF_OBJECTS = SCORES | KERAS_MASK | LAYER | STARTS_MODEL | MODEL | PADS


class Triage:
    """What the functions of one module, and whatever they call, may do."""

    def __init__(self, module: Module, classes: Classes) -> None:
        self.module, self.classes = module, classes
        self.neighbours = Neighbours(module, classes.project)
        self._own: dict[Scope, int] = {}
        self._reached: dict[Scope, int] = {}
        self._makers: dict[Scope, bool] = {}

    @cached_property
    def _file_traits(self) -> int:
        code = self.module.source.code
        traits = traits_of_words(words_in(code.encode(errors="replace")))
        return traits & ~KERAS_MASK | KERAS_MASK * makes_keras_mask(code)

    @cached_property
    def _is_keras(self) -> bool:
        return "keras" in self.module.source.code or "*" in self.module.bindings

    @cached_property
    def nearby_paddings(self) -> list[NearbyPadding]:
        """Where the data of a model in this module may be padded."""
        traits = self._file_traits if self._is_keras else 0
        may_start = traits & (STARTS_MODEL | KERAS_MASK) or traits & (LAYER | PADS) == LAYER | PADS
        if not may_start:
            return []
        traits = self._traits(self.module) | self._defined_traits
        is_model = traits & (MODEL | PADS) or any(
            "Model" in self.module.text_of(base) and "PreTrained" not in self.module.text_of(base)
            for scope in self.module.children
            for base in getattr(scope.node, "bases", ())
        )
        return self.neighbours.paddings() if is_model and traits & LAYER else []

    @cached_property
    def _defined_traits(self) -> int:
        """The traits of the module's functions, without their docstrings."""
        traits = 0
        for scope in self.module.scopes:
            traits |= self._traits(scope) if isinstance(scope, Function) else 0
        return traits

    @cached_property
    def follows_data(self) -> bool:
        return bool(self.nearby_paddings)

    @cached_property
    def _imported_makers(self) -> set[str]:
        """The names that the module imports from files which have Keras attach a mask."""
        if not (self._is_keras and self._file_traits & (LAYER | MODEL | REDUCES)):
            return set()
        project, found = self.classes.project, set()
        for name, bindings in self.module.bindings.items():
            for binding in bindings if name == "*" else bindings[-1:]:
                if isinstance(binding, Import) and self.neighbours.may_lead_to(
                    binding, makes_keras_mask
                ):
                    found |= self._makers_among(name, project.followed(binding))
        return found

    def _makers_among(self, name: str, target: object) -> set[str]:
        if isinstance(target, Function | Class):
            return {name} if self._makes_keras_mask(target) else set()
        module = self.classes.project.module_of(target) if isinstance(target, Package) else None
        inner = (
            {one.name for one in module.children if self._makes_keras_mask(one)} if module else ()
        )
        return {spelling for one in inner for spelling in (one, f".{one}")}

    def _makes_keras_mask(self, scope: Function | Class) -> bool:
        if scope not in self._makers:
            is_near = makes_keras_mask(scope.module.source.code)
            self._makers[scope] = is_near and bool(self._reach(scope) & KERAS_MASK)
        return self._makers[scope]

    def makes_keras_masks(self, lineage: Lineage) -> bool:
        return any(
            self._makes_keras_mask(one)
            or (
                one.module is self.module
                and self._imported_makers
                and self._reach(one) & KERAS_MASK
            )
            for one in lineage.outlines
        )

    def is_worth_following(self, scope: Scope) -> bool:
        if (
            isinstance(scope, Function)
            and scope.owner
            and self._is_layers_method(scope, scope.owner)
        ):
            return True
        if self._file_traits & KERAS_MASK or self._imported_makers or self.follows_data:
            wanted = KERAS_MASK | (STARTS_MODEL | MODEL | PADS) * self.follows_data
            if self._reach(scope) & wanted:
                return True
        if self._is_loss(scope):
            traits = self._reach(scope)
            uses_numpy = traits & REDUCES and "numpy" in self.module.source.code
            return bool(traits & HAS_MASK or uses_numpy or self._calls_imported(scope.words, scope))
        return bool(
            self._traits(scope) & HAS_MASK or self._reach(scope) & HAS_MASK
        ) and self._may_misuse_mask(scope)

    def _is_layers_method(self, method: Function, owner: Class) -> bool:
        if method.name == "compute_mask":
            return "not" in method.code or bool(self._traits(method) & MAKES_MASK)
        if method.name != "call" or not (lineage := self.classes.of(owner)).is_layer:
            return False
        is_declared = "mask" in method.parameters or lineage.flag or lineage.has_compute_mask
        return bool(is_declared) or self.makes_keras_masks(lineage)

    def _is_loss(self, scope: Scope) -> bool:
        if not isinstance(scope, Function):
            return False
        names = (
            [scope.qualified_name, *(one.name for one in scope.children)]
            if "def " in scope.code
            else [scope.qualified_name]
        )
        return (
            any(heuristics.is_loss(name) or heuristics.is_metric(name) for name in names)
            or "y_true" in scope.text
        )

    def _may_misuse_mask(self, scope: Scope) -> bool:
        """Whether a mask may be applied to values or counted, and something then be reduced."""
        traits = self._reach(scope)
        if not (traits & (REDUCES | STARTS_MODEL) or "*" in scope.code or traits & APPLIES):
            return False
        tainted = mask_words(scope.text)
        is_made = False  # A mask is seen being made, so its shape and its sense are known.
        for text, targets in _statements_of(scope):
            words = words_in(text.encode(errors="replace"))
            own = traits_of_words(words)
            helpers = 0
            for helper in self._named(words, scope):
                helpers |= self._reach(helper)
            makes = (own | helpers) & MAKES_MASK or compares(text)
            if not (makes or helpers & NAMES_MASK or not tainted.isdisjoint(words)):
                continue
            is_made |= bool(makes)
            is_applied = (own | helpers) & APPLIES or "*" in text.replace("**", "") or "&" in text
            if traits & REDUCES and (
                is_applied
                or (is_made and (own | helpers) & REDUCES)
                or "/" in text
                or traits & SCORES
            ):
                return True
            if (is_made and "mask" in text and traits & STARTS_MODEL) or (
                is_applied and self._calls_imported(scope.words, scope)
            ):
                return True
            tainted |= words_in(targets.encode(errors="replace")) - {"self"}
        return False

    def _calls_imported(self, words: set[str], scope: Scope) -> bool:
        """Whether it calls a function in another of the project's files that masks or reduces."""
        module, project = scope.module, self.classes.project
        for name in sorted(words & module.bindings.keys()):
            binding = module.bindings[name][-1]
            if not isinstance(binding, Import) or name[0].isupper() or project.is_library(binding):
                continue
            targets = [project.followed(binding)]
            if isinstance(targets[0], Package):
                used = (word[1:] for word in sorted(words) if f"{name}{word}(" in scope.code)
                targets = [project.member(targets[0], one) for one in used]
            if any(
                isinstance(one, Function) and self._reach(one) & (REDUCES | MAKES_MASK)
                for one in targets
            ):
                return True
        return "*" in module.bindings

    def may_make_facts(self, function: Function) -> bool:
        """Whether a call is worth following although its arguments are of no interest."""
        if function.end_line - function.body[-1].lineno < 4 and len(function.body) < 4:
            return True
        if self.follows_data and (
            self._reach(function) & (PADS | LAYER | MODEL)
            or function.module in self.neighbours.importers
            or self.neighbours.may_pad(function.module)
        ):
            return True
        traits = self._reach(function)
        is_short = (
            function.code.count("\n") < 25 or "mask" in function.name or "pad" in function.name
        )
        return bool(traits & (SCORES | KERAS_MASK) or (is_short and (traits & (HAS_MASK | LAYER))))

    def bears_on_masks(self, method: Function, statement: ast.stmt) -> bool:
        """Whether the value that a statement gives an attribute is worth working out."""
        text = method.module.text_of(statement)
        is_local = isinstance(getattr(statement, "value", None), ast.Name)
        traits = (
            self._reach(method)
            if is_local
            else traits_of_words(words_in(text.encode(errors="replace")))
        )
        return bool(traits & (SCORES | REDUCES)) or heuristics.is_loss(text.partition("=")[0])

    def _traits(self, scope: Scope) -> int:
        if scope not in self._own:
            code = scope.code
            traits = traits_of_words(scope.words) & ~KERAS_MASK
            if "ask" in scope.text or "pad" in code:
                names = (*scope.words, *(scope.parameters if isinstance(scope, Function) else ()))
                is_named = any(
                    (heuristics.mask_evidence(name) or 0) > heuristics.Evidence.VAGUE
                    for name in names
                    if "ask" in name or "pad" in name
                )
                traits |= NAMES_MASK * is_named | KERAS_MASK * makes_keras_mask(
                    scope.text if "mask_zero" in code else code
                )
            self._own[scope] = traits | MAKES_MASK * compares(code)
        return self._own[scope]

    def _reach(self, scope: Scope) -> int:
        """The traits of a scope and of whatever it names in its own file, however indirectly."""
        if scope in self._reached:
            return self._reached[scope]
        if isinstance(scope, Class):
            self._reached[scope] = traits = KERAS_MASK * (
                "compute_mask" in scope.methods
                and makes_keras_mask(scope.methods["compute_mask"].text)
            )
            for base in _local_lineage(scope):
                for method in base.methods.values():
                    traits |= self._reach(method) & (
                        _OF_OBJECTS if method.name != "__call__" else -1
                    )
        else:
            self._reached[scope] = traits = self._traits(scope)
            for named in self._named(scope.words, scope):
                is_object = isinstance(named, Module) or named.name in ("__init__", "build")
                traits |= self._reach(named) & (_OF_OBJECTS if is_object else -1)
            traits |= self._aliased(scope)
        self._reached[scope] = traits
        return traits

    def _aliased(self, scope: Scope) -> int:
        """The traits of operations under other names, as after `import reduce_mean as average`."""
        traits, bindings = 0, scope.module.bindings
        for name in scope.words & bindings.keys():
            binding = bindings[name][-1]
            real = binding.parts[-1:] if isinstance(binding, Import) else ()
            if isinstance(binding, Variable) and isinstance(binding.value, ast.Attribute):
                real = (binding.value.attr,)
            traits |= known_words().get(f".{real[0]}", 0) if real else 0
        is_imported = scope.module is self.module and not self._imported_makers.isdisjoint(
            scope.words
        )
        return traits | KERAS_MASK * is_imported

    def _named(self, words: set[str], scope: Scope) -> Iterator[Scope]:
        """The functions and classes of its own file that these words may stand for."""
        module = scope.module
        for name in sorted(words & module.bindings.keys()):
            for binding in module.bindings[name][-2:]:
                if isinstance(binding, Function | Class):
                    yield binding
                elif isinstance(binding, Variable) and isinstance(
                    binding.value, ast.Call | ast.Lambda | ast.Dict | ast.List
                ):
                    yield module
        if isinstance(scope, Function) and scope.owner and "self" in words:
            for outline in _local_lineage(scope.owner):
                for name, method in outline.methods.items():
                    if f".{name}" in words or name in ("__init__", "build"):
                        yield method

    def users_of(self, names: Iterable[str], module: Module) -> list[Scope]:
        """The functions of a module that name one of `names`, or name something that does."""
        scopes: list[Scope] = [module, *(one for one in module.scopes if isinstance(one, Function))]
        found: dict[Scope, None] = {}
        wanted = {spelling for name in names for spelling in (name, f".{name}")}
        for _ in range(3 if self.follows_data else 1):
            new = [one for one in scopes if one not in found and not wanted.isdisjoint(one.words)]
            for scope in new:
                owner = scope.owner if isinstance(scope, Function) else None
                found.update(dict.fromkeys([scope, *(_holders(scope, owner) if owner else ())]))
                name = owner.name if owner else scope.name
                wanted |= {name, f".{name}"} if name else set()
        return list(found)


def _holders(method: Scope, owner: Class) -> Iterator[Function]:
    """The other methods that read an attribute which this one sets."""
    attributes = {
        f".{name}"
        for name, setters in owner.setters.items()
        if any(one is method for one, _ in setters)
    }
    for other in owner.methods.values():
        if other.name not in ("get_config", "build") and not attributes.isdisjoint(other.words):
            yield other


def _statements_of(scope: Scope) -> Iterator[tuple[str, str]]:
    """The text of each simple statement, and of what it assigns to."""
    pending = [scope.body]
    while pending:
        for node in statements_in(pending.pop()):
            if isinstance(node, ast.FunctionDef) and scope.parent:
                pending.append(node.body)
            elif not isinstance(getattr(node, "value", None), ast.Constant | None):
                text = scope.module.text_of(node)
                yield (
                    text,
                    "" if isinstance(node, ast.Return | ast.Expr) else text.partition("=")[0],
                )


def _local_lineage(outline: Class) -> list[Class]:
    """A class and those of its ancestors that its own file defines."""
    found, bindings = [outline], outline.module.bindings
    for one in found:
        bases = (bindings.get(base.id, ()) for base in one.node.bases if isinstance(base, ast.Name))
        found += [
            b for options in bases for b in options if isinstance(b, Class) and b not in found
        ]
    return found
