// The list of problems, with a card for each incident. It has the same interface as the table.

import { NEVER_ONGOING } from "../../page/rules.js";
import { now } from "../data/api.js";
import {
  MINUTE,
  SECOND,
  counted,
  duration,
  moment,
  number,
  rfc3339,
  span,
  visible,
  zoneName,
} from "../data/format.js";
import { labelStyle } from "../data/seen.js";
import { clearFilters } from "../data/view.js";
import { byId, element, keepChildren, redraw } from "./dom.js";
import { fieldsOf, labelOf, locationOf } from "./filter-links.js";

// A card folds the workloads beyond these, so that one lost node does not bury all else.
const MAX_WORKLOADS = 3;

export class Problems {
  /** The event that is open in the detail view, or null. */
  selected = null;

  #frame = byId("problems");
  #actions;
  #range = null;
  #shown = [];
  #cards = new Map();
  /** The keys of the folds that the user has opened. */
  #unfolded = new Set();
  #focusKey = null;
  #pointerMovedAt = -Infinity;

  /** `actions` has `open(row, byPointer)` and `select(row)`. */
  constructor(actions) {
    this.#actions = actions;
    this.#frame.addEventListener("focusin", ({ target }) => (this.#focusKey = target.dataset.key));
    for (const name of ["pointermove", "pointerdown"]) {
      this.#frame.addEventListener(name, () => (this.#pointerMovedAt = performance.now()));
    }
  }

  /** Selected text counts too, since a command may be about to be copied. */
  get isUserReading() {
    const text = getSelection();
    return this.selected !== null || (!text.isCollapsed && this.#frame.contains(text.anchorNode));
  }

  get isUnderPointer() {
    return performance.now() - this.#pointerMovedAt < 1.5 * SECOND;
  }

  show(report, range) {
    const shown = [report, zoneName(), labelStyle()];
    if (shown.every((each, index) => each === this.#shown[index])) return;
    [this.#shown, this.#range] = [shown, range];
    const hadFocus = this.#frame.contains(document.activeElement);
    this.#cards = new Map(
      report.incidents.map((incident) => {
        const card = this.#cards.get(incident.key) ?? element("article", {});
        redraw(card, [incident, ...shown.slice(1)], () => this.#card(incident));
        return [incident.key, card];
      }),
    );
    keepChildren(this.#frame, [...this.#cards.values()]);
    const keys = new Set(this.#controls("summary").map((each) => each.dataset.key));
    this.#unfolded = new Set([...this.#unfolded].filter((key) => keys.has(key)));
    if (hadFocus && !this.#frame.contains(document.activeElement)) this.focus();
  }

  clear() {
    [this.#shown, this.#cards] = [[], new Map()];
    this.#frame.replaceChildren();
  }

  toTop() {
    this.#frame.scrollTop = 0;
    this.select(null);
  }

  /** Returns the focus to the control that last had it, if that is still there. */
  focus() {
    const last = this.#controls("[data-key]").find((each) => each.dataset.key === this.#focusKey);
    (last ?? this.#frame).focus({ preventScroll: true });
  }

  select(row) {
    this.selected = row;
    this.#actions.select(row);
  }

  /** Moves the focus to the next or the previous workload. */
  move(step) {
    const links = this.#controls(".workload").filter((each) => each.checkVisibility());
    const entry = document.activeElement.closest(".problem");
    const current = links.findIndex((link) => entry?.contains(link));
    links[current < 0 ? 0 : current + step]?.focus();
  }

  #controls(selector) {
    return [...this.#frame.querySelectorAll(selector)];
  }

  #card({ key, workloads }) {
    const [[first]] = workloads;
    const title = element(
      "h2",
      {},
      visible(first.title ?? first.cause),
      first.subject && element("span", { class: "subject" }, ` · ${visible(first.subject)}`),
    );
    const entries = workloads.map((problems) => this.#entry(problems));
    const rest = entries.splice(MAX_WORKLOADS);
    const count = workloads.length > 1 && counted(workloads.length, "workload");
    const command = first.command && element("code", {}, visible(first.command));
    return [
      element("header", {}, title, count && element("span", { class: "tag" }, count)),
      ...entries,
      rest.length && this.#fold(key, counted(rest.length, "more workload"), rest),
      first.nextStep &&
        element(
          "p",
          { class: "next" },
          element("b", {}, "Next: "),
          `${visible(first.nextStep)} `,
          command,
        ),
    ];
  }

  /** One workload's latest problem, with its others of the same cause folded under it. */
  #entry([problem, ...others]) {
    const earlier = others.map((each) => element("div", { class: "other" }, ...this.#facts(each)));
    const label = `${counted(others.length, "other time")} in this range`;
    return element(
      "div",
      { class: "problem" },
      element(
        "p",
        { class: "where" },
        this.#timelineLink(problem),
        element("span", { class: "muted" }, locationOf("workload", problem)),
      ),
      element(
        "div",
        { class: "facts" },
        ...this.#facts(problem),
        others.length && this.#fold(`${problem.id} others`, label, earlier),
      ),
    );
  }

  #facts(problem) {
    const { id, summary = "", ending, ended, change, evidence, began } = problem;
    // Only a recovery shows when a problem ended. A quiet one may be going on unreported.
    const endedAt = problem.isResolved && `Ended ${moment(ended)}. `;
    const lead = change && began - change.lastSeen;
    const events = evidence.map((row) => {
      const count = row.count > 1 ? ` ×${number(row.count)}` : "";
      const label = `${moment(row.lastSeen)} ${visible(row.reason)}${count}`;
      const text = ` ${labelOf("object", row)}: ${visible(row.message)}`;
      return element("p", {}, this.#eventLink(`${id} ${row.key}`, row, label), text);
    });
    return [
      element("p", { class: "when" }, stateBadge(problem), ` ${timesOf(problem)}`),
      element("p", { class: "summary" }, visible(summary)),
      change &&
        element(
          "p",
          { class: "change" },
          this.#eventLink(
            `${id} change`,
            change,
            lead < SECOND ? "Just before" : `${duration(lead)} before`,
          ),
          `: ${visible(change.message)}`,
        ),
      ending && element("p", { class: "ending" }, endedAt, visible(ending)),
      events.length && this.#fold(`${id} evidence`, "Evidence", events),
    ];
  }

  #timelineLink(problem) {
    const fields = fieldsOf("workload", problem);
    if (!fields) return "No workload";
    const onclick = () => {
      // The range is widened to hold the problem's start, and the change before it.
      const start = (problem.change?.firstSeen ?? problem.began) - MINUTE;
      const isOutside = start < (this.#range.since(now()) ?? -Infinity);
      clearFilters({ ...fields, view: "timeline", ...(isOutside && { since: rfc3339(start) }) });
    };
    const link = { class: "link workload", "data-key": problem.id, title: "Open its timeline" };
    return element("button", { ...link, onclick }, labelOf("workload", problem));
  }

  #eventLink(key, row, label) {
    const onclick = ({ detail }) => {
      // Safari does not focus a button that is clicked.
      this.#focusKey = key;
      this.select(row);
      this.#actions.open(row, detail > 0);
    };
    const link = { class: "link", "data-key": key, title: "Open this event", onclick };
    return element("button", link, label);
  }

  #fold(name, label, content) {
    const key = `fold ${name}`;
    // The `toggle` event comes later than the click, and a redraw may come between them.
    const onclick = () => this.#unfolded[fold.open ? "delete" : "add"](key);
    const summary = element("summary", { "data-key": key, onclick }, label);
    const fold = element("details", {}, summary, ...content);
    fold.open = this.#unfolded.has(key);
    return fold;
  }
}

function stateBadge({ isOngoing, isResolved, ending }) {
  const quiet = NEVER_ONGOING.includes(ending) ? "Possibly transient" : "No longer reported";
  const [tone, label] = isOngoing
    ? ["broken", "Ongoing"]
    : isResolved
      ? ["live", "Resolved"]
      : ["idle", quiet];
  return element("span", { class: "badge", "data-state": tone }, label);
}

function timesOf({ began, lastSeen, occurrences, isOngoing }) {
  const isInstant = lastSeen - began < SECOND;
  const period = isOngoing
    ? `since ${moment(began)}, last seen ${moment(lastSeen)}`
    : isInstant
      ? moment(began)
      : span(began, lastSeen);
  return `${period} · ${counted(occurrences, "occurrence")}`;
}

/** The footer's text. Only the total is known of a list that was cut off. */
export function describeReport({ problems, total, isCutOff, readAt }) {
  const ongoing = problems.filter((each) => each.isOngoing).length;
  const count = isCutOff
    ? `${number(problems.length)} of ${counted(total, "problem")}`
    : `${counted(total, "problem")}, ${number(ongoing)} ongoing`;
  return `${count} · read at ${moment(readAt)}`;
}

export function cutOffNotice({ problems, total, isCutOff }) {
  if (!isCutOff) return null;
  return {
    level: "trouble",
    title: `Only the first ${number(problems.length)} of ${counted(total, "problem")} are shown.`,
    text: "A cause may have hit more workloads than its card lists. Add a filter to see the rest",
  };
}
