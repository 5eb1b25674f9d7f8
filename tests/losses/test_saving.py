"""Saving and loading. The files in `frozen/` stand for users' models: add to them, never edit."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

from masklint import losses

from .models import language_model, tokens, weight_change
from .support import COSTS, MASK, assert_close, numpy, step_costs

FROZEN = Path(__file__).parent / "frozen"
CONFIGS = {
    (each["class_name"], each["config"]["name"]): each
    for path in sorted(FROZEN.glob("*.json"))
    for each in json.loads(path.read_text())
}


@keras.saving.register_keras_serializable(package="masklint_tests")
def cubed_error(y_true, y_pred):
    return ops.abs(y_true - y_pred) ** 3


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


@pytest.mark.parametrize("kind", ["plain", "fused", "tied"])
def test_a_loaded_model_trains_on_exactly_as_the_original(kind, tmp_path):
    data = tokens()
    model = language_model(kind)
    metrics = [losses.MaskedAccuracy(-100), losses.MaskedPerplexity()]
    model.compile("adam", losses.MaskedCrossEntropy(-100), metrics=metrics)
    weight_change(model, *data)
    loaded = reloaded(model, tmp_path)
    (change, logs), (expected, expected_logs) = (weight_change(m, *data) for m in (loaded, model))
    assert_close(change, expected, 1e-3)
    assert logs == pytest.approx(expected_logs)


@pytest.mark.parametrize(
    ("function", "power"),
    [
        ("mae", 1),
        (keras.losses.MeanSquaredError(), 2),
        (keras.losses.mean_squared_error, 2),
        (cubed_error, 3),
    ],
)
def test_wrapped_functions_and_a_nan_pad_value_survive_saving(function, power, tmp_path):
    model = keras.Sequential([keras.Input((6, 1)), keras.layers.Identity()])
    model.compile(
        "sgd", losses.MaskedLoss(function, np.nan), metrics=[losses.MaskedMetric(function, np.nan)]
    )
    targets = np.where(MASK, 0, np.nan)
    results = reloaded(model, tmp_path).evaluate(COSTS[..., None], targets, verbose=0)
    assert_close(results, [np.mean(COSTS[0, :3] ** power)] * 2)


def test_every_public_class_is_frozen():
    classes = {name for name in losses.__all__ if name[0].isupper()}
    assert classes == {name for name, _ in CONFIGS} | {"FusedOutputModel"}


LOGITS = np.array([[[2, 0, 1], [0, 1, 3], [9, 9, 0]]], "float32")
LABELS = np.array([[0, 1, -1]])
CROSS_ENTROPY = step_costs(LABELS[0, :2], LOGITS[0, :2])[0].mean()
STEPS = np.where(MASK, 0, -1), COSTS
# Two real frames of two classes give the label 0 as "00", "0-" or "-0", and never as "--".
FRAMES = np.array([[[0.3, 0.7], [0.6, 0.4], [0, 0]]], "float32")
FROZEN_RESULTS = {
    ("MaskedCTC", "masked_ctc"): (np.array([[0, -1]]), FRAMES, -np.log(1 - 0.7 * 0.4)),
    ("MaskedCrossEntropy", "of_probabilities"): (LABELS, np.exp(LOGITS), CROSS_ENTROPY),
    ("MaskedPerplexity", "of_probabilities"): (LABELS, np.exp(LOGITS), np.exp(CROSS_ENTROPY)),
    ("MaskedMetric", "masked_precision"): (LABELS, np.array([[0.9, 0.8, 0.7]]), 0.5),
    ("MaskedLoss", "masked_mean_absolute_error"): (np.where(MASK, 0, np.nan), COSTS, 13.1 / 3),
    ("MaskedLoss", "masked_binary_crossentropy"): (*STEPS, np.logaddexp(0, COSTS[0, :3]).mean()),
    ("MaskedLoss", "squares"): (*STEPS, np.mean(COSTS[0, :3] ** 2)),
    ("MaskedCrossEntropy", "masked_cross_entropy"): (LABELS, LOGITS, CROSS_ENTROPY),
    ("MaskedMetric", "masked_mean_absolute_error"): (*STEPS, 13.1 / 3),
    ("MaskedMetric", "masked_sparse_top_k_categorical_accuracy"): (LABELS, np.tile(LOGITS, 2), 1),
    ("MaskedAccuracy", "masked_accuracy"): (LABELS, LOGITS, 0.5),
    ("MaskedPerplexity", "masked_perplexity"): (LABELS, LOGITS, np.exp(CROSS_ENTROPY)),
}


@pytest.mark.parametrize("key", CONFIGS, ids="-".join)
def test_frozen_configs_load_and_give_their_results(key):
    y_true, y_pred, expected = FROZEN_RESULTS[key]
    loaded = keras.saving.deserialize_keras_object(CONFIGS[key])
    assert (type(loaded).__name__, loaded.name) == key
    if key[0] == "MaskedCTC":
        y_pred = keras.layers.Masking()(y_pred)
    assert_close(numpy(loaded(y_true, y_pred)), expected)


@pytest.mark.parametrize(
    ("name", "results"),
    [
        ("fused", [0.22154530882835388, 1.0, 1.2480038404464722]),
        ("tied", [2.1805968284606934, 0.25, 8.851587295532227]),
    ],
)
def test_frozen_models_load_whole(name, results):
    model = keras.saving.load_model(FROZEN / f"{name}.keras")
    inputs, labels = np.array([[1, 2, 3, 0], [4, 0, 0, 0]]), np.array([[2, 3, 4, 0], [5, 0, 0, 0]])
    assert model.evaluate(inputs, labels, verbose=0) == pytest.approx(results, rel=1e-4)
    assert int(model.optimizer.iterations) == 8
    assert (model.head is model.body.layers[0]) == (name == "tied")


def test_a_frozen_speech_model_loads_whole():
    model = keras.saving.load_model(FROZEN / "ctc.keras")
    results = model.evaluate(FRAMES, np.array([[1, 0]]), verbose=0)
    assert results == pytest.approx(0.6409729719161987, rel=1e-4)
    assert int(model.optimizer.iterations) == 8


def test_a_frozen_model_with_a_stateful_metric_and_a_quantised_head_loads_whole():
    model = keras.saving.load_model(FROZEN / "quantised.keras")
    inputs, labels = np.array([[1, 2, 3, 0], [4, 0, 0, 0]]), np.array([[2, 3, 4, 0], [5, 0, 0, 0]])
    assert model.evaluate(inputs, labels, verbose=0) == pytest.approx(
        [1.2590563297271729, 1.0], rel=1e-3
    )
    assert model.head.quantization_mode == "int8"
