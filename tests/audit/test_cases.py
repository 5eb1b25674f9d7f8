"""Each bug is found at its layer, and the change that the finding advises silences it."""

import keras
import numpy as np
import pytest
from audit_cases import CASES
from audit_cases.kit import (
    Transparent,
    average,
    embedding,
    ids_input,
    masked_mean,
    stack,
    step_losses,
    tagger,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops
from padded_rows import CLASSES, WIDTH, tags, tokens

import masklint

# Keras 3.6 cannot run these models, or their bug does not show in the same way.
NOT_ON_THE_OLDEST_KERAS = {
    "additive_mask_that_overflows",
    "attention_erases_its_inputs_mask",
    "concatenated_with_a_bare_input",
    "concatenated_with_a_bare_input_mended",
    "mask_as_sample_weight_mended",
    "two_sequences_joined_in_time",
}
# torch is several times as quick, so it runs them all. benchmarks/audit_verdicts.py does on any.
BACKEND = keras.backend.backend()
CHOSEN = [
    case
    for number, case in enumerate(CASES)
    if case.needs == BACKEND or (not case.needs and (BACKEND == "torch" or number % 5 == 0))
]


@pytest.mark.parametrize("case", CHOSEN, ids=lambda case: case.name)
def test_case(case):
    if keras.__version__.startswith("3.6.") and case.name in NOT_ON_THE_OLDEST_KERAS:
        pytest.skip("needs a later Keras")
    report = masklint.audit(*case.build())
    assert [(f.code, f.layer) for f in report.findings] == case.expected, str(report)
    assert not report.skipped, str(report)
    assert all(finding.effect and finding.advice for finding in report.findings)


@pytest.mark.skipif(BACKEND != "torch", reason="these seeds round badly on torch")
@pytest.mark.parametrize("seed", [0, 21, 26])
def test_rounding_in_bfloat16_is_no_error(seed):
    keras.utils.set_random_seed(seed)
    [case] = [case for case in CASES if case.name == "deep_attention_in_bfloat16"]
    assert masklint.audit(*case.build()).ok


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=5).filter(lambda n: min(n) < 6),
    side=st.sampled_from(["left", "right"]),
    masks=st.booleans(),
)
def test_verdict_holds_for_any_lengths_and_side(lengths, side, masks):
    middle = layers.Dense(8) if masks else layers.Conv1D(8, 1, name="mix")
    report = masklint.audit(
        keras.Sequential([ids_input(), embedding(), middle, average()]),
        tokens(lengths=lengths, width=6, side=side),
    )
    assert [finding.layer for finding in report.findings] == ([] if masks else ["mix"])
    assert not report.skipped


@pytest.mark.slow
def test_bug_in_the_middle_of_a_deep_model():
    ids = ids_input()
    x = embedding()(ids)
    for block in range(100):
        mix = layers.Conv1D(8, 1, name="mix") if block == 50 else layers.Dense(8)
        x = layers.LayerNormalization()(layers.Add()([x, mix(x)]))
    report = masklint.audit(keras.Model(ids, average()(x)), tokens())
    assert [finding.layer for finding in report.findings] == ["mix"]


def test_size_is_the_change_that_a_user_would_measure():
    words = embedding(mask_zero=False, trainable=False)  # Frozen, so the audit leaves it as it is.
    model = keras.Sequential([ids_input(), words, average()])
    ids = tokens(lengths=[3])
    padded, alone = (ops.convert_to_numpy(model(rows)) for rows in (ids, ids[:, :3]))
    expected = np.abs(padded - alone).max() / max(np.abs(padded).max(), np.abs(alone).max())
    assert masklint.audit(model, ids).causes[0].size == pytest.approx(expected, rel=1e-4)


def test_builtin_recurrent_layers_are_judged_by_what_this_keras_does():
    lower = layers.LSTM(4, return_sequences=True, name="lower")
    report = masklint.audit(stack(lower, layers.LSTM(4)), tokens(), CLASSES)
    assert report.ok == lower.supports_masking
    assert all(cause.is_cured for cause in report.causes)


def test_model_that_stays_random_is_skipped_not_blamed():
    rng = np.random.default_rng(0)

    class Noise(Transparent):
        def call(self, x):
            return x + rng.normal(size=x.shape[-1]).astype("float32")

    report = masklint.audit(keras.Sequential([ids_input(), embedding(), Noise()]), tokens())
    assert (report.findings, report.exit_code(), report.ok) == ([], 3, False)
    assert "two identical runs differ" in report.skipped[0].reason


def test_loss_that_runs_at_one_length_only_is_skipped():
    def loss(labels, logits):
        return masked_mean(ops.reshape(step_losses(labels, logits), (4, WIDTH)), labels != 0)

    report = masklint.audit(
        tagger(start=[ids_input(WIDTH), embedding()], loss=loss), tokens(), tags()
    )
    assert (report.findings, report.exit_code()) == ([], 3)
    assert "loss" in [check.name for check in report.skipped]


def test_loss_that_is_always_nan_is_no_pass():
    class Total(layers.Layer):
        def call(self, steps, mask=None):
            # The loss's NaN comes back through this product, also to the pad token's embedding.
            return ops.sum(steps * ops.cast(mask, "float32")[..., None], axis=1)

        def compute_mask(self, steps, mask=None):
            return None

    model = stack(Total(), loss=lambda labels, logits: ops.mean(logits) * np.nan)
    report = masklint.audit(model, tokens(), CLASSES)
    assert report.findings == []
    assert {check.reason for check in report.skipped} == {"it is NaN with or without padding"}


@pytest.mark.skipif(BACKEND != "jax", reason="happens on JAX only")
def test_unmasked_training_metrics_are_laid_at_keras_door():
    model = tagger(metrics=[lambda labels, logits: ops.max(logits, -1)])
    [finding] = masklint.audit(model, tokens(), tags()).findings
    assert (finding.code, finding.severity) == ("MSK408", "warning")
    assert "is at fault" in finding.advice
