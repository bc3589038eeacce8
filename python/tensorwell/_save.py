"""Saves safetensors files."""

import concurrent.futures
import os
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from tensorwell import _background, _snapshots, _transfers
from tensorwell._arguments import Address, anchored
from tensorwell._errors import InvalidError, NoMemoryError
from tensorwell._outgoing import Outgoing

_PENDING_MAX = 4


def save(
    tensors: Mapping[str, Any],
    url: Address,
    metadata: Mapping[str, str] | None = None,
    store: Address | None = None,
    *,
    path: str = "auto",
    stats: dict[str, Any] | None = None,
) -> None:
    """Writes a safetensors file to a path, `tw://…` or `s3://…`, and returns once it is durable.

    Until then, and after a failure, the old version stays.

    Args:
        tensors: PyTorch's, NumPy's, or any library's that has DLPack, on GPUs or the host.
        metadata: Strings for the header.
        store: A folder or s3:// prefix. By default TENSORWELL_STORE, else the command line's.
        path: "auto", or one of "staged", "gds", "rdma" and "host" to force it.
        stats: A dict that receives the bytes of each path, and any fallback.
    """
    address = anchored(url)
    outgoing = Outgoing(address, tensors, metadata)
    _background.wait_for(address)
    with _transfers.borrow(store, outgoing.device, path, stats) as transfer:
        transfer.save(os.fsencode(address), outgoing.tensors)


def async_save(
    tensors: Mapping[str, Any],
    url: Address,
    metadata: Mapping[str, str] | None = None,
    store: Address | None = None,
    *,
    snapshot: str = "pinned",
    path: str = "auto",
    stats: dict[str, Any] | None = None,
) -> Future[None]:
    """As `save`, but returns once it has copied the tensors, which may then be changed.

    Saves finish in the order of their calls, and the exit waits for them. A failure that nobody
    has taken from its future makes the exit status 1.

    Args:
        snapshot: Where the copy goes: "pinned" host memory, which is kept for the next save, or
            spare "gpu" memory, which is twenty times as quick.
    """
    address = anchored(url)
    store = None if store is None else anchored(store)
    on_gpu = _snapshots.is_on_gpu(snapshot)
    outgoing = Outgoing(address, tensors, metadata)
    device = outgoing.device
    _transfers.prepare(device, path)
    copy = _take(address, outgoing, on_gpu)

    def write() -> None:
        try:
            with _transfers.borrow(store, device, path, stats) as transfer:
                transfer.save_snapshot(os.fsencode(address), copy.native)
        finally:
            copy.release()

    return _background.submit(address, write)


def _take(address: str, outgoing: Outgoing, on_gpu: bool) -> _snapshots.Snapshot:
    """Takes a snapshot. It waits for earlier saves while they are too many, or hold the memory."""
    while True:
        earlier = _background.pending()
        try:
            if len(earlier) < _PENDING_MAX:
                return _snapshots.Snapshot(outgoing, on_gpu)
        except InvalidError as cause:
            raise InvalidError(f"{address}: {cause}") from None
        except NoMemoryError as cause:
            if not earlier:
                raise NoMemoryError(f"{address}: {cause}") from None
        concurrent.futures.wait(earlier[:1])
