"""A function's source, and running the function as if that source were different."""

import ast
import inspect
import linecache
import sysconfig
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType
from typing import Any
from unittest.mock import patch

from masklint.runtime.subjects.framework import is_from_keras

_KEEP_CLOSURE = "if False: _masklint_closure = "


def is_editable(function: Any) -> bool:
    """Whether it is the user's to change, and not part of an installed package."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or is_from_keras(function):
        return False
    is_installed = {"site-packages", "dist-packages"} & set(
        code.co_filename.replace("\\", "/").split("/")
    )
    return not is_installed and not code.co_filename.startswith(sysconfig.get_path("stdlib"))


def parse(text: str) -> ast.FunctionDef:
    [definition] = ast.parse(text).body
    if not isinstance(definition, ast.FunctionDef):
        raise SyntaxError("not a function")
    return definition


@dataclass(frozen=True)
class Function:
    function: Any
    text: str
    tree: ast.FunctionDef

    @classmethod
    def of(cls, function: Any) -> Function | None:
        """None for a lambda, and where the source cannot be had."""
        if function is None or not is_editable(function):
            return None
        try:
            text = textwrap.dedent(inspect.getsource(function)).partition(_KEEP_CLOSURE)[0]
            tree = parse(text)
        except OSError, SyntaxError, TypeError, ValueError:
            return None
        is_block = tree.body[0].lineno > tree.lineno
        return cls(function, text, tree) if is_block and tree.name == function.__name__ else None

    @property
    def title(self) -> str:
        return str(self.function.__qualname__.rpartition(">.")[2])

    def source(self, node: ast.AST) -> str:
        return ast.get_source_segment(self.text, node) or ""

    def rewritten(self, node: ast.AST, rule: Callable[[ast.AST], str | None]) -> str:
        """The node's source, with the outermost parts that `rule` has new text for replaced."""
        lines, edits = self.text.encode().splitlines(keepends=True), []

        def offset(line: int, column: int) -> int:
            return sum(map(len, lines[: line - 1])) + column

        def span(part: Any) -> tuple[int, int]:
            return offset(part.lineno, part.col_offset), offset(
                part.end_lineno, part.end_col_offset
            )

        def visit(part: ast.AST) -> None:
            if isinstance(part, ast.expr) and (new := rule(part)) is not None:
                edits.append((*span(part), new))
            elif not isinstance(part, ast.JoinedStr):
                for child in ast.iter_child_nodes(part):
                    visit(child)

        visit(node)
        (start, end), text = span(node), self.text.encode()
        for first, last, new in sorted(edits, reverse=True):
            text = text[:first] + new.encode() + text[last:]
            end += len(new.encode()) - (last - first)
        return text[start:end].decode()

    @contextmanager
    def running(self, text: str, names: Mapping[str, Any]) -> Iterator[None]:
        """Calls of the function run `text`, with these globals added. New parameters are None."""
        function = self.function
        tree = parse(text)
        text, code = _compiled(text, function.__code__.co_freevars)
        before = function.__code__, function.__defaults__
        added = (None,) * (len(tree.args.args) - len(self.tree.args.args))
        # AutoGraph, and a later cure, read the source again.
        source = {code.co_filename: (len(text), None, text.splitlines(True), code.co_filename)}
        missing = names.keys() - function.__globals__.keys()
        function.__globals__.update({name: names[name] for name in missing})
        try:
            function.__code__, function.__defaults__ = code, (*(before[1] or ()), *added) or None
            with patch.dict(linecache.cache, source):
                yield
        finally:
            function.__code__, function.__defaults__ = before
            for name in missing:
                del function.__globals__[name]


def _compiled(text: str, closure: tuple[str, ...]) -> tuple[str, CodeType]:
    """New code fits a function only if it has the very same free variables."""
    tree = parse(text)
    indentation = text.splitlines()[tree.body[0].lineno - 1][: tree.body[0].col_offset]
    text += f"\n{indentation}{_KEEP_CLOSURE}[{', '.join(closure)}]"
    text = f"def outer({', '.join(closure)}):\n{textwrap.indent(text, '    ')}\n"
    code = compile(text, f"<edited by masklint {hash(text):x}>", "exec")
    for name in ("outer", tree.name):
        code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
    return text, code
