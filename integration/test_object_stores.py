"""The warehouse on real MinIO, and on the GCS and Azure emulators."""

import base64
import contextlib
import hashlib
import io
import os
import subprocess
import tarfile

import duckdb
import pyarrow as pa
import pytest
from botocore.exceptions import ClientError
from py4j.protocol import Py4JJavaError

from integration.harness import clients
from integration.harness.object_stores import Azurite, FakeGCS, MinIO, parse_object_key
from integration.harness.server import format_table_path
from integration.harness.tools import ROOT, wait_until

# With this header MinIO unpacks an archive that is put, to keys that the archive names.
UNPACK = "X-Amz-Meta-Snowball-Auto-Extract"


def create_store_fixture(kind):
    @pytest.fixture(scope="module")
    def fixture(tmp_path_factory):
        running = kind(tmp_path_factory.mktemp(kind.__name__))
        yield running
        running.kill()

    return fixture


minio, gcs, azure = map(create_store_fixture, (MinIO, FakeGCS, Azurite))


@pytest.fixture
def on_s3(start_server, minio):
    return lambda *flags: start_server("--warehouse", minio.warehouse, *flags, env=minio.env)


def build_csv(ids):
    return "id,tag\n" + "".join(f"{i},a b:{i % 2}%\n" for i in ids)


def test_every_store_keeps_the_file_system_contract(minio, gcs, azure):
    command = ["go", "test", "-count=1", "-tags=objectstores", "-run=TestSuite", "-v", "./internal/storage/objectstore"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | minio.env | gcs.env | azure.env, capture_output=True, text=True)
    assert "--- PASS: TestSuite " in done.stdout, done.stdout[-20000:] + done.stderr
    assert "Uploads" not in minio.root.list_multipart_uploads(Bucket="lake"), "an aborted upload left its parts"


@pytest.mark.parametrize("name", ["minio", "gcs", "azure"])
def test_table_life_cycle_on_each_object_store(name, request, start_server):
    objects = request.getfixturevalue(name)
    server = start_server("--warehouse", objects.warehouse, env=objects.env)
    for first in range(3):
        server.insert("a.t", build_csv(range(first, 6000, 3)), create=True, sort="id", partition="tag")
    server.insert("a.t", build_csv([6000]))
    assert all(file["path"].startswith(objects.warehouse) for file in server.list_files("a.t"))

    server.api("POST", "a.t", "compact")
    server.api("POST", "a.t", "expire", older_than="0s")
    server.api("POST", "a.t", "cleanup", older_than="0s", force=True)
    server.restart()
    health = server.api("GET", "a.t")
    assert (health["depth"], health["files"], health["snapshots"]) == (1, 2, 1)
    assert [row["id"] for row in server.read_rows("a.t", ordered=True)] == list(range(6001))
    assert server.read_rows("a.t", where="id = 4001") == [{"id": 4001, "tag": "a b:1%"}]
    plan = server.call("POST", f"/v1/{format_table_path('a.t')}/plan", json={"filter": {"type": "eq", "term": "tag", "value": "a b:0%"}})
    assert len(plan["file-scan-tasks"]) == 1
    if name == "minio":
        stored = [key for key in objects.keys(server.load_metadata("a.t")["location"]) if key.endswith(".parquet")]
        assert sorted(stored) == sorted(parse_object_key(file["path"]) for file in server.list_files("a.t"))
    assert not server.warehouse.exists()


@pytest.mark.parametrize("mode", ["auto", "credentials"])
def test_three_engines_share_a_table_with_no_keys_of_their_own(mode, on_s3, minio, spark_on):
    server = on_s3("--s3-client-access", mode)
    credential = server.bootstrap()
    server.call("POST", "/v1/namespaces", json={"namespace": ["a"]})
    spark = spark_on(server, {"credential": credential})
    spark.sql("CREATE TABLE a.t USING iceberg AS SELECT id FROM range(3)")
    table = clients.connect_pyiceberg(server.url, {"credential": credential}).load_table("a.t")
    table.append(pa.table({"id": [3]}, schema=table.schema().as_arrow()))
    server.insert("a.t", "id\n4\n")
    with clients.attach_duckdb(server.url, f"TOKEN '{server.token}'") as duck:
        if mode == "credentials":
            duck.execute("INSERT INTO rc.a.t VALUES (5)")
        else:  # DuckDB cannot sign remotely, and its credentials are read-only.
            with pytest.raises(duckdb.Error, match="403"):
                duck.execute("INSERT INTO rc.a.t VALUES (5)")
            spark.sql("INSERT INTO a.t VALUES (5)")
        server.api("POST", "a.t", "compact")
        assert duck.execute("SELECT list(id ORDER BY id) FROM rc.a.t").fetchone() == (list(range(6)),)
    assert sorted(table.refresh().scan().to_arrow()["id"].to_pylist()) == list(range(6))
    assert sorted(row.id for row in spark.table("a.t").collect()) == list(range(6))
    planned_here = spark_on(server, {"credential": credential, "scan-planning-mode": "server"})
    assert [row.id for row in planned_here.sql("SELECT id FROM a.t WHERE id = 4").collect()] == [4]
    spark.sql("DELETE FROM a.t WHERE id = 4")
    expired = spark.sql("CALL system.expire_snapshots(table => 'a.t', older_than => TIMESTAMP '2200-01-01')").first()
    assert expired.deleted_data_files_count > 0
    assert len([key for key in minio.keys(table.location()) if key.endswith(".parquet")]) == len(server.list_files("a.t"))


def test_java_refreshes_its_credentials(on_s3, spark_on):
    server = on_s3("--log-level", "debug")
    server.insert("a.t", "id\n1\n", create=True)
    spark = spark_on(server)
    config = server.call("GET", f"/v1/{format_table_path('a.t')}")["config"]
    # Java builds this provider from a table's config. Here the first credentials have already expired.
    properties = spark._jvm.java.util.HashMap(
        config
        | {
            "uri": server.url,
            "credentials.uri": f"{server.url}/{config['client.refresh-credentials-endpoint']}",
            "s3.session-token-expires-at-ms": "1",
            "s3.access-key-id": "old",
        }
    )
    fresh = spark._jvm.org.apache.iceberg.aws.s3.VendedCredentialsProvider.create(properties).resolveCredentials()
    assert fresh.accessKeyId() == config["s3.access-key-id"]


def create_two_tables(server):
    """Returns each table's location, and tokens that may read and write only the first."""
    server.bootstrap()
    server.call("POST", "/v1/namespaces", json={"namespace": ["a"]})
    schema = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
    base = f"{MinIO.warehouse}/{os.urandom(4).hex()}"
    for name in ("t", "t2"):
        server.call("POST", "/v1/namespaces/a/tables", json={"name": name, "schema": schema, "location": f"{base}/{name}"})
    grants = {right: server.create_account(right, {"privilege": right, "namespace": ["a"], "table": "t"}) for right in ("read", "write")}
    return f"{base}/t", f"{base}/t2", {right: {"Authorization": f"Bearer {server.request_token(grant)}"} for right, grant in grants.items()}


@pytest.mark.parametrize("mode", ["auto", "credentials"])
def test_credentials_reach_one_table_and_only_with_the_callers_rights(mode, on_s3, minio):
    server = on_s3("--log-level", "debug", "--s3-client-access", mode)
    own, other, callers = create_two_tables(server)
    [own_file], [other_file] = minio.keys(own), minio.keys(other)
    for right, headers in callers.items():
        loaded = server.call("GET", f"/v1/{format_table_path('a.t')}", headers=headers)
        refreshed = server.call("GET", f"/v1/{format_table_path('a.t')}/credentials", headers=headers)
        assert server.request("GET", f"/v1/{format_table_path('a.t2')}/credentials", headers=headers).status_code == 403
        assert minio.secret not in str([loaded, refreshed])
        for config in (loaded["config"], refreshed["storage-credentials"][0]["config"]):
            assert config["s3.secret-access-key"] not in server.read_log() + str(loaded["metadata"])
            s3 = minio.client(config)
            assert s3.get_object(Bucket="lake", Key=own_file)["Body"].read()
            assert s3.list_objects_v2(Bucket="lake", Prefix=parse_object_key(own) + "/")["KeyCount"] == 1
            writes = [(s3.put_object, {"Key": f"{parse_object_key(own)}/new"}), (s3.delete_object, {"Key": f"{parse_object_key(own)}/new"})]
            refused = [
                (s3.get_object, {"Key": other_file}),
                (s3.put_object, {"Key": other_file}),
                (s3.delete_object, {"Key": other_file}),
                (s3.copy_object, {"Key": f"{parse_object_key(own)}/copy", "CopySource": f"lake/{other_file}"}),
                (s3.list_objects_v2, {"Prefix": parse_object_key(own)}),
                (s3.list_objects_v2, {}),
            ]
            can_write = (right, mode) == ("write", "credentials")
            for call, arguments in writes if can_write else []:
                call(Bucket="lake", **arguments)
            for call, arguments in refused + ([] if can_write else writes):
                with pytest.raises(ClientError, match="AccessDenied"):
                    call(Bucket="lake", **arguments)
    assert minio.secret not in server.read_log() + server.request("GET", "/metrics").text


def test_by_default_no_vended_credentials_can_unpack_an_archive_into_another_table(on_s3, minio):
    server = on_s3()
    own, other, callers = create_two_tables(server)
    [other_file] = minio.keys(other)
    original = minio.root.get_object(Bucket="lake", Key=other_file)["Body"].read()

    def put_archive(config):
        s3 = minio.client(config)
        s3.meta.events.register("before-sign.s3.PutObject", lambda request, **_: request.headers.add_header(UNPACK, "true"))
        with contextlib.suppress(ClientError):
            s3.put_object(Bucket="lake", Key=f"{parse_object_key(own)}/archive.tar", Body=build_tar(other_file))
        return minio.root.get_object(Bucket="lake", Key=other_file)["Body"].read()

    path = f"/v1/{format_table_path('a.t')}"
    for delegation in ("", "vended-credentials", "vended-credentials,remote-signing"):
        headers = callers["write"] | {"X-Iceberg-Access-Delegation": delegation}
        loaded, refreshed = (server.call("GET", route, headers=headers) for route in (path, f"{path}/credentials"))
        for config in (loaded["config"], loaded["storage-credentials"][0]["config"], refreshed["storage-credentials"][0]["config"]):
            assert put_archive(config) == original

    # The same upload does succeed with write credentials, so the assertion above can fail.
    server.flags += ("--s3-client-access", "credentials")
    server.audit = False
    server.restart()
    assert put_archive(server.call("GET", path, headers=callers["write"])["config"]) == b""


def test_a_join_plans_table_gets_read_only_credentials_for_its_source(on_s3, minio):
    server = on_s3()
    for first in (0, 2000):
        server.insert("a.t", build_csv(range(first, first + 2000)), create=True, sort="id")
    probe = {"table": {"namespace": ["a"], "name": "t"}, "key": "id"}
    plan = server.call("POST", "/api/v1/join-plans", json={"join": "inner", "build": {"keys": [5]}, "probe": probe})
    joined = clients.connect_pyiceberg(server.url).load_table((*plan["table"]["namespace"], plan["table"]["name"]))
    assert joined.scan().to_arrow().num_rows == 2000
    with pytest.raises(ClientError, match="AccessDenied"):
        minio.client(joined.config).put_object(Bucket="lake", Key=parse_object_key(server.load_metadata("a.t")["location"]) + "/new")


def test_spark_and_pyiceberg_work_by_remote_signing(on_s3, minio, spark_on):
    server = on_s3("--s3-client-access", "signing")
    credential = server.bootstrap()
    server.call("POST", "/v1/namespaces", json={"namespace": ["a"]})
    spark = spark_on(server, {"credential": credential})
    spark.sql("CREATE TABLE a.t USING iceberg PARTITIONED BY (tag) AS SELECT id, 'a b:%+' AS tag FROM range(3)")
    table = clients.connect_pyiceberg(server.url, {"credential": credential}).load_table("a.t")
    assert "s3.access-key-id" not in table.config
    table.append(pa.table({"id": [3], "tag": ["é/="]}, schema=table.schema().as_arrow()))
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [0, 1, 2, 3]
    assert sorted(row.id for row in spark.table("a.t").collect()) == [0, 1, 2, 3]
    planned_here = spark_on(server, {"credential": credential, "scan-planning-mode": "server"})
    assert [row.id for row in planned_here.sql("SELECT id FROM a.t WHERE id = 3").collect()] == [3]

    # Without STS, a delete that has its keys in the body is refused.
    to_delete = f"{table.location()}/doomed"
    minio.root.put_object(Bucket="lake", Key=parse_object_key(to_delete))
    files = spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, "rc.a.t").io()
    with pytest.raises(Py4JJavaError, match="BulkDeletionFailureException"):
        files.deleteFiles([to_delete])
    files.deleteFile(to_delete)
    assert parse_object_key(to_delete) not in minio.keys(table.location())


@pytest.mark.parametrize("mode", ["signing", "auto"])
def test_a_signature_serves_only_the_request_that_was_checked(mode, on_s3, minio):
    server = on_s3("--s3-client-access", mode)
    own, other, callers = create_two_tables(server)
    [other_file] = minio.keys(other)

    def sign_request(right, method, path, **more):
        body = {"method": method, "region": "us-east-1", "uri": f"{minio.url}/lake{path}", "headers": {}, **more}
        return server.request("POST", f"/v1/{format_table_path('a.t')}/sign", json=body, headers=callers[right])

    def send_signed(method, signed, headers=None, **more):
        added = {name: values[0] for name, values in signed.json()["headers"].items()}
        return minio.http.request(method, signed.json()["uri"], headers=added | (headers or {}), **more).status_code

    new = f"/{parse_object_key(own)}/new"
    assert sign_request("read", "PUT", new).status_code == 403
    assert sign_request("write", "GET", f"/{other_file}").status_code == 403
    put = sign_request("write", "PUT", new)
    assert send_signed("PUT", put, data=b"mine") == 200
    assert send_signed("PUT", put, {"X-Amz-Copy-Source": f"/lake/{other_file}"}) in (403, 412)
    assert send_signed("PUT", put, {UNPACK: "true"}, data=build_tar(other_file + "2")) == 403
    assert minio.root.get_object(Bucket="lake", Key=new[1:])["Body"].read() == b"mine"

    body = "<Delete><Object><Key>{}</Key></Object></Delete>".format
    delete = sign_request("write", "POST", "?delete", body=body(new[1:]))
    if mode == "auto":
        for key in (other_file, new[1:]):
            send_signed("POST", delete, {"Content-MD5": compute_md5(body(key))}, data=body(key))
    else:
        assert delete.status_code == 403
        assert send_signed("DELETE", sign_request("write", "DELETE", new)) == 204
    assert (minio.keys(other), len(minio.keys(own))) == ([other_file], 1)


def build_tar(name):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(name))
    return archive.getvalue()


def compute_md5(text):
    return base64.b64encode(hashlib.md5(text.encode()).digest()).decode()


def test_storage_outage_returns_503_until_recovery(on_s3, minio):
    server = on_s3()
    server.insert("a.t", build_csv(range(2000)), create=True, sort="id")
    rows = f"/api/v1/{format_table_path('a.t')}/rows"
    minio.kill()
    try:
        assert server.insert("a.t", build_csv([2000]))["inlined"]
        for response in (
            server.request("POST", rows + "?format=csv", data=build_csv(range(5000, 7000))),
            server.request("GET", rows),
            server.request("GET", f"/v1/{format_table_path('a.t')}"),
            server.request("POST", f"/api/v1/{format_table_path('a.t')}/compact"),
        ):
            assert (response.status_code, response.headers.get("Retry-After")) == (503, "1"), response.text
    finally:
        minio.start()
    wait_until(lambda: server.request("GET", f"/v1/{format_table_path('a.t')}").ok, "the server to recover")
    assert [row["id"] for row in server.read_rows("a.t", ordered=True)] == list(range(2001))
