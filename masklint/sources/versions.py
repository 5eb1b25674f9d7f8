"""Which releases of Keras a project may run on."""

from __future__ import annotations

import os
import re
from functools import cache

from masklint.errors import UsageError
from masklint.sources.files import ancestors

# Releases that treat masks alike share one name.
KERAS_2, KERAS_3_15, KERAS_3_16 = ALL_VERSIONS = ("2", "3.15", "3.16")
KERAS_3 = (KERAS_3_15, KERAS_3_16)
Versions = tuple[str, ...]

_MANIFEST = r"pyproject\.toml|requirements.*\.txt|setup\.(py|cfg)|environment\.ya?ml|Pipfile"
_REQUIREMENT = (
    r"(?im)(?:^|[\s\"'\[,])(keras|tf[-_]keras|tensorflow(?:[-_](?:cpu|gpu|macos))?)(?:\[[\w,-]*\])?"
    r"(?: *= *(?:\{ *version *= *)?[\"'])? *"
    r"((?:(?:[<>=!~^]=?)? *\d+(?:\.\d+)*(?:\.\*)? *,? *)*)(?=[\"';#\\\r\n]|$)"
)


def parse_version(text: str) -> Versions:
    found = re.fullmatch(r"([23])(?:\.(\d{1,3})(?:\.\d+)?)?", text)
    if not found:
        raise UsageError(f"the Keras version should look like 2, 3, 3.15 or 3.16, not {text!r}")
    if found[1] == "2":
        return (KERAS_2,)
    return KERAS_3 if found[2] is None else (KERAS_3_16 if int(found[2]) >= 16 else KERAS_3_15,)


def describe(versions: Versions) -> str:
    names = {KERAS_2: "Keras 2", KERAS_3_15: "Keras 3 before 3.16", KERAS_3_16: "Keras 3.16"}
    if versions == (KERAS_2, KERAS_3_15):
        return "Keras before 3.16"
    return "Keras 3" if versions == KERAS_3 else " and ".join(names[v] for v in versions)


@cache
def declared_versions(folder: str) -> Versions:
    """What the nearest declared dependency on Keras or TensorFlow allows."""
    try:
        names = os.listdir(folder)
    except OSError:
        names = []
    requirements: list[tuple[str, str]] = []
    for name in names:
        path = os.path.join(folder, name)
        if re.fullmatch(_MANIFEST, name) and os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                requirements += re.findall(_REQUIREMENT, re.sub(r"#.*", "", file.read()))
    if any(specifier for _, specifier in requirements):
        return _allowed(requirements)
    if ".git" in names or len(ancestors(folder)) == 1:
        return ALL_VERSIONS
    return declared_versions(os.path.dirname(folder))


def _allowed(requirements: list[tuple[str, str]]) -> Versions:
    by_keras: set[str] = set()
    by_tensorflow: set[str] = set()
    for name, specifier in requirements:
        if name.lower() == "keras" and specifier:
            for major, minor in _releases(specifier):
                by_keras.update(parse_version(f"{min(max(major, 2), 3)}.{minor}"))
        elif name.lower().startswith("tensorflow") and specifier:
            for release in _releases(specifier):
                by_tensorflow.update(KERAS_3 if release >= (2, 16) else (KERAS_2,))
    allowed = (by_keras & by_tensorflow) or by_keras or by_tensorflow or set(ALL_VERSIONS)
    if any(name.lower().startswith("tf") for name, _ in requirements):
        allowed.add(KERAS_2)  # With tf_keras installed, `tf.keras` may be either.
    return tuple(version for version in ALL_VERSIONS if version in allowed)


def _releases(specifier: str) -> list[tuple[int, int]]:
    """The major and minor releases that a pip, Poetry or conda constraint admits."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    clauses = []
    for operator, number in re.findall(r"([<>=!~^]*) *([\d.*]+)", specifier):
        if operator in ("^", "~"):
            fixed = ".".join(number.split(".")[: 1 if operator == "^" else 2])
            clauses += [f">={number}", f"=={fixed}.*"]
        else:
            clauses.append(("==" if operator in ("", "=") else operator) + number)
    try:
        allowed = SpecifierSet(",".join(clauses))
    except InvalidSpecifier:
        return []
    samples = [f"{major}.{minor}" for major in (1, 2, 3) for minor in range(40)]
    samples += re.findall(r"\d+\.\d+(?:\.\d+)*", specifier)
    return [(int(v.split(".")[0]), int(v.split(".")[1])) for v in allowed.filter(samples)]
