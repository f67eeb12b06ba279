// The Join plan tab, where this table is the probe side.

import { call, parseTableName } from "./api.js";
import { choice, code, el, field, form, note, section } from "./dom.js";
import { count, dotted, plural } from "./format.js";

export async function joinTab(view) {
  const fields = [
    choice("Key here", "probeKey", view.layout.columns.map((column) => column.name), view.layout["key-columns"][0]),
    field("Small table", "build", { required: true, placeholder: "sales.customers" }),
    field("Its key", "buildKey", { required: true }),
    field("Its filter", "where", { wide: true, class: "code" }),
  ];
  const plan = async ({ probeKey, build, buildKey, where }) => {
    const reply = await call("POST", "api/v1/join-plans", { json: {
      join: "inner",
      build: { table: parseTableName(build), key: buildKey, where: where || undefined },
      probe: { table: view.table, key: probeKey },
    } });
    return [
      el("p", { class: "summary" }, reply.applied
        ? [`With ${plural(reply["build-keys"], "key")}, the join reads `, el("strong", {}, `${count(reply["files-after"])} of ${plural(reply["files-before"], "file")}`), "."]
        : `No filter was applied: ${reply.reason}`),
      reply.table && el("p", {}, "In any engine, join against ", code(dotted(reply.table)), " in place of this table."),
    ];
  };
  return section("Which files can match?", note("Plan an inner join of this table with a smaller one."), form(fields, "Make plan", plan));
}
