import contextlib
import itertools
import os

import pytest

from integration.harness import clients
from integration.harness.postgres import PgBouncer, Postgres
from integration.harness.server import Server

# PyIceberg's threads share one fsspec client, and race to register its signer.
os.environ["PYICEBERG_MAX_WORKERS"] = "1"


STORES_BY_MARKER = {
    "both_stores": ["sqlite", "postgres"],
    "on_postgres": ["postgres"],
    "on_pgbouncer": ["pgbouncer_session", "pgbouncer_transaction"],
}


def pytest_generate_tests(metafunc):
    stores = [store for marker, names in STORES_BY_MARKER.items() if metafunc.definition.get_closest_marker(marker) for store in names]
    if stores:
        metafunc.parametrize("store", stores)


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture
def pgbouncer_session(postgres):
    with contextlib.closing(PgBouncer(postgres, "session")) as pooler:
        yield pooler


@pytest.fixture
def pgbouncer_transaction(postgres):
    with contextlib.closing(PgBouncer(postgres, "transaction")) as pooler:
        yield pooler


@pytest.fixture
def store():
    """SQLite, unless the test has a marker in STORES_BY_MARKER. Any other store is the name of a fixture."""
    return "sqlite"


@pytest.fixture
def start_server(store, request, tmp_path):
    """start_server(*flags) starts one on an empty catalog; beside=server joins that one's database and warehouse.

    Background work is off unless maintenance=True. Every table is audited when the test ends.
    """
    servers, numbers = [], itertools.count(1)

    def start(*flags, maintenance=False, beside=None, database=None, env=None):
        if beside:
            database = database or beside.database
        elif store != "sqlite" and not database:
            database = request.getfixturevalue(store).create_database()
        data_dir = beside.data_dir if beside else tmp_path / f"data{next(numbers)}"
        servers.append(Server(data_dir, *flags, *([] if maintenance else ["--no-maintenance"]), database=database, env=env))
        return servers[-1]

    if store != "sqlite":
        request.getfixturevalue(store)
    yield start
    try:
        for server in servers:
            check_tables(server)
    finally:
        for server in servers:
            server.kill()
            print(server.read_log()[-4000:])


def check_tables(server):
    assert "panic" not in server.read_log()
    if server.audit and server.running and "--worker-only" not in server.flags:
        for table in server.list_tables():
            assert server.api("GET", table, "check")["problems"] == [], table


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture(scope="session")
def spark_context(tmp_path_factory):
    spark = clients.start_spark(tmp_path_factory.mktemp("spark"), for_tests=True)
    yield spark
    spark.stop()


@pytest.fixture
def spark_on(spark_context):
    """spark_on(server, {"scan-planning-mode": "server"}) is a session whose default catalog, rc, is that server."""
    return lambda server, properties=None: clients.attach_spark(spark_context, server.url, properties)


@pytest.fixture
def spark(spark_on, server):
    return spark_on(server)


@pytest.fixture
def iceberg(server):
    return clients.connect_pyiceberg(server.url)


@pytest.fixture
def duck(server):
    with clients.attach_duckdb(server.url) as connection:
        yield connection
