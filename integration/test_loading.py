"""Rows that arrive over HTTP, as stock clients see them."""

import contextlib
import datetime as dt
import gzip
import io
import itertools
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests

from integration.harness import clients
from integration.harness.server import format_table_path
from integration.harness.tools import wait_until


def encode_arrow_stream(table, **options):
    out = io.BytesIO()
    with pa.ipc.new_stream(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return out.getvalue()


def encode_parquet(table):
    out = io.BytesIO()
    pq.write_table(table, out)
    return out.getvalue()


def build_events_csv(numbers):
    return "uuid,event_nm,ts\n" + "".join(f"USR-{n * 7 % 15:03},click,10:{n:02}:00\n" for n in numbers)


@pytest.mark.both_stores
def test_walk_through(server, iceberg):
    server.insert("demo.events", build_events_csv([]), create=True, types="uuid:string,event_nm:string,ts:time")
    server.api("PUT", "demo.events", "sort-order", {"order": "uuid, ts"})
    assert server.insert("demo.events", build_events_csv(range(10))) == {"rows": 10, "inlined": True}
    assert server.list_files("demo.events") == []
    assert len(server.read_rows("demo.events")) == 10

    server.api("POST", "demo.events", "flush")
    (first,) = server.list_files("demo.events")
    assert first["bounds"]["uuid"] == {"lower": "USR-000", "upper": "USR-014"}
    assert first["bounds"]["ts"] == {"lower": "10:00:00", "upper": "10:09:00"}

    server.set_properties("demo.events", {"restcatalog.sort-on-insert": "false"})
    server.insert("demo.events", build_events_csv(range(10, 15)))
    assert iceberg.load_table("demo.events").scan().to_arrow().num_rows == 15
    (second,) = (file for file in server.list_files("demo.events") if file != first)
    users = pq.read_table(second["path"])["uuid"].to_pylist()
    assert (users, second["sort-order-id"]) == (["USR-001", "USR-002", "USR-008", "USR-009", "USR-010"], 1)

    data = Path(first["path"].removeprefix("file://")).parent
    server.api("POST", "demo.events", "checkpoint")
    assert (len(server.list_files("demo.events")), len(list(data.glob("*.parquet")))) == (1, 3)
    for call in ("expire", "cleanup"):
        server.api("POST", "demo.events", call, older_than="0s")
    assert len(list(data.glob("*.parquet"))) == 1


def test_sort_on_insert_off_keeps_the_upload_order(server):
    server.insert("a.t", "k\n", create=True, types="k:long", sort="k")
    server.set_properties("a.t", {"restcatalog.sort-on-insert": "false"})
    keys = list(range(2000, 0, -1))
    server.insert("a.t", "k\n" + "\n".join(map(str, keys)))
    (file,) = server.list_files("a.t")
    assert not file.get("sort-order-id")
    assert pq.read_table(file["path"])["k"].to_pylist() == keys


TYPED = pa.table(
    {
        "id": [1, 2],
        "flag": [True, None],
        "small": pa.array([-3, None], pa.int16()),
        "ratio": pa.array([0.5, None], pa.float32()),
        "price": pa.array([Decimal("-12.30"), None], pa.decimal128(9, 2)),
        "day": [dt.date(1969, 12, 31), None],
        "at": pa.array([dt.datetime(2026, 1, 2, 3, 4, 5, 6, dt.UTC), None], pa.timestamp("ns", "UTC")),
        "local": pa.array([dt.datetime(2026, 1, 2, 3, 4, 5), None], pa.timestamp("ms")),
        "name": pa.array(['é"\n', None], pa.large_string()),
        "kind": pa.array(["x", None]).dictionary_encode(),
        "blob": [b"\x00\xff", None],
        "point": [{"x": 1, "tags": ["a", None]}, None],
        "counts": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int64())),
    }
)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_format_and_type_reaches_every_client(server, iceberg, duck, spark, version):
    server.insert(
        "a.t", encode_parquet(TYPED), "parquet", create=True, sort="id", partition="day(at), bucket(4, name)", format_version=version
    )
    server.insert("a.t", encode_arrow_stream(TYPED, compression="zstd"), "arrow")
    first_two = "a.first"
    server.insert(first_two, encode_arrow_stream(TYPED), "arrow", create=True)
    server.set_properties("a.t", {"restcatalog.inline.max-rows": "0"})
    for format in ["csv", "ndjson", "json", "parquet", "arrow"]:
        exported = server.request("GET", f"/api/v1/{format_table_path(first_two)}/rows", params={"format": format}).content
        assert server.insert("a.t", gzip.compress(exported), format) == {"rows": 2, "inlined": False}

    expected = [row for row in TYPED.to_pylist() for _ in range(7)]
    assert iceberg.load_table("a.t").scan().to_arrow().sort_by("id").to_pylist() == expected
    assert duck.sql("FROM rc.a.t ORDER BY id").to_arrow_table().to_pylist() == expected
    assert spark.sql("SELECT * FROM a.t ORDER BY id").toArrow().to_pylist() == expected


def test_uuid_time_and_fixed(server, iceberg, duck):
    key = uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")
    server.insert("a.t", f"key,clock,code\n{key},23:59:59.999999,00ff\n", create=True, types="key:uuid,clock:time,code:fixed[2]")
    expected = (key, dt.time(23, 59, 59, 999999), b"\x00\xff")
    assert duck.sql("FROM rc.a.t").fetchall() == [expected]
    table = iceberg.load_table("a.t").scan().to_arrow()
    assert tuple(table.to_pylist()[0].values()) == expected
    server.insert("a.t", encode_arrow_stream(table), "arrow")
    assert duck.sql("FROM rc.a.t").fetchall() == [expected] * 2


def test_duckdb_sees_the_rows_that_its_own_load_flushes(server, duck):
    for count in range(1, 6):
        server.insert("a.t", f"k\n{count}\n", create=True)
        assert duck.sql("SELECT count(*) FROM rc.a.t").fetchall() == [(count,)]


def test_thousands_of_partitions_in_one_upload(server, duck):
    server.insert("a.t", "k,v\n" + "".join(f"{n % 2000},{n}\n" for n in range(6000)), create=True, partition="k", sort="v DESC")
    assert len(server.list_files("a.t")) == 2000
    assert duck.sql("SELECT v FROM rc.a.t WHERE k = 7").fetchall() == [(4007,), (2007,), (7,)]


def test_engines_append_under_steady_inserts_and_a_polling_reader(server, iceberg, duck, spark):
    server.insert("a.t", "source,n\nhttp,0\n", create=True)
    stop = threading.Event()

    def repeat_step(step):
        for number in itertools.count(1):
            step(number)
            if stop.wait(0.05):
                return number

    with ThreadPoolExecutor() as pool:
        inserts = pool.submit(repeat_step, lambda n: server.insert("a.t", f"source,n\nhttp,{n}\n"))
        polls = pool.submit(repeat_step, lambda _: server.load_metadata("a.t"))
        try:
            for n in range(3):
                stale = iceberg.load_table("a.t")
                spark.sql(f"INSERT INTO a.t VALUES ('spark', {n})")
                duck.execute(f"INSERT INTO rc.a.t VALUES ('duckdb', {n})")
                stale.refresh()
                wait_until(
                    lambda table=stale: server.load_metadata("a.t")["current-snapshot-id"] != table.metadata.current_snapshot_id, "a flush"
                )
                stale.append(pa.table({"source": ["pyiceberg"], "n": [n]}))
        finally:
            stop.set()
    polls.result()
    counts = duck.sql("SELECT source, count(*) FROM rc.a.t GROUP BY ALL").fetchall()
    assert dict(counts) == {"http": inserts.result() + 1, "spark": 3, "duckdb": 3, "pyiceberg": 3}


@pytest.mark.both_stores
def test_retries_across_a_crash_insert_once(server):
    server.insert("a.t", "k\n", create=True, types="k:long", sort="k")
    server.set_properties("a.t", {"restcatalog.inline.max-rows": "1"})
    answered = []

    def send_insert(number):
        body = "k\n" + f"{number}\n" * (1 + number % 2)
        path = f"/api/v1/{format_table_path('a.t')}/rows?format=csv"
        server.call("POST", path, data=body, headers={"Idempotency-Key": f"batch {number}"})
        answered.append(number)

    def send_until_killed(number):
        with contextlib.suppress(requests.RequestException):
            send_insert(number)

    with ThreadPoolExecutor(4) as pool:
        sent = pool.map(send_until_killed, range(80))
        wait_until(lambda: len(answered) >= 10, "some inserts")
        server.kill()
        list(sent)
    server.start()
    assert set(answered) <= {row["k"] for row in server.read_rows("a.t")}
    for number in range(80):
        send_insert(number)
    assert sorted(row["k"] for row in server.read_rows("a.t")) == [n for n in range(80) for _ in range(1 + n % 2)]


def test_upload_larger_than_the_memory_limit(start_server, tmp_path):
    limit, rows, file = 192 << 20, 4_000_000, tmp_path / "large.csv"
    clients.connect_duckdb().execute(
        f"COPY (SELECT md5(i::VARCHAR) AS key, i, md5((-i)::VARCHAR) AS note FROM range({rows}) t(i)) TO '{file}'"
    )
    assert file.stat().st_size > 1.4 * limit
    server = start_server("--memory-limit", str(limit))
    assert server.insert("a.t", file, create=True, sort="key")["rows"] == rows
    file.unlink()
    assert server.read_peak_memory() < limit
    assert list((server.data_dir / "tmp").iterdir()) == []
    (written,) = server.list_files("a.t")
    with clients.connect_duckdb() as duck:
        query = f"SELECT sum(i), count_if(key < earlier) FROM (SELECT i, key, lag(key) OVER () AS earlier FROM '{written['path']}')"
        assert duck.sql(query).fetchall() == [(rows * (rows - 1) // 2, 0)]


def test_an_arrow_stream_of_one_row_batches_stays_within_the_memory_limit(start_server, tmp_path):
    limit, file = 192 << 20, tmp_path / "rows.arrow"
    rows = pa.table({"key": range(15_000)} | {f"c{i}": ["x"] * 15_000 for i in range(30)})
    with pa.ipc.new_stream(file, rows.schema) as stream:
        stream.write_table(rows, max_chunksize=1)
    server = start_server("--memory-limit", str(limit))
    server.insert("a.t", file, "arrow", create=True, sort="key")
    assert server.read_peak_memory() < limit
    assert [row["key"] for row in server.read_rows("a.t", select="key")] == list(range(15_000))


def test_a_parquet_page_past_the_memory_limit_is_refused(start_server, tmp_path):
    limit, file = 128 << 20, tmp_path / "one page.parquet"
    rows = pa.table({"text": ["x" * 10_000] * 8000})
    pq.write_table(rows, file, use_dictionary=False, data_page_size=1 << 30, write_batch_size=8000, compression="zstd")
    server = start_server("--memory-limit", str(limit))
    with pytest.raises(AssertionError, match="413.*--memory-limit"):
        server.insert("a.t", file, "parquet", create=True)
    assert server.read_peak_memory() < limit
    pq.write_table(rows, file, use_dictionary=False, write_batch_size=10, compression="zstd")
    assert server.insert("a.t", file, "parquet", create=True)["rows"] == 8000
    assert server.read_peak_memory() < limit
