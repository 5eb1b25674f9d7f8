"""Times `masklint check` at a size and at ten times that size, and each format on 10,000 findings.

python benchmarks/linter_scaling.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from linter_speed import MASKLINT, measure

HEADER = "import keras\nfrom keras import layers, ops\n"


def losses(count):
    loss = "def loss_{}(costs, mask):\n    return ops.mean(costs * mask)\n"
    return HEADER + "".join(map(loss.format, range(count)))


def branches(count):
    branch = (
        "    if kind == {0}:\n        part_{0} = costs * mask\n        costs = costs + part_{0}\n"
    )
    body = "".join(map(branch.format, range(count)))
    return f"{HEADER}def loss(costs, mask, kind):\n{body}    return ops.mean(costs * mask)\n"


def inheritance(count):
    layer = "class Layer{}(Layer{}):\n    def call(self, x, mask=None):\n        return x * 2\n"
    return f"{HEADER}Layer0 = layers.Layer\n" + "".join(
        layer.format(n + 1, n) for n in range(count)
    )


def model(count):
    body = "    x = layers.Dense(4)(x)\n" * count
    start = "def build(x):\n    x = layers.Masking()(x)\n"
    return f"{HEADER}{start}{body}    return layers.GRU(4)(x * 2)\n"


GROWING = {
    "files in a tree": (500, lambda count: [losses(1)] * count),
    "lines in a file": (2000, lambda count: [losses(count // 2)]),
    "branches in a function": (300, lambda count: [branches(count)]),
    "depth of inheritance": (15, lambda count: [inheritance(count)]),
    "layers in a model": (500, lambda count: [model(count)]),
}


def timed(files, *runs):
    with tempfile.TemporaryDirectory() as folder:
        for number, code in enumerate(files):
            Path(folder, f"file_{number}.py").write_text(code)
        return [measure([MASKLINT, "check", "--no-cache", *run], folder) for run in runs]


def described(cost):
    return f"{cost.seconds:.2f} s, CPU {cost.cpu_seconds:.2f} s, {cost.megabytes:.0f} MB"


def main():
    for title, (size, make) in GROWING.items():
        cells = (
            f"{n:,}: {described(cost)}" for n in (size, size * 10) for cost in timed(make(n), ())
        )
        print(f"{title}: {'; '.join(cells)}", flush=True)
    runs = [("--format", name) for name in ("text", "json", "sarif", "github", "gitlab")]
    runs += [("--fix", "--unsafe-fixes")]
    for run, cost in zip(runs, timed([losses(100)] * 100, *runs), strict=True):
        print(f"10,000 findings, {' '.join(run)}: {described(cost)}", flush=True)
    script = "import time; t = time.perf_counter(); import masklint; print(time.perf_counter() - t)"
    seconds = float(subprocess.check_output([sys.executable, "-c", script]))
    print(f"import masklint: {seconds * 1000:.1f} ms")


if __name__ == "__main__":
    main()
