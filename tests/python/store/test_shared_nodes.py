"""Servers that share one store: what they show each other, and how they bear faults."""

import hashlib
import http.client
import math
import random
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from linearizable import ANY, Operation, is_linearizable
from proxy import refusal
from serving import MIB, Server, eventually, keys_in, read, upload_parts
from support import Store


@pytest.fixture
def nodes(shared, with_catalog):
    with_catalog()
    with ExitStack() as stack:
        servers = [stack.enter_context(shared.node(name).serve()) for name in "abc"]
        servers[0].client().create_bucket(Bucket="data")
        yield servers


def test_a_write_on_one_node_shows_on_the_others(nodes):
    a, b, c = (node.client() for node in nodes)
    for size in 0, 10, 70000, 3 * MIB:
        data = random.Random(size).randbytes(size)
        a.put_object(Bucket="data", Key="key", Body=data, Metadata={"size": str(size)})
        b.put_object_tagging(Bucket="data", Key="key", Tagging={"TagSet": []})
        assert read(c, "data", "key") == data
        assert b.head_object(Bucket="data", Key="key")["Metadata"] == {"size": str(size)}
    assert read(b, "data", "key", Range="bytes=2000000-2000009") == data[2000000:2000010]
    c.copy_object(Bucket="data", Key="copy", CopySource="data/key")
    b.delete_object(Bucket="data", Key="key")
    assert keys_in(a, "data") == ["copy"] and read(a, "data", "copy") == data


def test_an_upload_moves_between_nodes(nodes):
    parts = [random.Random(i).randbytes(size) for i, size in enumerate([5 * MIB, 65 * MIB, 9])]
    where = upload_parts(nodes[0].client(), "data", "big", parts[:1])
    listed = where.pop("MultipartUpload")
    nodes[0].kill()
    for number, node in (2, nodes[1]), (3, nodes[2]):
        reply = node.client().upload_part(**where, PartNumber=number, Body=parts[number - 1])
        listed["Parts"].append({"PartNumber": number, "ETag": reply["ETag"]})
    nodes[1].client().complete_multipart_upload(**where, MultipartUpload=listed)
    assert read(nodes[2].client(), "data", "big") == b"".join(parts)


def test_keys_are_shared(shared, nodes):
    key = shared.node().json("keys", "add", "--read", "tw://data/")
    assert [node.ask("GET", "/data", key=key).status for node in nodes] == [200] * 3
    shared.node().run("keys", "remove", key["access_key"])
    assert [node.ask("GET", "/data", key=key).status for node in nodes] == [403] * 3


def test_one_of_racing_writes_wins(nodes):
    def create(number):
        headers = {"If-None-Match": "*", "x-amz-meta-number": str(number)}
        body = bytes([number]) * (2 * MIB if number % 9 == 0 else 5)
        return nodes[number % 3].ask("PUT", f"/data/{number // 9}", body, headers)

    with ThreadPoolExecutor(9) as pool:
        replies = list(pool.map(create, range(72)))
    for key in range(8):
        statuses = [reply.status for reply in replies[9 * key : 9 * key + 9]]
        assert sorted(statuses) == [200] + [412] * 8
        winner, got = 9 * key + statuses.index(200), nodes[key % 3].ask("GET", f"/data/{key}")
        assert set(got.body) == {winner} and got.headers.get_all("x-amz-meta-number") == [
            str(winner)
        ]
        assert replies[winner].headers.get_all("ETag") == [got.headers["ETag"]]


def test_a_loser_runs_its_step_again(shared, proxy):
    """Another node commits just before each of this one's first tries."""
    with shared.node().serve() as rival:
        rival.client().create_bucket(Bucket="data")
        tries = []

        def answer(request):
            if request.command == "PUT" and "/log/" in request.path:
                tries.append(len(tries) % 2 or rival.ask("PUT", "/data/rival", b"r").status)
            return request.forward(shared.engine.port)

        proxy(answer=answer)
        with shared.node().serve() as server:
            s3 = server.client()
            s3.create_bucket(Bucket="other")
            tags = [{"Key": "k", "Value": "v"}]
            where = upload_parts(s3, "data", "a", [b"part"], "CRC32", Metadata={"m": "1"})
            s3.complete_multipart_upload(**where)
            s3.put_object_tagging(Bucket="data", Key="a", Tagging={"TagSet": tags})
            s3.copy_object(Bucket="data", Key="b", CopySource="data/a")
            gone = s3.delete_objects(Bucket="data", Delete={"Objects": [{"Key": "a"}]})
            assert gone["Deleted"] == [{"Key": "a"}] and server.metric("lost_commits_total") >= 7
        s3 = rival.client()
        assert keys_in(s3, "data") == ["b", "rival"] and read(s3, "data", "b") == b"part"
        assert s3.get_object_tagging(Bucket="data", Key="b")["TagSet"] == tags
        assert s3.head_object(Bucket="data", Key="b")["Metadata"] == {"m": "1"}


def test_a_commit_whose_reply_is_lost_counts_once(shared, proxy):
    def answer(request):
        reply = request.forward(shared.engine.port)
        won = request.command == "PUT" and "/log/" in request.path and reply.status == 200
        return refusal(500, "InternalError") if won else reply

    proxy(answer=answer)
    with shared.node().serve() as server:
        server.client().create_bucket(Bucket="data")
        assert server.ask("PUT", "/data/once", b"1", {"If-None-Match": "*"}).status == 200
    assert len(shared.objects("log/")) == 3


@pytest.mark.parametrize("fault", ["down", "slow", "full", "refusing"])
def test_a_failing_back_end_gives_errors_and_work_resumes(shared, proxy, monkeypatch, fault):
    healthy = threading.Event()
    healthy.set()

    def answer(request):
        if fault == "slow":
            healthy.wait(60)
        if healthy.is_set() or (fault == "full" and request.command == "GET"):
            return request.forward(shared.engine.port)
        answers = {"down": (503, "Down"), "full": (507, "Full"), "refusing": (403, "AccessDenied")}
        return refusal(*answers[fault])

    proxy(answer=answer)
    monkeypatch.setenv("TENSORWELL_S3_TIMEOUT", "0.5" if fault == "slow" else "5")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    with shared.node().serve() as server:
        eventually(lambda: server.ask("PUT", "/data").status in (200, 409))
        eventually(lambda: server.ask("PUT", "/data/key", b"old").status == 200)
        healthy.clear()
        with ThreadPoolExecutor(8) as pool:
            puts = pool.map(lambda _: server.ask("PUT", "/data/key", b"lost").status, range(8))
            assert set(puts) == {507 if fault == "full" else 503}
        for target in "/data/key", "/_health":
            assert server.ask("GET", target).status == (200 if fault == "full" else 503)
        assert shared.address in shared.node().run("rm", "tw://data/key", status=1).stderr
        healthy.set()
        eventually(lambda: server.ask("GET", "/data/key").body == b"old")
        eventually(lambda: server.ask("PUT", "/data/key", b"new").status == 200)


def test_a_node_outlives_its_cache(shared, nodes):
    for turn in range(3):
        assert nodes[0].ask("PUT", f"/data/{turn}", b"x" * turn).status == 200
        shared.node("a").wipe()
        assert keys_in(nodes[0].client(), "data") == list("012"[: turn + 1])
        shared.node("a").wipe()
        assert nodes[0].ask("PUT", "/data/0", bytes(2 * MIB)).status == 200
        assert nodes[0].ask("GET", "/data/0").body == bytes(2 * MIB)


# ---- Histories ----


def timed_ask(server, *request):
    start = time.monotonic()
    return start, server.ask(*request), time.monotonic()


@pytest.mark.parametrize("with_catalog", ["log"], indirect=True)
def test_the_checker_catches_a_node_that_is_allowed_to_be_stale(shared, nodes):
    def history(reader):
        found = []
        for value in b"first", b"second":
            start, _, end = timed_ask(nodes[0], "PUT", "/data/key", value)
            found.append(Operation(start, end, "write", value))
            start, reply, end = timed_ask(reader, "GET", "/data/key")
            found.append(Operation(start, end, "read", reply.body))
        return found

    def is_idle(node):
        """A node's first upkeep catches up with the log."""
        before = node.metric("engine_requests_total")
        time.sleep(0.5)
        return node.metric("engine_requests_total") == before

    assert is_linearizable(history(nodes[1]))
    with shared.node().serve("--max-staleness", 600) as stale:
        eventually(lambda: is_idle(stale))
        assert not is_linearizable(history(stale))
        asked = stale.metric("engine_requests_total")
        assert stale.ask("GET", "/data/key").body == b"second"
        assert stale.metric("engine_requests_total") == asked
        assert stale.ask("PUT", "/data/new", b"own", {"If-None-Match": "*"}).status == 200
        assert stale.ask("GET", "/data/new").body == b"own"


def test_the_checker_knows_what_is_allowed():
    write, lost = Operation(0, 1, "write", "a"), Operation(2, math.inf, "write", "b")
    reads = [Operation(3 + 2 * i, 4 + 2 * i, "read", value) for i, value in enumerate("aba")]
    assert is_linearizable([write, lost, *reads[:2]]) and is_linearizable([write, lost, reads[0]])
    assert not is_linearizable([write, lost, *reads])
    assert not is_linearizable([write, reads[1]])
    assert not is_linearizable([write, Operation(2, 3, "refused", "c", expects="a")])
    rivals = [Operation(0, 5, "write", value, expects=None) for value in "ab"]
    assert is_linearizable(rivals[:1]) and not is_linearizable(rivals)


def body_of(name):
    return name.ljust(1200000 if name.endswith("00") else 40).encode()


class Clients:
    def __init__(self, servers):
        self.servers, self.histories, self.ended = servers, defaultdict(list), False
        self.versions = {}  # the value of each key and version id that a write was given

    def attempt(self, server, key, method, value=None, expects=ANY):
        headers = {}
        if expects is not ANY:
            etag = expects and hashlib.md5(body_of(expects)).hexdigest()
            headers = {"If-Match": f'"{etag}"'} if expects else {"If-None-Match": "*"}
        start, status = time.monotonic(), 500
        try:
            reply = server.ask(method, f"/data/{key}", body_of(value) if value else b"", headers)
            status = reply.status
        except ConnectionRefusedError:
            return time.sleep(0.01)
        except (OSError, http.client.HTTPException):
            pass
        end = time.monotonic() if status < 500 else math.inf
        # Each unknown outcome slows the checker, so a client sits out the rest of an outage.
        with suppress(OSError, http.client.HTTPException):
            while status == 503 and not self.ended and server.ask("GET", "/_health").status != 200:
                time.sleep(0.05)
        if method == "GET" and status < 500:
            assert status == 200 or reply.code == "NoSuchKey"
            value = reply.body.decode().strip() if status == 200 else None
            assert value is None or reply.body == body_of(value)
            self.histories[key].append(Operation(start, end, "read", value))
        elif method != "GET":
            assert status in (200, 204, 404, 412) or status >= 500
            kind = "refused" if status in (404, 412) else "write"
            self.histories[key].append(Operation(start, end, kind, value, expects))
            if status == 200 and "x-amz-version-id" in reply.headers:
                self.versions[key, reply.headers["x-amz-version-id"]] = value
        return value

    def observe(self, store, words, copy, url):
        """A snapshot or a backup is a read of every key, at some moment while it is made."""
        start = time.monotonic()
        store.run(*words)
        end = time.monotonic()
        found = copy.contents(url)
        for key in (f"key{i}" for i in range(6)):
            value = found[key].decode().strip() if key in found else None
            self.histories[key].append(Operation(start, end, "read", value))
        assert found["kept"] == b"kept"

    def await_progress(self):
        goal = 40 + sum(map(len, list(self.histories.values())))
        eventually(lambda: sum(map(len, list(self.histories.values()))) >= goal)

    def work(self, seed):
        dice, seen = random.Random(seed), {}
        for count in range(10**9):
            if self.ended:
                return
            server, key = dice.choice(self.servers), f"key{dice.randrange(6)}"
            value = f"{seed}-{count:03}"
            seen[key] = self.attempt(
                server,
                *dice.choice(
                    [
                        *[(key, "GET")] * 4,
                        *[(key, "PUT", value)] * 2,
                        *[(key, "PUT", value, seen.get(key))] * 2,
                        (key, "DELETE"),
                        (f"once-{value}", "PUT", value),
                    ]
                ),
            )


def torment(shared, servers, turn):
    at = turn % 3
    node, server = shared.node("abc"[at]), servers[at]
    if turn % 4 == 0:
        server.kill()
        node.wipe()
        servers[at] = node.serve()
    elif turn % 4 == 1:
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(3.5 if turn % 8 == 5 else 0.3)
        server.process.send_signal(signal.SIGCONT)
    elif turn % 4 == 2:
        node.wipe()
    else:
        server.kill()
        servers[at] = node.serve()


def test_three_nodes_are_linearizable_under_faults(shared, with_catalog, monkeypatch, request):
    """With a grace of 2 s, the nodes also compact and collect garbage all the while."""
    monkeypatch.setenv("TENSORWELL_GRACE", "2")
    with_catalog()
    on_ceph = request.config.getoption("ceph")
    has_database = request.node.callspec.params["with_catalog"] == "postgres"
    turns = 48 if on_ceph else 12
    servers = [shared.node(name).serve() for name in "abc"]
    clients = Clients(servers)
    with ExitStack() as stack, ThreadPoolExecutor(9) as pool:
        stack.callback(lambda: [server.__exit__() for server in servers])
        servers[0].client().create_bucket(Bucket="data")
        working = [pool.submit(clients.work, seed) for seed in range(9)]
        try:
            for turn in range(turns):
                clients.await_progress()
                torment(shared, servers, turn)
                if has_database and turn % 6 == 2:
                    clients.await_progress()
                    request.getfixturevalue("postgres").crash()
                if on_ceph and turn == turns // 2:
                    shared.engine.lose_a_disk()
        finally:
            clients.ended = True
        for client in working:
            client.result()
        newcomer = stack.enter_context(shared.node().serve())
        for key, history in clients.histories.items():
            count = len(history)
            clients.attempt(newcomer, key, "GET")
            assert len(history) == count + 1
    everything = [operation for history in clients.histories.values() for operation in history]
    kinds = [operation.kind if operation.end < math.inf else "unknown" for operation in everything]
    print({kind: kinds.count(kind) for kind in set(kinds)})
    assert min(kinds.count(kind) for kind in ("read", "write", "refused")) > 10
    assert [key for key, history in clients.histories.items() if not is_linearizable(history)] == []

    history = clients.histories["key0"]
    old = next(o for o in history if o.kind == "write" and o.value and o.end < math.inf)
    assert not is_linearizable([*history[:-1], history[-1]._replace(value=old.value)])
    assert shared.node().json("check")["damaged"] == 0


@pytest.mark.parametrize("kind", ["shared", "postgres", "local"])
def test_versions_snapshots_expiry_backups_and_drives_are_linearizable(kind, request, tmp_path):
    """Servers are killed meanwhile. The keys that are written once expire at once."""
    if kind == "postgres":
        request.getfixturevalue("on_postgres")()
    if kind != "local":
        shared = request.getfixturevalue("shared")
        store = shared.node("commands", program="tensorwell")
        start = [shared.node(name).serve for name in "ab"]
    else:
        store = Store(tmp_path / "store")
        start = [lambda: Server(store, "--threads", 1)] * 2
    backup, drive = Store(tmp_path / "backup"), tmp_path / "drive"
    drive.mkdir()
    store.put({"tw://data/kept": b"kept"})
    servers = [each() for each in start]
    clients = Clients(servers)
    s3, on = servers[0].client(), {"Status": "Enabled"}
    s3.put_bucket_versioning(Bucket="data", VersioningConfiguration=on)
    rule = on | {"Filter": {"Prefix": "once-"}, "Expiration": {"Date": "2020-01-01"}}
    s3.put_bucket_lifecycle_configuration(Bucket="data", LifecycleConfiguration={"Rules": [rule]})
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        stack.callback(lambda: [server.__exit__() for server in servers])
        working = [pool.submit(clients.work, seed) for seed in range(4)]
        try:
            for turn in range(16 if request.config.getoption("ceph") else 2):
                clients.await_progress()
                snapshot = ["snapshot", "create", "tw://data", f"s{turn}"]
                clients.observe(store, snapshot, store, f"tw://data@s{turn}/")
                servers[turn % 2].kill()
                servers[turn % 2] = start[turn % 2]()
                store.run("compact", status=None)
                clients.observe(store, ["backup", backup.address], backup, "tw://data/")
                if kind == "local":
                    store.run("drives", "remove" if turn % 2 else "add", drive)
        finally:
            clients.ended = True
        for client in working:
            client.result()
        store.run("compact")
        assert len(clients.versions) > 10 and store.keys("tw://data/once-") == []
        for (key, version), value in random.Random(0).sample(sorted(clients.versions.items()), 10):
            assert servers[0].ask("GET", f"/data/{key}?versionId={version}").body == body_of(value)
    assert [key for key, history in clients.histories.items() if not is_linearizable(history)] == []
    assert store.json("check")["damaged"] == backup.json("check")["damaged"] == 0
