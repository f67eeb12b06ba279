"""Other readers confirm the Parquet files that the server writes: rows, statistics, page indexes and bloom filters."""

import datetime
import io
import math
import random
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyiceberg.conversions import from_bytes

ROWS = 6000
EPOCH = datetime.datetime(1970, 1, 1)
NESTED = ("point", "tags", "scores")

# For each column, its type and its value for a number.
COLUMNS = {
    "flag": (pa.bool_(), lambda n: n % 2 == 0),
    "small": (pa.int32(), lambda n: n % 7 - 3),
    "big": (pa.int64(), lambda n: n << 40),
    "single": (pa.float32(), lambda n: n / 4),
    "ratio": (pa.float64(), lambda n: n / 8),
    "price": (pa.decimal128(9, 2), lambda n: Decimal(n).scaleb(-2)),
    "total": (pa.decimal128(18, 0), lambda n: Decimal(n * 10**12)),
    "huge": (pa.decimal128(28, 4), lambda n: Decimal(n * 10**20).scaleb(-4)),
    "day": (pa.date32(), lambda n: EPOCH.date() + datetime.timedelta(days=n)),
    "local": (pa.timestamp("us"), lambda n: EPOCH + datetime.timedelta(hours=n, microseconds=1)),
    "instant": (pa.timestamp("us", "UTC"), lambda n: EPOCH.replace(tzinfo=datetime.UTC) + datetime.timedelta(minutes=n)),
    "word": (pa.string(), lambda n: ["", "é", "zebra", "apple"][n % 4]),
    "text": (pa.string(), lambda n: f"{n + 5000:05} is a text longer than its bounds " + "é" * (n % 150)),
    "bytes": (pa.binary(), lambda n: bytes([n % 256, 0, 255])),
    "fixed": (pa.binary(4), lambda n: n.to_bytes(4, "big", signed=True)),
    "point": (pa.struct([("x", pa.int64()), ("label", pa.string())]), lambda n: {"x": n, "label": None if n % 3 else "p"}),
    "tags": (pa.list_(pa.list_(pa.string())), lambda n: [["a", None][: n % 3], None, [str(n)]][: n % 4]),
    "scores": (pa.map_(pa.string(), pa.float64()), lambda n: [("a", n / 2), ("b", None)][: n % 3]),
}


@pytest.fixture(scope="module")
def source():
    """Rows in order of id. Each column rises with id, so that pages can be skipped, and has single nulls and whole pages of them."""
    rng = random.Random(1)

    def generate_cell(value, row):
        return None if rng.random() < 0.1 or 1000 <= row < 1500 else value(row - ROWS // 2)

    columns = {name: pa.array([generate_cell(value, row) for row in range(ROWS)], kind) for name, (kind, value) in COLUMNS.items()}
    return pa.table({"id": pa.array(range(ROWS)), **columns})


def encode_parquet(table):
    sink = io.BytesIO()
    pq.write_table(table, sink)
    return sink.getvalue()


def list_data_files(server):
    return [str(path) for path in server.warehouse.rglob("*.parquet")]


def load_rows(server, rows, properties=None):
    """Inserts the rows, shuffled, into a.t sorted by id, and returns the files' paths."""
    server.insert("a.t", encode_parquet(rows.slice(0, 0)), "parquet", create=True, sort="id")
    layout = {"write.parquet.page-row-limit": "100", "write.parquet.row-group-limit": "2000", "restcatalog.inline.max-rows": "0"}
    server.set_properties("a.t", layout | (properties or {}))
    server.insert("a.t", encode_parquet(rows.take(random.Random(2).sample(range(len(rows)), len(rows)))), "parquet")
    return list_data_files(server)


@pytest.mark.parametrize("codec", ["zstd", "snappy", "gzip", "lz4", "brotli", "uncompressed"])
def test_pyarrow_and_duckdb_read_every_type(server, duck, source, codec):
    (path,) = load_rows(server, source, {"write.parquet.compression-codec": codec})
    assert pq.ParquetFile(path).metadata.row_group(0).column(0).compression == codec.upper()
    assert pq.read_table(path, page_checksum_verification=True).to_pylist() == source.to_pylist()
    assert duck.sql("FROM rc.a.t ORDER BY id").to_arrow_table().to_pylist() == source.to_pylist()


def test_footer_and_manifest_statistics_are_exact(server, iceberg, source):
    (path,) = load_rows(server, source, {"write.metadata.metrics.default": "full"})
    file = pq.ParquetFile(path)
    starts = []
    for number in range(file.num_row_groups):
        group, rows = file.metadata.row_group(number), file.read_row_group(number)
        assert group.sorting_columns == (pq.SortingColumn(0, descending=False, nulls_first=True),)
        starts.append(group.column(0).data_page_offset)
        for position, name in enumerate(name for name in source.column_names if name not in NESTED):
            chunk, bounds = group.column(position), pc.min_max(rows[name]).as_py()
            assert chunk.has_column_index and chunk.has_offset_index
            assert (chunk.statistics.min, chunk.statistics.max) == (bounds["min"], bounds["max"]), name
            assert chunk.statistics.null_count == rows[name].null_count

    table = iceberg.load_table("a.t")
    (entry,) = [task.file for task in table.scan().plan_files()]
    assert len(starts) >= 3 and entry.split_offsets == starts
    for field in table.schema().fields:
        assert file.schema_arrow.field(field.name).metadata[b"PARQUET:field_id"] == str(field.field_id).encode()
        if field.name in NESTED:
            continue
        column = source[field.name]
        if pa.types.is_temporal(column.type):
            column = column.cast(pa.int32() if field.name == "day" else pa.int64())
        recorded = [from_bytes(field.field_type, bounds[field.field_id]) for bounds in (entry.lower_bounds, entry.upper_bounds)]
        assert recorded == [pc.min(column).as_py(), pc.max(column).as_py()], field.name
        assert (entry.value_counts[field.field_id], entry.null_value_counts[field.field_id]) == (ROWS, column.null_count)


def test_duckdb_uses_the_bloom_filters(server, duck, source):
    probes = {"big": (7 << 40, 7), "word": ("zebra", "mango"), "text": (COLUMNS["text"][1](7), "absent")}
    (path,) = load_rows(server, source, {f"write.parquet.bloom-filter-enabled.column.{name}": "true" for name in probes})
    excluded = "SELECT bool_and(bloom_filter_excludes) FROM parquet_bloom_probe(?, ?, ?)"
    for name, (present, absent) in probes.items():
        assert present in source[name].to_pylist()
        assert duck.execute(excluded, [path, name, present]).fetchone() == (False,)
        assert duck.execute(excluded, [path, name, absent]).fetchone() == (True,)


def test_statistics_never_hide_nan_or_a_signed_zero(server, duck):
    values = [1.0, math.nan, -0.0, 2.0] + [0.0] * 4000
    (path,) = load_rows(server, pa.table({"id": range(len(values)), "x": values}))
    for where, expected in {"x > 100": 1, "x = 'NaN'::DOUBLE": 1, "x = 0": 4001, "x != 0": 3}.items():
        assert duck.execute(f"SELECT count(*) FROM read_parquet(?) WHERE {where}", [path]).fetchone() == (expected,), where


def test_times_uuids_and_nanoseconds(server, duck):
    ids = [uuid.UUID(int=(n * 41 % 256) << 120) for n in range(300)]
    rows = pa.table(
        {
            "id": range(300),
            "clock": pa.array(range(0, 300 * 10**8, 10**8), pa.time64("us")),
            "key": pa.array([value.bytes for value in ids], pa.uuid()),
            "moment": pa.array(range(-150, 150), pa.timestamp("ns")),
        }
    )
    server.insert("a.t", encode_parquet(rows), "parquet", create=True, sort="id", format_version=3)
    server.api("POST", "a.t", "flush")
    (path,) = list_data_files(server)
    assert pq.read_table(path).equals(rows)
    assert duck.execute("SELECT count(*) FROM read_parquet(?) WHERE key = ?", [path, ids[5]]).fetchone() == (ids.count(ids[5]),)


def test_spark_reads_every_type_and_skips_pages_by_the_index(server, spark, source):
    (path,) = load_rows(server, source, {"write.parquet.bloom-filter-enabled.column.text": "true"})
    flat = [name for name in source.column_names if name not in NESTED]
    assert spark.sql("SELECT * FROM a.t ORDER BY id").toArrow().cast(source.schema).to_pylist() == source.to_pylist()
    vectorised = spark.sql(f"SELECT {', '.join(flat)} FROM a.t ORDER BY id").toArrow()
    assert vectorised.to_pylist() == source.select(flat).to_pylist()

    # Spark's own Parquet source filters pages by the column index, and finds them by the offset index.
    spark.read.parquet(path).createOrReplaceTempView("file")
    text = next(value for value in source["text"].to_pylist()[4321:] if value)
    for where, condition in {
        "big >= 2900L * 1099511627776": pc.field("big") >= 2900 << 40,
        "huge < -2950E16BD": pc.field("huge") < pa.scalar(Decimal(-2950 * 10**16), pa.decimal128(28, 4)),
        f"text = '{text}'": pc.field("text") == text,
        "ratio IS NULL AND id BETWEEN 950 AND 1050": pc.field("ratio").is_null() & (pc.field("id") >= 950) & (pc.field("id") <= 1050),
    }.items():
        frame, expected = spark.sql(f"SELECT id, text, tags FROM file WHERE {where}"), source.filter(condition)
        assert [row.asDict() for row in frame.collect()] == expected.select(["id", "text", "tags"]).to_pylist()
        scan = frame._jdf.queryExecution().executedPlan().collectLeaves().head()
        assert 0 < len(expected) <= scan.metrics().apply("numOutputRows").value() <= 300, where
