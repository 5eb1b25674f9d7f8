"""The one type that the linter and the audit both report."""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning"]


class Span(NamedTuple):
    """A stretch of source. Lines and columns count characters from 1; the end is exclusive."""

    line: int
    column: int
    end_line: int
    end_column: int
    cell: int | None = None  # In a notebook: 1-based among all cells, and lines count within it.


class Note(NamedTuple):
    """Another place that explains a finding, such as where the mask began."""

    path: str
    span: Span
    text: str


class Edit(NamedTuple):
    span: Span
    text: str


class Fix(NamedTuple):
    """Edits to the finding's own file. A safe fix cannot change a correct program's numbers."""

    title: str
    edits: tuple[Edit, ...]
    safe: bool = False


class Finding(NamedTuple):
    code: str
    severity: Severity
    message: str
    path: str = ""  # Empty when the audit knows no source for a layer.
    span: Span = Span(1, 1, 1, 1)
    label: str = ""  # A few words to print under the span.
    effect: str = ""  # What goes wrong, with its size where that was measured.
    advice: str = ""  # The change that mends it.
    notes: tuple[Note, ...] = ()
    fix: Fix | None = None
    layer: str = ""  # Audit only: the layer's path, such as "encoder/pool", or "loss".
    scope: str = ""  # Linter only: the enclosing class and function, such as "Tagger.call".
    excerpt: str = ""  # Linter only: the text of the span.
    harmless: bool = False  # Linter only: it does no harm here, so only --pedantic shows it.
