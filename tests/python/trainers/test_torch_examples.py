"""The manual's examples for the trainers run, on the CPU."""

import manual
import pytest

torch = pytest.importorskip("torch")
accelerate = pytest.importorskip("accelerate")
transformers = pytest.importorskip("transformers")
pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def run(store, tmp_path, monkeypatch):
    """Runs the one example that has some words, and gives the names that it leaves."""

    def run(words, changes=(), **names):
        (code,) = [code for code in manual.blocks("python") if words in code]
        for old, new in changes:
            code = code.replace(old, new)
        exec(code, names)
        return names

    for _ in manual.newcomer(store, tmp_path, monkeypatch):
        yield run
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def test_lightning(run, tmp_path):
    trainer = run("lightning.Trainer(")["trainer"]
    assert (trainer.global_step, "accuracy" in trainer.callback_metrics) == (2, True)
    assert len(list(tmp_path.rglob("*.ckpt"))) == 1


def test_accelerate(run, tmp_path):
    assert len(run("accelerator.prepare(")["right"]) == 4
    assert (tmp_path / "state/tensorwell_loader_0_0.json").exists()


def test_exporting(run):
    from tensorwell.checkpoint import Writer

    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8, n_positions=4)
    model, writer = transformers.GPT2LMHeadModel(config), Writer("tw://runs/llama/step-1")
    torch.distributed.checkpoint.save({"model": model.state_dict()}, storage_writer=writer)
    run("export(latest(", model=model)
    loaded = transformers.AutoModelForCausalLM.from_pretrained("llama-final")
    assert torch.equal(loaded.lm_head.weight, model.lm_head.weight.bfloat16())
