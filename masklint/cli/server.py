"""`masklint server`"""

import gc
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from importlib.util import find_spec

from masklint.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    # Some editors always add it.
    parser.add_argument("--stdio", action="store_true", help=SUPPRESS)


def run(options: Namespace) -> int:
    if not find_spec("pygls"):
        raise UsageError(
            "the server needs pygls. Install masklint with its `server` extra, "
            "or run `pip install pygls`"
        )
    from masklint.server.protocol import Server

    gc.freeze()  # The protocol's many classes would otherwise be scanned while the user types.
    gc.set_threshold(50_000)
    server = Server()
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:  # pygls closes what it is given.
        server.start_io(sys.stdin.buffer, output)
    return 0 if server.was_shut_down else 1
