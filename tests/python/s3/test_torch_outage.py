"""A training loop with checkpoints, through an outage. OUTAGE_SECONDS makes that longer."""

import os
from contextlib import closing

import numpy as np
import pytest
from outages import OUTAGE_SECONDS, in_front_of
from proxy import Reply, Scripted
from support import plain_server, write_tree

import tensorwell as tw

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")
checkpoint = pytest.importorskip("tensorwell.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

ACTION = "AssumeRoleWithWebIdentity"
SAMPLES, BATCH, FEATURES, EPOCHS = 320, 8, 4096, 2


def train(data, run, before_step=lambda step: None):
    """Returns the weights, and the samples in the order in which they came."""
    torch.manual_seed(0)
    model = torch.nn.Linear(FEATURES, 2)
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    seen, saving = [], None
    with tw.Loader(data, BATCH, device="cpu", seed=1) as loader:
        batches = (batch for _ in range(EPOCHS) for batch in loader)
        for step, batch in enumerate(batches, 1):
            before_step(step)
            inputs = batch.data.view(BATCH, FEATURES) / 255
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), batch.labels).backward()
            optimiser.step()
            seen += batch.index.tolist()
            if step % 20 == 0:
                if saving:
                    saving.result()
                writer = checkpoint.Writer(f"{run}/step-{step}", keep=2)
                saving = dcp.async_save(model.state_dict(), storage_writer=writer)
    saving.result()
    return model.state_dict(), seen


@pytest.fixture
def link(store, monkeypatch):
    store.put({"tw://data/other": b""})
    with (
        plain_server(store, monkeypatch),
        closing(in_front_of(os.environ["AWS_ENDPOINT_URL"], monkeypatch)) as started,
    ):
        yield started


@pytest.mark.parametrize("root", ["s3://data", "tw://data"], ids=["plain", "shared"])
def test_training_survives_an_outage(link, store, root, tmp_path, monkeypatch, capfd):
    generator = np.random.default_rng(0)
    files = {f"{i % 2}/{i:03}": generator.bytes(FEATURES) for i in range(SAMPLES)}
    folder = write_tree(tmp_path / "files", files)
    expected, order = train(folder, tmp_path / "run")
    assert sorted(order) == sorted([*range(SAMPLES)] * EPOCHS)
    if root.startswith("tw:"):
        store.address = "s3://data/store"
        monkeypatch.setenv("TENSORWELL_STORE", store.address)
        monkeypatch.setenv("TENSORWELL_CACHE_DIR", str(tmp_path / "cache"))
        # The dataset streams past so small a cache, so the loader needs the engine too.
        monkeypatch.setenv("TENSORWELL_CACHE_SIZE", "1MiB")
    store.run("import", folder, "tw://data/set/")

    # The outage meets a checkpoint, and the start of the second epoch.
    weights, seen = train(
        f"{root}/set/",
        f"{root}/run",
        lambda step: step == 40 and link.fail("refused", OUTAGE_SECONDS),
    )
    assert link.over.is_set() and "for the outage to end" in capfd.readouterr().err
    assert seen == order
    assert checkpoint.complete(f"{root}/run") == [f"{root}/run/step-{n}" for n in (60, 80)]
    link.fail("503", 0.5)
    restored = {name: torch.zeros_like(tensor) for name, tensor in weights.items()}
    dcp.load(restored, storage_reader=checkpoint.Reader(checkpoint.latest(f"{root}/run")))
    assert all(torch.equal(restored[name], expected[name]) for name in expected)


def test_pruning_asks_for_credentials_once(link, tmp_path, monkeypatch):
    keys = {
        "AccessKeyId": os.environ["AWS_ACCESS_KEY_ID"],
        "SecretAccessKey": os.environ["AWS_SECRET_ACCESS_KEY"],
        "SessionToken": "token",
        "Expiration": "2099-01-01T00:00:00Z",
    }
    text = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
    for tag in "Credentials", f"{ACTION}Result", f"{ACTION}Response":
        text = f"<{tag}>{text}</{tag}>"
    (tmp_path / "token").write_text("token")
    with closing(Scripted(lambda request: Reply(200, text.encode()))) as service:
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", service.url)
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        monkeypatch.setenv("AWS_ROLE_ARN", "role")
        for step in range(6):
            writer = checkpoint.Writer(f"s3://data/run/step-{step}", keep=1)
            dcp.save({"w": torch.ones(3)}, storage_writer=writer)
        assert checkpoint.complete("s3://data/run") == ["s3://data/run/step-5"]
    assert len(service.log) == 1
    assert link.connections <= 3 < len(link.log) / 6
