"""A repair can be undone: bytes that come back bring their objects back."""

import random
import shutil
from contextlib import contextmanager

import pytest
from serving import Server
from support import SANITIZED, UNPRIVILEGED, Store

URL = "tw://data/"
LONG_KEY = "k" * 1024


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store", SANITIZED)


def put(store, objects):
    """Writes one new segment."""
    store.put({URL + key: data for key, data in objects.items()})


def cat(store, key):
    return store.run("cat", URL + key).stdout


def repair(store, status=0, flag="--repair"):
    result = store.json("check", flag, status=status)
    return result["removed"], result["restored"], result["quarantined"]


@contextmanager
def away(store, *paths):
    hidden = store.folder.parent / f"away-{random.getrandbits(32)}"
    hidden.mkdir()
    for path in paths:
        path.rename(hidden / path.name)
    yield
    for path in paths:
        assert not path.exists(), "its id was given to another segment"
        (hidden / path.name).rename(path)


def lose_catalog(store):
    for path in store.folder.glob("catalog.db*"):
        path.unlink()


@pytest.mark.parametrize("catalog", ["sound", "damaged"])
def test_a_store_without_any_segment_is_not_repaired(store, catalog):
    put(store, {"a": b"precious"})
    if catalog == "damaged":
        (store.folder / "catalog.db").write_bytes(bytes(range(256)) * 40)
    with away(store, *store.segments()):
        assert "Is its drive mounted?" in store.run("check", "--repair", status=1).stderr
        store.run("compact", status=None)
    if catalog == "damaged":
        store.run("check", "--repair")
    store.run("compact")
    assert cat(store, "a") == b"precious"


@pytest.mark.parametrize("harm", ["missing", "cut short", "garbled"])
def test_objects_return_with_their_bytes(store, harm):
    objects = {"a": b"a" * 9000, LONG_KEY: b"long", "dead": bytes(99_000)}
    put(store, objects)
    put(store, {"other": b"other"})
    store.run("rm", URL + "dead")
    before = store.json("ls", URL)
    segment = store.segments()[0]
    whole = segment.read_bytes()
    segment.unlink()
    if harm != "missing":
        segment.write_bytes(whole[:200] + bytes(len(whole) - 200 if harm == "garbled" else 0))
    assert repair(store, 1) == (2, 0, 2)
    assert store.keys(URL) == ["other"]
    assert f"{URL}a is in quarantine" in store.run("check").stderr
    store.run("compact")
    assert segment.exists() == (harm != "missing")

    segment.write_bytes(whole)
    assert "check --discard" in store.run("compact").stderr
    assert "its bytes are back" in store.run("check").stderr
    assert repair(store) == (0, 2, 0)
    assert store.json("compact")["freed_bytes"] > 90_000
    assert store.json("ls", URL) == before
    assert [cat(store, key) for key in ("a", LONG_KEY)] == [objects["a"], b"long"]


def test_later_writes_and_deletes_win(store):
    keys = ["back", "written", "written-and-removed", "removed", "folder/a", "folder2", "by-s3"]
    store.put({URL + key: b"old" for key in keys} | {"tw://gone/a": b"1", "tw://gone-s3/a": b"2"})
    with away(store, *store.segments()):
        put(store, {"meanwhile": b"new"})
        assert repair(store, 1) == (9, 0, 9)
        put(store, {"written": b"new", "written-and-removed": b"new"})
        for words in [URL + "written-and-removed"], [URL + "removed"], ["-r", URL + "folder"]:
            assert store.json("rm", *words)["objects"] == 1
        store.run("rm", "-r", "tw://gone")
        with Server(store) as server:
            assert server.ask("DELETE", "/data/by-s3").status == 204
            assert server.ask("DELETE", "/gone-s3").status == 204
            assert server.ask("PUT", "/gone-s3").status == 200
    assert repair(store) == (0, 2, 0)
    expected = {"back": b"old", "folder2": b"old", "written": b"new", "meanwhile": b"new"}
    assert store.contents(URL) == expected
    assert store.keys("tw://gone-s3/") == []
    store.run("ls", "tw://gone/", status=1)


def test_metadata_and_an_uploads_parts_return(store):
    with Server(store) as server:
        s3 = server.client()
        s3.create_bucket(Bucket="data")
        s3.put_object(Bucket="data", Key="a", Body=b"a", Metadata={"x": "1"}, Tagging="t=2")
        upload = {"Bucket": "data", "Key": "parts"}
        upload["UploadId"] = s3.create_multipart_upload(**upload)["UploadId"]
        part = {"PartNumber": 1, "ETag": s3.upload_part(**upload, PartNumber=1, Body=b"p")["ETag"]}
        with away(store, *store.segments()):
            put(store, {"other": b"other"})
            assert repair(store, 1) == (2, 0, 2)
        assert repair(store) == (0, 2, 0)
        assert s3.head_object(Bucket="data", Key="a")["Metadata"] == {"x": "1"}
        assert s3.get_object_tagging(Bucket="data", Key="a")["TagSet"][0]["Value"] == "2"
        s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": [part]})
    assert cat(store, "parts") == b"p"


@pytest.mark.parametrize("failing", ["open", "read"])
def test_what_cannot_be_read_is_named_and_stays(store, failing):
    put(store, {"a": b"a"})
    put(store, {"b": b"b"})
    segment = store.segments()[0]
    with away(store, segment):
        segment.mkdir(0 if failing == "open" else 0o755)
        said = store.run("check", "--repair", wrapper=UNPRIVILEGED, status=1)
        assert f"{URL}a: cannot {failing} segment 1" in said.stderr and b"2 checked" in said.stdout
        segment.rmdir()
    assert store.contents(URL) == {"a": b"a", "b": b"b"}


def test_discarding_frees_the_space(store):
    data = random.Random(0).randbytes(99_000)
    put(store, {"a": data})
    store.flip_bit(data)
    assert repair(store, 1) == (1, 0, 1)
    assert store.json("compact")["segments_removed"] == 0
    assert repair(store, flag="--discard") == (0, 0, 0)
    assert store.json("compact")["segments_removed"] == 1

    put(store, {"b": b"lost for good"})
    store.segments()[0].unlink()
    assert repair(store, 1, "--discard") == (1, 0, 0)
    assert store.keys(URL) == []


def test_what_was_removed_while_its_segment_was_away_stays_removed(store):
    put(store, {"a": b"a"})
    with away(store, *store.segments()):
        store.run("rm", URL + "a")
        store.run("compact")
    assert repair(store) == (0, 0, 0) and store.keys(URL) == []
    store.run("compact")
    assert store.segments() == []


def test_a_catalog_rebuilt_without_some_segments_takes_them_in_later(store):
    put(store, {"seen": b"seen", "removed": b"removed"})
    put(store, {"hidden": b"hidden", "written": b"old"})
    lose_catalog(store)
    with away(store, store.segments()[1]):
        store.run("check", "--repair")
        put(store, {"written": b"new"})
        store.run("rm", URL + "removed")
    store.run("compact")
    assert "does not know 1 of the segments" in store.run("check").stderr
    assert repair(store) == (0, 1, 0)
    store.run("compact")
    assert store.contents(URL) == {"seen": b"seen", "hidden": b"hidden", "written": b"new"}


@pytest.mark.parametrize("hidden", [0, 1])
def test_a_rebuild_keeps_bytes_whose_description_is_away(store, hidden):
    data = random.Random(0).randbytes(2 << 20)
    with Server(store) as server:
        server.ask("PUT", "/data")
        assert server.ask("PUT", "/data/large", data).status == 200
    assert len(store.segments()) == 2
    lose_catalog(store)
    with away(store, store.segments()[hidden]):
        store.run("check", "--repair")
        store.run("compact")
    store.run("check", "--repair")
    assert cat(store, "large") == data


def test_a_rebuild_reads_a_cut_segment_again_once_it_is_whole(store):
    put(store, {"a": b"a" * 9000})
    (segment,) = store.segments()
    whole = segment.read_bytes()
    segment.write_bytes(whole[:5000])
    lose_catalog(store)
    store.run("check", "--repair", status=1)
    store.run("compact")
    segment.write_bytes(whole)
    assert repair(store) == (0, 1, 0) and cat(store, "a") == b"a" * 9000


def test_a_new_store_over_an_empty_mount_point_keeps_clear_of_the_old_ids(store):
    put(store, {"old": b"old"})
    lose_catalog(store)
    with away(store, *store.segments()):
        put(store, {"new": b"new"})
    store.run("compact")
    assert repair(store) == (0, 1, 0)
    assert store.contents(URL) == {"old": b"old", "new": b"new"}


def test_a_catalog_from_a_backup_costs_no_later_segment(store, tmp_path):
    put(store, {"early": b"early"})
    shutil.copy(store.folder / "catalog.db", tmp_path)
    put(store, {"late": b"late"})
    lose_catalog(store)
    shutil.copy(tmp_path / "catalog.db", store.folder)
    put(store, {"new": b"new"})
    store.run("compact")
    assert repair(store) == (0, 1, 0)
    assert store.contents(URL) == {"early": b"early", "late": b"late", "new": b"new"}


def test_a_shared_stores_objects_return_with_their_bytes(shared, tmp_path):
    node = shared.node()
    for key in "a", "b":
        (tmp_path / key).write_bytes(key.encode() * 999)
        node.run("import", tmp_path / key, URL + key)
    segments = {name: shared.read(name) for name in sorted(shared.objects("segments/"))}
    for name in segments:
        shared.delete(name)
    assert "no segments at all" in node.run("check", "--repair", status=1).stderr
    first, second = segments
    shared.write(second, segments[second])
    assert repair(node, 1) == (1, 0, 1)
    shared.write(first, segments[first])
    assert "check --discard" in shared.node().run("compact").stderr
    assert repair(shared.node()) == (0, 1, 0)
    assert node.contents(URL) == {"a": b"a" * 999, "b": b"b" * 999}
