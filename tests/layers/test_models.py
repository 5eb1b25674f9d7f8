"""Whole models: wiring, training, saving and loading.

The files in `frozen/` stand for users' models: add to them, never edit. Their names give the Keras
release that saved them, because releases before 3.16 also save how each mask is computed.
"""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from packaging.version import Version

from masklint import layers
from masklint.layers.base import mask_of

from .models import MODELS, batch, stock
from .support import (
    BACKEND,
    SPARING,
    assert_close,
    mask_array,
    normal,
    numpy,
    randomise,
    slow_on_jax,
)

FROZEN = Path(__file__).parent / "frozen"
pytestmark = pytest.mark.filterwarnings("error:.*mask")


def assert_rows_stand_alone(model, name, outputs):
    x = batch(name)
    for row, output in zip(x, outputs, strict=True):
        real = ~np.isnan(row[:, 0]) if name == "classifier" else row != 0
        if name == "reader":
            # Sentences differ in length, so some padding stays. Drop the empty ones, and move it.
            kept = [np.pad(words[words != 0], (9, 0))[-9:] for words in row if words.any()]
            alone = np.array(kept)
        else:
            alone = row[real]
        expected = numpy(model(alone[None]))[0]
        assert_close(output[real] if name == "tagger" else output, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reader"] if SPARING else MODELS)
def test_a_model_trains_saves_and_loads_with_its_masks(name, tmp_path):
    model, x = MODELS[name](), batch(name)
    model.compile("sgd", "mse", jit_compile=BACKEND != "torch")
    before = model.get_weights()
    model.train_on_batch(x, np.ones((*x.shape[: len(model.output_shape) - 1], 3)))
    assert all(np.isfinite(each).all() for each in model.get_weights())
    assert (model.get_weights()[-1] != before[-1]).any()

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    outputs = loaded.predict_on_batch(x)
    assert_close(outputs, model.predict_on_batch(x))
    if not SPARING:
        assert name != "tagger" or (mask_array(loaded(x)) == (x != 0)).all()
        assert_rows_stand_alone(loaded, name, outputs)


@pytest.mark.parametrize("path", sorted(FROZEN.glob("*.keras")), ids=lambda path: path.stem)
def test_frozen_models_give_what_they_gave(path):
    name, release = path.stem.split("-")
    if Version(release) > Version(keras.__version__):
        pytest.skip("Keras does not read the files of its later releases")
    expected = json.loads((FROZEN / "outputs.json").read_text())[path.stem]
    model, x = keras.saving.load_model(path), batch(name)
    assert_close(model.predict_on_batch(x) if SPARING else numpy(model(x)), np.array(expected))


def test_the_frozen_models_hold_every_layer():
    outer = [each for build in MODELS.values() for each in build().layers]
    used = {type(each) for layer in outer for each in (layer, getattr(layer, "layer", None))}
    assert {getattr(layers, name) for name in layers.__all__} <= used


@slow_on_jax
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize(
    ("make", "steps"),
    [
        (lambda **kw: layers.Conv1D(2, 3, padding="causal", **kw), 9),
        (lambda **kw: layers.Conv1D(2, 3, 2, **kw), 4),
        (lambda **kw: layers.MaxPooling1D(2, padding="same", **kw), 5),
        (lambda **kw: layers.UpSampling1D(3, **kw), 27),
        (lambda **kw: layers.GRU(2, return_sequences=True, go_backwards=True, **kw), 9),
        (lambda **kw: layers.Bidirectional(stock.GRU(2, return_sequences=True), **kw), 9),
        (lambda **kw: layers.TimeDistributed(stock.Dense(2), **kw), 9),
        (lambda **kw: layers.KeepMask(stock.RMSNormalization(**kw)), 9),
        (layers.AlignSteps, 9),
    ],
)
def test_the_symbolic_mask_is_the_one_that_a_run_gives(make, steps, policy):
    inputs = keras.Input((9, 2))
    outputs = make(dtype=policy)(stock.Masking()(inputs))
    assert mask_of(outputs).shape == (None, steps)
    x = normal(2, 9, 2)
    x[0, :4] = x[1, 6:] = 0
    computed = numpy(keras.Model(inputs, mask_of(outputs))(x))
    assert (computed == mask_array(keras.Model(inputs, outputs)(x))).all()


@slow_on_jax
def test_weights_saved_from_keras_layers_load_into_ours(tmp_path):
    def build(kit):
        inner = [kit.Conv1D(2, 3), kit.Bidirectional(kit.LSTM(2, return_sequences=True))]
        return keras.Sequential([keras.Input((5, 2)), *inner, kit.TimeDistributed(stock.Dense(2))])

    theirs, ours = build(stock), build(layers)
    randomise(theirs)
    theirs.save_weights(tmp_path / "model.weights.h5")
    ours.load_weights(tmp_path / "model.weights.h5")
    assert_close(numpy(ours(normal(2, 5, 2))), numpy(theirs(normal(2, 5, 2))))
