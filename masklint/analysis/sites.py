"""LibCST trees of single definitions, and places in them."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

from masklint.analysis.outline import Function, Module, Scope
from masklint.errors import SourceError
from masklint.finding import Edit, Note, Span
from masklint.sources.syntax import MAX_DEPTH, check_limits

if TYPE_CHECKING:
    import libcst as cst
    from libcst.metadata import CodeRange, MetadataWrapper

    from masklint.analysis.frame import Frame

_FORM_FEED = re.compile(r"(?m)^[ \t]*\f+")


@cache
def _one_pass_wrapper() -> type[MetadataWrapper]:
    from libcst.metadata import MetadataWrapper

    class OnePassWrapper(MetadataWrapper):
        def visit_batched(self, *_: object, **__: object) -> cst.CSTNode:
            """Positions need no visitor, but LibCST would still walk and copy the whole tree."""
            return self.module

    return OnePassWrapper


class Tree:
    """One function, one expression, or the code outside definitions, under one added line."""

    def __init__(self, module: Module, first_line: int, code: str, nodes: list[ast.AST]) -> None:
        import libcst as cst

        self.module, self._offset = module, first_line - 2
        if len(code) > MAX_DEPTH:
            check_limits(nodes)
        try:
            self.root = cst.parse_module(_FORM_FEED.sub("", code) if "\f" in code else code)
        except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
            message = f"not checked: LibCST cannot parse this code ({error})".partition("\n")[0]
            raise SourceError(message, first_line) from None

    @cached_property
    def _positions(self) -> Mapping[cst.CSTNode, CodeRange]:
        from libcst.metadata import PositionProvider

        return _one_pass_wrapper()(self.root, unsafe_skip_copy=True).resolve(PositionProvider)

    @property
    def function(self) -> cst.FunctionDef:
        import libcst as cst

        node = self.root.body[0]
        return cst.ensure_type(
            node.body.body[0] if isinstance(node, cst.If) else node, cst.FunctionDef
        )

    def line(self, node: cst.CSTNode) -> int:
        return self._positions[node].start.line + self._offset

    def span(self, node: cst.CSTNode) -> Span:
        source, place = self.module.source, self._positions[node]
        numbers = []
        for position in (place.start, place.end):
            line = position.line + self._offset
            dropped = _FORM_FEED.match(source.lines[line - 1])
            numbers += [line, position.column + (dropped.end() if dropped else 0)]
        return source.span(*numbers)


def tree_of(scope: Scope, expression: ast.expr | None = None) -> Tree:
    """Parses on first use. This is where the linter spends most of its time."""
    module, key = scope.module, expression or scope
    if key not in module.parsed:
        if expression:
            source, last = module.source, expression.end_lineno or expression.lineno
            lines = source.lines[expression.lineno - 1 : last]
            lines[-1] = lines[-1][: source.column(last, expression.end_col_offset or 0)]
            start = source.column(expression.lineno, expression.col_offset)
            lines[0] = " " * start + lines[0][start:]
            tree = Tree(module, expression.lineno, "\n".join(["(", *lines, ")"]), [expression])
        elif isinstance(scope, Function):
            header = "if 1:" if scope.text.lstrip("\f")[:1].isspace() else ""
            tree = Tree(module, scope.line, f"{header}\n{scope.text}\n", [scope.node])
        else:
            definitions = {id(child.node) for child in scope.children}
            rest: list[ast.AST] = [node for node in scope.body if id(node) not in definitions]
            tree = Tree(module, 1, f"\n{scope.text}\n", rest)
        module.parsed[key] = tree
    return module.parsed[key]


class Site(NamedTuple):
    """A node, and the call of a function in which it was met."""

    node: cst.CSTNode
    frame: Frame

    @property
    def path(self) -> str:
        return self.frame.tree.module.path

    @property
    def span(self) -> Span:
        return self.frame.tree.span(self.node)

    @property
    def text(self) -> str:
        """As the user wrote it, without enclosing parentheses."""
        return self.frame.tree.module.source.document.excerpt(self.span)

    def at(self, node: cst.CSTNode) -> Site:
        return Site(node, self.frame)

    def note(self, text: str) -> Note:
        return Note(self.path, self.span, text)

    def replaced(self, text: str) -> Edit:
        return Edit(self.span, text)

    def seen_from(self, other: Site) -> Site:
        """This place, or the call that leads to it from a function that `other` is in or under."""
        frames = [other.frame]
        while frames[-1].caller:
            frames.append(frames[-1].caller.frame)
        site = self
        while site.frame not in frames and site.frame.caller:
            site = site.frame.caller
        return site

    def within(self, module: Module) -> Site:
        """This place, or the call that leads to it from `module`."""
        site = self
        while site.frame.tree.module is not module and site.frame.caller:
            site = site.frame.caller
        return site
