"""Files that Hugging Face's `datasets` writes."""

import subprocess
import sys

import datasets
import numpy as np
import pytest
from support import cpu_loader
from table_files import manifests  # noqa: F401

import tensorwell as tw

SUM = """
import sys, tensorwell as tw
loader = tw.Loader(tw.scan(sys.argv[1]), 9, fields=["grid"], device="cpu", framework="numpy")
print(*(f"{batch['grid'].shape} {batch['grid'].sum()}" for batch in loader))
"""


@pytest.mark.parametrize("save", ["to_parquet", "save_to_disk"])
def test_arrays_keep_their_shape(tmp_path, save):
    grids = np.arange(30, dtype="float32").reshape(5, 2, 3)
    kinds = {"grid": (2, 3), "ragged": (None, 3)}
    features = datasets.Features({n: datasets.Array2D(s, "float32") for n, s in kinds.items()})
    table = datasets.Dataset.from_dict({"grid": grids, "ragged": grids}, features)
    getattr(table, save)(path := tmp_path / "saved")
    path = path.rename(f"{path}.parquet") if path.is_file() else path
    source = tw.scan(path)
    assert source.fields == {"grid": "float32[2][3]", "ragged": "json"}
    assert source[4] == {"grid": grids[4].tolist(), "ragged": grids[4].tolist()}
    (batch,) = cpu_loader(source, shuffle=False)
    assert np.array_equal(batch["grid"], grids)
    without_datasets = subprocess.check_output([sys.executable, "-c", SUM, path], text=True)
    assert without_datasets == "(5, 2, 3) 435.0\n"
