"""An array with one object for each finding."""

import json
from collections.abc import Iterable, Sequence

from masklint.finding import Finding
from masklint.report.places import Places


def array(items: Iterable[object]) -> str:
    """One item to a line: readable in a diff, and several times faster than indenting."""
    lines = ",\n".join(map(json.dumps, items))
    return f"[\n{lines}\n]\n" if lines else "[]\n"


def render(findings: Sequence[Finding], places: Places) -> str:
    return array(_item(finding, places) for finding in findings)


def _item(finding: Finding, places: Places) -> dict[str, object]:
    fix = finding.fix
    return {
        "code": finding.code,
        "severity": finding.severity,
        "path": places.name(finding.path),
        **finding.span._asdict(),
        "message": finding.message,
        "effect": finding.effect,
        "advice": finding.advice,
        "related": [
            {"path": places.name(note.path), **note.span._asdict(), "message": note.text}
            for note in finding.notes
        ],
        "fix": fix
        and {
            "title": fix.title,
            "safe": fix.safe,
            "edits": [{**edit.span._asdict(), "text": edit.text} for edit in fix.edits],
        },
    }
