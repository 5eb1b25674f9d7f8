"""Decides which findings are shown, and which of those fail the run."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from masklint.finding import Finding
from masklint.linter.job import Job
from masklint.sources.settings import Settings

if TYPE_CHECKING:
    from masklint.linter.baseline import Baseline, Entry


class Review:
    """`baseline` overrides the setting of that name; the empty string means no baseline."""

    def __init__(self, settings_of: Callable[[str], Settings], baseline: str | None = None) -> None:
        self._settings_of, self._given = settings_of, baseline
        self._working = settings_of(os.getcwd())
        self._baselines: dict[str, Baseline] = {}

    def _for_the_run(self, path: str) -> Settings:
        """The working folder's settings, or else the file's own."""
        return self._working if self._working.folder else self._settings_of(os.path.dirname(path))

    def baseline_file(self, path: str) -> str:
        settings = self._for_the_run(path)
        configured = settings.baseline and os.path.join(settings.folder, settings.baseline)
        return configured if self._given is None else self._given

    def baseline_of(self, path: str) -> Baseline | None:
        file = self.baseline_file(path)
        if file and file not in self._baselines:
            from masklint.linter.baseline import Baseline

            self._baselines[file] = Baseline(file)
        return self._baselines.get(file)

    def is_hidden(self, finding: Finding) -> bool:
        return finding.harmless and not self._settings_of(os.path.dirname(finding.path)).pedantic

    def shown(self, findings: Sequence[Finding]) -> list[Finding]:
        """Without those that are harmless or parked in a baseline."""
        by_path: dict[str, list[Finding]] = {}
        for finding in findings:
            if not self.is_hidden(finding):
                by_path.setdefault(finding.path, []).append(finding)
        shown = []
        for path, own in by_path.items():
            baseline = self.baseline_of(path)
            shown += baseline.new(own) if baseline else own
        return shown

    def fails(self, finding: Finding) -> bool:
        return finding.severity == "error" or self._for_the_run(finding.path).strict

    def stale(self, findings: Sequence[Finding], jobs: Sequence[Job]) -> Iterator[Entry]:
        for baseline in self._baselines.values():
            own = [job for job in jobs if self.baseline_of(job.path) is baseline]
            yield from baseline.stale(findings, own)
