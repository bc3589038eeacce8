"""Lends transfers, and keeps them between calls: pinning a ring anew would wait for the GPU."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorwell import _native
from tensorwell._arguments import Address, path_number

_idle: defaultdict[tuple[str, str], list[_native.Transfer]] = defaultdict(list)
os.register_at_fork(after_in_child=_idle.clear)


def prepare(device: str, path: str) -> None:
    """Starts the driver and cuFile on this thread, for a job that another one will do."""
    if (device, path) not in _idle:
        transfer = _native.Transfer(device, path_number(path))
        _idle[device, path].append(transfer)


@contextmanager
def borrow(
    store: Address | None,
    device: str = "cpu",
    path: str = "auto",
    stats: dict[str, Any] | None = None,
) -> Iterator[_native.Transfer]:
    try:
        transfer = _idle.get((device, path), []).pop()
    except IndexError:
        transfer = _native.Transfer(device, path_number(path))
    on_main_thread = threading.current_thread() is threading.main_thread()
    transfer.begin(None if store is None else os.fsencode(store), on_main_thread)
    try:
        yield transfer
    finally:
        ended = transfer.end(stats is not None)
        _idle[device, path].append(transfer)
        if stats is not None and ended:
            text, has_read = ended
            counts = json.loads(text)
            if not has_read:
                del counts["s3"]  # the library counts the requests of reads only
            stats.update(counts)
