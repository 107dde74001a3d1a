// The connection indicator, and the notices about outages, staleness and gaps.

import { RELAY } from "../../page/rules.js";
import { meansSignedOut, now } from "../data/api.js";
import { isClusterDenied, isHub, isSourceStale, stateOf } from "../data/clusters.js";
import {
  counted,
  listNames,
  moment,
  parseTime,
  sentence,
  visible,
  zoneName,
} from "../data/format.js";
import { gapTitle } from "../data/gaps.js";
import { byId, element, redraw, setText } from "./dom.js";

const MAX_CAUSES = 3;
const MAX_NAMED = 3;
const ORIGINS = { ORIGIN_FILE: "saved dump", ORIGIN_DEMO: "demo", ORIGIN_KAFKA: "fleet" };

/** What to tell a user of `kubetide ui`, for whom a token or a namespace is no remedy. */
const SIGN_IN_OVER = {
  title: "Your sign-in to the cluster has ended",
  text: "Sign in again as you do for kubectl. If the page does not recover, restart kubetide ui.",
};
const RIGHT_LOST = {
  title: "You may no longer sign in to this release",
  text: "Ask for the right below, or restart kubetide ui, which then looks for another way to read.",
};
const OLD_ADDRESS = {
  title: "This tab is from an earlier run of kubetide ui",
  text: "Each run has an address of its own. Open the one that it printed last.",
};
const RELAY_STOPPED = {
  title: "kubetide ui is not answering",
  text: "If it has stopped, run it again, and open the new address that it prints.",
};

/** The advice for a failure of `kubetide ui` itself, or null for any other. */
export function relayAdvice(error) {
  if (error.isSignInOver) return SIGN_IN_OVER;
  if (error.status === "READER_DENIED") return RIGHT_LOST;
  if (error.status === "OLD_ADDRESS") return OLD_ADDRESS;
  return RELAY && error.status === "UNREACHABLE" ? RELAY_STOPPED : null;
}

/** With no release, `kubetide ui` is the server, and its source reads with the user's sign-in. */
const isSourceSignedOut = ({ stale, status }) =>
  RELAY === "cluster" && stale && status?.sources?.some((source) => meansSignedOut(source.error));

/** `pauseLabel` says why live rows are held back, if they are. `notes` are extra notices. */
export function showStatus(session, pauseLabel, notes, retry) {
  const [state, label] = connection(session, pauseLabel);
  byId("connection").dataset.state = state;
  setText(byId("connection"), label);

  const { cluster, origin, version, journal } = session.status ?? {};
  if (session.status) {
    const name = [cluster, ORIGINS[origin]].filter(Boolean).join(" · ");
    byId("cluster").hidden = !name;
    setText(byId("cluster"), name);
    document.title = [name, "kubetide"].filter(Boolean).join(" · ");
    const since =
      journal?.oldest && !session.isDump && `received since ${moment(parseTime(journal.oldest))}`;
    const held = [counted(Number(journal?.versions ?? 0), "version"), since]
      .filter(Boolean)
      .join(" ");
    setText(byId("journal"), `${held} · times in ${zoneName()} · kubetide ${version}`);
  }

  const notices = session.rows
    ? [
        errorNotice(session),
        staleness(session),
        sharedNames(session),
        ...notes,
        ...gapNotices(session),
      ]
    : [];
  redraw(byId("notices"), notices, () => notices.map((each) => each && notice(each, retry)));
}

function connection(session, pauseLabel) {
  const { error } = session;
  if (error ? error.isSignInOver : isSourceSignedOut(session)) return ["broken", "Signed out"];
  if (error?.status === "OLD_ADDRESS") return ["broken", "Old address"];
  if (error?.isApiServerDown) return ["trouble", "No API server"];
  if (error?.isRetryable) return ["trouble", session.rows ? "Reconnecting" : "Connecting"];
  if (error?.status === "UNAUTHENTICATED") return ["idle", "Token needed"];
  if (error?.status === "PERMISSION_DENIED" && !session.rows) {
    return ["idle", isClusterDenied(error) ? "Cluster needed" : "Namespace needed"];
  }
  if (error) return ["broken", session.rows ? "Not live" : "Not loaded"];
  if (!session.rows) return ["loading", "Loading"];
  if (session.isDump) return ["idle", "Not live"];
  if (session.stale) return ["trouble", isPartlyStale(session) ? "Partly stale" : "Stale"];
  if (session.isHistory) return ["idle", "History"];
  if (pauseLabel) return ["idle", pauseLabel];
  return session.isCatchingUp ? ["loading", "Catching up"] : ["live", "Live"];
}

const adviceNotice = ({ title, text }, causes) => ({
  level: "broken",
  title: `${title}.`,
  text,
  lines: causes,
});

function errorNotice({ error, report }) {
  if (!error) return null;
  const advice = relayAdvice(error);
  if (advice) return adviceNotice(advice, error.isSignInOver ? [error.message] : []);
  if (!error.isRetryable) {
    return {
      level: "broken",
      title: report ? "These problems are not being updated." : "New events are not arriving.",
      text: error.message,
      canRetry: true,
    };
  }
  const effect = report
    ? "These problems may be out of date."
    : "The page will carry on from where it stopped.";
  const text = `${sentence(error.message)} ${effect}`;
  return { level: "trouble", title: `${outageTitle(error)}.`, text };
}

/** Names what is at fault, for a retryable error. */
export function outageTitle({ isApiServerDown, status }) {
  const whom = RELAY ? "" : " kubetide";
  if (isApiServerDown) return `The Kubernetes API server is not answering${whom}`;
  return status === "UNREACHABLE" ? "Reconnecting to kubetide" : "kubetide can't answer for now";
}

const isPartlyStale = ({ status, clusters }) =>
  !isSourceStale(status) && clusters.some((cluster) => !cluster.stale);

const sinceWhen = (lastContact) => (lastContact ? `since ${moment(lastContact)}` : "yet");

function nameClusters(clusters) {
  const names = clusters.map(({ name }) => name);
  return listNames(names, MAX_NAMED);
}

function staleClusters(all) {
  const stale = all.filter((cluster) => cluster.stale);
  if (!stale.length) return null;
  const [only] = stale.length === 1 ? stale : [];
  const since = only ? ` ${sinceWhen(parseTime(only.lastContact))}` : "";
  const cause = only && stateOf(only).flag === "stale" ? `${sentence(only.error)} ` : "";
  return {
    level: "trouble",
    title: `No new events have come from ${nameClusters(stale)}${since}.`,
    text:
      cause +
      (stale.length < all.length
        ? "The other clusters are up to date."
        : "A quiet page does not mean a quiet cluster."),
  };
}

function sharedNames({ clusters }) {
  const shared = clusters.filter((cluster) => cluster.nameIsShared);
  if (!shared.length) return null;
  return {
    level: "trouble",
    title: `More than one cluster publishes as ${nameClusters(shared)}.`,
    text: "Their events are mixed. Give each its own --cluster-name.",
  };
}

function staleness({ stale, status, error, clusters }) {
  if (!stale || error) return null;
  if (status.clusters?.length && !isSourceStale(status)) return staleClusters(clusters);
  const causes = [status.journal?.error, ...(status.sources ?? []).map((source) => source.error)];
  const lines = [...new Set(causes.filter(Boolean))].slice(0, MAX_CAUSES);
  if (isSourceSignedOut({ stale, status })) return adviceNotice(SIGN_IN_OVER, lines);
  // A hub's `lastContact` may be that of a cluster which went silent long before Kafka did.
  const heard = status.sources?.find((source) => source.stale)?.lastContact;
  const unheard = isHub(status)
    ? `Kafka ${sinceWhen(parseTime(heard))}`
    : `the API server ${sinceWhen(stale.lastContact)}`;
  return {
    level: "trouble",
    title: status.journal?.error
      ? "kubetide cannot store new events."
      : `kubetide has not heard from ${unheard}.`,
    text: "A quiet page does not mean a quiet cluster.",
    lines,
  };
}

/** The gaps that the range still overlaps. */
export function gapsInRange({ gaps, range, report }) {
  // Each answer about problems has just the gaps of its own window.
  if (report) return gaps;
  const since = range.since(now());
  return gaps.filter((gap) => gap.until >= (since ?? 0));
}

function gapNotices(session) {
  const gaps = gapsInRange(session);
  const groups = {
    trouble: gaps.filter((gap) => !gap.isHistoryStart),
    idle: gaps.filter((gap) => gap.isHistoryStart),
  };
  return Object.entries(groups).map(([level, [latest, ...others]]) => {
    if (!latest) return null;
    const more = others.map((gap) => `${gapTitle(gap)} ${gap.message}`);
    return { level, title: gapTitle(latest), text: latest.message, more };
  });
}

function notice({ level, title, text, lines = [], more = [], canRetry }, retry) {
  const list = (items) =>
    element("ul", {}, ...items.map((item) => element("li", {}, visible(item))));
  return element(
    "div",
    { class: "notice", "data-state": level },
    title && element("strong", {}, title),
    text && ` ${sentence(text)} `,
    canRetry && element("button", { class: "link", onclick: retry }, "Try again"),
    lines.length && list(lines),
    more.length &&
      element(
        "details",
        {},
        element("summary", {}, counted(more.length, "earlier gap")),
        list(more),
      ),
  );
}
