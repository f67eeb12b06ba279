// The Maintenance tab. Every action shows its dry run before it can be run.

import { onTable } from "./api.js";
import { busy, el, field, note } from "./dom.js";
import { count, facts, plural, size, time } from "./format.js";
import { jobsPanel, runningProgress } from "./jobs.js";

function compactionReport(report) {
  const inputs = `${plural(report["rewritten-files"], "file")} (${size(report["rewritten-bytes"])})`;
  const skipped = report["skipped-files"] > 0 && facts({ "left alone": report.skipped });
  return [report["dry-run"]
    ? el("p", {}, `It would rewrite ${inputs}${report["flushed-rows"] ? `, after flushing ${plural(report["flushed-rows"], "row")}` : ""}.`)
    : el("p", { class: "good" }, `Rewrote ${inputs} as ${count(report["added-files"])}. The depth is ${count(report.depth)}.`), skipped];
}

// Returns a button, and the place where its dry run, its progress and its result appear.
export function dryRunFirst(view, title, action, { parameters = () => ({}), afterwards } = {}) {
  const output = el("div", { "aria-live": "polite" });
  const describe = action === "compact" ? compactionReport : facts;
  const post = (query) => onTable("POST", view.table, `/${action}`, { query });

  async function run(query) {
    button.focus();
    output.replaceChildren(runningProgress(view.table));
    const report = await post(query);
    await view.refresh();
    await afterwards?.();
    return describe(report);
  }
  async function preview() {
    // What runs is what was shown, even if a field changes in between.
    const query = parameters();
    return [
      note("Dry run: nothing has changed yet."),
      describe(await post({ ...query, "dry-run": true })),
      el("div", { class: "fields" },
        el("button", { class: "primary", onclick: () => busy(button, output, () => run(query)) }, `${title} now`),
        el("button", { onclick: () => [button.focus(), output.replaceChildren()] }, "Cancel")),
    ];
  }
  const button = el("button", { class: "primary", onclick: () => busy(button, output, preview) }, title);
  return { button, output };
}

const ACTIONS = [
  ["Flush", "flush", "Write the inlined rows to sorted files."],
  ["Compact", "compact", "Merge files until none overlap in sort order."],
  ["Expire", "expire", "Drop old snapshots. Time travel to them ends.", "5d"],
  ["Clean up", "cleanup", "Delete the files that no snapshot names.", "3d"],
  ["Checkpoint", "checkpoint", "Flush, compact, expire where retention is set, and clean up."],
];

export async function maintenanceTab(view) {
  const state = view.health?.maintenance ?? {};
  return [
    state.mode && note(`Maintenance is ${state.mode}.`,
      state["paused-until-ms"] > Date.now() && ` It is paused until ${time(state["paused-until-ms"])}.`,
      state["last-run-ms"] > 0 && ` It last ran at ${time(state["last-run-ms"])}.`),
    ACTIONS.map(([title, action, meaning, age]) => {
      const olderThan = age && field("Older than", "older-than", { placeholder: age, size: 6 });
      const { button, output } = dryRunFirst(view, title, action, { parameters: () => ({ "older-than": olderThan?.control.value }) });
      return el("section", { "aria-label": title }, el("div", { class: "fields" }, button, olderThan, note(meaning)), output);
    }),
    jobsPanel(view.table),
  ];
}
