"""Builds measure/flip_bit.c, which plants wrong bits in `mark` through LD_AUDIT."""

import shutil
import subprocess
from pathlib import Path

import pytest


def flipping_environment(folder):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    source, library = Path(__file__).parent / "measure/flip_bit.c", folder / "flip_bit.so"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_AUDIT": str(library)}


def check_both_caught(record):
    tests = record["details"]["tests"]
    assert (record["status"], "wrong_result" in record["flags"]) == ("failed", True)
    assert tests["burn_tflops"]["mismatches"] >= tests["memory_test_gb_per_s"]["mismatches"] == 1
    assert "fp16_tflops" in record["metrics"] and "burn_tflops" not in record["metrics"]
