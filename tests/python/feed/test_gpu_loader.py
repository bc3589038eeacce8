"""The loader on a real GPU."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from support import ROOT, check_epoch, plain_server, python, train_example, write_tree

import tensorwell as tw

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

PATHS = ["auto", "mapped", "staged", "gds"]
SLEEP_CYCLES = 4_000_000

# Without it, cuFile refuses every file on a machine that has no udev data. It reads it once.
os.environ["CUFILE_EXPERIMENTAL_FS"] = "1"


def used_paths(loader):
    return {name for name, count in loader.stats()["paths"].items() if count}


def expected_paths(path):
    if path == "gds" and not os.access("/proc/driver/nvidia-fs", os.F_OK):
        return {"gds-compat"}
    return {"auto": {"mapped", "staged", "gds"}, "gds": {"gds", "gds-compat"}}.get(path, {path})


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize("shuffle", [True, "blocks", False])
@pytest.mark.parametrize("path", PATHS)
def test_each_path_delivers_exact_bytes_in_the_hosts_order(corpus, path, shuffle, cold):
    options = {"shuffle": shuffle, "store": corpus.store.folder, "memory_budget": 48 * 2**20}
    with tw.Loader(corpus.url, 100, device="cpu", **options) as host:
        order = [key for batch in host for key in batch.keys]
    if cold:
        corpus.store.evict()
    with tw.Loader(corpus.url, 100, path=path, **options) as loader:
        assert check_epoch(loader, corpus.files) == order
        assert next(iter(loader)).data.device == torch.device("cuda:0")
        assert used_paths(loader) <= expected_paths(path)
        assert loader.stats()["pinned_peak_bytes"] <= options["memory_budget"]


@pytest.mark.parametrize("path", PATHS)
def test_each_path_reads_a_plain_folder(corpus, path):
    files = {f"a/{i}": data for i, data in enumerate(sorted(corpus.files.values(), key=len)[::-40])}
    folder = write_tree(corpus.folder.parent / f"few-{path}", files)
    with tw.Loader(folder, 50, path=path) as loader:
        check_epoch(loader, files)
        assert used_paths(loader) <= expected_paths(path)


def test_auto_maps_what_is_in_memory(corpus):
    corpus.store.run("check")
    with tw.Loader(corpus.url, store=corpus.store.folder) as loader:
        check_epoch(loader, corpus.files)
        assert used_paths(loader) == {"mapped"}


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_shared_store_cached_and_streamed(corpus, store, tmp_path, monkeypatch, shuffle):
    store.put({"tw://engine/other": b""})
    with plain_server(store, monkeypatch):
        store.address = "s3://engine/store"
        store.run("import", corpus.folder, corpus.url, "--cache-dir", tmp_path / "writer")

        def epoch(cache, **more):
            options = {"shuffle": shuffle, "store": store.address, "cache_dir": tmp_path / cache}
            with tw.Loader(corpus.url, 100, **options, **more) as loader:
                check_epoch(loader, corpus.files)
                return loader.stats()["s3"]["bytes"] > 0, used_paths(loader)

        assert epoch("roomy")[0]
        assert epoch("roomy") == (False, {"mapped"})
        assert epoch("tight", cache_size=2**20) == (True, {"staged"})


@pytest.mark.parametrize("how", ["loop on the stream", "attribute on the stream", "record_stream"])
@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("path", PATHS)
def test_a_slow_consumer_on_another_stream_sees_its_own_batch(corpus, path, shuffle, how):
    """Each batch is dropped while the copy of it still waits behind a long kernel."""
    side = torch.cuda.Stream()
    total = sum(map(len, corpus.files.values()))
    copies = torch.zeros(total, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    keys, at = [], 0
    options = {"shuffle": shuffle, "store": corpus.store.folder, "memory_budget": 16 * 2**20}
    outer = side if how == "loop on the stream" else torch.cuda.current_stream()
    with tw.Loader(corpus.url, 64, path=path, **options) as loader, torch.cuda.stream(outer):
        for batch in loader:
            if how == "record_stream":
                data = batch.data
                batch.record_stream(side)
            with torch.cuda.stream(side):
                data = data if how == "record_stream" else batch.data
                torch.cuda._sleep(SLEEP_CYCLES)
                copies[at : at + len(data)].copy_(data)
            at += len(data)
            keys += batch.keys
    side.synchronize()
    assert sorted(keys) == sorted(corpus.files)
    assert copies.cpu().numpy().tobytes() == b"".join(corpus.files[key] for key in keys)


def test_batches_outlive_their_loader(corpus):
    with tw.Loader(corpus.url, 64, store=corpus.store.folder) as loader:
        kept = list(loader)
        check_epoch(loader, corpus.files)
    check_epoch(kept, corpus.files)


def test_a_busy_gpu_does_not_count_as_waiting(corpus):
    options = {"store": corpus.store.folder, "memory_budget": 16 * 2**20}
    with tw.Loader(corpus.url, 64, **options) as loader:
        for _ in loader:
            torch.cuda._sleep(5 * SLEEP_CYCLES)
        assert loader.stats()["wait_share"] < 0.5


def test_dlpack_shares_and_copies(corpus):
    with tw.Loader(corpus.url, framework="dlpack", store=corpus.store.folder) as loader:
        batch = next(iter(loader))
    expected = b"".join(corpus.files[key] for key in batch.keys)
    assert torch.from_dlpack(batch.data).is_cuda
    assert torch.from_dlpack(batch.data).cpu().numpy().tobytes() == expected
    assert np.from_dlpack(batch.data, device="cpu").tobytes() == expected


def test_prefetch_does_not_spoil_a_graph_capture(corpus):
    value = torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with tw.Loader(corpus.url, 16, store=corpus.store.folder) as loader:
        with torch.cuda.graph(graph):
            batches = iter(loader)
            for _ in range(2000):
                value += 1
        graph.replay()
        check_epoch(batches, corpus.files)
    assert value.item() == 2000


@pytest.mark.parametrize("size", [3, 2048, 2**20 + 7])
@pytest.mark.parametrize("path", PATHS)
def test_the_gpu_finds_a_flipped_bit(store, path, size):
    bad = b"\xa1\xb2\xc3" + np.random.default_rng(size).bytes(size - 3)
    store.put({"tw://b/bad": bad} | {f"tw://b/good{i}": bytes(i) for i in range(50)})
    store.flip_bit(bad, size - 1)
    with (
        tw.Loader("tw://b/", 8, path=path, store=store.folder) as loader,
        pytest.raises(tw.Error, match="tw://b/bad: checksum mismatch"),
    ):
        list(loader)


def test_wrong_devices_are_errors(corpus):
    with pytest.raises(tw.Error, match="cuda:63: no such GPU"):
        tw.Loader(corpus.folder, device="cuda:63")
    with pytest.raises(ValueError, match="`host` works on host memory"):
        tw.Loader(corpus.folder, path="host")


def test_rank_one_uses_the_visible_gpu(corpus):
    with tw.Loader(corpus.folder, rank=1, world_size=2) as loader:
        assert next(iter(loader)).data.device == torch.device("cuda:0")


ONE_EPOCH = """
import json, sys, torch, tensorwell as tw, support, pathlib
store, folder, path = sys.argv[1:]
files = support.read_tree(pathlib.Path(folder))
support.Store(store).evict()
with tw.Loader("tw://corpus/", shuffle="blocks", path=path, store=store) as loader:
    try:
        support.check_epoch(loader, files)
        print(json.dumps(loader.stats()))
    except tw.Error as error:
        print(json.dumps(str(error)))
"""


@pytest.mark.skipif(os.access("/run/udev/data", os.F_OK), reason="cuFile takes files here")
@pytest.mark.parametrize("experimental", ["0", "1"])
def test_auto_carries_on_when_cufile_refuses_or_bounces(corpus, monkeypatch, experimental):
    if experimental == "0":
        monkeypatch.delenv("CUFILE_EXPERIMENTAL_FS")
    arguments = corpus.store.folder, corpus.folder
    stats = json.loads(python(ONE_EPOCH, *arguments, "auto", TENSORWELL_GDS="1"))
    print(stats)
    assert stats["fallbacks"] > 0
    assert stats["paths"]["gds"] == 0
    if experimental == "1":
        assert stats["paths"]["gds-compat"] > 0
        assert "compatibility mode" in stats["fallback_reason"]
    else:
        assert stats["paths"]["staged"] + stats["paths"]["mapped"] == stats["bytes"]
        assert "cuFile failed to take the file" in stats["fallback_reason"]
        assert "`gds` cannot run" in json.loads(python(ONE_EPOCH, *arguments, "gds"))
    assert not (ROOT / "tests/python/cufile.log").exists()


LEFT_OPEN = """
import ctypes, sys, torch, tensorwell as tw
from concurrent.futures import ThreadPoolExecutor
def work():
    loader = tw.Loader("tw://corpus/", 4, path=sys.argv[2], store=sys.argv[1])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(loader))
    return next(iter(loader))
with ThreadPoolExecutor() as threads:
    batch = threads.submit(work).result() if sys.argv[3] == "another" else work()
print(batch.data.device)
"""


@pytest.mark.parametrize("thread", ["main", "another"])
@pytest.mark.parametrize("path", ["auto", "gds"])
def test_exit_with_a_loader_that_is_never_closed(corpus, path, thread):
    assert python(LEFT_OPEN, corpus.store.folder, path, thread) == "cuda:0\n"


EVERY_PATH = """
import sys, torch, tensorwell as tw, support, pathlib
files = support.read_tree(pathlib.Path(sys.argv[2]))
for path in sys.argv[3:]:
    for shuffle in True, "blocks":
        options = dict(shuffle=shuffle, path=path, store=sys.argv[1])
        with tw.Loader("tw://corpus/", 500, **options) as loader:
            support.check_epoch(loader, files)
"""


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is missing")
@pytest.mark.parametrize(
    ("options", "paths"),
    [
        ("--tool memcheck", "mapped staged"),
        # cuFile 1.15 makes a failing cuMemFree call of its own as it starts.
        ("--tool memcheck --report-api-errors no", "gds"),
        ("--tool racecheck", "mapped staged gds"),
        ("--tool synccheck", "mapped staged gds"),
        ("--tool initcheck", "mapped staged gds"),
    ],
)
def test_compute_sanitizer_is_clean(corpus, options, paths):
    wrapper = ["compute-sanitizer", *options.split(), "--error-exitcode", "1"]
    output = python(EVERY_PATH, corpus.store.folder, corpus.folder, *paths.split(), wrapper=wrapper)
    assert re.search(r"SUMMARY: 0 (errors|hazards)", output)


def test_the_example_reaches_88_percent(tmp_path):
    assert train_example(tmp_path, "cuda") >= 88


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_large_dataset_comes_from_its_manifest(store, tmp_path, shuffle):
    files = {f"{i % 7}x/{i}": b"%d" % i for i in range(60_000)}
    store.put({f"tw://large/{key}": data for key, data in files.items()})
    options = {"shuffle": shuffle, "store": store.folder, "cache_dir": tmp_path / "cache"}
    for _ in "built", "found":
        with tw.Loader("tw://large/", 5000, **options) as loader:
            check_epoch(loader, files)
    assert sum("." not in path.name for path in (tmp_path / "cache/manifests").iterdir()) == 1
