"""Audit every case in fixtures/audit on the current backend, and time it.

KERAS_BACKEND=jax python benchmarks/audit_verdicts.py [N]

With N, only every Nth case is run.
"""

import sys
import time
import warnings
from collections import Counter
from pathlib import Path
from statistics import median

import keras

import masklint

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures" / "audit"))
from audit_cases import CASES


def main(stride=1):
    warnings.simplefilter("ignore")
    tally, seconds = Counter(), []
    for case in CASES[::stride]:
        if case.needs not in (None, keras.backend.backend()):
            continue
        keras.utils.set_random_seed(0)
        arguments, start = case.build(), time.perf_counter()
        report = masklint.audit(*arguments)
        seconds.append(time.perf_counter() - start)
        right = [(f.code, f.layer) for f in report.findings] == case.expected and not report.skipped
        tally[bool(case.expected), right] += 1
        if not right:
            print(f"{case.name}:\n{report}\n")
    bugs, correct = (tally[buggy, True] + tally[buggy, False] for buggy in (True, False))
    print(
        f"| {report.framework} | {tally[True, True]} of {bugs} "
        f"| {tally[False, False]} of {correct} | {median(seconds):.2f} s | {max(seconds):.1f} s |"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
