import os
from types import SimpleNamespace

import pytest
from support import Store, varied_files, write_tree

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["UCX_NET_DEVICES"] = "lo"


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
