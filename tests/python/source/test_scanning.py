"""tw.scan over the Hub, a web server and fsspec."""

import io
import json
import uuid

import fsspec
import pyarrow as pa
import pyarrow.parquet
import pytest
from hub import Hub, Site
from support import cpu_loader

import tensorwell as tw


def shards(start=0):
    files = {}
    for n in range(3):
        rows = [{"n": start + 100 * n + i, "text": f"row {i}"} for i in range(100)]
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), file := io.BytesIO(), 30)
        files[f"data/part-{n}.parquet"] = file.getvalue()
        files[f"data/part-{n}.jsonl"] = "\n".join(map(json.dumps, rows)).encode()
    return files


def numbers(source):
    return sorted(n for batch in cpu_loader(source, 32) for n in batch["n"].tolist())


@pytest.fixture
def hub(monkeypatch, tmp_path):
    started = Hub()
    started.push(shards())
    for name in "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", started.url)
    for name in "HF_HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(tmp_path))
    yield started
    started.close()


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_every_row_comes_once(hub, suffix):
    site, memory = Site(shards()), f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{memory}/{name}": data for name, data in shards().items()})
    try:
        for url in (
            f"hf://datasets/org/name/data/*.{suffix}",
            f"{site.url}/data/part-{{0..2}}.{suffix}?key=1",
            f"{memory}/data/*.{suffix}",
        ):
            assert numbers(tw.scan(url)) == list(range(300))
    finally:
        site.close()


def test_a_manifest_keeps_its_commit(hub, tmp_path):
    url, manifest = "hf://datasets/org/name/data/*.jsonl", tmp_path / "manifest"
    tw.scan(url, manifest=manifest)
    hub.push(shards(1000))
    assert numbers(tw.scan(url, manifest=manifest)) == list(range(300))
    assert numbers(tw.scan(url)) == list(range(1000, 1300))
