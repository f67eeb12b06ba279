"""Commits and loads, beside Apache Iceberg's Java reference server on the same Postgres."""

import subprocess
from functools import partial

import requests

from bench.harness import Bench, Result, measure_medians
from integration.harness.peers import ReferenceServer
from integration.harness.tools import build_go_command

# The work, its target, and the load generator's arguments. Small tables keep the first two about commits, not about size.
WORKLOADS = [
    ("Snapshot commits, 1 client", "3×", "commit --requests=500 --snapshots=100"),
    ("Snapshot commits, 8 clients on 8 tables", "3×", "commit --clients=8 --requests=100"),
    ("1,000 commits in a row to one table", "3×", "commit --requests=1000"),
    ("Loads of a 10-snapshot table, 8 clients", "2×", "load --clients=8 --requests=2000 --snapshots=10"),
    ("Loads of a 1,000-snapshot table, 8 clients", "5×", "load --clients=8 --requests=250 --snapshots=1000"),
]


def measure_rate(url: str, token: str | None, arguments: str) -> float:
    command = [str(build_go_command("bench/catalogload")), url, *arguments.split(), f"--token={token or ''}"]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def bench_catalog(bench: Bench) -> None:
    reference = bench.enter_context(ReferenceServer(bench.create_directory(), bench.postgres.create_database(), for_tests=False))
    ours = bench.server()
    for url in (ours.url, reference.url):
        requests.post(f"{url}/v1/namespaces", json={"namespace": ["bench"]}, timeout=60).raise_for_status()
        # The JVM compiles its hot paths.
        measure_rate(url, None, "commit --clients=4 --requests=1000 --snapshots=100")
        measure_rate(url, None, "load --clients=8 --requests=5000 --snapshots=10")
    for work, target, arguments in WORKLOADS:
        our_value, theirs = measure_medians(*(partial(measure_rate, url, None, arguments) for url in (ours.url, reference.url)))
        bench.report(Result(work, our_value, "/s", "reference", theirs, target))
    memory = ours.read_peak_memory() / 1e6, reference.read_peak_memory() / 1e6
    bench.report(Result("Peak memory over the catalog's work", memory[0], "MB", "reference", memory[1], "4×"))


def bench_authentication(bench: Bench) -> None:
    """Many short rounds, since the difference is smaller than the noise of one."""
    secured, plain = bench.server(), bench.server()
    secured.bootstrap()
    for server in (secured, plain):
        server.call("POST", "/v1/namespaces", json={"namespace": ["bench"]})
    for work, arguments in [
        ("Commits", "commit --clients=8 --requests=50"),
        ("Loads", "load --clients=8 --requests=500 --snapshots=10"),
    ]:
        on, off = measure_medians(*(partial(measure_rate, server.url, server.token, arguments) for server in (secured, plain)), runs=15)
        bench.report(Result(f"{work} with authentication on, 8 clients", on, "/s", "ours without", off, "0.9×"))


def bench_many_tables(bench: Bench) -> None:
    """Each side loads the same number of tables, which its cache holds; only the catalog around them differs."""
    servers = {count: bench.server() for count in (100_000, 100)}
    for count, server in servers.items():
        server.call("POST", "/v1/namespaces", json={"namespace": ["bench"]})
        measure_rate(server.url, None, f"create --clients=10 --requests={count // 10}")
    for work, arguments in [
        ("Loads among 100,000 tables, 8 clients", "load-any --tables=100 --clients=8 --requests=1500"),
        ("Pages of 100 names among 100,000 tables, 8 clients", "list --clients=8 --requests=500"),
    ]:
        many, few = measure_medians(*(partial(measure_rate, server.url, None, arguments) for server in servers.values()))
        bench.report(Result(work, many, "/s", "ours with 100 tables", few, "1×"))
