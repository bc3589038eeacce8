"""`latest()` gives None only after a look that succeeded."""

import os

import pytest
from proxy import refusal
from support import UNPRIVILEGED, python

import tensorwell as tw

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")
checkpoint = pytest.importorskip("tensorwell.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

INDEX = "checkpoint.safetensors.index.json"


def save(url, **options):
    dcp.save({"w": torch.ones(4)}, storage_writer=checkpoint.Writer(url, **options))


def test_a_first_run_finds_nothing(place):
    roots = [place, f"{place}/not/yet", *["tw://unmade/run"] * place.startswith("tw://")]
    assert [checkpoint.latest(root) for root in roots] == [None] * len(roots)
    save(f"{place}/other/step-1")
    assert [checkpoint.complete(root) for root in roots] == [[]] * len(roots)


@pytest.mark.parametrize("place", ["s3", "shared"], indirect=True)
@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "denied"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "credentials"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_PROFILE": "typo"}, "typo"),
        (
            {
                "AWS_ACCESS_KEY_ID": "",
                "AWS_SECRET_ACCESS_KEY": "",
                "AWS_ROLE_ARN": "arn:aws:iam::1:role/r",
                "AWS_WEB_IDENTITY_TOKEN_FILE": "no-token",
            },
            "no-token",
        ),
    ],
)
def test_credentials_that_fail(place, monkeypatch, variables, message):
    save(f"{place}/step-1")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(tw.Error, match=message):
        checkpoint.latest(place)


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_a_missing_s3_bucket(place):
    for root, store in ("s3://mistyped/run", None), ("tw://runs/a", "s3://mistyped/store"):
        with pytest.raises(tw.Error, match=r"mistyped.*no such bucket"):
            checkpoint.latest(root, store)


@pytest.mark.parametrize("place", ["shared"], indirect=True)
def test_a_shared_store_whose_cache_cannot_be_made(place, tmp_path, monkeypatch):
    save(f"{place}/step-1")
    (tmp_path / "link").symlink_to(tmp_path / "unmounted/cache")
    monkeypatch.setenv("TENSORWELL_CACHE_DIR", str(tmp_path / "link/cache"))
    with pytest.raises(tw.Error, match="link"):
        checkpoint.latest(place)


@pytest.mark.parametrize("place", ["s3"], indirect=True)
@pytest.mark.parametrize("reply", [refusal(403, "AccessDenied"), refusal(404, "NoSuchKey")])
def test_an_index_that_is_listed_and_cannot_be_read(place, proxy, reply, monkeypatch):

    save(f"{place}/step-1")
    port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
    proxy(answer=lambda request: reply if request.reads else request.forward(port))
    with pytest.raises(tw.Error, match=INDEX):
        checkpoint.latest(place)


@pytest.mark.parametrize(
    "link", ["disk", "disk/run", "disk/run/step-1", f"disk/run/step-1/{INDEX}"]
)
@pytest.mark.parametrize("target", ["unmounted/data", "gone"])
def test_a_dangling_link(tmp_path, link, target):
    (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / link).symlink_to(target)
    with pytest.raises(tw.Error, match=link):
        checkpoint.latest(tmp_path / "disk/run")


@pytest.mark.parametrize("link", ["disk", "disk/store"])
def test_a_store_behind_a_dangling_link(tmp_path, link):
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to("unmounted/data")
    with pytest.raises(tw.Error, match=f"{link} is a link to unmounted/data"):
        checkpoint.latest("tw://runs/a", tmp_path / "disk/store")


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "run").touch()
    with pytest.raises(tw.Error, match="Not a directory"):
        checkpoint.latest(tmp_path / "run")


def test_what_cannot_be_read(tmp_path):
    for step in 1, 2:
        save(tmp_path / f"disk/run/step-{step}")
    save("tw://runs/a/step-1", store=tmp_path / "store")
    (tmp_path / "disk/run/lost+found").mkdir(0)
    code = f"""if True:
        import os, sys, pytest, tensorwell as tw
        from tensorwell.checkpoint import latest
        os.chdir(sys.argv[1])
        in_folder = "disk", "disk/run", "disk/run/step-2", "disk/run/step-2/{INDEX}"
        for root, paths in ("disk/run", in_folder), ("tw://runs/a", ["store", "store/catalog.db"]):
            for path in paths:
                os.chmod(path, 0)
                with pytest.raises(tw.Error):
                    latest(root, "store")
                os.chmod(path, 0o700)
            assert latest(root, "store")"""
    python(code, tmp_path, wrapper=UNPRIVILEGED)


@pytest.mark.parametrize(
    ("torch_module", "message"),
    [("None", "torch"), ("types.SimpleNamespace(__version__='2.4.1+cu121')", "2.4.1.* installed")],
)
def test_it_says_that_it_needs_pytorch_2_5(torch_module, message):
    python(f"""if True:
        import sys, types, pytest
        sys.modules["torch"] = {torch_module}
        with pytest.raises(ImportError, match="{message}.* needs PyTorch 2.5 or later"):
            import tensorwell.checkpoint""")
