"""The path `rdma` on a real GPU. It needs a UCX with CUDA, such as conda-forge's."""

import json
import subprocess

import pytest
from image_files import every_kind
from support import check_epoch, plain_server

import tensorwell as tw

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

# Without a card, a window on the GPU needs CUDA in the server's UCX too.
TRANSPORTS = {"tcp": "tcp,cuda_copy", "shm": "shm,tcp,cuda_copy"}


@pytest.fixture(params=[(t, memory) for t in TRANSPORTS for memory in ("host", "gpu")], ids=str)
def way(request, corpus, monkeypatch):
    """Checks the statistics of a transfer."""
    transport, memory = request.param
    monkeypatch.setenv("TENSORWELL_RDMA_MEMORY", memory)

    def check(stats):
        assert [name for name, size in stats["paths"].items() if size] == [f"ucx-{transport}"]
        assert stats["ucx"]["memory"] == memory

    with plain_server(corpus.store, monkeypatch, "--rdma", UCX_TLS=TRANSPORTS[transport]):
        yield check


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_batches(corpus, way, shuffle):
    options = {"path": "rdma", "shuffle": shuffle, "memory_budget": 64 * 2**20}
    with tw.Loader("s3://corpus/", 100, **options) as loader:
        check_epoch(loader, corpus.files)
        way(loader.stats())
        assert loader.stats()["pinned_peak_bytes"] <= options["memory_budget"]


def test_tensors_out_and_in(corpus, way):
    corpus.store.put({"tw://models/other": b""})
    tensors = {"w": torch.randn(3001, 4000, device="cuda"), "host": torch.randn(70_001)}
    tensors["odd"] = torch.arange(7, dtype=torch.int8, device="cuda")
    written, read = {}, {}
    tw.async_save(tensors, "s3://models/m", path="rdma", stats=written, snapshot="gpu").result()
    stored = tw.load("tw://models/m", store=corpus.store.folder)
    for loaded in stored, tw.load("s3://models/m", path="rdma", stats=read):
        assert all(torch.equal(loaded[name], tensor.cuda()) for name, tensor in tensors.items())
    way(written)
    way(read)


def test_images(store, monkeypatch):
    store.put({f"tw://photos/{name}": data for name, data in every_kind().items()})
    with plain_server(store, monkeypatch, "--rdma"):
        by_rdma, by_http = (
            next(iter(tw.Loader("s3://photos/", 64, path=path, decode=tw.Images(train=False))))
            for path in ("rdma", "staged")
        )
    assert torch.equal(by_rdma.data, by_http.data)


def test_doctor(corpus, monkeypatch):
    with plain_server(corpus.store, monkeypatch, "--rdma", UCX_TLS="tcp"):
        done = subprocess.run(
            ["tensorwell", "doctor", "s3://corpus/", "--json"], capture_output=True
        )
    details = json.loads(done.stdout)["records"][0]["details"]
    assert (done.returncode, details["verdict"]) == (1, "indirect")
    assert details["ucx_transport"] == "tcp/lo"
