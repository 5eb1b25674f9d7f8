"""Times the losses on a GPU beside every peer that is installed, with each one's peak memory.

KERAS_BACKEND=torch python benchmarks/losses_gpu.py
"""

import argparse
import importlib.util
from collections.abc import Callable
from typing import Any

from losses_cases import (
    BACKEND,
    IGNORED,
    MODES,
    Case,
    Loss,
    check_agreement,
    forward_and_backward,
    jax_step,
    ours,
    peer,
    race,
)
from losses_speed import PADDINGS

# (batch, length, vocabulary, width), the type, and whether there is a bias.
PROBLEMS = {
    "fused": [
        ((32, 128, 32000, 256), "float32", True),
        ((32, 512, 32000, 1024), "bfloat16", True),
        ((32, 512, 32000, 1024), "bfloat16", False),
        ((16, 1024, 50257, 768), "bfloat16", False),
        ((8, 1024, 128256, 2048), "bfloat16", False),
    ],
    "logits": [
        ((32, 128, 32000, 0), "float32", False),
        ((32, 512, 32000, 0), "bfloat16", False),
    ],
    "other": [
        ((64, 64, 8000, 512), "float32", True),
        ((12, 900, 30522, 768), "float16", True),
        ((4, 2048, 151936, 896), "bfloat16", False),
    ],
}


def cut_cross_entropy(labels: Any, hidden: Any, kernel: Any) -> Any:
    """With its default, which skips blocks of the gradient that are nearly zero."""
    from cut_cross_entropy import linear_cross_entropy

    return linear_cross_entropy(hidden, kernel.T, labels, ignore_index=IGNORED)


def liger_kernel(labels: Any, hidden: Any, kernel: Any) -> Any:
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    loss = LigerFusedLinearCrossEntropyLoss(ignore_index=IGNORED)
    return loss(kernel.T, hidden.flatten(0, 1), labels.flatten())


def rivals(case: Case) -> list[Loss]:
    """Both are for torch, and Cut Cross-Entropy for half precision without a bias."""
    if BACKEND != "torch" or not case.width or case.bias:
        return []
    both = (cut_cross_entropy, liger_kernel)
    return [each for each in both if importlib.util.find_spec(each.__name__)]


def added_mebibytes(loss: Loss, call: Callable[[], Any], labels: Any, tensors: list[Any]) -> float:
    """The most device memory that a call needs beyond its inputs, gradients included."""
    if BACKEND == "torch":
        import torch

        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return float(torch.cuda.max_memory_allocated() - before) / 2**20

    plan = jax_step(loss).lower(tensors, labels).compile().memory_analysis()
    return float(plan.temp_size_in_bytes + plan.output_size_in_bytes) / 2**20


def print_rows(size: tuple[int, int, int, int], dtype: str, bias: bool, seconds: float) -> None:
    """One row a contender: milliseconds at each padding, and memory with none."""
    cases = [Case(*size, padding, dtype, bias) for padding in PADDINGS]
    tensors = cases[0].tensors()
    if BACKEND == "torch" and cases[0].width:
        # As `torch.nn.Linear` keeps it, and as the rivals need it.
        tensors[1] = tensors[1].T.contiguous().T
    contenders = {each.__name__: each for each in (ours, peer, *rivals(cases[0]))}
    times, memory = [], {}
    for case in cases:
        labels = case.labels().astype("int32" if BACKEND == "jax" else "int64")
        calls = {
            name: forward_and_backward(loss, MODES[0], labels, tensors)
            for name, loss in contenders.items()
        }
        check_agreement(calls["ours"](), calls["peer"](), case)
        times.append(race(calls, seconds))
        memory = memory or {
            name: added_mebibytes(loss, calls[name], labels, tensors)
            for name, loss in contenders.items()
        }
    for name in contenders:
        cells = [f"{each[name]:.2f} ({each[name] / each['ours']:.2f})" for each in times]
        row = [BACKEND, size, dtype, "bias" if bias else "", name, *cells, f"{memory[name]:.0f}"]
        print("|", " | ".join(map(str, row)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(PROBLEMS))
    parser.add_argument("--seconds", type=float, default=0.3, help="of timing for each padding")
    options = parser.parse_args()
    if BACKEND == "tensorflow":
        parser.error("this reads the device memory of JAX and torch only; use losses_speed.py")
    print(f"Milliseconds (and over ours) at {PADDINGS} padding; MiB added")
    for suite in options.suites or PROBLEMS:
        for problem in PROBLEMS[suite]:
            print_rows(*problem, options.seconds)


if __name__ == "__main__":
    main()
