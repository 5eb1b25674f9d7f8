"""Resolves names across the project's files. Nothing is imported or run."""

import os
import re
import sys
from bisect import bisect_left
from functools import cache
from typing import NamedTuple

from masklint.analysis.index.outline import (
    Binding,
    Class,
    Function,
    Import,
    Module,
    Scope,
    Variable,
    dotted,
    is_conditional,
)
from masklint.analysis.keras.table import LAYERS, MERGE_FUNCTIONS
from masklint.errors import SourceError
from masklint.sources.document import Document
from masklint.sources.files import digest
from masklint.sources.source import Source
from masklint.sources.store import Digests, Store

_LIBRARIES = frozenset(
    {"keras", "keras_core", "tf_keras", "tensorflow", "torch", "jax", "numpy", "optax", "flax"}
    | {"theano", "scipy", "sklearn", "pandas", "matplotlib", "keras_preprocessing", "masklint"}
    | sys.stdlib_module_names
)
_KERAS_SPELLING = re.compile(
    r"(?:(?:tensorflow(?:\.compat\.v[12]|\.python|\.contrib)?\.keras|tf_keras|keras_core|keras)"
    r"(?:\._tf_keras\.keras|\.src|\.api(?:\._v[12]\.keras)?)?"
    r"|tensorflow(?=\.(?:losses|metrics)\.[A-Z]))(?=\.|$)"
)
_KEPT_CHARACTERS = 2_500_000  # A tree takes about 25 times the memory of its text.
_KERAS_EXPORTS = (
    "backend",
    "layers",
    "losses",
    "models",
    "ops",
    "Input",
    "Layer",
    "Model",
    "Sequential",
)
_MAX_HOPS = 100


@cache
def _canonical(spelling: str) -> str:
    found = _KERAS_SPELLING.match(spelling)
    return "keras" + spelling[found.end() :] if found else spelling


class External(NamedTuple):
    """A name in a library, as it was imported."""

    spelling: str

    @property
    def name(self) -> str:
        """With every spelling of Keras turned into `keras`."""
        return _canonical(self.spelling)

    @property
    def library(self) -> str:
        return _canonical(self.spelling).partition(".")[0]

    @property
    def last(self) -> str:
        return self.spelling.rpartition(".")[2]


class Package(NamedTuple):
    """A module or folder that may lie at any of these paths, which have no suffix."""

    paths: tuple[str, ...]


Target = External | Package | Variable | Function | Class | None


class Modules:
    """Parsed files, shared by every file that one process checks."""

    def __init__(self, store: Store | None = None) -> None:
        self.store = store or Store()
        self._loaded: dict[str, tuple[str, Module | SourceError]] = {}
        self._characters = 0

    def has(self, path: str) -> bool:
        return path in self._loaded

    def load(self, path: str) -> tuple[str, Module | SourceError]:
        """The file's digest, and its outline or the reason it has none."""
        entry = self._loaded.pop(path, None)
        if entry is None:
            try:
                return self.put(path, self.store.read(path))
            except SourceError as error:
                entry = "", error.with_traceback(None)
        self._loaded[path] = entry  # The most recently used come last.
        return entry

    def put(self, path: str, raw: bytes) -> tuple[str, Module | SourceError]:
        self.forget(path)
        try:
            module = Module(Source(Document(path, raw)))
            self._loaded[path] = digest(raw), module
            self._characters += _size(module)
        except SourceError as error:
            self._loaded[path] = digest(raw), error.with_traceback(None)
        return self._loaded[path]

    def forget(self, path: str) -> None:
        _, module = self._loaded.pop(path, ("", None))
        if isinstance(module, Module):
            self._characters -= _size(module)
            module.release()

    def trim(self) -> None:
        """Drop the least recently used. Only between files, since rules compare by identity."""
        while self._characters > _KEPT_CHARACTERS:
            self.forget(next(iter(self._loaded)))


def _size(module: Module) -> int:
    return len(module.source.code) + len(module.source.document.raw) // 10


class Project:
    """The project as one checked file sees it. `files` lists what the answers depended on."""

    def __init__(self, modules: Modules, roots: tuple[str, ...], root: str) -> None:
        self._modules, self._roots, self._root = modules, roots, root
        self._resolved: dict[Binding, Target] = {}
        self._members: dict[tuple[Package, str], Target] = {}
        self._names: dict[tuple[Scope, str, int], Target] = {}
        self._hops = 0
        self.files: Digests = {}

    def load(self, path: str) -> Module | SourceError:
        self.files[path], module = self._modules.load(path)
        return module

    def _may_exist(self, path: str) -> bool:
        missing = self._modules.store.missing_folder(path.rpartition(os.sep)[0] or os.sep)
        if missing:
            self.files[missing] = ""
        return not missing

    def mentioning(self, word: str) -> list[str]:
        """The paths of the project's files that hold a word."""
        if not self._root:
            return []
        search = self._modules.store.mentioning(self._root, word)
        self.files[search.key] = search.digest
        return search.paths

    def code_at(self, path: str) -> str:
        """A file's code, without parsing it. Empty if there is no such file."""
        store = self._modules.store
        self.files[path] = store.digest_of(path)
        return store.code(path) if self.files[path] else ""

    def files_for(self, importer: str, spelling: str) -> list[str]:
        """The files that a dotted name in an import, such as `..data.text`, may stand for."""
        name, folder = spelling.lstrip("."), os.path.dirname(importer)
        for _ in range(len(spelling) - len(name) - 1):
            folder = os.path.dirname(folder)
        if name == spelling and name.partition(".")[0] in _LIBRARIES:
            return []
        roots = dict.fromkeys((*self._roots, folder)) if name == spelling else [folder]
        relative, found = os.sep + name.replace(".", os.sep) if name else "", []
        for root in roots:
            stem = root.rstrip(os.sep) + relative
            if self._may_exist(f"{stem}.py"):
                found.append(f"{stem}.py")
                found += filter(self._may_exist, [f"{stem}{os.sep}__init__.py"])
        return found

    def is_library(self, statement: Import) -> bool:
        return not statement.level and statement.parts[0] in _LIBRARIES

    def starred(self, module: Module) -> list[External]:
        """The libraries whose names a module takes with `import *`."""
        sources = map(self.followed, module.bindings.get("*", ()))
        return [source for source in sources if isinstance(source, External)]

    def lookup(self, scope: Scope, name: str, line: int) -> Target:
        if (scope, name, line) not in self._names:
            self._names[scope, name, line] = self._lookup(scope, name, line)
        return self._names[scope, name, line]

    def resolve(self, scope: Scope, parts: tuple[str, ...], line: int) -> Target:
        """What a dotted name means on a line of a scope."""
        target = self._lookup(scope, parts[0], line) if parts else None
        for part in parts[1:]:
            target = self.member(target, part)
        return target

    def member(self, target: Target, name: str) -> Target:
        if isinstance(target, External):
            return External(f"{target.spelling}.{name}")
        if isinstance(target, Class):
            return self._choose(target.bindings.get(name, []), sys.maxsize)
        if not isinstance(target, Package):
            return None
        if (target, name) not in self._members:
            # An `__init__` that imports its own submodule asks this question again.
            inner = Package(tuple(os.path.join(path, name) for path in target.paths))
            self._members[target, name] = inner
            module = self.module_of(target)
            if module:
                inner = Package((os.path.join(os.path.dirname(module.path), name),))
                is_package = os.path.basename(module.path) == "__init__.py"
                self._members[target, name] = inner if is_package else None
                if name in module.bindings or not (is_package and self.module_of(inner)):
                    found = self._own(module, name, sys.maxsize)
                    self._members[target, name] = found or self._members[target, name]
        return self._members[target, name]

    def module_of(self, package: Package) -> Module | None:
        for path in package.paths:
            for file in (os.path.join(path, "__init__.py"), f"{path}.py"):
                module = self.load(file) if self._may_exist(file) else None
                if isinstance(module, Module):
                    return module
        return None

    def _lookup(self, start: Scope, name: str, line: int) -> Target:
        scope = start
        while scope.parent is not None:
            if name in scope.bindings and (scope is start or not isinstance(scope, Class)):
                return self._choose(scope.bindings[name], line)
            scope = scope.parent
        return self._own(scope, name, line, runs_later=scope is not start)

    def _own(self, scope: Scope, name: str, line: int, runs_later: bool = False) -> Target:
        bindings = scope.bindings.get(name, [])
        if not runs_later:  # In `class Dense(Dense)`, the base is whatever came before.
            bindings = [binding for binding in bindings if binding.line < line]
        if bindings:
            return self._choose(bindings, line)
        for star in reversed(scope.bindings.get("*", [])):
            source = self.followed(star)
            found = self.member(source, name)
            if isinstance(source, External):
                if isinstance(found, External) and _is_starred(found):
                    return found
            elif found and not (isinstance(found, Package) and not self.module_of(found)):
                return found
        return None

    def _choose(self, bindings: list[Binding], line: int) -> Target:
        """The binding in force: the nearest above that resolves, else the nearest below."""
        above = bisect_left(bindings, line, key=lambda binding: binding.line)
        candidates = bindings[max(above - 4, 0) : above][::-1] or bindings[:4]
        if not candidates:
            return None
        nearest = self.followed(candidates[0])
        if not is_conditional(candidates[0]):
            return nearest
        # `try` and `if` give alternatives, such as two spellings of Keras or a fallback of None.
        targets = [nearest, *map(self.followed, candidates[1:])]
        libraries = [target for target in targets if isinstance(target, External)]
        if libraries:
            return next((target for target in libraries if target.library == "keras"), libraries[0])
        if isinstance(nearest, Variable) and len(candidates) > 1:
            return next((target for target in targets if isinstance(target, Class)), None)
        return nearest

    def followed(self, binding: Binding) -> Target:
        if isinstance(binding, Function | Class):
            return binding
        if binding not in self._resolved and self._hops < _MAX_HOPS:
            self._resolved[binding] = None  # Ends a cycle of imports or aliases.
            self._hops += 1
            if isinstance(binding, Import):
                self._resolved[binding] = self._imported(binding)
            else:
                alias = dotted(binding.value) if binding.value else ()
                target = self.resolve(binding.scope, alias, binding.line)
                self._resolved[binding] = target or binding
            self._hops -= 1
        return self._resolved.get(binding)

    def _imported(self, statement: Import) -> Target:
        folder, parts = os.path.dirname(statement.scope.module.path), statement.parts
        target: Target
        if statement.level:
            for _ in range(statement.level - 1):
                folder = os.path.dirname(folder)
            target = Package((folder,))
        elif parts[0] in _LIBRARIES:
            return External(".".join(parts))
        else:
            roots = dict.fromkeys((*self._roots, folder))
            target, parts = (
                Package(tuple(os.path.join(root, parts[0]) for root in roots)),
                parts[1:],
            )
        # The dotted path of an import names files, whatever their packages' `__init__` binds.
        if len(parts) > 1:
            target = Package(tuple(os.path.join(path, *parts[:-1]) for path in target.paths))
        return self.member(target, parts[-1]) if parts else target


def _is_starred(name: External) -> bool:
    """Whether a star import of a library brings in this class or module."""
    if name.library != "keras":
        return name.library == "torch" and name.last == "nn"
    _, area, *inner = name.name.split(".")
    if not inner:
        return area in _KERAS_EXPORTS
    if area == "losses":
        return name.last == "Loss"
    if area in ("layers", "models", "engine"):
        return name.last in LAYERS or name.last == "Input" or name.last in MERGE_FUNCTIONS
    return False
