"""Keras 2, whose rules for masks differ from those of Keras 3."""

import os

import numpy as np
import pytest
from padded_rows import CLASSES, WIDTH, frames, tags, tokens

import masklint
from masklint.cli import main

if os.environ.get("KERAS_BACKEND", "tensorflow") != "tensorflow":
    pytest.skip("tf_keras has one backend", allow_module_level=True)
keras = pytest.importorskip("tf_keras")
tf = pytest.importorskip("tensorflow")
layers = keras.layers


def stack(*middle, width=None, loss="sparse_categorical_crossentropy", optimizer="adam"):
    start = [keras.Input((width,), dtype="int32"), layers.Embedding(30, 8, mask_zero=True)]
    model = keras.Sequential([*start, *middle, layers.Dense(5, "softmax")])
    model.compile(optimizer, loss)
    return model


def found(model, *data):
    report = masklint.audit(model, *data)
    assert not report.skipped, str(report)
    return [(finding.code, finding.layer) for finding in report.findings]


def test_stacked_recurrent_layers_with_dropout_pass():
    lower = layers.LSTM(4, return_sequences=True, dropout=0.3)
    model = stack(layers.Dropout(0.5), layers.GaussianNoise(1), lower, layers.BatchNormalization())
    assert found(model, tokens(), tags()) == []


@pytest.mark.slow
@pytest.mark.parametrize("width", [WIDTH, 60])  # Long rows run as a graph.
def test_wrapped_recurrent_layers_get_their_mask(width):
    two_way = layers.Bidirectional(layers.GRU(4))
    assert found(stack(two_way), tokens(width=width), CLASSES) == []
    words = [layers.Embedding(30, 4, mask_zero=True), layers.LSTM(4)]
    nested = keras.Sequential([*map(layers.TimeDistributed, words), layers.GRU(4)])
    assert found(nested, tokens(width=width).reshape(2, 2, width)) == []


def test_flag_as_a_class_attribute_is_lost():
    class Scale(layers.Layer):
        supports_masking = True

        def call(self, x):
            return x * 2

    model = stack(Scale(name="scale"), layers.GlobalAveragePooling1D())
    assert found(model, tokens(), CLASSES) == [("MSK401", "scale")]


def test_operation_in_the_graph_is_placed_at_the_next_layer():
    ids = keras.Input((None,), dtype="int32")
    x = tf.nn.l2_normalize(layers.Embedding(30, 8, mask_zero=True)(ids), axis=-1)
    model = keras.Model(ids, layers.GlobalAveragePooling1D(name="pool")(x))
    assert found(model, tokens()) == [("MSK401", "pool")]


def test_fixed_length():
    model = stack(layers.Flatten(name="flatten"), width=WIDTH)
    assert found(model, tokens(), CLASSES) == [("MSK404", "flatten")]


@pytest.mark.parametrize("optimizer", ["adam", keras.optimizers.legacy.Adam()])
def test_nan_gradient(optimizer):
    def loss(targets, predictions):
        errors = tf.where(tf.math.is_nan(targets), 0.0, tf.square(targets - predictions))
        return tf.reduce_sum(errors)

    model = stack(loss=loss, optimizer=optimizer)
    assert found(model, tokens(), frames(np.nan, features=5)) == [("MSK407", "loss")]


def test_activity_regularizer():
    model = stack(layers.Dense(8, activity_regularizer="l1", name="code"))
    assert found(model, tokens(), tags()) == [("MSK406", "code")]


def test_mixed_precision():
    model = stack(layers.Dense(8, dtype="mixed_float16"), layers.GRU(4, dtype="mixed_float16"))
    assert found(model, tokens(), CLASSES) == []


def test_no_data():
    assert found(stack(layers.GlobalMaxPooling1D(name="pool"))) == [("MSK404", "pool")]


def test_lone_loss():
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    assert found(loss, frames(features=5), tags()) == [("MSK405", "loss")]


def test_training_goes_on_as_if_there_had_been_no_audit():
    def train(audited):
        keras.utils.set_random_seed(0)
        model = stack(layers.Dropout(0.3), layers.BatchNormalization())
        model.compile("adam", model.loss, metrics=["accuracy"])
        logs = []
        for _ in range(2):
            if audited:
                assert masklint.audit(model, tokens(), tags()).ok
            logs.append(model.train_on_batch(tokens(), tags(), reset_metrics=False))
        return logs, [v.numpy().tobytes() for v in [*model.weights, *model.optimizer.variables]]

    assert train(audited=True) == train(audited=False)


def test_saved_file_is_loaded_with_keras_2(tmp_path, capsys):
    stack(layers.GlobalMaxPooling1D(name="pool")).save(tmp_path / "old.keras")
    assert main(["audit", str(tmp_path / "old.keras")]) == 1
    assert f"{keras.__version__} on tensorflow" in capsys.readouterr().out
