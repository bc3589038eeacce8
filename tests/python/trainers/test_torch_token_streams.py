"""Packed tokens in each trainer, above all text that is tokenised on the fly."""

import functools
import gc
import itertools
import json
import random

import manual
import pytest
from support import write_tree

import tensorwell as tw

torch = pytest.importorskip("torch")
accelerate = pytest.importorskip("accelerate")
lightning = pytest.importorskip("lightning")
pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")
newcomer = pytest.fixture(manual.newcomer)

from language_models import arguments, llama, watched  # noqa: E402
from training import on_ranks  # noqa: E402

from tensorwell.huggingface import Trainer  # noqa: E402


@pytest.fixture(autouse=True)
def quick_and_fresh(monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda *_: 0)  # Trainer would spend most of its time there
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def lines(seed, count):
    choose = random.Random(seed)
    ids = [choose.choices(range(1, 64), k=choose.randint(2, 20)) for _ in range(count)]
    rows = [{"input_ids": one, "text": " ".join(map(str, one))} for one in ids]
    return "\n".join(map(json.dumps, rows)).encode()


def text_loader(folder, is_mixed=False):
    web, code = (tw.scan(folder / f"{name}.jsonl") for name in ("web", "code"))
    data = tw.mix({"web": web, "code": code}, {"web": 0.7, "code": 0.3}) if is_mixed else web
    tokens = tw.Tokens(16, tokenizer=lambda text: [int(word) for word in text.split()])
    return tw.Loader(data, 2, device="cpu", decode=tokens)


@pytest.fixture
def texts(tmp_path):
    return write_tree(tmp_path / "texts", {"web.jsonl": lines(0, 27), "code.jsonl": lines(1, 9)})


def with_trainer(loader, folder, resumes=False, dies_at=None):
    seen, args = [], arguments(folder, max_steps=7, save_steps=2, gradient_accumulation_steps=2)
    Trainer(watched(seen, dies_at), args, train_dataset=loader).train(resumes)
    return seen


class Module(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch, _):
        return self.model(**batch.to_dict(), use_cache=False).loss

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def lightning_trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", **quiet | options)


def with_lightning(loader, folder, resumes=False, dies_at=None, **options):
    seen, saver = [], lightning.pytorch.callbacks.ModelCheckpoint(folder, "last", **options)
    limits = {"max_steps": 14} if options else {"max_epochs": 7, "limit_train_batches": 2}
    trainer = lightning_trainer(callbacks=saver, **limits)
    trainer.fit(Module(watched(seen, dies_at)), loader, ckpt_path="last" if resumes else None)
    return seen


def with_accelerate(loader, folder, resumes=False, dies_at=None):
    seen, accelerator = [], accelerate.Accelerator(cpu=True)
    model, loader = accelerator.prepare(watched(seen, dies_at), loader)
    if resumes:
        accelerator.load_state(folder)
    for step, batch in enumerate(itertools.islice(loader, 6 if resumes else 14), 1):
        accelerator.backward(model(**batch.to_dict()).loss)
        if step == 8:
            accelerator.save_state(folder)
    return seen


RUNS = {
    "trainer": with_trainer,
    "lightning-step": functools.partial(with_lightning, every_n_train_steps=4),
    "lightning-epoch": with_lightning,
    "accelerate": with_accelerate,
}


@pytest.mark.parametrize(
    ("name", "is_mixed"), [*((name, False) for name in RUNS), ("trainer", True)]
)
def test_two_killed_processes_resume_a_stream_with_the_same_batches(
    texts, tmp_path, name, is_mixed
):
    def run(**options):
        return RUNS[name](text_loader(texts, is_mixed), tmp_path / "out", **options)

    def resume():
        plain = itertools.islice(text_loader(texts, is_mixed), 14)
        return [batch["input_ids"].tolist() for batch in plain], run(resumes=True)

    on_ranks(2, lambda: run(dies_at=9), killed=True)
    (first, first_resumed), (second, second_resumed) = on_ranks(2, resume)
    assert (first_resumed, second_resumed) == (first[8:], second[8:])
    assert first != second


def test_an_endless_evaluation_is_refused(texts, tmp_path):
    with pytest.raises(ValueError, match="would never end"):
        Trainer(llama(), arguments(tmp_path)).evaluate(text_loader(texts, is_mixed=True))

    def validate():
        with pytest.raises(ValueError, match="would never end; set `limit_val_batches`"):
            lightning_trainer().validate(Module(llama()), text_loader(texts))
        lightning_trainer(limit_val_batches=2).validate(Module(llama()), text_loader(texts))

    on_ranks(2, validate)


def test_the_loss_of_packed_rows_is_the_same_on_any_ranks(texts, tmp_path):
    def rows(batch_size):
        tokens = tw.Tokens(24, field="input_ids", pack="fit")
        return tw.Loader(tw.scan(texts / "web.jsonl"), batch_size, device="cpu", decode=tokens)

    def loss():
        return Trainer(llama(), arguments(tmp_path)).evaluate(rows(3))["eval_loss"]

    (whole,) = rows(100)
    expected = llama()(**whole.to_dict(), use_cache=False).loss.item()
    ranks = next(count for count in (2, 3, 4) if len(whole) % count)
    assert on_ranks(ranks, loss) == [pytest.approx(expected, rel=1e-5)] * ranks


def test_the_manuals_example(newcomer, store, tmp_path):
    store.put({"tw://data/documents/a.jsonl": lines(0, 50)})
    (code,) = [code for code in manual.blocks("python") if "train_dataset=loader" in code]
    names = {"model": llama()}
    exec(code.replace("max_steps=1000", "max_steps=2").replace("4096", "16"), names)
    assert (tmp_path / "out/checkpoint-2/tensorwell_loader.json").exists()
