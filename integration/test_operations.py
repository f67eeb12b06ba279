"""Several servers, outages, shutdown and the move from SQLite to Postgres."""

import contextlib
import itertools
import re
import sqlite3
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from integration.harness.postgres import Postgres, find_program, run_psql
from integration.harness.server import format_table_path
from integration.harness.tools import build_server, wait_until


def build_csv(ids):
    return "id,part\n" + "".join(f"{i},{i % 4}\n" for i in ids)


def read_ids(server, table):
    return sorted(row["id"] for row in server.read_rows(table))


def run_command(*arguments):
    return subprocess.run([build_server(), *arguments], capture_output=True, text=True, timeout=120)


def create_overlapping_table(server, table, **options):
    for first in range(3):
        server.insert(table, build_csv(range(first, 6000, 3)), create=True, sort="id", **options)


def wait_for_job(server, job):
    return wait_until(lambda: (now := server.call("GET", f"/api/v1/jobs/{job['id']}")).get("finished-at-ms") and now, "the job to end")


def get_job_pid(job):
    return int(job["server"].rsplit(":", 1)[1])


@contextlib.contextmanager
def hold_lock(database, statement):
    with subprocess.Popen([find_program("psql"), database, "-XqAt"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        print(f"BEGIN; {statement};", file=holder.stdin, flush=True)
        assert holder.stdout.readline().strip() == "held"
        yield


def block_commits(database, name):
    """Locks a table's row, so that every commit to it waits."""
    return hold_lock(database, f"SELECT 'held' FROM relations WHERE name = '{name}' FOR UPDATE")


def count_waiting_commits(database):
    return int(run_psql(database, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"))


class Load:
    """Writers that send each insert, inlined or not, to one server after another until it is acknowledged."""

    def __init__(self, servers, table):
        self.servers, self.path = servers, f"/api/v1/{format_table_path(table)}/rows?format=csv"
        self.acknowledged, self.statuses, self.batches, self.done = [], set(), itertools.count(1), threading.Event()
        self.pool = ThreadPoolExecutor(3)
        self.writers = [self.pool.submit(self.write) for _ in range(3)]

    def write(self):
        while not self.done.wait(0.05):
            batch = next(self.batches)
            self.insert(range(batch * 2000, batch * 2000 + (1001 if batch % 40 == 0 else 3)), batch)

    def insert(self, ids, turn):
        key, turns = {"Idempotency-Key": str(uuid.uuid4())}, itertools.count(turn)

        def try_request():
            with contextlib.suppress(requests.ConnectionError):
                response = self.servers[next(turns) % len(self.servers)].request("POST", self.path, data=build_csv(ids), headers=key)
                self.statuses.add(response.json()["error"]["type"] if not response.ok else "ok")
                return response.ok

        wait_until(try_request, "an insert to be acknowledged")
        self.acknowledged.append(ids)

    def advance(self):
        target = len(self.acknowledged) + 20
        wait_until(lambda: len(self.acknowledged) >= target, "more inserts")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.done.set()
        for writer in self.writers:
            writer.result()

    def ids(self):
        assert self.statuses <= {"ok", "ServiceUnavailableException", "CommitStateUnknownException"}
        return sorted(itertools.chain([0], *self.acknowledged))


@pytest.mark.on_postgres
def test_killing_one_of_three_servers_loses_nothing_and_its_job_finishes_elsewhere(start_server):
    first = start_server(maintenance=True)
    servers = [first, start_server(beside=first, maintenance=True), start_server(beside=first, maintenance=True)]
    first.insert("a.busy", build_csv([0]), create=True, sort="id")
    first.insert("a.held", build_csv([0]), create=True, sort="id")
    first.set_properties("a.held", {"restcatalog.maintenance": "manual"})
    first.api("POST", "a.held", "flush")
    create_overlapping_table(first, "a.held")

    with Load(servers, "a.busy") as load:
        load.advance()
        with block_commits(first.database, "held"):
            job = first.api("POST", "a.held", "compact", wait=False)
            running = wait_until(lambda: (now := first.call("GET", f"/api/v1/jobs/{job['id']}"))["state"] == "running" and now, "the job")
            [victim] = [server for server in servers if server.process.pid == get_job_pid(running)]
            load.advance()
            victim.kill()
        survivor = next(server for server in servers if server is not victim)
        done = wait_for_job(survivor, job)
    assert (done["state"], done["attempt"] > 1, get_job_pid(done) != victim.process.pid) == ("succeeded", True, True)
    assert survivor.api("GET", "a.held")["depth"] == 1
    assert read_ids(survivor, "a.held") == [0, *range(6000)]
    assert read_ids(survivor, "a.busy") == load.ids()


@pytest.mark.on_postgres
def test_worker_only_servers_share_the_groups_of_one_compaction(start_server):
    front = start_server()
    create_overlapping_table(front, "a.t", partition="part")
    front.set_properties("a.t", {"restcatalog.maintenance": "manual", "restcatalog.compaction.max-group-bytes": "6000"})
    job = front.api("POST", "a.t", "compact", wait=False)
    assert job["state"] == "queued"

    # While commits wait, no worker can finish its part and take the next one too.
    with block_commits(front.database, "t"):
        workers = [start_server("--worker-only", "--workers", "1", beside=front, maintenance=True) for _ in range(2)]

        def are_workers_busy():
            parts = front.call("GET", "/api/v1/jobs", params={"parent-id": job["id"], "state": "running"})["jobs"]
            return {get_job_pid(part) for part in parts} == {worker.process.pid for worker in workers}

        wait_until(are_workers_busy, "both workers to take a part")
    assert wait_for_job(front, job)["state"] == "succeeded"
    assert (front.api("GET", "a.t")["depth"], read_ids(front, "a.t")) == (1, list(range(6000)))
    assert [workers[0].request("GET", path).status_code for path in ("/readyz", "/metrics", "/v1/config")] == [200, 200, 404]


def test_a_postgres_crash_gives_503_and_loses_nothing(start_server, request):
    postgres = Postgres()
    request.addfinalizer(postgres.close)
    server = start_server(database=postgres.create_database(), maintenance=True)
    server.insert("a.t", build_csv([0]), create=True, sort="id")
    with Load([server], "a.t") as load:
        load.advance()
        postgres.stop("immediate")
        try:
            for path in (
                "/v1/namespaces",
                f"/v1/{format_table_path('a.t')}",
                f"/api/v1/{format_table_path('a.t')}/rows",
                "/api/v1/jobs",
                "/readyz",
            ):
                response = server.request("GET", path)
                assert (response.status_code, str(postgres.port) in response.text) == (503, False), response.text
            assert server.request("GET", "/healthz").ok and server.request("GET", "/metrics").ok
        finally:
            postgres.start()
        load.advance()
    assert wait_for_job(server, server.api("POST", "a.t", "compact", wait=False))["state"] == "succeeded"
    assert read_ids(server, "a.t") == load.ids()
    assert server.api("GET", "a.t", "check")["problems"] == []
    assert server.stop() == 0


@pytest.mark.on_postgres
def test_sigterm_lets_a_request_finish(server):
    server.insert("a.t", build_csv([0]), create=True)
    with ThreadPoolExecutor(1) as pool:
        with block_commits(server.database, "t"):
            insert = pool.submit(server.insert, "a.t", build_csv(range(1, 2000)))
            wait_until(lambda: count_waiting_commits(server.database), "the insert to reach its commit")
            server.process.terminate()
            wait_until(lambda: "draining" in server.read_log(), "the drain to begin")
        assert insert.result()["rows"] == 1999
    assert server.process.wait(90) == 0
    server.start()
    assert read_ids(server, "a.t") == list(range(2000))


def test_servers_may_start_at_once_but_not_on_a_newer_database(start_server, postgres):
    database = postgres.create_database()
    with ThreadPoolExecutor(3) as pool:
        servers = list(pool.map(lambda _: start_server(database=database), range(3)))
    assert all(server.request("GET", "/readyz").ok for server in servers)

    run_psql(database, "INSERT INTO restcatalog_schema_versions (version_id, is_applied) VALUES (999, true)")
    refused = run_command("serve", "--listen", "127.0.0.1:0", "--data-dir", servers[0].data_dir, "--database", database)
    assert refused.returncode != 0 and "run a newer restcatalog" in refused.stderr


def test_one_command_moves_a_catalog_from_sqlite_to_postgres(start_server, postgres):
    old = start_server()
    old.bootstrap()
    create_overlapping_table(old, "a.b.t")
    old.api("POST", "a.b.t", "compact")
    old.insert("a.b.t", build_csv([6000, 6001]))
    old.insert("a.secret", build_csv([1]), create=True)
    reader = old.create_account("reader", {"privilege": "read", "namespace": ["a", "b"]})
    queued = old.api("POST", "a.secret", "compact", wait=False)
    events = old.call("GET", "/api/v1/events")["events"]

    database, occupied = postgres.create_database(), postgres.create_database()
    start_server(database=occupied).insert("other.t", build_csv([1]), create=True)
    for command in (["serve", "--listen", "127.0.0.1:0"], ["move-database", "--to", database]):
        assert "another restcatalog server" in run_command(*command, "--data-dir", old.data_dir).stderr
    old.stop()
    assert "already holds a catalog" in run_command("move-database", "--data-dir", old.data_dir, "--to", occupied).stderr
    moved = run_command("move-database", "--data-dir", old.data_dir, "--to", database)
    assert moved.returncode == 0, moved.stderr
    assert "was moved to Postgres" in run_command("serve", "--listen", "127.0.0.1:0", "--data-dir", old.data_dir).stderr

    new = start_server(beside=old, database=database)
    new.token = new.request_token(reader)
    assert read_ids(new, "a.b.t") == list(range(6002))
    assert new.request("GET", f"/v1/{format_table_path('a.secret')}").status_code == 403
    new.token = old.token
    assert new.api("GET", "a.b.t")["inlined-rows"] == 2
    assert new.call("GET", f"/api/v1/jobs/{queued['id']}") == queued
    new.insert("a.b.t", build_csv([6002]))
    assert new.load_metadata("a.b.t")["snapshots"][-1]["summary"]["total-records"] == "6003"
    later = new.call("GET", "/api/v1/events")["events"]
    assert later[: len(events)] == events and len(later) > len(events)


REFUSE_THE_COMMIT = """
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no commit today'; END $$;
CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON relations INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse();
"""


def test_an_interrupted_move_never_leaves_two_catalogs_and_can_be_run_again(start_server, postgres):
    old = start_server()
    old.insert("a.t", build_csv([1, 2]), create=True)
    old.stop()
    database = postgres.create_database()
    start_server(database=database).stop()
    move = ["move-database", "--data-dir", old.data_dir, "--to", database]

    # Killed with the tables and their inlined rows already copied.
    with hold_lock(database, "LOCK TABLE grants; SELECT 'held'"), subprocess.Popen([build_server(), *move]) as mover:
        try:
            wait_until(lambda: run_psql(database, "SELECT 1 FROM pg_locks WHERE relation = 'grants'::regclass AND NOT granted"), "the move")
        finally:
            mover.kill()
    assert run_psql(database, "SELECT count(*) FROM relations") == "0"
    old.start()
    old.insert("a.t", build_csv([3]))
    old.stop()

    # Refused at the very end, when the file is already marked.
    run_psql(database, REFUSE_THE_COMMIT)
    failed = run_command(*move)
    assert failed.returncode != 0 and "did not confirm the move" in failed.stderr
    assert run_psql(database, "SELECT count(*) FROM relations; DROP FUNCTION refuse CASCADE") == "0"
    assert "was moved to Postgres" in run_command("serve", "--listen", "127.0.0.1:0", "--data-dir", old.data_dir).stderr
    path, remedy = re.search(r"""sqlite3 "(.+)" '(.+)'""", failed.stderr).groups()
    with contextlib.closing(sqlite3.connect(path, autocommit=True)) as file:
        file.execute(remedy)

    assert run_command(*move).returncode == 0
    assert read_ids(start_server(beside=old, database=database), "a.t") == [1, 2, 3]
