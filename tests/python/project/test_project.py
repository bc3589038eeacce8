"""What a user gets from a checkout: the demo and the C library."""

import os
import re
import subprocess
import sys

import numpy as np
import safetensors.numpy
from release import header_text
from support import ROOT, varied_files, write_tree


def test_the_demo_runs_on_a_users_folder(tmp_path):
    folder = write_tree(tmp_path / "my data", varied_files(200))
    command = [sys.executable, ROOT / "examples/demo.py", folder]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "Verified: all 200 samples" in output
    assert list((tmp_path / "build").iterdir()) == []


def test_a_c_program_builds_against_the_installed_library(tmp_path):
    subprocess.check_call(["cmake", "--install", ROOT / "build/release", "--prefix", tmp_path])
    (library,) = tmp_path.rglob("libtensorwell.so")
    paths = {"PKG_CONFIG_PATH": library.parent / "pkgconfig", "LD_LIBRARY_PATH": library.parent}

    def example(name, *words):
        script = 'cc -std=c11 "$0" $(pkg-config --cflags --libs tensorwell) && ./a.out "$@"'
        command = ["sh", "-c", script, ROOT / "examples" / name, *words]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | paths)

    assert re.findall(rb"(\d+) samples", example("feed.c", "store", "cpu")) == [b"4", b"4", b"2"]
    safetensors.numpy.save_file({"a": np.arange(5.0), "b": np.zeros(0)}, tmp_path / "in")
    assert b"Loaded 2 tensors" in example("weights.c", "in", "out")
    saved = safetensors.numpy.load_file(tmp_path / "out")
    assert {name: list(array) for name, array in saved.items()} == {"a": [0, 1, 2, 3, 4], "b": []}

    header = header_text()
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
    assert set(symbols.split()) == set(re.findall(r"^TW_API .*?(\w+)\(", header, re.MULTILINE))
