"""Time the audit from the command line, and as layers and rows of data grow tenfold.

python benchmarks/audit_scale.py [command] [layers] [rows]
"""

import subprocess
import sys
import time
import tracemalloc
import warnings
from pathlib import Path
from statistics import median

import keras
import numpy as np
from keras import layers

import masklint

REVIEWS = Path(__file__).parents[1] / "fixtures" / "audit" / "reviews.py"
STEPS = 64


def seconds(action, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return median(times)


def megabytes(action):
    """The peak of what Python and NumPy allocate."""
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def residual_model(count, buggy=False):
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(100, 16, mask_zero=True)(ids)
    for block in range((count - 2) // 3):
        drops_mask = buggy and block == count // 6
        mix = layers.Conv1D(16, 1) if drops_mask else layers.Dense(16)
        x = layers.LayerNormalization()(layers.Add()([x, mix(x)]))
    model = keras.Model(ids, layers.GlobalAveragePooling1D()(x))
    model.compile("adam", "mse")
    return model


def data(rows):
    rng = np.random.default_rng(0)
    real = np.arange(STEPS) < rng.integers(4, STEPS + 1, (rows, 1))
    return rng.integers(1, 100, real.shape, "int32") * real, rng.random((rows, 16), "float32")


def command():
    def run(*arguments):
        return seconds(lambda: subprocess.run([sys.executable, *arguments], capture_output=True))

    print(f"import keras: {run('-c', 'import keras'):.1f} s")
    for name in ("build", "build_mended"):
        took = run("-m", "masklint", "audit", f"{REVIEWS}:{name}", "--data", f"{REVIEWS}:sample")
        print(f"masklint audit reviews.py:{name}: {took:.1f} s")


def measure(label, model, batch):
    def audit():
        return masklint.audit(model, *batch)

    report = audit()
    page = f"{1000 * seconds(report.to_html):.0f} ms, {len(report.to_html()) / 1000:,.0f} kB"
    found = ", ".join(finding.code for finding in report.findings) or "none"
    print(
        f"| {label} | {seconds(audit):.2f} s | {megabytes(audit):.1f} MB | {page} | {found} |",
        flush=True,
    )


def more_layers():
    for buggy in (False, True):
        for count in (50, 500):
            measure(f"{count} layers{', one bug' * buggy}", residual_model(count, buggy), data(32))


def more_rows():
    for rows in (100_000, 1_000_000):
        measure(f"{rows:,} rows", residual_model(5), data(rows))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"command": command, "layers": more_layers, "rows": more_rows}
    for part in sys.argv[1:] or parts:
        parts[part]()
