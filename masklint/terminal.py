"""Colour, progress, and text that is safe to show."""

from __future__ import annotations

import os
import sys
import time
from typing import TextIO


def wants_colour(stream: TextIO) -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb" and stream.isatty()


def printable(text: str) -> str:
    """Spell out control characters, so that a name or a line of source cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + ("es" if noun[-1] == "x" else "s")
    return f"{number:,} {noun if number == 1 else plural}"


class Progress:
    """One line on standard error, if that is a terminal and the work takes a while."""

    def __init__(self, delay: float = 0.5) -> None:
        self._next = time.monotonic() + delay if sys.stderr.isatty() else float("inf")
        self._shown = False

    def __enter__(self) -> Progress:
        return self

    def show(self, text: str) -> None:
        if time.monotonic() >= self._next:
            self._next, self._shown = time.monotonic() + 0.1, True
            print(f"\r\x1b[K{printable(text)[:79]}", end="", file=sys.stderr, flush=True)

    def __exit__(self, *exception: object) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
