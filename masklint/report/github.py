"""GitHub Actions annotations, and a step summary because only ten of those show in a step."""

import os
import re
from collections.abc import Sequence

from masklint.errors import UsageError
from masklint.finding import Finding
from masklint.report.places import Places, full_message
from masklint.terminal import counted, printable

_SUMMARY_ROWS = 500  # GitHub drops a summary of more than 1 MiB.


def render(findings: Sequence[Finding], places: Places) -> str:
    summary_file = os.environ.get("GITHUB_STEP_SUMMARY")
    if summary_file and findings:
        try:
            with open(summary_file, "a", encoding="utf-8") as summary:
                summary.write(_summary(findings, places))
        except OSError as error:
            raise UsageError(f"cannot write the step summary: {error}") from None
    return "".join(_annotation(finding, places) for finding in findings)


def _annotation(finding: Finding, places: Places) -> str:
    span = places.in_file(finding.path, finding.span)
    properties = {"file": places.name(finding.path), "line": span.line, "endLine": span.end_line}
    if span.line == span.end_line and finding.span.cell is None:
        properties |= {"col": span.column, "endColumn": span.end_column}
    properties["title"] = f"masklint {finding.code}"
    listed = ",".join(
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{finding.severity} {listed}::{_escaped(full_message(finding))}\n"


def _escaped(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _summary(findings: Sequence[Finding], places: Places) -> str:
    lines = [f"### masklint: {counted(len(findings), 'finding')}", ""]
    lines += ["| Severity | Code | Place | Message |", "| --- | --- | --- | --- |"]
    for finding in sorted(findings, key=lambda finding: finding.severity)[:_SUMMARY_ROWS]:
        cell = f":cell {finding.span.cell}" if finding.span.cell else ""
        place = _literal(f"{places.name(finding.path)}{cell}:{finding.span.line}")
        message = _literal(full_message(finding).partition("\n")[0][:200])
        lines.append(f"| {finding.severity} | {finding.code} | {place} | {message} |")
    if len(findings) > _SUMMARY_ROWS:
        lines += ["", f"The log has {len(findings) - _SUMMARY_ROWS:,} more."]
    return "\n".join(lines) + "\n\n"


def _literal(text: str) -> str:
    """Markdown reads a character reference as plain text."""
    return re.sub(r"[!-/:-@\[-`{-~]", lambda mark: f"&#{ord(mark[0])};", printable(text))
