import os
import subprocess
import uuid
from types import SimpleNamespace

import pytest
from support import Store, varied_files, write_tree

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["UCX_NET_DEVICES"] = "lo"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
pytest.register_assert_rewrite("serving")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """The same files in a folder and in tw://corpus/. Tests leave both as they are."""
    root = tmp_path_factory.mktemp("corpus")
    files = varied_files(6000)
    folder = write_tree(root / "files", files)
    store = Store(root / "store")
    store.run("import", folder, "tw://corpus/")
    return SimpleNamespace(files=files, folder=folder, store=store, url="tw://corpus/")


# The server's helpers are imported late: the GPU and PyTorch tests run without boto3.


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    root = tmp_path_factory.mktemp("tls")
    files = SimpleNamespace(cert=root / "cert.pem", key=root / "key.pem")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -addext"
    names = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    arguments = [names, "-out", files.cert, "-keyout", files.key]
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    return files


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    from serving import Server

    with Server(Store(tmp_path_factory.mktemp("served") / "store"), "--threads", 2) as started:
        yield started


@pytest.fixture(scope="module")
def s3(server):
    return server.client()


@pytest.fixture
def bucket(s3):
    name = f"bucket-{uuid.uuid4().hex}"
    s3.create_bucket(Bucket=name)
    return name
