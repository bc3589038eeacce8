import functools
import json
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

from tensorwell import _arguments, _frameworks, _native
from tensorwell._arguments import Address, whole
from tensorwell._batch import Batch
from tensorwell._decode import Decoder, Images, by_field, find_nvjpeg, native_decoders
from tensorwell._errors import InvalidError, NoLengthError
from tensorwell._media import Video
from tensorwell._mix import Mix
from tensorwell._ranks import Ranks
from tensorwell._source import Source, scan
from tensorwell._turns import after_first_rank

# To the values of tw_shuffle.
_SHUFFLES = {None: 3, True: 3, "exact": 0, "blocks": 1, False: 2, "none": 2, "short-blocks": 4}

# TW_UNCOUNTED and TW_ENDLESS.
_UNCOUNTED, _ENDLESS = 2**64 - 2, 2**64 - 1


class Loader:
    """Streams a dataset into GPU or host memory, as shuffled batches.

    Each iteration over the loader is one epoch, and each epoch has a new order. The loader sees
    the data as it was when the loader was opened. It can be used in a `with` statement.

    Args:
        url: A `Source` from `scan`, or a `Mix`. Or a folder, a `tw://bucket/prefix/` or an
            `s3://bucket/prefix/`, in which each file is a sample.
        batch_size: The number of samples in each of this rank's batches.
        shuffle: "exact" shuffles all samples. "blocks" shuffles runs of neighbouring samples, which
            is faster for data that is not cached or is larger than memory. True is "exact", but
            "blocks" for tar shards. False keeps key order. Formats with row groups, such as
            Parquet, are always shuffled by blocks. For a shared store or tar shards on S3,
            "short-blocks" mixes sorted data better than "blocks", and makes more requests.
        seed: Chooses the order and the random crops. All ranks must give the same seed.
        drop_last: Whether an epoch's last batch is left out if it is not full.
        rank: This process's rank. The default is that of `torch.distributed`, even if its process
            group starts after the loader is made.
        world_size: The number of ranks that share the dataset. Its default is found as `rank`'s is.
        group: A process group or a `DeviceMesh` of the data-parallel ranks, in place of `rank` and
            `world_size`. Tensor-parallel and pipeline-parallel peers then get the same batches.
        device: "cuda", "cuda:N" or "cpu".
        framework: The kind of arrays in a batch: "torch", "numpy", "jax" or "dlpack".
        decode: A decoder such as `Images`, or a dict with one for each of some fields. By default
            samples arrive as they are stored.
        classes: The name of each label, in order. It keeps labels the same between two datasets,
            even if one of them lacks a class.
        transform: A function that is called on each `Batch`. The loader yields what it returns.
        glob: A pattern that selects keys, such as "*.jpg" or "{cat,dog}/**".
        fields: For a source, the fields to read; the default is all. Otherwise file extensions,
            such as `["jpg", "cls"]`. Objects whose names differ only in these extensions become
            one sample, with a field for each extension.
        path: "auto", or one of "mapped", "staged", "gds", "rdma" and "host" to force that path.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.
        memory_budget: The most bytes of host memory to pin and to use for buffers. The default is
            half of the memory, divided among the host's ranks.
        cache_dir: A local folder that keeps what is downloaded from S3. The default is
            `TENSORWELL_CACHE_DIR`, or else no cache.
        cache_size: The most bytes to keep there. The default is half of the disk's free space.
        manifest: The address of a saved listing of a `tw://` or `s3://` dataset, with which any
            machine starts at once. If there is none yet, it is saved there.

    Raises:
        FileNotFoundError: There is no sample under `url`.
        ValueError: An argument is not valid.
        RuntimeError: There is no such GPU, or the forced path cannot run here.
    """

    __module__ = "tensorwell"

    def __init__(
        self,
        url: Address | Source | Mix,
        batch_size: int = 256,
        *,
        shuffle: bool | Literal["blocks", "short-blocks", "exact"] = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        device: Any = "cuda",
        framework: Literal["torch", "numpy", "jax", "dlpack"] = "torch",
        decode: Decoder | Mapping[str, Decoder] | None = None,
        classes: Sequence[str] | None = None,
        transform: Callable[[Batch], Any] | None = None,
        glob: str | None = None,
        fields: Sequence[str] | None = None,
        path: Literal["auto", "mapped", "staged", "gds", "rdma", "host"] = "auto",
        store: Address | None = None,
        memory_budget: int | None = None,
        cache_dir: Address | None = None,
        cache_size: int | None = None,
        manifest: Address | None = None,
    ) -> None:
        if shuffle not in _SHUFFLES:
            names = '"exact", "blocks", "short-blocks"'
            raise InvalidError(f"shuffle is {shuffle!r}; expected True, {names} or False")
        name = f"cuda:{device}" if isinstance(device, int) else str(device).lower()
        self._framework = _frameworks.choose(framework, name)
        decoders = by_field(decode)
        has_images = any(isinstance(decoder, Images) for decoder in decoders.values())
        if has_images and self._framework.device != "cpu":
            find_nvjpeg()
        if isinstance(classes, str) or (classes is not None and len(classes) == 0):
            raise InvalidError(f"classes is {classes!r}; expected a list of names")
        if not (transform is None or callable(transform)):
            raise InvalidError(f"transform is {transform!r}; expected a function of a batch")
        self._transform = transform
        self._batch_size = whole("batch_size", batch_size, 1, 32)
        if not isinstance(url, Source | Mix) and any(d._needs_source for d in decoders.values()):
            url = scan(
                url,
                glob=glob,
                manifest=manifest,
                store=store,
                cache_dir=cache_dir,
                cache_size=cache_size,
            )
            glob = manifest = None
        scanned = url._open() if isinstance(url, Source) else None
        self._url = url._url if isinstance(url, Source | Mix) else os.fsdecode(url)
        source = _arguments.source(self._url, store, glob, fields, cache_dir, cache_size, manifest)
        is_scanned = isinstance(url, Source | Mix)
        if not is_scanned and (decoded := [key for key in decoders if key is not None]):
            source = source._replace(fields=tuple(dict.fromkeys([*decoded, *source.fields])))
        self._has_fields = is_scanned or bool(source.fields)
        self._ranks = Ranks(rank, world_size, group)
        if ranks := self._framework.join_trainers():
            self._ranks.assume(*ranks)
        with after_first_rank(source.manifest):
            self._native = _native.Loader(
                source,
                scanned,
                url._native() if isinstance(url, Mix) else None,
                native_decoders(decoders),
                None
                if classes is None
                else tuple(_arguments.name(str(label)) for label in classes),
                self._framework.device,
                _arguments.path_number(path),
                0 if memory_budget is None else whole("memory_budget", memory_budget, 1, 63),
                self._batch_size,
                _SHUFFLES[shuffle],
                whole("seed", seed, -(2**63), 64),
                drop_last,
                *self._ranks.current,
            )
        self._batches = self._native.batches()
        self._samples = self._native.samples()
        self._final_stats: dict[str, Any] | None = None
        self._final_state: dict[str, Any] | None = None
        self._epoch = 0  # of the next iteration
        self._state_epoch = 0  # of the one under way, or else the next
        self._iterations = 0
        # For the trainers' adapters: the latest batch's samples and padding, which a transform
        # hides; the state to show, while an adapter has read a batch ahead; and a state that is
        # loaded but not yet used, since Lightning starts an iteration only to drop it.
        self._unused_state: Any = None
        self._latest_counts = 0, 0
        self._shown_state: dict[str, Any] | None = None
        stats = self.stats()
        # A missing nvJPEG or NVDEC, or a cache with no room, would show only as a slow run.
        decodes = any(isinstance(decoder, Images | Video) for decoder in decoders.values())
        if stats["fallbacks"] and (decodes or stats["s3"]["requests"]):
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
        """Returns the number of batches that this rank gets in a whole epoch.

        Raises:
            TypeError: It is not known: the loader has a mix that repeats, or packs text as it
                tokenises it.
        """
        self._settle_ranks(for_use=True)
        if self._batches >= _UNCOUNTED:
            raise NoLengthError(
                "a mix that repeats, and text that is packed as it is tokenised, have no length; "
                "count steps, or use tw.prepare and no mix"
            )
        return self._batches

    def __bool__(self) -> bool:
        return self._batches >= _UNCOUNTED or len(self) > 0

    def __repr__(self) -> str:
        rank, world_size = self._ranks.current
        return (
            f"<Loader {self._url}: {self._samples:,} samples in batches of {self._batch_size:,} "
            f"on {self._framework.device}; rank {rank} of {world_size}, epoch {self.epoch}>"
        )

    def _is_endless(self) -> bool:
        """Whether an epoch has no end, so that an evaluation over it must be refused."""
        self._settle_ranks(for_use=False)
        return self._batches == _ENDLESS

    @property
    def samples(self) -> int:
        """The number of samples in the whole dataset, for all ranks together."""
        return self._samples

    @property
    def batch_size(self) -> int:
        """The number of samples in each of this rank's full batches."""
        return self._batch_size

    @functools.cached_property
    def classes(self) -> list[str]:
        """The names of the dataset's classes or folders. A label is a position in this list."""
        return _arguments.classes(self._native.class_name)

    @property
    def epoch(self) -> int:
        """The number of the epoch that is under way, or else of the next one."""
        return int(self._shown_state["epoch"]) if self._shown_state else self._state_epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next iteration, and with it the order of the samples.

        Without this call, the epochs count up from 0.

        Args:
            epoch: A whole number, 0 or more.
        """
        if whole("epoch", epoch, 0, 63) != self._epoch:
            self._unused_state = None
        self._epoch = self._state_epoch = int(epoch)
        self._shown_state = None

    def __iter__(self) -> Iterator[Any]:
        """Starts an epoch, and ends any earlier iteration.

        Returns:
            An iterator over this rank's batches, or over what `transform` makes of them.

        Raises:
            OSError: While iterating, a sample cannot be read or decoded, or has changed.
            MemoryError: While iterating, a batch does not fit in memory.
        """
        self._settle_ranks(for_use=True)
        self._native.start(self._epoch)
        self._state_epoch = self._epoch
        self._shown_state = None
        self._epoch += 1
        self._iterations += 1
        batches = self._deliver(self._iterations, self._state_epoch)
        transform = self._transform
        return batches if transform is None else (transform(batch) for batch in batches)

    def _deliver(self, iteration: int, epoch: int) -> Iterator[Batch]:
        while iteration == self._iterations:
            native = self._native.next(self._framework.stream())
            self._state_epoch = self._epoch if native is None else epoch
            if native is None:
                self._warn()
                return
            self._unused_state = None
            self._latest_counts = native.count(), native.padding()
            yield Batch(native, self._framework, self._has_fields)
        raise InvalidError("a later iteration of this loader, or a state, has ended this one")

    def state_dict(self) -> dict[str, Any]:
        """Describes the position after the latest batch, for a checkpoint.

        Returns:
            A dict of plain JSON values. It is the same on all ranks that have taken the same number
            of batches, unless text is packed as it is tokenised. Then it has the key "rank".
        """
        known = self._final_state or self._shown_state
        return known or json.loads(self._native.save_state(self._state_epoch))

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Makes the next iteration go on from a saved position.

        The world size and the batch size may differ from those of the loader that saved it. The
        unread samples are then divided among the new ranks.

        Args:
            state: What `state_dict` returned, or a list of all ranks' states. If those differ, a
                new world size needs the list.

        Raises:
            ValueError: The dataset, the seed, the kind of shuffle or the tokenizer has changed.
        """
        self._settle_ranks(for_use=False)
        self.set_epoch(self._native.load_state(json.dumps(state, default=repr)))
        self._unused_state = state
        self._iterations += 1
        self._warn()

    def stats(self) -> dict[str, Any]:
        """Reports on all the work since the loader was opened.

        Returns:
            A dict with the samples, batches and bytes delivered, the rate, the CPU time, the time
            spent waiting for batches, and the bytes that each path moved. With a mix, "sources" has
            each source's weight, share, epochs, samples and tokens.
        """
        if self._final_stats:
            return self._final_stats
        stats: dict[str, Any] = json.loads(self._native.stats())
        return stats | ({"sources": sources} if (sources := self._native.mix_stats()) else {})

    def close(self) -> None:
        """Frees the loader's threads and memory, and lets go of its listing of the dataset.

        Batches that it has delivered stay valid, and `stats` and `state_dict` still work.
        """
        self._final_stats, self._final_state = self.stats(), self.state_dict()
        self._native.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
