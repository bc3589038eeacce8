"""Takes snapshots, and keeps their host memory for the next: pinning costs ten times the copy."""

import os
import sys
import threading
from collections import defaultdict
from typing import Any

from tensorwell import _native
from tensorwell._errors import InvalidError, NoMemoryError
from tensorwell._outgoing import Outgoing

# A finalizer may add to the lists at any time, so only taking from them needs the lock.
_idle: defaultdict[str, list[_native.Memory]] = defaultdict(list)
_lock = threading.Lock()


def _forget() -> None:
    """A child lacks the areas' pages, so those that come back late go to the old lists."""
    global _idle, _lock
    _idle, _lock = defaultdict(list), threading.Lock()


os.register_at_fork(after_in_child=_forget)


def is_on_gpu(snapshot: str) -> bool:
    if snapshot not in ("pinned", "gpu"):
        raise InvalidError(f'snapshot is {snapshot!r}; expected "pinned" or "gpu"')
    return snapshot == "gpu"


def free_idle() -> None:
    with _lock:
        for areas in list(_idle.values()):
            areas.clear()


def _host_area(device: str, size: int) -> _native.Memory:
    with _lock:
        areas = _idle[device]
        if fitting := [area for area in areas if area.size() >= size]:
            best = min(fitting, key=_native.Memory.size)
            areas.remove(best)
            return best
        areas.clear()
    return _native.Memory(device, size, True)


def _gpu_area(device: str, size: int) -> tuple[Any, int]:
    # PyTorch's allocator holds most of what is spare.
    torch = sys.modules.get("torch")
    if not torch or not torch.cuda.is_initialized():
        memory = _native.Memory(device, size, False)
        return memory, memory.address()
    try:
        tensor = torch.empty(size, dtype=torch.uint8, device=device)
    except torch.cuda.OutOfMemoryError:
        raise NoMemoryError(
            f"{device} has no memory to spare for a snapshot of {size / 2**20:,.0f} MiB; "
            'pass snapshot="pinned"'
        ) from None
    return tensor, tensor.data_ptr()


class Snapshot:
    """Points a file at copies of its tensors. `spare` is an earlier snapshot's `gpu`."""

    def __init__(self, outgoing: Outgoing, on_gpu: bool, spare: Any = None) -> None:
        device = outgoing.device
        self._idle = _idle[device]
        host_size, gpu_size = outgoing.file.sizes()
        if not on_gpu:
            host_size, gpu_size = host_size + gpu_size, 0
        self.gpu, gpu_address = None, 0
        if spare is not None and (str(spare.device), len(spare)) == (device, gpu_size):
            self.gpu, gpu_address = spare, spare.data_ptr()
        elif gpu_size:
            self.gpu, gpu_address = _gpu_area(device, gpu_size)
        self.host = _host_area(device, host_size) if host_size else None
        host_address = self.host.address() if self.host else 0
        outgoing.file.snapshot(host_address, gpu_address, outgoing.stream)

    def release(self) -> None:
        host, self.host, self.gpu = self.host, None, None
        if host:
            self._idle.append(host)
