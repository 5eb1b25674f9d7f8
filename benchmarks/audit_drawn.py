"""Audit models drawn from a grammar, and compare each verdict with what running the model shows.

KERAS_BACKEND=torch python benchmarks/audit_drawn.py [COUNT [FIRST_SEED]]
"""

import sys
import time
import warnings
from collections import Counter
from pathlib import Path
from statistics import median
from unittest.mock import patch

import masklint

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures" / "audit"))
from drawn_models import draw, judge


# Cures come after the verdict, and would take most of the time.
@patch("masklint.runtime.investigation.treat", lambda *_: None)
def main(count=2000, first=0):
    warnings.simplefilter("ignore")
    tally, seconds = Counter(), []
    for seed in range(first, first + count):
        drawn, start = draw(seed), time.process_time()
        try:
            report = masklint.audit(drawn.model, drawn.x, drawn.y)
        except masklint.errors.UsageError as error:
            verdict, details = "refused", [str(error)]
        else:
            seconds.append(time.process_time() - start)
            verdict = judge(drawn, report)
            details = [f.message for f in report.findings] + [c.reason for c in report.skipped]
        tally[verdict] += 1
        if verdict not in ("passed", "found"):
            print(f"{verdict}: seed {seed} ({drawn.description}) {details[:1]}", flush=True)
    print(dict(tally), f"median {median(seconds):.2f} CPU seconds")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
