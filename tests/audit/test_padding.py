"""Where the audit takes the padding to be."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from padded_rows import LENGTHS, WIDTH, frames, real_steps, tokens

from masklint.errors import UsageError
from masklint.runtime.data.axes import with_axes
from masklint.runtime.data.batch import Batch
from masklint.runtime.data.readings import Hints, Reader
from masklint.runtime.data.rows import choose_rows, poured_into, with_empty_row
from masklint.runtime.data.waste import best_buckets, bucketed_share

seeded = settings(max_examples=60, deadline=None, derandomize=True)
sides = st.sampled_from(["left", "right"])
some_lengths = st.lists(st.integers(1, WIDTH), max_size=6).map(lambda more: [3, 5, *more])
FULL = [WIDTH] * 4


def read(x, **hints):
    batch = Batch.of(x)
    return with_axes(batch, [r for r in Reader(batch, Hints(**hints)).readings() if r.is_certain])


def axes(x, **hints):
    batch = read(x, **hints)
    return [(axis.source, axis.side, axis.lengths.tolist()) for axis in batch.axes]


@seeded
@given(some_lengths, sides, st.sampled_from([0, -1, -100, 1, 50256]))
def test_ids_with_any_padding_value(lengths, side, pad):
    assert axes(tokens(pad, high=1000, lengths=lengths, side=side)) == [("x", side, lengths)]


@seeded
@given(some_lengths, sides, st.sampled_from([0.0, -1.0, -999.0, np.nan]))
def test_features_with_any_padding_value(lengths, side, pad):
    assert axes(frames(pad, lengths=lengths, side=side)) == [("x", side, lengths)]


@seeded
@given(some_lengths, sides)
def test_cutting_keeps_exactly_the_real_steps(lengths, side):
    shape = {"lengths": lengths, "side": side}
    x, y, real = frames(**shape), tokens(-100, **shape), real_steps(**shape)
    batch = read({"points": x, "tags": y})
    for row in range(len(lengths)):
        cut = batch.take([row]).unpadded().data(lambda field: field.array)[0]
        assert np.array_equal(cut["points"][0], x[row, real[row]])
        assert np.array_equal(cut["tags"][0], y[row, real[row]])


@seeded
@given(some_lengths, sides)
def test_pouring_gives_every_row_the_padding_of_one(lengths, side):
    batch = read(frames(lengths=lengths, side=side))
    poured = poured_into(batch, 0).fields[0].array
    assert ((poured != 0).all(-1) == batch.axes[0].real[0]).all()
    assert np.array_equal(poured[0], batch.fields[0].array[0])
    assert not np.array_equal(poured[1], poured[0])


@seeded
@given(st.integers(0, 1000), st.integers(4, 60))
def test_sparse_counts_are_not_padding(seed, width):
    assert axes(np.random.default_rng(seed).poisson(0.7, (32, width))) == []


@seeded
@given(st.lists(st.integers(0, WIDTH), min_size=1, max_size=30))
def test_chosen_rows_start_with_a_padded_one_and_are_never_empty(lengths):
    real = real_steps(lengths)
    data = read(real * 5, mask=real)
    rows = choose_rows(data, 4)
    assert (rows is not None) == any(0 < length < WIDTH for length in lengths)
    if rows is not None:
        chosen = rows.axes[0].lengths
        assert chosen[0] < WIDTH and chosen.min() > 0 and chosen.max() == max(lengths)
        assert max(length for length in lengths if length < WIDTH) in chosen
        assert (with_empty_row(data, rows) is not None) == (0 in lengths)


@seeded
@given(st.lists(st.integers(1, 200), min_size=1, max_size=200), st.integers(1, 16))
def test_bucketing_never_adds_padding(lengths, batch_size):
    share, boundaries = best_buckets(np.array(lengths), batch_size)
    assert 0 <= share <= bucketed_share(np.array(lengths), (), batch_size)
    assert list(boundaries) == sorted(set(boundaries))


def test_a_token_that_ends_every_row_is_not_padding():
    ids = tokens(lengths=FULL)
    ids[:, 0], ids[:, -1] = 101, 102
    assert axes(ids) == []


def test_one_padded_step_is_certain_once_the_model_masks_it():
    ids = tokens(lengths=[WIDTH, WIDTH - 1])
    reader = Reader(Batch.of(ids), Hints())
    assert [reading.is_certain for reading in reader.readings()] == [False]
    assert [reading.is_certain for reading in reader.readings([ids != 0], [0, 1])] == [True]


def test_dry_days_in_bursts_are_not_padding():
    rng = np.random.default_rng(0)
    rain = rng.random((64, 5)).repeat(6, axis=1) * (rng.random((64, 5)) < 0.5).repeat(6, axis=1)
    assert Reader(Batch.of(rain[..., None]), Hints()).readings() == []


def test_mask_input_outranks_the_values():
    x = {"ids": tokens(lengths=FULL), "padding_mask": real_steps().astype("int32")}
    assert axes(x) == [("x['padding_mask']", "right", list(LENGTHS))]


def test_segment_ids_are_not_left_padding():
    segments = np.tile(np.arange(WIDTH) > 1, (4, 1)).astype("int32")
    assert axes([tokens(), segments]) == [("x[0]", "right", list(LENGTHS))]


def test_strings():
    words = np.where(real_steps(), tokens().astype(str), "")
    assert axes(words) == [("x", "right", list(LENGTHS))]


def test_overrides():
    ids = np.array([[7, 7, 3, 4, 0, 0], [7, 7, 7, 5, 6, 0]])
    assert axes(ids) == [("x", "right", [4, 5])]
    assert axes(ids, pad_value=7) == axes(ids, side="left") == [("x", "left", [4, 3])]
    assert axes(ids, mask=real_steps((2, 6), 6)) == [("x", "right", [2, 6])]


def test_a_mask_for_each_input():
    x = [tokens(lengths=FULL), tokens(), tokens(lengths=(2, 3, 4, 5))]
    masks = [real_steps((1, 2, 3, 4)), None, real_steps(FULL)]
    expected = [("x[0]", "right", [1, 2, 3, 4]), ("x[1]", "right", list(LENGTHS))]
    assert axes(x, mask=masks) == axes(x, mask=dict(enumerate(masks))) == expected


def test_a_mask_with_gaps_and_two_axes():
    real = (tokens() % 2 == 1)[:, :, None] & real_steps((2, 3, 1, 2), 3)[:, None]
    batch = read(np.ones((4, WIDTH, 3, 2)), mask=real)
    assert batch.fields[0].axes == {1: 0, 2: 1}
    assert np.array_equal(batch.real(batch.fields[0]), real)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((4, 3)), r"mask has shape \(4, 3\)"),
        ({"ids": real_steps()}, "mask has an entry 'ids', but the data holds x"),
        ({"x": np.ones((4, 3))}, r"the mask for x has shape \(4, 3\)"),
    ],
)
def test_bad_mask(mask, message):
    with pytest.raises(UsageError, match=message):
        axes(tokens(), mask=mask)


def test_the_lengths_of_labels_are_not_those_of_frames():
    written, spoken = np.array([2, 1, 4, 3]), np.array([6, 5, 7, 7])
    x = {"labels": tokens(lengths=written, width=8), "frames": frames(lengths=spoken)}
    x |= {"frame_lengths": spoken, "label_lengths": written}
    batch = read(x)
    widths = {f.name: batch.axes[f.length_of].width for f in batch.fields if f.array.ndim == 1}
    assert widths == {"x['frame_lengths']": WIDTH, "x['label_lengths']": 8}


def test_blanked_bands_of_a_spectrogram_are_not_certainly_padding():
    rng = np.random.default_rng(0)
    starts = rng.integers(0, 38, (400, 1))
    blanked = (np.arange(40) >= starts) & (np.arange(40) < starts + 8)
    spectra = np.where(blanked[..., None], 0, rng.integers(1, 9, (400, 40, 3)))
    assert axes(spectra) == []
