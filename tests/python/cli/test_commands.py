"""export, ls, cat, rm, check and compact."""

import os
import re
import sqlite3
import struct
import subprocess
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import Store, crc32c, read_tree, varied_files, write_tree

COMMANDS = ["import", "export", "ls", "cat", "rm", "check", "compact", "feed", "serve", "keys"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example(store, command):
    assert f"\n  tensorwell {command}".encode() in store.run(command, "--help").stdout


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["nonsense"],
        ["import", "only-one"],
        ["ls", "a", "b"],
        ["ls", "tw://Upper/"],
        ["cat", "tw://b/"],
        ["feed", ".", "--batch-size", "0"],
        ["feed", ".", "--batch-size", "-1"],
        ["feed", ".", "--path", "fast"],
        ["feed", ".", "--device", "gpu"],
        ["feed", ".", "--step-time", "nan"],
        ["feed", ".", "--memory-budget", "1,5G"],
        ["feed", "gs://bucket/"],
    ],
)
def test_wrong_usage_exits_with_2(store, words):
    done = store.run(*words, status=2)
    assert done.stderr
    assert not done.stdout


@pytest.mark.parametrize("words", [["ls"], ["cat"], ["rm"], ["rm", "-r"], ["feed"], ["export"]])
def test_a_missing_bucket_is_named(store, tmp_path, words):
    words = [*words, "tw://absent/k"] + [tmp_path / "out"] * (words == ["export"])
    assert re.search("tw://absent/k: .*no store here", store.run(*words, status=1).stderr)
    store.put({"tw://b/k": b""})
    assert "tw://absent: no such bucket" in store.run(*words, status=1).stderr
    assert not (tmp_path / "out").exists()


def test_ls_shows_buckets_keys_and_folders(store):
    store.put({f"tw://b/{key}": b"" for key in ["a", "a/1", "a/2", "b/c/1", "z\n\x1b"]})
    store.put({"tw://c/k": b""})
    assert [row["bucket"] for row in store.json("ls")] == ["b", "c"]
    assert store.keys("tw://b/a") == ["a", "a/1", "a/2"]
    rows = store.json("ls", "--folders", "tw://b/")
    assert [row.get("key") or row["prefix"] for row in rows] == ["a", "a/", "b/", "z\n\x1b"]
    assert store.run("ls", "tw://b/z").stdout.endswith(b" 0  tw://b/z\\x0a\\x1b\n")


def test_ls_and_rm_go_past_one_page(store):
    keys = [f"k/{i:05}" for i in range(20_000)]
    store.put({f"tw://b/{key}": b"" for key in keys})
    assert store.keys("tw://b/") == keys
    assert store.json("rm", "-r", "tw://b/k")["objects"] == len(keys)


def test_cat_reports_a_missing_key_and_a_full_output(corpus):
    key = max(corpus.files, key=lambda key: len(corpus.files[key]))
    assert corpus.store.run("cat", corpus.url + key).stdout == corpus.files[key]
    assert (
        "corpus/cat: no such object" in corpus.store.run("cat", "tw://corpus/cat", status=1).stderr
    )
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        for words in ["cat", corpus.url + key], ["ls", corpus.url]:
            assert subprocess.run(corpus.store.command(*words), stdout=full).returncode == 1


def test_rm_takes_a_folder_and_not_its_neighbours(store):
    store.put({f"tw://b/{key}": b"x" for key in ["train/a", "train/b", "train2/a", "trainer"]})
    assert "-r removes a folder" in store.run("rm", "tw://b/train", status=1).stderr
    assert "-r removes it" in store.run("rm", "tw://b/", status=2).stderr
    assert store.json("rm", "-r", "tw://b/train") == {"objects": 2, "bytes": 2}
    assert store.keys("tw://b/") == ["train2/a", "trainer"]
    store.run("rm", "-r", "tw://b")
    assert store.json("ls") == []
    store.run("compact")
    assert store.segments() == []


def test_export_never_writes_outside_its_folder(store, tmp_path):
    outside = write_tree(tmp_path / "outside", {"target": b"mine"})
    out = tmp_path / "deep/out"
    out.mkdir(parents=True)
    (out / "door").symlink_to(outside)
    (out / "link").symlink_to(outside / "target")
    (out / "hard").hardlink_to(outside / "target")
    bad = ["../x", "a/../../x", f"{outside}/x", "a//b", "./x", "..", "door/x", "n" * 300, "data/"]
    good = {"link": b"1", "hard": b"2", "...": b"3", "a/..b": b"4"}
    store.put({f"tw://b/{key}": data for key, data in (dict.fromkeys(bad, b"x") | good).items()})
    store.put({"tw://b/marker/": b""})
    errors = store.run("export", "tw://b/", out, status=1).stderr
    assert all(f"tw://b/{key}: " in errors for key in bad)
    (out / "door").unlink()
    assert read_tree(tmp_path / "deep") == {f"out/{key}": data for key, data in good.items()}
    assert read_tree(outside) == {"target": b"mine"}
    assert (out / "marker").is_dir()


PARTS = st.sampled_from(["", ".", "..", "a", "b", "é", "a b", "\\", "-", "\n"])


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.sets(st.lists(PARTS, min_size=1, max_size=4).map("/".join).filter(bool), min_size=1))
def test_export_writes_each_key_or_counts_it_as_failed(tmp_path_factory, keys):
    root = tmp_path_factory.mktemp("export")
    store = Store(root / "store")
    store.put({f"tw://b/{key}": key.encode() for key in keys})
    done = subprocess.run(store.command("export", "tw://b/", root / "1/2/3/4"), capture_output=True)
    written = read_tree(root / "1")
    assert all(name == f"2/3/4/{data.decode()}" for name, data in written.items())
    assert len(written) + done.stderr.count(b"\n") == len(keys)
    assert done.returncode == (len(written) < len(keys))


def test_a_flipped_bit_is_named_and_mended_by_another_import(store, tmp_path):
    files = varied_files(100)
    key = max(files, key=lambda key: len(files[key]))
    folder = write_tree(tmp_path / "in", files)
    store.run("import", folder, "tw://b/")
    store.flip_bit(files[key], 2**21 + 9)
    message = f"tw://b/{key}: checksum mismatch in segment"
    for words in ["check"], ["feed", "tw://b/"], ["export", "tw://b/", tmp_path / "out"]:
        assert message in store.run(*words, status=1).stderr
    assert read_tree(tmp_path / "out") == {k: data for k, data in files.items() if k != key}
    done = store.run("cat", f"tw://b/{key}", status=1)
    assert message in done.stderr
    assert files[key].startswith(done.stdout)

    assert store.json("check", "--repair", status=1)["removed"] == 1
    assert store.json("import", folder, "tw://b/")["objects"] == 1
    assert store.json("check")["damaged"] == 0


@pytest.mark.parametrize("damage", ["deleted", "overwritten", "emptied", "a key flipped"])
def test_repair_rebuilds_the_catalog(store, tmp_path, damage):
    files = varied_files(100)
    store.run("import", write_tree(tmp_path / "in", files), "tw://b/")
    catalog = store.folder / "catalog.db"
    before = catalog.read_bytes()
    catalog.unlink()
    if damage != "deleted":
        flipped = before.replace(b"cat/000000.bin", b"cat/000000.bil")
        catalog.write_bytes({"overwritten": os.urandom(9999), "emptied": b""}.get(damage, flipped))
    for words in ["ls", "tw://b/"], ["check"], ["compact"]:
        assert "check --repair" in store.run(*words, status=1).stderr
    assert "record no deletes" in store.run("check", "--repair").stderr
    assert store.contents("tw://b/") == files


def test_compact_spares_objects_that_a_damaged_catalog_hides(store):
    store.put({"tw://b/k": b"precious"})
    with closing(sqlite3.connect(store.folder / "catalog.db")) as catalog, catalog:
        catalog.execute("UPDATE buckets SET id = id + 5")
    assert "an object is in no bucket" in store.run("compact", status=1).stderr
    store.run("check", "--repair")
    assert store.run("cat", "tw://b/k").stdout == b"precious"


def test_another_programs_database_is_left_alone(store, tmp_path):
    store.folder.mkdir()
    with closing(sqlite3.connect(store.folder / "catalog.db")) as catalog:
        catalog.execute("CREATE TABLE products(name)")
    before = (store.folder / "catalog.db").read_bytes()
    for words in ["import", tmp_path, "tw://b/"], ["check", "--repair"]:
        assert "not a Tensorwell catalog" in store.run(*words, status=1).stderr
    assert (store.folder / "catalog.db").read_bytes() == before


def test_a_store_from_a_newer_version_is_refused_untouched(store, tmp_path):
    store.put({"tw://b/k": b"x"})
    with closing(sqlite3.connect(store.folder / "catalog.db")) as catalog:
        catalog.execute("PRAGMA user_version = 99")

    def stored():
        return [path.read_bytes() for path in (store.folder / "catalog.db", *store.segments())]

    before = stored()
    source = write_tree(tmp_path / "in", {"a": b""})
    for words in (
        ["import", source, "tw://b/"],
        ["ls"],
        ["feed", "tw://b/"],
        ["rm", "tw://b/k"],
        ["compact"],
        ["check", "--repair"],
    ):
        assert "format version 99; this one reads up to 2" in store.run(*words, status=1).stderr
    assert stored() == before


def test_a_segment_from_a_newer_version_is_refused(store):
    store.put({"tw://b/k": b"x"})
    header = struct.pack("<8sII12x", b"TWSEG\r\n", 2, 1)
    with store.segments()[0].open("r+b") as file:
        file.write(header + struct.pack("<I", crc32c(header)))
    for words in ["cat", "tw://b/k"], ["check", "--repair"]:
        assert "newer Tensorwell wrote this segment" in store.run(*words, status=1).stderr
    assert store.keys("tw://b/") == ["k"]


def test_feed_reports_what_it_moved(corpus):
    words = ["feed", corpus.url, "--device", "CPU", "--batch-size", "1000", "--epochs", "2"]
    result = corpus.store.json(*words, "--shuffle", "blocks", "--memory-budget", "0.1 gb")
    total = 2 * sum(map(len, corpus.files.values()))
    assert (result["samples"], result["batches"], result["bytes"]) == (12_000, 12, total)
    assert result["paths"] == {
        "host": total,
        "mapped": 0,
        "staged": 0,
        "gds": 0,
        "gds-compat": 0,
    } | dict.fromkeys(["rdma", "ucx-tcp", "ucx-shm"], 0)
    assert corpus.store.json(*words, "--step-time", "0.02")["seconds"] >= 0.2
    assert b"12000 in 12 batches" in corpus.store.run(*words).stdout


def test_feed_without_a_gpu(corpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert corpus.store.json("feed", corpus.url)["device"] == "cpu"
    for words in ["--device", "cuda"], ["--path", "gds"]:
        assert "no NVIDIA GPU" in corpus.store.run("feed", corpus.url, *words, status=1).stderr


def test_feed_reports_utilisation_and_what_waiting_costs(corpus):
    words = ["feed", corpus.url, "--device=cpu", "--batch-size=1000", "--epochs=2"]
    priced = [*words, "--step-time=0.01", "--price-per-hour=$3.60"]
    result = corpus.store.json(*priced)
    compute, total = result["compute_seconds"], result["total_seconds"]
    assert 12 * 0.01 <= compute <= total
    assert result["accelerator_utilization"] == pytest.approx(compute / total, 1e-4)
    assert result["lost_usd_per_hour"] == pytest.approx(3.6 * (1 - compute / total), abs=1e-3)
    assert result["lost_usd"] == pytest.approx((total - compute) / 1000, abs=1e-6)
    assert b"an hour to waiting" in corpus.store.run(*priced).stdout
    assert "needs a --step-time" in corpus.store.run(*words, priced[-1], status=2).stderr
