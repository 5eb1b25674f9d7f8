"""`[tool.masklint]`, from the nearest pyproject.toml that has it."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from masklint.errors import UsageError, nearest
from masklint.sources.files import load_toml
from masklint.sources.releases import parse_version


class Settings(NamedTuple):
    folder: str = ""  # Where the pyproject.toml is. Its paths and patterns start here.
    select: tuple[str, ...] = ("MSK",)
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    src: tuple[str, ...] = ()
    force_exclude: bool = False
    strict: bool = False
    pedantic: bool = False
    baseline: str = ""
    keras_version: str = ""
    audit_ignore: tuple[str, ...] = ()  # `ignore` in [tool.masklint.audit]: CODE or CODE:LAYER.

    def enables(self, code: str) -> bool:
        """The longer of the matching prefixes wins, and `ignore` wins a tie."""
        selected, ignored = (
            max((len(prefix) for prefix in prefixes if code.startswith(prefix)), default=-1)
            for prefixes in (self.select, self.ignore)
        )
        return selected > ignored


_DEFAULTS = {name.replace("_", "-"): value for name, value in Settings()._asdict().items()}
del _DEFAULTS["folder"], _DEFAULTS["audit-ignore"]
_AUDIT_DEFAULTS = {"ignore": ()}
_KINDS = {tuple: "a list of strings", bool: "true or false", str: "a quoted string"}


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
            tools = load_toml(raw.decode("utf-8-sig")).get("tool")
        except (OSError, ValueError, RecursionError) as error:
            raise UsageError(f"cannot read {path}: {error}") from None
        table = tools.get("masklint") if isinstance(tools, dict) else None
        if table is None:
            return None
        audit = table.pop("audit", {}) if isinstance(table, dict) else {}
        values = _checked(path, "tool.masklint", table, _DEFAULTS)
        for_audit = _checked(path, "tool.masklint.audit", audit, _AUDIT_DEFAULTS)
        settings = Settings(folder, **values, audit_ignore=for_audit.get("ignore", ()))
        check_codes(settings.select + settings.ignore, self._codes, path)
        if settings.keras_version:
            parse_version(settings.keras_version)
        return settings


def _checked(path: str, name: str, table: object, defaults: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"{path}: {name} should be a table")
    values = {}
    for key, value in table.items():
        if key not in defaults:
            hint = nearest(key, defaults)
            raise UsageError(f"{path}: [{name}] has no setting {key!r}; did you mean {hint!r}?")
        kind = type(defaults[key])
        if kind is tuple and isinstance(value, list) and all(isinstance(x, str) for x in value):
            value = tuple(value)
        if not isinstance(value, kind):
            raise UsageError(f"{path}: the setting {key!r} should be {_KINDS[kind]}, not {value!r}")
        values[key.replace("-", "_")] = value
    return values
