"""Scan planning over HTTP, beside Apache Iceberg's reference server, on a table that is only metadata."""

import json
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from http.client import HTTPConnection
from typing import Any

from bench.harness import RUNS, Bench, Result
from integration.harness.peers import ReferenceServer
from integration.harness.server import Server
from integration.harness.tools import build_go_command

IDS_PER_FILE = 100
TABLE = "/v1/namespaces/db/tables/many"
RANDOM = random.Random(1)

# Each draws a fresh filter on a table of so many files, and says how many of them it keeps.
Query = Callable[[int], tuple[Any, int]]


def build_point_query(files: int) -> tuple[Any, int]:
    return {"type": "eq", "term": "user_id", "value": RANDOM.randrange(files * IDS_PER_FILE)}, 1


def build_range_query(files: int) -> tuple[Any, int]:
    start = RANDOM.randrange(files - 1000) * IDS_PER_FILE
    ends = {"type": "gt-eq", "term": "user_id", "value": start}, {"type": "lt", "term": "user_id", "value": start + 1000 * IDS_PER_FILE}
    return {"type": "and", "left": ends[0], "right": ends[1]}, 1000


def build_in_query(files: int) -> tuple[Any, int]:
    return {"type": "in", "term": "user_id", "values": [n * IDS_PER_FILE + 7 for n in RANDOM.sample(range(files), 1000)]}, 1000


def build_unfiltered_query(files: int) -> tuple[Any, int]:
    return True, files


class Client:
    """Follows a plan through all its pages. It searches the responses instead of parsing them, or Python would be the slowest part."""

    def __init__(self, url: str, files: int, *, exact: bool = True) -> None:
        self.connection = HTTPConnection(url.split("//")[1].rstrip("/"))
        self.files, self.exact = files, exact

    def call(self, method: str, path: str, body: Any = None) -> bytes:
        self.connection.request(method, path, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        content = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{path}: {response.status} {content[:500]!r}")
        return content

    def register(self, metadata: str) -> None:
        self.call("POST", "/v1/namespaces", {"namespace": ["db"]})
        self.call("POST", "/v1/namespaces/db/register", {"name": "many", "metadata-location": metadata})

    def measure_ms(self, query: Query) -> float:
        where, expected_file_count = query(self.files)
        started = time.perf_counter()
        pages = [self.call("POST", f"{TABLE}/plan", {"filter": where})]
        for page in pages:
            if (at := page.rfind(b'"plan-tasks"')) >= 0:
                tasks = json.loads(page[page.index(b"[", at) : page.index(b"]", at) + 1])
                pages += [self.call("POST", f"{TABLE}/tasks", {"plan-task": task}) for task in tasks]
        elapsed = time.perf_counter() - started
        self.kept = sum(page.count(b'"data-file"') for page in pages)
        if self.kept < expected_file_count or self.exact and self.kept > expected_file_count:
            raise RuntimeError(f"the plan kept {self.kept} files, not {expected_file_count}")
        if not self.exact and (plan := re.search(rb'"plan-id":"([^"]+)"', pages[0])):
            self.call("DELETE", f"{TABLE}/plan/{plan[1].decode()}")  # the reference server holds a plan until then
        return elapsed * 1000

    def median(self, query: Query, runs: int) -> float:
        return statistics.median(self.measure_ms(query) for _ in range(runs))


def create_many_file_table(bench: Bench, files: int) -> tuple[Server, str]:
    server = bench.server()
    command = [str(build_go_command("bench/manyfiles")), "-files", str(files), "-location", f"file://{server.warehouse}/many"]
    metadata = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    Client(server.url, files).register(metadata)
    return server, metadata


def time_after_restart(server: Server, files: int) -> float:
    server.restart()
    return Client(server.url, files).measure_ms(build_point_query)


def time_after_commit(server: Server, files: int) -> float:
    server.insert("db.many", "user_id\n-1\n")
    server.api("POST", "db.many", "flush")
    return Client(server.url, files).measure_ms(build_point_query)


def bench_plans(bench: Bench) -> None:
    files = 100_000
    server, metadata = create_many_file_table(bench, files)
    reference = bench.enter_context(ReferenceServer(bench.create_directory(), bench.postgres.create_database(), for_tests=False))
    ours, theirs = Client(server.url, files), Client(reference.url, files, exact=False)
    theirs.register(metadata)
    ours.median(build_point_query, 10)
    theirs.median(build_point_query, 10)

    def report_result(work: str, our_time: float, their_time: float, target: str, note: str = "") -> None:
        bench.report(Result(f"Plan 100,000 files: {work}", our_time, "ms", "Reference", their_time, target, note))

    warm = theirs.median(build_point_query, 3 * RUNS)
    report_result("point filter, warm", ours.median(build_point_query, 30 * RUNS), warm, "50×")
    report_result("range of 1,000 files", ours.median(build_range_query, 10 * RUNS), theirs.median(build_range_query, RUNS), "10×")
    report_result("no filter, every page", ours.median(build_unfiltered_query, RUNS), theirs.median(build_unfiltered_query, RUNS), "2×")
    # Past 200 values the reference server keeps every file, and repeats the list in each task.
    listed = theirs.measure_ms(build_in_query)
    report_result(
        "IN of 1,000 values", ours.median(build_in_query, 10 * RUNS), listed, "10×", f"It keeps {theirs.kept:,} files; we keep 1,000."
    )
    report_result(
        "first after a restart",
        statistics.median(time_after_restart(server, files) for _ in range(RUNS)),
        warm,
        "1×",
        "The reference is warm.",
    )
    report_result(
        "first after a commit",
        statistics.median(time_after_commit(server, files) for _ in range(3 * RUNS)),
        warm,
        "50×",
        "The reference is warm.",
    )


def measure_growth(bench: Bench, files: int) -> dict[str, float]:
    server, _ = create_many_file_table(bench, files)
    figures = {"first after a restart": statistics.median(time_after_restart(server, files) for _ in range(RUNS))}
    client = Client(server.url, files)
    figures["point filter, warm"] = client.median(build_point_query, 30 * RUNS)
    client.measure_ms(build_unfiltered_query)
    figures["no filter, every page"] = client.median(build_unfiltered_query, RUNS)
    return figures | {"peak memory": server.read_peak_memory() / 2**20}


def bench_million(bench: Bench) -> None:
    small, large = measure_growth(bench, 100_000), measure_growth(bench, 1_000_000)
    for work, figure in large.items():
        unit = "MiB" if work == "peak memory" else "ms"
        bench.report(Result(f"Plan 1,000,000 files: {work}", figure, unit, "Ours on 100,000", small[work], "0.1×"))
