import json
import tarfile

import pytest

from integration.harness import stored
from integration.harness.postgres import run_psql
from integration.harness.server import Server


@pytest.mark.both_stores
@pytest.mark.parametrize("sample", [stored.SAMPLES / "v1", *sorted(stored.SAMPLES.glob("v*"))[1:]], ids=lambda sample: sample.name)
def test_released_format_opens_and_accepts_writes(sample, store, postgres):
    expected = json.loads((sample / f"{store}.json").read_text())
    with stored.create_empty_directory() as sample_directory:
        with tarfile.open(sample / f"{store}.tar.gz") as archive:
            archive.extractall(sample_directory, filter="data")
        database = postgres.create_database() if store == "postgres" else None
        if database:
            run_psql(database, (sample_directory / "dump.sql").read_text())
        server = Server(sample_directory, "--no-maintenance", database=database)
        try:
            server.token = server.request_token(expected["credential"])
            assert stored.read_contents(server) == expected["contents"]
            for table, before in expected["contents"]["tables"].items():
                server.insert(table, "id\n-1\n")
                server.api("POST", table, "checkpoint")
                assert server.read_rows(table, where="id != -1", ordered=True) == before["rows"]
                assert server.api("GET", table, "check")["problems"] == []
                if sample.name == "v1":
                    assert "restcatalog.history.max-snapshots" not in server.load_metadata(table)["properties"]
                    assert "restcatalog.history.max-snapshots" in server.api("GET", table)["warnings"][0]
        finally:
            server.kill()
