"""Datasets, no data at all, and data that will not do."""

import keras
import numpy as np
import pytest
from audit_cases.kit import (
    average,
    classifier,
    cross_entropy,
    embedding,
    ids_input,
    masked_mean,
    stack,
    step_losses,
    tagger,
)
from keras import layers
from padded_rows import CLASSES, WIDTH, frames, tags, tokens

import masklint
from masklint.errors import UsageError
from masklint.runtime.data.datasets import MOST_BATCHES


def pooler(**kwargs):
    return keras.Sequential([ids_input(), embedding(**kwargs), average()])


@pytest.fixture
def sentences():
    tf = pytest.importorskip("tensorflow")
    lengths = np.random.default_rng(0).geometric(0.1, 320) + 1
    return tf.data.Dataset.from_tensor_slices(lengths).map(lambda n: tf.range(n) % 20 + 2)


def length_of(ids, *_):
    return pytest.importorskip("tensorflow").shape(ids)[0]


def padded_share(dataset):
    batches = [batch.numpy() for batch in dataset]
    return sum((batch == 0).sum() for batch in batches) / sum(batch.size for batch in batches)


def test_advised_buckets_give_the_promised_share(sentences):
    report = masklint.audit(pooler(), sentences.padded_batch(16))
    waste = report.waste
    assert report.ok and (waste.rows, waste.batches) == (320, 20)
    assert waste.padded_share == pytest.approx(padded_share(sentences.padded_batch(16)))
    sizes = [waste.batch_size] * (len(waste.boundaries) + 1)
    bucketed = sentences.bucket_by_sequence_length(length_of, waste.boundaries, sizes)
    assert waste.bucketed_share == pytest.approx(padded_share(bucketed))
    assert waste.bucketed_share < waste.padded_share / 2
    assert f"{list(waste.boundaries)}, [16] * {len(sizes)}" in " ".join(str(report).split())


def test_bucketed_dataset_with_targets(sentences):
    labelled = sentences.map(lambda ids: (ids, ids % 4 + 1))
    dataset = labelled.bucket_by_sequence_length(length_of, [6, 12], [8] * 3)
    report = masklint.audit(tagger(layers.Conv1D(8, 1, name="mix")), dataset)
    assert [finding.layer for finding in report.findings] == ["mix"]


def test_endless_dataset(sentences):
    assert (
        masklint.audit(pooler(), sentences.repeat().padded_batch(4)).waste.batches == MOST_BATCHES
    )


def test_unbatched_dataset(sentences):
    with pytest.raises(UsageError, match="Is the dataset batched"):
        masklint.audit(pooler(), sentences.map(lambda ids: (ids, 1)))
    with pytest.raises(UsageError, match="Is the dataset batched"):
        masklint.audit(pooler(), sentences)


def test_python_datasets():
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return tokens(seed=index), CLASSES

    for dataset in (Batches(), ((tokens(seed=seed), CLASSES) for seed in range(3))):
        report = masklint.audit(stack(average()), dataset)
        assert report.ok and report.waste.rows == 12


def test_a_generator_is_left_open_and_its_error_is_named():
    batches = ((tokens(), CLASSES) for _ in range(MOST_BATCHES + 1))
    assert masklint.audit(stack(average()), batches).ok and next(batches)
    with pytest.raises(UsageError, match="reading the dataset raised ZeroDivisionError"):
        masklint.audit(pooler(), (1 / 0 for _ in range(1)))


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="needs torch")
def test_data_loader():
    data = pytest.importorskip("torch.utils.data")
    loader = data.DataLoader(list(zip(tokens(), CLASSES, strict=True)), batch_size=2)
    assert masklint.audit(stack(average()), loader).ok


def test_a_table_and_a_sparse_matrix():
    class Table:  # As much of pandas as `fit` uses.
        iloc = shape = None

        def __init__(self, values):
            self.to_numpy, self.rows = lambda: values.astype(object), len(values)

        def __len__(self):
            return self.rows

    assert masklint.audit(stack(average()), Table(tokens()), Table(CLASSES)).ok
    sparse = pytest.importorskip("scipy.sparse")
    assert masklint.audit(pooler(), sparse.csr_matrix(tokens())).ok


def test_sequential_that_first_saw_another_length():
    model = keras.Sequential([embedding(), average()])
    model(tokens(width=20))
    assert masklint.audit(model, tokens()).ok


def test_lists_and_tensors():
    assert masklint.audit(stack(average()), tokens().tolist(), CLASSES.tolist()).ok
    assert masklint.audit(pooler(), keras.ops.convert_to_tensor(tokens())).ok


@pytest.mark.parametrize("mask_zero", [False, True])
def test_made_up_ids_and_targets(mask_zero):
    report = masklint.audit(stack(average(), start=[ids_input(), embedding(mask_zero=mask_zero)]))
    assert [f.code for f in report.findings] == ([] if mask_zero else ["MSK402"])
    assert not report.skipped and "inputs are made up" in str(report)


def test_made_up_features_use_the_masking_value():
    model = stack(average(), start=[keras.Input((WIDTH, 3)), layers.Masking(-7.0)], loss="mse")
    report = masklint.audit(model)
    assert report.ok and "with -7" in report.inferred[0]


def test_made_up_mask_and_side_features():
    inputs = {
        "ids": ids_input(6, "ids"),
        "mask": keras.Input((6,), dtype="bool", name="mask"),
        "age": keras.Input((4,)),
    }
    pooled = average()(embedding(mask_zero=False)(inputs["ids"]), mask=inputs["mask"])
    assert masklint.audit(classifier(inputs, layers.Concatenate()([pooled, inputs["age"]]))).ok


def test_made_up_targets_use_the_ignored_class():
    start = [ids_input(), embedding(mask_zero=False)]
    assert masklint.audit(tagger(start=start, loss=cross_entropy(ignore_class=-100))).ok


def test_own_loss_without_targets_is_skipped():
    model = tagger(loss=lambda labels, logits: masked_mean(step_losses(labels, logits), labels > 0))
    report = masklint.audit(model, tokens())
    assert report.exit_code() == 3
    assert "Pass y" in report.skipped[0].reason


def test_no_padding_is_no_pass():
    report = masklint.audit(pooler(), tokens(lengths=[WIDTH] * 4))
    assert (report.ok, report.exit_code(), report.findings) == (False, 3, [])
    assert "found no padding" in report.skipped[0].reason


class Undeclared(keras.Model):
    def call(self, x):
        return x


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: ("model.keras",), "expected a Keras model, a layer or a loss"),
        (lambda: (Undeclared(),), "does not declare its inputs"),
        (lambda: (keras.Sequential([keras.Input((4,)), layers.Dense(1)]),), "clearly a sequence"),
        (lambda: (pooler(), [[1, 2], [3]]), "x is not a rectangular array"),
        (lambda: (pooler(), tokens()[:0]), "x holds no rows"),
        (lambda: (pooler(), iter([])), "the dataset is empty"),
        (lambda: (pooler(), iter([tokens()]), CLASSES), "pass it alone"),
        (lambda: (stack(average()), tokens(), CLASSES[:3]), "y has 3 rows, but x has 4"),
        (lambda: (stack(average()), tokens(), tags()), r"loss does not run on this data \(x int32"),
        (
            lambda: (stack(start=[keras.Input((None, 5))]), frames()),
            r"x has rows of shape \(9, 3\), but the model takes \(None, 5\)",
        ),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        masklint.audit(*arguments())


def test_bad_side():
    with pytest.raises(UsageError, match="left"):
        masklint.audit(pooler(), tokens(), side="post")
