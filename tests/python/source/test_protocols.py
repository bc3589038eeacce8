"""Addresses that are read through fsspec."""

import multiprocessing
import subprocess
import sys
import textwrap
import uuid

import fsspec
import numpy as np
import pytest
import safetensors.numpy
from fsspec.implementations.memory import MemoryFileSystem
from support import check_epoch, cpu_loader, varied_files, write_tree

import tensorwell as tw

FILES = varied_files(60, largest=9 * 2**20)


@pytest.fixture
def url():
    folder = f"memory://bucket/{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{folder}/{name}": data for name, data in FILES.items()})
    yield folder
    fsspec.filesystem("memory").rm(folder, recursive=True)


def prefix_of(url):
    return f"{url.split('/', 3)[3]}/"


def test_an_epoch_is_the_same_as_a_folders(url, tmp_path):
    check_epoch(cpu_loader(url, 7), FILES, prefix_of(url))
    cats = [name for name in FILES if name.startswith("cat/")]
    assert len(tw.Dataset(f"{url}/cat/*.bin")) == len(cats)
    assert len(tw.Dataset(f"{url}/{cats[0]}")) == 1
    local = f"file://{write_tree(tmp_path, FILES)}"
    check_epoch(cpu_loader(local), FILES, prefix_of(local))


def test_another_implementation_of_s3_gives_the_same(served, monkeypatch):
    import s3fs

    class Other(s3fs.S3FileSystem):
        protocol = "other"

    fsspec.register_implementation("other", Other, clobber=True)
    wanted = sorted(name for name in served.files if name.startswith("cat/"))[:3]
    loader = cpu_loader(f"other://data/set/{{{','.join(wanted)}}}")
    check_epoch(loader, {name: served.files[name] for name in wanted}, "set/")


def test_tensors_load(url):
    weights = {"a": np.arange(3_000_000), "b": np.ones((300, 300))}
    fsspec.filesystem("memory").pipe(f"{url}/model.safetensors", safetensors.numpy.save(weights))
    loaded = tw.load(url, "cpu", framework="numpy", slices={"b": np.s_[:, 5:9]})
    assert np.array_equal(loaded["a"], weights["a"]) and loaded["b"].sum() == 1200


def test_a_file_that_changes_is_an_error(url):
    fsspec.filesystem("memory").pipe(f"{url}/a.bin", b"old")
    dataset = tw.Dataset(f"{url}/a.bin")
    fsspec.filesystem("memory").pipe(f"{url}/a.bin", b"new")
    with pytest.raises(OSError, match=r"a\.bin: the file has changed"):
        dataset[0]


def test_failures_keep_their_kind_and_hide_no_samples(url, monkeypatch):
    with pytest.raises(FileNotFoundError, match="there are no objects here"):
        tw.Dataset(f"{url}/nothing")
    with pytest.raises(ValueError, match="a protocol that fsspec knows"):
        tw.Dataset("nonesuch://bucket/")
    ls = MemoryFileSystem.ls

    def deny(self, path, **options):
        if path.endswith("dog"):
            raise PermissionError("keep out")
        return ls(self, path, **options)

    monkeypatch.setattr(MemoryFileSystem, "ls", deny)
    with pytest.raises(PermissionError, match="keep out"):
        tw.Dataset(url)


def test_a_forked_worker_reads(url):
    dataset = tw.Dataset(url)
    wanted = dataset[5]
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(dataset[5] != wanted)
    )
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


def test_a_file_system_that_hangs_holds_up_neither_ctrl_c_nor_close_nor_the_exit():
    program = """
        import os, signal, threading, fsspec, tensorwell as tw
        system = fsspec.filesystem("memory")
        system.pipe({f"/b/{n}": b"data" for n in range(9)})

        def hang(*given, **options):
            if once.acquire(blocking=False):
                os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait()

        type(system).cat_file = hang
        closed, dropped, kept = (tw.Loader("memory://b/", 2, device="cpu", framework="dlpack")
                                 for _ in range(3))
        dataset = tw.Dataset("memory://b/")
        for read in lambda: dataset[0], lambda: list(closed):
            once = threading.Lock()
            try:
                read()
            except KeyboardInterrupt:
                print("interrupted")
        closed.close()
        for read in lambda: list(dropped), lambda: list(kept):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                read()
            except KeyboardInterrupt:
                print("interrupted")
        del dropped
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "interrupted\n" * 4, "")


def test_the_commands_read_through_a_helper(store, tmp_path, monkeypatch):
    url = f"file://{write_tree(tmp_path / 'files', FILES)}"
    store.run("import", url, "tw://copy/")
    assert store.contents("tw://copy/") == FILES
    assert f"{url}/cat/\n" in store.run("ls", "--folders", url).stdout.decode()
    assert "no such file" in store.run("cat", f"{url}/nothing", status=1).stderr
    monkeypatch.setenv("TENSORWELL_PYTHON", str(tmp_path / "nothing"))
    assert "TENSORWELL_PYTHON" in store.run("ls", url, status=2).stderr
