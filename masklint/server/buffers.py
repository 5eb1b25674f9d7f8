"""The text in the editor, and the version of it that is checked."""

import io
import json
import tokenize
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile

from masklint.errors import SourceError
from masklint.finding import Span
from masklint.sources.document import Document
from masklint.sources.files import check_size
from masklint.sources.source import Source


def lines_of(text: str) -> list[str]:
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


class Buffer:
    """A file or a notebook's code cell.

    While its text is half typed, `checked` stays the last text that parsed. So findings neither
    vanish nor pile up, here or in the files that import this one.
    """

    def __init__(self, uri: str, version: int | None, text: str, checked: str) -> None:
        self.uri, self.version, self.text, self.checked = uri, version, text, checked

    @cached_property
    def lines(self) -> list[str]:
        return lines_of(self.text)

    @cached_property
    def _unchanged(self) -> tuple[int, int, int]:
        """How many lines were checked, and how many of the first and the last are still there."""
        old, new = lines_of(self.checked), self.lines
        first = _common(old, new)
        return len(old), first, _common(old[first:][::-1], new[first:][::-1])

    def span_now(self, span: Span) -> Span | None:
        """Where a place in `checked` is in `text`. None if the user is typing in it."""
        if self.text == self.checked:
            return span
        total, first, last = self._unchanged
        if span.end_line <= first:
            return span
        moved = len(self.lines) - total
        if span.line > total - last:
            return span._replace(line=span.line + moved, end_line=span.end_line + moved)
        return None


def _common(old: Sequence[str], new: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new, strict=False)))


# As in a Document: a file is one part under None, and a notebook has one for each code cell.
Buffers = dict[int | None, Buffer]


def as_saved(parts: dict[int | None, str]) -> bytes:
    """The bytes of a file with these parts."""
    if None not in parts:
        numbers = range(1, max(filter(None, parts), default=0) + 1)
        cells = [{"cell_type": "code", "source": parts[n]} if n in parts else {} for n in numbers]
        return json.dumps({"cells": cells}).encode()
    raw = parts[None].encode(errors="replace")
    with suppress(SyntaxError, LookupError, UnicodeError):  # The check reports a bad coding line.
        encoding = tokenize.detect_encoding(io.BytesIO(raw).readline)[0]
        return parts[None].encode(encoding.removesuffix("-sig"), "replace")
    return raw


def document_of(text: str, cell: int | None) -> Document:
    """A document with one part. Raises SourceError."""
    name, raw = "a.ipynb" if cell else "a.py", as_saved({cell: text})
    check_size(name, len(raw))
    return Document(name, raw)


def parses(text: str, cell: int | None) -> bool:
    try:
        source = Source(document_of(text, cell))
    except SourceError:
        return False
    return not (source.bad_cells or source.python_3_error)
