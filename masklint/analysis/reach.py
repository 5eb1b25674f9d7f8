"""What each function may do, by its own words and those of whatever it names."""

import ast
from collections.abc import Iterator
from functools import cached_property

from masklint.analysis.index.classes import Classes, Lineage
from masklint.analysis.index.outline import (
    Class,
    Function,
    Import,
    Module,
    Scope,
    Variable,
)
from masklint.analysis.index.project import Package
from masklint.analysis.neighbours import Neighbours
from masklint.analysis.operations.registry import (
    MAKES_MASK,
    PADS,
    REDUCES,
    SCORES,
)
from masklint.analysis.words import (
    KERAS_MASK,
    LAYER,
    MODEL,
    NAMES_MASK,
    STARTS_MODEL,
    compares,
    known_words,
    makes_keras_mask,
    names_mask,
    traits_of_words,
)

# What an object that is made in one place can bring to a function that only names it.
_OF_OBJECTS = SCORES | KERAS_MASK | LAYER | STARTS_MODEL | MODEL | PADS
_OBJECTS = (ast.Call, ast.Lambda, ast.Dict, ast.List)


class Reach:
    def __init__(self, module: Module, classes: Classes) -> None:
        self.module, self.classes = module, classes
        self.neighbours = Neighbours(module, classes.project)
        self._own: dict[Scope, int] = {}
        self._reached: dict[Scope, int] = {}
        self._makers: dict[Scope, bool] = {}
        self._aliases: dict[Module, dict[str, int]] = {}
        self._definitions: dict[Module, dict[str, list[Scope]]] = {}
        self._methods: dict[Class, list[tuple[str, Function]]] = {}

    @cached_property
    def _functions(self) -> list[Scope]:
        return [self.module, *(one for one in self.module.scopes if isinstance(one, Function))]

    @cached_property
    def _file_traits(self) -> int:
        traits = KERAS_MASK * makes_keras_mask(self.module.source.code)
        for scope in self._functions:
            traits |= self._traits(scope)
        return traits

    @cached_property
    def _is_keras(self) -> bool:
        return "keras" in self.module.source.code or "*" in self.module.bindings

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

    def _traits(self, scope: Scope) -> int:
        if scope not in self._own:
            code = scope.code
            traits = traits_of_words(scope.words) & ~KERAS_MASK | MAKES_MASK * compares(code)
            traits |= self._of_aliases(scope.words, scope.module)
            parameters = scope.parameters if isinstance(scope, Function) else ()
            if "ask" in scope.text or "pad" in scope.text:
                traits |= NAMES_MASK * (names_mask(scope.words) or names_mask(parameters))
                traits |= KERAS_MASK * makes_keras_mask(scope.text if "mask_zero" in code else code)
            self._own[scope] = traits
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
                    brings = -1 if method.name == "__call__" else _OF_OBJECTS & ~SCORES
                    traits |= self._reach(method) & brings
        else:
            self._reached[scope] = traits = self._traits(scope)
            for named in self._named(scope.words, scope):
                is_object = isinstance(named, Module) or named.name in ("__init__", "build")
                traits |= self._reach(named) & (_OF_OBJECTS if is_object else -1)
            if scope.module is self.module and not self._imported_makers.isdisjoint(scope.words):
                traits |= KERAS_MASK
        self._reached[scope] = traits
        return traits

    def _of_aliases(self, words: set[str], module: Module) -> int:
        """The traits of operations under other names, as after `import reduce_mean as avg`."""
        if module not in self._aliases:
            self._aliases[module] = _aliases_in(module)
        traits = 0
        for name, own in self._aliases[module].items():
            if name in words:
                traits |= own
        return traits

    def _named(self, words: set[str], scope: Scope) -> Iterator[Scope]:
        """The functions and classes of its own file that these words may stand for."""
        if scope.module not in self._definitions:
            self._definitions[scope.module] = _definitions_in(scope.module)
        definitions = self._definitions[scope.module]
        for name in sorted(words & definitions.keys()):
            yield from definitions[name]
        if isinstance(scope, Function) and scope.owner and "self" in words:
            for word, method in self._methods_of(scope.owner):
                if word in words:
                    yield method

    def _methods_of(self, outline: Class) -> list[tuple[str, Function]]:
        """Each method with the word that names it. Any use of `self` may lead to the set-up."""
        if outline not in self._methods:
            self._methods[outline] = [
                ("self" if name in ("__init__", "build") else f".{name}", method)
                for base in _local_lineage(outline)
                for name, method in base.methods.items()
            ]
        return self._methods[outline]


def _aliases_in(module: Module) -> dict[str, int]:
    known, found = known_words(), dict[str, int]()
    for name, bindings in module.bindings.items():
        for binding in bindings:
            if isinstance(binding, Variable) and isinstance(binding.value, ast.Attribute):
                word = binding.value.attr
            else:
                word = binding.parts[-1] if isinstance(binding, Import) and binding.parts else ""
            if traits := known.get(f".{word}"):
                found[name] = found.get(name, 0) | traits
    return found


def _definitions_in(module: Module) -> dict[str, list[Scope]]:
    """For each name, the scopes that make it. The module's own code makes a global object."""
    found: dict[str, list[Scope]] = {}
    for name, bindings in module.bindings.items():
        for binding in bindings[-2:]:
            if isinstance(binding, Function | Class):
                found.setdefault(name, []).append(binding)
            elif isinstance(binding, Variable) and isinstance(binding.value, _OBJECTS):
                found.setdefault(name, []).append(module)
    return found


def _local_lineage(outline: Class) -> list[Class]:
    """A class and those of its ancestors that its own file defines."""
    found, bindings = [outline], outline.module.bindings
    for one in found:
        bases = (bindings.get(base.id, ()) for base in one.node.bases if isinstance(base, ast.Name))
        found += [
            b for options in bases for b in options if isinstance(b, Class) and b not in found
        ]
    return found
