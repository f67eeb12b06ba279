"""A real Prometheus scrapes the server, and evaluates every query that we ship."""

import json
import re
import subprocess

import pytest
import requests

from integration.harness.tools import ROOT, find_free_port, find_installed, wait_until


@pytest.fixture
def prometheus_on(tmp_path):
    started = []

    def start(server, credential):
        name, secret = credential.split(":")
        job = {
            "job_name": "restcatalog",
            "static_configs": [{"targets": [server.url.removeprefix("http://")]}],
            "oauth2": {"client_id": name, "client_secret": secret, "token_url": f"{server.url}/v1/oauth/tokens"},
        }
        config = {"global": {"scrape_interval": "1s"}, "rule_files": [str(ROOT / "deploy/alerts.yaml")], "scrape_configs": [job]}
        (tmp_path / "prometheus.yaml").write_text(json.dumps(config))
        address = f"127.0.0.1:{find_free_port()}"
        command = [find_installed("conda/bin/prometheus"), "--config.file=prometheus.yaml", f"--web.listen-address={address}"]
        with (tmp_path / "prometheus.log").open("w") as log:
            started.append(subprocess.Popen(command, cwd=tmp_path, stderr=log))
        wait_until(lambda: "ready to receive web requests" in (tmp_path / "prometheus.log").read_text(), "Prometheus to start")

        def query_prometheus(path, **query):
            response = requests.get(f"http://{address}/api/v1/{path}", params=query, timeout=60).json()
            assert response["status"] == "success", (query, response)
            return response["data"]

        return query_prometheus

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.on_postgres
def test_every_shipped_query_evaluates_on_series_that_exist(start_server, prometheus_on):
    server = start_server(maintenance=True)
    server.bootstrap()
    server.insert("a.t", "id\n1\n", create=True, sort="id")
    server.set_properties("a.t", {"restcatalog.metrics": "true"})
    server.api("POST", "a.t", "checkpoint")
    probe = {"table": {"namespace": ["a"], "name": "t"}, "key": "id"}
    server.call("POST", "/api/v1/join-plans", json={"build": {"keys": [1]}, "probe": probe})
    ask = prometheus_on(server, server.create_account("prometheus", {"privilege": "read"}))
    wait_until(lambda: ask("query", query="rate(restcatalog_table_last_maintenance_age_seconds[1m])")["result"], "two scrapes")
    assert "restcatalog_table_" not in requests.get(f"{server.url}/metrics", timeout=60).text

    rules = [rule for group in ask("rules")["groups"] for rule in group["rules"]]
    assert len(rules) == (ROOT / "deploy/alerts.yaml").read_text().count("- alert:")
    for rule in rules:
        assert rule["annotations"]["action"]
        assert ask("query", query=rule["query"])["result"] == [], f"{rule['name']} fires on a healthy server"
        for name in re.findall(r"restcatalog_\w+", rule["query"]):
            assert ask("query", query=name)["result"], f"{rule['name']} reads {name}, which is not exported"

    for panel in json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            series = ask("query", query=target["expr"].replace("$__rate_interval", "1m"))["result"]
            assert series, f"{panel['title']} is empty"
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(series[0]["metric"]), panel["title"]
