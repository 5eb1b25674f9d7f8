"""`# masklint: ignore[MSK101] -- reason`, `# masklint: ignore-file[...]` and `# noqa: MSK101`."""

import io
import re
import tokenize
from contextlib import suppress
from typing import NamedTuple

from masklint.finding import Finding, Span
from masklint.sources.source import Source

_MAX_REACH = 30  # Lines of comments and decorators.
# A directive in quotes is prose. Its reason runs to the end, or up to another tool's comment.
_DIRECTIVE = re.compile(
    r"""(?<![`'"])#[ \t]*(?:masklint:[ \t]*ignore(?P<file>-file)?(?![\w-])[ \t]*"""
    r"(?:\[(?P<codes>[^\]#]*)\]?)?[ \t]*"
    r"(?P<reason>[^#](?:(?!#[ \t]*(?:[a-z][\w-]*:|(?i:noqa|nosec)\b)).)*)?"
    r"|(?i:noqa):[ \t]*(?P<noqa>[A-Z]+\d+(?:[, \t]+[A-Z]+\d+)*))"
)


class Suppression(NamedTuple):
    span: Span  # The directive with its reason.
    codes: tuple[str, ...]  # Empty for every code.
    line: int | None  # The line it speaks for, or None for the whole file.
    is_noqa: bool
    is_removable: bool = False  # Whether deleting the span leaves no half of a comment behind.

    def covers(self, finding: Finding) -> bool:
        place = finding.span
        return (not self.codes or finding.code in self.codes) and (
            self.line is None
            or (place.cell == self.span.cell and place.line <= self.line <= place.end_line)
        )


def read_suppressions(source: Source) -> list[Suppression]:
    if "masklint:" not in source.code and "MSK" not in source.code:
        return []
    found = []
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(source.code).readline):
            if token.type == tokenize.COMMENT:
                matches = _DIRECTIVE.finditer(token.string)
                found += [_suppression(source, token.start, match) for match in matches]
    return [suppression for suppression in found if suppression.codes or not suppression.is_noqa]


def _suppression(source: Source, start: tuple[int, int], match: re.Match[str]) -> Suppression:
    line, column = start
    first = column + match.start()
    span = source.span(line, first, line, first + len(match[0].rstrip()))
    if match["noqa"]:
        return Suppression(span, tuple(re.findall(r"\bMSK\d+", match["noqa"])), span.line, True)
    # A comment on a line of its own speaks for the next line of code.
    following = source.lines[line - 1 : line + _MAX_REACH]
    below = next((n for n, text in enumerate(following) if text.lstrip()[:1] not in "#@"), 0)
    codes = tuple((match["codes"] or "").replace(",", " ").split())
    is_mid_sentence = match.start() > 0 and not (match["reason"] or "--").startswith("--")
    may_run_on = bool(match["reason"]) and "".join(following[1:2]).lstrip().startswith("#")
    speaks_for = None if match["file"] else span.line + below
    return Suppression(span, codes, speaks_for, False, not (is_mid_sentence or may_run_on))
