"""Engines that plan on the server through a gateway that drops the headers that identify them."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from integration.harness import clients

SERVER_PLANNING = {"scan-planning-mode": "server"}


class Gateway(ThreadingHTTPServer):
    def __init__(self, upstream_url, dropped_headers):
        super().__init__(("127.0.0.1", 0), GatewayHandler)
        self.upstream = upstream_url.removeprefix("http://")
        self.dropped_headers = dropped_headers
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.plan_count = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class GatewayHandler(BaseHTTPRequestHandler):
    def forward_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: value for name, value in self.headers.items() if name.lower() not in self.server.dropped_headers}
        self.server.plan_count += self.path.endswith("/plan")
        with contextlib.closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            content = response.read()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("transfer-encoding", "content-length", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_DELETE = forward_request


@pytest.mark.parametrize("dropped_headers", [["x-client-version"], ["x-client-version", "user-agent"]], ids="+".join)
def test_spark_deletes_only_the_matching_row(dropped_headers, server, spark_on):
    server.call("POST", "/v1/namespaces", json={"namespace": ["db"]})
    with contextlib.closing(Gateway(server.url, dropped_headers)) as gateway:
        spark = spark_on(gateway, SERVER_PLANNING)
        spark.sql("""CREATE TABLE db.t TBLPROPERTIES ('write.parquet.row-group-size-bytes'='100000')
            AS SELECT id FROM range(0, 400000, 1, 1)""")
        assert all(len(file["row-groups"]) > 5 for file in server.list_files("db.t", row_groups=True))
        spark.sql("DELETE FROM db.t WHERE id = 5")
        assert gateway.plan_count > 0
    assert sum(file["rows"] for file in server.list_files("db.t")) == 399_999
    assert server.read_rows("db.t", where="id = 5") == []


def test_pyiceberg_counts_only_the_matching_rows(server):
    server.insert("db.t", "id\n1\n2\n3\n", create=True)
    with contextlib.closing(Gateway(server.url, ["x-client-version"])) as gateway:
        assert clients.connect_pyiceberg(gateway.url, SERVER_PLANNING).load_table("db.t").scan("id = 2").count() == 1
        assert gateway.plan_count > 0
