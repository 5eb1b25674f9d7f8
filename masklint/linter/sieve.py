"""Rules files out by their bytes, so that most need no tree and some runs load no analysis."""

from __future__ import annotations

import symtable
import warnings
from importlib.util import decode_source
from typing import TYPE_CHECKING

from masklint.analysis.words import may_have_findings
from masklint.errors import SourceError
from masklint.linter.job import Job, Outcome
from masklint.sources.cache import digest
from masklint.sources.files import is_notebook, read_bytes

if TYPE_CHECKING:
    from masklint.analysis.project import Modules


class Sieve:
    def __init__(self) -> None:
        self._modules: Modules | None = None

    def check(self, job: Job) -> Outcome:
        if not is_notebook(job.path) and (seen := _digest_if_clean(job.path)):
            return Outcome([], {job.path: seen})
        from masklint.analysis.project import Modules
        from masklint.linter.engine import check_file

        self._modules = self._modules or Modules()
        self._modules.trim()
        return check_file(job, self._modules)


def _digest_if_clean(path: str) -> str:
    """Empty unless the file is valid Python that has nothing to do with masks."""
    try:
        raw = read_bytes(path)
        if may_have_findings(raw):
            return ""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Parses without making Python objects of the tree, and so faster than `ast`.
            symtable.symtable(decode_source(raw), path, "exec")
    except (SourceError, SyntaxError, ValueError, LookupError, RecursionError, MemoryError):
        return ""  # The full check names the cause.
    return digest(raw)
