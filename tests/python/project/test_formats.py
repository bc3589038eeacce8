"""Stores that released versions wrote stay readable. Never write these folders again."""

import json
import shutil

import pytest
from serving import Server, checksum, read
from support import ROOT, Store, read_tree

# What tests/stores/v1 holds. The large object has a table of block checksums.
OBJECTS = {
    "tw://one/empty": b"",
    "tw://one/a b/é.txt": b"written twice",
    "tw://one/blocks": bytes(i * i % 251 for i in range(70_000)),
    "tw://two/k": b"in another bucket and segment",
}


@pytest.mark.parametrize("catalog", ["kept", "lost"])
@pytest.mark.parametrize("version", ["v1"])
def test_a_released_format_opens_whole(tmp_path, version, catalog):
    store = Store(shutil.copytree(ROOT / "tests/stores" / version, tmp_path / "store"))
    if catalog == "lost":
        (store.folder / "catalog.db").unlink()
    assert store.json("check", "--repair")["objects"] == len(OBJECTS)
    store.put({"tw://one/new": b"new"})
    store.run("compact")
    for url, data in OBJECTS.items():
        assert store.run("cat", url).stdout == data


def test_a_released_shared_store_opens_whole(shared):
    """It has a snapshot, a log from there on, a dead segment and an access key."""
    for name, data in read_tree(ROOT / "tests/stores/shared-v1").items():
        shared.write(name, data)
    assert shared.node().json("check")["objects"] == len(OBJECTS)
    shared.node().run("compact")
    for url, data in OBJECTS.items():
        assert shared.node().run("cat", url).stdout == data
    key = {"access_key": "READER".ljust(20, "0"), "secret_key": "only for this test".ljust(48, ".")}
    with shared.node().serve() as server:
        assert server.ask("GET", "/one/empty", key=key).status == 200


def test_what_a_released_server_stored_is_served_whole(tmp_path):
    store = Store(shutil.copytree(ROOT / "tests/stores/v1-served", tmp_path / "store"))
    assert store.json("check")["objects"] == 3
    with Server(store, "--upload-expiry", 3650 * 86400) as server:
        s3, where = server.client(), {"Bucket": "served"}
        assert s3.get_bucket_location(**where)["LocationConstraint"] == "eu-west-1"
        assert s3.get_bucket_tagging(**where)["TagSet"] == [{"Key": "team", "Value": "vision"}]

        reply = s3.get_object(**where, Key="plain")
        assert (reply["Body"].read(), reply["ChecksumSHA256"]) == (
            b"plain",
            checksum("SHA256", b"plain"),
        )
        assert (reply["ContentType"], reply["Metadata"]) == ("text/plain", {"a": "1"})
        assert s3.get_object_tagging(**where, Key="plain")["TagSet"] == [{"Key": "t", "Value": "é"}]
        reply = s3.get_object(**where, Key="parts", PartNumber=1)
        assert (reply["PartsCount"], reply["ChecksumCRC32"]) == (1, checksum("CRC32", b"part"))

        assert read(server.client(False), "served", "parts") == b"part"
        assert server.ask("GET", "/served/private", key=False).status == 403
        key = {"access_key": "READER", "secret_key": "only for this test"}
        assert read(server.client(key), "served", "private") == b"private"
        assert server.ask("PUT", "/served/private", key=key).status == 403

        (upload,) = s3.list_multipart_uploads(**where)["Uploads"]
        where |= {"Key": "pending", "UploadId": upload["UploadId"]}
        parts = [{"PartNumber": 1, "ETag": s3.list_parts(**where)["Parts"][0]["ETag"]}]
        s3.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})
        assert read(s3, "served", "pending") == b"pending"


def test_released_records_are_read_whole(store):
    """They are of `doctor` and `replay`; the examples are of `mark`."""
    sources = [ROOT / "tests/stores/records-v1.jsonl", *(ROOT / "examples/records").iterdir()]
    lines = [json.loads(line) for path in sources for line in path.read_text().splitlines()]
    assert {record["kind"] for record in lines} == {"mark", "doctor", "replay"}
    groups = store.json("fleet", *sources, "--keep-flagged")["groups"]
    for metric in "fp16_tflops", "host_read_large_gb_per_s", "output_tokens_per_s":
        values = [record["metrics"][metric] for record in lines if metric in record["metrics"]]
        own = [group for group in groups if group["metric"] == metric]
        assert sum(group["samples"] for group in own) == len(values) > 0
        assert all(0.999 * min(values) < group["p50"] < 1.001 * max(values) for group in own)


def test_a_released_quarantine_is_restored_from(tmp_path):
    store = Store(shutil.copytree(ROOT / "tests/stores/quarantine-v1", tmp_path / "store"))
    assert store.keys("tw://b/") == ["other"]
    store.run("compact")
    assert store.json("check", "--repair")["restored"] == 1
    assert store.run("cat", "tw://b/back").stdout == b"its segment was away"


@pytest.mark.parametrize("sample", ["v2", "shared-v2"])
def test_a_store_with_history_opens_whole(sample, request, tmp_path):
    """The shared one is a backup of the local one, which has changed since."""
    if sample == "v2":
        store = Store(shutil.copytree(ROOT / "tests/stores/v2", tmp_path / "store"))
    else:
        shared = request.getfixturevalue("shared")
        for name, data in read_tree(ROOT / "tests/stores/shared-v2").items():
            shared.write(name, data)
        store = shared.node()
    store.run("compact")
    assert store.contents("tw://data@v1/") == {"a": b"null version", "b": b"deleted"}
    later = {"later": b""} if sample == "v2" else {}
    assert store.contents("tw://data/") == {"a": b"second", "copy": b"second"} | later
    assert store.json("quota", "tw://data") == {"quota_bytes": 2**30, "used_bytes": 31}
    with Server(store) if sample == "v2" else store.serve() as server:
        s3 = server.client()
        assert s3.get_object(Bucket="data", Key="a", VersionId="null")["ContentLength"] == 12
        (marker,) = s3.list_object_versions(Bucket="data")["DeleteMarkers"]
        assert (marker["Key"], marker["IsLatest"]) == ("b", True)
        (rule,) = s3.get_bucket_lifecycle_configuration(Bucket="data")["Rules"]
        assert (rule["Filter"], rule["Expiration"]) == ({"Prefix": "logs/"}, {"Days": 30})
