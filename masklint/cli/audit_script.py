"""Audit a script in a process of its own, which ends where the script would begin to train.

An exception could not stop it: `except` and `finally` blocks would run, and might save a model.
"""

import argparse
import json
import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, NoReturn

import masklint
from masklint.errors import SourceError, UsageError
from masklint.sources.document import Document
from masklint.sources.notebooks.ipython import as_python

if TYPE_CHECKING:
    from masklint.runtime import Report
    from masklint.runtime.subjects.loading.stops import Stop

Show = Callable[[str], None]
Outcome = tuple["Report", str]  # With the reason why a repair was refused, if it was.
Examine = Callable[["Stop", argparse.Namespace, Show], Outcome]

# The working folder leaves the path, as when Python runs a script.
_START = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]]; "
    "from masklint.cli.audit import examine; from masklint.cli.audit_script import serve; "
    "sys.path.pop(); serve(examine, sys.argv[2])"
)
_LAST_LINES = 4
_SIGN_OF_CODE = re.compile(r"=|\w[(\[]|\bimport\b")


def audit_script(options: argparse.Namespace, show: Show) -> Outcome:
    if not os.path.isfile(options.target):
        raise UsageError(f"no such file: {options.target}")
    home = os.path.dirname(os.path.dirname(masklint.__file__))
    command = [sys.executable, "-c", _START, home, json.dumps(vars(options))]
    environment = {"MPLBACKEND": "Agg", **os.environ}  # A plot's window would wait to be closed.
    with tempfile.TemporaryFile() as log:
        errors = None if options.verbose else log
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, env=environment
        ) as process:
            try:
                kind, content = _last_message(process, show)
            finally:
                process.kill()
        if kind == "report":
            outcome: Outcome = content
            return outcome
        raise UsageError(content + _last_lines(log) * (kind == "ended"))


def _last_message(process: subprocess.Popen[bytes], show: Show) -> tuple[str, Any]:
    assert process.stdout is not None
    with suppress(EOFError):
        while (message := pickle.load(process.stdout))[0] == "stage":
            show(message[1])
        return message[0], message[1]
    return "ended", f"the script's process ended with status {process.wait()} before any verdict"


def _last_lines(log: IO[bytes]) -> str:
    """A script that exits has often said why, as `argparse` does."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
    lines = log.read().decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
    return ". The last it wrote:" * bool(lines) + "".join(f"\n  {line}" for line in lines)


def serve(examine: Examine, settings: str) -> NoReturn:
    """The script's process. It sends its stages, and then a report or an error, as pickles."""
    options, folder = argparse.Namespace(**json.loads(settings)), os.getcwd()
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2 if options.verbose else os.open(os.devnull, os.O_WRONLY), 1)

    def send(kind: str, content: Any) -> None:
        pickle.dump((kind, content), channel)
        channel.flush()

    def finish(produce: Callable[[], Outcome]) -> NoReturn:
        try:
            message = "report", produce()
        except BaseException as error:
            has_exited = isinstance(error.__cause__, SystemExit)
            if options.verbose and not has_exited:
                traceback.print_exception(error.__cause__ or error)
            text = str(error) if isinstance(error, UsageError) else f"the audit stopped: {error!r}"
            message = "ended" if has_exited else "error", text  # type: ignore[assignment]
        try:
            for worker in multiprocessing.active_children():
                worker.terminate()
            with suppress(Exception):
                sys.stdout.flush()
                sys.stderr.flush()
            send(*message)
        finally:
            os._exit(0)

    def audited(stop: Stop) -> Outcome:
        with suppress(ValueError):  # The script's own handlers may save a model too.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
        report, refusal = examine(stop, options, lambda stage: send("stage", stage))
        report.inferred.insert(0, f"the model and data are from the {stop.kind} at {stop.place}")
        for cause in report.causes:  # The script may have moved to another folder.
            if path := cause.finding.path:
                cause.finding = cause.finding._replace(path=_seen_from(folder, path))
        return report, refusal

    def whole_script() -> Outcome:
        from masklint.runtime.subjects.loading.script import run_script

        send("stage", f"running {options.target}")
        uses = run_script(
            options.target,
            read_parts(options.target),
            options.arguments,
            options.at and tuple(options.at),
            lambda stop: finish(lambda: audited(stop)),
        )
        # A first `predict` may well be of one row, with no padding.
        outcomes = (audited(stop) for stop in uses)
        first = next(outcomes)
        return first if first[0].layers else next((o for o in outcomes if o[0].layers), first)

    finish(whole_script)


def _seen_from(folder: str, path: str) -> str:
    whole = os.path.abspath(path)
    return os.path.relpath(whole, folder) if whole.startswith(folder + os.sep) else whole


def read_parts(path: str) -> dict[int | None, str]:
    """A script's text, or a notebook's cells without their magics and shell lines."""
    try:
        document = Document(path)
    except SourceError as error:
        raise UsageError(f"{path}: {error}") from None
    if not document.is_notebook:
        return {None: document.text(None)}
    return {cell: _cell_as_python(document.text(cell)) for cell in document.parts}


def _cell_as_python(text: str) -> str:
    code = as_python(text).code
    try:
        compile(code, "", "exec", dont_inherit=True)
    except SyntaxError, ValueError:
        code = as_python(text, forgiving=True).code
        # A remark in a code cell has never run, and nothing can depend on it.
        return code if _SIGN_OF_CODE.search(code) else "\n"
    return code
