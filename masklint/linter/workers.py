"""Checks many files, in worker processes where that pays."""

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from masklint.linter.job import COLLECT_EVERY, Job, Outcome, internal_error
from masklint.linter.sieve import Sieve
from masklint.sources.store import Store

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from multiprocessing.process import BaseProcess

_BYTES_PER_WORKER = 400_000  # Less than this is checked before another process is ready.
_BATCH_BYTES = 100_000
_MAX_WORKERS = 8
_STACK_BYTES = 128 * 1024 * 1024


def with_deep_stack[Result](work: Callable[[], Result]) -> Result:
    """LibCST and the analysis recurse once or more for each level of the code's nesting."""
    results: list[Result] = []
    failures: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            failures.append(error)

    limit, size = sys.getrecursionlimit(), threading.stack_size(_STACK_BYTES)
    sys.setrecursionlimit(max(limit, 20_000))
    thread = threading.Thread(target=run, daemon=True)
    try:
        thread.start()
        thread.join()
    finally:
        threading.stack_size(size)
        if not thread.is_alive():
            sys.setrecursionlimit(limit)
    if failures:
        raise failures[0]
    return results[0]


def check_batch(jobs: Sequence[Job], sieve: Sieve) -> list[Outcome]:
    def check(job: Job) -> Outcome:
        try:
            return sieve.check(job)
        except Exception as error:
            return _failed(job, f"masklint failed: {error!r}")

    return [check(job) for job in jobs]


def _failed(job: Job, cause: str) -> Outcome:
    return Outcome([internal_error(job.path, cause)], {})


def check_all(jobs: Sequence[Job], store: Store) -> Generator[tuple[Job, Outcome]]:
    # Once glibc has freed a block this large, it keeps the parser's memory for the next file.
    bytes(30_000_000)
    batches: list[list[Job]] = [[]]
    total = 0
    for job in jobs:
        if total > _BATCH_BYTES * len(batches):
            batches.append([])
        batches[-1].append(job)
        total += min(os.path.getsize(job.path), _BATCH_BYTES) if os.path.isfile(job.path) else 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, _MAX_WORKERS, total // _BYTES_PER_WORKER)
    if workers < 2:
        sieve = Sieve(store)
        for batch in batches:
            yield from zip(batch, with_deep_stack(partial(check_batch, batch, sieve)), strict=True)
    else:
        # Listing runs git, which would outlive a worker that is stopped while it waits.
        for root in {job.root for job in jobs}:
            store.sources_in(root)
        yield from _in_processes(batches, workers, store)


def _in_processes(
    batches: list[list[Job]], workers: int, store: Store
) -> Iterator[tuple[Job, Outcome]]:
    """Each worker has its own pipe, so the death of one names the very batch that caused it."""
    from multiprocessing import get_context
    from multiprocessing.connection import wait

    context = get_context("fork") if sys.platform == "linux" else get_context("spawn")
    pending = deque(batches)
    running: dict[Connection, tuple[BaseProcess, list[Job]]] = {}
    processes: list[BaseProcess] = []

    def give(pipe: Connection, process: BaseProcess) -> None:
        # Neighbouring files import the same modules, so workers start from opposite ends.
        batch = pending.pop() if processes.index(process) % 2 else pending.popleft()
        running[pipe] = process, batch
        with suppress(OSError):  # A worker that has died is noticed when its pipe is read.
            pipe.send(batch)

    try:
        while pending or running:
            while pending and len(running) < workers:
                ours, theirs = context.Pipe()
                worker = context.Process(target=_serve, args=(theirs, ours, store), daemon=True)
                worker.start()
                processes.append(worker)
                theirs.close()
                give(ours, worker)
            ready = wait(running)
            for pipe in [pipe for pipe in running if pipe in ready]:
                process, batch = running.pop(pipe)
                try:
                    outcomes = pipe.recv()
                except EOFError, OSError:
                    process.join()
                    if len(batch) > 1:
                        pending.extend([job] for job in batch)
                    else:
                        cause = f"the process that checked this file died (exit {process.exitcode})"
                        yield batch[0], _failed(batch[0], cause)
                    continue
                if pending:
                    give(pipe, process)
                yield from zip(batch, outcomes, strict=True)
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()


def _serve(pipe: Connection, parents_end: Connection, store: Store) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops its workers.
    parents_end.close()
    gc.set_threshold(COLLECT_EVERY)
    sieve = Sieve(store)

    def serve() -> None:
        while True:
            pipe.send(check_batch(pipe.recv(), sieve))

    with suppress(EOFError, OSError):
        with_deep_stack(serve)
