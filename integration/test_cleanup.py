"""Clean-up and purge beside the files that a real engine writes."""

import os
import time
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyiceberg.catalog import Catalog

from integration.harness import clients
from integration.harness.server import Server
from integration.harness.tools import wait_until

ROWS = pa.table({"id": [1, 2, 3]})


def backdate_files(directory: Path, days: int) -> None:
    timestamp = time.time() - days * 86400
    for path in directory.rglob("*"):
        os.utime(path, (timestamp, timestamp))


def list_purge_jobs(server: Server, state: str) -> list[dict[str, Any]]:
    return [job for job in server.call("GET", "/api/v1/jobs")["jobs"] if job["kind"] == "purge" and job["state"] == state]


def test_table_written_inside_another_survives_its_checkpoint_and_purge(start_server: Any) -> None:
    server = start_server(maintenance=True)
    iceberg = clients.connect_pyiceberg(server.url)
    iceberg.create_namespace("db")
    location = iceberg.create_table("db.a", ROWS.schema).location()
    properties = {"write.data.path": f"{location}/data", "write.metadata.path": f"{location}/b", "restcatalog.maintenance": "off"}
    iceberg.create_table("db.b", ROWS.schema, properties=properties).append(ROWS)
    orphan = Path(location.removeprefix("file://")) / "abandoned.parquet"
    orphan.write_bytes(b"x")
    backdate_files(server.warehouse, days=4)

    assert server.api("POST", "db.a", "checkpoint")["cleanup"]["deleted-files"] == 1
    assert not orphan.exists()
    iceberg.purge_table("db.a")
    [job] = wait_until(lambda: list_purge_jobs(server, "succeeded"), "the purge")
    assert job["result"] == {"files-removed": 1, "files-kept": 3}
    assert iceberg.load_table("db.b").scan().to_arrow() == ROWS
    iceberg.drop_table("db.b")  # the final check would report its files as outside its location


def test_scan_keeps_its_files_after_an_engine_expires_its_snapshot(server: Server, iceberg: Catalog) -> None:
    iceberg.create_namespace("db")
    table = iceberg.create_table("db.t", ROWS.schema, properties={"write.metadata.previous-versions-max": "1"})
    table.append(ROWS)
    backdate_files(server.warehouse, days=8)
    scanned = iceberg.load_table("db.t")

    table.overwrite(ROWS.slice(0, 1))
    table.maintenance.expire_snapshots().by_id(scanned.snapshots()[0].snapshot_id).commit()
    server.set_properties("db.t", {"comment": "pushes the last version that has the snapshot out of the log"})
    server.restart()
    server.api("POST", "db.t", "checkpoint")
    assert scanned.scan().to_arrow() == ROWS

    server.api("POST", "db.t", "cleanup", older_than="0s")
    assert len(list(server.warehouse.rglob("*.parquet"))) == 1


def test_purge_job_fails_when_the_metadata_file_is_corrupt(start_server: Any) -> None:
    server = start_server(maintenance=True)
    iceberg = clients.connect_pyiceberg(server.url)
    iceberg.create_namespace("db")
    table = iceberg.create_table("db.t", ROWS.schema)
    table.append(ROWS)
    Path(table.metadata_location.removeprefix("file://")).write_text("{")

    iceberg.purge_table("db.t")
    [job] = wait_until(lambda: list_purge_jobs(server, "failed"), "the purge to fail")
    assert f"nothing was deleted, because the metadata file {table.metadata_location} cannot be read" in job["error"]
    assert len(list(server.warehouse.rglob("*.parquet"))) == 1
