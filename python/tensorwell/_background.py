"""Runs saves one after another on a thread that the exit waits for, and loses no failure."""

import concurrent.futures
import logging
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from tensorwell import _native
from tensorwell._errors import InvalidError

log = logging.getLogger("tensorwell")


class _Job(Future[None]):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = url

    def exception(self, timeout: float | None = None) -> BaseException | None:
        failure = super().exception(timeout)
        if _unseen.pop(self, None):
            _tell_exit()
        return failure

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        return super().result()


_pending: list[_Job] = []
_unseen: dict[_Job, str] = {}
_executor: ThreadPoolExecutor


def _reset() -> None:
    global _executor
    _executor = ThreadPoolExecutor(1, "tensorwell-save")
    for job in _pending:
        # Nothing will finish it in this process, and a thread that is gone may hold its lock.
        Future.__init__(job)
        job.set_exception(InvalidError(f"{job.url}: only the process that began a save can wait"))
    _pending.clear()
    _unseen.clear()


_reset()
os.register_at_fork(after_in_child=_reset)


def _tell_exit() -> None:
    lines = [f"tensorwell: a save failed, unnoticed: {cause}" for cause in list(_unseen.values())]
    _native.set_exit_failure("\n".join(lines).encode(errors="backslashreplace") or None)


def _finish() -> None:
    """Waits for the saves at the exit. After Ctrl-C, those that are held up by an outage fail."""
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
        _native.abandon_outages()
    try:
        concurrent.futures.wait(list(_pending))
    except KeyboardInterrupt:
        _native.abandon_outages()
        _unseen.update({job: f"{job.url}: interrupted at the exit" for job in list(_pending)})
        _tell_exit()
        raise


# Those of `atexit` would run too late, after the wait for the executor's thread.
with suppress(RuntimeError):  # the exit has begun
    threading._register_atexit(_finish)  # type: ignore[attr-defined]


def _run(job: _Job, work: Callable[[], None]) -> None:
    try:
        work()
    except BaseException as cause:
        # Some processes end with no exit handlers, as multiprocessing's do.
        log.error("a save in the background failed: %s", cause)
        _unseen[job] = str(cause) or repr(cause)
        _tell_exit()
        job.set_exception(cause)
    else:
        job.set_result(None)
    finally:
        _pending.remove(job)


def submit(url: str, work: Callable[[], None]) -> Future[None]:
    job = _Job(url)
    job.set_running_or_notify_cancel()
    earlier = list(_pending)
    _pending.append(job)
    try:
        _executor.submit(_run, job, work)
    except RuntimeError:
        # The interpreter is shutting down, and starts no more work on threads.
        concurrent.futures.wait(earlier)
        _run(job, work)
    return job


def pending() -> list[Future[None]]:
    """The oldest comes first."""
    return [job for job in list(_pending) if not job.done()]


def wait_for(url: str) -> None:
    concurrent.futures.wait([job for job in list(_pending) if job.url == url])
