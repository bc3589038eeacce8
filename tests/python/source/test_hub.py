import pickle
import random
import time

import manual
import numpy as np
import pytest
import safetensors.numpy
from hub import Hub, error
from proxy import Reply
from support import check_epoch, cpu_loader, samples_of, varied_files

import tensorwell as tw

URL = "hf://datasets/org/name"
FILES = varied_files(30, largest=5 * 2**20) | {"cat/a b#?%é+.bin": b"odd name"}
REPOSITORY = {f"data/{name}": data for name, data in FILES.items()} | {"README.md": b"hello"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    started = Hub()
    started.push(REPOSITORY)
    for name in "TOKEN", "TOKEN_PATH", "HUB_OFFLINE", "HUB_DISABLE_IMPLICIT_TOKEN":
        monkeypatch.delenv(f"HF_{name}", raising=False)
    monkeypatch.setenv("HF_ENDPOINT", f"{started.url}/")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    yield started
    started.close()


def contents(url, **options):
    loader = cpu_loader(url, shuffle=False, **options)
    return [data for batch in loader for data in samples_of(batch)]


def test_an_epoch_comes_from_all_pages_and_only_the_hub_sees_the_token(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    hub.private = True
    check_epoch(cpu_loader(f"{URL}/data"), FILES, "data/")
    assert len(hub.asked("/tree/")) == 5 and len(hub.asked("/revision/")) == 1
    assert hub.cdn.log and not any("Authorization" in headers for _, _, headers, _ in hub.cdn.log)


def test_the_address_forms_of_huggingface_hub(hub):
    commit = hub.push({"a.txt": b"old"}, "v1.0")
    for ref in "refs/pr/7", "refs/convert/parquet", "feature/x":
        hub.push({"a.txt": ref.encode(), "b@c.md": b"at"}, ref)
    assert contents(f"{URL}/README.md") == [b"hello"]
    assert contents(f"{URL}@v1.0") == contents(f"HF{URL[2:]}@{commit}/a.txt") == [b"old"]
    assert contents(f"{URL}@refs/pr/7/*.txt") == [b"refs/pr/7"]
    assert contents(f"{URL}@refs%2Fconvert%2Fparquet/a.txt") == [b"refs/convert/parquet"]
    assert contents(f"{URL}@refs/convert/parquet/b@c.md") == [b"at"]
    assert contents(f"{URL}@feature%2Fx/a.txt") == [b"feature/x"]
    hub.push({f"s/{n:02}.bin": bytes([n]) for n in range(12)})
    assert contents(f"{URL}/s/{{08..10}}.bin") == [b"\x08", b"\x09", b"\x0a"]
    with pytest.raises(FileNotFoundError, match=r"s/12\.bin is missing"):
        contents(f"{URL}/s/{{08..12}}.bin")


def test_a_push_changes_nothing_for_a_run_or_its_workers(hub):
    loader, dataset = cpu_loader(f"{URL}/data"), tw.Dataset(f"{URL}/README.md")
    pickled, before = pickle.dumps(dataset), dataset[0]
    hub.push({name: data[::-1] for name, data in REPOSITORY.items()})
    check_epoch(loader, FILES, "data/")
    assert pickle.loads(pickled)[0] == before
    assert contents(f"{URL}/README.md") == [b"olleh"]


def test_a_state_outlasts_a_new_readme_and_else_names_its_commit(hub):
    commit, loader = hub.refs["main"], cpu_loader(f"{URL}/data", 8)
    next(iter(loader))
    state = loader.state_dict()
    hub.push(REPOSITORY | {"README.md": b"new"})
    cpu_loader(f"{URL}/data", 8).load_state_dict(state)
    hub.push({name: data[::-1] for name, data in REPOSITORY.items()})
    with pytest.raises(ValueError, match=f"has changed.*{URL}@{commit}"):
        cpu_loader(f"{URL}/data", 8).load_state_dict(state)
    resumed = cpu_loader(f"{URL}@{commit}/data", 8)
    resumed.load_state_dict(state)
    assert sum(map(len, resumed)) == len(FILES) - 8


def test_a_signed_address_is_kept_until_it_expires(hub):
    data = random.Random(0).randbytes(5000)
    hub.push({"a.bin": data})
    dataset = tw.Dataset(URL)
    first = dataset[0]
    assert data in (first, first[0]) and dataset[0] == first and len(hub.asked("/resolve/")) == 1
    hub.signature += 1
    assert dataset[0] == dataset[0] == first and len(hub.asked("/resolve/")) == 2
    hub.cdn.intercept = lambda request: Reply(403)
    with pytest.raises(PermissionError, match="denies access") as raised:
        dataset[0]
    assert "Signature" not in str(raised.value)


def test_a_rate_limit_is_waited_for(hub, monkeypatch):
    ends = time.monotonic() + 0.9
    limit = Reply(429, headers={"ratelimit": '"api";r=0;t=1'})
    hub.intercept = lambda request: limit if time.monotonic() < ends else None
    assert contents(f"{URL}/README.md") == [b"hello"]
    assert len(hub.asked("/revision/")) <= 2
    monkeypatch.setenv("TENSORWELL_S3_OUTAGE", "5")
    hub.intercept = lambda request: Reply(429, headers={"retry-after": "300"})
    with pytest.raises(OSError, match=r"300 s.*rate limit.*HF_TOKEN"):
        contents(URL)


def test_the_token_comes_from_where_huggingface_hub_keeps_it(hub, monkeypatch, tmp_path):
    hub.gated = True
    with pytest.raises(PermissionError, match=f"gated; ask for access at {hub.url}/.*HF_TOKEN"):
        contents(f"{URL}/README.md")
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfhf_secret\r\n")
    assert contents(f"{URL}/README.md") == [b"hello"]
    monkeypatch.setenv("HF_TOKEN", "hf_revoked")
    with pytest.raises(PermissionError, match=r"not accept the token.*from HF_TOKEN$"):
        contents(URL)
    monkeypatch.setenv("HF_TOKEN", "hf_a\r\nX-Other: 1")
    with pytest.raises(ValueError, match="several lines"):
        contents(URL)


@pytest.mark.parametrize(
    ("url", "kind", "words"),
    [
        ("hf://datasets/org/other", FileNotFoundError, "no such repository, or it is private"),
        ("hf://org/name", FileNotFoundError, "starts with hf://datasets/"),
        (f"{URL}@nightly/data", FileNotFoundError, "no such revision"),
        (f"{URL}@{'0' * 40}/data", FileNotFoundError, "no such revision"),
        (f"{URL}/dta", FileNotFoundError, "name/dta: there are no objects"),
        (f"{URL}/data/*.parquet", FileNotFoundError, "none of the 31 names"),
        ("hf://gpt2", ValueError, "OWNER/MODEL"),
        ("hf://dataset/org/name", ValueError, "plural"),
        ("hf://datasets/org/../x", ValueError, "OWNER/NAME"),
    ],
)
def test_what_is_wrong_with_an_address_is_named(hub, url, kind, words):
    with pytest.raises(kind, match=words):
        contents(url)


@pytest.mark.parametrize(
    "reply", [error(404, "EntryNotFound"), Reply(200, b"<html>"), Reply(200, b'[{"path": 1}]')]
)
def test_a_listing_that_breaks_off_is_not_taken_for_the_whole(hub, reply):
    hub.intercept = lambda request: reply if "cursor" in request.path else None
    with pytest.raises(OSError, match="Hub") as raised:
        contents(f"{URL}/data")
    assert not isinstance(raised.value, FileNotFoundError)


def test_models_load_and_cannot_be_written(hub):
    weights = {"w": np.arange(5000, dtype="float32")}
    hub.name = "org/model"
    hub.push({"model.safetensors": safetensors.numpy.save(weights), "onnx/a.safetensors": b"no"})
    for url in "hf://org/model", "hf://models/org/model/model.safetensors":
        assert np.array_equal(tw.load(url, "cpu", framework="numpy")["w"], weights["w"])
    with pytest.raises(ValueError, match="can only be read"):
        tw.save(weights, "hf://org/model/new.safetensors")


def test_the_manuals_example(hub):
    hub.name = "distilbert/distilgpt2"
    hub.push({"model.safetensors": safetensors.numpy.save({"w": np.ones(3)})})
    (code,) = [code for code in manual.blocks("python") if f"hf://{hub.name}" in code]
    exec(code, names := {})
    assert names["weights"]["w"].sum() == 3


def test_the_commands_list_import_and_feed(hub, store, tmp_path):
    assert sorted(store.keys(URL)) == sorted(REPOSITORY)
    assert f"{URL}/data/cat/\n" in store.run("ls", "--folders", f"{URL}/data").stdout.decode()
    store.run("import", f"{URL}/data", "tw://copy/")
    assert store.contents("tw://copy/") == FILES
    assert store.json("feed", f"{URL}/data", "--device", "cpu")["samples"] >= len(FILES)


def test_the_cache_serves_a_second_run(hub, tmp_path):
    for _ in range(2):
        hub.log.clear()
        check_epoch(cpu_loader(f"{URL}/data", cache_dir=tmp_path / "cache"), FILES, "data/")
    assert not hub.asked("/resolve/")
