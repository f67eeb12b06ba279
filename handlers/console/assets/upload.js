// Uploads a file, to a new table or to an existing one.

import { onTable, parseTableName, tablePath } from "./api.js";
import { code, el, field, form, note, section } from "./dom.js";
import { plural } from "./format.js";

const fileFields = () => [
  field("File", "file", { type: "file", required: true, accept: ".csv,.tsv,.txt,.json,.ndjson,.jsonl,.parquet,.arrow,.arrows" }),
  field("Options", "options", { class: "code", placeholder: "null=NA&date-order=dmy" }),
];

function upload(table, { file, options }, query) {
  const suffix = file.name.toLowerCase().split(".").at(-1);
  const format = { txt: "csv", arrows: "arrow" }[suffix] ?? suffix;
  return onTable("POST", table, "/rows", { body: file, query: { format, ...query, ...Object.fromEntries(new URLSearchParams(options)) } });
}

export async function uploadTab(view) {
  return section("Append a file", form(fileFields(), "Upload", async (values) => {
    const { rows, inlined } = await upload(view.table, values);
    await view.refresh();
    return el("p", { class: "good" }, `Added ${plural(rows, "row")}${inlined ? ", inlined until the next flush" : ""}.`);
  }), note("Columns match by name. The option ", code("evolve=true"), " adds those that the table lacks."));
}

export function newTablePage() {
  const fields = [
    field("Table", "name", { required: true, placeholder: "sales.orders" }),
    field("Sort order", "sort", { class: "code", placeholder: "customer, ts" }),
    field("Partitioning", "partition", { class: "code", placeholder: "day(ts)" }),
    fileFields(),
  ];
  return [el("h1", {}, "New table"), section("From a file", form(fields, "Create", async (values) => {
    const table = parseTableName(values.name);
    await upload(table, values, { create: true, sort: values.sort, partition: values.partition });
    location.hash = `#/${tablePath(table)}`;
  }), note("CSV, NDJSON, JSON, Parquet or Arrow. The column types are inferred from the whole file."))];
}
