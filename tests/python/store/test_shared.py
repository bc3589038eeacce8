"""A store in an S3 engine, through the commands and the package: its log, cache and garbage."""

import json
import os
import random
import signal
import subprocess
import sys
import time
import zlib
from textwrap import dedent

import numpy as np
import pytest
from minio_server import Minio
from proxy import Reply
from serving import MIB, eventually
from support import Store, check_epoch, cpu_loader, python, varied_files, write_tree

import tensorwell as tw

URL = "tw://data/"


@pytest.fixture
def files(shared, tmp_path):
    files = varied_files(1500)
    shared.node("writer").run("import", write_tree(tmp_path / "files", files), URL)
    return files


def epoch(node, files, **options):
    with cpu_loader(URL, **node.options(), **options) as loader:
        check_epoch(loader, files)
        return loader.stats()["s3"]


def put(node, name, data):
    (node.folder.parent / "file").write_bytes(data)
    node.run("import", node.folder.parent / "file", URL + name)


def damaged(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def bulk(shared, name, count=20000):
    """Commits enough keys at once that a snapshot is due."""
    Store(shared.address).put({f"tw://bulk/{name}/{i:0>900}": b"" for i in range(count)})


def test_every_command_works_from_any_node(shared, files, tmp_path):
    assert len(shared.objects()) < 30
    assert shared.node().keys(URL) == sorted(files)
    assert shared.node().contents(URL) == files
    largest = max(files, key=lambda key: len(files[key]))
    assert shared.node().run("cat", URL + largest).stdout == files[largest]
    assert shared.node().json("import", tmp_path / "files", URL)["unchanged"] == len(files)
    assert shared.node().json("feed", URL, "--device", "cpu")["samples"] == len(files)
    assert shared.node().json("check")["objects"] == len(files)
    assert b"arrived intact" in shared.node().run("doctor", URL, "--device", "cpu").stdout
    shared.node().run("rm", "-r", URL + "cat")
    shared.node().run("compact")
    left = {key: data for key, data in files.items() if not key.startswith("cat/")}
    assert shared.node("writer").contents(URL) == left
    key = shared.node().json("keys", "add", "--name", "ci", "--read", URL)["access_key"]
    assert [row["access_key"] for row in shared.node().json("keys", "list")] == [key]
    shared.node().run("keys", "remove", key)
    assert shared.node("writer").json("keys", "list") == []


def test_tensors_larger_than_a_segment(shared, monkeypatch):
    tensors = {"big": np.random.default_rng(0).random(9 * MIB), "none": np.zeros(0)}
    tw.save(tensors, "tw://models/a.safetensors", store=shared.address)
    assert len(shared.objects("segments/")) == 2
    for name, size in ("roomy", "1GiB"), ("tight", "16MiB"):
        monkeypatch.setenv("TENSORWELL_CACHE_DIR", str(shared.node(name).folder))
        monkeypatch.setenv("TENSORWELL_CACHE_SIZE", size)
        got = tw.load("tw://models/a.safetensors", "cpu", framework="numpy", store=shared.address)
        assert np.array_equal(got["big"], tensors["big"])
    assert shared.node("tight").cached_bytes() < 16 * MIB < shared.node("roomy").cached_bytes()


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_cached_epoch_fetches_nothing(shared, files, shuffle):
    node, size = shared.node(), sum(shared.objects("segments/").values())
    assert 0.8 * size < epoch(node, files, shuffle=shuffle)["bytes"] <= size
    assert epoch(node, files, shuffle=shuffle)["bytes"] == 0
    assert epoch(shared.node("writer"), files, shuffle=shuffle)["bytes"] == 0


def test_a_dataset_larger_than_the_cache_streams(shared, files):
    node = shared.node()
    stats = epoch(node, files, shuffle="blocks", cache_size=MIB)
    assert stats["requests"] < len(files) / 20 and node.cached_bytes() <= MIB
    epoch(node, files, cache_size=MIB)


def test_short_blocks_mix_sorted_data_and_cost_more_requests(shared):
    node, samples = shared.node(program="tensorwell"), 40_000
    node.put({"tw://data/records": bytes(samples * 1024)})
    options = {"decode": tw.Arrays("uint8", 1024, split=True), "rank": 3, "world_size": 8}
    classes, requests = {}, {}
    for shuffle in "blocks", "short-blocks":
        where = shared.node().options() | {"cache_size": 16 * MIB}
        with cpu_loader(URL, 256, shuffle=shuffle, **options, **where) as loader:
            batches = [batch.index.tolist() for batch in loader]
            requests[shuffle] = loader.stats()["s3"]["requests"]
        assert len({index for batch in batches for index in batch}) == samples // 8
        classes[shuffle] = min(len({i * 1000 // samples for i in each}) for each in batches[:-1])
    assert classes["blocks"] < 200 <= classes["short-blocks"]
    assert requests["blocks"] < 32 < requests["short-blocks"]


def test_the_cache_keeps_to_its_size(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELL_CACHE_SIZE", "8MiB")
    parts = {f"part{i}": random.Random(i).randbytes(2 * MIB) for i in range(8)}
    writer, reader = shared.node(), shared.node()
    for name, data in parts.items():
        put(writer, name, data)
        assert reader.run("cat", URL + name).stdout == data
        assert max(writer.cached_bytes(), reader.cached_bytes()) <= 8 * MIB
    assert reader.cached_bytes() >= 2 * MIB and reader.contents(URL) == parts


def spoil(path, how):
    if how == "garbled":
        with path.open("r+b") as file:
            file.write(random.Random(1).randbytes(16 * MIB))
    elif how == "truncated":
        os.truncate(path, 4096)
    else:
        path.unlink()


@pytest.mark.parametrize("how", ["garbled", "truncated", "removed"])
def test_a_spoilt_cache_is_fetched_again(shared, files, how):
    node = shared.node("writer")
    largest = max(files, key=lambda key: len(files[key]))
    with node.serve() as server:
        for read in (
            lambda: epoch(node, files)["bytes"] > 0,
            lambda: epoch(node, files, shuffle="blocks")["bytes"] > 0,
            lambda: node.contents(URL) == files,
            lambda: server.ask("GET", f"/data/{largest}").body == files[largest],
            lambda: all(server.ask("GET", f"/data/{k}").body == files[k] for k in list(files)[:40]),
        ):
            for path in node.segments():
                spoil(path, how)
            assert read()


@pytest.mark.parametrize("at", [0, 8192])
def test_a_spoilt_catalog_is_made_anew(shared, files, at):
    node = shared.node("writer")
    (catalog,) = node.folder.glob("*/catalog.db")
    with catalog.open("r+b") as file:
        file.seek(at)
        file.write(b"\xff" * catalog.stat().st_size)
    assert node.keys(URL) == sorted(files)


def test_damage_in_s3_is_named_and_never_delivered(shared, files):
    key = next(key for key, data in files.items() if len(data) == 4096)
    for name in shared.objects("segments/"):
        shared.write(name, shared.read(name).replace(files[key], bytes(4096)))
    node = shared.node("writer")
    assert key in node.run("check", status=1).stderr
    assert "checksum mismatch" in node.run("cat", URL + key, status=1).stderr
    with pytest.raises(tw.Error, match=key):
        epoch(shared.node(), files)
    assert node.json("check", "--repair", status=1)["removed"] == 1
    del files[key]
    assert shared.node().contents(URL) == files


def test_writers_on_many_nodes_at_once(shared, tmp_path):
    trees = [{f"{n}/{i}": bytes([n]) * i for i in range(50)} for n in range(5)]
    commands = [
        shared.node().command("import", write_tree(tmp_path / str(n), tree), URL)
        for n, tree in enumerate(trees)
    ]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    running = [subprocess.Popen(command, **pipes) for command in commands]
    assert [(p.communicate(timeout=100)[1], p.returncode) for p in running] == [(b"", 0)] * 5
    assert shared.node().contents(URL) == {k: v for tree in trees for k, v in tree.items()}


def test_a_dataset_crosses_a_fork(shared, files):
    code = f"""
        import os, zlib
        import tensorwell as tw
        data = tw.Dataset({URL!r}, store={shared.address!r})
        data[0]
        if os.fork() == 0:
            print(sum(zlib.crc32(data[i][0]) for i in range(len(data))), flush=True)
            del data
            os._exit(0)
        os.wait()
    """
    assert int(python(dedent(code))) == sum(map(zlib.crc32, files.values()))


# ---- Snapshots and garbage ----


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setenv("TENSORWELL_GRACE", "2")


def compact_until(node, condition):
    eventually(lambda: node.run("compact") and (condition() or time.sleep(0.5)))


def test_a_sleeper_and_a_newcomer_start_from_a_catalog_dump(short_grace, shared):
    sleeper = shared.node()
    put(sleeper, "old", b"old")
    with sleeper.serve() as server:
        server.process.send_signal(signal.SIGSTOP)
        try:
            first = sorted(shared.objects("log/"))[-1]
            for name in "ab":
                bulk(shared, name)
            put(shared.node("busy"), "old", b"new")
            compact_until(shared.node("busy"), lambda: min(shared.objects("log/")) > first)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert server.ask("GET", "/data/old").body == b"new"
        assert server.ask("PUT", "/data/old", b"newer").status == 200
    assert min(shared.objects("log/")) > first
    older, newest = sorted(shared.objects("snapshots/"))
    shared.write(newest, damaged(shared.read(newest)))
    assert shared.node().contents(URL) == {"old": b"newer"}
    shared.delete(older)
    assert "no sound catalog dump" in shared.node().run("ls", status=1).stderr


def test_garbage_outlasts_the_grace_period_and_its_readers(short_grace, shared, files):
    node, before = shared.node(), set(shared.objects("segments/"))
    with cpu_loader(URL, **shared.node().options()) as loader:
        node.run("rm", "-r", URL)
        assert node.json("compact")["segments_in_use"] == len(before)
        time.sleep(3.5)
        assert node.json("compact")["segments_in_use"] == len(before)
        check_epoch(loader, files)
    compact_until(node, lambda: not shared.objects("segments/"))
    assert shared.objects("readers/") == {}


def test_an_idle_server_frees_what_another_node_removes(short_grace, shared, files):
    with shared.node().serve():
        time.sleep(3)
        shared.node().run("rm", "-r", URL)
        eventually(lambda: not shared.objects("segments/"))


def test_a_reader_that_sleeps_past_the_grace_period_gets_an_error(short_grace, shared, files):
    code = f"""
        import os, signal
        import tensorwell as tw
        data = tw.Dataset({URL!r}, store={shared.address!r})
        os.kill(os.getpid(), signal.SIGSTOP)
        data[5]
    """
    with subprocess.Popen([sys.executable, "-c", dedent(code)], stderr=subprocess.PIPE) as reader:
        os.waitpid(reader.pid, os.WUNTRACED)
        try:
            shared.node().run("rm", "-r", URL)
            compact_until(shared.node("busy"), lambda: not shared.objects("segments/"))
        finally:
            reader.send_signal(signal.SIGCONT)
        assert b"as after a pause of this reader" in reader.communicate(timeout=60)[1]


def test_a_writer_that_sleeps_past_the_grace_period_cannot_commit(
    short_grace, shared, proxy, tmp_path
):
    node, writer = shared.node(), None
    put(node, "kept", b"kept")
    before = set(shared.objects("segments/"))

    def answer(request):
        reply = request.forward(shared.engine.port)
        if writer and not stopped and request.command == "PUT" and "/segments/" in request.path:
            stopped.append(writer.send_signal(signal.SIGSTOP))
        return reply

    stopped = []
    proxy(answer=answer)
    folder = write_tree(tmp_path / "late", {"late": b"late"})
    writer = subprocess.Popen(shared.node().command("import", folder, URL), stderr=subprocess.PIPE)
    try:
        eventually(lambda: stopped)
        compact_until(node, lambda: set(shared.objects("segments/")) == before)
    finally:
        writer.send_signal(signal.SIGCONT)
    assert b"collected as garbage" in writer.communicate(timeout=60)[1] and writer.returncode == 1
    assert shared.node().contents(URL) == {"kept": b"kept"}


# ---- Engines and prefixes that will not do ----


def test_another_programs_prefix_is_refused_untouched(shared, tmp_path):
    assert "no store here" in shared.node().run("ls", status=1).stderr
    shared.write("photo.jpg", b"precious")
    folder = write_tree(tmp_path / "files", {"a": b"a"})
    assert "such as photo.jpg" in shared.node().run("import", folder, URL, status=2).stderr
    assert shared.objects() == {"photo.jpg": 8}
    shared.address = "s3://no-such-bucket/store"
    assert "no such bucket" in shared.node().run("import", folder, URL, status=1).stderr


def test_a_newer_format_or_a_damaged_log_is_refused_untouched(shared, files):
    last = max(shared.objects("log/"))
    entry, before = shared.read(last), shared.objects()
    for spoilt, words in [
        (entry[:8] + b"\77" + entry[9:], "upgrade Tensorwell"),
        (damaged(entry), f"{last} is damaged"),
    ]:
        shared.write(last, spoilt)
        assert words in shared.node().run("rm", "-r", URL, status=1).stderr
    shared.write(last, entry)
    marker = json.loads(shared.read("tensorwell.json")) | {"tensorwell_store": 9}
    shared.write("tensorwell.json", json.dumps(marker).encode() + b"\n")
    assert "upgrade Tensorwell" in shared.node("writer").run("rm", "-r", URL, status=1).stderr
    assert shared.objects() == before


def test_a_back_end_that_ignores_the_condition_is_refused(shared, proxy, tmp_path):
    def answer(request):
        del request.headers["If-None-Match"]
        return request.forward(shared.engine.port)

    proxy(answer=answer)
    done = shared.node().run("import", write_tree(tmp_path / "files", {"a": b"a"}), URL, status=1)
    assert "ignores `If-None-Match: *`" in done.stderr and shared.objects() == {}


@pytest.mark.parametrize("checks_crc", [True, False])
def test_a_segment_garbled_on_its_way_is_sent_again(shared, proxy, checks_crc):
    """An engine that takes a wrong CRC32C gets a signed SHA-256."""
    hashes = []

    def answer(request):
        if request.path.endswith("/probe") and not checks_crc:
            return Reply(200)
        if request.command == "PUT" and "/segments/" in request.path:
            hashes.append(request.headers["x-amz-content-sha256"])
            request.body = request.body[::-1] if len(hashes) == 1 else request.body
        return request.forward(shared.engine.port)

    proxy(answer=answer)
    data = random.Random(0).randbytes(5 * MIB)
    put(shared.node(), "large", data)
    assert shared.node().contents(URL) == {"large": data} and "probe" not in shared.objects()
    by_crc = checks_crc and isinstance(shared.engine, Minio)
    assert [each == "UNSIGNED-PAYLOAD" for each in hashes] == [by_crc] * 2
