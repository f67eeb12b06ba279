import re

import pytest

from integration.harness.peers import run_compatibility_kit


@pytest.mark.both_stores
def test_apache_compatibility_kit(start_server, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("kit")
    # The kit also asks for two fixed locations, whatever its temporary directory is.
    server = start_server(*(f"--allow-location={prefix}" for prefix in (temporary, "/tmp/ns", "/tmp/newdb")))
    # The kit commits data files that do not exist.
    server.audit = False

    report = run_compatibility_kit(server.url, temporary)

    counts = {outcome: int(count) for count, outcome in re.findall(r"(\d+) tests (successful|failed)", report)}
    assert counts == {"successful": 147, "failed": 0}, report
