import concurrent.futures
import fcntl
import os
import signal
import subprocess
import uuid
from types import SimpleNamespace

import pytest
from proxy import Scripted
from support import Store, cpu_loader, plain_server, varied_files, write_tree

from tensorwell import _background

for name in [name for name in os.environ if name.startswith(("AWS_", "TENSORWELL_", "PG"))]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["UCX_NET_DEVICES"] = "lo"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
pytest.register_assert_rewrite("serving")
# A shell starts its background jobs with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)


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


@pytest.fixture(params=["file", "tw", "s3", "shared"])
def place(request, store, tmp_path, monkeypatch):
    """An empty folder or prefix of each kind, which is `store` unless it is a path."""
    monkeypatch.setenv("TENSORWELL_STORE", str(store.folder))
    if request.param == "file":
        (tmp_path / "place").mkdir()
        yield str(tmp_path / "place")
    elif request.param == "tw":
        yield "tw://models/place"
    else:
        store.put({"tw://models/other": b""})
        with plain_server(store, monkeypatch):
            if request.param == "shared":
                store.address = f"s3://models/{uuid.uuid4().hex}"
                monkeypatch.setenv("TENSORWELL_STORE", store.address)
                monkeypatch.setenv("TENSORWELL_CACHE_DIR", str(tmp_path / "cache"))
            yield "s3://models/place" if request.param == "s3" else "tw://models/place"
            # Pruning frees space in the background, and would wait for a server that has gone.
            concurrent.futures.wait(_background.pending())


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


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    from minio_server import Minio

    with Minio(tmp_path_factory.mktemp("minio")) as started:
        started.client().create_bucket(Bucket="data")
        yield started


def use_dataset(server, kind, monkeypatch):
    """The same files in s3://data/set/ of either server. Tests leave them as they are."""
    if not hasattr(server, "dataset"):
        files = varied_files(400, largest=9 * 2**20)
        if kind == "tensorwell":
            server.client().create_bucket(Bucket="data")
        server.put("set/", files)
        largest = max(files, key=lambda key: len(files[key]))
        total = sum(map(len, files.values()))
        server.dataset = {
            "url": "s3://data/set/",
            "files": files,
            "largest": largest,
            "bytes": total,
        }
    server.export(monkeypatch)
    return SimpleNamespace(server=server, kind=kind, **server.dataset)


@pytest.fixture(params=["folder", "store", "s3"])
def anywhere(request, tmp_path, server, monkeypatch):
    """Puts files somewhere, and gives a way to open loaders there."""
    server.export(monkeypatch)

    def put(files):
        url = write_tree(tmp_path, files)
        if request.param != "folder":
            name = f"samples/{tmp_path.name}/"
            server.store.run("import", url, f"tw://{name}")
            url = f"tw://{name}" if request.param == "store" else f"s3://{name}"
        return lambda *given, at="", **options: cpu_loader(
            f"{str(url).rstrip('/')}/{at}",
            *given,
            store=server.store.folder,
            **options,
        )

    return put


@pytest.fixture
def own_manifests(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "manifests"))


@pytest.fixture(params=["folder", "tw", "s3"])
def anywhere_url(request, tmp_path, server, monkeypatch):
    """Puts files somewhere, and gives the address of their folder."""
    server.export(monkeypatch)
    monkeypatch.setenv("TENSORWELL_STORE", str(server.store.folder))

    def put(files):
        folder = write_tree(tmp_path, files)
        if request.param == "folder":
            return str(folder)
        server.store.run("import", folder, f"tw://scans/{folder.name}/")
        return f"{request.param}://scans/{folder.name}"

    return put


@pytest.fixture
def served(server, monkeypatch):
    return use_dataset(server, "tensorwell", monkeypatch)


@pytest.fixture(params=["minio", "tensorwell"])
def remote(request, monkeypatch):
    server = request.getfixturevalue("minio" if request.param == "minio" else "server")
    return use_dataset(server, request.param, monkeypatch)


@pytest.fixture
def proxy(monkeypatch):
    """Starts a server that forwards to another, or answers as told, and makes it the endpoint."""
    started = []

    def start(upstream=None, answer=None):
        started.append(Scripted(answer or (lambda request: request.forward(upstream.port))))
        monkeypatch.setenv("AWS_ENDPOINT_URL", started[-1].url)
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """With `pytest -n`, keeps the other workers waiting during a test that needs the whole GPU."""
    with item.config.inipath.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if item.get_closest_marker("whole_gpu") else fcntl.LOCK_SH)
        return (yield)


def pytest_addoption(parser):
    parser.addoption("--ceph", action="store_true", help="keep shared stores in a three-OSD Ceph")


@pytest.fixture(scope="session")
def engine(request, tmp_path_factory):
    if not request.config.getoption("ceph"):
        yield request.getfixturevalue("minio")
        return
    from ceph_cluster import Ceph

    with Ceph(tmp_path_factory.mktemp("ceph")) as started:
        started.client().create_bucket(Bucket="data")
        yield started


@pytest.fixture
def shared(engine, tmp_path, monkeypatch):
    """An empty prefix of the engine, for a shared store."""
    from cluster import Shared

    engine.export(monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "default-cache"))
    return Shared(engine, tmp_path)


@pytest.fixture(scope="session")
def postgres():
    from postgres_server import Postgres

    with Postgres() as started:
        yield started


@pytest.fixture
def database(postgres, monkeypatch):
    """An empty database, whose password is in the environment."""
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    made = postgres.create()
    yield made
    made.drop()


@pytest.fixture
def on_postgres(shared, database):
    """Gives the `shared` store a catalog in the database. Call it once the settings are made."""
    return lambda: shared.node(program="tensorwell").run("init", "--catalog", database.address)


@pytest.fixture(params=["log", "postgres"])
def with_catalog(request, shared):
    """The same, for either kind of catalog."""
    return request.getfixturevalue("on_postgres") if request.param == "postgres" else lambda: None
