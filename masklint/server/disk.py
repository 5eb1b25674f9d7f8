"""Notices what other programs change on disk. Not every editor says so."""

import os
from contextlib import suppress

from masklint.sources.store import Store

_SETTINGS_SUFFIXES = (
    ".toml",
    ".txt",
    ".in",
    ".cfg",
    ".lock",
    ".yml",
    ".yaml",
    "Pipfile",
    "setup.py",
)


class Watch:
    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, ...]] = {}

    def add(self, path: str) -> None:
        if path not in self._stamps:
            self._stamps[path] = _stamp(path)

    def add_settings_in(self, folder: str) -> None:
        if folder not in self._stamps:
            self.add(folder)  # A folder changes when a file in it comes or goes.
            with suppress(OSError):
                for name in os.listdir(folder):
                    if name.endswith(_SETTINGS_SUFFIXES):
                        self.add(os.path.join(folder, name))

    def changed(self) -> list[str]:
        """The paths that changed since they were added, or since the last call."""
        now = {path: _stamp(path) for path in self._stamps}
        changed = [path for path in now if now[path] != self._stamps[path]]
        self._stamps = now
        return changed


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


class WatchedStore(Store):
    """Watches each file that is read, and its folder."""

    def __init__(self) -> None:
        super().__init__()
        self._files, self._folders = Watch(), Watch()

    def read(self, path: str) -> bytes:
        self._files.add(path)
        self._folders.add(os.path.dirname(path))
        return super().read(path)

    def missing_folder(self, folder: str) -> str:
        key = super().missing_folder(folder)
        if key:
            self._folders.add(key)
        return key

    def changed_on_disk(self) -> list[str]:
        if self._folders.changed():
            self.list_again()
        return self._files.changed()
