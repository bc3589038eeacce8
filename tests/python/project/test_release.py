"""Programs written against a release keep working; and each guard notices a planted break."""

import json
import re
import subprocess

import pytest
import release as guard
from release_python import json_facts, module_facts, package_facts
from support import SANITIZED, write_tree

import tensorwell as tw

each_release = pytest.mark.parametrize("release", guard.RELEASES, ids=lambda folder: folder.name)


def promise(folder, facts):
    (folder / "facts").write_text("\n".join(facts))
    return lambda later: "\n".join(guard.broken_promises(folder, "facts", later))


def test_the_first_release_is_described_with_no_path_of_a_machine():
    files = list(guard.RELEASES[0].iterdir())
    assert (guard.RELEASES[0].name, len(files)) == ("0.1.0", 6)
    assert not [
        file for file in files if "/" in file.read_text().replace("/>", "").replace("</", "")
    ]


@each_release
def test_the_library(release, tmp_path):
    assert guard.library_breaks(release, tmp_path) == ""
    assert guard.broken_promises(release, "header.txt", guard.header_facts()) == []


@each_release
def test_the_python_package(release, tmp_path):
    assert guard.broken_promises(release, "python.txt", package_facts(tmp_path)) == []


@each_release
def test_the_flags(release):
    assert guard.broken_promises(release, "flags.txt", guard.flag_facts()) == []


@each_release
def test_the_json_fields(release, tmp_path):
    assert guard.broken_promises(release, "json.txt", guard.output_facts(tmp_path)) == []


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("} tw_store_options;", "char *more; } tw_store_options;", None),
        ("} tw_status;", "TW_MORE = 99 } tw_status;", None),
        ("typedef enum tw_path", "TW_API int tw_more(void); typedef enum tw_path", None),
        ("tw_batch_retain", "tw_batch_keep", "Removed function"),
        ("int timeout_ms", "long timeout_ms", "tw_loader_next"),
        ("int timeout_ms", "int timeout_ms, int more", "tw_loader_next"),
        ("uint64_t tw_object_size", "uint32_t tw_object_size", "tw_object_size"),
        ("typedef bool tw_list_fn(", "typedef bool tw_list_fn(int more, ", "tw_list"),
        ("bool write;", "bool before; bool write;", "offset changed"),
        ("uint64_t seed;", "double seed;", "seed"),
        ("uint64_t *epoch,", "uint64_t epoch,", "tw_loader_load_state"),
        ("bool no_flip;", "", "no_flip"),
        ("bool no_flip;", "bool renamed;", "tw_images_options.no_flip"),
        ("} tw_range;", "long more; } tw_range;", "size changed"),
        ("TW_SHUFFLE_NONE = 2", "TW_SHUFFLE_NONE = 3", "TW_SHUFFLE_NONE"),
        ("TW_KEY_BYTES 4096", "TW_KEY_BYTES 8192", "TW_KEY_BYTES is 4096"),
    ],
)
def test_a_change_to_the_header(tmp_path, old, new, complaint):
    """This library has empty functions, in another file, and other things behind its handles."""
    header = guard.header_text()
    assert old in header
    header = header.replace(old, new)
    write_tree(tmp_path, {"include/tensorwell.h": header.encode()})
    functions = re.findall(r"(?<!#define )TW_API [^;]*", header)
    source = ['#include "include/tensorwell.h"', "struct tw_store { struct moved { int a; } b; };"]
    (tmp_path / "all.c").write_text("\n".join(source + [f"{f} {{}}" for f in functions]))
    command = "cc -g -w -shared -Wl,-soname,libtensorwell.so.0 -o library.so all.c"
    subprocess.check_call(command.split(), cwd=tmp_path)
    release, headers = guard.RELEASES[0], tmp_path / "include"
    said = guard.library_breaks(release, tmp_path, tmp_path / "library.so", headers)
    said += "".join(guard.broken_promises(release, "header.txt", guard.header_facts(headers)))
    assert complaint in said if complaint else said == ""


@pytest.mark.parametrize(
    ("changed", "complaint"),
    [
        (lambda url, device="cpu", more=1, *, names=None, other=2: 0, None),
        (lambda url=None, device="cpu", names=None: 0, None),
        (lambda address, device="cpu", *, names=None: 0, "takes url by name"),
        (lambda url, more=1, device="cpu", *, names=None: 0, "takes device at 1"),
        (lambda url, *, device="cpu", names=None: 0, "takes device at 1"),
        (lambda url, device="cuda", *, names=None: 0, "defaults device to 'cpu'"),
        (lambda url, device="cpu": 0, "takes names by name"),
        (lambda url, device="cpu", *, names=None, more: 0, "requires more"),
        (7, "can be called"),
    ],
)
@pytest.mark.parametrize("is_method", [False, True])
def test_a_change_to_a_signature(tmp_path, monkeypatch, changed, complaint, is_method):
    def facts_with(function):
        if is_method:
            monkeypatch.setattr(tw.Loader, "stats", staticmethod(function))
        else:
            monkeypatch.setattr(tw, "load", function)
        return module_facts(tw)

    check = promise(tmp_path, facts_with(lambda url, device="cpu", *, names=None: 0))
    said = check(facts_with(changed))
    assert complaint in said if complaint else said == ""


def test_a_removed_python_name(tmp_path, monkeypatch):
    monkeypatch.setattr(tw, "__all__", [name for name in tw.__all__ if name != "async_save"])
    monkeypatch.delattr(tw.Loader, "set_epoch")
    said = guard.broken_promises(guard.RELEASES[0], "python.txt", package_facts(tmp_path))
    for name in "async_save", "Loader.set_epoch":
        assert f"not true any more: tensorwell.{name} exists" in said


def test_a_changed_flag_or_command(tmp_path):
    edits = "s/--epochs=/--passes=/; s/--repair]/--repair=HOW]/; s/-r, /-R, /; /^  compact /d"
    (tmp_path / "changed").write_text(f'#!/bin/sh\n"{SANITIZED}" "$@" | sed "{edits}"\n')
    (tmp_path / "changed").chmod(0o755)
    facts = guard.flag_facts(tmp_path / "changed")
    said = guard.broken_promises(guard.RELEASES[0], "flags.txt", facts)
    for fact in (
        "feed takes --epochs =VALUE",
        "check takes --repair alone",
        "rm takes -r for --recursive",
        "compact exists",
    ):
        assert f"not true any more: tensorwell {fact}" in said


@pytest.mark.parametrize(
    ("later", "complaint"),
    [
        ('{"rows": [{"size": 1.5, "more": 1}], "note": "text", "new": 1}', ""),
        ('{"rows": [{"size": null}], "note": null}', ""),
        ('{"rows": [{"bytes": 1}], "note": null}', "not true any more: $.rows[].size is number"),
        ('{"rows": [{"size": "1"}], "note": null}', "not true any more: $.rows[].size is number"),
        ('{"rows": [{"size": 1}]}', "not true any more: $.note is null"),
    ],
)
def test_a_change_to_json(tmp_path, later, complaint):
    check = promise(tmp_path, json_facts("$", {"rows": [{"size": 1}], "note": None}))
    assert check(json_facts("$", json.loads(later))) == complaint
