"""A table that hands its compaction to Spark."""

import os
import shlex
import sys
from pathlib import Path

import pyspark

from integration.harness.server import format_table_path
from integration.harness.tools import find_installed, find_spark_java_home, wait_until

# Each of these characters means something to spark-sql or to a shell.
TABLE = ("a", "it's `odd`; -- $(y) é")


def create_spark_table(server, table, sort="id DESC"):
    for first in range(3):
        server.insert(table, "id,tag\n" + "".join(f"{i},x\n" for i in range(first, 6000, 3)), create=True, sort=sort)
    server.set_properties(table, {"restcatalog.compaction.engine": "spark"})


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_real_spark_rewrites_the_table_in_its_order(start_server, tmp_path):
    server = start_server("--spark-sql", str(tmp_path / "spark"))
    settings = {
        "spark.driver.extraClassPath": find_installed("jars/iceberg-spark-runtime-*.jar"),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.sql.catalogImplementation": "in-memory",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.restcatalog": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.restcatalog.type": "rest",
        "spark.sql.catalog.restcatalog.uri": server.url,
    }
    spark_home = Path(pyspark.__file__).parent
    variables = [
        f"JAVA_HOME={find_spark_java_home()}",
        f"SPARK_HOME={spark_home}",
        "SPARK_LOCAL_IP=127.0.0.1",
        f"PYSPARK_PYTHON={sys.executable}",
    ]
    command = ["env", *variables, f"{spark_home}/bin/spark-sql"]
    command += ["--master", "local[2]", *(f"--conf={name}={value}" for name, value in settings.items())]
    write_script(tmp_path / "spark", f'cd {tmp_path} && exec {shlex.join(command)} "$@"')
    create_spark_table(server, TABLE)
    server.insert(TABLE, "id,tag\n6000,x\n")

    done = server.api("POST", TABLE, "compact")
    assert (done["flushed-rows"], done["rewritten-files"], done["rows"], done["depth-before"], done["depth"]) == (1, 4, 6001, 3, 1)
    assert "app-id" in server.load_metadata(TABLE)["snapshots"][-1]["summary"]
    assert [row["id"] for row in server.read_rows(TABLE)] == list(range(6000, -1, -1))
    assert server.call("GET", "/api/v1/jobs?kind=compact")["jobs"][0]["result"] == done
    assert server.api("POST", TABLE, "compact")["commits"] == 0


def test_unsupported_spark_compaction_reports_the_cause(start_server, tmp_path):
    def get_error_message(server, table="a.t", query=""):
        response = server.request("POST", f"/api/v1/{format_table_path(table)}/compact{query}")
        assert response.status_code == 422, response.text
        return response.json()["error"]["message"]

    plain = start_server()
    create_spark_table(plain, "a.t")
    assert "without --spark-sql" in get_error_message(plain)

    server = start_server("--spark-sql", write_script(tmp_path / "spark", "true"), env={"RESTCATALOG_AZURE_ACCOUNT_KEY": "a-secret"})
    create_spark_table(server, "a.t")
    create_spark_table(server, "a.lowered", sort="lower(tag), id")
    create_spark_table(server, "a.${x}")
    assert "cannot address" in get_error_message(server, "a.${x}")
    assert "ended without committing" in get_error_message(server)
    assert "whole tables" in get_error_message(server, query="?where=id=1")
    assert "expressions" in get_error_message(server, "a.lowered")
    write_script(tmp_path / "spark", 'echo "no cluster [$RESTCATALOG_AZURE_ACCOUNT_KEY]"; exit 3')
    assert "exit status 3" in get_error_message(server)
    assert "no cluster []" in server.read_log()


def test_cancelling_the_job_stops_spark(start_server, tmp_path):
    started = tmp_path / "pid"
    waits = write_script(tmp_path / "spark", f"echo $$ >{started}.new; mv {started}.new {started}; exec sleep 600")
    server = start_server("--spark-sql", waits, "--maintenance-interval", "1h", maintenance=True)
    create_spark_table(server, "a.t")
    job = f"/api/v1/jobs/{server.api('POST', 'a.t', 'compact', wait=False)['id']}"
    wait_until(started.exists, "Spark to start")
    server.call("POST", f"{job}/cancel")
    wait_until(lambda: server.call("GET", job)["state"] == "cancelled", "the job to end")
    assert not os.path.exists(f"/proc/{started.read_text().strip()}")
