"""Which code behind a layer or a loss is the user's, and where it is written."""

import inspect
import linecache
import os
from annotationlib import Format
from functools import partial
from pathlib import Path
from typing import Any

from masklint.finding import Finding, Span
from masklint.runtime.subjects.framework import is_from_keras, loaded

_CELL = ":cell "


def signature_of(function: Any) -> inspect.Signature:
    """Also where an annotation names something that is imported for type checkers alone."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def users_function(thing: Any, *methods: str) -> Any:
    """The first of the thing's `methods` that is not Keras' own, or the function it wraps."""
    candidates: list[Any] = [getattr(type(thing), method, None) for method in methods]
    # Lambda, a routine and the wrappers of losses hold a function. A loss may also be one.
    held = getattr(thing, "__dict__", {})
    candidates += [held.get(name) for name in ("function", "fn", "_fn", "routine")]
    for candidate in [*candidates, thing]:
        function = inspect.unwrap(candidate.func if isinstance(candidate, partial) else candidate)
        if hasattr(function, "__code__") and not is_from_keras(function):
            return function
    return None


def placed_at(finding: Finding, function: Any) -> Finding:
    """The finding, pointing at the line that defines `function` if there is one."""
    if function is None:
        return finding
    code = function.__code__
    line = code.co_firstlineno
    while linecache.getline(code.co_filename, line).lstrip().startswith("@"):
        line += 1
    text = linecache.getline(code.co_filename, line).rstrip()
    column = len(text) - len(text.lstrip()) + 1
    path, cell = _file_and_cell(code.co_filename)
    return finding._replace(path=path, span=Span(line, column, line, len(text) + 1, cell))


def cell_file(notebook: str, cell: int) -> str:
    """The file name that a notebook's cell is compiled under."""
    return f"{notebook}{_CELL}{cell}"


def source_place(file: str, line: int | None) -> str:
    path, cell = _file_and_cell(file)
    return f"{path}:{f'cell {cell}:' * (cell is not None)}{line}"


def is_installed(file: str) -> bool:
    """Whether the file is Python's own, ours, or a package's that pip has installed."""
    is_ours = file.startswith(str(Path(__file__).parents[2]) + os.sep)
    is_standard = file.startswith(("<frozen", os.path.dirname(os.__file__) + os.sep))
    return is_ours or is_standard or "site-packages" in file or "dist-packages" in file


def _file_and_cell(file: str) -> tuple[str, int | None]:
    shell = (ipython := loaded("IPython")) and ipython.get_ipython()
    if shell and (label := getattr(shell.compile, "format_code_name", lambda _: None)(file)):
        return " ".join(label), None  # A live notebook's, such as "Cell In[3]".
    path, _, cell = file.partition(_CELL)
    inside = os.path.abspath(path).startswith(os.getcwd() + os.sep)
    return os.path.relpath(path) if inside else path, int(cell) if cell else None
