"""Times the masked losses beside their peers, and prints the tables of docs/loss-benchmarks.md.

KERAS_BACKEND=jax python benchmarks/losses_speed.py fused logits
python benchmarks/losses_speed.py --size 16 200 5000 128
"""

import argparse
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from losses_cases import (
    BACKEND,
    IGNORED,
    MODES,
    Case,
    check_agreement,
    forward_and_backward,
    keras_peer,
    ours,
    peer,
    race,
)

from masklint import losses

PADDINGS = (0.0, 0.5, 0.8)
# (batch, length, vocabulary, width); a width of 0 means ready-made logits.
SUITES = {
    "fused": [(32, 128, 8000, 256), (32, 128, 50, 256), (8, 16, 50, 32)],
    "logits": [(32, 128, 8000, 0), (32, 128, 50, 0), (8, 16, 50, 0)],
    "fit": [(16, 128, 8000, 256)],
    "other": [(32, 128, 32000, 256), (2, 150, 50257, 384), (50, 90, 700, 64), (24, 75, 10000, 0)],
}
Contenders = dict[str, Callable[[], Any]]


def loss_calls(case: Case) -> Contenders:
    labels, tensors = case.labels(), case.tensors()
    calls = {
        f"{name} {mode}": forward_and_backward(loss, mode, labels, tensors)
        for name, loss in (("peer", peer), ("ours", ours))
        for mode in MODES
    }
    for mode in MODES:
        check_agreement(calls[f"ours {mode}"](), calls[f"peer {mode}"](), case)
    return calls


def fit_steps(case: Case) -> Contenders:
    """One step of `fit`, Adam included, for an embedding, a hidden layer and the output layer."""
    labels = case.labels().astype("int32")
    inputs = np.maximum(labels, 0)

    def step(name: str, mode: str) -> Callable[[], Any]:
        body = keras.Sequential(
            [
                keras.Input((None,), dtype="int32"),
                keras.layers.Embedding(case.vocabulary, case.width),
                keras.layers.Dense(case.width, "relu"),
            ]
        )
        head = keras.layers.Dense(case.vocabulary)
        if name == "ours":
            model, loss = losses.FusedOutputModel(body, head), losses.MaskedCrossEntropy(IGNORED)
        else:
            model, loss = keras.Model(body.inputs[0], head(body.outputs[0])), keras_peer()
        model.compile("adam", loss, jit_compile=mode in ("xla", "jit"))
        return lambda: model.train_on_batch(inputs, labels)

    return {" ".join(key): step(*key) for key in itertools.product(("peer", "ours"), MODES)}


def fastest_peer(times: dict[str, float]) -> float:
    return min(times[f"peer {mode}"] for mode in MODES)


def print_rows(
    sizes: Iterable[Iterable[int]], contenders: Callable[[Case], Contenders], dtype: str
) -> None:
    """One row a size: the peer's time, then our speed-up over it for each padding and mode."""
    for batch, length, vocabulary, width in sizes:
        cells, peer_times = [], []
        for padding in PADDINGS:
            times = race(contenders(Case(batch, length, vocabulary, width, padding, dtype)))
            peer_times.append(fastest_peer(times))
            cells.append(" / ".join(f"{peer_times[-1] / times[f'ours {m}']:.2f}" for m in MODES))
        shape = [f"{batch} x {length}", f"{vocabulary:,}", str(width or "logits")]
        peer_time = f"{float(f'{np.median(peer_times):.3g}'):g}"
        print("|", " | ".join([BACKEND, *shape, peer_time, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument(
        "--size",
        type=int,
        nargs=4,
        action="append",
        metavar=("BATCH", "LENGTH", "VOCABULARY", "WIDTH"),
        help="a size of your own; WIDTH 0 means ready-made logits",
    )
    parser.add_argument("--fit", action="store_true", help="time --size as a step of fit")
    parser.add_argument("--dtype", default="float32", help="of the losses' inputs")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")

    print(f"Speed-up over the peer at {PADDINGS} padding; ours as {' / '.join(MODES)}")
    if options.size:
        print_rows(options.size, fit_steps if options.fit else loss_calls, options.dtype)
    for suite in options.suites or ([] if options.size else SUITES):
        print(suite)
        print_rows(SUITES[suite], fit_steps if suite == "fit" else loss_calls, options.dtype)


if __name__ == "__main__":
    main()
