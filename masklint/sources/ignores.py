"""What git leaves out of a folder, and patterns written as in `.gitignore`."""

import os
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from masklint.errors import UsageError
from masklint.sources.files import relative

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# A hook runs with these set for the top folder, and they mislead git in any other.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
# To git a pattern speaks of one file or folder, while pathspec also matches all that lies below.
# Ending both the pattern and the path with this mark makes them agree.
_END = "\0"


class Patterns(NamedTuple):
    folder: str
    spec: GitIgnoreSpec

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """True if a pattern leaves the path out, False if one takes it back in, else None."""
        if not path.startswith(os.path.join(self.folder, "")):
            return None
        return self.spec.check_file(relative(path, self.folder) + _END + "/" * is_folder).include


@lru_cache(256)
def patterns(folder: str, lines: tuple[str, ...], strict: bool = True) -> tuple[Patterns, ...]:
    if not lines:
        return ()
    from pathspec import GitIgnoreSpec

    parsed: list[Any] = []
    for line in lines:
        marked = re.sub(r"(^!?|/)\*\*(/?)$", r"\1**/*\2", re.sub(r"(?<!\\)\s+$", "", line))
        marked = marked.removesuffix("/") + _END + "/" * marked.endswith("/")
        try:
            parsed += GitIgnoreSpec.from_lines([marked]).patterns
        except ValueError:
            if strict:  # Git passes over a malformed line of a .gitignore.
                raise UsageError(f"the exclude pattern {line!r} is malformed") from None
    return (Patterns(folder, GitIgnoreSpec(parsed)),)


def gitignore_of(folder: str) -> tuple[Patterns, ...]:
    """For a folder that git cannot list, such as an unpacked archive."""
    try:
        with open(f"{folder}/.gitignore", encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = tuple(line.rstrip("\n") for line in file if line.strip() and line[0] != "#")
    except OSError:
        return ()
    return patterns(folder, lines, strict=False)


def is_left_out(layers: tuple[Patterns, ...], path: str, is_folder: bool) -> bool:
    """The last layer that has a verdict decides."""
    for layer in reversed(layers):
        if (verdict := layer.verdict(path, is_folder)) is not None:
            return verdict
    return False


def kept_by_git(folder: str) -> set[str]:
    """The files under `folder` that git tracks or would add, with the folders that hold them.

    Empty where git is missing, fails, or ignores the whole folder.
    """
    import subprocess

    # A repository's own configuration could otherwise name a program for git to run.
    command = ["git", "-c", "core.fsmonitor=false", "-C", folder, "ls-files", "-z"]
    try:
        listing = subprocess.check_output(
            [*command, "--cached", "--others", "--exclude-standard"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES},
        )
    except OSError, subprocess.CalledProcessError:
        return set()
    kept: set[str] = set()
    for name in os.fsdecode(listing).replace("/", os.sep).split("\0"):
        name = name.rstrip(os.sep)
        while name and name != "." and name not in kept:
            kept.add(name)
            name = name.rpartition(os.sep)[0]
    start = os.path.join(folder, "")
    return {start + name for name in kept}
