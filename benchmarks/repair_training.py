"""Train a classifier and two taggers with and without `repair`, and test them with more padding.

KERAS_BACKEND=jax python benchmarks/repair_training.py [--seeds N]
"""

import argparse
import warnings

import keras
import numpy as np
from keras import layers

from masklint.runtime import repair

WORDS, SHORTEST, LONGEST = 30, 4, 16
TRAINING_ROWS, TEST_ROWS, EPOCHS = 2048, 1024, 8
PADDED_TO = (16, 32, 64, 256)


def sentences(count, rng):
    lengths = rng.integers(SHORTEST, LONGEST + 1, (count, 1))
    return (rng.integers(1, WORDS + 1, (count, LONGEST)) * (np.arange(LONGEST) < lengths)).astype(
        "int32"
    )


def tone(ids):
    """A third of the words are good, a third bad, and the rest neither."""
    return (ids % 3 - 1) * (ids > 0)


def classifier():
    """Whether a sentence has more good words than bad. The convolution drops the mask."""
    parts = [
        layers.Conv1D(16, 3, padding="same", activation="relu"),
        layers.GlobalAveragePooling1D(),
    ]
    return [*parts, layers.Dense(2, "softmax")], lambda ids: tone(ids).sum(1) > 0


def tagging_layers():
    """The convolution drops the mask."""
    return [
        layers.Conv1D(16, 3, padding="causal", activation="relu"),
        layers.Bidirectional(layers.GRU(16, return_sequences=True)),
        layers.Dense(4, "softmax"),
    ]


def next_word_tagger():
    """The tone of the next word, or that the sentence ends."""

    def tags(ids):
        following = np.pad(ids[:, 1:], ((0, 0), (0, 1)))
        return np.where(following > 0, tone(following) + 1, 3)

    return tagging_layers(), tags


def position_tagger():
    """Which quarter of its sentence a word stands in."""

    def tags(ids):
        return np.minimum(4 * np.arange(LONGEST) // (ids > 0).sum(1, keepdims=True), 3)

    return tagging_layers(), tags


def accuracy(model, ids, labels, width):
    """Over real steps. With no width, each row is run without any padding."""
    lengths = (ids > 0).sum(1)
    groups = [(lengths > 0, width)] if width else [(lengths == n, n) for n in np.unique(lengths)]
    hits = []
    for rows, steps in groups:
        x = np.pad(ids[rows], ((0, 0), (0, max(PADDED_TO))))[:, :steps]
        guesses = model.predict_on_batch(x).argmax(-1)
        if guesses.ndim == 1:
            hits.append(guesses == labels[rows])
        else:
            hits.append(guesses[x > 0] == labels[rows][ids[rows] > 0])
    return np.concatenate(hits).mean()


def scores(task, seed):
    keras.utils.set_random_seed(seed)
    rng, (parts, label) = np.random.default_rng(seed), task()
    start = [keras.Input((None,), dtype="int32"), layers.Embedding(WORDS + 1, 16, mask_zero=True)]
    model = keras.Sequential([*start, *parts])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    train, test = sentences(TRAINING_ROWS, rng), sentences(TEST_ROWS, rng)
    targets = label(train).astype("int32")
    models = {"as written": model, "repaired, then trained": repair(model, train, targets)}
    for one in models.values():
        one.fit(train, targets, batch_size=64, epochs=EPOCHS, verbose=0)
    models["trained, then repaired"] = repair(model, train, targets)
    return {
        name: [accuracy(one, test, label(test), width) for width in (*PADDED_TO, None)]
        for name, one in models.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore")
    print("| Model |", " | ".join(f"Padded to {width}" for width in PADDED_TO), "| No padding |")
    for task in (classifier, position_tagger, next_word_tagger):
        runs = [scores(task, seed) for seed in seeds]
        for name in runs[0]:
            means = np.mean([run[name] for run in runs], axis=0)
            cells = " | ".join(f"{mean:.1%}" for mean in means)
            title = task.__name__.replace("_", " ").capitalize()
            print(f"| {title}, {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
