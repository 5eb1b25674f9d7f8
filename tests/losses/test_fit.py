"""The loss objects, the metrics and the fused model, through `compile` and `fit`."""

import keras
import numpy as np
import pytest
from keras import layers

from masklint import losses

from .models import VOCABULARY, language_model, real_costs, sgd, tokens, weight_change
from .support import JIT, assert_close, numpy

INPUTS, LABELS = tokens()


def keras_loss():
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-100)


def trained(kind, loss, *, mask_zero=True, batch_size=3, sample_weight=None, **options):
    """Three steps, the last on a short batch."""
    model = language_model(kind, mask_zero)
    model.compile(sgd(), loss, **options)
    return weight_change(model, INPUTS, LABELS, batch_size=batch_size, sample_weight=sample_weight)


@pytest.fixture(scope="module")
def keras_training():
    return trained("plain", keras_loss(), mask_zero=False)


@pytest.mark.parametrize("jit_compile", JIT)
@pytest.mark.parametrize("pad_value", [None, -100], ids=["attached", "pad-value"])
@pytest.mark.parametrize("kind", ["plain", "fused", "wrapped"])
def test_fit_takes_the_steps_that_keras_takes_with_ignore_class(
    keras_training, kind, pad_value, jit_compile
):
    loss = losses.MaskedCrossEntropy(pad_value)
    if kind == "wrapped":
        inner = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        kind, loss = "plain", losses.MaskedLoss(inner, pad_value)
    change, logs = trained(kind, loss, mask_zero=pad_value is None, jit_compile=jit_compile)
    assert_close(change, keras_training[0], 1e-3)
    assert_close(logs["loss"], keras_training[1]["loss"], 1e-4)


def test_a_tied_table_gets_the_gradient_of_both_its_uses():
    class Unfused(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = language_model("tied")

        def call(self, inputs):
            return self.inner(inputs)

    unfused = Unfused()
    unfused.compile(sgd(), losses.MaskedLoss(keras_loss()))
    expected, _ = weight_change(unfused, INPUTS, LABELS, batch_size=8)
    assert_close(trained("tied", None, batch_size=8)[0], expected, 1e-4)


@pytest.mark.parametrize("jit_compile", JIT)
@pytest.mark.parametrize("kind", ["plain", "fused", "tied"])
def test_metrics_are_exact_in_training_and_in_evaluation(kind, jit_compile):
    model = language_model(kind)
    labels = LABELS.copy()
    labels[1, :9] = numpy(model(INPUTS))[1, :9].argmax(-1)
    real = labels != -100
    accuracy = np.mean(numpy(model(INPUTS))[real].argmax(-1) == labels[real])
    perplexity = np.exp(real_costs(model, INPUTS, labels).mean())
    metrics = [losses.MaskedAccuracy(), losses.MaskedPerplexity()]
    model.compile(sgd(), losses.MaskedCrossEntropy(), metrics=metrics, jit_compile=jit_compile)

    tested = model.evaluate(INPUTS, labels, batch_size=3, verbose=0, return_dict=True)
    # One step, whose metrics describe the weights from before it.
    _, training = weight_change(model, INPUTS, labels, batch_size=8)
    for logs in (tested, training):
        assert_close(logs["masked_accuracy"], accuracy)
        assert_close(logs["masked_perplexity"], perplexity, 1e-4)


def test_the_fused_model_never_calls_its_head_in_a_step(monkeypatch):
    model = language_model("fused")
    model.compile(sgd(), metrics=[losses.MaskedAccuracy()], run_eagerly=True)
    model.train_on_batch(INPUTS, LABELS)
    expected = real_costs(model, INPUTS, LABELS).mean()
    monkeypatch.setattr(model.head, "call", None)
    for step in (model.test_on_batch, model.train_on_batch):
        model.reset_metrics()
        assert_close(step(INPUTS, LABELS)[0], expected)


def test_the_fused_model_builds_itself_and_keeps_regularizers_and_stock_metrics():
    head = layers.Dense(VOCABULARY, use_bias=False, kernel_regularizer="l2")
    model = losses.FusedOutputModel(layers.Embedding(VOCABULARY, 4, mask_zero=True), head)
    model.compile("adam", weighted_metrics=["accuracy"])
    labels, real = np.maximum(LABELS, 0), (LABELS != -100).astype("float32")
    model.fit(INPUTS, labels, sample_weight=real, verbose=0)

    logits = model.predict(INPUTS, verbose=0)
    assert logits.shape == (*INPUTS.shape, VOCABULARY)
    logs = model.evaluate(INPUTS, labels, sample_weight=real, verbose=0, return_dict=True)
    penalty = 0.01 * np.sum(numpy(head.kernel) ** 2)
    assert_close(logs["loss"], real_costs(model, INPUTS, LABELS).mean() + penalty)
    assert_close(model.evaluate(INPUTS, logits.argmax(-1), sample_weight=real, verbose=0)[1], 1)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("kind", ["plain", "fused"])
def test_trains_under_mixed_precision(kind, policy):
    expected, expected_logs = trained(kind, losses.MaskedCrossEntropy(), batch_size=8)
    keras.config.set_dtype_policy(policy)
    try:
        change, logs = trained(kind, losses.MaskedCrossEntropy(), batch_size=8)
    finally:
        keras.config.set_dtype_policy("float32")
    assert_close(change, expected, 0.05)
    assert_close(logs["loss"], expected_logs["loss"], 0.01)


def test_weights_make_the_optimizers_accumulation_equal_one_large_batch():
    counts = (LABELS != -100).reshape(2, -1).sum(axis=1)
    model = language_model("fused")
    model.compile(sgd(gradient_accumulation_steps=2))
    weights = np.repeat(counts / counts.mean(), 4)
    change, _ = weight_change(model, INPUTS, LABELS, batch_size=4, sample_weight=weights)
    assert_close(change, trained("fused", None, batch_size=8)[0], 1e-4)


def test_a_lost_mask_stops_training():
    with pytest.raises(ValueError, match="cannot tell padding from real steps"):
        trained("plain", losses.MaskedCrossEntropy(), mask_zero=False)


def test_the_fused_model_names_its_bad_arguments():
    body = layers.Embedding(9, 4)
    with pytest.raises(ValueError, match="must be a Keras layer"):
        losses.FusedOutputModel(body, "dense")
    with pytest.raises(ValueError, match="To tie weights"):
        losses.FusedOutputModel(body, layers.Embedding(9, 4))
    with pytest.raises(ValueError, match="trains with `MaskedCrossEntropy`"):
        losses.FusedOutputModel(body, body).compile(loss="mse")
    with pytest.raises(ValueError, match="head gives logits"):
        trained("fused", losses.MaskedCrossEntropy(from_logits=False))
