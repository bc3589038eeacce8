"""The manual's examples run, and what it points to is there."""

import functools
import re
import runpy
import shutil
import subprocess

import manual
import pytest
from image_files import encode, scene
from manual import PAGES, blocks
from support import ROOT

import tensorwell as tw

newcomer = pytest.fixture(manual.newcomer)


def test_the_examples_run(newcomer, store, monkeypatch):
    readme = re.findall(r"```sh\n(.*?)```", PAGES[ROOT / "README.md"], re.DOTALL)
    commands = re.findall(r"^(?:cd|tensorwell (?!serve|replay)).*", "".join(readme), re.MULTILINE)
    said = subprocess.check_output(["sh", "-ec", "\n".join(commands)], text=True)
    assert "4 imported" in said and "samples/s" in said and "pass" in said.lower()

    for name in "Loader", "load":
        on_cpu = functools.partial(getattr(tw, name), device="cpu", framework="numpy")
        monkeypatch.setattr(tw, name, on_cpu)
    runnable = [code for code in blocks("python") if not manual.needs_more(code)]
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
    listed = re.search(r"recommends (.*?)```", PAGES[ROOT / "docs/guides/install.md"], re.DOTALL)[1]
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
    pages = (page.relative_to(ROOT) for page in (ROOT / "docs").rglob("*.*"))
    assert all(str(page) in PAGES[ROOT / "README.md"] for page in pages)


def test_the_simulated_records_are_what_their_script_writes(tmp_path):
    runpy.run_path(shutil.copy(ROOT / "examples/fleet/simulate.py", tmp_path), run_name="__main__")
    for name in "simulated.jsonl", "new-machine.jsonl":
        assert (tmp_path / name).read_text() == (ROOT / "examples/fleet" / name).read_text()


def test_the_chart_shows_the_readmes_figures():
    draw = runpy.run_path(ROOT / "bench/chart.py")["draw"]
    assert draw(PAGES[ROOT / "README.md"]) == (ROOT / "docs/ratios.svg").read_text()


def test_the_python_reference_is_what_the_docstrings_say():
    page = runpy.run_path(ROOT / "tools/python_reference.py")["page"]()
    assert page == PAGES[ROOT / "docs/reference/python.md"], "run `make docs`"
    assert all(f"### `tensorwell.{name}`" in page for name in tw.__all__)


def test_the_list_of_variables_has_all_that_the_source_names():
    listed = PAGES[ROOT / "docs/reference/environment.md"]
    sources = [*(ROOT / "src").rglob("*.c"), *(ROOT / "python").rglob("*.py")]
    text = "".join(path.read_text() for path in sources)
    named = set(re.findall(r'"((?:TENSORWELL|AWS|SLURM)_\w*[A-Z])"', text))
    assert len(named) > 40
    assert [name for name in named if f"`{name}`" not in listed] == []
