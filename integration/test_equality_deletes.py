"""Equality deletes of any size within the memory limit, and their conversion as engines see it."""

import shutil
import subprocess
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestEntry, ManifestEntryStatus, ManifestWriterV2
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update.snapshot import _FastAppendFiles
from pyiceberg.typedef import Record

from integration.harness import clients
from integration.harness.server import Server, check_response, format_table_path
from integration.harness.tools import SOAK, build_server, wait_until

MIB = 1 << 20
KEY_COUNT = 20_000_000 if SOAK else 400_000


def write_keys(table: Table, keys: pa.Table) -> Path:
    """Writes the key columns as a Parquet file with the table's field ids."""
    path = Path(urlparse(table.location()).path) / "data" / f"keys-{uuid.uuid4()}.parquet"
    pq.write_table(keys.cast(schema_to_pyarrow(table.schema().select(*keys.column_names))), path)
    return path


class DeleteManifestWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


class AppendDeletes(_FastAppendFiles):
    """PyIceberg has no public call that commits delete files."""

    def _manifests(self) -> Any:
        spec, schema = self._transaction.table_metadata.spec(), self._transaction.table_metadata.schema()
        with DeleteManifestWriter(spec, schema, self.new_manifest_output(), self._snapshot_id, "deflate") as writer:
            for file in self._added_data_files:
                writer.add(ManifestEntry.from_args(snapshot_id=self._snapshot_id, data_file=file, status=ManifestEntryStatus.ADDED))
        return [writer.to_manifest_file(), *self._existing_manifests()]


def commit_equality_deletes(table: Table, keys: pa.Table, file_count: int) -> None:
    rows_per_file = len(keys) // file_count
    with table.transaction() as transaction, AppendDeletes(Operation.OVERWRITE, transaction, table.io) as producer:
        for index in range(file_count):
            path = write_keys(table, keys.slice(index * rows_per_file, rows_per_file))
            producer.append_data_file(
                DataFile.from_args(
                    content=DataFileContent.EQUALITY_DELETES,
                    file_path=f"file://{path}",
                    file_format=FileFormat.PARQUET,
                    partition=Record(),
                    record_count=rows_per_file,
                    file_size_in_bytes=path.stat().st_size,
                    equality_ids=[table.schema().find_field(name).field_id for name in keys.column_names],
                )
            )


def build_rows(ids: np.ndarray) -> pa.Table:
    names = pc.binary_join_element_wise("customer", pa.array(ids).cast(pa.string()), "example.com", "-")
    return pa.table({"id": ids, "name": names})


def read_ids(server: Server, **query: str) -> np.ndarray:
    response = check_response(
        server.request("GET", f"/api/v1/{format_table_path('db.t')}/rows", params={"format": "arrow", "select": "id", **query})
    )
    return np.asarray(pa.ipc.open_stream(response.content).read_all()["id"])


@pytest.mark.parametrize(("key_columns", "file_count"), [(["id"], 1), (["name"], 100), (["id", "name"], 1)], ids=str)
def test_equality_deletes_larger_than_memory(
    start_server: Callable[..., Server], tmp_path: Path, key_columns: list[str], file_count: int
) -> None:
    server = start_server("--memory-limit", "256MiB")
    ids = np.arange(KEY_COUNT * 5 // 4)
    pq.write_table(build_rows(ids), tmp_path / "rows.parquet")
    server.insert("db.t", tmp_path / "rows.parquet", "parquet", create=True, sort="id")
    deleted_ids, live_ids = np.random.default_rng(1).permutation(ids[ids % 5 != 0]), ids[::5]
    commit_equality_deletes(
        clients.connect_pyiceberg(server.url).load_table("db.t"), build_rows(deleted_ids).select(key_columns), file_count
    )
    server.insert("db.probe", "id\n0\n1\n5\n", create=True)
    join = {"join": "inner", "build": {"table": {"namespace": ["db"], "name": "t"}, "key": "id", "where": "id < 10"}}
    join |= {"probe": {"table": {"namespace": ["db"], "name": "probe"}, "key": "id"}}

    steps = {
        "read": lambda: np.array_equal(np.sort(read_ids(server)), live_ids),
        "ordered read": lambda: np.array_equal(read_ids(server, ordered="true"), live_ids),
        "join": lambda: server.call("POST", "/api/v1/join-plans", json=join)["build-keys"] == 2,
        "check": lambda: server.api("GET", "db.t", "check")["rows"] == len(live_ids),
        "compact": lambda: server.api("POST", "db.t", "compact")["rows"] == len(live_ids),
    }
    for name, is_correct in steps.items():
        server.restart()  # resets the peak
        started = time.monotonic()
        assert is_correct(), name
        print(f"{key_columns} in {file_count} files, {name}: {time.monotonic() - started:.1f} s, {server.read_peak_memory() // MIB} MiB")
        assert server.read_peak_memory() < 256 * MIB, name
    assert server.api("GET", "db.t")["delete-files"] == 0
    assert np.array_equal(read_ids(server, ordered="true"), live_ids)


@pytest.mark.parametrize("format_version", [2, 3])
def test_engines_read_converted_deletes(
    start_server: Callable[..., Server], spark_on: Callable[[Server], Any], format_version: int
) -> None:
    server = start_server(maintenance=True)
    spark, catalog = spark_on(server), clients.connect_pyiceberg(server.url)
    java = spark._jvm.org.apache.iceberg
    spark.sql("CREATE NAMESPACE db")
    spark.sql(f"""CREATE TABLE db.t (id BIGINT, part INT) PARTITIONED BY (part)
        TBLPROPERTIES ('format-version' = '{format_version}', 'write.delete.mode' = 'merge-on-read')""")
    spark.sql("INSERT INTO db.t SELECT id, CAST(id / 1000 AS INT) FROM range(3000)")
    spark.sql("DELETE FROM db.t WHERE id IN (1, 1001)")
    expected = set(range(3000)) - {1, 1001}

    def load_java_table() -> Any:
        return java.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, "rc.db.t")

    def delete_by_equality(*ids: int) -> None:
        """Commits as Flink does: a RowDelta with one equality delete file for each partition."""
        table = load_java_table()
        delta, field_ids = table.newRowDelta(), spark.sparkContext._gateway.new_array(spark._jvm.int, 1)
        field_ids[0] = 1
        for id in ids:
            path = write_keys(catalog.load_table("db.t"), pa.table({"id": [id]}))
            builder = java.FileMetadata.deleteFileBuilder(table.spec()).ofEqualityDeletes(field_ids).withPartitionPath(f"part={id // 1000}")
            delta.addDeletes(builder.withPath(f"file://{path}").withFileSizeInBytes(path.stat().st_size).withRecordCount(1).build())
        delta.commit()
        expected.difference_update(ids)

    def verify_after_conversion() -> None:
        wait_until(lambda: catalog.load_table("db.t").current_snapshot().summary["total-equality-deletes"] == "0", "the conversion")
        assert sorted(row.id for row in spark.sql("SELECT id FROM db.t").collect()) == sorted(expected)
        assert sorted(catalog.load_table("db.t").scan().to_arrow()["id"].to_pylist()) == sorted(expected)
        with clients.attach_duckdb(server.url) as duck:
            assert [id for (id,) in duck.sql("SELECT id FROM rc.db.t ORDER BY id").fetchall()] == sorted(expected)

    data_files = {file["path"] for file in server.list_files("db.t")}
    delete_by_equality(2, 1002)
    verify_after_conversion()

    # A Java compaction of partition 2 starts before the next deletes, and commits after their conversion.
    table = load_java_table()
    start = table.currentSnapshot()
    old_file = next(task.file() for task in table.newScan().planFiles().iterator() if task.file().partition().toString().endswith("=2}"))
    new_path = old_file.location() + ".copy.parquet"
    shutil.copy(urlparse(old_file.location()).path, urlparse(new_path).path)
    rewrite = table.newRewrite().validateFromSnapshot(start.snapshotId()).dataSequenceNumber(start.sequenceNumber())
    rewrite.deleteFile(old_file).addFile(java.DataFiles.builder(table.spec()).copy(old_file).withPath(new_path).build())
    delete_by_equality(3, 2003)
    verify_after_conversion()
    assert {file["path"] for file in server.list_files("db.t")} == data_files
    rewrite.commit()
    verify_after_conversion()

    # Spark merges its own deletes with the converted ones.
    spark.sql("DELETE FROM db.t WHERE id IN (4, 2004)")
    expected.difference_update({4, 2004})
    verify_after_conversion()


def test_compact_command_fails_if_every_file_is_skipped(server: Server) -> None:
    server.insert("db.t", "id\n1\n", create=True)
    server.api("POST", "db.t", "flush")
    server.set_properties("db.t", {"encryption.key-id": "key"})
    for command in ("compact", "checkpoint"):
        result = subprocess.run(
            [build_server(), command, "db.t"], env={"RESTCATALOG_SERVER": server.url}, capture_output=True, text=True, check=False
        )
        assert result.returncode == 1
        assert "skipped every data file" in result.stderr
        assert "the table is encrypted" in result.stderr
