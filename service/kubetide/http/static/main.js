// Joins the parts: the view in the URL starts a session, and the session is drawn on a timer.

import { Chart } from "./chart.js";
import { Detail } from "./detail.js";
import { byId, press, setText } from "./dom.js";
import { setUpFilters, showFilters, suggestNamespaces, toggleWarnings } from "./filters.js";
import { counted, number } from "./format.js";
import { gapsInRange, showHealth } from "./health.js";
import { setUpKeys } from "./keys.js";
import { filterBy } from "./links.js";
import { showPlaceholder } from "./placeholder.js";
import { setUpRange, showRange } from "./range.js";
import { showRanking } from "./ranking.js";
import { MAX_ROWS } from "./rows.js";
import { Session } from "./session.js";
import { Summary } from "./summary.js";
import { Table } from "./table.js";
import { setUpTheme } from "./theme.js";
import { forgetToken, token } from "./token.js";
import { onView, setView } from "./view.js";

// The cost of drawing then depends on the clock, not on how many events arrive.
const DRAW_INTERVAL = 250;

let view, session, summary;
let isPaused = false;

const chart = new Chart();
const detail = new Detail((hadFocus) => hadFocus && table.focus());
const table = new Table({
  open(row) {
    detail.open(row);
    detail.focus();
  },
  select(row) {
    if (!row) detail.close();
    else if (detail.isOpen) detail.open(row);
  },
  passEnd: () => session.loadOlder(),
  scroll: () => drawNewest(),
});

function restart() {
  session?.stop();
  session = new Session(view, draw);
  restartSummary();
  table.toTop();
  draw();
}

function restartSummary() {
  summary?.stop();
  summary = new Summary(view, session, () => isPaused, draw);
}

function onViewChange(next) {
  const differs = (...names) =>
    names.some((name) => JSON.stringify(next[name]) !== JSON.stringify(view?.[name]));
  const [isNewQuery, isNewSummary] = [
    differs("filters", "since", "until"),
    differs("groupBy", "utc"),
  ];
  view = next;
  showFilters(view);
  press(byId("groupings"), view.groupBy);
  byId("utc").ariaPressed = String(view.utc);
  if (isNewQuery) return restart();
  if (isNewSummary) restartSummary();
  if (detail.isOpen) detail.open(table.selected);
  draw();
}

/** Whether arrivals must wait, because showing them would take the reader's place away. */
const isHeld = () =>
  isPaused || table.isBeingRead || session.isLoadingOlder || session.rows?.lacksNewest;

function tick() {
  if (document.hidden) return;
  if (!isHeld() && !table.isAimedAt) session.flush();
  draw();
}

function draw() {
  const { rows, error } = session;
  showHealth(session, isPaused, restart);
  byId("forget-token").hidden = !token();
  byId("main").ariaBusy = String(session.isLoading);
  // Until an answer comes, the last view stays up: a blank page between two views would flicker.
  if (!rows && !error) return;
  showRange(session.range);
  showPlaceholder(session, view, restart);
  if (session.isHistory) isPaused = false;
  setText(byId("pause"), isPaused ? "Resume" : "Pause");
  byId("pause").classList.toggle("primary", isPaused);
  byId("pause").disabled = !rows || session.isHistory || session.isDump;
  drawNewest();
  if (!rows) return;
  table.show(rows, gapsInRange(session));
  drawFooter(rows);
  byId("overview").ariaBusy = String(!summary.counts && !summary.error);
  if (summary.counts || summary.error) {
    chart.show(summary.counts, summary.error);
    showRanking(summary.counts);
  }
  suggestNamespaces([...(session.status.sources ?? []), ...rows.list.slice(0, 200)]);
}

function drawNewest() {
  const { waiting = 0, lacksNewest = false } = session.rows ?? {};
  byId("newest").hidden = !isHeld() || !(waiting || lacksNewest);
  const news =
    waiting > MAX_ROWS ? `Over ${number(MAX_ROWS)} new` : `${number(waiting)} new or updated`;
  setText(byId("newest"), `↑ ${waiting ? news : "Back to the newest"}`);
}

function drawFooter(rows) {
  const { isLoadingOlder, olderError } = session;
  const events = counted(rows.list.length, "event");
  const extent = rows.floor && !rows.lacksNewest ? `Newest ${events}` : events;
  setText(
    byId("shown"),
    olderError ? `Older events could not be read: ${olderError.message}` : extent,
  );
  byId("older").hidden = !rows.floor;
  setText(byId("older"), isLoadingOlder ? "Loading…" : "Load older");
}

function follow() {
  isPaused = false;
  table.toTop();
  session.flush();
  draw();
}

function togglePause() {
  if (byId("pause").disabled) return;
  if (isPaused) return follow();
  isPaused = true;
  draw();
}

async function loadOlder() {
  const last = session.rows.list.at(-1);
  await session.loadOlder();
  table.showAfter(last);
  if (byId("older").hidden) table.focus();
}

function step(rows) {
  if (!detail.isOpen) table.focus();
  table.move(rows);
}

const toggleUtc = () => setView({ tz: view.utc ? "" : "utc" });
const showHelp = () => byId("help").showModal();
const filterBySelected = (subject) => table.selected && filterBy(subject, table.selected);

const clicks = {
  pause: togglePause,
  newest() {
    follow();
    table.focus();
  },
  older: loadOlder,
  utc: toggleUtc,
  "show-help": showHelp,
  "forget-token"() {
    forgetToken();
    // Nothing that the token could read stays in memory.
    location.reload();
  },
};
for (const [id, handler] of Object.entries(clicks)) byId(id).addEventListener("click", handler);
for (const button of byId("groupings").children) {
  button.addEventListener("click", () => setView({ group_by: button.value }));
}

setUpKeys({
  "/": () => byId("search").focus(),
  "?": showHelp,
  j: () => step(1),
  k: () => step(-1),
  g: follow,
  p: togglePause,
  w: toggleWarnings,
  u: toggleUtc,
  t() {
    byId("range").focus();
    byId("range").click();
  },
  n: () => filterBySelected("namespace"),
  o: () => filterBySelected("object"),
  r: () => filterBySelected("reason"),
  Escape: () => (detail.isOpen ? detail.close() : table.select(null)),
});
setUpTheme();
setUpFilters();
setUpRange();
onView(onViewChange);
setInterval(tick, DRAW_INTERVAL);
