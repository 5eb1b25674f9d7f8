"""Reads what the files of pip, Poetry, uv, PDM, Pipenv, conda and Pixi say of Keras."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from masklint.errors import SourceError, UsageError
from masklint.sources.files import load_toml, read_bytes

_OF_INTEREST = re.compile(r"(?i)keras|tensorflow|tf[-_.]nightly")
_INCLUDE = r"(?:-r|-c|--requirement[ =]|--constraint[ =])\s*(\S.*)"
# Such as `conda-forge::keras=3.16.0=pyh_0` or `keras 3.16.* pyh_0`. The last part is a build.
_CONDA = re.compile(
    r"(?:\S*::)?([\w.-]+)\s*((?:[<>=!~]*\s*\d[\w.*+]*\s*[,|]\s*)*[<>=!~]*\s*[\w.*+]*)"
)
# Lock files are long, and tools write them in one layout, so only the entries are looked for.
# Some releases of conda-lock sort the keys, which puts others between the two.
_LOCKED = r"""name(?: =|:) "?([\w.-]+)"?\s+(?:\w+: \S+\s+){0,5}?version(?: =|:) ["']?([^"'\s]+)"""


class Requirement(NamedTuple):
    name: str  # In lower case, with dashes.
    constraint: str
    # Empty if it always holds. Of the requirements with the same choice, only one need hold.
    # "optional" is for extras, groups and further files, which count only if nothing else does.
    choice: str = ""


Requirements = Iterator[Requirement]


def requirements_in(folder: str, names: Sequence[str]) -> list[Requirement]:
    """Raises UsageError for a malformed file, since a lost pin can turn an error into a warning."""
    found: list[Requirement] = []
    for name in filter(_MANIFEST.fullmatch, sorted(names)):
        read = next(read for pattern, read in _READERS.items() if re.fullmatch(pattern, name))
        path = os.path.join(folder, name)
        with suppress(SourceError, OSError):  # Such as a folder with the name of a file.
            try:
                found += read(path)
            except (ValueError, RecursionError) as error:
                if _relevant_text(path):
                    cause = " ".join(str(error).split())
                    raise UsageError(
                        f"cannot read the Keras version from {path}: {cause}. "
                        "Mend that file, or give --keras-version."
                    ) from None
    return [one._replace(name=re.sub(r"[-_.]+", "-", one.name.lower())) for one in found]


def _text(path: str) -> str:
    raw = read_bytes(path)
    encoding = json.detect_encoding(raw)  # PowerShell's `>` writes UTF-16.
    return io.TextIOWrapper(io.BytesIO(raw), encoding, "replace").read()


def _relevant_text(path: str) -> str:
    """Most projects pin neither package, and need no parser to be imported."""
    text = _text(path)
    return text if _OF_INTEREST.search(text) else ""


def _pep_508(line: object, choice: str = "") -> Requirements:
    if not isinstance(line, str) or not _OF_INTEREST.search(line):
        return
    from packaging.requirements import InvalidRequirement
    from packaging.requirements import Requirement as Parsed

    with suppress(InvalidRequirement):
        parsed = Parsed(line)
        if parsed.marker:  # Such as one pin for macOS and another for Linux.
            yield Requirement(parsed.name, str(parsed.specifier) or ">0", choice or "platform")
        else:
            yield Requirement(parsed.name, str(parsed.specifier), choice)


def _conda(line: str, choice: str = "") -> Requirements:
    if _OF_INTEREST.search(line) and (found := re.match(_CONDA, line)):
        yield Requirement(found[1], found[2], choice)


def _pip_lines(text: str, folder: str, choice: str, seen: set[str]) -> Requirements:
    for line in re.sub(r"\\\n", " ", text).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash.*", "", line).strip()
        if include := re.match(_INCLUDE, line):
            path = os.path.realpath(os.path.join(folder, include[1].strip("\"'")))
            if path not in seen:
                seen.add(path)
                with suppress(SourceError):
                    yield from _pip_lines(_text(path), os.path.dirname(path), choice, seen)
        elif re.match(r"[\w.-]+=\d", line):  # `conda list --export` writes this.
            yield from _conda(line, choice)
        else:
            yield from _pep_508(line, choice)


def _pip_file(path: str) -> Requirements:
    is_main = os.path.basename(path).lower() in ("requirements.txt", "requirements.in")
    return _pip_lines(_text(path), os.path.dirname(path), "" if is_main else "optional", set())


def _pip_folder(path: str) -> Requirements:
    for name in sorted(os.listdir(path)):
        if name.endswith((".txt", ".in")):
            yield from _pip_file(os.path.join(path, name))


def _found(value: object, *keys: str) -> list[Any]:
    """The values under a path of keys, in which "*" stands for every key or item."""
    if not keys:
        return [value]
    if isinstance(value, dict):
        inner = list(value.values()) if keys[0] == "*" else [value.get(keys[0])]
    else:
        inner = value if isinstance(value, list) and keys[0] == "*" else []
    return [found for item in inner if item is not None for found in _found(item, *keys[1:])]


def _table(tables: list[Any], choice: str = "") -> Requirements:
    """As Poetry, Pipenv and Pixi write it: a version, a table with one, or a list of tables."""
    for table in tables:
        for name, value in table.items() if isinstance(table, dict) else ():
            several = _found(value, "*", "version") if isinstance(value, list) else []
            for version in several or _found(value, "version") or [value]:
                if isinstance(version, str):
                    yield Requirement(name, version, choice or ("platform" if several else ""))


def _pyproject(path: str) -> Requirements:
    text = _text(path)
    if not _OF_INTEREST.search(text) and "dynamic" not in text:
        return
    content = load_toml(text)
    for line in _found(content, "project", "dependencies", "*"):
        yield from _pep_508(line)
    for keys in (
        "project optional-dependencies * *",
        "dependency-groups * *",
        "tool uv dev-dependencies *",
        "tool pdm dev-dependencies * *",
    ):
        for line in _found(content, *keys.split()):
            yield from _pep_508(line, "optional")
    yield from _table(_found(content, "tool", "poetry", "dependencies"))
    for keys in ("tool poetry group * dependencies", "tool poetry dev-dependencies"):
        yield from _table(_found(content, *keys.split()), "optional")
    for pixi in _found(content, "tool", "pixi"):
        yield from _pixi_tables(pixi)
    for files in _found(content, "tool", "setuptools", "dynamic", "dependencies", "file"):
        lines = "\n".join(f"-r {file}" for file in _found(files, "*") or [files])
        yield from _pip_lines(lines, os.path.dirname(path), "", set())


def _pixi_tables(content: object) -> Requirements:
    places = {
        "": "",
        "target *": "platform",
        "feature *": "optional",
        "feature * target *": "optional",
    }
    for keys, choice in places.items():
        for kind in ("dependencies", "pypi-dependencies"):
            yield from _table(_found(content, *keys.split(), kind), choice)


def _pixi(path: str) -> Requirements:
    return _pixi_tables(load_toml(_relevant_text(path)))


def _pipfile(path: str) -> Requirements:
    content = load_toml(_relevant_text(path))
    yield from _table(_found(content, "packages"))
    yield from _table(_found(content, "dev-packages"), "optional")


def _pipfile_lock(path: str) -> Requirements:
    content = json.loads(_text(path))
    return _table(_found(content, "default") + _found(content, "develop"), "locked")


def _lock(path: str) -> Requirements:
    for name, version in re.findall(_LOCKED, _text(path)):
        yield Requirement(name, version, "locked")


def _setup_py(path: str) -> Requirements:
    """It is not run, so any string in a list may be a requirement or not."""
    if text := _relevant_text(path):
        import ast

        from masklint.sources.syntax import parse_as_is

        with suppress(SyntaxError):
            for node in ast.walk(parse_as_is(text)):
                for item in node.elts if isinstance(node, ast.List | ast.Tuple | ast.Set) else ():
                    if isinstance(item, ast.Constant):
                        yield from _pep_508(item.value, "optional")


def _setup_cfg(path: str) -> Requirements:
    if text := _relevant_text(path):
        import configparser

        config = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            config.read_string(text, "setup.cfg")
        except configparser.Error as error:
            raise ValueError(error) from None
        lines = config.get("options", "install_requires", fallback="")
        yield from _pip_lines(lines, os.path.dirname(path), "", set())
        with suppress(configparser.NoSectionError):
            for _, lines in config.items("options.extras_require"):
                yield from _pip_lines(lines, os.path.dirname(path), "optional", set())


def _environment(path: str) -> Requirements:
    text = _text(path)
    if _OF_INTEREST.search(text) or "-r" in text:
        import yaml

        is_main = re.fullmatch(r"environment\.ya?ml", os.path.basename(path))
        try:
            content = yaml.safe_load(text)
        except yaml.YAMLError as error:
            if is_main:  # A file with a name that is merely alike may be a template.
                raise ValueError(error) from None
            return
        choice = "" if is_main else "optional"
        for line in _found(content, "dependencies", "*"):
            yield from _conda(line, choice) if isinstance(line, str) else ()
        lines = _found(content, "dependencies", "*", "pip", "*")
        listed = "\n".join(line for line in lines if isinstance(line, str))
        yield from _pip_lines(listed, os.path.dirname(path), choice, set())


_READERS: dict[str, Callable[[str], Requirements]] = {
    r"pyproject\.toml": _pyproject,
    r".*[Rr]equirements.*\.(txt|in)": _pip_file,
    r"requirements": _pip_folder,
    r"setup\.py": _setup_py,
    r"setup\.cfg": _setup_cfg,
    r"(environment.*|env|conda)\.ya?ml": _environment,
    r"pixi\.toml": _pixi,
    r"Pipfile": _pipfile,
    r"Pipfile\.lock": _pipfile_lock,
    r"(uv|poetry|pdm)\.lock|pylock(\..+)?\.toml|conda-lock\.yml": _lock,
}
_MANIFEST = re.compile("|".join(_READERS))
