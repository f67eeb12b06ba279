"""PgBouncer, lost responses to commits, and several servers within Postgres's connection limit."""

import contextlib
import os
import socket
import socketserver
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from integration.harness.postgres import PgBouncer, Postgres, run_psql
from integration.harness.server import format_table_path
from integration.harness.tools import ROOT, SOAK, wait_until

READY_FOR_QUERY_IDLE = b"Z\0\0\0\5I"


def make_csv(ids):
    return "id\n" + "".join(f"{i}\n" for i in ids)


def read_ids(server, table):
    return sorted(row["id"] for row in server.read_rows(table))


class ResponseDroppingProxy(socketserver.ThreadingTCPServer):
    """Forwards to Postgres. Once armed, it lets one metadata commit finish, and closes its connection without the response."""

    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), ProxyConnection)
        self.upstream_port, self.port = upstream_port, self.server_address[1]
        self.armed = threading.Semaphore(0)
        self.dropped_count = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class ProxyConnection(socketserver.BaseRequestHandler):
    dropping = False

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream, contextlib.suppress(OSError):
            threading.Thread(target=self.forward_requests, args=(upstream,), daemon=True).start()
            withheld = b""
            while data := upstream.recv(1 << 16):
                if not self.dropping:
                    self.request.sendall(data)
                elif (withheld := withheld + data).endswith(READY_FOR_QUERY_IDLE):
                    self.server.dropped_count += 1
                    return

    def forward_requests(self, upstream):
        with contextlib.suppress(OSError):
            while data := self.request.recv(1 << 16):
                if b".metadata.json" in data and self.server.armed.acquire(blocking=False):
                    self.dropping = True
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("pool_mode", [None, "session", "transaction"])
def test_a_lost_response_to_a_commit_deletes_no_file(pool_mode, postgres, start_server, request):
    proxy = ResponseDroppingProxy(postgres.port)
    request.addfinalizer(proxy.close)
    if pool_mode:
        pooler = PgBouncer(postgres, pool_mode, proxy.port)
        request.addfinalizer(pooler.close)
        database = pooler.create_database()
    else:
        database = postgres.create_database().replace(f":{postgres.port}/", f":{proxy.port}/")
    server = start_server(database=database)
    server.insert("a.t", make_csv(range(0, 4000, 2)), create=True, sort="id")
    assert server.insert("a.t", make_csv([4000]))["inlined"]

    table = format_table_path("a.t")
    calls = [
        (f"/api/v1/{table}/flush", {}),
        (f"/api/v1/{table}/rows?format=csv", {"data": make_csv(range(1, 4000, 2))}),
        (f"/api/v1/{table}/compact", {}),
        (f"/v1/{table}", {"json": {"requirements": [], "updates": [{"action": "set-properties", "updates": {"a": "b"}}]}}),
        (f"/api/v1/{format_table_path('a.new')}/rows?format=csv&create=true", {"data": make_csv(range(2000))}),
    ]
    for count, (path, arguments) in enumerate(calls, start=1):
        proxy.armed.release()
        response = server.request("POST", path, **arguments)
        assert proxy.dropped_count == count, path
        assert response.ok or response.json()["error"]["type"] == "CommitStateUnknownException", response.text

    server.restart()
    assert (read_ids(server, "a.t"), read_ids(server, "a.new")) == (list(range(4001)), list(range(2000)))
    assert (server.api("GET", "a.t")["depth"], server.load_metadata("a.t")["properties"]["a"]) == (1, "b")
    assert server.api("GET", "a.t", "check")["problems"] == []
    server.stop()


def insert_concurrently(servers, table_count, row_count):
    """Inserts the ids below row_count into each table. Every insert must succeed."""
    for table_index in range(table_count):
        servers[0].insert(f"a.t{table_index}", "id\n", create=True, types="id:long")

    def insert_rows(server_index, table_index):
        for row_id in range(server_index, row_count, len(servers)):
            servers[server_index].insert(f"a.t{table_index}", make_csv([row_id]))

    with ThreadPoolExecutor(len(servers) * table_count) as pool:
        writers = [pool.submit(insert_rows, s, t) for s in range(len(servers)) for t in range(table_count)]
    for writer in writers:
        writer.result()
    assert [read_ids(servers[-1], f"a.t{index}") for index in range(table_count)] == [list(range(row_count))] * table_count


@pytest.mark.on_pgbouncer
def test_three_servers_migrate_serve_and_run_jobs_behind_pgbouncer(store, start_server, request, tmp_path):
    database = request.getfixturevalue(store).create_database()
    flags = ["--warehouse", str(tmp_path / "warehouse")]
    with ThreadPoolExecutor(3) as pool:
        servers = list(pool.map(lambda index: start_server(*flags, database=database, maintenance=index > 0), range(3)))
    insert_concurrently(servers, table_count=10, row_count=18)

    # The first server takes no jobs, so another must find this one.
    job = servers[0].api("POST", "a.t0", "compact", wait=False)
    wait_until(lambda: servers[0].call("GET", f"/api/v1/jobs/{job['id']}")["state"] == "succeeded", "the job to succeed")
    assert not any("level=ERROR" in server.read_log() for server in servers)


@pytest.mark.parametrize("pool_mode", ["session", "transaction"])
def test_go_store_job_and_fault_tests_pass_behind_pgbouncer(pool_mode, postgres, request):
    pooler = request.getfixturevalue(f"pgbouncer_{pool_mode}")
    environment = os.environ | {"RESTCATALOG_TEST_POSTGRES": postgres.url(), "RESTCATALOG_TEST_POOLER": f"127.0.0.1:{pooler.port}"}
    operations = "." if SOAK else "^(inlined_insert|engine_commit|flush)$"
    for arguments in (["./internal/db", "./internal/jobs"], ["./integration", f"-run=TestEachCallCanFail/{operations}"]):
        done = subprocess.run(["go", "test", "-count=1", *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0 and "no tests to run" not in done.stdout, done.stdout[-20000:] + done.stderr


def test_large_servers_fit_the_default_connection_limit(start_server, request):
    postgres = Postgres(max_connections=100)
    request.addfinalizer(postgres.close)
    settings = {"database": postgres.create_database(), "maintenance": True, "env": {"GOMAXPROCS": "16"}}
    first = start_server(**settings)
    servers = [first, start_server(beside=first, **settings), start_server(beside=first, **settings)]
    insert_concurrently(servers, table_count=40, row_count=15)

    # Each server has a pool of 16 and one listener.
    assert int(run_psql(postgres.url(), "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'restcatalog'")) <= 3 * 17
    fourth = start_server(beside=first, **settings)
    assert "restcatalog_db_connections_max 16\n" in fourth.request("GET", "/metrics").text
    assert read_ids(fourth, "a.t0") == list(range(15))
    for server in [*servers, fourth]:
        server.kill()


def test_requests_share_the_open_connections_when_postgres_has_no_free_slot(start_server, request):
    postgres = Postgres(max_connections=6)
    request.addfinalizer(postgres.close)
    server = start_server(database=postgres.create_database())
    insert_concurrently([server], table_count=30, row_count=5)
    assert "too many clients" in (postgres.directory / "log").read_text()
    server.kill()
