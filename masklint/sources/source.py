"""A document as one Python module. A notebook's cells are joined in order."""

import ast
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from masklint.errors import SourceError
from masklint.finding import Span
from masklint.sources import syntax
from masklint.sources.document import Document
from masklint.sources.files import MAX_CODE_SIZE, MEGABYTE
from masklint.sources.notebooks.ipython import Cell, as_python


class Source:
    """Raises SourceError for a file that does not parse. Bad cells go into `bad_cells`."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.bad_cells: list[tuple[str, Span]] = []
        self._cell_numbers: list[int] = []
        self._header_lines: list[int] = []
        self._shifts: dict[int, int] = {}  # By line of `code`: the width of a prompt taken off it.
        self.python_3_error: SourceError | None = None  # Set if it was read as Python 2.
        self.code, self.tree = self._parsed_cells() if document.is_notebook else self._parsed_file()

    @cached_property
    def lines(self) -> list[str]:
        return self.code.split("\n")

    def span(self, line: int, column: int, end_line: int, end_column: int) -> Span:
        """A place in `code`, with 0-based columns, as the user sees it."""
        if not self._header_lines:
            return Span(line, column + 1, end_line, end_column + 1)
        index = max(bisect_right(self._header_lines, line - 1) - 1, 0)
        above, cell = self._header_lines[index], self._cell_numbers[index]
        column += self._shifts.get(line, 0)
        end_column += self._shifts.get(end_line, 0)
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

    def _parsed_file(self) -> tuple[str, ast.Module]:
        text = self.document.text(None)
        try:
            return syntax.parse(text)
        except SourceError as error:
            self.python_3_error = error.with_traceback(None)
            if str(error).startswith("syntax error") and (old := syntax.parse_python_2(text)):
                return old
            raise

    def _parsed_cells(self) -> tuple[str, ast.Module]:
        """One parse of the whole will do, unless some cell cannot stand on its own."""
        if sum(map(len, self.document.parts.values())) > MAX_CODE_SIZE:
            limit = MAX_CODE_SIZE // MEGABYTE
            raise SourceError(f"not checked: the notebook's code is over the limit of {limit} MB")
        with suppress(SyntaxError, SourceError):
            code = self._joined_cells(lambda cell: as_python(self.document.text(cell)))
            tree = syntax.parse_as_is(code)
            if all(map(self._is_in_one_cell, tree.body)) and "\\\n\n" not in code + "\n":
                return code, tree
        return syntax.parse(self._joined_cells(self._checked_cell))

    def _is_in_one_cell(self, statement: ast.stmt) -> bool:
        first = syntax.first_line(statement)
        last = statement.end_lineno or first
        return bisect_right(self._header_lines, first) == bisect_right(self._header_lines, last)

    def _checked_cell(self, number: int) -> Cell:
        """The cell as Python that parses alone. Of one that cannot be read, the imports stay."""
        text, errors = self.document.text(number), []
        for forgiving in (False, True):
            code, shifts = as_python(text, forgiving)
            try:
                return Cell(syntax.parse(code)[0], shifts)
            except SourceError as error:
                line, column = max(error.line - 1, 1), error.column + shifts.get(error.line - 1, 0)
                errors.append((str(error), Span(line, column, line, column, number)))
        if (rewritten := syntax.without_print_statements(code)) != code:
            with suppress(SourceError):
                return Cell(syntax.parse(rewritten)[0], shifts)
        self.bad_cells.append(max(errors, key=lambda error: error[1].line))
        return Cell("".join(f"\n{line * _is_import(line)}" for line in text.split("\n")), {})

    def _joined_cells(self, read: Callable[[int], Cell]) -> str:
        self._cell_numbers, self._header_lines, self._shifts = [], [], {}
        pieces, line = [], 1
        for number in filter(None, self.document.parts):
            code, shifts = read(number)
            self._cell_numbers.append(number)
            self._header_lines.append(line)
            self._shifts.update({line + below: shift for below, shift in shifts.items()})
            pieces.append(code)
            line += code.count("\n") + 1
        return "\n".join(pieces) + "\n"


def _is_import(line: str) -> bool:
    if line.startswith(("import ", "from ", "lazy ")) and not line.endswith("\\"):
        with suppress(SourceError):
            return bool(syntax.parse(line))
    return False
