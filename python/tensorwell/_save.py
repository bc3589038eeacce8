"""Saves safetensors files."""

import concurrent.futures
import os
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from tensorwell import _background, _pytrees, _snapshots, _transfers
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
    """Writes tensors to a safetensors file, and returns once the file is durable.

    Until then, and after a failure, the old version of the file stays as it was. A tensor that has
    several names is written once, under the first, and `load` ties the others to it again.

    Args:
        tensors: A dict of tensors by name. They may come from PyTorch, NumPy or any library that
            has DLPack, and may be on GPUs or on the host. It may also be a pytree of JAX's arrays.
        url: A path, a `tw://` address or an `s3://` address.
        metadata: A dict of strings for the file's header.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.
        path: "auto", or one of "staged", "gds", "rdma" and "host" to force that path.
        stats: A dict that receives the bytes that each path moved, and any fallback.

    Raises:
        ValueError: An argument is not valid, or safetensors cannot hold one of the tensors.
        OSError: The file cannot be written.
        RuntimeError: The GPU failed, or the forced path cannot run here.
    """
    address = anchored(url)
    outgoing = Outgoing(address, *_pytrees.flatten(tensors, metadata), keeps_ties=True)
    _background.wait_for(address)
    with _transfers.borrow(store, outgoing.device, path, stats) as transfer:
        transfer.save(os.fsencode(address), outgoing.tensors)


def upload(
    tensors: Mapping[str, Any], address: str, metadata: Mapping[str, str], store: Address | None
) -> bytes:
    """As `save`, but to a shared store it commits nothing, and returns what another rank needs to
    do so. For any other place it returns no bytes."""
    outgoing = Outgoing(address, *_pytrees.flatten(tensors, metadata), keeps_ties=True)
    with _transfers.borrow(store, outgoing.device) as transfer:
        transfer.begin_changes(True)
        transfer.save(os.fsencode(address), outgoing.tensors)
        return transfer.end_changes()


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
    """Copies tensors to a snapshot, and then saves the snapshot in the background.

    The tensors may be changed as soon as this returns. Saves finish in the order of their calls.
    A call waits for earlier saves if four are pending, or if they hold the memory that it needs.
    The program waits for all saves before it exits.

    Args:
        tensors: A dict of tensors by name. They may come from PyTorch, NumPy or any library that
            has DLPack, and may be on GPUs or on the host. It may also be a pytree of JAX's arrays.
        url: A path, a `tw://` address or an `s3://` address.
        metadata: A dict of strings for the file's header.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.
        snapshot: Where the copy goes. "pinned" is host memory, which is kept for the next save.
            "gpu" is spare GPU memory, and copying there is about twenty times as fast.
        path: "auto", or one of "staged", "gds", "rdma" and "host" to force that path.
        stats: A dict that receives the bytes that each path moved, and any fallback.

    Returns:
        A future that is done once the file is durable. It holds any failure of the write. If the
        program never looks at a failure, that is printed at the exit, and the exit status is 1.

    Raises:
        ValueError: An argument is not valid, or safetensors cannot hold one of the tensors.
        MemoryError: The snapshot does not fit. On the host, the snapshots of all ranks together
            may take half of the memory.
    """
    address = anchored(url)
    store = None if store is None else anchored(store)
    on_gpu = _snapshots.is_on_gpu(snapshot)
    outgoing = Outgoing(address, *_pytrees.flatten(tensors, metadata), keeps_ties=True)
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
