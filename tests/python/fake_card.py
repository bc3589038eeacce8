"""Runs the sanitized command on the stand-ins for NVIDIA's libraries in tests/c."""

import json
import os
import subprocess

from support import SANITIZED

LIBRARIES = ("libcuda.so.1", "libcufile.so.0", "libcublas.so.12", "libnvidia-ml.so.1")


class FakeCard:
    def __init__(self, folder):
        self.folder = folder / "libraries"
        self.folder.mkdir()
        self.store = folder / "store"
        self.environment = {}
        for name in LIBRARIES:
            (self.folder / name).symlink_to(SANITIZED.parent / "tests/c" / name)

    def spoil(self, library):
        """The linker stops at this empty file, and so misses the machine's own library too."""
        (self.folder / library).unlink()
        (self.folder / library).touch()

    def start(self, *words, traits=""):
        libraries = f"{self.folder}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
        names = {"LD_LIBRARY_PATH": libraries, "FAKE_CARD": traits, **self.environment}
        return subprocess.Popen(
            [SANITIZED, "--store", self.store, *map(str, words)],
            env=os.environ | names,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *words, traits="", status=0):
        with self.start(*words, traits=traits) as process:
            out, err = process.communicate(timeout=120)
        assert process.returncode == status and "Sanitizer" not in err, out + err
        return subprocess.CompletedProcess(words, status, out, err)

    def records(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)["records"]
