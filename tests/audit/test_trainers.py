"""Models that take text or ragged rows, or that train in a way of their own."""

import keras
import numpy as np
import pytest
from audit_cases.kit import average, compiled, embedding, masked_mean, stack, step_losses, tagger
from keras import layers, ops
from padded_rows import CLASSES, tags, tokens

import masklint

TEXT = ["a b", "a b c d e f", "c d e", "e"]
on_tensorflow = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="needs tensorflow"
)
both_ways = pytest.mark.parametrize("mask_zero", [False, True])


def found(report):
    assert not report.skipped, report
    return [(finding.code, finding.layer.rpartition("/")[2]) for finding in report.findings]


def unless(mask_zero):
    return [] if mask_zero else [("MSK402", "words")]


def vectoriser(**kwargs):
    return layers.TextVectorization(vocabulary=list("abcdef"), name="split", **kwargs)


@on_tensorflow
@both_ways
@pytest.mark.parametrize("length", [None, 12])
def test_text(mask_zero, length):
    text = keras.Input((1,), dtype="string")
    start = [text, vectoriser(output_sequence_length=length), embedding(mask_zero=mask_zero)]
    report = masklint.audit(stack(average(), start=start), np.array(TEXT)[:, None], CLASSES)
    assert found(report) == unless(mask_zero)
    assert report.inferred[0].startswith("the output of `split` is padded on the right with 0")


@on_tensorflow
def test_one_tokeniser_for_two_texts():
    split, words = vectoriser(), embedding()
    texts = [keras.Input((), dtype="string") for _ in range(2)]
    pools = [average(), layers.GlobalMaxPooling1D(name="top")]
    pooled = [pool(words(split(text))) for pool, text in zip(pools, texts, strict=True)]
    model = keras.Model(texts, layers.Add()(pooled))
    assert found(masklint.audit(model, [np.array(TEXT), np.array(TEXT[::-1])])) == [
        ("MSK404", "top")
    ]


@on_tensorflow
def test_a_bag_of_words_has_no_padding():
    model = keras.Sequential([vectoriser(output_mode="count"), layers.Dense(2)])
    assert "found no padding" in masklint.audit(model, np.array(TEXT)).skipped[0].reason


@both_ways
def test_a_task_with_a_preprocessor(mask_zero):
    class Task(keras.Sequential):
        preprocessor = staticmethod(lambda texts: [[2] * len(text.split()) for text in texts])

        def preprocess_samples(self, x, y=None, sample_weight=None):
            return keras.utils.pad_sequences(self.preprocessor(x), 8, padding="post"), y

        def test_on_batch(self, x, y=None, sample_weight=None, **kwargs):
            return super().test_on_batch(*self.preprocess_samples(x, y), **kwargs)

    task = compiled(Task([embedding(mask_zero=mask_zero), average(), layers.Dense(3)]))
    assert found(masklint.audit(task, TEXT, CLASSES)) == unless(mask_zero)


class Trainer(keras.Model):
    """It has no `call`. Its step takes (context, sentence) and predicts each next word."""

    def __init__(self, is_masked):
        super().__init__()
        self.words, self.head, self.is_masked = embedding(), layers.Dense(30), is_masked
        self.rnn = layers.GRU(4, return_sequences=True)

    def train_step(self, data):
        import tensorflow as tf

        context, sentence = data
        with tf.GradientTape() as tape:
            states = self.rnn(self.words(sentence[:, :-1]), initial_state=context)
            costs = step_losses(sentence[:, 1:], self.head(states))
            loss = masked_mean(costs, sentence[:, 1:] > 0) if self.is_masked else ops.mean(costs)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


@on_tensorflow
@pytest.mark.parametrize("is_masked", [False, True])
def test_a_trainer_with_no_call(is_masked):
    model = Trainer(is_masked)
    model.compile("adam")
    report = masklint.audit(model, np.random.default_rng(0).normal(size=(4, 4)), tokens())
    assert found(report) == [("MSK405", "loss")] * (not is_masked)
    assert not model.optimizer.built and not model.run_eagerly


@both_ways
@pytest.mark.parametrize("form", ["dict", "four items", "pair"])
def test_a_batch_format_of_its_own(mask_zero, form):
    class Own(keras.Sequential):
        def train_step(self, *arguments):  # On JAX, the state comes first.
            *state, batch = arguments
            if form == "pair":
                ids, labels = batch
            else:
                ids, labels = (batch["ids"], batch["labels"]) if form == "dict" else batch[2:]
            return super().train_step(*state, (ids, labels))

        def call(self, inputs, training=None, mask=None):  # JAX and torch build with the batch.
            ids = inputs["ids"] if isinstance(inputs, dict) else inputs
            return super().call(ids[2] if isinstance(ids, tuple) else ids, training, mask)

    if form != "pair" and keras.backend.backend() != "tensorflow":
        pytest.skip("only on TensorFlow does `fit` take it")
    start = [keras.Input((None,)), embedding(mask_zero=mask_zero)]
    model = compiled(Own([*start, average(), layers.Dense(3)]))
    batch = {
        "dict": {"ids": tokens(), "labels": CLASSES},
        "four items": (CLASSES, CLASSES, tokens(), CLASSES),
        "pair": (tokens(), CLASSES),
    }[form]
    assert found(masklint.audit(model, iter([batch]))) == unless(mask_zero)
    assert "train_step" not in vars(model)


def test_class_weights_that_leave_padding_out_of_the_sum():
    model = tagger(
        start=[embedding(mask_zero=False)], loss=keras.losses.CategoricalCrossentropy(True)
    )
    report = masklint.audit(model, tokens(), np.eye(5)[tags()], class_weight={0: 0.0})
    assert "still divides" in report.findings[0].message


@on_tensorflow
@both_ways
def test_long_rows_through_a_recurrent_layer(mask_zero):
    """It then runs as a graph, which must still see its mask."""
    model = stack(layers.GRU(3), start=[embedding(mask_zero=mask_zero)])
    report = masklint.audit(model, tokens(lengths=[5, 60, 31, 8], width=60), CLASSES)
    assert found(report) == unless(mask_zero)


@both_ways
def test_a_frozen_image_model_is_run_once_for_a_batch(mask_zero):
    seen = []
    spy = layers.Lambda(lambda x: seen.append(x.shape) or x, output_shape=lambda shape: shape)
    image, ids = keras.Input((4, 4, 1)), keras.Input((None,), dtype="int32")
    backbone = keras.Sequential([spy, layers.Flatten(), layers.Dense(8)])
    backbone.trainable = False
    model = keras.Model([image, ids], backbone(image) + average()(embedding(8, mask_zero)(ids)))
    images = np.random.default_rng(0).normal(size=(4, 4, 4, 1))
    assert found(masklint.audit(model, [images, tokens()])) == unless(mask_zero)
    assert 0 < len(seen) < 12


@on_tensorflow
@pytest.mark.parametrize("is_right", [False, True])
def test_ragged_rows_that_the_model_pads(is_right):
    import tensorflow as tf

    class Bag(keras.Model):
        def call(self, rows):
            sums = tf.reduce_sum(dense := rows.to_tensor(), 1)
            return sums / tf.cast(rows.row_lengths() if is_right else dense.shape[1], "float32")

    rows = tf.ragged.constant([[1.5, 2], [3, 1, 4, 1, 5], [9], [2, 6, 5]])
    report = masklint.audit(Bag(name="bag"), tf.data.Dataset.from_tensor_slices(rows).batch(4))
    assert found(report) == [("MSK404", "bag")] * (not is_right)


def test_a_model_that_runs_at_the_batch_size_of_fit():
    class Fixed(keras.Model):
        def call(self, ids):
            return ops.sum(ops.cast(ids, "float32"), 1) + ops.zeros(6)

    assert masklint.audit(Fixed(), np.tile(tokens(), (5, 1)), batch_size=6).ok
