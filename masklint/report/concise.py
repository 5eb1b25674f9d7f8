"""One line for each finding, in the form that editors read from compilers."""

from collections.abc import Sequence

from masklint.finding import Finding
from masklint.report.places import Places, full_message
from masklint.terminal import printable


def render(findings: Sequence[Finding], places: Places) -> str:
    return "".join(_line(finding, places) for finding in findings)


def _line(finding: Finding, places: Places) -> str:
    place = places.label(finding.path, places.in_file(finding.path, finding.span))
    message = full_message(finding._replace(effect="", advice=""))
    return f"{place}: {finding.severity} {finding.code}: {printable(message)}\n"
