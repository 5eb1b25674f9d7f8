"""A file as its author saved it: what reports quote and fixes edit."""

import io
import re
import tokenize
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache

from masklint.errors import SourceError
from masklint.finding import Edit, Span
from masklint.sources.files import is_notebook, read_bytes
from masklint.sources.notebooks import layout

_LINE_END = re.compile(r"\r\n|\r|\n")


class Document:
    def __init__(self, path: str, raw: bytes | None = None) -> None:
        self.path = path
        self.raw = read_bytes(path) if raw is None else raw
        self.is_notebook = is_notebook(path)
        # A plain file is one part, under the key None. A notebook has one for each code cell.
        self.encoding, self.saved, self.parts = _read(self.raw, self.is_notebook)
        self._lines: dict[int | None, list[str]] = {}

    def text(self, cell: int | None) -> str:
        return self.parts[cell].replace("\r\n", "\n").replace("\r", "\n")

    def lines(self, cell: int | None) -> list[str]:
        if cell not in self._lines:
            self._lines[cell] = self.text(cell).split("\n") if cell in self.parts else []
        return self._lines[cell]

    def excerpt(self, span: Span) -> str:
        lines = self.lines(span.cell)[span.line - 1 : span.end_line]
        if lines:
            lines[-1] = lines[-1][: span.end_column - 1]
            lines[0] = lines[0][span.column - 1 :]
        return "\n".join(lines)

    def edited_parts(self, edits: Iterable[Edit]) -> dict[int | None, str]:
        """The parts that `edits` change. Edits do not overlap, and "\\n" ends their lines."""
        by_cell: dict[int | None, list[Edit]] = {}
        for edit in edits:
            by_cell.setdefault(edit.span.cell, []).append(edit)
        return {cell: _apply(self.parts[cell], own) for cell, own in by_cell.items()}

    def edited(self, edits: Iterable[Edit]) -> Document:
        parts = self.edited_parts(edits)
        if self.is_notebook:
            cells = {cell: text for cell, text in parts.items() if cell is not None}
            saved = layout.with_cells_replaced(self.saved, cells)
        else:
            saved = parts[None]
        return Document(self.path, saved.encode(self.encoding))

    def file_line(self, cell: int, line: int) -> int:
        """The line of a notebook's JSON that holds a line of one of its cells."""
        strings, seen = self._source_strings.get(cell, []), 0
        for string in strings:
            seen += str(string.value).count("\n")
            if seen >= line or string is strings[-1]:
                return bisect_right(self._line_starts, string.start)
        return 1

    @cached_property
    def _source_strings(self) -> dict[int, list[layout.Member]]:
        return layout.source_strings(self.saved)

    @cached_property
    def _line_starts(self) -> list[int]:
        return _line_starts(self.saved)


@lru_cache(1)  # A notebook is read for its words, and then once more to be parsed.
def _read(raw: bytes, is_notebook: bool) -> tuple[str, str, Mapping[int | None, str]]:
    encoding, saved = _decode(raw)
    if is_notebook:
        return encoding, saved, dict(layout.code_cells(saved).items())
    return encoding, saved, {None: saved}


def _decode(raw: bytes) -> tuple[str, str]:
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(raw).readline)[0]
        return encoding, raw.decode(encoding)
    except UnicodeDecodeError as error:
        message = f"cannot decode this file as {error.encoding}: {error.reason}"
        raise SourceError(message, raw.count(b"\n", 0, error.start) + 1) from None
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise SourceError(f"cannot decode this file as text: {error}") from None


def _line_starts(text: str) -> list[int]:
    return [0, *(end.end() for end in _LINE_END.finditer(text))]


def _apply(text: str, edits: list[Edit]) -> str:
    starts = [*_line_starts(text), len(text)]
    first_end = _LINE_END.search(text)
    pieces, position = [], 0
    for span, replacement in sorted(edits):
        start = starts[span.line - 1] + span.column - 1
        line_end = _LINE_END.search(text, start) or first_end
        pieces += [
            text[position:start],
            replacement.replace("\n", line_end[0] if line_end else "\n"),
        ]
        position = starts[span.end_line - 1] + span.end_column - 1
    return "".join(pieces) + text[position:]
