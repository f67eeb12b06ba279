"""Authentication as the stock clients and an operator meet it."""

import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import duckdb
import pyarrow as pa
import pytest
from pyiceberg.exceptions import ForbiddenError, SignError, UnauthorizedError

from integration.harness import clients
from integration.harness.server import Server
from integration.harness.tools import build_server, wait_until


def attach_authenticated_duckdb(server, credential):
    name, secret = credential.split(":")
    return clients.attach_duckdb(
        server.url, f"CLIENT_ID '{name}', CLIENT_SECRET '{secret}', OAUTH2_SERVER_URI '{server.url}/v1/oauth/tokens'"
    )


@pytest.mark.on_postgres
def test_each_client_authenticates_renews_its_token_and_is_limited_by_grants(start_server, spark_on):
    admin = start_server()
    admin_credential = admin.bootstrap()
    admin.insert("sales.orders", "id\n1\n", create=True)
    admin.insert("hr.salaries", "id\n1\n", create=True)
    credential = admin.create_account("etl", {"privilege": "write", "namespace": ["sales"]})
    server = start_server("--token-lifetime=6s", "--log-level=debug", beside=admin)
    server.token = admin.token

    spark = spark_on(server, {"credential": credential})
    iceberg = clients.connect_pyiceberg(server.url, {"credential": credential})
    duck = attach_authenticated_duckdb(server, credential)
    assert [row.namespace for row in spark.sql("SHOW NAMESPACES").collect()] == ["sales"]
    assert iceberg.list_namespaces() == [("sales",)]
    assert duck.sql("FROM rc.sales.orders").fetchall() == [(1,)]

    # This token is younger than any that the clients hold.
    newest_token = {"Authorization": f"Bearer {server.request_token(credential)}"}
    wait_until(lambda: server.request("GET", "/api/v1/whoami", headers=newest_token).status_code == 401, "the tokens to expire")
    spark.sql("INSERT INTO sales.orders VALUES (2)")
    iceberg.load_table("sales.orders").append(pa.table({"id": [3]}))
    duck.execute("INSERT INTO rc.sales.orders VALUES (4)")
    assert sorted(row["id"] for row in admin.read_rows("sales.orders")) == [1, 2, 3, 4]
    commits = [
        event for event in admin.call("GET", "/api/v1/events")["events"] if event["actor"] == "account:etl" and "snapshot-id" in event
    ]
    assert len(commits) >= 3

    with pytest.raises(Exception, match="needs the read privilege"):
        spark.sql("SELECT * FROM hr.salaries").collect()
    with pytest.raises(ForbiddenError):
        iceberg.drop_table("sales.orders")
    with pytest.raises(duckdb.Error):
        duck.sql("FROM rc.hr.salaries").fetchall()
    with pytest.raises(UnauthorizedError):
        clients.connect_pyiceberg(server.url)

    exposed = server.read_log() + admin.read_log() + server.request("GET", "/metrics").text
    assert "request_id=" in exposed
    for secret in [credential.split(":")[1], admin_credential.split(":")[1], "rct_"]:
        assert secret not in exposed


def test_unauthenticated_server_refuses_a_non_loopback_address(tmp_path):
    done = subprocess.run(
        [build_server(), "serve", "--listen=0.0.0.0:0", "--data-dir", tmp_path], capture_output=True, text=True, timeout=60
    )
    assert done.returncode != 0
    assert "restcatalog bootstrap" in done.stderr and "--allow-anonymous" in done.stderr


def test_errors_omit_the_database_password(tmp_path, postgres):
    url = postgres.url("missing").replace("postgres@", "postgres:hunter2@")
    for database in [url, url + "?sslmode=wrong"]:
        done = subprocess.run(
            [build_server(), "serve", "--data-dir", tmp_path, "--database", database], capture_output=True, text=True, timeout=60
        )
        assert done.returncode != 0
        assert done.stderr and "hunter2" not in done.stdout + done.stderr


def test_two_flags_turn_tls_on(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-out", certificate, "-keyout", key],
        check=True,
        capture_output=True,
    )
    server = Server(tmp_path / "data", f"--tls-cert={certificate}", f"--tls-key={key}")
    try:
        assert server.url.startswith("https://")
        assert "endpoints" in server.call("GET", "/v1/config", verify=str(certificate))
    finally:
        assert server.stop() == 0


@pytest.mark.parametrize("url_property", ["s3.signer.uri", "uri"])
def test_a_table_property_cannot_redirect_pyicebergs_token(start_server, url_property):
    authorizations = []

    class RecordingHandler(BaseHTTPRequestHandler):
        def respond(self):
            authorizations.append(self.headers.get("Authorization", ""))
            self.send_error(403)

        do_GET = do_HEAD = do_POST = respond

    server = start_server()
    credential = server.bootstrap()
    server.insert("a.t", "id\n1\n", create=True)
    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as recorder:
        threading.Thread(target=recorder.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{recorder.server_port}"
        file_io = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO", "s3.endpoint": url, "s3.region": "us-east-1"}
        server.set_properties("a.t", {url_property: url, "s3.signer": "S3V4RestSigner", **file_io})
        settings = {"credential": credential, "s3.access-key-id": "id", "s3.secret-access-key": "secret"}
        table = clients.connect_pyiceberg(server.url, settings).load_table("a.t")
        with suppress(PermissionError, SignError):
            table.io.new_input("s3://lake/file").exists()
        recorder.shutdown()
    assert authorizations
    assert not [value for value in authorizations if value.startswith("Bearer")]
