"""Blanks out what Python 3.15 added to the syntax: `lazy import`, and `*` in comprehensions.

None of it bears on masks. Every other character keeps its line and column.
"""

import io
import re
import tokenize
from contextlib import suppress

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

_MAX_DEPTH = 2000
_LAZY = (cst.LazyImport, cst.LazyImportFrom)


class _Finder(cst.CSTVisitor):
    def __init__(self) -> None:
        self.found: list[cst.CSTNode] = []

    def on_visit(self, node: cst.CSTNode) -> bool:
        unpacks = isinstance(node, cst.BaseSimpleComp) and isinstance(node.elt, cst.StarredElement)
        if unpacks or isinstance(node, (cst.StarredDictComp, *_LAZY)):
            self.found.append(node)
            return False
        return True


def without_newer_syntax(text: str) -> str | None:
    """The blanked text, or None when it is not valid in any Python."""
    if _may_overflow(text):
        return None
    try:
        module = cst.parse_module(text)
    except cst.ParserSyntaxError, cst.CSTValidationError:
        return None
    finder = _Finder()
    module.visit(finder)
    positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    lines = text.split("\n")
    for node in finder.found:
        (_make_eager if isinstance(node, _LAZY) else _blank)(lines, positions[node])
    return "\n".join(lines)


def _make_eager(lines: list[str], place: CodeRange) -> None:
    """The blanks go after the keyword, since before it they would be an indent."""
    index, column = place.start.line - 1, place.start.column
    rest = re.sub(r"^lazy(\s+)(import|from)", r"\2    \1", lines[index][column:])
    lines[index] = lines[index][:column] + rest


def _blank(lines: list[str], place: CodeRange) -> None:
    """Puts `(...)` there, which the analysis takes as a value that it knows nothing about."""
    first, last = place.start.line - 1, place.end.line - 1
    before, after = lines[first][: place.start.column], lines[last][place.end.column :]
    if first == last:
        lines[first] = (before + "(...").ljust(place.end.column - 1) + ")" + after
        return
    lines[first] = before + "(..."
    lines[first + 1 : last] = [""] * (last - first - 1)
    lines[last] = ")".rjust(place.end.column) + after


def _may_overflow(text: str) -> bool:
    """Whether brackets or chains of operators could nest too deeply for the native parser."""
    open_operators, elifs = [0], 0
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.string in ("(", "[", "{"):
                open_operators[-1] += 1
                open_operators.append(0)
            elif token.string in (")", "]", "}") and len(open_operators) > 1:
                open_operators.pop()
            elif token.type == tokenize.NEWLINE or token.string == ",":
                open_operators[-1] = 0
            elif token.type not in (tokenize.NL, tokenize.COMMENT):
                open_operators[-1] += 1
            elifs = 0 if token.string in ("def", "class") else elifs + (token.string == "elif")
            if len(open_operators) > 200 or sum(open_operators) + elifs > _MAX_DEPTH:
                return True
        return False
    # The tokenizer gave up early, so judge the rest by its longest line.
    return max(map(len, text.split("\n"))) > _MAX_DEPTH
