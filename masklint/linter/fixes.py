"""Applies the fixes of one file until they settle, and keeps only what leaves it no worse."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from difflib import diff_bytes, unified_diff
from typing import NamedTuple

from masklint.analysis.index.project import Modules
from masklint.errors import SourceError
from masklint.finding import Edit, Finding, Fix
from masklint.linter.engine import check_file
from masklint.linter.job import Job
from masklint.linter.workers import with_deep_stack
from masklint.sources.document import Document
from masklint.sources.store import Store

_MAX_ROUNDS = 10
_MAX_TRIED_ALONE = 30
Shown = Callable[[list[Finding]], list[Finding]]


class Mended(NamedTuple):
    before: Document
    after: Document
    fixed: int


class Fixer:
    """`shown` drops the findings that are parked or hidden, which are not fixed."""

    def __init__(self, unsafe: bool, shown: Shown, store: Store) -> None:
        self._unsafe, self._shown = unsafe, shown
        self._modules = Modules(store)

    def applies(self, finding: Finding) -> bool:
        return finding.fix is not None and (finding.fix.safe or self._unsafe)

    def mend(self, job: Job) -> Mended | None:
        """The file as it would be. Nothing is written."""
        try:
            before = Document(job.path, self._modules.store.read(job.path))
            if before.saved.encode(before.encoding) != before.raw:
                return None  # Its encoding has two spellings for some character.
            return with_deep_stack(lambda: self._mend(job, before))
        except SourceError, UnicodeError:
            return None
        finally:
            self._modules.forget(job.path)
            self._modules.trim()

    def _mend(self, job: Job, before: Document) -> Mended | None:
        original = self._check(job, before)
        after, left = self._settled(job, before, original, lambda finding: True)
        if _kinds(left) - _kinds(original):
            after, left = before, original
            for kind in list(_kinds(filter(self.applies, original)))[:_MAX_TRIED_ALONE]:
                attempt, remaining = self._settled(job, after, left, _is_of(kind))
                if not _kinds(remaining) - _kinds(left):
                    after, left = attempt, remaining
        return Mended(before, after, len(original) - len(left)) if after.raw != before.raw else None

    def _settled(
        self,
        job: Job,
        document: Document,
        findings: list[Finding],
        wanted: Callable[[Finding], bool],
    ) -> tuple[Document, list[Finding]]:
        for _ in range(_MAX_ROUNDS):
            chosen = (f.fix for f in self._shown(findings) if self.applies(f) and wanted(f))
            edits = _compatible(fix for fix in chosen if fix)
            if not edits:
                break
            document = document.edited(edits)
            findings = self._check(job, document)
        return document, findings

    def _check(self, job: Job, document: Document) -> list[Finding]:
        self._modules.put(job.path, document.raw)
        return check_file(job._replace(codes=(*job.codes, "MSK001")), self._modules).findings


def _kinds(findings: Iterable[Finding]) -> Counter[tuple[str, str]]:
    return Counter((finding.code, finding.scope) for finding in findings)


def _is_of(kind: tuple[str, str]) -> Callable[[Finding], bool]:
    return lambda finding: (finding.code, finding.scope) == kind


def _compatible(fixes: Iterable[Fix]) -> list[Edit]:
    """The edits of those fixes that touch no line of an earlier one. The rest wait a round."""
    taken: set[tuple[int | None, int]] = set()
    edits: list[Edit] = []
    for fix in fixes:
        spans = [edit.span for edit in fix.edits]
        lines = {
            (span.cell, line) for span in spans for line in range(span.line, span.end_line + 1)
        }
        if taken.isdisjoint(lines):
            taken |= lines
            edits += fix.edits
    return edits


def diff(mended: Mended, name: str) -> bytes:
    """A patch that `git apply` takes, in the file's own encoding and line ends."""
    before, after = (document.raw.splitlines(keepends=True) for document in mended[:2])
    return b"".join(
        line if line.endswith((b"\n", b"\r")) else line + b"\n\\ No newline at end of file\n"
        for line in diff_bytes(unified_diff, before, after, _label("a", name), _label("b", name))
    )


def _label(side: str, name: str) -> bytes:
    """Git's spelling of a name: quoted, with octal escapes, if it holds anything unusual."""
    raw = os.fsencode(f"{side}/{name}")
    if name.isprintable() and not re.search(r'["\\]', name):
        return raw + b"\t" * (" " in name)
    return b'"%s"' % re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % byte[0][0], raw)
