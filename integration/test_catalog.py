"""Stock Spark, PyIceberg and DuckDB use the standard catalog."""

import datetime
import itertools
import socket
import socketserver
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError
from pyiceberg.manifest import read_manifest_list
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import LongType, StringType

from integration.harness import clients

IDS = pa.schema([("id", pa.int64())])


def build_id_table(*values):
    return pa.table({"id": list(values)}, schema=IDS)


def read_sorted_ids(table, **scan):
    return sorted(table.scan(**scan).to_arrow()["id"].to_pylist())


@pytest.mark.both_stores
def test_spark_sql(spark, server, store):
    def query_rows(query):
        return sorted(tuple(row) for row in spark.sql(query).collect())

    # Each store takes another format version and kind of delete, to keep the run short.
    version, mode = {"sqlite": (2, "copy-on-write"), "postgres": (3, "merge-on-read")}[store]
    modes = ", ".join(f"'write.{operation}.mode' = '{mode}'" for operation in ("delete", "update", "merge"))
    for statement in f"""
        CREATE NAMESPACE shop.eu;
        USE shop.eu;
        CREATE TABLE t (id int, name string) PARTITIONED BY (bucket(2, id)) TBLPROPERTIES ('format-version' = '{version}', {modes});
        INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c');
        ALTER TABLE t CREATE TAG first;
        ALTER TABLE t CREATE BRANCH audit;
        UPDATE t SET name = 'B' WHERE id = 2;
        DELETE FROM t WHERE id = 3;
        ALTER TABLE t ALTER COLUMN id TYPE bigint;
        ALTER TABLE t RENAME COLUMN name TO label;
        ALTER TABLE t ADD COLUMN day date;
        ALTER TABLE t REPLACE PARTITION FIELD bucket(2, id) WITH month(day);
        ALTER TABLE t WRITE ORDERED BY label DESC;
        MERGE INTO t USING (SELECT * FROM VALUES (1, 'A'), (4, 'd') AS given(id, label)) s ON t.id = s.id
            WHEN MATCHED THEN UPDATE SET label = s.label WHEN NOT MATCHED THEN INSERT (id, label, day) VALUES (s.id, s.label, DATE '2026-01-02');
        INSERT INTO rc.shop.eu.t.branch_audit VALUES (9, 'z', NULL);
        CREATE TABLE copy AS SELECT id FROM t;
        CREATE VIEW v AS SELECT label FROM t""".split(";"):
        spark.sql(statement)

    assert query_rows("SELECT * FROM t") == [(1, "A", None), (2, "B", None), (4, "d", datetime.date(2026, 1, 2))]
    assert query_rows("SELECT * FROM t VERSION AS OF 'first'") == [(1, "a"), (2, "b"), (3, "c")]
    assert query_rows("SELECT id FROM t VERSION AS OF 'audit'") == [(1,), (2,), (3,), (9,)]
    metadata = server.load_metadata("shop.eu.t")
    first = metadata["snapshot-log"][0]["timestamp-ms"]
    assert query_rows(f"SELECT id FROM t TIMESTAMP AS OF timestamp_millis({first})") == [(1,), (2,), (3,)]
    assert (metadata["default-spec-id"], metadata["default-sort-order-id"]) == (1, 1)
    assert query_rows("SELECT * FROM copy") == [(1,), (2,), (4,)]
    assert query_rows("SELECT * FROM v") == [("A",), ("B",), ("d",)]

    for statement in [
        "\n        REPLACE TABLE copy AS SELECT 'text' AS id",
        "\n        ALTER TABLE copy RENAME TO renamed",
        "\n        CREATE OR REPLACE VIEW v AS SELECT id FROM renamed",
        "\n        ALTER VIEW v RENAME TO rc.shop.eu.w",
        "\n        DROP TABLE t",
    ]:
        spark.sql(statement)
    assert query_rows("SELECT * FROM w") == [("text",)]
    assert [row.tableName for row in spark.sql("SHOW TABLES").collect()] == ["renamed"]


@pytest.mark.both_stores
def test_pyiceberg(iceberg):
    iceberg.create_namespace(("p q", "é"))
    assert iceberg.list_namespaces("p q") == [("p q", "é")]
    name = ("p q", "é", "x/y+z%")
    with iceberg.create_table_transaction(name, pa.schema([("id", pa.int32())]), properties={"format-version": "1"}) as staged:
        staged.append(pa.table({"id": pa.array([1, 2], pa.int32())}))
        assert not iceberg.table_exists(name)
    table = iceberg.load_table(name)
    first = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_tag(first, "first").create_branch(first, "audit").commit()
    table.transaction().upgrade_table_version(2).commit_transaction()
    table.update_schema().update_column("id", LongType()).add_column("note", StringType()).commit()
    table.append(build_id_table(3, 4))
    table.append(build_id_table(9), branch="audit")
    table.delete("id = 3")
    table.overwrite(build_id_table(5), "id = 4")
    table.update_spec().add_field("id", BucketTransform(4)).commit()
    table.update_sort_order().asc("id", BucketTransform(4)).commit()

    table = iceberg.rename_table(name, ("p q", "renamed"))
    assert read_sorted_ids(table) == [1, 2, 5]
    assert read_sorted_ids(table, snapshot_id=first) == [1, 2]
    assert read_sorted_ids(table, snapshot_id=table.snapshot_by_name("audit").snapshot_id) == [1, 2, 9]
    table.maintenance.expire_snapshots().older_than(datetime.datetime.now(datetime.UTC)).commit()
    assert len(table.refresh().snapshots()) == 3

    iceberg.drop_table(table.name())
    with pytest.raises(NoSuchTableError):
        iceberg.load_table(table.name())
    assert read_sorted_ids(iceberg.register_table(("p q", "again"), table.metadata_location)) == [1, 2, 5]


@pytest.mark.both_stores
def test_duckdb(duck, iceberg):
    duck.execute("""
        CREATE SCHEMA rc.shop;
        CREATE TABLE rc.shop.t (id BIGINT, name VARCHAR);
        INSERT INTO rc.shop.t VALUES (1, 'a'), (2, 'b'), (3, 'c');
        UPDATE rc.shop.t SET name = 'B' WHERE id = 2;
        DELETE FROM rc.shop.t WHERE id = 3;
        MERGE INTO rc.shop.t t USING (SELECT 4 AS id) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'd');
        CREATE TABLE rc.shop.copy AS SELECT id FROM rc.shop.t;
        BEGIN; INSERT INTO rc.shop.t VALUES (5, 'e'); INSERT INTO rc.shop.copy VALUES (5); COMMIT;
        ALTER TABLE rc.shop.t ADD COLUMN more INTEGER;
        ALTER TABLE rc.shop.copy RENAME TO renamed""")
    assert duck.sql("FROM rc.shop.t ORDER BY id").fetchall() == [(1, "a", None), (2, "B", None), (4, "d", None), (5, "e", None)]
    first = iceberg.load_table("shop.t").snapshots()[0].snapshot_id
    assert duck.sql(f"SELECT sum(id) FROM rc.shop.t AT (VERSION => {first})").fetchall() == [(6,)]
    assert read_sorted_ids(iceberg.load_table("shop.renamed")) == [1, 2, 4, 5]
    duck.execute("DROP TABLE rc.shop.t")
    assert iceberg.list_tables("shop") == [("shop", "renamed")]


def test_our_maintenance_fails_no_append(server, duck, iceberg):
    for value in (1, 2):
        server.insert("shop.t", f"id\n{value}\n", create=True)
        server.api("POST", "shop.t", "flush")
    server.set_properties("shop.t", {"commit.retry.num-retries": "0"})
    stale = iceberg.load_table("shop.t")
    assert server.api("POST", "shop.t", "compact") and len(server.list_files("shop.t")) == 1
    stale.append(build_id_table(3))

    duck.execute("BEGIN; INSERT INTO rc.shop.t VALUES (4); INSERT INTO rc.shop.t VALUES (5)")
    server.insert("shop.t", "id\n6\n")
    server.api("POST", "shop.t", "flush")
    duck.execute("COMMIT")

    assert duck.sql("SELECT list(id ORDER BY id) FROM rc.shop.t").fetchall() == [([1, 2, 3, 4, 5, 6],)]
    with pytest.raises(CommitFailedException):
        stale.append(build_id_table(7))


MERGE_AT_ONCE = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "2", "commit.retry.num-retries": "0"}


@pytest.mark.parametrize("version", ["1", "2"])
def test_our_maintenance_fails_no_append_that_merges_manifests(server, duck, iceberg, version):
    iceberg.create_namespace("shop")
    stale = iceberg.create_table("shop.t", IDS, properties=MERGE_AT_ONCE | {"format-version": version})
    stale.append(build_id_table(1))
    stale.append(build_id_table(2))
    assert server.api("POST", "shop.t", "compact") and len(server.list_files("shop.t")) == 1
    stale.append(build_id_table(3))

    server.insert("shop.t", "id\n4\n")
    server.api("POST", "shop.t", "flush")
    with stale.transaction() as both:
        both.update_spec().add_identity("id").commit()
        both.append(build_id_table(5, 6))
        both.append(build_id_table(7))

    table = iceberg.load_table("shop.t")
    rebased = [snapshot.summary["restcatalog.rebased-from"] for snapshot in table.snapshots()]
    for path in (rebased[-4], rebased[-1]):
        assert any(manifest.existing_files_count for manifest in read_manifest_list(table.io.new_input(path))), "the client merged"
    assert read_sorted_ids(table) == [1, 2, 3, 4, 5, 6, 7]
    assert read_sorted_ids(table, row_filter="id = 6") == [6]
    assert table.current_snapshot().summary["total-records"] == "7"
    assert duck.sql("SELECT list(id ORDER BY id) FROM rc.shop.t").fetchall() == [([1, 2, 3, 4, 5, 6, 7],)]


@pytest.mark.on_postgres
def test_eight_writers_without_retries_commit_every_append(start_server):
    servers = [start_server()]
    servers.append(start_server(beside=servers[0]))
    iceberg = clients.connect_pyiceberg(servers[0].url)
    iceberg.create_namespace("shop")
    iceberg.create_table("shop.t", IDS, properties={"restcatalog.commit.rebase-appends": "true", "commit.retry.num-retries": "0"})
    tables = [clients.connect_pyiceberg(servers[writer % 2].url).load_table("shop.t") for writer in range(8)]

    def append_values(writer):
        for value in range(writer * 20, writer * 20 + 20):
            tables[writer].append(build_id_table(value))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append_values, range(8)))
    table = iceberg.load_table("shop.t")
    assert read_sorted_ids(table) == list(range(160))
    assert table.current_snapshot().summary["total-records"] == "160"


SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "required": False, "type": "long"}]}
TABLES = "/v1/namespaces/shop/tables"


def append_change(metadata, name, snapshot_id):
    """A commit of a snapshot whose files do not exist."""
    head = metadata.get("refs", {}).get("main", {}).get("snapshot-id")
    snapshot = {
        "snapshot-id": snapshot_id,
        "parent-snapshot-id": head,
        "sequence-number": metadata["last-sequence-number"] + 1,
        "timestamp-ms": int(time.time() * 1000),
        "manifest-list": f"{metadata['location']}/metadata/{snapshot_id}.avro",
        "summary": {"operation": "append"},
    }
    return {
        "identifier": {"namespace": ["shop"], "name": name},
        "requirements": [{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": head}],
        "updates": [
            {"action": "add-snapshot", "snapshot": snapshot},
            {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": snapshot_id},
        ],
    }


def list_snapshot_ids(server, name):
    return [snapshot["snapshot-id"] for snapshot in server.load_metadata(f"shop.{name}")["snapshots"]]


@pytest.mark.on_postgres
def test_transactions_through_two_servers_are_all_or_nothing(start_server):
    servers = [start_server()]
    servers.append(start_server(beside=servers[0]))
    servers[0].audit = servers[1].audit = False
    servers[0].call("POST", "/v1/namespaces", json={"namespace": ["shop"]})
    for name in "ab":
        servers[0].call("POST", TABLES, json={"name": name, "schema": SCHEMA})

    def commit_transaction(snapshot_id):
        first_server, second_server = servers[snapshot_id % 2], servers[1 - snapshot_id % 2]
        status = 409
        while status == 409:
            changes = [
                append_change(first_server.load_metadata(f"shop.{name}"), name, snapshot_id) for name in ("ab", "ba")[snapshot_id % 2]
            ]
            status = first_server.request("POST", "/v1/transactions/commit", json={"table-changes": changes}).status_code
        assert status == 204
        assert snapshot_id in list_snapshot_ids(second_server, "b")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(commit_transaction, range(1, 61)))
    assert list_snapshot_ids(servers[0], "a") == list_snapshot_ids(servers[1], "b")
    assert sorted(list_snapshot_ids(servers[0], "a")) == list(range(1, 61))


class ResponseDropper(socketserver.ThreadingTCPServer):
    """Stands between a server and its Postgres, and cuts the connection in place of the response to every third commit."""

    daemon_threads = True

    def __init__(self, postgres_port):
        super().__init__(("127.0.0.1", 0), None)
        self.postgres_port, self.commits, self.dropped = postgres_port, itertools.count(), 0

    def finish_request(self, client, _):
        to_delete = threading.Event()

        def relay_requests():
            while data := client.recv(1 << 16):
                # Only a statement that moves or makes a pointer carries a metadata file's name.
                if b".metadata.json" in data and next(self.commits) % 3 == 0:
                    to_delete.set()
                postgres.sendall(data)

        with socket.create_connection(("127.0.0.1", self.postgres_port)) as postgres:
            threading.Thread(target=lambda: ignore_hang_up(relay_requests), daemon=True).start()
            while (data := postgres.recv(1 << 16)) and not to_delete.is_set():
                client.sendall(data)
            self.dropped += to_delete.is_set()

    def handle_error(self, *_):
        """A side hung up."""


def ignore_hang_up(relay):
    try:
        relay()
    except OSError:
        return


def test_commit_with_lost_database_response_is_never_refused(start_server, postgres):
    with ResponseDropper(postgres.port) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        database = postgres.create_database().replace(f":{postgres.port}/", f":{proxy.server_address[1]}/")
        server = start_server(database=database + "?sslmode=disable")
        server.audit = False
        server.call("POST", "/v1/namespaces", json={"namespace": ["shop"]})

        def send_with_retries(change):
            """Resends after an unknown outcome, as DuckDB does."""
            while (response := server.request("POST", f"{TABLES}/t", json=change)).status_code in (500, 503):
                pass
            return response.status_code

        staged = server.call("POST", TABLES, json={"name": "t", "schema": SCHEMA, "stage-create": True})["metadata"]
        definition = [
            {"action": "assign-uuid", "uuid": staged["table-uuid"]},
            {"action": "add-schema", "schema": SCHEMA},
            {"action": "set-current-schema", "schema-id": -1},
        ]
        assert (
            send_with_retries(
                {"requirements": [{"type": "assert-create"}], "updates": definition + append_change(staged, "t", 1)["updates"]}
            )
            == 200
        )

        def append_one(_):
            while True:
                loaded, snapshot_id = server.request("GET", f"{TABLES}/t"), uuid.uuid4().int >> 65
                status = send_with_retries(append_change(loaded.json()["metadata"], "t", snapshot_id)) if loaded.ok else 409
                assert status in (200, 409)
                if status == 200:
                    return snapshot_id

        with ThreadPoolExecutor(16) as pool:
            acknowledged = list(pool.map(append_one, range(16)))
        server.restart()
        assert sorted(list_snapshot_ids(server, "t")) == sorted([1, *acknowledged])
        assert proxy.dropped >= 5
        proxy.shutdown()
