"""The report for a terminal, or for a failed test."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from masklint.runtime.report.results import Cause, LayerRow
from masklint.terminal import paint, paragraph, printable

if TYPE_CHECKING:
    from masklint.runtime.report.report import Report

_INDENT = 12
_MOST_ROWS = 40
_VERDICT_STYLES = {0: "success", 1: "error", 3: "warning"}


def render(report: Report, colour: bool = False) -> str:
    sections = [
        [
            ("bold", printable(f"{report.model} ({report.framework})")),
            *_paragraphs(report.preamble),
        ],
        list(_table(report)),
        *([_heading(cause), *_paragraphs(cause.details)] for cause in report.causes),
        [
            *_paragraphs(report.outcomes),
            (_VERDICT_STYLES[report.exit_code()], report.verdict + "."),
        ],
    ]
    painted = ([paint(style, text, colour) for style, text in lines] for lines in sections if lines)
    return "\n\n".join(map("\n".join, painted))


def _paragraphs(texts: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for heading, text in texts:
        yield "warning" * (heading == "skipped"), paragraph(heading, text, _INDENT)


def _heading(cause: Cause) -> tuple[str, str]:
    finding = cause.finding
    kind = "ignored" if cause.is_ignored else finding.severity
    return finding.severity, printable(
        f"{kind} {finding.code} at {finding.layer}: {finding.message}"
    )


def _table(report: Report) -> Iterator[tuple[str, str]]:
    if not report.layers:
        return
    codes = report.codes_by_layer
    shown = _worth_showing(report.layers, set(codes))
    lines = [("faint", ("layer", "type", "output", "mask", "real positions", ""))]
    for position, index in enumerate(shown):
        row = report.layers[index]
        hidden = index - (shown[position - 1] if position else -1) - 1
        if hidden:
            lines.append(("faint", (f"... {hidden} more", "", "", "", "", "")))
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
        lines.append(("error" if mark else "", cells))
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
