"""`[tool.masklint]`, from the nearest pyproject.toml that has it."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from masklint.errors import UsageError, nearest
from masklint.sources.versions import parse_version


class Settings(NamedTuple):
    folder: str = ""  # Where the pyproject.toml is. Its paths and patterns start here.
    select: tuple[str, ...] = ("MSK",)
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    src: tuple[str, ...] = ()
    force_exclude: bool = False
    strict: bool = False
    baseline: str = ""
    keras_version: str = ""

    def enables(self, code: str) -> bool:
        """The longer of the matching prefixes wins, and `ignore` wins a tie."""
        selected, ignored = (
            max((len(prefix) for prefix in prefixes if code.startswith(prefix)), default=-1)
            for prefixes in (self.select, self.ignore)
        )
        return selected > ignored


_DEFAULTS = {name.replace("_", "-"): value for name, value in Settings()._asdict().items()}
del _DEFAULTS["folder"]


def check_codes(prefixes: Iterable[str], codes: Collection[str], where: str) -> None:
    for prefix in prefixes:
        if not (prefix.startswith("MSK") and any(code.startswith(prefix) for code in codes)):
            hint = nearest(prefix, codes)
            raise UsageError(f"{where}: no rule has the code {prefix!r}; did you mean {hint}?")


class SettingsFinder:
    """Gives each folder its settings, with the command line's on top."""

    def __init__(self, codes: Collection[str], overrides: Mapping[str, Any]) -> None:
        self._codes, self._overrides = codes, overrides
        self._by_folder: dict[str, Settings] = {}

    def __call__(self, folder: str) -> Settings:
        if folder not in self._by_folder:
            own, parent = self._read(folder), os.path.dirname(folder)
            if own is None and parent != folder and not os.path.exists(f"{folder}/.git"):
                self._by_folder[folder] = self(parent)
            else:
                self._by_folder[folder] = self._overridden(own or Settings())
        return self._by_folder[folder]

    def _overridden(self, settings: Settings) -> Settings:
        # `--select` starts afresh, while `--ignore` adds to what the project ignores.
        kept = () if "select" in self._overrides else settings.ignore
        ignore = kept + self._overrides.get("ignore", ())
        return settings._replace(**self._overrides)._replace(ignore=ignore)

    def _read(self, folder: str) -> Settings | None:
        path = os.path.join(folder, "pyproject.toml")
        if not os.path.isfile(path):
            return None
        try:
            with open(path, "rb") as file:
                raw = file.read()
            if b"masklint" not in raw:
                return None
            tools = _load_toml(raw.decode("utf-8-sig")).get("tool")
        except (OSError, ValueError, RecursionError) as error:
            raise UsageError(f"cannot read {path}: {error}") from None
        table = tools.get("masklint") if isinstance(tools, dict) else None
        if table is None:
            return None
        if not isinstance(table, dict):
            raise UsageError(f"{path}: tool.masklint should be a table")
        values = {key.replace("-", "_"): _checked(path, key, table[key]) for key in table}
        settings = Settings(folder, **values)
        check_codes(settings.select + settings.ignore, self._codes, path)
        if settings.keras_version:
            parse_version(settings.keras_version)
        return settings


def _checked(path: str, key: str, value: object) -> Any:
    if key not in _DEFAULTS:
        hint = nearest(key, _DEFAULTS)
        raise UsageError(f"{path}: [tool.masklint] has no setting {key!r}; did you mean {hint!r}?")
    kind = type(_DEFAULTS[key])
    if kind is tuple and isinstance(value, list) and all(isinstance(x, str) for x in value):
        return tuple(value)
    if not isinstance(value, kind):
        wanted = {tuple: "a list of strings", bool: "true or false", str: "a quoted string"}[kind]
        raise UsageError(f"{path}: the setting {key!r} should be {wanted}, not {value!r}")
    return value


def _load_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        from tomllib import loads
    else:
        from tomli import loads
    table: dict[str, Any] = loads(text)
    return table
