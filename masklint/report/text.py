"""The report for people: the place, the wrong number and the way out."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING
from unicodedata import combining, east_asian_width

from masklint.finding import Finding, Fix, Note
from masklint.report.places import Places
from masklint.terminal import paint, paragraph, printable

if TYPE_CHECKING:
    from masklint.sources.document import Document

_SIGNS = {"-": "removed", "+": "added"}
_MAX_LINE = 200
_INDENT = " " * 10


def render(findings: Sequence[Finding], places: Places, colour: bool = False) -> str:
    report = _Report(places, colour)
    return "".join("\n".join(report.lines(finding)) + "\n\n" for finding in findings)


class _Report:
    def __init__(self, places: Places, colour: bool) -> None:
        self._colour, self._places = colour, places

    def _paint(self, style: str, text: str) -> str:
        return paint(style, text, self._colour)

    def lines(self, finding: Finding) -> Iterator[str]:
        place = self._paint("bold", self._places.label(finding.path, finding.span))
        kind = self._paint(finding.severity, f"{finding.severity} {finding.code}")
        yield f"{place}: {kind}: {printable(finding.message)}"
        own = Note(finding.path, finding.span, finding.label)
        near = [n for n in finding.notes if (n.path, n.span.cell) == (own.path, own.span.cell)]
        document = self._places.document(finding.path)
        if document:
            marks = [(own, finding.severity), *((note, "note") for note in near)]
            yield from self._frame(document, sorted(marks))
        details = [
            ("note", f"{self._places.label(*n[:2])}: {n.text}")
            for n in finding.notes
            if n not in near
        ]
        details += [("effect", finding.effect), ("fix", finding.advice)]
        if any(text for _, text in details):
            yield ""
        yield from (paragraph(heading, text) for heading, text in details if text)
        if finding.fix and document:
            for sign, line in _preview(document, finding.fix):
                yield _INDENT + self._paint(_SIGNS[sign], f"{sign} {_shown(line)}".rstrip())
            yield f"{_INDENT}Apply with --fix{'' if finding.fix.safe else ' --unsafe-fixes'}."

    def _frame(self, document: Document, marks: Sequence[tuple[Note, str]]) -> Iterator[str]:
        lines = document.lines(marks[0][0].span.cell)
        marks = [mark for mark in marks if mark[0].span.line <= len(lines)]
        width, previous = len(str(marks[-1][0].span.line)) + 2 if marks else 0, 0
        for number, group in groupby(marks, lambda mark: mark[0].span.line):
            if not previous or number - previous > 3:
                yield f"{'...':>{width + 1}}" if previous else ""
                previous = number - 1
            for shown in range(previous + 1, number + 1):
                yield f"{shown:>{width}} | {_shown(lines[shown - 1])}".rstrip()
            previous, line = number, lines[number - 1][:_MAX_LINE]
            for (_, span, label), style in group:
                end = span.end_column - 1 if span.end_line == number else len(line.rstrip())
                start = _width(line[: span.column - 1])
                rule = ("-" if style == "note" else "^") * max(_width(line[:end]) - start, 1)
                underline = self._paint(style, f"{rule} {printable(label)}".rstrip())
                yield f"{'':>{width}} | {' ' * start}{underline}"


def _shown(line: str) -> str:
    return printable(line[:_MAX_LINE].expandtabs(4)) + " ..." * (len(line) > _MAX_LINE)


def _width(line: str) -> int:
    text = _shown(line)
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(char) in "WF" else not combining(char) for char in text)


def _preview(document: Document, fix: Fix) -> Iterator[tuple[str, str]]:
    """The lines that a fix takes out and puts in."""
    for _, group in groupby(sorted(fix.edits), lambda edit: (edit.span.cell, edit.span.line)):
        edits = list(group)
        first, last = edits[0].span, edits[-1].span
        old = document.lines(first.cell)[first.line - 1 : last.end_line]
        new = "\n".join(old)
        for span, text in reversed(edits):
            end = sum(len(line) + 1 for line in old[: span.end_line - first.line])
            new = new[: span.column - 1] + text + new[end + span.end_column - 1 :]
        added = new.split("\n")
        changes = [("-", line) for line in old if line not in added]
        changes += [("+", line) for line in added if line not in old and line.strip()]
        margin = min((len(line) - len(line.lstrip()) for _, line in changes), default=0)
        yield from ((sign, line[margin:]) for sign, line in changes)
