"""A disk that another program has filled to the last byte still allows reads, rm and compact."""

import random
import subprocess
from pathlib import Path

import pytest
from serving import Server
from support import SANITIZED, Store, own_mounts, write_tree

MIB = 1 << 20


class Disk:
    """A small tmpfs, which is reached through the root of the process that has mounted it."""

    def __init__(self, process, mount_point):
        self.inside = ["nsenter", "--preserve-credentials", "-U", "-m", "-t", str(process.pid)]
        self.folder = Path(f"/proc/{process.pid}/root{mount_point}")
        self.store = Store(mount_point / "store", SANITIZED)

    def run(self, *words, **options):
        return self.store.run(*words, wrapper=self.inside, **options)

    def json(self, *words):
        return self.store.json(*words, wrapper=self.inside)

    def fill(self):
        """Returns how many bytes were free."""
        with (self.folder / "filler").open("ab", buffering=0) as file:
            start = file.tell()
            with pytest.raises(OSError, match="No space"):
                while True:
                    file.write(bytes(MIB))
            return file.tell() - start


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=32m none disk && echo && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*own_mounts(), "sh", "-c", script], cwd=tmp_path, **pipes) as process:
        assert process.stdout.readline()
        yield Disk(process, tmp_path / "disk")


@pytest.fixture
def files(disk, tmp_path):
    generator = random.Random(0)
    files = {f"{kind}/{i:0100}": generator.randbytes(2000) for kind in "ab" for i in range(2000)}
    disk.run("import", write_tree(tmp_path / "in", files), "tw://data/")
    return files


def test_rm_and_compact_free_space(disk, files, tmp_path):
    kept = {key: data for key, data in files.items() if key.startswith("b/")}
    key = next(iter(kept))
    disk.fill()
    assert disk.run("cat", f"tw://data/{key}").stdout == files[key]
    # Writes that fail must leave the reserve alone.
    for _ in range(3):
        assert "No space" in disk.run("import", tmp_path / "in", "tw://more/", status=1).stderr
        disk.fill()
    assert disk.json("rm", "-r", "tw://data/a")["objects"] == 2000
    disk.fill()
    assert disk.json("compact")["freed_bytes"] > 3 * MIB
    assert disk.fill() > 2 * MIB
    assert disk.json("check")["objects"] == len(kept)
    disk.run("rm", "-r", "tw://data")
    disk.fill()
    disk.run("compact")
    assert disk.fill() > 3 * MIB


def test_a_store_without_its_side_files_opens(disk, files):
    for name in "catalog.db-wal", "catalog.db-shm":
        (disk.folder / "store" / name).unlink()
    disk.fill()
    assert len(disk.json("ls", "tw://data/")) == len(files)
    assert disk.json("rm", "-r", "tw://data")["objects"] == len(files)


def test_a_server_starts_and_deletes(disk, files):
    disk.fill()
    keys = random.Random(0).sample(sorted(files), len(files))
    with Server(disk.store, "--threads", 1, wrapper=disk.inside) as server:
        s3 = server.client()
        assert server.ask("GET", f"/data/{keys[0]}").body == files[keys[0]]
        assert server.ask("PUT", "/data/new", b"x").status == 507
        for key in keys[:100]:
            disk.fill()
            assert server.ask("DELETE", f"/data/{key}").status == 204
        for at in range(0, 3000, 1000):
            disk.fill()
            chosen = [{"Key": key} for key in keys[at : at + 1000]]
            assert "Errors" not in s3.delete_objects(Bucket="data", Delete={"Objects": chosen})
        # The server may be reading what a compaction would free in place.
        assert "stop the other programs" in disk.run("compact").stderr
    assert disk.json("check")["objects"] == 1000
