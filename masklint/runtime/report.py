"""The result of an audit."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from masklint.finding import Finding
from masklint.runtime.results import Cause, Check, LayerRow, Waste


@dataclass(repr=False)
class Report:
    model: str
    framework: str
    inferred: list[str] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    layers: list[LayerRow] = field(default_factory=list)
    waste: Waste | None = None

    @property
    def findings(self) -> list[Finding]:
        """One for each cause, errors first, in the order that the model runs."""
        return [cause.finding for cause in self.causes]

    @property
    def skipped(self) -> list[Check]:
        """What applies to this model but could not be checked."""
        return [check for check in self.checks if check.outcome == "skipped"]

    @property
    def ok(self) -> bool:
        """No error, and nothing skipped."""
        return self.exit_code() == 0

    def exit_code(self, strict: bool = False) -> int:
        if any(strict or finding.severity == "error" for finding in self.findings):
            return 1
        return 3 if self.skipped else 0
