"""The contract: each row of a padded batch gives what Keras' own layer gives for that row alone.

Every layer is drawn with random settings. `LAYER_DRAWS=20` draws each 20 times.
"""

import os
import random

import keras
import numpy as np
import pytest
from keras import ops

from masklint import layers
from masklint.layers.base import mask_of, with_mask

from .support import (
    BACKEND,
    COMPILED,
    SPARING,
    assert_close,
    differentiate,
    normal,
    numpy,
    randomise,
)

DRAWS = int(os.environ.get("LAYER_DRAWS", 4 if BACKEND == "torch" else 1))
FEATURES = 4
RELEASE = tuple(map(int, keras.__version__.split(".")[:2]))
stock = keras.layers


def window(pick, *paddings):
    stride = pick(1, 1, 2, 3, 4)
    return {
        "kernel_size": pick(1, 2, 3, 4, 5),
        "strides": stride,
        "dilation_rate": pick(1, 2) if stride == 1 else 1,
        "padding": pick("valid", "same", "same", *paddings),
        "activation": pick(None, "tanh"),
        "data_format": data_format(pick),
    }


def data_format(pick):
    # TensorFlow has no channels-first kernels for the CPU.
    return "channels_last" if BACKEND == "tensorflow" else pick("channels_last", "channels_first")


def pooling(pick, paddings=("valid", "same")):
    return pick(1, 2, 3, 4), pick(None, 1, 2, 3), pick(*paddings), data_format(pick)


def average_pooling(pick):
    # On torch, older releases repeat a row's edges for "same", unlike every other backend.
    old_torch = BACKEND == "torch" and RELEASE < (3, 16)
    return stock.AveragePooling1D(*(pooling(pick, ["valid"]) if old_torch else pooling(pick)))


def recurrent(pick, *flags):
    flags += ("return_state", "zero_output_for_mask")
    return {"return_sequences": pick(True, True, False)} | {f: pick(True, False) for f in flags}


def bidirectional(pick):
    inner = pick(stock.LSTM, stock.GRU, stock.SimpleRNN)(3, **recurrent(pick))
    return stock.Bidirectional(inner, pick("concat", "sum", "mul", "ave", None))


def attention(pick):
    options = {"sliding_window": pick(None, 2)} if RELEASE >= (3, 16) else {}
    return stock.MultiHeadAttention(2, 3, dropout=pick(0.0, 0.1), **options)


class Positions(keras.Layer):
    def build(self, shape):
        self.table = self.add_weight((16, shape[-1]))

    def call(self, x):
        return ops.zeros_like(x) + self.table[: x.shape[1]]


DROP_INS = {
    "Conv1D": lambda pick: stock.Conv1D(2, groups=1, **window(pick, "causal")),
    "SeparableConv1D": lambda pick: stock.SeparableConv1D(3, **window(pick)),
    "DepthwiseConv1D": lambda pick: stock.DepthwiseConv1D(
        depth_multiplier=pick(1, 2), **window(pick)
    ),
    "Conv1DTranspose": lambda pick: stock.Conv1DTranspose(3, **window(pick) | {"dilation_rate": 1}),
    "MaxPooling1D": lambda pick: stock.MaxPooling1D(*pooling(pick)),
    "AveragePooling1D": average_pooling,
    "UpSampling1D": lambda pick: stock.UpSampling1D(pick(1, 2, 3)),
    "ZeroPadding1D": lambda pick: stock.ZeroPadding1D((pick(0, 1, 2), pick(0, 3))),
    "Cropping1D": lambda pick: stock.Cropping1D((pick(0, 1, 2), pick(0, 3))),
    "GlobalMaxPooling1D": lambda pick: stock.GlobalMaxPooling1D(
        pick("channels_last", "channels_first"), pick(False, True)
    ),
    "GlobalAveragePooling1D": lambda pick: stock.GlobalAveragePooling1D(
        pick("channels_last", "channels_first"), pick(False, True)
    ),
    "GroupNormalization": lambda pick: stock.GroupNormalization(
        pick(1, 2, -1), pick(-1, 1), 0.1, center=pick(True, False), scale=pick(True, False)
    ),
    "Normalization": lambda pick: stock.Normalization(mean=1.0, variance=4.0, invert=pick(0, 1)),
    "Masking": lambda pick: stock.Masking(pick(0.0, -1.0)),
    "LSTM": lambda pick: stock.LSTM(3, **recurrent(pick, "go_backwards")),
    "GRU": lambda pick: stock.GRU(3, **recurrent(pick, "go_backwards")),
    "SimpleRNN": lambda pick: stock.SimpleRNN(3, **recurrent(pick, "go_backwards")),
    "Bidirectional": bidirectional,
    "TimeDistributed": lambda pick: stock.TimeDistributed(stock.Dense(3, pick(None, "tanh"))),
    "MultiHeadAttention": attention,
}
# For the layers that Keras lacks: what they stand for, and ours.
OTHERS = {
    "LastStep": lambda: (stock.Lambda(lambda x: x[:, -1]), layers.LastStep()),
    "PositionEmbedding": lambda: (Positions(), layers.PositionEmbedding(16)),
    "AlignSteps": lambda: (stock.Identity(autocast=False), layers.AlignSteps()),
    "KeepMask": lambda: (stock.Conv1D(3, 1), layers.KeepMask(stock.Conv1D(3, 1))),
}


def draw_masks(rng, steps, lengths):
    """Rows padded after, before, on both sides and in between; a full row; an empty row."""
    index = np.arange(steps)
    rows = [index < steps, index < 0]
    for length in lengths:
        start = rng.randint(0, steps - length)
        rows += [index < length, index >= steps - length]
        rows += [(index >= start) & (index < start + length)]
        rows += [np.isin(index, rng.sample(range(steps), length))]
    return np.array(rows)


class Subject:
    """A layer as a function of `(batch, steps, features)`, with a loss over its real outputs."""

    def __init__(self, layer, causal):
        self.layer, self.causal = layer, causal
        channels_first = getattr(layer, "data_format", None) == "channels_first"
        self.flip = channels_first or getattr(layer, "axis", None) == 1

    def __call__(self, x, mask=None):
        x = with_mask(ops.transpose(x, (0, 2, 1)) if self.flip else ops.copy(x), mask)
        if isinstance(self.layer, stock.MultiHeadAttention):
            outputs = [self.layer(x, x, use_causal_mask=self.causal)]
        else:
            outputs = keras.tree.flatten(self.layer(x))
        masks = [mask_of(each) for each in outputs]
        if self.flip:
            outputs = [ops.transpose(y, (0, 2, 1)) if len(y.shape) == 3 else y for y in outputs]
        return outputs, masks

    def padded(self, x, mask):
        outputs, masks = self(x, mask)
        self.has_mask = [each is not None for each in masks]
        masks = [ops.any(mask, 1) if each is None else each for each in masks]
        self.dtypes = [each.dtype for each in outputs]
        real = [layers.steps.select(*pair) for pair in zip(outputs, masks, strict=True)]
        return cost(real), outputs + masks

    def alone(self, x, _):
        outputs, _ = self(x)
        self.dtypes = [each.dtype for each in outputs]
        return cost(outputs), outputs


def cost(outputs):
    return sum(ops.sum(ops.sin(ops.cast(each, "float32"))) for each in outputs)


def too_short(layer, length):
    """Whether a row of this length gives no output step. Keras raises for most such rows."""
    if isinstance(layer, stock.Cropping1D):
        return length <= sum(layer.cropping)
    if getattr(layer, "padding", None) != "valid" or isinstance(layer, stock.Conv1DTranspose):
        return False
    size = getattr(layer, "kernel_size", None) or layer.pool_size
    return length <= (size[0] - 1) * getattr(layer, "dilation_rate", [1])[0]


@pytest.fixture
def policy(request):
    keras.config.set_dtype_policy(request.param)
    yield request.param
    keras.config.set_dtype_policy("float32")


def cases():
    for place, name in enumerate([*DROP_INS, *OTHERS]):
        # Compiling is slow, so each layer gets one mode and one half precision a draw.
        for draw in range(DRAWS):
            turn = place + draw
            half = ("mixed_bfloat16", "mixed_float16")[turn // 2 % 2]
            both = [
                (name, "float32", COMPILED[turn % len(COMPILED)], 3 * draw),
                (name, half, ("eager", COMPILED[-1])[draw % 2], 3 * draw + 1),
            ]
            yield from [both[turn % 2]] if SPARING else both


@pytest.mark.filterwarnings("error:.*mask")
@pytest.mark.parametrize(("name", "policy", "mode", "seed"), list(cases()), indirect=["policy"])
def test_a_padded_row_gives_what_keras_gives_for_it_alone(name, policy, mode, seed):
    rng = random.Random(f"{name} {seed}")
    if name in DROP_INS:
        theirs = DROP_INS[name](lambda *choices: rng.choice(choices))
        ours = getattr(layers, name).from_config(theirs.get_config())
    else:
        theirs, ours = OTHERS[name]()
    causal, steps = rng.random() < 0.5, rng.choice([9, 10, 11, 12])
    reference, subject = Subject(theirs, causal), Subject(ours, causal)
    mask = draw_masks(rng, steps, [rng.randint(1, steps - 1)])
    clean = normal(len(mask), steps, FEATURES, seed=seed)
    tolerance = {"float32": 1e-4, "mixed_float16": 1e-2, "mixed_bfloat16": 6e-2}[policy]

    # With no mask, it is Keras' layer.
    reference(clean), subject(clean)
    randomise(theirs)
    ours.set_weights(theirs.get_weights())
    for actual, expected in zip(subject(clean)[0], reference(clean)[0], strict=True):
        np.testing.assert_array_equal(numpy(actual).astype("float32"), numpy(expected))

    junk = np.resize([np.nan, np.inf, -np.inf, 7.0], clean.shape[::-1]).T
    padded = np.where(mask[..., None], clean, junk).astype("float32")
    results, (to_inputs, *to_weights) = differentiate(
        subject.padded, ours.trainable_variables, mode, padded, mask
    )
    outputs, masks = results[: len(results) // 2], results[len(results) // 2 :]
    assert all(np.isfinite(each).all() for each in outputs)
    assert not to_inputs[~mask].any()

    expected_to_weights = [np.zeros_like(each) for each in to_weights]
    lengths = mask.sum(1)
    for length in set(lengths):
        rows = lengths == length
        if length == 0 or too_short(theirs, length):
            assert not any(each[rows].any() for each in outputs + masks)
            assert not to_inputs[rows].any()
            continue
        alone = clean[rows][mask[rows]].reshape(-1, length, FEATURES)
        expected, (expected_to_inputs, *gradients) = differentiate(
            reference.alone, theirs.trainable_variables, "eager", alone, mask[rows]
        )
        assert subject.dtypes == reference.dtypes
        for output, real, wanted, has_mask in zip(
            outputs, masks, expected, subject.has_mask, strict=True
        ):
            assert has_mask == (wanted.ndim == 3 and not name.startswith("Global"))
            if has_mask:
                assert (real[rows].sum(1) == wanted.shape[1]).all()
            assert_close(output[rows][real[rows]].reshape(wanted.shape), wanted, tolerance)
        assert_close(
            to_inputs[rows][mask[rows]].reshape(alone.shape), expected_to_inputs, tolerance
        )
        for total, gradient in zip(expected_to_weights, gradients, strict=True):
            total += gradient
    for actual, wanted in zip(to_weights, expected_to_weights, strict=True):
        assert_close(actual, wanted, tolerance)
