"""`repair` gives a model that padding does not change, or says which layer needs a person."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from repairable import Gate, draw, largest_difference

import masklint.layers as masked
from masklint.errors import UsageError
from masklint.runtime import repair

REAL = np.arange(7) < np.array([[3], [7], [4]])
IDS = (np.random.default_rng(0).integers(1, 20, REAL.shape) * REAL).astype("int32")


def words(**options):
    return layers.Embedding(20, 4, name="words", **options)


@pytest.mark.parametrize("seed", [2, 6])
def test_a_drawn_model_gives_what_it_gave_without_padding(seed):
    model, x, real, description = draw(seed)
    model.compile(run_eagerly=True)
    assert largest_difference(model, model, x, real) > 1e-3, description
    assert largest_difference(repair(model, x), model, x, real) < 1e-4, description


def test_the_copy_trains_and_saves_and_the_original_stays(tmp_path):
    tags = layers.Conv1D(3, 3, padding="same", activation="softmax", name="tags")
    model = keras.Sequential([keras.Input((None,), dtype="int32"), words(), Gate(), tags])
    model.compile(keras.optimizers.SGD(0.25), "sparse_categorical_crossentropy", run_eagerly=True)
    weights = model.get_weights()

    mended = repair(model, IDS)
    assert isinstance(mended, keras.Sequential)
    assert mended.get_compile_config() == model.get_compile_config()
    np.testing.assert_equal(mended.get_weights(), weights)
    mended.save(tmp_path / "mended.keras")
    loaded = keras.saving.load_model(tmp_path / "mended.keras")
    assert largest_difference(loaded, model, IDS, REAL) < 1e-5

    first, last = (mended.train_on_batch(IDS, IDS % 3) for _ in range(2))
    assert last < first
    np.testing.assert_equal(model.get_weights(), weights)
    assert not model.get_layer("words").mask_zero


@pytest.mark.parametrize("name", ["Conv1D", "TimeDistributed", "KeepMask"])
def test_a_softmax_at_the_end_leaves_the_loss_finite(name):
    inner = (3, 1) if name == "Conv1D" else (layers.Dense(3, "softmax"),)
    head = getattr(masked, name)(*inner, **{"activation": "softmax"} if name == "Conv1D" else {})
    probabilities = head(words(mask_zero=True)(IDS))
    loss = keras.losses.CategoricalCrossentropy()(np.eye(3)[IDS % 3], probabilities)
    assert np.isfinite(float(loss))


def test_inputs_and_outputs_keep_their_names():
    inputs = {
        "a": keras.Input((None, 2), name="a"),
        "b": keras.Input((None,), dtype="int32", name="b"),
    }
    top = ops.max(words()(inputs["b"]), axis=1)
    mean = layers.GlobalAveragePooling1D(name="mean")(
        layers.Lambda(lambda x: ops.cos(x))(inputs["a"])
    )
    model = keras.Model(inputs, [top, mean])
    x = {
        "b": IDS,
        "a": np.where(REAL[..., None], np.arange(42).reshape(3, 7, 2), -1).astype("float32"),
    }
    mended = repair(model, x)
    assert mended.output_names == model.output_names
    alone = model({name: array[:1, :3] for name, array in x.items()})
    for padded, expected in zip(mended(x), alone, strict=True):
        np.testing.assert_allclose(*map(ops.convert_to_numpy, (padded[:1], expected)), atol=1e-5)


class Spread(layers.Layer):
    def call(self, x):
        return ops.std(x, axis=1)


def test_a_layer_that_needs_a_person_is_named():
    model = keras.Sequential([words(mask_zero=True), Spread(name="spread")])
    with pytest.raises(UsageError, match="the layer `spread` needs a change by hand"):
        repair(model, IDS)


def test_data_without_padding_proves_nothing():
    with pytest.raises(UsageError, match="found no padding"):
        repair(keras.Sequential([words(), layers.GlobalMaxPooling1D()]), IDS[1:2])


def test_a_subclassed_model_is_refused():
    class Own(keras.Model):
        def call(self, x):
            return x

    with pytest.raises(UsageError, match="neither a Sequential nor a Functional"):
        repair(Own(), IDS)
