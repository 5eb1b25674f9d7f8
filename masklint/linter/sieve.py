"""Rules files out by their words, so that most are never parsed and some runs load no analysis."""

import re
from typing import TYPE_CHECKING

from masklint.analysis.words import may_have_findings
from masklint.errors import SourceError
from masklint.finding import Finding
from masklint.linter.job import Job, Outcome
from masklint.sources.files import digest
from masklint.sources.store import Store

if TYPE_CHECKING:
    from masklint.analysis.index.project import Modules

_SUPPRESSION_WORDS = (b"masklint:", b"MSK")
# Code that does not parse can hide a finding only if it masks, pads, or builds or trains a model.
_TELLING_CODE = (
    rb"(?i:mask)\w*[ \t]*[=*,.:()\[\]]|[*=][ \t]*\w*mask"
    rb"|\bpad(ded)?_\w+[ \t]*\(|padding[ \t]*=[ \t]*(True|.p[or])"
    rb"|\blayers\.\w+\(|\bdef (call|\w*loss\w*)\(|\bclass \w+\([\w.]*(Layer|Model|Loss)\)"
    rb"|(\bEmbedding|LSTM|GRU|RNN|Attention|1D|\bSequential|TextVectorization)[ \t]*\("
)
_IMPORTS_KERAS = r"^\s*(lazy|import|from)\s.*(keras|tensorflow)"


class Sieve:
    def __init__(self, store: Store | None = None) -> None:
        self._store = store or Store()
        self._modules: Modules | None = None

    def forget(self, path: str) -> None:
        """For a file that has changed since it was last read."""
        if self._modules:
            self._modules.forget(path)

    def check(self, job: Job) -> Outcome:
        try:
            raw = self._store.read(job.path)
        except SourceError:
            return self._analysed(job)  # Nothing is known of the file, so the cause is reported.
        code = _searchable(self._store, job.path, raw)
        if not may_have_findings(code) and not any(map(code.__contains__, _SUPPRESSION_WORDS)):
            return Outcome([], {job.path: digest(raw)})
        findings, files = self._analysed(job)
        kept = [f for f in findings if f.code != "MSK001" or _could_hide_a_finding(f, raw, code)]
        return Outcome(kept, files)

    def _analysed(self, job: Job) -> Outcome:
        from masklint.analysis.index.project import Modules
        from masklint.linter.engine import check_file

        self._modules = self._modules or Modules(self._store)
        self._modules.trim()
        return check_file(job, self._modules)


def _searchable(store: Store, path: str, raw: bytes) -> bytes:
    try:
        code = store.code_bytes(path, raw)
    except SourceError:
        code = raw
    return code.replace(b"\0", b"")  # Python refuses UTF-16, whose words would otherwise not show.


def _could_hide_a_finding(unread: Finding, raw: bytes, code: bytes) -> bool:
    # It parses but is past a limit, or its notes list what it hides.
    if unread.message.startswith("not checked") or unread.notes:
        return True
    if unread.span.cell:
        from masklint.sources.document import Document

        lines = Document(unread.path, raw).lines(unread.span.cell)
        # Without their import of Keras, the other cells mean nothing either.
        if not re.search(_IMPORTS_KERAS, "".join(lines[unread.span.line - 1 : unread.span.line])):
            code = "\n".join(lines).encode(errors="replace")
    return re.search(_TELLING_CODE, re.sub(rb"(?m)^[ \t]*#.*", b"", code)) is not None
