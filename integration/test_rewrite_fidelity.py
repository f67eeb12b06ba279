"""Compaction of files that engines resolve in different ways: by name mapping, by UUID order, or by a delete's spec."""

import json
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from duckdb import DuckDBPyConnection
from pyiceberg.avro.file import AvroFile
from pyiceberg.catalog import Catalog
from pyiceberg.expressions import EqualTo
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import Table
from pyiceberg.typedef import Record
from pyspark.sql import SparkSession

from integration.harness.server import Server

NAME_MAPPING = "schema.name-mapping.default"
LOW_UUID, HIGH_UUID = UUID(int=0x10 << 120), UUID(int=0xF0 << 120)


def write_file(table: Table, rows: pa.Table, name: str | None = None) -> Path:
    path = Path(table.location().removeprefix("file://")) / "data" / f"{name or uuid4()}.parquet"
    path.parent.mkdir(exist_ok=True)
    pq.write_table(rows, path)
    return path


def append_file(iceberg: Catalog, rows: pa.Table, name: str | None = None) -> str:
    """Adds a file in place, with no statistics, and without the check of its columns that add_files makes."""
    table = iceberg.load_table("db.t")
    path = write_file(table, rows, name)
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(
            DataFile.from_args(
                content=DataFileContent.DATA,
                file_path=path.as_uri(),
                file_format=FileFormat.PARQUET,
                partition=Record(),
                record_count=rows.num_rows,
                file_size_in_bytes=path.stat().st_size,
            )
        )
    return path.as_uri()


def create_table(iceberg: Catalog, schema: pa.Schema) -> Table:
    iceberg.create_namespace("db")
    return iceberg.create_table("db.t", schema)


def build_mapping_entry(field_id: int, *names: str, fields: list[Any] | None = None) -> dict[str, Any]:
    return {"field-id": field_id, "names": names} | ({"fields": fields} if fields else {})


def test_evolve_extends_the_name_mapping(server: Server, iceberg: Catalog, duck: DuckDBPyConnection) -> None:
    table = create_table(iceberg, pa.schema({"id": pa.int64()}))
    table.add_files([write_file(table, pa.table({"id": [1]})).as_uri()])
    server.insert("db.t", '{"id": 2, "x": "inserted", "s": {"tags": [2]}}', format="json", evolve=True)
    append_file(iceberg, pa.table({"id": [3], "x": ["added"], "s": [{"tags": [3]}]}))

    assert server.api("POST", "db.t", "compact")["rewritten-files"] == 3
    assert duck.sql("SELECT id, x, s.tags FROM rc.db.t ORDER BY id").fetchall() == [
        (1, None, None),
        (2, "inserted", [2]),
        (3, "added", [3]),
    ]


ID_ENTRY, NAME_ENTRY = build_mapping_entry(1, "id"), build_mapping_entry(2, "username")
MAPPED_SCHEMA = pa.schema({"id": pa.int64(), "username": pa.string(), "s": pa.struct({"a": pa.int64()}), "tags": pa.list_(pa.int64())})
ID_FIELD = pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})
AMBIGUOUS_FILES = {
    "case": (pa.table({"id": [9], "userName": ["ann"]}), [NAME_ENTRY], "userName"),
    "stale": (pa.table({"id": [9], "username": ["ann"]}), [], "username"),
    "stale after a rename": (pa.table({"id": [9], "username": ["ann"]}), [build_mapping_entry(2, "login")], "username"),
    "stale after a drop": (pa.table({"id": [9], "username": ["ann"]}), [build_mapping_entry(99, "username")], "username"),
    "two aliases": (pa.table({"id": [9], "username": ["ann"], "login": ["a"]}), [build_mapping_entry(2, "username", "login")], "login"),
    "nested case": (pa.table({"id": [9], "s": [{"A": 1}]}), [build_mapping_entry(3, "s", fields=[build_mapping_entry(5, "a")])], "s.A"),
    "list element": (pa.table({"id": [9], "tags": [[1]]}), [build_mapping_entry(4, "tags")], "tags.element"),
    "some ids": (pa.table([[9], ["ann"]], schema=pa.schema([ID_FIELD, ("username", pa.string())])), [NAME_ENTRY], "username"),
}


@pytest.mark.parametrize("case", AMBIGUOUS_FILES)
def test_ambiguous_name_mapping_is_skipped_and_reported(server: Server, iceberg: Catalog, case: str) -> None:
    rows, entries, column = AMBIGUOUS_FILES[case]
    server.audit = False
    create_table(iceberg, MAPPED_SCHEMA)
    server.set_properties("db.t", {NAME_MAPPING: json.dumps([ID_ENTRY, *entries])})
    for key in (1, 2):
        append_file(iceberg, pa.table({"id": [key], "not_in_the_schema": [key]}))
    path = append_file(iceberg, rows)

    result = server.api("POST", "db.t", "compact")
    (skipped,) = result["skipped"]
    assert (result["rewritten-files"], skipped["path"]) == (2, path)
    assert f'column "{column}"' in skipped["reason"] and NAME_MAPPING in skipped["reason"]
    assert server.api("GET", "db.t", "check")["problems"] == [f"{path}: {skipped['reason']}"]


def test_corrected_name_mapping_lets_compaction_keep_the_values(server: Server, iceberg: Catalog, duck: DuckDBPyConnection) -> None:
    query = "SELECT id, username FROM rc.db.t ORDER BY id"
    create_table(iceberg, MAPPED_SCHEMA)
    server.set_properties("db.t", {NAME_MAPPING: json.dumps([ID_ENTRY, NAME_ENTRY])})
    # There are more ambiguous files than a compaction has rounds.
    for key in range(16):
        append_file(iceberg, pa.table({"id": [key], "username" if key < 2 else "userName": ["ann"]}))
    expected = [(key, "ann") for key in range(16)]

    result = server.api("POST", "db.t", "compact")
    assert (result["rewritten-files"], result["skipped-files"]) == (2, 14)
    assert duck.sql(query).fetchall() == expected
    server.set_properties("db.t", {NAME_MAPPING: json.dumps([ID_ENTRY, build_mapping_entry(2, "username", "userName")])})
    assert server.api("POST", "db.t", "compact")["rewritten-files"] == 15
    assert duck.sql(query).fetchall() == expected


def test_uuid_partitions(server: Server, spark: SparkSession, iceberg: Catalog, duck: DuckDBPyConnection) -> None:
    server.insert("db.t", "id,u\n", create=True, types="id:long,u:uuid", partition="u")
    for key in (0, 2):
        spark.sql(f"INSERT INTO db.t VALUES ({key}, '{LOW_UUID}'), ({key + 1}, '{HIGH_UUID}')")
    assert sorted(row["id"] for row in server.read_rows("db.t", where=f"u = '{HIGH_UUID}'")) == [1, 3]

    assert server.api("POST", "db.t", "compact")["added-files"] == 2
    for value, expected in [(LOW_UUID, [0, 2]), (HIGH_UUID, [1, 3])]:
        assert [row.id for row in spark.sql(f"SELECT id FROM db.t WHERE u = '{value}' ORDER BY id").collect()] == expected
        assert [key for (key,) in duck.sql(f"SELECT id FROM rc.db.t WHERE u = '{value}' ORDER BY id").fetchall()] == expected
    # PyIceberg 0.12 matches no UUID partition with a filter, whoever wrote it.
    assert iceberg.load_table("db.t").scan().count() == 4


def test_compaction_repairs_own_file_with_unsigned_uuid_statistics(server: Server, spark: SparkSession, iceberg: Catalog) -> None:
    query = f"SELECT u FROM db.t WHERE u = '{LOW_UUID}'"
    server.insert("db.t", "u\n", create=True, types="u:uuid")
    schema = pa.schema([pa.field("u", pa.uuid(), metadata={"PARQUET:field_id": "1"})])
    append_file(iceberg, pa.table({"u": [LOW_UUID.bytes, HIGH_UUID.bytes]}, schema=schema), name=f"rc-{uuid4()}-00000")
    assert spark.sql(query).collect() == []

    assert [group["reason"] for group in server.api("POST", "db.t", "compact")["groups"]] == ["bad statistics"]
    assert [row.u for row in spark.sql(query).collect()] == [str(LOW_UUID)]
    assert server.api("POST", "db.t", "compact")["commits"] == 0


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("partitioning", ["b", "a, b"])
def test_delete_under_the_wrong_spec(server: Server, duck: DuckDBPyConnection, version: int, partitioning: str) -> None:
    server.audit = False
    server.insert("db.t", "id,a,b\n1,x,y\n2,x,y\n", create=True, format_version=version, partition="a")
    server.api("POST", "db.t", "flush")
    (old_file,) = server.list_files("db.t")
    server.insert("db.t", "id,a,b\n3,x,y\n")
    duck.sql(f"ALTER TABLE rc.db.t SET PARTITIONED BY ({partitioning})")
    duck.sql("DELETE FROM rc.db.t WHERE id = 1")
    duck.sql("INSERT INTO rc.db.t VALUES (4, 'x', 'y'), (5, 'x', 'y')")
    duck.sql("DELETE FROM rc.db.t WHERE id = 4")

    assert 4 not in [row["id"] for row in server.read_rows("db.t")]
    (problem,) = server.api("GET", "db.t", "check")["problems"]
    assert problem.startswith(old_file["path"]) and "filed under spec 1" in problem
    result = server.api("POST", "db.t", "compact")
    assert result["rewritten-files"] > 0
    assert [skipped["path"] for skipped in result["skipped"]] == [old_file["path"]]
    assert duck.sql("SELECT id FROM rc.db.t ORDER BY id").fetchall() == [(2,), (3,), (5,)]
    assert server.api("GET", "db.t", "check")["problems"] == [problem]


def test_fixed_column_that_duckdb_wrote_as_binary(server: Server, duck: DuckDBPyConnection) -> None:
    server.insert("db.t", "code\n0001\n", create=True, types="code:fixed[2]")
    duck.sql("INSERT INTO rc.db.t SELECT from_hex('ff0' || i % 2) FROM range(100) r(i) UNION ALL SELECT NULL")
    query = "SELECT code, count(*) FROM rc.db.t GROUP BY code ORDER BY code"
    expected = duck.sql(query).fetchall()
    assert server.api("POST", "db.t", "compact")["rewritten-files"] >= 2
    assert duck.sql(query).fetchall() == expected == [(b"\x00\x01", 1), (b"\xff\x00", 50), (b"\xff\x01", 50), (None, 1)]


def test_struct_without_fields(server: Server, iceberg: Catalog, spark: SparkSession) -> None:
    server.insert("db.t", '{"id": 1, "s": {"a": 1}}', format="json", create=True)
    spark.sql("ALTER TABLE db.t DROP COLUMN s.a")
    server.insert("db.t", '{"id": 2}', format="json")
    assert [row.id for row in spark.sql("SELECT id FROM db.t ORDER BY id").collect()] == [1, 2]
    spark.sql("ALTER TABLE db.t ADD COLUMN s.b STRING")
    assert sorted(iceberg.load_table("db.t").scan().to_arrow()["id"].to_pylist()) == [1, 2]


def find_files_containing(directory: Path, text: str) -> list[Path]:
    """Searches every file, with Avro blocks and Parquet pages decompressed."""

    def decode_file(path: Path) -> str:
        if path.suffix == ".avro":
            with AvroFile[Record](PyArrowFileIO().new_input(str(path))) as records:
                return repr(list(records))
        return repr(pq.read_table(path).to_pylist() if path.suffix == ".parquet" else "") + repr(path.read_bytes())

    return [path for path in directory.rglob("*") if path.is_file() and text in decode_file(path)]


@pytest.mark.parametrize("partitioning", [{}, {"partition": "email"}], ids=["unpartitioned", "partitioned"])
@pytest.mark.parametrize("engine", ["pyiceberg", "duckdb"])
def test_deleted_value_is_in_no_file(
    server: Server, iceberg: Catalog, duck: DuckDBPyConnection, engine: str, partitioning: dict[str, str]
) -> None:
    """PyIceberg rewrites the file and leaves a deleted entry. DuckDB writes a position delete, and compaction leaves the entry."""
    email = "ann@example.com"
    server.insert("db.t", f"email\n{email}\nbob@example.com\n", create=True, **partitioning)
    if engine == "pyiceberg":
        iceberg.load_table("db.t").delete(EqualTo("email", email))
    else:
        duck.sql(f"DELETE FROM rc.db.t WHERE email = '{email}'")
    assert ".avro" in [path.suffix for path in find_files_containing(server.warehouse, email)]

    server.api("POST", "db.t", "compact")
    server.api("POST", "db.t", "expire", older_than="0s")
    server.api("POST", "db.t", "cleanup", older_than="0s")
    assert find_files_containing(server.warehouse, email) == []
    assert server.read_rows("db.t") == [{"email": "bob@example.com"}]
    assert server.api("POST", "db.t", "compact")["commits"] == 0
