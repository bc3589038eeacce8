"""Two users of one group share a store."""

import os
import re
import shutil
import stat
import tempfile
from pathlib import Path

import pytest
from support import Store, plain_server, read_tree, write_tree

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two other users")

ALICE, BOB, STRANGER, GROUP = 61001, 61002, 61003, 61000


@pytest.fixture
def store():
    """In a folder that every user can reach, as pytest's own are not."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        shutil.copy(shutil.which("tensorwell"), root)
        for files in "ab":
            write_tree(root / files, {files: files.encode() * 100_000, "both": files.encode()})
        (root / "store").mkdir()
        for path in root, *root.rglob("*"):
            path.chmod(0o755)
        os.chown(root / "store", ALICE, GROUP)
        yield Store(root / "store", root / "tensorwell")


def user(store, uid, umask=0o022):
    groups = "--clear-groups" if uid == STRANGER else f"--groups={GROUP}"
    wrapper = ["setpriv", f"--reuid={uid}", f"--regid={uid}", groups]
    return lambda *words, **options: store.run(
        *words, wrapper=wrapper, umask=umask, cwd=store.folder.parent, **options
    )


@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077], ids=oct)
@pytest.mark.parametrize("mode", [0o2775, 0o770], ids=oct)
def test_either_user_can_do_everything(store, mode, umask):
    store.folder.chmod(mode)
    alice, bob = user(store, ALICE, umask), user(store, BOB, umask)
    bob("import", "b", "tw://data/")
    alice("import", "a", "tw://data/")
    assert bob("cat", "tw://data/both").stdout == b"a"
    assert alice("cat", "tw://data/b").stdout == b"b" * 100_000
    bob("keys", "add", "--name", "bobs")
    alice("keys", "add", "--name", "alices")
    assert b"alices" in bob("keys", "list").stdout
    alice("rm", "tw://data/b")
    alice("compact")
    assert len(store.segments()) == 1

    (store.folder / "catalog.db").write_bytes(b"damage" * 1000)
    bob("check", "--repair", status=None)
    alice("import", "b", "tw://data/")
    bob("check")
    assert store.contents("tw://data/") == {
        **read_tree(store.folder.parent / "a"),
        **read_tree(store.folder.parent / "b"),
    }
    stranger = user(store, STRANGER)
    stranger("rm", "tw://data/a", status=1)
    stranger("keys", "list", status=1)


@pytest.mark.parametrize("mode", [0o755, 0o1777], ids=oct)
def test_a_store_that_is_not_shared_follows_the_umask_and_says_how_to_share_it(store, mode):
    store.folder.chmod(mode)
    alice, bob = user(store, ALICE), user(store, BOB)
    alice("import", "a", "tw://data/")
    alice("keys", "add", "--name", "alices")
    assert not [path for path in store.folder.rglob("*") if path.stat().st_mode & stat.S_IWGRP]
    assert stat.S_IMODE((store.folder / "keys.json").stat().st_mode) == 0o600
    assert bob("cat", "tw://data/both").stdout == b"a"
    assert "chmod -R g+rwX" in bob("import", "b", "tw://data/", status=1).stderr
    assert "Permission denied" in bob("compact", status=1).stderr


def test_a_refusal_names_the_other_users_process(store, monkeypatch):
    store.folder.chmod(0o2770)
    user(store, ALICE)("import", "a", "tw://data/")
    with plain_server(store, monkeypatch):
        (store.folder / "catalog.db").write_bytes(b"damage" * 1000)
        (store.folder / "catalog.db-wal").write_bytes(b"")
        refusal = user(store, BOB)("check", "--repair", status=1).stderr
    assert re.search(r"process \d+ \(\S*tensorwell --store \S+ serve", refusal)
