"""Keeps the findings of the open files up to date. It knows nothing of the protocol."""

import os
from functools import partial

from masklint.catalogue import linter_codes
from masklint.errors import UsageError
from masklint.finding import Finding
from masklint.linter.job import Job, Outcome
from masklint.linter.review import Review
from masklint.linter.runner import jobs_for
from masklint.linter.sieve import Sieve
from masklint.linter.workers import check_batch, with_deep_stack
from masklint.server.buffers import Buffers, as_saved, parses
from masklint.server.disk import Watch, WatchedStore
from masklint.sources.discovery import is_excluded
from masklint.sources.files import ancestors
from masklint.sources.settings import SettingsFinder


class Session:
    def __init__(self) -> None:
        self.store = WatchedStore()
        self.open: dict[str, Buffers] = {}  # By path. The file edited last comes last.
        self.findings: dict[str, list[Finding]] = {}
        self._sieve = Sieve(self.store)
        self._outcomes: dict[str, tuple[Job, Outcome]] = {}
        self._unreported: set[str] = set()
        self.forget_settings()

    def forget_settings(self) -> None:
        self._settings_of = SettingsFinder(linter_codes(), {})
        self._settings_files = Watch()
        self._review: Review | None = None
        self._jobs: dict[str, Job | None] = {}
        self._unreported.update(self.open)

    def edit(self, path: str, buffers: Buffers, is_saved: bool) -> None:
        """What is saved is checked as it stands, so that a syntax error is reported then."""
        before = {buffer.uri: buffer for buffer in self.open.pop(path, {}).values()}
        for cell, buffer in buffers.items():
            old = None if is_saved else before.get(buffer.uri)
            if old and (
                old.text == buffer.text or not with_deep_stack(partial(parses, buffer.text, cell))
            ):
                buffer.checked = old.checked
        self.open[path] = buffers
        self._unreported.add(path)
        self._replace(path, as_saved({cell: buffer.checked for cell, buffer in buffers.items()}))

    def close(self, path: str) -> None:
        for known in (self.open, self.findings, self._outcomes, self._jobs):
            known.pop(path, None)
        self._unreported.discard(path)
        self._replace(path, None)

    def _replace(self, path: str, unsaved: bytes | None) -> None:
        self.store.changed(path, unsaved)
        self._sieve.forget(path)

    def look_at_disk(self) -> None:
        for path in self.store.changed_on_disk():
            if path not in self.open:
                self._replace(path, None)
        if self._settings_files.changed():
            self.forget_settings()

    def next_due(self) -> str | None:
        """An open file whose findings may have changed."""
        return next(filter(self.is_due, reversed(self.open)), None)

    def is_due(self, path: str) -> bool:
        return path in self._unreported or not self._is_current(path)

    def _is_current(self, path: str) -> bool:
        files = self._outcomes[path][1].files if path in self._outcomes else {}
        return all(self.store.digest_of(key) == then for key, then in files.items())

    def check(self, path: str) -> None:
        """Brings `findings` up to date. Raises UsageError for bad settings or a bad baseline."""
        self._unreported.discard(path)
        self.findings[path] = []
        try:
            job = self._job(path)
            self._review = self._review or Review(self._settings_of)
            self._settings_files.add(self._review.baseline_file(path))
            self._review.baseline_of(path)
        except UsageError:
            self._outcomes.pop(path, None)
            raise
        if job is None:
            self._outcomes.pop(path, None)
            return
        last_job, outcome = self._outcomes.get(path, (None, Outcome([], {})))
        if job != last_job or path not in outcome.files or not self._is_current(path):
            (outcome,) = with_deep_stack(partial(check_batch, [job], self._sieve))
            # A file may have changed under the check. The next look at the disk will show that.
            outcome = outcome._replace(
                files={key: self.store.digest_of(key) for key in outcome.files}
            )
            self._outcomes[path] = job, outcome
        self.findings[path] = self._review.shown(outcome.findings)

    def _job(self, path: str) -> Job | None:
        """None for a file that the settings exclude."""
        if path not in self._jobs:
            for folder in (*ancestors(os.path.dirname(path)), os.getcwd()):
                self._settings_files.add_settings_in(folder)
            is_left_out = is_excluded(path, self._settings_of)
            self._jobs[path] = None if is_left_out else jobs_for([path], self._settings_of)[0]
        return self._jobs[path]
