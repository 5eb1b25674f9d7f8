"""How much resident memory one forward and backward pass of the fused loss adds, on Linux.

KERAS_BACKEND=torch python benchmarks/losses_memory.py
"""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from losses_cases import BACKEND, MODES, Case, forward_and_backward, ours, peer

CASE = Case(batch=32, length=128, vocabulary=32000, width=256, padding=0)


def mebibytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024


def added_peak(name: str, mode: str) -> float:
    loss = {"ours": ours, "peer": peer}[name]
    # A small problem first, so that loading the backend's compiler and kernels is not counted.
    warm_up = Case(4, 128, 300, 8, 0)
    forward_and_backward(loss, mode, warm_up.labels(), warm_up.tensors())()
    step = forward_and_backward(loss, mode, CASE.labels(), CASE.tensors())
    # Resets the process's high-water mark.
    Path("/proc/self/clear_refs").write_text("5")
    before = mebibytes("VmRSS")
    for _ in range(3):
        step()
    return mebibytes("VmHWM") - before


def in_fresh_process(name: str, mode: str) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(added_peak, name, mode).result()


if __name__ == "__main__":
    print("| Backend | Mode | Peer, MiB | Ours, MiB | Share |")
    for mode in MODES:
        theirs, mine = in_fresh_process("peer", mode), in_fresh_process("ours", mode)
        print(f"| {BACKEND} | {mode} | {theirs:.0f} | {mine:.0f} | {mine / theirs:.2f} |")
