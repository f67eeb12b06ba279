// Words numbers, sizes and times for people.

import { grid } from "./dom.js";

export const count = (number) => Number(number ?? 0).toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const time = (milliseconds) => (milliseconds ? new Date(Number(milliseconds)).toLocaleString() : "");
export const text = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));
export const dotted = (table) => [...table.namespace, table.name].map((part) => (/[."]/.test(part) ? `"${part.replaceAll('"', '""')}"` : part)).join(".");

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(1)} ${"KMGTP"[power - 1]}iB`;
}

const MOST_ITEMS = 10;

// Lays out any reply of the API as names and values.
export function facts(reply) {
  const rowsOf = (value, name) => {
    if (Array.isArray(value)) {
      const rest = value.length > MOST_ITEMS ? [[name, `and ${count(value.length - MOST_ITEMS)} more`]] : [];
      return [...value.slice(0, MOST_ITEMS).map((item) => [name, text(item)]), ...rest];
    }
    if (value && typeof value === "object") return Object.entries(value).flatMap(([key, inner]) => rowsOf(inner, `${name} ${key}`.trim()));
    if (name.endsWith("dry-run")) return [];
    return [[name, typeof value !== "number" ? text(value) : name.endsWith("bytes") ? size(value) : count(value)]];
  };
  return grid(["What", "Value"], rowsOf(reply, "").map(([name, value]) => [name.replaceAll("-", " "), value]));
}
