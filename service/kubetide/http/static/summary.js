// Keeps the counts behind the chart and the ranking up to date.

import { ApiError, get, now } from "./api.js";
import { DAY, HOUR, MINUTE, SECOND, parseTime, rfc3339, zoneOffset } from "./format.js";
import { withGaps } from "./gaps.js";
import { sleep, unlessAborted, until } from "./waiting.js";

const MAX_BARS = 96;
const TOP_ROWS = 10;
const INTERVAL = 3 * SECOND;
// A slow summary is asked for less often, so that an open page keeps the server this busy at most.
const MAX_DUTY = 0.05;
const SEARCH_BUCKETS = 400;
const ROUND_STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((count) => [count * SECOND, count * MINUTE]),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
].sort((a, b) => a - b);

/** The shortest round length that cuts `length` into at most `parts`. */
export function roundStep(length, parts) {
  const least = length / parts;
  return ROUND_STEPS.find((step) => step >= least) ?? Math.ceil(least / DAY) * DAY;
}

/** The multiple of `step` on the reader's clock that is at or before `time`. */
export function roundDown(time, step) {
  return Math.floor((time + zoneOffset(time)) / step) * step - zoneOffset(time);
}

function toBucket({ start, normal = 0, warning = 0, other = 0 }) {
  const counts = { normal: Number(normal), warning: Number(warning), other: Number(other) };
  return {
    start: parseTime(start),
    ...counts,
    total: counts.normal + counts.warning + counts.other,
  };
}

export class Summary {
  /** Null until the first answer. */
  counts = null;
  error = null;

  #view;
  #session;
  #lifetime = new AbortController();
  #earliest = null;

  constructor(view, session, isPaused, onChange) {
    this.#view = view;
    this.#session = session;
    this.#poll(isPaused, onChange).catch(unlessAborted);
  }

  stop() {
    this.#lifetime.abort();
  }

  async #poll(isPaused, onChange) {
    const { signal } = this.#lifetime;
    const session = this.#session;
    await until(() => session.rows, signal);
    for (;;) {
      const { rows } = session;
      const began = performance.now();
      try {
        this.counts = await this.#read();
        this.error = null;
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        this.error = error;
      }
      const rest = this.error?.mayPass ? 0 : (performance.now() - began) / MAX_DUTY;
      onChange();
      if (!this.error && (session.isHistory || session.isDump)) {
        // These counts stand until the server comes back with other events.
        await until(() => session.rows !== rows, signal);
        this.#earliest = null;
      }
      await sleep(Math.max(INTERVAL, rest), signal);
      await until(() => !document.hidden && !isPaused() && !session.error, signal);
    }
  }

  async #read() {
    const { range, rows, isDump } = this.#session;
    const newest = isDump && rows.list[0]?.lastSeen;
    let end = range.until ?? (newest ? newest + SECOND : now());
    let start = range.since(now()) ?? (this.#earliest ??= await this.#findEarliest(end));
    start = Math.min(start ?? end - HOUR, end - SECOND);
    const width = roundStep(end - start, MAX_BARS);
    // Bars on round times keep their height as the range slides. A chosen time stays exact.
    if (range.start === null) start = roundDown(start, width);
    if (range.until === null) end = start + (Math.floor((end - start) / width) + 1) * width;
    const answer = await this.#ask(start, end, width, TOP_ROWS);
    return {
      since: start,
      until: end,
      width,
      groupBy: this.#view.groupBy,
      buckets: (answer.buckets ?? []).map(toBucket),
      // In a dump, "before the server was watching" is all of it.
      gaps: isDump ? [] : withGaps([], answer.gaps),
      rows: (answer.rows ?? []).map((row) => ({
        ...row,
        total: Number(row.total),
        buckets: (row.buckets ?? []).map(toBucket),
      })),
    };
  }

  /** The status tells when events were received, not when they happened, so close in on that. */
  async #findEarliest(end) {
    // From just after 1970, where events with no time at all are filed.
    let [start, width] = [SECOND, end - SECOND];
    while (width > SECOND && width > (end - start) / MAX_BARS) {
      const narrower = Math.ceil(width / SEARCH_BUCKETS / SECOND) * SECOND;
      const { buckets = [] } = await this.#ask(start, start + width, narrower, 1);
      const first = buckets.map(toBucket).find((bucket) => bucket.total);
      if (!first) return null;
      [start, width] = [first.start, narrower];
    }
    return start;
  }

  #ask(since, end, width, limit) {
    const window = { since: rfc3339(since), until: rfc3339(end), bucket: `${width / SECOND}s` };
    const parameters = Object.entries({ ...window, group_by: this.#view.groupBy, limit });
    return get("v1/summary", [...this.#view.filters, ...parameters], this.#lifetime.signal);
  }
}
