"""Kills the server at random moments, under every kind of work at once."""

import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import requests

from integration.harness import clients
from integration.harness.server import format_table_path
from integration.harness.tools import SOAK

KILLS = 200 if SOAK else 10
TABLE = f"/api/v1/{format_table_path('a.t')}"
SEED = 1


class Load:
    """Each write is one batch of rows with its own number, so that its fate can be read from the table."""

    def __init__(self, server):
        self.server = server
        self.stopping = threading.Event()
        self.batches = itertools.count(1)
        self.acknowledged, self.unknown_outcome = {}, {}
        self.done = Counter()

    def post(self, path, **arguments):
        """Whether the call succeeded. The only other outcome allowed is no answer, or an honest "try again"."""
        try:
            response = self.server.request("POST", TABLE + path, **arguments)
        except requests.RequestException:
            time.sleep(0.02)
            return False
        assert response.status_code in (200, 429, 503), response.text
        return response.ok

    def insert(self, rows):
        batch = next(self.batches)
        body = "key,batch\n" + "".join(f"{(batch * 7919 + row * 104729) % 100_000},{batch}\n" for row in range(rows))
        while not self.post("/rows?format=csv", data=body, headers={"Idempotency-Key": str(batch)}):
            pass
        self.acknowledged[batch] = rows
        return True

    def append_with_engine(self):
        batch = next(self.batches)
        try:
            clients.connect_pyiceberg(self.server.url).load_table("a.t").append(pa.table({"key": [batch, batch + 1], "batch": [batch] * 2}))
        except Exception:  # cut off anywhere, it must have been applied whole or not at all
            self.unknown_outcome[batch] = 2
            return False
        self.acknowledged[batch] = 2
        return True

    def repeat(self, name, step):
        """Goes on until it is told to stop and has succeeded at least once."""
        while not (self.stopping.is_set() and self.done[name]):
            self.done[name] += step()
            time.sleep(0.02)


@pytest.mark.both_stores
@pytest.mark.on_pgbouncer
def test_every_acknowledged_row_survives_kill_9_exactly_once(start_server):
    server = start_server("--flush-age=200ms", maintenance=True)
    server.insert("a.t", "key,batch\n", create=True, sort="key", types="key:long,batch:long")
    server.set_properties("a.t", {"restcatalog.inline.max-rows": "10", "write.target-file-size-bytes": "65536"})
    load = Load(server)
    steps = {
        "inlined insert": lambda: load.insert(3),
        "insert": lambda: load.insert(50),
        "engine commit": load.append_with_engine,
        "flush": lambda: load.post("/flush"),
        "compact": lambda: load.post("/compact"),
        "expire": lambda: load.post("/expire?older-than=0s&retain-last=20"),
        "cleanup": lambda: load.post("/cleanup?older-than=0s"),
    }
    instants = random.Random(SEED)
    with ThreadPoolExecutor(len(steps)) as pool:
        workers = [pool.submit(load.repeat, name, step) for name, step in steps.items()]
        try:
            for _ in range(KILLS):
                time.sleep(instants.uniform(0.05, 0.8))
                server.kill()
                assert "panic" not in server.read_log()
                server.start()
        finally:
            load.stopping.set()
        for worker in workers:
            worker.result()

    found = Counter(row["batch"] for row in server.read_rows("a.t"))
    assert found == load.acknowledged | {batch: rows for batch, rows in load.unknown_outcome.items() if batch in found}
    assert Counter(clients.connect_pyiceberg(server.url).load_table("a.t").scan().to_arrow()["batch"].to_pylist()) == found
    print(f"{KILLS} kills; calls that succeeded: {dict(load.done)}; appends in doubt: {len(load.unknown_outcome)}")
