// The values that filter the view when they are clicked.

import { element } from "./dom.js";
import { visible } from "./format.js";
import { refine } from "./view.js";

/** `subject` is a field of `source`, or "object" for the one that its kind and name give. */
export function filterBy(subject, source, hide = false) {
  const field = subject === "object" ? "name" : subject;
  if (!source[field]) return;
  const { namespace, kind, name } = source;
  if (hide) refine({}, [[field, source[field]]]);
  else refine(subject === "object" ? { namespace, kind, name } : { [field]: source[field] }, []);
}

export function labelOf(subject, source) {
  const parts = subject === "object" ? [source.kind, source.name] : [source[subject]];
  return visible(parts.filter(Boolean).join("/"));
}

export function filterLink(subject, source, attributes = {}) {
  const label = labelOf(subject, source);
  if (!source[subject === "object" ? "name" : subject]) return label;
  const hasKind = subject === "object" && source.kind;
  const text = hasKind
    ? [element("span", { class: "muted" }, `${visible(source.kind)}/`), visible(source.name)]
    : [label];
  const onclick = (click) => {
    click.stopPropagation();
    filterBy(subject, source, click.shiftKey);
  };
  const title = `${label}\nClick to show only this ${subject}, or Shift-click to hide it`;
  return element("button", { class: "link", title, onclick, ...attributes }, ...text);
}

export function typeBadge(type) {
  const known = ["normal", "warning"].find((name) => name === type.toLowerCase());
  return element("span", { class: `badge ${known ?? "other"}` }, visible(type) || "None");
}
