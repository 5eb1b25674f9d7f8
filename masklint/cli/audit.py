"""`masklint audit`: run a model and find the layer where padding changes its result."""

import argparse
import inspect
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from importlib.util import find_spec
from itertools import tee
from typing import TYPE_CHECKING, Any

from masklint.catalogue import linter_codes
from masklint.cli.audit_script import Outcome, Show, audit_script
from masklint.errors import UsageError
from masklint.report import FORMATS, emit, render
from masklint.sources.files import replace_file
from masklint.sources.settings import SettingsFinder
from masklint.terminal import Progress, wants_colour

if TYPE_CHECKING:
    from masklint.runtime import Report
    from masklint.runtime.subjects.loading.stops import Stop

_DESCRIPTION = """Find the layer where padding changes a model's result. THIS RUNS YOUR CODE.
A script or notebook runs as Python would run it, up to its first `fit` or training step. That
model is audited on that data. Nothing is trained, and nothing after that point runs."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = _DESCRIPTION
    parser.usage = "%(prog)s TARGET [OPTIONS] [-- SCRIPT ARGUMENTS]"
    add = parser.add_argument
    add(
        "target",
        metavar="TARGET",
        help="train.py or train.ipynb; file.py:name or module:name for a model, a function that "
        "builds one, or a function of a batch; or a .keras file",
    )
    add(
        "--at",
        type=_call,
        metavar="CALL[:N]",
        help="where to stop a script: fit, evaluate or predict, or a later one such as fit:2",
    )
    add("--data", help="for a target that is no script: file.py:sample or an .npz file")
    add(
        "--custom-objects",
        metavar="MODULE",
        action="append",
        default=[],
        help="a file or module that defines the custom layers and losses of a .keras file",
    )
    add(
        "--pad-value",
        type=_numbers,
        metavar="V",
        help="what inputs are padded with: a number, nan, or a vector such as 0,0,1 "
        "(default: inferred)",
    )
    add("--side", choices=("left", "right"), help="where the padding is (default: inferred)")
    add(
        "--ignore",
        metavar="CODE[:LAYER]",
        action="append",
        default=[],
        help="accept a finding, such as MSK404:pool. It is still listed",
    )
    add("--repair", metavar="FILE", help="save a mended copy of the model as this .keras file")
    add("--strict", action="store_true", help="exit with 1 on warnings too")
    add("--format", choices=FORMATS, default="text", help="how to write the report (default: text)")
    add("--output-file", metavar="FILE", help="write the report here, not to standard output")
    add("--html", metavar="FILE", help="also write a page that draws the mask's path")
    add("--verbose", action="store_true", help="show what the backend and your code print")
    _keep_script_arguments(parser)


def _keep_script_arguments(parser: argparse.ArgumentParser) -> None:
    """What follows `--` is the script's. argparse loses it if one of our options comes between."""
    parse = parser.parse_known_args

    def parse_ours(words: Sequence[str], namespace: Any = None) -> Any:
        end = words.index("--") if "--" in words else len(words)
        options, unknown = parse(words[:end], namespace)
        if unknown and _is_script(options.target):
            parser.error(f"put the script's own arguments after `--`: -- {' '.join(unknown)}")
        options.arguments = list(words[end + 1 :])
        return options, unknown

    vars(parser)["parse_known_args"] = parse_ours


def _call(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"(fit|evaluate|predict)(?::([1-9]\d{0,5}))?", text)):
        raise argparse.ArgumentTypeError(f"expected fit, evaluate, predict or fit:2, not {text!r}")
    return found[1], int(found[2] or 1)


def _numbers(text: str) -> float | list[float]:
    try:
        numbers = [float(part) for part in text.strip("[]() ").split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number, nan or 0,0,1, not {text!r}") from None
    return numbers if len(numbers) > 1 else numbers[0]


def _is_script(target: str) -> bool:
    return target.lower().endswith((".py", ".ipynb"))


def run(options: argparse.Namespace) -> int:
    _check(options)
    configured = SettingsFinder(linter_codes(), {})(os.getcwd()).audit_ignore
    options.ignore = [*configured, *(e for given in options.ignore for e in given.split(","))]
    options.repair = options.repair and os.path.abspath(options.repair)
    from masklint.runtime.ignoring import Ignored
    from masklint.runtime.report import text

    Ignored(options.ignore)  # A misspelt entry is refused before the user's code runs.
    if _is_script(options.target):
        with Progress(0) as line:
            report, refusal = audit_script(options, line.show)
    else:
        with _progress_only(options.verbose) as show:
            report, refusal = examine(_load(options, show), options, show)
    if options.html:
        emit(report.to_html(), options.html)
    if options.format == "text":
        colour = not options.output_file and wants_colour(sys.stdout)
        emit(text.render(report, colour) + "\n", options.output_file)
    elif options.format == "json":
        emit(report.to_json(), options.output_file)
    else:
        emit(_for_ci(report, options), options.output_file)
    if refusal:
        raise UsageError(refusal)
    if options.repair:
        print(f"masklint: wrote the mended model to {options.repair}", file=sys.stderr)
        return 0
    return report.exit_code(options.strict)


def _check(options: argparse.Namespace) -> None:
    target, is_script = options.target, _is_script(options.target)
    if not any(map(find_spec, ("keras", "tf_keras"))) and not find_spec("numpy"):
        raise UsageError(
            "the audit runs your model, so it needs Keras and a backend. Run it in the environment "
            "you train in, or `pip install keras tensorflow`"
        )
    if is_script and (options.data or options.custom_objects):
        raise UsageError(
            f"a script brings its own model and data. To audit a model that {target} defines, "
            f"name the function that builds it, as in {target}:build"
        )
    if not is_script and (options.at or options.arguments):
        raise UsageError("--at and arguments after `--` are for a script or a notebook")
    if options.repair and not options.repair.endswith(".keras"):
        raise UsageError(f"--repair writes a .keras file, not {options.repair}")
    if options.repair and os.path.lexists(options.repair):
        raise UsageError(f"{options.repair} exists, and --repair overwrites nothing")


def _load(options: argparse.Namespace, show: Show) -> Stop:
    from masklint.runtime.subjects.loading import files
    from masklint.runtime.subjects.loading.stops import Stop

    show(f"loading {options.target}")
    thing = files.load_model(options.target, options.custom_objects)
    if not (is_function := files.is_function(thing)):
        data = files.load_data(options.data) if options.data else ()
    elif options.data:
        data = files.load_arguments(options.data, thing)
    else:
        raise UsageError(f"{options.target} is a function of a batch. Pass one with --data")
    return Stop("", options.target, lambda: (thing, data), is_function)


def examine(stop: Stop, options: argparse.Namespace, show: Show) -> Outcome:
    """Audit what a target has led to, and repair it if that is asked for."""
    import numpy as np

    from masklint.runtime import repair
    from masklint.runtime.auditor import Options, audit_function, audit_model

    thing, data = stop.load()
    value = options.pad_value
    hints: dict[str, Any] = {"side": options.side, "ignore": options.ignore, "progress": show}
    hints["pad_value"] = np.array(value, "float32") if isinstance(value, list) else value
    if stop.is_function:
        if options.repair:
            raise UsageError("--repair mends a Keras model, not a function or a training loop")
        return audit_function(thing, *data, **hints), ""
    x, y, sample_weight = (*data, None, None, None)[:3]
    settings = replace(Options.of(**hints), **stop.settings)
    x, again = tee(x) if options.repair and isinstance(x, Iterator) else (x, x)
    report = audit_model(thing, (x, y, sample_weight), settings)[0]
    try:
        if options.repair:
            _save(repair(thing, again, y, sample_weight, **hints), options.repair)
    except UsageError as error:
        return report, str(error)
    return report, ""


def _save(model: Any, path: str) -> None:
    """Unwrapped, since `save` is turned off in a script that has reached its `fit`."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            draft = os.path.join(folder, "mended.keras")
            inspect.unwrap(type(model).save)(model, draft)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(draft, "rb") as file:
                replace_file(path, file.read())
    except Exception as error:
        raise UsageError(f"cannot write {path}: {error}") from error


def _for_ci(report: Report, options: argparse.Namespace) -> str:
    """These formats hold findings only, and want a file for each."""
    for check in report.skipped:
        print(f"masklint: could not check {check.name}: {check.reason}", file=sys.stderr)
    source = options.target if _is_script(options.target) else options.target.rpartition(":")[0]
    source = source or options.target
    path = getattr(sys.modules.get(source), "__file__", None) or source
    return render(options.format, [f._replace(path=f.path or path) for f in report.findings])


@contextmanager
def _progress_only(verbose: bool) -> Iterator[Show]:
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
