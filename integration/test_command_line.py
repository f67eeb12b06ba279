import gzip
import json
import os
import pty
import subprocess

import pytest

from integration.harness.tools import build_server, find_free_port


@pytest.fixture
def run(server):
    def run_command(*arguments, stdin=None, fails=False, stderr=subprocess.PIPE, **environment):
        environment = os.environ | {"RESTCATALOG_SERVER": server.url} | environment
        done = subprocess.run([build_server(), *arguments], input=stdin, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True)
        assert (done.returncode != 0) == fails, done.stderr
        return done.stderr if fails else done.stdout

    return run_command


def split_cells(output):
    return [line.split() for line in output.splitlines()]


def test_a_table_from_load_to_check(run, tmp_path):
    (tmp_path / "a.csv").write_text("id,name\n" + "".join(f"{i},n{i}\n" for i in range(0, 4000, 2)))
    (tmp_path / "b.ndjson.gz").write_bytes(gzip.compress("".join(f'{{"id": {i}, "name": "n{i}"}}\n' for i in range(1, 4000, 2)).encode()))
    assert run("load", 'shop."v1.0"', tmp_path / "a.csv", tmp_path / "b.ndjson.gz", "--create", "--sort", "id").count("2,000 rows") == 2
    table = 'shop."v1.0"'
    assert json.loads(run("load", table, "--json", "--null", "-", stdin="id,name\n9007199254740993,-\n")) == {"rows": 1, "inlined": True}

    assert (
        run("query", table, "--where", "id > 3998", "--ordered")
        == "id                name\n3999              n3999\n9007199254740993  null\n"
    )
    assert json.loads(run("query", table, "--where", "id = 7", "--select", "name", "--json")) == [{"name": "n7"}]
    assert run("query", table, "--limit", "0") == "no rows\n"
    assert split_cells(run("tables"))[1][:3] == [table, "4,001", "2"]
    assert all(line in split_cells(run("describe", table)) for line in [["depth", "2"], ["inlined-rows", "1"], ["name", "string", "false"]])
    assert sorted(line[-2:] for line in split_cells(run("files", table))[1:]) == [["0", "3998"], ["1", "3999"]]
    assert ["files", "2", "2"] in split_cells(run("explain", table, "id = 7"))

    run("set", table, "write.target-file-size-bytes=1048576", "--unset", "comment")
    assert ["dry-run", "true"] in split_cells(run("compact", table, "--dry-run"))
    assert json.loads(run("compact", table, "--json"))["depth"] == 1
    assert run("checkpoint").endswith("1 checkpointed, 0 skipped, 0 failed\n")
    listed = json.loads(run("jobs", "--json", "--table", table))["jobs"]
    assert ["state", "succeeded"] in split_cells(run("jobs", listed[-1]["id"]))
    assert "succeeded" in run("jobs")

    run("sort", table, "name DESC")
    assert [line[1:4] for line in split_cells(run("sort", table)) if "true" in line] == [["true", "name", "DESC"]]
    run("sort", table, "--reset")
    assert ["rows", "4001"] in split_cells(run("check", table))
    assert json.loads(run("version", "--json"))["version"]


def test_check_and_checkpoint_fail_on_a_damaged_table(run, server):
    server.insert("a.t", "id\n1\n", create=True)
    server.api("POST", "a.t", "flush")
    server.audit = False
    next(server.warehouse.rglob("*.parquet")).unlink()
    assert "does not match its metadata" in run("check", "a.t", fails=True)
    server.insert("a.t", "id\n1\n")
    for manifest in server.warehouse.rglob("*.avro"):
        manifest.unlink()
    server.restart()
    for flags in [[], ["--json"]]:
        assert "1 of the tables failed" in run("checkpoint", *flags, fails=True)


def test_a_repeated_load_with_one_key_adds_nothing(run, server, tmp_path):
    (tmp_path / "a.csv").write_text("id\n1\n")
    for _ in range(2):
        run("load", "a.t", tmp_path / "a.csv", tmp_path / "a.csv", "-", "--create", "--key", "día 1", stdin="id\n2\n")
    assert server.api("GET", "a.t")["rows"] == 3
    run("load", "a.t", tmp_path / "a.csv")
    assert server.api("GET", "a.t")["rows"] == 4


@pytest.mark.parametrize("format", ["csv", "ndjson", "json", "parquet", "arrow"])
def test_load_recognises_what_query_writes(run, server, tmp_path, format):
    server.insert("a.t", "id,name\n1,日本語\n22,e\u0301\n", create=True, sort="id")
    with (tmp_path / "rows").open("wb") as rows:
        subprocess.run([build_server(), "query", "a.t", "--format", format, "--server", server.url], stdout=rows, check=True)
    run("load", "a.copy", tmp_path / "rows", "--create", "--sort", "id")
    assert run("query", "a.copy", "--ordered", "--select", "name,id") == "name    id\n日本語  1\ne\u0301       22\n"


def test_every_duration_flag_takes_days(start_server):
    flags = ["--restore-window=7d", "--keep-events=90d", "--token-lifetime=1d", "--flush-age=1d", "--drain-timeout=1d12h"]
    assert start_server(*flags).request("GET", "/readyz").ok


def test_invalid_url_error_omits_the_password(run, tmp_path):
    for address in ["me:hunter2@127.0.0.1:1", "http://me:hun%ter2@127.0.0.1:1"]:
        assert "ter2" not in run("tables", "--server", address, fails=True)
    for command in [["serve", "--listen", "127.0.0.1:0"], ["bootstrap"]]:
        refusal = run(*command, "--data-dir", tmp_path, "--database", tmp_path / "postgres:hunter2", fails=True)
        assert "postgres://" in refusal and "ter2" not in refusal


def test_error_messages_include_the_remedy(run, server, tmp_path):
    assert "restcatalog serve" in run("tables", "--server", f"127.0.0.1:{find_free_port()}", fails=True)
    assert "at least 128" in run("serve", "--listen", "127.0.0.1:0", "--data-dir", tmp_path, "--memory-limit", "1MiB", fails=True)
    assert "with its namespace" in run("describe", "orders", fails=True)
    assert "--create" in run("query", "sales.orders", fails=True)
    (tmp_path / "good.csv").write_text("id\n1\n")
    (tmp_path / "bad.csv").write_text("id\nx\n")
    assert "missing.csv" in run("load", "a.t", tmp_path / "good.csv", "missing.csv", "--create", fails=True)
    assert "is a directory" in run("load", "a.t", tmp_path / "good.csv", tmp_path, "--create", fails=True)
    assert "only once" in run("load", "a.t", "-", "-", "--create", stdin="id\n1\n", fails=True)
    assert list(server.list_tables()) == []
    assert "--unset" in run("set", "a.t", "restcatalog.maintenance", "manual", fails=True)
    assert "not both" in run("explain", "a.t", "id = 1", "--where", "id = 2", fails=True)
    assert "not both" in run("checkpoint", "a.t", "--namespace", "a", fails=True)
    assert "--create" in run("help", "load") and run("--version") == run("version")
    assert "resume from this file" in run("load", "a.t", tmp_path / "good.csv", tmp_path / "bad.csv", "--create", fails=True)


def test_terminal_escape_sequences_are_escaped(run, server):
    server.insert(("a", "t\x1b[2J"), '{"note": "\\u001b]0;title\\u0007\\n\\tend"}', format="ndjson", create=True)
    shown = run("query", "a.t\x1b[2J") + run("tables") + run("describe", "a.t\x1b[2J")
    assert r"\x1b]0;title\a\n\tend" in shown
    assert "\x1b" not in shown


def test_progress_shows_in_a_terminal(run, tmp_path):
    (tmp_path / "rows.csv").write_text("id\n" + "1\n" * 100_000)
    screen, terminal = pty.openpty()
    run("load", "a.t", tmp_path / "rows.csv", "--create", stderr=terminal)
    os.close(terminal)
    assert b"%" in os.read(screen, 4096)
    os.close(screen)


def test_accounts_and_grants(run, server):
    admin = {"RESTCATALOG_CREDENTIAL": server.bootstrap()}
    server.insert("sales.orders", "id\n1\n", create=True)
    assert "RESTCATALOG_CREDENTIAL" in run("tables", fails=True)
    assert "secret is wrong" in run("tables", fails=True, RESTCATALOG_CREDENTIAL="admin:wrong")
    secret = json.loads(run("accounts", "create", "ana", "--group", "analysts", "--json", **admin))["secret"]
    ana = {"RESTCATALOG_TOKEN": server.request_token(f"ana:{secret}")}
    assert "needs the read privilege" in run("query", "sales.orders", fails=True, **ana)

    assert "--catalog" in run("grant", "read", "group:analysts", fails=True, **admin)
    run("grant", "read", "group:analysts", "--table", "sales.orders", **admin)
    assert ["group:analysts", "read", "table", "sales.orders"] in split_cells(run("grants", **admin))
    assert run("query", "sales.orders", "--format", "csv", **ana).split() == ["id", "1"]
    run("revoke", "group:analysts", "--table", "sales.orders", **admin)
    run("query", "sales.orders", fails=True, **ana)

    run("accounts", "groups", "ana", "ops", **admin)
    assert "RESTCATALOG_CREDENTIAL=ana:" in run("accounts", "rotate", "ana", **admin)
    run("accounts", "revoke", "ana", **admin)
    assert ["ana", "true", "ops"] in split_cells(run("accounts", **admin))
