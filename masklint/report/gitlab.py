"""GitLab's Code Quality report."""

from collections.abc import Sequence

from masklint.finding import Finding
from masklint.identity import fingerprints
from masklint.report.json import array
from masklint.report.places import Places, full_message


def render(findings: Sequence[Finding], places: Places) -> str:
    named = [(places.name(finding.path), finding) for finding in findings]
    return array(
        {
            "description": full_message(finding).replace("\n", " "),
            "check_name": finding.code,
            "fingerprint": fingerprint,
            "severity": "major" if finding.severity == "error" else "minor",
            "location": {
                "path": path,
                "lines": {"begin": places.in_file(finding.path, finding.span).line},
            },
        }
        for (path, finding), fingerprint in zip(named, fingerprints(named), strict=True)
    )
