"""Reads through GET T/rows, beside DuckDB on a DuckLake that holds the same sorted rows."""

import http.client
import os
import random
import statistics
import subprocess
from collections.abc import Callable
from functools import partial
from urllib.parse import urlencode

from bench import inputs
from bench.harness import Bench, Result, measure_medians, measure_seconds, upload_file
from integration.harness.server import format_table_path

ROWS = f"/api/v1/{format_table_path('bench.events')}/rows"
LOOKUPS = 60


def bench_read(bench: Bench) -> None:
    server = bench.server("--memory-limit", "4GiB")
    upload_file(server, "bench.events", inputs.generate_events(), "format=parquet&create=true&sort=uuid,ts")
    duck, _ = bench.ducklake()
    duck.execute(f"CREATE TABLE events AS FROM '{inputs.generate_events()}' ORDER BY uuid, ts")
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    bench.callback(connection.close)

    def read_from_server(where: str) -> int:
        connection.request("GET", f"{ROWS}?{urlencode({'where': where})}")
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(response.read())
        return response.read().count(b"\n")

    def read_from_peer(where: str) -> int:
        return int(duck.execute(f"FROM events WHERE {where}").to_arrow_table().num_rows)

    def compare_reads(work: str, filters: list[str], target: str = "") -> None:
        if read_from_server(filters[0]) != read_from_peer(filters[0]):
            raise RuntimeError(f"the two sides disagree on {filters[0]}")

        def measure_median_ms(read: Callable[[str], int]) -> float:
            return 1000 * statistics.median(measure_seconds(partial(read, where)) for where in filters)

        our_value, peer = measure_medians(partial(measure_median_ms, read_from_server), partial(measure_median_ms, read_from_peer))
        bench.report(Result(work, our_value, "ms", "DuckLake", peer, target))

    users = random.Random(1).sample(range(1_000_000), LOOKUPS)
    compare_reads("Read one user's rows of 10 M events", [f"uuid = 'USR-{user:07}'" for user in users], "2×")
    compare_reads("Filter 10 M events on a column outside the order", [f"amount = {user % 1000}.25" for user in users[:3]])

    def time_download(format: str) -> float:
        command = ["curl", "-sS", "--fail", "-o", os.devnull, f"{server.url}{ROWS}?format={format}"]
        return measure_seconds(lambda: subprocess.run(command, check=True))

    def time_peer_copy(options: str) -> float:
        return measure_seconds(lambda: duck.execute(f"COPY events TO '{os.devnull}' ({options}, USE_TMP_FILE false)"))

    def time_peer_stream() -> float:
        return measure_seconds(lambda: sum(batch.num_rows for batch in duck.execute("FROM events").to_arrow_reader(122_880)))

    peers: dict[str, Callable[[], float]] = {
        "arrow": time_peer_stream,
        "csv": partial(time_peer_copy, "FORMAT csv"),
        "ndjson": partial(time_peer_copy, "FORMAT json"),
        "parquet": partial(time_peer_copy, "FORMAT parquet, COMPRESSION zstd"),
    }
    time_download("arrow")
    time_peer_stream()
    for format, peer in peers.items():
        our_value, other = measure_medians(partial(time_download, format), peer)
        bench.report(
            Result(f"Read 10 M events as {format}", our_value, "s", "DuckLake", other, note="ours over HTTP; the peer in its process")
        )
