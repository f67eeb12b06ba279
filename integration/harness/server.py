"""One restcatalog process, and short forms of the calls that most tests make."""

import json
import os
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests

from integration.harness.tools import build_server, wait_until

Table = str | tuple[str, ...]


def format_table_path(table: Table) -> str:
    """`namespaces/…/tables/…` for "a.b.t", or for a tuple of names that may contain dots."""
    *levels, name = table.split(".") if isinstance(table, str) else table
    return f"namespaces/{quote(chr(0x1F).join(levels), safe='')}/tables/{quote(name, safe='')}"


class Server:
    def __init__(self, data_dir: Path, *flags: str, database: str | None = None, env: dict[str, str] | None = None) -> None:
        self.data_dir = data_dir
        self.database = database
        self.flags = flags
        self.env = env or {}
        self.url = "http://127.0.0.1:0"
        self.token: str | None = None
        # A test that damages a table on purpose turns off the audit that follows it.
        self.audit = True
        self._local = threading.local()
        data_dir.mkdir(parents=True, exist_ok=True)
        self.start()

    @property
    def warehouse(self) -> Path:
        return self.data_dir / "warehouse"

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def _build_store_flags(self) -> list[str]:
        return ["--data-dir", str(self.data_dir), *(["--database", self.database] if self.database else [])]

    def start(self) -> None:
        """Starts the process, again on the same address if it ran before."""
        command = [str(build_server()), "serve", "--listen", self.url.split("//")[1], *self._build_store_flags(), *self.flags]
        with tempfile.NamedTemporaryFile(dir=self.data_dir, prefix="log-", delete=False) as log:
            self._log = Path(log.name)
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self.env)

        def find_listen_address() -> re.Match[str] | None:
            if not self.running:
                raise RuntimeError(f"the server exited with {self.process.returncode}:\n{self.read_log()}")
            return re.search(r"listening on (\S+)\n", self.read_log())

        self.url = wait_until(find_listen_address, "the server to listen")[1]
        self._local = threading.local()

    def stop(self, stop_signal: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(stop_signal)
        return self.process.wait(90)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def read_log(self) -> str:
        return self._log.read_text(errors="replace")

    def read_peak_memory(self) -> int:
        """The most bytes that the process has held."""
        return read_peak_memory(self.process.pid)

    def request(self, method: str, path: str, **arguments: Any) -> requests.Response:
        """Any call, unchecked. Each thread keeps its own connection."""
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
            self._local.session.trust_env = False
        signed = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        arguments["headers"] = signed | arguments.get("headers", {})
        session: requests.Session = self._local.session
        return session.request(method, self.url + path, **{"timeout": 600, **arguments})

    def call(self, method: str, path: str, **arguments: Any) -> Any:
        """A call that must succeed. Returns its JSON."""
        response = check_response(self.request(method, path, **arguments))
        return response.json() if response.content else None

    def api(self, method: str, table: Table, action: str = "", body: Any = None, **query: Any) -> Any:
        """A call on T: api("POST", "a.t", "compact", dry_run=True)."""
        return self.call(method, f"/api/v1/{format_table_path(table)}/{action}".rstrip("/"), json=body, params=build_query(query))

    def insert(self, table: Table, data: Any, format: str = "csv", **query: Any) -> Any:
        """Posts text, bytes, an open file or a path: insert("a.t", "id\\n1\\n", create=True, sort="id")."""
        if isinstance(data, Path):
            with data.open("rb", buffering=0) as file:
                return self.insert(table, file, format, **query)
        body = data.encode() if isinstance(data, str) else data
        return self.call("POST", f"/api/v1/{format_table_path(table)}/rows", data=body, params=build_query({"format": format, **query}))

    def read_rows(self, table: Table, **query: Any) -> list[dict[str, Any]]:
        response = check_response(self.request("GET", f"/api/v1/{format_table_path(table)}/rows", params=build_query(query)))
        return [json.loads(line) for line in response.content.splitlines()]

    def list_files(self, table: Table, **query: Any) -> list[dict[str, Any]]:
        return list(self.api("GET", table, "files", **query)["files"])

    def set_properties(self, table: Table, properties: dict[str, str | None]) -> None:
        self.api("PATCH", table, "properties", properties)

    def load_metadata(self, table: Table) -> dict[str, Any]:
        """The metadata of a standard load, which flushes."""
        return dict(self.call("GET", f"/v1/{format_table_path(table)}")["metadata"])

    def list_tables(self, parent: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
        query = {"parent": chr(0x1F).join(parent)} if parent else {}
        for levels in self.call("GET", "/v1/namespaces", params=query)["namespaces"]:
            listed = self.call("GET", f"/v1/{format_table_path((*levels, ''))}".rstrip("/"))
            yield from ((*levels, table["name"]) for table in listed["identifiers"])
            yield from self.list_tables(tuple(levels))

    def bootstrap(self) -> str:
        """Turns authentication on, authenticates as the administrator, and returns its `id:secret`."""
        made = subprocess.run([build_server(), "bootstrap", "--json", *self._build_store_flags()], check=True, stdout=subprocess.PIPE)
        credential = f"admin:{json.loads(made.stdout)['secret']}"
        self.token = None
        wait_until(lambda: self.request("GET", "/api/v1/whoami").status_code == 401, "the server to notice the account")
        self.token = self.request_token(credential)
        return credential

    def request_token(self, credential: str) -> str:
        name, secret = credential.split(":")
        form = {"grant_type": "client_credentials", "client_id": name, "client_secret": secret}
        return str(self.call("POST", "/v1/oauth/tokens", data=form)["access_token"])

    def create_account(self, name: str, *grants: dict[str, Any]) -> str:
        """Creates an account with grants such as {"privilege": "read", "namespace": ["a"], "table": "t"}; returns `id:secret`."""
        secret = self.call("POST", "/api/v1/accounts", json={"name": name})["secret"]
        for grant in grants:
            self.call("POST", "/api/v1/grants", json={"subject": f"account:{name}", **grant})
        return f"{name}:{secret}"


def read_peak_memory(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def build_query(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "-"): str(value).lower() if isinstance(value, bool) else value for name, value in arguments.items()}


def check_response(response: requests.Response) -> requests.Response:
    if not response.ok:
        raise AssertionError(f"{response.request.method} {response.url}: {response.status_code} {response.text[:2000]}")
    return response
