"""Loads a year of real flights with curl, compacts them, and has each stock client skip files."""

import json
import subprocess
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from integration.harness import clients, flights

TABLE = "/api/v1/namespaces/nyc/tables/flights"


@pytest.fixture(scope="module")
def months(tmp_path_factory):
    return flights.write_monthly_files(tmp_path_factory.mktemp("flights"))


def run_curl(server, path, *arguments):
    done = subprocess.run(
        ["curl", "-sS", "-w", "\n%{http_code}", *arguments, server.url + path], check=True, capture_output=True, text=True
    )
    body, _, status = done.stdout.rpartition("\n")
    return int(status), json.loads(body)


def post_csv(server, file):
    query = "create=true&sort=tailnum,time_hour&null=NA"
    return run_curl(server, f"{TABLE}/rows?{query}", "-H", "Content-Type: text/csv", "--data-binary", f"@{file}")


def count_files_for_plane(server):
    """The number of files that the server plans for one tail number, and the rows that PyIceberg then reads."""
    scan = clients.connect_pyiceberg(server.url, {"scan-planning-mode": "server"}).load_table("nyc.flights").scan("tailnum = 'N14228'")
    return len(list(scan.plan_files())), scan.to_arrow().sort_by([("time_hour", "ascending"), ("flight", "ascending")]).to_pylist()


def assert_sorted_iceberg_files(server):
    metadata = server.load_metadata("nyc.flights")
    field_ids = {field["name"]: field["id"] for field in metadata["schemas"][-1]["fields"]}
    for file in server.list_files("nyc.flights"):
        assert file["sort-order-id"] == metadata["default-sort-order-id"] != 0
        parquet = pq.ParquetFile(file["path"].removeprefix("file://"))
        assert {field.name: int(field.metadata[b"PARQUET:field_id"]) for field in parquet.schema_arrow} == field_ids
        chunks = parquet.metadata.row_group(0).to_dict()["columns"]
        assert all(chunk["compression"] == "ZSTD" and chunk["is_stats_set"] for chunk in chunks)
        keys = [(row["tailnum"] or "", row["time_hour"]) for row in parquet.read(["tailnum", "time_hour"]).to_pylist()]
        assert keys == sorted(keys)


@pytest.mark.both_stores
def test_main_job(server, months, spark, duck, iceberg, tmp_path):
    assert "curl" in server.read_log()

    responses = [post_csv(server, month) for month in months]
    assert [status for status, _ in responses] == [200] * 12, responses
    assert sum(response["rows"] for _, response in responses) == flights.ROWS
    assert len(server.load_metadata("nyc.flights")["snapshots"]) == 12
    assert_sorted_iceberg_files(server)
    planned_before, rows_before = count_files_for_plane(server)
    assert (planned_before, len(rows_before)) == (12, 111)

    assert run_curl(server, f"{TABLE}/properties", "-X", "PATCH", "-d", '{"write.target-file-size-bytes": "1048576"}')[0] == 200
    assert run_curl(server, f"{TABLE}/compact", "-X", "POST")[0] == 200
    assert_sorted_iceberg_files(server)
    ranges = sorted((file["bounds"]["tailnum"]["lower"], file["bounds"]["tailnum"]["upper"]) for file in server.list_files("nyc.flights"))
    assert len(ranges) > 2
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(ranges))
    planned_after, rows_after = count_files_for_plane(server)
    assert planned_after == (2 if sum("N14228" in bounds for bounds in ranges) == 2 else 1)
    assert rows_after == rows_before

    totals = "SELECT count(*), sum(distance) FROM rc.nyc.flights"
    assert tuple(spark.sql(totals).first()) == duck.execute(totals).fetchone() == (flights.ROWS, flights.DISTANCE)

    rows = pa.table({"id": [1, 2]})
    iceberg.create_table("nyc.from_python", rows.schema).append(rows)
    spark.sql("CREATE TABLE nyc.from_spark (id bigint) USING iceberg")
    spark.sql("INSERT INTO nyc.from_spark VALUES (1), (2)")
    for table in ["nyc.from_python", "nyc.from_spark"]:
        assert sorted(row["id"] for row in server.read_rows(table)) == [1, 2]

    assert 'restcatalog_http_requests_total{operation="insert_rows",status="200"} 12' in server.request("GET", "/metrics").text

    before = server.load_metadata("nyc.flights"), sorted(server.warehouse.rglob("*"))
    broken = tmp_path / "broken.csv"
    broken.write_text(months[0].read_text() + "2013,1,1,late" + ",1" * 14 + ",2013-01-01T10:00:00Z\n")
    for (status, response), causes in [
        (post_csv(server, broken), ["dep_time", "late", "27006"]),
        (run_curl(server, "/v1/namespaces/nyc/tables/flights", "-d", '{"updates": ['), ["JSON"]),
    ]:
        assert status == response["error"]["code"] == 400
        assert response["error"]["type"] and all(cause in response["error"]["message"] for cause in causes), response
    assert (server.load_metadata("nyc.flights"), sorted(server.warehouse.rglob("*"))) == before
