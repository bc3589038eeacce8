"""The layers of the source: who may use whom.

A module is a C file with the header of the same name. It uses another if it includes that one's
header, or links to one of its symbols.
"""

import graphlib
import itertools
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from release import header_text
from support import ROOT

SOURCE = ROOT / "src"

# For `src` and each folder with sub-folders, its parts, the lowest row first. A part may use only
# parts on lower rows. Files that lie beside the sub-folders are what the parts share, or what puts
# them together.
ROWS = {
    ".": [
        ["base"],
        ["gpu", "rdma", "s3"],
        ["store"],
        ["source"],
        ["transfer"],
        ["feed", "tensors", "copy", "server", "record"],
        ["measure", "fleet"],
        ["cli"],
    ],
    "s3": [["protocol"], ["credentials", "cache"], ["client"]],
    "store": [["format"], ["catalog"], ["read"], ["local", "shared"], ["write"], ["maintenance"]],
    "transfer": [["paths"]],
    "feed": [
        ["order", "media"],
        ["formats"],
        ["readers"],
        ["scan"],
        ["decoders", "tokens"],
        ["mix", "prepare"],
    ],
    "server": [["auth"], ["http"], ["rdma"], ["ops"], ["admin"]],
    "measure": [["mark", "doctor", "replay"]],
    "fleet": [["input"], ["stats"], ["contract"], ["report"]],
}


def module_of(path):
    return path.relative_to(SOURCE).with_suffix("")


@pytest.fixture(scope="module")
def uses():
    """For each module, the others that it uses, and one reason for each."""
    found, homes, needs = defaultdict(dict), {}, []
    for path in SOURCE.rglob("*.[ch]"):
        for header in re.findall(r'#include "(.+)"', path.read_text()):
            found[module_of(path)][Path(header).with_suffix("")] = f"includes {header}"
    objects = {
        str(built): module_of(path)
        for path in SOURCE.rglob("*.c")
        for built in ROOT.glob(f"build/release/CMakeFiles/*.dir/{path.relative_to(ROOT)}.o")
    }
    assert len(set(objects.values())) == len(list(SOURCE.rglob("*.c"))), "run `make` first"
    for line in subprocess.check_output(["nm", "-gAP", *objects], text=True).splitlines():
        built, _, rest = line.rpartition(": ")
        symbol, kind, *_ = rest.split()
        if kind == "U":
            needs.append((objects[built], symbol))
        else:
            homes[symbol] = objects[built]
    for module, symbol in needs:
        if symbol in homes:
            found[module][homes[symbol]] = f"calls {symbol}"
    for module, used in found.items():
        used.pop(module, None)
    return found


def test_every_folder_has_a_row():
    listed = {Path(folder, part) for folder, rows in ROWS.items() for row in rows for part in row}
    assert {module_of(path).parent for path in SOURCE.rglob("*.[ch]")} <= listed


def test_folders_use_only_lower_rows(uses):
    row_of = {
        Path(folder, part): number
        for folder, rows in ROWS.items()
        for number, row in enumerate(rows)
        for part in row
    }
    upward = [
        f"{module} {reason} of {other}"
        for module, used in uses.items()
        for other, reason in used.items()
        for ours in module.parents
        for theirs in other.parents
        if ours != theirs and ours.parent == theirs.parent and ours.name and theirs.name
        if row_of[theirs] >= row_of[ours]
    ]
    assert not upward, "\n".join(sorted(upward))


def test_no_modules_use_each_other_in_a_circle(uses):
    graph, circles = {module: set(used) for module, used in uses.items()}, []
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            break
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            steps = itertools.pairwise(circle)
            circles.append(", ".join(f"{one} {uses[one][other]}" for one, other in steps))
            graph[circle[-2]].remove(circle[-1])
    assert not circles, "\n".join(circles)


def test_the_python_binding_uses_only_the_public_header():
    for path in (ROOT / "python/native").iterdir():
        for header in re.findall(r'#include "(.+)"', path.read_text()):
            assert (path.parent / header).exists(), f"{path.name} includes {header}"


def test_the_python_binding_calls_only_public_functions_and_exports_them_all():
    def symbols(option, *files):
        return set(subprocess.check_output(["nm", "-gj", option, *files], text=True).split())

    build = ROOT / "build/release"
    header = header_text()
    public = set(re.findall(r"^TW_API [^(]*\b(tw_\w+)\(", header, re.MULTILINE))
    binding = [
        build / f"CMakeFiles/native.dir/python/native/{path.name}.o"
        for path in (ROOT / "python/native").glob("*.c")
    ]
    library = symbols("--defined-only", *build.glob("CMakeFiles/core.dir/src/**/*.o"))
    called = symbols("--undefined-only", *binding) & library
    assert "tw_version" in called
    assert called - public == set()
    assert public - symbols("--dynamic", build / "_native.abi3.so") == set()
