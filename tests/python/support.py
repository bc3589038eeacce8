"""Helpers that the tests share."""

import ctypes
import io
import json
import os
import random
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import tensorwell as tw
from tensorwell import _native

ROOT = Path(__file__).parents[2]
SANITIZED = ROOT / os.environ.get("SANITIZED_BUILD", "build/sanitized") / "tensorwell"

# Runs a command without root's right to read any file.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []


class Store:
    """A store, through the command line."""

    def __init__(self, folder, program="tensorwell"):
        self.folder, self.program = Path(folder), program
        self.address = str(folder)

    def command(self, *words):
        return [self.program, "--store", self.address, *words]

    def run(self, *words, status=0, wrapper=(), **options):
        done = subprocess.run(
            [*wrapper, *self.command(*words)], capture_output=True, timeout=120, **options
        )
        done.stderr = done.stderr.decode()
        assert status in (None, done.returncode), done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def keys(self, url):
        return [row["key"] for row in self.json("ls", url)]

    def segments(self):
        return sorted((self.folder / "segments").iterdir())

    def contents(self, url):
        """Everything under `url`, through an export."""
        target = self.folder.parent / f"export-{random.getrandbits(64)}"
        self.run("export", url, target)
        return read_tree(target)

    def put(self, objects):
        """Through the C library, since no file can have some keys."""
        store, writer = ctypes.c_void_p(), ctypes.c_void_p()
        options = StoreOptions(ctypes.sizeof(StoreOptions), True, True)
        call("tw_store_open", os.fsencode(self.address), ctypes.byref(options), ctypes.byref(store))
        call("tw_writer_open", store, ctypes.byref(writer))
        for url, data in objects.items():
            call("tw_put", writer, url.encode(), data, ctypes.c_size_t(len(data)))
        call("tw_commit", writer)
        LIBRARY.tw_writer_close(writer)
        LIBRARY.tw_store_close(store)

    def flip_bit(self, data, at=0):
        """Damages the stored copy of `data`."""
        (path,) = (path for path in self.segments() if data in path.read_bytes())
        with path.open("r+b") as file:
            file.seek(file.read().index(data) + at)
            file.write(bytes([data[at] ^ 4]))

    def evict(self):
        for path in self.segments():
            evict(path)


# The extension holds the whole C library.
LIBRARY = ctypes.CDLL(_native.__file__)


class StoreOptions(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("write", ctypes.c_bool), ("create", ctypes.c_bool))


class CError(ctypes.Structure):
    _fields_ = (("status", ctypes.c_int), ("message", ctypes.c_char * 2044))


def call(name, *arguments):
    error = CError()
    if getattr(LIBRARY, name)(*arguments, ctypes.byref(error)):
        raise RuntimeError(error.message.decode())


@contextmanager
def plain_server(store, monkeypatch, *options, **variables):
    """Makes a store what s3:// means, for the tests that run without boto3."""
    for name in "TENSORWELL_ACCESS_KEY", "AWS_ACCESS_KEY_ID":
        monkeypatch.setenv(name, "test")
    for name in "TENSORWELL_SECRET_KEY", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.setenv(name, "a secret for tests")
    command = store.command("serve", "--json", "--listen", "127.0.0.1:0", *options)
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as process:
        try:
            monkeypatch.setenv("AWS_ENDPOINT_URL", json.loads(process.stdout.readline())["url"])
            yield
        finally:
            process.terminate()


def own_mounts():
    """A wrapper for a command that may mount, where nobody else sees the mounts."""
    wrapper = ["unshare", "--mount", "--map-root-user"]
    if subprocess.run([*wrapper, "true"], check=False).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    return wrapper


def conda_programs(name, *packages):
    """The folder of some programs from conda-forge, which it installs if need be."""
    done = subprocess.run([ROOT / "tools/conda_programs.sh", name, *packages], check=False)
    if done.returncode == 3 and not os.environ.get("CI"):
        pytest.skip(f"micromamba is missing, so there is no {', '.join(packages)}")
    assert done.returncode == 0
    return ROOT / "build" / name / "bin"


def evict(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_tree(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def read_tree(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def varied_files(count, seed=0, largest=3 * 2**20):
    """Three classes of small files of any size, and some at each size where the format changes."""
    generator = random.Random(seed)
    edges = [0, 1, 15, 16, 17, 511, 4096, 16385, 65535, 65536, 65537, 2**20, largest + 5]
    sizes = edges + [generator.randrange(5000) for _ in range(count - len(edges))]
    generator.shuffle(sizes)
    names = ("cat", "dog", "dog-like")
    return {f"{names[i % 3]}/{i:06}.bin": generator.randbytes(n) for i, n in enumerate(sizes)}


def npy(array, version=1):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, (version, 0))
    return file.getvalue()


def cpu_loader(url, batch_size=100, **options):
    return tw.Loader(url, batch_size, **{"device": "cpu", "framework": "numpy"} | options)


def samples_of(batch):
    """A batch, or a field, of NumPy arrays or PyTorch tensors, as a list of bytes."""
    data = batch.data.cpu().numpy() if hasattr(batch.data, "cpu") else batch.data
    offsets = batch.offsets.tolist()
    assert isinstance(batch, tuple) or len(offsets) == len(batch) + 1
    assert offsets[-1] == len(data)
    return [data[offsets[i] : offsets[i + 1]].tobytes() for i in range(len(offsets) - 1)]


def check_epoch(batches, files, prefix=""):
    """Each of `files` comes once, with its bytes, index and label. Returns the keys in order."""
    ordered = sorted(files, key=os.fsencode)
    classes = sorted({key.split("/")[0] for key in files})
    seen = []
    for batch in batches:
        keys = [key[len(prefix) :] for key in batch.keys]
        assert samples_of(batch) == [files[key] for key in keys]
        assert [prefix + ordered[i] for i in batch.index.tolist()] == batch.keys
        assert [classes[i] for i in batch.labels.tolist()] == [key.split("/")[0] for key in keys]
        seen += keys
    assert sorted(seen) == sorted(files)
    return seen


def s3_epoch(url, files, **options):
    """Checks one epoch of a prefix, and returns the statistics."""
    prefix = url.split("/", 3)[3]
    with cpu_loader(url, 50, **options) as loader:
        check_epoch(loader, files, prefix)
        return loader.stats()


def python(code, *arguments, wrapper=(), **environment):
    """Runs code in a new interpreter, which must succeed, and returns what it prints."""
    done = subprocess.run(
        [*wrapper, sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | environment,
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def torchrun(code, ranks, work, *arguments):
    """Runs code as so many ranks, with `work` as its first argument, and returns the status."""
    (work / "job.py").write_text(code)
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    # The ranks meet through files, since a TCP store would listen on every interface.
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    command += [f"--rdzv-endpoint={work}/agents-{ranks}", "job.py", work, *arguments]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    done = subprocess.run(command, cwd=work, env=os.environ | variables, timeout=200, check=False)
    return done.returncode


def put_file(url, data):
    """Writes a file or an object through the C library."""
    transfer, held = ctypes.c_void_p(), ctypes.create_string_buffer(data)
    call("tw_transfer_open", None, ctypes.byref(transfer))
    whole = (ctypes.c_uint64 * 3)(0, len(data), ctypes.addressof(held))
    call("tw_write", transfer, os.fsencode(url), whole, ctypes.c_size_t(1))
    LIBRARY.tw_transfer_close(transfer)


def raw_safetensors(header, data=b"", pad_to=None):
    """A file with any header. Its data starts at `pad_to`, if that is given."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text = text.ljust((pad_to or 8) - 8)
    return len(text).to_bytes(8, "little") + text + data


def train_example(work, device, *options, **environment):
    """Runs the training example, and returns its last test accuracy in percent."""
    code = "import sys; sys.path[0] = sys.argv.pop(); import train_fashion_mnist as t; t.main()"
    output = python(code, "--work", work, *options, ROOT / "examples", **environment)
    print(output)
    return float(re.findall(rf"on {device}: test accuracy ([\d.]+)%", output)[-1])


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF
