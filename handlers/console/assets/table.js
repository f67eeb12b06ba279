// One table: its health at the top, and a tab below.

import { onTable, tablePath } from "./api.js";
import { previewTab, schemaTab, snapshotsTab, sortTab } from "./details.js";
import { code, el, fill, note, problem } from "./dom.js";
import { filesTab } from "./files.js";
import { count, size } from "./format.js";
import { joinTab } from "./join.js";
import { maintenanceTab } from "./maintenance.js";
import { namespaceLink, verdict } from "./tables.js";
import { uploadTab } from "./upload.js";

const TABS = {
  files: ["Files", filesTab],
  rows: ["Rows", previewTab],
  schema: ["Schema", schemaTab],
  sort: ["Sort order", sortTab],
  snapshots: ["Snapshots", snapshotsTab],
  upload: ["Upload", uploadTab],
  maintenance: ["Maintenance", maintenanceTab],
  join: ["Join plan", joinTab],
};

function healthOf(health) {
  const tiles = {
    Rows: count(health.rows), "Inlined rows": count(health["inlined-rows"]), Files: count(health.files),
    Size: size(health.bytes), Depth: count(health.depth), Snapshots: count(health.snapshots),
  };
  return [
    note(health["sort-order"] ? ["Sorted by ", code(health["sort-order"])] : "Unsorted", " · ", verdict(health)),
    el("dl", { class: "tiles" }, Object.entries(tiles).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)))),
  ];
}

export async function tablePage(table, chosen) {
  const current = Object.hasOwn(TABS, chosen) ? chosen : "files";
  const top = el("div");
  // What a tab knows of its table. It calls refresh after a change.
  const view = {
    table,
    async refresh() {
      // A table with a damaged manifest has no health, but still has a schema and snapshots to look at.
      const measured = onTable("GET", table, "").then((health) => healthOf((view.health = health)), problem);
      view.layout = await onTable("GET", table, "/layout");
      fill(top, await measured);
    },
  };
  await view.refresh();
  return [
    el("h1", {}, namespaceLink(table.namespace), `.${table.name}`),
    top,
    el("nav", { class: "tabs", "aria-label": "Table" }, Object.entries(TABS).map(([name, [title]]) =>
      el("a", { href: `#/${tablePath(table)}/${name}`, "aria-current": name === current && "page" }, title))),
    await TABS[current][1](view).catch(problem),
  ];
}
