"""Credentials and endpoints, as AWS's tools find them. Every service is a mock on loopback."""

import json
import time
from datetime import datetime, timedelta, timezone
from urllib.parse import parse_qsl

import pytest
from proxy import Reply, refusal
from serving import KEY
from support import SANITIZED, Store, cpu_loader

import tensorwell as tw

KEYS = f"aws_access_key_id = {KEY['access_key']}\naws_secret_access_key = {KEY['secret_key']}\n"
LONG_NAME = "a-company-account/AWSAdministratorAccess-123456789012-training"


@pytest.fixture
def aws(served, tmp_path, monkeypatch):
    """Writes ~/.aws and sets variables. The result lists the bucket, under the sanitizers."""
    for name in "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "CONFIG_FILE", "SHARED_CREDENTIALS_FILE":
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()

    def configure(config="", credentials="", status=0, **variables):
        (tmp_path / ".aws/config").write_text(config, newline="")
        (tmp_path / ".aws/credentials").write_text(credentials, newline="")
        for name, value in variables.items():
            monkeypatch.setenv(f"AWS_{name}", str(value))
        done = Store(tmp_path, SANITIZED).run("ls", "--folders", served.url, status=status)
        assert len(done.stdout.splitlines()) == (0 if status else 3)
        assert "hunter2" not in done.stderr
        return done.stderr

    return configure


def as_json(seconds=3600, **more):
    expiry = datetime.now(timezone(timedelta(hours=-8))) + timedelta(seconds=seconds)
    keys = {"AccessKeyId": KEY["access_key"], "SecretAccessKey": KEY["secret_key"]}
    return json.dumps({"Version": 1, "Expiration": expiry.isoformat()} | keys | more)


def test_profiles_as_people_write_them(aws):
    aws(credentials=f"[default]\n{KEYS}")
    aws(config=f"[default]\n{KEYS}")
    aws(config=f"[default]\n{KEYS.replace('test', 'wrong')}", credentials=f"[default]\n{KEYS}")
    aws(credentials=f"\ufeff# note\n\n[default]\n; note\n{KEYS}".replace("\n", "\r\n"))
    aws(credentials="[default]\n" + KEYS.replace("aws_", "\t AWS_").replace(" = ", "="))
    aws(credentials=f"[default]\n{KEYS}aws_session_token = {'t' * 3000}")
    other = f"[profile {LONG_NAME}2]\naws_access_key_id = wrong\n"
    aws(config=f"[profile  {LONG_NAME} ]\ns3 =\n  region = x y\n{KEYS}{other}", PROFILE=LONG_NAME)
    aws(config=f'[profile "my team"]\n{KEYS}', PROFILE="my team")
    assert "line 2 is neither" in aws(credentials="[my team]\nhunter2\n", status=2)
    assert "export-credentials" in aws(config="[profile my team]\nsso_account_id=1", status=1)


def test_variables_come_before_profiles(aws):
    keys = {"ACCESS_KEY_ID": KEY["access_key"] + "\r", "SECRET_ACCESS_KEY": KEY["secret_key"] + " "}
    aws(credentials=f"[default]\n{KEYS.replace('test', 'wrong')}", **keys)


def test_endpoints_in_their_order(aws, served, proxy, monkeypatch):
    right, wrong = served.server.url + "/", proxy(answer=lambda request: Reply(404)).url
    profile = f"[default]\n{KEYS}endpoint_url = "
    services = "\nservices = own\n[services own]\ns3 =\n  endpoint_url = "
    aws(profile + wrong, ENDPOINT_URL=wrong, ENDPOINT_URL_S3=right)
    aws(profile + wrong + services + wrong, ENDPOINT_URL=right, ENDPOINT_URL_S3="")
    aws(profile + wrong + services + right, ENDPOINT_URL="")
    aws(profile + right)


@pytest.mark.parametrize(
    ("bucket", "config", "start"),
    [
        ("data", "region = eu-west-3", "data.s3.eu-west-3.amazonaws.com:443"),
        ("my.data", "", "s3.us-east-1.amazonaws.com:443"),
        ("data", "s3 =\n addressing_style = path", "s3.us-east-1.amazonaws.com:443"),
        ("data", "region = cn-north-1", "data.s3.cn-north-1.amazonaws.com.cn:443"),
        ("data", "use_dualstack_endpoint = true", "data.s3.dualstack.us-east-1.amazonaws.com:443"),
    ],
)
def test_the_hosts_of_aws(aws, proxy, monkeypatch, tmp_path, bucket, config, start):
    """An HTTPS proxy on loopback hears where the client would go, and refuses."""
    server = proxy(answer=lambda request: Reply(403))
    for name, value in {"https_proxy": server.url, "no_proxy": "", "NO_PROXY": ""}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    (tmp_path / ".aws/config").write_text(f"[default]\nmax_attempts = 1\n{KEYS}{config}")
    with pytest.raises(OSError, match="or set AWS_ENDPOINT_URL"):
        cpu_loader(f"s3://{bucket}/")
    assert [(method, path) for method, path, *_ in server.log] == [("CONNECT", start)]


def test_credential_process(aws, tmp_path):
    (tmp_path / "my keys").write_text(as_json())
    aws(f'[default]\ncredential_process = cat "{tmp_path}/my keys"')
    for command, message in (
        ("echo hunter2; echo hunter2 >&2; exit 3", "ended with status 3"),
        ("echo hunter2", "not JSON"),
        ("""echo '{"SecretAccessKey": "hunter2"}'""", "ID is missing"),
        (f"echo '{as_json(Expiration='soon')}'", "Expiration is not a time"),
    ):
        assert message in aws(f"[default]\ncredential_process = {command}", status=1)


def sts(request):
    form = dict(parse_qsl(request.body.decode()))
    if form.get("WebIdentityToken") == "hunter2":
        error = b"<Error><Code>InvalidIdentityToken</Code><Message>hunter2?</Message></Error>"
        return Reply(400, b"<ErrorResponse>%s</ErrorResponse>" % error)
    given = json.loads(as_json(SessionToken=f"for {form['RoleArn']}"))
    keys = "".join(f"<{name}>{value}</{name}>" for name, value in given.items())
    result = f"<{form['Action']}Result><Credentials>{keys}</Credentials></{form['Action']}Result>"
    return Reply(200, f"<{form['Action']}Response>{result}</{form['Action']}Response>".encode())


def test_web_identity_and_a_chain_of_roles(aws, served, proxy, tmp_path):
    service, log = proxy(answer=sts), proxy(served.server).log
    token = tmp_path / "token"
    token.write_text("a.b+c\n")
    config = f"[profile pod]\nrole_arn = first\nweb_identity_token_file = {token}\n"
    config += "[default]\nrole_arn = second\nsource_profile = pod\nexternal_id = a&b\n"
    aws(config, ENDPOINT_URL_STS=service.url)
    (_, _, first_headers, first), (_, _, second_headers, second) = service.log
    assert b"WebIdentityToken=a.b%2Bc&" in first
    assert "Authorization" not in first_headers
    assert b"ExternalId=a%26b" in second
    assert second_headers["x-amz-security-token"] == "for first"
    assert log[-1][2]["x-amz-security-token"] == "for second"
    assert "in a circle" in aws("[default]\nrole_arn = a\nsource_profile = default", status=2)

    aws(WEB_IDENTITY_TOKEN_FILE=token, ROLE_ARN="third")
    assert log[-1][2]["x-amz-security-token"] == "for third"
    token.write_text("hunter2")
    assert "InvalidIdentityToken" in aws(status=1)


def test_a_role_from_minios_own_sts(minio, monkeypatch, tmp_path):
    minio.export(monkeypatch)
    minio.put("assumed/", {"a": b"1"})
    role = "[default]\nrole_arn = arn:aws:iam::1:role/any\nsource_profile = user\n"
    (tmp_path / "config").write_text(f"{role}[profile user]\n{KEYS}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert next(iter(cpu_loader("s3://data/assumed/"))).data.tobytes() == b"1"


def test_a_containers_credentials_are_renewed(aws, served, proxy, tmp_path):
    agent = proxy(answer=lambda request: Reply(200, as_json(2, Token=str(len(agent.log))).encode()))
    bucket = proxy(served.server)
    (tmp_path / "token").write_text("pod\n")
    variables = {"CONTAINER_AUTHORIZATION_TOKEN_FILE": tmp_path / "token"}
    aws(CONTAINER_CREDENTIALS_FULL_URI=agent.url + "/v1?role=a", **variables)
    assert (agent.log[0][1], agent.log[0][2]["Authorization"]) == ("/v1?role=a", "pod")

    def token_of_a_read():
        assert len(dataset[-1][0]) == len(served.files[max(served.files)])
        return int(bucket.log[-1][2]["x-amz-security-token"])

    dataset = tw.Dataset(served.url)
    before = token_of_a_read()
    time.sleep(1.1)
    agent.answer = lambda request: Reply(200, as_json(Token=str(len(agent.log))).encode())
    renewed = token_of_a_read()
    assert token_of_a_read() == renewed > before

    expired = refusal(400, "ExpiredToken", "<Message>It has expired</Message>")
    forward = bucket.answer
    bucket.answer = lambda r: (
        expired if int(r.headers["x-amz-security-token"]) == renewed else forward(r)
    )
    assert token_of_a_read() == renewed + 1
    bucket.answer = lambda request: expired
    with pytest.raises(PermissionError, match=r"It has expired.*the container's role"):
        dataset[-1]


def test_the_metadata_service_is_left_alone_when_it_is_disabled(aws, proxy, served):
    service = proxy(answer=lambda request: Reply(404))
    variables = {"EC2_METADATA_SERVICE_ENDPOINT": service.url, "ENDPOINT_URL": served.server.url}
    assert "no credentials were found" in aws(status=1, **variables)
    config = "[default]\nrole_arn = a\ncredential_source = Ec2InstanceMetadata"
    assert "AWS_EC2_METADATA_DISABLED is set" in aws(config, status=1)
    assert service.log == []
