"""What an audit found. The text, the page and the JSON are all drawn from these."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from masklint.finding import Finding

MaskEvent = Literal[
    "made", "passed", "used", "ended", "dropped", "wrong shape", "wrong steps", "none"
]
Outcome = Literal["passed", "failed", "warned", "skipped", "not applicable"]


@dataclass
class Cause:
    finding: Finding
    size: float | None = None  # Relative to the largest value. Infinite for NaN, None for a crash.
    consequences: list[str] = field(default_factory=list)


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
    has_mask: bool  # Its output does.
    moved: float | None  # The largest change in its real outputs. None if it was not measured.
    steps: tuple[float, ...] = ()  # The same for each real step; empty without a time axis.
    padding: tuple[int, int] = (0, 0)  # How many padded steps come before and after those.
    feeds_from: tuple[int, ...] = ()  # The rows whose outputs it takes.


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
