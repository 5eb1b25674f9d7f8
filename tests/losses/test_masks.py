import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from masklint.losses import masked_mean, sequence_mask

from .support import COSTS, MASK, MODES, assert_close, differentiate, numpy, quick


def mean(mask, values):
    return masked_mean(values, mask)


def mean_up_to(lengths, values):
    return masked_mean(values, sequence_mask(lengths, ops.shape(values)[1]))


def test_sequence_mask_is_true_up_to_each_length():
    assert numpy(sequence_mask([2, 0, 3])).tolist() == [[1, 1, 0], [0, 0, 0], [1, 1, 1]]
    assert numpy(sequence_mask([1, 9], maxlen=2)).tolist() == [[1, 0], [1, 1]]
    assert numpy(sequence_mask([[1], [2]], 3)).tolist() == [[[1, 0, 0]], [[1, 1, 0]]]
    assert numpy(sequence_mask([1])).dtype == bool


def test_sequence_mask_of_nothing_is_empty():
    assert numpy(sequence_mask([0, 0])).shape == (2, 0)
    assert numpy(sequence_mask(np.zeros(0, "int32"))).shape == (0, 0)


def test_sequence_mask_refuses_a_negative_width():
    with pytest.raises(ValueError, match="`maxlen` must not be negative"):
        sequence_mask([1], -1)


@pytest.mark.parametrize("mode", MODES)
def test_sequence_mask_takes_its_width_from_a_tensor(mode):
    value, _ = differentiate(mean_up_to, mode, [np.array([3], "int32")], [COSTS[..., None]])
    assert_close(value, 13.1 / 3)


@pytest.mark.parametrize("dtype", ["bool", "int32", "uint8", "float32"])
def test_the_mean_counts_real_steps_only(dtype):
    assert round(float(masked_mean(COSTS, MASK.astype(dtype))), 4) == 4.3667


def test_takes_plain_lists_and_integers():
    assert float(masked_mean([1, 2, 9], [True, True, False])) == 1.5


@pytest.mark.parametrize("mode", MODES)
@quick(10)
@given(seed=st.integers(0, 999), real=st.floats(0, 1), junk=st.sampled_from([np.nan, np.inf]))
def test_junk_in_padding_reaches_neither_value_nor_gradient(mode, seed, real, junk):
    random = np.random.default_rng(seed)
    mask, values = random.random((3, 5)) < real, random.random((3, 5, 2), "float32")
    values[~mask] = junk
    value, (gradient,) = differentiate(mean, mode, [mask], [values])
    count = max(values[mask].size, 1)
    assert_close(value, values[mask].sum(dtype="float64") / count)
    assert_close(gradient, np.broadcast_to(mask[..., None] / count, values.shape))


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -2, (0, 1), (1, 2), [0, 1, 2], None])
@pytest.mark.parametrize("mask_shape", [(3, 5), (3, 5, 1), (3, 5, 4), (3,)])
def test_averages_along_any_axes_as_numpy_masked_arrays_do(axis, mask_shape):
    random = np.random.default_rng(0)
    values, mask = random.random((3, 5, 4), "float32"), random.random(mask_shape) < 0.5
    mask[1] = False
    hidden = ~np.broadcast_to(mask.reshape(mask_shape + (1,) * (3 - mask.ndim)), values.shape)
    expected = np.ma.array(values, mask=hidden).mean(
        tuple(axis) if isinstance(axis, list) else axis
    )
    assert_close(numpy(masked_mean(values, mask, axis)), np.ma.filled(expected, 0))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_accumulates_in_float32(dtype):
    values = ops.cast(np.full((1, 70001), 3.0, "float32"), dtype)
    result = numpy(masked_mean(values, np.ones((1, 70001))))
    assert (result, result.dtype) == (3, "float32")


def test_count_is_in_steps_even_when_values_have_features():
    values = np.repeat(COSTS[..., None], 4, axis=-1)
    assert_close(numpy(masked_mean(values, MASK, count=10)), 1.31)


@pytest.mark.parametrize("shape", [(2, 4), (2, 1), (1, 5), (5,), (2, 5, 2), (2, 5, 3, 1)])
def test_a_wrong_mask_is_refused_with_both_shapes(shape):
    with pytest.raises(ValueError, match=r"\(2, 5, 3\)") as error:
        masked_mean(np.ones((2, 5, 3)), np.ones(shape))
    assert str(shape) in str(error.value)


def test_a_wrong_axis_is_refused():
    with pytest.raises(ValueError, match="`axis` is 2"):
        masked_mean(COSTS, MASK, axis=2)


def test_pools_inside_a_functional_model():
    values, lengths = keras.Input((6, 1)), keras.Input((), dtype="int32")
    model = keras.Model([values, lengths], masked_mean(values, sequence_mask(lengths, 6), axis=1))
    assert_close(numpy(model([COSTS[..., None], np.array([3])])), [[13.1 / 3]])
