"""Times `masked_ctc` beside its peers, and prints the CTC table of docs/loss-benchmarks.md.

KERAS_BACKEND=jax python benchmarks/losses_ctc.py
python benchmarks/losses_ctc.py --size 16 800 120 60
"""

import argparse
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops
from losses_cases import BACKEND, MODES, check_agreement, forward_and_backward, race

from masklint import losses

# (batch, frames, labels, classes)
SIZES = [(32, 400, 60, 32), (16, 200, 30, 2000), (8, 50, 8, 20)]
PADDINGS = (0.0, 0.5)


def targets(batch: int, frames: int, labels: int, classes: int, padding: float) -> np.ndarray:
    """Each row's number of real frames, then its labels padded with 0, which is the blank.

    The longest row fills the batch, so nothing is gained by cutting the batch short.
    """
    random = np.random.default_rng(0)
    shares = random.permutation(np.linspace(max(1 - 2 * padding, 0.05), 1, batch))[:, None]
    text = random.integers(1, classes, (batch, labels)) * (np.arange(labels) < shares * labels)
    return np.concatenate([np.ceil(shares * frames).astype(int), text], axis=1)


def positions(length: int) -> Any:
    if BACKEND == "torch":
        import torch

        # `keras.ops` would add a tenth to the time of the smallest size.
        return torch.arange(length)
    return ops.arange(length)


def ours(targets: Any, logits: Any) -> Any:
    labels = targets[:, 1:]
    frames = positions(logits.shape[1]) < targets[:, :1]
    return losses.masked_ctc(labels, logits, labels != 0, frames)


def peer(targets: Any, logits: Any) -> Any:
    """The backend's usual CTC loss, given the true lengths."""
    lengths, labels = targets[:, 0], targets[:, 1:]
    if BACKEND == "torch":
        import torch

        logs = logits.log_softmax(2).transpose(0, 1)
        sizes = (labels != 0).sum(1)
        return torch.nn.functional.ctc_loss(logs, labels, lengths, sizes, reduction="none").mean()
    if BACKEND == "jax":
        import optax

        padded = ops.arange(logits.shape[1]) >= lengths[:, None]
        return optax.ctc_loss(logits, padded * 1.0, labels, (labels == 0) * 1.0).mean()
    # What `keras.losses.CTC` calls, though that passes the padded length for every row.
    return ops.mean(ops.ctc_loss(labels, logits, ops.count_nonzero(labels, 1), lengths))


def sparse_peer(targets: Any, logits: Any) -> Any:
    """TensorFlow's own kernel, which runs on a CPU only and not under XLA."""
    import tensorflow as tf

    labels = tf.sparse.from_dense(targets[:, 1:])
    return ops.mean(tf.nn.ctc_loss(labels, logits, None, targets[:, 0], False, blank_index=0))


def contenders(size: tuple[int, ...], padding: float) -> dict[str, Callable[[], Any]]:
    batch, frames, _, classes = size
    data = targets(*size, padding), [keras.random.normal((batch, frames, classes), seed=0)]
    calls = {
        f"{loss.__name__} {mode}": forward_and_backward(loss, mode, *data)
        for loss in (peer, ours)
        for mode in MODES
    }
    for mode in MODES:
        check_agreement(calls[f"ours {mode}"](), calls[f"peer {mode}"](), size, tolerance=1e-2)
    if BACKEND == "tensorflow":
        calls["sparse"] = forward_and_backward(sparse_peer, "graph", *data)
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = ("BATCH", "FRAMES", "LABELS", "CLASSES")
    parser.add_argument("--size", type=int, nargs=4, action="append", metavar=names)
    print(f"The peer's ms and our speed-up at {PADDINGS} padding; ours as {' / '.join(MODES)}")
    for size in parser.parse_args().size or SIZES:
        races = [race(contenders(size, padding), rounds=3) for padding in PADDINGS]
        peers = {BACKEND: [min(times[f"peer {mode}"] for mode in MODES) for times in races]}
        if BACKEND == "tensorflow":
            peers["tf.nn.ctc_loss"] = [times["sparse"] for times in races]
        for name, taken in peers.items():
            cells = [
                " / ".join(f"{theirs / times[f'ours {mode}']:.2f}" for mode in MODES)
                for theirs, times in zip(taken, races, strict=True)
            ]
            row = [name, " x ".join(map(str, size)), f"{taken[-1]:.3g}", *cells]
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
