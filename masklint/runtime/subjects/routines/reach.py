"""Everything that a function can get at: through its closure, its globals and its attributes."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from masklint.runtime.subjects.code import is_installed
from masklint.runtime.subjects.state import holds_state, is_variable

_MOST_ITEMS = 10_000  # Longer lists and larger arrays are data, and are not remembered.
_MOST_BYTES = 64 * 2**20
_PLAIN = (int, float, str, bytes, type(None))


class Reach:
    """Follows the user's own code. Of a library it only notes that it is used."""

    def __init__(self, function: Any, *others: Any) -> None:
        self.holders: list[Any] = []  # Layers, variables, containers and objects' attributes.
        self.arrays: list[Any] = []  # NumPy's and JAX's.
        self.packages: set[str] = set()
        self._cells: list[CellType] = []
        self._globals: list[tuple[dict[str, Any], str]] = []
        seen: dict[int, Any] = {}
        pending = [function, *others]
        while pending:
            thing = pending.pop()
            if id(thing) not in seen and not isinstance(thing, _PLAIN):
                seen[id(thing)] = thing
                pending.extend(self._visit(thing))

    def _visit(self, thing: Any) -> Iterator[Any]:
        kind = type(thing)
        if issubclass(kind, ModuleType):
            self.packages.add(thing.__name__.partition(".")[0])
            return
        module = str((thing if issubclass(kind, (type, FunctionType)) else kind).__module__)
        self.packages.add(module.partition(".")[0])
        if isinstance(thing, FunctionType):
            yield from self._of_function(thing)
        elif isinstance(thing, MethodType):
            yield from (thing.__self__, thing.__func__)
        elif isinstance(thing, partial):
            yield from (thing.func, *thing.args, *thing.keywords.values())
        elif isinstance(thing, type):
            if not _is_library(module):
                yield from (*vars(thing).values(), *thing.__bases__)
        elif is_variable(thing):
            self.holders.append(thing)
        elif isinstance(thing, np.ndarray) or (
            module.startswith("jax") and hasattr(thing, "shape")
        ):
            self.arrays.append(thing)
        elif isinstance(thing, (dict, list, tuple, set)):
            if len(thing) <= _MOST_ITEMS:
                self.holders.append(thing)
                yield from list(thing.values() if isinstance(thing, dict) else thing)
        elif holds_state(kind):
            self.holders.append(thing)
            yield from (kind, *getattr(thing, "__dict__", {}).values())
        elif not _is_library(module) or issubclass(kind, SimpleNamespace):
            yield from (kind, getattr(thing, "__dict__", None))
        elif callable(thing):  # As `jax.jit` and `staticmethod` make.
            yield getattr(thing, "__wrapped__", None)

    def _of_function(self, function: FunctionType) -> Iterator[Any]:
        is_own = not _is_library(function.__globals__.get("__name__", ""))
        yield getattr(function, "__wrapped__", None)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It is still empty.
                contents = cell.cell_contents
                self._cells += [cell] * is_own
                yield contents if is_own or callable(contents) else None
        if not is_own:
            return
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        names, spaces = set(_names_in(function.__code__)), [function.__globals__]
        for space in spaces:
            for name in names & space.keys():
                self._globals.append((space, name))
                yield (value := space[name])
                is_module = isinstance(value, ModuleType) and not _is_library(value.__name__)
                if is_module and all(vars(value) is not known for known in spaces):
                    spaces.append(vars(value))

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Restore names and NumPy arrays. `state.preserved` does so for the holders."""
        with ExitStack() as stack:
            for space, name in self._globals:
                stack.callback(space.__setitem__, name, space[name])
            for cell in self._cells:
                stack.callback(setattr, cell, "cell_contents", cell.cell_contents)
            for array, values in self.numpy_copies():
                stack.callback(np.copyto, array, values)
            yield

    def numpy_copies(self) -> list[tuple[Any, Any]]:
        """Each array that could be changed in place, with its values as they are now."""
        plain = (array for array in self.arrays if type(array) is np.ndarray)
        return [(a, a.copy()) for a in plain if a.flags.writeable and a.nbytes <= _MOST_BYTES]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    is_built_in = file is None and package in sys.stdlib_module_names
    return package != "__main__" and (is_built_in or is_installed(str(file)))
