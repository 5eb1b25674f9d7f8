"""What the contract leaves open: where masks come from, where outputs go, and what is refused."""

import keras
import numpy as np
import pytest
from keras import ops

from masklint import layers
from masklint.layers.base import mask_of

from .support import (
    BACKEND,
    assert_close,
    mask_array,
    masked,
    normal,
    numpy,
    pattern,
    randomise,
    slow_on_jax,
)

stock = keras.layers
MASK = pattern("xxx..", "..xxx", "x.x.x")
X = normal(3, 5, 2)
ALONE = X[MASK].reshape(3, 3, 2)
pytestmark = [slow_on_jax, pytest.mark.filterwarnings("error:.*mask")]


def real_steps(outputs):
    return numpy(outputs)[mask_array(outputs)].reshape(3, -1, outputs.shape[-1])


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (lambda: layers.Conv1D(1, 3, padding="same"), ["xxx..", "..xxx", "x.x.x"]),
        (lambda: layers.Conv1D(1, 2), ["xx..", "..xx", "xx.."]),
        (lambda: layers.Conv1D(1, 4), ["..", "..", ".."]),
        (lambda: layers.Conv1D(1, 1, 2), ["xx.", ".xx", "xx."]),
        (lambda: layers.MaxPooling1D(2, padding="same"), ["xx.", ".xx", "xx."]),
        (
            lambda: layers.GRU(1, return_sequences=True, go_backwards=True),
            ["..xxx", "xxx..", "x.x.x"],
        ),
        (layers.AlignSteps, ["xxx..", "xxx..", "xxx.."]),
    ],
)
def test_where_real_outputs_go(layer, expected):
    assert (mask_array(layer()(masked(X, MASK))) == pattern(*expected)).all()


@pytest.mark.parametrize("kind", ["MaxPooling1D", "AveragePooling1D"])
@pytest.mark.parametrize(("width", "stride"), [(5, 2), (4, 3), (2, 3)])
def test_same_padding_with_a_stride_at_every_length(kind, width, stride):
    x, mask = normal(1, 7, 1)[[0] * 7], np.tri(7, dtype=bool)
    outputs = getattr(layers, kind)(width, stride, "same")(masked(x, mask))
    reduce = np.max if kind == "MaxPooling1D" else np.mean
    for length, (row, real) in enumerate(zip(numpy(outputs), mask_array(outputs), strict=True), 1):
        starts = np.arange(0, length, stride)
        starts -= max(starts[-1] + width - length, 0) // 2
        expected = [reduce(x[0, :length][max(start, 0) : start + width]) for start in starts]
        assert_close(row[real, 0], np.array(expected))


def test_a_mask_may_be_given_as_numbers_and_leaves_the_input_alone():
    x, layer = ops.convert_to_tensor(X), layers.Conv1D(2, 2)
    assert_close(real_steps(layer(x, mask=MASK.astype("int32"))), numpy(layer(ALONE)))
    assert mask_of(x) is None


@pytest.mark.parametrize("marker", [np.nan, np.inf, -np.inf, -999.9])
def test_masking_finds_any_marker_before_it_casts(marker):
    x = np.where(MASK[..., None], -1000.0, marker).astype("float32")
    outputs = layers.Masking(marker, dtype="mixed_bfloat16")(x)
    assert (mask_array(outputs) == MASK).all()
    assert_close(numpy(outputs), np.where(MASK[..., None], -1000.0, 0))


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_masking_token_ids(dtype):
    ids = np.where(MASK, 1001, 1000).astype(dtype)
    outputs = layers.Masking(1000, dtype="mixed_bfloat16")(ids)
    assert (mask_array(outputs) == MASK).all()
    assert (numpy(outputs) == 1001 * MASK).all()
    assert (mask_array(layers.Masking(1000, token_ids=True)(ids[None])) == MASK[None]).all()


def test_masking_keeps_a_mask_that_is_there():
    embedded = stock.Embedding(2, 3, mask_zero=True)(MASK.astype("int32"))
    assert (mask_array(layers.Masking()(embedded)) == MASK).all()


def test_an_initial_state_does_not_hide_the_mask():
    layer, state = layers.LSTM(2), [ops.ones((3, 2)), ops.ones((3, 2))]
    outputs = layer(masked(X, MASK), initial_state=state)
    assert_close(numpy(outputs), numpy(layer(ALONE, initial_state=state)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.GRU(2, return_sequences=True, go_backwards=True, unroll=True),
        lambda: layers.Bidirectional(stock.SimpleRNN(2, return_sequences=True, unroll=True)),
        lambda: layers.KeepMask(stock.RNN(stock.GRUCell(2), True, go_backwards=True)),
    ],
)
def test_backward_loops(make):
    layer = make()
    config = layer.get_config()
    assert_close(real_steps(layer(masked(X, MASK))), numpy(layer(ALONE)))
    assert str(layer.get_config()).count("'unroll': True") == str(config).count("'unroll': True")


def test_attention_over_a_memory_leaves_both_masks_and_counts_real_steps():
    query, memory = masked(X, MASK), masked(X[::-1].copy(), MASK[::-1].copy())
    layer = layers.MultiHeadAttention(2, 2)
    layer(X, X)
    randomise(layer)
    outputs, scores = layer(query, memory, use_causal_mask=True, return_attention_scores=True)
    assert_close(real_steps(outputs), numpy(layer(ALONE, ALONE[::-1].copy(), use_causal_mask=True)))
    assert (mask_array(query) == MASK).all() and (mask_array(memory) == MASK[::-1]).all()
    pairs = MASK[:, None, :, None] & MASK[::-1, None, None, :]
    assert not (numpy(scores) * ~pairs).any()


def test_attention_with_an_unmasked_query_a_key_and_a_mask_for_each_head():
    layer, query = layers.MultiHeadAttention(2, 2), normal(3, 1, 2)
    allowed = np.ones((3, 2, 1, 5), bool)
    allowed[:, 0, 0, 2] = False
    outputs = layer(query, X, masked(2 * X, MASK), attention_mask=allowed)
    expected = layer(query, X, 2 * X, attention_mask=allowed & MASK[:, None, None])
    assert_close(numpy(outputs), numpy(expected))
    assert mask_of(outputs) is None


@pytest.mark.parametrize("axes", [None, 2])
def test_attention_for_words_within_sentences(axes):
    layer, x = layers.MultiHeadAttention(2, 2, attention_axes=axes), masked(X[None], MASK[None])
    assert_close(real_steps(layer(x, x)), numpy(layer(ALONE[None], ALONE[None]))[0])


@pytest.mark.parametrize("inner", [stock, layers], ids=["keras", "masklint"])
def test_time_distributed_hands_on_the_mask_of_the_words(inner):
    layer = layers.TimeDistributed(inner.GRU(2, return_sequences=True, go_backwards=True))
    outputs = layer(masked(X[None], MASK[None]))
    assert (mask_array(outputs) == MASK[None, :, ::-1]).all()
    assert_close(real_steps(outputs), numpy(layer.layer(ALONE)))


@pytest.mark.parametrize("functional", [False, True])
def test_time_distributed_masks_the_sentences_that_its_encoder_finds_empty(functional):
    words = keras.Input((None,))
    parts = [stock.Embedding(400, 2, mask_zero=True), layers.GlobalMaxPooling1D()]
    encoder = keras.Sequential([words, *parts])
    if functional:
        encoder = keras.Model(encoder.inputs[0], encoder.outputs[0])
    ids = np.array([[[301, 2, 0], [0, 0, 0], [0, 3, 0]]], "float32")
    outputs = layers.TimeDistributed(encoder, dtype="mixed_bfloat16")(ids)
    assert mask_array(outputs).tolist() == [[True, False, True]]
    assert_close(numpy(outputs)[0], numpy(encoder(ids[0])))


def test_time_distributed_keeps_padding_out_of_batch_statistics():
    layer = layers.TimeDistributed(stock.BatchNormalization(momentum=0.0))
    layer(masked(X, MASK), training=True)
    assert_close(numpy(layer.layer.moving_mean.value), ALONE.mean((0, 1)))


@pytest.mark.parametrize("merge", [stock.Add, stock.Multiply, stock.Concatenate])
def test_keep_mask_merges_a_masked_input_with_a_bare_one(merge):
    outputs = layers.KeepMask(merge())([ops.ones((3, 5, 2)), masked(X, MASK)])
    assert_close(real_steps(outputs), numpy(merge()([np.ones_like(ALONE), ALONE])))


def test_keep_mask_shields_further_arguments_from_keras_attention():
    x, memory = masked(X, MASK), masked(X.copy(), MASK)
    layer = layers.KeepMask(stock.MultiHeadAttention(1, 2))
    assert_close(real_steps(layer(x, memory)), numpy(layer.layer(ALONE, ALONE)))
    assert mask_of(x) is not None and mask_of(memory) is not None


def test_keep_mask_passes_training_on_and_leaves_the_layer_as_it_was():
    class Block(keras.Layer):
        def call(self, x, training=False):
            return x + float(training)

    layer = layers.KeepMask(Block())
    assert_close(real_steps(layer(masked(X, MASK), training=True)), ALONE + 1)
    assert not layer.layer.supports_masking


@pytest.mark.parametrize(
    ("fill", "operation"), [(0, ops.sum), (-np.inf, ops.max), (np.inf, ops.min)]
)
def test_attach_mask_readies_a_tensor_for_a_raw_reduction(fill, operation):
    filled = layers.AttachMask(fill)(X, layers.ReadMask()(masked(X.copy(), MASK)))
    assert (mask_array(filled) == MASK).all()
    assert_close(numpy(operation(filled, axis=1)), numpy(operation(ALONE, axis=1)))


def test_read_mask_without_a_mask_is_all_true():
    assert numpy(layers.ReadMask()(X)).tolist() == [[True] * 5] * 3


def test_a_position_past_the_table_is_never_quietly_wrong():
    layer = layers.PositionEmbedding(3)
    assert_close(real_steps(layer(masked(X, MASK)))[2], layer.get_weights()[0])
    late = real_steps(layer(masked(X, MASK), start_index=1))
    assert np.isnan(late).all(-1).tolist() == [[False, False, True]] * 3
    with pytest.raises(ValueError, match="has 3 positions, but got 5 steps"):
        layer(X)


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return padded(-1)[index : index + 1], None


def padded(marker):
    return np.where(MASK[..., None], X + 1e3, marker).astype("float32")


def dataset():
    if BACKEND != "tensorflow":
        pytest.skip("tf.data")
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((padded(0), MASK)).batch(2)


@pytest.mark.parametrize(
    "adapt",
    [
        lambda layer: layer.adapt(padded(np.inf), mask=MASK),
        lambda layer: layer.adapt(padded(np.nan), mask_value=np.nan),
        lambda layer: layer.adapt(layers.Masking()(padded(0))),
        lambda layer: layer.adapt(Batches(), mask_value=-1),
        lambda layer: layer.adapt(dataset(), mask_value=0),
    ],
)
def test_adapt_leaves_padding_out(adapt):
    layer = layers.Normalization()
    adapt(layer)
    expected = (ALONE - ALONE.mean((0, 1))) / ALONE.std((0, 1))
    assert_close(real_steps(layer(masked(padded(0), MASK))), expected, 1e-3)


def test_adapt_warns_when_it_counts_padding():
    with pytest.warns(UserWarning, match="pass `mask_value=0`"):
        layers.Normalization().adapt(padded(0))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.Conv1D(1, 2)(X, mask=MASK[:, :4]), r"Expected .* shape \(3, 5\)"),
        (lambda: layers.LastStep()(masked(X[None], MASK[None])), "TimeDistributed"),
        (lambda: layers.KeepMask(stock.Conv1D(1, 2))(masked(X, MASK)), "keeps the steps"),
        (lambda: layers.AttachMask()(X, MASK.T.copy()), r"mask of shape \(5, 3\)"),
        (lambda: layers.ReadMask(4)(X), "4 axes"),
        (lambda: layers.Normalization().adapt(X, mask=MASK & False), "no real steps"),
        (lambda: layers.Normalization().adapt(X, mask=MASK.T), r"`mask` has shape \(5, 3\)"),
        (lambda: layers.Normalization().adapt([X], mask=MASK), "pass `mask_value`"),
        (lambda: layers.Normalization(mean=0, variance=1).adapt(X), "cannot adapt"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
