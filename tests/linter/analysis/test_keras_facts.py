"""The table of built-in layers, against every Keras that is installed."""

import importlib
import warnings

import numpy as np
import pytest

from masklint.analysis.keras.table import LAYERS, Job
from masklint.sources.releases import parse_version

ARGUMENTS = {
    **dict.fromkeys(["Dropout", "SpatialDropout1D", "AlphaDropout", "GaussianDropout"], (0.1,)),
    **dict.fromkeys(["Conv1D", "Convolution1D", "SeparableConv1D", "Conv1DTranspose"], (4, 1)),
    **dict.fromkeys(["MaxPooling1D", "MaxPool1D", "AveragePooling1D", "AvgPool1D"], (2,)),
    "GaussianNoise": (0.1,),
    "Dense": (4,),
    "Activation": ("relu",),
    "Rescaling": (2.0,),
    "DepthwiseConv1D": (1,),
    "Reshape": ((6, 4),),
    "Permute": ((2, 1),),
    "Dot": (2,),
    "GroupNormalization": (2,),
    "EinsumDense": ("abc,cd->abd", (None, 4)),
    "Lambda": (lambda steps: steps * 2,),
    "MultiHeadAttention": (2, 2),
    "GroupQueryAttention": (2, 2, 1),
}
RUNNABLE = [
    n
    for n, f in LAYERS.items()
    if f.job not in (Job.BASE, Job.CELL, Job.IMAGE, Job.EMBED, Job.MASK, Job.VECTORIZE, Job.REPEAT)
]


@pytest.fixture(scope="module", params=["keras", "tf_keras"])
def keras(request):
    return importlib.import_module(request.param)


def make(keras, name):
    layers = keras.layers
    if not hasattr(layers, name):
        pytest.skip(f"this Keras has no {name}")
    if name == "TimeDistributed":
        return layers.TimeDistributed(layers.Dense(4))
    if name == "Bidirectional":
        return layers.Bidirectional(layers.GRU(4, return_sequences=True))
    if LAYERS[name].job is Job.RECUR:
        return getattr(layers, name)(
            layers.GRUCell(4) if name == "RNN" else 4, return_sequences=True
        )
    return getattr(layers, name)(*ARGUMENTS.get(name, ()))


def masked(keras):
    return keras.layers.Embedding(9, 4, mask_zero=True)(np.array([[3, 5, 7, 0, 0, 0]]))


def mask_of(tensor):
    return getattr(tensor, "_keras_mask", None)


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_layer_passes_the_mask_on_just_where_the_table_says(keras, name):
    if name == "Softmax" or (name == "GroupNormalization" and keras.__name__ == "tf_keras"):
        pytest.skip("it raises on a mask of this shape")
    layer, steps, job = make(keras, name), masked(keras), LAYERS[name].job
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if job is Job.MERGE or name in ("Attention", "AdditiveAttention", "Dot"):
            output = layer([steps, masked(keras)])
        else:
            output = layer(steps, steps) if job is Job.ATTEND else layer(steps)
    (version,) = parse_version(keras.__version__)
    assert (mask_of(output) is not None) == (LAYERS[name].passes.holds_on(version))


@pytest.mark.parametrize("name", [name for name in RUNNABLE if not LAYERS[name].declares])
def test_a_layer_that_is_said_to_declare_nothing_does_not(keras, name):
    assert not make(keras, name).supports_masking


def test_merging_with_a_bare_input_loses_the_mask_on_keras_3_only(keras):
    bare = keras.layers.Embedding(9, 4)(np.ones((1, 6), "int32"))
    is_3 = keras.__version__.startswith("3")
    assert (mask_of(keras.layers.Add()([masked(keras), bare])) is None) == is_3
    assert np.asarray(mask_of(keras.layers.Concatenate()([masked(keras), bare]))).all() == is_3


def test_attention_erases_the_mask_of_its_input_on_keras_3_only(keras):
    steps = masked(keras)
    keras.layers.MultiHeadAttention(2, 2)(steps, steps)
    assert (mask_of(steps) is None) == keras.__version__.startswith("3")
