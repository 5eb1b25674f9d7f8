"""A float64 reference on the unpadded rows, and ways to run a loss on the active backend."""

import functools
from dataclasses import dataclass, replace

import keras
import numpy as np
from hypothesis import settings
from keras import ops

from masklint import losses

BACKEND = keras.backend.backend()
MODES = {
    "tensorflow": ["eager", "graph", "xla", "graph-unknown", "xla-unknown"],
    "jax": ["eager", "jit"],
    "torch": ["eager"],
}[BACKEND]
JIT = [False] if BACKEND == "torch" else [False, True]
COSTS = np.array([[3.1, 4.1, 5.9, 2.6, 5.3, 5.8]], "float32")
MASK = np.array([[1, 1, 1, 0, 0, 0]])
# A gradient is rounded to the type of its input. On a GPU, so are the factors that it is made of.
GRADIENT_TOLERANCES = {"float32": 2e-5, "float16": 2**-10, "bfloat16": 2**-7}


def quick(examples):
    return settings(max_examples=examples, deadline=None, derandomize=True, database=None)


def numpy(tensor):
    if keras.backend.standardize_dtype(tensor.dtype) == "bfloat16":
        tensor = ops.cast(tensor, "float32")
    return ops.convert_to_numpy(tensor)


def assert_close(actual, expected, tolerance=2e-5):
    """Equal to within `tolerance` of the largest expected entry. NaN never passes."""
    assert np.shape(actual) == np.shape(expected)
    scale = np.abs(expected).max(initial=1e-6)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def differentiate(function, mode, constants, variables):
    """`function(*constants, *variables)` and its gradient for each variable, as arrays."""
    constants, variables = (
        [ops.convert_to_tensor(each) for each in group] for group in (constants, variables)
    )
    step = _step(function, mode, len(constants))
    if mode.endswith("unknown"):
        step = _without_sizes(step, *map(_spec_without_sizes, constants + variables))
    value, gradients = step(*constants, *variables)
    return numpy(value), [numpy(gradient) for gradient in gradients]


@functools.cache
def _step(function, mode, first):
    if BACKEND == "torch":
        import torch

        def torch_step(*tensors):
            variables = [tensor.detach().requires_grad_() for tensor in tensors[first:]]
            value = function(*tensors[:first], *variables)
            return value, torch.autograd.grad(value, variables)

        return torch_step

    if BACKEND == "jax":
        import jax

        def jax_step(*tensors):
            return jax.value_and_grad(function, range(first, len(tensors)))(*tensors)

        return jax.jit(jax_step) if mode == "jit" else jax_step

    import tensorflow as tf

    def step(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors[first:])
            value = function(*tensors)
        return value, tape.gradient(value, tensors[first:])

    return step if mode == "eager" else tf.function(step, jit_compile=mode.startswith("xla"))


def _spec_without_sizes(tensor):
    """Hides batch size and length. Weights, which are floats of lower rank, keep their shape."""
    import tensorflow as tf

    shape = list(tensor.shape)
    if len(shape) > 2 or not tensor.dtype.is_floating:
        shape[:2] = [None] * len(shape[:2])
    return tf.TensorSpec(shape, tensor.dtype)


@functools.cache
def _without_sizes(step, *specs):
    return step.get_concrete_function(*specs)


def cross_entropy(labels, mask, inputs, kernel=None, bias=None, **options):
    if kernel is None:
        return losses.masked_cross_entropy(labels, inputs, mask, **options)
    return losses.masked_linear_cross_entropy(labels, inputs, kernel, mask, bias, **options)


def softmax(logits):
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def step_costs(labels, logits):
    """Each position's cross-entropy and its gradient, in float64."""
    shifted = logits.astype("float64") - logits.max(axis=-1, keepdims=True)
    log_probabilities = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    one_hot = labels[..., None] == np.arange(logits.shape[-1])
    costs = -np.take_along_axis(log_probabilities, labels[..., None], -1)[..., 0]
    return costs, np.exp(log_probabilities) - one_hot


@dataclass(frozen=True)
class Problem:
    labels: np.ndarray
    mask: np.ndarray
    variables: tuple
    """`(logits,)` or `(hidden, kernel, bias)`."""

    @classmethod
    def draw(cls, batch, length, vocabulary, width=0, *, real=0.5, seed=0):
        random = np.random.default_rng(seed)
        shapes = [(batch, length, width or vocabulary)]
        shapes += [(width, vocabulary), (vocabulary,)] if width else []
        return cls(
            random.integers(0, vocabulary, (batch, length), "int32"),
            random.random((batch, length)) < real,
            tuple(random.standard_normal(shape, "float32") for shape in shapes),
        )

    def with_inputs(self, inputs):
        return replace(self, variables=(inputs, *self.variables[1:]))

    def with_junk(self, value, label=-100):
        """The same problem with other things in its padded slots."""
        inputs = np.where(self.mask[..., None], self.variables[0], np.float32(value))
        labels = np.where(self.mask, self.labels, np.int32(label))
        return replace(self.with_inputs(inputs), labels=labels)

    def run(self, mode, function=cross_entropy):
        return differentiate(function, mode, (self.labels, self.mask), self.variables)

    def reference(self, weights=1.0, count=None):
        """The loss and its gradients, from the real rows alone."""
        inputs, *projection = (each.astype("float64") for each in self.variables)
        rows = inputs[self.mask]
        shares = np.broadcast_to(weights, self.mask.shape)[self.mask] / (count or len(rows) or 1)
        logits = rows @ projection[0] + projection[1] if projection else rows
        costs, d_logits = step_costs(self.labels[self.mask], logits)
        d_logits *= shares[:, None]
        d_inputs = np.zeros_like(inputs)
        d_inputs[self.mask] = d_logits @ projection[0].T if projection else d_logits
        d_projection = [rows.T @ d_logits, d_logits.sum(axis=0)] if projection else []
        return costs @ shares, [d_inputs, *d_projection]


def assert_same_result(actual, expected, tolerance=2e-5):
    for found, wanted in zip([actual[0], *actual[1]], [expected[0], *expected[1]], strict=True):
        assert_close(found, wanted, tolerance)
