// The tabs that show a table's rows and metadata.

import { onTable } from "./api.js";
import { code, el, field, fill, form, grid, note, section } from "./dom.js";
import { count, text, time } from "./format.js";

const PREVIEW_ROWS = 100;

export async function previewTab(view) {
  const columns = view.layout.columns.filter((column) => !column.nested).map((column) => column.name);
  const cell = (value) => (value === null ? el("span", { class: "faint" }, "null") : text(value));
  const preview = form(field("Filter", "where", { wide: true, class: "code" }), "Show rows", async ({ where }) => {
    const rows = await onTable("GET", view.table, "/rows", { query: { where, limit: PREVIEW_ROWS, format: "json" } });
    return [grid(columns, rows.map((row) => columns.map((name) => cell(row[name]))), "No rows."), rows.length === PREVIEW_ROWS && note(`The first ${PREVIEW_ROWS} rows.`)];
  });
  preview.dispatchEvent(new Event("submit", { cancelable: true }));
  return el("section", { "aria-label": "Rows" }, preview);
}

export async function schemaTab({ layout }) {
  return [
    section("Columns", grid(["Id", "Name", "Type", "Required", "Description"],
      layout.columns.map((column) => [column.id, column.name, code(column.type), column.required ? "yes" : "no", column.doc]))),
    section("Partitioning", grid(["Name", "Transform", "Column"],
      layout.partitioning.map(({ name, transform, column }) => [name, code(transform), column]), "Unpartitioned.")),
    section("Properties", grid(["Name", "Value"], Object.entries(layout.properties).sort())),
    note(`Format version ${layout["format-version"]}, at `, code(layout.location)),
  ];
}

export async function sortTab(view) {
  const history = el("div");
  async function showHistory() {
    const reply = await onTable("GET", view.table, "/sort-orders");
    fill(history, grid(["Id", "Order", "State"], reply.orders.map((order) =>
      [order["order-id"], code(order.order || "unsorted"), order["order-id"] === reply["default-order-id"] ? "current" : "earlier"])));
  }
  async function setOrder({ order }) {
    await (order.trim() ? onTable("PUT", view.table, "/sort-order", { json: { order } }) : onTable("DELETE", view.table, "/sort-order"));
    await Promise.all([view.refresh(), showHistory()]);
    return el("p", { class: "good" }, "New files follow this order. Compact to rewrite the old ones.");
  }
  await showHistory();
  return [
    section("Set the order",
      form(field("Order", "order", { wide: true, class: "code", value: view.health?.["sort-order"] }), "Set order", setOrder),
      note("Such as ", code("user_id, day(ts) DESC"), " or ", code("zorder(x, y)"), ". Leave it empty for no order.")),
    section("History", history),
  ];
}

export async function snapshotsTab({ layout }) {
  const rowOf = ({ id, "timestamp-ms": at, refs, summary }) => [
    code(id), time(at), [summary.operation, summary["restcatalog.origin"] && ` (${summary["restcatalog.origin"]})`],
    ...["added-records", "added-data-files", "deleted-data-files", "total-records"].map((key) => count(summary[key])), refs.join(", "),
  ];
  return section("The newest snapshots",
    grid(["Id", "Time", "Operation", "Rows added", "Files added", "Files removed", "Total rows", "Refs"], layout.snapshots.map(rowOf)));
}
