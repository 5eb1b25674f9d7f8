"""About the most that an exact loss could gain: the peer's time over the unavoidable work's.

For the fused loss that is three matrix products over the real rows. On ready-made logits it is
filling a new array of their size, which is the gradient.

KERAS_BACKEND=jax python benchmarks/losses_floor.py
"""

from collections.abc import Callable
from typing import Any

from keras import ops
from losses_cases import BACKEND, MODES, Case, forward_and_backward, peer, race
from losses_speed import PADDINGS


def three_products(hidden: Any, kernel: Any) -> Any:
    logits = ops.matmul(hidden, kernel)
    return ops.matmul(logits, ops.transpose(kernel)), ops.matmul(ops.transpose(hidden), logits)


def fill(logits: Any) -> Any:
    return ops.broadcast_to(logits[0, 0, 0], logits.shape)


def unavoidable(case: Case, tensors: list[Any]) -> Callable[[], Any]:
    work, arguments = fill, tensors
    if case.width:
        real = round(case.batch * case.length * (1 - case.padding))
        work = three_products
        arguments = [ops.reshape(tensors[0], (-1, case.width))[:real], tensors[1]]
    if BACKEND == "jax":
        import jax

        compiled = jax.jit(work)
        return lambda: jax.block_until_ready(compiled(*arguments))

    import tensorflow as tf

    compiled = tf.function(work)
    return lambda: compiled(*arguments)


def main() -> None:
    if BACKEND == "torch":
        raise SystemExit("This times TensorFlow and JAX.")
    for width in (256, 0):
        for vocabulary in (8000, 32000):
            cells = []
            for padding in PADDINGS:
                case = Case(32, 128, vocabulary, width, padding)
                labels, tensors = case.labels(), case.tensors()
                peers = {mode: forward_and_backward(peer, mode, labels, tensors) for mode in MODES}
                times = race({**peers, "floor": unavoidable(case, tensors)})
                cells.append(f"{min(times[mode] for mode in MODES) / times['floor']:.2f}")
            print(
                "|", " | ".join([BACKEND, f"{vocabulary:,}", str(width or "logits"), *cells]), "|"
            )


if __name__ == "__main__":
    main()
