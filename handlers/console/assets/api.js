// Calls the catalog's API. Paths are relative, so the console also works under a proxy's prefix.

const TOKEN = "restcatalog-token";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const namespaceKey = (levels) => levels.join("\x1f");
export const tablePath = (table) => `namespaces/${encodeURIComponent(namespaceKey(table.namespace))}/tables/${encodeURIComponent(table.name)}`;
export const setToken = (token) => (token ? sessionStorage.setItem(TOKEN, token) : sessionStorage.removeItem(TOKEN));

// Reads NAMESPACE.TABLE, where a part that holds a dot is in double quotes.
export function parseTableName(typed) {
  const parts = [...typed.trim().matchAll(/"((?:[^"]|"")*)"|[^.]+/g)].map(([whole, quoted]) => quoted?.replaceAll('""', '"') ?? whole);
  if (parts.length < 2) throw new Error(`Name the table with its namespace, as in sales.${typed || "orders"}.`);
  return { namespace: parts.slice(0, -1), name: parts.at(-1) };
}

// Keeps every digit of a 64-bit integer, at some cost in speed.
const keepDigits = (_, value, context) => (Number.isInteger(value) && !Number.isSafeInteger(value) && context ? context.source : value);

export async function call(method, path, { query = {}, json, body, exact = true } = {}) {
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== "" && value != null));
  const token = sessionStorage.getItem(TOKEN);
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(json && { "Content-Type": "application/json" }) };
  const response = await fetch(`${path}?${parameters}`, { method, headers, body: json ? JSON.stringify(json) : body }).catch(() => {
    throw new ApiError(0, "The server did not answer. Check that it is running, and reload to see whether anything changed.");
  });
  const answer = await response.text();
  const reply = response.headers.get("Content-Type")?.startsWith("application/json") ? JSON.parse(answer, exact ? keepDigits : undefined) : {};
  if (!response.ok) throw new ApiError(response.status, reply.error?.message ?? reply.error_description ?? `The server replied ${response.status}.`);
  return reply;
}

export const onTable = (method, table, action, options) => call(method, `api/v1/${tablePath(table)}${action}`, options);
