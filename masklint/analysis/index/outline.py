"""The names that a module defines, from `ast`. Each part is worked out when first asked for."""

import ast
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from masklint.sources.source import Source
from masklint.sources.syntax import first_line

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_SIMPLE = frozenset({ast.Assign, ast.Expr, ast.Return, ast.AugAssign, ast.Import, ast.ImportFrom})
_SEPARATORS = bytes(b if b > 127 or chr(b).isalnum() or b in b"_." else 32 for b in range(256))
_COMMENT = re.compile(rb"""#[^"'\n]*\n""")  # With a quote after it, the sign may be in a string.
_DEFINITIONS = frozenset({ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef})


def statements_in(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Every statement of one scope in order, inside branches and loops too."""
    pending = block[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if type(statement) not in _SIMPLE and type(statement) not in _DEFINITIONS:
            for field in reversed(_BLOCKS):
                pending += getattr(statement, field, ())[::-1]


def dotted(node: ast.expr) -> tuple[str, ...]:
    """The parts of `a.b.c`, or nothing for any other expression."""
    parts: list[str] = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return (node.id, *reversed(parts)) if isinstance(node, ast.Name) else ()


def without_comments(code: bytes) -> bytes:
    return _COMMENT.sub(b"\n", code)


def words_in(code: bytes) -> set[str]:
    return set(code.translate(_SEPARATORS).replace(b".", b" .").decode(errors="replace").split())


class Import(NamedTuple):
    level: int
    parts: tuple[str, ...]
    scope: Scope
    line: int


class Variable(NamedTuple):
    value: ast.expr | None  # None when it is bound by a loop, unpacking or a parameter.
    scope: Scope
    line: int


class Scope:
    """A module, class or function: a block of statements and the names that it binds."""

    def __init__(self, module: Module, parent: Scope | None, body: list[ast.stmt]) -> None:
        self.module, self.parent, self.body = module, parent, body
        self.name, self.line, self.end_line = "", 1, 0

    @cached_property
    def text(self) -> str:
        return "\n".join(self.module.source.lines[self.line - 1 : self.end_line])

    @cached_property
    def code(self) -> str:
        """The text without signature and docstring, whose words mean nothing to triage."""
        if not isinstance(self, Function):
            return self.text
        first = self.body[0]
        is_docstring = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
        start = self.body[is_docstring and len(self.body) > 1].lineno
        return "\n".join(self.module.source.lines[start - 1 : self.end_line])

    @cached_property
    def qualified_name(self) -> str:
        outer = self.parent.qualified_name if self.parent else ""
        return f"{outer}.{self.name}" if outer else self.name

    @cached_property
    def children(self) -> list[Function | Class]:
        return [
            Class(self, node) if isinstance(node, ast.ClassDef) else Function(self, node)
            for node in statements_in(self.body)
            if isinstance(node, ast.ClassDef | FunctionNode)
        ]

    @cached_property
    def bindings(self) -> dict[str, list[Binding]]:
        """By name, in order of line. Star imports are under "*"."""
        found: dict[str, list[Binding]] = {}
        for name, binding in sorted(self._bound(), key=lambda pair: pair[1].line):
            found.setdefault(name, []).append(binding)
        return found

    def _bound(self) -> Iterator[tuple[str, Binding]]:
        yield from ((child.name, child) for child in self.children)
        for node in statements_in(self.body):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    parts = tuple(alias.name.split("."))
                    parts = parts if alias.asname else parts[:1]
                    yield alias.asname or parts[0], Import(0, parts, self, node.lineno)
            elif isinstance(node, ast.ImportFrom):
                package = tuple(node.module.split(".")) if node.module else ()
                for alias in node.names:
                    parts = package if alias.name == "*" else (*package, alias.name)
                    yield alias.asname or alias.name, Import(node.level, parts, self, node.lineno)
            elif isinstance(node, ast.Assign):
                yield from self._assigned(node.targets, node.value)
            elif isinstance(node, ast.AnnAssign) and node.value:
                yield from self._assigned([node.target], node.value)
            elif isinstance(node, ast.AugAssign | ast.For):
                yield from self._assigned([node.target], None)

    def _assigned(
        self, targets: Iterable[ast.expr], value: ast.expr | None
    ) -> Iterator[tuple[str, Binding]]:
        for target in targets:
            if isinstance(target, ast.Name):
                yield target.id, Variable(value, self, target.lineno)
            elif isinstance(target, ast.Tuple | ast.List):
                paired = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
                for index, part in enumerate(target.elts):
                    own = value.elts[index] if paired and isinstance(value, ast.Tuple) else None
                    yield from self._assigned([part], own)

    @cached_property
    def vocabulary(self) -> set[str]:
        """Parameters, attributes and callees: words that no comment or local name can change."""
        words = [self.qualified_name]
        for statement in [self.node] if isinstance(self, Function | Class) else self.body:
            for node in ast.walk(statement):
                if isinstance(node, ast.Attribute):
                    words.append(node.attr)
                elif isinstance(node, ast.arg | ast.keyword):
                    words.append(node.arg or "")
                elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                    words.append(node.func.id)
        return set(words)

    @cached_property
    def words(self) -> set[str]:
        """Every word of the code, found without the tree. Those after a dot keep the dot."""
        return words_in(without_comments(self.code.encode(errors="replace")))


class Function(Scope):
    def __init__(self, parent: Scope, node: FunctionNode) -> None:
        super().__init__(parent.module, parent, node.body)
        self.node, self.name = node, node.name
        self.line, self.end_line = node.lineno, node.end_lineno or node.lineno
        self.owner = parent if isinstance(parent, Class) else None

    @cached_property
    def parameters(self) -> list[str]:
        own = self.node.args
        return [parameter.arg for parameter in (*own.posonlyargs, *own.args, *own.kwonlyargs)]

    @cached_property
    def decorators(self) -> set[str]:
        called = (d.func if isinstance(d, ast.Call) else d for d in self.node.decorator_list)
        return {parts[-1] for parts in map(dotted, called) if parts}

    def reads(self, name: str) -> bool:
        return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(self.node))

    def assigns_if_none(self, name: str) -> bool:
        """Whether it makes a value of its own for a parameter that is None."""
        for node in statements_in(self.body):
            for test, statements in _choices(node):
                assigned = (s.targets[0] for s in statements if isinstance(s, ast.Assign))
                is_chosen = isinstance(node, ast.Assign) and f"{name} is not None" in test
                is_fallback = is_chosen and "else None" not in ast.unparse(node)
                if (f"{name} is None" in test or is_fallback) and (name,) in map(dotted, assigned):
                    return "None if" not in ast.unparse(statements[0])
        return False

    @property
    def takes_self(self) -> bool:
        return self.owner is not None and "staticmethod" not in self.decorators

    def _bound(self) -> Iterator[tuple[str, Binding]]:
        yield from ((name, Variable(None, self, self.line)) for name in self.parameters)
        yield from super()._bound()


def _choices(node: ast.stmt) -> Iterator[tuple[str, list[ast.stmt]]]:
    if isinstance(node, ast.If):
        yield ast.unparse(node.test), node.body
    elif isinstance(node, ast.Assign) and isinstance(node.value, ast.IfExp):
        yield ast.unparse(node.value.test), [node]


class Class(Scope):
    def __init__(self, parent: Scope, node: ast.ClassDef) -> None:
        super().__init__(parent.module, parent, node.body)
        self.node, self.name = node, node.name
        self.line, self.end_line = node.lineno, node.end_lineno or node.lineno

    @cached_property
    def methods(self) -> dict[str, Function]:
        return {child.name: child for child in self.children if isinstance(child, Function)}

    @cached_property
    def setters(self) -> dict[str, list[tuple[Function, ast.Assign | ast.AnnAssign]]]:
        """For each attribute of `self`, the statements that assign it."""
        found: dict[str, list[tuple[Function, ast.Assign | ast.AnnAssign]]] = {}
        for method in self.methods.values():
            for node in statements_in(method.body):
                if isinstance(node, ast.Assign | ast.AnnAssign):
                    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                    for target in (one for t in targets for one in getattr(t, "elts", (t,))):
                        if isinstance(target, ast.Attribute):
                            found.setdefault(target.attr, []).append((method, node))
        return found


class Module(Scope):
    def __init__(self, source: Source) -> None:
        super().__init__(self, None, source.tree.body)
        self.source, self.path = source, source.document.path

    @cached_property
    def text(self) -> str:
        """The code outside any definition, without imports: to import a name is not to use it."""
        lines: list[str] = []
        kept_from = 0
        for node in statements_in(self.body):
            is_import = isinstance(node, ast.Import | ast.ImportFrom)
            if type(node) in _DEFINITIONS or (is_import and ";" not in self.text_of(node)):
                first = first_line(node)
                lines += self.source.lines[kept_from : first - 1]
                kept_from = node.end_lineno or first
        return "\n".join(lines + self.source.lines[kept_from:])

    @cached_property
    def compiled_names(self) -> set[str]:
        """The names that stand in the arguments of any call of `compile`."""
        calls = (node for node in ast.walk(self.source.tree) if isinstance(node, ast.Call))
        parts = (ast.walk(call) for call in calls if getattr(call.func, "attr", "") == "compile")
        return {node.id for part in parts for node in part if isinstance(node, ast.Name)}

    @cached_property
    def mentions_torch(self) -> bool:
        return "torch" in self.source.code

    def text_of(self, node: ast.stmt | ast.expr) -> str:
        """The whole lines that a node stands on."""
        return "\n".join(self.source.lines[node.lineno - 1 : node.end_lineno])

    def release(self) -> None:
        """Break the cycles between scopes, so that the memory goes without a collection."""
        pending: list[Scope] = [self]
        while pending:
            scope = pending.pop()
            pending += vars(scope).get("children", [])
            vars(scope).clear()

    @cached_property
    def scopes(self) -> list[Function | Class]:
        """Every class, and every function that is not part of another function."""
        found, pending = [], self.children[::-1]
        while pending:
            scope = pending.pop()
            if isinstance(scope, Class) or not isinstance(scope.parent, Function):
                found.append(scope)
            if isinstance(scope, Class) or "class " in scope.code:
                pending += scope.children[::-1]
        return found

    def scope_at(self, line: int) -> Scope:
        scope: Scope = self
        while index := bisect_right(scope.children, line, key=lambda child: child.line):
            if scope.children[index - 1].end_line < line:
                break
            scope = scope.children[index - 1]
        return scope


Binding = Import | Variable | Function | Class


def is_conditional(binding: Binding) -> bool:
    """Whether it is made inside a `try`, an `if` or a loop, and so may be one of several."""
    scope = binding.parent if isinstance(binding, Function | Class) else binding.scope
    body = scope.body if scope else []
    index = bisect_right(body, binding.line, key=lambda node: node.lineno)
    return index > 0 and isinstance(body[index - 1], ast.If | ast.Try | ast.For)
