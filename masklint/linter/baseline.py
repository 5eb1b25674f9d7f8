"""Findings that a team has parked, so that only new ones are reported."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from masklint.errors import UsageError
from masklint.finding import Finding
from masklint.identity import essence, one_line
from masklint.linter.job import UNCHECKED, Job
from masklint.sources.files import relative, replace_file

FORMAT_VERSION = 1
_FIELDS = ("path", "code", "scope", "source")


class Entry(NamedTuple):
    path: str  # From the baseline's own folder.
    code: str
    scope: str
    source: str

    @property
    def key(self) -> tuple[str, ...]:
        return self.path, self.code, self.scope, essence(self.source)


class Baseline:
    def __init__(self, path: str, must_exist: bool = True) -> None:
        self._path = path
        self._folder = os.path.dirname(os.path.abspath(path))
        is_new = not must_exist and (not os.path.exists(path) or os.path.getsize(path) == 0)
        self._entries = [] if is_new else _read(path)
        self._counts = Counter(entry.key for entry in self._entries)

    def _entry(self, finding: Finding) -> Entry:
        path = relative(finding.path, self._folder)
        return Entry(path, finding.code, finding.scope, one_line(finding.excerpt))

    def new(self, findings: Iterable[Finding]) -> list[Finding]:
        """Each entry parks one finding, so a second copy of an old bug is new.

        A file that was not checked is never parked, since any number of bugs could hide in it.
        """
        seen: Counter[tuple[str, ...]] = Counter()
        found = []
        for finding in findings:
            key = self._entry(finding).key
            seen[key] += 1
            if seen[key] > self._counts[key] or finding.code in UNCHECKED:
                found.append(finding)
        return found

    def _judged(self, jobs: Sequence[Job]) -> list[bool]:
        """For each entry: did this run look for its finding, or is its file gone?"""
        codes = {relative(job.path, self._folder): job.codes for job in jobs}
        return [
            entry.code in codes[entry.path]
            if entry.path in codes
            else not os.path.lexists(os.path.join(self._folder, entry.path))
            for entry in self._entries
        ]

    def stale(self, findings: Sequence[Finding], jobs: Sequence[Job]) -> list[Entry]:
        present = Counter(self._entry(f).key for f in findings if f.code not in UNCHECKED)
        stale = []
        for entry, is_judged in zip(
            self._entries, self._judged(_fully_checked(jobs, findings)), strict=True
        ):
            present[entry.key] -= 1
            if is_judged and present[entry.key] < 0:
                stale.append(entry)
        return stale

    def write(self, findings: Sequence[Finding], jobs: Sequence[Job]) -> int:
        """Records `findings`, keeping the entries of files and rules that this run left out."""
        judged = self._judged(_fully_checked(jobs, findings))
        kept = Counter(
            e for e, is_judged in zip(self._entries, judged, strict=True) if not is_judged
        )
        found = Counter(
            self._entry(finding) for finding in findings if finding.code not in UNCHECKED
        )
        entries = sorted((kept | found).elements())
        rows = ",".join(f"\n    {json.dumps(e._asdict(), ensure_ascii=False)}" for e in entries)
        text = f'{{\n  "version": {FORMAT_VERSION},\n  "findings": [{rows}\n  ]\n}}\n'
        try:
            replace_file(self._path, text.encode(errors="backslashreplace"))
        except OSError as error:
            raise UsageError(f"cannot write the baseline {self._path}: {error.strerror}") from None
        return len(entries)


def _fully_checked(jobs: Sequence[Job], findings: Sequence[Finding]) -> list[Job]:
    """A file that does not parse says nothing about the bugs that were parked in it."""
    failed = {finding.path for finding in findings if finding.code in UNCHECKED}
    return [job._replace(codes=("MSK001",)) if job.path in failed else job for job in jobs]


def _read(path: str) -> list[Entry]:
    try:
        with open(path, "rb") as file:
            content = json.loads(file.read())
    except FileNotFoundError:
        raise UsageError(f"there is no baseline {path}; make one with --write-baseline") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read the baseline {path}: {error}") from None
    if not isinstance(content, dict) or not isinstance(content.get("findings"), list):
        raise UsageError(f"{path} is not a masklint baseline: it has no list of findings")
    if content.get("version") != FORMAT_VERSION:
        raise UsageError(
            f"the baseline {path} has format version {content.get('version')!r}, and this masklint "
            f"reads version {FORMAT_VERSION}; a newer masklint may have written it"
        )
    for number, row in enumerate(content["findings"], 1):
        if not isinstance(row, dict) or not all(isinstance(row.get(name), str) for name in _FIELDS):
            raise UsageError(f"entry {number} of the baseline {path} needs {', '.join(_FIELDS)}")
    return [Entry(*(row[name] for name in _FIELDS)) for row in content["findings"]]
