"""Applies suppression comments, and reports those that suppress nothing."""

from collections.abc import Collection, Iterable

from masklint.catalogue import linter_codes
from masklint.errors import nearest
from masklint.finding import Edit, Finding, Fix
from masklint.linter.suppressions import Suppression, read_suppressions
from masklint.sources.source import Source


def without_suppressed(
    findings: Iterable[Finding], source: Source, codes: Collection[str], is_complete: bool
) -> list[Finding]:
    """`is_complete` says that every enabled rule ran on all of the file."""
    suppressions = read_suppressions(source)
    by_line: dict[int | None, list[Suppression]] = {}
    for suppression in suppressions:
        by_line.setdefault(suppression.line, []).append(suppression)
    used: dict[Suppression, set[str]] = {suppression: set() for suppression in suppressions}

    def is_kept(finding: Finding) -> bool:
        lines = (None, *range(finding.span.line, finding.span.end_line + 1))
        covering = [s for line in lines for s in by_line.get(line, ()) if s.covers(finding)]
        for suppression in covering:
            used[suppression].add(finding.code)
        return not covering

    kept = list(filter(is_kept, findings))
    for suppression in suppressions if is_complete else ():
        unused = _unused(suppression, used[suppression], codes, source)
        if unused and (not suppression.codes or is_kept(unused)):
            kept.append(unused)
    return kept


def _unused(
    suppression: Suppression, used: set[str], enabled: Collection[str], source: Source
) -> Finding | None:
    known = linter_codes()
    unknown = [code for code in suppression.codes if code not in known]
    idle = [code for code in suppression.codes if code in enabled and code not in {*used, "MSK002"}]
    if unknown:
        message = f"no rule has the code {unknown[0]!r}; did you mean {nearest(unknown[0], known)}?"
        return Finding("MSK002", "warning", message, span=suppression.span)
    if not (idle or (not suppression.codes and not used and set(enabled) == set(known))):
        return None
    message = f"this comment suppresses no {' or '.join(idle) or 'finding'}"
    can_go = len(idle) == len(suppression.codes) and suppression.is_removable
    fix = _removal(suppression, source) if can_go else None
    return Finding(
        "MSK002", "warning", message, span=suppression.span, advice="Delete it.", fix=fix
    )


def _removal(suppression: Suppression, source: Source) -> Fix:
    span, lines = suppression.span, source.document.lines(suppression.span.cell)
    before, after = (
        lines[span.line - 1][: span.column - 1],
        lines[span.line - 1][span.end_column - 1 :],
    )
    if after.strip():  # Another comment follows.
        span = span._replace(end_column=span.end_column + len(after) - len(after.lstrip()))
    elif before.strip() or span.line == len(lines):
        span = span._replace(
            column=len(before.rstrip()) + 1, end_column=span.end_column + len(after)
        )
    else:
        span = span._replace(column=1, end_line=span.line + 1, end_column=1)
    return Fix("Delete the comment", (Edit(span, ""),), safe=True)
