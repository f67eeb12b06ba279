// The list of tables, worst health first.

import { call, namespaceKey, tablePath } from "./api.js";
import { busy, code, el, fill, grid, note, section } from "./dom.js";
import { count, dotted, plural, size } from "./format.js";

const MOST_NAMESPACES = 100;

export const namespaceLink = (levels, label = levels.join(".")) => el("a", { href: `#/namespaces/${encodeURIComponent(namespaceKey(levels))}` }, label);
export const tableLink = (table) => el("a", { href: `#/${tablePath(table)}` }, dotted(table));

export function verdict(health) {
  const trouble = health.error ?? health.maintenance["backoff-reason"];
  if (trouble) return el("span", { class: "bad" }, trouble);
  const needs = [
    health.depth > 1 && `a look-up opens up to ${count(health.depth)} files`,
    health["unsorted-files"] > 0 && `${plural(health["unsorted-files"], "file")} out of order`,
    health["small-files"] > 0 && plural(health["small-files"], "small file"),
    health["delete-files"] > 0 && plural(health["delete-files"], "delete file"),
  ].filter(Boolean);
  return el("span", { class: needs.length ? "warn" : "good" }, needs.join(", ") || "compact");
}

const rowOf = (health) => [
  tableLink(health.table), count(health.rows), count(health.files), size(health.bytes), count(health.depth),
  code(health["sort-order"] || "unsorted"), verdict(health),
];

export async function tablesPage(levels) {
  const namespace = namespaceKey(levels);
  const list = el("div");
  const rows = [];
  async function showPage(token) {
    const page = await call("GET", "api/v1/tables", { query: { namespace, "page-token": token } });
    rows.push(...page.tables.map(rowOf));
    const next = page["next-page-token"];
    const failure = el("div");
    fill(list,
      grid(["Table", "Rows", "Files", "Size", "Depth", "Sort order", "Health"], rows,
        ["No tables yet. ", el("a", { href: "#/upload" }, "Upload a file"), ", or start the server with ", code("--demo"), "."]),
      next && [el("button", { onclick: (event) => busy(event.target, failure, () => showPage(next)) }, "Show more"), failure]);
  }
  const [{ namespaces }] = await Promise.all([call("GET", "v1/namespaces", { query: { parent: namespace } }), showPage()]);
  return [
    el("h1", {}, levels.join(".") || "Tables"),
    namespaces.length > 0 && el("nav", { "aria-label": "Namespaces" }, note("Namespaces: ",
      namespaces.slice(0, MOST_NAMESPACES).map((child, index) => [index > 0 && " · ", namespaceLink(child)]),
      namespaces.length > MOST_NAMESPACES && ` and ${count(namespaces.length - MOST_NAMESPACES)} more`)),
    section("Worst health first", list),
  ];
}
