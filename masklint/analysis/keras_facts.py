"""What Keras' own layers and losses do with a mask. tests/test_keras_facts.py runs this table."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from masklint.sources.versions import ALL_VERSIONS, KERAS_2, KERAS_3, KERAS_3_15, Versions


class Role(Enum):
    BASE = auto()  # Does nothing by itself.
    SOURCE = auto()  # Can make a mask.
    STEPWISE = auto()  # Treats each step alone.
    STATISTICS = auto()  # Stepwise, but learns statistics over all the steps it takes for real.
    MERGE = auto()
    RECURRENT = auto()
    CELL = auto()
    ATTENTION = auto()
    AVERAGE = auto()  # Pools the time axis away, using the mask.
    COLLAPSE = auto()  # Removes the time axis, ignoring the mask.
    WINDOW = auto()  # Slides along the time axis.
    RESIZE = auto()  # Changes the number of steps.
    REARRANGE = auto()  # May move the time axis anywhere.
    IMAGE = auto()


class LayerFacts(NamedTuple):
    role: Role
    passes: Versions  # Where a masked input gives a masked sequence.
    declares: bool  # It sets the flag or defines `compute_mask`, so a subclass need not.


_NEVER: Versions = ()
_BEFORE_3_16 = (KERAS_2, KERAS_3_15)
_TABLE: list[tuple[Role, Versions, bool, str]] = [
    (Role.BASE, _NEVER, False, "Layer Model Wrapper"),
    (Role.BASE, ALL_VERSIONS, True, "Sequential Functional"),
    (Role.SOURCE, ALL_VERSIONS, True, "Embedding ReversibleEmbedding Masking"),
    (
        Role.STEPWISE,
        ALL_VERSIONS,
        True,
        "Dense Activation ReLU LeakyReLU ELU PReLU Dropout SpatialDropout1D AlphaDropout "
        "GaussianDropout GaussianNoise ActivityRegularization LayerNormalization UnitNormalization",
    ),
    (Role.STEPWISE, KERAS_3, True, "Identity Rescaling Normalization"),
    (Role.STEPWISE, _BEFORE_3_16, True, "TimeDistributed"),
    (Role.STEPWISE, _NEVER, False, "RMSNormalization"),
    (Role.STATISTICS, ALL_VERSIONS, True, "BatchNormalization"),
    (Role.MERGE, ALL_VERSIONS, True, "Add Subtract Multiply Average Maximum Minimum Concatenate"),
    (Role.RECURRENT, _BEFORE_3_16, True, "RNN SimpleRNN GRU LSTM Bidirectional"),
    (Role.CELL, _NEVER, False, "AbstractRNNCell SimpleRNNCell GRUCell LSTMCell StackedRNNCells"),
    (
        Role.ATTENTION,
        ALL_VERSIONS,
        True,
        "Attention AdditiveAttention MultiHeadAttention GroupQueryAttention",
    ),
    (Role.AVERAGE, _NEVER, True, "GlobalAveragePooling1D GlobalAvgPool1D"),
    (Role.COLLAPSE, _NEVER, False, "GlobalMaxPooling1D GlobalMaxPool1D Flatten"),
    (Role.WINDOW, _NEVER, False, "Conv1D Convolution1D SeparableConv1D DepthwiseConv1D"),
    (
        Role.RESIZE,
        _NEVER,
        False,
        "MaxPooling1D MaxPool1D AveragePooling1D AvgPool1D Cropping1D UpSampling1D ZeroPadding1D",
    ),
    (Role.REARRANGE, _NEVER, False, "Reshape Permute EinsumDense Conv1DTranspose"),
    (Role.REARRANGE, _NEVER, True, "Lambda Dot"),
    (
        Role.IMAGE,
        _NEVER,
        False,
        "Conv2D Convolution2D Conv3D Conv2DTranspose SeparableConv2D DepthwiseConv2D MaxPooling2D "
        "AveragePooling2D UpSampling2D ZeroPadding2D",
    ),
]
LAYERS = {
    name: LayerFacts(role, passes, declares)
    for role, passes, declares, names in _TABLE
    for name in names.split()
}
MERGE_FUNCTIONS = {name.lower(): name for name in LAYERS if LAYERS[name].role is Role.MERGE}


class Cost(Enum):
    """What a value measures, which tells its shape and what it holds at a padded step."""

    SPARSE = auto()  # Cross-entropy of integer labels: one number a step, never zero.
    DENSE = auto()  # Any other loss function, which an all-zero label may turn to zero.
    DIFFERENCE = auto()  # Of two inputs, element by element.
    MATCH = auto()  # Equality of two inputs.


LOSS_CLASSES = frozenset(
    {"SparseCategoricalCrossentropy", "CategoricalCrossentropy", "BinaryCrossentropy"}
    | {"BinaryFocalCrossentropy", "CategoricalFocalCrossentropy", "KLDivergence", "Poisson"}
    | {"MeanSquaredError", "MeanAbsoluteError", "MeanAbsolutePercentageError", "Huber", "LogCosh"}
    | {"MeanSquaredLogarithmicError", "CosineSimilarity", "Hinge", "SquaredHinge"}
)
# Functions of Keras, TensorFlow and optax that give one number for each step.
LOSS_FUNCTIONS = {
    **dict.fromkeys(
        (
            "sparse_categorical_crossentropy",
            "sparse_softmax_cross_entropy_with_logits",
            "softmax_cross_entropy_with_integer_labels",
        ),
        Cost.SPARSE,
    ),
    **dict.fromkeys(
        [
            "categorical_crossentropy",
            "binary_crossentropy",
            "softmax_cross_entropy_with_logits",
            "softmax_cross_entropy_with_logits_v2",
            "sigmoid_cross_entropy_with_logits",
            "kl_divergence",
            "weighted_cross_entropy_with_logits",
            "sigmoid_binary_cross_entropy",
            "huber",
            "log_cosh",
            "mse",
            "mae",
            "mean_squared_error",
            "mean_absolute_error",
            "squared_error",
            "l2_loss",
            "softmax_cross_entropy",
        ],
        Cost.DENSE,
    ),
}
# torch's losses average by default, as classes and as functions.
TORCH_LOSSES = {
    **dict.fromkeys(("CrossEntropyLoss", "NLLLoss", "cross_entropy", "nll_loss"), Cost.SPARSE),
    **dict.fromkeys(
        [
            "MSELoss",
            "L1Loss",
            "SmoothL1Loss",
            "HuberLoss",
            "BCELoss",
            "BCEWithLogitsLoss",
            "mse_loss",
            "l1_loss",
            "smooth_l1_loss",
            "huber_loss",
            "binary_cross_entropy",
            "binary_cross_entropy_with_logits",
        ],
        Cost.DIFFERENCE,
    ),
}
