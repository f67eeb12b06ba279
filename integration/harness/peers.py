"""Apache Iceberg's reference REST server and compatibility kit, from the published jars in integration/peers/pom.xml."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from integration.harness.server import read_peak_memory
from integration.harness.tools import CACHE, ROOT, wait_until

PEERS = ROOT / "integration" / "peers"
QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=off"
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


@functools.cache
def resolve_classpath() -> str:
    """Downloads the jars on first use."""
    jars = CACHE.parent / "iceberg-peers"
    pom, fetched = PEERS / "pom.xml", jars / "pom.xml"
    if not (jars / "complete").exists() or fetched.read_bytes() != pom.read_bytes():
        shutil.rmtree(jars, ignore_errors=True)
        jars.mkdir(parents=True)
        shutil.copy(pom, fetched)
        subprocess.run(["mvn", "-q", "-B", "-f", fetched, "dependency:copy-dependencies", f"-DoutputDirectory={jars}"], check=True)
        (jars / "complete").touch()
    return ":".join(map(str, sorted(jars.glob("*.jar"))))


@functools.cache
def compile_launcher() -> Path:
    classes = ROOT / "build" / "peers"
    subprocess.run(["javac", "-proc:none", "-cp", resolve_classpath(), "-d", classes, PEERS / "LoopbackServer.java"], check=True)
    return classes


class ReferenceServer:
    """The server on a free loopback port, with a local warehouse in the folder. Use it in a `with` statement.

    database is a postgres:// URL; the default is SQLite. For tests it starts fast; for benchmarks it keeps the JVM's defaults.
    """

    def __init__(self, directory: Path, database: str | None = None, *, for_tests: bool = True) -> None:
        self.warehouse = directory / "warehouse"
        self.warehouse.mkdir(parents=True, exist_ok=True)
        address = urlsplit(database or "")
        jdbc = f"postgresql://{address.hostname}:{address.port}{address.path}?user={address.username}"
        settings = {
            "CATALOG_URI": "jdbc:" + (jdbc if database else f"sqlite:{directory}/catalog.db"),
            "CATALOG_WAREHOUSE": f"file://{self.warehouse}",
            "CATALOG_CLIENTS": "16",
            "CATALOG_IO__IMPL": "org.apache.iceberg.hadoop.HadoopFileIO",
            "CATALOG_JDBC_STRICT__MODE": "true",
        }
        command = ["java", QUIET, *(QUICK_START if for_tests else []), "-cp", f"{compile_launcher()}:{resolve_classpath()}"]
        log = directory / "reference.log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [*command, "org.apache.iceberg.rest.LoopbackServer"], stdout=output, stderr=output, env=os.environ | settings
            )

        def find_listen_address() -> re.Match[str] | None:
            if self.process.poll() is not None:
                raise RuntimeError(f"the reference server exited:\n{log.read_text()}")
            return re.search(r"listening on (\S+)\n", log.read_text())

        self.url: str = wait_until(find_listen_address, "the reference server to listen")[1]

    def read_peak_memory(self) -> int:
        return read_peak_memory(self.process.pid)

    def __enter__(self) -> ReferenceServer:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()


def run_compatibility_kit(url: str, temporary: Path) -> str:
    """Runs the kit against an empty catalog on a local warehouse, and returns its report. It puts tables under `temporary`."""
    settings = {
        "java.io.tmpdir": temporary,
        "uri": url,
        "io-impl": "org.apache.iceberg.hadoop.HadoopFileIO",
        "rck.local": "false",
        "rck.requires-namespace-create": "true",
        "rck.supports-names-with-dot": "true",
    }
    command = ["java", QUIET, *QUICK_START, *(f"-D{name}={value}" for name, value in settings.items()), "-cp", resolve_classpath()]
    command += ["org.junit.platform.console.ConsoleLauncher", "execute", "--disable-banner", "--disable-ansi-colors", "--details=summary"]
    for suite in ("RESTCompatibilityKitCatalogTests", "RESTCompatibilityKitViewCatalogTests"):
        command += ["-c", f"org.apache.iceberg.rest.{suite}"]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600).stdout
