"""Findings of earlier runs, valid while every file they depended on has the same content.

The cache is plain JSON in the user's own cache folder, so a repository cannot bring one along.
"""

import json
import os
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any

from masklint import __version__
from masklint.catalogue import PACKAGE_FOLDER, RULES_FOLDER
from masklint.finding import Edit, Finding, Fix, Note, Span
from masklint.sources.files import digest, read_bytes, replace_file
from masklint.sources.store import Digests, Store

_KEPT_SECONDS = 30 * 24 * 3600
_PACKAGES = ("analysis", "linter", "sources")  # Those that findings depend on.


class Cache:
    def __init__(self, store: Store) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._folder = os.environ.get("MASKLINT_CACHE_DIR") or os.path.join(home, "masklint")
        self._path = os.path.join(self._folder, f"{digest(os.fsencode(os.getcwd()))}.masklint")
        self._program, self._store = _program_digest(), store
        # Many files depend on the same few, so an entry holds only numbers from this list.
        self._dependencies: list[tuple[str, str]] = []
        self._entries: dict[str, tuple[str, list[int], list[Any]]] = {}
        self._holds = cache(self._is_unchanged)
        self._changed = False
        with suppress(OSError), open(self._path, "rb") as file:
            seal, _, body = file.read().partition(b"\n")
            if seal == self._seal(body):
                self._dependencies, self._entries, store.indexes = json.loads(body)
        self._searches = self._searches_known()

    def _seal(self, body: bytes) -> bytes:
        """Ties the entries to this program, and shows up any damage to them."""
        return digest(self._program + body).encode()

    def _searches_known(self) -> int:
        return sum(len(index["words"]) for index in self._store.indexes.values())

    def _is_unchanged(self, number: int) -> bool:
        key, then = self._dependencies[number]
        return self._store.digest_of(key) == then

    def get(self, path: str, context: str) -> list[Finding] | None:
        then, numbers, findings = self._entries.get(path, ("", [], []))
        if then != context or not all(map(self._holds, numbers)):
            return None
        return [_revived(fields) for fields in findings]

    def put(self, path: str, context: str, files: Digests, findings: list[Finding]) -> None:
        first = len(self._dependencies)
        self._dependencies += files.items()
        self._entries[path] = context, list(range(first, len(self._dependencies))), findings
        self._changed = True

    def _compact(self) -> bytes:
        """Without the files that are gone, and with each dependency listed once."""
        pairs = [(key, then) for key, then in self._dependencies]
        numbers: dict[tuple[str, str], int] = {}
        entries = {
            path: (context, [numbers.setdefault(pairs[n], len(numbers)) for n in own], findings)
            for path, (context, own, findings) in self._entries.items()
            if os.path.exists(path)
        }
        content = [list(numbers), entries, self._store.indexes]
        return json.dumps(content, separators=(",", ":")).encode()

    def save(self) -> None:
        if not self._changed and self._searches == self._searches_known():
            return
        body = self._compact()
        with suppress(OSError):  # Without a cache the next run is slower, and just as right.
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            for entry in os.scandir(self._folder):
                is_stale = entry.stat().st_mtime < time.time() - _KEPT_SECONDS
                if entry.path == self._path or (is_stale and entry.name.endswith(".masklint")):
                    os.unlink(entry.path)
            replace_file(self._path, self._seal(body) + b"\n" + body)


def _program_digest() -> bytes:
    """Covers masklint's own code, since an install from git changes it and not the version."""
    files = [entry.path for entry in os.scandir(PACKAGE_FOLDER)]
    for top in (*(os.path.join(PACKAGE_FOLDER, name) for name in _PACKAGES), RULES_FOLDER):
        for folder, inner, names in os.walk(top):
            inner[:] = (name for name in inner if name != "__pycache__")
            files += (os.path.join(folder, name) for name in names)
    code = (read_bytes(file) for file in sorted(files) if os.path.isfile(file))
    return digest(b"\0".join([f"{__version__} {sys.version}".encode(), *code])).encode()


def _revived(fields: list[Any]) -> Finding:
    flat: Any = Finding(*fields)
    fix = flat.fix and Fix(
        flat.fix[0], tuple(Edit(Span(*span), text) for span, text in flat.fix[1]), flat.fix[2]
    )
    notes = tuple(Note(path, Span(*span), text) for path, span, text in flat.notes)
    return Finding(*fields)._replace(span=Span(*flat.span), notes=notes, fix=fix)
