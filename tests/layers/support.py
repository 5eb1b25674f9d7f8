"""Running a layer on padded batches, with gradients, on the active backend."""

import os

import keras
import numpy as np
import pytest
from keras import ops

from masklint.layers.base import mask_of, with_mask

BACKEND = keras.backend.backend()
COMPILED = {"tensorflow": ["graph", "xla"], "jax": ["xla"], "torch": ["eager"]}[BACKEND]
# JAX compiles each operation for each new shape, so by default it runs fewer tests.
SPARING = BACKEND == "jax" and "LAYER_DRAWS" not in os.environ
slow_on_jax = pytest.mark.skipif(SPARING, reason="slow on JAX; set LAYER_DRAWS=1 to run it")


def numpy(tensor):
    if "float" in keras.backend.standardize_dtype(tensor.dtype):
        tensor = ops.cast(tensor, "float32")
    return ops.convert_to_numpy(tensor)


def masked(values, mask):
    return with_mask(ops.convert_to_tensor(values), ops.convert_to_tensor(np.asarray(mask, bool)))


def mask_array(tensor):
    return None if mask_of(tensor) is None else numpy(mask_of(tensor))


def pattern(*rows):
    """A mask from pictures such as `"xx.."`, where `x` is a real step."""
    return np.array([[step == "x" for step in row] for row in rows])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def randomise(layer):
    """Fresh biases are 0, which would hide a padded step that is only zeroed."""
    weights = layer.get_weights()
    layer.set_weights([0.5 * normal(*each.shape, seed=n) for n, each in enumerate(weights)])


def assert_close(actual, expected, tolerance=1e-4):
    """Equal to within `tolerance` of the largest expected entry. NaN never passes."""
    assert np.shape(actual) == np.shape(expected)
    scale = np.abs(expected).max(initial=1.0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def differentiate(function, variables, mode, values, mask):
    """`function(values, mask)` gives a loss and other results. Returns those results, and the
    loss's gradients for `values` and for each variable."""
    values, mask = ops.convert_to_tensor(values), ops.convert_to_tensor(mask)
    if BACKEND == "torch":
        import torch

        sources = [values.requires_grad_(), *(each.value for each in variables)]
        loss, results = function(values, mask)
        gradients = torch.autograd.grad(loss, sources, materialize_grads=True)
    elif BACKEND == "jax":
        import jax

        def pure(sources, mask):
            with keras.StatelessScope(list(zip(variables, sources[1:], strict=True))):
                return function(sources[0], mask)

        # Compiling once is quicker here than running operation by operation.
        step = jax.jit(jax.grad(pure, has_aux=True))
        gradients, results = step([values, *(each.value for each in variables)], mask)
    else:
        import tensorflow as tf

        def step(values, mask):
            with tf.GradientTape() as tape:
                tape.watch(values)
                loss, results = function(values, mask)
            sources = [values, *(each.value for each in variables)]
            found = tape.gradient(loss, sources, unconnected_gradients="zero")
            return [tf.convert_to_tensor(each) for each in found], results

        if mode != "eager":
            # The batch size and the length are known only at run time, as with bucketed batches.
            shape = [None if size in mask.shape else size for size in values.shape]
            unknown = [tf.TensorSpec(shape), tf.TensorSpec([None, None], "bool")]
            step = tf.function(step, unknown, jit_compile=mode == "xla", autograph=False)
        gradients, results = step(values, mask)
    return [numpy(each) for each in results], [numpy(each) for each in gradients]
