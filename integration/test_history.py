"""The server's own snapshots, as engines and a database restore see them."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import time
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from integration.harness import clients
from integration.harness.postgres import find_program, run_psql
from integration.harness.server import format_table_path

TABLE = "db.t"


def insert_ids(server, *ids, table=TABLE):
    return server.insert(table, "id\n" + "".join(f"{row_id}\n" for row_id in ids), create=True)


def read_ids(server, table=TABLE, **query):
    return sorted(row["id"] for row in server.read_rows(table, **query))


def select_ids(duck, clause=""):
    return [row[0] for row in duck.execute(f"SELECT id FROM rc.{TABLE} {clause} ORDER BY id").fetchall()]


def mark_time():
    """Returns a time in milliseconds that is after everything before the call, and before everything after it."""
    time.sleep(0.005)
    now_ms = time.time_ns() // 1_000_000
    time.sleep(0.005)
    return now_ms


def find_newest_metadata_file(location):
    return max(Path(location.removeprefix("file://"), "metadata").glob("*.metadata.json"), key=lambda path: int(path.name.split("-")[0]))


def register_file(server, table, path):
    namespace, name = table.split(".")
    server.call("POST", f"/v1/namespaces/{namespace}/register", json={"name": name, "metadata-location": str(path), "overwrite": True})
    server.set_properties(table, {"restcatalog.maintenance": "auto"})


@pytest.mark.parametrize("other_commit", ["property", "large insert", "engine append", "compaction"])
def test_duckdb_finds_a_row_that_was_inlined_before_its_transaction(start_server, other_commit):
    server = start_server(maintenance=True)
    insert_ids(server, 1)
    stale_table = clients.connect_pyiceberg(server.url).load_table(TABLE)
    assert insert_ids(server, 2)["inlined"]
    with clients.attach_duckdb(server.url) as duck:
        duck.execute("BEGIN")
        duck.execute("SELECT 1").fetchall()
        started_ms = mark_time()
        match other_commit:
            case "property":
                server.set_properties(TABLE, {"a": "b"})
            case "large insert":
                insert_ids(server, *range(100, 1200))
            case "engine append":
                stale_table.append(pa.table({"id": [100]}))
            case "compaction":
                server.api("POST", TABLE, "compact")
        assert select_ids(duck) == read_ids(server, as_of=started_ms) == [1, 2]
        assert duck.execute(f"DELETE FROM rc.{TABLE} WHERE id = 2").fetchall() == [(1,)]
        if other_commit == "engine append":  # a conflict between two engines, as in any catalog
            with pytest.raises(duckdb.TransactionException, match="409"):
                duck.execute("COMMIT")
            duck.execute(f"DELETE FROM rc.{TABLE} WHERE id = 2")
        else:
            duck.execute("COMMIT")
    assert read_ids(server, where="id < 100") == [1]


def test_a_client_clock_that_is_ahead_hides_no_row(server, iceberg, duck, monkeypatch):
    insert_ids(server, 1)
    table, real_time = iceberg.load_table(TABLE), time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: real_time() + 50)
        transaction = table.transaction()
        transaction.append(pa.table({"id": [2]}))
    assert transaction.table_metadata.current_snapshot().timestamp_ms > mark_time() + 40_000
    transaction.commit_transaction()
    assert select_ids(duck) == [1, 2]
    insert_ids(server, 3)
    assert select_ids(duck) == read_ids(server, as_of=mark_time()) == [1, 2, 3]


def test_a_server_clock_that_was_ahead_hides_no_later_row(server, duck, spark):
    for row_id in (1, 2, 3):
        insert_ids(server, row_id)
        metadata = server.load_metadata(TABLE)
    # The table as it would be had the last two flushes run an hour ahead.
    metadata["last-updated-ms"] += 3_600_000
    for entry in [*metadata["snapshots"][1:], *metadata["snapshot-log"][1:], metadata["metadata-log"][-1]]:
        entry["timestamp-ms"] += 3_600_000
    path = find_newest_metadata_file(metadata["location"])
    server.stop()
    path.write_text(json.dumps(metadata))
    server.start()

    insert_ids(server, 4)
    assert select_ids(duck) == read_ids(server, as_of=mark_time()) == [1, 2, 3, 4]
    spark.sql(f"INSERT INTO {TABLE} VALUES (5)")
    assert select_ids(duck) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("format_version", [1, 2])
def test_engines_refuse_to_read_into_a_gap(server, iceberg, duck, spark, format_version):
    server.insert(TABLE, "id\n0\n", create=True, format_version=format_version)
    server.set_properties(TABLE, {"restcatalog.history.max-snapshots": "2"})
    iceberg.load_table(TABLE).append(pa.table({"id": [1]}))
    engine_snapshot = server.load_metadata(TABLE)["current-snapshot-id"]
    times = {}
    for row_id in range(2, 9):
        insert_ids(server, row_id)
        times[server.load_metadata(TABLE)["current-snapshot-id"]] = mark_time()
    kept = {snapshot["snapshot-id"] for snapshot in server.load_metadata(TABLE)["snapshots"]}
    gap_ms = next(time_ms for snapshot_id, time_ms in times.items() if snapshot_id not in kept)
    recent_ms = list(times.values())[-2]

    def read_with_spark(clause):
        return sorted(row.id for row in spark.sql(f"SELECT id FROM {TABLE} {clause}").collect())

    assert read_with_spark(f"VERSION AS OF {engine_snapshot}") == [0, 1]
    assert read_with_spark(f"TIMESTAMP AS OF timestamp_millis({recent_ms})") == list(range(8))
    assert select_ids(duck, f"AT (TIMESTAMP => epoch_ms({recent_ms}))") == list(range(8))
    with pytest.raises(Exception, match="Cannot find a snapshot older than"):
        read_with_spark(f"TIMESTAMP AS OF timestamp_millis({gap_ms})")
    with pytest.raises(Exception, match="not a parent ancestor"):
        spark.read.option("start-snapshot-id", engine_snapshot).table(TABLE).collect()
    assert iceberg.load_table(TABLE).snapshot_as_of_timestamp(gap_ms) is None
    assert server.request("GET", f"/api/v1/{format_table_path(TABLE)}/rows", params={"as-of": gap_ms}).status_code == 404
    with pytest.raises(duckdb.Error, match="expired-or-been-thinned"):
        select_ids(duck, f"AT (TIMESTAMP => epoch_ms({gap_ms}))")
    server.set_properties(TABLE, {"format-version": "3"})
    insert_ids(server, 9)
    duck.execute(f"INSERT INTO rc.{TABLE} VALUES (10)")
    assert select_ids(duck) == list(range(11))


@pytest.mark.parametrize("removal", ["expiry", "thinning"])
def test_a_spark_stream_finds_its_last_batch_after_snapshots_are_removed(server, spark, tmp_path, removal):
    insert_ids(server, 0)
    source, checkpoint = tmp_path / "source", tmp_path / "checkpoint"
    source.mkdir()
    (source / "batch.json").write_text('{"id": 1}\n')

    def run_stream():
        spark._jvm.SparkSession.setActiveSession(spark._jsparkSession)
        writer = spark.readStream.schema("id long").json(str(source)).writeStream.format("iceberg")
        writer.option("checkpointLocation", str(checkpoint)).trigger(availableNow=True).start(f"rc.{TABLE}").awaitTermination()

    run_stream()
    shutil.rmtree(checkpoint / "commits")  # as if it had stopped between its commit and its checkpoint
    server.set_properties(TABLE, {"restcatalog.history.max-snapshots": "1"})
    for row_id in range(2, 6):
        insert_ids(server, row_id)
        server.api("POST", TABLE, "compact")
    if removal == "expiry":
        server.api("POST", TABLE, "expire", older_than="0s")
        assert len(server.load_metadata(TABLE)["snapshots"]) == 1
    run_stream()
    assert (checkpoint / "commits" / "0").exists()
    assert read_ids(server) == list(range(6))


def test_a_running_scan_keeps_its_files_through_a_checkpoint(server, iceberg):
    for row_id in range(3):
        insert_ids(server, row_id)
        metadata = server.load_metadata(TABLE)
    server.set_properties(TABLE, {"history.expire.max-snapshot-age-ms": str(7 * 86_400_000)})
    # The table as it would be 8 days after its last write.
    metadata, age_seconds = server.load_metadata(TABLE), 8 * 86_400
    for entry in [*metadata["snapshots"], *metadata["snapshot-log"], *metadata["metadata-log"]]:
        entry["timestamp-ms"] -= age_seconds * 1000
    server.stop()
    find_newest_metadata_file(metadata["location"]).write_text(json.dumps(metadata))
    for path in server.warehouse.rglob("*"):
        os.utime(path, (time.time() - age_seconds,) * 2)
    server.start()

    scan = iceberg.load_table(TABLE).scan()
    done = server.api("POST", TABLE, "checkpoint")
    assert done["compaction"]["rewritten-files"] == 3
    assert done["expiry"]["expired-snapshots"] == 2
    assert sorted(scan.to_arrow()["id"].to_pylist()) == [0, 1, 2]


@pytest.mark.both_stores
def test_the_documented_restore_loses_and_repeats_no_row(start_server, postgres, tmp_path):
    server = start_server(maintenance=True)
    tables = ["db.streaming", "db.idle", "db.expired"]
    locations = {}
    for table in tables:
        for row_id in (0, 1):
            insert_ids(server, row_id, table=table)
            locations[table] = server.load_metadata(table)["location"]
        assert insert_ids(server, 2, table=table)["inlined"]

    backup = tmp_path / "backup"
    if server.database:
        subprocess.run([find_program("pg_dump"), "--file", backup, server.database], check=True)
    else:
        with (
            contextlib.closing(sqlite3.connect(server.data_dir / "catalog.db")) as live,
            contextlib.closing(sqlite3.connect(backup)) as copy,
        ):
            live.backup(copy)

    # A day passes: the backup's metadata file leaves the log, and one table commits without flushing its row.
    for row_id in range(3, 125):
        insert_ids(server, row_id, table="db.streaming")
        server.load_metadata("db.streaming")
    assert server.api("POST", "db.expired", "expire", older_than="0s")["expired-snapshots"] == 1
    for path in server.warehouse.rglob("*"):
        os.utime(path, (time.time() - 86_400,) * 2)
    server.api("POST", "db.streaming", "checkpoint")
    server.stop()

    database = None
    if server.database:
        database = postgres.create_database()
        run_psql(database, backup.read_text())
    else:
        for path in server.data_dir.glob("catalog.db*"):
            path.unlink()
        shutil.copy(backup, server.data_dir / "catalog.db")
    restored = start_server(beside=server, database=database)
    assert restored.request("GET", f"/v1/{format_table_path('db.streaming')}").status_code == 404
    for table in tables:
        register_file(restored, table, find_newest_metadata_file(locations[table]))
        insert_ids(restored, 1000, table=table)
        expected = [*range(125 if table == "db.streaming" else 3), 1000]
        assert read_ids(restored, table) == expected
        assert sorted(clients.connect_pyiceberg(restored.url).load_table(table).scan().to_arrow()["id"].to_pylist()) == expected
