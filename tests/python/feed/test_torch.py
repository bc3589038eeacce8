"""tw.Loader and tw.Dataset with PyTorch on the CPU."""

import io
import json
import subprocess
import sys
from collections import Counter

import pytest
from image_files import encode, scene
from PIL import Image
from support import check_epoch, plain_server, torchrun, train_example, write_tree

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
early = tw.Loader(folder, device="cpu")
dist.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=int(rank))
assert len(tw.Loader(folder, 1, device="cpu", world_size=1)) == 6000
assert len(early) == len(tw.Loader(folder, device="cpu")) == 12
print(*(i for batch in early for i in batch.index.tolist()))
dist.destroy_process_group()
"""


def test_ranks_come_from_torch_distributed(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-c", RANK, corpus.folder, tmp_path / "meeting"]
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE) for rank in "01"]
    shares = [rank.communicate(timeout=120)[0].splitlines()[-1].split() for rank in ranks]
    assert [len(share) for share in shares] == [3000, 3000]
    assert sorted(map(int, shares[0] + shares[1])) == list(range(6000))


JOB = """
import json, os, signal, sys, torch, torch.distributed as dist, tensorwell as tw
from pathlib import Path
work, shuffle = Path(sys.argv[1]), sys.argv[2]
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", f"file://{work}/meeting-{ranks}", rank=rank, world_size=ranks)
loader = tw.Loader("s3://corpus/", 70, shuffle=shuffle, device="cpu", memory_budget=2**24)
if ranks == 3:
    loader.load_state_dict(torch.load(work / "checkpoint")["loader"])
with (work / f"seen-{ranks}-{rank}").open("w", buffering=1) as seen:
    for step, batch in enumerate(loader, 1):
        print(batch.index.tolist(), file=seen)
        dist.all_reduce(torch.ones(1))
        if (ranks, rank, step) == (2, 0, 17):
            torch.save({"loader": loader.state_dict()}, work / "checkpoint")
        if (ranks, rank, step) == (2, 1, 20):
            os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
"""


@pytest.mark.parametrize("shuffle", ["exact", "blocks"])
def test_a_job_of_two_is_killed_and_goes_on_as_three(corpus, tmp_path, monkeypatch, shuffle):
    def run(ranks):
        status = torchrun(JOB, ranks, tmp_path, shuffle)
        logs = [(tmp_path / f"seen-{ranks}-{rank}").read_text() for rank in range(ranks)]
        return status, [list(map(json.loads, log.splitlines())) for log in logs]

    with plain_server(corpus.store, monkeypatch):
        (killed, before), (status, after) = run(2), run(3)
    assert (killed != 0, status) == (True, 0)
    saved = {i for steps in before for step in steps[:17] for i in step}
    rest = Counter(i for steps in after for step in steps for i in step)
    assert (len(saved), rest.keys()) == (2 * 17 * 70, set(range(6000)) - saved)
    assert ([len(steps) for steps in after], rest.total()) == ([18] * 3, 3621)


def test_images_and_labels_are_image_folders(tmp_path):
    vision = pytest.importorskip("torchvision")
    names = ["n10", "n9", "a", "a-b", "B", "caf\u00e9", "a b"]
    files = {f"{names[i % 7]}/{i}.jpg": encode(scene(i, 300 + 31 * i, 375)) for i in range(14)}
    folder = write_tree(tmp_path, files | {"a/.DS_Store": b"junk", "labels.csv": b""})
    to = vision.transforms
    images = tw.Images(train=False)
    steps = [
        to.Resize(256),
        to.CenterCrop(224),
        to.ToTensor(),
        to.Normalize(images.mean, images.std),
    ]
    reference = vision.datasets.ImageFolder(folder, to.Compose(steps))
    loader = tw.Loader(folder, device="cpu", decode=images)
    (batch,) = loader
    assert loader.classes == reference.classes
    for key, pixels, label in zip(batch.keys, batch.data, batch.labels.tolist(), strict=True):
        expected, _ = reference[reference.samples.index((str(folder / key), label))]
        assert (pixels - expected).abs().mean() * 255 * max(images.std) < 0.5
    halved = tw.Images(train=False, dtype=torch.bfloat16, channels_last=True)
    (other,) = tw.Loader(folder, device="cpu", decode=halved)
    assert torch.equal(other.data, batch.data.bfloat16())
    assert other.data.is_contiguous(memory_format=torch.channels_last)


def width_of(data):
    return Image.open(io.BytesIO(data)).width


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_dataset_in_the_stock_dataloader(store, monkeypatch, start):
    store.put({f"tw://data/{i % 3}/{i:02}.jpg": encode(scene(i, i, 9)) for i in range(1, 61)})
    with plain_server(store, monkeypatch):
        parts = [
            tw.Dataset(url, width_of, store=store.folder) for url in ("s3://data", "tw://data")
        ]
        assert [part[0] for part in parts] == [(3, 0)] * 2
        loader = torch.utils.data.DataLoader(
            torch.utils.data.ConcatDataset(parts),
            8,
            True,
            num_workers=2,
            multiprocessing_context=start,
            timeout=120,
        )
        pairs = torch.cat([torch.stack(batch, 1) for batch in loader]).tolist()
    assert sorted(pairs) == sorted([[i, i % 3] for i in range(1, 61)] * 2)


def test_the_example_learns(tmp_path):
    """The GPU tests run all three epochs, to 88%."""
    assert train_example(tmp_path, "cpu", "--epochs", 1, CUDA_VISIBLE_DEVICES="") >= 85
