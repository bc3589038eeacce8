"""Runs the benchmarks' work with two builds, in turns. See docs/reference/benchmarks.md.

A build is a folder that holds the package `tensorwell`: a checkout's `python/` after `make`, or
the target of `pip install --target`.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import harness


def works(device: str) -> dict:
    """Each takes a folder for the data that both builds share and one of the build's own, and
    yields names with rates."""
    return importlib.import_module(f"compare_{device}").WORKS


def run_turn(device: str, work: str, build: Path, common: Path, own: Path) -> dict[str, float]:
    variables = {"PYTHONPATH": str(build), "PATH": f"{build}/tensorwell:{os.environ['PATH']}"}
    command = [sys.executable, __file__, "--turn", device, work, build, common, own]
    return json.loads(subprocess.check_output(command, env=os.environ | variables).splitlines()[-1])


def turn(device: str, work: str, build: str, common: str, own: str) -> None:
    assert Path(importlib.import_module("tensorwell").__file__).parents[1] == Path(build)
    Path(own).mkdir(exist_ok=True)
    print(json.dumps(dict(works(device)[work](Path(common), Path(own)))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", nargs=2, type=Path, metavar="BUILD", help="the old, then the new")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--work", nargs="+", help="by default, all")
    parser.add_argument("--turns", type=int, default=5)
    given = parser.parse_args()
    sys.path.insert(1, str(given.builds[1]))
    print(f"{'Rate, and its range':<44}{'old':>22}{'new':>22}{'new / old':>11}")
    with harness.scratch() as name:
        for work in given.work or works(given.device):
            rates = defaultdict(lambda: ([], []))
            for number in range(given.turns):
                # Going first can help or harm, so the builds swap places.
                for side in (0, 1) if number % 2 else (1, 0):
                    places = given.builds[side].resolve(), Path(name), Path(name, f"{work}{side}")
                    for figure, rate in run_turn(given.device, work, *places).items():
                        rates[figure][side].append(rate)
            for figure, sides in rates.items():
                old, new = map(statistics.median, sides)
                cells = (
                    f"{m:.4g} ({(max(s) - min(s)) / m:.0%})"
                    for m, s in zip((old, new), sides, strict=True)
                )
                print(
                    f"{figure:<44}{next(cells):>22}{next(cells):>22}{new / old:>11.3f}", flush=True
                )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--turn"]:
        turn(*sys.argv[2:])
    else:
        main()
