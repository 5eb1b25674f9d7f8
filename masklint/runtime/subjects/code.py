"""Which code behind a layer or a loss is the user's, and where it is written."""

from __future__ import annotations

import inspect
import linecache
import os
from functools import partial
from typing import Any

from masklint.finding import Finding, Span
from masklint.runtime.subjects.framework import is_from_keras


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
    inside = os.path.abspath(code.co_filename).startswith(os.getcwd() + os.sep)
    path = os.path.relpath(code.co_filename) if inside else code.co_filename
    return finding._replace(path=path, span=Span(line, column, line, len(text) + 1))
