"""`masklint audit`: run a model and find the layer where padding changes its result."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from typing import TYPE_CHECKING

from masklint.errors import UsageError
from masklint.report import FORMATS, emit, render
from masklint.terminal import Progress, wants_colour

if TYPE_CHECKING:
    from masklint.runtime import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="model.py:build, package.module:build, or a .keras file")
    add("--data", help="model.py:sample or an .npz file (default: made up from the model's inputs)")
    add(
        "--custom-objects",
        metavar="MODULE",
        action="append",
        default=[],
        help="a file or module that defines the custom layers and losses of a .keras file",
    )
    add(
        "--pad-value",
        type=float,
        metavar="V",
        help="what inputs are padded with (default: inferred)",
    )
    add("--side", choices=("left", "right"), help="where the padding is (default: inferred)")
    add("--strict", action="store_true", help="exit with 1 on warnings too")
    add("--format", choices=FORMATS, default="text", help="how to write the report (default: text)")
    add("--output-file", metavar="FILE", help="write the report here, not to standard output")
    add("--html", metavar="FILE", help="also write a page that draws the mask's path")
    add("--verbose", action="store_true", help="show what the backend and your code print")


def run(options: argparse.Namespace) -> int:
    if not find_spec("keras") and not find_spec("tf_keras"):
        raise UsageError(
            "the audit runs your model, so it needs Keras and a backend. Run it in the environment "
            "you train in, or `pip install keras tensorflow`"
        )
    with _progress_only(options.verbose) as progress:
        from masklint.runtime import audit
        from masklint.runtime.report import text
        from masklint.runtime.subjects import loading

        progress(f"loading {options.model}")
        model = loading.load_model(options.model, options.custom_objects)
        data = loading.load_data(options.data) if options.data else ()
        report = audit(
            model, *data, pad_value=options.pad_value, side=options.side, progress=progress
        )
    if options.html:
        emit(report.to_html(), options.html)
    if options.format == "text":
        colour = not options.output_file and wants_colour(sys.stdout)
        emit(text.render(report, colour) + "\n", options.output_file)
    elif options.format == "json":
        emit(report.to_json(), options.output_file)
    else:
        emit(_for_ci(report, options), options.output_file)
    return report.exit_code(options.strict)


def _for_ci(report: Report, options: argparse.Namespace) -> str:
    """These formats hold findings only, and want a file for each."""
    for check in report.skipped:
        print(f"masklint: could not check {check.name}: {check.reason}", file=sys.stderr)
    source = options.model.rpartition(":")[0] or options.model
    path = getattr(sys.modules.get(source), "__file__", None) or source
    return render(options.format, [f._replace(path=f.path or path) for f in report.findings])


@contextmanager
def _progress_only(verbose: bool) -> Iterator[Callable[[str], None]]:
    """Keep standard output for the report, and standard error for the progress line it yields.

    TensorFlow logs from C++, some of it whatever its settings say, so descriptors are swapped.
    """
    with open(os.devnull, "w") as sink, os.fdopen(os.dup(2), "w") as terminal, Progress(0) as line:

        def show(stage: str) -> None:
            with redirect_stderr(terminal):
                line.show(stage)

        if not verbose:
            os.dup2(sink.fileno(), 2)
        try:
            with redirect_stdout(sys.stderr if verbose else sink):
                yield show
        finally:
            sys.stderr.flush()
            os.dup2(terminal.fileno(), 2)
