"""The inputs, the peers and the timer that the loss benchmarks share."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from masklint import losses

BACKEND = keras.backend.backend()
MODES = {"tensorflow": ["graph", "xla"], "jax": ["jit"], "torch": ["eager"]}[BACKEND]
IGNORED = -100

Loss = Callable[..., Any]


@dataclass(frozen=True)
class Case:
    """One problem size. A `width` of 0 means ready-made logits."""

    batch: int
    length: int
    vocabulary: int
    width: int
    padding: float
    dtype: str = "float32"
    bias: bool = True

    def labels(self) -> np.ndarray:
        """Rows of uneven length that leave the asked share of padding, marked `IGNORED`."""
        random = np.random.default_rng(0)
        real = round(self.batch * self.length * (1 - self.padding))
        lengths = random.multivariate_hypergeometric([self.length] * self.batch, real)
        labels = random.integers(0, self.vocabulary, (self.batch, self.length))
        return np.where(np.arange(self.length) < lengths[:, None], labels, IGNORED)

    def tensors(self) -> list[Any]:
        """What the gradient is taken for: `[logits]`, or `[hidden, kernel]` and any bias."""
        seeds = itertools.count()

        def normal(*shape: int, scale: float = 1.0) -> Any:
            return ops.cast(keras.random.normal(shape, 0, scale, seed=next(seeds)), self.dtype)

        if not self.width:
            return [normal(self.batch, self.length, self.vocabulary)]
        return [
            normal(self.batch, self.length, self.width),
            normal(self.width, self.vocabulary, scale=self.width**-0.5),
            *([normal(self.vocabulary, scale=0.1)] if self.bias else []),
        ]


def ours(labels: Any, *tensors: Any) -> Any:
    mask = labels != IGNORED
    if len(tensors) == 1:
        return losses.masked_cross_entropy(labels, tensors[0], mask)
    hidden, kernel, *bias = tensors
    return losses.masked_linear_cross_entropy(labels, hidden, kernel, mask, *bias)


def peer(labels: Any, *tensors: Any) -> Any:
    """What a user of this backend would otherwise write."""
    if BACKEND == "torch":
        import torch

        logits = tensors[0].flatten(0, 1)
        if len(tensors) > 1:
            logits = torch.nn.functional.linear(logits, tensors[1].T, *tensors[2:])
        return torch.nn.functional.cross_entropy(
            logits.float(), labels.flatten(), ignore_index=IGNORED
        )
    # The two operations of `Dense.call`.
    logits = tensors[0] if len(tensors) == 1 else ops.matmul(*tensors[:2])
    if len(tensors) == 3:
        logits = ops.add(logits, tensors[2])
    if BACKEND == "jax":
        import optax

        mask = labels != IGNORED
        costs = optax.softmax_cross_entropy_with_integer_labels(
            logits.astype("float32"), labels * mask
        )
        return (costs * mask).sum() / mask.sum()
    return keras_peer()(labels, logits)


def keras_peer() -> Any:
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORED)


@functools.cache
def jax_step(loss: Loss) -> Any:
    import jax

    return jax.jit(jax.value_and_grad(lambda tensors, targets: loss(targets, *tensors)))


def forward_and_backward(
    loss: Loss, mode: str, labels: np.ndarray, tensors: Sequence[Any]
) -> Callable[[], Any]:
    """A call that computes the loss and every gradient, and waits for them."""
    if BACKEND == "torch":
        import torch

        targets = torch.as_tensor(labels, device=tensors[0].device)
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]

        def torch_step() -> Any:
            value = loss(targets, *leaves)
            gradients = torch.autograd.grad(value, leaves)
            return value.item(), gradients

        return torch_step

    targets = ops.convert_to_tensor(labels, "int32")
    if BACKEND == "jax":
        import jax

        return lambda: jax.block_until_ready(jax_step(loss)(tensors, targets))

    import tensorflow as tf

    def step(targets: Any, *tensors: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            value = loss(targets, *tensors)
        return value, tape.gradient(value, tensors)

    compiled = step if mode == "eager" else tf.function(step, jit_compile=mode == "xla")
    return lambda: compiled(targets, *tensors)


def check_agreement(found: Any, expected: Any, case: Any, tolerance: float | None = None) -> None:
    """A timing means nothing unless both sides give the same loss and gradients."""
    # On a GPU, JAX and TensorFlow multiply float32 with a 10-bit mantissa.
    tolerance = tolerance or (3e-3 if case.dtype == "float32" else 5e-2)
    for mine, theirs in zip(*map(keras.tree.flatten, (found, expected)), strict=True):
        mine, theirs = ops.cast(mine, "float32"), ops.cast(theirs, "float32")
        if not float(ops.max(abs(mine - theirs))) <= tolerance * float(ops.max(abs(theirs))):
            raise AssertionError(f"Our result differs from the peer's for {case}")


def race(
    contenders: Mapping[str, Callable[[], Any]], seconds: float = 1.0, rounds: int = 5
) -> dict[str, float]:
    """Median milliseconds per call. Contenders take turns, so that noise hits them alike."""
    for call in [*contenders.values()] * 2:
        call()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    deadline = time.perf_counter() + seconds
    while rounds > 0 or time.perf_counter() < deadline:
        rounds -= 1
        for name, call in contenders.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(taken) for name, taken in times.items()}
