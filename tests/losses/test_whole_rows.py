"""Losses that look at a whole row, and metrics that keep their own state."""

import keras
import numpy as np
import pytest
from keras import layers, metrics, ops

from masklint.losses import MaskedLoss, MaskedMetric, masked_mean

from .support import JIT, MODES, assert_close, differentiate, numpy, softmax

RANDOM = np.random.default_rng(0)
LENGTHS = np.array([6, 2, 0, 3])
REAL = np.arange(6) < LENGTHS[:, None]
GRADES, SCORES = RANDOM.random((2, 4, 6), "float32")


def padded(values):
    return np.where(REAL.reshape(REAL.shape + (1,) * (values.ndim - 2)), values, np.float32("nan"))


class PairwiseHinge(keras.losses.Loss):
    """Takes its mask as keras-rs' losses do, and gives a value for each step."""

    def call(self, y_true, y_pred):
        labels, mask = y_true["labels"], y_true.get("mask")
        pairs = (labels[:, :, None] > labels[:, None]) & mask[:, :, None] & mask[:, None]
        gaps = y_pred[:, :, None] - y_pred[:, None]
        return ops.sum(ops.where(pairs, ops.relu(1 - gaps), 0.0), axis=-1)


def listwise(y_true, y_pred, mask):
    return -ops.sum(y_true * ops.log_softmax(ops.where(mask, y_pred, -1e9)), axis=-1)


def whole_batch(y_true, y_pred, mask):
    return masked_mean((y_true - y_pred) ** 2, mask)


def rows_alone(function):
    return [
        function(GRADES[row, :length], SCORES[row, :length])
        for row, length in enumerate(LENGTHS)
        if length
    ]


HINGES = rows_alone(lambda t, p: ((t[:, None] > t) * np.maximum(1 - p[:, None] + p, 0)).sum(1))
LISTS = np.array(rows_alone(lambda t, p: -t @ np.log(softmax(p))))
DICE = rows_alone(lambda t, p: 1 - 2 * t @ p / (t.sum() + p.sum()))
WHOLE_ROWS = {
    "mask-in-targets": (PairwiseHinge(), np.concatenate(HINGES).mean()),
    "one-for-each-row": (listwise, LISTS.mean()),
    "one-for-the-batch": (whole_batch, np.mean((GRADES - SCORES)[REAL] ** 2)),
    "dice-by-row": (keras.losses.Dice(axis=1), np.mean(DICE)),
    "dice": ("dice", 1 - 2 * (GRADES * SCORES)[REAL].sum() / (GRADES + SCORES)[REAL].sum()),
}


@pytest.mark.parametrize("name", WHOLE_ROWS)
@pytest.mark.parametrize("mode", MODES)
def test_a_loss_over_a_row_gives_what_it_gives_unpadded(name, mode):
    function, expected = WHOLE_ROWS[name]
    loss = MaskedLoss(function, np.nan)
    data = [padded(GRADES).astype("float32")], [padded(SCORES)]
    value, (gradient,) = differentiate(loss.__call__, mode, *data)
    assert_close(value, expected)
    assert np.isfinite(gradient).all()
    assert not gradient[~REAL].any()


def test_rows_take_weights_a_mask_in_the_targets_and_a_last_axis_of_one():
    weights = np.array([2, 1, 5, 0.5], "float32")
    weighted = MaskedLoss(listwise, np.nan)(padded(GRADES), SCORES, weights)
    assert_close(numpy(weighted), LISTS @ [2, 1, 0.5] / 3)
    metric = MaskedMetric(listwise, np.nan)(padded(GRADES), SCORES, weights)
    assert_close(numpy(metric), LISTS @ [2, 1, 0.5] / 3.5)
    value = MaskedLoss(PairwiseHinge())({"labels": GRADES, "mask": REAL}, SCORES[..., None])
    assert_close(numpy(value), np.concatenate(HINGES).mean())


UNMASKABLE = {
    "change when padding is added": lambda t, p: (t - ops.softmax(p, axis=1)) ** 2,
    "which here are the steps": lambda t, p: -ops.sum(t * ops.log_softmax(p), axis=-1),
    "is given the mask, but": lambda t, p, mask: ops.mean((t - p) ** 2, axis=1),
    "give the function a `mask` parameter": lambda t, p: ops.max(abs(t - p), axis=(1, 2)),
}


@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize("cause", UNMASKABLE)
def test_a_loss_that_cannot_be_masked_is_refused_with_the_cause(cause, mode):
    function = UNMASKABLE[cause]
    with pytest.raises(ValueError, match=cause):
        differentiate(MaskedLoss(function, np.nan).__call__, mode, [padded(GRADES)], [SCORES])


@pytest.mark.parametrize(("name", "cause"), [("CTC", "Use `MaskedCTC`"), ("Circle", "no steps")])
def test_keras_losses_that_cannot_be_masked_are_refused_at_once(name, cause):
    with pytest.raises(ValueError, match=cause):
        MaskedLoss(getattr(keras.losses, name)())


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda t, p: ops.cumsum(p, axis=1), np.cumsum(SCORES, axis=1)),
        (lambda t, p: p * np.arange(6, dtype="float32")[:, None], SCORES * np.arange(6)),
        (
            lambda t, p: p + 1e-2 * keras.random.uniform(p.shape, seed=RANDOM.integers(99).item()),
            SCORES,
        ),
    ],
    ids=["looks-back-only", "one-length-only", "random"],
)
def test_the_trial_refuses_no_function_that_is_right(function, expected):
    value = MaskedLoss(function, np.nan)(padded(GRADES), SCORES)
    assert_close(numpy(value), expected[REAL].mean(), 2e-2)


def test_wrapping_a_loss_builds_none_of_its_layers():
    inner = layers.Dense(2)
    MaskedLoss(lambda y_true, y_pred: inner(y_pred) - inner(y_true))
    assert not inner.built


class Misses(keras.Metric):
    """Needs its weights as a vector: a column would broadcast into a matrix."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.total = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=1.0):
        self.total.assign_add(ops.sum(ops.mean(abs(y_true - y_pred), axis=-1) * sample_weight))

    def result(self):
        return self.total * 1


CLASSES = RANDOM.integers(0, 3, (4, 6)).astype("float32")
ONE_HOT = np.eye(3, dtype="float32")[CLASSES.astype(int)]
CHANCES = softmax(RANDOM.standard_normal((4, 6, 3), "float32"))
YES_OR_NO = GRADES.round()[..., None], SCORES[..., None]
STATEFUL = {
    "f1": (lambda: metrics.F1Score(), ONE_HOT, CHANCES),
    "auc": (lambda: metrics.AUC(), *YES_OR_NO),
    "auc-by-label": (lambda: metrics.AUC(multi_label=True), ONE_HOT, CHANCES),
    "negatives": (lambda: metrics.TrueNegatives(), ONE_HOT, CHANCES),
    "rmse": (lambda: metrics.RootMeanSquaredError(), ONE_HOT, CHANCES),
    "r2": (lambda: metrics.R2Score(), ONE_HOT, CHANCES),
    "top-k": (lambda: metrics.SparseTopKCategoricalAccuracy(2), CLASSES, CHANCES),
    "iou": (lambda: metrics.MeanIoU(3, sparse_y_pred=False), CLASSES, CHANCES),
    "binary-iou": (lambda: metrics.BinaryIoU(), ONE_HOT, CHANCES),
    "custom": (Misses, ONE_HOT, CHANCES),
}


@pytest.mark.parametrize("name", STATEFUL)
def test_a_stateful_metric_gives_what_it_gives_on_the_real_steps(name):
    make, y_true, y_pred = STATEFUL[name]
    metric = MaskedMetric(make(), np.nan)
    metric.update_state(y_true[:2], 1 - y_pred[:2])
    metric.reset_state()
    for rows in (slice(0, 2), slice(2, 4)):
        metric.update_state(padded(y_true)[rows], padded(y_pred)[rows])
    assert_close(numpy(metric.result()), numpy(make()(y_true[REAL], y_pred[REAL])))


def test_a_metric_that_ignores_its_weights_is_refused():
    class Unweighted(Misses):
        def update_state(self, y_true, y_pred, sample_weight=None):
            self.total.assign_add(ops.sum(1 - y_pred))

    with pytest.raises(ValueError, match="`sample_weight` of 0 still change its result"):
        MaskedMetric(Unweighted(), np.nan)(padded(ONE_HOT), CHANCES)


def test_a_ranking_metric_keeps_its_rows():
    class Best(metrics.Mean):
        def update_state(self, y_true, y_pred, sample_weight=None):
            mask = y_true.get("mask")
            best = ops.max(ops.where(mask, y_pred, -1.0), axis=1)
            super().update_state(best, ops.any(mask, axis=1))

    value = MaskedMetric(Best(), np.nan)(padded(GRADES), padded(SCORES))
    assert_close(numpy(value), np.mean(rows_alone(lambda t, p: p.max())))


@pytest.mark.parametrize("jit_compile", JIT)
def test_stateful_metrics_go_through_fit_and_saving(jit_compile, tmp_path):
    model = keras.Sequential([keras.Input((None, 3)), layers.Masking(), layers.Dense(3, "softmax")])
    wrapped = [MaskedMetric(metrics.F1Score("macro", name="f1")), MaskedMetric("AUC", name="area")]
    loss = MaskedLoss("categorical_crossentropy")
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=wrapped, jit_compile=jit_compile)
    inputs = CHANCES * REAL[..., None]
    real = ONE_HOT[REAL], numpy(model(inputs))[REAL]
    expected = [numpy(each(*real)) for each in (metrics.F1Score("macro"), metrics.AUC())]
    history = model.fit(inputs, ONE_HOT, batch_size=2, epochs=2, verbose=0).history
    assert_close([history["masked_f1"][1], history["area"][1]], expected)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded.evaluate(inputs, ONE_HOT, verbose=0)[1:], expected)
