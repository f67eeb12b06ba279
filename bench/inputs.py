"""The generated inputs that several benchmarks share."""

import subprocess
import sys
from pathlib import Path

from bench.harness import get_cached_input
from integration.harness.clients import connect_duckdb

EVENT_ROWS = 10_000_000


def export_query(name: str, query: str, options: str = "COMPRESSION zstd") -> Path:
    """A DuckDB query's result, in the format that the name's suffix says."""
    return get_cached_input(name, lambda path: connect_duckdb().execute(f"COPY ({query}) TO '{path}' ({options})"))


def generate_events() -> Path:
    """Ten million events of a million users, in time order, as Parquet."""
    return export_query("events.parquet", Path(__file__).with_name("events.sql").read_text())


def generate_tpch_table(table: str) -> Path:
    """A TPC-H table at scale factor 1, as Parquet."""
    generator = Path(sys.executable).with_name("tpchgen-cli")

    def generate(path: Path) -> None:
        subprocess.run([generator, "parquet", "-s", "1", "--tables", table, "--output-dir", path.parent], check=True)

    return get_cached_input(f"{table}.parquet", generate)
