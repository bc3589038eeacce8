"""Starting, watching, stopping and mistreating the server."""

import http.client
import itertools
import json
import os
import random
import resource
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from serving import (
    KIB,
    MIB,
    Server,
    eventually,
    head,
    keys_in,
    read,
    read_reply,
    refused,
    upload_parts,
)
from support import ROOT, evict, own_mounts

UNSIGNED = {"x-amz-content-sha256": "UNSIGNED-PAYLOAD"}


def start_put(server, target, size):
    connection = server.connect()
    headers = server.sign("PUT", target, headers=UNSIGNED | {"Content-Length": str(size)})
    connection.sendall(head("PUT", target, headers))
    return connection


def start_get(server, target):
    connection = server.connect()
    connection.sendall(head("GET", target, server.sign("GET", target)))
    return connection


def disk_bytes(store):
    total = 0
    for path in store.segments():
        with suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


@pytest.mark.parametrize(
    ("options", "variables", "status", "words"),
    [
        (["--listen", "9000"], {}, 2, "expected an address like"),
        (["--listen", "http://127.0.0.1:9000"], {}, 2, "expected an address like"),
        (["--threads", "0"], {}, 2, "--threads takes"),
        (["--tls-cert", "a.pem"], {}, 2, "go together"),
        (["--tls-cert", "a.pem", "--tls-key", "b.pem"], {}, 1, "cannot read a.pem"),
        (["--tls-cert", __file__, "--tls-key", __file__], {}, 2, "must be a certificate"),
        (["--access-log", "no/such/log"], {}, 1, "cannot open no/such/log"),
        ([], {"TENSORWELL_ACCESS_KEY": "alone"}, 2, "set both"),
    ],
)
def test_a_bad_start_names_its_cause(store, options, variables, status, words):
    command = ["serve", "--listen", "127.0.0.1:0", *options]
    assert words in store.run(*command, status=status, env=os.environ | variables).stderr


def test_a_port_in_use_is_named(server, store):
    done = store.run("serve", "--listen", f"127.0.0.1:{server.port}", status=1)
    assert "Address already in use" in done.stderr


def test_health_metrics_and_the_log(store, tmp_path):
    with Server(store, "--access-log", tmp_path / "log", "--domain", "s3.example.test") as server:
        assert server.ask("GET", "/_health", key=False).body == b"ok\n"
        server.ask("PUT", "/", headers={"Host": "my.bucket.S3.example.test"})
        server.ask("PUT", "/my.bucket/a%22%0Ab", b"12345")
        server.ask("GET", "/my.bucket/a%22%0Ab")
        server.ask("GET", "/my.bucket/absent?X-Amz-Signature=secret", key=False)
        eventually(
            lambda: server.metric("request_duration_seconds_count", operation="GetObject") == 2
        )
        assert server.metric("requests_total", operation="GetObject", status="2xx") == 1
        assert server.metric("received_bytes_total") == 5
    text = (tmp_path / "log").read_text()
    rows = {(row["operation"], row["status"]): row for row in map(json.loads, text.splitlines())}
    expected = {"client": "127.0.0.1", "access_key": "test", "key": 'a"\nb', "received": 5}
    assert expected.items() <= rows["PutObject", 200].items()
    assert rows["GetObject", 200]["sent"] == 5
    assert rows["GetObject", 400]["error"] == "AuthorizationQueryParametersError"
    assert "secret" not in text


@pytest.mark.parametrize("signals", [1, 2])
def test_a_stop_lets_requests_finish_and_a_second_does_not(store, signals):
    data = random.randbytes(30 * MIB)
    with Server(store) as server:
        server.ask("PUT", "/bucket")
        server.ask("PUT", "/bucket/old", data)
        with server.connect(), start_get(server, "/bucket/old") as getting:
            putting = start_put(server, "/bucket/new", len(data))
            putting.sendall(data[:-1])
            server.process.send_signal(signal.SIGTERM)
            eventually(
                lambda: subprocess.call(["bash", "-c", f": 2>&- </dev/tcp/127.0.0.1/{server.port}"])
            )
            if signals == 1:
                putting.sendall(data[-1:])
                assert read_reply(putting).headers["Connection"] == "close"
                assert read_reply(getting).body == data
            else:
                server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(20) == 0, server.log.read_text()
            putting.close()
    assert store.keys("tw://bucket/") == ["new", "old"][signals - 1 :]


def test_acknowledged_writes_survive_a_kill(store):
    acknowledged, numbers = {}, itertools.count()

    def bytes_of(key):
        return random.Random(key).randbytes([100, 70 * KIB, 2 * MIB, 100][int(key) % 4])

    def write(server):
        with suppress(OSError, http.client.HTTPException):
            for key in map(str, numbers):
                assert server.ask("PUT", f"/bucket/{key}", bytes_of(key)).status == 200
                acknowledged[key] = True

    for turn in range(1, 4):
        with Server(store) as server, ThreadPoolExecutor(8) as pool:
            server.ask("PUT", "/bucket")
            writers = [pool.submit(write, server) for _ in range(8)]
            eventually(lambda turn=turn: len(acknowledged) > 40 * turn)
            server.kill()
        assert [writer.result() for writer in writers] == [None] * 8
    store.run("check")
    contents = store.contents("tw://bucket/")
    assert acknowledged.keys() <= contents.keys()
    assert all(data == bytes_of(key) for key, data in contents.items())


def test_a_lost_catalog_is_rebuilt_with_what_was_uploaded(store):
    large, parts = random.randbytes(2 * MIB), [random.randbytes(5 * MIB), b"end"]
    with Server(store) as server:
        s3 = server.client()
        s3.create_bucket(Bucket="bucket", ACL="public-read")
        s3.put_object(Bucket="bucket", Key="small", Body=b"winner", Metadata={"a": "1"})
        assert server.ask("PUT", "/bucket/small", b"loser", {"If-None-Match": "*"}).status == 412
        s3.put_object(Bucket="bucket", Key="large", Body=large)
        upload = upload_parts(s3, "bucket", "parts", parts)
        upload_parts(s3, "bucket", "unfinished", [b"part"])
    with Server(store) as server:
        server.client().complete_multipart_upload(**upload)
    store.run("compact")
    for path in store.folder.glob("catalog.db*"):
        path.unlink()
    store.run("check", "--repair")
    assert store.contents("tw://bucket/") == {
        "small": b"winner",
        "large": large,
        "parts": b"".join(parts),
    }
    with Server(store) as server:
        assert server.client().head_object(Bucket="bucket", Key="small")["Metadata"] == {"a": "1"}
        assert server.ask("GET", "/bucket", key=False).status == 403


@pytest.mark.parametrize("size", [1000, 600 * KIB, 3 * MIB])
def test_damaged_bytes_are_never_sent(store, size):
    data = random.randbytes(size)
    store.put({"tw://bucket/k": data, "tw://bucket/sound": b"sound"})
    store.flip_bit(data, size - 1)
    with Server(store) as server:
        for method, target, body in [("GET", "/k", b""), ("POST", "?batch", b'"sound"\n"k"')]:
            try:
                assert b"tensorwell check" in server.ask(method, f"/bucket{target}", body).body
            except http.client.IncompleteRead as cut:
                assert data[-64:-1] not in cut.partial
        # Only a copy with a new checksum reads the bytes. Any other shares them, damage and all.
        copy = {"x-amz-copy-source": "bucket/k", "x-amz-checksum-algorithm": "SHA256"}
        assert server.ask("PUT", "/bucket/copy", headers=copy).status == 500
        assert server.ask("GET", "/bucket/sound").body == b"sound"
        assert server.log.read_text().count("checksum mismatch in segment 1") == 3
        assert "tw://bucket/k: checksum mismatch" in server.log.read_text()
    store.segments()[0].unlink()
    with Server(store) as server:
        assert server.ask("GET", "/bucket/sound").status == 500
        assert "segment 1 is missing" in server.log.read_text()


def test_what_is_not_in_memory_is_read_on_another_thread(store):
    files = {f"{i:04}": random.randbytes([100, 300 * KIB][i < 3]) for i in range(5000)}
    store.put({f"tw://bucket/{key}": data for key, data in files.items()})
    with Server(store, "--threads", 1) as server:

        def waits_for(key, evicted=None):
            if evicted:
                evict(evicted)
            before = server.metric("cold_reads_total")
            assert server.ask("GET", f"/bucket/{key}").body == files[key]
            return server.metric("cold_reads_total") - before

        waits_for("0000")
        assert waits_for("0000") == 0
        # A disk can be so quick that a read is over before it would have had to wait.
        if not any(waits_for("0000", store.segments()[0]) for _ in range(20)):
            pytest.skip("this file system keeps everything in memory")
        store.segments()[0].read_bytes()
        catalog = store.folder / "catalog.db"
        assert any(waits_for(f"{i:04}", catalog) for i in range(200, 5000, 200))


def test_stalled_and_surplus_clients_harm_no_others(store):
    with Server(store, "--max-connections", 5, "--timeout", 3) as server, ExitStack() as stack:
        s3 = server.client()
        s3.create_bucket(Bucket="bucket")
        s3.put_object(Bucket="bucket", Key="large", Body=bytes(40 * MIB))
        silent, halting = (stack.enter_context(server.connect()) for _ in range(2))
        halting.sendall(b"GET /bucket HT")
        sending = stack.enter_context(start_put(server, "/bucket/stalled", 4 * MIB))
        sending.sendall(bytes(3 * MIB))
        stack.enter_context(start_get(server, "/bucket/large"))
        with server.connect() as surplus:
            assert read_reply(surplus).code == "SlowDown"
        s3.put_object(Bucket="bucket", Key="other", Body=bytes(2 * MIB))

        assert [connection.recv(1) for connection in (silent, halting, sending)] == [b""] * 3
        eventually(lambda: server.metric("requests_total", status="cut_off") == 2)
        s3.close()  # its connection has been idle for about as long
        assert keys_in(s3, "bucket") == ["large", "other"]
        eventually(lambda: disk_bytes(store) < 43 * MIB)


def test_transfers_go_on_in_small_buffers_when_memory_is_short(store):
    data = random.randbytes(700 * KIB)
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with Server(store) as server, ExitStack() as stack:
        server.ask("PUT", "/bucket")
        crowd = [
            stack.enter_context(start_put(server, f"/bucket/{i}", len(data))) for i in range(150)
        ]
        for connection in crowd:
            connection.sendall(data[:-1])
        eventually(lambda: server.metric("received_bytes_total") == 150 * (len(data) - 1))
        assert 20 * MIB < server.metric("buffered_bytes") < 28 * MIB

        s3 = server.client()
        s3.put_object(Bucket="bucket", Key="k", Body=data)
        s3.copy_object(Bucket="bucket", Key="copy", CopySource="bucket/k")
        assert read(s3, "bucket", "copy", Range="bytes=5-") == data[5:]
        assert data in server.ask("POST", "/bucket?batch", b'"k"').body
        store.put({f"tw://bucket/many/{i:04}": b"" for i in range(500)})
        assert len(keys_in(s3, "bucket", Prefix="many/")) == 500

        for connection in crowd:
            connection.sendall(data[-1:])
        assert {read_reply(connection).status for connection in crowd} == {200}
        assert read(s3, "bucket", "149") == read(s3, "bucket", "0") == data
        eventually(lambda: server.metric("buffered_bytes") == 0)


def test_a_full_disk_refuses_writes_until_deletes_make_room(store):
    store.folder.mkdir()
    mount = f'mount -t tmpfs -o size=24m none {store.folder} && exec "$@"'
    with Server(store, wrapper=[*own_mounts(), "sh", "-c", mount, "sh"]) as server:
        s3, data, stored = server.client(), random.randbytes(2 * MIB), []
        s3.create_bucket(Bucket="bucket")
        for size in [2 * MIB, 100 * KIB]:
            with refused("InsufficientStorage"):
                for key in (f"{size}/{i:02}" for i in range(99)):
                    s3.put_object(Bucket="bucket", Key=key, Body=data[:size])
                    stored.append(key)
        assert "No space left on device" in server.log.read_text()
        assert keys_in(s3, "bucket") == sorted(stored)
        for key in stored:
            assert read(s3, "bucket", key) == data[: int(key.split("/")[0])]
        s3.delete_objects(Bucket="bucket", Delete={"Objects": [{"Key": key} for key in stored]})
        eventually(lambda: server.ask("PUT", "/bucket/again", data * 4).status == 200)


def test_a_failed_write_costs_only_its_own_request(store):
    with Server(store, wrapper=["prlimit", f"--fsize={3 * MIB}"]) as server:
        server.ask("PUT", "/bucket")
        assert server.ask("PUT", "/bucket/large", bytes(4 * MIB)).code == "InternalError"
        statuses = [server.ask("PUT", f"/bucket/{i}", bytes(MIB)).status for i in range(4)]
        assert statuses == [200, 200, 500, 200]
        assert server.ask("PUT", "/bucket/large", bytes(2 * MIB)).status == 200
    assert store.keys("tw://bucket/") == ["0", "1", "3", "large"]
    store.run("check")


def test_a_read_only_mount_is_served_for_reading(store):
    store.put({"tw://bucket/k": b"body"})
    mount = f'mount --bind -o ro {store.folder} {store.folder} && exec "$@"'
    with Server(store, wrapper=[*own_mounts(), "sh", "-c", mount, "sh"]) as server:
        assert server.ask("GET", "/bucket/k").body == b"body"
        assert b"read-only" in server.ask("PUT", "/bucket/k").body
        store.put({"tw://bucket/k": b"changed"})
        assert server.ask("GET", "/bucket/k").body == b"changed"


def test_compaction_runs_in_the_background_beside_readers(store):
    kept = {f"kept/{i}": random.randbytes([500, 2 * MIB][i % 8 == 0]) for i in range(32)}
    dead = random.randbytes(20 * MIB)
    with Server(store) as server:
        s3, done = server.client(), threading.Event()
        s3.create_bucket(Bucket="bucket")
        for key, data in kept.items():
            s3.put_object(Bucket="bucket", Key=key, Body=data)

        def keep_reading():
            while not done.is_set():
                assert all(read(s3, "bucket", key) == data for key, data in kept.items())

        with ThreadPoolExecutor() as pool, ExitStack() as stack:
            reader = pool.submit(keep_reading)
            stack.callback(done.set)
            server.ask("PUT", "/bucket/dead", dead)
            slow = stack.enter_context(start_get(server, "/bucket/dead"))
            for _ in range(3):
                server.ask("PUT", "/bucket/dead", bytes(20 * MIB))
            s3.delete_object(Bucket="bucket", Key="dead")
            eventually(lambda: disk_bytes(store) < 30 * MIB and server.metric("compactions_total"))
            assert read_reply(slow).body == dead
        reader.result()


def test_other_processes_get_their_turn_to_commit(server, bucket, corpus):
    done = threading.Event()

    def keep_writing(number):
        while not done.is_set():
            assert server.ask("PUT", f"/{bucket}/{number}", b"x").status == 200

    with ThreadPoolExecutor(4) as pool, ExitStack() as stack:
        stack.callback(done.set)
        writers = pool.map(keep_writing, range(4))
        server.store.run("import", corpus.folder, f"tw://{bucket}/corpus/")
        server.store.run("compact")
    list(writers)
    assert len(keys_in(server.client(), bucket, Prefix="corpus/")) == len(corpus.files)


def test_the_systemd_unit_starts_the_server(store):
    unit = (ROOT / "examples/tensorwell.service").read_text()
    (line,) = (line for line in unit.splitlines() if line.startswith("ExecStart="))
    _, command, *options = line.replace("%S/tensorwell", str(store.folder)).split()
    assert command == "serve"
    with Server(store, *(word for word in options if "$" not in word)) as server:
        assert server.ask("GET", "/_health").status == 200


def test_random_histories_on_two_servers_match_a_model(store):
    """Each thread owns its keys. Clients hang up at any point, and compaction runs meanwhile."""
    sizes = [0, 900, 900, 70 * KIB, 400 * KIB, MIB + 5, 3 * MIB]

    def act(server, generator, model, key):
        data, target = generator.randbytes(generator.choice(sizes)), f"/bucket/{key}"
        action = generator.randrange(8)
        if action < 2:
            assert server.ask("PUT", target, data).status == 200
            model[key] = data
        elif action == 2:
            s3 = clients[server]
            s3.complete_multipart_upload(**upload_parts(s3, "bucket", key, [data]))
            model[key] = data
        elif action == 3 and model:
            source = generator.choice(sorted(model))
            copy = {"x-amz-copy-source": f"bucket/{source}", "x-amz-metadata-directive": "REPLACE"}
            assert server.ask("PUT", target, headers=copy).status == 200
            model[key] = model[source]
        elif action == 4:
            assert server.ask("DELETE", target).status == 204
            model.pop(key, None)
        elif action == 5:
            with start_put(server, target, len(data) + 1) as connection:
                connection.sendall(data)
        elif action == 6:
            with start_get(server, target) as connection:
                connection.recv(generator.choice([1, 100_000]))
        else:
            archive = server.ask("POST", "/bucket?batch", f'"{key}"'.encode()).body
            assert archive[512:].startswith(model.get(key, b""))

    def history(seed):
        generator, model = random.Random(seed), {}
        for _ in range(100):
            key = f"{seed}/{generator.randrange(4)}"
            act(generator.choice(servers), generator, model, key)
            reply = generator.choice(servers).ask("GET", f"/bucket/{key}")
            assert (None if reply.status == 404 else reply.body) == model.get(key)
        return model

    with Server(store) as first, Server(store) as second, ThreadPoolExecutor(6) as pool:
        servers = [first, second]
        clients = {server: server.client() for server in servers}
        first.ask("PUT", "/bucket")
        histories = [pool.submit(history, seed) for seed in range(6)]
        while not all(future.done() for future in histories):
            subprocess.run(store.command("compact"), capture_output=True, check=False)
            time.sleep(0.2)
    expected = {key: data for future in histories for key, data in future.result().items()}
    store.run("compact")
    assert store.contents("tw://bucket/") == expected
    assert store.run("check").stderr == ""
