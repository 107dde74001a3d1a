// A hub's clusters, as its status gives them: how each is doing, and which a view is about.

import { FLEET_GROUP, UNHEALTHY_STATES } from "../../page/rules.js";
import { EXCLUDE, valuesOf } from "./view.js";

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

/** The worst is first. `flag` is the field of a ClusterStatus that shows the state. */
const STATES = [
  ...Object.entries(UNHEALTHY_STATES).map(([flag, name], index) => ({
    flag,
    label: capitalised(name),
    tone: index === 0 ? "broken" : "trouble",
  })),
  { flag: null, label: "Live", tone: "live" },
].map((state, rank) => ({ ...state, rank }));

export const stateOf = (cluster) => STATES.find(({ flag }) => !flag || cluster[flag]);

export const isHub = (status) => status?.origin === "ORIGIN_KAFKA";

export const isClusterDenied = (error) =>
  error.status === "PERMISSION_DENIED" && error.message.includes(FLEET_GROUP);

/** The server has lost contact with its own source. On a hub, every cluster then looks silent. */
export const isSourceStale = (status) => Boolean(status?.sources?.some((source) => source.stale));

export function wildcardMatcher(patterns) {
  const escaped = (text) => text.replace(/[^\w\s]/g, "\\$&");
  const any = patterns.map((each) => each.split("*").map(escaped).join(".*")).join("|");
  const whole = new RegExp(`^(?:${any})$`, "s");
  return (name) => whole.test(name);
}

/** The clusters that the view's filters can match. */
export function clustersIn(view, status) {
  const chosen = valuesOf(view, "cluster");
  const isChosen = wildcardMatcher(chosen.length ? chosen : ["*"]);
  const isHidden = wildcardMatcher(valuesOf(view, `${EXCLUDE}cluster`));
  return (status?.clusters ?? []).filter(({ name }) => isChosen(name) && !isHidden(name));
}
