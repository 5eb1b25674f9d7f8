"""What a worker is given for one file, and what it gives back."""

from typing import NamedTuple

from masklint.finding import Finding
from masklint.sources.releases import Versions
from masklint.sources.store import Digests

UNCHECKED = ("MSK001", "MSK003")  # The codes which say that a file was not checked in full.
# Objects. Syntax trees have many and leave few cycles, so collecting sooner finds little.
COLLECT_EVERY = 3_000_000


class Job(NamedTuple):
    """Everything that findings depend on, apart from the content of files."""

    path: str
    roots: tuple[str, ...]  # Where imports start.
    codes: tuple[str, ...]
    versions: Versions
    root: str = ""  # The project, in which callers are looked for.


class Outcome(NamedTuple):
    findings: list[Finding]
    files: Digests


def internal_error(path: str, cause: str) -> Finding:
    advice = "This is a fault in masklint. Please report it with the code that provokes it."
    return Finding("MSK003", "error", cause, path, advice=advice)
