"""What every benchmark needs: a scratch folder, Postgres, our server, the peers, timing and the report.

An entry is a function `bench_NAME(bench: Bench) -> None` in any module of this package.
"""

import functools
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import duckdb
from pyspark.sql import SparkSession

from integration.harness import clients
from integration.harness.object_stores import MinIO
from integration.harness.postgres import Postgres
from integration.harness.server import Server, format_table_path
from integration.harness.tools import CACHE

RUNS = int(os.environ.get("BENCH_RUNS", "3"))


@dataclass
class Result:
    work: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float | None = None
    target: str = ""
    note: str = ""

    @property
    def ratio(self) -> float | None:
        """How many times better we are: a rate is better high, anything else low."""
        if self.theirs is None:
            return None
        return self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours

    def row(self) -> str:
        theirs = "" if self.theirs is None else f"{self.peer} {format_figure(self.theirs)} {self.unit}"
        ratio = "" if self.ratio is None else f"{format_figure(self.ratio)}×"
        return f"| {self.work} | {format_figure(self.ours)} {self.unit} | {theirs} | {ratio} | {self.target} | {self.note} |"


def format_figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_results(results: list[Result]) -> str:
    rows = [result.row() for result in sorted(results, key=lambda result: result.ratio or float("inf"))]
    return "\n".join(["| Work | Ours | Peer | Ratio | Target | Note |", "|---|---|---|---|---|---|", *rows])


class Bench(ExitStack):
    """One entry's parts. They start on first use and stop when the entry ends."""

    def __init__(self) -> None:
        super().__init__()
        self.results: list[Result] = []
        self._root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="restcatalog-bench-")))

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._root))

    @functools.cached_property
    def postgres(self) -> Postgres:
        postgres = Postgres()
        self.callback(postgres.close)
        return postgres

    def server(self, *flags: str, maintenance: bool = False, sqlite: bool = False, env: dict[str, str] | None = None) -> Server:
        database = None if sqlite else self.postgres.create_database()
        server = Server(self.create_directory(), *flags, *([] if maintenance else ["--no-maintenance"]), database=database, env=env)
        self.callback(server.kill)
        return server

    def build_ducklake_script(self, data: Path | MinIO) -> str:
        """The SQL that has DuckDB use a new DuckLake, `lake`, on the same Postgres."""
        extensions, secret, location = ["postgres_scanner", "ducklake"], "", str(data)
        if isinstance(data, MinIO):
            endpoint_options = f"ENDPOINT '127.0.0.1:{data.port}', URL_STYLE 'path', USE_SSL false"
            secret = f"CREATE SECRET (TYPE s3, KEY_ID '{data.key_id}', SECRET '{data.secret}', {endpoint_options});"
            extensions, location = ["httpfs", *extensions], "s3://lake/ducklake"
        database = self.postgres.create_database().rsplit("/", 1)[1]
        return f"""SET autoinstall_known_extensions = false;
            {"".join(f"LOAD '{clients.find_duckdb_extension(name)}';" for name in extensions)} {secret}
            ATTACH 'ducklake:postgres:dbname={database} host=127.0.0.1 port={self.postgres.port} user=postgres' AS lake (DATA_PATH '{location}/');
            USE lake;"""

    def connect_ducklake(self, script: str) -> duckdb.DuckDBPyConnection:
        connection = self.enter_context(clients.connect_duckdb())
        return connection.execute(f"{script} CALL lake.set_option('parquet_compression', 'zstd')")

    def ducklake(self) -> tuple[duckdb.DuckDBPyConnection, Path]:
        """DuckDB using an empty DuckLake that writes zstd, and its data directory."""
        data = self.create_directory()
        return self.connect_ducklake(self.build_ducklake_script(data)), data

    @functools.cached_property
    def _spark(self) -> SparkSession:
        spark = clients.start_spark(self.create_directory(), for_tests=False)
        self.callback(spark.stop)
        return spark

    def spark(self, url: str, properties: dict[str, str] | None = None) -> SparkSession:
        return clients.attach_spark(self._spark, url, properties)

    def report(self, result: Result) -> None:
        self.results.append(result)
        print(result.row(), flush=True)


def measure_seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure_medians(*sides: Callable[[], float], runs: int = RUNS) -> list[float]:
    """Runs each side in turn, several times over. A side does its own set-up and returns its timed part."""

    def run_after_sync(side: Callable[[], float]) -> float:
        os.sync()  # or one side's fsync would wait for the pages that the other left unsynced
        return side()

    rounds = [[run_after_sync(side) for side in sides] for _ in range(runs)]
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def upload_file(server: Server, table: str, file: Path, query: str) -> None:
    """Posts a large file with curl, since Python would be the slowest part."""
    url = f"{server.url}/api/v1/{format_table_path(table)}/rows?{query}"
    done = subprocess.run(["curl", "-sS", "--fail-with-body", "-X", "POST", "-T", file, url], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"upload of {file.name}: {done.stdout} {done.stderr}")


def get_cached_input(name: str, make: Callable[[Path], object]) -> Path:
    """A generated input, kept between runs. `make` writes it at the path that it is given."""
    path = CACHE / "inputs" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(Path(scratch) / name)
            (Path(scratch) / name).rename(path)
    return path


def sum_file_sizes(directory: Path, pattern: str = "*.parquet") -> int:
    return sum(file.stat().st_size for file in directory.rglob(pattern))
