// What stands in for the table when it has no rows: why, and what to do next.

import { byId, element, redraw } from "./dom.js";
import { splitNames } from "./filters.js";
import { sentence, visible } from "./format.js";
import { rangeLabel } from "./range.js";
import { forgetToken, keepToken, token } from "./token.js";
import { BadRange, EVERYTHING, clearFilters, setView, valuesOf } from "./view.js";

const paragraph = (...content) => element("p", {}, ...content);
const action = (label, onclick) => element("button", { onclick }, label);
const actions = (...buttons) => element("div", { class: "actions" }, ...buttons);
const heading = (text) => element("h2", {}, text);
const cause = (error) => element("p", { class: "cause", role: "alert" }, visible(error.message));

/** `restart` reads everything again, as after a change of token. */
export function showPlaceholder(session, view, restart) {
  const { error, rows } = session;
  const isBlocked = Boolean(error && (!rows || error.status === "UNAUTHENTICATED"));
  const isEmpty = rows?.list.length === 0;
  const box = byId("placeholder");
  box.hidden = !isBlocked && !isEmpty;
  byId("grid").hidden = !box.hidden;
  byId("main").classList.toggle("blocked", isBlocked);
  const state = isBlocked ? [error.message, token()] : [isEmpty, Boolean(error || session.stale)];
  let isNew = false;
  redraw(box, [view, isBlocked, state], () => {
    isNew = true;
    if (isBlocked) return blocked(error, view, restart);
    return isEmpty ? empty(session, view) : [];
  });
  if (isNew) box.querySelector("input")?.focus();
}

function empty({ range, isHistory, isDump, stale, error }, view) {
  const isFiltered = view.filters.length > 0;
  const isEverything = range.name === EVERYTHING && range.until === null;
  const isLive = !isHistory && !isDump && !stale && !error;
  const widen = () => setView({ since: EVERYTHING, until: "" });
  return [
    heading(isFiltered ? "No events match these filters" : "No events in this range"),
    paragraph(
      `Searched: ${rangeLabel(range)}.`,
      isLive && " New events will appear here as they happen.",
    ),
    valuesOf(view, "name").some((name) => !name.includes("*")) &&
      paragraph("A name must match exactly. End it with * to find a Deployment's Pods too."),
    actions(
      !isEverything && action("Search all history", widen),
      isFiltered && action("Clear filters", () => clearFilters()),
    ),
  ];
}

function blocked(error, view, restart) {
  if (error instanceof BadRange) {
    const reset = action("Use the default range", () => setView({ since: "", until: "" }));
    return [
      heading("The address has a time range that can't be read"),
      cause(error),
      actions(reset),
    ];
  }
  const retry = action("Try again", restart);
  const clear = view.filters.length && action("Clear filters", () => clearFilters());
  switch (error.status) {
    case "UNAUTHENTICATED":
      return signIn(error, restart);
    case "PERMISSION_DENIED":
      return chooseNamespace(error, view, restart);
    case "INVALID_ARGUMENT":
    case "FAILED_PRECONDITION":
      return [
        heading("The server can't answer for these filters"),
        cause(error),
        actions(clear, retry),
      ];
    case "DEADLINE_EXCEEDED":
      return [
        heading("The search took too long"),
        paragraph("Choose a namespace or a shorter time range, so that there is less to read."),
        actions(
          action("Last 15 minutes", () => setView({ since: "15m", until: "" })),
          retry,
        ),
      ];
    case "UNREACHABLE":
      return [
        heading("kubetide can't be reached"),
        paragraph(
          `${sentence(error.message)} Check that the server, and any port-forward to it, is running.`,
        ),
        paragraph("This page keeps trying."),
      ];
    default:
      return error.mayPass
        ? [heading("kubetide can't answer yet"), cause(error), paragraph("This page keeps trying.")]
        : [heading("The events could not be read"), cause(error), actions(retry)];
  }
}

function askFor(attributes, label, accept) {
  const typed = { required: "", autocomplete: "off", autocapitalize: "off", spellcheck: false };
  const input = element("input", { ...typed, ...attributes });
  const onsubmit = (submit) => {
    submit.preventDefault();
    accept(input.value.trim());
  };
  return element("form", { onsubmit }, input, element("button", { class: "primary" }, label));
}

function signIn(error, restart) {
  const field = {
    type: "password",
    "aria-label": "Token",
    placeholder: "Token",
    // What an HTTP header can carry.
    pattern: "\\s*(Bearer\\s+)?[!-~]+\\s*",
    title: "A token is one word of ASCII characters.",
  };
  return [
    heading(token() ? "That token was not accepted" : "This server needs a token"),
    token() && cause(error),
    paragraph("Paste a Kubernetes token that may list and watch events. For a service account:"),
    element("pre", {}, "kubectl create token ACCOUNT -n NAMESPACE"),
    askFor(field, "Sign in", (text) => {
      keepToken(text.replace(/^Bearer\s+/, ""));
      restart();
    }),
    element(
      "p",
      { class: "muted" },
      "The token stays in this tab, and is sent only to this server.",
    ),
    !isSecureContext && element("p", { class: "cause" }, "This connection is not encrypted."),
  ];
}

function chooseNamespace(error, view, restart) {
  const chosen = valuesOf(view, "namespace");
  const field = { "aria-label": "Your namespace", placeholder: "shop, payments" };
  const switchToken = () => {
    forgetToken();
    restart();
  };
  return [
    heading(chosen.length ? "You can't read events there" : "Choose a namespace"),
    chosen.length ? cause(error) : paragraph("Your token does not cover the whole cluster."),
    paragraph("Name each namespace that you have rights in, with no wildcards."),
    askFor(field, "Show events", (text) => setView({ namespace: splitNames(text) })),
    actions(action("Try again", restart), token() && action("Use another token", switchToken)),
    !chosen.length && element("p", {}, element("small", {}, sentence(error.message))),
  ];
}
