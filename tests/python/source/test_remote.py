"""s3:// as a source, from MinIO and from a Tensorwell server."""

import ctypes
import os
import random
import subprocess
import threading

import pytest
from proxy import Reply, refusal
from serving import Server
from support import (
    LIBRARY,
    SANITIZED,
    Store,
    call,
    check_epoch,
    cpu_loader,
    read_tree,
    s3_epoch,
    samples_of,
    varied_files,
    write_tree,
)

import tensorwell as tw

ODD_KEYS = ["a b", "a+b", "50%", "q?x=1&y#z", "caf\u00e9/\u732b", "tab\tline\nend", "<&>", "~*'()"]


@pytest.mark.parametrize("shuffle", [True, "blocks", False])
def test_an_epoch_is_the_same_as_a_folders(remote, shuffle, tmp_path):
    keys = check_epoch(cpu_loader(remote.url, shuffle=shuffle), remote.files, "set/")
    folder = write_tree(tmp_path, remote.files)
    assert check_epoch(cpu_loader(folder, shuffle=shuffle), remote.files) == keys


def test_only_a_tensorwell_server_gets_batches_and_every_get_is_pinned(remote, proxy):
    log = proxy(remote.server).log
    stats = s3_epoch(remote.url, remote.files)["s3"]
    assert stats == {"requests": len(log), "retries": 0, "bytes": remote.bytes, "cached_bytes": 0}
    reads = [(method, headers) for method, path, headers, _ in log if "list-type" not in path]
    assert all(method == "POST" or headers["If-Match"] for method, headers in reads)
    assert sum("Range" in headers for _, headers in reads) == {"minio": 3}.get(remote.kind, 2)
    if remote.kind == "minio":
        assert {method for method, _ in reads} == {"GET"}
    else:
        assert len(reads) < 20


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_each_rank_receives_only_its_share(remote, shuffle):
    for rank in range(3):
        loader = cpu_loader(remote.url, shuffle=shuffle, rank=rank, world_size=3)
        delivered = sum(len(batch.data) for batch in loader)
        assert loader.stats()["s3"]["bytes"] == delivered


def test_the_blocks_of_an_array_are_shortened_only_by_choice(minio, monkeypatch):
    minio.export(monkeypatch)
    minio.put("arrays/", {"records": bytes(40 << 20)})
    options = {"decode": tw.Arrays("uint8", 1024), "rank": 3, "world_size": 8}
    requests = {}
    for shuffle in "blocks", "short-blocks":
        loader = cpu_loader("s3://data/arrays/records", 256, shuffle=shuffle, **options)
        assert sum(map(len, loader)) == 5120
        requests[shuffle] = loader.stats()["s3"]["requests"]
    assert requests["blocks"] < 32 < 128 < requests["short-blocks"]


def test_the_commands(remote, tmp_path):
    store = Store(tmp_path / "store", SANITIZED)
    rows = store.json("ls", remote.url)
    assert {row["key"]: row["size"] for row in rows} == {
        f"set/{key}": len(data) for key, data in remote.files.items()
    }
    assert len(store.json("ls", "--folders", remote.url)) == 3
    assert "data" in [row["bucket"] for row in store.json("ls", "s3://")]
    assert b" s3://data/set/cat/\n" in store.run("ls", "--folders", remote.url).stdout
    for key in min(remote.files, key=lambda k: len(remote.files[k])), remote.largest:
        assert store.run("cat", remote.url + key).stdout == remote.files[key]
    assert store.contents(remote.url) == remote.files
    assert store.json("import", "s3://data/set", "tw://b/p")["objects"] == len(remote.files)
    assert store.contents("tw://b/p/") == remote.files
    store.run("import", remote.url + remote.largest, "tw://b/one")
    assert store.run("cat", "tw://b/one").stdout == remote.files[remote.largest]
    assert store.json("feed", remote.url, "--device=cpu")["bytes"] == remote.bytes
    assert "expected a path" in store.run("export", "tw://b/p", remote.url, status=2).stderr


def test_ranged_reads_through_the_c_library(remote):
    data = remote.files[remote.largest]
    spans = [(5, 6 * 2**20), (0, 10), (len(data) - 3, 3), (70000, 0)]
    buffers = [ctypes.create_string_buffer(size) for _, size in spans]
    numbers = [(*span, ctypes.addressof(to)) for span, to in zip(spans, buffers, strict=True)]
    ranges = (ctypes.c_uint64 * 3 * len(spans))(*numbers)
    transfer, opened = ctypes.c_void_p(), ctypes.c_void_p()
    call("tw_transfer_open", None, ctypes.byref(transfer))
    call("tw_object_open", transfer, (remote.url + remote.largest).encode(), ctypes.byref(opened))
    call("tw_read", opened, ranges, ctypes.c_size_t(len(spans)))
    LIBRARY.tw_object_close(opened)
    LIBRARY.tw_transfer_close(transfer)
    assert [to.raw for to in buffers] == [data[at : at + size] for at, size in spans]


def test_a_second_import_fetches_only_what_has_changed(remote, proxy, store):
    remote.server.put("again/", {"a": b"1", "b": b"2", "big": bytes(9 * 2**20)})
    store.run("import", "s3://data/again/", "tw://b/")
    remote.server.put("again/", {"b": b"3"})
    log = proxy(remote.server).log
    result = store.json("import", "s3://data/again/", "tw://b/")
    assert (result["objects"], result["unchanged"], len(log)) == (1, 2, 2)
    assert store.run("cat", "tw://b/b").stdout == b"3"


def test_odd_keys_and_markers(remote, store):
    keys = ODD_KEYS + (["a//b/./c/../d"] if remote.kind == "tensorwell" else [])
    remote.server.put("odd +%/", {key: key.encode() for key in keys} | {"marker/": b""})
    (batch,) = cpu_loader("s3://data/odd +%", shuffle=False)
    assert samples_of(batch) == sorted(key.encode() for key in keys)
    for key in keys:
        assert store.run("cat", f"s3://data/odd +%/{key}").stdout == key.encode()


def test_a_long_listing_runs_in_key_ranges_and_in_any_order(proxy):
    keys = [f"{folder}/{i}" for folder in [*"abcdefg", "a-b", "a.c"] for i in range(37)] + [
        "c",
        "z",
    ]
    orders = [sorted(keys), sorted(keys, key=lambda k: k.split("/"))]
    orders.append(random.Random(0).sample(keys, len(keys)))
    for listed in orders:

        def answer(request, listed=listed):
            query = request.query()
            after = [i for i, key in enumerate(listed) if key > query.get("start-after", "")]
            at = int(query.get("continuation-token", [*after, len(keys)][0]))
            rows = [f"<Contents><Key>{k}</Key><Size>0</Size></Contents>" for k in listed[at:][:10]]
            if at + 10 < len(keys):
                rows.append("<IsTruncated>true</IsTruncated>")
                rows.append(f"<NextContinuationToken>{at + 10}</NextContinuationToken>")
            return Reply(200, f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode())

        log = proxy(answer=answer).log
        (batch,) = cpu_loader("s3://data/", 1000, shuffle=False)
        assert batch.keys == sorted(keys)
        assert sum("start-after" in path for _, path, _, _ in log) > 1


FAULTS = ["cut", "reset", "stall", "trickle", 500, 502, 503, 429]


def test_a_proxy_that_cuts_stalls_and_throttles(remote, proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORWELL_S3_TIMEOUT", "0.4")
    generator, struck, lock = random.Random(0), {}, threading.Lock()

    def answer(request):
        """Each kind of fault strikes early, and no request is struck over twice."""
        with lock:
            name = (request.path, request.body)
            number = sum(struck.values())
            strikes = struck.get(name, 0) < 2 and (number < 16 or generator.random() < 0.1)
            struck[name] = struck.get(name, 0) + strikes
        fault = FAULTS[number % len(FAULTS)] if strikes else ""
        if isinstance(fault, int):
            return refusal(fault, "SlowDown") if fault == 503 else Reply(fault, b"<html>")
        reply = request.forward(remote.server.port)
        reply.fault = fault
        return reply

    proxy(answer=answer)
    assert s3_epoch(remote.url, remote.files)["s3"]["retries"] >= 8
    struck.clear()
    assert Store(tmp_path / "store", SANITIZED).contents(remote.url) == remote.files


def test_a_read_goes_on_from_where_it_was_cut(remote, proxy, store):
    def answer(request):
        reply = request.forward(remote.server.port)
        reply.fault = "cut" if len(reply.body) > 40000 else ""
        return reply

    proxy(answer=answer)
    assert store.run("cat", remote.url + remote.largest).stdout == remote.files[remote.largest]


def test_bytes_that_are_garbled_on_the_way_are_fetched_again(remote, proxy, monkeypatch):
    remote.server.put("garbled/", {"c/a": b"sound" * 100})
    damage = [True] * 2

    def answer(request):
        reply = request.forward(remote.server.port)
        if request.reads and damage and damage.pop():
            reply.body = b"S" + reply.body[1:]
        return reply

    proxy(answer=answer)
    assert s3_epoch("s3://data/garbled/", {"c/a": b"sound" * 100})["s3"]["retries"] == 2
    damage += [True] * 100
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    with pytest.raises(OSError, match=r"garbled/c/a: gave up after 2 attempts: .* their checksum"):
        list(cpu_loader("s3://data/garbled/"))


@pytest.mark.parametrize("reply", [refusal(400, "InvalidArgument"), Reply(405), Reply(200, b"tar")])
def test_refused_batches_give_way_to_gets(served, proxy, reply):
    server = proxy(answer=lambda r: reply if r.command == "POST" else r.forward(served.server.port))
    loader = cpu_loader(served.url)
    check_epoch(loader, served.files, "set/")
    server.log.clear()
    check_epoch(loader, served.files, "set/")
    assert {method for method, *_ in server.log} == {"GET"}


@pytest.mark.parametrize("honours_if_match", [True, False])
def test_an_object_that_changes_or_goes_is_named(remote, proxy, honours_if_match):
    def answer(request):
        if not honours_if_match:
            del request.headers["If-Match"]
        return request.forward(remote.server.port)

    proxy(answer=answer)
    remote.server.put("changing/", {"a": b"old", "b": b"old"})
    loader = cpu_loader("s3://data/changing/")
    remote.server.put("changing/", {"b": b"new"})
    with pytest.raises(OSError, match="s3://data/changing/b: the object has changed"):
        list(loader)
    remote.server.client().delete_object(Bucket="data", Key="changing/b")
    with pytest.raises(OSError, match="s3://data/changing/b: the object has been removed"):
        list(loader)


def test_an_object_overwritten_between_two_ranges_is_never_mixed(remote, proxy, store, tmp_path):
    versions = [bytes([i]) * 9 * 2**20 for i in (1, 2)]
    remote.server.put("mixed/", {"big": versions[0], "small": b"kept"})
    first_range = threading.Event()

    def answer(request):
        span = request.headers.get("Range", "")
        if span and not span.startswith("bytes=0-"):
            first_range.wait(30)
        reply = request.forward(remote.server.port)
        if span.startswith("bytes=0-") and span != "bytes=0-3" and not first_range.is_set():
            remote.server.put("mixed/", {"big": versions[1]})
            first_range.set()
        return reply

    proxy(answer=answer)
    done = store.run("export", "s3://data/mixed/", tmp_path / "out", status=1)
    assert done.stderr.count("s3://data/mixed/big") == 1
    assert "has changed" in done.stderr
    assert read_tree(tmp_path / "out") == {"small": b"kept"}


def test_a_server_that_ignores_ranges_or_goes_away(remote, proxy, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "3")
    monkeypatch.setenv("TENSORWELL_S3_TIMEOUT", "0.2")

    def answer(request):
        del request.headers["Range"]
        return request.forward(remote.server.port)

    server = proxy(answer=answer)
    loader = cpu_loader(remote.url, glob=remote.largest)
    with pytest.raises(OSError, match="does not send the range"):
        list(loader)
    server.answer = lambda request: Reply(503, b"..", fault="stall")
    with pytest.raises(OSError, match=f"{remote.largest}: gave up .* has stopped answering"):
        list(loader)
    server.answer = lambda request: refusal(503, "SlowDown")
    with pytest.raises(OSError, match=r"gave up after 3 attempts: .*SlowDown"):
        list(loader)


def test_ctrl_c_ends_a_wait_for_the_server(proxy):
    asked = threading.Event()
    proxy(answer=lambda request: asked.set() or Reply(200, b"..", fault="stall"))
    code = "import tensorwell as tw; tw.Loader('s3://data/', device='cpu', framework='numpy')"
    with subprocess.Popen(
        ["env", "--default-signal=INT", "python", "-c", code],
        stderr=subprocess.PIPE,
        env=os.environ | {"TENSORWELL_S3_TIMEOUT": "600"},
    ) as process:
        asked.wait(60)
        process.send_signal(2)
        assert process.communicate(timeout=60)[1].endswith(b"KeyboardInterrupt\n")


def test_a_wrong_region_is_put_right(remote, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    assert s3_epoch(remote.url, remote.files)["s3"]["retries"] == (remote.kind == "minio")


def test_redirects(served, proxy):
    def answer(request):
        if "/ap-south-1/s3/" in request.headers["Authorization"]:
            return request.forward(served.server.port)
        return Reply(301, headers={"x-amz-bucket-region": "ap-south-1"})

    server = proxy(answer=answer)
    assert s3_epoch(served.url, served.files)["s3"]["retries"] == 1
    server.answer = lambda r: Reply(301, headers={"x-amz-bucket-region": f"r-{len(server.log)}"})
    with pytest.raises(OSError, match="HTTP 301"):
        cpu_loader(served.url)


@pytest.mark.parametrize(
    ("url", "variables", "kind", "message"),
    [
        ("s3://absent/", {}, FileNotFoundError, "s3://absent/: no such bucket at http://127"),
        ("s3://data/se", {}, FileNotFoundError, "s3://data/se: there are no objects"),
        ("s3://", {}, ValueError, "expected an address"),
        ("s3://me:hunter2@host/b", {}, ValueError, "goes into AWS_ENDPOINT_URL"),
        (
            "",
            {"AWS_SECRET_ACCESS_KEY": "hunter2"},
            PermissionError,
            "SignatureDoesNotMatch.*AWS_ACC",
        ),
        ("", {"AWS_ACCESS_KEY_ID": "nobody"}, PermissionError, "InvalidAccessKeyId"),
        ("", {"AWS_ACCESS_KEY_ID": ""}, PermissionError, "no credentials were found"),
        ("", {"AWS_SECRET_ACCESS_KEY": ""}, PermissionError, "secret access key is missing"),
        ("", {"AWS_SESSION_TOKEN": "hunter2\r\nX: 1"}, PermissionError, "control character"),
        ("", {"AWS_ENDPOINT_URL": "127.0.0.1:9"}, ValueError, "expected a URL like"),
        ("", {"AWS_ENDPOINT_URL": "http://me:hunter2@127.0.0.1"}, ValueError, "must have no user"),
        ("", {"AWS_REGION": "US East"}, ValueError, 'the region is "US East"'),
        ("", {"AWS_PROFILE": "absent"}, ValueError, "no such profile"),
        ("", {"AWS_MAX_ATTEMPTS": "many"}, ValueError, 'AWS_MAX_ATTEMPTS is "many"'),
    ],
)
def test_mistakes_are_named_and_secrets_are_not(remote, monkeypatch, url, variables, kind, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(kind, match=message) as raised:
        cpu_loader(url or remote.url)
    assert isinstance(raised.value, tw.Error)
    assert "hunter2" not in str(raised.value)


def test_wrong_endpoints(served, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hunter2")
    monkeypatch.setenv("TENSORWELL_S3_TIMEOUT", "0.1")
    endless = b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"
    for reply, message in (
        (Reply(200, b"<html>a console</html>"), "other than an S3 listing; check the endpoint"),
        (Reply(404, b"not found"), "HTTP 404, and not as S3 does; check the endpoint"),
        (Reply(200, b"..", fault="stall"), "has stopped answering"),
        (Reply(200, endless), "does not go on with the listing"),
        (refusal(403, "Bad", "<Message>not hunter2!</Message>"), r"Bad: not \.\.\.!"),
    ):
        server = proxy(answer=lambda request, reply=reply: reply)
        with pytest.raises(OSError, match=message):
            cpu_loader(served.url)
    server.close()
    with server.hold_port(), pytest.raises(OSError, match=r"connect.*; check the endpoint"):
        cpu_loader(served.url)


@pytest.mark.parametrize(
    ("look", "kind", "message"),
    [
        (refusal(404, "NoSuchKey"), FileNotFoundError, "there are no objects"),
        (refusal(403, "AccessDenied"), PermissionError, "access is denied"),
        (refusal(400, "InvalidArgument"), OSError, "HTTP 400"),
    ],
)
def test_only_a_look_that_is_answered_shows_that_an_object_is_absent(
    served, proxy, look, kind, message
):
    proxy(answer=lambda r: look if "Range" in r.headers else r.forward(served.server.port))
    with pytest.raises(kind, match=message):
        cpu_loader("s3://data/one-object")


def test_certificates(store, tls, monkeypatch):
    files = varied_files(200, largest=9 * 2**20)
    store.put({f"tw://data/{key}": data for key, data in files.items()})
    with Server(store, tls=tls) as server:
        server.export(monkeypatch)
        with pytest.raises(OSError, match=r"cannot trust the certificate.*AWS_CA_BUNDLE"):
            cpu_loader("s3://data/")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tls.cert))
        s3_epoch("s3://data/", files)


def test_a_public_bucket_needs_no_credentials(served, s3, bucket, monkeypatch):
    s3.put_bucket_acl(Bucket=bucket, ACL="public-read")
    s3.put_object(Bucket=bucket, Key="a", Body=b"open")
    for name, value in ("AWS_ACCESS_KEY_ID", ""), ("AWS_ACCESS_KEY_ID", "nobody"):
        monkeypatch.setenv(name, value)
        monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES" if value else "")
        assert samples_of(next(iter(cpu_loader(f"s3://{bucket}")))) == [b"open"]
