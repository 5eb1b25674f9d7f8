"""What an audit found. The text, the page and the JSON are all drawn from these."""

from dataclasses import dataclass, field
from typing import Literal

from masklint.finding import Finding
from masklint.runtime.experiments.numbers import describe_size

MaskEvent = Literal[
    "made", "passed", "used", "ended", "dropped", "wrong shape", "wrong steps", "none"
]


@dataclass
class Cause:
    finding: Finding
    size: float | None = None  # Relative to the largest value. Infinite for NaN, None for a crash.
    is_cured: bool = False  # Whether the advice is a change that was tried and worked.
    is_ignored: bool = False  # Then it is no more than a warning, and fails nothing.
    consequences: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.is_ignored:
            self.finding = self.finding._replace(severity="warning")

    def update(self, again: Cause) -> None:
        """The same cause has shown once more, behind what was done about it."""
        advice = self.finding.advice
        if self.is_cured and not again.is_cured:
            self.is_cured, advice = False, again.finding.advice
        elif self.is_cured and again.finding.advice not in advice:
            advice = f"{advice}. Also {again.finding.advice}"
        self.finding = self.finding._replace(advice=advice)

    @property
    def details(self) -> list[tuple[str, str]]:
        """What stands under the message, by heading."""
        finding = self.finding
        cell = f"cell {finding.span.cell}:" * (finding.span.cell is not None)
        details = {
            "source": f"{finding.path}:{cell}{finding.span.line}" if finding.path else "",
            "effect": finding.effect,
            "and so": "; ".join(self.consequences),
            "fix" if self.is_cured else "seen": finding.advice,
        }
        return [(heading, text) for heading, text in details.items() if text]


@dataclass(frozen=True)
class LayerRow:
    """One call of one layer. A shared layer has a row for each."""

    path: str
    name: str
    kind: str
    depth: int
    shape: tuple[int, ...]
    mask: MaskEvent
    uses_mask: bool  # It was given a mask and has a parameter for one.
    moved: float | None  # The largest change in its real outputs. None if it was not measured.
    steps: tuple[float, ...] = ()  # The same for each real step; empty without a time axis.
    padding: tuple[int, int] = (0, 0)  # How many padded steps come before and after those.
    # The rows that its inputs come from, each with whether a mask came along.
    feeds_from: tuple[tuple[int, bool], ...] = ()

    @property
    def mask_label(self) -> str:
        return (
            f"used, {self.mask}"
            if self.uses_mask and self.mask in ("ended", "dropped")
            else self.mask
        )

    @property
    def loses_mask(self) -> bool:
        return self.mask in ("dropped", "wrong shape", "wrong steps")

    @property
    def change(self) -> str:
        if self.moved is None:
            return ""
        return describe_size(self.moved) if self.moved else "same"
