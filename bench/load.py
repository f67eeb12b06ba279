"""Sorted inserts of Parquet files, from the start of the upload to the durable commit, beside DuckLake."""

import itertools
from pathlib import Path

from bench import inputs
from bench.harness import Bench, Result, get_cached_input, measure_medians, measure_seconds, sum_file_sizes, upload_file
from integration.harness import flights
from integration.harness.clients import connect_duckdb
from integration.harness.server import Server


def compare_loads(bench: Bench, server: Server, work: str, file: Path, order: str, target: str = "1.5×") -> None:
    """Loads the file into a new sorted table on each side, several times after a warm-up."""
    lake, lake_data = bench.ducklake()
    rows = lake.execute(f"SELECT count(*) FROM '{file}'").fetchall()[0][0]
    tables = (f"{file.stem}_{number}" for number in itertools.count())
    sizes: dict[str, int] = {}

    def time_server() -> float:
        table = f"load.{next(tables)}"
        seconds = measure_seconds(lambda: upload_file(server, table, file, f"format=parquet&create=true&sort={order.replace(' ', '')}"))
        if server.api("GET", table)["rows"] != rows:
            raise RuntimeError(f"{work}: the table does not hold the file's {rows} rows")
        sizes["ours"] = sum_file_sizes(server.warehouse)
        remove_data_files(server.warehouse)
        return seconds

    def time_peer() -> float:
        table = next(tables)
        lake.execute(f"CREATE TABLE {table} AS FROM '{file}' LIMIT 0; ALTER TABLE {table} SET SORTED BY ({order})")
        seconds = measure_seconds(lambda: lake.execute(f"INSERT INTO {table} FROM '{file}'"))
        sizes["theirs"] = sum_file_sizes(lake_data)
        remove_data_files(lake_data)
        return seconds

    measure_medians(time_server, time_peer, runs=1)
    our_seconds, their_seconds = measure_medians(time_server, time_peer)
    lake.close()
    note = f"{sizes['ours'] / 1e6:.1f} MB of files, {sizes['ours'] / sizes['theirs'] - 1:+.0%}"
    bench.report(Result(f"Sorted insert: {work}", our_seconds, "s", "DuckLake", their_seconds, target, note))


def remove_data_files(directory: Path) -> None:
    """Removes data files, so that one side's unsynced pages are not flushed on the other's time."""
    for file in directory.rglob("*.parquet"):
        file.unlink()


def start(bench: Bench) -> Server:
    return bench.server("--memory-limit", "4GiB")


def bench_events(bench: Bench) -> None:
    compare_loads(bench, start(bench), "10 M events", inputs.generate_events(), "uuid, ts", "2.5×")


def bench_tpch(bench: Bench) -> None:
    server = start(bench)
    compare_loads(bench, server, "TPC-H lineitem", inputs.generate_tpch_table("lineitem"), "l_shipdate, l_orderkey")
    compare_loads(bench, server, "TPC-H orders", inputs.generate_tpch_table("orders"), "o_custkey, o_orderdate")


def bench_flights(bench: Bench) -> None:
    def convert_to_parquet(path: Path) -> None:
        months = [str(month) for month in flights.write_monthly_files(bench.create_directory())]
        connect_duckdb().execute(f"COPY (FROM read_csv({months}, nullstr = 'NA')) TO '{path}' (COMPRESSION zstd)")

    compare_loads(bench, start(bench), "the flights", get_cached_input("flights.parquet", convert_to_parquet), "tailnum, time_hour")


# Each shape is sorted by k.
SHAPES = {
    "long keys with a shared prefix": (
        "prefix",
        "SELECT 'https://shop.example.com/catalogue/spring/items/by-number/' || hash(i) % 1000000000 AS k, i FROM range(2000000) t(i)",
    ),
    "keys already in order": ("ordered", "SELECT i AS k, hash(i) % 1000 / 4 AS v, 'name ' || hash(i) % 50 AS s FROM range(4000000) t(i)"),
    "equal keys": ("equal", "SELECT 'same' AS k, (hash(i) >> 1)::BIGINT AS v, i FROM range(4000000) t(i)"),
    "500 columns": (
        "wide",
        "SELECT (hash(i) >> 1)::BIGINT AS k, "
        + ", ".join(f"(hash(i, {c}) % {10 ** (1 + c % 6)})::{('INT', 'BIGINT', 'DOUBLE', 'VARCHAR')[c % 4]} AS c{c}" for c in range(499))
        + " FROM range(50000) t(i)",
    ),
    "long strings": (
        "long",
        "SELECT (hash(i) >> 1)::BIGINT AS k, repeat(md5(i::VARCHAR) || ' lorem ipsum ', 20 + i % 50) AS s FROM range(100000) t(i)",
    ),
    "nested rows": (
        "nested",
        """SELECT (hash(i) >> 1)::BIGINT AS k, {'city': 'city ' || hash(i) % 300, 'zip': (hash(i) % 90000)::INT} AS address,
                  range(i, i + i % 6) AS items, MAP {'source': 'app ' || i % 7, 'page': 'page ' || hash(i) % 999} AS tags
           FROM range(1000000) t(i)""",
    ),
}


def bench_shapes(bench: Bench) -> None:
    server = start(bench)
    for work, (name, query) in SHAPES.items():
        compare_loads(bench, server, work, inputs.export_query(f"{name}.parquet", query), "k")


def bench_spill(bench: Bench) -> None:
    server = bench.server("--memory-limit", "512MiB")
    seconds = measure_seconds(
        lambda: upload_file(server, "load.events", inputs.generate_events(), "format=parquet&create=true&sort=uuid,ts")
    )
    note = f"peak memory {server.read_peak_memory() >> 20} MiB"
    bench.report(Result("Sorted insert: 10 M events under a 512 MiB limit", seconds, "s", note=note))
