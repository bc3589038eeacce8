"""Buckets, and the listings of their objects."""

import random

import pytest
from serving import keys_in, refused


def expected_entries(keys, prefix, delimiter, after):
    """Each entry's name, and whether it is a common prefix."""
    entries = set()
    for key in (key for key in keys if key.startswith(prefix)):
        at = key.find(delimiter, len(prefix)) if delimiter else -1
        entries.add((key[: at + len(delimiter)], True) if at >= 0 else (key, False))
    entries = [entry for entry in entries if entry[0].encode() > after.encode()]
    return sorted(entries, key=lambda entry: entry[0].encode())


@pytest.mark.parametrize(
    ("operation", "marker", "rows"),
    [
        ("list_objects", "Marker", "Contents"),
        ("list_objects_v2", "StartAfter", "Contents"),
        ("list_object_versions", "KeyMarker", "Versions"),
    ],
)
def test_listings_match_a_model(server, s3, bucket, operation, marker, rows):
    generator = random.Random(operation)

    def text(least, most):
        return "".join(generator.choices("ab//+ é", k=generator.randint(least, most)))

    keys = {text(1, 6) for _ in range(150)}
    server.store.put({f"tw://{bucket}/{key}": b"" for key in keys})
    for _ in range(40):
        prefix, delimiter, after = text(0, 2), generator.choice(["", "/", "/", "a/"]), text(0, 3)
        most = generator.choice([1, 3, 7, 1000])
        listed, sizes = [], []
        options = {"Prefix": prefix, "Delimiter": delimiter, marker: after, "MaxKeys": most}
        for page in s3.get_paginator(operation).paginate(Bucket=bucket, **options):
            entries = [(row["Key"], False) for row in page.get(rows, [])]
            entries += [(row["Prefix"], True) for row in page.get("CommonPrefixes", [])]
            listed += sorted(entries, key=lambda entry: entry[0].encode())
            sizes.append(len(entries))
        assert listed == expected_entries(keys, prefix, delimiter, after), options
        assert set(sizes[:-1]) <= {most}
        assert 0 < sizes[-1] <= most or not listed


def test_common_prefixes_count_toward_the_limit(s3, bucket):
    for key in ["a/1", "a/2", "b/1", "c/1", "d/1"]:
        s3.put_object(Bucket=bucket, Key=key)
    page = s3.list_objects_v2(Bucket=bucket, Delimiter="/", MaxKeys=3)
    assert [row["Prefix"] for row in page["CommonPrefixes"]] == ["a/", "b/", "c/"]
    assert (page["KeyCount"], page["IsTruncated"]) == (3, True)


def test_a_page_has_at_most_a_thousand_keys_however_long(server, s3, bucket):
    keys = [f"{i:01024}" for i in range(1500)]
    server.store.put({f"tw://{bucket}/{key}": b"" for key in keys})
    assert s3.list_objects_v2(Bucket=bucket, MaxKeys=5000)["KeyCount"] == 1000
    assert keys_in(s3, bucket) == keys
    assert keys_in(s3, bucket, StartAfter=keys[-2] + "0" * 50) == keys[-1:]
    assert keys_in(s3, bucket, Prefix="0" * 1100) == []


def test_keys_without_url_encoding_stay_text(server, s3, bucket):
    s3.put_object(Bucket=bucket, Key="<a>&\r")
    assert b"<Key>&lt;a&gt;&amp;&#xD;</Key>" in server.ask("GET", f"/{bucket}").body


@pytest.mark.parametrize(
    "query",
    [
        "max-keys=x",
        "max-keys=-1",
        "encoding-type=x",
        "list-type=3",
        "continuation-token=x&list-type=2",
    ],
)
def test_a_bad_listing_is_refused(server, bucket, query):
    assert server.ask("GET", f"/{bucket}?{query}").code == "InvalidArgument"


def test_a_buckets_life(server, s3):
    region = {"CreateBucketConfiguration": {"LocationConstraint": "eu-west-1"}}
    s3.create_bucket(Bucket="life.1", **region)
    s3.create_bucket(Bucket="life.2")
    s3.create_bucket(Bucket="life.2")
    with refused("BucketAlreadyOwnedByYou"):
        s3.create_bucket(Bucket="life.1", **region)
    assert s3.get_bucket_location(Bucket="life.1")["LocationConstraint"] == "eu-west-1"
    assert s3.get_bucket_location(Bucket="life.2")["LocationConstraint"] is None
    assert s3.head_bucket(Bucket="life.2")["BucketRegion"] == "us-east-1"
    assert "Status" not in s3.get_bucket_versioning(Bucket="life.1")

    pages = s3.get_paginator("list_buckets").paginate(Prefix="life", MaxBuckets=1)
    assert [[row["Name"] for row in page["Buckets"]] for page in pages] == [["life.1"], ["life.2"]]
    names = [row["Name"] for row in s3.list_buckets()["Buckets"]]
    assert names == [row["bucket"] for row in server.store.json("ls")]
    assert ".system" not in names
    assert server.ask("GET", "/.system").code == "NoSuchBucket"

    s3.put_object(Bucket="life.1", Key="k")
    with refused("BucketNotEmpty"):
        s3.delete_bucket(Bucket="life.1")
    s3.delete_object(Bucket="life.1", Key="k")
    s3.delete_bucket(Bucket="life.1")
    for attempt in [s3.put_object, s3.get_object, s3.delete_object, s3.create_multipart_upload]:
        with refused("NoSuchBucket"):
            attempt(Bucket="life.1", Key="k")


@pytest.mark.parametrize(
    "name", ["ab", "Upper", "a_b", "a..b", "end-", "10.0.0.1", "a" * 64, ".system"]
)
def test_a_bad_bucket_name_is_refused(server, name):
    assert server.ask("PUT", f"/{name}").code == "InvalidBucketName"
