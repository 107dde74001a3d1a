// The controls that choose events: namespaces, search, type, and a chip for each active filter.

import { byId, element, press, redraw } from "./dom.js";
import { visible } from "./format.js";
import {
  EXCLUDE,
  FIELDS,
  clearFilters,
  currentView,
  refine,
  removeFilter,
  setView,
  valuesOf,
} from "./view.js";

const MESSAGE = "message_contains";
const ALIASES = { message: MESSAGE, ns: "namespace" };
const TERM = new RegExp(
  `(?<=^|\\s)(-?)(${[...FIELDS, ...Object.keys(ALIASES)].join("|")}):(?:"([^"]+)"|(\\S+))`,
  "g",
);
const MAX_SUGGESTIONS = 200;

const suggestions = new Set();

export const splitNames = (text) =>
  text
    .toLowerCase()
    .split(/[\s,]+/)
    .filter(Boolean);

/** `field:value` and `-field:value` are filters. What is left is text to find in messages. */
function applySearch(text) {
  const [only, hidden] = [{}, []];
  const rest = text.replace(TERM, (_, minus, name, quoted, bare) => {
    const field = ALIASES[name] ?? name;
    if (minus) hidden.push([field, quoted ?? bare]);
    else (only[field] ??= []).push(quoted ?? bare);
    return "";
  });
  if (rest.trim()) (only[MESSAGE] ??= []).push(rest.trim());
  refine(only, hidden);
}

export function toggleWarnings() {
  setView({ type: valuesOf(currentView(), "type").join() === "Warning" ? "" : "Warning" });
}

export function setUpFilters() {
  const [namespace, search] = [byId("namespace"), byId("search")];
  const applyNamespaces = (event) => {
    event.preventDefault();
    setView({ namespace: splitNames(namespace.value) });
  };
  namespace.addEventListener("change", applyNamespaces);
  namespace.form.addEventListener("submit", applyNamespaces);
  search.form.addEventListener("submit", (submit) => {
    submit.preventDefault();
    applySearch(search.value);
    search.value = "";
  });
  for (const button of byId("types").children) {
    button.addEventListener("click", () => setView({ type: button.value }));
  }
}

export function showFilters(view) {
  byId("namespace").value = valuesOf(view, "namespace").join(", ");
  press(byId("types"), valuesOf(view, "type").join());
  const chips = byId("chips");
  const hadFocus = chips.contains(document.activeElement);
  const clear = { class: "quiet", onclick: () => clearFilters() };
  chips.hidden = !view.filters.length;
  chips.replaceChildren(...view.filters.map(chip), element("button", clear, "Clear all"));
  if (hadFocus) (chips.hidden ? byId("search") : chips.firstChild).focus();
}

function chip([name, value]) {
  const isHidden = name.startsWith(EXCLUDE);
  const field = name.replace(EXCLUDE, "").replace(MESSAGE, "message");
  const label = `${isHidden ? "not " : ""}${field}`;
  const attributes = {
    class: `chip ${isHidden ? "negated" : ""}`,
    "aria-label": `Remove filter ${label} ${visible(value)}`,
    onclick: () => removeFilter(name, value),
  };
  return element(
    "button",
    attributes,
    element("span", {}, label),
    element("b", {}, visible(value)),
    "×",
  );
}

/** The API has no list of namespaces, so offer those that have been seen. */
export function suggestNamespaces(sources) {
  for (const { namespace } of sources) {
    if (namespace && suggestions.size < MAX_SUGGESTIONS) suggestions.add(namespace);
  }
  redraw(byId("namespaces"), suggestions.size, () =>
    [...suggestions].sort().map((value) => element("option", { value })),
  );
}
