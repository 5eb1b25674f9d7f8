"""What an audit found. The text, the page and the JSON are all drawn from these."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from masklint.finding import Finding
from masklint.runtime.compare import describe_size

MaskEvent = Literal[
    "made", "passed", "used", "ended", "dropped", "wrong shape", "wrong steps", "none"
]
Outcome = Literal["passed", "failed", "warned", "skipped", "not run"]


@dataclass
class Cause:
    finding: Finding
    size: float | None = None  # Relative to the largest value. Infinite for NaN, None for a crash.
    consequences: list[str] = field(default_factory=list)

    @property
    def place(self) -> str:
        return f"{self.finding.path}:{self.finding.span.line}" if self.finding.path else ""


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    reason: str = ""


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


@dataclass(frozen=True)
class Waste:
    """How much of a dataset is padding, and how much would be after bucketing by length."""

    source: str
    rows: int
    batches: int
    padded_share: float
    bucketed_share: float
    boundaries: tuple[int, ...]  # As `bucket_by_sequence_length` takes them.
    batch_size: int

    def __str__(self) -> str:
        text = f"{self.padded_share:.0%} of {self.source} is padding, in {self.rows:,} rows read. "
        if not self.boundaries or self.bucketed_share >= self.padded_share:
            return text + self._without_buckets()
        sizes = f"[{self.batch_size}] * {len(self.boundaries) + 1}"
        return text + (
            f"Bucketing would cut that to {self.bucketed_share:.0%}: `bucket_by_sequence_length("
            f"length_of, {list(self.boundaries)}, {sizes})`"
        )

    def _without_buckets(self) -> str:
        if self.bucketed_share < self.padded_share - 0.01:
            return f"`padded_batch` would cut that to {self.bucketed_share:.0%}"
        return "Bucketing would not cut that"
