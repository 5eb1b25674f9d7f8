"""What is no pass although nothing was shown to be wrong, and what the report then asks for."""

import keras
import numpy as np
import pytest
from audit_cases import CASES
from audit_cases.kit import (
    Transparent,
    average,
    compiled,
    cross_entropy,
    embedding,
    ids_input,
    masked_mean,
    stack,
    step_losses,
    tagger,
)
from keras import layers, ops
from padded_rows import CLASSES, WIDTH, frames, real_steps, tags, tokens

import masklint
from masklint.errors import UsageError
from masklint.runtime import auditor


def case(name):
    return next(case for case in CASES if case.name == name).build()


def unchecked(*arguments, **options):
    report = masklint.audit(*arguments, **options)
    assert (report.exit_code(), report.findings) == (3, []), str(report)
    return " ".join(check.reason for check in report.skipped)


def test_outputs_that_are_always_nan():
    broken = layers.Lambda(lambda x: ops.log(x - 100), output_shape=(8,), name="broken")
    model = keras.Sequential([ids_input(), embedding(), average(), broken])
    assert "NaN with or without padding, from Lambda `broken`" in unchecked(model, tokens())


def test_a_length_written_into_the_loss():
    def loss(labels, logits):
        return ops.sum(ops.where(labels > 0, step_losses(labels, logits), 0.0), 1) / float(WIDTH)

    model = tagger(start=[ids_input(), embedding(mask_zero=False)], loss=loss)
    assert f"`loss` divides by {WIDTH}" in unchecked(model, tokens(), tags())


def test_targets_where_the_input_is_padding():
    reason = unchecked(tagger(), tokens(lengths=(3, 2, 4, 3), side="left"), tags())
    assert "y has real targets at steps where x is padding" in reason


def test_the_padding_id_inside_rows_of_a_model_with_no_mask():
    rnn = layers.SimpleRNN(4, return_sequences=True)
    model = keras.Sequential([ids_input(), embedding(mask_zero=False), rnn])
    ids = tokens(lengths=(5, 4, 9, 7) * 4)
    ids[3, 2] = 0
    assert 'or `side="right"` if it is data' in unchecked(model, ids)
    assert masklint.audit(model, ids, side="right").ok
    assert masklint.audit(model, ids, mask=ids != 0).findings


def test_positions_that_count_gaps():
    class Places(Transparent):
        def call(self, x):
            return x + ops.sin(ops.arange(ops.shape(x)[1], dtype="float32"))[:, None]

    model, ids = stack(Places(name="places"), average()), tokens(lengths=(5, 4, 9, 7))
    ids[:, 1] = 0
    assert "`places` counts the padding inside a row" in unchecked(model, ids, CLASSES)
    assert masklint.audit(model, ids, CLASSES, side="right").ok


def test_one_padded_step_is_tested_and_only_a_change_leaves_a_doubt():
    ids = tokens(lengths=[WIDTH, WIDTH - 1])
    start = [ids_input(), embedding(mask_zero=False)]
    assert masklint.audit(keras.Sequential([*start, layers.Dense(2)]), ids).ok
    assert "may be padding or data" in unchecked(keras.Sequential([*start, average()]), ids)


def test_a_pad_value_that_is_a_vector_can_be_given():
    x = np.where(real_steps((8, 9, 9, 9))[..., None], frames(lengths=[WIDTH] * 4), [1.0, 2.0, 3.0])
    model = keras.Sequential([keras.Input((None, 3)), average()])
    assert masklint.audit(model, x, pad_value=np.float32([1, 2, 3])).findings


def test_accuracy_of_a_model_that_gets_nothing_right():
    model = keras.Sequential([ids_input(), embedding(mask_zero=False), layers.Dense(3000)])
    compiled(model, cross_entropy(ignore_class=0), metrics=["accuracy"])
    [finding] = masklint.audit(model, tokens(), tokens(high=3000)).findings
    assert (finding.code, "`accuracy`" in finding.message) == ("MSK408", True)


def test_a_metric_that_raises_is_not_called_the_loss():
    def mean_loss(labels, logits):
        return ops.reshape(step_losses(labels, logits), (-1,))[:3]

    report = masklint.audit(tagger(metrics=[mean_loss]), tokens(), tags())
    assert [(f.code, f.layer) for f in report.findings] == [("MSK409", "metrics")]
    assert {check.name: check.outcome for check in report.checks}["loss"] == "passed"


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="the draws are the same on all")
@pytest.mark.parametrize("mended", [False, True])
def test_the_verdict_does_not_depend_on_the_seed(mended):
    class Maximum(layers.Layer):
        def call(self, x, mask=None):
            return ops.max(ops.where(mask[..., None], x, -1e9 if mended else 0.0), axis=1)

    verdicts = set()
    for seed in range(10):
        keras.utils.set_random_seed(seed)
        # In rows this long, zero hardly ever wins the maximum of a feature.
        model = keras.Sequential([ids_input(), embedding(4), Maximum()])
        verdicts.add(masklint.audit(model, tokens(lengths=(14, 19, 16), width=20)).ok)
    assert verdicts == {mended}


def test_an_ignored_finding_is_listed_and_the_checks_behind_it_run():
    arguments = case("two_separate_bugs")
    report = masklint.audit(*arguments, ignore=["MSK404:window", "MSK401:absent"])
    assert [(c.finding.layer, c.is_ignored) for c in report.causes] == [
        ("loss", False),
        ("window", True),
    ]
    assert "`MSK401:absent` matches no finding" in str(report) and not report.ok
    both = masklint.audit(*arguments, ignore=["MSK404", "MSK405:loss"])
    assert both.exit_code(strict=True) == 0 and "ignored MSK404 at window" in str(both)


def test_gradients_are_checked_behind_an_ignored_layer():
    root = case("root_of_zeroed_steps")[0].get_layer("length")
    model = stack(root, layers.Lambda(lambda x: ops.mean(x, 1), (8,), name="top"))
    report = masklint.audit(model, tokens(), CLASSES, ignore=["MSK404:top"])
    assert [(f.code, f.severity) for f in report.findings] == [
        ("MSK407", "error"),
        ("MSK404", "warning"),
    ]


def test_a_misspelt_entry_to_ignore():
    with pytest.raises(UsageError, match="cannot ignore 'MSK101'"):
        masklint.audit(stack(average()), tokens(), CLASSES, ignore=["MSK101"])


def test_a_failure_of_our_own_is_a_short_message(monkeypatch):
    monkeypatch.setattr(auditor, "find_padding", lambda *_: 1 / 0)
    with pytest.raises(UsageError, match=r"the audit itself failed.*ZeroDivisionError"):
        masklint.audit(stack(average()), tokens(), CLASSES)


def test_a_keras_that_is_too_old(monkeypatch):
    model = stack(average())
    monkeypatch.setattr(keras, "__version__", "3.5.0")
    with pytest.raises(UsageError, match=r"needs Keras 3\.6 or later.* this is Keras 3\.5\.0"):
        masklint.audit(model, tokens(), CLASSES)


@pytest.mark.parametrize("is_right", [True, False])
def test_a_loss_that_reshapes_to_the_padded_length(is_right):
    def loss(labels, logits):
        labels = ops.reshape(labels, (-1, WIDTH))
        costs = ops.where(labels > 0, step_losses(labels, logits), 0.0)
        return masked_mean(costs, labels > 0) if is_right else ops.mean(costs)

    model = tagger(start=[ids_input(), embedding(mask_zero=False)], loss=loss)
    report = masklint.audit(model, tokens(), tags())
    assert report.exit_code() == (not is_right), str(report)


def test_a_layer_that_is_called_at_each_step_is_one_cause():
    ids = ids_input()
    words = embedding(mask_zero=False)(ids)
    steps = [layers.Lambda(lambda x, n=n: ops.std(x * n, 1))(words) for n in (1, 2, 3)]
    report = masklint.audit(keras.Model(ids, layers.Concatenate()(steps)), tokens())
    assert len(report.findings) == 1, str(report)


def test_advice_for_a_model_that_predicts_the_next_token():
    def loss(labels, logits):
        return ops.mean(ops.where(labels > 0, step_losses(labels, logits), 0.0))

    ids = tokens(width=WIDTH + 1, high=5)
    model = tagger(start=[ids_input(), embedding(mask_zero=False)], loss=loss)
    [cause] = masklint.audit(model, ids[:, :-1], ids[:, 1:]).causes
    assert cause.is_cured and "ignore_class=0" in cause.finding.advice


def test_an_embedding_that_also_returns_its_table_gets_a_verdict():
    class WithTable(layers.Embedding):
        def call(self, ids):
            return [super().call(ids), self.embeddings * 1]

        def compute_mask(self, ids, mask=None):
            return [super().compute_mask(ids), None]

    class Tied(keras.Model):
        def __init__(self):
            super().__init__()
            self.words, self.pool = WithTable(30, 4, mask_zero=True), average()

        def call(self, ids):
            vectors, table = self.words(ids)
            return ops.matmul(self.pool(vectors), ops.transpose(table))

    report = masklint.audit(Tied(), tokens())
    assert report.exit_code() == 0, str(report)
