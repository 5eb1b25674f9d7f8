"""Checks one file."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from importlib import import_module
from types import ModuleType

from masklint.analysis.facts.tensors import Fate
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import Excuse, LayerClass, Report, Suspicion, Witness
from masklint.analysis.index.classes import Classes, Lineage, has_odd_declaration
from masklint.analysis.index.outline import Class, Module, Scope
from masklint.analysis.index.project import Modules, Project
from masklint.analysis.keras.implied import implied_versions
from masklint.analysis.neighbours import is_unit_test
from masklint.analysis.triage import Triage
from masklint.catalogue import rule_modules
from masklint.errors import TOO_COMPLEX, SourceError
from masklint.finding import Finding, Note, Span
from masklint.linter.job import Job, Outcome, internal_error
from masklint.linter.suppressing import without_suppressed
from masklint.sources.releases import Release, Versions, describe, in_use

_Place = tuple[str, Span]  # A code, and where it is reported.


@cache
def _rules(codes: tuple[str, ...], entry: str) -> dict[str, ModuleType]:
    names = rule_modules()
    rules = {
        code: import_module(f"masklint.rules.{names[code]}") for code in codes if code in names
    }
    return {code: rule for code, rule in rules.items() if hasattr(rule, entry)}


def check_file(job: Job, modules: Modules, triage: bool = True) -> Outcome:
    project, is_shared = Project(modules, job.roots, job.root), modules.has(job.path)
    module = project.load(job.path)
    if isinstance(module, SourceError):
        findings = [_unreadable(module, None)]
    else:
        findings = _Checker(job, module, project, triage).findings()
        if error := module.source.python_3_error:
            findings = _behind(_unreadable(error, None), findings, job)
    if not is_shared:  # Most files are imported by none, and memory that is reused is faster.
        modules.forget(job.path)
    own = (finding._replace(path=job.path) for finding in findings if finding.code in job.codes)
    return Outcome(sorted(own, key=_order), project.files)


def _order(finding: Finding) -> tuple[int, Span, str]:
    return finding.span.cell or 0, finding.span, finding.code


def _unreadable(error: SourceError, module: Module | None) -> Finding:
    line, column = error.line, error.column
    span = module.source.span(line, 0, line, 0) if module else Span(line, column, line, column)
    return Finding("MSK001", "error", str(error), span=span)


def _behind(unreadable: Finding, findings: list[Finding], job: Job) -> list[Finding]:
    """Python 2 is read only roughly, so what it seems to hold is listed and not reported."""
    hidden = sorted((f for f in findings if f.code in job.codes and not f.harmless), key=_order)
    if not hidden:
        return []
    notes = tuple(Note(job.path, one.span, f"{one.code}: {one.message}") for one in hidden)
    advice = "Port the file to Python 3, and lint it again. Or list it under `exclude`."
    severity = min(one.severity for one in hidden)
    return [unreadable._replace(severity=severity, notes=notes, advice=advice)]


class _Checker:
    def __init__(self, job: Job, module: Module, project: Project, uses_triage: bool) -> None:
        self._job, self._module, self._uses_triage = job, module, uses_triage
        self._classes = Classes(project)
        self._triage = Triage(module, self._classes)
        self._found: dict[_Place, Finding] = {}
        self._suspicions: dict[_Place, Suspicion] = {}
        self._excuses: dict[_Place, Excuse] = {}
        self._failed: set[str] = set()  # A rule that has failed on this file is not run again.
        self._followed: set[Scope] = set()
        self._is_complete = not module.source.bad_cells

    def findings(self) -> list[Finding]:
        module, source = self._module, self._module.source
        for scope in (module, *module.scopes):
            check = self._check_class if isinstance(scope, Class) else self._check_if_promising
            self._guarded("masklint", scope, partial(check, scope))
        self._guarded("masklint", module, self._check_callers)
        for place, suspicion in self._suspicions.items():
            is_excused = self._excuses.get(place, Excuse.NONE) >= suspicion.needs
            if not is_excused or suspicion.is_kept:
                self._add(suspicion.finding._replace(harmless=is_excused))
        for message, span in source.bad_cells:
            self._add(Finding("MSK001", "error", message, span=span))
        found = without_suppressed(self._found.values(), source, self._job.codes, self._is_complete)
        return [
            finding._replace(
                scope=module.scope_at(source.line_of(finding.span)).qualified_name,
                excerpt=source.document.excerpt(finding.span),
            )
            for finding in found
        ]

    def _add(self, finding: Finding) -> None:
        """A place can be reached from several functions. It is reported once, at its worst."""
        before = self._found.get((finding.code, finding.span))
        if (
            before is None
            or (before.severity, finding.severity) == ("warning", "error")
            or (finding.fix and not before.fix and finding.severity == before.severity)
        ):
            self._found[finding.code, finding.span] = finding

    def _guarded(
        self, code: str, scope: Scope, check: Callable[[], Iterable[Report] | None]
    ) -> list[Report]:
        """Runs a check. If it fails, that is a finding, and the other checks go on."""
        line = scope.line if scope.module is self._module else 1
        try:
            return list(check() or ())
        except RecursionError, MemoryError:
            self._add(_unreadable(SourceError(TOO_COMPLEX, line), self._module))
        except Exception as error:
            failure = internal_error(self._job.path, f"{code} failed: {error!r}")
            self._add(failure._replace(span=self._module.source.span(line, 0, line, 0)))
        self._is_complete = False
        self._failed.add(code)
        return []

    def _check_class(self, outline: Scope) -> None:
        if not (isinstance(outline, Class) and has_odd_declaration(outline)):
            return
        lineage = self._classes.of(outline)
        if lineage.is_layer:
            layer = LayerClass(
                lineage, cache(partial(self._fate_of_steps, lineage)), self._versions
            )
            for code, rule in _rules(self._job.codes, "check_class").items():
                for report in self._guarded(code, outline, partial(rule.check_class, layer)):
                    if isinstance(report, Finding):
                        self._add(report._replace(code=code))

    def _fate_of_steps(self, lineage: Lineage) -> Fate:
        call = lineage.method("call")
        return (
            self._trace(call, self._versions[-1]).output.timeline.fate if call else Fate.UNTRACKED
        )

    def _check_if_promising(self, scope: Scope) -> None:
        if not self._uses_triage or self._triage.is_worth_following(scope):
            self._check_flow(scope)

    def _check_callers(self) -> None:
        """Follows the code that uses this file, where that can confirm or excuse a finding."""
        triage, module = self._triage, self._module
        wanted: dict[Module, set[str]] = {}
        for name in sorted({one.callers_of for one in self._suspicions.values()} - {""}):
            for user in (module, *triage.neighbours.callers_of(name)):
                wanted.setdefault(user, set()).add(name)
        if triage.follows_data:
            for user in triage.neighbours.importers:
                if not is_unit_test(user):  # Its data is made up, and each test builds the model.
                    names = triage.neighbours.names_leading_here(user)
                    wanted.setdefault(user, set()).update(names)
        for user, names in wanted.items():
            for scope in triage.users_of(names, user):
                if scope not in self._followed:
                    self._guarded("masklint", scope, partial(self._check_flow, scope))

    def _check_flow(self, scope: Scope) -> None:
        self._followed.add(scope)
        by_release: dict[Release, dict[_Place, Finding | Suspicion]] = {}
        done: list[Trace] = []
        for release in in_use(self._versions):
            like = next((one for one in done if one.keras.answers_like(release)), None)
            if like is None:
                done.append(self._trace(scope, release))
            by_release[release] = (
                by_release[like.keras.release] if like else self._reports(done[-1])
            )
        for place, report in _across_releases(by_release):
            if isinstance(report, Finding):
                self._add(report)
            elif place not in self._suspicions:
                self._suspicions[place] = report

    def _reports(self, trace: Trace) -> dict[_Place, Finding | Suspicion]:
        found: dict[_Place, Finding | Suspicion] = {}
        for code, rule in _rules(self._job.codes, "check").items():
            if code in self._failed:
                continue
            may_report = trace.scope.module is self._module or hasattr(rule, "ACROSS_FILES")
            for report in self._guarded(code, trace.scope, partial(rule.check, trace)):
                if isinstance(report, Witness):
                    before = self._excuses.get((code, report.span), report.excuse)
                    self._excuses[code, report.span] = min(before, report.excuse)
                elif may_report and _finding_of(report).path in ("", self._module.path):
                    finding = _finding_of(report)._replace(code=code)
                    earlier = found.get((code, finding.span))
                    if earlier is None or finding.severity < _finding_of(earlier).severity:
                        found[code, finding.span] = _with_finding(report, finding)
        return found

    def _trace(self, scope: Scope, release: Release) -> Trace:
        from masklint.analysis.interpreter.entry import trace_of  # Many runs follow nothing.

        return trace_of(scope, self._triage, release, self._versions)

    @cached_property
    def _versions(self) -> Versions:
        """The project's versions of Keras, narrowed by this file's own code."""
        implied = implied_versions(self._module)
        return tuple(version for version in self._job.versions if version in implied) or implied


def _finding_of(report: Finding | Suspicion) -> Finding:
    return report if isinstance(report, Finding) else report.finding


def _with_finding(report: Finding | Suspicion, finding: Finding) -> Finding | Suspicion:
    return finding if isinstance(report, Finding) else report._replace(finding=finding)


def _across_releases(
    by_release: dict[Release, dict[_Place, Finding | Suspicion]],
) -> Iterator[tuple[_Place, Finding | Suspicion]]:
    """A finding that holds on only some of the releases is a warning that names them."""
    for place in {place: None for reports in by_release.values() for place in reports}:
        seen = {release: found[place] for release, found in by_release.items() if place in found}
        report = max(seen.values(), key=lambda one: _finding_of(one).severity == "warning")
        if len(seen) < len(by_release):
            finding = _finding_of(report)
            message = f"{finding.message} (on {describe(tuple(seen))})"
            report = _with_finding(report, finding._replace(severity="warning", message=message))
        yield place, report
