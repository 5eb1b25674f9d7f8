"""Blanks out syntax that LibCST knows and the running Python does not.

None of it bears on masks. Every other character keeps its line and column.
"""

from __future__ import annotations

import io
import re
import tokenize
from contextlib import suppress

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from masklint.sources.syntax import MAX_DEPTH

_EXPRESSIONS = ("FormattedString", "TemplatedString", "ConcatenatedString", "StarredDictComp")


class _Finder(cst.CSTVisitor):
    def __init__(self) -> None:
        self.found: list[cst.CSTNode] = []

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.ExceptHandler | cst.ExceptStarHandler):
            if isinstance(node.type, cst.Tuple) and not node.type.lpar:
                self.found.append(node.type)
        elif (
            isinstance(node, cst.TypeParameters | cst.TypeAlias)
            or type(node).__name__ in _EXPRESSIONS
            or (isinstance(node, cst.Index) and node.star)
            or (isinstance(node, cst.Annotation) and _is_starred(node.annotation))
            or (isinstance(node, cst.BaseSimpleComp) and _is_starred(node.elt))
        ):
            self.found.append(node.annotation if isinstance(node, cst.Annotation) else node)
            return False
        return True


def _is_starred(node: cst.CSTNode) -> bool:
    return isinstance(node, cst.StarredElement)


def without_newer_syntax(text: str) -> str | None:
    """The blanked text, or None when it is not valid in any Python."""
    if _may_overflow(text):
        return None
    try:
        module = cst.parse_module(text)
    except (cst.ParserSyntaxError, cst.CSTValidationError):
        return None
    finder = _Finder()
    module.visit(finder)
    positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    lines = text.split("\n")
    for node in finder.found:
        _blank(lines, positions[node], as_value=not isinstance(node, cst.TypeParameters))
    code = re.sub(r"(?m)^([ \t]*except[ \t]*)\*", r"\1 ", "\n".join(lines))
    return re.sub(r"(?m)^([ \t]*)lazy(?= +(?:import|from) )", r"\g<1>0  ;", code)


def _blank(lines: list[str], place: CodeRange, as_value: bool) -> None:
    first, last = place.start.line - 1, place.end.line - 1
    before, after = lines[first][: place.start.column], lines[last][place.end.column :]
    opening, closing = "()" if as_value else "  "
    if first == last:
        lines[first] = (before + opening).ljust(place.end.column - 1) + closing + after
        return
    lines[first] = before + opening + "\\"
    lines[first + 1 : last] = [" \\"] * (last - first - 1)
    lines[last] = closing.rjust(place.end.column) + after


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
            if len(open_operators) > 200 or sum(open_operators) + elifs > 2 * MAX_DEPTH:
                return True
        return False
    # The tokenizer gave up early, so judge the rest by its longest line.
    return max(map(len, text.split("\n"))) > 2 * MAX_DEPTH
