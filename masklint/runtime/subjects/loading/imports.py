"""Act on a module once the user's code has imported it."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


@contextmanager
def after_import(actions: Mapping[str, Callable[[Any], None]]) -> Iterator[None]:
    """We must not import Keras first: a script may choose its backend, or hide the GPU."""
    waiting = dict(actions)

    class Finder:
        def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
            if (action := waiting.pop(name, None)) is None:
                return None
            try:
                spec = find_spec(name)  # By the other finders, since we now decline.
            finally:
                waiting[name] = action  # The script may only be asking whether it is installed.
            if spec and spec.loader:
                execute = spec.loader.exec_module

                def exec_module(module: ModuleType) -> None:
                    execute(module)
                    action(sys.modules[name])

                vars(spec.loader)["exec_module"] = exec_module
            return spec

    for name in [name for name in actions if sys.modules.get(name)]:
        waiting.pop(name)(sys.modules[name])
    finder: Any = Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
