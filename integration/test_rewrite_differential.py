"""Spark, PyIceberg and DuckDB each give the same answers to filters on every type, before and after compaction."""

import io
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection
from pyiceberg import expressions, types
from pyiceberg.catalog import Catalog
from pyiceberg.schema import Schema
from pyiceberg.transforms import BucketTransform, DayTransform, IdentityTransform, TruncateTransform
from pyspark.sql import SparkSession

from integration.harness.server import Server
from integration.harness.tools import SOAK

VECTORIZATION = "read.parquet.vectorization.enabled"
# The first halves have both signs, and so do the second halves of the UUIDs that share a first half.
UUIDS = [UUID(int=high << 120 | low << 56) for high, low in [(0x10, 0x10), (0x10, 0xF0), (0x70, 0x80), (0x90, 0x80), (0xF0, 0x80)]]
TIMESTAMPS = [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(1970, 1, 1), datetime(2026, 3, 1, 12, 0, 0, 1)]
FLOATS = [-1.5, 0.0, 2.25, 1024.0, math.nan]

type Columns = dict[str, tuple[types.IcebergType, list[Any]]]

COLUMNS: Columns = {
    "c_boolean": (types.BooleanType(), [False, True]),
    "c_int": (types.IntegerType(), [-(2**31) + 1000, -1, 0, 2**31 - 1]),
    "c_long": (types.LongType(), [-(2**63) + 1, -1, 2**53 + 1, 2**63 - 1]),
    "c_float": (types.FloatType(), FLOATS),
    "c_double": (types.DoubleType(), FLOATS),
    "c_decimal9": (types.DecimalType(9, 2), [Decimal("-9999999.99"), Decimal("-0.01"), Decimal("1.28")]),
    "c_decimal38": (types.DecimalType(38, 2), [Decimal("-" + "9" * 24 + ".99"), Decimal("-1.29"), Decimal("9" * 24 + ".00")]),
    "c_date": (types.DateType(), [date(1900, 1, 1), date(1969, 12, 31), date(2026, 3, 1)]),
    "c_timestamp": (types.TimestampType(), TIMESTAMPS),
    "c_timestamptz": (types.TimestamptzType(), [value.replace(tzinfo=UTC) for value in TIMESTAMPS]),
    "c_string": (types.StringType(), ["", "a" * 20, "a" * 20 + "b", "é", "\U0001f600" * 17]),
    "c_binary": (types.BinaryType(), [b"\x00", b"\x7f" * 20, b"\x80", b"\xff" * 20]),
    "c_uuid": (types.UUIDType(), UUIDS),
    "c_fixed": (types.FixedType(2), [b"\x00\x01", b"\x7f\xff", b"\x80\x00", b"\xff\xff"]),
}
# Spark 4.1 cannot read a table that has this type.
TIME_COLUMNS: Columns = {"c_time": (types.TimeType(), [time(0), time(12, 0, 0, 1), time(23, 59, 59, 999999)])}

PREDICATES: dict[str, Any] = {
    "=": expressions.EqualTo,
    "<>": expressions.NotEqualTo,
    "<": expressions.LessThan,
    ">=": expressions.GreaterThanOrEqual,
}


@dataclass(frozen=True)
class Filter:
    column: str
    operator: str
    value: Any = None

    def format_sql(self, engine: str) -> str:
        if self.value is None:
            return f"{self.column} {self.operator}"
        return f"{self.column} {self.operator} {format_literal(self.value, engine)}"

    def build_expression(self) -> expressions.BooleanExpression:
        if self.value is None:
            return expressions.IsNull(self.column)
        return PREDICATES[self.operator](self.column, self.value)


type Answers = dict[Filter, list[int]]


def format_literal(value: Any, engine: str) -> str:
    match value:
        case bytes():
            return f"X'{value.hex()}'" if engine == "spark" else f"from_hex('{value.hex()}')"
        case datetime() if value.tzinfo:
            return f"{'TIMESTAMP' if engine == 'spark' else 'TIMESTAMPTZ'} '{value}'"
        case datetime():
            return f"{'TIMESTAMP_NTZ' if engine == 'spark' else 'TIMESTAMP'} '{value}'"
        case date() | time():
            return f"{type(value).__name__} '{value}'"
        case str() | UUID():
            return f"'{value}'"
        case float():
            return f"CAST({value} AS FLOAT)"
    return str(value)


def generate_filters(columns: Columns, generator: random.Random) -> list[Filter]:
    filters = []
    for name, (_, values) in columns.items():
        literals = [value for value in values if value is not math.nan]
        filters.append(Filter(name, "IS NULL"))
        for operator in PREDICATES:
            use_all = SOAK or (name == "c_uuid" and operator == "=")
            filters += [Filter(name, operator, value) for value in (literals if use_all else [generator.choice(literals)])]
    return filters


def create_table(iceberg: Catalog, columns: Columns, properties: dict[str, str]) -> None:
    fields = [types.NestedField(index + 2, name, column_type) for index, (name, (column_type, _)) in enumerate(columns.items())]
    iceberg.create_namespace("db")
    iceberg.create_table("db.t", Schema(types.NestedField(1, "id", types.LongType()), *fields), properties=properties)


def generate_rows(iceberg: Catalog, columns: Columns, generator: random.Random, ids: range) -> pa.Table:
    def generate_value(values: list[Any]) -> Any:
        value = generator.choice([*values, None])
        return value.bytes if isinstance(value, UUID) else value

    data = {"id": list(ids)} | {name: [generate_value(values) for _ in ids] for name, (_, values) in columns.items()}
    return pa.table(data, schema=iceberg.load_table("db.t").schema().as_arrow())


def insert_rows(server: Server, rows: pa.Table) -> None:
    body = io.BytesIO()
    pq.write_table(rows, body)
    server.insert("db.t", body.getvalue(), format="parquet")
    server.api("POST", "db.t", "flush")


def query_spark(spark: SparkSession, filters: list[Filter]) -> Answers:
    # Spark compares UUIDs as text and has Iceberg prune them as signed numbers, so its ranges depend on any writer's layout.
    filters = [f for f in filters if f.column != "c_uuid" or f.operator not in ("<", ">=")]
    selects = [f"SELECT {index} AS filter_index, id FROM db.t WHERE {f.format_sql('spark')}" for index, f in enumerate(filters)]
    rows = spark.sql(" UNION ALL ".join(selects)).collect()
    return {f: sorted(row.id for row in rows if row.filter_index == index) for index, f in enumerate(filters)}


def query_duckdb(duck: DuckDBPyConnection, filters: list[Filter]) -> Answers:
    return {
        f: [key for (key,) in duck.sql(f"SELECT id FROM rc.db.t WHERE {f.format_sql('duckdb')} ORDER BY id").fetchall()] for f in filters
    }


def query_pyiceberg(iceberg: Catalog, filters: list[Filter]) -> Answers:
    table = iceberg.load_table("db.t")
    # PyIceberg 0.12 cannot compare UUIDs. Its <> passes a null from a column that a file lacks, and no stored null.
    filters = [f for f in filters if (f.column != "c_uuid" or f.value is None) and (f.column, f.operator) != ("c_fixed", "<>")]
    return {f: sorted(table.scan(f.build_expression(), ("id",)).to_arrow()["id"].to_pylist()) for f in filters}


def find_differences(expected: dict[str, Answers], actual: dict[str, Answers]) -> list[str]:
    return [
        f"{engine}: {f}: lost {sorted(set(ids) - set(actual[engine][f]))}, gained {sorted(set(actual[engine][f]) - set(ids))}"
        for engine, answers in expected.items()
        for f, ids in answers.items()
        if ids != actual[engine][f]
    ]


def assert_compaction_keeps_answers(server: Server, expected: dict[str, Answers], query_all: Callable[[], dict[str, Answers]]) -> None:
    result = server.api("POST", "db.t", "compact")
    assert result["rewritten-files"] > 0 and result["skipped"] == []
    assert find_differences(expected, query_all()) == []


def test_filters_on_every_type(server: Server, spark: SparkSession, iceberg: Catalog, duck: DuckDBPyConnection) -> None:
    generator = random.Random(1)
    # DuckDB writes a fixed column as binary, and PyArrow writes booleans in an encoding that Spark cannot vectorize.
    first_columns = {name: column for name, column in COLUMNS.items() if name != "c_fixed"}
    create_table(iceberg, first_columns, {"write.delete.mode": "merge-on-read", VECTORIZATION: "false"})
    insert_rows(server, generate_rows(iceberg, first_columns, generator, range(30)))
    # Each engine writes one UUID, since Java misreads its own file, or any other engine's, that has both signs.
    duck.sql(f"INSERT INTO rc.db.t SELECT * REPLACE (id + 200 AS id) FROM rc.db.t WHERE c_uuid = '{UUIDS[0]}'")
    with iceberg.load_table("db.t").update_schema() as schema:
        schema.add_column("c_fixed", COLUMNS["c_fixed"][0])
    insert_rows(server, generate_rows(iceberg, COLUMNS, generator, range(30, 60)))
    spark.sql(f"INSERT INTO db.t SELECT id + 100, {', '.join(COLUMNS)} FROM db.t WHERE c_uuid = '{UUIDS[-1]}'")
    iceberg.load_table("db.t").append(
        generate_rows(iceberg, COLUMNS | {"c_uuid": (types.UUIDType(), UUIDS[2:3])}, generator, range(300, 310))
    )
    spark.sql("DELETE FROM db.t WHERE id % 10 = 3")
    filters = generate_filters(COLUMNS, generator)

    def query_all() -> dict[str, Answers]:
        return {"spark": query_spark(spark, filters), "duckdb": query_duckdb(duck, filters), "pyiceberg": query_pyiceberg(iceberg, filters)}

    expected = query_all()
    for f, ids in expected["spark"].items():
        if f.operator in ("=", "IS NULL"):
            assert ids and ids == expected["duckdb"][f] == expected["pyiceberg"].get(f, ids), f

    server.api("PUT", "db.t", "sort-order", {"order": "c_uuid, c_double"})
    server.set_properties("db.t", {"write.parquet.row-group-limit": "8", VECTORIZATION: None})
    assert_compaction_keeps_answers(server, expected, query_all)

    with iceberg.load_table("db.t").update_spec() as spec:
        spec.add_field("c_uuid", IdentityTransform())
        if SOAK:
            spec.add_field("c_int", TruncateTransform(1000))
            spec.add_field("c_timestamptz", DayTransform())
            spec.add_field("c_decimal38", BucketTransform(2))
    assert_compaction_keeps_answers(server, expected, query_all)


def test_filters_on_times(server: Server, iceberg: Catalog, duck: DuckDBPyConnection) -> None:
    generator = random.Random(2)
    create_table(iceberg, TIME_COLUMNS, {})
    insert_rows(server, generate_rows(iceberg, TIME_COLUMNS, generator, range(20)))
    iceberg.load_table("db.t").append(generate_rows(iceberg, TIME_COLUMNS, generator, range(20, 40)))
    filters = generate_filters(TIME_COLUMNS, generator)

    def query_all() -> dict[str, Answers]:
        return {"duckdb": query_duckdb(duck, filters), "pyiceberg": query_pyiceberg(iceberg, filters)}

    expected = query_all()
    assert any(expected["duckdb"].values())
    server.api("PUT", "db.t", "sort-order", {"order": "c_time DESC"})
    server.set_properties("db.t", {"write.parquet.row-group-limit": "8"})
    assert_compaction_keeps_answers(server, expected, query_all)
