"""Readers go past a cache whose disk is full, and say so once."""

import os
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from support import (
    ROOT,
    SANITIZED,
    Store,
    own_mounts,
    plain_server,
    read_tree,
    varied_files,
    write_tree,
)

import tensorwell as tw

MIB = 2**20
WARNING = re.compile("cannot write to the cache|the cache has no room")

# Shell commands that leave the cache's disk in each state.
DISKS = {
    "full": "cat /dev/zero >disk/filler 2>/dev/null || true",
    "full beside a catalog": "tensorwell ls tw://data/ >/dev/null;"
    " cat /dev/zero >disk/filler 2>/dev/null || true",
    "out of files": "tensorwell ls tw://data/ >/dev/null;"
    " for i in $(seq 64); do true 2>/dev/null >disk/$i || break; done; rm disk/1 disk/2",
    "filling": "true",
}

EPOCHS = """
import sys
from pathlib import Path
from support import check_epoch, cpu_loader, read_tree
files = read_tree(Path(sys.argv[2]))
for shuffle in True, "blocks":
    with cpu_loader(sys.argv[1], shuffle=shuffle) as loader:
        check_epoch(loader, files)
        check_epoch(loader, files)
"""

LOAD = """
import numpy as np, tensorwell as tw
got = tw.load("tw://models/a.safetensors", "cpu", framework="numpy")
assert np.array_equal(got["x"], np.arange(2**20))
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The same files in a folder, in s3://plain/ and in tw://data/ of a shared store."""
    root = tmp_path_factory.mktemp("full-cache")
    files = varied_files(300, largest=6 * MIB)
    engine = Store(root / "engine")
    engine.run("import", write_tree(root / "files", files), "tw://plain/")
    engine.put({"tw://engine/other": b""})
    with pytest.MonkeyPatch.context() as patch, plain_server(engine, patch):
        patch.setenv("TENSORWELL_STORE", "s3://engine/store")
        patch.setenv("TENSORWELL_CACHE_DIR", str(root / "cache"))
        subprocess.run(["tensorwell", "import", root / "files", "tw://data/"], check=True)
        tw.save({"x": np.arange(2**20)}, "tw://models/a.safetensors")
        yield root / "files", files


def on_small_disk(folder, state, *command):
    """A command line that runs `command` with its cache on a disk of 4 MiB."""
    script = f"""
        cd {folder}; mkdir -p disk tmp; mount -t tmpfs -o size=4m,nr_inodes=64 tmpfs disk
        export TENSORWELL_CACHE_DIR=$PWD/disk/cache TENSORWELL_CACHE_SIZE=1GiB TMPDIR=$PWD/tmp
        {DISKS[state]}
        exec "$@"
    """
    return [*own_mounts(), "sh", "-ec", script, "sh", *command]


def run_warned_once(folder, state, *command):
    variables = os.environ | {"PYTHONPATH": str(ROOT / "tests/python")}
    done = subprocess.run(
        on_small_disk(folder, state, *command), env=variables, capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr.decode()
    assert len(WARNING.findall(done.stderr.decode())) == 1, done.stderr.decode()
    return done.stdout


@pytest.mark.parametrize("state", ["full", "filling"])
@pytest.mark.parametrize("url", ["s3://plain/", "tw://data/"])
def test_a_loader_streams(data, tmp_path, url, state):
    run_warned_once(tmp_path, state, sys.executable, "-c", EPOCHS, url, data[0])


def test_a_map_style_dataset_streams(data, tmp_path):
    code = "import tensorwell as tw; print(sum(len(data) for data, _ in tw.Dataset('s3://plain/')))"
    got = run_warned_once(tmp_path, "full", sys.executable, "-c", code)
    assert int(got) == sum(map(len, data[1].values()))


@pytest.mark.parametrize("state", ["full beside a catalog", "filling"])
def test_tensors_load(data, tmp_path, state):
    run_warned_once(tmp_path, state, sys.executable, "-c", LOAD)


@pytest.mark.parametrize("state", DISKS)
def test_cat_and_export_stream(data, tmp_path, state):
    _, files = data
    largest = max(files, key=lambda key: len(files[key]))
    got = run_warned_once(tmp_path, state, SANITIZED, "cat", f"tw://data/{largest}")
    assert got == files[largest]
    run_warned_once(tmp_path, state, SANITIZED, "export", "tw://data/", "out")
    assert read_tree(tmp_path / "out") == files


@pytest.mark.parametrize("state", ["full", "filling"])
def test_the_server_streams(data, tmp_path, state):
    from serving import Server

    objects = {str(size): random.Random(size).randbytes(size) for size in [34 * MIB, 2 * MIB, 999]}
    Store("s3://engine/store").put({f"tw://served/{key}": body for key, body in objects.items()})
    node, wrapper = Store(tmp_path / "unused"), on_small_disk(tmp_path, state)
    with Server(node, "--store", "s3://engine/store", "--threads", 1, wrapper=wrapper) as server:
        s3 = server.client()
        for key, body in objects.items():
            assert s3.get_object(Bucket="served", Key=key)["Body"].read() == body
        part = s3.get_object(Bucket="served", Key=str(34 * MIB), Range="bytes=20000001-30000000")
        assert part["Body"].read() == objects[str(34 * MIB)][20000001:30000001]
    assert len(WARNING.findall(server.log.read_text())) == 1
