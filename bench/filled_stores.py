"""Stores with millions of small objects, each with a MinIO and a PostgreSQL of its own.

usage: filled_stores.py MILLIONS

Filling takes long. If BENCH_KEEP names a folder, the stores stay there, and a later run goes on
with them. As a program, this serves one store until it is stopped. Benchmarks that run meanwhile
use its servers, and the file `variables` in the store's folder has the settings for a shell.
"""

import fcntl
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

import servers
from harness import show, timed

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from postgres_server import Database, Postgres

STORE = f"s3://{servers.BUCKET}/filled"
SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "2GB"}
FILLERS = 2
STEP_OBJECTS = 1_000_000
FOLDER_OBJECTS = 10_000  # as in fill_store.c


def key_of(number: int) -> str:
    halves = (number * factor % 2**64 for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9))
    return "class{:04}/{:016x}{:016x}.jpg".format(number // FOLDER_OBJECTS, *halves)


def put(first: int, end: int, environment: dict[str, str]) -> None:
    bounds = [first + (end - first) * part // FILLERS for part in range(FILLERS + 1)]
    commands = [["build/release/fill_store", STORE, str(b), str(a)] for a, b in pairwise(bounds)]
    fillers = [subprocess.Popen(command, env=environment) for command in commands]
    assert [filler.wait() for filler in fillers] == [0] * FILLERS


def fill(database: Database, count: int, folder: Path, variables: dict[str, str]) -> None:
    environment = os.environ | variables | {"TENSORWELL_CACHE_DIR": str(folder / "cache")}
    environment["TENSORWELL_CACHE_SIZE"] = "256MiB"
    progress = folder / "objects"
    if not progress.exists():
        Database(database.server, "postgres").sql(f"CREATE DATABASE {database.name}")
        command = ["tensorwell", "init", "--catalog", database.address]
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
        progress.write_text("0")
    rates = []
    for first, end in pairwise([*range(int(progress.read_text()), count, STEP_OBJECTS), count]):
        rates.append((end - first) / timed(lambda a=first, b=end: put(a, b, environment)))
        if end == count:  # Otherwise the database would do this work while it is measured.
            database.sql("VACUUM ANALYZE; CHECKPOINT")
        progress.write_text(str(end))
    if rates:
        show(f"{count:,} objects: filling", rates, "objects/s")
    size = int(database.sql("SELECT pg_total_relation_size('tensorwell.objects')"))
    show(f"{count:,} objects: the database, for each", [size / count], "bytes")


@contextmanager
def filled(count: int) -> Iterator[dict[str, str]]:
    """Gives the environment variables for a store that has `count` objects in tw://bench/."""
    with ExitStack() as stack:
        # Not under build/, which the database's user may be unable to reach.
        parent = os.environ.get("BENCH_KEEP") or stack.enter_context(tempfile.TemporaryDirectory())
        folder = Path(parent).resolve() / str(count)
        (folder / "engine").mkdir(parents=True, exist_ok=True)
        folder.parent.chmod(folder.parent.stat().st_mode | 0o111)
        served = stack.enter_context((folder / "variables").open("a+"))
        try:
            fcntl.flock(served, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lines = (folder / "variables").read_text().splitlines()
            assert lines, f"another process is still filling {folder}"
            yield dict(line.removeprefix("export ").split("=", 1) for line in lines)
            return
        served.truncate(0)
        postgres = stack.enter_context(Postgres(kept=folder / "postgres", **SETTINGS))
        engine = stack.enter_context(servers.minio(folder / "engine"))
        database = Database(postgres, "store")
        variables = engine.variables() | {"PGPASSWORD": postgres.password}
        variables |= {"TENSORWELL_STORE": STORE, "TENSORWELL_CATALOG": database.address}
        fill(database, count, folder, variables)
        served.writelines(f"export {name}={value}\n" for name, value in variables.items())
        served.flush()
        yield variables


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with filled(int(float(sys.argv[1]) * 1e6)):
        print(f"serving as process {os.getpid()}", flush=True)
        signal.pause()
