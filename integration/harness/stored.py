"""Writes a sample of today's stored format: `python -m integration.harness.stored vN`.

Iceberg metadata holds absolute paths, so a sample is made, and later opened, in one fixed folder.
"""

import fcntl
import json
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from integration.harness.postgres import Postgres, find_program
from integration.harness.server import Server
from integration.harness.tools import ROOT

SAMPLES = ROOT / "integration" / "stored"
SAMPLE_DIRECTORY = Path("/tmp/restcatalog-stored")


@contextmanager
def create_empty_directory() -> Iterator[Path]:
    with SAMPLE_DIRECTORY.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(SAMPLE_DIRECTORY, ignore_errors=True)
        SAMPLE_DIRECTORY.mkdir()
        yield SAMPLE_DIRECTORY
        shutil.rmtree(SAMPLE_DIRECTORY)


def populate_catalog(server: Server) -> None:
    """One of each thing that users store: files, inlined rows, an expression order, an index, a view, accounts and grants."""
    server.create_account("reader", {"privilege": "read", "namespace": ["shop"]})
    for table, order in [("shop.orders", "id"), ("shop.by name", "lower(name), id")]:
        server.insert(table, "id,name,ts\n0,Zoë,2026-01-01T00:00:00Z\n", create=True, sort=order, partition="day(ts)")
        server.set_properties(table, {"restcatalog.inline.max-rows": "2", "restcatalog.index.columns": "name"})
        for start in (1, 2):
            server.insert(table, "id,name,ts\n" + "".join(f"{i},N{i % 3},2026-01-0{i % 2 + 1}T12:00:00Z\n" for i in range(start, 12, 3)))
        server.api("POST", table, "compact")
        server.insert(table, "id,name,ts\n9007199254740993,,\n")
    schema = {"type": "struct", "schema-id": 0, "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
    text = {"type": "sql", "dialect": "spark", "sql": "SELECT id FROM orders"}
    version = {"version-id": 1, "timestamp-ms": 0, "schema-id": 0, "summary": {}, "representations": [text], "default-namespace": ["shop"]}
    server.call("POST", "/v1/namespaces/shop/views", json={"name": "ids", "schema": schema, "view-version": version, "properties": {}})


def read_contents(server: Server) -> dict[str, Any]:
    """All that a user could miss, read without changing anything."""
    tables = {
        ".".join(table): {
            "rows": server.read_rows(table, ordered=True),
            "indexed": server.read_rows(table, where="name = 'N1'", ordered=True),
            "history": [len(server.read_rows(table, snapshot_id=each["id"])) for each in server.api("GET", table, "layout")["snapshots"]],
            "order": server.api("GET", table, "sort-order")["order"],
        }
        for table in server.list_tables()
    }
    return {
        "tables": tables,
        "view": server.call("GET", "/v1/namespaces/shop/views/ids")["metadata"]["versions"][0]["representations"][0]["sql"],
        "grants": [[grant["subject"], grant["privilege"]] for grant in server.call("GET", "/api/v1/grants")["grants"]],
        "events": [event["action"] for event in server.call("GET", "/api/v1/events")["events"]],
    }


def write_sample(directory: Path, database: str | None) -> None:
    store = "postgres" if database else "sqlite"
    with create_empty_directory() as sample_directory:
        server = Server(sample_directory, "--no-maintenance", database=database)
        credential = server.bootstrap()
        populate_catalog(server)
        (directory / f"{store}.json").write_text(json.dumps({"credential": credential, "contents": read_contents(server)}, indent=1) + "\n")
        server.stop()
        if database:
            subprocess.run([find_program("pg_dump"), "--no-owner", "--file", sample_directory / "dump.sql", database], check=True)
        with tarfile.open(directory / f"{store}.tar.gz", "w:gz") as archive:
            archive.add(sample_directory, ".", filter=lambda entry: None if entry.name.startswith("./log-") else entry)


if __name__ == "__main__":
    sample = SAMPLES / sys.argv[1]
    sample.mkdir(parents=True)
    postgres = Postgres()
    try:
        write_sample(sample, None)
        write_sample(sample, postgres.create_database())
    finally:
        postgres.close()
