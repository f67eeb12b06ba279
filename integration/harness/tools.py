"""Finds the programs and jars that scripts/install-tools provides, and builds the server."""

import functools
import os
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "restcatalog"
SOAK = os.environ.get("RESTCATALOG_SOAK") == "1"


def find_installed(pattern: str) -> Path:
    """The one file in the tool cache that matches a pattern, such as conda/bin/minio."""
    found = sorted(CACHE.glob(pattern))
    if not found:
        raise FileNotFoundError(f"{CACHE / pattern} is missing: run scripts/install-tools")
    return found[-1]


@functools.cache
def build_go_command(package: str) -> Path:
    """Builds one of the project's commands, such as cmd/restcatalog, once per run."""
    output = ROOT / "build" / Path(package).name
    subprocess.run(["go", "build", "-ldflags=-w", "-o", output, f"./{package}"], cwd=ROOT, check=True)
    return output


def build_server() -> Path:
    return build_go_command("cmd/restcatalog")


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def find_spark_java_home() -> str:
    """Spark 4.1 does not start on the machine's own, newer Java."""
    return os.environ.get("SPARK_JAVA_HOME") or str(next(Path("/usr/lib/jvm").glob("java-17-openjdk*")))


def wait_until[T](condition: Callable[[], T | None], description: str, seconds: float = 90) -> T:
    """Polls until the condition gives a true value, and returns it."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {description}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value
