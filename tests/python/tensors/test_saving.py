"""Saves in the background, and saves that are killed, interrupted or refused."""

import itertools
import os
import queue
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from models import facts, load, model, seeded
from proxy import Reply, refusal
from support import own_mounts, python

import tensorwell as tw

LARGE = {"w": seeded("uint8", (40 * 2**20 + 5,))}


def test_the_values_are_those_at_the_call_and_saves_keep_their_order(place):
    tensors, futures = model(), []
    for step in range(7):
        tensors["embed"][:], tensors["step"][...] = step, step
        futures.append(tw.async_save(tensors, f"{place}/{step % 2}", {"step": str(step)}))
        tensors["embed"][:] = -1
    assert not futures[-1].cancel()
    tw.save({"last": np.ones(1)}, f"{place}/0")
    assert [future.result() for future in futures] == [None] * 7
    assert list(load(f"{place}/0")) == ["last"]
    saved = load(f"{place}/1")
    assert (saved["embed"] == 5).all()
    assert (saved["step"], tw.describe(f"{place}/1")["metadata"]) == (5, {"step": "5"})


def test_a_save_stays_in_the_folder_that_it_began_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    futures = [tw.async_save(LARGE, name) for name in "ab"]
    monkeypatch.chdir(tmp_path.parent)
    assert [future.exception() for future in futures] == [None, None]
    assert facts(load(tmp_path / "b")) == facts(LARGE)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("", 1),
        ("del future", 1),
        ("sys.exit(3)", 3),
        ("assert isinstance(future.exception(), FileNotFoundError)", 0),
        ("future.add_done_callback(lambda done: done.exception())", 0),
        ("future.exception(); atexit.register(tw.async_save, w, 'absent/late')", 1),
    ],
)
def test_the_exit_waits_and_loses_no_failure(tmp_path, ending, status):
    code = f"""if True:
        import atexit, sys, numpy as np, tensorwell as tw
        w = {{"w": np.ones(2**22)}}
        tw.async_save(w, "good")
        future = tw.async_save(w, "absent/bad")
        {ending}"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == status, done.stderr
    assert "absent/bad: cannot create the file: No such file" in done.stderr
    assert ("unnoticed" in done.stderr) == (status != 0)
    assert load(tmp_path / "good")["w"].sum() == 2**22


def test_a_forked_child_saves_and_loads(tmp_path):
    code = """if True:
        import os, sys, numpy as np, tensorwell as tw
        def job(name):
            tw.async_save({"w": np.arange(2**21)}, name, store=sys.argv[1]).result()
            return tw.load(name, "cpu", None, "numpy", sys.argv[1])["w"][-1] == 2**21 - 1
        assert job("tw://b/parent")
        if os.fork() == 0:
            sys.exit(not job("tw://b/child"))
        assert os.wait()[1] == 0 and job("tw://b/parent")"""
    python(code, tmp_path / "store")


SAVER = """
import itertools, sys, numpy as np, tensorwell as tw
for step in itertools.count(int(sys.argv[2])):
    tensors = {name: np.full(5 * 2**19 + 1, step, "int32") for name in "ab"}
    tw.async_save(tensors, sys.argv[1]).result() if step % 2 else tw.save(tensors, sys.argv[1])
    print(step, flush=True)
"""


def values_in(url):
    return np.unique(np.concatenate(list(load(url).values()))).tolist()


def values_after_a_kill(url):
    """A server finishes a request that it has received, so one more version may land mid-load."""
    try:
        return values_in(url)
    except OSError as error:
        if not url.startswith("s3://") or "has changed since it was listed" not in str(error):
            raise
    return values_in(url)


def test_a_kill_leaves_a_whole_version(place, tmp_path):
    generator, url = random.Random(5), f"{place}/m.safetensors"
    for first in range(0, 5000, 1000):
        command = [sys.executable, "-c", SAVER, url, str(first)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as saver:
            lines = [saver.stdout.readline()]
            time.sleep(generator.uniform(0, 0.15))
            saver.kill()
            acknowledged = int([*lines, *saver.stdout][-1])
        assert values_after_a_kill(url) in ([acknowledged], [acknowledged + 1])
    # Only a kill between the file's link and its rename leaves anything, and that is whole.
    assert all(len(load(file)) == 2 for file in tmp_path.glob("place/.*"))


@pytest.mark.parametrize("url", ["m.safetensors", "tw://b/m"])
def test_a_full_disk(tmp_path, url):
    code = """if True:
        import os, subprocess, sys, numpy as np, pytest, tensorwell as tw
        _, disk, url = sys.argv
        subprocess.check_call(["mount", "-t", "tmpfs", "-o", "size=100m", "none", disk])
        os.chdir(disk)
        tw.save({"old": np.ones(9)}, url, store="store")
        names, free = os.listdir(), os.statvfs(disk).f_bfree
        large = {"new": np.ones(2**24)}
        with pytest.raises(OSError, match=f"{url}: .*No space left"):
            tw.save(large, url, store="store")
        with pytest.raises(OSError, match=f"{url}: .*No space left"):
            tw.async_save(large, url, store="store").result()
        assert list(tw.describe(url, store="store")["tensors"]) == ["old"]
        assert os.listdir() == names and os.statvfs(disk).f_bfree > free - 100
        tw.save({"next": np.ones(2**20)}, url, store="store")"""
    python(code, tmp_path, url, wrapper=own_mounts())


def test_s3_gets_the_same_bytes(remote, tmp_path):
    s3 = remote.server.client()
    for name, tensors in {"small": {"w": np.ones(3)}, "large": LARGE}.items():
        tw.save(tensors, f"s3://data/saved/{name} +%é")
        tw.save(tensors, tmp_path / name)
        stored = s3.get_object(Bucket="data", Key=f"saved/{name} +%é")["Body"].read()
        assert stored == (tmp_path / name).read_bytes()
        assert facts(load(f"s3://data/saved/{name} +%é")) == facts(tensors)
    for tensors in {"w": np.ones(3)}, LARGE:
        with pytest.raises(FileNotFoundError, match="s3://absent/m: no such bucket"):
            tw.save(tensors, "s3://absent/m")


def completes(request):
    return request.command == "POST" and "uploadId" in request.query()


def uploads(server):
    return server.client().list_multipart_uploads(Bucket="data").get("Uploads", [])


@pytest.mark.parametrize("reads_before", [0, 1])
def test_a_killed_save_that_the_server_finishes_during_a_load(served, proxy, reads_before):
    url, port = f"s3://data/saved/late-{reads_before}", served.server.port
    tw.save({"a": np.full(9 * 2**19, -1, "int32")}, url)
    held, reads = queue.Queue(), itertools.count()
    over = threading.Event()

    def answer(request):
        if completes(request):
            held.put(request)
            over.wait(60)
            return refusal(500, "InternalError")
        if "If-Match" in request.headers and next(reads) == reads_before:
            assert completion.forward(port).status == 200
        return request.forward(port)

    proxy(answer=answer)
    with subprocess.Popen([sys.executable, "-c", SAVER, url, "0"]) as saver:
        try:
            completion = held.get(timeout=60)
        finally:
            saver.kill()
    over.set()
    with pytest.raises(OSError, match="has changed since it was listed"):
        values_in(url)
    assert values_in(url) == [0]


def test_an_upload_outlasts_faults(remote, proxy):
    seen = set()

    def answer(request):
        first = (request.command, request.path) not in seen
        seen.add((request.command, request.path))
        part = request.query().get("partNumber")
        if first and part == "1":
            return refusal(503, "SlowDown")
        if first and part == "2":
            request.body = b"x" + request.body[1:]
        reply = request.forward(remote.server.port)
        reply.fault = "cut" if first and completes(request) else ""
        return reply

    proxy(answer=answer)
    tw.save(LARGE, "s3://data/saved/faults")
    assert facts(load("s3://data/saved/faults")) == facts(LARGE)
    assert uploads(remote.server) == []


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(200, b" \n" + refusal(200, "InternalError").body), "2 attempts.*InternalError"),
        (refusal(200, "AccessDenied"), "AccessDenied"),
        (Reply(200, b"   "), "does not confirm"),
        (refusal(404, "NoSuchUpload"), "dropped the upload"),
        (refusal(507, "InsufficientStorage"), "no space left"),
    ],
)
def test_an_upload_that_does_not_complete_is_a_failure(served, proxy, monkeypatch, reply, words):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    old = {"w": LARGE["w"] ^ 1}
    tw.save(old, "s3://data/saved/late")
    proxy(answer=lambda r: reply if completes(r) else r.forward(served.server.port))
    with pytest.raises(OSError, match=f"s3://data/saved/late: .*{words}"):
        tw.save(LARGE, "s3://data/saved/late")
    assert facts(load("s3://data/saved/late")) == facts(old)
    assert uploads(served.server) == []


def test_ctrl_c_ends_a_save(served, proxy):
    tw.save(LARGE, "s3://data/saved/interrupted")
    release, asked = threading.Event(), threading.Lock()

    def answer(request):
        if request.command == "PUT":
            if asked.acquire(blocking=False):
                os.kill(os.getpid(), signal.SIGINT)
            release.wait(30)
            return refusal(503, "SlowDown")
        return request.forward(served.server.port)

    proxy(answer=answer)
    with pytest.raises(KeyboardInterrupt):
        tw.save({"w": LARGE["w"][1:]}, "s3://data/saved/interrupted")
    assert uploads(served.server) == []
    release.set()
    assert facts(load("s3://data/saved/interrupted")) == facts(LARGE)
