"""Triage saves time and changes no finding."""

import pytest

from masklint.analysis.index.project import Modules
from masklint.catalogue import linter_codes
from masklint.linter.engine import check_file
from masklint.linter.runner import jobs_for
from masklint.linter.sieve import Sieve
from masklint.sources.discovery import discover
from masklint.sources.settings import SettingsFinder


@pytest.mark.parametrize("folder", ["fixtures", "masklint/losses", "tests/audit"])
def test_switching_triage_off_gives_the_same_findings(repository, folder):
    settings = SettingsFinder(linter_codes(), {})
    jobs = jobs_for(discover([str(repository / folder)], settings, ()), settings)
    assert jobs
    for job in jobs:
        everything = check_file(job, Modules(), triage=False).findings
        assert Sieve().check(job).findings == everything
        assert "MSK003" not in [finding.code for finding in everything]
