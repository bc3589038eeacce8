"""Each rank reads the boxes that it needs, straight into its tensors where it can."""

import contextlib
import dataclasses
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadItemType
from torch.distributed.checkpoint.storage import StorageReader

from tensorwell import _frameworks, _native, _transfers
from tensorwell._arguments import Address, anchored
from tensorwell._errors import DeniedError, NotFoundError, StorageError
from tensorwell.checkpoint import _dcp_format, _folder, _index, _lineage, _serialised

# What cannot be read in place goes through this much memory at a time, or one tensor's.
_BUFFER_BYTES = 2**28


class _Read(NamedTuple):
    key: str
    item: Any
    dtype: Any  # as stored; None for an item that is serialised
    target: Any  # None until the planner may be asked for it


class Reader(StorageReader):  # type: ignore[misc]
    """A `storage_reader` for `dcp.load`, which reads what a `Writer` or DCP's own writer saved.

    Any number of ranks may load a checkpoint. Each reads only the parts that it needs, straight
    into its tensors where it can.

    Args:
        url: The checkpoint's folder or prefix. It may be left out if DCP gets a `checkpoint_id`.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.

    Raises:
        FileNotFoundError: There is no complete checkpoint at `url`.
    """

    __module__ = "tensorwell.checkpoint"

    def __init__(self, url: Address | None = None, *, store: Address | None = None) -> None:
        self._store = None if store is None else anchored(store)
        self.checkpoint_id = ""
        self._in_dcp_format: _dcp_format.DcpCheckpoint | None = None
        self.reset(url)

    def reset(self, checkpoint_id: Address | None = None) -> None:
        """Points it at another checkpoint. DCP calls this.

        Args:
            checkpoint_id: The checkpoint's folder or prefix. With None, it stays the same.

        Raises:
            FileNotFoundError: There is no complete checkpoint there.
        """
        if checkpoint_id is not None:
            self.checkpoint_id = _folder.address_of(checkpoint_id)
            # DCP hides why `read_metadata` fails.
            self._read_index(whole=False)

    def _read_index(self, whole: bool) -> bytes | None:
        """None for a checkpoint in DCP's format, which it opens."""
        folder, self._in_dcp_format = _folder.address_of(self.checkpoint_id), None
        try:
            return _folder.read_index(folder, self._store, whole)
        # S3 denies a missing key to those who may not list.
        except (NotFoundError, DeniedError):
            with contextlib.suppress(NotFoundError, DeniedError):
                self._in_dcp_format = _dcp_format.DcpCheckpoint(folder, self._store)
                return None
            raise

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Address) -> bool:
        """Returns whether `checkpoint_id` can be an address. DCP calls this."""
        return bool(checkpoint_id)

    def read_metadata(self) -> Any:
        """Reads the checkpoint's index, and returns DCP's `Metadata`. DCP calls this."""
        folder = _folder.address_of(self.checkpoint_id)
        index = self._read_index(whole=True) or b""
        if self._in_dcp_format:
            return self._in_dcp_format.metadata
        self._index = _index.decode(folder, index)
        _lineage.remember(_folder.describe(folder, index))
        return self._index.metadata

    def set_up_storage_reader(self, metadata: Any, is_coordinator: bool) -> None:
        """Does nothing, since a reader needs no setting up. DCP calls this."""

    def prepare_local_plan(self, plan: Any) -> Any:
        """Returns the plan, marked with the commit that this rank sees. DCP calls this."""
        commit = self._in_dcp_format.commit if self._in_dcp_format else self._index.saved_ns
        return dataclasses.replace(plan, storage_data=commit)

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        """Checks that all ranks see the same commit, and returns their plans. DCP calls this.

        Raises:
            OSError: The checkpoint was replaced while the ranks opened it.
        """
        if len({plan.storage_data for plan in plans}) > 1:
            raise StorageError(
                f"{self.checkpoint_id}: the ranks see different checkpoints; load it again"
            )
        return plans

    def read_data(self, plan: Any, planner: Any) -> Any:
        """Reads this rank's items, and returns a future that is done. DCP calls this."""
        with torch.no_grad():
            (self._in_dcp_format.read if self._in_dcp_format else self._read)(plan, planner)
        done = torch.futures.Future()
        done.set_result(None)
        return done

    def _read(self, plan: Any, planner: Any) -> None:
        by_device = defaultdict(list)
        for read in self._reads(plan, planner):
            on_gpu = read.target is not None and read.target.is_cuda
            by_device[str(read.target.device) if on_gpu else "cpu"].append(read)
        for device, reads in by_device.items():
            files = {os.fsencode(self._index.weight_map[read.key]) for read in reads}
            names = {read.key.encode() for read in reads}
            with _transfers.borrow(self._store, device) as transfer:
                _, found = transfer.open(
                    os.fsencode(f"{self.checkpoint_id}/"), tuple(names), tuple(sorted(files))
                )
                _fill(transfer, device, reads, {name: size for name, *_, size in found}, planner)

    def _reads(self, plan: Any, planner: Any) -> Iterator[_Read]:
        # A planner with a commit of its own may expect each target back before it gives the next.
        gives_all = type(planner).commit_tensor is DefaultLoadPlanner.commit_tensor
        for item in plan.items:
            name = item.storage_index.fqn
            if item.type == LoadItemType.BYTE_IO:
                yield _Read(name, item, None, None)
            elif all(item.lengths):
                key = self._index.keys[name, tuple(item.storage_index.offset)]
                if key.endswith(_index.SERIALISED) and key != name:
                    yield _Read(key, item, None, None)
                    continue
                dtype = self._index.metadata.state_dict_metadata[name].properties.dtype
                target = planner.resolve_tensor(item).detach() if gives_all else None
                yield _Read(key, item, dtype, target)


def _is_in_place(read: _Read) -> bool:
    target = read.target
    return bool(
        type(target) is torch.Tensor
        and (target.is_cuda or target.is_cpu)
        and (target.dtype, target.shape) == (read.dtype, read.item.lengths)
        and target.is_contiguous()
        and not (target.is_conj() or target.is_neg())
    )


def _buffered(read: _Read, device: str, size: int, planner: Any) -> tuple[Any, Callable[[], None]]:
    """Memory to read into, and what passes that on."""
    if read.dtype is None:
        content = bytearray(size + 1)
        tensor = torch.frombuffer(content, dtype=torch.uint8)[:size]
        return tensor, lambda: _serialised.deliver(read.item, memoryview(content)[:size], planner)
    tensor = torch.empty(read.item.lengths, dtype=read.dtype, device=device)

    def deliver() -> None:
        target = planner.resolve_tensor(read.item).detach() if read.target is None else read.target
        _serialised.copy_to(target, tensor, read.item, planner)

    return tensor, deliver


def _fill(
    transfer: _native.Transfer, device: str, reads: list[_Read], sizes: dict[str, int], planner: Any
) -> None:
    parts: list[tuple[str, int, int, Any, Any]] = []
    deliveries, buffered_bytes = [], 0
    for read in reads:
        tensor, start, shape = read.target, None, None
        if not _is_in_place(read):
            tensor, deliver = _buffered(read, device, sizes[read.key], planner)
            deliveries.append(deliver)
        size = math.prod(tensor.shape) * tensor.element_size()
        buffered_bytes += 0 if tensor is read.target else size
        if read.dtype is not None:
            pairs = _index.is_stored_as_pairs(read.dtype)
            start = (*read.item.storage_offsets, *[0] * pairs)
            shape = (*read.item.lengths, *[2] * pairs)
        parts.append((read.key, tensor.data_ptr(), size, start, shape))
        if buffered_bytes >= _BUFFER_BYTES or read is reads[-1]:
            _frameworks.choose("torch", device).settle()
            transfer.read(parts)
            for deliver in deliveries:
                deliver()
            parts, deliveries, buffered_bytes = [], [], 0
