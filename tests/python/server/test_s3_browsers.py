"""What browsers need: CORS, uploads by form, boto3's default addresses, and public prefixes."""

import json
import random
import time
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from serving import KIB, MIB, Server, head, keys_in, read, read_reply, refused

SITE = "https://app.example.com"
RULES = [
    {
        "ID": "site",
        "AllowedOrigins": ["https://*.example.com"],
        "AllowedMethods": ["GET", "PUT", "POST"],
        "AllowedHeaders": ["content-*", "X-Amz-Meta-Run"],
        "ExposeHeaders": ["ETag"],
        "MaxAgeSeconds": 600,
    },
    {"AllowedOrigins": ["*"], "AllowedMethods": ["HEAD"]},
]


def preflight(server, target, method, origin=SITE, names=None):
    headers = {"Origin": origin, "Access-Control-Request-Method": method}
    headers |= {"Access-Control-Request-Headers": names} if names else {}
    return server.ask("OPTIONS", target, headers=headers, key=False)


def test_cors_rules(server, s3, bucket):
    with refused("NoSuchCORSConfiguration"):
        s3.get_bucket_cors(Bucket=bucket)
    assert preflight(server, f"/{bucket}/a", "PUT").code == "AccessForbidden"
    s3.put_bucket_cors(Bucket=bucket, CORSConfiguration={"CORSRules": RULES})
    assert s3.get_bucket_cors(Bucket=bucket)["CORSRules"] == RULES

    names = "Content-Type, x-amz-meta-run"
    reply = preflight(server, f"/{bucket}/a?uploadId=1&partNumber=2", "PUT", names=names)
    assert reply.status == 200
    assert {k: v for k, v in reply.headers.items() if k.startswith("Access-Control-")} == {
        "Access-Control-Allow-Origin": SITE,
        "Access-Control-Allow-Credentials": "true",
        "Access-Control-Allow-Headers": names,
        "Access-Control-Allow-Methods": "GET, PUT, POST",
        "Access-Control-Expose-Headers": "ETag",
        "Access-Control-Max-Age": "600",
    }
    anybody = preflight(server, f"/{bucket}/a", "HEAD", "http://other")
    assert anybody.headers["Access-Control-Allow-Origin"] == "*"
    assert "Access-Control-Allow-Credentials" not in anybody.headers
    for method, origin, asked in [
        ("DELETE", SITE, None),
        ("PUT", SITE + ".evil.net", None),
        ("PUT", SITE, "content-type,x-amz-acl"),
    ]:
        reply = preflight(server, f"/{bucket}/a", method, origin, asked)
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (403, None)

    # A rule gives no access, but lets a page read the refusal.
    for key, code in [(False, "AccessDenied"), (None, "NoSuchKey")]:
        reply = server.ask("GET", f"/{bucket}/a", headers={"Origin": SITE}, key=key)
        assert (reply.code, reply.headers["Access-Control-Allow-Origin"]) == (code, SITE)
    s3.delete_bucket_cors(Bucket=bucket)
    reply = server.ask("GET", f"/{bucket}/a", headers={"Origin": SITE})
    assert reply.headers["Access-Control-Allow-Origin"] is None


@pytest.mark.parametrize(
    "rule",
    [
        "<AllowedOrigin>*</AllowedOrigin>",
        "<AllowedOrigin>*</AllowedOrigin><AllowedMethod>PATCH</AllowedMethod>",
        "<AllowedOrigin>*.*</AllowedOrigin><AllowedMethod>GET</AllowedMethod>",
        "<AllowedOrigin>a&#10;b: c</AllowedOrigin><AllowedMethod>GET</AllowedMethod>",
        "<AllowedOrigin>*</AllowedOrigin><AllowedMethod>GET</AllowedMethod><Other>1</Other>",
    ],
)
def test_a_bad_cors_rule_is_not_stored(server, bucket, rule):
    body = f"<CORSConfiguration><CORSRule>{rule}</CORSRule></CORSConfiguration>".encode()
    assert server.ask("PUT", f"/{bucket}?cors", body).status == 400
    assert server.ask("GET", f"/{bucket}?cors").status == 404


def test_boto3s_default_addresses(server, bucket):
    s3 = server.client(signature_version=None)
    where = {"Bucket": bucket, "Key": "a b+ü/%.txt"}
    put = s3.generate_presigned_url(
        "put_object", where | {"ContentType": "text/plain", "Metadata": {"run": "7", "a": "b"}}
    )
    assert "AWSAccessKeyId=" in put
    plain = {"Content-Type": "text/plain"}
    assert requests.put(put, b"x", headers={"Content-Type": "text/html"}).status_code == 403
    assert requests.put(put, b"x", headers=plain | {"x-amz-acl": "private"}).status_code == 403
    assert requests.put(put + "&tagging", b"x", headers=plain).status_code == 403
    assert requests.put(put, b"x", headers=plain | {"x-amz-meta-run": "7"}).ok
    assert requests.put(put, b"bytes", headers=plain).ok
    assert s3.head_object(**where)["Metadata"] == {"run": "7", "a": "b"}

    saved = 'attachment; filename="a b.txt"'
    get = s3.generate_presigned_url("get_object", where | {"ResponseContentDisposition": saved})
    reply = requests.get(get)
    assert (reply.content, reply.headers["Content-Disposition"]) == (b"bytes", saved)
    for changed in [get.replace("a%20b", "c", 1), get + "&attributes", get.replace("es=", "es=1")]:
        assert requests.get(changed).status_code == 403
    assert "expired" in requests.get(s3.generate_presigned_url("get_object", where, -1)).text
    assert (
        "a%20b" in requests.get(s3.generate_presigned_url("list_objects", {"Bucket": bucket})).text
    )

    listing = s3.generate_presigned_url("list_objects_v2", {"Bucket": bucket, "Prefix": "a"})
    assert "<KeyCount>1<" in requests.get(listing).text

    upload = where | {"UploadId": s3.create_multipart_upload(**where)["UploadId"]}
    assert requests.put(
        s3.generate_presigned_url("upload_part", upload | {"PartNumber": 1}), b"x"
    ).ok


def test_version_2_in_headers(server, bucket):
    s3 = server.client(signature_version="s3")
    s3.put_object(Bucket=bucket, Key="a b", Body=b"bytes", Metadata={"run": "7"})
    assert read(s3, bucket, "a b") == b"bytes"
    with refused("SignatureDoesNotMatch"):
        read(server.client(server.key | {"secret_key": "x"}, signature_version="s3"), bucket, "a b")
    old = {"Host": "a", "Authorization": "AWS test:x", "Date": "Tue, 07 Jul 2010 21:53:04 GMT"}
    assert server.send("GET", "/", old).code == "RequestTimeTooSkewed"


def send_form(form, data=b"bytes", name="a.txt", after=(), **changes):
    fields = [(key, (None, value)) for key, value in (form["fields"] | changes).items()]
    files = [*fields, ("file", (name, data)), *after]
    return requests.post(form["url"], files=files, allow_redirects=False)


@pytest.mark.parametrize("version", [None, "s3v4"])
def test_a_form_and_its_policy(server, s3, bucket, version):
    tags = "<Tagging><TagSet><Tag><Key>a b</Key><Value>c&amp;d</Value></Tag></TagSet></Tagging>"
    fields = {"Content-Type": "image/png", "x-amz-meta-run": "7", "tagging": tags}
    conditions = [["starts-with", "$Content-Type", "image/"], ["content-length-range", 2, 9]]
    conditions += [{"x-amz-meta-run": "7"}, {"tagging": tags}]
    signer = server.client(signature_version=version)
    form = signer.generate_presigned_post(bucket, "up/${filename}", fields, conditions)
    for code, changes in [
        ("AccessDenied", {"key": "other/a"}),
        ("AccessDenied", {"Content-Type": "image/png, text/html"}),
        ("AccessDenied", {"acl": "private"}),
        ("SignatureDoesNotMatch", {"policy": "e30="}),
        ("EntityTooSmall", {"data": b"1"}),
        ("EntityTooLarge", {"data": bytes(10)}),
        ("EntityTooLarge", {"data": bytes(2 * MIB)}),
        ("InvalidArgument", {"after": [("file", ("b", b"second"))]}),
        ("MaxPostPreDataLengthExceededError", {"x-ignore-a": "a" * 40_000}),
    ]:
        assert f"<Code>{code}<" in send_form(form, **changes).text, changes
    old = signer.generate_presigned_post(bucket, "a", ExpiresIn=-1)
    assert "Policy expired" in send_form(old).text
    assert send_form({"url": form["url"], "fields": {"key": "a"}}).status_code == 403
    assert keys_in(s3, bucket) == []

    assert send_form(form, name="C:\\photos\\ü 1.png").status_code == 204
    got = s3.get_object(Bucket=bucket, Key="up/ü 1.png")
    assert (got["Body"].read(), got["ContentType"]) == (b"bytes", "image/png")
    assert got["Metadata"] == {"run": "7"}
    tagged = s3.get_object_tagging(Bucket=bucket, Key="up/ü 1.png")
    assert tagged["TagSet"] == [{"Key": "a b", "Value": "c&d"}]


def test_a_forms_answers(s3, bucket):
    def answer(name, value):
        return send_form(s3.generate_presigned_post(bucket, "a&b", {name: value}, [{name: value}]))

    assert "<Key>a&amp;b</Key>" in answer("success_action_status", "201").text
    reply = answer("success_action_redirect", SITE + "/done?job=1")
    query = parse_qs(urlsplit(reply.headers["Location"]).query)
    assert (reply.status_code, query["job"], query["key"]) == (303, ["1"], ["a&b"])


def test_a_forms_file_arrives_whole_at_every_size(s3, bucket):
    form = s3.generate_presigned_post(bucket, "a")
    data = random.Random(1).randbytes(2 * MIB) + b"\r\n--\r\n\r\n" * 9000
    for size in [0, 1, *range(32 * KIB - 200, 32 * KIB + 40, 30), MIB, MIB + 33 * KIB, len(data)]:
        sent = data[len(data) - size :]
        assert send_form(form, sent, after=[("submit", (None, "Upload"))]).status_code == 204
        assert read(s3, bucket, "a") == sent
    second = send_form(form, b"first", after=[("file", ("b", data))])
    assert "exactly one file" in second.text and read(s3, bucket, "a") == data


def test_a_form_in_pieces_or_cut_short(server, s3, bucket):
    form = s3.generate_presigned_post(bucket, "a")
    request = requests.Request("POST", form["url"], data=form["fields"], files={"file": b"bytes"})
    request = request.prepare()
    # No signature covers these.
    headers = {"Host": "server", "x-amz-meta-extra": "1"} | dict(request.headers)
    short = request.body[:-20]
    reply = server.send("POST", f"/{bucket}", headers | {"Content-Length": len(short)}, short)
    assert reply.code == "MalformedPOSTRequest"
    with server.connect() as connection:
        connection.sendall(head("POST", f"/{bucket}", headers))
        for at in range(0, len(request.body), 7):
            connection.sendall(request.body[at : at + 7])
            time.sleep(0.001)
        assert read_reply(connection).status == 204
    got = s3.get_object(Bucket=bucket, Key="a")
    assert (got["Body"].read(), got["Metadata"]) == (b"bytes", {})


def test_a_keys_limits_hold_in_forms_and_addresses(store):
    key = store.json("keys", "add", "--write", "tw://data/in/")
    with Server(store) as server:
        server.client().create_bucket(Bucket="data")
        s3 = server.client(key, signature_version=None)
        form = s3.generate_presigned_post("data", "${filename}")
        assert send_form(form, key="in/a").status_code == 204
        assert send_form(form, key="out/a").status_code == 403
        get = s3.generate_presigned_url("get_object", {"Bucket": "data", "Key": "in/a"})
        assert requests.get(get).status_code == 403
        with refused("AccessDenied"):
            s3.put_bucket_policy(Bucket="data", Policy=policy("data"))
        with refused("AccessDenied"):
            s3.put_bucket_cors(Bucket="data", CORSConfiguration={"CORSRules": RULES})


def policy(bucket, *more, **changes):
    reads = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    reads |= {"Resource": f"arn:aws:s3:::{bucket}/open/*"}
    return json.dumps({"Version": "2012-10-17", "Statement": [reads | changes, *more]})


def test_a_policy_makes_a_prefix_public(server, s3, bucket):
    for key in ["open/a", "opener", "closed/a"]:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode(), ACL="private")
    anybody = server.client(key=False)
    with refused("NoSuchBucketPolicy"):
        s3.get_bucket_policy(Bucket=bucket)
    s3.put_bucket_policy(Bucket=bucket, Policy=policy(bucket))
    assert s3.get_bucket_policy(Bucket=bucket)["Policy"] == policy(bucket)
    assert s3.get_bucket_policy_status(Bucket=bucket)["PolicyStatus"]["IsPublic"]
    assert read(anybody, bucket, "open/a") == b"open/a"
    for method, target in [
        ("GET", "/opener"),
        ("GET", "/open/a?versionId=null"),
        ("GET", "/open/a?tagging"),
        ("GET", "?prefix=open/"),
        ("GET", "?policy"),
        ("PUT", "/open/b"),
        ("DELETE", "/open/a"),
    ]:
        assert server.ask(method, f"/{bucket}{target}", key=False).status == 403, target
    batch = server.ask("POST", f"/{bucket}?batch", b'"open/a"\n"closed/a"', key=False).body
    assert batch.count(b"open/a") == 2 and b"AccessDenied/closed/a" in batch

    lists = {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:ListBucket"]}
    lists |= {"Resource": f"arn:aws:s3:::{bucket}"}
    lists |= {"Condition": {"StringLike": {"s3:prefix": ["open/*"]}}}
    s3.put_bucket_policy(Bucket=bucket, Policy=policy(bucket, lists))
    assert keys_in(anybody, bucket, Prefix="open/") == ["open/a"]
    with refused("AccessDenied"):
        keys_in(anybody, bucket, Prefix="open")
    s3.delete_bucket_policy(Bucket=bucket)
    with refused("AccessDenied"):
        read(anybody, bucket, "open/a")


@pytest.mark.parametrize(
    "changes",
    [
        {"Effect": "Deny"},
        {"Principal": {"AWS": "arn:aws:iam::1:root"}},
        {"Action": ["s3:GetObject", "s3:PutObject"]},
        {"Action": "s3:*"},
        {"Action": "s3:ListBucket"},
        {"NotResource": "x"},
        {"Resource": "arn:aws:s3:::another/*"},
        {"Resource": "arn:aws:s3:::BUCKET/*/public/*"},
        {"Resource": "arn:aws:s3:::BUCKET/${aws:username}/*"},
        {"Condition": {"IpAddress": {"aws:SourceIp": "10.0.0.0/8"}}},
    ],
)
def test_any_other_policy_is_refused(server, bucket, changes):
    text = policy(bucket, **changes).replace("BUCKET", bucket)
    reply = server.ask("PUT", f"/{bucket}?policy", text.encode())
    assert reply.code in ("MalformedPolicy", "NotImplemented") and b"is refused" in reply.body
    assert server.ask("GET", f"/{bucket}?policy").code == "NoSuchBucketPolicy"


def test_limits_hold_in_snapshots_and_versions(store):
    store.put({"tw://data/open/a": b"old", "tw://data/closed/a": b"secret"})
    store.run("snapshot", "create", "tw://data", "v1")
    key = store.json("keys", "add", "--read", "tw://data/open/", "--write", "tw://data/open/")
    with Server(store) as server:
        s3 = server.client()
        s3.put_bucket_versioning(Bucket="data", VersioningConfiguration={"Status": "Enabled"})
        first = s3.put_object(Bucket="data", Key="open/a", Body=b"first")["VersionId"]
        closed = s3.put_object(Bucket="data", Key="closed/a", Body=b"secret")["VersionId"]
        lists = {"Effect": "Allow", "Principal": "*", "Action": "s3:ListBucket"}
        s3.put_bucket_policy(
            Bucket="data", Policy=policy("data", lists | {"Resource": "arn:aws:s3:::data"})
        )
        form = server.client(key).generate_presigned_post("data", "open/a")
        assert send_form(form, b"second").headers["x-amz-version-id"] != first
        assert server.ask("GET", "/data/open/a", key=False).body == b"second"
        assert server.ask("GET", "/data%40v1/open/a", key=key).body == b"old"

        for who, target in [
            (False, "/data%40v1/open/a"),
            (False, "/data%40v1?list-type=2"),
            (False, f"/data/open/a?versionId={first}"),
            (False, "/data?versions"),
            (key, "/data%40v1/closed/a"),
            (key, "/data%40v1?list-type=2"),
            (key, f"/data/closed/a?versionId={closed}"),
            (key, f"/data/closed/a?attributes&versionId={closed}"),
            (key, "/data?versions"),
        ]:
            assert server.ask("GET", target, key=who).status == 403, target
        for who, name in [(False, b'"open/a"'), (key, b'"closed/a"')]:
            assert b"AccessDenied" in server.ask("POST", "/data%40v1?batch", name, key=who).body
        for source in ["data%40v1/closed/a", f"data/closed/a?versionId={closed}"]:
            copy = {"x-amz-copy-source": source}
            assert server.ask("PUT", "/data/open/b", headers=copy, key=key).status == 403
        assert server.ask("DELETE", f"/data/closed/a?versionId={closed}", key=key).status == 403
        assert send_form(form | {"url": server.url + "/data@v1"}).status_code in (400, 403, 405)

        # Nor does a bucket's ACL open what has been overwritten or deleted.
        s3.put_bucket_acl(Bucket="data", ACL="public-read")
        assert server.ask("GET", f"/data/open/a?versionId={first}", key=False).status == 403
