"""Small models that between them hold every layer."""

import keras
import numpy as np
from keras import ops

from masklint import layers

stock = keras.layers


def tagger():
    """Token ids in, one vector for each token out."""
    ids = keras.Input((None,), dtype="int32")
    x = layers.KeepMask(stock.Embedding(20, 4))(layers.Masking(0)(ids))
    x = stock.Add()([x, layers.PositionEmbedding(16)(x)])
    x = stock.Add()([x, layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True)])
    x = stock.Add()([x, layers.Conv1D(4, 3, padding="same", dilation_rate=2)(x)])
    mask = layers.ReadMask()(x)
    x = layers.GroupNormalization(2)(layers.AttachMask()(ops.tanh(x) + 1, mask))
    backwards = layers.SimpleRNN(4, return_sequences=True, go_backwards=True)(x)
    x = stock.Add()([x, layers.AlignSteps()(backwards, mask)])
    x = layers.Bidirectional(stock.GRU(2, return_sequences=True))(x)
    return keras.Model(ids, layers.TimeDistributed(stock.Dense(3))(x))


def classifier():
    """Readings padded with NaN in, one vector for each row out."""
    return keras.Sequential(
        [
            keras.Input((None, 3)),
            layers.Masking(np.nan),
            layers.Normalization(),
            layers.ZeroPadding1D(2),
            layers.SeparableConv1D(4, 4, 2, "same"),
            layers.Conv1DTranspose(4, 3, 2),
            layers.MaxPooling1D(2),
            layers.UpSampling1D(2),
            layers.Cropping1D((1, 0)),
            layers.DepthwiseConv1D(2),
            layers.AveragePooling1D(2, 1),
            layers.LSTM(3, return_sequences=True),
            layers.LastStep(),
        ]
    )


def reader():
    """Words within sentences in, one vector for each document out."""
    ids = keras.Input((None, None), dtype="int32")
    x = stock.Embedding(20, 4, mask_zero=True)(ids)
    x = layers.TimeDistributed(layers.Conv1D(4, 3, 2, "same"))(x)
    x = layers.TimeDistributed(layers.GlobalMaxPooling1D())(x)
    x = layers.GRU(3, return_sequences=True)(x)
    return keras.Model(ids, layers.GlobalAveragePooling1D()(x))


def batch(name):
    """Rows padded after, before and in between."""
    real = np.array([[1, 1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1, 1], [0, 1, 0, 0, 1, 1, 0]], bool)
    ids = (np.arange(21).reshape(3, 7) % 19 + 1).astype("int32") * real
    if name == "classifier":
        return np.where(real[..., None], np.sin(ids[..., None] * [1, 2, 3]), np.nan).astype("f4")
    return ids if name == "tagger" else np.stack([ids * [[1], [0], [1]], ids[::-1]]).astype("i4")


MODELS = {"tagger": tagger, "classifier": classifier, "reader": reader}
