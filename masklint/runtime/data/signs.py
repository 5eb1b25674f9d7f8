"""Signs of padding in the values of one array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from masklint.runtime.data.batch import Array, Side, widened

STRONG = 3.0  # Standard deviations by which runs at a row's end must exceed what chance gives.
_USUAL_VALUES = (0, -1, -100, "", b"", np.nan, np.inf, -np.inf)
_EDGE_VALUES = 3
_FEW_ROWS = 4
_SAMPLE = 2**20  # How many elements are searched for values that could be padding.
_SHORTEST = 4  # Fewer columns than this are more likely features than steps.


def holds(array: Array, value: Any, dimension: int) -> Array:
    """Which steps along `dimension` hold nothing but `value`: one number, or a whole step."""
    if isinstance(value, (str, bytes)) != (array.dtype.kind in "OSU"):
        return np.zeros(array.shape[: dimension + 1], bool)
    same = array != array if np.all(value != value) else array == value  # NaN differs from itself.
    filled: Array = same.reshape(*array.shape[: dimension + 1], -1).all(-1)
    return filled


def edge_runs(filled: Array, side: Side) -> Array:
    """The filled steps that reach without a break to that end of the last dimension."""
    if side == "left":
        return np.logical_and.accumulate(filled, -1)
    return np.logical_and.accumulate(filled[..., ::-1], -1)[..., ::-1]


def is_binary(array: Array) -> bool:
    return array.dtype.kind in "biuf" and bool(((array == 0) | (array == 1)).all())


def show(value: Any) -> str:
    if np.ndim(value):
        return "one vector"
    return repr(value) if isinstance(value, (str, bytes)) else f"{value:g}"


@dataclass(frozen=True, eq=False)
class Sign:
    """A value that fills whole steps along one dimension of an array, and so may be padding."""

    array: Array
    dimension: int
    value: Any
    is_usual: bool  # Such as 0 or NaN, or a value that the model or the user has named.
    given_side: Side | None = None

    @cached_property
    def filled(self) -> Array:
        return holds(self.array, self.value, self.dimension)

    @cached_property
    def _lines(self) -> Array:
        """Each sequence along the dimension, but for those that are filled throughout."""
        lines = self.filled.reshape(-1, self.filled.shape[-1])
        partly: Array = lines[~lines.all(1)]
        return partly

    @cached_property
    def _excess(self) -> dict[Side, float]:
        """How much longer the runs at each end are than if the same values were shuffled."""
        width = self._lines.shape[1]
        fills = self._lines.sum(1).astype(float)
        others = width - fills
        expected = (fills / (others + 1)).sum()
        variance = (fills * (width + 1) * others / ((others + 1) ** 2 * (others + 2))).sum()
        sides: tuple[Side, ...] = ("right", "left")
        return {
            side: float(
                (edge_runs(self._lines, side).sum() - expected) / max(variance, 1e-9) ** 0.5
            )
            for side in sides
        }

    @property
    def side(self) -> Side:
        return self.given_side or max(self._excess, key=self._excess.__getitem__)

    @property
    def strength(self) -> float:
        return self._excess[self.side]

    @cached_property
    def at_edge(self) -> Array:
        return edge_runs(self.filled, self.side)

    @cached_property
    def is_present(self) -> bool:
        return bool(self._lines.any())

    @cached_property
    def is_clean(self) -> bool:
        """Whether the value stands at the end of rows and nowhere else, but as a start token."""
        inside = self.filled & ~self.at_edge
        begins_every_row = len(self._lines) > 1 and self._lines[:, 0].all()
        return not inside[..., int(begins_every_row) :].any()

    @cached_property
    def is_marker(self) -> bool:
        """Whether no real step could hold this value, so that it is padding wherever it stands."""
        if self.array.dtype.kind not in "iuf" or np.ndim(self.value):
            return False
        if not np.isfinite(self.value):
            return True
        rest = self.array[~self.filled].reshape(-1)[:_SAMPLE]
        if not rest.size or (rest == self.value).mean() > 0.01 or self.filled.sum() < 2:
            return False
        is_continuous = bool((rest != np.round(rest)).any())
        if is_continuous and self.array.size >= 2 * self.filled.size:
            return True  # Several measurements in one step do not all hit one value by chance.
        if self.value == -1:
            return is_continuous or bool(rest.min() >= 0 and len(np.unique(rest)) > 1)
        return bool(self.value < -1 and self.value < 3 * min(np.nanmin(rest), 0) - 1)

    @cached_property
    def is_likely(self) -> bool:
        """Whether there is enough to it that it must be tested."""
        if not self.is_present:
            return False
        if self.is_marker:
            return True
        runs = edge_runs(self._lines, self.side).sum(1)
        if len(runs) > 1 and (runs == 1).all():
            return False  # A start token, or the first of the position ids.
        # One row that ends in a run of some value says little, unless there are hardly any others.
        enough = 1 if self.is_clean and len(runs) <= _FEW_ROWS else 2
        if not self.is_usual and (len(np.unique(runs)) < 2 or (runs > 1).sum() < enough):
            return False
        if self.is_clean:
            return self.is_usual or self.strength >= STRONG - 0.5
        # Data that comes in bursts, such as dry days, has long runs at both ends.
        is_one_sided = self.given_side or min(self._excess.values()) < self.strength / 2
        return bool(is_one_sided and self.strength >= STRONG)

    @cached_property
    def is_certain(self) -> bool:
        """Whether a result that it changes is wrong, with no more evidence than the values."""
        if not self.is_likely or self.is_marker:
            return self.is_likely
        if not self.is_clean:
            has_border = self._lines[:, 0 if self.side == "right" else -1].mean() > 0.9
            # Augmentation blanks bands of a spectrogram, and a few of those reach its edge.
            runs = edge_runs(self._lines, self.side)
            inside = self._lines & ~runs
            are_wide = (inside[:, 1:] & inside[:, :-1]).sum() > 0.8 * inside.sum()
            is_band = are_wide and runs.any(1).mean() < 0.25
            return bool(self.strength >= STRONG + 1 and not has_border and not is_band)
        longest = edge_runs(self._lines, self.side).sum(1).max()
        is_long = longest > 1 and self.filled.shape[-1] >= _SHORTEST
        return bool((is_long and self.is_usual) or self.strength >= STRONG)


def signs_in(
    array: Array, dimension: int, declared: Sequence[Any], side: Side | None
) -> list[Sign]:
    """Every value that fills some steps and could be padding, the likeliest first."""
    if array.shape[dimension] < 2 or not array.size:
        return []
    sample = array[:: max(1, array.size // _SAMPLE)]
    signs: list[Sign] = []
    usual = [*declared, *_USUAL_VALUES]
    for position, value in enumerate([*usual, *_unusual_values(sample, dimension)]):
        if np.ndim(value) and np.shape(value) != array.shape[dimension + 1 :][-np.ndim(value) :]:
            continue
        is_known = any(np.all(value == sign.value) for sign in signs)
        if not is_known and holds(sample, value, dimension).any():
            signs.append(Sign(array, dimension, value, position < len(usual), side))
    present = [sign for sign in signs if sign.is_present]
    return sorted(present, key=lambda s: (not s.is_certain, not s.is_likely, not s.is_usual))


def _unusual_values(array: Array, dimension: int) -> Iterator[Any]:
    """The smallest value if it is negative, and what rows most often begin or end with."""
    if array.dtype.kind in "if" and np.nanmin(array, initial=0) < -1:
        yield np.nanmin(array).item()
    lines = array.reshape(-1, array.shape[dimension], int(np.prod(array.shape[dimension + 1 :])))
    for outer, inner in ((-1, -2), (0, 1)):
        edge = lines[:, outer]
        repeated = edge[(edge == lines[:, inner]).all(1)]
        is_uniform = (repeated == repeated[:, :1]).all(1)
        values, counts = np.unique(repeated[is_uniform, 0], return_counts=True)
        yield from values[np.argsort(-counts, kind="stable")[:_EDGE_VALUES]].tolist()
        # Padding that was one-hot encoded or standardised along with the data.
        vectors = repeated[~is_uniform][:256]
        if len(vectors) and array.dtype.kind in "biuf":
            distinct, counts = np.unique(vectors, axis=0, return_counts=True)
            yield distinct[counts.argmax()].reshape(array.shape[dimension + 1 :])


def is_blank(array: Array, dimension: int, real: Array) -> bool:
    """Whether the array holds the same thing at all the steps that `real` says are padding."""
    padding = np.moveaxis(array, dimension, 1)[~real]
    if not padding.size:
        return False
    same = (padding == padding[:1]) | ((padding != padding) & (padding[:1] != padding[:1]))
    return bool(same.all())


def filled_with(array: Array, real: Array, value: Any) -> Array:
    return np.where(widened(real, array.ndim), array, np.asarray(value, array.dtype))
