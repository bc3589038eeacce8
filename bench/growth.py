"""What each object costs in a store of one million, and of ten."""

import os
import statistics
import subprocess
import time
from pathlib import Path

import harness
from harness import URL
from scale import status_bytes

COUNTS = (1_000_000, 10_000_000)

# Without a cache, no run leaves a manifest for the next.
FEED = ["feed", URL, "--device", "cpu", "--batch-size", "1024", "--cache-dir", os.devnull]

# Of the short commands, since a virtual machine's first touch of its memory is slow.
RUNS = 5


def measure(command: list) -> tuple[float, float, int]:
    """Seconds by the clock and of CPU, and the peak of private memory."""
    start, peak = time.perf_counter(), 0
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        peak = max(peak, status_bytes("RssAnon", child.pid))
        time.sleep(0.01)
    assert ended[1] == 0, command
    return time.perf_counter() - start, ended[2].ru_utime + ended[2].ru_stime, peak


def run_all(store: Path, count: int) -> dict[str, tuple[float, float, int]]:
    def cli(*words: str) -> tuple[float, float, int]:
        return measure(["tensorwell", "--store", store, *words])

    def reading(*words: str) -> tuple[float, float, int]:
        seconds, cpu, peaks = zip(*(cli(*words) for _ in range(RUNS)), strict=True)
        return statistics.median(seconds), statistics.median(cpu), max(peaks)

    found = {"put": measure(["build/release/fill_store", store, str(count)])}
    found["ls"] = reading("ls", URL)
    found["an epoch, exact shuffle"] = reading(*FEED)
    found["an epoch, by blocks"] = reading(*FEED, "--shuffle", "blocks")
    found["check"] = cli("check")
    found["compact, with nothing dead"] = cli("compact")
    (store / "catalog.db").unlink()
    found["check --repair, with no catalog"] = cli("check", "--repair")
    found["rm -r"] = cli("rm", "-r", URL)
    return found


def main() -> None:
    runs = []
    for count in COUNTS:
        with harness.scratch() as folder:
            runs.append(run_all(Path(folder) / "store", count))
    print(f"{'For each object':<34}" + "".join(f"{t:>26}" for t in ("µs", "µs of CPU", "bytes")))
    for name in runs[0]:
        cells = ""
        for column, scale in enumerate([1e6, 1e6, 1]):
            few, many = (run[name][column] * scale / n for run, n in zip(runs, COUNTS, strict=True))
            cells += f"{few:9.2f} to{many:7.2f} {many / few - 1:+6.0%}"
        print(f"{name:<34}{cells}")


if __name__ == "__main__":
    main()
