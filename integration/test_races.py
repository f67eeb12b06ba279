"""Engines' statements that a flush and a compaction overtake at a chosen moment."""

from collections.abc import Callable

import pyarrow as pa
import pytest
from duckdb import DuckDBPyConnection
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyspark.sql import SparkSession

from integration.harness.server import Server
from integration.harness.tools import wait_until

INITIAL_IDS = list(range(1, 9))


def create_table(server: Server, iceberg: RestCatalog, properties: dict[str, str]) -> None:
    """Creates db.t with INITIAL_IDS in four files."""
    iceberg.create_namespace("db")
    iceberg.create_table("db.t", pa.schema([("id", pa.int64()), ("v", pa.string())]), properties=properties)
    for row_id in INITIAL_IDS[::2]:
        insert_and_flush(server, row_id, row_id + 1)


def insert_and_flush(server: Server, *row_ids: int) -> None:
    server.insert("db.t", "id,v\n" + "".join(f"{row_id},old\n" for row_id in row_ids))
    server.api("POST", "db.t", "flush")


def insert_and_compact(server: Server) -> None:
    """Adds the rows 101 and 102, and compacts after each, so that the second compaction rewrites the output of the first."""
    for row_id in (101, 102):
        insert_and_flush(server, row_id)
        server.api("POST", "db.t", "compact")
    assert len(server.list_files("db.t")) == 1


def assert_rows(server: Server, duck: DuckDBPyConnection, changes: dict[int, str | None]) -> None:
    rows = dict.fromkeys([*INITIAL_IDS, 101, 102], "old") | changes
    expected = sorted((row_id, value) for row_id, value in rows.items() if value)
    assert sorted((row["id"], row["v"]) for row in server.read_rows("db.t")) == expected
    assert duck.sql("SELECT id, v FROM rc.db.t ORDER BY id").fetchall() == expected


@pytest.mark.parametrize("version", ["1", "2"])
def test_pyiceberg_overwrite_wins_against_compaction(server: Server, iceberg: RestCatalog, duck: DuckDBPyConnection, version: str) -> None:
    create_table(server, iceberg, {"format-version": version, "commit.retry.num-retries": "0"})
    stale = iceberg.load_table("db.t")
    insert_and_compact(server)
    stale.overwrite(pa.table({"id": [4], "v": ["new"]}), "id >= 4")
    assert_rows(server, duck, {4: "new", 5: None, 6: None, 7: None, 8: None})


def test_pyiceberg_changes_the_files_of_its_own_rebased_commit(server: Server, iceberg: RestCatalog, duck: DuckDBPyConnection) -> None:
    """PyIceberg caches the sequence number of each manifest that it reads while it builds a transaction."""
    create_table(server, iceberg, {"commit.retry.num-retries": "0"})
    table = iceberg.load_table("db.t")
    insert_and_flush(server, 101)
    with table.transaction() as transaction:
        with transaction.update_snapshot().fast_append() as append:
            for row_id in (9, 10):
                rows = pa.table({"id": [row_id], "v": ["new"]})
                append.append_data_file(*_dataframe_to_data_files(table.metadata, rows, table.io))
        transaction.append(pa.table({"id": [11], "v": ["new"]}))
    insert_and_flush(server, 102)
    table.delete("id = 9")
    assert_rows(server, duck, {10: "new", 11: "new"})


@pytest.mark.parametrize("version", ["2", "3"])
def test_duckdb_transaction_wins_against_compaction(server: Server, spark: SparkSession, duck: DuckDBPyConnection, version: str) -> None:
    spark.sql("CREATE NAMESPACE db")
    spark.sql(f"CREATE TABLE db.t (id bigint, v string) TBLPROPERTIES ('format-version' = '{version}')")
    for row_id in INITIAL_IDS[::2]:
        insert_and_flush(server, row_id, row_id + 1)
    duck.execute("DELETE FROM rc.db.t WHERE id = 1")
    duck.execute(
        "BEGIN; DELETE FROM rc.db.t WHERE id = 2; UPDATE rc.db.t SET v = 'new' WHERE id = 3; INSERT INTO rc.db.t VALUES (9, 'new')"
    )
    insert_and_compact(server)
    duck.execute("COMMIT")
    assert_rows(server, duck, {1: None, 2: None, 3: "new", 9: "new"})
    if version == "3":
        row_ids = dict(spark.sql("SELECT id, _row_id FROM db.t").collect())
        assert [row_ids[row_id] for row_id in range(3, 9)] == list(range(2, 8))
        assert len(set(row_ids.values())) == len(row_ids)

    # Java's own expiry deletes every file that an expired snapshot lists as deleted.
    java = spark._jvm
    table = java.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, "rc.db.t")
    table.expireSnapshots().expireOlderThan(java.System.currentTimeMillis()).commit()
    assert len(server.load_metadata("db.t")["snapshots"]) == 1
    assert_rows(server, duck, {1: None, 2: None, 3: "new", 9: "new"})


@pytest.mark.parametrize("statement", ["INSERT INTO rc.db.t VALUES (9, 'new')", "DELETE FROM rc.db.t WHERE id = 1"])
def test_duckdb_commit_succeeds_after_its_parent_is_thinned(
    server: Server, iceberg: RestCatalog, duck: DuckDBPyConnection, statement: str
) -> None:
    create_table(server, iceberg, {})
    duck.execute(f"BEGIN; {statement}")
    for row_id in (101, 102):
        insert_and_flush(server, row_id)
    server.api("POST", "db.t", "expire", older_than="0s")
    assert len(server.load_metadata("db.t")["snapshots"]) == 1
    duck.execute("COMMIT")
    assert_rows(server, duck, {9: "new"} if "INSERT" in statement else {1: None})


MERGE = "MERGE INTO db.t USING (SELECT 3 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET v = 'new'"


@pytest.mark.parametrize(
    ("statement", "mode", "version", "planning"),
    [
        (MERGE, "copy-on-write", "2", "client"),
        (MERGE, "merge-on-read", "2", "server"),
        ("UPDATE db.t SET v = 'new' WHERE id = 3", "merge-on-read", "3", "client"),
        ("DELETE FROM db.t WHERE id = 3", "copy-on-write", "3", "server"),
    ],
)
def test_spark_statement_wins_against_compaction_since_its_load(
    server: Server, spark_on: Callable[..., SparkSession], duck: DuckDBPyConnection, statement: str, mode: str, version: str, planning: str
) -> None:
    # Spark's table cache is on by default, and keeps the version that was loaded before the compactions.
    spark = spark_on(server, {"cache-enabled": "true", "scan-planning-mode": planning})
    command = statement.split()[0].lower()
    properties = f"'format-version' = '{version}', 'write.{command}.mode' = '{mode}', 'write.{command}.isolation-level' = 'snapshot'"
    spark.sql("CREATE NAMESPACE db")
    spark.sql(f"CREATE TABLE db.t (id bigint, v string) TBLPROPERTIES ({properties})")
    for row_id in INITIAL_IDS[::2]:
        insert_and_flush(server, row_id, row_id + 1)
    spark.sql("REFRESH TABLE db.t")
    assert len(spark.table("db.t").collect()) == len(INITIAL_IDS)
    insert_and_compact(server)
    spark.sql(statement)
    assert any("restcatalog.reverted-compactions" in snapshot["summary"] for snapshot in server.load_metadata("db.t")["snapshots"])
    assert_rows(server, duck, {3: None if command == "delete" else "new"})
    wait_until(lambda: "waiting-for" not in server.api("GET", "db.t")["maintenance"], "the statement's lease to end")
