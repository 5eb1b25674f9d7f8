"""Lints losses and models drawn from a grammar, and compares the findings with running them.

    python benchmarks/linter_generated.py [losses|models] [--count 2000] [--first-seed 0]

A program is a bug if more padding changes its result. A fix is wrong if the code then raises, gives
another value on data with no padding, or still depends on padding while no finding is left.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from functools import partial
from hashlib import sha256
from importlib.metadata import version
from inspect import getsource
from itertools import count, islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures" / "generated"))

from judging import judge, results_of
from loss_grammar import draw_loss, run_loss
from model_grammar import draw_model, run_model

KINDS = {"losses": (draw_loss, run_loss), "models": (draw_model, run_model)}


def remembered(known, program, run, code):
    key = sha256(repr((code, vars(program), getsource(run))).encode()).hexdigest()[:20]
    if key not in known:
        known[key] = results_of(program, run, code)
    return known[key]


def show(seed, judged):
    print(f"\n# Seed {seed}: {', '.join(judged.complaints)}\n{judged.code}", end="")
    for finding in judged.findings:
        print(f"# {finding.span.line}: {finding.severity} {finding.code}: {finding.message}")
    if "wrong fix" in judged.complaints:
        print(f"# After the fix:\n{judged.fixed}", end="")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), metavar="KIND")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=0, help="print this many of each complaint")
    parser.add_argument("--results", type=Path, help="a file that keeps the runs' results")
    options = parser.parse_args()
    has_results = options.results and options.results.exists()
    known = json.loads(options.results.read_text()) if has_results else {}
    size, keras_version = len(known), version("keras")
    for kind in options.kinds:
        draw, run = KINDS[kind]
        totals = Counter()
        with tempfile.TemporaryDirectory() as folder:
            programs = ((seed, draw(seed)) for seed in count(options.first_seed))
            verdicts = (
                (seed, judge(one, partial(remembered, known, one, run), folder, keras_version))
                for seed, one in programs
            )
            for seed, judged in islice((pair for pair in verdicts if pair[1]), options.count):
                totals.update(judged.complaints, bugs=judged.is_bug, fixed=bool(judged.fixed))
                if any(totals[complaint] <= options.show for complaint in judged.complaints):
                    show(seed, judged)
        bugs = totals["bugs"]
        print(
            f"{options.count} {kind}: {1 - totals['missed'] / bugs:.1%} of {bugs} bugs found; of "
            f"{options.count - bugs} correct ones, {totals['false error']} get an error and "
            f"{totals['false warning']} a warning; {totals['wrong fix']} of {totals['fixed']} "
            f"fixes are wrong; {totals['triage']} differ with triage off; {totals['crash']} crash",
            flush=True,
        )
    if options.results and len(known) > size:
        options.results.write_text(json.dumps(known))


if __name__ == "__main__":
    main()
