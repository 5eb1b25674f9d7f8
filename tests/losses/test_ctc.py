"""CTC, against a float64 reference on each row alone."""

import itertools
from dataclasses import dataclass, replace

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers, ops

from masklint import losses

from .models import sgd, weight_change
from .support import (
    BACKEND,
    GRADIENT_TOLERANCES,
    JIT,
    MODES,
    assert_close,
    assert_same_result,
    differentiate,
    numpy,
    quick,
    softmax,
)

every_mode = pytest.mark.parametrize("mode", MODES)


def row_cost(labels, logits, blank):
    """The textbook's forward and backward sums over the labels with blanks between them."""
    logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels

    def sweep(scores, states):
        may_skip = np.append([False] * 2, states[2:] != states[:-2])[: len(states)]
        sums = [np.where(np.arange(len(states)) < 2, 0, -np.inf)]
        for score in scores[:-1]:
            last = np.append([-np.inf] * 2, sums[-1] + score)
            skipping = np.where(may_skip, last[:-2], -np.inf)
            sums.append(np.logaddexp.reduce([last[2:], last[1:-1], skipping]))
        return np.array(sums)

    scores = logs[:, states]
    through = sweep(scores, states) + scores + sweep(scores[::-1, ::-1], states[::-1])[::-1, ::-1]
    total = np.logaddexp.reduce(through[0])
    return -total, np.exp(logs) - np.exp(through - total) @ np.eye(logs.shape[1])[states]


def ctc(labels, label_mask, frames, logits, **options):
    return losses.masked_ctc(labels, logits, label_mask, frames, **options)


@dataclass(frozen=True)
class Batch:
    labels: np.ndarray
    label_mask: np.ndarray
    frames: np.ndarray
    logits: np.ndarray

    @classmethod
    def draw(cls, size=(4, 14, 4, 4), *, seed=0, layout="right"):
        """Rows of uneven length with frames enough, and class 0 free to be the blank."""
        batch, time, width, classes = size
        random = np.random.default_rng(seed)
        lengths = random.integers(0, width + 1, (batch, 1))
        lengths[0] = width
        masks = [
            np.arange(width) < lengths,
            np.arange(time) < random.integers(np.maximum(2 * lengths, 1), time + 1),
        ]
        if layout != "right":
            masks = [x[:, ::-1] if layout == "left" else random.permuted(x, axis=1) for x in masks]
        return cls(
            random.integers(1, classes, (batch, width), "int32"),
            *(each.copy() for each in masks),
            2 * random.standard_normal((batch, time, classes), "float32"),
        )

    def with_junk(self, value):
        return replace(
            self,
            labels=np.where(self.label_mask, self.labels, np.int32(-100)),
            logits=np.where(self.frames[..., None], self.logits, np.float32(value)),
        )

    def run(self, mode=MODES[0], function=ctc):
        constants = self.labels, self.label_mask, self.frames
        return differentiate(function, mode, constants, [self.logits])

    def reference(self, shares=None, blank=0):
        shares = np.full(len(self.labels), 1 / len(self.labels)) if shares is None else shares
        total, gradient = 0.0, np.zeros(self.logits.shape)
        for row in np.flatnonzero(shares):
            labels, real = self.labels[row, self.label_mask[row]], self.frames[row]
            cost, slopes = row_cost(labels, self.logits[row, real].astype("float64"), blank)
            total, gradient[row, real] = total + shares[row] * cost, shares[row] * slopes
        return total, [gradient]


@pytest.mark.parametrize("labels", [[], [1], [1, 1], [2, 1, 2]])
def test_the_reference_is_the_sum_over_every_alignment(labels):
    logits = np.random.default_rng(0).standard_normal((5, 3))
    chance = sum(
        softmax(logits)[range(5), path].prod()
        for path in itertools.product(range(3), repeat=5)
        if [each for each, _ in itertools.groupby(path) if each] == labels
    )
    assert_close(row_cost(labels, logits, 0)[0], -np.log(chance))


@every_mode
@quick(20)
@given(
    seed=st.integers(0, 999),
    layout=st.sampled_from(["right", "left", "gaps"]),
    junk=st.sampled_from([np.nan, np.inf, -np.inf, 3e38]),
)
def test_each_row_costs_what_it_costs_alone_whatever_the_padding_holds(mode, seed, layout, junk):
    batch = Batch.draw(seed=seed, layout=layout)
    clean, spoilt = batch.run(mode), batch.with_junk(junk).run(mode)
    assert_same_result(clean, batch.reference())
    assert_same_result(spoilt, clean, tolerance=0)
    assert not spoilt[1][0][~batch.frames].any()


@pytest.mark.parametrize("size", [(3, 700, 90, 6), (5, 21, 3, 300), (2, 3, 0, 5), (1, 2, 1, 2)])
def test_long_rows_many_classes_and_no_labels(size):
    batch = Batch.draw(size)
    actual, expected = batch.run(), batch.reference()
    assert_close(actual[0], expected[0])
    assert_same_result(actual, expected, 3e-3)


@every_mode
def test_confident_and_ruled_out_classes_stay_exact(mode):
    batch = Batch.draw()
    batch.labels[batch.labels == 3] = 1
    batch.logits[..., 3] = batch.logits[0, 0, 1] = -np.inf
    batch.logits[1:] *= 100
    with np.errstate(invalid="ignore"):
        assert_same_result(batch.run(mode), batch.reference(), 1e-3)


@every_mode
def test_rows_of_padding_are_not_counted(mode):
    batch = Batch.draw()
    batch.frames[1:3] = batch.label_mask[1:3] = False
    assert_same_result(batch.with_junk(np.nan).run(mode), batch.reference([0.5, 0, 0, 0.5]))
    batch.frames[:] = batch.label_mask[:] = False
    value, (gradient,) = batch.with_junk(np.nan).run(mode)
    assert value == 0
    assert not gradient.any()


@every_mode
def test_an_empty_batch_gives_zero(mode):
    empty = Batch(*(each[:0] for each in vars(Batch.draw()).values()))
    assert empty.run(mode)[0] == 0


def skipping(*tensors):
    return ctc(*tensors, skip_too_long=True)


@every_mode
@pytest.mark.parametrize("frames", [0, 3, 4])
def test_labels_too_long_for_their_frames_cost_infinity_and_teach_nothing(mode, frames):
    batch = Batch.draw()
    # The repeated label needs a blank between, so five frames are the least.
    batch.labels[0], batch.frames[0] = [1, 2, 2, 3], np.arange(14) < frames
    value, (gradient,) = batch.run(mode)
    assert value == np.inf
    assert_close(gradient, batch.reference([0, *[1 / 4] * 3])[1][0])
    assert_same_result(batch.run(MODES[0], skipping), batch.reference([0, *[1 / 3] * 3]))
    batch.frames[0, :5] = True
    assert_same_result(batch.run(MODES[0], skipping), batch.reference())


@every_mode
def test_a_bad_real_label_or_a_nan_in_a_real_frame_gives_nan(mode):
    for label in (0, -1, 4, None):
        batch = Batch.draw()
        if label is None:
            batch.logits[0, 1, 2] = np.nan
        else:
            batch.labels[0, 1] = label
        value, (gradient,) = batch.run(mode)
        assert np.isnan(value)
        assert np.isnan(gradient).any()


def test_the_blank_may_be_last_and_weights_and_count_scale_the_result():
    batch, weights = Batch.draw(), np.array([2, 0, 1, 0.5], "float32")
    batch.labels[:] -= 1

    def weighted(*tensors):
        return 3 * ctc(*tensors, blank=-1, sample_weight=weights, count=7)

    assert_same_result(batch.run(MODES[0], weighted), batch.reference(weights * 3 / 7, blank=3))


@every_mode
def test_probabilities_cost_what_their_logits_cost(mode):
    def after_softmax(*tensors):
        return ctc(*tensors[:3], ops.softmax(tensors[3]) * 1)

    batch = Batch.draw()
    assert_same_result(batch.run(mode, after_softmax), batch.reference())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_accumulates_in_float32(dtype):
    batch = Batch.draw()
    halves = replace(batch, logits=ops.cast(batch.logits, dtype))
    actual, expected = halves.run(), replace(batch, logits=numpy(halves.logits)).reference()
    assert_close(actual[0], expected[0])
    assert_same_result(actual, expected, GRADIENT_TOLERANCES[dtype])


def test_without_padding_it_is_the_loss_of_keras():
    batch = Batch.draw()
    expected = numpy(keras.losses.CTC()(batch.labels, batch.logits))
    assert_close(numpy(losses.masked_ctc(batch.labels, batch.logits, None, None)), expected)


def test_bad_arguments_are_named():
    labels, label_mask, frames, logits = vars(Batch.draw()).values()
    for message, arguments in {
        r"`frame_mask` has shape \(4, 7\).*\(4, 14, 4\)": (labels, logits, None, frames[:, ::2]),
        r"`label_mask` has shape \(4, 14\).*\(4, 4\)": (labels, logits, frames, label_mask),
        "batch as their first axis": (labels, logits.transpose(1, 0, 2), None, None),
        r"shapes \(4,\) and \(4, 14, 4\)": (labels[0], logits, None, None),
        "`blank` is 4, but `logits` has only 4": (labels, logits, None, None, 4),
        "`blank` must be the index": (labels, logits, None, None, 0.5),
    }.items():
        with pytest.raises(ValueError, match=message):
            losses.masked_ctc(*arguments)
    with pytest.raises(ValueError, match="cannot tell padding from real frames"):
        losses.MaskedCTC()(labels, logits)


def test_the_loss_object_finds_frames_labels_and_rows_of_weight_zero():
    batch = Batch.draw()
    y_pred = layers.Masking()(batch.with_junk(0).logits)
    with_blanks, with_junk = batch.labels * batch.label_mask, batch.with_junk(0).labels
    assert_close(numpy(losses.MaskedCTC()(with_blanks, y_pred)), batch.reference()[0])
    weighted = losses.MaskedCTC(-100)(with_junk, y_pred, np.array([[2], [0], [1], [1]]))
    assert_close(numpy(weighted), batch.reference(np.array([2, 0, 1, 1]) / 3)[0])
    shifted = replace(batch, labels=batch.labels - 1)
    last = losses.MaskedCTC(blank=-1)(np.where(batch.label_mask, shifted.labels, 3), y_pred)
    assert_close(numpy(last), shifted.reference(blank=3)[0])


@pytest.mark.parametrize("jit_compile", JIT)
@pytest.mark.parametrize("activation", [None, "softmax"])
def test_fit_takes_the_step_of_the_unpadded_rows(activation, jit_compile):
    batch = Batch.draw().with_junk(0)
    head = layers.Dense(4, activation, use_bias=False, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((None, 4)), layers.Masking(), head])
    model.compile(sgd(), losses.MaskedCTC(-100), jit_compile=jit_compile)
    change, logs = weight_change(model, batch.logits, batch.labels)
    value, (gradient,) = batch.reference()
    assert_close(logs["loss"], value)
    assert_close(change, -10 * np.einsum("bti,btj->ij", batch.logits, gradient).ravel(), 1e-4)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only TensorFlow traces unknown sizes")
def test_one_trace_takes_every_length_and_refuses_unequal_batches():
    for size in [(3, 9, 2, 4), (9, 33, 13, 4)]:
        batch = Batch.draw(size)
        assert_same_result(batch.run("graph-unknown"), batch.reference())
    with pytest.raises(Exception, match=r"\[1\].*\[9\]"):
        replace(batch, labels=batch.labels[:1], label_mask=batch.label_mask[:1]).run(
            "graph-unknown"
        )
