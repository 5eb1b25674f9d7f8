"""Chooses how to work out a cross-entropy. Every plan gives the same result."""

from enum import Enum, auto
from typing import NamedTuple

from masklint.losses.backends import Tensor, backend

# Up to these sizes, finding the real rows costs more than the padded ones do.
_FEW_CLASSES = 128
_FEW_LOGITS = 2**18
_FEW_PROJECTED_LOGITS = 2**16
# Ready-made logits in one chunk: few enough to stay in cache between the passes over them.
_CHUNK_LOGITS = 2**21
# Every projected chunk reads the kernel and adds to its gradient, so it needs enough rows to be
# worth that. On a CPU it needs few enough logits to stay near the cache; on a GPU, enough to
# outlast the launching of its operations.
_CPU_PROJECTED_LOGITS = 2**22
_CPU_MOST_ROWS = 2048
_GPU_PROJECTED_LOGITS = 2**25
_SLAB_CLASSES = 4096
# Each slab adds its operations to the graph, and so to the time of tracing.
_MOST_SLABS = 32

# Above this share of real rows, copying ready-made logits out and back costs more than it saves.
MOSTLY_REAL = 0.55


class Method(Enum):
    LIBRARY = auto()
    """The backend's own loss on all rows, for so few logits that the fewest operations win."""
    ALL_ROWS = auto()
    """Our gradient, on padded rows too. Hidden states are first projected in one piece."""
    REAL_ROWS = auto()
    """Our gradient, on the real rows alone."""


class Plan(NamedTuple):
    method: Method
    chunk_rows: int = 0
    """The most real rows to hold logits for at a time."""
    slabs: int = 0
    """Into how many slabs of classes to cut a projected chunk; 0 for one softmax over them all."""


def choose_plan(inputs: Tensor, kernel: Tensor | None = None) -> Plan:
    """The plan for a matrix of logits, or of hidden states that `kernel` projects."""
    rows, classes = inputs.shape[0], (inputs if kernel is None else kernel).shape[-1]
    xla, gpu = backend.under_xla(), backend.on_gpu(inputs)

    def has_at_most(logits: int, or_rows: int = 0) -> bool:
        return isinstance(rows, int) and rows <= max(logits // classes, or_rows)

    if not isinstance(classes, int):
        return Plan(Method.ALL_ROWS if xla else Method.REAL_ROWS)
    if kernel is None:
        if not xla and has_at_most(backend.library_logits):
            return Plan(Method.LIBRARY)
        if classes <= _FEW_CLASSES or has_at_most(_FEW_LOGITS) or (xla and gpu):
            return Plan(Method.ALL_ROWS)
        return Plan(Method.REAL_ROWS, max(_CHUNK_LOGITS // classes, 16))

    small = classes <= _FEW_CLASSES or has_at_most(_FEW_PROJECTED_LOGITS, backend.unfused_rows)
    method = Method.ALL_ROWS if small else Method.REAL_ROWS
    if gpu:
        # Half precision has no room for a slab's gradient, which is not yet normalised.
        return Plan(method, max(_GPU_PROJECTED_LOGITS // classes, kernel.shape[0]))
    chunk_rows = min(max(_CPU_PROJECTED_LOGITS // classes, backend.chunk_rows), _CPU_MOST_ROWS)
    if xla:
        # With several slabs, XLA would take seconds longer to compile for little gain.
        return Plan(method, chunk_rows, slabs=1)
    slabs = min(-(-classes // _SLAB_CLASSES), _MOST_SLABS) if backend.uses_slabs else 0
    return Plan(method, chunk_rows, slabs)
