"""Checks one file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from importlib import import_module
from types import ModuleType

from masklint.analysis.classes import Classes, Lineage, has_odd_declaration
from masklint.analysis.findings import LayerClass
from masklint.analysis.outline import Class, Module, Scope
from masklint.analysis.project import Modules, Project
from masklint.analysis.releases import implied_versions
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Trace
from masklint.analysis.triage import Triage
from masklint.analysis.values import Steps
from masklint.catalogue import rule_modules
from masklint.errors import TOO_COMPLEX, SourceError
from masklint.finding import Finding, Span
from masklint.linter.job import Job, Outcome, internal_error
from masklint.linter.suppressing import without_suppressed
from masklint.sources.versions import Versions, describe


@cache
def _rules(codes: tuple[str, ...], entry: str) -> dict[str, ModuleType]:
    names = rule_modules()
    rules = {
        code: import_module(f"masklint.rules.{names[code]}") for code in codes if code in names
    }
    return {code: rule for code, rule in rules.items() if hasattr(rule, entry)}


def check_file(job: Job, modules: Modules, triage: bool = True) -> Outcome:
    project, is_shared = Project(modules, job.roots), modules.has(job.path)
    module = project.load(job.path)
    if isinstance(module, SourceError):
        findings = [_unreadable(module, None)]
    else:
        findings = _Checker(job, module, project, triage).findings()
    if not is_shared:  # Most files are imported by none, and memory that is reused is faster.
        modules.forget(job.path)
    own = (finding._replace(path=job.path) for finding in findings if finding.code in job.codes)
    return Outcome(sorted(own, key=_place), project.files)


def _place(finding: Finding) -> tuple[int, Span, str]:
    return finding.span.cell or 0, finding.span, finding.code


def _unreadable(error: SourceError, module: Module | None) -> Finding:
    line, column = error.line, error.column
    span = module.source.span(line, 0, line, 0) if module else Span(line, column, line, column)
    return Finding("MSK001", "error", str(error), span=span)


class _Checker:
    def __init__(self, job: Job, module: Module, project: Project, triage: bool) -> None:
        self._job, self._module, self._classes = job, module, Classes(project)
        self._clues: dict[Scope, set[Clue]] | None = {} if triage else None
        self._found: dict[tuple[str, Span], Finding] = {}
        self._is_complete = not module.source.bad_cells

    def findings(self) -> list[Finding]:
        module, source = self._module, self._module.source
        self._add(self._guarded("masklint", module, self._triage))
        for scope in (module, *module.scopes):
            if isinstance(scope, Class):
                self._add(self._guarded("masklint", scope, partial(self._check_class, scope)))
            elif self._clues is None or self._clues.get(scope):
                self._add(self._guarded("masklint", scope, partial(self._check_flow, scope)))
        self._add(
            Finding("MSK001", "error", message, span=span) for message, span in source.bad_cells
        )
        found = without_suppressed(self._found.values(), source, self._job.codes, self._is_complete)
        return [
            finding._replace(
                scope=module.scope_at(source.line_of(finding.span)).qualified_name,
                excerpt=source.document.excerpt(finding.span),
            )
            for finding in found
        ]

    def _triage(self) -> list[Finding]:
        if self._clues is not None:
            self._clues = Triage(self._module, self._classes).clues()
        return []

    def _add(self, findings: Iterable[Finding]) -> None:
        """A place can be reached from several functions. It is reported once, at its worst."""
        for finding in findings:
            before = self._found.get((finding.code, finding.span))
            if before is None or (before.severity, finding.severity) == ("warning", "error"):
                self._found[finding.code, finding.span] = finding

    def _guarded(
        self, code: str, scope: Scope, check: Callable[[], Iterable[Finding]]
    ) -> list[Finding]:
        try:
            return [finding if finding.code else finding._replace(code=code) for finding in check()]
        except SourceError as error:
            failure = _unreadable(error, self._module)
        except (RecursionError, MemoryError):
            failure = _unreadable(SourceError(TOO_COMPLEX, scope.line), self._module)
        except Exception as error:
            span = self._module.source.span(scope.line, 0, scope.line, 0)
            failure = internal_error(self._job.path, f"{code} failed: {error!r}")._replace(
                span=span
            )
        self._is_complete = False
        return [failure]

    def _check_class(self, outline: Class) -> Iterator[Finding]:
        if not has_odd_declaration(outline):
            return
        lineage = self._classes.of(outline)
        if lineage.is_layer:
            layer = LayerClass(lineage, cache(partial(self._output_steps, lineage)), self._versions)
            for code, rule in _rules(self._job.codes, "check_class").items():
                yield from self._guarded(code, outline, partial(rule.check_class, layer))

    def _output_steps(self, lineage: Lineage) -> Steps:
        call = lineage.method("call")
        return self._trace(call, self._versions[-1])[0].output.steps if call else Steps.UNTRACKED

    def _check_flow(self, scope: Scope) -> Iterator[Finding]:
        rules = {
            code: rule
            for code, rule in _rules(self._job.codes, "check").items()
            if self._clues is None or any(wanted <= self._clues[scope] for wanted in rule.CLUES)
        }
        if not rules:
            return
        by_version: dict[str, list[Finding]] = {}
        for version in self._versions:
            trace, version_mattered = self._trace(scope, version)
            checks = (self._guarded(c, scope, partial(r.check, trace)) for c, r in rules.items())
            by_version[version] = [finding for findings in checks for finding in findings]
            if not version_mattered:
                break
        yield from _across_versions(by_version)

    def _trace(self, scope: Scope, version: str) -> tuple[Trace, bool]:
        from masklint.analysis.entry import trace_of  # Imports LibCST, which most runs never need.

        return trace_of(scope, self._classes, version, self._versions)

    @cached_property
    def _versions(self) -> Versions:
        """The project's versions of Keras, narrowed by what this file imports."""
        implied = implied_versions(self._module)
        return tuple(version for version in self._job.versions if version in implied) or implied


def _across_versions(by_version: dict[str, list[Finding]]) -> Iterator[Finding]:
    """A finding that holds on only some of the versions is a warning that names them."""
    places: dict[tuple[str, Span], dict[str, Finding]] = {}
    for version, findings in by_version.items():
        for finding in findings:
            places.setdefault((finding.code, finding.span), {}).setdefault(version, finding)
    for seen in places.values():
        finding = max(seen.values(), key=lambda one: one.severity == "warning")
        if len(seen) < len(by_version):
            message = f"{finding.message} (on {describe(tuple(seen))})"
            finding = finding._replace(severity="warning", message=message)
        yield finding
