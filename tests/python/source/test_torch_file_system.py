"""Libraries that reach tw:// through fsspec."""

import datasets
import pandas as pd
import pytest
import torch
from lightning.fabric.plugins import TorchCheckpointIO


@pytest.fixture(autouse=True)
def default_store(store, monkeypatch):
    monkeypatch.setenv("TENSORWELL_STORE", str(store.folder))


def test_pandas_and_datasets(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    frame = pd.DataFrame({"n": range(100), "text": list("ab") * 50})
    frame.to_parquet("tw://tables/a.parquet")
    frame.to_csv("tw://tables/a.csv.gz", index=False)
    assert pd.read_parquet("tw://tables/a.parquet").equals(frame)
    assert pd.read_csv("tw://tables/a.csv.gz").equals(frame)
    table = datasets.Dataset.from_parquet("tw://tables/*.parquet", cache_dir=str(tmp_path))
    table.save_to_disk("tw://tables/saved")
    assert datasets.load_from_disk("tw://tables/saved").to_dict() == frame.to_dict("list")


def test_lightnings_checkpoints(store):
    plugin, url = TorchCheckpointIO(), "tw://runs/a/last.ckpt"
    plugin.save_checkpoint({"w": torch.arange(5)}, url)
    assert plugin.load_checkpoint(url)["w"].tolist() == [0, 1, 2, 3, 4]
    plugin.remove_checkpoint(url)
    assert store.keys("tw://runs/") == []
