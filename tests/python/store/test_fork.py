"""Both processes are sound after a fork. FORKS and SEED lengthen and vary the random test."""

import os
import shutil
import subprocess
import sys
from textwrap import dedent

import pytest
from forks import samples
from support import ROOT, Store, plain_server, python, write_tree

from tensorwell import _native

FORKS, SEED = os.environ.get("FORKS", "25"), os.environ.get("SEED", "0")

PRELUDE = """
import ctypes, os, signal, subprocess, sys, threading, time, numpy as np, tensorwell as tw
from support import LIBRARY, StoreOptions, call, cpu_loader
signal.alarm(60)

def cli(*words):
    return subprocess.check_output(["tensorwell", *words], text=True)

def open_writer():
    store, writer = ctypes.c_void_p(), ctypes.c_void_p()
    options = StoreOptions(ctypes.sizeof(StoreOptions), True, True)
    call("tw_store_open", None, ctypes.byref(options), ctypes.byref(store))
    call("tw_writer_open", store, ctypes.byref(writer))
    return store, writer

def put(writer, url):
    call("tw_put", writer, url.encode(), b"data", ctypes.c_size_t(4))
    call("tw_commit", writer)

def close(store, writer):
    LIBRARY.tw_writer_close(writer)
    LIBRARY.tw_store_close(store)

class Child:
    "Runs a generator in a child, up to its next `yield` at each step."
    def __init__(self, steps):
        (asked, self.ask), (self.answered, answer) = os.pipe(), os.pipe()
        if not os.fork():
            signal.alarm(60)
            os.close(self.ask)
            while os.read(asked, 1):
                next(steps, None)
                os.write(answer, b".")
            os._exit(0)
        os.close(answer)
    def step(self):
        os.write(self.ask, b".")
        assert os.read(self.answered, 1), "the child failed"
"""


def run(code, *arguments):
    return python(PRELUDE + dedent(code), *arguments)


@pytest.fixture
def data(store, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELL_STORE", store.address)
    store.run("import", write_tree(tmp_path / "in", samples()), "tw://data/")


@pytest.mark.parametrize("kind", ["local", "shared", "s3", "s3 over TLS"])
def test_forks_at_random_points_harm_nothing(kind, store, data, tmp_path, monkeypatch, tls):
    store.put({"tw://models/other": b""})
    secure = ("--tls-cert", tls.cert, "--tls-key", tls.key) if "TLS" in kind else ()
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tls.cert))
    with plain_server(store, monkeypatch, *secure):
        used = Store(tmp_path / "used")
        if kind == "shared":
            used.address = "s3://models/store"
            monkeypatch.setenv("TENSORWELL_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("TENSORWELL_STORE", used.address)
        used.run("import", tmp_path / "in", "tw://data/")
        scheme = "s3" if "s3" in kind else "tw"
        script = ROOT / "tests/python/forks.py"
        urls = f"{scheme}://models/run", f"{scheme}://data/"
        subprocess.run([sys.executable, script, *urls, FORKS, SEED], check=True)
        (store if "s3" in kind else used).run("check")


def test_a_childs_commits_outlast_the_parents_connection(store, data):
    """The last connection to close resets the WAL, unless it sees another one's locks."""
    run("""
        parents = open_writer()
        put(parents[1], "tw://b/parent")
        def steps():
            own = open_writer()
            for name in "abc":
                yield put(own[1], f"tw://b/child-{name}")
        child = Child(steps())
        child.step()
        close(*parents)
        cli("rm", "tw://b/parent")
        child.step()
        tw.save({}, "tw://b/later")
        child.step()
    """)
    assert store.keys("tw://b/") == ["child-a", "child-b", "child-c", "later"]
    store.run("check")


def test_an_idle_child_holds_no_lock_and_no_disk_space(store, data):
    run("""
        parents, loader = open_writer(), cpu_loader("tw://data/", 1)
        put(parents[1], "tw://data/more")
        next(iter(loader))
        def steps():
            held = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
            assert not [path for path in held if path.endswith((".seg", "/locks"))]
            assert ".seg" not in open("/proc/self/maps").read()
            yield
        child = Child(steps())
        close(*parents)
        loader.close()
        cli("rm", "-r", "tw://data/")
        cli("compact")
        child.step()
    """)
    assert store.segments() == []


def test_a_child_cannot_use_the_parents_handles_and_may_close_them(store, data):
    run("""
        import pytest
        store, writer = open_writer()
        call("tw_put", writer, b"tw://b/staged", b"data", ctypes.c_size_t(4))
        transfer, saver, item = (ctypes.c_void_p() for _ in range(3))
        call("tw_transfer_open", None, ctypes.byref(transfer))
        call("tw_saver_open", None, ctypes.byref(saver))
        url = ("tw://data/" + tw.Dataset("tw://data/").key(0)).encode()
        call("tw_object_open", transfer, url, ctypes.byref(item))
        nothing, one = (ctypes.c_uint64 * 3)(), ctypes.c_size_t(1)
        call("tw_saver_start", saver, b"tw://b/saved", None, ctypes.c_size_t(0), None)
        def steps():
            for refused in (
                ["tw_commit", writer],
                ["tw_list", store, b"tw://data/", None, None],
                ["tw_read", item, nothing, one],
                ["tw_write", transfer, b"tw://b/child", nothing, one],
                ["tw_saver_wait", saver],
            ):
                with pytest.raises(RuntimeError, match="does not survive a fork"):
                    call(*refused)
            LIBRARY.tw_object_close(item)
            LIBRARY.tw_transfer_close(transfer)
            call("tw_saver_close", saver)
            yield close(store, writer)
        Child(steps()).step()
        call("tw_commit", writer)
        call("tw_saver_close", saver)
    """)
    assert store.keys("tw://b/") == ["saved", "staged"]


OUTLIVE = """
    from forks import samples
    dataset = tw.Dataset("tw://data/")
    def steps():
        yield dataset[0] if sys.argv[1] != "0" else None
        assert [data for data, _ in dataset] == [data for _, data in sorted(samples().items())]
    child = Child(steps())
    child.step()
    del dataset
    cli("rm", "-r", "tw://data/")
    for _ in range(3):
        cli("compact")
        time.sleep(float(sys.argv[1]))
    subprocess.run(["rm", "-rf", *sys.argv[2:]], check=True)
    child.step()
"""


def test_a_childs_dataset_keeps_its_segments_after_the_parent_lets_go(data):
    run(OUTLIVE, 0)


def test_a_childs_dataset_takes_a_lease_of_its_own(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELL_GRACE", "2")
    monkeypatch.setenv("TENSORWELL_STORE", shared.address)
    shared.node(program="tensorwell").run(
        "import", write_tree(tmp_path / "in", samples()), "tw://data/"
    )
    run(OUTLIVE, 2, tmp_path / "default-cache")


def test_a_fork_does_not_wait_for_a_server_and_the_child_not_for_the_parents_save(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    run("""
        import socket
        silent = socket.create_server(("127.0.0.1", 0))
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        saving = tw.async_save({"x": np.arange(9)}, "s3://models/x")
        connection = silent.accept()
        def steps():
            yield
            assert "only the process that began a save" in str(saving.exception())
        child = Child(steps())
        child.step()
        child.step()
        assert not saving.done()
        os._exit(0)
    """)


def test_a_snapshot_that_is_released_in_a_child_is_not_reused_there(data):
    run("""
        from tensorwell import _outgoing, _snapshots
        tensors = {"x": np.arange(9999)}
        snapshot = _snapshots.Snapshot(_outgoing.Outgoing("tw://b/x", tensors, None), False)
        def steps():
            snapshot.release()
            yield tw.async_save(tensors, "tw://b/x").result()
        Child(steps()).step()
    """)


def test_the_programs_own_sqlite_and_a_second_copy_of_the_library_go_on(store, data, tmp_path):
    run(
        """
        import sqlite3, support
        first = open_writer()
        support.LIBRARY = LIBRARY = ctypes.CDLL(sys.argv[1])
        second = open_writer()
        def steps():
            with sqlite3.connect(sys.argv[2]) as own:
                own.execute("CREATE TABLE t(a)")
            put(open_writer()[1], "tw://b/copy")
            yield tw.save({}, "tw://b/package")
        Child(steps()).step()
        assert sqlite3.connect(sys.argv[2]).execute("SELECT * FROM t").fetchall() == []
        """,
        shutil.copy(_native.__file__, tmp_path / "copy.so"),
        tmp_path / "own.db",
    )
    assert store.keys("tw://b/") == ["copy", "package"]
