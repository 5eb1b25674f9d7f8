"""How the formats name files and lines."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from masklint.errors import SourceError
from masklint.finding import Finding, Span
from masklint.sources.files import ancestors, read_bytes, relative
from masklint.terminal import printable

if TYPE_CHECKING:
    from masklint.sources.document import Document


class Places:
    """Names paths from the working folder, or from the repository's root as CI services want."""

    def __init__(
        self, from_repository: bool = False, read: Callable[[str], bytes] = read_bytes
    ) -> None:
        self._read = read
        self._start = os.getcwd()
        if from_repository:
            roots = (up for up in ancestors(self._start) if os.path.exists(f"{up}/.git"))
            self._start = next(roots, self._start)
        self.name = lru_cache(None)(self._name)
        self.document = lru_cache(8)(self._document)

    def _name(self, path: str) -> str:
        return relative(os.path.abspath(path), self._start)

    def _document(self, path: str) -> Document | None:
        from masklint.sources.document import Document

        try:
            return Document(path, self._read(path))
        except SourceError:
            return None

    def label(self, path: str, span: Span) -> str:
        """`path:line:column`, as a line of text may begin."""
        name = printable(self.name(path))
        if name.lstrip().startswith("::"):  # A CI runner would take the line for a command.
            name = f"./{name}"
        cell = f":cell {span.cell}" if span.cell else ""
        return f"{name}{cell}:{span.line}:{span.column}"

    def in_file(self, path: str, span: Span) -> Span:
        """A place in a notebook's cell becomes the line of JSON that holds it."""
        if span.cell is None:
            return span
        document = self.document(path)
        line = document.file_line(span.cell, span.line) if document else 1
        return Span(line, 1, line, 1)


def full_message(finding: Finding) -> str:
    """The message with everything that a format has no field for."""
    span = finding.span
    where = f"cell {span.cell}, line {span.line}" if span.cell else finding.layer
    first = f"{where}: {finding.message}" if where else finding.message
    advice = finding.advice and f"Fix: {finding.advice}"
    return "\n".join(part for part in (first, finding.effect, advice) if part)
