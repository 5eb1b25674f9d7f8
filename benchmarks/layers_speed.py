"""The time of a training step with each of masklint's layers, against Keras' own.

    KERAS_BACKEND=jax python benchmarks/layers_speed.py [--xla] [--seconds 1] [NAME ...]

The model is an embedding, a dense layer, the layer under test, and a dense head with a loss, all
trained with Adam. Both versions get the same masked batch, and their steps take turns.
"""

import argparse
import statistics
import time
import warnings

import keras
import numpy as np

import masklint.layers

LIMIT = 1.15
CASES = {
    "Conv1D": lambda kit, n: kit.Conv1D(n, 5, padding="same", activation="relu"),
    "Conv1D-valid": lambda kit, n: kit.Conv1D(n, 3, activation="relu"),
    "Conv1D-strided": lambda kit, n: kit.Conv1D(n, 5, 2, "same", activation="relu"),
    "SeparableConv1D": lambda kit, n: kit.SeparableConv1D(n, 5, padding="same"),
    "DepthwiseConv1D": lambda kit, n: kit.DepthwiseConv1D(5, padding="same"),
    "Conv1DTranspose": lambda kit, n: kit.Conv1DTranspose(n, 3, 2, "same"),
    "MaxPooling1D": lambda kit, n: kit.MaxPooling1D(2),
    "AveragePooling1D": lambda kit, n: kit.AveragePooling1D(3, 2, "same"),
    "UpSampling1D": lambda kit, n: kit.UpSampling1D(2),
    "ZeroPadding1D": lambda kit, n: kit.ZeroPadding1D(2),
    "Cropping1D": lambda kit, n: kit.Cropping1D(2),
    "GlobalMaxPooling1D": lambda kit, n: kit.GlobalMaxPooling1D(),
    "GlobalAveragePooling1D": lambda kit, n: kit.GlobalAveragePooling1D(),
    "GroupNormalization": lambda kit, n: kit.GroupNormalization(8),
    "Normalization": lambda kit, n: kit.Normalization(mean=0.5, variance=2.0),
    "Masking": lambda kit, n: kit.Masking(),
    "LSTM": lambda kit, n: kit.LSTM(n, return_sequences=True),
    "GRU": lambda kit, n: kit.GRU(n, return_sequences=True),
    "SimpleRNN": lambda kit, n: kit.SimpleRNN(n, return_sequences=True),
    "Bidirectional": lambda kit, n: kit.Bidirectional(kit.GRU(n // 2, return_sequences=True)),
    "TimeDistributed": lambda kit, n: kit.TimeDistributed(keras.layers.Dense(n)),
    "MultiHeadAttention": lambda kit, n: kit.MultiHeadAttention(4, n // 4),
}


def training_step(layer, tokens, features, xla):
    inputs = keras.Input(tokens.shape[1:], dtype="int32")
    x = keras.layers.Embedding(1000, features, mask_zero=True)(inputs)
    x = keras.layers.Dense(features, "relu")(x)
    x = layer(x, x) if isinstance(layer, keras.layers.MultiHeadAttention) else layer(x)
    model = keras.Model(inputs, keras.layers.Dense(8)(x))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), jit_compile=xla)
    labels = np.ones((len(tokens), *model.output_shape[1:-1]), "int32")

    def step():
        start = time.perf_counter()
        model.train_on_batch(tokens, labels)
        return time.perf_counter() - start

    step(), step()
    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(CASES), metavar="NAME")
    parser.add_argument("--xla", action="store_true", help="on TensorFlow; JAX always uses it")
    parser.add_argument("--seconds", type=float, default=1.0, help="timing for each layer")
    parser.add_argument("--shape", type=int, nargs=3, default=(32, 128, 128))
    options = parser.parse_args()
    rows, steps, features = options.shape
    xla = options.xla or keras.backend.backend() == "jax"
    warnings.filterwarnings("ignore", "Layer .* does not support masking")

    rng = np.random.default_rng(0)
    real = np.arange(steps) < rng.integers(steps // 4, steps + 1, (rows, 1))
    tokens = (rng.integers(1, 1000, (rows, steps)) * real).astype("int32")
    print(f"Keras {keras.__version__}, {keras.backend.backend()}, XLA {xla}, {options.shape}")
    print(f"{'layer':24}{'Keras, ms':>10}{'ours, ms':>10}{'ratio':>7}")
    for name in options.names:
        theirs, ours = (
            training_step(CASES[name](kit, features), tokens, features, xla)
            for kit in (keras.layers, masklint.layers)
        )
        pairs, end = [], time.perf_counter() + options.seconds
        while len(pairs) < 9 or time.perf_counter() < end:
            pairs.append((theirs(), ours()))
        before, after = (1000 * statistics.median(each) for each in zip(*pairs, strict=True))
        ratio = statistics.median(mine / other for other, mine in pairs)
        note = "  over the limit" if ratio > LIMIT else ""
        print(f"{name:24}{before:10.1f}{after:10.1f}{ratio:7.2f}{note}", flush=True)


if __name__ == "__main__":
    main()
