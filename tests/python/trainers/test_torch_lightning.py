"""A loader in Lightning's Trainer, and tensorwell.lightning.CheckpointIO."""

import functools
import threading

import pytest
from support import python

import tensorwell as tw
from tensorwell import _background

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore")

from lightning.pytorch.callbacks import ModelCheckpoint  # noqa: E402
from lightning.pytorch.utilities import CombinedLoader  # noqa: E402
from torchmetrics import MeanMetric  # noqa: E402
from training import Unsized, die, on_ranks, row_loader, write_rows  # noqa: E402

from tensorwell.lightning import CheckpointIO  # noqa: E402


class Model(lightning.LightningModule):
    def __init__(self, estimates=False, dies_at=None):
        super().__init__()
        self.layer, self.exact = torch.nn.Linear(4, 1), MeanMetric()
        self.seen, self.validations, self.estimates, self.dies_at = [], 0, estimates, dies_at

    def training_step(self, batch, _):
        if len(self.seen) == self.dies_at:
            die()
        batches = batch if isinstance(batch, list) else [batch]
        self.seen.append([i for one in batches for i in one.index.tolist()])
        return self.layer(batches[0].data).mean()

    def validation_step(self, batch, _):
        self.log("mean", batch.data.mean())
        self.exact.update(batch.data[: len(batch) - batch.padding])
        self.log("exact", self.exact)

    def on_validation_end(self):
        self.validations += 1

    def predict_step(self, batch, _):
        return batch.index

    def configure_optimizers(self):
        if self.estimates:
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 1e-3, momentum=0.9)


class SavesEverywhere(lightning.Callback):
    """`saved` has each checkpoint, and how many batches came before it."""

    def __init__(self, folder):
        self.folder, self.saved = folder, []

    def save(self, trainer, model, *_):
        self.saved.append((self.folder / f"{len(self.saved)}.ckpt", len(model.seen)))
        trainer.save_checkpoint(self.saved[-1][0], weights_only=False)

    on_train_batch_end = on_validation_end = on_train_epoch_end = save


def new_trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    quiet |= {"num_sanity_val_steps": 0, "enable_checkpointing": False, "accelerator": "cpu"}
    return lightning.Trainer(**quiet | options)


def fit(loader, validation=None, checkpoint=None, model=None, **options):
    model = model or Model()
    new_trainer(**options).fit(model, loader, validation, ckpt_path=checkpoint)
    return model


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows", 11)


def epochs(loader, count):
    return [batch.index.tolist() for _ in range(count) for batch in loader]


def unsized(rows, batch_size):
    return Unsized(rows, batch_size, device="cpu", decode=tw.Arrays("float32", 4, split=True))


def test_the_epochs_are_those_of_a_plain_loop(rows):
    expected = epochs(row_loader(rows, 4), 3)
    assert fit(row_loader(rows, 4), max_epochs=3).seen == expected
    assert fit(unsized(rows, 4), max_epochs=3).seen == expected
    assert fit(unsized(rows, 4), max_epochs=3, reload_dataloaders_every_n_epochs=1).seen == expected
    limited = functools.partial(fit, max_epochs=3, limit_train_batches=2)
    assert limited(row_loader(rows, 4)).seen == [b for i, b in enumerate(expected) if i % 3 < 2]
    assert limited(unsized(rows, 4), max_epochs=4).seen == expected[:6]


def test_a_state_that_is_loaded_before_fit_counts(rows):
    first, second = row_loader(rows, 4), row_loader(rows, 4)
    first.set_epoch(5)
    rest = iter(first)
    next(rest)
    second.load_state_dict(first.state_dict())
    model = fit(second, row_loader(rows, 11), max_epochs=2)
    assert (model.seen, model.validations) == (epochs(rest, 1) + epochs(first, 1), 2)


def cycling(rows, batch_size):
    return CombinedLoader([row_loader(rows, batch_size), row_loader(rows, 6)], "max_size_cycle")


@pytest.mark.parametrize(
    ("make", "validates", "estimates", "options"),
    [
        (row_loader, False, False, {"max_epochs": 3}),
        (row_loader, True, True, {"max_epochs": 2}),
        (row_loader, False, False, {"max_steps": 5, "limit_train_batches": 2}),
        (row_loader, True, False, {"max_steps": 5, "val_check_interval": 2}),
        (row_loader, False, False, {"max_epochs": 2, "accumulate_grad_batches": 2}),
        (unsized, False, False, {"max_epochs": 2}),
        (unsized, True, True, {"max_steps": 5}),
        (unsized, False, False, {"max_epochs": 3, "limit_train_batches": 2}),
        (cycling, False, False, {"max_epochs": 2}),
    ],
)
def test_every_checkpoint_resumes_with_the_same_batches(
    rows, tmp_path, make, validates, estimates, options
):
    def run(checkpoint=None, **more):
        validation = row_loader(rows, 11) if validates else None
        return fit(make(rows, 4), validation, checkpoint, Model(estimates), **options, **more).seen

    saver = SavesEverywhere(tmp_path)
    whole = run(callbacks=saver)
    assert len(saver.saved) > 5
    for checkpoint, done in saver.saved:
        assert run(checkpoint) == whole[done:], (checkpoint.name, done)


def test_a_checkpoint_from_the_end_of_max_steps_goes_on_within_its_epoch(rows, tmp_path):
    saver = ModelCheckpoint(tmp_path, "end")
    first = fit(row_loader(rows, 4), max_steps=4, callbacks=saver, enable_checkpointing=True)
    second = fit(row_loader(rows, 4), checkpoint=tmp_path / "end.ckpt", max_steps=9)
    assert first.seen + second.seen == epochs(row_loader(rows, 4), 3)


@pytest.mark.parametrize(("before", "after"), [(1, 3), (4, 1)])
def test_another_batch_size_finishes_the_epoch_and_validates(rows, tmp_path, before, after):
    saver = SavesEverywhere(tmp_path)
    steps = 6 // before
    first = fit(row_loader(rows, before), max_steps=steps, callbacks=saver)
    checkpoint = saver.saved[steps - 1][0]
    second = fit(row_loader(rows, after), row_loader(rows, 11), checkpoint, max_epochs=1)
    assert sorted(i for batch in first.seen + second.seen for i in batch) == list(range(11))
    assert second.validations == 1


def test_logging_predicting_and_precision(rows):
    trainer = new_trainer(precision="64-true", max_epochs=1)
    trainer.fit(Model(), row_loader(rows, 4))
    assert trainer.validate(Model(), row_loader(rows, 4), verbose=False)[0]["mean"] == 5
    predicted = trainer.predict(Model(), row_loader(rows, 4, shuffle=False))
    assert torch.cat(predicted).tolist() == list(range(11))
    batch = next(iter(row_loader(rows, 4)))
    assert (batch.to("meta").data.is_meta, batch.data.is_cpu) == (True, True)


def test_two_processes_are_killed_and_resume(rows, tmp_path):
    def run(checkpoint=None, dies_at=None):
        saver = ModelCheckpoint(tmp_path / "out", "{step}", every_n_train_steps=2, save_top_k=-1)
        options = {"callbacks": saver, "enable_checkpointing": True} if dies_at else {}
        trainer = new_trainer(devices=2, strategy="ddp", max_epochs=3, **options)
        model = Model(dies_at=dies_at)
        trainer.fit(model, row_loader(rows, 2), row_loader(rows, 4), ckpt_path=checkpoint)
        return model.seen, float(trainer.callback_metrics["exact"])

    on_ranks(2, lambda: run(dies_at=7), killed=True)
    checkpoints = [None, *(tmp_path / f"out/step={step}.ckpt" for step in (4, 6))]
    results = on_ranks(2, lambda: [run(checkpoint) for checkpoint in checkpoints])
    for rank, ((whole, mean), (from_4, _), (from_6, _)) in enumerate(results):
        assert whole == epochs(row_loader(rows, 2, rank=rank, world_size=2), 3)
        assert (from_4, from_6, mean) == (whole[4:], whole[6:], pytest.approx(5))


def test_a_framework_that_is_imported_after_the_loader_is_made(rows):
    code = """if True:
        import sys, tensorwell as tw
        loader = tw.Loader(sys.argv[1], device="cpu")
        import accelerate
        print(type(accelerate.Accelerator(cpu=True).prepare(loader)).__name__)"""
    assert python(code, rows) == "Prepared\n"


# ---- CheckpointIO ----


def test_the_plugin_writes_lightnings_own_files(rows, tmp_path):
    def run(checkpoint=None, **options):
        torch.manual_seed(0)
        saver = ModelCheckpoint(tmp_path / "out", "{step}", save_last=True)
        options |= {"callbacks": saver, "enable_checkpointing": True, "plugins": CheckpointIO()}
        return fit(row_loader(rows, 4), checkpoint=checkpoint, **options)

    first = run(max_epochs=2)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "last.ckpt",
        "step=6.ckpt",
    ]
    loaded = Model.load_from_checkpoint(tmp_path / "out/step=6.ckpt")
    assert torch.equal(loaded.layer.weight, first.layer.weight)
    assert torch.equal(run("last", max_epochs=3).layer.weight, run(max_epochs=3).layer.weight)


def test_a_save_returns_before_it_is_written_and_keeps_ties(store):
    plugin, weight, gate = CheckpointIO(store.folder), torch.ones(1000, 100), threading.Event()
    _background.submit("the gate", gate.wait)
    try:
        plugin.save_checkpoint(
            {"a": weight, "b": weight.detach(), "n": weight[0].int()}, "tw://b/c"
        )
        weight.zero_()
    finally:
        gate.set()
    loaded = plugin.load_checkpoint("tw://b/c")
    assert (loaded["a"].sum(), loaded["n"].dtype) == (100_000, torch.int32)
    assert loaded["a"].data_ptr() == loaded["b"].data_ptr()
    assert len(store.run("cat", "tw://b/c").stdout) < 1.1 * weight.nbytes
    plugin.remove_checkpoint("tw://b/c")
    with pytest.raises(FileNotFoundError):
        plugin.load_checkpoint("tw://b/c")


def test_a_failed_save_is_raised_and_the_older_checkpoint_stays(tmp_path):
    plugin = CheckpointIO()
    plugin.save_checkpoint({"step": 1}, tmp_path / "1.ckpt")
    plugin.save_checkpoint({"step": 2}, tmp_path / "1.ckpt/2.ckpt")
    plugin.remove_checkpoint(tmp_path / "1.ckpt")
    with pytest.raises(tw.Error, match=r"1\.ckpt"):
        plugin.teardown()
    assert plugin.load_checkpoint(tmp_path / "1.ckpt") == {"step": 1}
