"""A table under small inserts and loads, with default settings and background work on."""

import statistics
import time
from pathlib import Path
from typing import Any

from bench.harness import Bench, Result, measure_seconds, sum_file_sizes
from bench.ingest import create_events, generate_ten_events
from integration.harness import clients
from integration.harness.server import Server, check_response, format_table_path

TABLE = "bench.stream"
HOUR_MS = 3_600_000
HOURS_PER_YEAR = 365 * 24


def run_cycle(server: Server, number: int) -> float:
    """Inserts 10 rows, loads the table as an engine would, and returns the seconds that both took."""
    body = "".join(",".join(map(str, event)) + "\n" for event in generate_ten_events(number))

    def insert_and_load() -> None:
        server.insert(TABLE, body, header=False)
        check_response(server.request("GET", f"/v1/{format_table_path(TABLE)}"))

    return measure_seconds(insert_and_load)


def measure_warehouse(server: Server, pattern: str = "*.*") -> int:
    """Background work renames and deletes files during the listing, which is then repeated."""
    while True:
        try:
            return sum_file_sizes(server.warehouse, pattern)
        except FileNotFoundError:
            continue


def bench_cycles(bench: Bench) -> None:
    server = bench.server(maintenance=True)
    create_events(server, TABLE)
    durations = [run_cycle(server, number) for number in range(3_000)]
    health = server.api("GET", TABLE)
    note = f"{health['bytes'] / 1e3:.0f} kB of live data"
    bench.report(Result("Storage after 3,000 cycles of insert and load", measure_warehouse(server) / 1e6, "MB", target="200", note=note))
    bench.report(Result("Snapshots after them", health["snapshots"], "snapshots", target="1,200"))

    durations += [run_cycle(server, number) for number in range(3_000, 50_000)]
    assert server.api("GET", TABLE)["rows"] == 500_000
    early_ms, late_ms = (1000 * statistics.median(durations[end - 500 : end]) for end in (2_000, 50_000))
    bench.report(Result("The 50,000th cycle", late_ms, "ms", "the 2,000th", early_ms, "About 1×", "medians of 500"))


def simulate_metadata_bytes(server: Server, template: dict[str, Any], days: int) -> list[int]:
    """Commits copies of a flush's snapshot on a simulated clock, two an hour. Returns the metadata's size after each day."""
    table = "bench.simulated"
    create_events(server, table)
    # The newest 1,000 snapshots take a constant size, which the caller measures on a real table.
    server.set_properties(table, {"restcatalog.history.max-snapshots": "1"})
    start_ms, sizes = time.time_ns() // 1_000_000 - days * 24 * HOUR_MS, []
    for step in range(days * 48):
        snapshot_id = template["snapshot-id"] // 2 + step
        snapshot = template | {"snapshot-id": snapshot_id, "parent-snapshot-id": snapshot_id - 1, "sequence-number": step + 1}
        snapshot["timestamp-ms"] = start_ms + step * HOUR_MS // 2
        move = {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": snapshot_id}
        commit = {"requirements": [], "updates": [{"action": "add-snapshot", "snapshot": snapshot}, move]}
        location = server.call("POST", f"/v1/{format_table_path(table)}", json=commit)["metadata-location"]
        if step % 48 == 47:
            sizes.append(Path(location.removeprefix("file://")).stat().st_size)
    return sizes


def bench_steady_state(bench: Bench) -> None:
    """Projects the storage of a table that is flushed once a second from 1,200 flushes at 10 times that speed."""
    flush_count, speedup = 1_200, 10
    server = bench.server("--maintenance-interval", f"{2000 // speedup}ms", maintenance=True)
    create_events(server, TABLE)
    for number in range(flush_count):
        time.sleep(max(1 / speedup - run_cycle(server, number), 0))
    flush_bytes = (measure_warehouse(server) - measure_warehouse(server, "*.metadata.json")) / flush_count
    metadata_bytes = server.api("GET", TABLE)["metadata-bytes"]

    # An hourly snapshot keeps its own list and manifests. Its data files are the table's data, or history of it.
    table = clients.connect_pyiceberg(server.url).load_table(TABLE)
    snapshot_bytes = statistics.mean(
        len(table.io.new_input(snapshot.manifest_list)) + sum(manifest.manifest_length for manifest in snapshot.manifests(table.io))
        for snapshot in table.snapshots()[::50]
    )
    flushes = [snapshot for snapshot in server.load_metadata(TABLE)["snapshots"] if snapshot["summary"]["restcatalog.origin"] == "flush"]
    daily_sizes = simulate_metadata_bytes(bench.server(), flushes[-1], days=30)
    metadata_bytes_per_hour = (daily_sizes[-1] - daily_sizes[9]) / (20 * 24)

    metadata_file_count, cleanup_delay_seconds = 101, 4 * 86_400
    constant_bytes = metadata_file_count * metadata_bytes + cleanup_delay_seconds * flush_bytes
    yearly_bytes = HOURS_PER_YEAR * (metadata_file_count * metadata_bytes_per_hour + snapshot_bytes)
    note = f"{flush_bytes / 1e3:.1f} kB a flush, kept for up to 4 days"
    bench.report(Result("Steady-state storage at a flush a second", constant_bytes / 1e9, "GB", note=note))
    note = f"the metadata file grows by {HOURS_PER_YEAR * metadata_bytes_per_hour / 1e6:.1f} MB from {metadata_bytes / 1e6:.1f} MB"
    bench.report(Result("What a year of hourly snapshots adds", yearly_bytes / 1e9, "GB", note=note))
