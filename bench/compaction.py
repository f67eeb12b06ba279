"""Compaction beside DuckLake and Spark, its cost under small appends, and what it leaves to other work."""

import random
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from bench import inputs
from bench.harness import Bench, Result, get_cached_input, measure_medians, measure_seconds, upload_file
from integration.harness.clients import connect_pyiceberg
from integration.harness.server import Server, format_table_path
from integration.harness.tools import wait_until

TABLE = "bench.events"
ORDER = "uuid,ts"
TARGET = 16 << 20


def split_events(count: int) -> list[Path]:
    """The events, in time order, as that many files."""

    def write_slices(directory: Path) -> None:
        directory.mkdir()
        events, rows = pq.read_table(inputs.generate_events()), inputs.EVENT_ROWS // count
        for i in range(count):
            pq.write_table(events.slice(i * rows, rows), directory / f"{i:05}.parquet", compression="zstd")

    return sorted(get_cached_input(f"events-in-{count}", write_slices).iterdir())


def create_table(server: Server, properties: dict[str, str | None]) -> None:
    catalog = connect_pyiceberg(server.url)
    catalog.create_namespace(TABLE.split(".")[0])
    catalog.create_table(TABLE, pq.read_schema(inputs.generate_events()))
    server.api("PUT", TABLE, "sort-order", {"order": ORDER})
    server.set_properties(TABLE, {"write.target-file-size-bytes": str(TARGET), **properties})


def load_files(server: Server, files: list[Path], properties: dict[str, str | None]) -> None:
    create_table(server, properties)
    for file in files:
        server.insert(TABLE, file, "parquet")


class Rerun:
    """A loaded table that is put back as it was before each timed run."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.start = server.load_metadata(TABLE)["current-snapshot-id"]
        self.rows = server.api("GET", TABLE)["rows"]

    def timed(self, compact: Callable[[], object]) -> float:
        update = {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": self.start}
        self.server.call("POST", f"/v1/{format_table_path(TABLE)}", json={"requirements": [], "updates": [update]})
        seconds = measure_seconds(compact)
        if self.server.load_metadata(TABLE)["current-snapshot-id"] == self.start:
            raise RuntimeError("the compaction did nothing")
        return seconds

    def ours(self) -> float:
        seconds = self.timed(lambda: self.server.api("POST", TABLE, "compact"))
        health = self.server.api("GET", TABLE)
        if (health["depth"], health["rows"], health["delete-files"]) != (1, self.rows, 0):
            raise RuntimeError(f"the compaction left {health}")
        return seconds


def compare_with_spark(bench: Bench, server: Server, work: str, target: str) -> None:
    """Spark rewrites the same files of the same table, and is timed on its second run."""
    table, spark = Rerun(server), bench.spark(server.url)
    call = f"CALL rc.system.rewrite_data_files(table => '{TABLE}', strategy => 'sort', options => map('rewrite-all', 'true'))"
    (ours,) = measure_medians(table.ours)
    theirs = [table.timed(lambda: spark.sql(call).collect()) for _ in range(2)][-1]
    bench.report(Result(work, ours, "s", "Spark", theirs, target))


def bench_sorted(bench: Bench) -> None:
    server, files = bench.server("--memory-limit", "4GiB"), split_events(100)
    load_files(server, files, {})

    def time_ducklake() -> float:
        lake, _ = bench.ducklake()
        lake.execute(f"CREATE TABLE events AS FROM '{files[0]}' LIMIT 0; ALTER TABLE events SET SORTED BY ({ORDER})")
        for file in files:
            lake.execute(f"INSERT INTO events FROM '{file}'")
        lake.execute(f"CALL lake.set_option('target_file_size', '{TARGET} bytes')")
        return measure_seconds(lambda: lake.execute("CALL ducklake_merge_adjacent_files('lake')").fetchall())

    ours, theirs = measure_medians(Rerun(server).ours, time_ducklake)
    bench.report(Result("Compact 100 sorted files of 10 M events", ours, "s", "DuckLake", theirs, "2×", "DuckLake's files still overlap"))


def bench_sorted_spark(bench: Bench) -> None:
    server = bench.server("--memory-limit", "4GiB")
    load_files(server, split_events(100), {})
    compare_with_spark(bench, server, "Compact 100 sorted files of 10 M events", "10×")


def bench_unsorted(bench: Bench) -> None:
    server = bench.server("--memory-limit", "4GiB")
    load_files(server, split_events(100), {"restcatalog.sort-on-insert": "false"})
    compare_with_spark(bench, server, "Compact 100 unsorted files of 10 M events", "5×")


def bench_deletes(bench: Bench) -> None:
    server = bench.server("--memory-limit", "4GiB")
    load_files(server, split_events(100), {"write.delete.mode": "merge-on-read"})
    bench.spark(server.url).sql(f"DELETE FROM {TABLE} WHERE session_id % 10 = 0")
    compare_with_spark(bench, server, "Compact 10 M events with 10% deleted", "5×")


def bench_tiny_files(bench: Bench) -> None:
    """PyIceberg adds the files in one commit, since 10,000 commits would take longer than what is measured."""
    server = bench.server("--memory-limit", "4GiB")
    create_table(server, {})
    table = connect_pyiceberg(server.url).load_table(TABLE)
    directory = Path(table.location().removeprefix("file://")) / "data"
    directory.mkdir(exist_ok=True)
    events = pq.read_table(split_events(100)[:10])
    for i in range(10_000):
        pq.write_table(events.slice(i * 100, 100), directory / f"{i}.parquet", compression="zstd")
    table.add_files([str(file) for file in directory.iterdir()], check_duplicate_files=False)
    compare_with_spark(bench, server, "Compact 10,000 files of 100 events", "5×")


def read_metric(server: Server, name: str) -> float:
    lines = server.request("GET", "/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


def bench_small_appends(bench: Bench) -> None:
    """Background work is given time to go idle after every append, which is its worst case."""
    server, keys = bench.server("--maintenance-interval", "50ms", maintenance=True), random.Random(1)
    deepest, ingested = 0, 0

    def get_health_if_idle() -> dict[str, Any] | None:
        health: dict[str, Any] = server.api("GET", TABLE)
        return health if health["files"] <= 12 else None

    for _ in range(1000):
        rows = "".join(f"{keys.getrandbits(62)},{keys.random()}\n" for _ in range(1001))
        server.insert(TABLE, "k,v\n" + rows, create=True, sort="k")
        deepest = max(deepest, wait_until(get_health_if_idle, "background work to go idle")["depth"])
    for snapshot in server.load_metadata(TABLE)["snapshots"]:
        ingested += int(snapshot["summary"]["added-files-size"]) if snapshot["summary"]["operation"] == "append" else 0
    rewritten = read_metric(server, "restcatalog_compaction_rewritten_bytes_total")
    bench.report(Result("Bytes rewritten over 1,000 small appends", rewritten / ingested, "× ingested", target="≤ 5"))
    bench.report(Result("Greatest idle depth over 1,000 small appends", deepest, "files", target="≤ 15"))


def bench_commit_latency(bench: Bench) -> None:
    server = bench.server("--memory-limit", "4GiB", "--maintenance-interval", "50ms", maintenance=True)
    server.call("POST", "/api/v1/pause")
    load_files(server, split_events(100), {})
    server.call("POST", "/api/v1/resume")
    wait_until(lambda: server.call("GET", "/api/v1/jobs", params={"kind": "maintain", "state": "running"})["jobs"], "a merge to start")
    with ThreadPoolExecutor() as pool:
        merged = pool.submit(wait_until, lambda: read_metric(server, "restcatalog_compaction_rewritten_files_total") >= 100, "the merge")
        seconds: list[float] = []
        while not merged.done():
            seconds.append(measure_seconds(lambda: server.set_properties(TABLE, {"commits": str(len(seconds))})))
        merged.result()
    slow = statistics.quantiles(seconds, n=100)[-1]
    note = f"median {statistics.median(seconds) * 1000:.1f} ms, {len(seconds)} commits"
    bench.report(Result("Commit p99 during a background merge of the same table", slow * 1000, "ms", target="≤ 100", note=note))


def bench_memory(bench: Bench) -> None:
    limit, server = 128 << 20, bench.server("--memory-limit", "4GiB")
    for _ in range(7):
        upload_file(server, TABLE, inputs.generate_events(), f"format=parquet&create=true&sort={ORDER}")
    server.flags = ("--no-maintenance", "--memory-limit", str(limit))
    server.restart()
    for work in ("merging", "sorting"):
        size, seconds = server.api("GET", TABLE)["bytes"], measure_seconds(lambda: server.api("POST", TABLE, "compact"))
        note = f"{size / limit:.1f} times the limit, in {seconds:.0f} s"
        bench.report(Result(f"Peak memory {work} 70 M events", server.read_peak_memory() / (1 << 20), "MiB", target="≤ 128", note=note))
        server.api("PUT", TABLE, "sort-order", {"order": "session_id"})
