"""Input far past a stated limit is refused by name, with little memory and CPU time."""

import os

import pytest
from image_files import corrupt_kinds
from serving import MIB, Server
from support import ROOT, python

CAPPED = ["prlimit", f"--data={640 * MIB}", "--cpu=20"]
HUGE = 8 << 30
RECORDS = ROOT / "examples/fleet/simulated.jsonl"
RECORD = RECORDS.read_bytes().splitlines()[0]
REPLAY = "replay 127.0.0.1:1 --model m"
CHAT = REPLAY + " --preset chat"


def lines(start, pattern, count=100_000):
    return (start + "".join(pattern.format(i, i + 1) + "\n" for i in range(count))).encode()


ROLES = lines("[default]\n", "role_arn = r\nsource_profile = p{0}\n[profile p{0}]", 9999)
OFFERS = lines("provider,gpu,usd_per_hour\n", "p{},H100,2")

# The command; the start of the file `f`, and its size if zeros follow; words of the message.
COMMANDS = {
    "bucket": ("import f tw://" + "b" * 100_000, b"", 0, "bucket"),
    "key": ("import f tw://b/" + "k" * 100_000, b"", 0, "1024"),
    "glob": ("feed . --device cpu --glob " + "{a,b}" * 200, b"", 0, "1024"),
    "batch": ("feed . --device cpu --batch-size 4000000000", b"", 0, "batch"),
    "AWS's files": ("ls s3://b", b"[default]\nregion=", HUGE, "64 MiB"),
    "AWS's lines": ("ls s3://b", b"[default]\nregion=" + b"a" * 10**7, 0, "32768"),
    "AWS's roles": ("ls s3://b", ROLES, 0, "8 roles"),
    "a certificate": ("serve --listen 127.0.0.1:0 --tls-cert f --tls-key f", b"", HUGE, "64 MiB"),
    "a shared store": ("--store s3://b/" + "p" * 4000 + " ls", b"", 0, "959"),
    "memory": ("feed . --device cpu --memory-budget 1", b"", 0, "16 MiB"),
    "a row": ("fleet f", b"uuid,fp16_tflops\na,", HUGE, "256 KiB"),
    "columns": ("fleet f", b"uuid,fp16_tflops" + b",c" * 50_000 + b"\n", 0, "4096"),
    "title rows": ("fleet f", b"title\n" * 1_000_000, 0, "no column"),
    "providers": ("fleet f", lines("uuid,provider,fp16_tflops\n", "g{0},p{0},1"), 0, "5000"),
    "groups": ("fleet f", lines("uuid,gpu_model,fp16_tflops\n", "g{0},m{0},1"), 0, "5000"),
    "a name": ("fleet f", b"uuid,fp16_tflops\n" + b"g" * 200_000 + b",1\n", 0, "4000"),
    "a value": ("fleet f", b"uuid,fp16_tflops\ng,1e300\n", 0, "no measurement"),
    "metrics": ("fleet f " + " ".join(f"--metric m{i}" for i in range(9999)), b"", 0, "32"),
    "a record": ("fleet f", RECORD[:100], HUGE, "256"),
    "nesting": ("fleet f", RECORD[:-1] + b',"a":' + b"[" * 10**7 + b"}\n", 0, "damaged"),
    "prices": (f"fleet {RECORDS} --prices f", b"provider,gpu,usd_per_hour\n", HUGE, "256 KiB"),
    "offers": (f"fleet {RECORDS} --prices f", OFFERS, 0, "1000 offers"),
    "a contract": (f"accept f {RECORDS}", b"[floors]\n", HUGE, "64 MiB"),
    "its limits": (f"accept f {RECORDS}", lines("[floors]\n", "m{}.p5 = 1", 9999), 0, "32 limits"),
    "its settings": (f"accept f {RECORDS}", lines("[mark]\n", "s{} = 1", 9999), 0, "64 settings"),
    "its lines": (f"accept f {RECORDS}", b"#\n" * 10**7, 0, "10000"),
    "a trace": (REPLAY + " --trace f", b"timestamp,input_tokens,output_tokens\n", HUGE, "256 KiB"),
    "concurrency": (CHAT + " --concurrency 9999999", b"", 0, "10000"),
    "requests": (CHAT + " --requests 99999999999", b"", 0, "1000000"),
    "tokens": (REPLAY + " --input-tokens 9999999999 --output-tokens 1", b"", 0, "2000000"),
    "runs": (CHAT + " --concurrency 1" + ",1" * 9999, b"", 0, "64"),
    "cards": (CHAT + " --gpu-uuid " + ",".join(f"g{i}" for i in range(9999)), b"", 0, "256"),
    "a model": (CHAT + " --model " + "m" * 100_000, b"", 0, "1024"),
    "a timeout": (CHAT + " --timeout 9999999999", b"", 0, "31 days"),
    "a provider": ("mark --provider " + "p" * 100_000, b"", 0, "256"),
    "copies": ("mark --copy-size 9999TiB", b"", 0, "16GiB"),
    "repeats": ("mark --repeats 9999999", b"", 0, "1000"),
    "matrices": ("mark --size 9999999", b"", 0, "32768"),
    "doctor": ("doctor --bytes 9999TiB", b"", 0, "1TiB"),
}


def write(path, start, size=0):
    path.write_bytes(start)
    os.truncate(path, max(size, len(start)))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_refuses(store, tmp_path, monkeypatch, name):
    command, start, size, words = COMMANDS[name]
    write(tmp_path / "f", start, size)
    if name.startswith("AWS's"):
        monkeypatch.setenv("AWS_CONFIG_FILE", "f")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    done = store.run(*command.split(), wrapper=CAPPED, cwd=tmp_path, status=None)
    assert done.returncode in (1, 2, 3) and words in done.stderr
    assert "out of memory" not in done.stderr and "allocate" not in done.stderr


def test_folders_that_nest_too_deep(store, tmp_path):
    deepest = tmp_path.joinpath("top", *"d" * 300)
    deepest.mkdir(parents=True)
    (deepest / "a").write_bytes(b"a")
    done = store.run("import", tmp_path / "top", "tw://b/", wrapper=CAPPED, status=1)
    assert "deeper than 256" in done.stderr


REFUSALS = """
import sys, tensorwell as tw
cpu = {"device": "cpu", "framework": "numpy"}
loader = tw.Loader(sys.argv[1] + "/png", **cpu)
for work in [
    lambda: tw.load(sys.argv[1] + "/header.safetensors", **cpu),
    lambda: tw.load(sys.argv[1] + "/nested.safetensors", **cpu),
    lambda: tw.load(sys.argv[1] + "/model.safetensors.index.json", **cpu),
    lambda: list(tw.Loader(sys.argv[1] + "/npy", decode=tw.Arrays(), **cpu)),
    lambda: list(tw.Loader(sys.argv[1] + "/jpg", decode=tw.Images(), **cpu)),
    lambda: list(tw.Loader(sys.argv[1] + "/png", decode=tw.Images(), **cpu)),
    lambda: tw.Loader(sys.argv[1] + "/png", decode=tw.Images(100_000), **cpu),
    lambda: tw.Loader(sys.argv[1] + "/png", fields=list(map(str, range(9999))), **cpu),
    lambda: tw.Loader(sys.argv[1] + "/png", decode=tw.Arrays("uint8", [1] * 9999), **cpu),
    lambda: tw.load(sys.argv[1] + "/rank.safetensors", **cpu),
    lambda: loader.load_state_dict(loader.state_dict() | {"progress": [[1] * 5] * 99_999}),
]:
    try:
        work()
    except tw.Error as error:
        print(error)
"""


def test_the_package_refuses(tmp_path):
    for name in "npy", "jpg", "png":
        (tmp_path / name).mkdir()
    write(tmp_path / "header.safetensors", (HUGE - 8).to_bytes(8, "little") + b"{", HUGE)
    write(tmp_path / "nested.safetensors", (10**7).to_bytes(8, "little") + b'{"a":' + b"[" * 10**7)
    header = b'{"a":{"dtype":"U8","data_offsets":[0,1],"shape":[1' + b",1" * 10**5 + b"]}}"
    write(tmp_path / "rank.safetensors", len(header).to_bytes(8, "little") + header + b"a")
    write(tmp_path / "model.safetensors.index.json", b"{", HUGE)
    write(tmp_path / "npy/a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\x7f{", HUGE)
    for kind in "jpg", "png":
        write(tmp_path / kind / f"a.{kind}", corrupt_kinds()[f"billion.{kind}"][0])
    said = python(REFUSALS, tmp_path, wrapper=CAPPED, OPENBLAS_NUM_THREADS="1").splitlines()
    expected = ["limit is 100000000", "depth", "GiB", "4096", "pixels", "pixels", "8192", "16"]
    expected += ["8", "64", "1000"]
    assert all(words in line for words, line in zip(expected, said, strict=True)), said


def test_the_server_refuses(store):
    store.put({"tw://data/a": b"a"})
    unsigned = {"x-amz-content-sha256": "UNSIGNED-PAYLOAD"}
    tags = "".join(f"<Tag><Key>{i}</Key><Value/></Tag>" for i in range(200_000))
    with Server(store, "--threads", 1, program="tensorwell", wrapper=CAPPED) as server:
        for method, target, body, headers, status in [
            ("PUT", "/data/b", b"", {"Content-Length": str(6 << 40)}, 400),
            ("POST", "/data?delete", b"", {"Content-Length": str(HUGE)}, 400),
            ("POST", "/data?delete", b"<Delete>" + b"<Object>" * 10**6, {}, 400),
            ("POST", "/data?batch", b'"a"\n' * 10**6, {}, 400),
            ("POST", "/data?batch", b"[" * 8 * 10**6, {}, 400),
            (
                "PUT",
                "/data/a?tagging",
                f"<Tagging><TagSet>{tags}</TagSet></Tagging>".encode(),
                {},
                400,
            ),
            ("PUT", "/data/b", b"", {"x-amz-meta-a": "a" * 9000}, 400),
            ("PUT", "/data/" + "k" * 9000, b"", {}, 400),
            ("PUT", "/data/b?uploadId=a&partNumber=10001", b"", {}, 400),
            ("GET", "/data/a", b"", {"x-a": "a" * 20_000}, 431),
            ("GET", "/data/a?" + "&".join(f"p{i}=" for i in range(99)), b"", {}, 400),
        ]:
            assert server.ask(method, target, body, unsigned | headers).status == status, target
        assert server.ask("GET", "/data/a").body == b"a"
