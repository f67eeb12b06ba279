"""The same features through each interface and on each kind of storage, on small and very large inputs."""

import importlib.resources
import itertools
import json
import statistics
import subprocess
from collections.abc import Callable
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import pyarrow as pa

from bench import inputs
from bench.catalog import measure_rate
from bench.harness import Bench, Result, measure_medians, measure_seconds, upload_file
from integration.harness import clients
from integration.harness.object_stores import MinIO
from integration.harness.peers import ReferenceServer
from integration.harness.server import Server
from integration.harness.tools import build_server

ORDER = "uuid,ts"


def export_first_events(rows: int) -> Path:
    return inputs.export_query(f"events-{rows}.parquet", f"FROM '{inputs.generate_events()}' LIMIT {rows}")


def compare_command_line(bench: Bench, where: str, server: Server, minio: MinIO | None = None) -> None:
    """Each of our timings starts a new process. The peer is a DuckDB that is already running, and for look-ups its own command too."""
    script = bench.build_ducklake_script(minio or bench.create_directory())
    lake = bench.connect_ducklake(script)
    file, numbers = export_first_events(1_000_000), itertools.count()
    lookup = "uuid = 'USR-0031337'"

    def time_command(*arguments: str | Path) -> float:
        return measure_seconds(
            lambda: subprocess.run([build_server(), *arguments, "--server", server.url], check=True, capture_output=True)
        )

    def time_statement(sql: str) -> float:
        return measure_seconds(lambda: lake.execute(sql).fetchall())

    def time_peer_command(sql: str) -> float:
        program = str(importlib.resources.files("duckdb_cli") / "duckdb")
        return measure_seconds(lambda: subprocess.run([program, "-bail", "-c", script + sql], check=True, capture_output=True))

    def compare_once() -> list[float]:
        table = f"t{next(numbers)}"
        lake.execute(f"CREATE TABLE {table} AS FROM '{file}' LIMIT 0; ALTER TABLE {table} SET SORTED BY ({ORDER})")
        loads = [
            [time_command("load", f"a.{table}", file, "--create", "--sort", ORDER), time_statement(f"INSERT INTO {table} FROM '{file}'")]
            for _ in range(4)
        ]
        merges = [time_command("compact", f"a.{table}"), time_statement(f"CALL ducklake_merge_adjacent_files('lake', '{table}')")]
        reads = [time_command("query", f"a.{table}", "--where", lookup), time_statement(f"FROM {table} WHERE {lookup}")]
        return [*loads[-1], *merges, *reads, time_peer_command(f"FROM {table} WHERE {lookup}")]

    figures = [statistics.median(runs) for runs in zip(*(compare_once() for _ in range(3)), strict=True)]
    for i, work in enumerate(["load 1 M events", "compact 4 M events", "look up one user"]):
        bench.report(Result(f"Command line, {where}: {work}", figures[2 * i] * 1000, "ms", "DuckLake", figures[2 * i + 1] * 1000))
    bench.report(Result(f"Command line, {where}: look up one user", figures[4] * 1000, "ms", "the duckdb command", figures[6] * 1000))


def bench_command_line(bench: Bench) -> None:
    compare_command_line(bench, "SQLite", bench.server(sqlite=True))
    compare_command_line(bench, "Postgres", bench.server())
    minio = MinIO(bench.create_directory())
    bench.callback(minio.kill)
    compare_command_line(bench, "Postgres and S3", bench.server("--warehouse", minio.warehouse, env=minio.env), minio)


def bench_engines(bench: Bench) -> None:
    """The engines do most of this work themselves, whichever catalog they use."""
    reference = bench.enter_context(ReferenceServer(bench.create_directory(), bench.postgres.create_database(), for_tests=False))

    def build_steps(url: str) -> dict[str, Callable[[], object]]:
        catalog, spark, duck = clients.connect_pyiceberg(url), bench.spark(url), bench.enter_context(clients.attach_duckdb(url))
        rows = pa.table({"id": range(1000)})
        catalog.create_namespace("a")
        for name in ("python", "spark", "duck"):
            catalog.create_table(f"a.{name}", rows.schema)
        return {
            "PyIceberg: append": lambda: catalog.load_table("a.python").append(rows),
            "PyIceberg: look-up": lambda: catalog.load_table("a.python").scan("id = 7").to_arrow(),
            "Spark: append": lambda: spark.sql("INSERT INTO a.spark SELECT id FROM range(1000)"),
            "Spark: look-up": lambda: spark.sql("SELECT * FROM a.spark WHERE id = 7").collect(),
            "DuckDB: append": lambda: duck.execute("INSERT INTO rc.a.duck FROM range(1000)"),
            "DuckDB: look-up": lambda: duck.execute("FROM rc.a.duck WHERE id = 7").fetchall(),
        }

    ours, theirs = build_steps(bench.server().url), build_steps(reference.url)
    for work in ours:
        our_value, peer = measure_medians(partial(measure_seconds, ours[work]), partial(measure_seconds, theirs[work]), runs=21)
        bench.report(Result(work, our_value * 1000, "ms", "with the reference server", peer * 1000))


def bench_partitions(bench: Bench) -> None:
    server = bench.server("--memory-limit", "4GiB")
    lake, _ = bench.ducklake()
    file = inputs.export_query("partitions.parquet", f"SELECT *, (session_id % 10000)::INT AS part FROM '{export_first_events(1_000_000)}'")
    lake.execute(f"CREATE TABLE t AS FROM '{file}' LIMIT 0; ALTER TABLE t SET PARTITIONED BY (part); ALTER TABLE t SET SORTED BY ({ORDER})")
    ours = measure_seconds(lambda: upload_file(server, "a.t", file, f"format=parquet&create=true&sort={ORDER}&partition=part"))
    note = f"one run; {server.api('GET', 'a.t')['files']:,} files"
    theirs = measure_seconds(lambda: lake.execute(f"INSERT INTO t FROM '{file}'"))
    bench.report(Result("Sorted insert: 1 M events into 10,000 partitions", ours, "s", "DuckLake", theirs, note=note))


def bench_snapshots(bench: Bench) -> None:
    """The reference server registers our table, since making one itself would take it many minutes."""
    server = bench.server()
    reference = bench.enter_context(ReferenceServer(bench.create_directory(), bench.postgres.create_database(), for_tests=False))
    server.call("POST", "/v1/namespaces", json={"namespace": ["bench"]})
    measure_rate(server.url, None, "load --requests=1 --snapshots=10000")
    ((_, name),) = server.list_tables()
    path, numbers = f"/v1/namespaces/bench/tables/{name}", itertools.count()
    ours, theirs = (HTTPConnection(url.split("//")[1].rstrip("/")) for url in (server.url, reference.url))

    def send_request(connection: HTTPConnection, path: str, body: object = None) -> None:
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, {"Content-Type": "application/json"})
        response = connection.getresponse()
        if (content := response.read()) and response.status != 200:
            raise RuntimeError(content)

    def commit_snapshot(connection: HTTPConnection) -> None:
        send_request(
            connection, path, {"requirements": [], "updates": [{"action": "set-properties", "updates": {"n": str(next(numbers))}}]}
        )

    send_request(theirs, "/v1/namespaces", {"namespace": ["bench"]})
    send_request(
        theirs, "/v1/namespaces/bench/register", {"name": name, "metadata-location": server.call("GET", path)["metadata-location"]}
    )
    works: dict[str, Callable[[HTTPConnection], None]] = {
        "Load": lambda connection: send_request(connection, path),
        "Commit to": commit_snapshot,
    }
    for work, run in works.items():
        our_value, peer = measure_medians(
            partial(measure_seconds, partial(run, ours)), partial(measure_seconds, partial(run, theirs)), runs=31
        )
        bench.report(Result(f"{work} a table of 10,000 snapshots", our_value * 1000, "ms", "reference", peer * 1000))


def bench_tenfold(bench: Bench) -> None:
    """Both sides get 4 GiB, so both sort on disk."""
    server = bench.server("--memory-limit", "4GiB")
    lake, _ = bench.ducklake()
    later = "* EXCLUDE (copy) REPLACE (ts + to_days(30 * copy::INT) AS ts, session_id + copy AS session_id)"
    file = inputs.export_query("events-tenfold.parquet", f"SELECT {later} FROM '{inputs.generate_events()}', range(10) t(copy)")
    lake.execute(f"SET memory_limit = '4GiB'; SET temp_directory = '{bench.create_directory()}'")
    lake.execute(f"CREATE TABLE t AS FROM '{file}' LIMIT 0; ALTER TABLE t SET SORTED BY ({ORDER})")
    ours = measure_seconds(lambda: upload_file(server, "a.t", file, f"format=parquet&create=true&sort={ORDER}"))
    theirs = measure_seconds(lambda: lake.execute(f"INSERT INTO t FROM '{file}'"))
    note = f"one run; peak memory {server.read_peak_memory() >> 20:,} MiB"
    bench.report(Result("Sorted insert: 100 M events", ours, "s", "DuckLake", theirs, note=note))
