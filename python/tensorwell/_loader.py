import functools
import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from tensorwell import _arguments, _frameworks, _native
from tensorwell._arguments import Address, whole
from tensorwell._batch import Batch
from tensorwell._decode import Arrays, Images, find_nvjpeg
from tensorwell._errors import InvalidError
from tensorwell._ranks import Ranks

# To the values of tw_shuffle.
_SHUFFLES = {True: 0, "exact": 0, "blocks": 1, False: 2, "none": 2}


class Loader:
    """Streams the objects under `tw://bucket/prefix/` or `s3://…`, or a folder's files.

    It sees the data as it was when it opened. Each iteration is one epoch, and the next one has a
    new order.

    Args:
        shuffle: True for an exact permutation, "blocks" for data that is cold or larger than
            memory, False for key order.
        rank, world_size: This process's share. By default torch.distributed's, also if its
            process group starts after the loader is made.
        device: "cuda", "cuda:N" or "cpu".
        framework: The arrays' kind: "torch", "numpy" or "dlpack".
        decode: `Images` or `Arrays`. By default samples are bytes.
        glob: Selects keys, like "*.jpg" or "{cat,dog}/**".
        fields: Objects that share a stem are one sample, with these extensions as its fields.
        path: "auto", or one of "mapped", "staged", "gds", "rdma" and "host" to force it.
        store: A folder or s3:// prefix. By default TENSORWELL_STORE, else the command line's.
        memory_budget: The most bytes to pin and buffer. By default half of this rank's share.
        cache_dir: Keeps what comes from S3 on a local disk. By default TENSORWELL_CACHE_DIR.
        cache_size: The most bytes to keep there. By default half of the disk's free space.
    """

    __module__ = "tensorwell"

    def __init__(
        self,
        url: Address,
        batch_size: int = 256,
        *,
        shuffle: bool | Literal["blocks"] = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = "cuda",
        framework: Literal["torch", "numpy", "dlpack"] = "torch",
        decode: Images | Arrays | None = None,
        glob: str | None = None,
        fields: Sequence[str] | None = None,
        path: Literal["auto", "mapped", "staged", "gds", "rdma", "host"] = "auto",
        store: Address | None = None,
        memory_budget: int | None = None,
        cache_dir: Address | None = None,
        cache_size: int | None = None,
    ) -> None:
        if shuffle not in _SHUFFLES:
            raise InvalidError(f'shuffle is {shuffle!r}; expected True, "blocks" or False')
        name = f"cuda:{device}" if isinstance(device, int) else str(device).lower()
        self._framework = _frameworks.choose(framework, name)
        if not isinstance(decode, Images | Arrays | None):
            raise InvalidError(
                f"decode is {decode!r}; expected Images(…) or Arrays(…). Dataset takes a function"
            )
        if isinstance(decode, Images) and name != "cpu":
            find_nvjpeg()
        source = _arguments.source(url, store, glob, fields, cache_dir, cache_size)
        self._field_names = source.fields
        self._url = os.fsdecode(url)
        self._ranks = Ranks(rank, world_size)
        self._native = _native.Loader(
            source,
            decode._native() if isinstance(decode, Images) else None,
            decode._native() if isinstance(decode, Arrays) else None,
            self._framework.device,
            path,
            0 if memory_budget is None else whole("memory_budget", memory_budget, 1, 63),
            whole("batch_size", batch_size, 1, 32),
            _SHUFFLES[shuffle],
            whole("seed", seed, -(2**63), 64),
            drop_last,
            *self._ranks.current,
        )
        self._batches = self._native.batches()
        self._final_stats: dict[str, Any] | None = None
        self._final_state: dict[str, Any] | None = None
        self._epoch = 0  # of the next iteration
        self._state_epoch = 0  # of the one under way, or else the next
        self._iterations = 0
        stats = self.stats()
        # A missing nvJPEG, or a cache with no room, would otherwise show only as a slow run.
        if stats["fallbacks"] and (isinstance(decode, Images) or stats["s3"]["requests"]):
            warnings.warn(stats["fallback_reason"], RuntimeWarning, stacklevel=2)
        self._warning: str | None = None
        self._warn()

    def _warn(self) -> None:
        if (warning := self._native.warning()) != self._warning:
            self._warning = warning
            warnings.warn(f"{self._url}: {warning}", RuntimeWarning, stacklevel=3)

    def _settle_ranks(self, *, for_use: bool) -> None:
        if self._final_state:
            return
        if (ranks := self._ranks.update()) != self._ranks.current:
            self._native.set_ranks(*ranks)
            self._ranks.current = ranks
            self._batches = self._native.batches()
        if for_use:
            self._ranks.use()

    def __len__(self) -> int:
        """The batches in a whole epoch of this rank."""
        self._settle_ranks(for_use=True)
        return self._batches

    @functools.cached_property
    def classes(self) -> list[str]:
        """The folders' names, by label."""
        return _arguments.classes(self._native.class_name)

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next."""
        return self._state_epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch, and so the order, of the next iteration."""
        self._epoch = self._state_epoch = whole("epoch", epoch, 0, 63)

    def __iter__(self) -> Iterator[Batch]:
        self._settle_ranks(for_use=True)
        self._native.start(self._epoch)
        self._state_epoch = self._epoch
        self._epoch += 1
        self._iterations += 1
        return self._deliver(self._iterations, self._state_epoch)

    def _deliver(self, iteration: int, epoch: int) -> Iterator[Batch]:
        while iteration == self._iterations:
            native = self._native.next(self._framework.stream())
            self._state_epoch = self._epoch if native is None else epoch
            if native is None:
                return
            yield Batch(native, self._framework, self._field_names)
        raise InvalidError("a later iteration of this loader, or a state, has ended this one")

    def state_dict(self) -> dict[str, Any]:
        """The place after the latest batch. It is plain JSON, and the same on every rank."""
        return self._final_state or json.loads(self._native.save_state(self._state_epoch))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from there, also with another world size or batch size.

        Raises ValueError if the dataset, the seed or the shuffle has changed.
        """
        self._settle_ranks(for_use=False)
        self.set_epoch(self._native.load_state(json.dumps(state, default=repr)))
        self._iterations += 1
        self._warn()

    def stats(self) -> dict[str, Any]:
        """Totals since the loader opened: rate, CPU time, waiting, and the bytes of each path."""
        return self._final_stats or json.loads(self._native.stats())

    def close(self) -> None:
        """Frees the loader's threads, memory and snapshot. Batches, statistics and state remain."""
        self._final_stats, self._final_state = self.stats(), self.state_dict()
        self._native.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
