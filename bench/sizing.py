"""What a table and a commit cost in the database, the warehouse and memory, for sizing a deployment."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bench.harness import Bench, Result, measure_seconds
from integration.harness.postgres import run_psql
from integration.harness.server import Server, format_table_path

TABLES = 2000
MILLION = 1_000_000
SCHEMA = {"type": "struct", "fields": [{"id": i, "name": f"column_{i}", "type": "long", "required": False} for i in range(1, 21)]}
OUR_TABLES = "FROM pg_tables WHERE schemaname = 'public'"


def measure_database_bytes(database: str) -> int:
    return int(run_psql(database, f"SELECT sum(pg_total_relation_size(tablename::regclass)) {OUR_TABLES}"))


def create_tables(server: Server) -> None:
    server.call("POST", "/v1/namespaces", json={"namespace": ["real"]})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: server.call("POST", "/v1/namespaces/real/tables", json={"name": f"t{i}", "schema": SCHEMA}), range(TABLES)))


def bench_per_table(bench: Bench) -> None:
    server = bench.server()
    assert server.database
    empty = measure_database_bytes(server.database)
    create_tables(server)
    created = measure_database_bytes(server.database)
    bench.report(Result("Database space per table", (created - empty) / TABLES, "bytes", note="20 columns; with its audit event"))
    stored = sum(file.stat().st_size for file in server.warehouse.rglob("*.json"))
    bench.report(Result("Warehouse space per new table", stored / TABLES, "bytes"))

    def commit_property(i: int) -> None:
        server.set_properties(f"real.t{i}", {"key": "value"})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(commit_property, range(TABLES)))
    events = "SELECT pg_total_relation_size('events') / count(*) FROM events"
    bench.report(Result("Database space per commit", int(run_psql(server.database, events)), "bytes", note="its audit event"))


def bench_million_tables(bench: Bench) -> None:
    """The million are copies of one real table's rows under other names, so they cost the database what real ones do."""
    server = bench.server()
    assert server.database
    server.insert("real.t", "id\n1\n", create=True)
    server.api("POST", "real.t", "flush")
    run_psql(
        server.database,
        f"""
        INSERT INTO namespaces SELECT 'n' || i, '', '{{}}' FROM generate_series(0, 999) i;
        INSERT INTO relations SELECT (jsonb_populate_record(r, jsonb_build_object(
            'uuid', md5(i::text)::uuid, 'namespace', 'n' || i % 1000, 'name', 't' || i))).*
        FROM relations r, generate_series(1, {MILLION}) i ORDER BY md5(i::text);
        INSERT INTO locations SELECT 'file://{server.warehouse}/' || name || '-' || uuid, uuid FROM relations WHERE namespace <> 'real' ORDER BY 1;
        ANALYZE""",
    )
    note = f"{MILLION:,} tables"
    bench.report(Result("Database size", measure_database_bytes(server.database) / 2**20, "MiB", note=note))
    bench.report(Result("Restart", measure_seconds(server.restart), "s", note=note))
    calls: dict[str, Callable[[int], object]] = {
        "Load a table": lambda i: server.call("GET", f"/v1/{format_table_path('real.t')}"),
        "List a namespace of 1,000": lambda i: server.call("GET", f"/v1/namespaces/n{i}/tables"),
        "Create a table": lambda i: server.call("POST", f"/v1/namespaces/n{i}/tables", json={"name": "new", "schema": SCHEMA}),
        "Commit": lambda i: server.set_properties("real.t", {"key": str(i)}),
    }
    for work, call in calls.items():
        seconds = sorted(measure_seconds(functools.partial(call, i)) for i in range(101))
        bench.report(Result(work, seconds[50] * 1000, "ms", note=f"median from Python; {note}"))
    bench.report(
        Result(
            "List tables by health", measure_seconds(lambda: server.call("GET", "/api/v1/tables")), "s", note=f"none assessed yet; {note}"
        )
    )
    bench.report(Result("Server memory", server.read_peak_memory() / 2**20, "MiB", note=note))
