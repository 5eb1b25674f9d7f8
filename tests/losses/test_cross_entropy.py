"""Both cross-entropy functions, against the float64 reference."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from keras import ops

from masklint import losses
from masklint.losses.backends import backend
from masklint.losses.kernels import plan

from .support import (
    BACKEND,
    GRADIENT_TOLERANCES,
    MODES,
    Problem,
    assert_close,
    assert_same_result,
    cross_entropy,
    differentiate,
    numpy,
    quick,
    step_costs,
)

# (batch, length, vocabulary[, width]): one size for each plan that the kernels choose between.
SIZES = {
    "logits-tiny": (2, 5, 7),
    "logits-few-classes": (14, 331, 120),
    "logits-large": (3, 77, 2503),
    "fused-tiny": (2, 5, 7, 3),
    "fused-few-classes": (14, 331, 120, 5),
    "fused-large": (3, 77, 2503, 5),
    "fused-slabs": (3, 37, 9001, 5),
}
every_size = pytest.mark.parametrize("size", SIZES.values(), ids=SIZES)
every_mode = pytest.mark.parametrize("mode", MODES)
both_functions = pytest.mark.parametrize("width", [0, 3], ids=["logits", "fused"])
seeds = st.integers(0, 2**16)


@every_size
@every_mode
@quick(5)
@given(seed=seeds, real=st.floats(0, 1), junk=st.sampled_from([np.nan, np.inf, -np.inf, 3e38]))
@example(seed=1, real=1.0, junk=np.nan)
@example(seed=1, real=0.9, junk=np.nan)
@example(seed=1, real=0.3, junk=np.inf)
def test_matches_the_reference_whatever_the_padding_holds(size, mode, seed, real, junk):
    problem = Problem.draw(*size, real=real, seed=seed)
    clean, spoilt = problem.run(mode), problem.with_junk(junk).run(mode)
    assert_same_result(clean, problem.reference())
    assert_same_result(spoilt, clean, tolerance=0)
    assert not spoilt[1][0][~problem.mask].any()


@both_functions
@quick(6)
@given(
    seed=seeds,
    batch=st.integers(1, 4),
    length=st.integers(1, 30),
    vocabulary=st.integers(2, 2000),
    before=st.integers(0, 90),
    after=st.integers(0, 90),
)
def test_more_padding_changes_nothing(width, seed, batch, length, vocabulary, before, after):
    problem = Problem.draw(batch, length, vocabulary, width, real=0.8, seed=seed)
    growth = [(0, 1), (before, after)]
    padded = replace(
        problem.with_inputs(np.pad(problem.variables[0], [*growth, (0, 0)])),
        labels=np.pad(problem.labels, growth),
        mask=np.pad(problem.mask, growth),
    )
    value, (d_inputs, *d_projection) = padded.with_junk(np.nan).run(MODES[0])
    original = d_inputs[:batch, before : before + length]
    assert_same_result((value, [original, *d_projection]), problem.reference())


@every_mode
@pytest.mark.parametrize("size", [(3, 67, 22000), (5, 901, 301, 2)], ids=["logits", "fused"])
def test_every_real_row_counts_once_across_chunks(size, mode):
    problem = Problem.draw(*size)
    positions = problem.mask.size
    order = np.random.default_rng(0).permutation(positions).reshape(problem.mask.shape)
    for count in (1, positions // 3, positions // 3 + 1, positions // 2, positions):
        problem = replace(problem, mask=order < count)
        assert_same_result(problem.run(mode), problem.reference())


@every_size
@every_mode
def test_all_padding_gives_zero_and_zero_gradients(size, mode):
    value, gradients = Problem.draw(*size, real=0).with_junk(np.nan).run(mode)
    assert value == 0
    assert not any(gradient.any() for gradient in gradients)


@every_mode
@pytest.mark.parametrize("size", [(0, 5, 300), (0, 5, 300, 3)], ids=["logits", "fused"])
def test_an_empty_batch_gives_zero(size, mode):
    value, gradients = Problem.draw(*size).run(mode)
    assert value == 0
    assert not any(gradient.any() for gradient in gradients)


@every_size
@every_mode
def test_huge_logits_stay_exact(size, mode):
    problem = Problem.draw(*size)
    # Whole numbers, so that the projection itself rounds nothing.
    inputs, *projection = (np.round(each * 3) for each in problem.variables)
    problem = replace(problem, variables=(inputs * 4096, *projection))
    assert_same_result(problem.run(mode), problem.reference())


@every_size
@every_mode
def test_classes_ruled_out_with_minus_infinity_cost_nothing(size, mode):
    problem = Problem.draw(*size)
    problem.labels[problem.labels == 0] = 1
    problem.variables[-1][..., 0] = -np.inf
    assert_same_result(problem.run(mode), problem.reference())


@every_mode
@pytest.mark.parametrize("ruled_out", [slice(0, 6500), slice(2500, None)])
def test_thousands_of_neighbouring_classes_can_be_ruled_out(mode, ruled_out):
    problem = Problem.draw(*SIZES["fused-slabs"])
    bias = problem.variables[-1]
    bias[ruled_out] = -np.inf
    allowed = np.flatnonzero(np.isfinite(bias)).astype("int32")
    problem = replace(problem, labels=allowed[problem.labels % len(allowed)])
    assert_same_result(problem.run(mode), problem.reference())


def test_every_class_of_a_large_vocabulary_can_be_the_label():
    problem = Problem.draw(1, 4200, 4200, 2, real=1)
    problem = replace(problem, labels=np.arange(4200, dtype="int32")[None])
    assert_same_result(problem.run(MODES[0]), problem.reference())


@every_size
@every_mode
def test_a_real_label_outside_the_vocabulary_gives_nan(size, mode):
    for label in (-100, -1, size[2]):
        problem = Problem.draw(*size)
        problem.labels[0, 1], problem.mask[0, 1] = label, True
        value, gradients = problem.run(mode)
        assert np.isnan(value)
        assert all(np.isnan(gradient).any() for gradient in gradients)


@both_functions
@pytest.mark.parametrize("label", [1.5, np.nan, np.inf, 2.0**32, 2**32 + 1, 1 - 2**32])
def test_a_real_label_that_is_no_index_gives_nan(width, label):
    problem = Problem.draw(2, 5, 7, width, real=1)
    labels = problem.labels.astype("int64" if isinstance(label, int) else "float32")
    labels[0, 0] = label
    assert np.isnan(numpy(cross_entropy(labels, problem.mask, *problem.variables)))


@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["logits-tiny", "logits-large", "fused-tiny", "fused-large"])
def test_half_precision_accumulates_in_float32(name, dtype, mode):
    problem = Problem.draw(*SIZES[name])
    halves = [ops.cast(each, dtype) for each in problem.variables]
    rounded = replace(problem, variables=tuple(numpy(each) for each in halves))
    actual = differentiate(cross_entropy, mode, (problem.labels, problem.mask), halves)
    expected = rounded.reference()
    assert actual[0].dtype == "float32"
    assert_close(actual[0], expected[0])
    assert_same_result(actual, expected, GRADIENT_TOLERANCES[dtype])


@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("size", [(3, 41, 2501), (5, 901, 303, 8)], ids=["logits", "fused"])
def test_the_plan_for_a_gpu_is_exact_too(size, dtype, mode, monkeypatch):
    def scaled_up(labels, mask, weights, *variables):
        # As loss scaling does. Without it, each cost's share is too small for float16.
        return 2**20 * cross_entropy(labels, mask, *variables, sample_weight=weights, count=2**30)

    monkeypatch.setattr(backend, "on_gpu", lambda tensor: True)
    monkeypatch.setattr(plan, "_GPU_PROJECTED_LOGITS", 2**18)
    problem = Problem.draw(*size)
    variables = [ops.cast(each, dtype) for each in problem.with_junk(np.nan).variables]
    rounded = replace(problem, variables=tuple(numpy(each) for each in variables))
    weights = np.random.default_rng(1).uniform(0, 2, problem.mask.shape).astype("float32")
    actual = differentiate(scaled_up, mode, (problem.labels, problem.mask, weights), variables)
    expected = rounded.reference(weights, count=2**10)
    assert_close(actual[0], expected[0])
    assert_same_result(actual, expected, GRADIENT_TOLERANCES[dtype])


def weighted_and_scaled(labels, mask, weights, *variables):
    return 3 * cross_entropy(labels, mask, *variables, sample_weight=weights, count=11)


@every_size
def test_weights_count_and_upstream_gradient_scale_the_result(size):
    problem = Problem.draw(*size)
    weights = np.random.default_rng(1).uniform(0, 2, problem.mask.shape).astype("float32")
    value, (d_weights, *gradients) = differentiate(
        weighted_and_scaled,
        MODES[0],
        (problem.labels, problem.mask),
        (np.where(problem.mask, weights, np.float32("nan")), *problem.variables),
    )
    assert_same_result((value, gradients), problem.reference(3 * weights, count=11))
    inputs, *projection = problem.variables
    costs, _ = step_costs(
        problem.labels, inputs @ projection[0] + projection[1] if projection else inputs
    )
    assert_close(d_weights, costs * problem.mask * 3 / 11)


@both_functions
def test_parts_given_the_global_count_add_up_to_the_whole(width):
    problem = Problem.draw(4, 6, 7, width)
    inputs, *projection = problem.variables
    count = ops.sum(ops.cast(problem.mask, "int32"))
    parts = [
        cross_entropy(problem.labels[at], problem.mask[at], inputs[at], *projection, count=count)
        for at in (slice(0, 1), slice(1, 4))
    ]
    assert_close(numpy(sum(parts)), problem.reference()[0])


@both_functions
@pytest.mark.parametrize(
    ("label_type", "mask_type"), [("int64", "int32"), ("uint8", "float32"), ("float32", "uint8")]
)
def test_takes_any_type_of_labels_and_mask(width, label_type, mask_type):
    problem = Problem.draw(2, 5, 300, width)
    problem = replace(problem, labels=problem.labels % 200)
    labels, mask = problem.labels.astype(label_type), problem.mask.astype(mask_type)
    assert_close(numpy(cross_entropy(labels, mask, *problem.variables)), problem.reference()[0])


@both_functions
@pytest.mark.parametrize("leading", [(12,), (2, 3, 2)])
def test_takes_any_leading_shape_and_labels_with_a_last_axis_of_one(width, leading):
    problem = Problem.draw(2, 6, 7, width)
    inputs, *projection = problem.variables
    labels, mask = problem.labels.reshape(*leading, 1), problem.mask.reshape(leading)
    value = cross_entropy(labels, mask, inputs.reshape(*leading, -1), *projection)
    assert_close(numpy(value), problem.reference()[0])


@pytest.mark.parametrize("name", ["fused-tiny", "fused-large"])
def test_the_bias_is_optional_and_the_loss_needs_no_backward_pass(name):
    problem = Problem.draw(*SIZES[name])
    hidden, kernel, bias = problem.variables
    bias[:] = 0
    value = losses.masked_linear_cross_entropy(problem.labels, hidden, kernel, problem.mask)
    assert_close(numpy(value), problem.reference()[0])


@both_functions
@pytest.mark.parametrize("shape", [(2, 4), (5, 2), (2, 1), (2,), (10,), (2, 5, 7)])
@pytest.mark.parametrize("argument", ["mask", "labels"])
def test_a_wrong_shape_is_refused_with_both_shapes(width, shape, argument):
    problem = replace(Problem.draw(2, 5, 7, width), **{argument: np.ones(shape, "int32")})
    with pytest.raises(ValueError, match=argument) as error:
        cross_entropy(problem.labels, problem.mask, *problem.variables)
    assert str(shape) in str(error.value)
    assert str(problem.variables[0].shape) in str(error.value)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only TensorFlow traces unknown sizes")
@pytest.mark.parametrize("mode", ["graph-unknown", "xla-unknown"])
@both_functions
def test_a_wrong_shape_is_refused_when_sizes_are_known_only_at_run_time(width, mode):
    problem = replace(Problem.draw(2, 5, 7, width), mask=np.ones((5, 2), bool))
    with pytest.raises(Exception, match=r"\[5,2\].*\[2,5\]"):
        problem.run(mode)


def test_other_bad_arguments_are_named():
    problem = Problem.draw(2, 5, 7, 3)
    labels, mask, (hidden, kernel, bias) = problem.labels, problem.mask, problem.variables
    with pytest.raises(ValueError, match=r"`kernel` has shape \(7, 3\).*\(2, 5, 3\)"):
        losses.masked_linear_cross_entropy(labels, hidden, kernel.T, mask)
    with pytest.raises(ValueError, match=r"`bias` has shape \(6,\).*\(3, 7\)"):
        losses.masked_linear_cross_entropy(labels, hidden, kernel, mask, bias[1:])
    with pytest.raises(ValueError, match="labels come first"):
        losses.masked_cross_entropy(hidden, labels, mask)
    with pytest.raises(ValueError, match="`count` must not be negative"):
        losses.masked_cross_entropy(labels, hidden, mask, count=-1)
