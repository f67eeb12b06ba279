"""Compaction, expiry and clean-up of tables that real engines write and read."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from integration.harness.postgres import find_program, run_psql
from integration.harness.tools import wait_until

MERGE_ON_READ = ", ".join(f"'write.{operation}.mode' = 'merge-on-read'" for operation in ("delete", "update", "merge"))


def collect_garbage(server, table):
    server.api("POST", table, "expire", older_than="0s")
    server.api("POST", table, "cleanup", older_than="0s")


def list_data_files(server):
    return list(server.warehouse.rglob("*.parquet"))


@contextlib.contextmanager
def block_writes(server, relation, last_statement=""):
    """Blocks every write to one of the catalog's own tables, and yields a function that waits until one is blocked."""
    command = [find_program("psql"), server.database, "-XqAt"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
        print(f"BEGIN; LOCK TABLE {relation} IN EXCLUSIVE MODE; SELECT 'locked';", file=session.stdin, flush=True)
        assert session.stdout.readline() == "locked\n"
        waiting = f"SELECT 1 FROM pg_locks WHERE NOT granted AND relation = '{relation}'::regclass"
        yield lambda: wait_until(lambda: run_psql(server.database, waiting), f"a write to {relation}")
        print(f"{last_statement}; COMMIT;", file=session.stdin)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_spark_table_with_nested_types_and_evolution(server, spark, iceberg, duck, version):
    def insert(first, extra=""):
        spark.sql(f"""
            INSERT INTO db.t SELECT CAST(id * 37 % 1000 AS INT), timestamp_seconds(id * 1000), CAST(id / 7 AS DECIMAL(9, 2)),
                IF(id % 5 = 0, NULL, named_struct('a', id, 'tags', array('x', NULL, string(id)))), map(string(id), array(id / 3)) {extra}
            FROM range({first}, {first + 100}, 1, 1)""")

    def read_rows():
        lineage = ", _row_id, _last_updated_sequence_number" if version == 3 else ""
        return spark.sql(f"SELECT * {lineage} FROM db.t ORDER BY k").collect()

    spark.sql("CREATE NAMESPACE db")
    spark.sql(f"""
        CREATE TABLE db.t (k INT, ts TIMESTAMP, d DECIMAL(9, 2), s STRUCT<a: BIGINT, tags: ARRAY<STRING>>, m MAP<STRING, ARRAY<DOUBLE>>)
        PARTITIONED BY (truncate(500, k)) TBLPROPERTIES ('format-version' = '{version}' {", " + MERGE_ON_READ if version > 1 else ""})""")
    insert(0)
    for change in ["ALTER COLUMN k TYPE BIGINT", "RENAME COLUMN s.a TO b", "ADD COLUMN note STRING", "ADD PARTITION FIELD days(ts)"]:
        spark.sql(f"ALTER TABLE db.t {change}")
    spark.sql("ALTER TABLE db.t WRITE ORDERED BY s.b DESC, k")
    insert(100, ", 'new'")
    spark.sql("DELETE FROM db.t WHERE k % 10 = 3")
    before = read_rows()

    assert server.api("POST", "db.t", "compact")["depth"] == 1
    assert server.api("POST", "db.t", "compact")["commits"] == 0
    collect_garbage(server, "db.t")
    health = server.api("GET", "db.t")
    assert (health["rows"], health["delete-files"], health["unsorted-files"]) == (len(before), 0, 0)
    assert len(list_data_files(server)) == health["files"] == health["partitions"]
    assert read_rows() == before
    keys = [row.k for row in before]
    assert sorted(iceberg.load_table("db.t").scan().to_arrow()["k"].to_pylist()) == keys
    assert [k for (k,) in duck.sql("SELECT k FROM rc.db.t ORDER BY k").fetchall()] == keys


@pytest.mark.on_postgres
@pytest.mark.parametrize("version", [2, 3])
def test_spark_deletes_during_a_compaction(server, spark, version):
    for first in (0, 1):
        server.insert("db.t", "id,v\n" + "".join(f"{i},old\n" for i in range(first, 100, 2)), create=True, sort="id")
        server.api("POST", "db.t", "flush")
    spark.sql(f"ALTER TABLE db.t SET TBLPROPERTIES ('format-version' = '{version}', {MERGE_ON_READ})")
    pointer = "SELECT format('UPDATE relations SET metadata_location = %L', metadata_location) FROM relations"
    undo = run_psql(server.database, pointer)
    spark.sql("DELETE FROM db.t WHERE id = 5")
    spark.sql("UPDATE db.t SET v = 'new' WHERE id = 6")
    # Spark's commits are undone, and are applied again while the compaction waits to swap the pointer.
    redo = run_psql(server.database, pointer)
    run_psql(server.database, undo)
    with ThreadPoolExecutor() as pool:
        with block_writes(server, "relations", redo) as wait:
            compaction = pool.submit(server.api, "POST", "db.t", "compact")
            wait()
        compaction.result()
    assert "restcatalog_compaction_conflicts_total 1" in server.request("GET", "/metrics").text
    rows = [tuple(row) for row in spark.sql("SELECT * FROM db.t ORDER BY id").collect()]
    assert rows == [(i, "new" if i == 6 else "old") for i in range(100) if i != 5]
    assert len(server.list_files("db.t")) == 1


def test_duckdb_table(server, duck, iceberg, spark):
    duck.sql("CREATE SCHEMA rc.db; CREATE TABLE rc.db.t (id INT, ts TIMESTAMPTZ, v VARCHAR)")
    for i in range(20):
        duck.sql(f"INSERT INTO rc.db.t VALUES ({i}, '2026-01-01', 'old'), ({i + 20}, NULL, 'old')")
    for i in range(7):
        duck.sql(f"UPDATE rc.db.t SET v = 'new' WHERE id = {i}")
    server.api("POST", "db.t", "compact")
    collect_garbage(server, "db.t")
    assert len(list_data_files(server)) == 1

    expected = [(i, "new" if i < 7 else "old") for i in range(40)]
    assert duck.sql("SELECT id, v FROM rc.db.t ORDER BY id").fetchall() == expected
    assert [tuple(row) for row in spark.sql("SELECT id, v FROM db.t ORDER BY id").collect()] == expected
    assert sorted((row["id"], row["v"]) for row in iceberg.load_table("db.t").scan().to_arrow().to_pylist()) == expected
    duck.sql("DELETE FROM rc.db.t WHERE id > 0")
    assert server.read_rows("db.t", select="id") == [{"id": 0}]


def test_pyiceberg_table_and_its_own_expiry(server, iceberg):
    iceberg.create_namespace("db")
    rows = pa.table({"id": range(3000), "kind": ["a", "b", None] * 1000})
    table = iceberg.create_table("db.t", rows.schema)
    with table.update_spec() as spec:
        spec.add_identity("kind")
    for first in range(3):
        table.append(rows.slice(first * 1000, 1000))
    server.api("PUT", "db.t", "sort-order", {"order": "id DESC"})
    assert server.api("POST", "db.t", "compact")["added-files"] == 3
    table.refresh()
    table.maintenance.expire_snapshots().by_ids([snapshot.snapshot_id for snapshot in table.snapshots()[:-1]]).commit()
    server.api("POST", "db.t", "cleanup", older_than="0s")
    assert len(list_data_files(server)) == 3
    assert table.scan(row_filter="kind IS NULL").to_arrow()["id"].to_pylist() == list(range(2999, 0, -3))


@pytest.mark.on_postgres
def test_a_job_killed_after_its_commit_finds_its_snapshot(start_server):
    server = start_server(maintenance=True)
    for first in (0, 1):
        server.insert("db.t", "id\n" + "".join(f"{i}\n" for i in range(first, 4000, 2)), create=True, sort="id")
    server.set_properties("db.t", {"restcatalog.maintenance": "manual"})
    with block_writes(server, "table_maintenance"):
        job = server.api("POST", "db.t", "compact", wait=False)
        wait_until(lambda: len(server.list_files("db.t")) == 1, "the commit")
        server.kill()
    server.start()

    def get_job_if_finished():
        now = server.call("GET", f"/api/v1/jobs/{job['id']}")
        return now if now["state"] == "succeeded" else None

    done = wait_until(get_job_if_finished, "the job to be done again")
    assert (done["attempt"], done["result"]["commits"], done["result"]["rewritten-files"]) == (2, 1, 2)
    assert len(server.load_metadata("db.t")["snapshots"]) == 3
    assert [row["id"] for row in server.read_rows("db.t")] == list(range(4000))


@pytest.mark.on_postgres
def test_the_parts_of_a_compaction_are_jobs_for_any_server(start_server):
    server = start_server()
    start_server(beside=server, maintenance=True)
    for first in (0, 1):
        server.insert("db.t", "id\n" + "".join(f"{i}\n" for i in range(first, 4000, 2)), create=True, sort="id", partition="bucket(8, id)")
    server.set_properties("db.t", {"restcatalog.compaction.max-group-bytes": "1"})
    assert server.api("POST", "db.t", "compact")["added-files"] == 8
    parts = server.call("GET", "/api/v1/jobs", params={"kind": "compact-part"})["jobs"]
    assert [part["state"] for part in parts] == ["succeeded"] * 8
    assert sorted(row["id"] for row in server.read_rows("db.t")) == list(range(4000))
