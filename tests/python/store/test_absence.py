"""A look that fails is never taken for a store, folder or file that is empty or new."""

import subprocess

import numpy as np
import pytest
from support import UNPRIVILEGED, own_mounts, python

import tensorwell as tw

CPU = {"device": "cpu", "framework": "numpy"}


@pytest.mark.parametrize("folder", ["drive", "drive/store"])
def test_an_empty_mount_point_is_not_a_new_store(tmp_path, folder):
    (tmp_path / "drive").mkdir()
    (tmp_path / "fstab").write_text(f"LABEL=data {tmp_path}/drive/ ext4 nofail 0 0\n")
    script = f"""
        mkdir etc; cp -r /etc/ld.so.cache fstab etc; mount --bind etc /etc
        tensorwell --store {folder} ls && exit 1
        tensorwell --store {folder} import fstab tw://b/ && exit 1
        mount -t tmpfs none drive
        tensorwell --store {folder} import fstab tw://b/
    """
    command = [*own_mounts(), "sh", "-ec", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("is not mounted") == 2, done.stderr
    assert not list((tmp_path / "drive").iterdir())


@pytest.mark.parametrize("harm", ["unreadable", "a dangling link"])
def test_keys_that_cannot_be_read_are_not_replaced(store, harm):
    store.put({"tw://b/k": b""})
    store.run("keys", "add", "--read", "tw://")
    keys = store.folder / "keys.json"
    if harm == "unreadable":
        keys.chmod(0)
    else:
        keys.unlink()
        keys.symlink_to("/nowhere/keys.json")
    before = keys.lstat().st_ino
    for words in "keys list", "keys add --read tw://", "serve --listen 127.0.0.1:0":
        assert "keys.json" in store.run(*words.split(), wrapper=UNPRIVILEGED, status=1).stderr
    assert keys.lstat().st_ino == before


@pytest.mark.parametrize("address", ["link", "link/more", "."])
def test_a_dangling_link_is_not_a_missing_dataset(tmp_path, address):
    (tmp_path / "link").symlink_to("nowhere")
    with pytest.raises(tw.Error, match="link") as raised:
        tw.Loader(tmp_path / address, **CPU)
    assert not isinstance(raised.value, FileNotFoundError)


def test_an_unreadable_folder_is_not_an_empty_one(tmp_path):
    tw.save({"a": np.ones(1)}, tmp_path / "a.safetensors")
    tmp_path.chmod(0o300)
    code = """
import sys, pytest, tensorwell as tw
with pytest.raises(tw.Error, match="Permission denied"):
    tw.load(sys.argv[1], device="cpu", framework="numpy")
"""
    python(code, tmp_path, wrapper=UNPRIVILEGED)
    tmp_path.chmod(0o700)
