"""Run a script or a notebook as Python would, until it hands data to a model."""

import ast
import linecache
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import NoReturn
from unittest.mock import Mock

from masklint.errors import UsageError
from masklint.runtime.subjects.code import cell_file
from masklint.runtime.subjects.loading.files import run_users_code
from masklint.runtime.subjects.loading.stops import Stop, Stops


def run_script(
    path: str,
    parts: Mapping[int | None, str],
    arguments: Sequence[str],
    chosen: tuple[str, int] | None,
    arrive: Callable[[Stop], NoReturn],
) -> list[Stop]:
    """Calls `arrive` where training begins. If it never does, returns the other uses of a model.

    `parts` holds a script's text under None, or a notebook's cells as Python by their number.
    The process is the script's from then on: it has its `sys.argv`, its path and its `__main__`.
    """
    file, main = os.path.abspath(path), ModuleType("__main__")
    sys.argv, sys.modules["__main__"] = [path, *arguments], main
    sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    if None in parts:
        main.__file__ = file
    else:  # As in Jupyter.
        os.chdir(os.path.dirname(file))
        shell = Mock(name="shell")  # Magics and commands that are run through it do nothing.
        vars(main).update(display=lambda *things, **_: print(*things), get_ipython=lambda: shell)

    def run() -> None:
        try:
            for cell, text in parts.items():
                name = file if cell is None else cell_file(file, cell)
                tree = ast.parse(text, name) if cell is None else _parse_cell(text, name)
                exec(compile(tree, name, "exec", dont_inherit=True), vars(main))
        except SystemExit as ending:
            if ending.code not in (None, 0):
                raise

    stops = Stops(chosen, arrive)
    with stops.watching():
        try:
            run_users_code(path, run)
        except UsageError as error:
            used = next((kind for kind, passed in stops.passed.items() if passed), None)
            hint = f". To stop earlier, at its first `{used}`, pass --at {used}" * bool(used)
            raise UsageError(f"{error}{hint}") from error.__cause__
    if chosen:
        count = stops.counts[chosen[0]]
        times = {0: "never", 1: "only once"}.get(count, f"only {count} times")
        raise UsageError(f"{path} ran to its end, and called `{chosen[0]}` {times}")
    if not any(stops.passed.values()):
        raise UsageError(
            f"{path} ran to its end, and neither trained a model nor called `evaluate` or "
            f"`predict`. If it only defines the model, name the function that builds it, "
            f"as in {path}:build"
        )
    return [stop for passed in stops.passed.values() for stop in passed]


def _parse_cell(text: str, name: str) -> ast.Module:
    """The text has one line more on top than the cell, and `_()` for a shell command's result."""
    lines = text.splitlines(keepends=True)[1:]
    linecache.cache[name] = len(text), None, lines, name  # For tracebacks, AutoGraph and findings.
    if not text.partition("\n")[0]:
        tree = ast.parse("".join(lines), name)
    else:  # The whole cell is indented.
        tree = ast.increment_lineno(ast.parse(text, name), -1)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and ast.unparse(node.value) == "_()":
            node.value = ast.copy_location(ast.List([], ast.Load()), node.value)
    return tree
