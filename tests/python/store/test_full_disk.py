"""A disk that another program has filled to the last byte still allows reads, rm and compact."""

import os
import random
import shutil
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


FILLED_BY_ROOT = """
truncate -s 32M image; mkfs.ext4 -q -b 4096 image
mkdir disk; mount -o loop image disk || exit 77
chmod 777 disk
fill() { for size in 1M 4k; do dd if=/dev/zero bs=$size conv=fsync >>disk/filler || :; done; }
run() { setpriv --reuid 1234 --regid 1234 --clear-groups ./tw --store disk/store "$@"; }
run import in tw://data/
fill; run cat tw://data/a/0 | cmp - in/a/0
fill; run rm -r tw://data/a
fill; run compact
run import in/b/0 tw://data/new
run check --json
"""


def test_a_user_frees_space_after_root_has_used_up_its_own_share(tmp_path):
    """Until 5% of an ext4 is free again, no block that the user frees can be had back."""
    if os.geteuid() != 0 or not Path("/dev/loop-control").exists():
        pytest.skip("only root can mount an image")
    generator = random.Random(0)
    write_tree(
        tmp_path / "in", {f"{k}/{i}": generator.randbytes(MIB) for k in "ab" for i in range(6)}
    )
    shutil.copy(shutil.which("tensorwell"), tmp_path / "tw")
    tmp_path.chmod(0o755)
    script = "mount --bind . /mnt || exit 77; cd /mnt" + FILLED_BY_ROOT
    done = subprocess.run(["unshare", "-m", "sh", "-ec", script], cwd=tmp_path, capture_output=True)
    if done.returncode == 77 or done.stderr.startswith(b"unshare"):
        pytest.skip("this machine allows no loop mount")
    assert done.returncode == 0, done.stderr
    assert b'"objects": 7' in done.stdout
