"""SARIF 2.1.0, as GitHub code scanning reads it."""

import json
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import quote

from masklint import __version__
from masklint.catalogue import Page, pages
from masklint.finding import Finding, Fix, Span
from masklint.identity import fingerprints
from masklint.report.places import Places, full_message

_MAX_RESULTS = 25_000  # GitHub rejects a run with more.
Json = dict[str, object]


def render(findings: Sequence[Finding], places: Places) -> str:
    named = [(places.name(finding.path), finding) for finding in findings]
    pairs = list(zip(findings, fingerprints(named), strict=True))
    pairs.sort(key=lambda pair: pair[0].severity if len(pairs) > _MAX_RESULTS else "")
    results = [_result(*pair, places) for pair in pairs]
    rules = [_rule(pages()[code]) for code in sorted({finding.code for finding in findings})]
    run: Json = {
        "tool": {"driver": {"name": "masklint", "version": __version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": results[:_MAX_RESULTS],
    }
    if len(results) > _MAX_RESULTS:
        text = f"Only {_MAX_RESULTS} of {len(results)} findings are listed, errors first."
        notice = {"level": "warning", "message": {"text": text}}
        run["invocations"] = [{"executionSuccessful": True, "toolExecutionNotifications": [notice]}]
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}) + "\n"


def _rule(page: Page) -> Json:
    return {
        "id": page.code,
        "name": page.name,
        "shortDescription": {"text": page.summary},
        "fullDescription": {"text": page.summary},
        "help": {"text": _doubled(page.body), "markdown": _doubled(page.markdown)},
    }


def _result(finding: Finding, fingerprint: str, places: Places) -> Json:
    result: Json = {
        "ruleId": finding.code,
        "level": finding.severity,
        "message": _message(full_message(finding)),
        "locations": [_location(finding.path, finding.span, places)],
        "partialFingerprints": {"masklint/v1": fingerprint},
    }
    if finding.notes:
        result["relatedLocations"] = [
            {"id": number, "message": _message(text), **_location(path, span, places)}
            for number, (path, span, text) in enumerate(finding.notes, 1)
        ]
    if finding.fix and finding.span.cell is None:  # A cell's edits are not edits of the JSON.
        result["fixes"] = [_fix(finding.fix, places.name(finding.path))]
    return result


def _fix(fix: Fix, name: str) -> Json:
    replacements = [
        {"deletedRegion": _region(span), "insertedContent": {"text": text}}
        for span, text in fix.edits
    ]
    change = {"artifactLocation": _artifact(name), "replacements": replacements}
    return {"description": _message(fix.title), "artifactChanges": [change]}


def _location(path: str, span: Span, places: Places) -> Json:
    region = _region(places.in_file(path, span)) if span.cell is None else None
    return {
        "physicalLocation": {
            "artifactLocation": _artifact(places.name(path)),
            "region": region or {"startLine": places.in_file(path, span).line},
        }
    }


@lru_cache(64)
def _artifact(name: str) -> Json:
    return {"uri": quote(os.fsencode(name)), "uriBaseId": "%SRCROOT%"}


def _region(span: Span) -> Json:
    return dict(zip(("startLine", "startColumn", "endLine", "endColumn"), span, strict=False))


def _message(text: str) -> Json:
    """In a message, `[a](b)` is a link and `{0}` a placeholder."""
    if "](" in text:
        text = re.sub(r"[\[\]\\]", r"\\\g<0>", text)
    return {"text": _doubled(text)}


def _doubled(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
