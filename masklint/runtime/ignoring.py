"""The findings that the user has chosen to live with."""

import re
from collections.abc import Iterable

from masklint.errors import UsageError
from masklint.finding import Finding

_CODES = [f"MSK{number}" for number in range(401, 413)]


class Ignored:
    """Entries are "CODE", or "CODE:LAYER" with a layer's name, its path, or a block around it."""

    def __init__(self, entries: Iterable[str] | str) -> None:
        self.entries = list(dict.fromkeys([entries] if isinstance(entries, str) else entries))
        self._used: set[str] = set()
        for entry in self.entries:
            if not isinstance(entry, str) or not re.fullmatch(
                rf"({'|'.join(_CODES)})(:.+)?", entry
            ):
                raise UsageError(
                    f"cannot ignore {entry!r}: expected a code from {_CODES[0]} to {_CODES[-1]}, "
                    "alone or with a layer, as in MSK404:pool"
                )

    def covers(self, finding: Finding, metric: str = "") -> bool:
        path = f"/{finding.layer}/{metric}/"
        matching = {
            entry
            for entry in self.entries
            for code, _, layer in [entry.partition(":")]
            if code == finding.code and (not layer or f"/{layer}/" in path)
        }
        self._used |= matching
        return bool(matching)

    @property
    def unused(self) -> list[str]:
        return [entry for entry in self.entries if entry not in self._used]
