"""Loading text, and small inserts."""

import itertools
import socket
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from bench import inputs
from bench.harness import Bench, Result, measure_medians, measure_seconds, sum_file_sizes, upload_file
from integration.harness.server import Server, format_table_path

ORDER = "uuid, ts"
COLUMNS = "uuid VARCHAR, event_nm VARCHAR, ts TIMESTAMP, amount DOUBLE, session_id BIGINT, url VARCHAR"
HEADER = "uuid,event_nm,ts,amount,session_id,url\n"


def create_events(server: Server, table: str) -> None:
    types = "uuid:string,event_nm:string,ts:timestamp,amount:double,session_id:long,url:string"
    server.insert(table, HEADER, create=True, sort=ORDER, types=types)


def compare_sorted_insert(bench: Bench, name: str, file: Path, reader: str) -> None:
    server = bench.server("--memory-limit", "4GiB")
    lake, lake_data = bench.ducklake()
    ours_count, theirs_count = itertools.count(), itertools.count()

    def time_existing_table() -> float:
        table = f"bench.t{next(ours_count)}"
        create_events(server, table)
        return measure_seconds(lambda: upload_file(server, table, file, f"format={name.lower()}"))

    def time_inferred_table() -> float:
        return measure_seconds(
            lambda: upload_file(server, f"bench.t{next(ours_count)}", file, f"format={name.lower()}&create=true&sort=uuid,ts")
        )

    def time_ducklake() -> float:
        table = f"t{next(theirs_count)}"
        lake.execute(f"CREATE TABLE {table} ({COLUMNS}); ALTER TABLE {table} SET SORTED BY ({ORDER})")
        return measure_seconds(lambda: lake.execute(f"INSERT INTO {table} FROM {reader}('{file}')"))

    measure_medians(time_existing_table, time_inferred_table, time_ducklake, runs=1)
    ours, ours_inferring, theirs = measure_medians(time_existing_table, time_inferred_table, time_ducklake)
    assert server.api("GET", "bench.t0")["rows"] == server.api("GET", "bench.t1")["rows"] == inputs.EVENT_ROWS
    size = (sum_file_sizes(server.warehouse) / next(ours_count)) / (sum_file_sizes(lake_data) / next(theirs_count))
    bench.report(
        Result(f"Sorted insert of 10 M events from {name}", ours, "s", "DuckLake", theirs, "1.5×", f"files {size:.0%} of DuckLake's")
    )
    bench.report(
        Result(f"The same from {name} with `create=true`", ours_inferring, "s", "DuckLake", theirs, note="DuckLake is given the types")
    )


def export_events_csv() -> Path:
    return inputs.export_query("events.csv", f"FROM '{inputs.generate_events()}'", "FORMAT csv")


def bench_csv(bench: Bench) -> None:
    compare_sorted_insert(bench, "CSV", export_events_csv(), "read_csv")


def bench_ndjson(bench: Bench) -> None:
    compare_sorted_insert(
        bench, "NDJSON", inputs.export_query("events.ndjson", f"FROM '{inputs.generate_events()}'", "FORMAT json"), "read_ndjson"
    )


def generate_ten_events(number: int) -> list[tuple[str, str, str, float, int, str]]:
    return [
        (f"USR-{i * 7919 % 1_000_000:07}", "click", f"2026-01-01 00:{i // 60 % 60:02}:{i % 60:02}", i % 977 / 4, i * 2654435761, f"/p/{i}")
        for i in range(number * 10, number * 10 + 10)
    ]


def create_small_inserter(bench: Bench, server: Server, table: str) -> Callable[[int], float]:
    """Times 10-row inserts on a bare socket, since Python's HTTP clients take as long as the server does."""
    address = urlsplit(server.url)
    connection = bench.enter_context(socket.create_connection((address.hostname, address.port)))

    def send_request(request: bytes) -> None:
        connection.sendall(request)
        response = b""
        while not response.endswith(b"}\n"):
            response += connection.recv(4096) or b"closed}\n"
        assert b'{"rows":10,' in response, response

    def insert(number: int) -> float:
        body = HEADER + "".join(",".join(map(str, row)) + "\n" for row in generate_ten_events(number))
        head = f"POST /api/v1/{format_table_path(table)}/rows HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Type: text/csv\r\n"
        request = f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
        return measure_seconds(lambda: send_request(request))

    return insert


def bench_small(bench: Bench) -> None:
    inserts = 300
    server = bench.server("--memory-limit", "4GiB", maintenance=True)
    create_events(server, "bench.t")
    insert = create_small_inserter(bench, server, "bench.t")
    lake, lake_data = bench.ducklake()
    lake.execute(
        f"CALL lake.set_option('data_inlining_row_limit', 1000); CREATE TABLE t ({COLUMNS}); ALTER TABLE t SET SORTED BY ({ORDER})"
    )

    def time_ducklake(number: int) -> float:
        statement = "INSERT INTO t VALUES " + ", ".join(map(repr, generate_ten_events(number)))
        return measure_seconds(lambda: lake.execute(statement))

    ours, theirs = measure_medians(
        lambda: statistics.median(map(insert, range(inserts))),
        lambda: statistics.median(map(time_ducklake, range(inserts))),
    )
    assert sum_file_sizes(lake_data) == 0, "DuckLake is meant to inline these rows too"
    bench.report(Result("A durable 10-row insert, median", ours * 1e3, "ms", "DuckLake", theirs * 1e3, "4×"))


def bench_many(bench: Bench) -> None:
    """Every insert is a file and a snapshot, and nothing is compacted."""
    inserts = 10_000
    server = bench.server("--memory-limit", "4GiB")
    create_events(server, "bench.t")
    settings = {"restcatalog.inline.max-rows": "0", "history.expire.min-snapshots-to-keep": "100"}
    server.set_properties("bench.t", {**settings, "write.metadata.delete-after-commit.enabled": "true"})
    insert = create_small_inserter(bench, server, "bench.t")
    seconds = []
    for number in range(1, inserts + 1):
        seconds.append(insert(number))
        if number % 100 == 0:
            server.api("POST", "bench.t", "expire", older_than="0s")
    assert server.api("GET", "bench.t")["rows"] == inserts * 10
    # Means, so that the inserts that merge manifests count.
    early, late = statistics.mean(seconds[100:300]), statistics.mean(seconds[-200:])
    bench.report(Result("The 10,000th insert of a file, 100 snapshots kept", late * 1e3, "ms", "the 100th", early * 1e3, "about 1×"))


def bench_large(bench: Bench) -> None:
    """Five gigabytes of CSV, streamed as copies of one file, under a 512 MiB limit."""
    file = export_events_csv()
    copies = -(-5_000_000_000 // file.stat().st_size)
    server = bench.server("--memory-limit", "512MiB")
    url = f"{server.url}/api/v1/{format_table_path('bench.t')}/rows?format=csv&create=true&sort=uuid,ts"
    with subprocess.Popen(["cat", *[file] * copies], stdout=subprocess.PIPE) as joined:
        command = ["curl", "-sS", "--fail-with-body", "-o", "/dev/null", "-X", "POST", "-T", "-", url]
        seconds = measure_seconds(lambda: subprocess.run(command, stdin=joined.stdout, check=True))
    peak, health = server.read_peak_memory() / 2**20, server.api("GET", "bench.t")
    assert (health["rows"], health["depth"]) == (copies * inputs.EVENT_ROWS, 1), health
    note = f"{copies * file.stat().st_size / 1e9:.1f} GB in {seconds:.0f} s"
    bench.report(Result("Peak memory of a sorted 5 GB upload", peak, "MiB", target="under 512 MiB", note=note))
