"""A loader under Accelerate: preparing it, saving its state, and gathering metrics."""

import functools
import itertools
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from accelerate.state import GradientState
from accelerate.utils import gather_object, recursively_apply, send_to_device

from tensorwell._errors import InvalidError
from tensorwell._loader import Loader
from tensorwell._mix import Mix
from tensorwell._ranks import ranks_of
from tensorwell._trainers import adapter
from tensorwell._trainers.adapter import Adapter, State, Step

_FILE_VERSION = 1


def data_parallel_ranks(accelerator: Any) -> tuple[int, int]:
    mesh = getattr(accelerator.state, "ds_device_mesh", accelerator.torch_device_mesh)
    return (
        (accelerator.process_index, accelerator.num_processes) if mesh is None else ranks_of(mesh)
    )


class Prepared(Adapter):
    """What `prepare` returns. While it is iterated, it is Accelerate's active data loader."""

    remainder = -1  # Accelerate's way to describe padding, which does not fit ours

    def __init__(self, loader: Loader, accelerator: Any, places: bool) -> None:
        if accelerator.split_batches:
            raise InvalidError(
                "split_batches=True does not apply to a tensorwell.Loader; leave it out, and give "
                "the loader each process's batch size"
            )
        super().__init__(loader, *data_parallel_ranks(accelerator), accelerator.device)
        self._accelerator, self._device = accelerator, accelerator.device if places else None
        self._is_resumed = loader._unused_state is not None
        self._skipped = 0
        self.step = Step(None, 0, 0)

    @property
    def end_of_dataloader(self) -> bool:
        return self.step.is_last

    @property
    def total_batch_size(self) -> int:
        return self.loader.batch_size * data_parallel_ranks(self._accelerator)[1]

    @property
    def dataset(self) -> range:
        """Scripts ask for its length."""
        return range(self.loader.samples)

    def __iter__(self) -> Iterator[Any]:
        steps = itertools.islice(adapter.steps(self.loader), self._skipped, None)
        self._is_resumed, self._skipped = False, 0
        return self._deliver(steps)

    def _deliver(self, steps: Iterator[Step]) -> Iterator[Any]:
        state = GradientState()
        state._add_dataloader(self)
        try:
            for step in adapter.marking_last(self.loader, steps):
                self.step = step._replace(batch=None)
                batch = self._inputs(step)
                yield batch if self._device is None else send_to_device(batch, self._device)
        finally:
            state._remove_dataloader(self)

    def _inputs(self, step: Step) -> Any:
        return step.batch

    def skip(self, batches: int) -> "Prepared":
        """Starts the next iteration at this batch, unless a state has said where it starts."""
        self._skipped = 0 if self._is_resumed else batches
        return self

    def state_dict(self) -> State:
        return adapter.gathered(self.loader.state_dict())

    def load_state_dict(self, state: Any) -> None:
        self.loader.load_state_dict(state)
        self._is_resumed = True

    def __enter__(self) -> "Prepared":
        return self

    def __exit__(self, *_: object) -> None:
        self.loader.close()


class _StateFiles:
    """Each process writes its own state, as it does for its random numbers. So no process waits
    for another, and a script may call `save_state` on the main process alone."""

    def __init__(self, prepared: Prepared, accelerator: Any, number: int) -> None:
        self._prepared, self._number = prepared, number
        self._process, self._processes = accelerator.process_index, accelerator.num_processes

    def _path(self, folder: str, process: int) -> Path:
        return Path(folder, f"tensorwell_loader_{self._number}_{process}.json")

    def save(self, models: Any, weights: Any, folder: str) -> None:
        state = self._prepared.loader.state_dict()
        saved = {"version": _FILE_VERSION, "processes": self._processes, "state": state}
        self._path(folder, self._process).write_text(json.dumps(saved))

    def load(self, models: Any, folder: str) -> None:
        # Without a shared file system, a host has only its own processes' files.
        paths = [self._path(folder, 0), self._path(folder, self._process)]
        if not (path := next(filter(Path.exists, paths), None)):
            warnings.warn(
                f"{paths[0]} is missing, so the loader does not resume", RuntimeWarning, 3
            )
            return
        saved = read_state_file(path)
        state = saved["state"]
        if adapter.differs_by_rank(state):
            paths = [self._path(folder, process) for process in range(saved["processes"])]
            if all(map(Path.exists, paths)):
                state = [read_state_file(path)["state"] for path in paths]
            elif self._path(folder, self._process).exists():
                state = read_state_file(self._path(folder, self._process))["state"]
        self._prepared.load_state_dict(state)


def read_state_file(path: Path) -> Any:
    try:
        saved = json.loads(path.read_bytes())
        is_newer, _ = saved["version"] > _FILE_VERSION, saved["state"]
    except (ValueError, LookupError, TypeError) as cause:
        raise InvalidError(f"{path}: the loader's state is damaged: {cause!r}") from None
    if is_newer:
        raise InvalidError(f"{path}: a newer Tensorwell saved the state; upgrade Tensorwell")
    return saved


def _prepare(accelerator: Any, value: Any, places: bool | None) -> Any:
    if isinstance(value, torch.utils.data.DataLoader) and isinstance(value.dataset, Loader | Mix):
        raise InvalidError(
            "a Loader or a Mix of Tensorwell's cannot be a DataLoader's dataset; use "
            "`from tensorwell.huggingface import Trainer`, or give `prepare` a Loader itself"
        )
    if not isinstance(value, Loader):
        return value
    places = accelerator.device_placement if places is None else places
    prepared = Prepared(value, accelerator, places)
    hooks = accelerator._save_model_state_pre_hook.values()
    number = sum(isinstance(getattr(hook, "__self__", None), _StateFiles) for hook in hooks)
    files = _StateFiles(prepared, accelerator, number)
    accelerator.register_save_state_pre_hook(files.save)
    accelerator.register_load_state_pre_hook(files.load)
    return prepared


# ---- Metrics ----


def _real_rows(prepared: Prepared, rows: int) -> int:
    """How many of a result's first rows come from samples that are not padding."""
    samples, real = prepared.step.samples, prepared.step.samples - prepared.step.padding
    # Scripts repeat a loss by the batch size, even for a short batch.
    if rows in (samples, prepared.loader.batch_size):
        return real
    if real and rows % samples == 0:
        return rows // samples * real
    return rows if real else 0


def _gather_tensor(accelerator: Any, prepared: Prepared, tensor: Any) -> Any:
    tensor = torch.atleast_1d(tensor.detach())
    real = _real_rows(prepared, len(tensor))
    counts = accelerator.gather(torch.tensor([real], device=tensor.device)).tolist()
    even = tensor.new_zeros(max(*counts, 1), *tensor.shape[1:])
    even[:real] = tensor[:real]
    parts = accelerator.gather(even).chunk(len(counts))
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


def _gather_for_metrics(accelerator: Any, prepared: Prepared, data: Any, as_objects: bool) -> Any:
    try:
        recursively_apply(lambda tensor: tensor, data, error_on_other_type=True)
    except TypeError:
        as_objects = True
    if as_objects or (isinstance(data, list) and not data):
        is_sequence = isinstance(data, list | tuple | torch.Tensor)
        return gather_object(data[: _real_rows(prepared, len(data))] if is_sequence else data)
    return recursively_apply(functools.partial(_gather_tensor, accelerator, prepared), data)


# ---- The wrappers ----


def wrap_skipping(module: ModuleType) -> None:
    skip: Callable[..., Any] = module.skip_first_batches

    @functools.wraps(skip)
    def skip_first_batches(dataloader: Any, num_batches: int = 0) -> Any:
        if isinstance(dataloader, Prepared):
            return dataloader.skip(num_batches)
        return skip(dataloader, num_batches)

    module.skip_first_batches = skip_first_batches  # type: ignore[attr-defined]


def install(module: ModuleType) -> None:
    kind = module.Accelerator
    prepare_all, prepare_one, gather = (
        kind.prepare,
        kind.prepare_data_loader,
        kind.gather_for_metrics,
    )

    @functools.wraps(prepare_all)
    def prepare(self: Any, *args: Any, device_placement: Any = None) -> Any:
        places = itertools.chain(device_placement or (), itertools.repeat(None))
        values = map(functools.partial(_prepare, self), args, places)
        return prepare_all(self, *values, device_placement=device_placement)

    @functools.wraps(prepare_one)
    def prepare_data_loader(
        self: Any, data_loader: Any, device_placement: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        value = _prepare(self, data_loader, device_placement)
        if isinstance(value, Prepared):
            return value
        return prepare_one(self, value, device_placement, *args, **kwargs)

    @functools.wraps(gather)
    def gather_for_metrics(self: Any, input_data: Any, use_gather_object: bool = False) -> Any:
        active = self.gradient_state.active_dataloader
        if isinstance(active, Prepared):
            return _gather_for_metrics(self, active, input_data, use_gather_object)
        return gather(self, input_data, use_gather_object)

    kind.prepare, kind.prepare_data_loader = prepare, prepare_data_loader
    kind.gather_for_metrics = gather_for_metrics
    wrap_skipping(module)
    wrap_skipping(module.accelerator)
