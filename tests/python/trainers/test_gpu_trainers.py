"""Lightning, checkpoints of tensor subclasses, and JAX on a real GPU."""

import importlib.util

import pytest
from support import python

import tensorwell as tw

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.filterwarnings("ignore"),
]

from low_bit import LowBit, low_bit  # noqa: E402
from training import write_rows  # noqa: E402


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_lightning_trains_saves_and_resumes(tmp_path, device):
    lightning = pytest.importorskip("lightning")
    from tensorwell.lightning import CheckpointIO

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(4, 1), []

        def training_step(self, batch, _):
            assert (batch.data.is_cuda, batch.data.dtype) == (True, torch.bfloat16)
            assert torch.equal(batch.data[:, 0].long(), batch.index)
            self.seen.append(batch.index.tolist())
            return self.layer(batch.data).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)

    def run(checkpoint=None):
        options = {"every_n_train_steps": 4, "save_top_k": -1}
        saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path / "out", "{step}", **options)
        options = {"logger": False, "enable_progress_bar": False, "precision": "bf16-true"}
        options |= {"callbacks": saver, "plugins": CheckpointIO(), "devices": 1, "max_epochs": 3}
        decode = tw.Arrays("float32", 4, split=True)
        model, loader = Model(), tw.Loader(rows, 4, device=device, decode=decode)
        lightning.Trainer(**options).fit(model, loader, ckpt_path=checkpoint)
        return model

    rows = write_rows(tmp_path / "rows", 11)
    whole, resumed = run(), run(tmp_path / "out/step=4.ckpt")
    assert resumed.seen == whole.seen[4:]
    assert torch.equal(resumed.layer.weight, whole.layer.weight)


@pytest.mark.parametrize("snapshot", ["pinned", "gpu"])
def test_a_subclass_in_a_checkpoint(tmp_path, snapshot):
    import torch.distributed.checkpoint as dcp

    from tensorwell.checkpoint import Reader, Stager, Writer

    state = {"m": low_bit(device="cuda"), "w": torch.ones(5, device="cuda")}
    dcp.async_save(state, storage_writer=Writer(tmp_path), async_stager=Stager(snapshot)).result()
    loaded = {"m": low_bit(9, device="cuda"), "w": torch.zeros(5, device="cuda")}
    with torch.serialization.safe_globals([LowBit]):
        dcp.load(loaded, storage_reader=Reader(tmp_path))
    assert torch.equal(loaded["m"].values(), state["m"].values())
    assert torch.equal(loaded["w"], state["w"])


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")
def test_jax(tmp_path):
    code = """if True:
        import jax, jax_checks, sys
        if jax.default_backend() == "gpu":
            jax_checks.check_all(sys.argv[1], "cuda")
        print(jax.default_backend())"""
    if python(code, tmp_path, XLA_PYTHON_CLIENT_PREALLOCATE="false") != "gpu\n":
        pytest.skip("JAX has no CUDA plugin")
