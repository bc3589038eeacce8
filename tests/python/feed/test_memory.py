"""Buffers are bounded by real bytes, however uneven the samples are."""

import os
import random

import numpy as np
import pytest
from PIL import Image
from support import Store, check_epoch, cpu_loader, plain_server, python, write_tree

import tensorwell as tw

MIB = 2**20
SHUFFLES = [True, False, "blocks"]

# Prints the growth of the process's own memory in MiB, under a consumer that lets prefetch fill up.
GROWTH = """
import sys, threading, time, numpy, tensorwell as tw
def private():
    return next(int(l.split()[1]) >> 10 for l in open("/proc/self/status") if "RssAnon" in l)
def watch():
    global peak
    while True:
        peak = max(peak, private())
        time.sleep(0.002)
before = peak = private()
threading.Thread(target=watch, daemon=True).start()
options = eval(sys.argv[2]) | {"device": "cpu", "framework": "numpy"}
with tw.Loader(sys.argv[1], memory_budget=32 << 20, **options) as loader:
    for epoch in range(2):
        for step, batch in enumerate(loader):
            if step == 0:
                time.sleep(0.1)
print(peak - before)
"""


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """A run of 48 samples of 3 MiB among 2,400 tiny ones, in a folder and a store."""
    root = tmp_path_factory.mktemp("skewed")
    generator = random.Random(0)
    large = generator.randbytes(3 * MIB + 48)
    files = {
        f"a/{i:05}.bin": large[i % 48 :] if 1200 <= i < 1248 else generator.randbytes(i % 99)
        for i in range(2400)
    }
    store = Store(root / "store")
    store.run("import", write_tree(root / "files", files), "tw://data/")
    return root, store, files


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("url", ["files", "tw://data/", "s3://data/"])
def test_a_few_huge_samples_keep_to_the_budget(skewed, monkeypatch, url, shuffle):
    root, store, files = skewed
    url = root / url if url == "files" else url
    options = {"batch_size": 2, "shuffle": shuffle, "store": str(store.folder)}
    with plain_server(store, monkeypatch):
        # The budget, and four batches of 8 MiB: two of the consumer's, the next, and an idle one.
        assert int(python(GROWTH, url, options)) < 32 + 4 * 8 + 8
        with cpu_loader(url, memory_budget=32 * MIB, **options) as loader:
            check_epoch(loader, files)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_batch_larger_than_the_budget_loads(skewed, shuffle):
    root, _, files = skewed
    with cpu_loader(root / "files", 1000, shuffle=shuffle, memory_budget=16 * MIB) as loader:
        next(iter(loader))  # an epoch that is abandoned while threads wait for room
        check_epoch(loader, files)


def test_fields_that_a_shuffle_buffer_leaves_out_arrive(tmp_path):
    files = {f"{i:03}.txt": b"%d" % i for i in range(300)}
    files |= {f"{i:03}.bin": bytes([i % 256]) * (2 * MIB if i < 12 else 9) for i in range(300)}
    options = {"fields": ["txt", "bin"], "shuffle": "blocks", "memory_budget": 16 * MIB}
    with cpu_loader(write_tree(tmp_path, files), 1, **options) as loader:
        got = {
            f"{int(batch.index[0]):03}.{name}": batch.fields[name].data.tobytes()
            for batch in loader
            for name in ("txt", "bin")
        }
    assert got == files


def test_a_batch_larger_than_the_machine_is_refused(tmp_path):
    write_tree(tmp_path, {f"{i:03}": b"x" for i in range(100)})
    os.truncate(tmp_path / "050", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") + MIB)
    with cpu_loader(tmp_path, 2) as loader, pytest.raises(MemoryError, match=r"050.*batch size"):
        list(loader)


def test_huge_images_are_decoded_in_turn(tmp_path):
    Image.new("RGB", (4000, 3000), "red").save(tmp_path / "0.jpg")
    for i in range(1, 12):
        os.link(tmp_path / "0.jpg", tmp_path / f"{i}.jpg")
    one_image = 36
    growth = int(python(GROWTH, tmp_path, "dict(batch_size=2, decode=tw.Images(8))"))
    assert growth < one_image + 24


def test_the_hosts_ranks_share_the_memory_but_not_the_order(skewed, monkeypatch, tmp_path):
    def order():
        with cpu_loader(skewed[0] / "files", shuffle="blocks") as loader:
            return check_epoch(loader, skewed[2])

    alone = order()
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(2**20))
    assert order() == alone
    # A rank that saves alone may take far more than its share.
    tw.async_save({"x": np.zeros(8 * MIB)}, tmp_path / "x").result()
