"""All that the losses ask of a backend, with `keras.ops` wherever that does the job.

A backend overrides a step that `keras.ops` cannot express, or only by copying a whole matrix.
A method that says "consumes" may overwrite its first argument, so the caller must own it.
"""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

import keras
from keras import ops

type Tensor = Any
type Kernel = Callable[..., Any]
type State = tuple[Tensor, ...]

# Stands for the logarithm of 0. Minus infinity would give NaN when subtracted from itself.
LOG_ZERO = -1e30


class _Thread(threading.local):
    """Under `tf.distribute`, each replica runs in a thread of its own."""

    works_alone = False


thread = _Thread()


class Backend:
    index_dtype = "int32"

    # Where one plan overtakes another on a CPU. `choose_plan` says what each means.
    library_logits = 2**14
    unfused_rows = 64
    chunk_rows = 256
    uses_slabs = False

    # How the code is being run.

    def under_xla(self) -> bool:
        """Whether operations fuse and shapes are fixed, rather than each running on its own."""
        raise NotImplementedError

    def on_gpu(self, tensor: Tensor) -> bool:
        """Whether work on `tensor` is likely to run on an accelerator."""
        raise NotImplementedError

    def staged[Function: Kernel](self, kernel: Function, *static: str) -> Function:
        """Spare `kernel` needless tracing. `static` names the arguments that are not tensors."""
        return kernel

    def as_written[Function: Kernel](self, function: Function) -> Function:
        """Keep AutoGraph from rewriting `function`, which takes long and gains nothing."""
        return function

    def uncompiled[Function: Kernel](self, function: Function) -> Function:
        """For work whose shapes follow the mask, which would be compiled anew for each batch."""
        return function

    def run_now(self, function: Callable[[], Any]) -> Any:
        """Run `function` on real values, even while the calling code is being traced.

        The tensors in its result come back as NumPy arrays.
        """
        return keras.tree.map_structure(ops.convert_to_numpy, function())

    def known(self, condition: Tensor) -> bool | None:
        """The value of `condition`, or `None` while it is being traced."""
        return bool(condition)

    def made_by_sigmoid(self, traced: Tensor) -> bool:
        return False

    def cond(self, condition: bool | Tensor, then: Kernel, otherwise: Kernel) -> Any:
        known = condition if isinstance(condition, bool) else self.known(condition)
        if known is None:
            return ops.cond(condition, then, otherwise)
        return then() if known else otherwise()

    def loop(self, more: Kernel, body: Kernel, state: State) -> State:
        """`ops.while_loop`, holding no more than one turn's tensors at a time."""
        return tuple(ops.while_loop(more, body, state))

    # Gradients.

    def with_gradient(self, forward: Kernel, *tensors: Tensor) -> Tensor:
        """Run `forward(*tensors) -> (result, backward)`; `backward(upstream)` is its gradient."""
        return ops.custom_gradient(forward)(*tensors)

    def wants_gradient(self, *tensors: Tensor) -> bool:
        """False if no backward pass can follow. A traced function drops unused work by itself."""
        return True

    def outside_gradient(self, tensor: Tensor) -> Tensor:
        """The object that stands for `tensor` once the gradient has been taken."""
        return tensor

    # Replicas, each of which sees a part of the batch.

    @contextmanager
    def without_replicas(self) -> Iterator[None]:
        """Inside, every mean is this replica's own. The caller joins the replicas afterwards."""
        before, thread.works_alone = thread.works_alone, True
        try:
            yield
        finally:
            thread.works_alone = before

    def sum_over_replicas(self, count: Tensor) -> Tensor:
        return count

    def join_replicas(self, part: Tensor, counted_by_caller: bool) -> Tensor:
        """What a loss returns, given this replica's part of the mean over all replicas."""
        return part

    # Small operations.

    clip = staticmethod(ops.clip)
    concatenate = staticmethod(ops.concatenate)
    cumsum = staticmethod(ops.cumsum)
    reshape = staticmethod(ops.reshape)
    sum = staticmethod(ops.sum)
    transpose = staticmethod(ops.transpose)
    where = staticmethod(ops.where)

    def beside(self, other: Tensor, value: Tensor) -> Tensor:
        """`value` as a tensor on the device of `other`."""
        return ops.convert_to_tensor(value)

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return ops.cast(tensor, dtype)

    def count_true(self, mask: Tensor) -> Tensor:
        return ops.sum(ops.cast(mask, "int32"))

    def true_share_reaches(self, mask: Tensor, share: float) -> bool | Tensor:
        return ops.sum(ops.cast(mask, "float32") - share) >= 0

    def first_true_row(self, matrix: Tensor, mask: Tensor) -> Tensor:
        """The row of `matrix` at the first true entry of `mask`, as a matrix of at most one row."""
        # A row of zeros after the end would be a copy, so an empty batch gets no index at all.
        first = ops.argmax(ops.concatenate([ops.cast(mask, "int32"), ops.zeros(1, "int32")]))
        return self.take_rows(matrix, ops.reshape(first, (1,))[: ops.shape(mask)[0]])

    # Rows and cells.

    def true_rows(self, mask: Tensor) -> Tensor:
        """Where a flat mask is true. Not under XLA."""
        return ops.nonzero(mask)[0]

    def take_rows(self, matrix: Tensor, rows: Tensor) -> Tensor:
        """`matrix[rows]`, for rows known to be in range."""
        raise NotImplementedError

    def take_in_rows(self, tensor: Tensor, columns: Tensor) -> Tensor:
        """`tensor[i][..., columns[i]]` for every `i`, for a tensor of two or three axes."""
        return ops.take_along_axis(tensor, columns[:, None] if tensor.ndim > 2 else columns, -1)

    def pick(self, matrix: Tensor, columns: Tensor) -> Tensor:
        """`matrix[i, columns[i]]` for every row."""
        return self.take_in_rows(matrix, columns[:, None])[:, 0]

    def blank_like(self, matrix: Tensor, dtype: str) -> Tensor:
        """Zeros for `put_rows` to fill."""
        return ops.zeros_like(matrix, dtype)

    def put_rows(self, matrix: Tensor, rows: Tensor, values: Tensor) -> Tensor:
        """Consumes `matrix`, which comes from `blank_like`, and sets `matrix[rows] = values`."""
        return ops.scatter_update(matrix, rows[:, None], values)

    def put_cells(self, matrix: Tensor, columns: Tensor, values: Tensor) -> Tensor:
        """Consumes `matrix` and sets `matrix[i, columns[i]] = values[i]`. Only inside `loop`."""
        rows = ops.arange(ops.shape(columns)[0], dtype="int32")
        return ops.scatter_update(matrix, ops.stack([rows, columns], axis=1), values)

    def scale_rows(self, matrix: Tensor, scales: Tensor, dtype: str) -> Tensor:
        """Consumes `matrix` and scales its rows. A scale of 0 clears the row, even of NaN."""
        raise NotImplementedError

    def scaled(self, tensor: Tensor, factor: Tensor, dtype: str) -> Tensor:
        """`tensor * factor`, rounded to `dtype` in the same pass."""
        return ops.cast(tensor * factor, dtype)

    def scaled_or_zero(self, tensor: Tensor, scales: Tensor, dtype: str) -> Tensor:
        """`scaled`, where a scale of 0 on the last axis gives 0 even for NaN."""
        return ops.cast(ops.where(scales == 0, 0.0, tensor * scales), dtype)

    def without_junk(self, matrix: Tensor, mask: Tensor) -> Tensor:
        """`matrix` with nothing in its padded rows that a factor of 0 would fail to cancel."""

        def forward(matrix: Tensor, mask: Tensor) -> tuple[Tensor, Kernel]:
            # Reading is much cheaper than copying, except under XLA.
            harmless = not self.under_xla() and ops.isfinite(ops.sum(matrix))
            cleared = self.cond(
                harmless, lambda: matrix, lambda: ops.where(mask[:, None], matrix, 0.0)
            )
            # The gradient that comes back is zero in padded rows already.
            return cleared, lambda upstream: (upstream, None)

        return self.with_gradient(forward, matrix, mask)

    # Matrix products, which accumulate in float32 or wider.

    def multiplies_halves(self, tensor: Tensor) -> bool:
        """Whether the device can sum products of half-precision numbers in float32."""
        return False

    def product(self, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
        """`left @ right + bias` on the fastest kernel, which need not be differentiable."""
        result = ops.matmul(left, right)
        return result if bias is None else ops.add(result, bias)

    def affine(self, inputs: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """`inputs @ kernel + bias`, which the backend can differentiate."""
        return self.product(inputs, kernel, bias)

    def empty_sum(self, like: Tensor, dtype: str) -> Tensor:
        """Zeros for `add_product` to start from."""
        return self.blank_like(like, dtype)

    def add_product(self, total: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """Consumes `total` and adds `left @ right` to it."""
        return total + self.product(left, right)

    # The backend's own loss kernels, which are not used under XLA.

    def shortcut(self, labels: Tensor, mask: Tensor, *factors: Tensor | None) -> Tensor | None:
        """The mean cross-entropy of a small, well-formed batch, or `None` for the usual way.

        `factors` is the logits, or the hidden states, the kernel and the bias.
        """
        return None

    def ctc_shortcut(self, *arguments: Any) -> Tensor | None:
        """`masked_ctc` of its first five arguments if they are well-formed, or `None` likewise."""
        return None

    def library_costs(self, logits: Tensor, labels: Tensor, mask: Tensor) -> Tensor:
        """Each row's cross-entropy, which the backend differentiates. Padded rows are finite."""
        raise NotImplementedError

    def costs_and_gradient(
        self, make_logits: Callable[[], Tensor], labels: Tensor, dtype: str, *, consume: bool
    ) -> State:
        """Each row's cross-entropy, and its gradient in `dtype`.

        The logits are made again if they are needed again, so that the softmax can take their
        memory. With `consume`, they may be overwritten.
        """
        raise NotImplementedError

    def ctc_kernel(self, lattice: Kernel) -> Kernel:
        """The fastest function with the arguments and results of `lattice.costs_and_gradient`."""
        return lattice


def dtype_of(tensor: Tensor) -> str:
    return str(keras.backend.standardize_dtype(tensor.dtype))


def wide_dtype(tensor: Tensor) -> str:
    """The type to accumulate in."""
    return "float64" if dtype_of(tensor) == "float64" else "float32"


def callers() -> Iterator[FrameType]:
    """The frame of each function that led here, the nearest first."""
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def with_value(tensor: Tensor, value: Tensor) -> Tensor:
    """`value`, with the gradient of `tensor`. An infinite `tensor` stays as it is."""
    return tensor + ops.stop_gradient(ops.where(ops.isfinite(tensor), value - tensor, 0.0))


def refuse_second_derivative(*_: Tensor) -> NoReturn:
    raise NotImplementedError(
        "masklint's cross-entropy and CTC kernels have first derivatives only. For higher ones "
        "of the cross-entropy, use `MaskedLoss` around Keras' SparseCategoricalCrossentropy."
    )
