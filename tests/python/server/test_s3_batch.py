"""POST /bucket?batch."""

import io
import json
import random
import subprocess
import tarfile

import pytest
from serving import MIB, upload_parts
from support import crc32c, read_tree, varied_files


def lines(items):
    return "".join(json.dumps(item) + "\n" for item in items).encode()


def batch(server, bucket, items, key=None):
    reply = server.ask("POST", f"/{bucket}?batch", lines(items), key=key)
    assert (reply.status, reply.headers["Content-Type"]) == (200, "application/x-tar")
    with tarfile.open(fileobj=io.BytesIO(reply.body)) as tar:
        return [(member.name, tar.extractfile(member).read()) for member in tar]


@pytest.mark.parametrize("cold", [False, True])
def test_thousands_of_objects_come_in_the_order_asked(server, bucket, cold):
    files = varied_files(3000) | {"é" * n + "x" * (n % 2): b"long" for n in [49, 50, 255, 256, 512]}
    server.store.put({f"tw://{bucket}/{key}": data for key, data in files.items()})
    if cold:
        server.store.evict()
    keys = random.Random(0).choices(list(files), k=4000) + list(files)[-5:]
    assert batch(server, bucket, keys) == [(key, files[key]) for key in keys]


def test_ranges_and_versions_and_what_is_missing(server, s3, bucket):
    data = random.randbytes(6 * MIB)
    upload = upload_parts(s3, bucket, "k", [data[: 5 * MIB], data[5 * MIB :]])
    etag = s3.complete_multipart_upload(**upload)["ETag"]
    items = [
        {"key": "k", "range": f"bytes={5 * MIB - 3}-{5 * MIB + 3}", "etag": etag},
        "absent",
        {"key": "k", "range": "bytes=-5"},
        {"key": "k", "range": f"bytes={6 * MIB}-"},
        {"key": "k", "etag": "other"},
        {"key": "k"},
    ]
    assert batch(server, bucket, items) == [
        ("k", data[5 * MIB - 3 : 5 * MIB + 4]),
        ("__error__/NoSuchKey/absent", b""),
        ("k", data[-5:]),
        ("__error__/InvalidRange/k", b""),
        ("__error__/PreconditionFailed/k", b""),
        ("k", data),
    ]
    assert batch(server, bucket, []) == []


def test_each_object_needs_its_own_right(server, s3, bucket):
    for key, acl in [("in/a", {}), ("b", {}), ("c", {"ACL": "private"})]:
        s3.put_object(Bucket=bucket, Key=key, Body=b"x", **acl)
    limited = server.store.json("keys", "add", "--read", f"tw://{bucket}/in/")

    def names(key):
        return [name for name, _ in batch(server, bucket, ["in/a", "b", "c", "d"], key)]

    denied = "__error__/AccessDenied/"
    assert names(limited) == ["in/a", denied + "b", denied + "c", denied + "d"]
    assert server.ask("POST", f"/{bucket}?batch", b'"b"', key=False).code == "AccessDenied"
    s3.put_bucket_acl(Bucket=bucket, ACL="public-read")
    assert names(False) == ["in/a", "b", denied + "c", "__error__/NoSuchKey/d"]


def test_tar_unpacks_a_list_that_was_saved_on_windows(server, bucket, tmp_path):
    files = {"a b/é.txt": b"one", "c" * 150: b"two"}
    server.store.put({f"tw://{bucket}/{key}": data for key, data in files.items()})
    text = "\r\n\r\n".join(f" {json.dumps(key, ensure_ascii=False)} " for key in files)
    reply = server.ask("POST", f"/{bucket}?batch", text.encode("utf-8-sig"))
    subprocess.run(["tar", "x", "-C", tmp_path], input=reply.body, check=True)
    assert read_tree(tmp_path) == files


@pytest.mark.parametrize(
    "line",
    [
        "k",
        '["k"]',
        '""',
        "1",
        '{"key": 1}',
        '{"key": "k", "offset": 1}',
        '{"key": "k", "range": "5-"}',
        json.dumps("k" * 1025),
        "[" * 5000,
        '"\\u0000"',
    ],
    ids=range(10),
)
def test_a_bad_line_is_named(server, bucket, line):
    reply = server.ask("POST", f"/{bucket}?batch", f'"k"\n\n{line}\n'.encode())
    assert reply.code == "InvalidArgument"
    assert b"Line 3 " in reply.body


def test_too_many_lines_are_refused(server, bucket):
    assert b"at most 50000" in server.ask("POST", f"/{bucket}?batch", b'"k"\n' * 50_001).body


def packed(key, etag, first, size):
    """Every number here is under 128, and so one byte."""
    return bytes([len(key), *key, len(etag), *etag, first, size])


def test_the_packed_form(server, s3, bucket):
    etag = s3.put_object(Bucket=bucket, Key="a", Body=b"0123456789")["ETag"].strip('"').encode()
    kind = {"Content-Type": "application/vnd.tensorwell.batch.v1"}

    def ask(body, **options):
        return server.ask("POST", f"/{bucket}?batch=", body, kind, **options)

    sound = packed(b"a", etag, 7, 3) + packed(b"a", etag, 0, 2)
    assert ask(sound).body == b"78901" + crc32c(b"78901").to_bytes(4, "little")
    assert ask(sound, key=False).code == "AccessDenied"
    for item, code in (
        (packed(b"b", etag, 0, 1), "NoSuchKey"),
        (packed(b"a", b"other", 0, 1), "PreconditionFailed"),
        (packed(b"a", etag, 7, 4), "InvalidRange"),
        (packed(b"", etag, 0, 1), "InvalidArgument"),
        (sound[:-1], "InvalidArgument"),
    ):
        assert ask(sound + item).code == code
