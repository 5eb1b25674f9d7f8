"""Which releases of Keras a project may run on."""

from __future__ import annotations

import re

from masklint.errors import UsageError

# Releases that treat masks alike share one name.
KERAS_2, KERAS_3_15, KERAS_3_16 = ALL_VERSIONS = ("2", "3.15", "3.16")
KERAS_3 = (KERAS_3_15, KERAS_3_16)
Versions = tuple[str, ...]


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


def versions_of(releases: list[tuple[int, int]]) -> Versions:
    """For the major and minor releases that a project allows. With none, any may be in use."""
    allowed = {
        version
        for major, minor in releases
        for version in parse_version(f"{min(max(major, 2), 3)}.{minor}")
    }
    return tuple(version for version in ALL_VERSIONS if version in allowed) or ALL_VERSIONS
