"""Compares two replicas with one device, and prints the name of each check that passes.

Devices must be set up before the backend starts, so this runs in a process of its own.
"""

import contextlib
import datetime
import os
import sys
import tempfile

import keras
from keras import ops

from masklint import losses

from .models import language_model, sgd, tokens, weight_change
from .support import BACKEND, Problem, assert_close, assert_same_result, cross_entropy

if BACKEND == "tensorflow":
    import tensorflow as tf


def check_function(strategy, function, problem):
    inputs, *projection = map(tf.constant, problem.variables)

    def step():
        start = 2 * tf.distribute.get_replica_context().replica_id_in_sync_group
        with tf.GradientTape() as tape:
            tape.watch([inputs, *projection])
            share = (
                tf.gather(x, start + tf.range(2)) for x in (problem.labels, problem.mask, inputs)
            )
            value = function(*share, *projection)
        return value, [*map(tf.convert_to_tensor, tape.gradient(value, [inputs, *projection]))]

    summed = tf.function(lambda: strategy.reduce("SUM", strategy.run(step), axis=None))()
    assert_same_result(summed, problem.run("eager", function))


class Penalty(keras.Layer):
    """Adds three losses: a masked mean, one that is not linear in it, and a cross-entropy."""

    supports_masking = True

    def call(self, hidden, mask=None):
        if mask is not None:
            self.add_loss(0.5 * losses.masked_mean(hidden, mask))
            if BACKEND != "torch":
                self.add_loss(ops.sqrt(losses.masked_mean(hidden**2, mask)))
            self.add_loss(losses.masked_cross_entropy(ops.zeros_like(mask, "int32"), hidden, mask))
        return hidden


def mean_square(y_true, y_pred, mask=None):
    return losses.masked_mean(y_pred**2, y_true != -100 if mask is None else mask)


def without_mask(y_true, y_pred):
    return mean_square(y_true, y_pred)


def compiled(kind):
    model = language_model("fused" if kind == "fused" else "plain", mask_zero=kind != "function")
    loss, metrics = losses.MaskedCrossEntropy(), [losses.MaskedPerplexity()]
    if kind == "wrapped":
        loss = losses.MaskedLoss("sparse_categorical_crossentropy")
        metrics = [losses.MaskedMetric(keras.metrics.SparseTopKCategoricalAccuracy(300))]
    elif kind == "add_loss":
        model = keras.Sequential([keras.Input((None,), dtype="int32"), model, Penalty()])
    elif kind == "regularized":
        # Keras' own added loss, which waiting for the other replica must not lose.
        last = keras.layers.ActivityRegularization(l2=1e-3)
        model = keras.Sequential([keras.Input((None,), dtype="int32"), model, last])
    elif kind == "function":
        loss, metrics = without_mask, [without_mask]
    elif kind == "masked_function":
        loss, metrics = without_mask, []
    elif kind == "whole_rows":
        loss = losses.MaskedLoss(mean_square)
    elif kind == "ctc":
        loss, metrics = losses.MaskedCTC(-100), []
    model.compile(sgd(), loss, metrics=metrics, jit_compile=BACKEND == "jax")
    return model


def fit(kind, part=slice(None)):
    inputs, labels = (each[::-1].copy() for each in tokens(rows=7))
    if kind == "ctc":
        labels[:, 1::2] = -100
    # Keras itself is wrong about those two on a replica that has no rows.
    if BACKEND == "tensorflow" and kind not in ("masked_function", "regularized"):
        # The last batch has one row, so one replica gets none.
        return weight_change(compiled(kind), inputs, labels, batch_size=6)
    return weight_change(compiled(kind), inputs[:6][part], labels[:6][part], batch_size=6)


def check_fit(kind, expected, found):
    assert_close(found[0], expected[0], 1e-3)
    for key, value in expected[1].items():
        assert_close(found[1][key], value, 1e-3)
    print(kind, flush=True)


def on_tensorflow(kinds):
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    for function, width in [
        (cross_entropy, 0),
        (cross_entropy, 5),
        (lambda _, mask, values: losses.masked_mean(values**2, mask), 0),
    ]:
        problem = Problem.draw(4, 70, 2503, width, real=0.9)
        problem.mask[2:, 3:] = False
        check_function(strategy, function, problem)

    for kind in kinds:
        expected = fit(kind)
        with strategy.scope():
            check_fit(kind, expected, fit(kind))


def on_jax(kinds):
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
    for kind in kinds:
        expected = fit(kind)
        with keras.distribution.DataParallel().scope():
            check_fit(kind, expected, fit(kind))


def on_torch(kinds):
    import torch

    # Threads would not survive the fork.
    torch.set_num_threads(1)
    expected = {kind: fit(kind) for kind in kinds}
    with tempfile.TemporaryDirectory() as folder:
        child = os.fork()
        rank = int(child == 0)
        torch.distributed.init_process_group(
            "gloo", f"file://{folder}/meeting", datetime.timedelta(seconds=60), 2, rank
        )
        with contextlib.redirect_stdout(None if rank else sys.stdout):
            for kind in kinds:
                check_fit(kind, expected[kind], fit(kind, slice(3 * rank, 3 * rank + 3)))
        if rank:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0


if __name__ == "__main__":
    {"tensorflow": on_tensorflow, "jax": on_jax, "torch": on_torch}[BACKEND](sys.argv[1:])
