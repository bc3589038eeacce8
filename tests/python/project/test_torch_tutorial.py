"""The ten-minute tutorial does what it says, from its second step to its fifth."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

pytest.importorskip("torch")


def test_the_tutorial(tmp_path):
    page = (ROOT / "docs/tutorials/first-steps.md").read_text()
    steps = page[page.index("## 2.") : page.index("## 6.")]
    for name, code in re.findall(r"Save this as `(.*?)`.*?```python\n(.*?)```", steps, re.DOTALL):
        (tmp_path / name).write_text(code)
    script = "".join(re.findall(r"```sh\n(.*?)```", steps, re.DOTALL))
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    said = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=variables, text=True)

    epochs, losses = zip(*re.findall(r"epoch (\d): loss (.*)", said), strict=True)
    assert epochs == tuple("01234")
    assert float(losses[-1]) < float(losses[0]) < 1
    assert re.findall(r"epoch-\d", said) == ["epoch-3", "epoch-4"]
    assert "'1.weight': (3, 3072)" in said
    assert (tmp_path / "exported/colours.safetensors").exists()
