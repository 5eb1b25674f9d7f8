"""Where the audit takes the padding to be."""

import numpy as np
import pytest
from audit_cases.kit import LENGTHS, WIDTH, frames, real_steps, tokens
from hypothesis import given, settings
from hypothesis import strategies as st

from masklint.errors import UsageError
from masklint.runtime.batch import Batch
from masklint.runtime.padding import Hints, infer_padding
from masklint.runtime.rows import select_rows
from masklint.runtime.waste import best_buckets, bucketed_share

seeded = settings(max_examples=60, deadline=None, derandomize=True)
sides = st.sampled_from(["left", "right"])
some_lengths = st.lists(st.integers(1, WIDTH), max_size=6).map(lambda more: [3, 5, *more])
FULL = [WIDTH] * 4


def axes(x, y=None, **hints):
    batch = infer_padding(Batch.of(x, y), Hints(**hints))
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
    batch = infer_padding(Batch.of({"points": x}, y), Hints())
    for row in range(len(lengths)):
        cut_x, cut_y, _ = batch.take([row]).unpadded().data()
        assert np.array_equal(cut_x["points"][0], x[row, real[row]])
        assert np.array_equal(cut_y[0], y[row, real[row]])


@seeded
@given(st.integers(0, 1000), st.integers(4, 60))
def test_sparse_counts_are_not_padding(seed, width):
    assert axes(np.random.default_rng(seed).poisson(0.7, (32, width))) == []


@seeded
@given(st.lists(st.integers(0, WIDTH), min_size=1, max_size=30))
def test_chosen_rows_start_with_a_padded_one_and_are_never_empty(lengths):
    real = real_steps(lengths)
    selection = select_rows(infer_padding(Batch.of(real * 5), Hints(mask=real, side="right")), None)
    assert (selection is not None) == any(0 < length < WIDTH for length in lengths)
    if selection:
        chosen = selection.batch.axes[0].lengths
        assert chosen[0] < WIDTH and chosen.min() > 0 and len(chosen) <= 4
        assert (selection.with_empty_row is not None) == (0 in lengths)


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


def test_one_padded_step_counts_if_the_model_masks_that_value():
    ids = tokens(lengths=[WIDTH, WIDTH - 1])
    assert axes(ids) == []
    assert axes(ids, declared=(0,)) == [("x", "right", [WIDTH, WIDTH - 1])]


def test_mask_input_outranks_the_values():
    x = {"ids": tokens(lengths=FULL), "padding_mask": real_steps().astype("int32")}
    assert axes(x) == [("x['padding_mask']", "right", list(LENGTHS))]


def test_segment_ids_are_not_left_padding():
    segments = np.tile(np.arange(WIDTH) > 1, (4, 1)).astype("int32")
    assert axes([tokens(), segments]) == [("x[0]", "right", list(LENGTHS))]


def test_targets_that_end_in_measured_zeros_are_not_padding():
    sales = frames(width=6, lengths=(2, 6, 3, 4))[..., 0]
    assert axes(tokens(), sales) == [("x", "right", list(LENGTHS))]


def test_strings():
    words = np.where(real_steps(), tokens().astype(str), "")
    assert axes(words) == [("x", "right", list(LENGTHS))]


def test_overrides():
    ids = np.array([[7, 7, 3, 4, 0, 0], [7, 7, 7, 5, 6, 0]])
    assert axes(ids) == [("x", "right", [4, 5])]
    assert axes(ids, pad_value=7) == axes(ids, side="left") == [("x", "left", [4, 3])]
    assert axes(ids, mask=real_steps((2, 6), 6)) == [("mask", "right", [2, 6])]


@pytest.mark.parametrize(
    ("mask", "message"),
    [(np.ones((4, 3)), r"mask has shape \(4, 3\)"), (tokens() % 2, "at the same end")],
)
def test_bad_mask(mask, message):
    with pytest.raises(UsageError, match=message):
        axes(tokens(), mask=mask)
