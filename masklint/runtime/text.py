"""The report for a terminal, or for a failed test."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

from masklint.runtime.results import Cause, LayerRow
from masklint.terminal import printable

if TYPE_CHECKING:
    from masklint.runtime.report import Report

_WIDTH = 100
_MOST_ROWS = 40
_RED, _YELLOW, _GREEN, _BOLD, _FAINT = "1;31", "1;33", "1;32", "1", "2"
_VERDICT_STYLES = {0: _GREEN, 1: _RED, 3: _YELLOW}


def render(report: Report, colour: bool = False) -> str:
    def paint(style: str, text: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if colour and style else text

    sections = [
        [(_BOLD, printable(f"{report.model} ({report.framework})")), *_inferred(report)],
        list(_table(report)),
        *(list(_finding(cause)) for cause in report.causes),
        [*_checks(report), (_VERDICT_STYLES[report.exit_code()], report.verdict + ".")],
    ]
    return "\n\n".join("\n".join(paint(*line) for line in lines) for lines in sections if lines)


def _paragraph(heading: str, text: str, style: str = "") -> tuple[str, str]:
    start = f"  {heading + ':':<10}"
    lines = textwrap.wrap(
        printable(text), _WIDTH - len(start), break_long_words=False, break_on_hyphens=False
    )
    return style, start + f"\n{' ' * len(start)}".join(lines)


def _inferred(report: Report) -> Iterator[tuple[str, str]]:
    yield from (_paragraph("inferred", text) for text in report.inferred)
    if report.waste:
        yield _paragraph("dataset", str(report.waste))


def _table(report: Report) -> Iterator[tuple[str, str]]:
    if not report.layers:
        return
    codes = {cause.finding.layer: cause.finding.code for cause in reversed(report.causes)}
    shown = _worth_showing(report.layers, set(codes))
    lines = [(_FAINT, ("layer", "type", "output", "mask", "real positions", ""))]
    for position, index in enumerate(shown):
        row = report.layers[index]
        hidden = index - (shown[position - 1] if position else -1) - 1
        if hidden:
            lines.append((_FAINT, (f"... {hidden} more", "", "", "", "", "")))
        change = f"moved {row.change}" if row.moved else row.change
        mark = f"<- {codes[row.path]}" if row.path in codes else ""
        mask = "-" if row.mask == "none" else row.mask_label
        cells = (
            "  " * row.depth + printable(row.name),
            printable(row.kind),
            str(row.shape),
            mask,
            change,
            mark,
        )
        lines.append((_RED if mark else "", cells))
    widths = [max(len(cells[column]) for _, cells in lines) for column in range(len(lines[0][1]))]
    for style, cells in lines:
        padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        yield style, "  " + "  ".join(padded).rstrip()


def _worth_showing(rows: list[LayerRow], blamed: set[str]) -> list[int]:
    """Of a large model: its two ends, and the surroundings of what is blamed or moves first."""
    if len(rows) <= _MOST_ROWS:
        return list(range(len(rows)))
    outer = [index for index, row in enumerate(rows) if not row.depth]
    half = _MOST_ROWS // 4
    wanted = {*outer[:half], *outer[-half:], len(rows) - 1}
    first_moved = [index for index, row in enumerate(rows) if row.moved][:1]
    for index in first_moved + [i for i, row in enumerate(rows) if row.path in blamed][:half]:
        wanted.update(range(max(index - 2, 0), min(index + 3, len(rows))))
    return sorted(wanted)


def _finding(cause: Cause) -> Iterator[tuple[str, str]]:
    finding = cause.finding
    style = _RED if finding.severity == "error" else _YELLOW
    yield (
        style,
        printable(f"{finding.severity} {finding.code} at {finding.layer}: {finding.message}"),
    )
    if cause.place:
        yield _paragraph("source", cause.place)
    yield _paragraph("effect", finding.effect)
    if cause.consequences:
        yield _paragraph("and so", "; ".join(cause.consequences))
    yield _paragraph("fix", finding.advice)


def _checks(report: Report) -> Iterator[tuple[str, str]]:
    for heading, names, reason in report.grouped_checks():
        style = _YELLOW if heading == "skipped" else ""
        yield _paragraph(heading, ", ".join(names) + (f": {reason}" if reason else ""), style)
