"""Images, arrays, fields and S3 on a real GPU."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from image_files import corrupt_kinds, distance, encode, evaluated, every_kind, scene
from support import ROOT, check_epoch, npy, plain_server, python, samples_of, write_tree

import tensorwell as tw

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

LEVELS = {"mean": 0, "std": 1 / 255}


def decoded(url, device="cuda", batch_size=64, **options):
    with tw.Loader(url, batch_size, device=device, decode=tw.Images(**options)) as loader:
        by_key = {k: p for b in loader for k, p in zip(b.keys, b.data.float().cpu(), strict=True)}
    return by_key, loader.stats()


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    files = every_kind()
    return write_tree(tmp_path_factory.mktemp("kinds"), files), files


@pytest.mark.parametrize("decoder", ["hardware", "cuda", "cpu"])
def test_every_kind_of_image_by_each_decoder(kinds, monkeypatch, decoder):
    monkeypatch.setenv("TENSORWELL_JPEG_DECODER", decoder)
    folder, files = kinds
    for size, resize in (56, 64), (224, 256):
        ours, stats = decoded(folder, size=size, train=False, **LEVELS)
        distances = {
            k: distance(ours[k], evaluated(data, size, resize)) for k, data in files.items()
        }
        assert {key: far for key, far in distances.items() if far > 0.7} == {}
        others = len(files) if decoder == "cpu" else sum("plain" not in key for key in files)
        assert (stats["decoders"]["cpu"], stats["fallbacks"]) == (others, 0), stats
        assert decoder == "hardware" or stats["decoders"]["hardware"] == 0
    on_gpu, on_cpu = (decoded(folder, device, size=100, **LEVELS)[0] for device in ("cuda", "cpu"))
    distances = {key: distance(on_gpu[key], on_cpu[key]) for key in files}
    assert {key: far for key, far in distances.items() if far > (decoder != "cpu") + 0.01} == {}


def test_dtypes_and_layouts(kinds):
    def data(**options):
        return next(iter(tw.Loader(kinds[0], decode=tw.Images((24, 40), **options)))).data

    normal = data()
    assert (normal.device.type, normal.shape[1:], normal.is_contiguous()) == (
        "cuda",
        (3, 24, 40),
        1,
    )
    for dtype in torch.float16, torch.bfloat16:
        last = data(dtype=dtype, channels_last=True)
        assert torch.equal(last, normal.to(dtype))
        assert last.is_contiguous(memory_format=torch.channels_last)
    assert (data(dtype=torch.uint8) - data(**LEVELS)).abs().max() < 0.501
    batch = next(
        iter(
            tw.Loader(kinds[0], decode=tw.Images((24, 40), channels_last=True), framework="dlpack")
        )
    )
    assert np.array_equal(np.from_dlpack(batch.data, device="cpu"), normal.cpu())
    with pytest.raises(RuntimeError, match="take the path `staged`"):
        tw.Loader(kinds[0], decode=tw.Images(), path="mapped")


def test_batches_past_one_launch_give_the_same_images(tmp_path):
    large, small = encode(scene(0, 3000, 2000)), [encode(scene(i, 24, 16)) for i in range(5)]
    write_tree(tmp_path, {f"{i}.jpg": small[i % 5] if i % 250 else large for i in range(5000)})
    whole, in_parts = (decoded(tmp_path, batch_size=n, size=8)[0] for n in (5000, 33))
    assert all(torch.equal(whole[key], in_parts[key]) for key in whole)
    assert len(whole) == 5000


def test_each_corrupt_image_raises_with_its_key(tmp_path):
    for name, (data, words) in corrupt_kinds().items():
        folder = write_tree(tmp_path / name, {name: data, "sound.jpg": encode(scene(0))})
        with pytest.raises(tw.Error, match=f"{name}/{name}: .*{words}"):
            decoded(folder, size=16)


NEIGHBOUR = """
import torch
matrix = torch.ones(2048, 2048, device="cuda")
print(flush=True)
while True:
    (matrix @ matrix).sum().item()
"""


@pytest.fixture
def busy_card():
    """Another process takes turns on it, so that streams which are not ordered come apart."""
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield
        process.kill()


def test_a_thousand_corrupt_images_are_skipped_in_flat_memory(tmp_path, busy_card):
    corrupt, sound = [data for data, _ in corrupt_kinds().values()], encode(scene(0), quality=90)
    # libjpeg reads this one's header and nvJPEG refuses it: it names a table that it lacks.
    scan = sound.index(b"\xff\xda")
    corrupt[-1] = sound[: scan + 6] + b"\x33" + sound[scan + 7 :]
    files = {f"{i}.jpg": corrupt[i % 10] if i < 1000 else sound for i in range(1200)}
    write_tree(tmp_path, files | {f"{i}.cls": b"%d" % i for i in range(1200)})
    images = tw.Images(32, train=False, on_error="skip", **LEVELS)
    loader, free = tw.Loader(tmp_path, 10, decode=images), []
    for _ in range(6):
        labels, reasons = [], set()
        for batch in loader:
            labels += batch.labels.tolist()
            reasons.update(batch.skipped)
            assert all(distance(p, evaluated(sound, 32, 36)) < 1 for p in batch.data.cpu())
        assert (sorted(labels), len(reasons)) == (list(range(1000, 1200)), 1000)
        free.append(torch.cuda.mem_get_info()[0])
    assert free[2] - free[-1] < 2**23


@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("source", ["mapped", "staged", "s3"])
def test_arrays_tokens_and_fields(store, tmp_path, monkeypatch, source, shuffle):
    generator = np.random.default_rng(0)
    arrays, tokens = generator.random((90, 130, 170), np.float32), generator.bytes(3_000_002)
    files = {f"a/{i:02}.npy": npy(array) for i, array in enumerate(arrays)} | {"t/0.bin": tokens}
    files |= {f"a/{i:02}.{end}": b"%d" % i for i in range(90) for end in ("cls", "txt")}
    store.run("import", write_tree(tmp_path / "files", files), "tw://data/")
    options = {"shuffle": shuffle, "store": store.folder, "path": source.replace("s3", "auto")}
    root = "s3://data/" if source == "s3" else "tw://data/"
    with plain_server(store, monkeypatch):
        batches = list(
            tw.Loader(root + "a", 16, decode=tw.Arrays(), fields="npy txt cls", **options)
        )
        cut = list(tw.Loader(root + "t", 64, decode=tw.Arrays(torch.int16, 1025), **options))
    for batch in batches:
        labels = batch.labels.tolist()
        assert np.array_equal(batch.data.cpu(), arrays[labels])
        assert samples_of(batch.fields["txt"]) == [b"%d" % i for i in labels]
    rows = np.frombuffer(tokens, "i2")[: 1463 * 1025].reshape(-1, 1025)
    assert all(np.array_equal(batch.data.cpu(), rows[batch.index.tolist()]) for batch in cut)
    assert (sum(map(len, batches)), sum(map(len, cut))) == (90, 1463)


@pytest.mark.parametrize("budget", [2**24, None])
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_bytes_from_s3_come_through_the_pinned_ring(corpus, monkeypatch, tmp_path, shuffle, budget):
    options = {"shuffle": shuffle, "memory_budget": budget, "cache_dir": tmp_path}
    with plain_server(corpus.store, monkeypatch):
        loader = tw.Loader("s3://corpus/", 100, **options)
        for _ in range(2):
            check_epoch(loader, corpus.files)
        with pytest.raises(RuntimeError, match="need local files"):
            tw.Loader("s3://corpus/", path="mapped")
    stats, total = loader.stats(), sum(map(len, corpus.files.values()))
    assert (stats["s3"]["bytes"], stats["s3"]["cached_bytes"]) == (total, total)
    assert stats["paths"]["staged"] == 2 * total


BOTH_PRESETS = """
import sys, tensorwell as tw
for train in True, False:
    print(sum(map(len, tw.Loader(sys.argv[1], 5, framework="dlpack", decode=tw.Images(33, train)))))
"""

LEFT_OPEN = """
import ctypes, sys, tensorwell as tw
loaders = [tw.Loader(sys.argv[1], 20, framework="dlpack", decode=tw.Images()) for _ in range(2)]
print(sum(len(a) + len(b) for a, b in zip(*loaders)))
for loader in loaders:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(loader))
    next(iter(loader))
"""


def test_two_loaders_at_once_and_an_exit_while_they_decode(tmp_path):
    data = encode(scene(0, 500, 375))
    write_tree(tmp_path, {f"{i}.jpg": data for i in range(2000)})
    assert python(LEFT_OPEN, tmp_path) == "4000\n"


def test_the_kernels_for_images_under_the_sanitizer(kinds):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is missing")
    wrapper = ["compute-sanitizer", "--error-exitcode=9"]
    wrapper += ["--kernel-name", "kns=resample", "--kernel-name", "kns=baseline"]
    output = python(BOTH_PRESETS, kinds[0], wrapper=wrapper)
    assert output.count(f"\n{len(kinds[1])}") == 2
    assert "ERROR SUMMARY: 0 errors" in output


def test_the_resnet_example_learns_and_resumes(store, tmp_path, monkeypatch):
    pytest.importorskip("torchvision")
    files = [encode(scene(label)) for label in range(2)]
    store.put({f"tw://data/{i % 2}/{i}.jpg": files[i % 2] for i in range(2048)})
    command = [sys.executable, ROOT / "examples/train_resnet50.py", "s3://data/"]
    command += ["--checkpoint", tmp_path / "model.pt", "--epochs"]
    with plain_server(store, monkeypatch):
        output = "".join(
            subprocess.check_output([*command, n], text=True, env=os.environ) for n in "16"
        )
    epochs, losses = zip(*re.findall(r"epoch (\d): 8 steps, loss ([\d.]+)", output), strict=True)
    assert epochs == tuple("012345")
    assert float(losses[-1]) < float(losses[0]) / 2
