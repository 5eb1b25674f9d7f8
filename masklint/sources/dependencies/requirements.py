"""Which releases of Keras a project's declared dependencies allow."""

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from masklint.sources.dependencies.manifests import Requirement, requirements_in

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

Release = tuple[int, int]
_RELEASES = [(major, minor) for major in (1, 2, 3) for minor in range(40)]
_FIRST_TENSORFLOW_WITH_KERAS_3 = (2, 16)
_KERAS = re.compile(r"keras(-(nightly|gpu|base))?")
_LEGACY_KERAS = re.compile(r"tf-keras(-nightly)?")
_TENSORFLOW = re.compile(
    r"(intel-)?(tensorflow|tf-nightly)"
    r"(-(aarch64|avx512|base|cpu|cpu-aws|directml|eigen|gpu|intel|macos|mkl|rocm))?"
)


def declared_releases(folder: str, known: dict[str, list[Release]] | None = None) -> list[Release]:
    """From the nearest folder that pins Keras or TensorFlow. Empty if none does.

    `known` holds the answers for folders that were asked about before.
    """
    known = {} if known is None else known
    if folder not in known:
        try:
            names = os.listdir(folder)
        except OSError:
            names = []
        known[folder] = _keras_releases(requirements_in(folder, names))
        parent = os.path.dirname(folder)
        if not known[folder] and ".git" not in names and parent != folder:
            known[folder] = declared_releases(parent, known)
    return known[folder]


def _keras_releases(requirements: list[Requirement]) -> list[Release]:
    by_keras = _allowed(one for one in requirements if _KERAS.fullmatch(one.name))
    majors = {
        3 if release >= _FIRST_TENSORFLOW_WITH_KERAS_3 else 2
        for release in _allowed(one for one in requirements if _TENSORFLOW.fullmatch(one.name))
    }
    by_tensorflow = {release for release in _RELEASES if release[0] in majors}
    allowed = (by_keras & by_tensorflow) or by_keras or by_tensorflow
    if allowed and any(_LEGACY_KERAS.fullmatch(one.name) for one in requirements):
        allowed.add((2, 16))  # With tf_keras installed, `tf.keras` may be either.
    return sorted(allowed)


def _allowed(requirements: Iterable[Requirement]) -> set[Release]:
    """Requirements that always hold narrow each other. The rest are alternatives."""
    always: list[set[Release]] = []
    alternatives: dict[str, set[Release]] = {}
    for one in requirements:
        if one.constraint and (releases := _admitted(one.constraint)):
            if one.choice:
                alternatives.setdefault(one.choice, set()).update(releases)
            else:
                always.append(releases)
    optional = alternatives.pop("optional", set())
    always += alternatives.values()
    return (set.intersection(*always) or set.union(*always)) if always else optional


def _admitted(constraint: str) -> set[Release]:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return {
            release
            for option in re.split(r"\|+", constraint)
            for release in _releases_in(SpecifierSet(_as_pep_440(option)))
        }
    except InvalidSpecifier:
        return set()


def _releases_in(allowed: SpecifierSet) -> set[Release]:
    samples = [f"{major}.{minor}.{patch}" for major, minor in _RELEASES for patch in (0, 99)]
    samples += re.findall(r"\d+\.\d+[\w.+]*\w|\d+\.\d+", str(allowed))
    found = (re.findall(r"\d+", version) for version in allowed.filter(samples, prereleases=True))
    return {(int(numbers[0]), int(numbers[1])) for numbers in found}


def _as_pep_440(constraint: str) -> str:
    """Adds Poetry's `^` and `~`, conda's `=`, and a bare version to what pip knows."""
    clauses = []
    for operator, version in re.findall(r"([<>=!~^]*)\s*v?(\d[\w.+*]*)", constraint):
        if operator in ("^", "~"):
            fixed = ".".join(version.split(".")[: 1 if operator == "^" else 2])
            clauses += [f">={version}", f"=={fixed}.*"]
        elif operator == "=" or (not operator and version.endswith("*")):
            clauses.append(f"=={version.rstrip('.*')}{'.*' * (not re.search('[a-z+]', version))}")
        else:
            clauses.append((operator or "==") + version)
    return ",".join(clauses) or "<0"
