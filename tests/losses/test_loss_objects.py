import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from masklint.losses import (
    MaskedAccuracy,
    MaskedCrossEntropy,
    MaskedLoss,
    MaskedMetric,
    MaskedPerplexity,
)

from .support import (
    COSTS,
    MASK,
    MODES,
    Problem,
    assert_close,
    differentiate,
    numpy,
    quick,
    step_costs,
)

RIGHT = 13.1 / 3
PREDICTED = COSTS[..., None]
ZEROS = np.zeros_like(PREDICTED)
PADDED = np.where(MASK, 0, -1).astype("float32")[..., None]


def attached():
    return keras.layers.Masking()(PREDICTED * MASK[..., None].astype("float32"))


def absolute_error(y_true, y_pred):
    return ops.abs(y_true - y_pred)


def score(kind, function, y_true, y_pred, sample_weight=None, **options):
    return numpy(kind(function, **options)(y_true, y_pred, sample_weight=sample_weight))


both_kinds = pytest.mark.parametrize("kind", [MaskedLoss, MaskedMetric])


@both_kinds
@pytest.mark.parametrize(
    "function",
    [
        "mae",
        absolute_error,
        keras.losses.MeanAbsoluteError(),
        keras.losses.MeanAbsoluteError(reduction="sum"),
    ],
)
def test_any_source_of_the_mask_gives_the_mean_over_real_steps(kind, function):
    assert_close(score(kind, function, PADDED, PREDICTED, pad_value=-1), RIGHT)
    assert_close(score(kind, function, ZEROS, attached()), RIGHT)
    assert_close(score(kind, function, ZEROS, PREDICTED, MASK), RIGHT)
    assert_close(score(kind, function, PADDED, attached(), MASK, pad_value=-1), RIGHT)


@both_kinds
@pytest.mark.parametrize("y_true", [PADDED, PADDED[..., 0]])
@pytest.mark.parametrize("y_pred", [PREDICTED, COSTS])
def test_one_number_a_step_needs_no_feature_axis(kind, y_true, y_pred):
    assert_close(score(kind, "mae", y_true, y_pred, pad_value=-1), RIGHT)


@both_kinds
def test_a_step_is_padding_only_if_all_its_features_are(kind):
    y_true = np.array([[[0, 4], [0, 0]]], "float32")
    assert_close(score(kind, "mae", y_true, np.zeros_like(y_true), pad_value=0), 2)


@both_kinds
@pytest.mark.parametrize("sample_weight", [None, np.ones(1), np.ones((1, 1))])
def test_refuses_to_guess_when_nothing_marks_the_padding(kind, sample_weight):
    with pytest.raises(ValueError, match="cannot tell padding from real steps"):
        score(kind, "mae", ZEROS, PREDICTED, sample_weight)


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (1, 6), (1, 6, 1)])
def test_weights_scale_the_loss_and_cancel_out_of_the_metric(shape):
    weights = np.full(shape, 2, "float32")
    assert_close(score(MaskedLoss, "mae", ZEROS, attached(), weights), 2 * RIGHT)
    assert_close(score(MaskedMetric, "mae", ZEROS, attached(), weights), RIGHT)


def test_count_replaces_the_divisor():
    assert_close(numpy(MaskedLoss("mae")(ZEROS, attached(), count=10)), 1.31)


def squared_error(y_true, y_pred):
    return MaskedLoss("mse", pad_value=float("nan"))(y_true, y_pred)


@pytest.mark.parametrize("mode", MODES)
@quick(8)
@given(seed=st.integers(0, 999), real=st.floats(0, 1))
def test_nan_in_padded_targets_and_predictions_reaches_no_gradient(mode, seed, real):
    random = np.random.default_rng(seed)
    y_true, y_pred = random.random((2, 3, 5, 2), "float32")
    mask = random.random((3, 5)) < real
    errors = (y_pred - y_true) * mask[..., None]
    y_true[~mask] = y_pred[~mask] = np.nan
    value, (gradient,) = differentiate(squared_error, mode, [y_true], [y_pred])
    count = max(2 * mask.sum(), 1)
    assert_close(value, np.sum(errors**2) / count)
    assert_close(gradient, 2 * errors / count)


def sparse_cross_entropy(**options):
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True, **options)


@pytest.mark.parametrize(
    "loss",
    [
        MaskedCrossEntropy(pad_value=-100),
        MaskedLoss(sparse_cross_entropy(), pad_value=-100),
        MaskedLoss(sparse_cross_entropy(ignore_class=-100)),
    ],
)
def test_cross_entropies_skip_padding_and_expose_a_bad_label(loss):
    problem = Problem.draw(3, 5, 7).with_junk(np.nan)
    labels, (logits,) = problem.labels, problem.variables
    assert_close(numpy(loss(labels, logits)), problem.reference()[0])
    assert_close(numpy(loss(labels[..., None], logits)), problem.reference()[0])
    assert_close(numpy(loss(labels.ravel(), logits.reshape(-1, 7))), problem.reference()[0])
    assert np.isnan(numpy(loss(np.where(problem.mask, 7, -100), logits)))


def test_a_softmax_output_keeps_the_precision_that_keras_gives_it():
    labels = np.array([[0]])
    probabilities = keras.activations.softmax(ops.convert_to_tensor([[[0.0, 50.0]]]))
    expected = numpy(keras.losses.SparseCategoricalCrossentropy()(labels, probabilities))
    masked = MaskedLoss("sparse_categorical_crossentropy", pad_value=-1)
    assert_close(numpy(masked(labels, probabilities)), expected)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"one value for each step, shape \(1, 6\).*shape \(\)"):
        MaskedLoss(lambda y_true, y_pred: ops.mean(y_pred - y_true))(ZEROS, attached())
    with pytest.raises(ValueError, match=r"\(1, 5\).*\(1, 6, 1\)"):
        MaskedLoss("mae")(ZEROS, attached(), np.ones((1, 5)))
    with pytest.raises(ValueError, match=r"\(1, 6\).*\(1, 5, 1\)"):
        MaskedLoss("mae")(ZEROS[:, :5], attached())
    with pytest.raises(ValueError, match=r"needs predictions of shape \(batch, time, classes\)"):
        MaskedLoss("categorical_crossentropy", pad_value=0)(np.eye(3), np.eye(3))
    with pytest.raises(ValueError, match="`pad_value` must be a number"):
        MaskedLoss("mae", pad_value="<pad>")
    with pytest.raises(ValueError, match="no per-step `call`"):
        MaskedLoss(MaskedLoss("mae"))
    with pytest.raises(ValueError, match="Expected a loss name"):
        MaskedLoss(keras.metrics.AUC())


@quick(8)
@given(seed=st.integers(0, 999), cut=st.integers(1, 5))
def test_metrics_do_not_depend_on_how_the_rows_are_batched(seed, cut):
    problem = Problem.draw(6, 5, 3, seed=seed)
    problem.mask[0], problem.mask[1] = False, True
    problem = problem.with_junk(np.nan)
    labels, (logits,), mask = problem.labels, problem.variables, problem.mask
    accuracy, perplexity = MaskedAccuracy(-100), MaskedPerplexity(-100)
    for metric in (accuracy, perplexity):
        for rows in (slice(0, cut), slice(cut, 6)):
            metric.update_state(labels[rows], logits[rows])
    costs, _ = step_costs(labels[mask], logits[mask])
    assert_close(numpy(accuracy.result()), np.mean(logits[mask].argmax(-1) == labels[mask]))
    assert_close(numpy(perplexity.result()), np.exp(costs.mean()))


@pytest.mark.parametrize("metric", [MaskedAccuracy, MaskedPerplexity])
def test_metrics_expose_a_bad_label(metric):
    assert np.isnan(numpy(metric(pad_value=0)(np.array([[1, 9]]), np.ones((1, 2, 3), "float32"))))
