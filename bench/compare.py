"""Runs the benchmarks' work with two builds, side by side. See docs/reference/benchmarks.md.

A build is a folder that holds the package `tensorwell`: a checkout's `python/` after `make`, or
the target of `pip install --target`.

A shared machine's speed drifts within seconds. So each build has a process that stays open, the
two take turns at every single measurement, and the result is the median of the pairs' ratios.
"""

import argparse
import importlib
import json
import os
import random
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import harness


def works(device: str) -> dict:
    """Each takes a folder for the data that both builds share, and one of the build's own. It
    yields a name and a rate after each measurement."""
    return importlib.import_module(f"compare_{device}").WORKS


def serve(device: str, work: str, build: str, common: str, own: str) -> None:
    """Makes one measurement for each line of input."""
    assert Path(importlib.import_module("tensorwell").__file__).parents[1] == Path(build)
    Path(own).mkdir()
    results = works(device)[work](Path(common), Path(own))
    for _ in sys.stdin:
        print(json.dumps(next(results, None)), flush=True)


def measure(worker: subprocess.Popen) -> list | None:
    print(file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def pairs(device: str, work: str, builds: list[Path], folder: Path) -> Iterator[tuple]:
    """A name, the old build's rate, and the new build's."""
    with ExitStack() as stack:
        workers = []
        for build in builds:
            path = f"{build}/tensorwell:{os.environ['PATH']}"
            own = folder / os.urandom(4).hex()
            worker = subprocess.Popen(
                [sys.executable, __file__, "--serve", device, work, build, folder, own],
                env=os.environ | {"PYTHONPATH": str(build), "PATH": path},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            workers.append(stack.enter_context(worker))
        # The old build makes the data that both share, in a format that both can read.
        step = 1
        while True:
            old, new = [measure(worker) for worker in workers[::step]][::step]
            if old is None:
                return
            yield old[0], old[1], new[1]
            # Going first can help or harm, so chance decides.
            step = random.choice([1, -1])


def report(name: str, measured: list[tuple[float, float]]) -> None:
    old, new = map(statistics.median, zip(*measured, strict=True))
    low, ratio, high = statistics.quantiles([b / a for a, b in measured], method="inclusive")
    ratios = f"{ratio:.3f} ({low:.2f} to {high:.2f})"
    print(f"{name:<46}{old:>11.4g}{new:>11.4g}{len(measured):>7}  {ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", nargs=2, type=Path, metavar="BUILD", help="the old, then the new")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--work", nargs="+", help="by default, all")
    parser.add_argument("--rounds", type=int, default=1, help="each with new processes")
    given = parser.parse_args()
    builds = [build.resolve() for build in given.builds]
    sys.path.insert(1, str(builds[1]))
    print(f"{'Rate':<46}{'old':>11}{'new':>11}{'pairs':>7}  new / old (quartiles)")
    with harness.scratch() as folder:
        for work in given.work or works(given.device):
            measured = defaultdict(list)
            for _ in range(given.rounds):
                for name, *rates in pairs(given.device, work, builds, Path(folder)):
                    measured[name].append(rates)
            for name, rates in measured.items():
                report(name, rates)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*sys.argv[2:])
    else:
        main()
