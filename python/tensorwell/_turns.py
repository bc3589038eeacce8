"""Lets one rank of a job open a saved manifest first, so that only it builds a missing one.

It is no collective: a rank waits only for one that has already begun. So ranks need not all open
the same datasets.
"""

import collections
import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

_POLL_S = 0.02
_BEAT_S = 1

# A job that has been restarted may find the key of a rank that died.
_SILENCE_MAX_S = 30

_opened: collections.Counter[bytes] = collections.Counter()


def _beat(store: Any, key: str, done: threading.Event) -> None:
    while not done.wait(_BEAT_S):
        store.add(f"{key}/beats", 1)
    store.add(f"{key}/done", 1)


def _wait(store: Any, key: str) -> None:
    beats, heard = 0, time.monotonic()
    while not store.add(f"{key}/done", 0) and time.monotonic() < heard + _SILENCE_MAX_S:
        time.sleep(_POLL_S)
        if (now := store.add(f"{key}/beats", 0)) != beats:
            beats, heard = now, time.monotonic()


@contextlib.contextmanager
def after_first_rank(manifest: bytes | None) -> Iterator[None]:
    distributed = sys.modules.get("torch.distributed")
    data = sys.modules.get("torch.utils.data")
    # A DataLoader's worker must not use its parent's connection to the job's store.
    in_worker = data and data.get_worker_info()
    in_job = distributed and distributed.is_available() and distributed.is_initialized()
    if not (manifest and distributed and in_job) or in_worker:
        yield
        return
    store = distributed.distributed_c10d._get_default_store()
    _opened[manifest] += 1
    key = f"tensorwell/manifest/{_opened[manifest]}/{manifest.hex()}"
    if store.add(key, 1) > 1:
        _wait(store, key)
        yield
        return
    done = threading.Event()
    heart = threading.Thread(target=_beat, args=(store, key, done))
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
