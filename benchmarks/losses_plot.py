"""Draws time against padding share on all three backends.

python benchmarks/losses_plot.py docs/images/loss-padding.png
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import matplotlib.pyplot as plt

PERCENTS = (0, 20, 40, 60, 80, 95)
WIDTHS = {"Fused with the projection": 256, "Ready-made logits": 0}
PEERS = {"tensorflow": "Keras", "jax": "optax", "torch": "F.cross_entropy"}


def measure(backend: str) -> dict[str, list[dict[str, float]]]:
    # Keras fixes its backend on import, so each backend has a process of its own.
    os.environ["KERAS_BACKEND"] = backend
    from losses_cases import Case, race
    from losses_speed import loss_calls

    return {
        title: [race(loss_calls(Case(16, 128, 8000, width, each / 100)), 0.5) for each in PERCENTS]
        for title, width in WIDTHS.items()
    }


def main(path: str) -> None:
    figure, grid = plt.subplots(2, 3, figsize=(11, 6), sharex=True, layout="constrained")
    for column, (backend, peer) in zip(grid.T, PEERS.items(), strict=True):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results = pool.submit(measure, backend).result()
        for axes, (title, races) in zip(column, results.items(), strict=True):
            for contender in races[0]:
                side, mode = contender.split()
                axes.plot(
                    PERCENTS,
                    [times[contender] for times in races],
                    color="tab:blue" if side == "ours" else "tab:gray",
                    linestyle="--" if mode == "xla" else "-",
                    marker="o",
                    markersize=3,
                    label=f"{'masklint' if side == 'ours' else peer}, {mode}",
                )
            axes.set(title=f"{title}, {backend}", ylabel="ms", ylim=(0, None))
        column[-1].set_xlabel("padding, % of positions")
        column[-1].legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
    figure.suptitle("Forward and backward on CPU: 2,048 positions, vocabulary 8,000, width 256")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main(sys.argv[1])
