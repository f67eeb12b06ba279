import os
import subprocess

from integration.harness.tools import ROOT


def test_go_tests_that_use_a_database_pass_on_postgres(postgres):
    listed = subprocess.run(
        ["go", "list", "-test", "-f", "{{.ImportPath}} {{.Deps}}", "./..."], cwd=ROOT, check=True, capture_output=True, text=True
    )
    packages = [line.split()[0] for line in listed.stdout.splitlines() if "internal/db/dbtest" in line]
    packages = [name.removesuffix(".test") for name in packages if name.endswith(".test")]
    assert {"handlers", "writer", "compaction", "integration"} <= {name.rsplit("/", 1)[-1] for name in packages}

    environment = os.environ | {"RESTCATALOG_TEST_POSTGRES": postgres.create_database()}
    # Each parallel test opens up to 18 connections, and the total must stay below max_connections.
    command = ["go", "test", "-timeout", "4h", "-p", "2", "-parallel", "4", *packages]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20000:] + done.stderr
