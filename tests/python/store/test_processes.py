"""Several processes on one store, kills, Ctrl-C, and disks that are full or read-only."""

import random
import shlex
import signal
import subprocess
import sys
import time

import pytest
from support import check_epoch, own_mounts, read_tree, varied_files, write_tree

import tensorwell as tw

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def open_loader(store, url):
    return tw.Loader(url, 100, device="cpu", framework="numpy", store=store.folder)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_importers_compactors_and_a_loader_share_a_new_store(store, corpus):
    def importers():
        commands = [store.command("import", corpus.folder, f"tw://b/{i % 3}") for i in range(4)]
        return [subprocess.Popen(command) for command in commands]

    assert [child.wait() for child in importers()] == [0] * 4
    with open_loader(store, "tw://b/0") as loader:
        store.run("rm", "-r", "tw://b/")
        children = importers()
        while any(child.poll() is None for child in children):
            store.run("compact")
        assert [child.returncode for child in children] == [0] * 4
        assert store.json("compact")["segments_in_use"] > 0
        assert sum(len(batch) for batch in loader) == len(corpus.files)
    assert store.json("compact")["freed_bytes"] > 0
    assert store.json("check")["objects"] == 3 * len(corpus.files)


def test_a_loader_sees_its_snapshot(store, tmp_path):
    files = varied_files(300)
    store.run("import", write_tree(tmp_path / "old", files), "tw://b/")
    with open_loader(store, "tw://b/") as loader:
        store.run("import", write_tree(tmp_path / "new", varied_files(400, seed=1)), "tw://b/")
        store.run("rm", "-r", "tw://b/cat")
        store.run("compact")
        check_epoch(loader, files)
        assert (store.folder / "catalog.db-wal").stat().st_size == 0


def test_kills_leave_nothing_to_clean_up(store, corpus):
    generator = random.Random(5)
    store.run("import", corpus.folder, "tw://safe/")
    for _ in range(8):
        for words in ["import", corpus.folder, "tw://b/"], ["rm", "-r", "tw://b/dog"], ["compact"]:
            with subprocess.Popen(store.command(*words), **QUIET) as child:
                time.sleep(generator.uniform(0.002, 0.12))
                child.kill()
        assert store.json("check")["damaged"] == 0
    store.run("import", corpus.folder, "tw://b/")
    assert store.json("compact")["segments_in_use"] == 0
    assert store.contents("tw://b/") == store.contents("tw://safe/") == corpus.files
    used = sum(path.stat().st_size for path in store.segments())
    assert used < 2.2 * sum(map(len, corpus.files.values()))


def test_ctrl_c_stops_an_import_and_keeps_what_is_whole(store, tmp_path):
    folder = write_tree(tmp_path / "in", {"a": b"small"})
    with (folder / "huge").open("wb") as file:
        file.truncate(2**36)
    with subprocess.Popen(store.command("import", folder, "tw://b/"), **QUIET) as child:
        wait_until(lambda: sum(p.stat().st_size for p in store.folder.glob("*/*.seg")) > 2**25)
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == -signal.SIGINT
    assert store.keys("tw://b/") == ["a"]


def test_ctrl_c_stops_feed(corpus):
    command = corpus.store.command("feed", corpus.url, "--device=cpu", "--step-time=3600")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stderr.readline()
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == -signal.SIGINT
        assert b"256 in 1 batch" in child.stdout.read()


# While this process holds a write lease on the file, the loader's thread cannot open it.
STALLED = """
import fcntl, os, signal, sys, tensorwell as tw
loader = tw.Loader(sys.argv[1], device="cpu", framework="numpy")
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
signal.signal(signal.SIGIO, lambda *_: print("stalled", flush=True))
fd = os.open(sys.argv[1] + "/file", os.O_RDWR)
fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
try:
    next(iter(loader))
except KeyboardInterrupt:
    os.close(fd)
    print("interrupted", len(next(iter(loader))))
"""


def test_ctrl_c_stops_a_wait_in_python(tmp_path):
    command = [sys.executable, "-c", STALLED, write_tree(tmp_path, {"file": b"x"})]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "stalled\n"
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30)[0] == "interrupted 1\n"


def test_ctrl_c_stops_a_listing_in_python(store):
    store.put({f"tw://b/{i}": b"" for i in range(50_000)})

    def interrupt(_, frame):
        if frame.f_code.co_name == "__init__" and "_loader" in frame.f_code.co_filename:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    try:
        with pytest.raises(KeyboardInterrupt):
            open_loader(store, "tw://b/")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def in_own_mounts(script, folder):
    """Runs a shell script where it may mount, and nobody else sees the mounts."""
    command = [*own_mounts(), "sh", "-ec", script]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_a_full_disk_is_named_and_loses_nothing(tmp_path, corpus):
    first = varied_files(50, largest=100)
    write_tree(tmp_path / "first", first)
    errors = in_own_mounts(
        f"""
        mkdir disk; mount -t tmpfs -o size=8m tmpfs disk
        export TENSORWELL_STORE=disk/store
        tensorwell import first tw://first/
        tensorwell import {shlex.quote(str(corpus.folder))} tw://b/ && exit 1
        tensorwell check
        tensorwell export tw://first/ disk/out && exit 1
        tensorwell export tw://first/ out
        mount -o remount,size=64m disk
        tensorwell import {shlex.quote(str(corpus.folder))} tw://b/
        tensorwell export tw://b/ all
        """,
        tmp_path,
    )
    assert errors.count("No space left on device") == 2
    assert read_tree(tmp_path / "out") == first
    assert read_tree(tmp_path / "all") == corpus.files


@pytest.mark.parametrize("copied", ["whole", "without the side files"])
def test_a_read_only_mount_opens_for_reading(store, tmp_path, copied):
    store.put({"tw://b/k": b"x"})
    for name in [] if copied == "whole" else ["catalog.db-wal", "catalog.db-shm", "locks"]:
        (store.folder / name).unlink()
    errors = in_own_mounts(
        """
        mkdir view; mount --bind -o ro store view
        export TENSORWELL_STORE=view
        tensorwell export tw://b/ out
        tensorwell feed tw://b/ --device cpu
        tensorwell check
        ! tensorwell rm tw://b/k
        """,
        tmp_path,
    )
    assert "Read-only file system" in errors
    assert read_tree(tmp_path / "out") == {"k": b"x"}


def test_a_network_file_system_is_read_but_not_written(store, tmp_path):
    """The mount table is a stand-in; the folder is local."""
    store.put({"tw://b/k": b"x"})
    errors = in_own_mounts(
        """
        mount -t tmpfs tmpfs /proc; mkdir /proc/self
        echo "filer:/export $PWD nfs4 rw 0 0" > /proc/self/mounts
        tensorwell export --store store tw://b/ out
        ! tensorwell import --store new/store out tw://b/
        """,
        tmp_path,
    )
    assert "cannot write a store on a network file system (nfs4)" in errors
    assert not (tmp_path / "new").exists()
