"""A fault in a rule or a worker fails the run, and loses no other finding."""

import importlib
import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux only")
# Runs the command with two workers, which do something unusual on one file.
WITH_WORKERS = """
import os, sys, time
from masklint.cli import main
from masklint.linter import sieve, workers

def check(self, job, check=sieve.Sieve.check):
    if job.path.endswith("3.py"):
        {}
    return check(self, job)

sieve.Sieve.check, os.sched_getaffinity = check, lambda pid: [0, 1]
workers._BYTES_PER_WORKER = workers._BATCH_BYTES = 200
sys.exit(main(["check", "--format", "gitlab"]))
"""


@pytest.fixture
def many(project):
    for number in range(8):
        project.write(f"loss_{number}.py", project.LOSS)
    return project


def test_a_rule_that_crashes(project, monkeypatch):
    project.write("loss.py", project.LOSS + "\n" + project.BASE + project.LAYER.partition("\n")[2])
    with monkeypatch.context() as patch:
        patch.setattr(
            importlib.import_module("masklint.rules.msk201_mean_counts_padding"),
            "check",
            lambda trace: 1 / 0,
        )
        crash, other = project.findings()
    assert (crash["code"], crash["path"], other["code"]) == ("MSK003", "loss.py", "MSK101")
    assert "MSK201 failed: ZeroDivisionError" in crash["message"]
    assert project.codes() == ["MSK201", "MSK101"]


def test_a_worker_that_dies(many):
    done = subprocess.run(
        [sys.executable, "-c", WITH_WORKERS.format("os.abort()")], capture_output=True, text=True
    )
    (crash,) = [line for line in done.stdout.splitlines() if "MSK003" in line]
    assert (done.returncode, "loss_3.py" in crash, done.stdout.count("MSK201")) == (1, True, 7)


def test_workers_start_no_program_that_could_outlive_them(many, tmp_path):
    git = tmp_path / "git"
    git.write_text('#!/bin/sh\necho $PPID >> "$0.callers"\n')
    git.chmod(0o755)
    command = [sys.executable, "-c", WITH_WORKERS.format("pass")]
    with subprocess.Popen(command, env=os.environ | {"PATH": str(tmp_path)}) as run:
        assert run.wait(60) == 1
    assert set((tmp_path / "git.callers").read_text().split()) == {str(run.pid)}


def test_an_interrupt_leaves_no_worker_behind(many):
    script = WITH_WORKERS.format("print(flush=True); time.sleep(60)")
    run = subprocess.Popen(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        start_new_session=True,
        # A test run in a shell's background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    run.stdout.readline()
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait(30) == 130
    run.stdout.close()
    with pytest.raises(ProcessLookupError):
        os.killpg(run.pid, 0)
