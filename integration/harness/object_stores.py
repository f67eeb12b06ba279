"""MinIO, fake-gcs-server and Azurite on loopback, with fixed credentials and nothing that sends telemetry."""

import base64
import hashlib
import hmac
import os
import subprocess
from email.utils import formatdate
from pathlib import Path
from typing import Any

import botocore.config
import botocore.session
import requests

from integration.harness.tools import find_free_port, find_installed, wait_until


class ObjectStore:
    """One process with an empty bucket at `warehouse`. `env` points a server at it."""

    warehouse: str
    env: dict[str, str]
    ready_path = "/"

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = requests.Session()
        self.http.trust_env = False

    def _run(self, *command: str | Path, env: dict[str, str] | None = None) -> None:
        log = self.directory / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(command, cwd=self.directory, env=os.environ | (env or {}), stdout=output, stderr=output)

        def is_ready() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(f"{command[0]} exited:\n{log.read_text()}")
            try:
                return self.http.get(self.url + self.ready_path, timeout=30).status_code < 500
            except requests.ConnectionError:
                return False

        wait_until(is_ready, f"{command[0]} to answer")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class MinIO(ObjectStore):
    key_id = "server-key-id"
    secret = "server-secret-key"
    warehouse = "s3://lake/warehouse"
    ready_path = "/minio/health/cluster"

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.env = {
            "RESTCATALOG_S3_ENDPOINT": self.url,
            "RESTCATALOG_S3_REGION": "us-east-1",
            "RESTCATALOG_S3_ACCESS_KEY_ID": self.key_id,
            "RESTCATALOG_S3_SECRET_ACCESS_KEY": self.secret,
        }
        self.start()
        self.root = self.client({"s3.access-key-id": self.key_id, "s3.secret-access-key": self.secret})
        self.root.create_bucket(Bucket="lake")

    def start(self) -> None:
        settings = {"MINIO_ROOT_USER": self.key_id, "MINIO_ROOT_PASSWORD": self.secret, "MINIO_CI_CD": "on"}
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
        arguments = ["server", "--quiet", "--address", f"127.0.0.1:{self.port}", "--certs-dir", "certs", "data"]
        self._run(find_installed("conda/bin/minio"), *arguments, env=settings | quiet)

    def client(self, properties: dict[str, str]) -> Any:
        """An S3 client that holds the credentials in a catalog's response."""
        return botocore.session.Session().create_client(
            "s3",
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id=properties["s3.access-key-id"],
            aws_secret_access_key=properties["s3.secret-access-key"],
            aws_session_token=properties.get("s3.session-token"),
            config=botocore.config.Config(proxies={}, request_checksum_calculation="when_required"),
        )

    def keys(self, location: str) -> list[str]:
        listed = self.root.list_objects_v2(Bucket="lake", Prefix=parse_object_key(location) + "/")
        return [item["Key"] for item in listed.get("Contents", [])]


def parse_object_key(path: str) -> str:
    return path.split("/", 3)[3]


class FakeGCS(ObjectStore):
    warehouse = "gs://lake/warehouse"

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.env = {"RESTCATALOG_GCS_ENDPOINT": self.url}
        address = ["-scheme", "http", "-host", "127.0.0.1", "-port", str(self.port), "-public-host", f"127.0.0.1:{self.port}"]
        self._run(find_installed("bin/fake-gcs-server"), *address, "-external-url", self.url, "-backend", "memory", "-log-level", "error")
        self.http.post(f"{self.url}/storage/v1/b", json={"name": "lake"}).raise_for_status()


class Azurite(ObjectStore):
    key = base64.b64encode(b"a key for tests").decode()
    warehouse = "abfss://lake@account.dfs.core.windows.net/warehouse"

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.env = {"RESTCATALOG_AZURE_ENDPOINT": f"{self.url}/account", "RESTCATALOG_AZURE_ACCOUNT_KEY": self.key}
        program = find_installed("azurite/node_modules/azurite/dist/src/blob/main.js")
        options = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
        address = ["--blobHost", "127.0.0.1", "--blobPort", str(self.port)]
        self._run("node", program, *address, *options, env={"AZURITE_ACCOUNTS": f"account:{self.key}"})
        self._create_container()

    def _create_container(self) -> None:
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-12-02"}
        lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items()), "/account/account/lake", "restype:container"]
        signature = hmac.digest(base64.b64decode(self.key), "\n".join(lines).encode(), hashlib.sha256)
        headers["Authorization"] = f"SharedKey account:{base64.b64encode(signature).decode()}"
        self.http.put(f"{self.url}/account/lake?restype=container", headers=headers).raise_for_status()
