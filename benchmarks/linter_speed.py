"""Times `masklint check` beside TorchFix, pyflakes, flake8 and ruff, in one run.

    python benchmarks/linter_speed.py --peers FOLDER TREE [TREE ...]

FOLDER holds one virtual environment for each peer, named after it. They must not share one: flake8
would load TorchFix as a plugin. Each TREE is checked with no cache. The first is also used, in a
copy, for the cached and one-file rows.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from masklint.sources.discovery import sources_in
from masklint.sources.document import Document
from masklint.sources.source import Source

MASKLINT = str(Path(sys.executable).with_name("masklint"))
DEMO = Path(__file__).parents[1] / "fixtures" / "demo"
ENOUGH_SECONDS = 100  # Of CPU time. A tool that has had this much is not called again.


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # Of all its processes. Other programs disturb this less than the clock.
    megabytes: float  # The largest resident memory of any one process.


def measure(command, folder):
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        errors.seek(0)
        said = errors.read().decode(errors="replace")
    # All of these tools exit with 1 for findings. So does a Python program that crashes.
    if process.returncode not in (0, 1) or "Traceback (most recent call last)" in said:
        sys.exit(f"{' '.join(command)} failed with status {process.returncode}:\n{said[-2000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def compare(title, folder, ours, peers, repeats, before_each=lambda: None):
    """Alternates the tools, so that a change in the machine's load meets all of them."""
    runs = {name: [] for name in ("masklint", *peers)}
    for _ in range(repeats):
        before_each()
        for name, command in {"masklint": [MASKLINT, "check", *ours], **peers}.items():
            if sum(run.cpu_seconds for run in runs[name]) < ENOUGH_SECONDS:
                runs[name].append(measure(command, folder))
    costs = {name: Cost(*map(median, zip(*own, strict=True))) for name, own in runs.items()}
    base = costs["masklint"]
    print(title)
    for name, (seconds, cpu, megabytes) in costs.items():
        print(
            f"  {name}: {seconds:.3f} s ({seconds / base.seconds:.2f}x), "
            f"CPU {cpu:.3f} s ({cpu / base.cpu_seconds:.2f}x), {megabytes:.0f} MB",
            flush=True,
        )


def export_notebooks(tree, folder):
    for number, path in enumerate(sources_in(str(tree.resolve()))):
        Path(folder, f"notebook_{number}.py").write_text(Source(Document(path)).code)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees", nargs="+", type=Path)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--trees-only", action="store_true")
    parser.add_argument("--without-torchfix", action="store_true", help="it can take minutes")
    options = parser.parse_args()
    tool = {
        name: str(options.peers.resolve() / name / "bin" / name)
        for name in ("torchfix", "pyflakes", "flake8", "ruff")
    }
    ruff = {"ruff": [tool["ruff"], "check", "--no-cache", "--isolated", "."]}
    for tree in options.trees:
        peers = {"torchfix": [tool["torchfix"], "."], "pyflakes": [tool["pyflakes"], "."]}
        if options.without_torchfix:
            del peers["torchfix"]
        with tempfile.TemporaryDirectory() as scripts:
            if not any(tree.rglob("*.py")):  # Those two cannot read notebooks.
                export_notebooks(tree, scripts)
                peers = {name: [command[0], scripts] for name, command in peers.items()}
            title = f"{tree.name}, no cache"
            compare(title, tree, ["--no-cache", "."], peers | ruff, options.repeats)
    if options.trees_only:
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MASKLINT_CACHE_DIR"] = f"{scratch}/cache"
        copy = Path(shutil.copytree(options.trees[0], f"{scratch}/tree"))
        report = subprocess.run(
            [MASKLINT, "check", "--format", "json"], cwd=copy, capture_output=True
        )
        files = sorted(copy.rglob("*.py"), key=lambda path: path.stat().st_size)
        plain = [path for path in files if b"mask" not in path.read_bytes().lower()]
        edited = {"a file without masks": plain[len(plain) // 2]}
        edited["a file with a finding"] = copy / json.loads(report.stdout)[0]["path"]
        compare("unchanged", copy, ["."], ruff, options.repeats)
        for title, path in edited.items():

            def edit(path=path):
                path.write_bytes(path.read_bytes() + b"# edited\n")

            compare(f"after an edit of {title}", copy, ["."], ruff, options.repeats, edit)
        one = str(edited["a file without masks"])
        compare(
            "one file without masks",
            copy,
            ["--no-cache", one],
            {"flake8": [tool["flake8"], one]},
            15,
        )
        torchfix = {"torchfix": [tool["torchfix"], "tagger.py"]}
        demo = shutil.copytree(DEMO, f"{scratch}/demo")
        compare(
            "one layer, its base in another file", demo, ["--no-cache", "tagger.py"], torchfix, 15
        )


if __name__ == "__main__":
    main()
