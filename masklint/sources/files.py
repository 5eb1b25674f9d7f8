"""Reading and replacing files."""

import os
import stat
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import Any

from masklint.errors import SourceError

MEGABYTE = 1_000_000
MAX_CODE_SIZE = 5 * MEGABYTE
MAX_NOTEBOOK_SIZE = 200 * MEGABYTE  # Outputs make up nearly all of a large notebook.


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:24]


def load_toml(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    import tomllib  # Many runs need none of it.

    return tomllib.loads(text)


def check_size(path: str, size: int) -> None:
    limit = MAX_NOTEBOOK_SIZE if is_notebook(path) else MAX_CODE_SIZE
    if size > limit:
        raise SourceError(f"not checked: the file is over the limit of {limit // MEGABYTE} MB")


def read_bytes(path: str) -> bytes:
    link = ""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            link = " (it is a symbolic link)"
            status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            raise SourceError("cannot read this file: it is not a regular file")
        check_size(path, status.st_size)
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        raise SourceError(f"cannot read this file: {error.strerror}{link}") from None


def replace_file(path: str, content: bytes, expected: bytes | None = None) -> None:
    """Write all of `content` or nothing, keeping links, owner and permissions.

    With `expected`, a file that no longer holds those bytes is left alone. Raises OSError.
    """
    target = os.path.realpath(path)
    before = os.stat(target) if os.path.exists(target) else None
    if before and not (before.st_mode & stat.S_IWUSR and os.access(target, os.W_OK)):
        raise PermissionError(0, "the file is read-only")
    draft = os.path.join(os.path.dirname(target), f".masklint-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if before:
                if hasattr(os, "chown"):
                    with suppress(PermissionError):
                        os.chown(draft, before.st_uid, before.st_gid)
                os.chmod(draft, stat.S_IMODE(before.st_mode))
            file.write(content)
            if before:  # The old content must not go before the new is on disk.
                file.flush()
                os.fsync(file.fileno())
        if expected is not None:
            with open(target, "rb") as current:
                if current.read() != expected:
                    raise OSError(0, "the file changed while masklint was running")
        os.replace(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


@lru_cache(1024)
def ancestors(folder: str) -> tuple[str, ...]:
    """An absolute folder and every folder above it, nearest first."""
    parent = os.path.dirname(folder)
    return (folder,) if parent == folder else (folder, *ancestors(parent))


def relative(path: str, start: str) -> str:
    """`path` as seen from `start`, with forward slashes. Both are absolute."""
    inside = path.startswith(start + os.sep)
    return (path[len(start) + 1 :] if inside else os.path.relpath(path, start)).replace(os.sep, "/")
