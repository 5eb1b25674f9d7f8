"""Keras 3 layers that padding does not change, on any backend. A mask is true for real steps.

The registered names, the config keys and the order of the weights are in users' saved models, and
must never change.
"""

try:
    import keras.ops  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"masklint.layers needs Keras 3 and a backend ({error}). In a clone of masklint, run "
        '`pip install ".[tensorflow]"`; or install `keras` with JAX or torch, and set '
        "KERAS_BACKEND."
    ) from error

from masklint.layers.attention import MultiHeadAttention
from masklint.layers.masking import AttachMask, Masking, ReadMask
from masklint.layers.normalization import GroupNormalization, Normalization
from masklint.layers.positions import AlignSteps, PositionEmbedding
from masklint.layers.recurrent import GRU, LSTM, Bidirectional, SimpleRNN
from masklint.layers.summaries import GlobalAveragePooling1D, GlobalMaxPooling1D, LastStep
from masklint.layers.windows import (
    AveragePooling1D,
    Conv1D,
    Conv1DTranspose,
    Cropping1D,
    DepthwiseConv1D,
    MaxPooling1D,
    SeparableConv1D,
    UpSampling1D,
    ZeroPadding1D,
)
from masklint.layers.wrappers import KeepMask, TimeDistributed

# Keras' other spellings.
AvgPool1D = AveragePooling1D
Convolution1D = Conv1D
Convolution1DTranspose = Conv1DTranspose
GlobalAvgPool1D = GlobalAveragePooling1D
GlobalMaxPool1D = GlobalMaxPooling1D
MaxPool1D = MaxPooling1D
SeparableConvolution1D = SeparableConv1D

__all__ = [
    "GRU",
    "LSTM",
    "AlignSteps",
    "AttachMask",
    "AveragePooling1D",
    "AvgPool1D",
    "Bidirectional",
    "Conv1D",
    "Conv1DTranspose",
    "Convolution1D",
    "Convolution1DTranspose",
    "Cropping1D",
    "DepthwiseConv1D",
    "GlobalAveragePooling1D",
    "GlobalAvgPool1D",
    "GlobalMaxPool1D",
    "GlobalMaxPooling1D",
    "GroupNormalization",
    "KeepMask",
    "LastStep",
    "Masking",
    "MaxPool1D",
    "MaxPooling1D",
    "MultiHeadAttention",
    "Normalization",
    "PositionEmbedding",
    "ReadMask",
    "SeparableConv1D",
    "SeparableConvolution1D",
    "SimpleRNN",
    "TimeDistributed",
    "UpSampling1D",
    "ZeroPadding1D",
]
