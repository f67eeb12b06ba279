// The Files tab: the picture of key ranges, the filter that lights it up, and Compact.

import { onTable } from "./api.js";
import { choice, code, el, field, fill, grid, note, problem, section } from "./dom.js";
import { count, plural, size, text } from "./format.js";
import { dryRunFirst } from "./maintenance.js";
import { barsOf, rangeChart } from "./ranges.js";

const TYPING_PAUSE_MS = 200;
const HINT = "Each bar is one file, from its lowest value to its highest. Where bars overlap, a look-up opens them all.";

const quoted = (name) => (/^[a-z_]\w*$/i.test(name) ? name : `"${name.replaceAll('"', '""')}"`);

function describe(bar) {
  const { path, rows, bytes } = bar.file;
  const range = bar.lower == null ? "no bounds" : `${text(bar.lower)} to ${text(bar.upper)}`;
  return [range, plural(rows, "row"), size(bytes), bar.partition !== "{}" && bar.partition, path.split("/").at(-1)].filter(Boolean).join(" · ");
}

function savings({ files, bytes }) {
  const share = bytes.total ? Math.floor((1000 * bytes.skipped) / bytes.total) / 10 : 0;
  return ["Reads ", el("strong", {}, `${count(files.kept)} of ${plural(files.total, "file")}`),
    `: ${size(bytes.kept)} kept, ${size(bytes.skipped)} skipped (${share}%).`];
}

function adviceOn(health) {
  const { suggestions = [], "filtered-columns": columns = [] } = health?.advice ?? {};
  const skipped = ({ "files-kept": kept, "files-skipped": left }) => (kept + left ? `${Math.floor((100 * left) / (kept + left))}%` : "");
  return columns.length > 0 && section("Advice",
    suggestions.map(({ kind, value, reason }) => el("p", {}, el("strong", {}, kind.replace("-", " ")), " ", value && code(value), ` ${reason}`)),
    grid(["Filtered column", "Scans", "By value", "Files skipped"],
      columns.map((column) => [column.column, count(column.scans), count(column["equality-scans"]), skipped(column)])),
    note("From the scans of the last four weeks."));
}

export async function filesTab(view) {
  const types = new Map(view.layout.columns.filter(({ type }) => !type.includes("<")).map(({ name, type }) => [name, type]));
  const columnChoice = choice("Column", "column", [...types.keys()], view.layout["key-columns"][0]);
  const filterField = field("Filter", "where", { wide: true, class: "code" });
  const [column, filter] = [columnChoice.control, filterField.control];
  const summary = el("p", { class: "summary", role: "status" });
  const [axisLabels, caption] = [el("div", { class: "axis code" }), note(HINT)];
  caption.ariaLive = "polite";
  const chart = rangeChart((bar) => fill(caption, bar ? describe(bar) : HINT));
  let [fileCount, pause] = [0];

  async function applyFilter() {
    const where = filter.value.trim();
    const explained = where && await onTable("GET", view.table, "/explain", { query: { where, paths: true, "row-groups": false }, exact: false }).catch((error) => error);
    if (where !== filter.value.trim()) return;
    chart.light(explained.files ? new Set(explained["kept-paths"]) : null);
    fill(summary, explained.files ? savings(explained) : el("span", { class: "faint" },
      explained.message ?? `${plural(fileCount, "file")}. Type a filter to see which of them it would read.`));
  }

  async function load() {
    const name = column.value;
    const { files } = await onTable("GET", view.table, "/files", { query: { columns: name && quoted(name) }, exact: false });
    if (name !== column.value) return;
    const { bars, axis } = barsOf(files, name, types.get(name));
    fileCount = files.length;
    chart.show(bars);
    fill(axisLabels, [axis.lowest, name, axis.highest].map((label) => el("span", {}, label == null ? "" : text(label))));
    const sample = bars[bars.length >> 1]?.upper ?? 1;
    filter.placeholder = `${quoted(name)} = ${typeof sample === "string" ? `'${sample.replaceAll("'", "''")}'` : sample}`;
    await applyFilter();
  }

  filter.addEventListener("input", () => {
    clearTimeout(pause);
    pause = setTimeout(applyFilter, TYPING_PAUSE_MS);
  });
  column.addEventListener("change", () => load().catch((error) => fill(summary, problem(error))));
  const compact = dryRunFirst(view, "Compact", "compact", { afterwards: load });
  await load();
  return [
    el("section", { "aria-label": "Key ranges" },
      el("div", { class: "fields" }, filterField, columnChoice, compact.button), compact.output, summary, chart.canvas, axisLabels, caption),
    adviceOn(view.health),
  ];
}
