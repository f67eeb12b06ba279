"""restcatalog import, from Apache Iceberg's reference server."""

import json
import os
import subprocess

import pyarrow as pa
import requests

from integration.harness import clients
from integration.harness.peers import ReferenceServer
from integration.harness.tools import build_server

SPECIAL_NAME = "odd +name"


def run_import(source_url, server, *flags, env=None):
    """Returns the exit status, and each name's outcome."""
    command = [build_server(), "import", "--json", "--from", source_url, "--server", server.url, *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=300)
    print(done.stdout, done.stderr)
    items = [json.loads(line) for line in done.stdout.splitlines()]
    return done.returncode, {item.get("name") or ".".join(item["namespace"]): item["outcome"] + "+" * ("adopted" in item) for item in items}


def build_rows(*ids):
    return pa.table({"id": pa.array(ids, pa.int64())})


def populate_catalog(source, url):
    source.create_namespace("a", {"owner": "me"})
    source.create_namespace(("a", "b"))
    for name in (("a", "quiet"), ("a", "moving"), ("a", "both"), ("a", "b", SPECIAL_NAME)):
        source.create_table(name, build_rows().schema).append(build_rows(1))
    query = {"type": "sql", "sql": "SELECT 1 AS id", "dialect": "spark"}
    version = {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}, "representations": [query], "default-namespace": ["a"]}
    schema = {"type": "struct", "schema-id": 0, "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
    view = {"name": "v", "schema": schema, "view-version": version, "properties": {}}
    requests.post(f"{url}/v1/namespaces/a/views", json=view).raise_for_status()


def test_import_resumes_reports_changes_and_adopts(start_server, tmp_path):
    with ReferenceServer(tmp_path) as reference:
        source = clients.connect_pyiceberg(reference.url)
        populate_catalog(source, reference.url)
        everything = ["a", "a.b", "quiet", "moving", "both", SPECIAL_NAME, "v"]

        status, outcomes = run_import(reference.url, start_server())
        assert (status, outcomes["a"], outcomes["quiet"]) == (1, "imported", "failed"), "its files are outside the warehouse"

        server = start_server("--allow-location", str(reference.warehouse))
        assert run_import(reference.url, server, "--dry-run", "--adopt")[1]["quiet"] == "imported+"
        assert server.call("GET", "/v1/namespaces")["namespaces"] == []

        assert run_import(reference.url, server, "--namespace", "a.b") == (0, {"a.b": "imported", SPECIAL_NAME: "imported"})
        assert run_import(reference.url, server) == (
            0,
            dict.fromkeys(everything, "imported") | dict.fromkeys(["a.b", SPECIAL_NAME], "unchanged"),
        )
        assert server.call("GET", "/v1/namespaces/a")["properties"]["owner"] == "me"
        assert server.read_rows(("a", "b", SPECIAL_NAME)) == [{"id": 1}]
        assert server.call("GET", "/v1/namespaces/a/views/v")["metadata"]["versions"][0]["representations"][0]["sql"] == "SELECT 1 AS id"

        for name in ("moving", "both"):
            source.load_table(("a", name)).append(build_rows(2))
        server.insert("a.both", "id\n3\n")
        source.create_table("a.taken", build_rows().schema)
        server.insert("a.taken", "id\n4\n", create=True)
        settled = dict.fromkeys(everything, "unchanged") | {"both": "diverged", "taken": "conflict"}
        assert run_import(reference.url, server) == (1, settled | {"moving": "changed"})

        adopted = {"moving": "updated+", "quiet": "unchanged+", SPECIAL_NAME: "unchanged+"}
        assert run_import(reference.url, server, "--update", "--adopt") == (1, settled | adopted)
        assert run_import(reference.url, server, "--update", "--adopt") == (1, settled | dict.fromkeys(adopted, "ahead"))
    assert server.load_metadata("a.moving")["properties"]["restcatalog.maintenance"] == "auto"
    assert {name: sorted(row["id"] for row in server.read_rows(f"a.{name}")) for name in ("moving", "both", "taken")} == {
        "moving": [1, 2],
        "both": [1, 3],
        "taken": [4],
    }


def test_import_authenticates_to_both_catalogs(start_server):
    source = start_server()
    source.insert("a.t", "id\n1\n", create=True)
    target = start_server("--allow-location", str(source.warehouse))
    secrets = {"RESTCATALOG_FROM_CREDENTIAL": source.bootstrap(), "RESTCATALOG_CREDENTIAL": target.bootstrap()}
    assert run_import(source.url, target) == (1, {})
    assert run_import(source.url, target, env=secrets) == (0, {"a": "imported", "t": "imported"})
    assert target.read_rows("a.t") == [{"id": 1}]
