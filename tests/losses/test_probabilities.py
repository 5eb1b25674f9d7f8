"""A model that ends in a softmax is scored as its logits would be, or refused."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers, ops

from masklint import losses

from .models import sgd, weight_change
from .support import (
    BACKEND,
    JIT,
    MODES,
    Problem,
    assert_close,
    assert_same_result,
    cross_entropy,
    numpy,
    quick,
    softmax,
)


def after_softmax(labels, mask, logits):
    # The product drops the mark that Keras leaves on a softmax's result, so only values can tell.
    probabilities = ops.softmax(logits) * 1
    return cross_entropy(labels, mask, ops.where(mask[..., None], probabilities, -np.inf))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [(2, 5, 7), (3, 77, 2503)])
@quick(4)
@given(seed=st.integers(0, 999), real=st.floats(0, 1))
def test_probabilities_are_recognised_by_their_values(mode, size, seed, real):
    problem = Problem.draw(*size, real=real, seed=seed)
    assert_same_result(problem.run(mode, after_softmax), problem.reference())


@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize("first", [[0.2, 0.8], [0.2, 0.805], [-0.2, 0.8]])
def test_logits_that_only_look_like_probabilities_stay_logits(mode, first):
    problem = Problem.draw(2, 5, 2, real=1)
    problem.variables[0][0, 0] = first
    assert_same_result(problem.run(mode), problem.reference())
    if sum(first) != 1:
        problem.mask.flat[1:] = False
        assert_same_result(problem.run(mode), problem.reference())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_softmax_in_half_precision_is_recognised(dtype):
    problem = Problem.draw(3, 9, 50)
    rounded = ops.cast(softmax(problem.variables[0]), dtype)
    for probabilities in (rounded, ops.cast(rounded, "float32")):
        value = cross_entropy(problem.labels, problem.mask, probabilities)
        assert_close(numpy(value), problem.reference()[0], 1e-3)


def test_from_logits_settles_it():
    problem = Problem.draw(2, 5, 7)
    data, (logits,) = (problem.labels, problem.mask), problem.variables
    as_told = cross_entropy(*data, softmax(logits), from_logits=True)
    assert_close(numpy(as_told), problem.with_inputs(softmax(logits)).reference()[0])
    unnormalised = np.where(problem.mask[..., None], np.exp(logits), np.float32("nan"))
    assert_close(
        numpy(cross_entropy(*data, unnormalised, from_logits=False)), problem.reference()[0]
    )
    assert np.isnan(numpy(cross_entropy(*data, logits, from_logits=False)))
    with pytest.raises(ValueError, match="must be True, False or None"):
        losses.MaskedCrossEntropy(from_logits="no")


@pytest.mark.parametrize("mode", MODES[:3])
def test_a_probability_of_zero_costs_much_but_stays_finite(mode):
    problem = Problem(
        np.array([[0, 1]], "int32"), np.ones((1, 2), bool), [np.eye(2, dtype="f")[None, [0, 0]]]
    )
    value, (gradient,) = problem.run(mode)
    assert_close(value, -np.log(1e-30) / 2)
    assert np.isfinite(gradient).all()


@pytest.mark.skipif(BACKEND == "jax", reason="Keras leaves no mark on JAX's activations")
@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize(("name", "from_logits"), [("softmax", True), ("sigmoid", None)])
def test_a_contradiction_and_a_sigmoid_are_refused(mode, name, from_logits):
    def loss(labels, mask, logits):
        activated = keras.activations.get(name)(logits)
        return cross_entropy(labels, mask, activated, from_logits=from_logits)

    with pytest.raises(ValueError, match="holds probabilities"):
        Problem.draw(2, 5, 7).run(mode, loss)


@pytest.mark.parametrize("jit_compile", JIT)
@pytest.mark.parametrize("wrap", [lambda layer: layer, layers.TimeDistributed], ids=["", "wrapped"])
def test_fit_scores_a_softmax_model_and_its_perplexity(wrap, jit_compile):
    problem = Problem.draw(3, 5, 4).with_junk(0)
    head = layers.Dense(4, "softmax", use_bias=False, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((5, 4)), wrap(head)])
    metrics = [
        losses.MaskedPerplexity(-100),
        losses.MaskedPerplexity(-100, "told", from_logits=False),
    ]
    model.compile(sgd(), losses.MaskedCrossEntropy(-100), metrics=metrics, jit_compile=jit_compile)
    change, logs = weight_change(model, problem.variables[0], problem.labels)
    value, (gradient,) = problem.reference()
    assert_close([logs["loss"], *np.log([logs["masked_perplexity"], logs["told"]])], [value] * 3)
    assert_close(change, -10 * np.einsum("bti,btj->ij", *problem.variables, gradient).ravel(), 1e-4)
