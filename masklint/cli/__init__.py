"""The `masklint` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TextIO

from masklint import __version__
from masklint.errors import UsageError, is_disk_full

COMMANDS = {
    "check": "lint source files and notebooks (the default)",
    "audit": "run a model and find the layer where padding changes its result",
    "rule": "list the rules, or explain one",
    "server": "show findings in an editor: a language server on standard input and output",
}


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words and words[0] not in (*COMMANDS, "-h", "--help", "--version"):
        words.insert(0, "check")
    parser = argparse.ArgumentParser(
        prog="masklint", description="Find padding masks that are lost or misused."
    )
    parser.add_argument("--version", action="version", version=f"masklint {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:  # Importing only the command in use keeps start-up short.
            command = import_module(f"masklint.cli.{name}")
            command.add_arguments(subparser)
    options = parser.parse_args(words)
    try:
        status: int = command.run(options)
        sys.stdout.flush()
    except UsageError as error:
        print(f"masklint: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        _discard(sys.stdout)
        return 1
    except OSError as error:
        if not is_disk_full(error):
            raise
        _discard(sys.stdout)
        try:
            print(f"masklint: cannot write: {error.strerror}", file=sys.stderr, flush=True)
        except OSError:
            _discard(sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status


def _discard(stream: TextIO) -> None:
    """Python flushes the stream again at exit, which would print a second error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
