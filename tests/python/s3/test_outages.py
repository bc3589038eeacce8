"""What a process keeps of S3 between calls, and how it waits out an outage."""

import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from outages import KINDS, OUTAGE_SECONDS, Unreliable, in_front_of
from proxy import Reply, refusal
from serving import eventually
from support import check_epoch, cpu_loader, plain_server, python, varied_files, write_tree
from test_credentials import as_json, sts

import tensorwell as tw

FILES = varied_files(60, largest=2**18)
SMALL = {"x": np.arange(9)}


def loaded(url):
    return tw.load(url, "cpu", framework="numpy")["x"]


@pytest.fixture
def plain(store, monkeypatch):
    store.put({f"tw://data/set/{key}": data for key, data in FILES.items()})
    with (
        plain_server(store, monkeypatch),
        closing(in_front_of(os.environ["AWS_ENDPOINT_URL"], monkeypatch)) as link,
    ):
        yield SimpleNamespace(link=link, root="s3://data", kind="plain")


@pytest.fixture
def in_store(plain, store, tmp_path, monkeypatch):
    store.address = "s3://data/store"
    monkeypatch.setenv("TENSORWELL_STORE", store.address)
    monkeypatch.setenv("TENSORWELL_CACHE_DIR", str(tmp_path / "importer"))
    store.run("import", write_tree(tmp_path / "files", FILES), "tw://data/set/")
    monkeypatch.setenv("TENSORWELL_CACHE_DIR", str(tmp_path / "cache"))
    return SimpleNamespace(link=plain.link, root="tw://data", kind="shared")


@pytest.fixture(params=["plain", "in_store"])
def site(request):
    return request.getfixturevalue(request.param)


# ---- One client ----


@pytest.fixture
def role(tmp_path, monkeypatch):
    """Credentials come from a mock of STS. The result is that mock."""
    (tmp_path / "token").write_text("token")
    with closing(Unreliable(sts)) as service:
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", service.url)
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        monkeypatch.setenv("AWS_ROLE_ARN", "first")
        yield service


def test_calls_share_credentials_region_and_connections(served, role, monkeypatch):
    def answer(request):
        if "/ap-south-1/s3/" in request.headers["Authorization"]:
            return request.forward(served.server.port)
        return Reply(301, headers={"x-amz-bucket-region": "ap-south-1"})

    with closing(Unreliable(answer)) as link:
        monkeypatch.setenv("AWS_ENDPOINT_URL", link.url)
        for i in range(10):
            tw.save(SMALL, f"s3://data/kept/{i}")
        assert (len(role.log), len(link.log), link.connections) == (1, 11, 1)
        for _ in range(2):
            link.log.clear()
            with cpu_loader("s3://data/kept/") as loader:
                list(loader)
                assert loader.stats()["s3"]["requests"] == len(link.log)
        assert len(role.log) == 1

        monkeypatch.setenv("AWS_ROLE_ARN", "second")
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(loaded, ["s3://data/kept/0"] * 8))
        assert (len(role.log), link.log[-1][2]["x-amz-security-token"]) == (2, "for second")


def test_changed_files_are_noticed_and_denied_keys_are_sought_again(served, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/keys")
    (tmp_path / "keys").write_text(as_json(Expiration="", AccessKeyId="revoked"))
    with pytest.raises(PermissionError):
        tw.save(SMALL, "s3://data/noticed")
    (tmp_path / "keys").write_text(as_json(Expiration=""))
    tw.save(SMALL, "s3://data/noticed")
    (tmp_path / "config").write_text("[default]\naws_access_key_id=a\naws_secret_access_key=b")
    with pytest.raises(PermissionError):
        tw.save(SMALL, "s3://data/noticed")


def test_a_child_has_its_own_connections_and_leaves_its_parents(plain):
    code = """
import os, sys, numpy as np, tensorwell as tw
save = lambda: tw.save({"x": np.arange(9)}, "s3://data/forked")
save()
if os.fork() == 0:
    sys.exit(save())
assert os.wait()[1] == 0
save()
"""
    python(code)
    assert (len(plain.link.log), plain.link.connections) == (3, 2)


def test_idle_connections_are_bounded(plain):
    before = len(list(Path("/proc/self/fd").iterdir()))
    loaders = [cpu_loader("s3://data/set/") for _ in range(60)]
    for loader in loaders:
        next(iter(loader))
    for loader in loaders:
        loader.close()
    # The proxy's ends of the connections are in this process too.
    assert len(list(Path("/proc/self/fd").iterdir())) - before < 2 * 128


# ---- Waiting ----


@pytest.fixture
def two_attempts(monkeypatch):
    """So that only the wait, and no count of attempts, can outlast a short outage."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    monkeypatch.setenv("TENSORWELL_S3_OUTAGE", "600")
    monkeypatch.setenv("TENSORWELL_S3_TIMEOUT", "0.2")


@pytest.mark.parametrize("kind", KINDS)
def test_all_work_waits_with_one_warning(site, two_attempts, capfd, kind):
    tw.save(SMALL, f"{site.root}/first")
    loader, dataset = cpu_loader(f"{site.root}/set/", 8), tw.Dataset(f"{site.root}/set/")
    site.link.fail(kind, 0.9)
    with ThreadPoolExecutor(4) as pool:
        jobs = [
            pool.submit(check_epoch, loader, FILES, "set/"),
            pool.submit(tw.save, SMALL, f"{site.root}/second"),
            pool.submit(loaded, f"{site.root}/first"),
            pool.submit(lambda: dataset[-1][0]),
        ]
        _, _, first, last = (job.result() for job in jobs)
    assert list(first) == list(loaded(f"{site.root}/second")) == list(SMALL["x"])
    assert last == FILES[max(FILES)]
    assert capfd.readouterr().err.count("for the outage to end") <= 1


def test_the_default_is_ten_minutes_and_a_setting_changes_it(in_store, monkeypatch, capfd):
    tw.save(SMALL, "tw://data/first")
    in_store.link.fail("refused", 1.8)
    tw.save(SMALL, "tw://data/second")
    assert re.fullmatch(r"tensorwell: warning: .* up to (59.|600) s .*\n", capfd.readouterr().err)
    in_store.link.fail("503", 600)
    monkeypatch.setenv("TENSORWELL_S3_OUTAGE", "1")
    with pytest.raises(OSError, match=r"gave up after [3-9] attempts"):
        tw.save(SMALL, "tw://data/third")
    monkeypatch.setenv("TENSORWELL_S3_OUTAGE", "soon")
    with pytest.raises(ValueError, match='TENSORWELL_S3_OUTAGE is "soon"'):
        tw.save(SMALL, "tw://data/third")


def test_an_endpoint_that_has_never_answered_fails_at_once(plain, monkeypatch):
    tw.save(SMALL, "s3://data/first")
    with closing(Unreliable(None)) as wrong:
        monkeypatch.setenv("AWS_ENDPOINT_URL", wrong.url)
        wrong.fail("refused", 600)
        with pytest.raises(OSError, match=r"after 3 attempts.*check the endpoint"):
            tw.save(SMALL, "s3://data/second")


@pytest.mark.parametrize("query", ["partNumber=2", "?uploadId="])
def test_an_upload_goes_on_from_where_it_was(plain, two_attempts, query):
    large = {"x": np.random.default_rng(0).integers(0, 255, 17 << 20, np.uint8)}
    plain.link.fail("lost", 0.5, lambda request: query in request.path)
    tw.save(large, "s3://data/large")
    assert plain.link.struck.is_set()
    assert np.array_equal(loaded("s3://data/large"), large["x"])


def commits(request):
    return request.command == "PUT" and "/log/" in request.path


@pytest.mark.parametrize("kind", ["lost", "refused"])
def test_commits_outlast_their_deadlines_and_count_once(in_store, store, two_attempts, kind):
    tw.save(SMALL, "tw://data/saved/first")
    in_store.link.fail(kind, OUTAGE_SECONDS, commits)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: tw.save(SMALL, f"tw://data/saved/{name}"), "abc"))
    assert in_store.link.struck.is_set()
    assert store.keys("tw://data/saved/") == [f"saved/{name}" for name in [*"abc", "first"]]


def test_import_and_export(site, store, tmp_path, two_attempts):
    if site.kind == "shared":
        site.link.fail("reset", 0.5, commits)
        store.run("import", tmp_path / "files", "tw://data/set/", "--cache-dir", tmp_path / "other")
    site.link.fail("reset", 0.5, lambda r: "batch" in r.path or "/segments/" in r.path)
    assert store.contents(f"{site.root}/set/") == FILES
    assert site.link.struck.is_set()


def test_a_lease_is_renewed_after_an_outage_and_does_not_delay_closing(plain, store, monkeypatch):
    monkeypatch.setenv("TENSORWELL_GRACE", "1")
    monkeypatch.setenv("TENSORWELL_CACHE_DIR", str(store.folder.parent / "cache"))
    store.address = "s3://data/leased"
    store.run("import", "s3://data/set/", "tw://data/set/")
    renews = lambda r: r.command == "PUT" and "/readers/" in r.path  # noqa: E731
    plain.link.fail("reset", 0.5, renews)
    with cpu_loader("tw://data/set/", store=store.address) as loader:
        assert plain.link.struck.wait(60) and plain.link.over.wait(60)
        eventually(lambda: store.keys("s3://data/leased/readers/"))
        check_epoch(loader, FILES, "set/")
        plain.link.struck.clear()
        plain.link.fail("silent", 60, renews)
        assert plain.link.struck.wait(60)
    assert not plain.link.over.is_set()


def test_an_outage_of_the_credentials_source(served, proxy, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    fresh = lambda request: Reply(200, as_json(Token=str(len(agent.log))).encode())  # noqa: E731
    with closing(Unreliable(fresh)) as agent:
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent.url)
        bucket = proxy(served.server)
        tw.save(SMALL, "s3://data/renewed")
        forward, expired = bucket.answer, refusal(400, "ExpiredToken")
        bucket.answer = lambda r: (
            expired if r.headers["x-amz-security-token"] == "1" else forward(r)
        )
        agent.fail("refused", 0.6)
        with ThreadPoolExecutor(4) as pool:
            assert len(list(pool.map(loaded, ["s3://data/renewed"] * 4))) == 4
        assert len(agent.log) == 2


# ---- Ctrl-C ----

PROGRAM = """
import sys, time, numpy as np, tensorwell as tw
root, x = sys.argv[1], {"x": np.arange(9)}
tw.save(x, f"{root}/first")
loader = tw.Loader(f"{root}/set/", 8, device="cpu", framework="numpy")
dataset = tw.Dataset(f"{root}/set/")
print(flush=True)
input()
"""


@contextmanager
def running(*command):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(["env", "--default-signal=INT", *command], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def interrupt(site, code, *outage, after_s=0.2):
    """Runs the code in an outage that never ends, and presses Ctrl-C. Returns what it has said."""
    with running(sys.executable, "-c", PROGRAM + code, site.root) as process:
        process.stdout.readline()
        site.link.fail(outage[0], 600, *outage[1:])
        print(file=process.stdin, flush=True)
        assert site.link.struck.wait(60)
        time.sleep(after_s)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=10)[1]
        assert process.returncode != 0 and "KeyboardInterrupt" in said
        return said


@pytest.mark.parametrize(
    "code",
    [
        "tw.save(x, f'{root}/second')",
        "tw.load(f'{root}/first', 'cpu', framework='numpy')",
        "list(loader)",
        "dataset[3]",
        "tw.Dataset(f'{root}/set/')",
    ],
)
def test_ctrl_c_ends_the_wait(site, code, monkeypatch):
    monkeypatch.setenv("TENSORWELL_S3_TIMEOUT", "600")
    interrupt(site, code, "silent")


def test_ctrl_c_while_another_thread_sends_a_part_or_a_segment(site):
    code = "tw.save({'x': np.zeros(17 << 20, 'u1')}, f'{root}/large')"
    interrupt(site, code, "silent", lambda r: "partNumber=3" in r.path or "/segments/" in r.path)


def test_ctrl_c_behind_a_commit_that_holds_the_catalog(in_store):
    code = "tw.async_save(x, f'{root}/second'); time.sleep(0.3); tw.save(x, f'{root}/third')"
    interrupt(in_store, code, "503", commits, after_s=1)


@pytest.mark.parametrize("wait", [".result()", ""])
def test_ctrl_c_at_a_future_or_at_the_exit(site, wait):
    said = interrupt(site, f"tw.async_save(x, f'{{root}}/second'){wait}", "503")
    assert re.search(r"a save .*failed.*/second: .*interrupted", said)


def test_ctrl_c_lets_a_save_finish_where_there_is_no_outage(plain):
    healthy = plain.link.healthy
    plain.link.healthy = lambda r: (time.sleep("second" in r.path), healthy(r))[1]
    code = PROGRAM + "tw.async_save(x, f'{root}/second'); raise KeyboardInterrupt"
    with running(sys.executable, "-c", code, plain.root) as process:
        assert "failed" not in process.communicate("\n", 60)[1]
    plain.link.healthy = healthy
    assert list(loaded("s3://data/second")) == list(SMALL["x"])


def test_ctrl_c_ends_a_command(in_store, store, tmp_path):
    in_store.link.fail("silent", 600, lambda request: "/segments/" in request.path)
    with running(*store.command("import", tmp_path / "files", "tw://data/again/")) as process:
        assert in_store.link.struck.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT
