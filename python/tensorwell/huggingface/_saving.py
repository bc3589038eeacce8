"""Writes a Trainer's checkpoints in the background, in transformers' own layout.

A checkpoint is put together in the hidden folder `.saving`, and is then renamed. So a run that is
killed never leaves a `checkpoint-N` that is incomplete. Small files are written at once. The
weights and the optimiser's state are copied to a snapshot, from which a thread writes them.
"""

import functools
import os
import shutil
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, rotate_checkpoints

from tensorwell import _background
from tensorwell.checkpoint._copies import Copy

_UNFINISHED = ".saving"
# Writing less than this takes no longer than a few steps, so the checkpoint is there at once.
_BACKGROUND_BYTES = 2**24


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _commit(unfinished: Path, folder: Path) -> None:
    for path in [*unfinished.rglob("*"), unfinished]:
        _sync(path)
    if folder.exists():
        folder.rename(unfinished.with_name("replaced"))
    unfinished.rename(folder)
    _sync(folder.parent)
    shutil.rmtree(unfinished.parent)


def _reads_checkpoints(callback: Any) -> bool:
    """The two common loggers have an `on_save`, which does nothing unless they upload models."""
    name = type(callback).__name__
    if name == "WandbCallback":
        return bool(callback._log_model == "checkpoint")
    if name == "MLflowCallback":
        return bool(callback._log_artifacts)
    return type(callback).on_save is not transformers.TrainerCallback.on_save


class SavingTrainer(transformers.Trainer):  # type: ignore[misc]
    _pending: Future[None] | None = None
    # While a checkpoint is put together: the copies to write, and the function that writes each.
    _deferred: list[tuple[Copy, Callable[[Any], None]]] | None = None

    def _save_own_files(self, folder: Path) -> None:
        """Adds to a checkpoint. Every process calls this."""

    def _finish_saving(self) -> None:
        """Waits for the save in the background, and raises its failure."""
        if self._pending:
            self._pending.exception()  # Ctrl-C leaves it pending
            pending, self._pending = self._pending, None
            pending.result()

    def _get_output_dir(self, trial: Any) -> str:
        run = super()._get_output_dir(trial)
        return str(run if self._deferred is None else Path(run, _UNFINISHED))

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self._finish_saving()
        run = self._get_output_dir(trial)
        name = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
        if self.args.push_to_hub or self.args.save_on_each_node:
            self._save_own_files(Path(run, name))
            super()._save_checkpoint(model, trial)
            return
        folder, unfinished = os.path.join(run, name), Path(run, _UNFINISHED, name)  # noqa: PTH118
        if self.args.should_save and unfinished.parent.exists():
            shutil.rmtree(unfinished.parent)
        self.accelerator.wait_for_everyone()
        self._deferred = []
        try:
            super()._save_checkpoint(model, trial)
        finally:
            deferred, self._deferred = self._deferred, None
        self._save_own_files(unfinished)
        if (
            self.state.best_model_checkpoint
            and Path(self.state.best_model_checkpoint) == unfinished
        ):
            self.state.best_model_checkpoint = folder
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            self.state.save_to_json(str(unfinished / TRAINER_STATE_NAME))
            best, limit = self.state.best_model_checkpoint, self.args.save_total_limit

            def write() -> None:
                while deferred:
                    copy, save = deferred.pop()
                    copy.write(save)
                _commit(unfinished, Path(folder))
                rotate_checkpoints(run, limit, best, use_mtime=True)

            is_small = sum(copy.size for copy, _ in deferred) < _BACKGROUND_BYTES
            self._pending = _background.submit(folder, write)
        if any(map(_reads_checkpoints, self.callback_handler.callbacks)):
            self._finish_saving()
            self.accelerator.wait_for_everyone()
        elif self.args.should_save and is_small:
            self._finish_saving()

    def _defers(self) -> bool:
        """Sharded states are written by their own libraries, which use collectives."""
        return (
            self._deferred is not None
            and self.args.device.type in ("cpu", "cuda")
            and not (self.is_deepspeed_enabled or self.is_fsdp_enabled)
            and self.accelerator.torch_device_mesh is None
            and all(type(weight) is torch.nn.Parameter for weight in self.model.parameters())
        )

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        is_plain = isinstance(model, transformers.PreTrainedModel) and not (
            self.is_model_parallel
            or getattr(model, "hf_quantizer", None)
            or getattr(model, "_hf_peft_config_loaded", False)
        )
        if self._deferred is None or state_dict is not None or not (is_plain and self._defers()):
            super()._save(output_dir, state_dict)
            return
        # The tokenizer is saved here, since it may not be used by two threads at once.
        super()._save(output_dir, {})
        self._deferred.append(
            (Copy(model.state_dict()), lambda s: model.save_pretrained(output_dir, state_dict=s))
        )

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        if self._deferred is None or not self._defers():
            super()._save_optimizer_and_scheduler(output_dir)
        elif self.args.should_save:
            torch.save(self.lr_scheduler.state_dict(), Path(output_dir, SCHEDULER_NAME))
            save = functools.partial(torch.save, f=Path(output_dir, OPTIMIZER_NAME))
            self._deferred.append((Copy(self.optimizer.state_dict()), save))

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        super()._maybe_log_save_evaluate(*args, **kwargs)
        if self.control.should_training_stop:
            # The best checkpoint may be loaded next.
            self._finish_saving()
            self.accelerator.wait_for_everyone()
        elif self._pending and self._pending.done():
            self._finish_saving()
