"""Debian's PostgreSQL and PgBouncer on loopback. For root they run as `nobody`."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

USER = "tester"
UNPRIVILEGED = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    assert found, "PostgreSQL is missing; run tools/setup.sh test"
    return found[-1]


class Postgres:
    password = "never-in-a-message"

    def __init__(self, parent=None, kept=None, **settings):
        """`kept` is a folder that outlives the server, and may hold an earlier one's databases."""
        self.is_kept = kept is not None
        # Not in pytest's folder, which only its own user may enter.
        self.folder = kept or Path(tempfile.mkdtemp(prefix="tensorwell-postgres-", dir=parent))
        self.folder.mkdir(exist_ok=True)
        if UNPRIVILEGED:
            os.chown(self.folder, UNPRIVILEGED["user"], UNPRIVILEGED["group"])
        self.data, self.log, self.port = self.folder / "data", self.folder / "log", free_port()
        self.settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        self.settings |= {"port": self.port, "shared_buffers": "32MB"} | settings
        (self.folder / "password").write_text(self.password)
        # A collation that does not sort as bytes do.
        options = "--no-sync -A md5 -E UTF8 --locale=C --locale-provider=icu --icu-locale=en"
        command = [program("initdb"), *options.split(), "-U", USER, "--pwfile=password", self.data]
        assert self.data.exists() or self.spawn(command).wait() == 0, self.log.read_text()
        self.start()

    def spawn(self, command):
        with self.log.open("a") as log:
            return subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, **UNPRIVILEGED
            )

    def await_answer(self, port):
        ask = [program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port), "-U", USER]
        for _ in range(1200):
            if subprocess.run([*ask, "-d", "postgres"], check=False).returncode == 0:
                return
            time.sleep(0.1)
        raise TimeoutError(self.log.read_text())

    def start(self):
        options = [f"--{name}={value}" for name, value in self.settings.items()]
        self.process = self.spawn([program("postgres"), "-D", self.data, *options])
        self.await_answer(self.port)

    def kill(self):
        """Kills the server and all its processes, which each have a session of their own."""
        pid = self.process.pid
        self.process.send_signal(signal.SIGSTOP)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for child in children:
            os.kill(int(child), signal.SIGKILL)
        for child in children:
            with suppress(FileNotFoundError):
                while Path(f"/proc/{child}/stat").read_text().rpartition(")")[2][1] != "Z":
                    time.sleep(0.01)
        self.process.kill()
        self.process.wait()

    def crash(self):
        self.kill()
        self.start()

    def stop(self):
        self.process.send_signal(signal.SIGINT if self.is_kept else signal.SIGQUIT)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.stop()
        if not self.is_kept:
            shutil.rmtree(self.folder)

    def create(self):
        made = Database(self, f"store_{uuid.uuid4().hex}")
        Database(self, "postgres").sql(f"CREATE DATABASE {made.name}")
        return made


class Database:
    def __init__(self, server, name):
        self.server, self.name = server, name
        self.address = self.address_at(server.port)

    def address_at(self, port):
        return f"postgresql://{USER}@127.0.0.1:{port}/{self.name}?sslmode=disable"

    def run(self, name, *words, **options):
        done = subprocess.run(
            [program(name), "-d", self.address, *words],
            env=os.environ | {"PGPASSWORD": self.server.password},
            capture_output=True,
            text=True,
            check=False,
            **options,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def sql(self, text):
        return self.run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", input=text)

    def drop(self):
        Database(self.server, "postgres").sql(f"DROP DATABASE {self.name} WITH (FORCE)")

    @contextmanager
    def pooled(self, connections):
        """Gives the address of a PgBouncer in transaction mode."""
        port, server = free_port(), self.server
        (server.folder / "users").write_text(f'"{USER}" "{server.password}"\n')
        (server.folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = md5\nauth_file = users\npool_mode = transaction\n"
            f"default_pool_size = {connections}\nserver_round_robin = 1\n"
        )
        pooler = server.spawn(["/usr/sbin/pgbouncer", "pooler.ini"])
        try:
            server.await_answer(port)
            yield self.address_at(port)
        finally:
            pooler.kill()
            pooler.wait()
