"""Turns a notebook cell into plain Python, line for line.

IPython's own transformer moves lines and takes longer to import than a whole run. A test compares
the two.
"""

import re
from typing import NamedTuple

# These cell magics run their body as Python; any other hands it to something else.
_PYTHON_CELL_MAGICS = ("capture", "debug", "prun", "python", "python3", "time", "timeit")
_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*%%(?!\w+\?)(\w*)")
_MAY_BE_SPECIAL = re.compile(r"\n[ \t\f]*[%!?,;/]|=[ \t]*[%!]|\?\n")
_FIRST_PROMPT = r"[ \t]*>>>[ \t]?|(?:\[nav\] |\[ins\] | )?In \[\d+\]: "
_HAS_PROMPT = re.compile(rf"\n(?:{_FIRST_PROMPT}|[ \t]*\.{{3,}}:)")
_PROMPT = re.compile(rf"{_FIRST_PROMPT}|[ \t]*\.{{3,}}: ?|[ \t]*\.\.\.(?:[ \t]|$)")
_INDENT = re.compile(r"(?:[ \t]*(?:#.*)?\n)*([ \t]*)")
_ESCAPE = re.compile(r"[%!?,;/]")
_AUTOMAGIC = re.compile(
    r"[%!?,;/]|(?:cat|cd|conda|cp|env|ls|matplotlib|mkdir|mv|pip|rm|run|time|timeit)"
    r"[ \t]+(?:[\w~$]|[-./][\w./-])"
)
_TIMED = re.compile(r"%time[ \t]+(?=[A-Za-z_])")
_BLANKS = re.compile(r"[ \t\f]*")
_REST_OF_COMMAND = re.compile(r"(?:.*\\\n)*.*")
_TOKEN = re.compile(
    r'''"""(?:[^"\\]|\\[\s\S]|"(?!""))*(?:"""|\Z) | \'\'\'(?:[^'\\]|\\[\s\S]|'(?!''))*(?:\'\'\'|\Z)
      | "(?:[^"\\\n]|\\[\s\S])*" | '(?:[^'\\\n]|\\[\s\S])*' | \#.* | \\\n
      | (?P<open>[(\[{]) | (?P<close>[)\]}])
      | (?P<assigned>(?<![=!<>])=[ \t]*(?=[%!]))
      | (?P<help>\?$)
      | (?P<end>\n|\Z)''',
    re.VERBOSE | re.MULTILINE,
)


class Cell(NamedTuple):
    code: str  # One line longer than the cell: a line is added on top.
    shifts: dict[int, int]  # How many characters were taken off the front of a line of `code`.


def as_python(text: str, forgiving: bool = False) -> Cell:
    """With `forgiving`, prompts and bare commands such as `pip install` are taken out too.

    Those can look like Python, so ask for it only when the cell does not parse without.
    """
    shifts: dict[int, int] = {}
    text = f"\n{text}"
    if forgiving and _HAS_PROMPT.search(text):
        text = _without_prefixes(text, _PROMPT, shifts)
    cell_magic = _CELL_MAGIC.match(text)
    if cell_magic and cell_magic[1] not in _PYTHON_CELL_MAGICS:
        return Cell("\n" * text.count("\n"), {})
    if cell_magic:
        text = _without_line(text, cell_magic.end())
    indent = _matched(_INDENT, text, 0)[1]
    if indent and forgiving:  # IPython 8 also accepts a cell in which only some lines are indented.
        text, indent = _without_prefixes(text, re.compile(indent), shifts), ""
    if forgiving or _MAY_BE_SPECIAL.search(f"{text}\n"):
        text = _without_commands(text, forgiving, shifts)
    return Cell(f"if 1:{text}" if indent and text.strip() else text, shifts)


def _matched(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    found = pattern.match(text, position)
    assert found, "the pattern also matches the empty string"
    return found


def _without_line(text: str, position: int) -> str:
    rest = text[position:].partition("\n")
    return text[: text.rfind("\n", 0, position) + 1] + rest[1] + rest[2]


def _without_prefixes(text: str, prefix: re.Pattern[str], shifts: dict[int, int]) -> str:
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if found := prefix.match(line):
            lines[index], shifts[index] = line[found.end() :], shifts.get(index, 0) + found.end()
    return "\n".join(lines)


def _without_commands(text: str, forgiving: bool, shifts: dict[int, int]) -> str:
    """Replaces each magic, shell command and request for help with a statement that is idle."""
    pieces, position, line = [], 0, 0
    while position < len(text):
        start = _matched(_BLANKS, text, position).end()
        pieces.append(text[position:start])
        timed = None if forgiving else _TIMED.match(text, start)
        if timed:  # What is timed is often the call of `fit`, so it is kept.
            shifts[line] = shifts.get(line, 0) + timed.end() - start
            start = timed.end()
        statement, end = _statement(text, start, _AUTOMAGIC if forgiving else _ESCAPE)
        breaks = text.count("\n", start, end)
        pieces += [statement, "\n" * (breaks - statement.count("\n")), text[end : end + 1]]
        position, line = end + 1, line + breaks + 1
    return "".join(pieces)


def _statement(text: str, start: int, command: re.Pattern[str]) -> tuple[str, int]:
    """The statement at `start` as Python, and where it ends in `text`."""
    if command.match(text, start):
        return "pass", _matched(_REST_OF_COMMAND, text, start).end()
    depth = 0
    for token in _TOKEN.finditer(text, start):
        kind = token.lastgroup
        depth = max(depth + (kind == "open") - (kind == "close"), 0)
        if depth:
            continue
        if kind == "assigned":
            end = _matched(_REST_OF_COMMAND, text, token.end()).end()
            return f"{text[start : token.end()]}_()", end
        if kind == "help":
            return "pass", token.end()
        if kind == "end":
            return text[start : token.start()], token.start()
    return text[start:], len(text)
