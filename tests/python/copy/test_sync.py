"""cp, mv, sync and du, among folders, the store and S3."""

import functools
import http.server
import itertools
import os
import random
import threading
import time

import pytest
from serving import MIB, Server, free_ports, keys_in, read
from support import SANITIZED, Store, read_tree

KINDS = ["path", "tw", "s3"]
LARGE = random.Random(0).randbytes(9 * MIB + 1)
FILES = {"a": b"first", "empty": b"", "deep/ü +%/b.txt": b"second", "deep/large": LARGE}


@pytest.fixture
def store(tmp_path, server, monkeypatch):
    server.export(monkeypatch)
    return Store(tmp_path / "store", SANITIZED)


class Side:
    """A folder of some kind, written and read without the commands under test."""

    def __init__(self, kind, name, store, s3, bucket):
        self.kind, self.store, self.s3, self.bucket = kind, store, s3, bucket
        self.name, self.folder = name, store.folder.parent / name
        places = {"path": self.folder, "tw": f"tw://data/{name}", "s3": f"s3://{bucket}/{name}"}
        self.address = str(places[kind])

    def put(self, files):
        if self.kind == "tw":
            self.store.put({f"{self.address}/{name}": data for name, data in files.items()})
        for name, data in files.items():
            if self.kind == "s3":
                self.s3.put_object(Bucket=self.bucket, Key=f"{self.name}/{name}", Body=data)
            elif self.kind == "path":
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_bytes(data)
        # A file has an origin only once the clock has moved on from its change.
        time.sleep(0.03)
        return self

    def contents(self):
        if self.kind == "path":
            return read_tree(self.folder)
        if self.kind == "tw":
            return self.store.contents(self.address) if self.store.keys(self.address + "/") else {}
        keys = keys_in(self.s3, self.bucket, Prefix=self.name + "/")
        return {key.partition("/")[2]: read(self.s3, self.bucket, key) for key in keys}


@pytest.fixture
def side(store, s3, bucket):
    return functools.partial(Side, store=store, s3=s3, bucket=bucket)


def counts(result):
    return [result[name] for name in ["objects", "unchanged", "removed", "failed"]]


@pytest.mark.parametrize("kinds", itertools.product(KINDS, KINDS), ids="-".join)
def test_sync_and_move_between_any_two(store, side, kinds):
    source, target = side(kinds[0], "from").put(FILES), side(kinds[1], "to")
    sync = ["sync", source.address, target.address]
    assert counts(store.json(*sync)) == [4, 0, 0, 0]
    assert counts(store.json(*sync)) == [0, 4, 0, 0]

    # The sizes stay, and both sides change within the same second.
    source.put({"a": b"FIRST", "deep/large": LARGE[::-1]})
    target.put({"deep/ü +%/b.txt": b"SECOND", "extra/c": b"1", "logs/kept": b"2"})
    sync += ["--delete", "--exclude", "logs"]
    planned = store.json(*sync, "--dry-run")["planned"]
    assert [row["action"] for row in planned] == ["copy", "copy", "copy", "delete"]
    assert counts(store.json(*sync)) == [3, 1, 1, 0]
    expected = FILES | {"a": b"FIRST", "deep/large": LARGE[::-1]}
    assert target.contents() == expected | {"logs/kept": b"2"}

    moved = side(kinds[1], "moved")
    assert counts(store.json("mv", "-r", source.address, moved.address)) == [4, 0, 4, 0]
    assert (source.contents(), moved.contents()) == ({}, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_single_objects_and_globs(store, side, kind):
    source = side(kind, "from").put({"a.jpg": b"1", "b.jpg": b"2", "c/d.jpg": b"3", "[e]": b"4"})
    source, target = source.address, side(kind, "to")
    store.run("cp", f"{source}/a.jpg", f"{target.address}/renamed")
    store.run("cp", f"{source}/a.jpg", f"{source}/[e]", f"{target.address}/two")
    store.run("cp", f"{source}/*.jpg", f"{target.address}/top", "--exclude", "a*")
    store.run("mv", f"{source}/c/d.jpg", f"{target.address}/")
    expected = {"renamed": b"1", "two/a.jpg": b"1", "two/[e]": b"4", "top/b.jpg": b"2"}
    assert target.contents() == expected | {"d.jpg": b"3"}
    assert "-r takes a folder" in store.run("cp", source, target.address, status=None).stderr
    for words in [
        ["mv", f"{source}/a.jpg", f"{source}/"],
        ["mv", "-r", source, source + "/"],
        ["sync", "--delete", source, f"{source}/inner"],
    ]:
        assert "are the same" in store.run(*words, status=2).stderr
    assert [store.json("du", source)[name] for name in ["objects", "bytes"]] == [3, 3]
    parts = store.json("du", "--folders", target.address)["folders"]
    assert [(row["url"][-4:], row["objects"]) for row in parts] == [("top/", 1), ("two/", 2)]


@pytest.mark.parametrize("engine_name", ["server", "minio"])
def test_headers_metadata_and_tags_are_kept(request, store, engine_name, monkeypatch):
    engine = request.getfixturevalue(engine_name)
    engine.export(monkeypatch)
    s3, bucket = engine.client(), f"described-{engine_name}"
    s3.create_bucket(Bucket=bucket)
    described = {"ContentType": "application/json", "ContentEncoding": "gzip"}
    described |= {"CacheControl": "no-store", "ContentDisposition": 'attachment; filename="a"'}
    described |= {"Metadata": {f"name-{n}": "a  b" for n in range(20)}}
    bodies = {"empty": b"", "small": b"small", "large": LARGE}
    for key, body in bodies.items():
        s3.put_object(Bucket=bucket, Key=f"a/{key}", Body=body, Tagging="z=1&a+b=c%2B", **described)
    store.run("sync", f"s3://{bucket}/a", "tw://first/")
    store.run("mv", "-r", "tw://first/", "tw://second/")
    store.run("sync", "tw://second/", f"s3://{bucket}/b")
    store.run("mv", "-r", f"s3://{bucket}/b", f"s3://{bucket}/c")
    for key, body in bodies.items():
        got = s3.get_object(Bucket=bucket, Key=f"c/{key}")
        assert {name: got[name] for name in described} == described and got["Body"].read() == body
        tags = s3.get_object_tagging(Bucket=bucket, Key=f"c/{key}")["TagSet"]
        assert {tag["Key"]: tag["Value"] for tag in tags} == {"a b": "c+", "z": "1"}
    assert counts(store.json("sync", f"s3://{bucket}/a", f"s3://{bucket}/c")) == [0, 3, 0, 0]


def test_a_source_that_is_empty_or_unreachable_deletes_nothing(store, side, s3, bucket, tmp_path):
    target = side("tw", "to").put({"kept": b"1"})
    (tmp_path / "hollow/inner").mkdir(parents=True)
    s3.put_object(Bucket=bucket, Key="markers/a/")
    side("path", "logs").put({"a.log": b"1"})
    down = os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}"}
    for source, environment in [
        (tmp_path / "missing", None),
        (tmp_path / "hollow", None),
        (tmp_path / "logs", None),
        ("tw://missing/", None),
        (f"s3://{bucket}/missing/", None),
        (f"s3://{bucket}/markers/", None),
        (f"s3://{bucket}/", down),
    ]:
        words = ["sync", "--delete", "--exclude", "*.log", source, target.address]
        assert "nothing was deleted" in store.run(*words, status=1, env=environment).stderr
    assert "to/kept" in store.keys(target.address)


def test_keys_stay_inside_the_folder_and_what_fails_stays_at_the_source(store, side, tmp_path):
    bad = {"../outside": b"1", "a//b": b"2", "link/c": b"3", "x" * 300: b"4"}
    source, target = side("tw", "from").put(bad | {"good": b"5"}), side("path", "to")
    target.put({"extra": b"6"})
    (tmp_path / "elsewhere").mkdir()
    (target.folder / "link").symlink_to(tmp_path / "elsewhere")
    assert counts(store.json("sync", "--delete", source.address, target.address, status=1)) == [
        *(1, 0, 0, 4)
    ]
    assert counts(store.json("mv", "-r", source.address, target.address, status=1)) == [1, 0, 1, 4]
    assert store.keys("tw://data/") == sorted(f"from/{name}" for name in bad)
    assert read_tree(target.folder) == {"extra": b"6", "good": b"5"}
    assert not (tmp_path / "outside").exists() and not any((tmp_path / "elsewhere").iterdir())


def test_a_move_leaves_what_is_damaged_or_refused(store, side, bucket, server):
    source = side("tw", "from").put({"sound": b"sound bytes", "damaged": b"damaged bytes"})
    store.flip_bit(b"damaged bytes")
    assert "no such bucket" in store.run("mv", "-r", source.address, "s3://none/", status=1).stderr
    target = side("s3", "to")
    assert counts(store.json("mv", "-r", source.address, target.address, status=1)) == [1, 0, 1, 1]
    assert (store.keys("tw://data/"), target.contents()) == (
        ["from/damaged"],
        {"sound": b"sound bytes"},
    )


def test_a_move_onto_the_same_store_by_another_way(store, tmp_path, monkeypatch):
    store.put({"tw://data/a": b"1"})
    with Server(store) as own:
        own.export(monkeypatch)
        for words in [["s3://data/", "tw://data/"], ["tw://data/a", "s3://data/a"]]:
            assert "same objects" in store.run("mv", "-r", *words, status=2).stderr
    assert "store's own files" in store.run("mv", "-r", tmp_path, "tw://data/", status=2).stderr
    assert store.contents("tw://data/") == {"a": b"1"}


def test_a_shared_stores_own_objects_are_not_extras(store, s3, bucket, tmp_path):
    shared = Store(tmp_path / "unused", SANITIZED)
    shared.address = f"s3://{bucket}/store"
    assert store.json("du", f"s3://{bucket}")["objects"] == 0
    shared.put({"tw://data/a": b"1"})
    words = ["sync", "--delete", "tw://data/"]
    assert "own files" in shared.run(*words, f"s3://{bucket}/", status=2).stderr
    shared.run(*words, f"s3://{bucket}/stored")
    assert read(s3, bucket, "stored/a") == b"1"


def test_a_move_leaves_what_changes_meanwhile(store, side, server, proxy):
    target = side("s3", "to")
    for kind in KINDS:
        source = side(kind, "from").put({"a": b"old"})

        def change(request, source=source):
            if request.command == "PUT":
                source.put({"a": b"new"})
            return request.forward(server.port)

        proxy(server, change)
        said = store.run("mv", "-r", source.address, target.address, status=1).stderr
        assert "has changed since" in said
        assert (source.contents(), target.contents()) == ({"a": b"new"}, {"a": b"old"})


def test_within_the_store_no_bytes_move(store):
    store.put({"tw://data/large": LARGE})
    store.run("snapshot", "create", "tw://data", "v1")
    store.run("rm", "tw://data/large")
    store.run("sync", "tw://data@v1/", "tw://other/")
    assert store.contents("tw://other/") == {"large": LARGE}
    assert sum(path.stat().st_blocks for path in store.segments()) * 512 < 1.5 * len(LARGE)
    rows = store.json("du")["folders"]
    assert {row["url"]: row["bytes"] for row in rows} == {
        "tw://data/": 0,
        "tw://other/": len(LARGE),
    }


def test_from_a_web_server(store, side):
    folder = side("path", "site").put({"a.bin": b"bytes"}).folder
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{web.server_port}/a.bin"
        store.run("cp", address, "tw://data/")
        assert "only be read" in store.run("mv", address, "tw://data/", status=2).stderr
        web.shutdown()
    assert store.contents("tw://data/") == {"a.bin": b"bytes"}


def test_dry_runs_and_listings(store, side):
    source = side("path", "from").put({"a.png": bytes(2048), "b/c.png": b"1", "b/d.txt": b"2"})
    assert (
        b"3 would be moved" in store.run("mv", "-r", "--dry-run", source.address, "tw://x").stdout
    )
    assert not store.folder.exists() and len(source.contents()) == 3
    store.run("cp", "-r", source.address, "tw://data/set")
    assert store.json("rm", "-r", "--dry-run", "tw://data/set/b")["keys"] == [
        *("set/b/c.png", "set/b/d.txt")
    ]
    assert store.keys("tw://data/set/**/*.png") == ["set/a.png", "set/b/c.png"]
    assert store.keys("tw://data/s?t/{a.png,b/d*}") == ["set/a.png", "set/b/d.txt"]
    assert (
        store.run("ls", "-h", "tw://data/").stdout.split()[-5:]
        == b"total 2.0 KiB 3 objects".split()
    )
