"""The cache of what comes from S3."""

import subprocess
from pathlib import Path

import pytest
from support import SANITIZED, cpu_loader, s3_epoch

import tensorwell as tw


def cache_files(folder):
    return list(Path(folder, "objects").iterdir())


def test_later_epochs_cost_no_transfer(remote, tmp_path, monkeypatch):
    for rank in range(2):
        list(cpu_loader(remote.url, rank=rank, world_size=2, cache_dir=tmp_path))
    monkeypatch.setenv("TENSORWELL_CACHE_DIR", str(tmp_path))
    for shuffle in True, "blocks":
        stats = s3_epoch(remote.url, remote.files, seed=1, shuffle=shuffle)["s3"]
        assert stats == {"requests": 1, "retries": 0, "bytes": 0, "cached_bytes": remote.bytes}
    assert cache_files(tmp_path)[0].stat().st_mode & 0o077 == 0


def test_the_records_of_a_large_object_are_cached_in_any_order(served, tmp_path):
    options = {"glob": served.largest, "decode": tw.Arrays("uint8", 5000), "cache_dir": tmp_path}
    first, second = (cpu_loader(served.url, shuffle=s, **options) for s in ("blocks", True))
    data = served.files[served.largest]
    for loader in first, second:
        for batch in loader:
            assert batch.data.tobytes() == b"".join(
                data[i * 5000 : i * 5000 + 5000] for i in batch.index
            )
    assert second.stats()["s3"]["bytes"] == len(data[:4096])


def test_ranks_fill_one_cache_at_once(served, tmp_path):
    command = [SANITIZED, "feed", served.url, "--device=cpu", "--cache-dir", tmp_path, "--epochs=2"]
    ranks = [
        subprocess.Popen([*command, f"--seed={i}"], stdout=subprocess.DEVNULL) for i in range(4)
    ]
    assert [rank.wait(120) for rank in ranks] == [0] * 4
    assert s3_epoch(served.url, served.files, cache_dir=tmp_path)["s3"]["bytes"] <= 2**21


def test_the_cache_stays_within_its_size(served, tmp_path):
    options = {"cache_dir": tmp_path, "cache_size": 2**21}
    s3_epoch(served.url, served.files, **options)
    assert 2**20 < s3_epoch(served.url, served.files, **options)["s3"]["cached_bytes"] <= 2**21
    (old,) = cache_files(tmp_path)
    with cpu_loader(served.url, **options), pytest.warns(RuntimeWarning, match="has no room"):
        assert len(list(cpu_loader(served.url, 1000, glob="dog*/*", **options))) == 1
    list(cpu_loader(served.url, glob="dog*/*", **options))
    assert not old.exists()
    assert sum(path.stat().st_size for path in cache_files(tmp_path)) <= 2**21


@pytest.mark.parametrize("harm", ["bytes", "header", "length"])
def test_a_damaged_cache_mends_itself(served, tmp_path, harm):
    s3_epoch(served.url, served.files, cache_dir=tmp_path)
    (path,) = cache_files(tmp_path)
    data = bytearray(path.read_bytes())
    for at in range(4100, len(data), 99991) if harm == "bytes" else [20] * (harm == "header"):
        data[at] ^= 0x40
    path.write_bytes(data[: len(data) // 2] if harm == "length" else data)
    assert s3_epoch(served.url, served.files, cache_dir=tmp_path)["s3"]["bytes"] > 0
    assert s3_epoch(served.url, served.files, cache_dir=tmp_path)["s3"]["bytes"] == 0


def test_the_cache_never_serves_an_old_version(served, tmp_path):
    for data in b"old", b"new":
        served.server.put("versions/", {"c/a": data})
        s3_epoch("s3://data/versions/", {"c/a": data}, cache_dir=tmp_path)
    with pytest.raises(OSError, match="cannot keep a cache in"):
        cpu_loader(served.url, cache_dir=cache_files(tmp_path)[0])
