"""Versioning, snapshots, lifecycle rules, quotas and scrubbing, as S3 clients see them."""

import datetime
import random

import pytest
from botocore.exceptions import ClientError
from serving import MIB, Server, eventually, refused
from support import Store, check_epoch, cpu_loader

LONG_AGO = datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc)


def set_versioning(s3, bucket, status="Enabled"):
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": status})


def read(s3, bucket, key, **more):
    return s3.get_object(Bucket=bucket, Key=key, **more)["Body"].read()


def versions(s3, bucket, **more):
    """Each entry's key, id, whether it is the latest, and its size; None for a delete marker."""
    return {
        (row["Key"], row["VersionId"], row["IsLatest"], row.get("Size"))
        for page in s3.get_paginator("list_object_versions").paginate(Bucket=bucket, **more)
        for row in page.get("Versions", []) + page.get("DeleteMarkers", [])
    }


def test_random_changes_match_a_model_of_s3(server, s3, bucket):
    generator = random.Random(0)
    model = {key: [] for key in ("a", "a/b", "a\x01", "k" * 1024)}  # of (id, bytes), oldest first
    status = None

    def add(key, reply, data):
        version = reply.get("VersionId", "null")
        assert (version != "null") == (status == "Enabled")
        model[key] = [each for each in model[key] if each[0] != version]
        model[key] += [(version, data)] if status or data else []

    for step in range(240):
        key, choice = generator.choice(list(model)), generator.random()
        if step % 30 == 20:
            status = "Suspended" if status == "Enabled" else "Enabled"
            set_versioning(s3, bucket, status)
            assert s3.get_bucket_versioning(Bucket=bucket)["Status"] == status
        if choice < 0.5:
            data = generator.randbytes(generator.randrange(1, 300))
            add(key, s3.put_object(Bucket=bucket, Key=key, Body=data), data)
        elif choice < 0.7:
            add(key, s3.delete_object(Bucket=bucket, Key=key), None)
        elif model[key]:
            version, data = model[key].pop(generator.randrange(len(model[key])))
            reply = s3.delete_object(Bucket=bucket, Key=key, VersionId=version)
            assert reply.get("DeleteMarker", False) == (data is None)
        if model[key] and model[key][-1][1]:
            assert read(s3, bucket, key) == model[key][-1][1]
        else:
            with refused("NoSuchKey"):
                read(s3, bucket, key)
        if step % 60 == 59:
            server.store.run("compact")
            assert versions(s3, bucket, PaginationConfig={"PageSize": 3}) == {
                (key, version, i == len(all_) - 1, data and len(data))
                for key, all_ in model.items()
                for i, (version, data) in enumerate(all_)
            }
    kept = [(key, *each) for key, all_ in model.items() for each in all_]
    assert all(read(s3, bucket, k, VersionId=v) == data for k, v, data in kept if data)
    used = server.store.json("quota", f"tw://{bucket}")["used_bytes"]
    assert used == sum(len(data or b"") for _, _, data in kept)
    with refused("BucketNotEmpty"):
        s3.delete_bucket(Bucket=bucket)
    # A control character cannot be named in XML.
    for key, version, _ in kept:
        s3.delete_object(Bucket=bucket, Key=key, VersionId=version)
    s3.delete_bucket(Bucket=bucket)


def test_every_operation_takes_a_version(s3, bucket):
    set_versioning(s3, bucket)
    at = {"Bucket": bucket, "Key": "k"}
    old = s3.put_object(**at, Body=b"old")["VersionId"]
    new = s3.put_object(**at, Body=b"newer")["VersionId"]
    tags = [{"Key": "a", "Value": "b"}]
    assert s3.put_object_tagging(**at, VersionId=old, Tagging={"TagSet": tags})["VersionId"] == old
    assert s3.get_object_tagging(**at, VersionId=old)["TagSet"] == tags
    assert s3.get_object_tagging(**at)["TagSet"] == []
    s3.put_object_tagging(**at, Tagging={"TagSet": tags})
    assert s3.head_object(**at)["VersionId"] == new and len(versions(s3, bucket)) == 2
    sized = s3.get_object_attributes(**at, VersionId=old, ObjectAttributes=["ObjectSize"])
    assert (sized["ObjectSize"], sized["VersionId"]) == (3, old)
    copied = s3.copy_object(**at, CopySource=at | {"VersionId": old})
    assert copied["CopySourceVersionId"] == old and read(s3, bucket, "k") == b"old"
    upload = {"UploadId": s3.create_multipart_upload(**at)["UploadId"]}
    part = s3.upload_part_copy(**at, **upload, PartNumber=1, CopySource=at | {"VersionId": new})
    parts = {"Parts": [{"PartNumber": 1, "ETag": part["CopyPartResult"]["ETag"]}]}
    whole = s3.complete_multipart_upload(**at, **upload, MultipartUpload=parts)["VersionId"]
    assert read(s3, bucket, "k", VersionId=whole) == b"newer"

    (gone,) = s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "k"}]})["Deleted"]
    marker = gone["DeleteMarkerVersionId"]
    with pytest.raises(ClientError) as caught:
        s3.head_object(**at)
    assert caught.value.response["ResponseMetadata"]["HTTPHeaders"]["x-amz-version-id"] == marker
    for code, version in ("MethodNotAllowed", marker), ("NoSuchVersion", "0" * 16):
        with refused(code):
            read(s3, bucket, "k", VersionId=version)
    s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "k", "VersionId": marker}]})
    assert read(s3, bucket, "k") == b"newer"
    s3.put_object(Bucket=bucket, Key="folder/a", Body=b"")
    s3.delete_object(Bucket=bucket, Key="folder/a")
    grouped = s3.list_object_versions(Bucket=bucket, Delimiter="/")
    assert grouped["CommonPrefixes"] == [{"Prefix": "folder/"}] and len(grouped["Versions"]) == 4


def test_a_snapshot_is_read_as_a_bucket_within_a_keys_limits(server, s3, bucket, monkeypatch):
    files = {f"{name}/{i}": bytes([i]) * i for name in ("cat", "dog") for i in range(1, 9)}
    server.store.put({f"tw://{bucket}/set/{key}": data for key, data in files.items()})
    s3.put_object(Bucket=bucket, Key="secret", Body=b"secret")
    s3.put_bucket_acl(Bucket=bucket, ACL="public-read")
    set_versioning(s3, bucket)
    server.store.run("snapshot", "create", f"tw://{bucket}", "v1")
    server.store.run("rm", "-r", f"tw://{bucket}/set/cat")
    s3.put_object(Bucket=bucket, Key="secret", Body=b"censored")
    s3.put_object(Bucket=bucket, Key="set/dog/new", Body=b"new")
    server.export(monkeypatch)
    with cpu_loader(f"s3://{bucket}@v1/set/") as loader:
        check_epoch(loader, files, "set/")

    key = server.store.json("keys", "add", "--read", f"tw://{bucket}/set/")
    path = f"/{bucket}%40v1"
    eventually(lambda: server.ask("GET", f"{path}/set/cat/1", key=key).body == b"\1")
    for who in key, False:
        for target in f"{path}/secret", path, f"/{bucket}/secret?versionId=null":
            assert server.ask("GET", target, key=who).code == "AccessDenied"
        assert server.ask("GET", f"/{bucket}?versions", key=who).code == "AccessDenied"
    assert server.ask("GET", f"/{bucket}/secret", key=False).body == b"censored"
    for method, target in ("PUT", "/k"), ("DELETE", "/secret"), ("DELETE", ""), ("PUT", ""):
        assert b"can only be read" in server.ask(method, path + target).body
    assert server.ask("GET", f"/{bucket}%40v2/secret").code == "NoSuchBucket"
    assert server.ask("GET", f"{path}?versions").body.count(b"<Version>") == len(files) + 1
    s3.copy_object(Bucket=bucket, Key="secret", CopySource=f"{bucket}@v1/secret")
    assert read(s3, bucket, "secret") == b"secret"


def test_a_copy_moves_no_bytes_and_outlives_its_source(store):
    data = random.Random(0).randbytes(3 * MIB)
    store.put({"tw://data/source": data})
    with Server(store, "--threads", 1) as server:
        s3 = server.client()
        for i in range(5):
            s3.copy_object(Bucket="data", Key=f"copy{i}", CopySource="data/source")
        s3.delete_object(Bucket="data", Key="source")
    store.run("compact")
    assert sum(path.stat().st_size for path in store.segments()) < 4 * MIB
    assert store.contents("tw://data/") == {f"copy{i}": data for i in range(5)}


def test_lifecycle_rules_come_back_as_they_were_put_and_apply(server, s3, bucket):
    tag = {"Key": "kind", "Value": "scratch"}
    rules = [
        {"ID": "logs", "Prefix": "logs/", "Expiration": {"Date": LONG_AGO}},
        {
            "ID": "large scratch",
            "Filter": {"And": {"Prefix": "t/", "Tags": [tag], "ObjectSizeGreaterThan": 1}},
            "Expiration": {"Date": LONG_AGO},
        },
        {
            "ID": "later",
            "Filter": {"Prefix": ""},
            "Expiration": {"Days": 1},
            "NoncurrentVersionExpiration": {"NoncurrentDays": 2, "NewerNoncurrentVersions": 3},
            "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 4},
        },
        {"ID": "off", "Filter": {"Prefix": ""}, "Expiration": {"Date": LONG_AGO}},
    ]
    rules = [rule | {"Status": "Disabled" if rule["ID"] == "off" else "Enabled"} for rule in rules]
    for key, body, tags in [
        ("logs/a", b"", ""),
        ("t/large", b"12", "kind=scratch"),
        ("t/small", b"1", "kind=scratch"),
        ("t/other", b"12", "kind=kept"),
    ]:
        s3.put_object(Bucket=bucket, Key=key, Body=body, Tagging=tags)
    s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": rules})
    assert s3.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"] == rules
    eventually(lambda: server.metric("expired_total") == 2)
    assert server.store.keys(f"tw://{bucket}/") == ["t/other", "t/small"]
    s3.put_object(Bucket=bucket, Key="logs/b", Body=b"")
    assert "1 removed by" in server.store.run("compact").stderr
    s3.delete_bucket_lifecycle(Bucket=bucket)
    with refused("NoSuchLifecycleConfiguration"):
        s3.get_bucket_lifecycle_configuration(Bucket=bucket)


DAYS = "<Expiration><Days>1</Days></Expiration>"


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        (f"<Filter/>{DAYS}<Transition><Days>1</Days></Transition>", "NotImplemented"),
        (f"<Filter><Suffix>.tmp</Suffix></Filter>{DAYS}", "MalformedXML"),
        (f"<Filter><Prefix>a</Prefix><Prefix>b</Prefix></Filter>{DAYS}", "MalformedXML"),
        (f"<Filter>logs/</Filter>{DAYS}", "MalformedXML"),
        (DAYS, "MalformedXML"),
        ("<Filter/>", "InvalidRequest"),
        ("<Filter/><Expiration><Days>0</Days></Expiration>", "InvalidArgument"),
        ("<Filter/><Expiration><Date>2030-01-01T10:00:00Z</Date></Expiration>", "InvalidArgument"),
    ],
)
def test_a_rule_that_cannot_be_honoured_is_refused(server, bucket, rule, code):
    text = f"<LifecycleConfiguration><Rule><Status>Enabled</Status>{rule}</Rule>"
    target = f"/{bucket}?lifecycle"
    assert server.ask("PUT", target, f"{text}</LifecycleConfiguration>".encode()).code == code
    assert server.ask("GET", target).code == "NoSuchLifecycleConfiguration"


def test_a_quota_holds_for_every_writer_and_counts_versions(server, s3, bucket):
    url = f"tw://{bucket}"
    assert server.store.json("quota", url, "100") == {"quota_bytes": 100, "used_bytes": 0}
    for _ in range(2):
        s3.put_object(Bucket=bucket, Key="a", Body=bytes(60))
    with refused("QuotaExceeded"):
        s3.copy_object(Bucket=bucket, Key="b", CopySource=f"{bucket}/a")
    with pytest.raises(RuntimeError, match="would pass its quota"):
        server.store.put({f"{url}/b": bytes(41)})
    set_versioning(s3, bucket)
    with refused("QuotaExceeded"):
        s3.put_object(Bucket=bucket, Key="a", Body=bytes(60))
    s3.delete_object(Bucket=bucket, Key="a")
    assert server.store.json("quota", url, "none") == {"quota_bytes": None, "used_bytes": 60}
    server.store.put({f"{url}/b": bytes(41)})


def test_scrubbing_finds_damage_at_its_rate(tmp_path):
    store = Store(tmp_path / "store")
    objects = {f"tw://data/{i}": random.Random(i).randbytes(MIB) for i in range(3)}
    store.put(objects)
    store.flip_bit(objects["tw://data/1"])
    with Server(store, "--threads", 1, "--scrub-rate", 1000) as server:
        eventually(lambda: server.metric("scrubbed_bytes_total") > 0)
        assert server.metric("scrubbed_bytes_total") == MIB
    with Server(store, "--threads", 1, "--scrub-rate", "1GiB") as server:
        eventually(lambda: server.metric("scrub_finished_timestamp_seconds") > 0)
        assert server.metric("damaged_objects") == 1
        assert "tw://data/1: checksum mismatch" in server.log.read_text()
