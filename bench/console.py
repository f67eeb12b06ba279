"""The console's picture in headless Chromium, on a table of 100,000 files."""

import shutil

from playwright.sync_api import sync_playwright

from bench.harness import Bench, Result, measure_medians, measure_seconds
from bench.planning import create_many_file_table
from integration.harness.server import format_table_path


def bench_picture(bench: Bench) -> None:
    server, _ = create_many_file_table(bench, 100_000)
    server.api("PUT", "db.many", "sort-order", {"order": "user_id"})
    browser = bench.enter_context(sync_playwright()).chromium.launch(
        executable_path=shutil.which("chromium"), args=["--disable-quic", "--disable-gpu"]
    )
    page = browser.new_page()

    def open_table() -> None:
        page.goto("about:blank")
        page.goto(f"{server.url}/#/{format_table_path('db.many')}")
        page.get_by_role("status").filter(has_text="100,000 files").wait_for()

    def type_filter() -> None:
        page.get_by_label("Filter").fill("user_id = 31337")
        page.get_by_role("status").filter(has_text="Reads 1 of").wait_for()

    opened, filtered = measure_medians(lambda: measure_seconds(open_table), lambda: measure_seconds(type_filter))
    bench.report(Result("Console: open a table of 100,000 files", opened, "s"))
    bench.report(Result("Console: light up a filter's files among them", filtered, "s"))
