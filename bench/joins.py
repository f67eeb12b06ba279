"""Join plans on TPC-H, with lineitem sorted by l_shipdate in about 100 files and indexed on l_orderkey."""

import functools
import os
import re
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from bench import inputs
from bench.harness import Bench, Result, measure_medians, measure_seconds, sum_file_sizes, upload_file
from examples import spark_join_filter
from integration.harness.clients import attach_duckdb, connect_pyiceberg
from integration.harness.server import Server, check_response
from integration.harness.spark_metrics import measure_shuffle_bytes

LINEITEM_FILE_BYTES = 1_400_000


@dataclass
class Join:
    """The join with lineitem of one TPC-H query, and that query's filters on both sides."""

    name: str
    build: str
    build_key: str
    build_where: str
    probe_key: str
    probe_where: str

    def plan(self, server: Server) -> Any:
        def build_side(table: str, key: str, where: str) -> dict[str, Any]:
            return {"table": {"namespace": ["tpch"], "name": table}, "key": key, "where": where}

        build, probe = build_side(self.build, self.build_key, self.build_where), build_side("lineitem", self.probe_key, self.probe_where)
        return server.call("POST", "/api/v1/join-plans", json={"join": "inner", "build": build, "probe": probe})

    def sql(self, probe: str) -> str:
        return f"""SELECT count(*), sum(l_extendedprice * (1 - l_discount)) FROM {probe} JOIN rc.tpch.{self.build}
            ON {self.probe_key} = {self.build_key} WHERE {self.build_where} AND {self.probe_where or "true"}"""


def build_date_filter(start: str, end: str) -> tuple[str, str, str, str]:
    return "orders", "o_orderkey", f"o_orderdate >= '{start}' AND o_orderdate < '{end}'", "l_orderkey"


JOINS = [
    Join("Q10", *build_date_filter("1993-10-01", "1994-01-01"), "l_returnflag = 'R'"),
    Join("Q3", *build_date_filter("1992-01-01", "1995-03-15"), "l_shipdate > '1995-03-15'"),
    Join("Q5", *build_date_filter("1994-01-01", "1995-01-01"), ""),
    Join("Q17", "part", "p_partkey", "p_brand = 'Brand#23' AND p_container = 'MED BOX'", "l_partkey", ""),
]


def start_loaded_server(bench: Bench) -> Server:
    server = bench.server("--memory-limit", "4GiB")
    for table in ["orders", "part"]:
        upload_file(server, f"tpch.{table}", inputs.generate_tpch_table(table), "create=true&format=parquet")
    properties = {"write.target-file-size-bytes": str(LINEITEM_FILE_BYTES), "restcatalog.index.columns": "l_orderkey"}
    connect_pyiceberg(server.url).create_table(
        "tpch.lineitem", pq.read_schema(inputs.generate_tpch_table("lineitem")), properties=properties
    )
    server.api("PUT", "tpch.lineitem", "sort-order", {"order": "l_shipdate"})
    upload_file(server, "tpch.lineitem", inputs.generate_tpch_table("lineitem"), "format=parquet")
    return server


def get_plan_table(plan: Any) -> str:
    return f"rc.tpch.{plan['table']['name']}"


def bench_plans(bench: Bench) -> None:
    server = start_loaded_server(bench)
    directory = Path(server.load_metadata("tpch.lineitem")["location"].removeprefix("file://"))
    share = 100 * sum_file_sizes(directory, "*.keys") / sum_file_sizes(directory)
    bench.report(
        Result("Key index size, of lineitem's data", share, "%", target="5%", note=f"{len(server.list_files('tpch.lineitem'))} files")
    )
    duck = bench.enter_context(attach_duckdb(server.url))
    for join in JOINS:
        plan, first = join.plan(server), join is JOINS[0]
        seconds = statistics.median(measure_seconds(functools.partial(join.plan, server)) for _ in range(9))
        response = server.request("GET", f"/api/v1/join-plans/{plan['id']}/rows", params={"select": join.probe_key, "format": "arrow"})
        passed = pa.ipc.open_stream(check_response(response).content).read_all().num_rows
        ((probed,),) = duck.sql(f"SELECT count(*) FROM rc.tpch.lineitem WHERE {join.probe_where or 'true'}").fetchall()
        ((matched, _),) = duck.sql(join.sql("rc.tpch.lineitem")).fetchall()
        best = f"of {probed:,}; {100 - 100 * matched / probed:.1f}% have no match"
        bench.report(Result(f"{join.name}: probe rows dropped", 100 - 100 * passed / probed, "%", target="91%" * first, note=best))
        bench.report(Result(f"{join.name}: files read", plan["files-after"], "files", "no plan", plan["files-before"], "12" * first))
        bench.report(
            Result(f"{join.name}: making the plan", 1000 * seconds, "ms", target="100 ms" * first, note=f"{plan['build-keys']:,} keys")
        )


def compare_queries(
    bench: Bench, work: str, ours: Callable[[], object], plain: Callable[[], object], read: Callable[[Callable[[], object]], int]
) -> None:
    if ours() != plain():
        raise RuntimeError(f"{work}: the plan changed the answer")
    seconds = measure_medians(lambda: measure_seconds(ours), lambda: measure_seconds(plain))
    bench.report(Result(f"{work}, planning included", seconds[0], "s", "no plan", seconds[1]))
    bench.report(Result(f"{work}, bytes read", read(ours) / 1e6, "MB", "no plan", read(plain) / 1e6))


def compare_joins(
    bench: Bench, engine: str, server: Server, run: Callable[[str], object], read: Callable[[Callable[[], object]], int]
) -> None:
    def run_with_plan(join: Join) -> object:
        return run(join.sql(get_plan_table(join.plan(server))))

    for join in JOINS:
        compare_queries(
            bench,
            f"{join.name} in {engine}",
            functools.partial(run_with_plan, join),
            functools.partial(run, join.sql("rc.tpch.lineitem")),
            read,
        )


def measure_bytes_read(process: int, work: Callable[[], object]) -> int:
    def read_io_counter() -> int:
        return int(Path(f"/proc/{process}/io").read_text().split()[1])

    before = read_io_counter()
    work()
    return read_io_counter() - before


def bench_duckdb(bench: Bench) -> None:
    server = start_loaded_server(bench)
    duck = bench.enter_context(attach_duckdb(server.url))
    duck.execute("SET enable_external_file_cache = false")
    compare_joins(bench, "DuckDB", server, lambda sql: duck.sql(sql).fetchall(), functools.partial(measure_bytes_read, os.getpid()))


def bench_spark(bench: Bench) -> None:
    server = start_loaded_server(bench)
    spark = bench.spark(server.url)
    jvm: Any = spark._jvm
    # Spark's own count of input bytes misses what other threads read.
    compare_joins(
        bench,
        "Spark",
        server,
        lambda sql: spark.sql(sql).collect(),
        functools.partial(measure_bytes_read, jvm.ProcessHandle.current().pid()),
    )
    report_recipe(bench, server, spark)


def report_recipe(bench: Bench, server: Server, spark: SparkSession) -> None:
    """Broadcasting is off, as it would be for a build side of a realistic size."""
    spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    join = JOINS[0]
    blob = check_response(server.request("GET", f"/api/v1/join-plans/{join.plan(server)['id']}/filter")).content
    probe = spark.table("tpch.lineitem").filter(join.probe_where)
    spark_join_filter.keep_matching(probe, join.probe_key, blob).createOrReplaceTempView("passing")

    def run_filtered() -> object:
        return spark.sql(join.sql("passing")).collect()

    def run_unfiltered() -> object:
        return spark.sql(join.sql("rc.tpch.lineitem")).collect()

    shuffled = [measure_shuffle_bytes(spark, work) / 1e6 for work in (run_filtered, run_unfiltered)]
    bench.report(Result("Q10 in Spark with the broadcast filter, bytes shuffled", shuffled[0], "MB", "no filter", shuffled[1]))
    seconds = measure_medians(lambda: measure_seconds(run_filtered), lambda: measure_seconds(run_unfiltered))
    bench.report(Result("Q10 in Spark with the broadcast filter", seconds[0], "s", "no filter", seconds[1]))


def bench_filter(bench: Bench) -> None:
    command = ["go", "test", "./runtimefilter", "-run", "^$", "-bench", "Filter", "-cpu", "1"]
    output = subprocess.run(command, cwd=Path(__file__).parents[1], check=True, capture_output=True, text=True).stdout
    for step, rate in re.findall(r"BenchmarkFilter/(\w+).*\s(\d+) keys/s", output):
        bench.report(Result(f"Join filter {step}, a million integer keys, one core", int(rate) / 1e6, "M keys/s", target="50 M keys/s"))
