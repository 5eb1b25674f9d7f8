"""Errors that end in a message instead of a traceback."""

import errno
from collections.abc import Iterable

TOO_COMPLEX = "not checked: the code nests too deeply, or is too large for the memory"


class UsageError(Exception):
    """Wrong arguments, settings or input files. The command exits with 2."""


class SourceError(Exception):
    """A file that cannot be checked. It becomes a finding, and the run goes on."""

    def __init__(self, message: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.line, self.column = line, column


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def nearest(word: str, choices: Iterable[str]) -> str:
    """The valid spelling closest to `word`."""
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    return by_lower[get_close_matches(word.lower(), by_lower, n=1, cutoff=0)[0]]
