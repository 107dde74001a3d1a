// Shown in place of the table when there is nothing to list: says why, and what to do next.

import { RELAY } from "../../page/rules.js";
import { changeToken, token } from "../data/api.js";
import { isClusterDenied } from "../data/clusters.js";
import { watchedNamespaces } from "../data/coverage.js";
import { counted, sentence, visible } from "../data/format.js";
import { MESSAGE } from "../data/query.js";
import { FIELD_ALIASES, SEARCH_FIELDS } from "../data/search.js";
import { findSuggestions } from "../data/suggestions.js";
import { ignoreAbort } from "../data/timers.js";
import { EVERYTHING, FIELDS, InvalidRange, clearFilters, setView, valuesOf } from "../data/view.js";
import { byId, element, redraw } from "./dom.js";
import { splitNames } from "./filters.js";
import { gapsInRange, outageTitle, relayAdvice } from "./status.js";
import { rangeLabel } from "./time-range.js";

const paragraph = (...content) => element("p", {}, ...content);
const action = (label, onclick) => element("button", { onclick }, label);
const actions = (...buttons) => element("div", { class: "actions" }, ...buttons);
const heading = (text) => element("h2", {}, text);
const cause = (error) => element("p", { class: "cause", role: "alert" }, visible(error.message));

const MAX_OFFERED = 5;
const UNKNOWN_PARAMETER = /^(\w+): there is no such parameter/;

let searching = null;

/** `restart` reads everything again. */
export function showPlaceholder(session, view, restart) {
  const { error, rows, report } = session;
  const isBlocked = Boolean(error && !rows);
  const isEmpty = (report?.problems ?? rows?.list)?.length === 0;
  const box = byId("placeholder");
  box.hidden = !isBlocked && !isEmpty;
  byId("problems").hidden = !box.hidden || view.mode !== "problems";
  byId("grid").hidden = !box.hidden || view.mode !== "table";
  byId("timeline").hidden = !box.hidden || view.mode !== "timeline";
  byId("main").classList.toggle("blocked", isBlocked);
  const state = isBlocked
    ? [error.message, token()]
    : [isEmpty, Boolean(error || session.stale), Boolean(report && session.gaps.length)];
  let isNew = false;
  redraw(box, [view, isBlocked, state], () => {
    isNew = true;
    searching?.abort();
    if (isBlocked) return blocked(session, view, restart);
    if (!isEmpty) return [];
    return report ? noProblems(session, view) : empty(session, view);
  });
  if (isNew) box.querySelector("input")?.focus();
}

const showEvents = () => action("Show events", () => setView({ view: "table" }));

function searchAllHistory(view, isDump) {
  const isEverything = (view.since ? view.since === EVERYTHING : isDump) && !view.until;
  const widen = () => setView({ since: EVERYTHING, until: "" });
  return !isEverything && action("Search all history", widen);
}

function noProblems(session, view) {
  const { range, status, clusters, stale, error, newest } = session;
  const isFiltered = view.filters.length > 0;
  const isIncomplete = Boolean(stale || error || gapsInRange(session).length);
  const chosen = valuesOf(view, "namespace");
  const names = chosen.length ? chosen : (watchedNamespaces(status) ?? []);
  const lookedAt = [
    rangeLabel(range),
    names.length ? `namespace ${visible(names.join(", "))}` : "all namespaces",
    clusters.length && counted(clusters.length, "cluster"),
    view.filters.length > chosen.length && "with the filters above",
  ];
  const hasNoEvents = newest === undefined;
  return [
    heading(isFiltered ? "No problems match these filters" : "No problems found"),
    paragraph(`Looked at: ${lookedAt.filter(Boolean).join(" · ")}.`),
    paragraph("Problems are worked out from Events, so a failure that writes none is not seen."),
    isIncomplete && paragraph("Some events may be missing. The notice above says which."),
    isFiltered && hasNoEvents && suggestions(view, range),
    actions(
      showEvents(),
      searchAllHistory(view, session.isDump),
      isFiltered && action("Clear filters", () => clearFilters()),
    ),
  ];
}

function empty({ range, status, isHistory, isDump, stale, error }, view) {
  const isFiltered = view.filters.length > 0;
  const isLive = !isHistory && !isDump && !stale && !error;
  return [
    heading(isFiltered ? "No events match these filters" : "No events in this range"),
    paragraph(
      `Searched: ${rangeLabel(range)}.`,
      isLive && " New events will appear here as they happen.",
    ),
    ...(status.omissions ?? []).map((text) => paragraph(visible(text))),
    valuesOf(view, "name").some((name) => !name.includes("*")) &&
      paragraph("A name must match exactly. End it with * to find a Deployment's Pods too."),
    ...valuesOf(view, MESSAGE).map(unknownField),
    isFiltered && suggestions(view, range),
    actions(
      searchAllHistory(view, isDump),
      isFiltered && action("Clear filters", () => clearFilters()),
    ),
  ];
}

/** `colour:red` is searched for as text, since `web:2` may well be text. */
function unknownField(text) {
  const [, word] = /(?:^|\s)-?([a-z_]+):\S/i.exec(text) ?? [];
  if (!word || SEARCH_FIELDS.has(word.toLowerCase())) return null;
  const fields = FIELDS.map((field) => FIELD_ALIASES[field] ?? field).join(", ");
  return paragraph(
    `There is no field “${word}”, so messages were searched. Fields are: ${fields}.`,
  );
}

function suggestions(view, range) {
  const box = element("div", { class: "suggestions", "aria-live": "polite" });
  const show = ({ corrections, removals }) => {
    const offer = ({ label, apply }) => element("button", { class: "chip", onclick: apply }, label);
    if (corrections.length) box.append(actions("Did you mean", ...corrections.map(offer)));
    for (const { label, text, apply } of removals) {
      box.append(
        paragraph(element("button", { class: "link", onclick: apply }, label), `: ${text}`),
      );
    }
  };
  searching = new AbortController();
  findSuggestions(view, range, searching.signal).then(show, ignoreAbort);
  return box;
}

function blocked({ error, status }, view, restart) {
  if (error instanceof InvalidRange) {
    const reset = action("Use the default range", () => setView({ since: "", until: "" }));
    return [
      heading("The address has a time range that can't be read"),
      cause(error),
      actions(reset),
    ];
  }
  const retry = action("Try again", restart);
  // The events may be readable when the problems are not, as from an older release.
  const events = view.mode === "problems" && showEvents();
  const clear = view.filters.length && action("Clear filters", () => clearFilters());
  const advice = relayAdvice(error);
  if (advice) {
    const canRecover = error.isSignInOver || error.status === "READER_DENIED";
    const details = canRecover ? [cause(error), actions(retry)] : [];
    return [heading(advice.title), paragraph(advice.text), ...details];
  }
  const unknown = RELAY === "release" && UNKNOWN_PARAMETER.exec(error.message)?.[1];
  if (unknown) return [...upgradeAdvice(unknown, status), actions(clear, retry)];
  switch (error.status) {
    case "UNAUTHENTICATED":
      return signIn(error);
    case "PERMISSION_DENIED":
      if (!isClusterDenied(error)) return chooseNamespace(error, view, restart);
      return status?.clusters?.length && valuesOf(view, "cluster").length
        ? chooseCluster(error, status.clusters, restart)
        : choosePartOfFleet(error, restart);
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
          events,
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
      return error.isRetryable
        ? [heading(outageTitle(error)), cause(error), paragraph("This page keeps trying.")]
        : [
            heading(`The ${events ? "problems" : "events"} could not be read`),
            cause(error),
            actions(events, retry),
          ];
  }
}

/** `kubetide ui` serves its own page, which may send a parameter that the release does not know. */
function upgradeAdvice(parameter, status) {
  const release = status?.version ? `It runs kubetide ${visible(status.version)}, and` : "It";
  const isHiding = parameter === "exclude";
  const lack = isHiding
    ? "cannot hide by several fields at once, as it must to hide one object or workload"
    : `does not know “${parameter}”`;
  return [
    heading("The release is older than this page"),
    paragraph(`${release} ${lack}. Upgrade the release, or remove that filter.`),
    isHiding && paragraph("A term such as -name:web-1 still works, and hides all of that name."),
  ];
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

function signIn(error) {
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
    askFor(field, "Sign in", (text) => changeToken(text.replace(/^Bearer\s+/, ""))),
    element(
      "p",
      { class: "muted" },
      "The token stays in this tab, and is sent only to this server.",
    ),
    !isSecureContext && element("p", { class: "cause" }, "This connection is not encrypted."),
  ];
}

function chooseCluster(error, readable, restart) {
  const offer = ({ name }) => action(visible(name), () => setView({ cluster: name }));
  return [
    heading("You can't read that cluster"),
    cause(error),
    actions(
      action("Show your clusters", () => setView({ cluster: "" })),
      ...readable.slice(0, MAX_OFFERED).map(offer),
      action("Try again", restart),
    ),
  ];
}

/** The hub has not said which clusters are the user's, so there are none to offer. */
function choosePartOfFleet(error, restart) {
  const ask = (name, placeholder) =>
    askFor({ "aria-label": `Your ${name}`, placeholder }, `Choose ${name}s`, (text) =>
      setView({ [name]: splitNames(text) }),
    );
  return [
    heading("Choose a part of the fleet"),
    paragraph("Name the clusters, the namespaces or both that you have rights in."),
    ask("cluster", "prod-eu, prod-us"),
    ask("namespace", "shop, payments"),
    actions(
      action("Try again", restart),
      token() && action("Use another token", () => changeToken(null)),
    ),
    cause(error),
  ];
}

function chooseNamespace(error, view, restart) {
  const chosen = valuesOf(view, "namespace");
  const field = { "aria-label": "Your namespace", placeholder: "shop, payments" };
  return [
    heading(chosen.length ? "You can't read events there" : "Choose a namespace"),
    chosen.length ? cause(error) : paragraph("Your rights do not cover the whole cluster."),
    paragraph("Name each namespace that you have rights in, with no wildcards."),
    askFor(field, "Show events", (text) => setView({ namespace: splitNames(text) })),
    actions(
      action("Try again", restart),
      token() && action("Use another token", () => changeToken(null)),
    ),
    !chosen.length && element("p", {}, element("small", {}, sentence(error.message))),
  ];
}
