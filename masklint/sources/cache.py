"""Findings of earlier runs, valid while every file they depended on has the same content.

The cache is plain JSON in the user's own cache folder, so a repository cannot bring one along.
"""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import suppress
from hashlib import sha256
from typing import Any

from masklint import __version__
from masklint.errors import SourceError
from masklint.finding import Edit, Finding, Fix, Note, Span
from masklint.sources.files import read_bytes, replace_file

Digests = dict[str, str]  # By path. A file that was looked for and not found has "".
_KEPT_SECONDS = 30 * 24 * 3600


def digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:24]


class Cache:
    def __init__(self, program_folders: list[str]) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._folder = os.environ.get("MASKLINT_CACHE_DIR") or os.path.join(home, "masklint")
        self._path = os.path.join(self._folder, f"{digest(os.fsencode(os.getcwd()))}.masklint")
        self._program = _program_digest(program_folders)
        self._current: Digests = {}
        self._entries: dict[str, Any] = {}
        self._changed = False
        with suppress(OSError), open(self._path, "rb") as file:
            seal, _, body = file.read().partition(b"\n")
            if seal == self._seal(body):
                self._entries = json.loads(body)

    def _seal(self, body: bytes) -> bytes:
        """Ties the entries to this program, and shows up any damage to them."""
        return digest(self._program + body).encode()

    def get(self, path: str, context: str) -> list[Finding] | None:
        entry = self._entries.get(path)
        if entry is None or entry["context"] != context:
            return None
        if any(self._digest_of(file) != then for file, then in entry["files"].items()):
            return None
        return [_revived(fields) for fields in entry["findings"]]

    def put(self, path: str, context: str, files: Digests, findings: list[Finding]) -> None:
        self._entries[path] = {"context": context, "files": files, "findings": findings}
        self._changed = True

    def save(self) -> None:
        if not self._changed:
            return
        entries = {path: entry for path, entry in self._entries.items() if os.path.exists(path)}
        body = json.dumps(entries, separators=(",", ":")).encode()
        with suppress(OSError):  # Without a cache the next run is slower, and just as right.
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            for entry in os.scandir(self._folder):
                is_stale = entry.stat().st_mtime < time.time() - _KEPT_SECONDS
                if entry.path == self._path or (is_stale and entry.name.endswith(".masklint")):
                    os.unlink(entry.path)
            replace_file(self._path, self._seal(body) + b"\n" + body)

    def _digest_of(self, path: str) -> str:
        if path not in self._current:
            try:
                self._current[path] = digest(read_bytes(path))
            except SourceError:
                self._current[path] = ""
        return self._current[path]


def _program_digest(folders: list[str]) -> bytes:
    """Covers masklint's own code, since an install from git changes it and not the version."""
    program = sha256(f"{__version__} {sys.version}".encode())
    for folder in folders:
        for name in sorted(os.listdir(folder)):
            if name.endswith(".py"):
                program.update(read_bytes(os.path.join(folder, name)))
    return program.digest()


def _revived(fields: list[Any]) -> Finding:
    flat: Any = Finding(*fields)
    fix = flat.fix and Fix(
        flat.fix[0], tuple(Edit(Span(*span), text) for span, text in flat.fix[1]), flat.fix[2]
    )
    notes = tuple(Note(path, Span(*span), text) for path, span, text in flat.notes)
    return Finding(*fields)._replace(span=Span(*flat.span), notes=notes, fix=fix)
