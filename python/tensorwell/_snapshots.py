"""Takes snapshots. Those on a GPU get their memory from PyTorch, which holds what is spare."""

import sys
from typing import Any

from tensorwell import _native
from tensorwell._errors import InvalidError, NoMemoryError
from tensorwell._outgoing import Outgoing


def is_on_gpu(snapshot: str) -> bool:
    if snapshot not in ("pinned", "gpu"):
        raise InvalidError(f'snapshot is {snapshot!r}; expected "pinned" or "gpu"')
    return snapshot == "gpu"


def _gpu_area(device: str, size: int, spare: Any) -> Any:
    """Returns a tensor of this size, or None if the library is to allocate the memory."""
    torch = sys.modules.get("torch")
    if not size or not torch or not torch.cuda.is_initialized():
        return None
    if spare is not None and (str(spare.device), len(spare)) == (device, size):
        return spare
    try:
        return torch.empty(size, dtype=torch.uint8, device=device)
    except torch.cuda.OutOfMemoryError:
        raise NoMemoryError(
            f"{device} has no memory to spare for a snapshot of {size / 2**20:,.0f} MiB; "
            'pass snapshot="pinned"'
        ) from None


class Snapshot:
    """The library's snapshot, and the tensor that holds its copies on the GPU, if there is one.

    `spare` is that tensor from an earlier snapshot.
    """

    def __init__(self, outgoing: Outgoing, on_gpu: bool, spare: Any = None) -> None:
        size = outgoing.gpu_size() if on_gpu else 0
        self.gpu_area = _gpu_area(outgoing.device, size, spare)
        address = 0 if self.gpu_area is None else self.gpu_area.data_ptr()
        self.native: Any = _native.Snapshot(
            outgoing.device, outgoing.tensors, on_gpu, address, size
        )

    def release(self) -> Any:
        """Lets later snapshots have the memory. The first call returns `gpu_area`."""
        native, area, self.native, self.gpu_area = self.native, self.gpu_area, None, None
        if native:
            native.release()
        return area
