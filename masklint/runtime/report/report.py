"""The result of an audit."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from masklint.finding import Finding
from masklint.runtime.data.waste import Waste
from masklint.runtime.experiments.outcomes import Check
from masklint.runtime.report import page, text
from masklint.runtime.report.results import Cause, LayerRow
from masklint.terminal import counted

_NEEDS_MASKLINT = (
    "a fix that names `masklint.layers` or `masklint.losses` needs that import, and masklint "
    "installed wherever the model is loaded"
)


@dataclass(repr=False)
class Report:
    model: str
    framework: str
    inferred: list[str] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    layers: list[LayerRow] = field(default_factory=list)
    waste: Waste | None = None
    passes_once_mended: bool = False  # Whether it passed with all the fixes in place.
    unused_ignores: list[str] = field(default_factory=list)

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
        if any(strict or c.finding.severity == "error" for c in self.causes if not c.is_ignored):
            return 1
        return 3 if self.skipped else 0

    @property
    def verdict(self) -> str:
        errors = sum(finding.severity == "error" for finding in self.findings)
        ignored = sum(cause.is_ignored for cause in self.causes)
        counts = [
            (errors, "error"),
            (len(self.causes) - errors - ignored, "warning"),
            (ignored, "ignored finding"),
        ]
        found = ", ".join(counted(number, noun) for number, noun in counts if number)
        if errors:
            fixes = "this fix" if errors == 1 else "these fixes"
            return (
                f"Padding changes this model: {found}"
                + f". With {fixes} it passes" * self.passes_once_mended
            )
        if self.skipped:
            return "Not everything could be checked" + (f": {found}" if found else "")
        return f"No errors, {found}" if found else "Padding changes nothing"

    @property
    def codes_by_layer(self) -> dict[str, str]:
        return {finding.layer: finding.code for finding in reversed(self.findings)}

    @property
    def preamble(self) -> list[tuple[str, str]]:
        """What was assumed, by heading."""
        dataset = [("dataset", str(self.waste))] if self.waste else []
        return [*(("inferred", text) for text in self.inferred), *dataset]

    @property
    def outcomes(self) -> list[tuple[str, str]]:
        """Each outcome and reason once, with the names of the checks that share it."""
        groups: dict[tuple[str, str], list[str]] = {}
        for check in self.checks:
            groups.setdefault((check.outcome, check.reason), []).append(check.name)
        lines = [
            (outcome, ", ".join(names) + f": {why}" * bool(why))
            for (outcome, why), names in groups.items()
        ]
        unused = [("ignore", f"`{entry}` matches no finding") for entry in self.unused_ignores]
        is_ours = any(c.is_cured and "masklint." in c.finding.advice for c in self.causes)
        return [("note", _NEEDS_MASKLINT)] * is_ours + lines + unused

    def __str__(self) -> str:
        return text.render(self)

    __repr__ = __str__

    def to_html(self) -> str:
        """A whole page that needs no other file and runs no script."""
        return page.render(self, is_whole=True)

    def _repr_html_(self) -> str:
        return page.render(self, is_whole=False)

    def to_json(self) -> str:
        findings = [
            {
                "code": finding.code,
                "severity": finding.severity,
                "layer": finding.layer,
                "path": finding.path or None,
                "line": finding.span.line if finding.path else None,
                "column": finding.span.column if finding.path else None,
                "cell": finding.span.cell,
                "message": finding.message,
                "effect": finding.effect,
                "size": cause.size,
                "consequences": cause.consequences,
                "advice": finding.advice,
                "advice_was_tested": cause.is_cured,
                "ignored": cause.is_ignored,
            }
            for cause, finding in zip(self.causes, self.findings, strict=True)
        ]
        document = {
            "model": self.model,
            "framework": self.framework,
            "ok": self.ok,
            "verdict": self.verdict,
            "passes_once_mended": self.passes_once_mended,
            "unused_ignores": self.unused_ignores,
            "inferred": self.inferred,
            "findings": findings,
            "skipped": [check.name for check in self.skipped],
            "checks": [asdict(check) for check in self.checks],
            "layers": [vars(row) for row in self.layers],
            "dataset": asdict(self.waste) if self.waste else None,
        }
        return json.dumps(_without_infinity(document), indent=2, allow_nan=False) + "\n"


def _without_infinity(value: Any) -> Any:
    """An infinite size stands for a result that became NaN, and JSON has neither."""
    if isinstance(value, dict):
        return {key: _without_infinity(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_without_infinity(item) for item in value]
    return "NaN" if isinstance(value, float) and math.isinf(value) else value
