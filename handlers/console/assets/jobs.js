// Jobs and their progress, kept fresh while they are on the page.

import { call, namespaceKey } from "./api.js";
import { busy, el, fill, grid, problem, section } from "./dom.js";
import { time } from "./format.js";
import { tableLink } from "./tables.js";

const listJobs = (table, query) =>
  call("GET", "api/v1/jobs", { query: { namespace: table && namespaceKey(table.namespace), table: table?.name, limit: 50, ...query } });

// Redraws only on a change, so that a poll does not take the keyboard's focus away.
function polled(node, milliseconds, load, draw) {
  let shown;
  async function poll() {
    try {
      const reply = await load();
      if (shown !== (shown = JSON.stringify(reply))) fill(node, draw(reply));
    } catch (error) {
      shown = null;
      fill(node, problem(error));
    }
    setTimeout(() => node.isConnected && poll(), milliseconds);
  }
  poll();
  return node;
}

function progressOf(job) {
  const { done, total, unit, message } = job?.progress ?? {};
  return [el("progress", { "aria-label": "Progress", ...(total > 0 && { value: done, max: total }) }), " ", message ?? (total > 0 && `${done} of ${total} ${unit ?? ""}`)];
}

// The oldest running job is the call's own, and any newer ones are its parts.
export const runningProgress = (table) => polled(el("p"), 300, () => listJobs(table, { state: "running" }), ({ jobs }) => progressOf(jobs.at(-1)));

export function jobsPanel(table) {
  const failure = el("div");
  const cancel = (job) => (event) => busy(event.target, failure, async () => void await call("POST", `api/v1/jobs/${encodeURIComponent(job.id)}/cancel`));
  const rowOf = (job) => [
    job.kind, job.table?.name ? tableLink(job.table) : "", el("span", { class: { failed: "bad", succeeded: "good" }[job.state] }, job.state),
    time(job["created-at-ms"]), job.state === "running" ? progressOf(job) : job.error,
    ["queued", "running"].includes(job.state) && el("button", { onclick: cancel(job) }, "Cancel"),
  ];
  const draw = ({ jobs }) => grid(["Kind", "Table", "State", "Created", "Progress", "Action"], jobs.map(rowOf), "No jobs yet.");
  return section("Recent jobs", failure, polled(el("div"), 1500, () => listJobs(table), draw));
}
