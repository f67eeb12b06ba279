"""Stock PyIceberg, DuckDB and Spark, pointed at a catalog."""

import importlib.resources
import os
import socket
import sys
from pathlib import Path

import duckdb
from pyiceberg.catalog.rest import RestCatalog
from pyspark.sql import SparkSession

from integration.harness.tools import find_installed, find_spark_java_home

# A port that this process holds and never listens on. A client that is not told where the store is fails here.
_reserved_socket = socket.socket()
_reserved_socket.bind(("127.0.0.1", 0))
CLOSED_ADDRESS = f"127.0.0.1:{_reserved_socket.getsockname()[1]}"

# Should a client ever lack credentials or an endpoint, these stop its SDK from looking elsewhere.
os.environ |= {
    "AWS_ENDPOINT_URL": f"http://{CLOSED_ADDRESS}",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def connect_pyiceberg(url: str, properties: dict[str, str] | None = None) -> RestCatalog:
    # A table's own settings replace these.
    return RestCatalog("rc", uri=url, **{"s3.endpoint": f"http://{CLOSED_ADDRESS}", "s3.region": "us-east-1", **(properties or {})})


def find_duckdb_extension(name: str) -> str:
    package = importlib.resources.files(f"duckdb_extension_{name}")
    return str(package / "extensions" / f"v{duckdb.__version__}" / f"{name}.duckdb_extension")


def connect_duckdb(*extensions: str) -> duckdb.DuckDBPyConnection:
    """A connection with extensions loaded from their PyPI packages, so that it never downloads one."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    for name in extensions:
        connection.load_extension(find_duckdb_extension(name))
    return connection


def attach_duckdb(url: str, options: str = "AUTHORIZATION_TYPE 'none'") -> duckdb.DuckDBPyConnection:
    """A connection with the catalog attached as `rc`."""
    connection = connect_duckdb("httpfs", "avro", "iceberg")
    connection.execute(f"SET GLOBAL s3_endpoint = '{CLOSED_ADDRESS}'; SET GLOBAL s3_url_style = 'path'")
    connection.execute(f"ATTACH 'warehouse' AS rc (TYPE iceberg, ENDPOINT '{url}', {options})")
    return connection


def start_spark(directory: Path, *, for_tests: bool) -> SparkSession:
    """Starts the process's one Spark. For tests it starts fast; for benchmarks it keeps the JVM's defaults."""
    os.environ |= {"JAVA_HOME": find_spark_java_home(), "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    jars = [find_installed("jars/iceberg-spark-runtime-*.jar"), find_installed("jars/iceberg-aws-bundle-*.jar")]
    settings = {
        "spark.master": "local[2]" if for_tests else "local[*]",
        "spark.driver.memory": "2g" if for_tests else "8g",
        "spark.driver.extraClassPath": ":".join(map(str, jars)),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m" if for_tests else "",
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(directory),
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2" if for_tests else "8",
    }
    return SparkSession.builder.config(map=dict(settings)).getOrCreate()


def attach_spark(spark: SparkSession, url: str, properties: dict[str, str] | None = None) -> SparkSession:
    """A fresh session whose default catalog, `rc`, is the one at the URL."""
    session = spark.newSession()
    session.conf.set("spark.sql.catalog.rc", "org.apache.iceberg.spark.SparkCatalog")
    for name, value in {"type": "rest", "uri": url, "cache-enabled": "false", **(properties or {})}.items():
        session.conf.set(f"spark.sql.catalog.rc.{name}", value)
    session.conf.set("spark.sql.defaultCatalog", "rc")
    return session
