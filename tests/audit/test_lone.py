"""A layer or a loss on its own."""

import keras
import numpy as np
import pytest
from audit_cases.kit import Pooling, cross_entropy, embedding, masked_mean, step_losses
from keras import layers, ops
from padded_rows import WIDTH, frames, real_steps, tags, tokens

import masklint
from masklint.errors import UsageError

LOGITS = frames(features=5, lengths=[WIDTH] * 4)


def found(*arguments, **options):
    report = masklint.audit(*arguments, **options)
    assert not report.skipped, str(report)
    return [(finding.code, finding.severity) for finding in report.findings]


class Total(Pooling):
    def call(self, x, mask=None):
        return ops.sum(x, axis=1)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (layers.GlobalAveragePooling1D, []),
        (layers.Masking, []),
        (lambda: layers.GRU(4), []),
        (lambda: layers.MultiHeadAttention(2, 4), []),
        (layers.GlobalMaxPooling1D, [("MSK404", "error")]),
        (Total, [("MSK404", "error")]),  # Zeros would hide it.
        (lambda: layers.Conv1D(4, 1), [("MSK401", "warning")]),
    ],
)
def test_layer(layer, expected):
    assert found(layer(), -np.abs(frames())) == expected


def test_embedding():
    assert found(embedding(), tokens()) == []


def test_layer_with_named_arguments():
    x = {"query": frames(), "value": frames(lengths=(2, 4, 6, 3), width=6)}
    assert found(layers.MultiHeadAttention(2, 4), x) == []


def test_layer_that_leaves_a_mask_of_the_wrong_shape():
    class Halve(layers.Layer):
        def call(self, x):
            return x[:, ::2]

    layer = Halve()
    layer.supports_masking = True
    assert found(layer, frames()) == [("MSK403", "error")]


def test_loss_objects():
    assert found(cross_entropy(ignore_class=0), LOGITS, tags()) == []
    assert found(cross_entropy(), LOGITS, tags()) == [("MSK405", "error")]
    assert found(cross_entropy(), LOGITS, tags(), mask=real_steps()) == []


def test_loss_function_is_placed_at_its_line():
    def loss(labels, logits):
        return ops.mean(step_losses(labels, logits) * ops.cast(labels != -100, "float32"))

    [finding] = masklint.audit(loss, LOGITS, tags(-100)).findings
    assert (finding.layer, finding.span.line) == ("loss", loss.__code__.co_firstlineno)
    assert "still divides by them" in finding.message


def test_loss_that_takes_the_mask():
    def loss(labels, logits, mask):
        return masked_mean(step_losses(labels, logits), mask)

    assert found(loss, LOGITS, tags()) == []


def test_nan_gradient_of_a_loss():
    def loss(targets, predictions):
        return masked_mean(ops.square(targets - predictions), ops.isfinite(targets))

    assert found(loss, LOGITS, frames(np.nan, features=5)) == [("MSK407", "error")]


def test_loss_needs_data():
    with pytest.raises(UsageError, match="predictions as x"):
        masklint.audit(keras.losses.MeanSquaredError())
