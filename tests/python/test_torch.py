"""tw.Loader with PyTorch on the CPU."""

import subprocess
import sys

import pytest
from support import check_epoch, train_example

import tensorwell as tw

torch = pytest.importorskip("torch")


def test_batches_are_tensors(corpus):
    loader = tw.Loader(corpus.url, 500, device=torch.device("cpu"), store=corpus.store.folder)
    check_epoch(loader, corpus.files)
    batch = next(iter(loader))
    assert (batch.data.dtype, batch.labels.dtype) == (torch.uint8, torch.int64)
    view, expected = batch.data[5:], batch.data[5:].clone()
    del batch
    check_epoch(loader, corpus.files)
    assert torch.equal(view, expected)


def test_empty_samples(store):
    store.put({"tw://b/empty": b""})
    (batch,) = tw.Loader("tw://b/", device="cpu", store=store.folder)
    assert (batch.data.shape, batch.offsets.tolist()) == ((0,), [0, 0])


RANK = """
import sys, torch.distributed as dist, tensorwell as tw
folder, meeting, rank = sys.argv[1:]
dist.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=int(rank))
assert len(tw.Loader(folder, 1, device="cpu", world_size=1)) == 6000
print(*(i for batch in tw.Loader(folder, device="cpu") for i in batch.index.tolist()))
dist.destroy_process_group()
"""


def test_ranks_come_from_torch_distributed(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-c", RANK, corpus.folder, tmp_path / "meeting"]
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE) for rank in "01"]
    shares = [rank.communicate(timeout=120)[0].splitlines()[-1].split() for rank in ranks]
    assert [len(share) for share in shares] == [3000, 3000]
    assert sorted(map(int, shares[0] + shares[1])) == list(range(6000))


def test_the_example_reaches_88_percent(tmp_path):
    assert train_example(tmp_path, "cpu", CUDA_VISIBLE_DEVICES="") >= 88
