"""transformers' Trainer, fed by loaders."""

import contextlib
import functools
import itertools
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.utils import gather_object
from transformers.trainer_utils import get_last_checkpoint

from tensorwell import _trainers
from tensorwell._errors import InvalidError
from tensorwell._loader import Loader
from tensorwell._mix import Mix
from tensorwell._source import Source
from tensorwell._trainers import adapter
from tensorwell._trainers.accelerate import Prepared, read_state_file, wrap_skipping
from tensorwell._trainers.adapter import Step
from tensorwell.huggingface import _inputs
from tensorwell.huggingface._saving import SavingTrainer

_DATASETS = Loader, Source, Mix
_STATE_FILE = "tensorwell_loader.json"
_STATE_VERSION = 1
_LAST_PRIORITY = 917  # among torch.load's ways to place a tensor; no two may share one

_trainers.install()
wrap_skipping(transformers.trainer)
# With several processes on the CPU, Trainer loads its optimiser to "cpu:0", which torch.load lacks.
torch.serialization.register_package(
    _LAST_PRIORITY, lambda _: None, lambda storage, place: storage if place == "cpu:0" else None
)


class _Feed(Prepared):
    def __init__(self, loader: Loader, accelerator: Any, convert: Callable[[Any], Any]) -> None:
        super().__init__(loader, accelerator, places=False)
        self._convert = convert

    def _inputs(self, step: Step) -> Any:
        return self._convert(step.batch)


class _TrainingFeed(_Feed):
    """The loader's epochs form one sequence, and each of Trainer's epochs takes its next batches.

    Trainer derives its epoch from the number of steps. After a resume with other ranks or another
    batch size, that is not the loader's epoch, and following it would repeat or drop samples.
    """

    _steps: Iterator[Step] | None = None

    def set_epoch(self, epoch: int) -> None:
        if self._steps is None and not self._is_resumed:
            self.loader.set_epoch(epoch)

    def skip(self, batches: int) -> Prepared:
        self._skipped = batches
        return self

    def _all_steps(self) -> Iterator[Step]:
        # A state may leave the first epoch empty. If the second is too, all are.
        for number in itertools.count():
            step = None
            for step in adapter.steps(self.loader):
                yield step
            if step is None and number > 0:
                return

    def __iter__(self) -> Iterator[Any]:
        skipped, self._skipped = self._skipped, 0
        if self._steps is None:
            self._steps = itertools.islice(
                self._all_steps(), 0 if self._is_resumed else skipped, None
            )
        count = len(self) - skipped if adapter.has_length(self.loader) else None
        return map(self._inputs, itertools.islice(self._steps, count))


class Trainer(SavingTrainer):
    """transformers' `Trainer`, for which a dataset may be a `Loader`, a `Source` or a `Mix`.

    It takes the same arguments. Each process reads only its own samples, a checkpoint holds the
    loader's state, and an evaluation counts each sample once. Checkpoints have transformers' usual
    files, and are written in the background.

    A `Loader` has its own batch size, which replaces the one in `args`. Its batches must have the
    model's arguments as fields, as those of `Tokens` do, or its `transform` must return them as a
    dict. A `Source` or a `Mix` is read with the batch size and the seed in `args`, and its samples
    go through the `data_collator`.
    """

    __module__ = "tensorwell.huggingface"

    _feed: _TrainingFeed | None = None
    _resumed_from: Path | None = None
    _evaluated: _Feed | None = None

    def __init__(self, model: Any = None, args: Any = None, *more: Any, **options: Any) -> None:
        given = dict(zip(("data_collator", "train_dataset"), more, strict=False)) | options
        if isinstance(loader := given.get("train_dataset"), Loader):
            args = args or transformers.TrainingArguments(output_dir="tmp_trainer")
            args.per_device_train_batch_size = max(loader.batch_size // max(args.n_gpu, 1), 1)
        super().__init__(model, args, *more, **options)
        self._has_collator = given.get("data_collator") is not None

    # ---- Loaders ----

    def _open(self, data: Any, training: bool) -> Loader:
        if isinstance(data, Loader):
            return data
        args, names = self.args, self._argument_names()
        first, *others = data.sources.values() if isinstance(data, Mix) else [data]
        common = [name for name in first.fields if all(name in one.fields for one in others)]
        fields = [name for name in common if names is None or name in names]
        return Loader(
            data,
            self._train_batch_size if training else args.eval_batch_size,
            shuffle=training and args.train_sampling_strategy != "sequential",
            seed=args.seed if args.data_seed is None else args.data_seed,
            drop_last=training and args.dataloader_drop_last,
            device="cpu",
            fields=fields if set(fields) - {"label", "labels"} else None,
        )

    def _argument_names(self) -> list[str] | None:
        self._set_signature_columns_if_needed()
        return self._signature_columns if self.args.remove_unused_columns else None

    def _make_feed(self, data: Any, kind: type[_Feed]) -> Any:
        convert = functools.partial(
            _inputs.model_inputs,
            names=self._argument_names(),
            collator=self.data_collator,
            always_collates=self._has_collator,
        )
        return kind(self._open(data, kind is _TrainingFeed), self.accelerator, convert)

    def get_train_dataloader(self) -> Any:
        """Returns the batches to train on, from the position of the checkpoint that is resumed."""
        if not isinstance(self.train_dataset, _DATASETS):
            return super().get_train_dataloader()
        feed = self._make_feed(self.train_dataset, _TrainingFeed)
        # A callback may ask for batches too, and must not disturb the run's.
        if self.is_in_train and self._feed is None:
            self._feed = feed
            self._resume(feed)
        return feed

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """Returns the batches to evaluate."""
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if not isinstance(data, _DATASETS):
            return super().get_eval_dataloader(eval_dataset)
        return self.get_test_dataloader(data)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """Returns the batches to predict for."""
        if not isinstance(test_dataset, _DATASETS):
            return super().get_test_dataloader(test_dataset)
        if self._feed and test_dataset is self._feed.loader:
            raise InvalidError("the loader is being trained on; make another one to evaluate")
        feed = self._make_feed(test_dataset, _Feed)
        adapter.check_it_ends(feed.loader, "")
        feed.set_epoch(0)
        return feed

    # ---- Resuming ----

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Trains as transformers' `Trainer.train` does, and returns once all is saved."""
        folder = resume_from_checkpoint
        folder = get_last_checkpoint(self.args.output_dir) if folder is True else folder
        self._resumed_from = Path(folder) if folder else None
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self._feed = None
            self._finish_saving()

    def _inner_training_loop(self, *args: Any, **kwargs: Any) -> Any:
        self._feed = None  # `auto_find_batch_size` starts again
        return super()._inner_training_loop(*args, **kwargs)

    def _resume(self, feed: _TrainingFeed) -> None:
        if not self._resumed_from or self.args.ignore_data_skip:
            return
        if (path := self._resumed_from / _STATE_FILE).exists():
            try:
                feed.load_state_dict(read_state_file(path)["state"])
            except InvalidError as cause:
                raise InvalidError(f"{cause}. For other data, set ignore_data_skip=True") from None
        else:
            warnings.warn(f"{path} is missing, so the loader skips batches", RuntimeWarning, 1)

    def _save_own_files(self, folder: Path) -> None:
        if self._feed:
            saved = {"version": _STATE_VERSION, "state": self._feed.state_dict()}
            if self.args.should_save:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / _STATE_FILE).write_text(json.dumps(saved))

    # ---- Evaluating ----

    @contextlib.contextmanager
    def _evaluating(self, feed: _Feed) -> Iterator[None]:
        args = self.args
        before = args.per_device_eval_batch_size, args.average_tokens_across_devices
        args.per_device_eval_batch_size = max(feed.batch_size // max(args.n_gpu, 1), 1)
        args.average_tokens_across_devices = False
        self._evaluated = feed
        # This process's sum of losses, the weight of those, and the number of samples.
        self._totals = torch.zeros(3, dtype=torch.float64)
        try:
            yield
        finally:
            self._evaluated = None
            args.per_device_eval_batch_size, args.average_tokens_across_devices = before

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """Evaluates. The loss is the mean over all labelled tokens, or else over all samples."""
        if not isinstance(dataloader, _Feed):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        with self._evaluating(dataloader):
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        loss, weight, samples = map(sum, zip(*gather_object([self._totals.tolist()]), strict=True))
        name = f"{kwargs.get('metric_key_prefix', 'eval')}_loss"
        if name in output.metrics and weight:
            output.metrics[name] = loss / weight
        return output._replace(num_samples=int(samples))

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Runs the model on one batch, without its padding."""
        if not self._evaluated:
            return super().prediction_step(model, inputs, *args, **kwargs)
        step = self._evaluated.step
        real = step.samples - step.padding
        # A batch of nothing but padding still runs, since a sharded model needs every process.
        if step.padding and real:
            inputs = _inputs.first_rows(inputs, step.samples, real)
        loss, *outputs = super().prediction_step(model, inputs, *args, **kwargs)
        tokens = self._get_num_items_in_batch([inputs], self.args.device)
        weight = real if tokens is None or not real else int(torch.as_tensor(tokens).sum())
        total = float(loss) * weight if loss is not None and weight else 0
        self._totals += torch.tensor([total, weight, real], dtype=torch.float64)
        return loss, *outputs
