"""A private Postgres server in a temporary directory, with its default durability, and PgBouncer in front of it."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from integration.harness.tools import find_free_port, wait_until


def find_program(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    found = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None) or shutil.which(
        name, path=f"{os.environ['PATH']}:/usr/sbin"
    )
    if found is None:
        raise FileNotFoundError(f"{name} is missing: run scripts/install-tools")
    return str(found)


# Neither Postgres nor PgBouncer runs as root.
SERVICE_USER = "postgres" if os.geteuid() == 0 else None


class Postgres:
    def __init__(self, max_connections: int = 300) -> None:
        self.max_connections = max_connections
        self.directory = Path(tempfile.mkdtemp(prefix="restcatalog-postgres-"))
        self.port = find_free_port()
        self._names = itertools.count(1)
        if SERVICE_USER:
            shutil.chown(self.directory, SERVICE_USER)
        self._run("initdb", "-D", self.directory, "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync")
        self.start()

    def _run(self, name: str, *arguments: str | Path) -> None:
        subprocess.run([find_program(name), *arguments], user=SERVICE_USER, cwd=self.directory, check=True, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        settings = f"-p {self.port} -k {self.directory} -c listen_addresses=127.0.0.1 -c max_connections={self.max_connections}"
        self._run("pg_ctl", "start", "-w", "-D", self.directory, "-o", settings, "-l", self.directory / "log")

    def stop(self, mode: str = "fast") -> None:
        """The mode `immediate` is a crash."""
        self._run("pg_ctl", "stop", "-w", "-D", self.directory, "-m", mode)

    def close(self) -> None:
        if (self.directory / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.directory)

    def url(self, database: str = "postgres") -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/{database}"

    def create_database(self) -> str:
        """Creates an empty database and returns its URL."""
        name = f"db{next(self._names)}"
        run_psql(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)


class PgBouncer:
    """Default settings but for pool_mode. It reaches Postgres on upstream_port, which may be a proxy's."""

    def __init__(self, postgres: Postgres, pool_mode: str, upstream_port: int | None = None) -> None:
        self.postgres = postgres
        self.port = find_free_port()
        config = postgres.directory / f"pgbouncer-{self.port}.ini"
        config.write_text(
            f"[databases]\n* = host=127.0.0.1 port={upstream_port or postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {pool_mode}\n"
        )
        log = config.with_suffix(".log")
        with log.open("wb") as output:
            self.process = subprocess.Popen([find_program("pgbouncer"), config], user=SERVICE_USER, stdout=output, stderr=output)

        def is_listening() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(f"pgbouncer exited:\n{log.read_text()}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_until(is_listening, "pgbouncer to listen")

    def create_database(self) -> str:
        """Creates an empty database and returns its URL through the pooler."""
        return self.postgres.create_database().replace(f":{self.postgres.port}/", f":{self.port}/")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def run_psql(url: str, sql: str) -> str:
    command = [find_program("psql"), url, "-XqAt", "-v", "ON_ERROR_STOP=1"]
    return subprocess.run(command, input=sql, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
