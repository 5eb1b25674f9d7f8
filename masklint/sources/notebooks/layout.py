"""Jupyter notebooks: their code cells, and where each cell's text lies in the JSON."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from masklint.errors import SourceError

_PUNCTUATION = re.compile(r"[\s,:]*")


def code_cells(text: str) -> dict[int, str]:
    """The source of each Python cell, by its 1-based place among all cells."""
    try:
        notebook = json.loads(text)
    except json.JSONDecodeError as error:
        message = f"cannot read this notebook: it is not valid JSON ({error.msg})"
        raise SourceError(message, error.lineno, error.colno) from None
    except RecursionError, ValueError:
        raise SourceError("not checked: the JSON nests too deeply or has a huge number") from None
    cells = _member(notebook, "cells")
    if not isinstance(cells, list):
        raise SourceError("cannot read this notebook: it has no list of cells, as format 4 does")
    language = _member(notebook, "metadata", "kernelspec", "language") or _member(
        notebook, "metadata", "language_info", "name"
    )
    if language and "python" not in str(language).lower():
        return {}
    sources = {}
    for number, cell in enumerate(cells, 1):
        is_python = _member(cell, "metadata", "vscode", "languageId") in (None, "python")
        if _member(cell, "cell_type") == "code" and is_python:
            source = _member(cell, "source") or ""
            parts = source if isinstance(source, list) else [source]
            if not all(isinstance(part, str) for part in parts):
                raise SourceError(f"cannot read this notebook: cell {number} does not hold text")
            sources[number] = "".join(map(str, parts))
    return sources


def _member(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class Member(NamedTuple):
    """A JSON value and its offsets in the notebook's text."""

    value: object
    start: int
    end: int


def _members(text: str, start: int) -> Iterator[Member]:
    """The items of the array at `start`, or the keys and values of the object there in turn."""
    decoder, position = json.JSONDecoder(), start + 1
    while True:
        gap = _PUNCTUATION.match(text, position)
        position = gap.end() if gap else position
        if text[position] in "]}":
            return
        value, end = decoder.raw_decode(text, position)
        yield Member(value, position, end)
        position = end


def _fields(text: str, start: int) -> dict[object, Member]:
    members = list(_members(text, start))
    return {key.value: value for key, value in zip(members[::2], members[1::2], strict=True)}


def source_strings(text: str) -> dict[int, list[Member]]:
    """The JSON strings that make up each cell's source, in a notebook that `code_cells` read."""
    strings = {}
    for number, cell in enumerate(_members(text, _fields(text, text.index("{"))["cells"].start), 1):
        if isinstance(cell.value, dict) and cell.value.get("source"):
            source = _fields(text, cell.start)["source"]
            is_list = isinstance(source.value, list)
            strings[number] = list(_members(text, source.start)) if is_list else [source]
    return strings


def with_cells_replaced(text: str, replacements: dict[int, str]) -> str:
    """The notebook with new source in some cells, and every other byte as it was."""
    strings, escape = source_strings(text), text.isascii()
    pieces, position = [], 0
    for number, source in sorted(replacements.items()):
        old = strings[number]
        before = text[: old[0].start].rstrip()
        if before.endswith("["):
            spelling = {part.value: text[part.start : part.end] for part in old}
            gap = "," + text[len(before) : old[0].start]
            gap = text[old[0].end : old[1].start] if len(old) > 1 else gap
            lines = re.findall(r"[^\n]*\n|[^\n]+", source)
            new = gap.join(spelling.get(x) or json.dumps(x, ensure_ascii=escape) for x in lines)
        else:
            new = json.dumps(source, ensure_ascii=escape)
        pieces += [text[position : old[0].start], new]
        position = old[-1].end
    return "".join(pieces) + text[position:]
