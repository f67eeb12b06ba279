"""A table under steady inserts and loads, with default settings and background work on, beside every engine.

No statement may fail, and every read must match a model. Engines take turns, since their conflicts with one another are
not the server's to resolve. Each of them races with inserts, flushes and compactions.
"""

import itertools
import json
import os
import random
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
from pyspark.sql import SparkSession

from integration.harness import clients
from integration.harness.server import Server
from integration.harness.tools import SOAK, wait_until

TABLE = "db.events"
INSERTS_PER_SECOND, LOADS_PER_SECOND = 20, 5
ROUND_COUNT = int(os.environ.get("RESTCATALOG_SCENARIO_ROUNDS", "60" if SOAK else "1"))
SEED = int(os.environ.get("RESTCATALOG_SCENARIO_SEED", "1"))
INITIAL_ROW_COUNT = 2000
SNAPSHOT_ISOLATION: dict[str, str | None] = {f"write.{command}.isolation-level": "snapshot" for command in ("delete", "update", "merge")}

Rows = dict[int, str]


def to_csv(rows: Rows) -> str:
    return "id,v\n" + "".join(f"{row_id},{value}\n" for row_id, value in rows.items())


def to_arrow(rows: Rows) -> pa.Table:
    return pa.table({"id": pa.array(rows.keys(), pa.int64()), "v": pa.array(rows.values(), pa.string())})


def build_filter(row_ids: Iterable[int]) -> str:
    return f"id IN ({', '.join(map(str, row_ids))})"


def repeat_at_rate(action: Callable[[], object], per_second: int, stop: threading.Event) -> int:
    """Calls action until stop is set, and returns the number of calls."""
    start, call_count = time.monotonic(), 0
    while not stop.wait(max(start + call_count / per_second - time.monotonic(), 0)):
        action()
        call_count += 1
    return call_count


class Scenario:
    """HTTP inserts use rising positive ids, and engines add falling negative ones."""

    def __init__(self, server: Server, spark: SparkSession, directory: Path) -> None:
        self.server, self.spark, self.directory = server, spark, directory
        self.random = random.Random(SEED)
        self.iceberg = clients.connect_pyiceberg(server.url)
        self.duckdb = clients.attach_duckdb(server.url)
        self.duckdb.execute("SET unsafe_iceberg_ignore_sort_order = true")
        self.engine_ids, self.versions = itertools.count(-1, -1), itertools.count()
        # The model: every id up to last_acknowledged_id has the value "new", unless changes has another, or None if it is deleted.
        self.last_acknowledged_id = INITIAL_ROW_COUNT
        self.changes: dict[int, str | None] = {}
        server.insert(TABLE, to_csv(self.get_expected_rows()), create=True, sort="id")
        server.set_properties(TABLE, SNAPSHOT_ISOLATION)

    def get_expected_rows(self) -> Rows:
        rows = dict.fromkeys(range(1, self.last_acknowledged_id + 1), "new") | self.changes
        return {row_id: value for row_id, value in rows.items() if value is not None}

    def insert_row(self) -> None:
        self.server.insert(TABLE, to_csv({self.last_acknowledged_id + 1: "new"}))
        self.last_acknowledged_id += 1

    def pick_ids(self) -> list[int]:
        """The newest row, which may still be inlined; recent ones, which are about to be compacted; and any one."""
        row_ids = sorted(self.get_expected_rows())
        return sorted({row_ids[-1], *self.random.sample(row_ids[-60:], 2), self.random.choice(row_ids[:INITIAL_ROW_COUNT])})

    def plan_delete(self) -> str:
        row_ids = self.pick_ids()
        self.changes |= dict.fromkeys(row_ids)
        return build_filter(row_ids)

    def plan_write(self, row_ids: Iterable[int], new_row_count: int = 0) -> tuple[Rows, str]:
        value = f"v{next(self.versions)}"
        rows = dict.fromkeys([*row_ids, *itertools.islice(self.engine_ids, new_row_count)], value)
        self.changes |= rows
        return rows, value

    def delete_with_pyiceberg(self) -> None:
        row_filter = self.plan_delete()
        self.iceberg.load_table(TABLE).delete(row_filter)

    def overwrite_with_pyiceberg(self) -> None:
        rows, _ = self.plan_write(self.pick_ids())
        self.iceberg.load_table(TABLE).overwrite(to_arrow(rows), build_filter(rows))

    def upsert_with_pyiceberg(self) -> None:
        rows, _ = self.plan_write(self.pick_ids(), new_row_count=1)
        self.iceberg.load_table(TABLE).upsert(to_arrow(rows), join_cols=["id"])

    def delete_with_duckdb(self) -> None:
        self.duckdb.execute(f"DELETE FROM rc.{TABLE} WHERE {self.plan_delete()}")

    def run_duckdb_transaction(self) -> None:
        """It stays open until a compaction has overtaken it."""
        delete_filter = self.plan_delete()
        updated, value = self.plan_write(self.pick_ids())
        inserted, _ = self.plan_write([], new_row_count=1)
        self.duckdb.execute("BEGIN")
        self.duckdb.execute(f"DELETE FROM rc.{TABLE} WHERE {delete_filter}")
        self.duckdb.execute(f"UPDATE rc.{TABLE} SET v = ? WHERE {build_filter(updated)}", [value])
        self.duckdb.execute(f"INSERT INTO rc.{TABLE} VALUES (?, ?)", inserted.popitem())
        self.wait_for_compaction()
        self.duckdb.execute("COMMIT")

    def delete_with_spark(self) -> None:
        self.spark.sql(f"DELETE FROM {TABLE} WHERE {self.plan_delete()}")

    def update_with_spark(self) -> None:
        rows, value = self.plan_write(self.pick_ids())
        self.spark.sql(f"UPDATE {TABLE} SET v = '{value}' WHERE {build_filter(rows)}")

    def merge_with_spark(self) -> None:
        rows, value = self.plan_write(self.pick_ids(), new_row_count=1)
        source = f"SELECT CAST(id AS BIGINT) AS id, '{value}' AS v FROM VALUES {', '.join(f'({row_id})' for row_id in rows)} AS ids(id)"
        self.spark.sql(
            f"MERGE INTO {TABLE} t USING ({source}) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )

    def run_spark_stream(self) -> None:
        """Streams a batch, loses the checkpoint's record of its commit, and restarts after a compaction."""
        source, checkpoint = self.directory / "stream", self.directory / "checkpoint"
        source.mkdir(exist_ok=True)
        rows, value = self.plan_write([], new_row_count=3)
        (source / f"{value}.json").write_text("".join(json.dumps({"id": row_id, "v": value}) + "\n" for row_id in rows))

        def run_until_idle() -> None:
            writer = self.spark.readStream.schema("id long, v string").json(str(source)).writeStream.format("iceberg")
            writer.option("checkpointLocation", str(checkpoint)).trigger(availableNow=True).toTable(f"rc.{TABLE}").awaitTermination()

        run_until_idle()
        last_batch = max(int(path.name) for path in (checkpoint / "commits").glob("[0-9]*"))
        (checkpoint / "commits" / str(last_batch)).unlink()
        (checkpoint / "commits" / f".{last_batch}.crc").unlink(missing_ok=True)
        self.wait_for_compaction()
        run_until_idle()
        assert (checkpoint / "commits" / str(last_batch)).exists()

    def publish_audit_branch(self) -> None:
        """Flushes move main under the branch, so its snapshot is cherry-picked.

        PyIceberg manages the branch. Spark's own check fails a change of refs if any commit at all comes between its two loads.
        """
        rows = {next(self.engine_ids): "audited"}
        table = self.iceberg.load_table(TABLE)
        table.manage_snapshots().create_branch(table.refs()["main"].snapshot_id, "audit").commit()
        table.append(to_arrow(rows), branch="audit")
        self.check_rows(self.read_with_server)
        assert self.server.read_rows(TABLE, ref="audit", where=build_filter(rows)) == to_arrow(rows).to_pylist()
        self.spark.sql(f"CALL system.cherrypick_snapshot('{TABLE}', {table.refs()['audit'].snapshot_id})")
        table.manage_snapshots().remove_branch("audit").commit()
        self.changes |= rows

    def wait_for_compaction(self) -> None:
        def find_last_compaction() -> int | None:
            snapshots = reversed(self.server.load_metadata(TABLE)["snapshots"])
            return next((snapshot["snapshot-id"] for snapshot in snapshots if snapshot["summary"]["operation"] == "replace"), None)

        previous = find_last_compaction()
        wait_until(lambda: find_last_compaction() != previous, "a background compaction")

    def read_with_server(self) -> list[tuple[int, str]]:
        return [(row["id"], row["v"]) for row in self.server.read_rows(TABLE)]

    def read_with_pyiceberg(self) -> list[tuple[int, str]]:
        return [(row["id"], row["v"]) for row in self.iceberg.load_table(TABLE).scan().to_arrow().to_pylist()]

    def read_with_duckdb(self) -> list[tuple[int, str]]:
        return self.duckdb.execute(f"SELECT id, v FROM rc.{TABLE}").fetchall()

    def read_with_spark(self) -> list[tuple[int, str]]:
        return [(row.id, row.v) for row in self.spark.table(TABLE).collect()]

    def check_rows(self, read: Callable[[], list[tuple[int, str]]]) -> None:
        """A read has every row acknowledged before it, once, and then some prefix of the rows inserted meanwhile."""
        acknowledged_id = self.last_acknowledged_id
        actual = sorted(read())
        last_id = max(acknowledged_id, actual[-1][0])
        wait_until(lambda: self.last_acknowledged_id >= last_id, "the acknowledgement of the last row read")
        assert actual == sorted(row for row in self.get_expected_rows().items() if row[0] <= last_id), read.__name__

    def get_readers(self) -> list[Callable[[], list[tuple[int, str]]]]:
        return [self.read_with_server, self.read_with_pyiceberg, self.read_with_duckdb, self.read_with_spark]

    def run_round(self) -> None:
        statements = [
            *[self.delete_with_pyiceberg, self.overwrite_with_pyiceberg, self.upsert_with_pyiceberg],
            *[self.delete_with_duckdb, self.run_duckdb_transaction],
            *[self.delete_with_spark, self.update_with_spark, self.merge_with_spark, self.run_spark_stream, self.publish_audit_branch],
        ]
        self.random.shuffle(statements)
        for statement in statements:
            print(statement.__name__)
            statement()
            self.check_rows(self.random.choice(self.get_readers()))


@pytest.mark.both_stores
def test_engines_do_not_notice_the_servers_own_work(
    start_server: Callable[..., Server], spark_on: Callable[..., SparkSession], tmp_path: Path
) -> None:
    server = start_server(maintenance=True)
    scenario = Scenario(server, spark_on(server), tmp_path)

    # A second table is due for compaction, and has a branch that is published only at the end.
    server.insert("db.audited", to_csv({0: "main"}), create=True, sort="id")
    server.api("POST", "db.audited", "pause")
    for row_id in range(1, 14):
        server.insert("db.audited", to_csv({row_id: "main"}))
        server.api("POST", "db.audited", "flush")
    scenario.spark.sql("ALTER TABLE db.audited CREATE BRANCH audit")
    server.api("POST", "db.audited", "resume")

    stop, start = threading.Event(), time.monotonic()
    with scenario.duckdb, ThreadPoolExecutor() as pool:
        inserts = pool.submit(repeat_at_rate, scenario.insert_row, INSERTS_PER_SECOND, stop)
        loads = pool.submit(repeat_at_rate, lambda: server.load_metadata(TABLE), LOADS_PER_SECOND, stop)
        try:
            for _ in range(ROUND_COUNT):
                scenario.spark.sql("INSERT INTO db.audited.branch_audit VALUES (100, 'audit')")
                scenario.run_round()
        finally:
            stop.set()
            print(f"{inserts.result()} inserts and {loads.result()} loads in {time.monotonic() - start:.0f} s")
        for read in scenario.get_readers():
            scenario.check_rows(read)

    summaries = [snapshot["summary"] for snapshot in server.load_metadata(TABLE)["snapshots"]]
    assert any("restcatalog.rebased-from" in summary and summary["operation"] != "append" for summary in summaries)
    wait_until(lambda: server.api("GET", TABLE)["files"] < 30, "compaction to catch up")
    assert "waiting-for" not in server.api("GET", TABLE)["maintenance"]

    assert 'branch "audit"' in server.api("GET", "db.audited")["maintenance"]["waiting-for"]
    scenario.spark.sql("CALL system.fast_forward('db.audited', 'main', 'audit')")
    wait_until(lambda: server.api("GET", "db.audited")["files"] < 13, "compaction after the branch is published")
    assert len(server.read_rows("db.audited")) == 14 + ROUND_COUNT
