"""The server's peak resident memory stays within --memory-limit.

RESTCATALOG_SOAK=1 runs the full sizes under the default limit. Otherwise limits and sizes are a quarter of those.
"""

import io
import json
import shutil
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from integration.harness.server import Server, check_response, format_table_path
from integration.harness.tools import SOAK

SCALE = 4 if SOAK else 1
MEMORY_LIMIT = SCALE * 256 << 20

StartServer = Callable[..., Server]


def start_limited_server(start_server: StartServer) -> Server:
    server = start_server("--memory-limit", str(MEMORY_LIMIT), "--flush-age", "1h", "--flush-size", "32MiB", maintenance=True)
    server.audit = False  # the tests check their rows, and an audit of every snapshot takes minutes
    return server


def assert_within_limit(server: Server) -> None:
    print(f"peak resident memory: {server.read_peak_memory() >> 20} MiB of {MEMORY_LIMIT >> 20}")
    assert server.read_peak_memory() < MEMORY_LIMIT


def create_tables_with_history(server: Server, tables: list[str], metadata_bytes: int) -> None:
    """Creates tables of one row whose metadata files have about metadata_bytes of snapshots, and restarts the server."""
    files = []
    for table in tables:
        server.insert(table, "id\n0\n", create=True)
        loaded = server.call("GET", f"/v1/{format_table_path(table)}")
        files.append((Path(loaded["metadata-location"].removeprefix("file://")), loaded["metadata"]))
    server.stop()
    for path, metadata in files:
        path.write_text(json.dumps(extend_history(metadata, metadata_bytes), separators=(",", ":")))
    server.start()


def extend_history(metadata: dict[str, Any], metadata_bytes: int) -> dict[str, Any]:
    head: dict[str, Any] = metadata["snapshots"][0]
    first_id, timestamp_ms = 10**18, head["timestamp-ms"]

    def make_snapshot(index: int) -> dict[str, Any]:
        return head | {"snapshot-id": first_id + index, "parent-snapshot-id": first_id + index - 1, "sequence-number": index + 1}

    def make_log_entry(index: int) -> dict[str, Any]:
        return {"snapshot-id": first_id + index, "timestamp-ms": timestamp_ms}

    snapshot_count = metadata_bytes // len(json.dumps([make_snapshot(99_999), make_log_entry(0)], separators=(",", ":")))
    head_id = first_id + snapshot_count - 1
    return metadata | {
        "properties": metadata["properties"] | {"restcatalog.history.max-snapshots": "0"},
        "snapshots": [make_snapshot(index) for index in range(snapshot_count)],
        "snapshot-log": [make_log_entry(index) for index in range(snapshot_count)],
        "last-sequence-number": snapshot_count,
        "current-snapshot-id": head_id,
        "refs": {"main": {"snapshot-id": head_id, "type": "branch"}},
    }


def load_table(server: Server, table: str) -> None:
    check_response(server.request("GET", f"/v1/{format_table_path(table)}"))


@pytest.mark.parametrize("client_count", [1, 24])
def test_large_metadata_in_many_tables(start_server: StartServer, client_count: int) -> None:
    server = start_limited_server(start_server)
    tables = [f"a.t{index}" for index in range(24)]
    create_tables_with_history(server, tables, SCALE * 5_400_000)  # 30,000 snapshots at full size

    def insert_and_load(table: str) -> None:
        server.insert(table, "id\n1\n")
        load_table(server, table)
        assert sorted(row["id"] for row in server.read_rows(table)) == [0, 1]

    with ThreadPoolExecutor(client_count) as pool:
        list(pool.map(insert_and_load, tables))
    assert_within_limit(server)
    shutil.rmtree(server.warehouse)


def test_the_largest_metadata_loads_commits_and_shrinks(start_server: StartServer) -> None:
    server = start_limited_server(start_server)
    create_tables_with_history(server, ["a.t"], (SCALE * 32 << 20) - (256 << 10))

    def commit_and_load(client: int) -> None:
        server.set_properties("a.t", {f"client-{client}": "done"})
        load_table(server, "a.t")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(commit_and_load, range(8)))
    server.api("POST", "a.t", "expire", older_than="0s")
    assert len(server.load_metadata("a.t")["snapshots"]) == 1
    assert server.read_rows("a.t") == [{"id": 0}]
    assert_within_limit(server)
    shutil.rmtree(server.warehouse)


def test_many_reads_of_a_full_backlog(start_server: StartServer) -> None:
    server = start_limited_server(start_server)
    batch_count, batch_rows = SCALE * 7, 1000
    for batch in range(batch_count):
        body = "id,text\n" + "".join(f"{batch * batch_rows + row},{'x' * 1000}\n" for row in range(batch_rows))
        assert server.insert("a.t", body, create=True)["inlined"]
    with ThreadPoolExecutor(64) as pool:
        results = list(pool.map(lambda key: server.read_rows("a.t", where=f"id = {key}", select="id"), range(64)))
    assert results == [[{"id": key}] for key in range(64)]
    assert server.api("POST", "a.t", "flush", dry_run=True)["rows"] == batch_count * batch_rows
    assert_within_limit(server)


def test_wide_parquet_downloads(start_server: StartServer) -> None:
    server = start_limited_server(start_server)
    column_count, row_count = 2000, SCALE * 10_000
    column = pa.array(range(1000), pa.int64())
    rows = pa.table({f"c{index}": column for index in range(column_count)})
    upload = io.BytesIO()
    with pq.ParquetWriter(upload, rows.schema, compression="zstd") as writer:
        for _ in range(10):
            writer.write_table(rows)
    for _ in range(row_count // 10_000):
        server.insert("a.t", upload.getvalue(), format="parquet", create=True)
    server.set_properties("a.t", {"restcatalog.maintenance": "manual"})
    server.restart()

    def download_row_count(_: int) -> int:
        body = check_response(server.request("GET", f"/api/v1/{format_table_path('a.t')}/rows?format=parquet")).content
        return int(pq.read_table(io.BytesIO(body), columns=["c1999"]).num_rows)

    with ThreadPoolExecutor(SCALE) as pool:
        assert list(pool.map(download_row_count, range(SCALE))) == [row_count] * SCALE
    assert_within_limit(server)


def test_slow_clients_hold_little_memory_and_stall_no_other_table(start_server: StartServer) -> None:
    server = start_limited_server(start_server)
    row = "1," + "x" * 1000 + "\n"
    server.insert("a.slow", "id,text\n" + row * SCALE * 20_000, create=True)
    server.insert("a.other", "id\n0\n", create=True)
    server.restart()
    address, path = urlsplit(server.url), f"/api/v1/{format_table_path('a.slow')}/rows"
    upload = f"POST {path}?format=csv HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000000\r\n\r\nid,text\n{row * 400}"
    download = f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with ExitStack() as connections:
        for request in [upload] * 256 + [download] * 5:
            connection = connections.enter_context(socket.create_connection((address.hostname, address.port), timeout=90))
            connection.sendall(request.encode())
            if request is download:
                assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
        started = time.monotonic()
        server.insert("a.other", "id\n1\n")
        load_table(server, "a.other")
        assert server.read_rows("a.other", where="id = 1") == [{"id": 1}]
        print(f"insert, load and point read: {time.monotonic() - started:.3f} s")
        assert server.request("GET", "/readyz").ok
    assert_within_limit(server)
