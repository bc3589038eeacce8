"""The manual's examples run, and what it points to is there."""

import functools
import re
import runpy
import shutil
import subprocess

import numpy as np
import pytest
from pictures import encode, scene
from support import ROOT, plain_server, write_tree

import tensorwell as tw

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}

# These need PyTorch and a model, or a card. The tests of those features cover them.
OTHERS = ("torch", "model.", "rdma")


def blocks(language):
    found = (re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL) for text in PAGES.values())
    return [block for page in found for block in page]


@pytest.fixture
def newcomer(store, tmp_path, monkeypatch):
    """A folder with the data that the examples speak of, and the README's own import."""
    photos = {f"{name}/{i}.jpg": encode(scene(i, 90, 70)) for name in "ab" for i in range(2)}
    write_tree(tmp_path / "photos/train", photos)
    store.put({f"tw://data/{s}/{key}": photos[key] for s in ("train", "val") for key in photos})
    (tmp_path / "llama").mkdir()
    tw.save({"lm_head.weight": np.ones((4, 4))}, tmp_path / "llama/model.safetensors")
    shutil.copytree(ROOT / "examples/fleet", tmp_path / "examples/fleet")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORWELL_STORE", str(store.folder))
    with plain_server(store, monkeypatch):
        yield


def test_the_examples_run(newcomer, store, monkeypatch):
    readme = re.findall(r"```sh\n(.*?)```", PAGES[ROOT / "README.md"], re.DOTALL)
    commands = re.findall(r"^(?:cd|tensorwell (?!serve|replay)).*", "".join(readme), re.MULTILINE)
    said = subprocess.check_output(["sh", "-ec", "\n".join(commands)], text=True)
    assert "4 imported" in said and "samples/s" in said and "pass" in said.lower()

    for name in "Loader", "load":
        on_cpu = functools.partial(getattr(tw, name), device="cpu", framework="numpy")
        monkeypatch.setattr(tw, name, on_cpu)
    runnable = [code for code in blocks("python") if not any(word in code for word in OTHERS)]
    assert len(runnable) >= 4
    for code in runnable:
        if "fields=" in code:
            store.run("rm", "-r", "tw://photos/train/")
            store.put({"tw://photos/train/0.jpg": encode(scene(0)), "tw://photos/train/0.txt": b""})
            store.put({"tw://photos/train/0.cls": b"7"})
        exec(code, {"tw": tw})


def test_the_commands_have_the_options_that_the_examples_use(store):
    text = "".join(blocks("sh")).replace("\\\n", " ")
    for command, rest in re.findall(r"tensorwell ([a-z]+) (.*)", text):
        known = store.run(command, "--help").stdout.decode()
        assert all(option in known for option in re.findall(r"--[a-z-]+", rest)), (command, rest)


def test_the_packages_to_install_are_those_that_make_installs():
    listed = re.search(r"recommends (.*?)```", PAGES[ROOT / "docs/install.md"], re.DOTALL)[1]
    script = (ROOT / "tools/setup.sh").read_text()
    installed = re.search(r"build\)\s+system\+=\((.*?)\)", script, re.DOTALL)[1]
    assert listed.replace("\\", "").split() == installed.split()


def test_each_link_leads_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            headings = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert path.exists() and (not anchor or anchor in anchors), (page.name, target, anchor)
    assert all(f"docs/{p.name}" in PAGES[ROOT / "README.md"] for p in (ROOT / "docs").iterdir())


def test_the_simulated_records_are_what_their_script_writes(tmp_path):
    runpy.run_path(shutil.copy(ROOT / "examples/fleet/simulate.py", tmp_path), run_name="__main__")
    for name in "simulated.jsonl", "new-machine.jsonl":
        assert (tmp_path / name).read_text() == (ROOT / "examples/fleet" / name).read_text()


def test_the_chart_shows_the_readmes_figures():
    draw = runpy.run_path(ROOT / "bench/chart.py")["draw"]
    assert draw(PAGES[ROOT / "README.md"]) == (ROOT / "docs/ratios.svg").read_text()
