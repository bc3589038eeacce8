"""Describes what a release promises, and compares this checkout with that.

A description is a folder in tests/releases. library.abi is abidw's account of the public header.
The other files hold facts, one to a line. Each must stay true, and more may be added. A fact with
the word "requires" is a demand on the user, and works the other way round: it may go, and none may
be added to what was there.

To describe a new release, build it with `make test`, and run:

    tools/with_cpu_torch.sh tests/python/release.py tests/releases/VERSION
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from fake_card import FakeCard
from fake_machine import FakeMachine
from llm_server import LlmServer
from release_python import checkpoint_facts, json_facts, package_facts
from support import ROOT, SANITIZED, write_tree

RELEASES = sorted((ROOT / "tests/releases").glob("*"))
LIBRARY = ROOT / "build/release/libtensorwell.so"
HEADERS = ROOT / "include/tensorwell"

# Programs lay these out in arrays, or hold them with no `struct_size`, so they cannot grow.
FIXED_STRUCTS = {"tw_error", "tw_field", "tw_range", "tw_tensor", "tw_tensor_part"}


def broken_promises(release, file, facts):
    promised = set((release / file).read_text().splitlines())
    gone = {fact for fact in promised - facts if " requires " not in fact}
    # Whether a field is null depends on the machine, so that fits any type.
    fields = {fact.rpartition(" is ")[0] for fact in facts if " is " in fact}
    for fact in list(gone):
        field, _, was = fact.rpartition(" is ")
        if field in fields and (was == "null" or f"{field} is null" in facts):
            gone.remove(fact)
    demands = {
        fact
        for fact in facts - promised
        if " requires " in fact and f"{fact.partition(' requires ')[0]} can be called" in promised
    }
    return sorted({f"not true any more: {fact}" for fact in gone} | {f"new: {d}" for d in demands})


# ---- The C library ----


def describe_library(library=LIBRARY, headers=HEADERS):
    options = """--no-corpus-path --no-comp-dir-path --no-show-locs --no-architecture
        --no-elf-needed --no-parameter-names --type-id-style hash --drop-private-types
        --exported-interfaces-only"""
    text = subprocess.check_output(["abidw", *options.split(), "--headers-dir", headers, library])
    corpus = ElementTree.fromstring(text)
    # Which source file defines a function is private, and so is what lies behind a handle.
    header = "".join(path.read_text() for path in headers.glob("*.h"))
    merged = {}
    for unit in corpus.findall("abi-instr"):
        corpus.remove(unit)
        for element in unit:
            name = element.get("name")
            if element.tag == "function-decl" and not element.get("elf-symbol-id"):
                continue  # only a caller's view of it
            if element.tag == "class-decl" and not re.search(rf"struct {name}\s*{{", header):
                element[:] = []
                element.attrib.pop("size-in-bits", None)
                element.set("is-declaration-only", "yes")
            merged.setdefault(element.get("id") or name, element)
    unit = ElementTree.SubElement(corpus, "abi-instr", {"address-size": "64", "path": "public"})
    unit.extend(merged.values())
    return corpus


def write_library(corpus, path):
    ElementTree.indent(corpus, " ")
    path.write_text(ElementTree.tostring(corpus, "unicode").replace('"', "'") + "\n")


def library_breaks(release, work, library=LIBRARY, headers=HEADERS):
    """abidiff's report, or nothing.

    abidiff's own way to allow new fields hides other changes to the same struct too. So the fields
    past the released ones are cut off first, and then every change counts.
    """
    corpus = describe_library(library, headers)
    for old in ElementTree.parse(release / "library.abi").iterfind(".//class-decl[@size-in-bits]"):
        new = corpus.find(f".//class-decl[@name='{old.get('name')}'][@size-in-bits]")
        if new is not None and len(new) > len(old) and old.get("name") not in FIXED_STRUCTS:
            del new[len(old) :]
            new.set("size-in-bits", old.get("size-in-bits"))
    # A new enumerator likewise makes abidiff call other changes beside it harmless.
    for old in ElementTree.parse(release / "library.abi").iterfind(".//enum-decl"):
        names = {item.get("name") for item in old.iterfind("enumerator")}
        for new in corpus.iterfind(f".//enum-decl[@name='{old.get('name')}']"):
            for item in new.findall("enumerator"):
                if item.get("name") not in names:
                    new.remove(item)
    write_library(corpus, work / "library.abi")
    command = ["abidiff", "--no-default-suppression", "--no-added-syms"]
    done = subprocess.run(
        [*command, release / "library.abi", work / "library.abi"], capture_output=True, text=True
    )
    return f"status {done.returncode}\n{done.stdout}{done.stderr}" if done.returncode else ""


def header_text(headers=HEADERS):
    """tensorwell.h as one text, with the headers that it includes in their places."""
    seen = set()

    def expanded(name):
        if name in seen:
            return ""
        seen.add(name)
        text = (headers / name).read_text()
        return re.sub(r'#include "(.+)"', lambda found: expanded(found[1]), text)

    return expanded("tensorwell.h")


def header_facts(headers=HEADERS):
    """What source code depends on, and abidiff cannot see or calls harmless."""
    text = re.sub(r"/\*.*?\*/", "", header_text(headers), flags=re.DOTALL)
    facts = {f"{name} is {n}" for name, n in re.findall(r"#define (TW_\w+) (\d+)", text)}
    facts |= {f"{name} exists" for name in re.findall(r"\b(?:tw|TW)_\w+", text)}
    for name, body in re.findall(r"struct (\w+) {(.*?)}", text, re.DOTALL):
        fields = re.findall(r"(\w+)(?:\[.*\]|\)\(.*\))?;", body)
        facts |= {f"{name}.{field} is at {place}" for place, field in enumerate(fields)}
    return facts


# ---- The command line ----


def flag_facts(program=SANITIZED):
    def ask(*words):
        return subprocess.check_output([program, *words], text=True)

    facts = set()
    listed = ask("--help").partition("Commands:\n")[2].partition("\n\n")[0]
    for command in [], *([name] for name in re.findall(r"^  (\w+)", listed, re.MULTILINE)):
        name, usage = " ".join(["tensorwell", *command]), ask(*command, "--usage")
        facts.add(f"{name} exists")
        for flag, value in re.findall(r"\[(--[\w-]+)(=|\[=|)", usage):
            ways = {"": ["alone"], "=": ["=VALUE", "VALUE"], "[=": ["alone", "=VALUE"]}[value]
            facts |= {f"{name} takes {flag} {way}" for way in ways}
        for short, flag in re.findall(
            r"^ +(-\S), (--[\w-]+)", ask(*command, "--help"), re.MULTILINE
        ):
            facts.add(f"{name} takes {short} for {flag}")
    return facts


def _first_line(card, *words):
    with card.start(*words) as process:
        line = process.stdout.readline()
        process.terminate()
    return line


def _outputs(work):
    """Runs each command with --json, on stand-ins for the GPU, the machine and a model's server."""
    card, machine = FakeCard(work), FakeMachine(work / "root")
    files = write_tree(work / "files", {"cat/0.txt": b"a", "cat/1.txt": b"b"})
    fleet = shutil.copytree(ROOT / "examples/fleet", work / "fleet")
    priced = [fleet / "simulated.jsonl", "--prices", fleet / "prices.csv"]
    rental = ["--provider", "a", "--region", "b", "--instance-type", "c", "--price-per-hour", 2]

    def run(*words, status=0):
        return card.run(*words, "--json", status=status).stdout

    yield "import", run("import", files, "tw://data/")
    yield "export", run("export", "tw://data/", work / "exported")
    yield "ls", run("ls")
    yield "ls URL", run("ls", "tw://data/")
    yield "ls --folders", run("ls", "--folders", "tw://data/")
    yield "feed", run("feed", "tw://data/", "--device=cpu", "--step-time=0.001", *rental[-2:])
    yield "check", run("check", "--repair")
    yield "rm", run("rm", "tw://data/cat/0.txt")
    yield "compact", run("compact")
    yield "serve", _first_line(card, "serve", "--json", "--listen", "127.0.0.1:0")
    key = run("keys", "add", "--name", "a", "--read", "tw://data/", "--write", "tw://data/")
    yield "keys add", key
    yield "keys list", run("keys", "list")
    yield "keys remove", run("keys", "remove", json.loads(key)["access_key"])
    yield "mark", run("mark", "--size", 64, "--copy-size", "1MiB", *rental)
    yield "doctor", run("doctor", files, "--root", machine.root, *rental)
    with LlmServer() as server:
        yield "replay", server.replay("--slo", "ttft=1min,e2e=1min", *rental).stdout
    yield "fleet", run("fleet", *priced)
    yield "accept", run("accept", fleet / "contract.ini", *priced)
    alone = ["--machine", fleet / "new-machine.jsonl"]
    yield "accept --machine", run("accept", fleet / "contract.ini", *priced, *alone, status=1)


def output_facts(work):
    return set().union(
        *(json_facts(f"{name}: $", json.loads(text)) for name, text in _outputs(work))
    )


def main(folder):
    folder.mkdir(parents=True)
    write_library(describe_library(), folder / "library.abi")
    with tempfile.TemporaryDirectory() as work:
        files = {
            "header.txt": header_facts(),
            "flags.txt": flag_facts(),
            "json.txt": output_facts(Path(work)),
            "python.txt": package_facts(Path(work)),
            "checkpoint.txt": checkpoint_facts(),
        }
    for name, facts in files.items():
        (folder / name).write_text("".join(f"{fact}\n" for fact in sorted(facts)))


if __name__ == "__main__":
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "UCX_NET_DEVICES": "lo"}
    main(Path(sys.argv[1]))
