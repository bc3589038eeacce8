"""A shared store whose catalog is in PostgreSQL. test_shared_nodes.py runs on it too."""

import json
import os
import socket
import subprocess
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from cluster import Shared
from postgres_server import Database
from proxy import refusal
from serving import eventually, keys_in
from support import (
    ROOT,
    Store,
    check_epoch,
    cpu_loader,
    python,
    read_tree,
    varied_files,
    write_tree,
)

FILES = varied_files(300, largest=2**18)


@pytest.fixture
def node(shared, on_postgres):
    on_postgres()
    return shared.node(program="tensorwell")


@contextmanager
def relay(port, passes):
    """Forwards connections. `passes(data)` says if a request goes on, and if its reply returns."""

    def pump(source, target, is_request, cut):
        with suppress(OSError):
            while (data := source.recv(2**20)) and not cut:
                sent, answered = passes(data) if is_request else (True, True)
                if not answered:
                    cut.append(True)
                if not sent:
                    break
                target.sendall(data)
        for end in source, target:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept():
        with suppress(OSError):
            while True:
                client, cut = listener.accept()[0], []
                server = socket.create_connection(("127.0.0.1", port))
                for ends in (client, server, True), (server, client, False):
                    threading.Thread(target=pump, args=(*ends, cut), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def test_commands_work_through_a_pooler(shared, node, database, tmp_path, monkeypatch):
    folder = write_tree(tmp_path / "files", FILES)
    with database.pooled(connections=2) as address:
        monkeypatch.setenv("TENSORWELL_CATALOG", address)
        shared.node().run("import", folder, "tw://data/")
        node.run("snapshot", "create", "tw://data", "first")
        first, second = sorted(FILES)[:2]
        node.run("mv", f"tw://data/{first}", "tw://data/moved")
        node.run("rm", f"tw://data/{second}")
        now = {key: data for key, data in FILES.items() if key not in (first, second)}
        now["moved"] = FILES[first]
        node.run("compact")
        assert shared.node().contents("tw://data/") == now
        assert node.json("quota", "tw://data")["used_bytes"] == sum(map(len, now.values()))
        check_epoch(cpu_loader("tw://data@first/", **shared.node().options()), FILES)
        backup = Store(tmp_path / "backup")
        node.run("backup", backup.address)
        assert backup.contents("tw://data@first/") == FILES
        assert backup.json("quota", "tw://data") == node.json("quota", "tw://data")
        assert node.json("check")["damaged"] == 0
    assert not list(tmp_path.glob("*/cache/*/catalog.db"))


def test_a_backup_is_restored_into_it(node, store):
    store.put({"tw://data/a": b"old", "tw://data/b": b"b"})
    store.run("snapshot", "create", "tw://data", "first")
    store.put({"tw://data/a": b"newer"})
    store.run("backup", node.address)
    assert node.contents("tw://data@first/") == {"a": b"old", "b": b"b"}
    assert node.json("quota", "tw://data")["used_bytes"] == 6


def test_a_bulk_commit_that_hides_one_old_key_replaces_it(node, database):
    node.put({"tw://data/0/001": b"older"})
    node.put({f"tw://data/{i // 1000}/{i % 1000:03}": b"x" for i in range(2000)})
    assert node.json("quota", "tw://data")["used_bytes"] == 2000
    database.sql("INSERT INTO tensorwell.receipts VALUES('\\x01', true, '2001-01-01')")
    node.run("rm", "-r", "tw://data/1/")
    node.run("compact")
    assert node.contents("tw://data/") == {f"0/{i:03}": b"x" for i in range(1000)}
    assert database.sql("SELECT min(at) > '2002-01-01' FROM tensorwell.receipts") == "t"


def test_keys_sort_as_bytes(node):
    keys = ["a", "B", "a b", "a/b", "a-b", "é", "Z", "_", "\U0001f600", "\uffee", "a'\\%"]
    node.put({f"tw://data/{key}": b"" for key in keys})
    with node.serve(key=None) as server:
        assert keys_in(server.client(), "data") == sorted(keys, key=str.encode)


def test_a_log_moves_whole_and_its_nodes_stop(shared, database, on_postgres, monkeypatch, proxy):
    node = shared.node(program="tensorwell")
    node.put({"tw://data/a": b"old", "tw://other/b": b"b"})
    node.run("snapshot", "create", "tw://data", "first")
    node.put({"tw://data/a": b"new"})
    key = node.json("keys", "add", "--read", "tw://data/")
    with shared.node().serve() as old:
        # One move is killed before it commits to the database, and one before it writes the marker.
        def cut_commit(data):
            return (b"COMMIT\0" not in data,) * 2

        with relay(database.server.port, lambda data: passes(data)) as port:
            move, passes = ["init", "--catalog", database.address_at(port)], cut_commit
            node.run(*move, status=1)
            assert "finish the move" in node.run("ls", status=1).stderr
            assert "has begun" in node.run("init", "--catalog", database.address, status=2).stderr
            assert [old.ask(method, "/data/a").status for method in ("GET", "PUT")] == [503] * 2

            def kill_at_marker(request):
                if request.command == "PUT" and "If-None-Match" not in request.headers:
                    mover.kill()
                    return refusal(403, "AccessDenied")
                return request.forward(shared.engine.port)

            passes = lambda data: (True, True)  # noqa: E731
            proxy(answer=kill_at_marker)
            mover = subprocess.Popen(node.command(*move))
            assert mover.wait() == -9
            shared.engine.export(monkeypatch)
            assert node.json(*move) == {"catalog": "postgresql", "moved_rows": 0}
        on_postgres()
        assert old.ask("PUT", "/data/a").status == 503
    assert node.contents("tw://data@first/") == {"a": b"old"}
    assert node.contents("tw://other/") == {"b": b"b"}
    assert node.json("quota", "tw://data")["used_bytes"] == 3
    with node.serve() as server:
        assert server.ask("GET", "/data/a", key=key).body == b"new"
    assert json.loads(shared.read("tensorwell.json"))["catalog"] == database.address


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:secret@127.0.0.1/db",
        "postgresql://me:se/secret@127.0.0.1/db",
        "postgres://127.0.0.1/db?password=secret",
        "postgresql://127.0.0.1/db?secret",
        "host=127.0.0.1 password=secret",
    ],
)
def test_a_password_is_refused_and_never_shown(shared, address):
    assert "secret" not in shared.node().run("init", "--catalog", address, status=2).stderr
    assert shared.objects() == {}


def test_a_wrong_database_is_named(shared, node, database, tmp_path, monkeypatch):
    def refusal_of(who, *words):
        text = who.run(*words, status=1 + (words[0] == "init")).stderr
        assert database.server.password not in text
        return text

    other = Shared(shared.engine, tmp_path)
    assert "another store" in refusal_of(other.node(), "init", "--catalog", database.address)
    assert other.objects() == {}
    empty = Database(database.server, "postgres").address
    assert "already" in refusal_of(node, "init", "--catalog", empty)
    with monkeypatch.context() as patch:
        patch.setenv("TENSORWELL_CATALOG", empty)
        assert "holds no catalog" in refusal_of(node, "compact")
        patch.setenv("PGPASSWORD", "wrong")
        assert "password authentication failed" in refusal_of(node, "ls")
    database.sql("UPDATE tensorwell.store SET id = decode(md5('other'), 'hex')")
    assert "another store" in refusal_of(node, "compact")
    database.sql("UPDATE tensorwell.store SET version = 2")
    assert "upgrade Tensorwell" in refusal_of(node, "ls")


def test_work_resumes_after_each_fault(node, database):
    end_sessions = f"""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = '{database.name}' AND pid <> pg_backend_pid();"""
    read_only = f"ALTER DATABASE {database.name} SET default_transaction_read_only = "
    node.put({"tw://data/key": b"old"})
    with node.serve() as server:
        database.sql(read_only + "on;" + end_sessions)
        assert server.ask("PUT", "/data/key", b"lost").status == 503
        assert "read-only" in node.run("rm", "tw://data/key", status=1).stderr
        assert server.ask("GET", "/data/key").body == b"old"
        database.sql(f"SET default_transaction_read_only = off; {read_only} off; {end_sessions}")

        database.sql("""CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN RAISE disk_full; END $$;
            CREATE TRIGGER fill BEFORE INSERT ON tensorwell.objects EXECUTE FUNCTION fill()""")
        reply = server.ask("PUT", "/data/key", b"lost")
        assert reply.status == 507 and b"database" in reply.body
        database.sql("DROP FUNCTION fill CASCADE")

        undoing = {"version = 2": "version = 1", "id = id || 'x'": "id = substring(id FOR 16)"}
        for wrong, right in undoing.items():
            database.sql(f"UPDATE tensorwell.store SET {wrong}")
            for reply in server.ask("GET", "/data/key"), server.ask("PUT", "/data/key", b"lost"):
                assert reply.status == 503 and b"database" in reply.body
            database.sql(f"UPDATE tensorwell.store SET {right}")
            assert server.ask("GET", "/data/key").body == b"old"

        database.server.stop()
        try:
            assert [server.ask("GET", to).status for to in ("/data/key", "/_health")] == [503] * 2
            assert "cannot be reached" in node.run("ls", status=1).stderr
            # This process has used the database before, so it waits.
            writer = threading.Thread(target=node.put, args=[{"tw://data/late": b"late"}])
            writer.start()
        finally:
            database.server.start()
        writer.join()
        assert [server.ask("GET", f"/data/{key}").body for key in ("key", "late")] == [
            b"old",
            b"late",
        ]


@pytest.mark.parametrize("quota", ["none", "1"])
@pytest.mark.parametrize("arrives", [True, False])
def test_a_commit_without_a_reply_counts_once(node, database, monkeypatch, arrives, quota):
    node.put({"tw://data/other": b""})
    node.run("quota", "tw://data", quota)
    commits, words = [], [b"tensorwell.apply", b"once"] if quota == "none" else [b";COMMIT"]

    def passes(data):
        is_commit = all(word in data for word in words)
        commits.extend([data] * is_commit)
        return (arrives, False) if is_commit and len(commits) == 1 else (True, True)

    with relay(database.server.port, passes) as port:
        monkeypatch.setenv("TENSORWELL_CATALOG", database.address_at(port))
        with node.serve() as server:
            assert server.ask("PUT", "/data/once", b"1", {"If-None-Match": "*"}).status == 200
        assert node.json("quota", "tw://data")["used_bytes"] == 1
    assert len(commits) == 2 - arrives


def test_a_commit_does_not_wait_for_one_to_another_key(node, database):
    node.put({"tw://data/a": b"", "tw://data/b": b""})
    database.sql("""CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN PERFORM pg_sleep(100); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON tensorwell.objects INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.key = 'a') EXECUTE FUNCTION stall()""")
    asleep = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with subprocess.Popen(node.command("cp", "tw://data/b", "tw://data/a")) as stalled:
        try:
            eventually(lambda: database.sql(asleep) == "1")
            node.put({"tw://data/c": b"c"})
            node.run("rm", "tw://data/c")
            assert database.sql(asleep) == "1"
        finally:
            stalled.kill()


def test_totals_and_snapshots_are_exact_beside_many_writers(node):
    def write(number):
        for turn in range(4):
            node.put({f"tw://data/{number}-{turn}": b"x", "tw://data/common": b"yy"})

    node.put({"tw://data/common": b"yy"})
    with ThreadPoolExecutor(6) as pool:
        writing = pool.map(write, range(6))
        made = node.json("snapshot", "create", "tw://data", "busy")
        shown = node.keys("tw://data@busy/")
        list(writing)
    assert node.keys("tw://data@busy/") == shown and made["objects"] == len(shown)
    assert node.json("quota", "tw://data")["used_bytes"] == 26


@pytest.mark.parametrize(("quota", "used"), [(15, 10), (20, 20)])
def test_commits_that_race_keep_a_quota(node, database, tmp_path, monkeypatch, quota, used):
    """Each has found room before the other arrives."""
    node.put({"tw://data/empty": b""})
    (tmp_path / "ten").write_bytes(bytes(10))
    node.run("quota", "tw://data", str(quota))
    both, held = threading.Barrier(2), []

    def passes(data):
        if b"tensorwell.apply" in data and b"racer" in data and len(held) < 2:
            held.append(data)
            both.wait(60)
        return True, True

    def copy(number):
        return node.run("cp", tmp_path / "ten", f"tw://data/racer{number}", status=None).stderr

    with relay(database.server.port, passes) as port, ThreadPoolExecutor(2) as pool:
        monkeypatch.setenv("TENSORWELL_CATALOG", database.address_at(port))
        refused = ["would pass its quota" in text for text in pool.map(copy, range(2))]
        assert node.json("quota", "tw://data")["used_bytes"] == used
        assert len(node.keys("tw://data/racer")) == refused.count(False) == used // 10


def test_a_restored_catalog_keeps_newer_segments(shared, database, on_postgres, monkeypatch):
    monkeypatch.setenv("TENSORWELL_GRACE", "3")
    on_postgres()
    node = shared.node(program="tensorwell")
    node.put({"tw://data/early": b"early"})
    early = database.run("pg_dump", "--clean")
    node.put({"tw://data/late": b"late"})
    late, segments = database.run("pg_dump", "--clean"), shared.objects("segments/")
    database.sql(early)
    node.run("compact")
    time.sleep(3)
    shared.write("segments/0000000007.seg", b"an upload that was abandoned since")
    eventually(
        lambda: node.run("compact") and "segments/0000000007.seg" not in shared.objects("segments/")
    )
    assert shared.objects("segments/") == segments
    node.put({"tw://data/after": b"after"})
    database.sql(late)
    assert shared.node().contents("tw://data/") == {"early": b"early", "late": b"late"}


def test_both_sides_of_a_fork_go_on(node):
    code = """
        import os, sys, numpy as np, tensorwell as tw
        from tensorwell import _transfers
        store = sys.argv[1]
        with _transfers.borrow(store) as transfer:
            transfer.put(b"tw://data/before", b"1")
            child = os.fork()
            if child == 0:
                tw.save({"x": np.zeros(3)}, "tw://data/child", store=store)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            transfer.put(b"tw://data/after", b"2")
    """
    python(textwrap.dedent(code), node.address)
    assert node.keys("tw://data/") == ["after", "before", "child"]
    assert node.json("check")["damaged"] == 0


def test_a_missing_libpq_is_named(node, tmp_path):
    (tmp_path / "libpq.so.5").write_bytes(b"")
    done = node.run("ls", status=1, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)})
    assert "install the package libpq5" in done.stderr


def test_the_first_schema_opens_whole(shared, database, monkeypatch):
    """The sample is a dump of the store shared-v2, after a move."""
    for name, data in read_tree(ROOT / "tests/stores/shared-v2").items():
        shared.write(name, data)
    sample = ROOT / "tests/stores/postgres-v1"
    shared.write("tensorwell.json", (sample / "tensorwell.json").read_bytes())
    database.sql((sample / "catalog.sql").read_text())
    monkeypatch.setenv("TENSORWELL_CATALOG", database.address)
    node = shared.node(program="tensorwell")
    node.run("compact")
    assert node.contents("tw://data@v1/") == {"a": b"null version", "b": b"deleted"}
    assert node.contents("tw://data/") == {"a": b"second", "copy": b"second"}
    assert node.json("quota", "tw://data") == {"quota_bytes": 2**30, "used_bytes": 31}
