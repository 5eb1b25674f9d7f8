"""Small models and data for the tests that go through `compile` and `fit`."""

import keras
import numpy as np
from keras import layers

from masklint import losses

from .support import numpy, step_costs

VOCABULARY = 700


def tokens(rows=8, length=30, seed=0):
    """Inputs padded with 0 and labels padded with -100, in rows of very uneven length."""
    random = np.random.default_rng(seed)
    real = np.arange(length) < np.linspace(length, 0, rows)[:, None]
    inputs, labels = random.integers(1, VOCABULARY, (2, rows, length), "int32")
    return inputs * real, np.where(real, labels, np.int32(-100))


def language_model(kind, mask_zero=True):
    """The same weights on every call. `kind` is "plain", "fused" or "tied"."""
    embedding = layers.Embedding(VOCABULARY, 4, mask_zero=mask_zero, name="table")
    body = keras.Sequential(
        [keras.Input((None,), dtype="int32"), embedding, layers.Dense(4, "tanh", name="mix")],
        name="body",
    )
    head = embedding if kind == "tied" else layers.Dense(VOCABULARY, name="head")
    if kind == "plain":
        model = keras.Sequential([keras.Input((None,), dtype="int32"), body, head])
    else:
        model = losses.FusedOutputModel(body, head)
    model(np.ones((1, 2), "int32"))
    random = np.random.default_rng(0)
    model.set_weights([random.standard_normal(each.shape) for each in model.weights])
    return model


def real_costs(model, inputs, labels):
    real = labels != -100
    return step_costs(labels[real], numpy(model(inputs))[real])[0]


def weight_change(model, inputs, labels, **options):
    """What one epoch of `fit` adds to the weights, as one vector, and the epoch's logs."""
    before = model.get_weights()
    history = model.fit(inputs, labels, shuffle=False, verbose=0, **options).history
    changes = [(new - old).ravel() for old, new in zip(before, model.get_weights(), strict=True)]
    return np.concatenate(changes), {key: values[0] for key, values in history.items()}


def sgd(**options):
    return keras.optimizers.SGD(10.0, **options)
