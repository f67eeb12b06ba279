// Picks the page for the address, and handles sign-in.

import { call, setToken } from "./api.js";
import { connectPage } from "./connect.js";
import { el, field, fill, form, note, problem, section } from "./dom.js";
import { jobsPanel } from "./jobs.js";
import { tablePage } from "./table.js";
import { tablesPage } from "./tables.js";
import { newTablePage } from "./upload.js";

const main = document.querySelector("main");
let latest = 0;

function pageFor(caller) {
  const [kind, namespace, , name, tab] = location.hash.slice(2).split("/").map(decodeURIComponent);
  const levels = namespace ? namespace.split("\x1f") : [];
  switch (kind) {
    case "namespaces": return name ? tablePage({ namespace: levels, name }, tab) : tablesPage(levels);
    case "upload": return newTablePage();
    case "jobs": return [el("h1", {}, "Jobs"), jobsPanel()];
    case "connect": return connectPage(caller.name !== "anonymous");
    default: return tablesPage([]);
  }
}

async function useToken(token) {
  setToken(token);
  if (token) await call("GET", "api/v1/whoami");
  await render();
}

function signInPage() {
  const withSecret = async (credential) => {
    const body = new URLSearchParams({ grant_type: "client_credentials", ...credential });
    await useToken((await call("POST", "v1/oauth/tokens", { body })).access_token);
  };
  return [
    el("h1", {}, "Sign in"),
    section("With a service account", form(
      [field("Client id", "client_id", { required: true }), field("Secret", "client_secret", { type: "password", required: true, wide: true })],
      "Sign in", withSecret)),
    section("With a token from your identity provider",
      form(field("Token", "token", { type: "password", required: true, wide: true }), "Use token", ({ token }) => useToken(token.trim()))),
    note("The token is kept in this tab only."),
  ];
}

async function render() {
  const turn = ++latest;
  let page, caller;
  try {
    caller = await call("GET", "api/v1/whoami");
    page = await pageFor(caller);
  } catch (error) {
    page = error.status === 401 ? signInPage() : problem(error);
  }
  if (turn !== latest) return;
  const signedIn = caller && caller.name !== "anonymous";
  fill(document.querySelector("#caller"), signedIn && [`${caller.name} `, el("button", { onclick: () => useToken(null) }, "Sign out")]);
  fill(main, page);
  document.title = `${main.querySelector("h1")?.textContent ?? "Error"} · restcatalog`;
  if (turn > 1) (main.querySelector("[aria-current=page]") ?? main).focus({ preventScroll: true });
}

addEventListener("hashchange", render);
render();
