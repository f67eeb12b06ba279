// Builds the page from nodes. Strings always become text, never markup.

export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

export const section = (title, ...children) => el("section", {}, el("h2", {}, title), children);
export const note = (...text) => el("p", { class: "faint" }, text);
export const problem = (error) => el("p", { role: "alert" }, error.message);
export const code = (text) => el("code", {}, text);

export function field(label, name, { wide, ...attributes } = {}) {
  return el("label", { class: wide && "wide" }, label, el("input", { name, autocomplete: "off", spellcheck: "false", ...attributes }));
}

export function choice(label, name, options, chosen) {
  return el("label", {}, label, el("select", { name }, options.map((value) => el("option", { value, selected: value === chosen }, value))));
}

export function grid(headings, rows, whenEmpty = "None.") {
  if (rows.length === 0) return note(whenEmpty);
  const cell = (value) => el("td", { title: typeof value === "string" && value.length > 40 && value }, value);
  return el("div", { class: "scrolls", tabindex: 0 }, el("table", {},
    el("thead", {}, el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)))),
    el("tbody", {}, rows.map((row) => el("tr", {}, row.map(cell))))));
}

// Runs work for a button, once at a time, and shows its result or its error in output.
export async function busy(button, output, work) {
  if (button.ariaDisabled === "true") return;
  button.ariaDisabled = "true";
  try {
    fill(output, await work());
  } catch (error) {
    fill(output, problem(error));
  } finally {
    button.ariaDisabled = null;
  }
}

// A form whose submit gets the fields' values, and returns what to show below them.
export function form(fields, action, submit) {
  const button = el("button", { class: "primary" }, action);
  const output = el("div", { "aria-live": "polite" });
  const onsubmit = (event) => {
    event.preventDefault();
    busy(button, output, () => submit(Object.fromEntries(new FormData(event.target))));
  };
  return el("form", { onsubmit }, el("div", { class: "fields" }, fields, button), output);
}
