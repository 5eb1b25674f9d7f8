"""Colour, wrapping, progress, and text that is safe to show."""

import os
import sys
import time
from functools import lru_cache
from typing import TextIO

WIDTH = 100
_STYLES = {
    "error": "1;31",
    "warning": "1;33",
    "success": "1;32",
    "note": "36",
    "bold": "1",
    "faint": "2",
    "removed": "31",
    "added": "32",
}


def wants_colour(stream: TextIO) -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb" and stream.isatty()


def paint(style: str, text: str, colour: bool) -> str:
    """`style` is a severity, another key of `_STYLES`, or empty for plain text."""
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour and style else text


@lru_cache(256)
def paragraph(heading: str, text: str, indent: int = 10) -> str:
    """`text`, made printable and wrapped, in a column to the right of its heading."""
    from textwrap import TextWrapper

    first = f"  {heading}: ".ljust(indent)
    wrapper = TextWrapper(WIDTH, first, " " * indent, break_long_words=False)
    wrapper.break_on_hyphens = False
    # Code in backticks stays on one line, so that it can be copied.
    parts = printable(text).split("`")
    parts[1:-1:2] = [code.replace(" ", "\0") for code in parts[1:-1:2]]
    return wrapper.fill("`".join(parts)).replace("\0", " ")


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
