"""Drives the console in headless Chromium. Screenshots go to build/screenshots."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from integration.harness.server import format_table_path
from integration.harness.tools import ROOT

expect.set_options(timeout=60_000)

# For each row of pixels that has a bar: where the bar starts and ends, and whether it is lit.
BARS = """canvas => {
  const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const bars = new Map();
  for (let y = 0; y < height; y++) {
    const solid = [...Array(width).keys()].filter((x) => data[(y * width + x) * 4 + 3] === 255);
    const [red, , blue] = data.subarray((y * width + solid[0]) * 4);
    const bar = [solid[0] / width, solid.at(-1) / width, red > 2 * blue];
    if (solid.length) bars.set(String(bar), bar);
  }
  return [...bars.values()];
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is missing: run scripts/install-tools"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic", "--disable-gpu"])


@pytest.fixture
def page(browser):
    context = browser.new_context(
        viewport={"width": 1200, "height": 840}, reduced_motion="reduce", permissions=["clipboard-read", "clipboard-write"]
    )
    context.set_default_timeout(60_000)
    page, page_errors = context.new_page(), []
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and page_errors.append(message.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or page_errors.append(request.url))
    yield page
    context.close()
    assert page_errors == []


def save_screenshot(page, name):
    page.screenshot(path=ROOT / "build" / "screenshots" / f"{name}.png")


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator("[aria-current=page]")).to_have_text(name)


def test_compact_by_keyboard_removes_overlap_from_the_range_chart(page, start_server):
    page.goto(start_server("--demo").url)
    expect(page.get_by_role("row").nth(1)).to_contain_text("opens up to 24 files")
    save_screenshot(page, "tables")
    page.get_by_role("link", name="demo.events").press("Enter")
    page.get_by_label("Filter").press_sequentially("user_id = 31337")
    expect(page.get_by_role("status")).to_contain_text("Reads 24 of 24 files")
    assert all(start < 0.01 and end > 0.99 and lit for start, end, lit in page.locator("canvas").evaluate(BARS))
    save_screenshot(page, "overlapping")

    for key in ["Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_text("It would rewrite 24 files")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("of 24 files")
    for key in ["Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_text("The depth is 1.")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("Reads 1 of")
    bars = page.locator("canvas").evaluate(BARS)
    assert len(bars) > 5 and [lit for _, _, lit in bars].count(True) == 1
    assert all(earlier[1] <= later[0] + 0.005 for earlier, later in zip(bars, bars[1:], strict=False))
    save_screenshot(page, "staircase")
    page.emulate_media(color_scheme="dark")
    for key in ["Tab", "ArrowDown"]:
        page.keyboard.press(key)
    expect(page.get_by_text(re.compile(r"^0 to \d+ · .* rows"))).to_be_visible()
    save_screenshot(page, "staircase-dark")

    page.get_by_label("Filter").fill("user = 1")
    expect(page.get_by_role("status")).to_contain_text("user_id")


def test_every_tab_works_and_shows_markup_as_text(page, server, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    (tmp_path / "rows.csv").write_text(f"id,{markup}\n9007199254740993,{markup}\n2,b\n")
    server.insert("a.small", "id\n2\n", create=True)
    page.goto(server.url + "/#/upload")
    page.get_by_label("Table", exact=True).fill(f'a."{markup}./%"')
    page.get_by_label("Sort order").fill("id")
    page.get_by_label("File").set_input_files(tmp_path / "rows.csv")
    click_button(page, "Create")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"a.{markup}./%")
    table = ("a", f"{markup}./%")

    open_tab(page, "Rows")
    expect(page.get_by_role("row").filter(has_text="9007199254740993")).to_contain_text(markup)
    assert server.api("GET", table)["inlined-rows"] == 2
    open_tab(page, "Upload")
    page.get_by_label("File").set_input_files(tmp_path / "rows.csv")
    click_button(page, "Upload")
    expect(page.get_by_text("Added 2 rows")).to_be_visible()

    open_tab(page, "Sort order")
    page.get_by_label("Order").fill("nothing")
    click_button(page, "Set order")
    expect(page.get_by_role("alert")).to_contain_text("nothing")
    page.get_by_label("Order").fill("id DESC")
    click_button(page, "Set order")
    expect(page.get_by_role("row").filter(has_text="current")).to_contain_text("id DESC")

    open_tab(page, "Maintenance")
    for action in ["Flush", "Expire", "Clean up", "Checkpoint"]:
        click_button(page, action)
        click_button(page, f"{action} now")
        panel = page.get_by_role("region", name=action)
        expect(panel.get_by_text("Dry run")).to_have_count(0)
        expect(panel.get_by_role("table")).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="checkpoint").first).to_contain_text("succeeded")
    save_screenshot(page, "maintenance")

    open_tab(page, "Snapshots")
    expect(page.get_by_role("row").filter(has_text="main")).to_contain_text(str(server.load_metadata(table)["current-snapshot-id"]))
    open_tab(page, "Schema")
    expect(page.get_by_role("cell", name=markup, exact=True)).to_be_visible()
    save_screenshot(page, "schema")
    open_tab(page, "Join plan")
    page.get_by_label("Small table").fill("a.small")
    page.get_by_label("Its key").fill("id")
    click_button(page, "Make plan")
    expect(page.get_by_text("With 1 key, the join reads 1 of 1 file")).to_be_visible()
    assert page.locator("main img").count() == 0

    page.get_by_role("link", name="Connect").click()
    click_button(page, "Copy the settings for PyIceberg")
    expect(page.get_by_text("Copied.")).to_be_visible()
    scope = {}
    exec(page.evaluate("navigator.clipboard.readText()"), scope)
    assert scope["catalog"].list_namespaces() == [("a",)]


def test_advice_shows_the_filtered_columns_and_a_better_order(page, start_server):
    server = start_server("--demo")
    for _ in range(3):
        server.api("GET", "demo.events", "rows", where="amount > 1", format="json", limit=1)
    page.goto(f"{server.url}/#/{format_table_path('demo.events')}")
    expect(page.get_by_role("row").filter(has_text="amount").get_by_role("cell")).to_have_text(["amount", "3", "0", "0%"])
    expect(page.get_by_text("3 scans filtered on amount")).to_contain_text("sort order amount")


def test_authenticated_console_lists_only_granted_tables(page, server):
    server.bootstrap()
    server.insert("sales.orders", "id\n1\n", create=True)
    server.insert("hr.salaries", "id\n1\n", create=True)
    name, secret = server.create_account("ana", {"privilege": "read", "namespace": ["sales"]}).split(":")
    page.goto(server.url)
    page.get_by_label("Client id").fill(name)
    page.get_by_label("Secret").fill("wrong")
    click_button(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("secret is wrong")
    page.get_by_label("Secret").fill(secret)
    click_button(page, "Sign in")
    expect(page.get_by_role("link", name="sales.orders")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("hr")
    click_button(page, "Sign out")
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_range_chart_renders_100000_files(page, server):
    server.insert("a.t", "key\nk\n", create=True, sort="key")
    bounds = ({"key": {"lower": f"k{i:06}", "upper": f"k{i + 5:06}"}} for i in range(100_000))
    listing = json.dumps({"files": [{"path": str(i), "rows": 1, "bytes": 1, "partition": {}, "bounds": b} for i, b in enumerate(bounds)]})
    page.route("**/files?*", lambda route: route.fulfill(body=listing, content_type="application/json"))
    page.goto(f"{server.url}/#/{format_table_path('a.t')}")
    expect(page.get_by_role("status")).to_contain_text("100,000 files")
    starts = [start for start, _, _ in page.locator("canvas").evaluate(BARS)]
    assert len(starts) > 300 and starts == sorted(starts)
