"""The manual's examples that need PyTorch run, on the CPU."""

import functools
import io

import manual
import PIL.Image
import pytest

import tensorwell as tw

torch = pytest.importorskip("torch")
newcomer = pytest.fixture(manual.newcomer)
pytestmark = pytest.mark.filterwarnings(
    "ignore:torch.distributed is", "ignore:.*multi-threaded", "ignore:This DataLoader will"
)


def run(words, **names):
    """Runs the one example that has these words, and gives the names that it leaves."""
    (code,) = [code for code in manual.blocks("python") if words in code]
    names |= {"tw": tw, "torch": torch}
    exec(code, names)
    return names


def new_model():
    return torch.nn.ModuleDict({"lm_head": torch.nn.Linear(4, 4, bias=False)})


def test_resuming_a_loader(newcomer):
    loader = tw.Loader("tw://data/train/", 2, device="cpu")
    loader.set_epoch(88)
    next(iter(loader))
    run("loader.load_state_dict", loader=loader, path="state.pt")
    assert loader.stats()["samples"] >= 8


def test_a_dataset(newcomer):
    names = run("tw.Dataset(", io=io, PIL=PIL, augment=lambda image: image.width)
    assert [widths.tolist() for widths, _ in names["loader"]] == [[90] * 4]


def test_weights(newcomer, monkeypatch):
    monkeypatch.setattr(tw, "load", functools.partial(tw.load, device="cpu"))
    run("tw.load_into(model", model=new_model())["future"].result()
    for scheme in "tw", "s3":
        assert tw.load(f"{scheme}://models/llama.safetensors")["lm_head.weight"].sum() == 16


def test_a_distributed_checkpoint(newcomer):
    models = new_model(), new_model()
    for model, step in zip(models, (7, 0), strict=True):
        optimiser = torch.optim.AdamW(model.parameters())
        names = run("dcp.load", model=model, optimiser=optimiser, step=step)
        names["future"].result()
    assert names["step"] == 7
    assert torch.equal(models[0].lm_head.weight, models[1].lm_head.weight)
