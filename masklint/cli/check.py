"""`masklint check`"""

import atexit
import gc
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from masklint import report
from masklint.catalogue import linter_codes
from masklint.errors import UsageError, is_disk_full
from masklint.finding import Finding
from masklint.linter.job import COLLECT_EVERY, UNCHECKED, Job
from masklint.linter.review import Review
from masklint.linter.runner import jobs_for, lint
from masklint.sources.discovery import discover, is_excluded
from masklint.sources.files import MAX_NOTEBOOK_SIZE, relative, replace_file
from masklint.sources.releases import parse_version
from masklint.sources.settings import SettingsFinder, check_codes
from masklint.sources.store import Store
from masklint.terminal import Progress, counted, printable, wants_colour


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders (default: .)")
    add("--format", choices=report.FORMATS, default="text", help="the report's format")
    add("--output-file", metavar="FILE", help="write the report there")
    add("--select", action="append", metavar="CODES", help="run only these codes or prefixes")
    add("--ignore", action="append", metavar="CODES", help="leave out these codes or prefixes")
    add("--exclude", action="append", metavar="PATTERNS", help="leave out these files and folders")
    add("--force-exclude", action="store_true", help="leave them out even when they are named")
    add("--strict", action="store_true", help="fail on warnings too")
    add("--pedantic", action="store_true", help="also report layers that do no harm here")
    add("--fix", action="store_true", help="apply the fixes that cannot change a result")
    add("--unsafe-fixes", action="store_true", help="with --fix or --diff: also those that do")
    add("--diff", action="store_true", help="print the fixes as a patch, and write nothing")
    add("--baseline", metavar="FILE", help="report only the findings that are not in it")
    add("--write-baseline", metavar="FILE", help="record today's findings there")
    add("--keras-version", metavar="X.Y", help="default: the project's declared dependency")
    add("--stdin-filename", metavar="NAME", help="check standard input as if it were this file")
    add("--no-cache", action="store_true", help="neither read nor write the cache")


def run(options: Namespace) -> int:
    gc.set_threshold(COLLECT_EVERY)
    atexit.register(gc.freeze)  # Spares the collections that Python makes as it exits.
    if options.write_baseline and (options.fix or options.diff):
        raise UsageError("--write-baseline cannot go with --fix or --diff; fix first, then record")
    settings_of, store = SettingsFinder(linter_codes(), _overrides(options)), Store()
    if options.stdin_filename or "-" in options.paths:
        files = _from_standard_input(options, settings_of, store)
    else:
        files = discover(options.paths or ["."], settings_of, _listed(options.exclude))
    jobs = jobs_for(files, settings_of, options.paths)
    review = Review(settings_of, "" if options.write_baseline else options.baseline)
    for folder in (os.getcwd(), *{os.path.dirname(file) for file in files}):
        review.baseline_of(os.path.join(folder, ""))  # A bad one should stop the run at once.
    findings = _lint(jobs, store, options)
    if options.write_baseline:
        findings = _write_baseline(options.write_baseline, review.shown(findings), jobs)
        if not findings:
            return 0
    if options.diff:
        return _fix(jobs, findings, review, store, options)
    is_unwritten = options.fix and _fix(jobs, findings, review, store, options) == 2
    if options.fix and any(finding.fix for finding in findings):
        findings = _lint(jobs, Store(), options)
    shown = review.shown(findings)
    colour = not options.output_file and wants_colour(sys.stdout)
    report.emit(report.render(options.format, shown, colour, store.read), options.output_file)
    sys.stdout.flush()
    _say_stale(review, findings, jobs)
    if options.format in ("text", "concise") or options.output_file:
        _say_summary(review, findings, shown, len(jobs))
    return int(is_unwritten or any(map(review.fails, shown)))


def _from_standard_input(
    options: Namespace, settings_of: SettingsFinder, store: Store
) -> list[str]:
    if options.paths not in ([], ["-"]):
        raise UsageError("standard input cannot be checked together with other paths")
    if options.fix or options.write_baseline:
        raise UsageError("--fix and --write-baseline need saved files, not standard input")
    path = os.path.abspath(options.stdin_filename or "stdin.py")
    store.changed(path, sys.stdin.buffer.read(MAX_NOTEBOOK_SIZE + 1))
    options.no_cache = True
    is_forced = settings_of(os.path.dirname(path)).force_exclude
    return [] if is_forced and is_excluded(path, settings_of, _listed(options.exclude)) else [path]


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
    given = ("force_exclude", "strict", "pedantic", "keras_version")
    return overrides | {name: getattr(options, name) for name in given if getattr(options, name)}


def _lint(jobs: Sequence[Job], store: Store, options: Namespace) -> list[Finding]:
    with Progress() as progress:
        return lint(
            jobs,
            store,
            not options.no_cache,
            lambda done: progress.show(f"Checked {done} of {len(jobs)} files"),
        )


def _write_baseline(path: str, findings: list[Finding], jobs: Sequence[Job]) -> list[Finding]:
    """Returns the findings that no baseline can park."""
    from masklint.linter.baseline import Baseline

    total = Baseline(path, must_exist=False).write(findings, jobs)
    _say(f"{path} now holds {counted(total, 'finding')}.")
    unchecked = [finding for finding in findings if finding.code in UNCHECKED]
    if unchecked:
        _say("A baseline cannot park code that was not checked. Mend it, or exclude its file:")
    return unchecked


def _fix(
    jobs: Sequence[Job], findings: list[Finding], review: Review, store: Store, options: Namespace
) -> int:
    """Returns 2 if a file could not be written, else 1 if any had something to fix."""
    from masklint.linter.fixes import Fixer, diff

    fixer, findings = Fixer(options.unsafe_fixes, review.shown, store), review.shown(findings)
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
                store.changed(job.path)
            fixed, files = fixed + mended.fixed, files + 1
        except BrokenPipeError:
            raise
        except OSError as error:
            if is_disk_full(error) and options.diff:
                raise
            if is_disk_full(error):
                raise UsageError(f"{name} is left as it was: {error.strerror}") from None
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


def _say_stale(review: Review, findings: list[Finding], jobs: Sequence[Job]) -> None:
    stale = list(review.stale(findings, jobs))
    if stale:
        _say(
            f"The baseline has {counted(len(stale), 'stale entry')}; --write-baseline clears them:"
        )
        for entry in stale[:10]:
            _say(f"  {entry.path}: {entry.code} {entry.scope}".rstrip())


def _say_summary(review: Review, findings: list[Finding], shown: list[Finding], files: int) -> None:
    errors = sum(finding.severity == "error" for finding in shown)
    hidden = sum(map(review.is_hidden, findings))
    parked = len(findings) - hidden - len(shown)
    found = f"{counted(errors, 'error')} and {counted(len(shown) - errors, 'warning')}"
    text = f"{f'Found {found}' if shown else 'No findings'} in {counted(files, 'file')}"
    text += f" ({parked:,} more in the baseline)." if parked else "."
    _say(text + (f" `masklint rule {shown[0].code}` explains a code." if shown else ""))
    if hidden:
        layers = counted(hidden, "layer")
        _say(f"Not shown: {layers} where a dropped mask does no harm today. --pedantic lists them.")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
