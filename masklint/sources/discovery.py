"""Finds the files to check."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from masklint.errors import UsageError
from masklint.sources.files import ancestors, relative
from masklint.sources.settings import Settings

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_NEVER_SOURCE = frozenset(
    {".eggs", ".git", ".hg", ".ipynb_checkpoints", ".nox", ".svn", ".tox", ".venv", "venv"}
    | {"__pycache__", "__pypackages__", "node_modules", "site-packages"}
)
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
_ROOT_MARKS = (".git", "pyproject.toml", "setup.py")


class _Patterns(NamedTuple):
    folder: str
    spec: GitIgnoreSpec

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """True if a pattern leaves the path out, False if one takes it back in, else None."""
        if not path.startswith(os.path.join(self.folder, "")):
            return None
        return self.spec.check_file(relative(path, self.folder) + "/" * is_folder).include


@cache
def _patterns(folder: str, lines: tuple[str, ...], strict: bool = True) -> list[_Patterns]:
    if not lines:
        return []
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    for line in lines:
        try:
            patterns += GitIgnoreSpec.from_lines([line]).patterns
        except ValueError:
            if strict:  # Git passes over a malformed line of a .gitignore.
                raise UsageError(f"the exclude pattern {line!r} is malformed") from None
    return [_Patterns(folder, GitIgnoreSpec(patterns))]


def _git_ignores(folder: str) -> list[_Patterns]:
    lines: list[str] = []
    for name in (".git/info/exclude", ".gitignore"):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                lines += [line.rstrip("\n") for line in file if line.strip() and line[0] != "#"]
    return _patterns(folder, tuple(lines), strict=False)


def _is_ignored(layers: list[_Patterns], path: str, is_folder: bool) -> bool:
    verdicts = (patterns.verdict(path, is_folder) for patterns in reversed(layers))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def discover(
    paths: Sequence[str], settings_of: Callable[[str], Settings], exclude: tuple[str, ...]
) -> list[str]:
    """Absolute paths, sorted. What is named is checked, unless `force-exclude` is set."""
    from_command_line = _patterns(os.getcwd(), exclude)

    def excludes(folder: str) -> list[_Patterns]:
        settings = settings_of(folder)
        return _patterns(settings.folder, settings.exclude) + from_command_line

    def walk(start: str, inherited: list[_Patterns], lifted: list[_Patterns]) -> Iterator[str]:
        pending = [(start, inherited)]
        while pending:
            folder, ignores = pending.pop()
            try:
                entries = list(os.scandir(folder))
            except OSError:
                yield folder  # Reported as unreadable, with the cause.
                continue
            names = {entry.name for entry in entries}
            if folder != start and names & _ENVIRONMENT_MARKS:
                continue
            if ".gitignore" in names or ".git" in names:
                ignores = ignores + _git_ignores(folder)
            layers = ignores + [p for p in excludes(folder) + named if p not in lifted]
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in _NEVER_SOURCE and not _is_ignored(
                        layers, entry.path, True
                    ):
                        pending.append((entry.path, ignores))
                elif entry.name.lower().endswith((".py", ".ipynb")):
                    is_folder = entry.is_symlink() and os.path.isdir(entry.path)
                    if not is_folder and not _is_ignored(layers, entry.path, False):
                        yield entry.path

    files: set[str] = set()
    for given in paths:
        path = os.path.abspath(given)
        if not os.path.lexists(path):
            raise UsageError(f"no such file or folder: {given}")
        is_folder = os.path.isdir(path)
        parent = os.path.dirname(path)
        outside = not (path + os.sep).startswith(os.path.join(os.getcwd(), ""))
        named = _patterns(path, exclude) if outside else []
        lifted = [p for p in excludes(parent) if p.verdict(path, is_folder)]
        if settings_of(parent).force_exclude and (
            lifted or _NEVER_SOURCE & set(relative(path, os.getcwd()).split("/"))
        ):
            continue
        if is_folder:
            inherited = [p for p in _ignores_above(path) if not p.verdict(path, True)]
            files.update(walk(path, inherited, lifted))
        else:
            files.add(path)
    # A link to a file that is checked anyway would only repeat its findings.
    links = {file for file in files if os.path.islink(file)}
    files -= links
    return sorted(files | {link for link in links if os.path.realpath(link) not in files})


def _ignores_above(folder: str) -> list[_Patterns]:
    chain = ancestors(folder)
    top = next((i for i, up in enumerate(chain) if os.path.exists(f"{up}/.git")), None)
    top = chain.index(project_root(folder)) if top is None else top
    return [patterns for up in reversed(chain[1 : top + 1]) for patterns in _git_ignores(up)]


@cache
def _is_package(folder: str) -> bool:
    return os.path.exists(f"{folder}/__init__.py")


@cache
def _is_marked_as_root(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{mark}") for mark in _ROOT_MARKS)


@cache
def project_root(folder: str) -> str:
    """The nearest folder that marks a project, else the working folder, else the package's."""
    chain = ancestors(folder)
    outside_packages = [up for up in chain if not _is_package(up)] or chain
    for up in outside_packages:
        if _is_marked_as_root(up):
            return up
    return os.getcwd() if os.getcwd() in outside_packages else outside_packages[0]


def import_roots(folder: str, settings: Settings) -> tuple[str, ...]:
    """Where an absolute import in `folder` may start, most likely first."""
    root, chain = project_root(folder), ancestors(folder)
    chain = chain[: chain.index(root) + 1]
    if os.getcwd() in ancestors(root)[1:]:
        chain.append(os.getcwd())
    chain.sort(key=_is_package)
    declared = [os.path.normpath(os.path.join(settings.folder, src)) for src in settings.src]
    return (*declared, *chain, os.path.join(root, "src"))
