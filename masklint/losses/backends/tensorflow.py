"""TensorFlow: eagerly, as a graph, or under XLA."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, cast

import keras
import tensorflow as tf
from keras import ops

from masklint.internals import keeping_added_losses, mask_in_loss, private
from masklint.losses.backends.base import (
    Backend,
    Kernel,
    State,
    Tensor,
    callers,
    refuse_second_derivative,
    thread,
    with_value,
)

# Without these three the results are the same, and only time or memory is lost. A trace is then
# taken to be XLA's, because the plans for XLA run anywhere.
_RECORD = "tensorflow.python.eager.record"
_could_record = private(_RECORD, "could_possibly_record", lambda: True)
_stop_recording = private(_RECORD, "stop_recording", nullcontext)
_xla_context = private(
    "tensorflow.compat.v2.__internal__",
    "get_enclosing_xla_context",
    lambda: None if tf.executing_eagerly() else True,
)

# A smaller probability may have underflowed in float32.
_TINY = 1e-30


class TensorFlow(Backend):
    chunk_rows = 512
    uses_slabs = True

    def under_xla(self) -> bool:
        return _xla_context() is not None

    def on_gpu(self, tensor: Tensor) -> bool:
        return bool(tf.config.get_visible_devices("GPU"))

    def as_written[Function: Kernel](self, function: Function) -> Function:
        return cast(Function, tf.autograph.experimental.do_not_convert(function))

    def run_now(self, function: Callable[[], Any]) -> Any:
        with tf.init_scope():
            return super().run_now(self.as_written(function))

    def known(self, condition: Tensor) -> bool | None:
        return None if tf.is_symbolic_tensor(condition) else bool(condition)

    def made_by_sigmoid(self, traced: Tensor) -> bool:
        return bool(traced.op.type == "Sigmoid")

    def loop(self, more: Kernel, body: Kernel, state: State) -> State:
        # The default overlaps ten turns, and a persistent tape would keep them all.
        return tuple(map(tf.stop_gradient, tf.while_loop(more, body, state, parallel_iterations=1)))

    def with_gradient(self, forward: Kernel, *tensors: Tensor) -> Tensor:
        def kernel(*tensors: Tensor) -> tuple[Tensor, Kernel]:
            # A persistent tape would record every turn of a loop.
            with _stop_recording():
                result, backward = forward(*tensors)
            # A second derivative would drop terms in silence.
            first_order = tf.custom_gradient(lambda same, *_: (same, refuse_second_derivative))
            return result, lambda upstream: backward(first_order(upstream, *tensors))

        return tf.custom_gradient(kernel)(*tensors)

    def wants_gradient(self, *tensors: Tensor) -> bool:
        return not tf.executing_eagerly() or bool(_could_record())

    def sum_over_replicas(self, count: Tensor) -> Tensor:
        return count if _replica_count() == 1 else _all_reduce(tf.stop_gradient(count))

    def join_replicas(self, part: Tensor, counted_by_caller: bool) -> Tensor:
        replicas = _replica_count()
        if replicas == 1:
            return part
        if _keras_averages_replicas():
            return tf.custom_gradient(lambda part: (_all_reduce(part), _all_reduce))(part)
        if counted_by_caller:
            return part
        # Losses are summed. `fit` logs their average weighted by rows, which needs them equal.
        return with_value(part, self.sum_over_replicas(part) / replicas)

    def take_rows(self, matrix: Tensor, rows: Tensor) -> Tensor:
        return tf.gather(matrix, rows)

    def take_in_rows(self, tensor: Tensor, columns: Tensor) -> Tensor:
        return tf.gather(tensor, columns, axis=len(tensor.shape) - 1, batch_dims=1)

    def pick(self, matrix: Tensor, columns: Tensor) -> Tensor:
        return tf.gather_nd(matrix, _cells(columns))

    def blank_like(self, matrix: Tensor, dtype: str) -> Tensor:
        if not self._works_in_place():
            return super().blank_like(matrix, dtype)
        # A fresh buffer on every run. Plain zeros may become a constant that all runs share.
        zeros = tf.raw_ops.Empty(shape=tf.shape(matrix), dtype=dtype, init=True)
        return tf.ensure_shape(zeros, matrix.shape)

    def put_rows(self, matrix: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        if not self._works_in_place():
            return super().put_rows(matrix, rows, values)
        return tf.raw_ops.InplaceUpdate(x=matrix, i=rows, v=values)

    def put_cells(self, matrix: Tensor, columns: Tensor, values: Tensor) -> Tensor:
        if not self._works_in_place():
            return super().put_cells(matrix, columns, values)
        # A scatter copies the matrix. Outside a loop that is needed, since graph optimisers
        # could make it a constant, or the caller's own.
        shape = tf.shape(matrix)
        cells = tf.range(shape[0]) * shape[1] + columns
        flat = self.put_rows(tf.reshape(matrix, (-1,)), cells, values)
        return tf.ensure_shape(tf.reshape(flat, shape), matrix.shape)

    def scale_rows(self, matrix: Tensor, scales: Tensor, dtype: str) -> Tensor:
        return tf.cast(tf.math.multiply_no_nan(matrix, scales[:, None]), dtype)

    def library_costs(self, logits: Tensor, labels: Tensor, mask: Tensor) -> Tensor:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(
            labels, tf.where(mask[:, None], logits, tf.zeros((), logits.dtype))
        )

    def costs_and_gradient(
        self, make_logits: Callable[[], Tensor], labels: Tensor, dtype: str, *, consume: bool
    ) -> State:
        probabilities = tf.nn.softmax(make_logits())
        chosen = self.pick(probabilities, labels)
        costs, underflowed = -tf.math.log(chosen), chosen < _TINY

        def from_the_logits() -> Tensor:
            exact = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, make_logits())
            return tf.where(underflowed, exact, costs)

        gradient = tf.tensor_scatter_nd_update(probabilities, _cells(labels), chosen - 1)
        exact = self.cond(tf.reduce_any(underflowed), from_the_logits, lambda: costs)
        return exact, ops.cast(gradient, dtype)

    def ctc_kernel(self, lattice: Kernel) -> Kernel:
        # As a plain graph, each frame would cost dozens of operations, so XLA always runs it.
        compiled = tf.function(lattice, jit_compile=True, autograph=False, reduce_retracing=True)

        def kernel(
            logits: Tensor, frames: Tensor, labels: Tensor, lengths: Tensor, blank: Tensor
        ) -> State:
            blank = tf.convert_to_tensor(blank, "int32")
            if tf.is_symbolic_tensor(logits) and (
                _xla_context() not in (None, True)
                or (logits.shape.is_fully_defined() and labels.shape.is_fully_defined())
            ):
                return tuple(compiled(logits, frames, labels, lengths, blank))
            # XLA compiles for each shape that it meets, so the sizes are rounded up to a few.
            batch, time, width = tf.shape(logits)[0], tf.shape(logits)[1], tf.shape(labels)[1]
            rows, times, columns = ([0, _rounded_up(size) - size] for size in (batch, time, width))
            costs, gradient = compiled(
                tf.pad(logits, [rows, times, [0, 0]]),
                tf.pad(frames, [rows, times]),
                tf.pad(labels, [rows, columns]),
                tf.pad(lengths, [rows]),
                blank,
            )
            return costs[:batch], tf.ensure_shape(gradient[:batch, :time], logits.shape)

        return kernel

    def _works_in_place(self) -> bool:
        return not self.under_xla() and {"Empty", "InplaceUpdate"} <= vars(tf.raw_ops).keys()


def _keras_averages_replicas() -> bool:
    """Whether Keras will average the replicas' results, where otherwise they are summed.

    It does so for `add_loss` and for metrics. A loss function's scalar is left alone, unless
    there is a mask or a weight, which Keras first spreads it over.
    """
    for frame in callers():
        # AutoGraph puts a prefix before a function's name.
        name, variables = frame.f_code.co_name, frame.f_locals
        owner = variables.get("self")
        if name.endswith(("__call__", "call", "update_state")) and isinstance(
            owner, keras.Layer | keras.Metric
        ):
            return True
        if (
            name == "__call__"
            and type(owner).__call__ is keras.Loss.__call__
            and (variables.get("sample_weight") is not None or mask_in_loss(variables) is not None)
        ):
            return True
    return False


def _replica_count() -> int:
    context = tf.distribute.get_replica_context()
    return 1 if context is None or thread.works_alone else int(context.num_replicas_in_sync)


def _all_reduce(value: Tensor) -> Tensor:
    # Replicas are threads that take turns, and this hands the turn on. They share each layer's
    # list of added losses, so the next one would empty it and fill it with its own.
    with keeping_added_losses(_variables_of_callers()):
        return tf.distribute.get_replica_context().all_reduce("SUM", value)


def _variables_of_callers() -> Iterator[object]:
    """Wherever the running step may keep its model."""
    for frame in callers():
        yield from list(frame.f_locals.values())
        yield from list(frame.f_globals.values())
        yield from list(getattr(frame.f_locals.get("self"), "__dict__", {}).values())


def _cells(columns: Tensor) -> Tensor:
    return tf.stack([tf.range(tf.shape(columns)[0]), columns], axis=1)


def _rounded_up(size: Tensor) -> Tensor:
    """The first of 8, 12, 16, 24, 32, 48 and so on that is at least `size`."""
    sizes = tf.constant([base << shift for shift in range(28) for base in (8, 12)])
    return tf.reduce_min(tf.where(sizes >= size, sizes, sizes[-1]))
