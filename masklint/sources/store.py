"""The content of a project's files, and which of them mention a name."""

import os
import re
from itertools import islice
from typing import NamedTuple, TypedDict

from masklint.errors import SourceError
from masklint.sources.discovery import is_source, sources_in
from masklint.sources.files import check_size, digest, is_notebook, read_bytes

Digests = dict[str, str]  # By path or other key. What is missing has "".
_MAX_SEARCHED_FILES = 20_000
_SEARCHES_BEFORE_LISTING_WORDS = 200  # Listing every word costs about as much as these.
_WORD_BYTE = re.compile(rb"\w")


class Search(NamedTuple):
    key: str  # `Store.digest_of(key)` gives `digest` until the list of paths changes.
    digest: str
    paths: list[str]


class Index(TypedDict):
    """The answers so far for one project, and the state of its files that they hold for."""

    files: Digests
    words: dict[str, list[str]]


class Store:
    """A file is taken to stay the same until `changed` is called for it."""

    def __init__(self, indexes: dict[str, Index] | None = None) -> None:
        self.indexes = {} if indexes is None else indexes  # By root. They may be out of date.
        self._current_roots: set[str] = set()
        self._unsaved: dict[str, bytes] = {}
        self._saved: dict[str, bytes] = {}
        self._cells: dict[str, bytes] = {}
        self._sources: dict[str, list[str]] = {}
        self._digests: Digests = {}
        self._code: dict[str, str] = {}
        self._searched: dict[str, bytes] = {}
        self._searches: dict[str, Search] = {}
        self._listed: dict[int, dict[bytes, list[str]]] = {}  # For each index, its every word.
        self._missing: dict[str, str] = {}

    def read(self, path: str) -> bytes:
        """Raises SourceError."""
        if path in self._unsaved:
            check_size(path, len(self._unsaved[path]))
            return self._unsaved[path]
        if is_notebook(path):  # Its outputs may be large, so only its code is kept.
            return read_bytes(path)
        if path not in self._saved:
            self._saved[path] = read_bytes(path)
        return self._saved[path]

    def sources_in(self, root: str) -> list[str]:
        """The files that are searched for names."""
        if root not in self._sources:
            self._sources[root] = list(islice(sources_in(root), _MAX_SEARCHED_FILES))
        return self._sources[root]

    def missing_folder(self, folder: str) -> str:
        """The key of the outermost folder on the way that does not exist. Empty if all do.

        Imports are looked for in many such places, and one key then stands for them all.
        """
        if folder not in self._missing:
            parent = os.path.dirname(folder)
            key = self.missing_folder(parent) if parent != folder else ""
            if not key and not os.path.isdir(folder):
                key = os.path.join(folder, "")
                key = "" if any(path.startswith(key) for path in self._unsaved) else key
            self._missing[folder] = key
        return self._missing[folder]

    def digest_of(self, key: str) -> str:
        if key.endswith(os.sep) and not key.startswith("?"):
            return "" if self.missing_folder(key[:-1]) else "a folder"
        if key.startswith("?"):
            word, _, root = key[1:].partition(" ")
            return self.mentioning(root, word).digest
        if key not in self._digests:
            is_kept = key in self._saved
            try:
                self._digests[key] = digest(self.read(key))
            except SourceError:
                self._digests[key] = ""
            if not is_kept:  # A run from the cache needs nothing more of most files.
                self._saved.pop(key, None)
        return self._digests[key]

    def changed(self, path: str, unsaved: bytes | None = None) -> None:
        """`unsaved` stands in for the file until the next call."""
        texts = self._unsaved, self._saved, self._cells, self._code, self._searched
        for known in (*texts, self._digests):
            known.pop(path, None)
        if self._missing.get(os.path.dirname(path), "unknown"):
            self._missing.clear()
        if unsaved is not None:
            self._unsaved[path] = unsaved
        for root in list(self._current_roots):
            if path in self.indexes[root]["files"]:
                self._update(self.indexes[root], path, self.digest_of(path))
            elif path.startswith(root + os.sep) and is_source(path):
                self._current_roots.remove(root)
                del self._sources[root]

    def list_again(self) -> None:
        """For when files may have come or gone."""
        self._current_roots.clear()
        self._sources.clear()
        self._missing.clear()

    def mentioning(self, root: str, word: str) -> Search:
        """The project's files that hold `word` as a whole word, outside docstrings."""
        index = self._index(root)
        if word not in index["words"]:
            index["words"][word] = self._holding(word, index)
        key = f"?{word} {root}"
        if key not in self._searches:
            paths = sorted(index["words"][word])
            self._searches[key] = Search(key, digest(ascii(paths).encode()), paths)
        return self._searches[key]

    def _holding(self, word: str, index: Index) -> list[str]:
        if len(index["words"]) < _SEARCHES_BEFORE_LISTING_WORDS or not word.isascii():
            return [path for path in index["files"] if self._mentions(path, word)]
        listed = self._listed.setdefault(id(index), {})
        if not listed:
            for path in index["files"]:
                for one in set(re.findall(rb"\w+", self._searched_text(path))):
                    listed.setdefault(one, []).append(path)
        return listed.get(word.encode(), []).copy()

    def _index(self, root: str) -> Index:
        index = self.indexes.setdefault(root, {"files": {}, "words": {}})
        if root not in self._current_roots:
            self._current_roots.add(root)
            paths = set(self.sources_in(root))
            paths.update(
                path
                for path in self._unsaved
                if path.startswith(root + os.sep) and not os.path.exists(path)
            )
            for path in paths | set(index["files"]):
                self._update(index, path, self.digest_of(path) if path in paths else "")
        return index

    def _update(self, index: Index, path: str, now: str) -> None:
        if index["files"].pop(path, "") != now:
            self._searches.clear()
            self._listed.clear()
            for word, paths in index["words"].items():
                if path in paths:
                    paths.remove(path)
                if now and self._mentions(path, word):
                    paths.append(path)
        if now:
            index["files"][path] = now

    def code(self, path: str) -> str:
        """A file's code, or nothing if it cannot be read."""
        if path not in self._code:
            self._code[path] = self._read_code(path).decode(errors="replace")
        return self._code[path]

    def _read_code(self, path: str) -> bytes:
        try:
            return self.code_bytes(path)
        except SourceError:
            return b""

    def code_bytes(self, path: str, raw: bytes | None = None) -> bytes:
        """A file's code, to look for words in. `raw` spares a second read. Raises SourceError."""
        if not is_notebook(path):
            return self.read(path)
        if path not in self._cells:
            from masklint.sources.document import Document

            cells = Document(path, raw or self.read(path)).parts.values()
            self._cells[path] = "\n".join(cells).encode(errors="replace")
        return self._cells[path]

    def _searched_text(self, path: str) -> bytes:
        if path not in self._searched:
            parts = self._read_code(path).split(b'"""')
            self._searched[path] = b" ".join(parts[:: 1 + len(parts) % 2])  # Without docstrings.
        return self._searched[path]

    def _mentions(self, path: str, word: str) -> bool:
        code, wanted = self._searched_text(path), word.encode()
        start = code.find(wanted)
        while start >= 0:
            end = start + len(wanted)
            if not _WORD_BYTE.search(code[start - 1 : start] + code[end : end + 1]):
                return True
            start = code.find(wanted, end)
        return False
