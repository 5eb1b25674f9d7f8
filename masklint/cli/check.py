"""`masklint check`"""

from __future__ import annotations

import atexit
import gc
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from masklint import report
from masklint.catalogue import linter_codes
from masklint.errors import UsageError
from masklint.finding import Finding
from masklint.linter.job import COLLECT_EVERY, Job
from masklint.linter.runner import jobs_for, lint
from masklint.sources.discovery import discover
from masklint.sources.files import relative, replace_file
from masklint.sources.settings import Settings, SettingsFinder, check_codes
from masklint.sources.versions import parse_version
from masklint.terminal import Progress, counted, printable, wants_colour

if TYPE_CHECKING:
    from masklint.linter.baseline import Baseline


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", default=["."], metavar="PATH", help="files and folders (default: .)")
    add("--format", choices=report.FORMATS, default="text", help="the report's format")
    add("--output-file", metavar="FILE", help="write the report there")
    add("--select", action="append", metavar="CODES", help="run only these codes or prefixes")
    add("--ignore", action="append", metavar="CODES", help="leave out these codes or prefixes")
    add("--exclude", action="append", metavar="PATTERNS", help="leave out these files and folders")
    add("--force-exclude", action="store_true", help="leave them out even when they are named")
    add("--strict", action="store_true", help="fail on warnings too")
    add("--fix", action="store_true", help="apply the fixes that cannot change a result")
    add("--unsafe-fixes", action="store_true", help="with --fix or --diff: also those that do")
    add("--diff", action="store_true", help="print the fixes as a patch, and write nothing")
    add("--baseline", metavar="FILE", help="report only the findings that are not in it")
    add("--write-baseline", metavar="FILE", help="record today's findings there")
    add("--keras-version", metavar="X.Y", help="default: the project's declared dependency")
    add("--no-cache", action="store_true", help="neither read nor write the cache")


def run(options: Namespace) -> int:
    gc.set_threshold(COLLECT_EVERY)
    atexit.register(gc.freeze)  # Spares the collections that Python makes as it exits.
    settings_of = SettingsFinder(linter_codes(), _overrides(options))
    files = discover(options.paths, settings_of, _listed(options.exclude))
    settings = settings_of(os.getcwd())
    if not settings.folder:
        settings = settings_of(os.path.abspath(options.paths[0]))
    baseline = _baseline(options, settings)
    jobs = jobs_for(files, settings_of)
    findings = _lint(jobs, options)
    if baseline and options.write_baseline:
        total = counted(baseline.write(findings, jobs), "finding")
        _say(f"{options.write_baseline} now holds {total}.")
        findings = [finding for finding in findings if finding.code == "MSK003"]
        if not findings:
            return 0
    if options.diff:
        return _fix(jobs, findings, baseline, options)
    is_unwritten = options.fix and _fix(jobs, findings, baseline, options) == 2
    findings = _lint(jobs, options) if options.fix and any(f.fix for f in findings) else findings
    new = baseline.new(findings) if baseline else findings
    _report(new, options)
    if baseline and not options.write_baseline:
        _say_stale(baseline, findings, jobs)
    if options.format == "text" or options.output_file:
        _say(_summary(new, len(findings) - len(new), len(jobs)))
    return int(is_unwritten or any(settings.strict or f.severity == "error" for f in new))


def _listed(given: Sequence[str] | None) -> tuple[str, ...]:
    return tuple(part.strip() for text in given or () for part in text.split(",") if part.strip())


def _overrides(options: Namespace) -> dict[str, object]:
    overrides: dict[str, object] = {}
    for name in ("select", "ignore"):
        if codes := _listed(getattr(options, name)):
            check_codes(codes, linter_codes(), f"--{name}")
            overrides[name] = codes
    if options.keras_version:
        parse_version(options.keras_version)
    given = ("force_exclude", "strict", "keras_version")
    return overrides | {name: getattr(options, name) for name in given if getattr(options, name)}


def _baseline(options: Namespace, settings: Settings) -> Baseline | None:
    if options.write_baseline and (options.fix or options.diff):
        raise UsageError("--write-baseline cannot go with --fix or --diff; fix first, then record")
    configured = settings.baseline and os.path.join(settings.folder, settings.baseline)
    path = options.write_baseline or (configured if options.baseline is None else options.baseline)
    if not path:
        return None
    from masklint.linter.baseline import Baseline

    return Baseline(path, must_exist=not options.write_baseline)


def _lint(jobs: Sequence[Job], options: Namespace) -> list[Finding]:
    with Progress() as progress:
        return lint(
            jobs,
            not options.no_cache,
            lambda done: progress.show(f"Checked {done} of {len(jobs)} files"),
        )


def _fix(
    jobs: Sequence[Job], findings: list[Finding], baseline: Baseline | None, options: Namespace
) -> int:
    """Returns 2 if a file could not be written, else 1 if any had something to fix."""
    from masklint.linter.fixes import Fixer, diff

    fixer = Fixer(options.unsafe_fixes, baseline.new if baseline else list)
    fixable = {finding.path for finding in findings if fixer.applies(finding)}
    fixed = files = failures = 0
    for job in jobs:
        mended = fixer.mend(job) if job.path in fixable else None
        if mended is None:
            continue
        name = relative(job.path, os.getcwd())
        try:
            if options.diff:
                _show_patch(diff(mended, name))
            else:
                replace_file(job.path, mended.after.raw, expected=mended.before.raw)
            fixed, files = fixed + mended.fixed, files + 1
        except BrokenPipeError:
            raise
        except OSError as error:
            _say(f"masklint: {name} is left as it was: {error.strerror}")
            failures += 1
    verb = "Would fix" if options.diff else "Fixed"
    _say(f"{verb} {counted(fixed, 'finding')} in {counted(files, 'file')}.")
    withheld = sum(bool(finding.fix) and not fixer.applies(finding) for finding in findings)
    if options.diff and withheld:
        _say(f"--unsafe-fixes would add {counted(withheld, 'fix')}.")
    return 2 if failures else int(files > 0)


def _show_patch(patch: bytes) -> None:
    if sys.stdout.isatty():
        lines = patch.decode(errors="replace").expandtabs(4).splitlines()
        patch = "".join(f"{printable(line)}\n" for line in lines).encode()
    sys.stdout.buffer.write(patch)
    sys.stdout.buffer.flush()


def _report(findings: list[Finding], options: Namespace) -> None:
    if options.format == "text" and not options.output_file and wants_colour(sys.stdout):
        from masklint.report.text import render

        report.emit(render(findings, colour=True), None)
    else:
        report.emit(report.render(options.format, findings), options.output_file)
    sys.stdout.flush()


def _say_stale(baseline: Baseline, findings: list[Finding], jobs: Sequence[Job]) -> None:
    stale = baseline.stale(findings, jobs)
    if stale:
        _say(
            f"The baseline has {counted(len(stale), 'stale entry')}; --write-baseline clears them:"
        )
        for entry in stale[:10]:
            _say(f"  {entry.path}: {entry.code} {entry.scope}".rstrip())


def _summary(findings: list[Finding], parked: int, files: int) -> str:
    errors = sum(finding.severity == "error" for finding in findings)
    found = f"{counted(errors, 'error')} and {counted(len(findings) - errors, 'warning')}"
    text = f"{f'Found {found}' if findings else 'No findings'} in {counted(files, 'file')}"
    text += f" ({parked:,} more in the baseline)." if parked else "."
    return text + (f" `masklint rule {findings[0].code}` explains a code." if findings else "")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
