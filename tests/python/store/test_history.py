"""Snapshots, backups and drives, through the commands."""

import os
import random
import shutil
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest
from serving import MIB, Server
from support import ROOT, SANITIZED, Store, check_epoch, cpu_loader, varied_files

URL = "tw://data/"


@pytest.fixture(params=["local", "shared"])
def any_store(request, tmp_path):
    if request.param == "shared":
        return request.getfixturevalue("shared").node("node")
    return Store(tmp_path / "store", SANITIZED)


def put(store, files):
    store.put({URL + key: data for key, data in files.items()})


# ---- Snapshots ----


def test_snapshots_show_their_moments_through_changes_and_upkeep(any_store):
    store, generator = any_store, random.Random(1)
    keys = [f"{folder}/{i}" for folder in "ab" for i in range(12)] + ["a/1.x", "b/" + "k" * 200]
    now, kept = {}, {}
    for step in range(5):
        new = {key: generator.randbytes(generator.randrange(9000)) for key in keys}
        new = dict(generator.sample(sorted(new.items()), 14))
        put(store, new)
        now |= new
        gone = generator.choice(sorted(now))
        store.run("rm", URL + gone)
        del now[gone]
        made = store.json("snapshot", "create", URL, f"v{step}")
        assert (made["objects"], made["bytes"]) == (len(now), sum(map(len, now.values())))
        kept[f"v{step}"] = dict(now)
    store.run("snapshot", "remove", "tw://data@v2")
    del kept["v2"]
    store.run("rm", "-r", URL)
    for words in ["compact"], ["check", "--repair"], ["compact"]:
        store.run(*words)
    assert [row["name"] for row in store.json("snapshot", "list")["snapshots"]] == list(kept)
    for name, files in kept.items():
        url = f"tw://data@{name}/"
        with cpu_loader(url, store=store.address, shuffle=False, cache_dir=store.folder) as loader:
            check_epoch(loader, files)
    put(store, {"new": b"new"})
    counts = store.json("snapshot", "restore", URL, "v3")
    assert counts == {"restored": len(kept["v3"]), "removed": 1}
    assert store.json("snapshot", "restore", URL, "v3") == {"restored": 0, "removed": 0}
    for name in kept:
        store.run("snapshot", "remove", URL, name)
    store.run("compact")
    assert store.contents(URL) == kept["v3"]
    assert store.json("quota", URL)["used_bytes"] == sum(map(len, kept["v3"].values()))


def test_a_snapshot_cannot_be_changed_and_is_never_mistaken(store):
    put(store, {"a": b"a"})
    store.run("snapshot", "create", URL, "v1")
    for words, message in [
        (["rm", "tw://data@v1/a"], "can only be read"),
        (["import", __file__, "tw://data@v1/a"], "can only be read"),
        (["cat", "tw://data@v2/a"], "no such snapshot"),
        (["snapshot", "create", URL, "v1"], "exists already"),
        (["snapshot", "create", URL, "a/b"], "a snapshot's name"),
        (["snapshot", "create", URL + "folder", "v2"], "whole bucket"),
        (["snapshot", "create", "tw://other", "v1"], "no such bucket"),
        (["snapshot", "restore", URL, "v2"], "no such snapshot"),
    ]:
        done = store.run(*words, status=None)
        assert done.returncode != 0 and message in done.stderr
    assert store.keys("tw://data@v1/") == ["a"]


def test_a_run_resumes_on_its_snapshot_while_the_dataset_grows(store):
    files = varied_files(300, largest=100)
    put(store, files)
    store.run("snapshot", "create", URL, "v1")
    with cpu_loader("tw://data@v1/", 50, store=store.folder) as loader:
        batches = iter(loader)
        first = next(batches).keys
        state = loader.state_dict()
        rest = [batch.keys for batch in batches]
    put(store, {"cat/new": b"new", first[0]: b"replaced", rest[0][0]: b"replaced"})
    store.run("compact")
    with cpu_loader("tw://data@v1/", 50, store=store.folder) as loader:
        loader.load_state_dict(state)
        assert [batch.keys for batch in loader] == rest


def spoil_a_row(store, key):
    with closing(sqlite3.connect(store.folder / "catalog.db")) as catalog, catalog:
        catalog.execute("UPDATE objects SET record = x'00' WHERE key = ?", (key,))


def test_a_rebuilt_catalog_keeps_snapshots_or_says_that_they_lack_rows(store):
    put(store, {"a": b"first", "b": b"b", "c": b"c"})
    store.put({"tw://other/spoilt": b"x"})
    store.run("snapshot", "create", URL, "v1")
    put(store, {"a": b"second"})
    store.run("rm", URL + "c")
    spoil_a_row(store, b"spoilt")
    assert store.json("check", "--repair")["rebuilt"]
    store.run("compact")
    assert store.contents("tw://data@v1/") == {"a": b"first", "b": b"b", "c": b"c"}
    assert store.contents(URL) == {"a": b"second", "b": b"b"}
    spoil_a_row(store, b"b")
    assert ".incomplete" in store.run("check", "--repair", status=1).stderr
    assert store.run("cat", "tw://data@v1.incomplete/a").stdout == b"first"
    assert store.run("cat", URL + "b").stdout == b"b"


def test_a_repair_leaves_damage_in_a_snapshot_visible(store):
    data = random.Random(0).randbytes(1000)
    put(store, {"a": data, "b": b"b"})
    store.run("snapshot", "create", URL, "v1")
    store.flip_bit(data)
    store.run("check", "--repair", status=1)
    assert store.keys(URL) == ["b"] and store.keys("tw://data@v1/") == ["a", "b"]
    assert "as a snapshot keeps it" in store.run("check", status=1).stderr


def test_a_released_store_is_read_unchanged_and_migrates_with_its_first_write(store):
    shutil.copytree(ROOT / "tests/stores/v1", store.folder)

    def version():
        with closing(sqlite3.connect(store.folder / "catalog.db")) as catalog:
            return catalog.execute("PRAGMA user_version").fetchone()[0]

    url = "tw://one/"
    files = store.contents(url)
    used = {"quota_bytes": None, "used_bytes": sum(map(len, files.values()))}
    assert store.json("quota", url) == used and version() == 1
    assert store.json("snapshot", "create", url, "v1")["objects"] == len(files)
    assert store.json("quota", url) == used and version() == 2
    store.run("rm", "-r", url)
    assert store.contents(url.rstrip("/") + "@v1/") == files


# ---- Backups ----


@pytest.mark.parametrize("kinds", ["local local", "local shared", "shared local"])
def test_a_backup_has_everything_and_then_costs_what_changed(kinds, request, tmp_path):
    source, backup = (
        Store(tmp_path / name, SANITIZED)
        if kind == "local"
        else request.getfixturevalue("shared").node(name)
        for name, kind in zip(["source", "backup"], kinds.split(), strict=True)
    )
    files = varied_files(200)
    put(source, files)
    source.put({"tw://doomed/a": b"a"})
    source.run("snapshot", "create", URL, "v1")
    source.run("quota", URL, "1GiB")
    key = source.json("keys", "add", "--read", URL)
    first = source.json("backup", backup.address)
    assert (first["objects"], first["incremental"]) == (len(files) + 1, False)

    largest = max(files, key=lambda name: len(files[name]))
    put(source, {largest: b"replaced", "new": b"new"})
    source.run("rm", "-r", URL + "cat")
    source.run("rm", "-r", "tw://doomed")
    source.run("compact")
    second = source.json("backup", backup.address)
    assert second["incremental"] and second["bytes"] <= len(b"replaced" + b"new")
    assert source.json("backup", backup.address)["objects"] == 0
    backup.run("compact")
    assert backup.contents(URL) == source.contents(URL) and len(backup.json("ls")) == 1
    assert backup.contents("tw://data@v1/") == files
    assert backup.json("quota", URL) == source.json("quota", URL)
    assert key["access_key"].encode() in backup.run("keys", "list").stdout


def test_a_backup_beside_a_writer_and_compaction_is_of_one_moment(store, tmp_path):
    """Each commit gives keys at both ends of two buckets the same bytes."""
    ends = [f"tw://{bucket}/{key}" for bucket in ("data", "more") for key in ("!", "~")]
    put(store, {f"{i:05}": bytes(100) for i in range(20000)})
    store.put(dict.fromkeys(ends, b"0"))
    done, backup = threading.Event(), Store(tmp_path / "backup")

    def write():
        for count in range(1, 10**6):
            store.put(dict.fromkeys(ends, b"%d" % count))
            if count % 20 == 0:
                store.run("compact")
            if done.wait(0.002):
                return

    thread = threading.Thread(target=write)
    thread.start()
    try:
        for _ in range(3):
            store.run("backup", backup.address)
            assert len({backup.run("cat", url).stdout for url in ends}) == 1
    finally:
        done.set()
        thread.join()
    assert backup.json("check")["objects"] == 20004


def test_a_backup_overwrites_nothing_but_itself(store, tmp_path):
    other, backup = Store(tmp_path / "other"), Store(tmp_path / "backup")
    put(store, {"a": b"ours"})
    put(other, {"a": b"theirs"})
    assert "a store of its own" in store.run("backup", other.address, status=None).stderr
    assert "the store itself" in store.run("backup", store.address, status=None).stderr
    store.run("backup", backup.address)
    assert "backup of another store" in other.run("backup", backup.address, status=None).stderr
    put(backup, {"a": b"written after a failover"})
    assert "has been changed" in store.run("backup", backup.address, status=None).stderr
    backup.run("compact")
    assert "choose an empty" in store.run("backup", backup.address, status=None).stderr
    assert backup.contents(URL) == {"a": b"written after a failover"}
    assert other.contents(URL) == {"a": b"theirs"}


def test_damage_in_the_store_does_not_cost_the_backup_its_copy(store, tmp_path):
    backup, (old, new) = Store(tmp_path / "backup"), (os.urandom(999) for _ in range(2))
    put(store, {"a": old, "b": b"b"})
    store.run("backup", backup.address)
    put(store, {"a": new, "c": b"c"})
    store.flip_bit(new)
    assert "tw://data/a: checksum mismatch" in store.run("backup", backup.address, status=1).stderr
    store.run("check", "--repair", status=1)
    assert "in quarantine" in store.run("backup", backup.address).stderr
    assert backup.contents(URL) == {"a": old, "b": b"b", "c": b"c"}
    assert backup.json("quota", URL)["used_bytes"] == len(old) + 2


def test_two_backups_and_a_backup_of_a_backup_all_follow(store, tmp_path):
    near, far, chained = (Store(tmp_path / name) for name in ("near", "far", "chained"))
    for step in range(3):
        put(store, {"a": b"%d" % step, f"{step}": b"new"})
        store.run("backup", near.address)
        near.run("backup", chained.address)
        near.run("compact")
        if step != 1:
            assert store.json("backup", far.address)["incremental"] == (step > 0)
    assert all(each.contents(URL) == store.contents(URL) for each in (near, far, chained))


# ---- Drives ----


def drives(store):
    return {row["folder"]: row for row in store.json("drives", "list")["drives"]}


@pytest.fixture
def spread(store, tmp_path):
    """Twelve objects, each in a segment of its own, on two drives."""
    (tmp_path / "drive").mkdir()
    store.run("drives", "add", tmp_path / "drive")
    files = {f"{i:02}": random.Random(i).randbytes(5000) for i in range(12)}
    for key, data in files.items():
        put(store, {key: data})
    assert all(4 <= row["segments"] <= 8 for row in drives(store).values())
    return files


def test_a_missing_drive_costs_only_its_objects_and_only_while_it_is_away(store, spread, tmp_path):
    away = drives(store)[str(tmp_path / "drive")]["segments"]
    (tmp_path / "drive").rename(tmp_path / "elsewhere")
    (tmp_path / "drive").mkdir()
    reads = [store.run("cat", URL + key, status=None) for key in spread]
    assert sum("drive, which is missing" in done.stderr for done in reads) == away
    assert sum(done.returncode == 0 for done in reads) == len(spread) - away
    put(store, {"later": b"later"})
    store.run("compact")
    assert store.json("check", "--discard", status=1)["removed"] == 0
    for action in "add", "remove":
        assert "--lost" in store.run("drives", action, tmp_path / "drive", status=1).stderr
    assert list((tmp_path / "drive").iterdir()) == []
    store.run("drives", "add", tmp_path / "elsewhere")
    assert store.contents(URL) == spread | {"later": b"later"}

    for path in store.folder.glob("catalog.db*"):
        path.unlink()
    for path in store.segments():
        path.unlink() if path.is_symlink() else None
    store.run("check", "--repair")
    assert store.contents(URL) == spread | {"later": b"later"}


def test_a_lost_drive_is_given_up_only_when_asked(store, spread, tmp_path):
    away = drives(store)[str(tmp_path / "drive")]["segments"]
    shutil.rmtree(tmp_path / "drive")
    store.run("drives", "remove", "--lost", tmp_path / "drive")
    assert store.json("check", "--repair", status=1)["removed"] == away


def test_drives_are_emptied_under_a_server_and_a_loader(store, spread, tmp_path):
    (tmp_path / "third").mkdir()
    with Server(store, "--threads", 1) as server, cpu_loader(URL, store=store.folder) as loader:
        s3 = server.client()
        s3.put_object(Bucket="data", Key="large", Body=bytes(9 * MIB))
        store.run("drives", "add", tmp_path / "third")
        store.run("drives", "remove", tmp_path / "drive")
        store.run("drives", "remove", store.folder)
        s3.put_object(Bucket="data", Key="new", Body=b"new")
        (batch,) = loader
        assert len(batch) == len(spread)
        for key, data in spread.items():
            assert s3.get_object(Bucket="data", Key=key)["Body"].read() == data
    assert list((tmp_path / "drive").iterdir()) == []
    assert [(row["state"], row["segments"] > 0) for row in drives(store).values()] == [
        ("leaving", False),
        ("active", True),
    ]
    assert "last active" in store.run("drives", "remove", tmp_path / "third", status=None).stderr
    store.run("rm", "-r", URL)
    store.run("compact")
    assert list((tmp_path / "third").rglob("*.seg")) == []


def test_a_copy_of_the_stores_folder_deletes_nothing_from_its_drives(store, spread, tmp_path):
    copy = Store(tmp_path / "copy")
    subprocess.run(["cp", "-a", store.folder, copy.folder], check=True)
    assert copy.contents(URL) == spread
    copy.run("rm", "-r", URL)
    copy.run("compact")
    assert store.contents(URL) == spread
