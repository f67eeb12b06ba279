"""Server-side planning, held to the stock clients' own planners and to a plain evaluation of the rows."""

import datetime as dt
import math
import os
import random
import uuid
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import expressions as ex
from pyiceberg import transforms, types
from pyiceberg.schema import Schema

from integration.harness import clients
from integration.harness.server import format_table_path
from integration.harness.tools import wait_until

SERVER_PLANNING = {"scan-planning-mode": "server"}


def count_served_plans(server):
    lines = server.request("GET", "/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("restcatalog_plan_files_considered_total"))


@pytest.fixture
def remote_spark(spark_on, server):
    session = spark_on(server, SERVER_PLANNING)
    session.sql("CREATE NAMESPACE db")
    yield session
    assert count_served_plans(server) > 0


def query_first_row(spark, query):
    return tuple(spark.sql(query).first())


@pytest.mark.parametrize(("mode", "version"), [("copy-on-write", 2), ("merge-on-read", 2), ("merge-on-read", 3)])
def test_spark_loses_no_rows_when_it_rewrites(server, remote_spark, mode, version):
    modes = ", ".join(f"'write.{operation}.mode'='{mode}'" for operation in ("delete", "update", "merge"))
    remote_spark.sql(f"""
        CREATE TABLE db.t TBLPROPERTIES ('format-version'='{version}', 'write.parquet.row-group-size-bytes'='20000',
            'restcatalog.plan.page-files'='1', {modes})
        AS SELECT id, 0 AS v FROM range(0, 100000, 1, 2)""")
    assert all(len(file["row-groups"]) > 5 for file in server.list_files("db.t", row_groups=True))
    for statement, rows, total in [
        ("DELETE FROM db.t WHERE id = 5", 99_999, 0),
        ("UPDATE db.t SET v = 1 WHERE id IN (6, 70000)", 99_999, 2),
        (
            """MERGE INTO db.t t USING (SELECT * FROM VALUES (7), (-1) AS s(id)) s ON t.id = s.id AND t.id < 10
            WHEN MATCHED THEN UPDATE SET v = 10 WHEN NOT MATCHED THEN INSERT (id, v) VALUES (s.id, 100)""",
            100_000,
            112,
        ),
        ("CALL system.rewrite_data_files(table => 'db.t', where => 'id = 8', options => map('rewrite-all', 'true'))", 100_000, 112),
    ]:
        remote_spark.sql(statement).collect()
        assert query_first_row(remote_spark, "SELECT count(*), sum(v) FROM db.t") == (rows, total), statement
        if statement.startswith("UPDATE"):
            scanned = clients.connect_pyiceberg(server.url, SERVER_PLANNING).load_table("db.t").scan("id < 10").to_arrow()
            assert sorted(scanned["id"].to_pylist()) == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert server.load_metadata("db.t")["snapshots"][-1]["summary"]["operation"] == "replace"


SPARK_COLUMNS = {
    "i int": ("-7", "7"),
    "l bigint": ("9007199254740992", "9007199254740993"),
    "f float": ("0.1F", "1.0F"),
    "x double": ("double('-Infinity')", "1e300"),
    "p decimal(20, 2)": ("-1.29", "100.50"),
    "s string": ("''", "'é/\"x'"),
    "b binary": ("X'00'", "X'00ff'"),
    "ok boolean": ("false", "true"),
    "d date": ("DATE '1969-12-31'", "DATE '2026-01-01'"),
    "ts timestamp": ("TIMESTAMP '1969-12-31 23:59:59.999999'", "TIMESTAMP '2026-01-01 00:00:00'"),
    "ntz timestamp_ntz": ("TIMESTAMP_NTZ '1960-01-01 00:00:00'", "TIMESTAMP_NTZ '2026-01-01 00:00:00.000001'"),
}


def test_spark_filters_every_type_by_partition_and_by_metrics(server, remote_spark):
    """Spark trusts the plan where a filter selects whole partitions, so an extra file is a wrong answer too."""
    names = [column.split()[0] for column in SPARK_COLUMNS]
    rows = [[values[k] for values in SPARK_COLUMNS.values()] for k in (0, 1)] + [["NULL"] * len(names)]
    conditions = {"n.a = 1": [1], "n IS NOT NULL AND tags IS NOT NULL": [0, 1, 2], "s LIKE 'é%'": [1], "s NOT LIKE 'é%'": [0]}
    for turn, (name, (low, high)) in enumerate(zip(names, SPARK_COLUMNS.values(), strict=True)):
        conditions[f"{name} = {high}"] = [1]
        conditions |= [
            {f"{name} < {high} OR {name} IS NULL": [0, 2]},
            {f"{name} > {low}": [1]},
            {f"{name} != {high}": [0]},
            {f"{name} IN ({low}, {high})": [0, 1]},
        ][turn % 4]
    layouts = {"identity": ", ".join(names), "transformed": "bucket(4, l), truncate(2, s), truncate(50, p), month(d), hour(ts), day(ntz)"}
    for table, spec in layouts.items():
        remote_spark.sql(
            f"CREATE TABLE db.{table} (k int, {', '.join(SPARK_COLUMNS)}, n struct<a: int>, tags array<struct<t: int>>) PARTITIONED BY ({spec})"
        )
        values = ", ".join(f"({k}, {', '.join(row)}, named_struct('a', {k}), array(named_struct('t', 1)))" for k, row in enumerate(rows))
        remote_spark.sql(f"INSERT INTO db.{table} VALUES {values}")
        query = " UNION ALL ".join(f"SELECT {n} AS n, k FROM db.{table} WHERE {where}" for n, where in enumerate(conditions))
        found = remote_spark.sql(query).collect()
        assert {where: sorted(row.k for row in found if row.n == n) for n, where in enumerate(conditions)} == conditions
    everything = "SELECT * FROM db.{} ORDER BY k"
    assert remote_spark.sql(everything.format("identity")).collect() == remote_spark.sql(everything.format("transformed")).collect()
    assert query_first_row(remote_spark, "SELECT min(i), max(l), count(s) FROM db.transformed") == (-7, 9007199254740993, 2)


def test_spark_plans_through_evolution_and_time(server, remote_spark):
    remote_spark.sql("CREATE TABLE db.t (a int, b int, zone string, ts timestamp) PARTITIONED BY (zone, hour(ts))")
    remote_spark.sql("INSERT INTO db.t VALUES (1, 2, 'x', TIMESTAMP '2019-01-01'), (3, 4, 'y', timestamp_micros(7827063696000000000))")
    first = server.load_metadata("db.t")["current-snapshot-id"]
    assert query_first_row(remote_spark, "SELECT collect_list(a) FROM db.t WHERE ts > '2020-01-01'") == ([3],)
    for change in ["RENAME COLUMN a TO c", "RENAME COLUMN b TO a", "ALTER COLUMN a TYPE bigint", "DROP PARTITION FIELD zone"]:
        remote_spark.sql(f"ALTER TABLE db.t {change}")
    assert query_first_row(remote_spark, "SELECT collect_list(c) FROM db.t WHERE a = 2") == ([1],)
    assert query_first_row(remote_spark, "SELECT collect_list(a) FROM db.t WHERE c = 3") == ([4],)
    server.insert("db.t", "c,a\n5,6\n")
    assert query_first_row(remote_spark, "SELECT sum(c) FROM db.t WHERE a > 2") == (8,)
    assert query_first_row(remote_spark, f"SELECT collect_list(b) FROM db.t VERSION AS OF {first} WHERE a = 1") == ([2],)


def test_spark_scan_reports_are_counted_in_the_advice(server, spark):
    for rows in ("1\n900", "2\n800"):
        server.insert("db.t", f"id\n{rows}\n", create=True)
        server.api("POST", "db.t", "flush")
    for _ in range(3):
        assert spark.sql("SELECT * FROM db.t WHERE id = 424").collect() == []
    suggestions = wait_until(lambda: server.api("GET", "db.t")["advice"]["suggestions"], "Spark's scan reports")
    assert [(s["kind"], s["value"]) for s in suggestions] == [("sort-order", "id")]


def test_duckdbs_manifests_and_deletes_are_planned(server, duck):
    duck.execute("""
        CREATE SCHEMA rc.db;
        CREATE TABLE rc.db.t (id int, zone varchar, d date) PARTITIONED BY (zone, month(d));
        INSERT INTO rc.db.t VALUES (1, 'a', '2026-01-01'), (2, 'a', '2026-01-02'), (3, 'b', '1969-12-31'), (4, NULL, NULL);
        INSERT INTO rc.db.t VALUES (5, 'a', '2026-01-03');
        DELETE FROM rc.db.t WHERE id = 1""")
    table = clients.connect_pyiceberg(server.url, SERVER_PLANNING).load_table("db.t")
    for where, ids, files in [("zone = 'a'", [2, 5], 2), ("d < '1970-01-01'", [3], 1), ("zone IS NULL", [4], 1), ("id = 1", [], 1)]:
        assert sorted(table.scan(where).to_arrow()["id"].to_pylist()) == ids
        assert len(list(table.scan(where).plan_files())) == files


@pytest.mark.on_postgres
def test_any_server_continues_a_plan(start_server):
    first = start_server()
    servers = [first, start_server(beside=first)]
    first.insert("db.t", "id\n1\n2\n3\n4\n5\n", create=True, partition="id")
    first.set_properties("db.t", {"restcatalog.plan.page-files": "2"})
    path = f"/v1/{format_table_path('db.t')}"
    pages = [first.call("POST", f"{path}/plan", json={"filter": {"type": "not-in", "term": "id", "values": list(range(5, 500))}})]
    while "plan-tasks" in pages[-1]:
        pages.append(servers[len(pages) % 2].call("POST", f"{path}/tasks", json={"plan-task": pages[-1]["plan-tasks"][0]}))
    assert sorted(task["data-file"]["partition"] for page in pages for task in page["file-scan-tasks"]) == [[1], [2], [3], [4]]
    servers[1].call("DELETE", f"{path}/plan/{pages[0]['plan-id']}")
    assert first.call("GET", f"{path}/plan/{pages[0]['plan-id']}") == {"status": "cancelled"}


def test_times_before_1970_whatever_the_servers_zone(start_server):
    server = start_server(env={"TZ": "Pacific/Kiritimati"})
    for unit in ("year", "month", "day", "hour"):
        server.insert(f"db.{unit}", "ts\n1969-12-31T23:59:59.999999Z\n", create=True, partition=f"{unit}(ts)")
        plan = server.call("POST", f"/v1/{format_table_path(f'db.{unit}')}/plan", json={"filter": {"type": "lt", "term": "ts", "value": 0}})
        assert [task["data-file"]["partition"] for task in plan["file-scan-tasks"]] == [["1969-12-31" if unit == "day" else -1]]


LONG = "é" * 20
INSTANTS = [dt.datetime(1968, 5, 5), dt.datetime(1969, 12, 31, 23, 59, 59, 999999), dt.datetime(1970, 1, 1), dt.datetime(2026, 1, 1, 12)]
POOLS = {
    "i": (types.IntegerType(), [-11, -1, 0, 9, 10, 2**31 - 1]),
    "x": (types.DoubleType(), [math.nan, -1.5, -0.0, 0.0, 0.1, 7.0]),
    "p": (types.DecimalType(9, 2), [Decimal(text) for text in ("-1.29", "0.00", "0.49", "100.50")]),
    "s": (types.StringType(), ["", "a", "abc", "abd", LONG + "a", LONG + "b"]),
    "b": (types.BinaryType(), [b"\x00", b"\x00\xff", b"\xff"]),
    "d": (types.DateType(), [instant.date() for instant in INSTANTS]),
    "t": (types.TimeType(), [dt.time(0, 0), dt.time(12, 0, 0, 1), dt.time(23, 59)]),
    "ts": (types.TimestamptzType(), [instant.replace(tzinfo=dt.UTC) for instant in INSTANTS]),
    "u": (types.UUIDType(), [uuid.UUID(int=1 << 124), uuid.UUID(int=15 << 124)]),
    "ok": (types.BooleanType(), [False, True]),
}
PARTITIONS = [
    ("s", transforms.IdentityTransform()),
    ("s", transforms.TruncateTransform(2)),
    ("i", transforms.BucketTransform(3)),
    ("p", transforms.TruncateTransform(50)),
    ("d", transforms.MonthTransform()),
    ("ts", transforms.DayTransform()),
]
COMPARISONS = {
    "=": ex.EqualTo,
    "!=": ex.NotEqualTo,
    "<": ex.LessThan,
    "<=": ex.LessThanOrEqual,
    ">": ex.GreaterThan,
    ">=": ex.GreaterThanOrEqual,
}


class RandomTable:
    """Written by PyIceberg and by the server in turn, while its schema and spec change."""

    def __init__(self, server, catalog, seed):
        self.server, self.random, self.name, self.rows = server, random.Random(seed), f"db.t{seed}", []
        self.names = {name: name for name in POOLS}
        fields = [types.NestedField(n, name, kind) for n, (name, (kind, _)) in enumerate(POOLS.items(), 2)]
        self.table = catalog.create_table(self.name, Schema(types.NestedField(1, "k", types.LongType()), *fields))
        for _ in range(3):
            self.table.append(self.batch())
        with self.table.update_schema() as schema:
            schema.update_column("i", types.LongType())
            schema.rename_column("x", "y")
        self.names["x"] = "y"
        for source, transform in self.random.sample(PARTITIONS, 2):
            with self.table.update_spec() as spec:
                spec.add_field(source, transform)
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, (batch := self.batch()).schema) as stream:
                stream.write(batch)
            server.insert(self.name, sink.getvalue().to_pybytes(), format="arrow")
            self.table.refresh()

    def batch(self):
        rows = [
            {"k": len(self.rows) + n} | {name: self.random.choice([None, *pool]) for name, (_, pool) in POOLS.items()}
            for n in range(self.random.randint(1, 4))
        ]
        self.rows += rows
        return self.arrow(rows)

    def arrow(self, rows):
        renamed = [{self.names.get(k, k): v.bytes if isinstance(v, uuid.UUID) else v for k, v in row.items()} for row in rows]
        return pa.Table.from_pylist(renamed, schema=self.table.schema().as_arrow())

    def condition(self, depth):
        """The same filter as text and for PyIceberg, and whether correctness can need files that PyIceberg skips."""
        if depth and self.random.random() < 0.5:
            (a, left, wide), (b, right, also) = self.condition(depth - 1), self.condition(depth - 1)
            word, join = self.random.choice([("AND", ex.And), ("OR", ex.Or)])
            return f"({a} {word} {b})", join(left, right), wide or also
        source = self.random.choice(list(POOLS))
        name, values = self.names[source], self.random.sample([v for v in POOLS[source][1] if v == v], 2)
        texts = ["'" + (v.hex() if isinstance(v, bytes) else str(v).lower() if isinstance(v, bool) else str(v)) + "'" for v in values]
        choices = [(f"{name} {op} {texts[0]}", make(name, values[0]), source == "x" and op[0] in ">!") for op, make in COMPARISONS.items()]
        choices += [(f"{name} IN ({', '.join(texts)})", ex.In(name, values), False), (f"{name} IS NULL", ex.IsNull(name), False)]
        if source == "s":
            choices.append((f"s LIKE '{values[0]}%'", ex.StartsWith(name, values[0]), False))
        return self.random.choice(choices)


@pytest.mark.parametrize("seed", range(30 if os.environ.get("RESTCATALOG_SOAK") == "1" else 3))
def test_random_filters_skip_no_row_and_keep_no_more_than_pyiceberg(server, iceberg, seed):
    iceberg.create_namespace("db")
    subject = RandomTable(server, iceberg, seed)
    remote = clients.connect_pyiceberg(server.url, SERVER_PLANNING).load_table(subject.name)
    file_of = {}
    for file in server.list_files(subject.name):
        file_of |= dict.fromkeys(pq.read_table(file["path"].removeprefix("file://"), partitioning=None)["k"].to_pylist(), file["path"])
    with duckdb.connect() as oracle:
        oracle.register("written", subject.arrow(subject.rows))
        oracle.execute("CREATE TABLE t AS SELECT * REPLACE (lower(hex(b)) AS b) FROM written")
        for _ in range(40):
            where, expression, may_need_more = subject.condition(2)
            expected = sorted(k for (k,) in oracle.execute(f"SELECT k FROM t WHERE {where}").fetchall())
            assert sorted(row["k"] for row in server.read_rows(subject.name, where=where, select="k")) == expected, where
            ours = {task.file.file_path for task in remote.scan(expression).plan_files()}
            assert {file_of[k] for k in expected} <= ours, where
            # Its plan_files goes on to work out residuals, which fails on a null partition value.
            theirs = {entry.data_file.file_path for entries in subject.table.scan(expression)._plan_manifest_entries() for entry in entries}
            assert may_need_more or ours - {file_of[k] for k in expected} <= theirs, where


def test_pyiceberg_counts_and_reads_through_the_plan(server):
    server.insert("db.t", "zone,x\na,1.5\na,2.5\n,3.5\n", create=True, partition="zone")
    table = clients.connect_pyiceberg(server.url, SERVER_PLANNING).load_table("db.t")
    for where, count in [("x > 1.5", 2), ("zone IS NULL", 1), (ex.GreaterThan("x", math.inf), 0), (ex.AlwaysTrue(), 3)]:
        assert table.scan(where).count() == len(table.scan(where).to_arrow()) == count, where
    assert len(table.scan("X < 2", case_sensitive=False).to_arrow()) == 1
    assert count_served_plans(server) > 0
