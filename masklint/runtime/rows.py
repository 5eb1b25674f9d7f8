"""Choose the few rows that an audit runs, so that its cost does not grow with the data."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from masklint.runtime.batch import Batch

_MOST_ROWS = 4
_STEP_BUDGET = 512  # Longer sequences get fewer rows.
_OTHER_ROWS = 2


@dataclass(frozen=True)
class Selection:
    batch: Batch  # Its first row is the most telling one.
    others: tuple[tuple[int, bool], ...]  # More rows of it to unpad, and if each pads a new axis.
    with_empty_row: Batch | None


def select_rows(data: Batch, rows: int | None) -> Selection | None:
    """None if no row has both real steps and padding. `rows` is a batch size the model needs."""
    if not data.axes:
        return None
    lengths = np.stack([axis.lengths for axis in data.axes], axis=1)
    widths = np.array([axis.width for axis in data.axes])
    padded, filled = lengths < widths, lengths.min(1) > 0
    # Short rows show most, but one step alone is broadcast or squeezed away by accident.
    order = np.lexsort(((lengths / widths).sum(1), lengths.min(1) < 2, -padded.sum(1)))
    candidates = order[filled[order] & padded[order].any(1)]
    if not len(candidates):
        return None
    count = rows or int(np.clip(_STEP_BUDGET // widths.max(), 2, _MOST_ROWS))
    picked, others = [int(candidates[0])], []
    for _ in range(min(_OTHER_ROWS, count - 1)):
        fresh = candidates[(lengths[candidates, None] != lengths[picked]).any(2).all(1)]
        if not len(fresh):
            break
        new_axis = (padded[fresh] & ~padded[picked].any(0)).any(1)
        # Strides and windows treat odd and even lengths differently.
        new_parity = (lengths[fresh, None] % 2 != lengths[picked] % 2).any(2).all(1)
        best = int(np.argmax(2 * new_axis + new_parity))
        others.append((len(picked), bool(new_axis[best])))
        picked.append(int(fresh[best]))
    longest_first = order[::-1][filled[order[::-1]]][: count + len(picked)].tolist()
    picked += [row for row in longest_first if row not in picked]
    picked = list(islice(cycle(picked), count))
    empty = np.flatnonzero(~filled)
    with_empty_row = data.take([int(empty[0]), *picked[1:]]) if len(empty) else None
    return Selection(data.take(picked), tuple(others), with_empty_row)
