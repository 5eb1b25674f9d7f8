"""The fix that is printed, and the same change written out as a user would write it."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from repairable import largest_difference

import masklint
import masklint.layers as masked
from masklint.losses import MaskedCTC

REAL = np.arange(7) < np.array([[3], [7], [4]])
IDS = (np.random.default_rng(0).integers(1, 20, REAL.shape) * REAL).astype("int32")
TAGS = np.where(REAL, IDS % 3, -1)


def model_of(*parts, mask_zero=True):
    x = ids = keras.Input((None,), dtype="int32")
    for part in (layers.Embedding(20, 4, mask_zero=mask_zero, name="words"), *parts):
        x = part(x)
    return keras.Model(ids, x)


def advice_for(model, *data):
    report = masklint.audit(model, *data or [IDS])
    assert report.causes and all(cause.is_cured for cause in report.causes), str(report)
    return ". Also ".join(finding.advice for finding in report.findings)


def pool():
    return layers.GlobalAveragePooling1D(name="pool")


class Misspelt(layers.Layer):
    def __init__(self):
        super().__init__()
        self.support_masking = True

    def call(self, x):
        return ops.tanh(x)


class Spelt(Misspelt):
    def __init__(self):
        super().__init__()
        self.supports_masking = True


class Deltas(layers.Layer):
    def call(self, x):
        return x[:, 1:] - x[:, :-1]


class MaskedDeltas(Deltas):
    def compute_mask(self, inputs, mask=None):
        return None if mask is None else keras.ops.logical_and(mask[:, 1:], mask[:, :-1])


class Halves(Spelt):
    def call(self, x):
        return x[:, ::2]


class MaskedHalves(Halves):
    def compute_mask(self, inputs, mask=None):
        return None if mask is None else mask[:, ::2]


class Weighted(layers.Layer):
    def call(self, x):
        return ops.sum(x * ops.softmax(x, axis=1), axis=1)


class MaskedWeighted(layers.Layer):
    def call(self, x, mask=None):
        mask = ops.ones(ops.shape(x)[:2], "bool") if mask is None else mask
        return ops.sum(x * ops.softmax(ops.where(mask[..., None], x, -1e9), axis=1), axis=1)


class Final(layers.Layer):
    def __init__(self):
        super().__init__()
        self.head = layers.Dense(2)

    def call(self, x):
        total = ops.sum(x, axis=1) / ops.cast(ops.shape(x)[1], "float32")
        return self.head(x[:, -1] + total)


def attended(copy):
    return lambda x: layers.Add()([x, layers.MultiHeadAttention(2, 2)(h := copy(x), h)])


def filled(fill):
    return lambda x: masked.AttachMask(fill=fill)(x, masked.ReadMask()(x))


# The faulty layers, what is printed, and the layers with that change.
CHANGES = {
    "misspelt flag": (
        lambda: [Misspelt(), pool()],
        "set `self.supports_masking = True` in `Misspelt.__init__`, after `super().__init__()` "
        "(`support_masking` is not a name that Keras reads)",
        lambda: [Spelt(), pool()],
    ),
    "fewer steps": (
        lambda: [Deltas(), pool()],
        "returns `None if mask is None else keras.ops.logical_and(mask[:, 1:], mask[:, :-1])`",
        lambda: [MaskedDeltas(), pool()],
    ),
    "lambda": (
        lambda: [layers.Lambda(ops.tanh, name="squash"), pool()],
        "give Lambda `squash` `mask=lambda inputs, mask: mask`",
        lambda: [layers.Lambda(ops.tanh, mask=lambda inputs, mask: mask), pool()],
    ),
    "convolution": (
        lambda: [layers.Conv1D(4, 3, 2, "same", name="window"), pool()],
        "use `masklint.layers.Conv1D` for Conv1D `window`, with the same arguments",
        lambda: [masked.Conv1D(4, 3, 2, "same"), pool()],
    ),
    "plus": (
        lambda: [lambda x: x + layers.Dense(4, name="mix")(x), pool()],
        "replace the operation `Add` after `mix` with `keras.layers.Add()([a, b])`",
        lambda: [lambda x: layers.Add()([x, layers.Dense(4)(x)]), pool()],
    ),
    "run of operations": (
        lambda: [lambda x: ops.tanh(x * 2.0), pool()],
        "`Tanh` after `words` with `masklint.layers.AttachMask()(y, keras.ops.not_equal(h, 0))`",
        lambda: [lambda x: masked.AttachMask()(ops.tanh(x * 2.0), masked.ReadMask()(x)), pool()],
    ),
    "attention": (
        lambda: [attended(lambda x: x), pool()],
        "a copy, `keras.layers.Rescaling(1.0)(x)`",
        lambda: [attended(layers.Rescaling(1.0)), pool()],
    ),
    "last step": (
        lambda: [lambda x: x[:, -1]],
        "replace the operation `GetItem` after `words` with `masklint.layers.LastStep()`",
        lambda: [masked.LastStep()],
    ),
    "minimum": (
        lambda: [lambda x: ops.min(x, axis=1)],
        '`masklint.layers.AttachMask(fill=float("inf"))(x, masklint.layers.ReadMask()(x))`',
        lambda: [filled(float("inf")), lambda x: ops.min(x, axis=1)],
    ),
    "own softmax": (
        lambda: [Weighted()],
        "in `Weighted.call`, add the parameter `mask=None`, start with `mask = "
        'ops.ones(ops.shape(x)[:2], "bool") if mask is None else mask`, and replace '
        "`ops.softmax(x, axis=1)` with `ops.softmax(ops.where(mask[..., None], x, -1e9), axis=1)`",
        lambda: [MaskedWeighted()],
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_the_printed_change_gives_what_the_model_gave_without_padding(name):
    faulty, words, changed = CHANGES[name]
    model, by_hand = model_of(*faulty()), model_of(*changed())
    if name == "attention" and largest_difference(model, model, IDS, REAL) < 1e-5:
        pytest.skip("this release of Keras keeps the mask")
    assert words in advice_for(model)
    by_hand.set_weights(model.get_weights())
    assert largest_difference(by_hand, model, IDS, REAL) < 1e-5


def test_a_mask_that_makes_the_next_layer_raise_is_mended_for_every_length():
    assert "returns `None if mask is None else mask[:, ::2]`" in advice_for(
        model_of(Halves(), pool())
    )
    by_hand = model_of(MaskedHalves(), pool())
    assert largest_difference(by_hand, by_hand, IDS, REAL) < 1e-5


class CentredHalves(layers.Layer):
    def call(self, x):
        return (x - ops.median(x, axis=1, keepdims=True))[:, ::2]


def test_a_mask_that_fits_one_length_is_not_printed_behind_a_fault_with_no_cure():
    real = np.arange(12) < np.array([[5], [12], [6]])
    ids = (np.random.default_rng(0).integers(1, 20, real.shape) * real).astype("int32")
    report = masklint.audit(model_of(CentredHalves(), pool()), ids)
    assert [cause.is_cured for cause in report.causes] == [False, True], str(report)
    assert report.findings[1].advice.endswith("mask[:, ::2]`")


def test_a_layer_that_needs_a_mask_too_gets_both_changes():
    advice = advice_for(model_of(layers.GlobalMaxPooling1D(name="top"), mask_zero=False))
    assert advice == (
        "use `masklint.layers.GlobalMaxPooling1D` for GlobalMaxPooling1D `top`, with the same "
        "arguments. Also give Embedding `words` `mask_zero=True`"
    )


def test_all_places_in_one_call_are_edited_together():
    advice = advice_for(model_of(Final()))
    assert advice.count("replace `") == 3
    assert 'with `ops.sum(ops.cast(mask, "float32"), axis=1, keepdims=True)`' in advice


def test_a_stand_in_that_computes_something_else_is_not_printed():
    [cause] = masklint.audit(model_of(lambda x: ops.median(x, axis=1)), IDS).causes
    assert not cause.is_cured


def test_a_window_that_no_short_row_fills_becomes_a_mean():
    start = keras.Input((7,), dtype="int32")
    x = layers.AveragePooling1D(7)(layers.Embedding(20, 4, mask_zero=True)(start))
    advice = advice_for(keras.Model(start, layers.Flatten()(x)))
    assert "`keras.layers.GlobalAveragePooling1D(keepdims=True)`" in advice


class Residual(layers.Layer):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = layers.Dense(4), layers.Dense(4)

    def call(self, x):
        return self.outer(x + self.inner(x))


def test_a_block_that_strips_the_mask_of_later_layers_only_needs_the_flag():
    model = model_of(Residual(), Residual(), pool())
    assert advice_for(model).startswith("set `self.supports_masking = True` in `Residual.__init__`")


class Positions(layers.Layer):
    def __init__(self, mask_zero=False):
        super().__init__(name="positions")
        self.words = layers.Embedding(20, 4, mask_zero=mask_zero)

    def call(self, ids):
        return self.words(ids)

    def compute_mask(self, ids, mask=None):
        return self.words.compute_mask(ids)


def test_a_layer_that_hands_mask_zero_to_its_embedding_is_the_one_to_give_it():
    model = keras.Sequential([Positions(), pool()])
    assert advice_for(model) == "give Positions `positions` `mask_zero=True`"


def tagger(loss, **settings):
    model = model_of(layers.Dense(3), mask_zero=False)
    model.compile("sgd", loss, run_eagerly=True, **settings)
    return model


def averaged(tags, logits):
    keep = ops.cast(tags >= 0, "float32")
    return ops.mean(ops.sparse_categorical_crossentropy(ops.maximum(tags, 0), logits, True) * keep)


def squared(tags, logits):
    keep = ops.cast(tags >= 0, "float32")
    return ops.mean(ops.square(ops.cast(tags, "float32") - logits[..., 0]) * keep)


def test_a_loss_that_equals_a_stock_one_is_replaced():
    assert advice_for(tagger(averaged), IDS, TAGS) == (
        "replace the loss `averaged` with "
        "`keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)`"
    )


def test_any_other_loss_is_edited_and_left_as_it_was():
    code, names = squared.__code__, set(globals())
    assert advice_for(tagger(squared), IDS, TAGS).endswith(
        "logits[..., 0]) * keep) / ops.sum(keep)`"
    )
    assert (squared.__code__, set(globals())) == (code, names)


def test_a_label_that_real_steps_have_too_is_never_ignored():
    ids, tags = np.tile(IDS, (4, 1)), np.tile((IDS % 2 + 1) * REAL, (4, 1))
    tags[-1, 0] = 0  # In a row that the audit does not run.
    model = keras.Sequential([layers.Embedding(20, 4), layers.Lambda(ops.tanh), layers.Dense(3)])
    model.compile(
        "sgd",
        lambda y, p: ops.mean(ops.sparse_categorical_crossentropy(y, p, True)),
        run_eagerly=True,
    )
    report = masklint.audit(model, ids, tags)
    assert report.findings and "=0" not in report.findings[0].advice


def test_sample_weights_are_preferred_to_a_label_that_other_data_may_have():
    model = tagger(keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    ids = np.arange(1, 22, dtype="int32").reshape(3, 7) % 19 + 1
    advice = advice_for(model, ids, (IDS % 2 + 1) * REAL, REAL.astype("float32"))
    assert advice.endswith('`reduction="mean_with_sample_weight"`')


def test_a_metric_is_cured_by_a_mask():
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    model = tagger(loss, metrics=["accuracy"])
    advice = advice_for(model, IDS, TAGS)
    assert "`mask_zero=True`" in advice


def test_a_metric_that_no_mask_reaches_gets_the_padding_label():
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    model = model_of(layers.Dense(3), mask_zero=False)
    model.compile("sgd", loss, metrics=["accuracy"], run_eagerly=True)
    advice = advice_for(model, np.arange(1, 22, dtype="int32").reshape(3, 7) % 19 + 1, TAGS)
    assert advice == (
        "replace the metric `accuracy` with `masklint.losses.MaskedAccuracy(pad_value=-1)`"
    )


def test_ctc_gets_the_real_frames():
    model = model_of(layers.Dense(4))
    model.compile("sgd", keras.losses.CTC(), run_eagerly=True)
    labels = np.array([[1, 0, 0], [2, 3, 1], [3, 1, 0]], "int32")
    assert (
        advice_for(model, IDS, labels)
        == "replace the loss `CTC` with `masklint.losses.MaskedCTC()`"
    )
    padded = MaskedCTC()(labels[:1], model(IDS[:1]))
    alone = keras.losses.CTC()(labels[:1, :1], model(IDS[:1, :3]))
    np.testing.assert_allclose(*map(ops.convert_to_numpy, (padded, alone)), rtol=1e-4)
