"""The path `rdma`, over UCX's TCP and shared memory. The server's UCX_TLS decides which."""

import ctypes
import functools
import json
import random
import re
import signal
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fake_card import FakeCard
from serving import MIB, Server, checksum, eventually, keys_in, read
from support import (
    LIBRARY,
    Store,
    call,
    cpu_loader,
    python,
    s3_epoch,
    varied_files,
)

import tensorwell as tw

URL = "s3://data/set/"
SMALL = {"path": "rdma", "memory_budget": 16 * MIB}  # a window of 2 MiB
FILES = varied_files(300, largest=9 * MIB)
TOTAL = sum(map(len, FILES.values()))
LARGEST = max(FILES, key=lambda key: len(FILES[key]))
TENSORS = {"w": np.random.default_rng(0).random((2100, 2100)), "odd": np.arange(7, dtype="i1")}
TRANSPORTS = {"tcp": "tcp", "shm": "shm,tcp"}


def serve(store, transport="tcp", *options, **more):
    wrapper = ["env", f"UCX_TLS={TRANSPORTS[transport]}"]
    return Server(store, "--rdma", "--threads", 2, *options, wrapper=wrapper, **more)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("rdma") / "store")
    store.put({f"tw://data/set/{key}": data for key, data in FILES.items()})
    return store


@pytest.fixture(scope="module")
def servers(filled):
    with serve(filled, "tcp") as tcp, serve(filled, "shm") as shm, Server(filled) as plain:
        yield {"tcp": tcp, "shm": shm, "plain": plain}


@pytest.fixture(params=TRANSPORTS)
def transport(request, servers, monkeypatch):
    servers[request.param].export(monkeypatch)
    return request.param


@pytest.fixture
def tcp(servers, monkeypatch):
    servers["tcp"].export(monkeypatch)
    return servers["tcp"]


def used(stats):
    return {name: size for name, size in stats["paths"].items() if size}


def load(url, **options):
    return tw.load(url, "cpu", framework="numpy", **options)


def moves_bytes(request):
    return len(request.query().get("rdma", "")) > 1


@pytest.mark.parametrize("options", [SMALL, {"path": "rdma", "shuffle": "blocks"}])
def test_an_epoch_is_exact_and_names_its_transport(transport, servers, options):
    before = servers[transport].metric("sent_bytes_total")
    stats = s3_epoch(URL, FILES, **options)
    assert list(used(stats)) == [f"ucx-{transport}"] and sum(used(stats).values()) >= TOTAL
    assert re.fullmatch(
        r"tcp/lo" if transport == "tcp" else r"\w+/memory", stats["ucx"]["transport"]
    )
    assert servers[transport].metric("sent_bytes_total") - before < TOTAL / 50


def test_tensors_both_ways(transport, servers):
    written, url = {}, f"s3://data/{transport}.safetensors"
    for tensors in {"odd": TENSORS["odd"]}, {"w": TENSORS["w"][:99]}, TENSORS:
        tw.save(tensors, url, path="rdma", stats=written)
        stored = read(servers["plain"].client(), "data", f"{transport}.safetensors")
        assert used(written) == {f"ucx-{transport}": len(stored)}
        assert all(array.tobytes() in stored for array in tensors.values())
    part = load(url, path="rdma", split={"w": 1}, rank=1, world_size=3, stats=written)
    assert np.array_equal(part["w"], TENSORS["w"][:, 700:1400])
    assert list(used(written)) == [f"ucx-{transport}"]
    servers["plain"].store.run("check")


def test_requests_wait_for_a_buffer(filled, monkeypatch):
    """There are two, for some twenty requests at once."""
    with serve(filled, "shm", "--max-connections", 32) as server:
        server.export(monkeypatch)
        tw.save(TENSORS, "s3://data/queued", path="rdma")
        assert np.array_equal(load("s3://data/queued", path="rdma")["w"], TENSORS["w"])
        assert server.metric("requests_total", operation="BatchRead", status="5xx") == 0
        assert server.metric("ucx_buffers") == 0


def test_a_stand_in_gpu_gathers_from_the_window(transport, tmp_path):
    words = ["feed", URL, "--path", "rdma", "--device", "cuda", "--json"]
    stats = json.loads(FakeCard(tmp_path).run(*words).stdout)
    assert (stats["bytes"], list(used(stats))) == (TOTAL, [f"ucx-{transport}"])


def resident_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


@pytest.mark.parametrize("kind", TRANSPORTS)
def test_clients_that_die_or_hang_harm_no_other(filled, kind, monkeypatch):
    def storm(server, how):
        words = ["feed", URL, "--path", "rdma", "--device", "cpu", "--epochs", "100000"]
        feeds = [subprocess.Popen(["tensorwell", *words]) for _ in range(3)]
        try:
            start = server.metric("ucx_bytes_total")
            eventually(lambda: server.metric("ucx_bytes_total") > start + 4 * TOTAL)
            with ThreadPoolExecutor(2) as pool:
                epochs = [pool.submit(s3_epoch, URL, FILES, **SMALL) for _ in range(2)]
                for feed in feeds:
                    feed.send_signal(how)
                assert all(epoch.result()["fallbacks"] == 0 for epoch in epochs)
            eventually(lambda: server.metric("ucx_connections") == 0)
            eventually(lambda: server.metric("ucx_buffers") == 0)
        finally:
            for feed in feeds:
                feed.kill()
                feed.wait()
        return resident_mib(server)

    with serve(filled, kind, "--timeout", 2, program="tensorwell") as server:
        server.export(monkeypatch)
        sizes = [storm(server, how) for how in (signal.SIGSTOP, signal.SIGKILL, signal.SIGKILL)]
    assert sizes[-1] < sizes[0] + 32


@pytest.mark.parametrize("path", ["auto", "rdma"])
@pytest.mark.parametrize("work", ["read", "write"])
@pytest.mark.parametrize("kind", TRANSPORTS)
def test_a_server_is_killed_mid_transfer(filled, servers, proxy, monkeypatch, kind, work, path):
    """Another takes its place: without RDMA for `auto`, and with it for the forced path."""
    heir, moved, stats = servers[kind if path == "rdma" else "plain"], [], {}

    def answer(request):
        moved.extend([1] * moves_bytes(request))
        if len(moved) == 2 and moves_bytes(request):
            threading.Timer(0.001, doomed.process.kill).start()
            return request.forward(doomed.port)
        return request.forward((doomed if len(moved) < 2 else heir).port)

    monkeypatch.setenv("TENSORWELL_RDMA", "1")
    with serve(filled, kind, program="tensorwell") as doomed:
        doomed.export(monkeypatch)
        proxy(answer=answer)
        if work == "read":
            stats = s3_epoch(URL, FILES, **SMALL | {"path": path})
        else:
            tw.save(TENSORS, "s3://data/survivor", path=path, stats=stats)
            assert np.array_equal(
                load("tw://data/survivor", store=filled.folder)["w"], TENSORS["w"]
            )
        doomed.kill()
    assert ("host" in used(stats), stats["fallbacks"] > 0) == (path == "auto",) * 2


@pytest.mark.parametrize("how", ["fails", "is cancelled"])
@pytest.mark.parametrize("kind", TRANSPORTS)
def test_a_late_server_writes_into_nothing(filled, proxy, monkeypatch, kind, how):
    """The server has the request, and wakes once the client has given up and reused its memory."""
    stopped, delivered = threading.Event(), threading.Event()

    def answer(request):
        if not moves_bytes(request):
            return request.forward(server.port)
        server.process.send_signal(signal.SIGSTOP)
        stopped.set()
        reply = request.forward(server.port)
        delivered.set()
        return reply

    monkeypatch.setenv("TENSORWELL_S3_TIMEOUT", "0.3" if how == "fails" else "60")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    memory = np.zeros(MIB, "u1")
    with serve(filled, kind, program="tensorwell") as server:
        server.export(monkeypatch)
        proxy(answer=answer)
        if how == "fails":
            transfer, handle = ctypes.c_void_p(), ctypes.c_void_p()
            call("tw_transfer_open", struct.pack("QQQQQ", 40, 0, 0, 5, 0), ctypes.byref(transfer))
            call("tw_object_open", transfer, (URL + LARGEST).encode(), ctypes.byref(handle))
            with pytest.raises(RuntimeError, match="stopped answering"):
                call("tw_read", handle, struct.pack("QQQ", 0, MIB, memory.ctypes.data), 1)
            LIBRARY.tw_object_close(handle)
            LIBRARY.tw_transfer_close(transfer)
        else:
            with cpu_loader(URL, **SMALL) as loader:
                iter(loader)
                assert stopped.wait(30)
        reused = [memory, *(np.empty(size * MIB, "u1") for size in (2, 2, 8, 8, 32))]
        for array in reused:
            array.fill(0xA5)
        server.process.send_signal(signal.SIGCONT)
        assert delivered.wait(30)
        eventually(lambda: server.metric("ucx_buffers") == 0)
    assert all((array == 0xA5).all() for array in reused)


@pytest.fixture
def shm(servers, monkeypatch):
    servers["shm"].export(monkeypatch)
    return servers["shm"]


@pytest.fixture
def captured(shm, proxy):
    """A real client's read and write. Its window stays open, and needs no help from it."""
    middle = proxy(shm)
    tw.save({"a": np.arange(500.0)}, "s3://data/captured", path="rdma")
    load("s3://data/captured", path="rdma")
    requests = [entry for entry in middle.log if re.search(r"rdma=\w\w", entry[1])]
    return SimpleNamespace(write=requests[0], read=requests[-1])


def with_window(target, token=None, size=None):
    start, digits = target.split("rdma=")
    numbers = struct.unpack("QQQ", bytes.fromhex(digits[:48]))
    changed = struct.pack("QQQ", token or numbers[0], numbers[1], size or numbers[2])
    return f"{start}rdma={changed.hex()}{digits[48:]}"


def test_tokens_ranges_and_versions_are_checked(shm, captured):
    _, target, _, body = captured.read
    assert shm.ask("POST", target, body).status == 200
    other = shm.store.json("keys", "add", "--read", "tw://")
    unused = int(shm.ask("POST", "/data?rdma=1").body.split()[2])
    past_the_end = b"\x08captured" + body[9 : 10 + body[9]] + b"\xff\x7f\x10"
    for changed, data, key, code in [
        (target, body, other, "RdmaNotConnected"),
        (target, body, False, "AccessDenied"),
        (with_window(target, token=1), body, None, "RdmaNotConnected"),
        (with_window(target, token=unused), body, None, "RdmaNotConnected"),
        (with_window(target, size=1), body, None, "InvalidArgument"),
        (with_window(target, size=2**64 - 1), body, None, "InvalidArgument"),
        (target.split("rdma=")[0] + "rdma=", body, None, "InvalidArgument"),
        (target, past_the_end, None, "InvalidRange"),
        ("/data?rdma=2", b"", None, "NotImplemented"),
        ("/data?rdma=1", b"", False, "AccessDenied"),
    ]:
        assert shm.ask("POST", changed, data, key=key).code == code, changed
    assert shm.ask("POST", target, body).status == 200


def test_a_write_that_cannot_be_trusted_stores_nothing(shm, servers, captured):
    target = captured.write[1].replace("captured", "refused")
    unsigned = {"x-amz-content-sha256": "UNSIGNED-PAYLOAD"}
    summed = unsigned | {"x-amz-checksum-crc32c": checksum("CRC32C", b"")}
    assert shm.ask("PUT", target, headers=unsigned).code == "InvalidRequest"
    assert shm.ask("PUT", with_window(target, token=1), headers=summed).code == "RdmaNotConnected"
    assert servers["plain"].ask("PUT", target, headers=summed).code == "NotImplemented"
    declined = shm.ask("PUT", "/data/refused", headers={"x-amz-rdma-token": "another protocol"})
    assert declined.headers["x-amz-rdma-reply"] == "501"
    assert keys_in(shm.client(), "data", Prefix="refused") == []


def test_a_key_reaches_only_what_it_allows(tcp, monkeypatch):
    key = tcp.store.json("keys", "add", "--read", "tw://data/set/cat/")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key["access_key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key["secret_key"])
    with cpu_loader(URL + "cat/", **SMALL) as loader:
        assert sum(map(len, loader)) == 100
    with pytest.raises(PermissionError):
        tw.save({"a": np.arange(5)}, URL + "cat/new", path="rdma")


def test_an_expired_token_is_replaced(filled, proxy, monkeypatch):
    with serve(filled, "tcp", "--timeout", 1) as server:
        server.export(monkeypatch)
        middle = proxy(server)
        tw.save({"a": np.arange(5)}, "s3://data/twice", path="rdma")
        _, target, headers, _ = middle.log[-1]
        eventually(lambda: server.metric("ucx_connections") == 0)
        sums = {name: headers[name] for name in ("x-amz-checksum-crc32c", "x-amz-content-sha256")}
        assert server.ask("PUT", target, headers=sums).code == "RdmaNotConnected"
        assert list(load("s3://data/twice", path="rdma")["a"]) == [0, 1, 2, 3, 4]


def test_bytes_that_fail_their_checksum_are_not_delivered(tcp, proxy, monkeypatch):
    """The window is garbled between the server's put and its answer."""

    def answer(request):
        if moves_bytes(request):
            (address,) = struct.unpack("Q", bytes.fromhex(request.query()["rdma"][16:32]))
            spoil = ctypes.c_uint8.from_address(address)
            spoil.value ^= request.command == "PUT"
            reply = request.forward(tcp.port)
            spoil.value ^= request.command == "POST"
            return reply
        return request.forward(tcp.port)

    proxy(answer=answer)
    with pytest.raises(OSError, match=r"`rdma` has failed.*checksum"):
        s3_epoch(URL, FILES, **SMALL)
    with pytest.raises(OSError, match="BadDigest"):
        tw.save({"a": np.arange(5)}, "s3://data/garbled", path="rdma")
    monkeypatch.setenv("TENSORWELL_RDMA", "1")
    assert "checksum" in s3_epoch(URL, FILES)["fallback_reason"]


def test_a_damaged_or_changed_object_is_named(store, monkeypatch):
    data = random.Random(0).randbytes(3 * MIB)
    store.put({"tw://data/bad/a": data, "tw://data/new/a": b"old"})
    store.flip_bit(data, 2 * MIB)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with serve(store) as server:
        server.export(monkeypatch)
        with pytest.raises(OSError, match="s3://data/bad/a"):
            list(cpu_loader("s3://data/bad/", **SMALL))  # its first window is sound
        loader = cpu_loader("s3://data/new/", path="rdma")
        store.put({"tw://data/new/a": b"new"})
        with pytest.raises(OSError, match=r"s3://data/new/a.*changed"):
            list(loader)


def test_auto_takes_http_without_a_card(transport, monkeypatch):
    assert list(used(s3_epoch(URL, FILES))) == ["host"]
    monkeypatch.setenv("TENSORWELL_RDMA", "1")
    assert list(used(s3_epoch(URL, FILES))) == [f"ucx-{transport}"]


def test_the_forced_path_says_why_it_cannot_run(servers, proxy, monkeypatch, tmp_path):
    for url in "tw://data/set/", str(servers["plain"].store.folder):
        with pytest.raises(RuntimeError, match="needs an s3:// address"):
            cpu_loader(url, path="rdma", store=servers["plain"].store.folder)
    with pytest.raises(RuntimeError, match="needs an s3:// address"):
        tw.save({}, tmp_path / "file", path="rdma")
    servers["plain"].export(monkeypatch)
    with pytest.raises(OSError, match="started without --rdma"):
        s3_epoch(URL, FILES, path="rdma")

    def of_another_version(change, request):
        reply = request.forward(servers["tcp"].port)
        reply.body = re.sub(*change, reply.body) if "rdma" in request.query() else reply.body
        return reply

    for *change, words in (rb"^1", b"2", "speak version 1"), (rb"\d+$", b"11", "has UCX 1.11"):
        proxy(answer=functools.partial(of_another_version, change))
        with pytest.raises(RuntimeError, match=words):
            s3_epoch(URL, FILES, path="rdma")


def test_without_ucx_all_else_works(tcp, tmp_path, monkeypatch):
    (tmp_path / "libucp.so.0").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("TENSORWELL_RDMA", "1")
    serving = ["serve", "--rdma", "--listen", "127.0.0.1:0"]
    assert "UCX is missing" in tcp.store.run(*serving, status=1).stderr
    stats = tcp.store.json("feed", URL, "--device", "cpu")
    assert (list(used(stats)), stats["fallbacks"]) == (["host"], 1)
    assert "UCX is missing" in stats["fallback_reason"]


def test_doctor_calls_no_other_transport_rdma(transport, servers, tmp_path, monkeypatch):
    def finding():
        (record,) = card.records("doctor", URL, status=1)
        assert record["details"]["verdict"] == "indirect"
        return next(c["finding"] for c in record["details"]["checks"] if c["check"] == "transfer")

    card = FakeCard(tmp_path)
    assert f"{'TCP' if transport == 'tcp' else 'shared memory'} and not RDMA" in finding()
    servers["plain"].export(monkeypatch)
    assert "started without --rdma" in finding()


FORKS_AND_EXITS = """
import os, signal, sys, tensorwell as tw
def start(path):
    loader = tw.Loader(sys.argv[1], 10, device="cpu", framework="numpy", path=path)
    return loader, sum(len(batch.data) for batch in loader)
loader, size = start("rdma")
if os.fork() == 0:
    os.environ["TENSORWELL_RDMA"] = "1"
    child, same = start("auto")
    os._exit(same != size or "survive a fork" not in child.stats()["fallback_reason"])
caught = int(next(l for l in open("/proc/self/status") if "SigCgt" in l).split()[1], 16)
print(size, os.wait()[1], caught >> signal.SIGHUP - 1 & 1, len(next(iter(loader))))
"""


def test_ucx_leaves_the_process_alone(transport):
    assert python(FORKS_AND_EXITS, URL).split() == [str(TOTAL), "0", "0", "10"]


def test_a_server_on_loopback_listens_nowhere_else(filled, monkeypatch):
    monkeypatch.delenv("UCX_NET_DEVICES")
    script = "ip link set lo up && ip link add other type veth && ip link set veth0 up && "
    script += 'ip address add 192.0.2.1/24 dev other && ip link set other up && exec "$@"'
    wrapper = ["unshare", "--net", "--map-root-user", "sh", "-c", script, "sh"]
    if subprocess.run([*wrapper, "true"], check=False).returncode != 0:
        pytest.skip("this machine allows no network namespace")
    with Server(filled, "--rdma", "--threads", 1, wrapper=wrapper) as server:
        rows = Path(f"/proc/{server.process.pid}/net/tcp").read_text().splitlines()[1:]
    assert len(rows) >= 3 and {row.split()[1][:8] for row in rows} == {"0100007F"}
