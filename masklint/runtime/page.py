"""The report as HTML, for a browser or a notebook. Every name passes through `escape`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from typing import TYPE_CHECKING

from masklint.runtime.compare import describe_size
from masklint.runtime.results import Cause, LayerRow

if TYPE_CHECKING:
    from masklint.runtime.report import Report

_ROW_HEIGHT = 28  # As in page.css.
_TRUNK, _INDENT, _DEEPEST = 36, 12, 3
_MOST_CELLS = 32
_VERDICTS = {0: "good", 1: "error", 3: "warning"}
_LEGEND = (
    '<p class="legend"><span><i class="line masked"></i>with a mask</span>'
    '<span><i class="line"></i>without</span>'
    '<span><b class="cross">&#10005;</b>mask lost or wrong</span>'
    '<span><i class="cell"></i>real step, same</span>'
    '<span><i class="cell moved"></i>real step, moved'
    '</span><span><i class="cell pad"></i>padding</span></p>'
)


def document(report: Report) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>masklint audit: {escape(report.model)}</title></head>"
        f'<body style="margin:0">{fragment(report)}</body></html>\n'
    )


def fragment(report: Report) -> str:
    style = files("masklint.runtime").joinpath("page.css").read_text(encoding="utf-8")
    notes = [*report.inferred, *([str(report.waste)] if report.waste else [])]
    checks = "".join(
        f'<dt class="{"warning" * (heading == "skipped")}">{heading}</dt>'
        f"<dd>{_prose(', '.join(names) + (f': {reason}' if reason else ''))}</dd>"
        for heading, names, reason in report.grouped_checks()
    )
    return (
        f'<div class="masklint"><style>{style}</style>'
        f'<p class="about">masklint audit of <code>{escape(report.model)}</code>, '
        f"{escape(report.framework)}</p>"
        f'<h1 class="{_VERDICTS[report.exit_code()]}">{escape(report.verdict)}</h1>'
        f"{''.join(map(_card, report.causes))}{_diagram(report) if report.layers else ''}"
        f"<dl>{''.join(f'<dt>inferred</dt><dd>{_prose(note)}</dd>' for note in notes)}{checks}</dl>"
        "</div>"
    )


def _prose(text: str) -> str:
    return re.sub(r"`([^`]*)`", r"<code>\1</code>", escape(text))


def _card(cause: Cause) -> str:
    finding = cause.finding
    details = {
        "source": f"`{cause.place}`" if cause.place else "",
        "effect": finding.effect,
        "and so": "; ".join(cause.consequences),
        "fix": finding.advice,
    }
    items = "".join(
        f"<dt>{term}</dt><dd>{_prose(text)}</dd>" for term, text in details.items() if text
    )
    return (
        f'<section class="card {finding.severity}"><h2><b>{finding.code}</b> '
        f"{_prose(finding.message)}</h2><dl><dt>layer</dt>"
        f"<dd><code>{escape(finding.layer)}</code></dd>{items}</dl></section>"
    )


def _diagram(report: Report) -> str:
    rows = report.layers
    codes = {cause.finding.layer: cause.finding.code for cause in reversed(report.causes)}
    head = "".join(
        f"<span>{title}</span>" for title in ("layer", "output", "mask", "one row's steps", "moved")
    )
    return (
        f'<div class="diagram"><div class="row head">{head}</div><div class="rows">'
        f'<svg width="84" height="{len(rows) * _ROW_HEIGHT}" aria-hidden="true">'
        f"{''.join(_wires(rows))}</svg>"
        f"{''.join(_row(row, codes.get(row.path)) for row in rows)}</div></div>{_LEGEND}"
    )


def _wires(rows: list[LayerRow]) -> Iterator[str]:
    def point(index: int) -> tuple[int, int]:
        return _TRUNK + _INDENT * min(
            rows[index].depth, _DEEPEST
        ), _ROW_HEIGHT * index + _ROW_HEIGHT // 2

    for index, row in enumerate(rows):
        x, y = point(index)
        for source, masked in row.feeds_from:
            x0, y0 = point(source)
            # A wire that passes other layers swings out to the left of them.
            swing = min(8 * (index - source), _TRUNK) if index - source > 1 else 0
            curve = f"M{x0} {y0}C{x0 - swing} {y0 + 14} {x - swing} {y - 14} {x} {y}"
            yield f'<path class="{"masked" * masked}" d="{curve}"/>'
    for index, row in enumerate(rows):
        x, y = point(index)
        if row.loses_mask:
            cross = f"M{x - 3} {y - 3}l6 6m0 -6l-6 6"
            yield f'<circle class="lost" cx="{x}" cy="{y}" r="8"/><path class="x" d="{cross}"/>'
        else:
            yield f'<circle class="{"masked" * (row.mask != "none")}" cx="{x}" cy="{y}" r="4.5"/>'


def _row(row: LayerRow, code: str | None) -> str:
    badge = f'<b class="badge">{code}</b>' if code else ""
    mask = "" if row.mask == "none" else row.mask_label
    return (
        f'<div class="row{" blamed" * bool(code)}">'
        f'<span title="{escape(row.path)}" style="padding-left:{row.depth}em">{badge}'
        f"<code>{escape(row.name)}</code> <small>{escape(row.kind)}</small></span>"
        f"<span><small>{row.shape}</small></span>"
        f'<span class="{"error" if row.loses_mask else "good"}">{mask}</span>'
        f'<span class="steps">{_strip(row)}</span>'
        f'<span class="{"error" * bool(row.moved)}">{row.change}</span></div>'
    )


def _strip(row: LayerRow) -> str:
    if not row.steps:
        return "" if row.moved is None else _cell(row.moved, 1, "no time axis", "whole")
    size = math.ceil(len(row.steps) / _MOST_CELLS)
    cells = []
    for start in range(0, len(row.steps), size):
        group = row.steps[start : start + size]
        label = f"step {start}" if len(group) == 1 else f"steps {start} to {start + len(group) - 1}"
        cells.append(_cell(max(group), len(group), label))
    before, after = (f'<i class="cell pad" style="flex:{n}"></i>' * bool(n) for n in row.padding)
    return before + "".join(cells) + after


def _cell(moved: float, steps: int, label: str, extra_class: str = "") -> str:
    if not moved:
        return f'<i class="cell {extra_class}" style="flex:{steps}" title="{label}: same"></i>'
    strength = 0.45 + 0.55 * min(moved, 1) ** 0.5
    return (
        f'<i class="cell moved {extra_class}" style="flex:{steps};opacity:{strength:.2f}" '
        f'title="{label}: {describe_size(moved)}"></i>'
    )
