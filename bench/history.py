"""A snapshot, du and backups of a large bucket. See docs/reference/benchmarks.md.

usage: history.py [OBJECTS]
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import harness
from harness import URL, cli, show, timed

OBJECTS = 10_000_000
CHANGES = 1000
RUNS = 5


def milliseconds(store: Path, *words: object) -> float:
    """Of the whole command, from the start of its process."""
    return 1000 * timed(partial(cli, store, *words))


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else OBJECTS
    with harness.scratch() as folder:
        store, backup, files = (Path(folder) / name for name in ("store", "backup", "files"))
        subprocess.check_call(["build/release/fill_store", store, str(count)])
        harness.write_files(files, CHANGES)
        taken = [milliseconds(store, "snapshot", "create", URL, f"v{i}") for i in range(RUNS)]
        show(f"snapshot of {count:,} objects (target: 50)", taken, "ms")
        assert cli(store, "du", URL)["objects"] == count
        show("du (target: 50)", [milliseconds(store, "du", URL) for _ in range(RUNS)], "ms")
        show("first backup", [milliseconds(store, "backup", backup) / 1000], "s")
        os.sync()
        unchanged = [milliseconds(store, "backup", backup) for _ in range(RUNS)]
        show("later backup, with no change", unchanged, "ms")
        changed = []
        for run in range(RUNS):
            cli(store, "import", files, f"{URL}class{run * count // RUNS // 10_000:04}/new{run}/")
            changed.append(milliseconds(store, "backup", backup))
        show(f"later backup, with {CHANGES:,} new objects of 2 KiB", changed, "ms")
        assert cli(backup, "du", URL)["objects"] == count + RUNS * CHANGES


if __name__ == "__main__":
    main()
