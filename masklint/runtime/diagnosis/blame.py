"""What is at fault, and where."""

from dataclasses import dataclass
from typing import Literal

from masklint.runtime.subjects.tracing import Call, Snapshot

MaskFault = Literal[
    "dropped",
    "erased",  # From the layer's inputs, which later layers use too.
    "stripped",  # By raw operations in the layer's `call`, on the way to a sublayer.
    "never made",
    "not handed",
    "wrong steps",
    "wrong shape",
]
Fault = Literal[
    MaskFault,
    "reads",  # The layer reads padding even when it has the right mask.
    "penalty",  # The same, but only in what it adds to the loss.
    "statistics",
    "gradients",
    "loss",
    "metric",
    "masks mixed up",
    "mask changes result",
    "fixed layer reads",
    "adapted on padding",
    "empty row",
    "raises with mask",
    "raises on padding",
    "raises in graph",
    "overflows",
]


@dataclass(frozen=True)
class Blame:
    fault: Fault
    call: Call | None  # None for the loss or a metric.
    reader: Call | None = None  # Where padding got into real positions, or what raised.
    snapshot: Snapshot | None = None  # The tensor whose mask is at fault.
    lacking: tuple[Snapshot, ...] = ()  # The reader's or the loss's inputs that need a mask.
    in_metric: bool = False
