"""Findings as the protocol's diagnostics, hovers and code actions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from lsprotocol import types as lsp
from pygls.uris import from_fs_path

from masklint.catalogue import pages
from masklint.errors import SourceError
from masklint.finding import Edit, Finding, Fix, Note, Span
from masklint.linter.job import UNCHECKED
from masklint.linter.suppressions import read_suppressions
from masklint.report.places import Places, full_message
from masklint.server.buffers import Buffer, document_of, lines_of
from masklint.server.session import Session
from masklint.sources.source import Source

_SEVERITIES = {"error": lsp.DiagnosticSeverity.Error, "warning": lsp.DiagnosticSeverity.Warning}


class Answers:
    """For one buffer. `units` measures text as the editor does, usually in UTF-16."""

    def __init__(
        self, session: Session, path: str, cell: int | None, units: Callable[[str], int]
    ) -> None:
        self._session, self._units = session, units
        self._buffers = session.open[path]
        self._buffer = self._buffers[cell]
        self._places = Places(read=session.store.read)
        own = (finding for finding in session.findings.get(path, ()) if finding.span.cell == cell)
        placed = ((finding, self._range_in(self._buffer, finding.span)) for finding in own)
        self._findings = [(finding, place) for finding, place in placed if place]

    def _range(self, lines: Sequence[str], span: Span) -> lsp.Range:
        def position(line: int, column: int) -> lsp.Position:
            before = "".join(lines[line - 1 : line])[: column - 1]
            return lsp.Position(line - 1, self._units(before))

        return lsp.Range(position(span.line, span.column), position(span.end_line, span.end_column))

    def _range_in(self, buffer: Buffer, span: Span) -> lsp.Range | None:
        now = buffer.span_now(span)
        return now and self._range(buffer.lines, now)

    def diagnostics(self) -> list[lsp.Diagnostic]:
        return [self._diagnostic(*pair) for pair in self._findings]

    def _diagnostic(self, finding: Finding, place: lsp.Range) -> lsp.Diagnostic:
        located = ((self._location(note), note.text) for note in finding.notes)
        return lsp.Diagnostic(
            place,
            full_message(finding._replace(span=finding.span._replace(cell=None))),
            severity=_SEVERITIES[finding.severity],
            code=finding.code,
            source="masklint",
            related_information=[
                lsp.DiagnosticRelatedInformation(location, text)
                for location, text in located
                if location
            ],
        )

    def _location(self, note: Note) -> lsp.Location | None:
        if buffer := self._session.open.get(note.path, {}).get(note.span.cell):
            place = self._range_in(buffer, note.span)
            return lsp.Location(buffer.uri, place) if place else None
        document = self._places.document(note.path)
        lines = lines_of(document.saved) if document else []
        place = self._range(lines, self._places.in_file(note.path, note.span))
        return lsp.Location(from_fs_path(note.path) or "", place)

    def hover(self, position: lsp.Position) -> lsp.Hover | None:
        found = [pair for pair in self._findings if pair[1].start <= position <= pair[1].end]
        if not found:
            return None
        codes = dict.fromkeys(finding.code for finding, _ in found)
        text = "\n---\n\n".join(pages()[code].markdown for code in codes)
        return lsp.Hover(lsp.MarkupContent(lsp.MarkupKind.Markdown, text), found[0][1])

    def actions(self, asked: lsp.Range) -> Iterator[lsp.CodeAction]:
        """For the findings on the lines asked about. Half-typed code is not edited."""
        if self._buffer.text != self._buffer.checked:
            return
        for finding, place in self._findings:
            if place.start.line <= asked.end.line and asked.start.line <= place.end.line:
                for fix in filter(None, (finding.fix, _suppression(self._buffer, finding))):
                    yield lsp.CodeAction(
                        fix.title + ("" if fix.safe else " (changes results)"),
                        lsp.CodeActionKind.QuickFix,
                        [self._diagnostic(finding, place)],
                        is_preferred=fix is finding.fix and fix.safe,
                        edit=self._edit(fix),
                    )

    def _edit(self, fix: Fix) -> lsp.WorkspaceEdit:
        line_end = "\r\n" if "\r\n" in self._buffer.text else "\n"
        changes: dict[str, list[lsp.TextEdit]] = {}
        for span, text in sorted(fix.edits):
            buffer = self._buffers[span.cell]
            edit = lsp.TextEdit(self._range(buffer.lines, span), text.replace("\n", line_end))
            changes.setdefault(buffer.uri, []).append(edit)
        return lsp.WorkspaceEdit(dict(changes))


def _suppression(buffer: Buffer, finding: Finding) -> Fix | None:
    """A comment cannot follow a backslash or stand in a string, so each place is tried."""
    if finding.code in (*UNCHECKED, "MSK002"):
        return None
    comment, span = f"# masklint: ignore[{finding.code}]", finding.span
    edits = [
        Edit(Span(line, len(text) + 1, line, len(text) + 1, span.cell), f"  {comment}")
        for line, text in enumerate(buffer.lines[span.line - 1 : span.end_line], span.line)
    ]
    for edit in edits[:5] + edits[-1:]:
        with suppress(SourceError, UnicodeError):
            source = Source(document_of(buffer.text, span.cell).edited([edit]))
            if any(suppression.covers(finding) for suppression in read_suppressions(source)):
                return Fix(f"Ignore {finding.code} on this line", (edit,), safe=True)
    return None
