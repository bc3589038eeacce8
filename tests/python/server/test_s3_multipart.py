"""Uploads in parts."""

import hashlib
import http.client
import random
import sqlite3
import time
from contextlib import closing

import pytest
from serving import (
    KINDS,
    MIB,
    Server,
    checksum,
    eventually,
    keys_in,
    raw_checksum,
    read,
    refused,
    upload_parts,
)

PARTS = [random.Random(size).randbytes(size) for size in [5 * MIB + 1, 5 * MIB, 1000]]
WHOLE = b"".join(PARTS)


def names_of(upload):
    return {name: upload[name] for name in ["Bucket", "Key", "UploadId"]}


def test_completing_joins_the_parts_and_copies_nothing(server, s3, bucket):
    upload = upload_parts(s3, bucket, "k", PARTS, ContentType="a/b", Tagging="t=1")
    assert keys_in(s3, bucket) == []
    before = sum(path.stat().st_size for path in server.store.segments())
    etag = s3.complete_multipart_upload(**upload)["ETag"]
    assert sum(path.stat().st_size for path in server.store.segments()) - before < 1000

    digests = b"".join(hashlib.md5(part).digest() for part in PARTS)
    assert etag == f'"{hashlib.md5(digests).hexdigest()}-3"'
    assert s3.list_objects(Bucket=bucket)["Contents"][0]["ETag"] == etag
    reply = s3.get_object(Bucket=bucket, Key="k")
    assert (reply["ETag"], reply["ContentType"], reply["TagCount"]) == (etag, "a/b", 1)
    assert reply["Body"].read() == WHOLE
    assert read(s3, bucket, "k", Range=f"bytes={MIB}-{10 * MIB + 5}") == WHOLE[MIB : 10 * MIB + 6]
    for number, part in enumerate(PARTS, 1):
        reply = s3.get_object(Bucket=bucket, Key="k", PartNumber=number)
        assert (reply["Body"].read(), reply["PartsCount"]) == (part, 3)

    assert s3.complete_multipart_upload(**upload)["ETag"] == etag
    with refused("NoSuchUpload"):
        s3.list_parts(**names_of(upload))


def test_a_long_reply_of_many_parts_is_exact_or_ends_early(store):
    parts = [random.Random(i).randbytes([5 * MIB + i, 9 * MIB + 1][i == 3]) for i in range(7)] + [
        b"x"
    ]
    whole = b"".join(parts)
    with Server(store, "--timeout", 2) as server:
        s3 = server.client()
        s3.create_bucket(Bucket="bucket")
        s3.complete_multipart_upload(**upload_parts(s3, "bucket", "k", parts))
        assert read(s3, "bucket", "k") == whole
        store.evict()
        reply = server.ask("GET", "/bucket/k", headers={"Range": f"bytes=77-{len(whole) - 9}"})
        assert (reply.body, reply.headers["Transfer-Encoding"]) == (whole[77:-8], None)
        assert reply.headers.get_all("Content-Length") == [str(len(whole) - 85)]

        stalled = s3.get_object(Bucket="bucket", Key="k")["Body"]
        eventually(lambda: server.metric("requests_total", status="cut_off") == 1)
        stalled.close()
        assert server.metric("requests_total", operation="GetObject", status="2xx") == 2

        store.flip_bit(parts[5][:100], 50)
        with pytest.raises(http.client.IncompleteRead) as caught:
            server.ask("GET", "/bucket/k")
        assert caught.value.partial == b"".join(parts[:5])


@pytest.mark.parametrize(
    ("kind", "style"),
    [("CRC64NVME", None), ("CRC32", "FULL_OBJECT"), ("CRC32C", "FULL_OBJECT")]
    + [(kind, None) for kind in KINDS if kind != "CRC64NVME"],
)
def test_an_upload_gets_one_checksum(s3, bucket, kind, style):
    name, options = f"Checksum{kind}", {"ChecksumType": style} if style else {}
    upload = upload_parts(s3, bucket, "k", PARTS, kind, **options)
    expected = checksum(kind, WHOLE)
    if not style and kind != "CRC64NVME":
        expected = checksum(kind, b"".join(raw_checksum(kind, part) for part in PARTS)) + "-3"
    with refused("BadDigest"):
        s3.complete_multipart_upload(**upload, **{name: checksum(kind, b"other")})
    assert s3.complete_multipart_upload(**upload, **{name: expected})[name] == expected

    where = {"Bucket": bucket, "Key": "k"}
    assert s3.head_object(**where, ChecksumMode="ENABLED")[name] == expected
    assert read(s3, bucket, "k") == WHOLE
    assert s3.get_object(**where, PartNumber=3)[name] == checksum(kind, PARTS[2])
    parts = s3.get_object_attributes(**where, ObjectAttributes=["ObjectParts"], PartNumberMarker=1)
    assert parts["ObjectParts"]["Parts"] == [
        {"PartNumber": i + 1, "Size": len(PARTS[i]), name: checksum(kind, PARTS[i])} for i in (1, 2)
    ]


def test_a_wrong_list_of_parts_leaves_the_upload_as_it_was(s3, bucket):
    upload = upload_parts(s3, bucket, "k", [PARTS[0], b"small", b"last"])
    first, second, third = upload["MultipartUpload"]["Parts"]
    for code, parts in [
        ("InvalidPartOrder", [second, first]),
        ("InvalidPartOrder", [first, first]),
        ("InvalidPart", [first, third | {"PartNumber": 4}]),
        ("InvalidPart", [first, second | {"ETag": third["ETag"]}]),
        ("InvalidPart", [first | {"ChecksumCRC32": "AAAAAA=="}]),
        ("EntityTooSmall", [first, second, third]),
        ("MalformedXML", []),
    ]:
        with refused(code):
            s3.complete_multipart_upload(**names_of(upload), MultipartUpload={"Parts": parts})
    with refused("InvalidRequest", "x-amz-mp-object-size"):
        s3.complete_multipart_upload(
            **upload | {"MultipartUpload": {"Parts": [first]}}, MpuObjectSize=1
        )
    with refused("NoSuchUpload"):
        s3.complete_multipart_upload(**upload | {"Key": "other"})
    with refused("InvalidArgument"):
        s3.upload_part(**names_of(upload), PartNumber=10001)

    third["ETag"] = s3.upload_part(**names_of(upload), PartNumber=3, Body=b"again")["ETag"]
    s3.complete_multipart_upload(**names_of(upload), MultipartUpload={"Parts": [first, third]})
    assert read(s3, bucket, "k") == PARTS[0] + b"again"


def test_parts_can_be_copied_from_ranges(s3, bucket):
    s3.complete_multipart_upload(**upload_parts(s3, bucket, "source", PARTS))
    where = names_of(upload_parts(s3, bucket, "k", [], "CRC64NVME"))
    parts = []
    for number, span in enumerate([f"bytes=7-{6 * MIB}", "bytes=0-0"], 1):
        options = {"CopySource": f"{bucket}/source", "CopySourceRange": span}
        reply = s3.upload_part_copy(**where, PartNumber=number, **options)
        parts.append({"PartNumber": number, "ETag": reply["CopyPartResult"]["ETag"]})
    with refused("InvalidRange"):
        options["CopySourceRange"] = f"bytes=0-{len(WHOLE)}"
        s3.upload_part_copy(**where, PartNumber=3, **options)
    reply = s3.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})
    data = WHOLE[7 : 6 * MIB + 1] + WHOLE[:1]
    assert (read(s3, bucket, "k"), reply["ChecksumCRC64NVME"]) == (
        data,
        checksum("CRC64NVME", data),
    )


def test_parts_and_uploads_are_listed_in_pages(s3, bucket):
    upload = upload_parts(s3, bucket, "b", [bytes(n) for n in range(12)])
    pages = s3.get_paginator("list_parts").paginate(**names_of(upload), MaxParts=5)
    sizes = [[part["Size"] for part in page["Parts"]] for page in pages]
    assert sizes == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9], [10, 11]]

    started = [("b", upload["UploadId"])]
    for key in ["d/2", "b", "a b", "d/1", "c", "e/1", "b"]:
        started.append((key, s3.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]))

    def listed(**options):
        pages = list(s3.get_paginator("list_multipart_uploads").paginate(Bucket=bucket, **options))
        uploads = [(u["Key"], u["UploadId"]) for page in pages for u in page.get("Uploads", [])]
        return uploads, [p["Prefix"] for page in pages for p in page.get("CommonPrefixes", [])]

    started.sort(key=lambda pair: pair[0])
    for most in [1, 2, 1000]:
        assert listed(MaxUploads=most) == (started, [])
        assert listed(MaxUploads=most, Delimiter="/") == (started[:5], ["d/", "e/"])
    assert listed(Prefix="d/") == (started[5:7], [])

    s3.abort_multipart_upload(**names_of(upload))
    assert ("b", upload["UploadId"]) not in listed()[0]
    with refused("NoSuchUpload"):
        s3.upload_part(**names_of(upload), PartNumber=1, Body=b"late")


def test_an_upload_outlasts_a_restart_and_compaction(store):
    with Server(store) as server:
        s3 = server.client()
        s3.create_bucket(Bucket="bucket")
        s3.put_object(Bucket="bucket", Key="dead", Body=WHOLE)
        upload = upload_parts(s3, "bucket", "k", PARTS)
        s3.delete_object(Bucket="bucket", Key="dead")
        server.kill()
    assert store.json("compact")["moved"] == 3
    with Server(store) as server:
        server.client().complete_multipart_upload(**upload)
    store.run("compact")
    assert store.json("check")["objects"] == 1
    assert store.run("cat", "tw://bucket/k").stdout == WHOLE


def test_an_upload_expires_unless_parts_keep_coming(store):
    with Server(store, "--upload-expiry", 3) as server:
        s3 = server.client()
        s3.create_bucket(Bucket="bucket")
        busy, abandoned = (upload_parts(s3, "bucket", key, [b"part"]) for key in ["busy", "left"])

        def only_one_is_left():
            s3.upload_part(**names_of(busy), PartNumber=1, Body=b"part")
            time.sleep(0.1)
            return len(s3.list_multipart_uploads(Bucket="bucket")["Uploads"]) == 1

        eventually(only_one_is_left)
        with refused("NoSuchUpload"):
            s3.complete_multipart_upload(**abandoned)
        s3.complete_multipart_upload(**busy)


@pytest.mark.parametrize("remover", ["server", "command"])
def test_removing_a_bucket_removes_its_settings_and_uploads(store, remover):
    with Server(store) as server:
        s3 = server.client()
        s3.create_bucket(Bucket="bucket", ACL="public-read")
        upload_parts(s3, "bucket", "k", PARTS[1:])
        if remover == "server":
            s3.delete_bucket(Bucket="bucket")
        else:
            store.run("rm", "-r", "tw://bucket")
    with closing(sqlite3.connect(store.folder / "catalog.db")) as catalog:
        assert catalog.execute("SELECT key FROM objects").fetchall() == []
    store.run("compact")
    assert store.segments() == []
