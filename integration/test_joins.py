import json

import pyarrow as pa
import pytest

from examples import spark_join_filter
from integration.harness.clients import connect_pyiceberg
from integration.harness.spark_metrics import measure_shuffle_bytes


def build_side(name, key, where=""):
    return {"table": {"namespace": ["db"], "name": name}, "key": key, "where": where}


def plan_join(server, build, probe):
    plan = server.call("POST", "/api/v1/join-plans", json={"join": "inner", "build": build, "probe": probe})
    assert plan["applied"], plan["reason"]
    return plan


def fetch_filter_blob(server, plan):
    return server.request("GET", f"/api/v1/join-plans/{plan['id']}/filter").content


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stock_engines_join_against_the_plans_table(server, spark, iceberg, duck, version):
    """The probe has two specs, deletes, an update, a renamed column and another engine's files."""
    server.insert("db.build", "k\n3\n5\n7\n41\n", create=True)
    spark.sql(f"""CREATE TABLE db.probe (k bigint, old string) TBLPROPERTIES ('format-version' = '{version}',
        'restcatalog.index.columns' = 'k', 'write.delete.mode' = '{"merge-on-read" if version > 1 else "copy-on-write"}',
        'write.update.mode' = '{"merge-on-read" if version > 1 else "copy-on-write"}')""")
    spark.sql("INSERT INTO db.probe SELECT id, 'v' || id FROM range(0, 30, 1, 3)")
    spark.sql("ALTER TABLE db.probe ADD PARTITION FIELD truncate(20, k)")
    spark.sql("ALTER TABLE db.probe RENAME COLUMN old TO v")
    spark.sql("INSERT INTO db.probe VALUES (0, 'no'), (19, 'no'), (41, 'v41'), (99, 'no')")
    spark.sql("DELETE FROM db.probe WHERE k IN (3, 25)")
    spark.sql("UPDATE db.probe SET v = 'new' WHERE k = 7")
    assert server.api("POST", "db.probe", "index")["indexed-files"] > 4
    server.insert("db.probe", "k,v\n3,again\n")

    plan = plan_join(server, build_side("build", "k"), build_side("probe", "k"))
    assert plan["files-before"] - plan["files-after"] == 4, "three by their bounds, and one by its index"
    table = f"db.{plan['table']['name']}"
    if version == 3:
        lineage = "SELECT k, _row_id, _last_updated_sequence_number FROM {} WHERE k IN (3, 5, 7, 41) ORDER BY k"
        assert spark.sql(lineage.format(table)).collect() == spark.sql(lineage.format("db.probe")).collect()
    with pytest.raises(Exception, match="GC is disabled|read-only"):
        spark.sql(f"DROP TABLE {table} PURGE")
    for action, query in [("compact", {}), ("expire", {"older_than": "0s"}), ("cleanup", {"older_than": "0s", "force": True})]:
        server.api("POST", "db.probe", action, **query)

    expected = [(3, "again"), (5, "v5"), (7, "new"), (41, "v41")]
    query = "SELECT k, v FROM rc.{} JOIN rc.db.build USING (k) ORDER BY k"
    for name in ["db.probe", table]:
        assert [tuple(row) for row in spark.sql(query.format(name)).collect()] == expected
        assert duck.sql(query.format(name)).fetchall() == expected
        rows = iceberg.load_table(name).scan(row_filter="k IN (3, 5, 7, 41)").to_arrow().to_pylist()
        assert sorted(tuple(row.values()) for row in rows) == expected

    empty = "db." + plan_join(server, {"keys": []}, build_side("probe", "k"))["table"]["name"]
    assert (
        spark.table(empty).collect()
        == duck.sql(f"FROM rc.{empty}").fetchall()
        == iceberg.load_table(empty).scan().to_arrow().to_pylist()
        == []
    )


def test_the_spark_recipe_shrinks_the_shuffle_and_keeps_the_answer(server, spark):
    spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    server.insert("db.build", "k\n" + "".join(f"{k}\n" for k in range(0, 50_000, 100)), create=True)
    server.insert("db.probe", "k,v\n,1\n" + "".join(f"{k},{k * k}\n" for k in range(50_000)), create=True)
    blob = fetch_filter_blob(server, plan_join(server, build_side("build", "k"), build_side("probe", "k")))
    probe, answers = spark.table("db.probe"), []

    def measure_shuffle(rows):
        return measure_shuffle_bytes(spark, lambda: answers.append(sorted(rows.join(spark.table("db.build"), "k").collect())))

    assert measure_shuffle(spark_join_filter.keep_matching(probe, "k", blob)) < measure_shuffle(probe) / 10
    assert answers[0] == answers[1] and len(answers[0]) == 500
    nothing = fetch_filter_blob(server, plan_join(server, build_side("build", "k", "k < 0"), build_side("probe", "k")))
    assert spark_join_filter.keep_matching(probe, "k", nothing).count() == 0
    for bad in [b"", blob[:-1], blob[:9] + b"?" + blob[10:]]:
        with pytest.warns(match="passes every row"):
            assert spark_join_filter.keep_matching(probe, "k", bad) is probe


def test_the_recipe_hashes_every_key_as_the_server_does(server, iceberg, spark):
    text = ["é" * (size // 2) + "x" * (size % 2) for size in range(100)]
    numbers = [(-7) ** power for power in range(7)]
    columns = {
        "string": pa.array(text),
        "binary": pa.array(text).cast(pa.binary()),
        "bigint": pa.array(numbers),
        "int": pa.array(numbers, pa.int32()),
        "date": pa.array(numbers, pa.date32()),
        "timestamp_ntz": pa.array(numbers, pa.timestamp("us")),
        "timestamp": pa.array(numbers, pa.timestamp("us", "UTC")),
    }
    iceberg.create_namespace("db")
    for spark_type, keys in columns.items():
        rows = pa.table({"k": pa.concat_arrays([keys, pa.nulls(1, keys.type)]), "n": range(len(keys) + 1)})
        iceberg.create_table(f"db.t_{spark_type}", rows.schema).append(rows)
        plan = plan_join(server, build_side(f"t_{spark_type}", "k", "n > 1"), build_side(f"t_{spark_type}", "k"))
        passing = spark_join_filter.keep_matching(spark.table(f"db.t_{spark_type}"), "k", fetch_filter_blob(server, plan))
        assert sorted(row.n for row in passing.select("n").collect()) == list(range(2, len(keys))), spark_type
        with pytest.raises(ValueError, match="the column is double"):
            spark_join_filter.read_blocks(fetch_filter_blob(server, plan), "double")


@pytest.mark.on_postgres
def test_any_server_serves_a_plan(server, start_server):
    server.insert("db.probe", "k\n1\n2\n", create=True)
    plan = plan_join(server, {"keys": [2]}, build_side("probe", "k"))
    assert json.loads(start_server(beside=server).request("GET", f"/api/v1/join-plans/{plan['id']}/rows").content) == {"k": 2}


def test_a_stock_client_gets_point_look_ups_on_a_second_column(server):
    client = connect_pyiceberg(server.url, {"scan-planning-mode": "server"})
    client.create_namespace("db")
    parts = [pa.table({"user": [f"u{user:03}" for user in range(file, 300, 3)]}) for file in range(3)]
    table = client.create_table("db.t", parts[0].schema, properties={"restcatalog.index.columns": "user"})
    for part in parts:
        table.append(part)
    scan = table.scan(row_filter="user = 'u100'")
    assert len(list(scan.plan_files())) == 3
    server.api("POST", "db.t", "index")
    assert len(list(scan.plan_files())) == 1
    assert scan.to_arrow().to_pylist() == [{"user": "u100"}]
