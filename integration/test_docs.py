"""Runs the manual's commands as a new user would, with an installed binary and outside the checkout."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from integration.harness.tools import ROOT, build_server, find_free_port, wait_until

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@contextlib.contextmanager
def start_shell(program_directory, directory, serve):
    """Starts a page's server command, on a free port, and gives a function that runs its other commands."""
    address = f"127.0.0.1:{find_free_port()}"
    path = os.pathsep.join([str(program_directory), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "RESTCATALOG_LISTEN": address, "RESTCATALOG_SERVER": address}
    log = directory / "log"
    with log.open("w") as output:
        server = subprocess.Popen(["bash", "-c", f"exec {serve}"], cwd=directory, env=environment, stdout=output, stderr=output)

    def run_script(*blocks):
        script = 'curl() { command curl -sS --fail-with-body "$@"; }\n' + "".join(blocks).replace("127.0.0.1:8181", address)
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=directory, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    try:
        wait_until(lambda: "curl" in log.read_text() or server.poll() is not None, "the server to start")
        assert server.poll() is None, log.read_text()
        yield run_script, log.read_text()
    finally:
        server.terminate()
        server.wait()


def install_with_go(directory):
    subprocess.run(["go", "install", "./cmd/restcatalog"], cwd=ROOT, env=os.environ | {"GOBIN": str(directory)}, check=True)
    return directory


def unpack_release_archive(directory):
    target = "/".join(subprocess.check_output(["go", "env", "GOOS", "GOARCH"], text=True).split())
    archive = ROOT / subprocess.check_output([ROOT / "scripts/dist", target], text=True).strip()
    with tarfile.open(archive) as packed:
        packed.extractall(directory, filter="data")
    return directory / archive.name.removesuffix(".tar.gz")


def test_the_readme_and_the_first_call_that_the_server_suggests(tmp_path):
    serve, *rest = find_shell_blocks("README.md")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    with start_shell(build_server().parent, tmp_path, serve.replace("go run ./cmd/", "")) as (run, greeting):
        output = run(*rest)
        assert '"rows":40' in output and '{"user_id":7,' in output and '"depth":1' in output
        assert '"rows":2' in run(*[line for line in greeting.splitlines() if "curl" in line])
        assert "demo.events" in run("restcatalog tables")


@pytest.mark.parametrize("install", [install_with_go, unpack_release_archive])
def test_the_tutorial(install, tmp_path):
    serve, pip_install, *rest = find_shell_blocks("docs/tutorial.md")
    assert pip_install.startswith("pip install")  # the test's own environment has those packages
    with start_shell(install(tmp_path / "bin"), tmp_path, serve) as (run, _):
        output = run(*rest)
    assert re.search(r"^files +12 +12\b.*^files +1 +\d", output, re.DOTALL | re.MULTILINE)
    assert "1 file, 111 flights" in output
    assert re.search(r"^rows +336776$", output, re.MULTILINE)


def test_the_reference_lists_every_command_and_server_flag():
    reference = (ROOT / "docs/reference.md").read_text()
    flags = set(
        re.findall(r"^ +(?:-\w, )?(--[a-z0-9-]+)", subprocess.check_output([build_server(), "serve", "--help"], text=True), re.MULTILINE)
    )
    settings = reference[reference.index("## Server flags") : reference.index("## Routes")]
    assert set(re.findall(r"^\| `(--[a-z0-9-]+)", settings, re.MULTILINE)) == flags - {"--help"}
    commands = re.findall(r"^  ([a-z-]+) ", subprocess.check_output([build_server(), "--help"], text=True), re.MULTILINE)
    assert len(commands) > 15
    assert [command for command in commands if not re.search(rf"`{command}[ `]", reference)] == []


def test_links_between_pages_resolve():
    broken = []
    for page in PAGES:
        for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if heading and target.exists() else []
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            if not target.exists() or (heading and heading not in anchors):
                broken.append(f"{page.name}: {path}#{heading}")
    assert broken == []
