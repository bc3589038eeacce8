"""tensorwell.huggingface.Trainer."""

import gc
import json
import threading

import pytest
from support import write_tree

import tensorwell as tw
from tensorwell import _background

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
accelerate = pytest.importorskip("accelerate")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded")

from language_models import arguments, llama, watched  # noqa: E402
from training import die, on_ranks, row_loader, write_rows  # noqa: E402

from tensorwell.huggingface import Trainer, _saving  # noqa: E402


class Regression(torch.nn.Module):
    """Its loss is the mean of the rows' numbers."""

    def __init__(self, dies_at=None):
        super().__init__()
        self.layer, self.seen, self.dies_at = torch.nn.Linear(4, 1), [], dies_at

    def forward(self, rows, labels):
        if self.training:
            if len(self.seen) == self.dies_at:
                die()
            self.seen.append(labels.tolist())
        return {"loss": rows.mean() + 0 * self.layer(rows).sum(), "logits": rows[:, 0]}


def loader_of(folder, batch_size):
    return row_loader(folder, batch_size, transform=lambda b: {"rows": b.data, "labels": b.index})


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda *_: 0)  # Trainer would spend most of its time there
    yield write_rows(tmp_path / "rows", 11)
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()


def train(loader, folder, checkpoint=None, model=None, **options):
    model = model or Regression()
    Trainer(model, arguments(folder, **options), train_dataset=loader).train(checkpoint)
    return model


@pytest.mark.parametrize("accumulation", [1, 2])
def test_every_checkpoint_resumes_with_the_same_batches(rows, tmp_path, accumulation):
    options = {"num_train_epochs": 2, "gradient_accumulation_steps": accumulation}
    whole = train(loader_of(rows, 4), tmp_path / "out", save_steps=1, **options).seen
    plain = row_loader(rows, 4)
    assert whole == [batch.index.tolist() for _ in range(2) for batch in plain]
    for step, done in enumerate([1, 2, 3, 4, 5] if accumulation == 1 else [2, 3, 5], 1):
        checkpoint = str(tmp_path / f"out/checkpoint-{step}")
        resumed = train(loader_of(rows, 4), tmp_path / "again", checkpoint, **options)
        assert resumed.seen == whole[done:]
    with pytest.raises(ValueError, match="ignore_data_skip"):
        train(loader_of(write_rows(tmp_path / "other", 5), 4), tmp_path / "again", checkpoint)
    (tmp_path / "out/checkpoint-1/tensorwell_loader.json").unlink()
    with pytest.warns(RuntimeWarning, match="skips batches"):
        checkpoint = str(tmp_path / "out/checkpoint-1")
        resumed = train(loader_of(rows, 4), tmp_path / "again", checkpoint, **options)
    assert resumed.seen == whole[accumulation:]


def test_two_processes_are_killed_resume_and_evaluate_exactly(rows, tmp_path):
    def run(folder, checkpoint=None, dies_at=None):
        model = Regression(dies_at)
        options = {"max_steps": 8, "save_steps": 2}
        return train(loader_of(rows, 2), tmp_path / folder, checkpoint, model, **options).seen

    def evaluate(batch_size):
        trainer = Trainer(Regression(), arguments(tmp_path), compute_metrics=lambda _: {})
        output = trainer.predict(loader_of(rows, batch_size))
        return output.metrics["test_loss"], sorted(output.predictions.tolist())

    on_ranks(2, lambda: run("killed", dies_at=5), killed=True)
    results = on_ranks(2, lambda: [run("whole"), run("killed", True), evaluate(4), evaluate(5)])
    for rank, (whole, resumed, *evaluations) in enumerate(results):
        plain = row_loader(rows, 2, rank=rank, world_size=2)
        assert whole == [batch.index.tolist() for _ in range(3) for batch in plain][:8]
        assert resumed == whole[4:]
        assert evaluations == [[pytest.approx(5), list(range(11))]] * 2
    alone = train(loader_of(rows, 1), tmp_path, str(tmp_path / "whole/checkpoint-2"), max_steps=5)
    batches = [*results[0][0][:2], *results[1][0][:2], *alone.seen]
    assert sorted(i for batch in batches for i in batch) == list(range(11))


def test_transformers_own_trainer_says_what_to_use(rows, tmp_path):
    stock = transformers.Trainer(Regression(), arguments(tmp_path), None, loader_of(rows, 4))
    with pytest.raises(ValueError, match=r"from tensorwell\.huggingface import Trainer"):
        stock.train()
    with pytest.raises(ValueError, match="Trainer needs a dict"):
        train(row_loader(rows, 4, transform=len), tmp_path)


# ---- Sources ----


def documents(folder, **more):
    """Document `i` has the token `i + 1`, between 2 and 6 times."""
    lines = [{"input_ids": [i + 1] * (2 + i % 5), "text": f"é{i}", **more} for i in range(11)]
    return tw.scan(write_tree(folder, {"a.jsonl": "\n".join(map(json.dumps, lines)).encode()}))


def padded(samples):
    tokens = [torch.tensor(sample["input_ids"]) for sample in samples]
    ids = torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True)
    return {"input_ids": ids, "labels": ids.masked_fill(ids == 0, -100)}


def test_a_source_is_divided_once_and_its_loss_is_the_mean_over_tokens(rows, tmp_path):
    source = documents(tmp_path / "documents")

    def job(kind):
        seen, sizes = [], {"per_device_train_batch_size": 3, "per_device_eval_batch_size": 5}
        args = arguments(tmp_path / "out", num_train_epochs=1, **sizes)
        trainer = kind(watched(seen), args, padded, source, source)
        loss = trainer.evaluate()["eval_loss"]
        trainer.train()
        return loss, [row[0] for batch in seen for row in batch]

    expected = llama()(**padded(source)).loss.item()
    ours, stock = zip(*on_ranks(2, lambda: [job(Trainer), job(transformers.Trainer)]), strict=True)
    assert [loss for loss, _ in ours] == [pytest.approx(expected, rel=1e-5)] * 2
    for (_, first), (_, second) in ours, stock:
        assert (len(first), len(second), set(first + second)) == (6, 6, set(range(1, 12)))


def test_a_mix_is_trained_on_for_some_steps(rows, tmp_path):
    mixed = tw.mix({"a": documents(tmp_path / "a"), "b": documents(tmp_path / "b", more=1)})
    seen, args = [], arguments(tmp_path / "out", max_steps=4)
    Trainer(watched(seen), args, padded, mixed).train()
    assert list(map(len, seen)) == [8] * 4
    with pytest.raises(ValueError, match="huggingface import Trainer"):
        transformers.Trainer(llama(), args, padded, mixed).train()


def test_a_collator_gets_a_sources_plain_values(rows, tmp_path):
    source, samples = documents(tmp_path / "documents", label=1.5, extra={"a": [1]}), []

    def collate(batch):
        samples.extend(batch)
        return padded(batch)

    args = arguments(tmp_path / "out", remove_unused_columns=False)
    Trainer(llama(), args, collate).evaluate(source)
    assert samples == list(source)
    with pytest.raises(ValueError, match=r"takes none of the batch's fields.*tw\.Tokens"):
        Trainer(Regression(), arguments(tmp_path / "out"), train_dataset=source).train()


# ---- Saving ----


class AtSteps(transformers.TrainerCallback):
    def __init__(self, action):
        self.action = action

    def on_step_end(self, args, state, control, **_):
        self.action(state.global_step)


def token_trainer(rows, folder, action=lambda step: None, **options):
    def tokens(batch):
        return dict.fromkeys(("input_ids", "labels"), batch.data.long())

    args = arguments(folder, **{"max_steps": 6, "save_steps": 2, "learning_rate": 0.1} | options)
    train, val = (row_loader(rows, 4, transform=tokens) for _ in range(2))
    return Trainer(llama(), args, None, train, val, callbacks=[AtSteps(action)])


@pytest.fixture
def in_background(monkeypatch):
    monkeypatch.setattr(_saving, "_BACKGROUND_BYTES", 0)


def test_training_goes_on_while_a_checkpoint_is_written(rows, tmp_path, in_background):
    gate, found = threading.Event(), {}

    def at_step(step):
        found[step] = sorted(path.name for path in (tmp_path / "out").glob("checkpoint-*"))
        if step == 3:
            gate.set()

    whole = token_trainer(rows, tmp_path / "out", at_step)
    _background.submit("the gate", lambda: gate.wait(60))
    whole.train()
    assert found[3] == []
    names = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert names == ["checkpoint-2", "checkpoint-4", "checkpoint-6"]
    resumed = token_trainer(rows, tmp_path / "out")
    resumed.train(str(tmp_path / "out/checkpoint-2"))
    last = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out/checkpoint-6")
    assert "lm_head.weight" not in tw.describe(tmp_path / "out/checkpoint-6")["tensors"]
    for model in resumed.model, last:
        assert all(map(torch.equal, model.parameters(), whole.model.parameters()))


def test_the_best_checkpoint_is_kept_and_loaded(rows, tmp_path, in_background):
    options = {"eval_strategy": "steps", "eval_steps": 2, "save_total_limit": 1}
    options |= {"load_best_model_at_end": True, "greater_is_better": True}
    trainer = token_trainer(rows, tmp_path / "out", **options)
    trainer.train()
    (best,) = (tmp_path / "out").iterdir()
    assert json.loads((best / "trainer_state.json").read_text())["best_model_checkpoint"] == str(
        best
    )
    assert best.name == "checkpoint-2"
    assert trainer.evaluate()["eval_loss"] == pytest.approx(trainer.state.best_metric)


def test_a_failed_save_stops_the_run_and_leaves_the_last_checkpoint(rows, tmp_path, in_background):
    def at_step(step):
        if step == 4:
            trainer._finish_saving()
            _background.submit("the gate", lambda: gate.wait(60))
        if step == 5:
            (tmp_path / "out/.saving/checkpoint-4/optimizer.pt").mkdir()
            gate.set()

    gate, trainer = threading.Event(), token_trainer(rows, tmp_path / "out", at_step)
    trainer.args.save_total_limit = 1
    with pytest.raises((OSError, RuntimeError), match=r"(?i)directory|optimizer"):
        trainer.train()
    assert [path.name for path in (tmp_path / "out").glob("checkpoint-*")] == ["checkpoint-2"]
