import hashlib
import os
import pty
import subprocess

import pytest
from support import UNPRIVILEGED, Store, crc32c, varied_files, write_tree


def test_a_folder_comes_back_whole(corpus):
    assert corpus.store.contents(corpus.url) == corpus.files
    rows = corpus.store.json("ls", corpus.url)
    assert [row["key"] for row in rows] == sorted(corpus.files, key=str.encode)
    for row in rows:
        data = corpus.files[row["key"]]
        assert (row["size"], row["etag"]) == (len(data), hashlib.md5(data).hexdigest())


def test_a_second_run_copies_only_what_is_missing_or_changed(store, tmp_path):
    files = {"same": b"1", "touched": b"2", "edited": b"3", "lost": b"4", "large": bytes(2**23 + 1)}
    folder = write_tree(tmp_path / "in", files)
    assert store.json("import", folder, "tw://b/")["objects"] == 5
    assert store.json("ls", "tw://b/large")[0]["etag"].endswith("-1")

    before = (folder / "edited").stat()
    files |= {"edited": b"x", "new": b"5"}
    write_tree(folder, {name: files[name] for name in ("touched", "edited", "new", "large")})
    os.utime(folder / "edited", ns=(before.st_atime_ns, before.st_mtime_ns))
    store.run("rm", "tw://b/lost")
    result = store.json("import", folder, "tw://b/")
    assert (result["objects"], result["bytes"], result["unchanged"]) == (3, 3, 3)
    assert store.contents("tw://b/") == files


def test_an_edit_that_keeps_the_checksums_is_still_copied(store, tmp_path):
    etags = set()
    for record in b"old", b"new":
        data = record + crc32c(record).to_bytes(4, "little") + bytes(2**23)
        store.run("import", write_tree(tmp_path / "in", {"pages": data}), "tw://b/")
        assert store.run("cat", "tw://b/pages").stdout == data
        etags.add(store.json("ls", "tw://b/")[0]["etag"])
    assert len(etags) == 2


@pytest.mark.parametrize(
    ("source", "url", "key"),
    [
        ("in", "tw://b", "a b/é.txt"),
        ("in/", "tw://b/p", "p/a b/é.txt"),
        ("./in/a b", "TW://b/p/", "p/é.txt"),
        ("in/a b/é.txt", "tw://b/p/", "p/é.txt"),
        ("in/a b/é.txt", "tw://b/name", "name"),
    ],
)
def test_addresses_as_people_type_them(store, tmp_path, source, url, key):
    write_tree(tmp_path / "in", {"a b/é.txt": b"x"})
    store.run("import", source, url, cwd=tmp_path)
    assert store.keys("tw://b") == [key]


def test_an_empty_folder_makes_an_empty_bucket(store, tmp_path):
    (tmp_path / "in/empty").mkdir(parents=True)
    assert "has no files" in store.run("import", tmp_path / "in", "tw://b/").stderr
    assert store.keys("tw://b/") == []


def test_a_missing_source_makes_no_store(store, tmp_path):
    assert "nowhere: No such file" in store.run("import", "nowhere", "tw://b/", status=1).stderr
    assert "expected a path" in store.run("import", "tw://a/", "tw://b/", status=2).stderr
    assert "tw://bucket/key" in store.run("import", tmp_path, "b/", status=2).stderr
    assert not store.folder.exists()


def test_each_bad_file_is_named_and_the_rest_is_imported(store, tmp_path):
    deep = "/".join(["d" * 200] * 6)
    good = {"a/good": b"good", "empty": b""}
    bad = {"secret": b"s", "closed/x": b"x", os.fsdecode(b"caf\xe9"): b"c", deep: b"d"}
    folder = write_tree(tmp_path / "in", good | bad)
    (folder / "secret").chmod(0)
    (folder / "closed").chmod(0)
    (folder / "a/up").symlink_to("..")
    (folder / "self").symlink_to("self")
    (folder / "dangling").symlink_to("nowhere")
    (folder / "linked").symlink_to("a/good")
    os.mkfifo(folder / "pipe")
    done = store.run("import", folder, "tw://b/", status=1, wrapper=UNPRIVILEGED)
    for message in (
        "in/secret: cannot open the file: Permission denied",
        "in/closed/: cannot open the folder: Permission denied",
        "in/caf\\xe9: the name is not UTF-8",
        "dd: the key has 1205 bytes, and the limit is 1024",
        "in/a/up/: a symbolic link loops",
        "in/self: cannot follow the link",
        "in/dangling: cannot follow the link",
        "in/pipe: left out",
    ):
        assert message in done.stderr
    assert b"3 imported" in done.stdout
    assert b"7 failed" in done.stdout
    assert store.contents("tw://b/") == good | {"linked": b"good"}
    (folder / "closed").chmod(0o700)


def test_nesting_past_the_limit_is_refused(store, tmp_path):
    folder = write_tree(tmp_path / "in", {"d/" * 255 + "ok": b"", "d/" * 256 + "no": b""})
    assert "nest deeper than 256" in store.run("import", folder, "tw://b/", status=1).stderr
    assert store.keys("tw://b/") == ["d/" * 255 + "ok"]


def test_a_store_inside_the_folder_is_left_out(tmp_path):
    store = Store(write_tree(tmp_path, {"file": b"x"}) / "odd ?#% name")
    store.run("import", tmp_path, "tw://b/")
    assert store.keys("tw://b/") == ["file"]


def test_progress_goes_to_a_terminal(store, tmp_path):
    folder = write_tree(tmp_path / "in", varied_files(50))
    with (folder / "huge").open("wb") as file:
        file.truncate(2**36)
    ours, theirs = pty.openpty()
    with subprocess.Popen(store.command("import", folder, "tw://b/"), stderr=theirs) as child:
        shown = os.read(ours, 1000)
        child.terminate()
    assert b" imported, " in shown


def test_the_default_store(tmp_path, monkeypatch):
    folder = write_tree(tmp_path / "in", {"a": b"1"})
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.delenv("TENSORWELL_STORE", raising=False)
    for name, rest in (
        ("HOME", ".local/share/tensorwell"),
        ("XDG_DATA_HOME", "tensorwell"),
        ("TENSORWELL_STORE", ""),
    ):
        monkeypatch.setenv(name, str(tmp_path / name))
        subprocess.run(["tensorwell", "import", folder, "tw://b/"], check=True)
        assert Store(tmp_path / name / rest).keys("tw://b/") == ["a"]
