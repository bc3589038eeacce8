"""The manual's pages, and what their examples take for granted."""

import re
import shutil

import numpy as np
from image_files import encode, scene
from support import ROOT, plain_server, write_tree

import tensorwell as tw

PAGES = {path: path.read_text() for path in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]}


def blocks(language):
    """But for the tutorial's, which build on each other, and have a test of their own."""
    texts = (text for path, text in PAGES.items() if path.name != "first-steps.md")
    found = (re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL) for text in texts)
    return [block for page in found for block in page]


def needs_more(code):
    """PyTorch and a model, an RDMA card, or the Hub."""
    return any(word in code for word in ("torch", "model.", "rdma", "hf://"))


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
