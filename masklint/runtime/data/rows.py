"""Choose the few rows that an audit runs, and make more telling ones from them."""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from masklint.runtime.data.batch import Array, Batch, Field, widened
from masklint.runtime.data.signs import filled_with

MOST_ROWS = 4
_STEP_BUDGET = 512  # Longer sequences get one row less, as large models do.


def usual_size(data: Batch, is_large_model: bool = False) -> int:
    widest = max((f.array.shape[1] for f in data.inputs if f.array.ndim > 1), default=1)
    is_costly = is_large_model or widest * MOST_ROWS > _STEP_BUDGET
    return max(2, min(len(data), MOST_ROWS - is_costly))


def choose_rows(data: Batch, size: int) -> Batch | None:
    """A batch of `size` rows that span the data, the most telling first.

    None if no row has both real steps and padding.
    """
    if not data.axes:
        return None
    lengths = np.stack([axis.lengths for axis in data.axes], axis=1)
    shares = (lengths / [axis.width for axis in data.axes]).mean(1)
    is_filled = lengths.min(1) > 0
    if (is_filled & (is_labelled := _is_labelled(data))).any():
        is_filled &= is_labelled
    # What a row can show: padding on each axis, gaps in it, and padding that no cut removes.
    traits = np.stack(
        [axis.lengths < axis.width for axis in data.axes]
        + [axis.gaps for axis in data.axes]
        + [_has_inner_padding(data, field) for field in data.fields if field.own_real is not None],
        axis=1,
    )
    padded = np.flatnonzero(is_filled & traits.any(1))
    if not len(padded):
        return None

    def best(rows: Array, *merits: Array) -> list[int]:
        """The row that is best by the first merit, then by the second, and so on."""
        order = np.lexsort([merit[rows] for merit in merits[::-1]])
        return [int(row) for row in rows[order[-1:]]]

    # One step alone is broadcast or squeezed away by accident, and equal lengths hide a mix-up.
    is_sturdy = lengths.min(1) > 1
    variety = (np.diff(np.sort(lengths), axis=1) != 0).sum(1)
    picked = best(padded, is_sturdy, traits.sum(1), variety, -shares)
    while len(picked) < min(size, MOST_ROWS):
        fresh = np.setdiff1d(np.flatnonzero(is_filled), picked)
        new_traits = (traits & ~traits[picked].any(0)).sum(1)
        is_new_length = (lengths[:, None] != lengths[picked]).any(2).all(1)
        # Strides and windows treat odd and even lengths differently.
        is_new_parity = (lengths[:, None] % 2 != lengths[picked] % 2).any(2).all(1)
        is_padded = traits.any(1)
        merits = [
            (new_traits, is_new_length, is_padded, shares),  # The longest with padding.
            (new_traits, is_new_length, shares),  # The longest of all.
            (new_traits, is_new_length, is_padded, is_sturdy, is_new_parity, -shares),
        ][len(picked) - 1]
        if not len(fresh):
            break
        picked += best(fresh, *merits)
    return _with_room_to_cut(data.take(list(islice(cycle(picked), size))))


def with_empty_row(data: Batch, chosen: Batch) -> Batch | None:
    """The chosen rows, with the first swapped for one that is all padding, if the data has one."""
    is_empty = np.any([axis.lengths == 0 for axis in data.axes], axis=0)
    if not is_empty.any():
        return None
    return data.take([int(is_empty.argmax()), *np.searchsorted(data.ids, chosen.ids[1:])])


def _is_labelled(data: Batch) -> Array:
    """Copies of a row with no label at all would leave a loss nothing to divide by."""
    is_labelled = np.ones(len(data), bool)
    for field in data.targets:
        if field.array.dtype.kind in "if":
            is_missing = np.isnan(field.array) | (field.array == -1) | (field.array == -100)
            is_labelled &= ~is_missing.reshape(len(data), -1).all(1)
    return is_labelled


def _has_inner_padding(data: Batch, field: Field) -> Array:
    return np.asarray(~data.real(field).reshape(len(data), -1).all(1))


def _with_room_to_cut(batch: Batch) -> Batch:
    """If every row has one word of the full width, pad the last character of the first row's."""
    for index, axis in enumerate(batch.axes):
        users = [field for field in batch.fields if index in field.axes.values()]
        is_nested = any(_has_inner_padding(batch, field)[0] for field in users)
        if (axis.lengths < axis.width).any() or not is_nested or axis.width < 3:
            continue
        real = axis.real.copy()
        real[batch.ids == batch.ids[0], -1] = False
        axes = (*batch.axes[:index], replace(axis, real=real), *batch.axes[index + 1 :])
        shorter = replace(batch, axes=axes)
        fields = (_blanked(f, batch, shorter) if f in users else f for f in batch.fields)
        batch = replace(shorter, fields=tuple(fields))
    return batch


def _blanked(field: Field, before: Batch, after: Batch) -> Field:
    padding = field.array[~before.real(field)]
    if not len(padding):
        return field
    real = after.real(field)
    return replace(field, array=filled_with(field.array, real, padding[0]), own_real=real)


def poured_into(batch: Batch, row: int) -> Batch:
    """Every row's real steps, repeated or cut short to have exactly the padding of `row`."""
    mould = batch.copies(row)

    def pour(field: Field) -> Array:
        [source] = [other for other in batch.fields if other.name == field.name]
        if not field.axes:
            return field.array if field.length_of is not None else source.array
        array = field.array.copy()
        here, there = _real_elements(mould, field), _real_elements(batch, source)
        for index in range(len(batch)):
            if there[index].any() and batch.ids[index] != batch.ids[row]:
                steps = source.array[index][there[index]]
                array[index][here[index]] = np.resize(steps, here[index].sum())
        return array

    return mould.with_arrays(pour)


def _real_elements(batch: Batch, field: Field) -> Array:
    return np.broadcast_to(widened(batch.real(field), field.array.ndim), field.array.shape)


def with_one_step_repeated(batch: Batch) -> Batch:
    """Each row's first real step at all its real steps.

    Zeroed padding wins a maximum only where every real step is below zero. That is rare in a row
    of different steps, and true of half the features in a row of one.
    """

    def repeat(field: Field) -> Array:
        is_table = len(set(field.axes.values())) < len(field.axes)  # Such as an adjacency matrix.
        if field.role != "x" or not field.axes or is_table:
            return field.array
        array, real = field.array.copy(), batch.real(field)
        for row, steps in zip(array, real, strict=True):
            # Measurements keep a little of their variety, for layers that divide by their spread.
            is_measured = row.dtype.kind == "f" and (row[steps] % 1).any()
            row[steps] = (
                0.95 * row[steps][:1] + 0.05 * row[steps] if is_measured else row[steps][:1]
            )
        return array

    return batch.with_arrays(repeat)
