"""A `FusedOutputModel` gives what its head gives, whatever the head is."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from masklint import losses

from .support import assert_close, numpy, step_costs

CLASSES = 140
INPUTS = np.array([[5, 7, 139, 2], [3, 0, 0, 0]], "int32")
LABELS = np.array([[7, 139, 2, 1], [9, 0, 0, 0]], "int32")
REAL = INPUTS != 0


class Doubling(layers.Dense):
    def call(self, inputs):
        return 2 * super().call(inputs)


class Scaling(layers.Embedding):
    def call(self, inputs):
        return 3 * super().call(inputs)


class Renamed(layers.Dense):
    """Adds nothing."""


def reversible(**options):
    if not hasattr(layers, "ReversibleEmbedding"):
        pytest.skip("this Keras has no ReversibleEmbedding")
    return layers.ReversibleEmbedding(CLASSES, 4, mask_zero=True, **options)


HEADS = {
    "dense": lambda: layers.Dense(CLASSES),
    "renamed": lambda: Renamed(CLASSES),
    "subclass": lambda: Doubling(CLASSES),
    "tanh": lambda: layers.Dense(CLASSES, "tanh"),
    "einsum": lambda: layers.EinsumDense("btw,wv->btv", (None, CLASSES)),
    "tied": lambda: layers.Embedding(CLASSES, 4, mask_zero=True),
    "tied-subclass": lambda: Scaling(CLASSES, 4, mask_zero=True),
    "reversible": reversible,
    "untied": lambda: reversible(tie_weights=False),
    "capped": lambda: reversible(logit_soft_cap=1.0),
}


def own_logits(head, hidden):
    if not isinstance(head, layers.Embedding):
        return numpy(head(hidden))
    if hasattr(head, "tie_weights"):
        return numpy(head(hidden, reverse=True))
    return numpy(hidden) @ numpy(head(np.arange(CLASSES, dtype="int32"))).T


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize(
    ("name", "quantisation", "lora", "fuses"),
    [
        ("dense", None, True, True),
        ("dense", "int8", True, False),
        ("dense", "int4", False, False),
        ("renamed", None, False, True),
        ("subclass", None, False, False),
        ("tanh", None, False, False),
        ("einsum", None, False, False),
        ("tied", None, True, True),
        ("tied", "int8", True, True),
        ("tied", "int4", False, True),
        ("tied-subclass", None, False, True),
        ("reversible", None, False, True),
        ("reversible", "int8", False, False),
        ("untied", None, False, True),
        ("capped", None, False, False),
    ],
)
def test_predictions_loss_and_metrics_follow_the_heads_own_call(name, quantisation, lora, fuses):
    head = HEADS[name]()
    table = head if isinstance(head, layers.Embedding) else HEADS["tied"]()
    model, random = losses.FusedOutputModel(table, head), np.random.default_rng(0)
    model(INPUTS)
    model.set_weights([random.standard_normal(each.shape) for each in model.weights])
    if quantisation:
        head.quantize(quantisation)
    if lora:
        head.enable_lora(2, b_initializer="ones")
    logits = own_logits(head, table(INPUTS))
    assert_close(numpy(model(INPUTS)), logits)

    seen, compute_loss = set(), model.compute_loss

    def noting(x, y, y_pred, *args, **kwargs):
        seen.add(isinstance(y_pred, dict))
        return compute_loss(x, y, y_pred, *args, **kwargs)

    model.compute_loss = noting
    model.compile(keras.optimizers.SGD(1e-3), metrics=[losses.MaskedPerplexity()])
    expected = step_costs(LABELS[REAL], logits[REAL])[0].mean()
    loss, perplexity = model.train_on_batch(INPUTS, LABELS)
    assert_close([loss, np.log(perplexity)], [expected] * 2, 1e-3)
    assert (True in seen) == fuses
    if model.trainable_weights:
        assert step_costs(LABELS[REAL], numpy(model(INPUTS))[REAL])[0].mean() < expected


def test_a_softmax_head_and_an_activity_regularizer_count():
    head = layers.Dense(CLASSES, "softmax", activity_regularizer=lambda x: ops.sum(x) / 4)
    model = losses.FusedOutputModel(HEADS["tied"](), head)
    model.compile("sgd")
    chosen = np.take_along_axis(numpy(model(INPUTS)), LABELS[..., None], -1)[REAL]
    assert_close(model.test_on_batch(INPUTS, LABELS), 1 - np.log(chosen).mean())
