"""A document as one Python module. A notebook's cells are joined in order."""

from __future__ import annotations

import ast
from bisect import bisect_left, bisect_right
from functools import cached_property

from masklint.errors import SourceError
from masklint.finding import Span
from masklint.sources import notebook, syntax
from masklint.sources.document import Document
from masklint.sources.files import MAX_CODE_SIZE, MEGABYTE


class Source:
    """Raises SourceError for a file that does not parse. Bad cells go into `bad_cells`."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.bad_cells: list[tuple[str, Span]] = []
        self._cell_numbers: list[int] = []
        self._header_lines: list[int] = []
        text = self._joined_cells() if document.is_notebook else document.text(None)
        self.code, self.tree = syntax.parse(text)

    @cached_property
    def lines(self) -> list[str]:
        return self.code.split("\n")

    def span(self, line: int, column: int, end_line: int, end_column: int) -> Span:
        """A place in `code`, with 0-based columns, as the user sees it."""
        if not self._header_lines:
            return Span(line, column + 1, end_line, end_column + 1)
        index = max(bisect_right(self._header_lines, line - 1) - 1, 0)
        above, cell = self._header_lines[index], self._cell_numbers[index]
        return Span(
            max(line - above, 1), column + 1, max(end_line - above, 1), end_column + 1, cell
        )

    def line_of(self, span: Span) -> int:
        """The line of `code` on which a span starts."""
        if span.cell is None:
            return span.line
        return span.line + self._header_lines[bisect_left(self._cell_numbers, span.cell)]

    def column(self, line: int, byte_offset: int) -> int:
        """`ast` counts bytes of UTF-8, and everything else counts characters."""
        return len(self.lines[line - 1].encode()[:byte_offset].decode())

    def span_of(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        end_line = node.end_lineno or node.lineno
        start = self.column(node.lineno, node.col_offset)
        return self.span(
            node.lineno, start, end_line, self.column(end_line, node.end_col_offset or 0)
        )

    def _joined_cells(self) -> str:
        if sum(map(len, self.document.parts.values())) > MAX_CODE_SIZE:
            limit = MAX_CODE_SIZE // MEGABYTE
            raise SourceError(f"not checked: the notebook's code is over the limit of {limit} MB")
        pieces, line = [], 1
        for cell in filter(None, self.document.parts):
            text = self.document.text(cell)
            self._cell_numbers.append(cell)
            self._header_lines.append(line)
            try:
                pieces.append(notebook.cell_as_python(text))
            except SourceError as error:
                at = max(error.line - 1, 1)
                self.bad_cells.append((str(error), Span(at, error.column, at, error.column, cell)))
                pieces.append("\n" * (text.count("\n") + 1))
            line += text.count("\n") + 2
        return "\n".join(pieces) + "\n"
