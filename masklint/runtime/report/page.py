"""The report as HTML, for a browser or a notebook. The template escapes every value."""

import math
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from masklint.runtime.experiments.numbers import describe_size
from masklint.runtime.report.results import LayerRow

if TYPE_CHECKING:
    from jinja2 import Template

    from masklint.runtime.report.report import Report

_ROW_HEIGHT = 28  # As in page.css.
_TRUNK, _INDENT, _DEEPEST = 36, 12, 3
_MOST_CELLS = 32


@cache
def _template() -> Template:
    from jinja2 import Environment, PackageLoader

    loader = PackageLoader("masklint.runtime", "report")
    return Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("page.html")


def render(report: Report, is_whole: bool) -> str:
    """A whole document, or a fragment for a notebook's page."""
    rows = report.layers
    points = [
        (_TRUNK + _INDENT * min(row.depth, _DEEPEST), _ROW_HEIGHT * index + _ROW_HEIGHT // 2)
        for index, row in enumerate(rows)
    ]
    return (
        _template()
        .render(
            report=report,
            is_whole=is_whole,
            height=len(rows) * _ROW_HEIGHT,
            points=points,
            wires=_wires(rows, points),
            cells=_cells,
            describe_size=describe_size,
        )
        .lstrip()
    )


def _wires(rows: list[LayerRow], points: list[tuple[int, int]]) -> Iterator[tuple[str, bool]]:
    for index, (row, (x, y)) in enumerate(zip(rows, points, strict=True)):
        for source, masked in row.feeds_from:
            x0, y0 = points[source]
            # A wire that passes other layers swings out to the left of them.
            swing = min(8 * (index - source), _TRUNK) if index - source > 1 else 0
            yield f"M{x0} {y0}C{x0 - swing} {y0 + 14} {x - swing} {y - 14} {x} {y}", masked


def _cells(row: LayerRow) -> Iterator[tuple[float, int, str]]:
    """The largest change in each group of steps, the group's size, and its label."""
    size = math.ceil(len(row.steps) / _MOST_CELLS)
    for start in range(0, len(row.steps), size):
        group = row.steps[start : start + size]
        label = f"step {start}" if len(group) == 1 else f"steps {start} to {start + len(group) - 1}"
        yield max(group), len(group), label
