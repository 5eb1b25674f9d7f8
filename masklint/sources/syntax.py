"""Parses Python text with `ast`, also where it is newer than the running interpreter."""

import ast
import re
import warnings
from contextlib import suppress

from masklint.errors import TOO_COMPLEX, SourceError

# Without one of these near the error, a newer Python would refuse the text too.
_MAY_BE_NEWER = r"(?m)\blazy\s+(import|from)|^\s*\*|[\[({]\s*\*"
_LINES_AROUND_ERROR = 3
_COMMAND = r"(?m)^([ \t]*)[!%][a-z./].*"


def parse_as_is(code: str) -> ast.Module:
    """Parse with the running Python's grammar. Raises SyntaxError."""
    if "\0" in code:
        line = code.count("\n", 0, code.index("\0")) + 1
        raise SourceError("cannot parse this file: it holds null bytes, as binary files do", line)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Invalid escapes and the like are not our concern.
            return ast.parse(code)
    except RecursionError, MemoryError:
        raise SourceError(TOO_COMPLEX) from None
    except UnicodeEncodeError as error:
        raise SourceError(f"cannot parse this file: {error.reason}") from None


def parse(text: str) -> tuple[str, ast.Module]:
    """Text that this Python can parse, with every position kept, and its tree."""
    try:
        return text, parse_as_is(text)
    except SyntaxError as error:
        failure = error
    if re.match(_COMMAND, failure.text or ""):  # Colab leaves these in a script that it exports.
        with suppress(SyntaxError):
            without_commands = re.sub(_COMMAND, r"\1pass", text)
            return without_commands, parse_as_is(without_commands)
    if _may_be_newer(text, failure):
        from masklint.sources.newer_syntax import without_newer_syntax

        code = without_newer_syntax(text)
        if code is not None:
            try:
                return code, parse_as_is(code)
            except SyntaxError as error:
                failure = error
    conflict = re.search(r"^<{7} ", text, re.MULTILINE)
    if conflict:
        line = text.count("\n", 0, conflict.start()) + 1
        raise SourceError("syntax error: this is an unresolved merge conflict", line)
    hint = " (this looks like Python 2)" if "Missing parentheses in call" in failure.msg else ""
    line = min(max(failure.lineno or 1, 1), text.count("\n") + 1)
    raise SourceError(f"syntax error: {failure.msg}{hint}", line, max(failure.offset or 1, 1))


def without_print_statements(text: str) -> str:
    """Python 2's `print x` becomes the tuple `prin, x`, which keeps every position."""
    return re.sub(r"(?<![\w.])print\b(?! *[(=>.,)\]\n])", "prin,", text)


def parse_python_2(text: str) -> tuple[str, ast.Module] | None:
    """Reads `print` and mixed indents, which most old scripts fail on, in text that has failed."""
    code = without_print_statements(text)
    if code != text:
        with suppress(SourceError):
            return parse(code)
    if "\t" in code:
        with suppress(SourceError):
            return parse(re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(), code))
    return None


def first_line(statement: ast.stmt) -> int:
    """A definition begins at its first decorator."""
    first: ast.expr | ast.stmt = [*getattr(statement, "decorator_list", ()), statement][0]
    return first.lineno


def _may_be_newer(text: str, failure: SyntaxError) -> bool:
    """Asking LibCST takes long, and an editor sends text that does not parse at most keystrokes."""
    if "too many" in failure.msg:  # Nested brackets or indents, which no Python accepts.
        return False
    first = max((failure.lineno or 1) - 1 - _LINES_AROUND_ERROR, 0)
    last = max(failure.lineno or 1, failure.end_lineno or 1) + _LINES_AROUND_ERROR
    near = "\n".join(line[:1000] for line in text.split("\n")[first:last])
    return re.search(_MAY_BE_NEWER, near) is not None
