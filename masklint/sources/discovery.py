"""Finds the files to check, and the project that each belongs to."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from masklint.errors import UsageError
from masklint.sources.files import ancestors, relative
from masklint.sources.ignores import Patterns, gitignore_of, is_left_out, kept_by_git, patterns
from masklint.sources.settings import Settings

_NEVER_SOURCE = frozenset(
    {".eggs", ".git", ".hg", ".ipynb_checkpoints", ".nox", ".svn", ".tox", ".venv", "venv"}
    | {"__pycache__", "__pypackages__", "node_modules", "site-packages"}
)
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
_ROOT_MARKS = (".git", "pyproject.toml", "setup.py")
Excludes = Callable[[str], tuple[Patterns, ...]]


def is_source(name: str) -> bool:
    return name.lower().endswith((".py", ".ipynb"))


def discover(
    paths: Sequence[str], settings_of: Callable[[str], Settings], exclude: tuple[str, ...] = ()
) -> list[str]:
    """Absolute paths, sorted. What is named is checked, unless `force-exclude` is set."""
    files: set[str] = set()
    for given in paths:
        path = os.path.abspath(given)
        if not os.path.lexists(path):
            raise UsageError(f"no such file or folder: {given}")
        if settings_of(os.path.dirname(path)).force_exclude and is_excluded(
            path, settings_of, exclude
        ):
            continue
        if os.path.isdir(path):
            files.update(sources_in(path, _excludes_within(path, settings_of, exclude)))
        else:
            files.add(path)
    # A link to a file that is checked anyway would only repeat its findings.
    links = {file for file in files if os.path.islink(file)}
    files -= links
    return sorted(files | {link for link in links if os.path.realpath(link) not in files})


def is_excluded(
    path: str, settings_of: Callable[[str], Settings], exclude: tuple[str, ...] = ()
) -> bool:
    layers = _excludes(settings_of(os.path.dirname(path)), exclude)
    is_never_source = _NEVER_SOURCE & set(relative(path, os.getcwd()).split("/"))
    return bool(is_never_source) or any(_hides(layer, path) for layer in layers)


def _hides(layer: Patterns, path: str) -> bool:
    return any(layer.verdict(up, os.path.isdir(up)) for up in ancestors(path))


def _excludes(settings: Settings, exclude: tuple[str, ...]) -> tuple[Patterns, ...]:
    return patterns(settings.folder, settings.exclude) + patterns(os.getcwd(), exclude)


def _excludes_within(
    start: str, settings_of: Callable[[str], Settings], exclude: tuple[str, ...]
) -> Excludes:
    """Naming a folder lifts the patterns that would leave it out."""
    above = _excludes(settings_of(os.path.dirname(start)), exclude)
    lifted = [layer for layer in above if _hides(layer, start)]
    named = () if os.getcwd() in ancestors(start) else patterns(start, exclude)
    return lambda folder: tuple(
        layer for layer in _excludes(settings_of(folder), exclude) + named if layer not in lifted
    )


def sources_in(start: str, excludes: Excludes = lambda folder: ()) -> Iterator[str]:
    """Git says what it keeps. Outside a repository, the `.gitignore` files are read."""
    in_repository = any(os.path.exists(f"{up}/.git") for up in ancestors(start))
    kept = kept_by_git(start) if in_repository else set()
    pending = [(start, kept, () if kept else _gitignores_above(start))]
    while pending:
        folder, kept, ignores = pending.pop()
        try:
            entries = list(os.scandir(folder))
        except OSError:
            yield folder  # Reported as unreadable, with the cause.
            continue
        names = {entry.name for entry in entries}
        if folder != start and names & _ENVIRONMENT_MARKS:
            continue
        if folder != start and ".git" in names:  # A submodule, or a clone inside the project.
            kept, ignores = kept_by_git(folder) or _kept_within(folder, kept), ()
        if ".gitignore" in names and not kept:
            ignores += gitignore_of(folder)
        layers = ignores + excludes(folder)
        for entry in entries:
            if kept and entry.path not in kept:
                continue
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in _NEVER_SOURCE and not is_left_out(layers, entry.path, True):
                    pending.append((entry.path, kept, ignores))
            elif is_source(entry.name):
                is_folder = entry.is_symlink() and os.path.isdir(entry.path)
                if not is_folder and not is_left_out(layers, entry.path, False):
                    yield entry.path


def _kept_within(folder: str, kept: set[str]) -> set[str]:
    return {path for path in kept if path.startswith(folder + os.sep)}


def _gitignores_above(folder: str) -> tuple[Patterns, ...]:
    """Those of the enclosing project, but for any that leave the named folder out."""
    chain = ancestors(folder)
    top = next((up for up in chain if os.path.exists(f"{up}/.git")), None)
    above = chain[1 : chain.index(top or Roots().of(folder)) + 1]
    layers = (layer for up in reversed(above) for layer in gitignore_of(up))
    return tuple(layer for layer in layers if not _hides(layer, folder))


class Roots:
    """Where projects and imports start. `named` are the folders that the user asked for."""

    def __init__(self, named: Sequence[str] = ()) -> None:
        working = os.getcwd()
        # These hold many projects, so searching them for a layer's callers would be wrong and slow.
        is_shared = working in (os.path.expanduser("~"), os.path.dirname(working))
        self._fallbacks = [*([] if is_shared else [working]), *sorted(map(os.path.abspath, named))]
        self._exists = cache(os.path.exists)
        self.of = cache(self._root_of)

    def _is_package(self, folder: str) -> bool:
        return self._exists(f"{folder}/__init__.py")

    def _root_of(self, folder: str) -> str:
        """The nearest folder that marks a project, else the working folder, else a named one."""
        chain = ancestors(folder)
        outside_packages = [up for up in chain if not self._is_package(up)] or list(chain)
        for up in outside_packages:
            if any(self._exists(f"{up}/{mark}") for mark in _ROOT_MARKS):
                return up
        return next((up for up in self._fallbacks if up in outside_packages), outside_packages[0])

    def searched_from(self, folder: str) -> str:
        """The root, or the repository inside it if that is itself a package."""
        root = self.of(folder)
        return next(up for up in ancestors(folder) if up == root or self._exists(f"{up}/.git"))

    def for_imports(self, folder: str, settings: Settings) -> tuple[str, ...]:
        """Where an absolute import in `folder` may start, most likely first."""
        root, above = self.of(folder), ancestors(folder)
        chain = list(above[: above.index(root) + 1])
        if os.getcwd() in ancestors(root)[1:]:
            chain.append(os.getcwd())
        chain.sort(key=self._is_package)
        declared = [os.path.normpath(os.path.join(settings.folder, src)) for src in settings.src]
        return (*declared, *chain, os.path.join(root, "src"))
