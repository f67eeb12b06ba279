"""GET T/rows and GET T/check on files that real engines wrote."""

import datetime as dt
import io
import math
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from integration.harness.server import check_response, format_table_path


def fetch_rows(server, table, format, **query):
    return check_response(server.request("GET", f"/api/v1/{format_table_path(table)}/rows", params={"format": format, **query})).content


def read_arrow(server, table, **query):
    found = pa.ipc.open_stream(fetch_rows(server, table, "arrow", **query)).read_all()
    found.validate(full=True)
    return found


def normalize_value(value):
    match value:
        case float():
            return "NaN" if math.isnan(value) else (value, math.copysign(1, value))
        case uuid.UUID():
            return value.bytes
        case dict():
            return {key: normalize_value(inner) for key, inner in value.items()}
        case list() | tuple():
            return [normalize_value(inner) for inner in value]
    return value


def sort_by_id(table):
    return sorted(normalize_value(table.to_pylist()), key=lambda row: row["id"])


def assert_sound(server, table, rows):
    report = server.api("GET", table, "check")
    assert (report["problems"], report["rows"], report["unread-files"]) == ([], rows, 0)


@pytest.mark.parametrize(("version", "pages"), [(2, "v1"), (3, "v2")])
def test_reads_what_spark_wrote_deleted_and_evolved(server, spark, version, pages):
    spark.sql("CREATE NAMESPACE a")
    spark.sql(f"""
        CREATE TABLE a.t USING iceberg PARTITIONED BY (part) TBLPROPERTIES (
            'format-version' = '{version}', 'write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read',
            'write.delete.granularity' = 'partition', 'write.parquet.page-version' = '{pages}', 'write.parquet.page-row-limit' = '100',
            'write.parquet.row-group-size-bytes' = '30000', 'write.parquet.bloom-filter-enabled.column.s' = 'true',
            'write.parquet.bloom-filter-enabled.column.n' = 'true', 'write.parquet.bloom-filter-enabled.column.big' = 'true')
        AS SELECT id, int(id % 2) part, if(id % 7 = 0, null, int(id * 3)) n, concat('s', id * 7919 % 3001) s, id % 3 = 0 flag,
            float(if(id % 50 = 0, double('NaN'), id / 4)) f, cast(id / 8 AS decimal(9, 3)) small, cast(-id * 1e20 AS decimal(38, 2)) big,
            date_add('1969-01-01', int(id)) d, timestamp_seconds(id * 1000 - 99999) ts, binary(string(id % 5)) b,
            if(id % 4 = 0, null, named_struct('x', int(id), 'tags', array_repeat(if(id % 5 = 0, null, 't'), int(id % 3)))) point,
            map(string(id % 3), array(named_struct('y', id))) m
        FROM range(3000)""")
    first = server.load_metadata("a.t")["current-snapshot-id"]
    for statement in [
        "DELETE FROM a.t WHERE id % 11 = 0",
        "UPDATE a.t SET s = 'changed' WHERE id % 13 = 0",
        "ALTER TABLE a.t ALTER COLUMN n TYPE bigint",
        "ALTER TABLE a.t ALTER COLUMN f TYPE double",
        "ALTER TABLE a.t RENAME COLUMN point.x TO z",
        "ALTER TABLE a.t ADD COLUMN point.extra string",
        "ALTER TABLE a.t DROP COLUMN b",
        "ALTER TABLE a.t ADD COLUMN b int",
        "INSERT INTO a.t (id, part, n, b) VALUES (5000, 1, 9000000000, 1)",
    ]:
        spark.sql(statement)
    lineage = ["_row_id", "_last_updated_sequence_number"] if version == 3 else []
    whole = spark.table("a.t").select("*", *lineage).toArrow()
    assert sort_by_id(read_arrow(server, "a.t", select=",".join(["*", *lineage]))) == sort_by_id(whole)
    assert sort_by_id(read_arrow(server, "a.t", **{"snapshot-id": first})) == sort_by_id(
        spark.sql(f"FROM a.t VERSION AS OF {first} SELECT *").toArrow()
    )
    filters = [
        "n IN (30, 33, 9000000000)",
        "s = 's1917' OR s = 'changed'",
        "big = -1700000000000000000000",
        "f > 740 AND part = 0",
        "point.z < 10 OR (point IS NULL AND id > 2990)",
        "d BETWEEN '1969-12-30' AND '1970-01-02' AND NOT flag",
        "b IS NOT NULL OR small = 0.125",
    ]
    expected = spark.sql(
        f"SELECT {', '.join(f'array_sort(collect_list(id) FILTER (WHERE {where}))' for where in filters)} FROM a.t"
    ).first()
    for where, ids in zip(filters, expected, strict=True):
        assert ids
        assert sorted(row["id"] for row in server.read_rows("a.t", where=where)) == ids, where
    assert_sound(server, "a.t", whole.num_rows)


def build_sample_table(rows):
    ids = range(rows)
    return pa.table(
        {
            "id": list(ids),
            "s": [None if i % 5 == 0 else f"é{i * 7919 % 1000}" for i in ids],
            "f": [[-0.0, math.nan, math.inf, None, i / 8][i % 5] for i in ids],
            "flag": [i % 3 == 0 for i in ids],
            "price": pa.array([Decimal(i - 500) / 100 for i in ids], pa.decimal128(12, 2)),
            "at": pa.array([(i - 500) * 10**11 + 1 for i in ids], pa.timestamp("us", "UTC")),
            "clock": [dt.time(i % 24, 0, 0, i) for i in ids],
            "tags": [None if i % 7 == 0 else [[i], None, []][: i % 4] for i in ids],
            "point": [None if i % 3 == 0 else {"x": i, "y": None if i % 2 else "y"} for i in ids],
            "m": pa.array([[("k", i), ("n", None)][: i % 3] for i in ids], pa.map_(pa.string(), pa.int64())),
        }
    )


def test_reads_what_pyiceberg_wrote_in_every_format(server, iceberg):
    rows = build_sample_table(1000)
    iceberg.create_namespace("a")
    table = iceberg.create_table("a.t", rows.schema, properties={"write.parquet.row-group-limit": "300"})
    table.append(rows)
    table.delete("id >= 990")
    expected = sort_by_id(rows.slice(0, 990))
    assert sort_by_id(read_arrow(server, "a.t")) == expected
    assert sort_by_id(pq.read_table(io.BytesIO(fetch_rows(server, "a.t", "parquet")))) == expected
    assert server.read_rows("a.t", where="id = 2") == [
        {
            "id": 2,
            "s": "é838",
            "f": "Infinity",
            "flag": False,
            "price": "-4.98",
            "at": "1968-06-03T14:40:00.000001+00:00",
            "clock": "02:00:00.000002",
            "tags": [[2], None],
            "point": {"x": 2, "y": "y"},
            "m": {"k": 2, "n": None},
        }
    ]
    assert pyarrow.csv.read_csv(io.BytesIO(fetch_rows(server, "a.t", "csv")))["at"].to_pylist() == [row["at"] for row in expected]
    for format in ["ndjson", "json", "csv", "arrow", "parquet"]:
        iceberg.create_table(f"a.{format}", rows.schema)
        server.insert(f"a.{format}", fetch_rows(server, "a.t", format), format)
        assert sort_by_id(read_arrow(server, f"a.{format}")) == expected, format
    assert_sound(server, "a.t", 990)


def test_reads_pyarrow_files_by_name_mapping(server, iceberg):
    deltas = {"id": "DELTA_BINARY_PACKED", "s": "DELTA_BYTE_ARRAY", "point.y": "DELTA_LENGTH_BYTE_ARRAY", "f": "BYTE_STREAM_SPLIT"}
    layouts = [
        {"compression": "snappy", "write_page_index": True, "write_page_checksum": True},
        {"compression": "gzip", "data_page_version": "2.0", "use_compliant_nested_type": True},
        {"compression": "brotli", "use_dictionary": False, "column_encoding": deltas | {"price": "DELTA_BYTE_ARRAY", "flag": "RLE"}},
        {"compression": "lz4", "dictionary_pagesize_limit": 200, "store_decimal_as_integer": True},
        {"compression": "none", "version": "1.0"},
    ]
    rows = build_sample_table(400 * len(layouts))
    iceberg.create_namespace("a")
    table = iceberg.create_table("a.t", rows.schema)
    paths = [f"{table.location()}/imported-{i}.parquet" for i in range(len(layouts))]
    for i, (path, layout) in enumerate(zip(paths, layouts, strict=True)):
        with table.io.new_output(path).create() as file:
            pq.write_table(rows.slice(400 * i, 400), file, row_group_size=250, data_page_size=300, write_batch_size=30, **layout)
    table.add_files(paths)
    table.update_schema().rename_column("s", "text").commit()
    expected = sort_by_id(rows.rename_columns({"s": "text"}))
    assert sort_by_id(read_arrow(server, "a.t")) == expected
    assert sort_by_id(read_arrow(server, "a.t", where="id IN (77, 333, 700, 1100, 1599, 1999)")) == [
        expected[i] for i in (77, 333, 700, 1100, 1599, 1999)
    ]
    assert_sound(server, "a.t", len(expected))


def test_reads_what_duckdb_wrote_and_deleted(server, duck):
    duck.execute("""
        CREATE SCHEMA rc.a;
        CREATE TABLE rc.a.t (id BIGINT, s TEXT, hash TEXT, u UUID, f DOUBLE, small DECIMAL(9, 3), big DECIMAL(30, 1), d DATE,
            ts TIMESTAMPTZ, list BIGINT[], point STRUCT(x BIGINT, y TEXT), m MAP(TEXT, BIGINT));
        INSERT INTO rc.a.t SELECT i AS id, 'u' || (i % 97) AS s, md5(i::TEXT) AS hash, md5(i::TEXT)::UUID AS u, i / 8 AS f,
            (i / 8)::DECIMAL(9, 3) AS small, (i * -1000)::DECIMAL(30, 1) AS big, DATE '1969-06-01' + (i % 999)::INT AS d,
            to_timestamp(i) AS ts, if(i % 3 = 0, NULL, [i, NULL]) AS list, {'x': i, 'y': if(i % 2 = 0, NULL, 'y')} AS point, MAP {'k': i} AS m
        FROM range(5000) r(i);
        DELETE FROM rc.a.t WHERE id % 10 = 1;
        UPDATE rc.a.t SET s = NULL WHERE id % 100 = 2""")
    columns = "* REPLACE (unhex(replace(u::TEXT, '-', '')) AS u)"
    for where in [
        "true",
        "s = 'u5' AND id > 2500",
        "s IS NULL",
        "u > 'ff000000-0000-0000-0000-000000000000'",
        "big >= -3000 OR small = 100",
    ]:
        expected = sort_by_id(duck.sql(f"SELECT {columns} FROM rc.a.t WHERE {where}").to_arrow_table())
        assert expected
        assert sort_by_id(read_arrow(server, "a.t", where=where)) == expected, where
    assert_sound(server, "a.t", 4500)
