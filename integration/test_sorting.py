import json

import pyarrow.parquet as pq
import pytest

ROWS = [
    {
        "id": n,
        "ts": f"2026-01-{1 + n % 3:02}T{n * 7 % 24:02}:00:00",
        "name": "aBcD"[n % 4],
        "payload": json.dumps({"user": {"n": n * 5 % 11}}),
    }
    for n in range(24)
]

# Each order, with DuckDB's spelling of its keys and the standard order that other engines see.
ORDERS = {
    "extract(hour from ts) DESC": ("-extract(hour from ts)", []),
    "day(ts), lower(name), id": ("(ts::date, lower(name), id)", ["day"]),
    "(payload->'user'->>'n')::bigint, id": ("((payload->'user'->>'n')::bigint, id)", []),
    "name, zorder(id, ts)": ("name", ["identity"]),
}


def load_and_flush(server, table, order):
    server.insert(table, "\n".join(map(json.dumps, ROWS)), format="ndjson", create=True, sort=order)
    server.api("POST", table, "flush")


def test_stock_engines_read_tables_with_expression_orders(server, spark, iceberg, duck):
    for number, (order, (keys, standard)) in enumerate(ORDERS.items()):
        name = f"db.t{number}"
        load_and_flush(server, name, order)
        table = iceberg.load_table(name)
        assert [str(field.transform) for field in table.sort_order().fields] == standard
        (file,) = server.list_files(name)
        assert (file.get("sort-order-id") or 0) == table.sort_order().order_id

        stored = pq.read_table(file["path"].removeprefix("file://"))
        in_file_order = duck.from_arrow(stored).select(keys).fetchall()
        assert in_file_order == sorted(in_file_order), order
        ids = stored["id"].to_pylist()
        assert sorted(ids) == list(range(24))
        assert table.scan().to_arrow()["id"].to_pylist() == ids
        assert [row.id for row in spark.table(name).collect()] == ids
        assert [row[0] for row in duck.sql(f"SELECT id FROM rc.{name}").fetchall()] == ids


def test_engines_write_and_evolve_a_table_with_an_expression_order(server, spark, iceberg):
    def get_current_order():
        return server.api("GET", "db.t", "sort-order")["order"]

    load_and_flush(server, "db.t", "day(ts), lower(name)")
    spark.sql("INSERT INTO db.t SELECT * FROM db.t")
    table = iceberg.load_table("db.t")
    table.append(table.scan(limit=1).to_arrow())
    spark.sql("ALTER TABLE db.t RENAME COLUMN name TO label")
    assert get_current_order() == "day(ts), lower(label)"
    with pytest.raises(Exception, match="change the order before dropping"):
        spark.sql("ALTER TABLE db.t DROP COLUMN label")
    server.api("POST", "db.t", "compact")
    keys = [(row["ts"][:10], row["label"].lower()) for row in server.read_rows("db.t")]
    assert keys == sorted(keys) and len(keys) == 49

    spark.sql("ALTER TABLE db.t WRITE ORDERED BY bucket(4, id), ts DESC")
    assert get_current_order() == "bucket(4, id), ts DESC"
    spark.sql("ALTER TABLE db.t DROP COLUMN label")
    assert spark.table("db.t").count() == iceberg.load_table("db.t").scan().count() == 49
