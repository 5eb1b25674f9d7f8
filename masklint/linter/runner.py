"""Takes a list of files to their findings, through the cache."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache

from masklint.catalogue import linter_codes
from masklint.errors import TOO_COMPLEX
from masklint.finding import Finding
from masklint.linter.job import UNCHECKED, Job
from masklint.sources.dependencies.requirements import Release, declared_releases
from masklint.sources.discovery import Roots
from masklint.sources.files import digest
from masklint.sources.releases import parse_version, versions_of
from masklint.sources.settings import Settings
from masklint.sources.store import Store


def jobs_for(
    files: Sequence[str], settings_of: Callable[[str], Settings], named: Sequence[str] = ()
) -> list[Job]:
    """`named` are the paths that the user gave."""
    roots = Roots(named)
    releases: dict[str, list[Release]] = {}

    @cache
    def codes(settings: Settings) -> tuple[str, ...]:
        return tuple(code for code in linter_codes() if _is_on(code, settings))

    @cache
    def job_in(folder: str) -> Job:
        settings = settings_of(folder)
        if settings.keras_version:
            versions = parse_version(settings.keras_version)
        else:
            versions = versions_of(declared_releases(folder, releases))
        imports, root = roots.for_imports(folder, settings), roots.searched_from(folder)
        return Job("", imports, codes(settings), versions, root)

    return [Job(file, *job_in(os.path.dirname(file))[1:]) for file in files]


def _is_on(code: str, settings: Settings) -> bool:
    """A file that was not checked must not pass for clean, whatever is selected."""
    if code in UNCHECKED:
        return settings._replace(select=("", *settings.select)).enables(code)
    return settings.enables(code)


def lint(
    jobs: Sequence[Job], store: Store, use_cache: bool, progress: Callable[[int], None]
) -> list[Finding]:
    stored = None
    if use_cache:
        from masklint.linter.cache import Cache

        stored = Cache(store)
    found: dict[str, list[Finding]] = {}
    if stored:
        answers = ((job.path, stored.get(job.path, _context(job[1:]))) for job in jobs)
        found = {path: findings for path, findings in answers if findings is not None}
    remaining = [job for job in jobs if job.path not in found]
    if remaining:
        from masklint.linter.workers import check_all  # A run from the cache needs no analysis.

        with closing(check_all(remaining, store)) as outcomes:
            for job, (findings, files) in outcomes:
                found[job.path] = findings
                progress(len(found))
                if stored and files.get(job.path) and not any(map(_may_pass, findings)):
                    stored.put(job.path, _context(job[1:]), files, findings)
    if stored:
        stored.save()
    return [finding for job in jobs for finding in found[job.path]]


def _may_pass(finding: Finding) -> bool:
    """A crash or a lack of memory says nothing about the next run."""
    return finding.code == "MSK003" or finding.message == TOO_COMPLEX


@cache
def _context(settings: tuple[object, ...]) -> str:
    return digest(ascii(settings).encode())
