"""Copies a state for `dcp.async_save`, with all its tensors in one snapshot."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.distributed.checkpoint.staging import AsyncStager
from torch.utils.weak import WeakIdKeyDictionary

from tensorwell import _native, _snapshots
from tensorwell._outgoing import Outgoing
from tensorwell.checkpoint._leaves import leaves, replaced

# For each staged tensor, what lets the next snapshot have its memory.
_releases = WeakIdKeyDictionary()


def release_staged(values: Iterable[Any]) -> None:
    """Releases the snapshot of a state that is saved, since DCP keeps the state for a while."""
    for value in values:
        for leaf in leaves(value).values():
            if leaf in _releases:
                _releases[leaf]()
                return


def _views(snapshot: _snapshots.Snapshot, tensors: list[Any]) -> list[Any]:
    """Returns the copies as tensors. They keep the snapshot's memory mapped."""
    areas = [] if snapshot.gpu_area is None else [snapshot.gpu_area]
    if capsule := snapshot.native.host_capsule():
        areas.append(torch.from_dlpack(capsule))
    spans = [(area.data_ptr(), len(area), area.untyped_storage(), area) for area in areas]
    views = []
    for tensor, address in zip(tensors, snapshot.native.addresses(), strict=True):
        for first, size, storage, area in spans if tensor.numel() else ():
            if first <= address < first + size:
                offset = (address - first) // tensor.element_size()
                view = area.new_empty(0, dtype=tensor.dtype).set_(storage, offset, tensor.shape)
                break
        else:
            view = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        views.append(view)
    return views


class Stager(AsyncStager):  # type: ignore[misc]
    """An `async_stager` for `dcp.async_save`, which works with any writer.

    It copies all of a state's tensors to one snapshot. A later snapshot reuses that memory once a
    `Writer` has saved the copy, or once nothing refers to the copy.

    Args:
        snapshot: Where the copy goes. "pinned" is host memory. "gpu" is spare GPU memory, which the
            stager holds until it is closed.

    Raises:
        ValueError: `snapshot` is neither of these.
    """

    __module__ = "tensorwell.checkpoint"
    _synchronize_after_execute = False

    def __init__(self, snapshot: str = "pinned") -> None:
        self._on_gpu = _snapshots.is_on_gpu(snapshot)
        self._spares: list[Any] = []

    def stage(self, state_dict: Any) -> Any:
        """Copies a state, so that training may go on while the copy is saved. DCP calls this.

        Args:
            state_dict: The state, which may be nested.

        Returns:
            A deep copy of the state, whose tensors lie in the snapshot.

        Raises:
            MemoryError: The snapshot does not fit.
        """
        found = leaves(state_dict)
        tensors = list(found.values())
        outgoing = Outgoing("the snapshot", {str(i): t for i, t in enumerate(tensors)}, raw=True)
        spares = self._spares
        snapshot = _snapshots.Snapshot(outgoing, self._on_gpu, spares.pop() if spares else None)
        views = _views(snapshot, tensors)

        def release() -> None:
            if (area := snapshot.release()) is not None:
                spares[:] = [area]

        for view in views:
            _releases[view] = release
        staged = replaced(state_dict, dict(zip(found, views, strict=True)))
        if torch.cuda.is_initialized():
            # Other kinds of tensor have copied themselves, on this stream.
            torch.cuda.current_stream().synchronize()
        return staged

    def synchronize_staging(self) -> None:
        """Does nothing, since the copy is complete when `stage` returns. DCP calls this."""

    def close(self) -> None:
        """Frees the memory that is kept for the next snapshot."""
        self._spares.clear()
        _native.free_idle_snapshots()
