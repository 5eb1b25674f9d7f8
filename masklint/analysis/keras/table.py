"""Keras' own layers: the arguments that matter, and what each layer does with steps and masks.

tests/linter/analysis/test_keras_facts.py runs this table on every Keras that is installed.
"""

from enum import Enum, auto
from typing import NamedTuple

from masklint.sources.releases import Behaviour


class Job(Enum):
    BASE = auto()  # Does nothing by itself.
    VECTORIZE = auto()  # Turns text into padded ids.
    EMBED = auto()
    MASK = auto()
    PROJECT = auto()  # Maps each step's features to new ones.
    ACTIVATE = auto()
    KEEP_ZERO = auto()  # Element by element, and zero stays zero.
    SHIFT = auto()  # Element by element, and zero moves.
    NORMALIZE = auto()  # Over the axes that it is told.
    BATCH_STATISTICS = auto()
    GROUP_STATISTICS = auto()
    SOFTMAX = auto()
    DISTRIBUTE = auto()
    MERGE = auto()
    DOT = auto()
    RECUR = auto()
    CELL = auto()
    ATTEND = auto()
    TRANSFORM = auto()  # A whole block of a transformer.
    AVERAGE = auto()  # Pools the steps away, using the mask.
    COLLAPSE = auto()  # Removes the steps, ignoring the mask.
    CONVOLVE = auto()
    POOL = auto()
    RESIZE = auto()  # Changes the number of steps.
    REPEAT = auto()
    REARRANGE = auto()  # May move the steps anywhere.
    LAMBDA = auto()
    IMAGE = auto()


class LayerFacts(NamedTuple):
    job: Job
    passes: Behaviour  # When a masked input gives a masked sequence.
    declares: bool  # It sets the flag or defines `compute_mask`, so a subclass need not.
    signature: str


_ALWAYS, _NEVER, _ON_3 = Behaviour.ALWAYS, Behaviour.NEVER, Behaviour.IS_KERAS_3
_RECURRENT, _MERGES = Behaviour.RECURRENT_LAYERS_PASS_MASKS, Behaviour.MERGES_PASS_MASKS
_RNN = "return_sequences=False, return_state=False, go_backwards=False"
_WINDOW = "kernel_size, strides=1, padding='valid'"
_ROWS: list[tuple[str, Job, Behaviour, bool, str]] = [
    ("Layer Model Wrapper", Job.BASE, _NEVER, False, ""),
    ("Sequential Functional", Job.BASE, _ALWAYS, True, ""),
    (
        "TextVectorization",
        Job.VECTORIZE,
        _NEVER,
        False,
        "max_tokens, standardize, split, ngrams, output_mode='int', *, ragged=False",
    ),
    ("Embedding ReversibleEmbedding", Job.EMBED, _ALWAYS, True, "input_dim, *, mask_zero=False"),
    ("TokenAndPositionEmbedding", Job.EMBED, _ALWAYS, True, ""),
    ("Masking", Job.MASK, _ALWAYS, True, "mask_value=0.0"),
    ("Dense", Job.PROJECT, _ALWAYS, True, "units, activation=None, use_bias=True"),
    ("EinsumDense", Job.PROJECT, _NEVER, False, "equation, output_shape, activation=None"),
    ("Activation", Job.ACTIVATE, _ALWAYS, True, "activation"),
    ("ReLU LeakyReLU ELU PReLU", Job.ACTIVATE, _ALWAYS, True, ""),
    (
        "Dropout SpatialDropout1D GaussianDropout ActivityRegularization",
        Job.KEEP_ZERO,
        _ALWAYS,
        True,
        "",
    ),
    ("Identity", Job.KEEP_ZERO, _ON_3, True, ""),
    ("RMSNormalization", Job.KEEP_ZERO, _NEVER, False, ""),
    ("AlphaDropout GaussianNoise", Job.SHIFT, _ALWAYS, True, ""),
    ("Normalization", Job.SHIFT, _ON_3, True, ""),
    ("Rescaling", Job.SHIFT, _ON_3, True, "scale, offset=0.0"),
    ("LayerNormalization UnitNormalization", Job.NORMALIZE, _ALWAYS, True, "axis=-1"),
    ("BatchNormalization", Job.BATCH_STATISTICS, _ALWAYS, True, "axis=-1"),
    ("GroupNormalization", Job.GROUP_STATISTICS, _ALWAYS, True, ""),
    ("Softmax", Job.SOFTMAX, _ALWAYS, True, "axis=-1"),
    ("TimeDistributed", Job.DISTRIBUTE, _RECURRENT, True, "layer"),
    ("Add Subtract Multiply Average Maximum Minimum", Job.MERGE, _MERGES, True, ""),
    ("Concatenate", Job.MERGE, _MERGES, True, "axis=-1"),
    ("Dot", Job.DOT, _NEVER, True, "axes"),
    ("SimpleRNN GRU LSTM CuDNNGRU CuDNNLSTM", Job.RECUR, _RECURRENT, True, f"units, *, {_RNN}"),
    ("RNN", Job.RECUR, _RECURRENT, True, f"cell, {_RNN}"),
    ("Bidirectional", Job.RECUR, _RECURRENT, True, "layer, merge_mode='concat'"),
    ("AbstractRNNCell SimpleRNNCell GRUCell LSTMCell StackedRNNCells", Job.CELL, _NEVER, False, ""),
    ("Attention AdditiveAttention", Job.ATTEND, _MERGES, True, ""),
    ("MultiHeadAttention GroupQueryAttention", Job.ATTEND, _ALWAYS, True, ""),
    ("TransformerEncoder TransformerDecoder", Job.TRANSFORM, _ALWAYS, True, ""),
    ("GlobalAveragePooling1D GlobalAvgPool1D", Job.AVERAGE, _NEVER, True, "*, keepdims=False"),
    ("GlobalMaxPooling1D GlobalMaxPool1D", Job.COLLAPSE, _NEVER, False, "*, keepdims=False"),
    ("Flatten", Job.COLLAPSE, _NEVER, False, ""),
    ("Conv1D Convolution1D SeparableConv1D", Job.CONVOLVE, _NEVER, False, f"filters, {_WINDOW}"),
    ("DepthwiseConv1D", Job.CONVOLVE, _NEVER, False, _WINDOW),
    (
        "MaxPooling1D MaxPool1D AveragePooling1D AvgPool1D",
        Job.POOL,
        _NEVER,
        False,
        "pool_size, strides=None, padding='valid'",
    ),
    ("Cropping1D UpSampling1D ZeroPadding1D", Job.RESIZE, _NEVER, False, ""),
    ("RepeatVector", Job.REPEAT, _NEVER, False, "n"),
    ("Reshape", Job.REARRANGE, _NEVER, False, "target_shape"),
    ("Permute", Job.REARRANGE, _NEVER, False, "dims"),
    ("Conv1DTranspose", Job.REARRANGE, _NEVER, False, ""),
    ("Lambda", Job.LAMBDA, _NEVER, True, "function, output_shape, mask=None, arguments=None"),
    (
        "Conv2D Convolution2D Conv3D Conv2DTranspose SeparableConv2D DepthwiseConv2D MaxPooling2D "
        "AveragePooling2D UpSampling2D ZeroPadding2D",
        Job.IMAGE,
        _NEVER,
        False,
        "",
    ),
]
LAYERS = {name: LayerFacts(*facts) for names, *facts in _ROWS for name in names.split()}  # type: ignore[arg-type]
# `masklint.layers` has a twin of each of these, and some layers of its own.
DROP_INS = frozenset(
    name
    for name, facts in LAYERS.items()
    if facts.job
    in (Job.CONVOLVE, Job.POOL, Job.RESIZE, Job.AVERAGE, Job.GROUP_STATISTICS, Job.MASK)
) | {
    *("LSTM", "GRU", "SimpleRNN", "Bidirectional", "MultiHeadAttention", "TimeDistributed"),
    *("GlobalMaxPooling1D", "GlobalMaxPool1D", "Conv1DTranspose", "Normalization"),
}
# The layers of KerasHub that applications use most, each with the row that describes it.
HUB_LAYERS = {name: name for name, facts in LAYERS.items() if facts.job is Job.TRANSFORM} | {
    "TokenAndPositionEmbedding": "Embedding"
}
OUR_OWN = ("LastStep", "PositionEmbedding", "KeepMask", "ReadMask", "AttachMask", "AlignSteps")
# `layers.add([a, b])` is short for `layers.Add()([a, b])`.
MERGE_FUNCTIONS = {n.lower(): n for n, facts in LAYERS.items() if facts.job in (Job.MERGE, Job.DOT)}
FEEDING_METHODS = {  # The methods that give a model data, and whether they train or score it.
    **dict.fromkeys(("fit", "fit_generator", "train_on_batch"), "train"),
    **dict.fromkeys(("evaluate", "evaluate_generator", "test_on_batch"), "score"),
    **dict.fromkeys(
        ("predict", "predict_on_batch", "predict_generator", "predict_classes", "predict_proba"),
        "predict",
    ),
}
