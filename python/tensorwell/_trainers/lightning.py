"""A loader in Lightning's Trainer.

Lightning starts iterations that it never uses, reads one batch ahead of a loader that has no
length, saves only the first process's state, and loads that state for only some checkpoints. So
the adapter for training keeps its own account:

position  The loader's state after the last batch that Lightning has trained on. Checkpoints get it.
start     Where each iteration begins, until Lightning starts its next epoch.
"""

import enum
import functools
import inspect
import warnings
from collections import deque
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from tensorwell._batch import Batch
from tensorwell._errors import InvalidError
from tensorwell._loader import Loader
from tensorwell._trainers import adapter
from tensorwell._trainers.adapter import Adapter, State, Step

# A field that a saved state gets. It shows that the ranks or the batch size have changed.
_LENGTH = "epoch_batches"


class _Batch(Batch):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        """`self.log` takes the batch size from the first tensor that it finds inside a batch."""
        yield self.index


class _Evaluating(Adapter):
    def __init__(self, loader: Loader, trainer: Any) -> None:
        ranks = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        super().__init__(loader, ranks["rank"], ranks["num_replicas"], trainer.strategy.root_device)
        self._trainer = trainer

    def _present(self, step: Step) -> Any:
        if type(step.batch) is not Batch:
            return step.batch
        batch = step.batch._converted(self._trainer.precision_plugin.convert_input)
        batch.__class__ = _Batch
        return batch

    def __iter__(self) -> Iterator[Any]:
        # With `limit_val_batches`, each validation then measures the same samples.
        self.loader.set_epoch(0)
        return map(self._present, adapter.steps(self.loader))


class _Start(enum.Enum):
    AT_STATE = enum.auto()
    AFTER_STATE = enum.auto()  # in the epoch that follows the state's
    EMPTY = enum.auto()  # Lightning resumes an epoch that has only its validation left


class _Training(_Evaluating):
    def __init__(self, loader: Loader, trainer: Any) -> None:
        super().__init__(loader, trainer)
        self._loop = trainer.fit_loop
        self._progress = self._loop.epoch_loop.batch_progress
        step = inspect.signature(trainer.lightning_module.training_step)
        self._step_fetches = "dataloader_iter" in step.parameters
        self._has_length = adapter.has_length(loader)
        self._has_begun = self._is_resumed = False
        loaded = loader._unused_state
        loader.set_epoch(trainer.current_epoch)
        self._set_start(_Start.AT_STATE, loaded or loader.state_dict())
        self._is_divided_anew = self._has_length and loaded is not None

    # ---- The position ----

    def _set_start(self, how: _Start, state: State) -> None:
        self._start = how, state
        self._forget_batches()

    def _forget_batches(self) -> None:
        # The states after the last batches that were fetched. Two may not be trained on yet.
        self._states = deque([self._start[1]], maxlen=3)
        self._fetched, self._trained_before = 0, self._progress.total.processed
        self._is_exhausted = False

    def _position(self) -> State:
        ahead = self._fetched - (self._progress.total.processed - self._trained_before)
        ahead = 0 if self._step_fetches else max(ahead, 0)
        return self._states[-min(1 + ahead, len(self._states))]

    def state_dict(self) -> State:
        state = adapter.gathered(self._position())
        return {**state, _LENGTH: len(self)} if self._has_length and type(state) is dict else state

    def load_state_dict(self, state: State) -> None:
        length, self._is_divided_anew = None, False
        if isinstance(state, dict):
            state = dict(state)
            length = state.pop(_LENGTH, None)
        done = self._progress.current
        is_over = self._progress.is_last_batch and done.processed == done.ready
        # A checkpoint from the end of an epoch's last step resumes in the next epoch.
        if not self._loop.restarting or (is_over and done.completed < done.processed):
            self._set_start(_Start.AFTER_STATE, state)
        elif is_over:
            self._set_start(_Start.EMPTY, state)
        else:
            self._set_start(_Start.AT_STATE, state)
            self._is_divided_anew = self._has_length and length not in (None, len(self))
            if length and self._is_divided_anew:
                # Too low a count is raised at the last batch. Too high a one would drop batches.
                count = max(done.processed * len(self) // length - 1, 0)
                self._count_as_done(count - count % self._trainer.accumulate_grad_batches)
        self._is_resumed = True

    def _count_as_done(self, batches: int) -> None:
        done = self._progress.current
        unfinished = done.processed - done.completed
        done.ready = done.started = done.processed = batches
        done.completed = batches - unfinished

    # ---- Epochs ----

    @property
    def sampler(self) -> "_Training":
        """Lightning calls `sampler.set_epoch` as it starts or resumes an epoch."""
        return self

    def set_epoch(self, epoch: int) -> None:
        loop = self._loop
        if self._has_begun:
            self._set_start(_Start.AFTER_STATE, self._position())
            self._is_divided_anew = False
        elif loop.is_resuming and not self._is_resumed and loop._combined_loader_states_to_load:
            # Lightning keeps the state to itself after an epoch's end, and if
            # `estimated_stepping_batches` made it set the loader up before the checkpoint.
            stateful = [
                one for one in loop._combined_loader.flattened if hasattr(one, "state_dict")
            ]
            for one, state in zip(stateful, loop._combined_loader_states_to_load, strict=False):
                if one is self:
                    self.load_state_dict(state)
            iter(loop._data_fetcher)
        self._has_begun = True

    def __iter__(self) -> Iterator[Any]:
        if self._is_exhausted:
            # A CombinedLoader cycles through this loader, which is not its longest.
            self._set_start(_Start.AFTER_STATE, self._states[-1])
        self._forget_batches()
        return self._deliver(*self._start)

    def _deliver(self, how: _Start, state: State) -> Iterator[Any]:
        if how is _Start.EMPTY:
            return
        for step in (
            self._steps_after(state) if how is _Start.AFTER_STATE else self._steps_at(state)
        ):
            self._fetched += 1
            self._states.append(self.loader.state_dict())
            if step.is_last and self._trainer.num_training_batches == len(self):
                self._count_as_done(len(self) - 1)
                self._loop._data_fetcher.fetched = len(self) - 1
            yield self._present(step)
        self._is_exhausted = True

    def _steps_at(self, state: Any) -> Iterator[Step]:
        self.loader.load_state_dict(state)
        steps = adapter.steps(self.loader)
        return adapter.marking_last(self.loader, steps) if self._is_divided_anew else steps

    def _steps_after(self, state: State) -> Iterator[Step]:
        if not self._has_length:
            # An epoch of `limit_train_batches` is a stretch of the stream, which goes on.
            try:
                yield from self._steps_at(state)
            except InvalidError as cause:
                if self._fetched:
                    raise
                warnings.warn(f"the loader starts a new epoch: {cause}", RuntimeWarning, 1)
        if not self._fetched:
            self.loader.set_epoch(adapter.epoch_of(state) + 1)
            yield from adapter.steps(self.loader)


def _adapt(loader: Loader, trainer: Any) -> Adapter:
    stage = trainer.state.stage
    # While `configure_optimizers` runs, the stage is already that of training.
    if trainer.training:
        return _Training(loader, trainer)
    adapted = _Evaluating(loader, trainer)
    limit = f"limit_{stage.dataloader_prefix}_batches"
    if not isinstance(getattr(trainer, limit), int):
        adapter.check_it_ends(loader, f"set `{limit}` to a number of batches, ")
    return adapted


def install(module: ModuleType) -> None:
    process = module.Strategy.process_dataloader

    @functools.wraps(process)
    def process_dataloader(strategy: Any, dataloader: Any) -> Any:
        # Lightning keeps a CombinedLoader's adapters in it, and may be given it again.
        loader = dataloader.loader if isinstance(dataloader, _Evaluating) else dataloader
        if isinstance(loader, Loader):
            return _adapt(loader, strategy.lightning_module.trainer)
        return process(strategy, dataloader)

    module.Strategy.process_dataloader = process_dataloader
